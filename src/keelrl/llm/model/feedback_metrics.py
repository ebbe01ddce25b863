"""Measures a model on a file's held-out answers: pairs, labelled answers or demonstrations.

`values` and `reference` are the `answer_values` of the model and of the reference model, both
[example, answer].
"""

from collections.abc import Sequence

import numpy as np
import torch

from keelrl.analysis.stats.intervals import area_under_curve, mean_of, share_of
from keelrl.common.result_types import Measurement
from keelrl.llm.data import text_metrics
from keelrl.llm.data.pairs import Answer, Pair, plain, prompt_key
from keelrl.llm.model.feedback_learner import pair_loss
from keelrl.llm.model.metrics import answer_lengths
from keelrl.llm.model.tokenization import Example
from keelrl.llm.settings import DPO, KTO, SFT, OfflineMethod, PairMethod, Reward

Measurements = dict[str, Measurement]  # by the metric's name
Rows = Sequence[Pair | Answer]
LENGTH_BUCKETS = {"chosen is shorter": -1, "about as long": 0, "chosen is longer": 1}


def measure_rows(
    method: OfflineMethod,
    rows: Rows,
    examples: Sequence[Example],
    values: np.ndarray,
    reference: np.ndarray,
) -> Measurements:
    """The metrics that say whether the model learned what the file teaches."""
    lengths = answer_lengths(examples)
    if isinstance(method, SFT):
        return {
            "log_likelihood": mean_of((values / lengths)[:, 0]),
            "log_likelihood_gain": mean_of(((values - reference) / lengths)[:, 0]),
        }
    if isinstance(method, KTO):
        change, is_good = (values - reference)[:, 0], labels_of(rows)
        shift = change / lengths[:, 0]
        metrics = {"accuracy": area_under_curve(change, is_good, groups_of(rows))}
        sides = {"chosen_shift": shift[is_good], "rejected_shift": shift[~is_good]}
        return metrics | {name: mean_of(x) for name, x in sides.items() if len(x)}
    loss, margin = pair_loss(method, *map(torch.tensor, (values, reference, lengths)))
    metrics = {
        "accuracy": share_of(correct_pairs(method, examples, values - reference), groups_of(rows)),
        "loss": mean_of(loss.numpy()),
        "margin": mean_of(margin.numpy()),
    }
    if not isinstance(method, Reward):
        chosen, rejected = ((values - reference) / lengths).T
        metrics |= {"chosen_shift": mean_of(chosen), "rejected_shift": mean_of(rejected)}
        metrics["likelier"] = share_of(_first_wins(values / lengths), groups_of(rows))
    return metrics


def accuracy_by_length(
    method: OfflineMethod, rows: Rows, examples: Sequence[Example], change: np.ndarray
) -> Measurements:
    """The accuracy by which answer is longer. `change` is `values` less `reference`.

    Labelled answers are paired for this: the first good one with the first bad one, and so on.
    """
    if isinstance(method, SFT):
        return {}
    texts = [[plain(answer) for answer in row.answers] for row in rows]
    groups = groups_of(rows)
    if isinstance(method, KTO):
        is_good = labels_of(rows)
        pairs = list(zip(np.flatnonzero(is_good), np.flatnonzero(~is_good), strict=False))
        good, bad = np.array(pairs, int).reshape(-1, 2).T
        correct = _first_wins(np.hstack([change[good], change[bad]]))
        texts, groups = [texts[a] + texts[b] for a, b in pairs], groups[good]
    else:
        correct = correct_pairs(method, examples, change)
    order = text_metrics.length_order([x[0] for x in texts], [x[1] for x in texts])
    return {
        name: share_of(correct[order == side], groups[order == side])
        for name, side in LENGTH_BUCKETS.items()
    }


def correct_pairs(
    method: PairMethod, examples: Sequence[Example], change: np.ndarray
) -> np.ndarray:
    """Whether fine-tuning favoured each pair's chosen answer: [pair].

    DPO and reward models compare whole answers. SimPO and ORPO compare them per token.
    """
    is_whole = isinstance(method, DPO | Reward)
    return _first_wins(change if is_whole else change / answer_lengths(examples))


def groups_of(rows: Rows) -> np.ndarray:
    """Each row's prompt. Rows with one prompt are not independent, which widens an interval."""
    return np.array([prompt_key(row.prompt) for row in rows], object)


def labels_of(rows: Rows) -> np.ndarray:
    """Whether each row is a good answer: [row]."""
    return np.array([isinstance(row, Answer) and row.is_good for row in rows])


def _first_wins(values: np.ndarray) -> np.ndarray:
    """[pair, 2] -> [pair]: 1 where the first value is higher, 0 if lower, and 0.5 if tied."""
    return (np.sign(values[:, 0] - values[:, 1]) + 1) / 2
