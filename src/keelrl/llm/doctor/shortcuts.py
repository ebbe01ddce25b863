"""The rules that find a model which goes by length or formatting, and not by the preference."""

import math
from collections.abc import Sequence
from itertools import permutations

from keelrl.analysis.doctor.rule import Symptom, rule
from keelrl.analysis.stats.intervals import wilson_interval
from keelrl.common.formatting import percent
from keelrl.common.storage.align_history import Metric
from keelrl.llm.doctor.seed_view import AlignSeedView, describe_accuracy

LENGTH_GAP = 0.25  # in accuracy, between pairs that differ in which answer is longer
BALANCE = "the pairs with `keelrl audit FILE --out clean.jsonl`"


@rule("length-shortcut", AlignSeedView)
def length_shortcut(view: AlignSeedView) -> Symptom | None:
    if not view.seed.result:
        return None
    buckets = view.seed.result.evaluation.by_length
    fix = f"Balance {BALANCE}."
    if view.config.algo == "kto":
        fix = "Add answers until the good and the bad ones are about as long."
    for group, accuracy in buckets.items():
        if view.is_better and accuracy.ci95 and accuracy.ci95[1] < 0.5:
            return Symptom(
                f"Among pairs whose {_describe_bucket(group)}, accuracy is "
                f"{describe_accuracy(accuracy)}.",
                "The model has learned length more than the preference.",
                advice=fix,
                metric="accuracy",
            )
    for group, opposite in permutations((x for x in buckets if not x.startswith("about")), 2):
        elsewhere = _pooled([x for name, x in buckets.items() if name != group])
        others = {
            f"where the {_describe_bucket(opposite)}": buckets[opposite],
            "elsewhere": elsewhere,
        }
        for where, other in others.items():
            if _is_far_above(buckets[group], other):
                is_chance = other.ci95 is not None and other.ci95[0] <= 0.5
                return Symptom(
                    f"Accuracy is {describe_accuracy(buckets[group])} where the "
                    f"{_describe_bucket(group)}, and {describe_accuracy(other)} {where}.",
                    "The model may have learned length alone."
                    if is_chance
                    else "Much of what the model learned is length.",
                    advice=fix,
                    metric="accuracy",
                )
    return None


def _describe_bucket(group: str) -> str:
    """A bucket's name is like "chosen is shorter", or begins with "about"."""
    return f"answers are {group}" if group.startswith("about") else group.replace("is", "answer is")


def _pooled(shares: Sequence[Metric]) -> Metric:
    if not (count := sum(x.count for x in shares)):
        return Metric(value=None, ci95=None, count=0)
    value = sum((x.value or 0) * x.count for x in shares) / count
    return Metric(value=value, ci95=wilson_interval(value, count), count=count)


def _is_far_above(high: Metric, low: Metric) -> bool:
    """Whether two shares differ by `LENGTH_GAP`, and Newcombe's interval for that excludes 0."""
    if high.value is None or low.value is None or not high.ci95 or not low.ci95:
        return False
    margin = math.hypot(high.value - high.ci95[0], low.ci95[1] - low.value)
    return high.value - low.value > max(LENGTH_GAP, margin)


@rule("formatting-shortcut", AlignSeedView)
def formatting_shortcut(view: AlignSeedView) -> Symptom | None:
    unformatted = view.after.get("accuracy_unformatted")
    if not view.seed.result or not view.is_better or not unformatted:
        return None
    if not view.now("accuracy_unformatted") < view.now("accuracy") - max(unformatted.margin, 0.1):
        return None
    return Symptom(
        f"With formatting stripped, accuracy falls from {percent(view.now('accuracy'))} to "
        f"{describe_accuracy(unformatted)}.",
        "Much of what the model learned is formatting.",
        advice="Unless that is the aim, format both answers of a pair alike.",
        metric="accuracy",
    )
