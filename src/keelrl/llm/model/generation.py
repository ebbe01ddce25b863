"""Samples answers from a model, using random numbers that are drawn in advance.

An answer therefore depends on neither its batch nor a global random state, and two models with the
same distribution give the same answer.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import (
    DynamicCache,
    GenerationConfig,
    LogitsProcessor,
    LogitsProcessorList,
    StoppingCriteria,
    StoppingCriteriaList,
)

from keelrl.errors import RunError
from keelrl.llm.model.forward import ForwardPass
from keelrl.llm.model.loading import Model, unwrap_peft
from keelrl.llm.model.tokenization import ChatTokenizer

MAX_BATCH_SIZE = 64
CACHED_TOKENS = 16_384  # the most tokens in one batch's key-value cache
GREEDY = 1e-6  # a temperature at which the likeliest token is always taken


class GenerationRequest(NamedTuple):
    """A prompt to answer, with the random numbers that choose the answer's tokens."""

    prompt: list[int]
    draws: np.ndarray  # [max_new_tokens], uniform from 0 to 1
    temperature: float = 1.0


def make_requests(
    prompts: Sequence[list[int]], tokens: int, *key: int, temperature: float = 1.0
) -> list[GenerationRequest]:
    """One request per prompt, for up to `tokens` new tokens. `key` seeds the random numbers."""
    draws = np.random.default_rng(key).random((len(prompts), tokens), np.float32)
    return [
        GenerationRequest(*request, temperature) for request in zip(prompts, draws, strict=True)
    ]


def sample(
    model: Model,
    tokenizer: ChatTokenizer,
    forward_pass: ForwardPass,
    requests: Sequence[GenerationRequest],
) -> list[list[int]]:
    """Generate one answer per request, as token ids. A finished answer includes its end token."""
    distributed = forward_pass.distributed
    prompts = [x.prompt for x in requests]
    order = sorted(range(len(requests)), key=lambda index: (len(prompts[index]), prompts[index]))
    longest = max((len(x.prompt) + len(x.draws) for x in requests), default=1)
    size = max(
        min(MAX_BATCH_SIZE, CACHED_TOKENS // longest, -(-len(requests) // distributed.size)), 1
    )
    chunks = [
        [requests[i] for i in order[start : start + size]] for start in range(0, len(order), size)
    ]
    answers = distributed.map(lambda chunk: _answer(model, tokenizer, forward_pass, chunk), chunks)
    return [answers[place] for place in np.argsort(order)]


class _InverseCDFSampler(LogitsProcessor):
    """Keeps only the token that the random number selects, so greedy decoding takes it."""

    def __init__(self, requests: Sequence[GenerationRequest], device: torch.device) -> None:
        self._draws = iter(torch.tensor(np.stack([x.draws for x in requests]).T, device=device))
        self._temperatures = torch.tensor([[x.temperature] for x in requests], device=device)

    def __call__(self, _: Tensor, scores: Tensor) -> Tensor:
        cumulative = (scores.float() / self._temperatures).softmax(-1).cumsum(-1)
        if not cumulative[:, -1].isfinite().all():
            raise RunError("The model's predictions are NaN or infinite. Lower lr.")
        drawn = torch.searchsorted(
            cumulative, next(self._draws)[:, None] * cumulative[:, -1:], right=True
        )
        return torch.zeros_like(scores).scatter_(1, drawn.clamp(max=scores.shape[1] - 1), 1.0)


class _QuarterFinished(StoppingCriteria):
    """Stops a batch once a quarter of its answers have ended, so that it can go on without them."""

    def __init__(self, start: int, end_ids: list[int]) -> None:
        self._start = start
        self._end_ids = torch.tensor(end_ids)

    def __call__(self, ids: Tensor, *_: object, **__: object) -> Tensor:
        ended = torch.isin(ids[:, self._start :], self._end_ids.to(ids.device)).any(1)
        return (ended.float().mean() >= 0.25).expand(len(ids))


@torch.no_grad()
def _answer(
    model: Model,
    tokenizer: ChatTokenizer,
    forward_pass: ForwardPass,
    requests: Sequence[GenerationRequest],
) -> list[list[int]]:
    """Answer one batch. With a plain key-value cache, finished answers leave it along the way."""
    prompts = [x.prompt for x in requests]
    has_cache = forward_pass.shares_prefixes and max(map(len, prompts)) > 1
    cache = forward_pass.prefill(model, prompts) if has_cache else None
    answers: list[list[int]] = [[] for _ in requests]
    active = list(range(len(requests)))
    while active:
        remaining = [
            requests[index]._replace(
                prompt=prompts[index] + answers[index],
                draws=requests[index].draws[len(answers[index]) :],
            )
            for index in active
        ]
        more = _generate(model, tokenizer, forward_pass, remaining, cache)
        kept = []
        for row, (index, ids) in enumerate(zip(active, more, strict=True)):
            answers[index] += ids
            if ids[-1] not in tokenizer.end_ids and len(ids) < len(remaining[row].draws):
                kept.append(row)
        active = [active[row] for row in kept]
        if cache is not None and kept:
            cache.batch_select_indices(torch.tensor(kept, device=forward_pass.distributed.device))
    return answers


def _generate(
    model: Model,
    tokenizer: ChatTokenizer,
    forward_pass: ForwardPass,
    requests: Sequence[GenerationRequest],
    cache: DynamicCache | None,
) -> list[list[int]]:
    """Continue the requests. `cache` holds all but their last tokens, and is extended in place."""
    distributed = forward_pass.distributed
    width = max(len(x.prompt) for x in requests) if cache is None else cache.get_seq_length() + 1
    ids = [[tokenizer.pad_id] * (width - len(x.prompt)) + x.prompt for x in requests]
    mask = [[0] * (width - len(x.prompt)) + [1] * len(x.prompt) for x in requests]
    resumable = {
        "cache": cache,
        "stopping_criteria": StoppingCriteriaList([_QuarterFinished(width, tokenizer.end_ids)]),
    }
    unwrapped = unwrap_peft(model)
    # The model's own defaults, such as a repetition penalty, would change the distribution.
    saved_config = unwrapped.generation_config
    unwrapped.generation_config = GenerationConfig()
    try:
        with distributed.autocast():
            generated = unwrapped.generate(
                input_ids=torch.tensor(ids, device=distributed.device),
                attention_mask=torch.tensor(mask, device=distributed.device),
                logits_processor=LogitsProcessorList(
                    [_InverseCDFSampler(requests, distributed.device)]
                ),
                max_new_tokens=len(requests[0].draws),
                eos_token_id=tokenizer.end_ids,
                pad_token_id=tokenizer.pad_id,
                do_sample=False,
                use_cache=True,
                synced_gpus=False,
                **({} if cache is None else resumable),
            )
    finally:
        unwrapped.generation_config = saved_config
    return [_until_end(row, tokenizer.end_ids) for row in generated[:, width:].tolist()]


def _until_end(ids: list[int], ends: list[int]) -> list[int]:
    return ids[: next((place + 1 for place, token in enumerate(ids) if token in ends), len(ids))]
