"""Measures a model on some data. Each function gives one value per example or answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from keelrl.llm.data import text_metrics
from keelrl.llm.data.pairs import Prompt
from keelrl.llm.model import generation, losses
from keelrl.llm.model.loading import Model
from keelrl.llm.model.policy_model import PolicyModel
from keelrl.llm.model.tokenization import Example

HELD_OUT_KEY = 2**31  # seeds the sampling; it is above every training seed
KL_ROWS = 64  # positions whose KL is computed at once, to limit memory
SHOWN_TEMPERATURE = 0.7


@dataclass
class SampledAnswers:
    """One sampled answer for each prompt, as tokens and as text."""

    examples: list[Example]
    texts: list[str]
    values: dict[str, np.ndarray]  # by metric: [answer]
    shown: list[str]  # answers to the first prompts, for the report


def answer_values(policy: PolicyModel, model: Model, examples: Sequence[Example]) -> Tensor:
    """Each answer's total log-probability, or a reward model's score: [example, answer]."""
    if policy.is_reward_model:
        return policy.forward_pass.scores(model, examples).view(len(examples), -1)
    outputs = policy.forward_pass.token_outputs(model, examples)
    return outputs.sum_by_answer(outputs.log_probs()).view(len(examples), -1)


def answer_lengths(examples: Sequence[Example]) -> np.ndarray:
    """Each answer's number of tokens that the loss counts: [example, answer]."""
    return np.array([[len(x.targets or ids) for ids in x.answers] for x in examples], np.float32)


@torch.no_grad()
def all_answer_values(policy: PolicyModel, model: Model, examples: Sequence[Example]) -> np.ndarray:
    """`answer_values` for any number of examples, in micro-batches: [example, answer]."""
    return np.array(
        policy.forward_pass.map(
            lambda batch: answer_values(policy, model, batch).tolist(), examples
        )
    )


def sample_answers(
    policy: PolicyModel,
    model: Model,
    prompts: Sequence[Prompt],
    max_new_tokens: int,
    *,
    greedy: bool,
    shown: int,
) -> SampledAnswers:
    """Sample an answer to each prompt, and measure its length and repetition.

    The random numbers are always the same, so the answers change only if the model does. Unless
    they are `greedy`, the first `shown` prompts are answered once more, at `SHOWN_TEMPERATURE`.
    """
    tokenizer = policy.tokenizer
    tokens = tokenizer.encode_prompts(prompts, max_new_tokens)
    requests = generation.make_requests(
        tokens, max_new_tokens, HELD_OUT_KEY, temperature=generation.GREEDY if greedy else 1.0
    )
    if not greedy:
        requests += [x._replace(temperature=SHOWN_TEMPERATURE) for x in requests[:shown]]
    answers = generation.sample(model, tokenizer, policy.forward_pass, requests)
    texts = [
        tokenizer.decode_answer(x.prompt, ids) for x, ids in zip(requests, answers, strict=True)
    ]
    shown_texts = texts[:shown] if greedy else texts[len(prompts) :]
    answers, texts = answers[: len(prompts)], texts[: len(prompts)]
    examples = [Example(prompt, [answer]) for prompt, answer in zip(tokens, answers, strict=True)]
    values = {
        "length": np.array(list(map(len, answers)), float),
        "unfinished": np.array([ids[-1] not in tokenizer.end_ids for ids in answers], float),
        "repetition": np.array(list(map(text_metrics.repetition, texts))),
    }
    return SampledAnswers(examples, texts, values, shown_texts)


@torch.no_grad()
def kl_per_answer(policy: PolicyModel, examples: Sequence[Example]) -> np.ndarray:
    """KL(π ‖ π_ref) over the whole vocabulary, summed along each answer that π gave: [answer]."""
    forward_pass = policy.forward_pass

    def compute(batch: list[Example]) -> list[float]:
        with policy.reference() as reference_model:
            reference = forward_pass.token_outputs(reference_model, batch).logits
        outputs = forward_pass.token_outputs(policy.model, batch)
        blocks = zip(outputs.logits.split(KL_ROWS), reference.split(KL_ROWS), strict=True)
        kl = torch.cat([losses.kl_divergence(logits=a, reference_logits=b) for a, b in blocks])
        return outputs.sum_by_answer(kl[outputs.places]).tolist()

    return np.array(forward_pass.map(compute, examples))
