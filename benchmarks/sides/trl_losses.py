"""TRL's losses on one batch, from its own tokens and trainers.

It leaves keelrl the adapter that they were computed under, and GRPO's sampled answers.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
import trl
from datasets import Dataset
from peft import LoraConfig, PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl.experimental.cpo import CPOConfig, CPOTrainer
from trl.experimental.orpo import ORPOConfig, ORPOTrainer

if __name__ == "__main__":
    job, out = json.loads(sys.argv[1]), tempfile.TemporaryDirectory()
    rows = {name: json.loads(Path(file).read_text()) for name, file in job["files"].items()}
    shared = {"output_dir": out.name, "per_device_train_batch_size": len(rows["dpo"])}
    shared |= {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": "none"}

    def untuned():
        return AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32)

    def prepared(kind, config, data, **more):
        trainer = kind(
            PeftModel.from_pretrained(untuned(), job["adapter"]).merge_and_unload(),
            args=config,
            train_dataset=Dataset.from_list(rows[data]),
            processing_class=AutoTokenizer.from_pretrained(job["model"]),
            **more,
        )
        return trainer, (trainer.model, next(iter(trainer.get_train_dataloader())))

    # An untuned model's DPO loss is log 2 whatever the code, and KTO's estimate of the KL is 0.
    tuner = trl.SFTTrainer(
        untuned(),
        args=trl.SFTConfig(max_steps=2, learning_rate=5e-4, save_strategy="no", **shared),
        train_dataset=Dataset.from_list(rows["sft"]),
        peft_config=LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"),
    )
    tuner.train()
    tuner.save_model(job["adapter"])

    found = {}
    with torch.no_grad():
        trainer, batch = prepared(trl.SFTTrainer, trl.SFTConfig(**shared), "sft")
        found["sft"] = trainer.compute_loss(*batch).item()
        config = trl.KTOConfig(beta=0.1, undesirable_weight=1.5, **shared)
        trainer, batch = prepared(trl.KTOTrainer, config, "kto", ref_model=untuned())
        # TRL shuffles the rows, and the estimate of the KL depends on their order.
        shuffled = trainer.train_dataset.select_columns(list(rows["kto"][0])).to_list()
        Path(job["files"]["kto"]).write_text(json.dumps(shuffled))
        found["kto"] = trainer.compute_loss(*batch).item()
        found["kto's KL"] = next(x["kl"][-1] for x in trainer._metrics.values() if x["kl"])
        config = trl.DPOConfig(beta=0.1, **shared)
        trainer, batch = prepared(trl.DPOTrainer, config, "dpo", ref_model=untuned())
        found["dpo"] = trainer.compute_loss(*batch).item()
        config = CPOConfig(loss_type="simpo", cpo_alpha=0, beta=2.0, simpo_gamma=0.5, **shared)
        trainer, batch = prepared(CPOTrainer, config, "dpo")
        found["simpo"] = trainer.compute_loss(*batch).item()
        trainer, batch = prepared(ORPOTrainer, ORPOConfig(**shared), "dpo")
        found["orpo's odds term"] = -trainer.get_batch_loss_metrics(*batch)[1]["log_odds_ratio"]

        rollouts, rewards = {}, []

        def vowels(completions, **_):
            rewards[:] = [float(sum(map(text.count, "aeiou"))) for text in completions]
            return rewards

        for loss, scale in (("grpo", "group"), ("dr_grpo", "none")):
            config = trl.GRPOConfig(
                loss_type=loss,
                scale_rewards=scale,
                beta=0.04,
                use_bias_correction_kl=False,
                num_generations=4,
                max_completion_length=job["new_tokens"],
                model_init_kwargs={"dtype": "float32"},
                **shared,
            )
            trainer, (model, batch) = prepared(trl.GRPOTrainer, config, "grpo", reward_funcs=vowels)
            trainer.current_gradient_accumulation_steps = 1
            inputs = trainer._generate_and_score_completions(batch)
            found[loss] = trainer.compute_loss(model, inputs).item()
            # As if the reference had sampled the answers, so that ratios are clipped.
            stale = inputs | {"old_per_token_logps": inputs["ref_per_token_logps"]}
            found[f"{loss}, clipped"] = trainer.compute_loss(model, stale).item()
            rollouts[loss] = {"rewards": list(rewards)} | {
                part: [
                    ids[mask.bool()].tolist()
                    for ids, mask in zip(inputs[f"{part}_ids"], inputs[f"{part}_mask"], strict=True)
                ]
                for part in ("prompt", "completion")
            }
    Path(job["rollouts"]).write_text(json.dumps(rollouts))
    print(json.dumps(found))
