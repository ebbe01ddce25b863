"""Sizes a run's evaluations so that they stay a small part of it.

Work is counted in tokens of a forward pass and not by a clock, so that a run can be repeated.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keelrl.llm.data import text_metrics
from keelrl.llm.data.pairs import Pair, plain
from keelrl.llm.data.splits import Splits
from keelrl.llm.model.datasets import Dataset
from keelrl.llm.model.generation import MAX_BATCH_SIZE
from keelrl.llm.model.tokenization import ChatTokenizer
from keelrl.llm.settings import DPO, GRPO, KTO, AlignSettings, Method, OnlineMethod, Reward

TEST_SHARE, SELECTION_SHARE = 0.2, 0.1  # of the work of training
FREE_OPERATIONS = 4e11  # for each of the two: on a CPU, a third of the time that starting takes
FEWEST_TEST_ROWS, FEWEST_SELECTION_ROWS = 16, 8
FEWEST_ANSWERS, FEWEST_NEW_TOKENS = 4, 16
SHOWN_ANSWERS = 8  # in the report, before and after fine-tuning
DECODING_STEP = 40  # generating a token for a batch costs this many tokens, besides one a row
FORWARD_AND_BACKWARD = 2.4  # in forward passes


class EvaluationPlan(NamedTuple):
    """What is evaluated during training and after it."""

    evaluations: int
    selection: Dataset
    test: Dataset
    max_new_tokens: int
    is_shortened: bool


@dataclass(frozen=True)
class _Work:
    """The work of a run's parts, from the mean numbers of tokens in its rows."""

    method: Method
    settings: AlignSettings
    prompt: float  # less what all prompts begin with, which is computed once
    answers: float

    @property
    def row(self) -> float:
        """The work for one model to evaluate one more row."""
        if isinstance(self.method, OnlineMethod):
            tokens = self.settings.max_new_tokens
            return self.sampling(MAX_BATCH_SIZE, tokens) / MAX_BATCH_SIZE
        return self.prompt + self.answers

    def training(self, steps: int, rows: int) -> float:
        method, size = self.method, self.settings.batch_size
        if isinstance(method, OnlineMethod):
            # Answers may end early, and GRPO skips groups, so this errs on the low side.
            tokens = self.settings.max_new_tokens / 2
            prompts = size / method.group_size if isinstance(method, GRPO) else size
            passes = FORWARD_AND_BACKWARD * self.settings.epochs
            passes = passes / 2 if isinstance(method, GRPO) else passes + 2
            read = prompts * self.prompt + size * tokens
            return steps * ((1 + passes) * read + DECODING_STEP * tokens)
        seen = steps * min(size, rows)
        passes = seen * FORWARD_AND_BACKWARD
        if isinstance(method, DPO):
            passes += min(seen, rows)  # the reference
        elif isinstance(method, KTO):
            passes += 2 * seen  # the reference, and the estimate of the KL
        return passes * self.row

    def sampling(self, answers: int, tokens: int) -> float:
        """The work for one model to generate answers, and to read them once more for the KL."""
        return 2 * answers * (self.prompt + tokens) + DECODING_STEP * tokens if answers else 0.0

    def affordable_answers(self, answers: int, room: float) -> int:
        """Halve a number of answers until sampling them fits in `room`, or few are left."""
        while (
            answers > FEWEST_ANSWERS and self.sampling(answers, self.settings.max_new_tokens) > room
        ):
            answers = max(answers // 2, FEWEST_ANSWERS)
        return answers


def plan_evaluations(
    sets: Splits[Dataset],
    method: Method,
    settings: AlignSettings,
    tokenizer: ChatTokenizer,
    *,
    flexible: Collection[str],
    steps: int,
    first_steps: int,
    parameters: int,
) -> EvaluationPlan:
    """Lower the limits named in `flexible` until the evaluations fit their shares of the work.

    An extended run gets a larger final test. Its evaluations during training stay as they began.
    """
    work = _measure_work(sets.training, method, settings, tokenizer)
    free = FREE_OPERATIONS / (2 * parameters)
    passages = sum(example.tokens for example in sets.test.passages)
    may_shorten = "generations" in flexible and "max_new_tokens" in flexible
    new_tokens = settings.max_new_tokens

    # In the test, the reference model takes half of the work.
    budget = TEST_SHARE * work.training(steps, len(sets.training)) + free
    budget = budget if isinstance(method, Reward) else budget / 2 - passages
    row = work.row * (1 + _formatted_share(sets.test))
    room = _room_to_sample(budget, row * len(sets.test))
    answers = min(2 * settings.generations, len(sets.test.prompts)) if sets.test.rows else 0
    if "generations" in flexible:
        answers = work.affordable_answers(answers, room)
    while may_shorten and new_tokens >= 2 * FEWEST_NEW_TOKENS:
        if work.sampling(answers, new_tokens) <= room:
            break
        new_tokens //= 2
    rows = int((budget - work.sampling(answers, new_tokens)) / row)
    test = _first(sets.test, max(rows, FEWEST_TEST_ROWS), answers, "most_test" in flexible)

    # The selection set is read once by the reference, and once in each evaluation.
    budget = SELECTION_SHARE * work.training(first_steps, len(sets.training)) + free
    evaluations = settings.evaluations
    if "evaluations" in flexible:
        worthwhile = passages + min(2 * FEWEST_SELECTION_ROWS, len(sets.selection)) * work.row
        evaluations = int(np.clip(budget // worthwhile - 1, 1, evaluations))
    # The last evaluation comes after training too, so it never gets more than a quarter.
    budget = budget / max(min(evaluations, first_steps) + 1, 4) - passages
    room = _room_to_sample(budget, work.row * len(sets.selection))
    answers = min(settings.generations, len(sets.selection.prompts)) if sets.selection.rows else 0
    if "generations" in flexible:
        answers = work.affordable_answers(answers, room)
    if may_shorten and work.sampling(answers, settings.max_new_tokens) > room:
        answers = 0
    rows = int((budget - work.sampling(answers, settings.max_new_tokens)) / work.row)
    selection = _first(
        sets.selection, max(rows, FEWEST_SELECTION_ROWS), answers, "most_selection" in flexible
    )

    whole_test = sets.test.first(len(sets.test), 2 * settings.generations)
    is_shortened = (
        len(test) < len(sets.test)
        or len(test.prompts) < len(whole_test.prompts)
        or len(selection) < len(sets.selection)
        or evaluations < settings.evaluations
    )
    return EvaluationPlan(evaluations, selection, test, new_tokens, is_shortened)


def _room_to_sample(budget: float, rows: float) -> float:
    """The work left for sampling answers. The rows decide the verdict, so they come first."""
    return max(budget - rows, 0.3 * budget)


def _first(part: Dataset, rows: int, answers: int, may_cut: bool) -> Dataset:
    """The first rows of a set. In a set of prompts alone, each prompt is a row."""
    rows = rows if may_cut else len(part)
    return part.first(rows, answers if part.rows else rows)


def _measure_work(
    training: Dataset, method: Method, settings: AlignSettings, tokenizer: ChatTokenizer
) -> _Work:
    examples = training.examples[:1000]
    prompts = [x.prompt for x in examples] or tokenizer.encode_prompts(
        training.prompts[:1000], settings.max_new_tokens
    )
    shared = text_metrics.shared_length(*prompts) if settings.share_prompts else 0
    answers = [sum(map(len, x.answers)) for x in examples] or [0]
    prompt = max(float(np.mean(list(map(len, prompts)))) - shared, 1.0)
    return _Work(method, settings, prompt, float(np.mean(answers)))


def _formatted_share(test: Dataset) -> float:
    """The share of pairs that the final test reads again, with their formatting stripped."""
    pairs = [list(map(plain, row.answers)) for row in test.rows if isinstance(row, Pair)]
    changed = sum(list(map(text_metrics.without_formatting, both)) != both for both in pairs)
    return changed / max(len(pairs), 1)
