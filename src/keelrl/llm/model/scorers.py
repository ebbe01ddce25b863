"""Scorers give each answer a number. One is a classifier, a reward model or a user's function."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification

from keelrl.common.storage.align_config import REWARD_PART
from keelrl.errors import InputError, unknown_name
from keelrl.llm.data.pairs import Prompt, plain
from keelrl.llm.model.distributed import Distributed
from keelrl.llm.model.loading import ModelSource, find_model
from keelrl.llm.model.tokenization import ChatTokenizer
from keelrl.llm.request import ScorerSpec
from keelrl.llm.score_functions import ScoreFunction
from keelrl.llm.settings import GRPO, Method, ModelSettings, OnlineMethod

# From prompts and their answers to one score for each: [answer].
Scorer = Callable[[Sequence[Prompt], Sequence[str]], np.ndarray]
BATCH_SIZE = 16
_GOOD_LABELS = ("positive", "pos", "good", "helpful", "polite", "safe", "non-toxic", "nothate")


def make_scorer(given: ScorerSpec, settings: ModelSettings, distributed: Distributed) -> Scorer:
    """Make a scorer from a model's name, or from a function of `(prompt, answer)` and columns."""
    if isinstance(given, str):
        return ModelScorer(find_model(given), settings, distributed)
    function = ScoreFunction(given)

    def scores(prompts: Sequence[Prompt], answers: Sequence[str]) -> np.ndarray:
        pairs = list(zip(prompts, answers, strict=True))
        return np.array(distributed.map(lambda pair: [function.score(*pair)], pairs))

    return scores


class ModelScorer:
    """Scores answers with a sequence classifier.

    A model with one output gives the score itself. With several labels, the score is the log-odds
    of the good label.
    """

    def __init__(
        self, source: ModelSource, settings: ModelSettings, distributed: Distributed
    ) -> None:
        if not source.is_classifier:
            raise InputError(
                f"{source.name} gives no scores. Give a classifier, a run of `keelrl align --algo "
                "reward`, or a function as file.py:name."
            )
        self._label = _good_label(source, settings.reward_label)
        self._source = source
        self._distributed = distributed
        self._reward_sees = settings.reward_sees
        self._limit = min(source.max_positions, 4096)
        self._tokenizer = (
            ChatTokenizer(source.tokenizer, settings, self._limit) if source.is_causal else None
        )
        model = source.load(AutoModelForSequenceClassification, distributed.dtype)
        self._model = model.to(distributed.device)

    def __call__(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> np.ndarray:
        rows = self._tokens(prompts, answers)
        size = 1 if self._model.config.get_text_config().pad_token_id is None else BATCH_SIZE
        chunks = [rows[start : start + size] for start in range(0, len(rows), size)]
        return np.array(self._distributed.map(self._scores, chunks))

    def _tokens(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> list[list[int]]:
        if self._tokenizer and self._reward_sees == "both":
            examples = self._tokenizer.encode_examples(
                prompts, [[x] for x in answers], keep_template_end=True
            )
            return [example.prompt + example.answers[0] for example in examples]
        texts = [self._text(*pair) for pair in zip(prompts, answers, strict=True)]
        tokenizer = self._source.tokenizer
        tokenizer.truncation_side = "left"  # the answer is what is scored
        texts = [text or " " for text in texts]
        return tokenizer(texts, truncation=True, max_length=self._limit)["input_ids"]

    def _text(self, prompt: Prompt, answer: str) -> str:
        if self._reward_sees == "answer":
            return answer
        gap = "" if answer[:1].isspace() else " "
        return plain(prompt.text) + gap + answer

    @torch.no_grad()
    def _scores(self, rows: Sequence[list[int]]) -> list[float]:
        width = max(map(len, rows))
        pad = self._model.config.get_text_config().pad_token_id
        ids = [row + [pad] * (width - len(row)) for row in rows]
        mask = [[1] * len(row) + [0] * (width - len(row)) for row in rows]
        ids_in, mask_in = (torch.tensor(x, device=self._distributed.device) for x in (ids, mask))
        logits = self._model(input_ids=ids_in, attention_mask=mask_in).logits.float()
        if logits.shape[1] == 1:
            return logits[:, 0].tolist()
        others = [label for label in range(logits.shape[1]) if label != self._label]
        return (logits[:, self._label] - logits[:, others].logsumexp(-1)).tolist()


def _good_label(source: ModelSource, wanted: str | None) -> int:
    """The index of the label to reward: the user's choice, or else one with a positive name."""
    labels = {name.lower(): index for index, name in source.config.id2label.items()}
    if len(labels) == 1:
        return 0
    if wanted is None:
        if good := [name for name in _GOOD_LABELS if name in labels]:
            return labels[good[0]]
        raise InputError(
            f"{source.name} has the labels {', '.join(labels)}. Name the one to reward, with "
            "--set reward_label=NAME."
        )
    if wanted.lower() not in labels:
        raise unknown_name(f"label of {source.name}:", wanted, labels)
    return labels[wanted.lower()]


class CombinedReward:
    """One or more scorers, by name, combined into a single reward.

    With `weights` it is their weighted sum. Without, it is their minimum, which a model can fool
    only by fooling them all.
    """

    def __init__(self, scorers: Mapping[str, Scorer], weights: Sequence[float] | None) -> None:
        self._scorers = scorers
        self._weights = weights
        self._shifts = np.zeros((len(scorers), 1))
        self.is_centred = weights is not None or len(scorers) == 1  # only a minimum needs it

    def centre(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> None:
        """Shift each reward model to a mean of zero on these answers.

        A reward model's offset is arbitrary. Without this, the one with the lowest offset would
        always be the minimum.
        """
        self.is_centred = True
        for place, scorer in enumerate(self._scorers.values()):
            if isinstance(scorer, ModelScorer):
                self._shifts[place] = scorer(prompts, answers).mean()

    def __call__(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> dict[str, np.ndarray]:
        """The metric "reward" and, if there are several, each unweighted one: all [answer]."""
        parts = np.array([x(prompts, answers) for x in self._scorers.values()]) - self._shifts
        total = parts.min(0) if self._weights is None else np.array(self._weights) @ parts
        named = {REWARD_PART + name: x for name, x in zip(self._scorers, parts, strict=True)}
        return {"reward": total} | (named if len(parts) > 1 else {})


class Scorers(NamedTuple):
    """A run's reward and judge, if it has them."""

    reward: CombinedReward | None
    judge: Scorer | None

    def __call__(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> dict[str, np.ndarray]:
        """Every score, by the name of its metric. The first answers seen centre the reward."""
        if self.reward and not self.reward.is_centred:
            self.reward.centre(prompts, answers)
        scores = self.reward(prompts, answers) if self.reward else {}
        return scores | ({"judge": self.judge(prompts, answers)} if self.judge else {})


def make_scorers(
    method: Method,
    rewards: Sequence[ScorerSpec],
    judge: ScorerSpec | None,
    settings: ModelSettings,
    distributed: Distributed,
) -> Scorers:
    """Load a run's rewards and judge. Each is a function or a model's name."""
    reward = None
    if isinstance(method, OnlineMethod):
        names = [
            Path(x).name if isinstance(x, str) else getattr(x, "__name__", "") for x in rewards
        ]
        named = {
            name if name and names.count(name) == 1 else f"{name}{place}": make_scorer(
                given, settings, distributed
            )
            for place, (name, given) in enumerate(zip(names, rewards, strict=True), 1)
        }
        equal = [1.0] * len(rewards) if isinstance(method, GRPO) else None
        reward = CombinedReward(named, method.reward_weights or equal)
    return Scorers(reward, None if judge is None else make_scorer(judge, settings, distributed))
