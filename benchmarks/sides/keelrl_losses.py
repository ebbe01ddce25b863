"""keelrl's losses on one batch, from its training steps, under the adapter that TRL left."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from peft import load_peft_weights, set_peft_model_state_dict

from keelrl.llm.data.feedback import read_feedback
from keelrl.llm.model.distributed import Distributed
from keelrl.llm.model.feedback_learner import FeedbackLearner
from keelrl.llm.model.feedback_metrics import labels_of
from keelrl.llm.model.grpo import GRPOLearner, answer_loss
from keelrl.llm.model.loading import find_model
from keelrl.llm.model.losses import group_advantages
from keelrl.llm.model.policy_model import PolicyModel
from keelrl.llm.model.rollouts import Rollout, Rollouts
from keelrl.llm.model.tokenization import ChatTokenizer, Example
from keelrl.llm.settings import DPO, GRPO, KTO, ORPO, SFT, AlignSettings, SimPO

if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    settings = AlignSettings(lr=0.0, precision="fp32", max_new_tokens=job["new_tokens"])
    source = find_model(job["model"])
    tokenizer = ChatTokenizer(source.tokenizer, settings, 1024)
    policy = PolicyModel(
        source, tokenizer, settings, Distributed(settings), is_reward_model=False, seed=0
    )
    set_peft_model_state_dict(policy.model, load_peft_weights(job["adapter"]))

    def step(method, data="dpo"):
        rows = read_feedback(Path(job["files"][data]), {}, method.learns_from).rows
        examples = tokenizer.encode_examples([x.prompt for x in rows], [x.answers for x in rows])
        learner = FeedbackLearner(policy, method, settings, examples, labels_of(rows), 0)
        return learner.learn(list(range(len(rows))), 0.0)

    @torch.no_grad()
    def clipped(method, answers, rewards):
        with policy.reference() as reference_model:
            old = policy.forward_pass.token_outputs(reference_model, answers)
        new = policy.forward_pass.token_outputs(policy.model, answers)
        groups = torch.tensor(rewards).view(-1, method.group_size)
        advantages = group_advantages(groups, standardise=method.loss == "grpo").flatten()
        parts = zip(*(x.log_probs().split(x.lengths) for x in (new, old)), advantages, strict=True)
        losses = [
            answer_loss(
                method,
                log_probs=a,
                old=b,
                reference=b,
                advantage=c,
                max_new_tokens=job["new_tokens"],
            )
            for a, b, c in parts
        ]
        return float(np.mean(losses))

    kto = step(KTO(bad_weight=1.5), "kto")
    found = {"sft": step(SFT(), "sft")["loss"], "kto": kto["loss"], "kto's KL": kto["batch_kl"]}
    found |= {"dpo": step(DPO())["loss"], "simpo": step(SimPO())["loss"]}
    with_odds, without = (step(ORPO(odds_weight=x))["loss"] for x in (1.0, 0.0))
    found["orpo's odds term"] = with_odds - without
    for loss, sampled in json.loads(Path(job["rollouts"]).read_text()).items():
        method = GRPO(group_size=4, loss=loss, beta=0.04)
        answers = [
            Example(x, [y]) for x, y in zip(sampled["prompt"], sampled["completion"], strict=True)
        ]
        learner = GRPOLearner(Rollouts(policy, settings, [], None, 0), method)
        found[loss] = learner.learn(Rollout(answers, np.array(sampled["rewards"]), {}), 0, 0.0)[
            "loss"
        ]
        found[f"{loss}, clipped"] = clipped(method, answers, sampled["rewards"])
    print(json.dumps(found))
