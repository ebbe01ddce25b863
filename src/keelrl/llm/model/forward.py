"""Runs examples through a model, to get their answers' log-probabilities or reward scores."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from keelrl.llm.model import packing
from keelrl.llm.model.distributed import Distributed
from keelrl.llm.model.loading import Model, unwrap_peft
from keelrl.llm.model.tokenization import Example

R = TypeVar("R")
PASS_TOKENS = {"cpu": 1024}
ACCELERATOR_PASS_TOKENS = 4096
_WINDOWS = ("sliding_window", "window_size", "attention_chunk_size")


class TokenOutputs(NamedTuple):
    """A model's outputs for the tokens of several answers, laid one answer after another.

    Tokens that follow the same prefix are predicted from the same position, so there can be
    fewer positions than tokens.
    """

    logits: Tensor  # [position, vocabulary]
    hidden: Tensor  # [position, width]: the last hidden state
    places: Tensor  # [token]: the position that predicts each token
    tokens: Tensor  # [token]
    lengths: list[int]  # of each answer

    def log_probs(self, temperature: float = 1.0) -> Tensor:
        """Each token's log-probability: [token]."""
        logits = self.logits if temperature == 1 else self.logits / temperature
        return logits[self.places, self.tokens].float() - _LogSumExp.apply(logits)[self.places]

    def sum_by_answer(self, values: Tensor) -> Tensor:
        """[token] -> [answer]."""
        return torch.stack([part.sum() for part in values.split(self.lengths)])


class _LogSumExp(torch.autograd.Function):
    """logsumexp over the vocabulary in float32, a few rows at a time.

    A float32 copy of all the logits would be the largest array of a forward pass.
    """

    @staticmethod
    def forward(context: Any, logits: Tensor) -> Tensor:
        rows = _LogSumExp.rows_at_once(logits)
        totals = torch.cat([block.float().logsumexp(-1) for block in logits.split(rows)])
        context.save_for_backward(logits, totals)
        return totals

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> Tensor:
        logits, totals = context.saved_tensors
        gradient, rows = torch.empty_like(logits), _LogSumExp.rows_at_once(logits)
        parts = (x.split(rows) for x in (gradient, logits, totals[:, None], upstream[:, None]))
        for into, block, total, weight in zip(*parts, strict=True):
            into.copy_((block - total).exp_().mul_(weight))
        return gradient

    @staticmethod
    def rows_at_once(logits: Tensor) -> int:
        return max(2 ** (20 if logits.is_cpu else 26) // logits.shape[-1], 1)


class ForwardPass:
    """Packs examples into micro-batches, and runs a model on them."""

    def __init__(self, distributed: Distributed, pad: int, micro_batch: int | None = None) -> None:
        self.distributed = distributed
        self.shares_prefixes = False  # see `share_if_possible`
        self.pass_tokens = PASS_TOKENS.get(distributed.device.type, ACCELERATOR_PASS_TOKENS)
        self._pad = pad
        self._micro_batch = micro_batch

    def micro_batches(self, examples: Sequence[Example], indices: Sequence[int]) -> list[list[int]]:
        """Group the examples at `indices`, longest first, into as few passes as allowed.

        Examples that can share their prompt stay together, unless their answers overfill a pass.
        """
        order = sorted(indices, key=lambda index: -examples[index].tokens)
        groups = self._by_prompt(examples, order)
        if size := self._micro_batch:
            order = [index for group in groups for index in group]
            return [order[start : start + size] for start in range(0, len(order), size)]
        limit = self.pass_tokens
        parts: list[list[int]] = []
        for group in groups:
            sizes = [sum(map(len, examples[index].answers)) for index in group]
            parts += packing.split_by_tokens(group, sizes, limit)
        sizes = [self.token_count([examples[index] for index in part]) for part in parts]
        passes = packing.split_by_tokens(parts, sizes, limit)
        return [[index for part in together for index in part] for together in passes]

    def map(
        self, work: Callable[[list[Example]], Iterable[R]], examples: Sequence[Example]
    ) -> list[R]:
        """Run `work` on micro-batches over all processes. Returns each example's result."""

        def indexed(indices: list[int]) -> Iterable[tuple[int, R]]:
            return zip(indices, work([examples[index] for index in indices]), strict=True)

        micro_batches = self.micro_batches(examples, range(len(examples)))
        by_index = dict(self.distributed.map(indexed, micro_batches))
        return [by_index[index] for index in range(len(examples))]

    def token_count(self, examples: Sequence[Example]) -> int:
        """The most tokens that the model computes for these examples in one pass."""
        if self.shares_prefixes:
            prompts = sum(map(len, {tuple(x.prompt) for x in examples}))
        else:
            prompts = sum(len(x.prompt) * len(x.answers) for x in examples)
        return prompts + sum(len(answer) for x in examples for answer in x.answers)

    def token_outputs(self, model: Model, examples: Sequence[Example]) -> TokenOutputs:
        """Run a causal language model, and compute logits only where they predict a target.

        A hook narrows the input of the model's head. So whatever the model does to its logits
        afterwards, such as capping them, still applies.
        """
        answers = [(x, ids) for x in examples for ids in x.answers]
        packed = self._pack(model, examples, lambda ids: ids[:-1])
        predicting = [
            x.targets_in(places[len(x.prompt) - 1 :])
            for places, (x, _) in zip(packed.places, answers, strict=True)
        ]
        wanted, places = np.unique(np.concatenate(predicting), return_inverse=True)
        index = self._tensor(np.resize(wanted, packing.round_up(len(wanted))))
        hidden = []

        def narrow(_: torch.nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
            hidden.append(inputs[0].flatten(0, 1)[index])
            return hidden[0][None]

        with (
            model.get_output_embeddings().register_forward_pre_hook(narrow),
            self.distributed.autocast(),
        ):
            logits = model(**self._inputs(packed)).logits.squeeze(0)
        tokens = self._tensor(np.concatenate([x.targets_in(ids) for x, ids in answers]))
        lengths = list(map(len, predicting))
        return TokenOutputs(logits, hidden[0], self._tensor(places), tokens, lengths)

    def scores(self, model: Model, examples: Sequence[Example]) -> Tensor:
        """Run a reward model, for one score per answer: [answer].

        The score is read at the last token that is not padding, as Transformers does.
        """
        packed = self._pack(model, examples, self._unpadded)
        classifier = unwrap_peft(model)
        with self.distributed.autocast():
            hidden = classifier.base_model(**self._inputs(packed))[0].flatten(0, 1)
        last = self._tensor(np.array([places[-1] for places in packed.places]))
        return classifier.score(hidden[last].float())[:, 0]

    def prefill(self, model: Model, prompts: Sequence[list[int]]) -> DynamicCache:
        """Compute the key-value cache of all but each prompt's last token, padded on the left.

        It needs prefix sharing, which computes a repeated prompt or system message only once.
        """
        packed = self._pack(model, [Example(ids, [[]]) for ids in prompts], lambda ids: ids)
        cache = DynamicCache()
        inputs = self._inputs(packed) | {"use_cache": True, "cache": cache}
        with self.distributed.autocast():
            unwrap_peft(model).base_model(**inputs)
        width = max(map(len, prompts))
        index = self._tensor(np.array([np.pad(x[:-1], (width - len(x), 0)) for x in packed.places]))
        for layer in cache.layers:
            layer.keys, layer.values = (
                x.transpose(1, 2).flatten(0, 1)[index].transpose(1, 2)  # [row, head, column, width]
                for x in (layer.keys, layer.values)
            )
        return cache

    def share_if_possible(self, model: Model, limit: int, *, scoring: bool) -> None:
        """Turn on prefix sharing, if the model gives the same outputs with it.

        That needs attention which depends only on the mask and the positions: no short window and
        no recurrent state. A model that seems to qualify is then tested on random tokens.
        """
        config = model.config.get_text_config()
        kinds = set(getattr(config, "layer_types", None) or ())
        has_window = any(0 < (getattr(config, name, 0) or 0) < limit for name in _WINDOWS)
        plain = kinds <= {"full_attention", "sliding_attention"} and not has_window
        has_state = getattr(model, "_is_stateful", False)
        if not plain or has_state or not getattr(model, "_supports_attention_backend", False):
            return
        ids = np.random.default_rng(0).integers(config.vocab_size, size=(6, min(limit // 2, 8)))
        trial = [Example(ids[i].tolist(), ids[i + 1 : i + 3].tolist()) for i in (0, 3)]

        @torch.no_grad()
        def outputs(*, shares: bool) -> Tensor:
            self.shares_prefixes = shares
            return (
                self.scores(model, trial)
                if scoring
                else self.token_outputs(model, trial).log_probs()
            )

        apart = outputs(shares=False)
        tolerance = 1e-3 if self.distributed.dtype == torch.float32 else 0.25
        try:
            self.shares_prefixes = bool((outputs(shares=True) - apart).abs().mean() < tolerance)
        except (RuntimeError, ValueError, TypeError, IndexError):
            self.shares_prefixes = False

    def _unpadded(self, ids: list[int]) -> list[int]:
        while len(ids) > 1 and ids[-1] == self._pad:
            ids = ids[:-1]
        return ids

    def _by_prompt(self, examples: Sequence[Example], indices: Iterable[int]) -> list[list[int]]:
        """Group the indices of the examples whose prompt can be computed once."""
        groups: dict[Hashable, list[int]] = {}
        for index in indices:
            key = tuple(examples[index].prompt) if self.shares_prefixes else index
            groups.setdefault(key, []).append(index)
        return list(groups.values())

    def _pack(
        self, model: Model, examples: Sequence[Example], trim: Callable[[list[int]], list[int]]
    ) -> packing.Packed:
        """Lay out each prompt with each of its answers, less what `trim` takes from their end."""
        texts = [[trim(x.prompt + ids) for ids in x.answers] for x in examples]
        if not self.shares_prefixes:
            return packing.pack_apart(texts, self._pad)
        groups = self._by_prompt(examples, range(len(examples)))
        packed = packing.pack_shared(
            [[text for index in group for text in texts[index]] for group in groups],
            self._pad,
            model.config.get_text_config().hidden_size,
        )
        owners = [index for group in groups for index in group for _ in texts[index]]
        return packed._replace(places=[packed.places[x] for x in np.argsort(owners, kind="stable")])

    def _inputs(self, packed: packing.Packed) -> dict[str, object]:
        inputs = {"input_ids": self._tensor(packed.ids), "use_cache": False}
        visible = self._tensor(packed.visible)
        dtype = self.distributed.dtype
        if packed.positions is None:
            return inputs | {"attention_mask": visible.long()}
        mask = (~visible[:, None]).to(dtype) * torch.finfo(dtype).min
        return inputs | {"attention_mask": mask, "position_ids": self._tensor(packed.positions)}

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.distributed.device)
