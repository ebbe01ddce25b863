"""One of TRL's trainers at keelrl's settings. Gradient checkpointing is off, which is faster."""

import json
import sys
import tempfile
import time
from pathlib import Path

import trl
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback

from benchmarks.alignment.pace import GROUP_SIZE, LR, NEW_TOKENS, report
from examples.number_tasks import is_right


class Clock(TrainerCallback):
    def __init__(self):
        self.ends = []

    def on_step_end(self, *_, **__):
        self.ends.append(time.perf_counter())


def reward(prompts, completions, solution, **_):
    return list(map(float, map(is_right, prompts, completions, solution)))


if __name__ == "__main__":
    job, clock = json.loads(sys.argv[1]), Clock()
    name, settings, options = job["algo"].upper(), {}, {}
    if name == "GRPO":
        settings = {"num_generations": GROUP_SIZE, "max_completion_length": NEW_TOKENS}
        settings |= {"loss_type": "grpo", "beta": 0.0}
        options = {"reward_funcs": reward}
    with tempfile.TemporaryDirectory() as out:
        config = getattr(trl, f"{name}Config")(
            out,
            per_device_train_batch_size=job["batch"],
            max_steps=job["steps"],
            learning_rate=LR,
            model_init_kwargs={"dtype": "float32"},
            bf16=False,
            use_cpu=True,
            gradient_checkpointing=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **settings,
        )
        getattr(trl, f"{name}Trainer")(
            job["model"],
            args=config,
            train_dataset=Dataset.from_list(json.loads(Path(job["file"]).read_text())),
            peft_config=LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"),
            callbacks=[clock],
            **options,
        ).train()
    report(clock.ends, job["batch"])
