"""Finds flawed pairs, and biases that a model could learn instead of the preference."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from keelrl.analysis.stats.intervals import share_of
from keelrl.common.result_types import Measurement
from keelrl.llm.data import text_metrics
from keelrl.llm.data.pairs import Answer, Pair, PairFile, prompt_key, written


class Flaws(NamedTuple):
    """The indices of the pairs that have each flaw."""

    duplicates: list[int]  # all but the first of each
    contradictions: list[int]  # pairs that also appear with the opposite verdict
    outvoted: list[int]  # contradictions whose verdict is not the more common one
    near_identical: list[int]


class Biases(TypedDict):
    """How often the answer with a trait wins, among the pairs whose answers differ in it."""

    length: Measurement  # the longer answer
    position: Measurement  # the answer that was shown first
    formatting: dict[str, Measurement]  # by kind of formatting


def answers_of(pairs: Sequence[Pair]) -> tuple[list[str], list[str]]:
    """All the chosen answers and all the rejected ones, as plain text."""
    return [written(pair.chosen) for pair in pairs], [written(pair.rejected) for pair in pairs]


def find_flaws(pairs: Sequence[Pair]) -> Flaws:
    """Find the pairs that are repeated, contradicted, or have nearly identical answers."""
    chosen, rejected = answers_of(pairs)
    claims = (
        (prompt_key(pair.prompt), better.strip(), worse.strip())
        for pair, better, worse in zip(pairs, chosen, rejected, strict=True)
    )
    alike = np.flatnonzero(list(map(text_metrics.nearly_identical, chosen, rejected))).tolist()
    return Flaws(*_repeats(claims), alike)


def find_answer_flaws(answers: Sequence[Answer]) -> Flaws:
    """Find the answers that are repeated, or that are labelled both ways."""
    claims = []
    for answer in answers:
        # A good answer beats nothing, and a bad one loses to it.
        both = written(answer.text).strip(), None
        claims.append((prompt_key(answer.prompt), *(both if answer.is_good else both[::-1])))
    return Flaws(*_repeats(claims), [])


def _repeats(claims: Iterable[tuple[Hashable, ...]]) -> tuple[list[int], list[int], list[int]]:
    """The duplicates, contradictions and outvoted ones among (prompt, better, worse) claims."""
    copies: dict[tuple[Hashable, ...], list[int]] = defaultdict(list)
    for index, claim in enumerate(claims):
        copies[claim].append(index)
    duplicates, contradictions, outvoted = [], [], []
    for (prompt, better, worse), indices in copies.items():
        duplicates += indices[1:]
        if against := copies.get((prompt, worse, better)):
            contradictions += indices
            if len(indices) <= len(against):
                outvoted += indices
    return sorted(duplicates), sorted(contradictions), sorted(outvoted)


def longer_is_good(good: Sequence[str], bad: Sequence[str]) -> Measurement:
    """How often a good answer is longer than a bad one, where the two differ in length.

    Each answer is compared at most once, so that the comparisons are independent.
    """
    count = min(len(good), len(bad))
    spread = ([side[at * len(side) // count] for at in range(count)] for side in (good, bad))
    order = text_metrics.length_order(*spread)
    return share_of(order[order != 0] > 0)


def find_biases(file: PairFile) -> Biases:
    """Measure how strongly length, position and formatting go with winning."""
    import polars as pl

    chosen, rejected = answers_of(file.pairs)
    order = text_metrics.length_order(chosen, rejected)
    sides = pl.Series(chosen, dtype=pl.String), pl.Series(rejected, dtype=pl.String)
    formatting = {}
    for name, pattern in text_metrics.FORMATS.items():
        in_chosen, in_rejected = (side.str.contains(pattern).to_numpy() for side in sides)
        formatting[name] = share_of(in_chosen[in_chosen != in_rejected])
    return {
        "length": share_of(order[order != 0] > 0),
        "position": share_of(file.first_won),
        "formatting": formatting,
    }
