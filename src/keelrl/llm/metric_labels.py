"""Lays out a fine-tuned model's test metrics as a table, for the terminal and the report alike."""

from typing import NamedTuple

from keelrl.common.formatting import percent, rough
from keelrl.common.result_types import FinalEvaluation, Measurement
from keelrl.common.storage.align_config import REWARD_PART

_PERCENTAGES = (
    "accuracy",
    "accuracy_unformatted",
    "likelier",
    "unfinished",
    "repetition",
    "variety",
)
_TITLES = {
    "accuracy": "preference accuracy",
    "accuracy_unformatted": "  with formatting stripped",
    "likelier": "chosen is the likelier, per token",
    "margin": "margin",
    "chosen_shift": "chosen: change in log π per token",
    "rejected_shift": "rejected: change in log π per token",
    "log_likelihood": "log π of the answers, per token",
    "log_likelihood_gain": "  gain",
    "reward": "reward",
    "reward_gain": "  gain",
    "judge": "the judge's score",
    "judge_gain": "  gain",
    "kl": "KL to the reference model, per answer",
    "length": "length of answers, in tokens",
    "unfinished": "  cut off at max_new_tokens",
    "repetition": "repetition within an answer",
    "variety": "variety among answers",
    "perplexity": "perplexity on ordinary text",
}


class MetricRow(NamedTuple):
    """One row of the table, as text."""

    title: str  # indented if the row is a part of the one above
    before: str
    after: str
    interval: str  # of the value after fine-tuning
    samples: str


def metric_rows(evaluation: FinalEvaluation) -> list[MetricRow]:
    """Return a row for each metric in `evaluation`, which is that part of a run's summary."""
    rows = []
    for name, title in _TITLES.items():
        if after := evaluation["after"].get(name):
            before = None if name.endswith("_gain") else evaluation["before"].get(name)
            rows.append(_row(title, before, after, as_percent=name in _PERCENTAGES))
        if name == "reward_gain":
            rows += [
                _row(
                    f"  {x.removeprefix(REWARD_PART)}",
                    evaluation["before"][x],
                    part,
                    as_percent=False,
                )
                for x, part in evaluation["after"].items()
                if x.startswith(REWARD_PART) and f"{x}_gain" in evaluation["after"]
            ]
        if name == "accuracy":
            rows += [
                _row(f"  {group}", None, accuracy, as_percent=True)
                for group, accuracy in evaluation["by_length"].items()
                if accuracy["count"]
            ]
    if "chosen_shift" in evaluation["after"] and "margin" not in evaluation["after"]:  # KTO
        titles = (x.title.replace("chosen", "good").replace("rejected", "bad") for x in rows)
        rows = [row._replace(title=title) for row, title in zip(rows, titles, strict=True)]
    return rows


def _row(
    title: str, before: Measurement | None, after: Measurement, *, as_percent: bool
) -> MetricRow:
    format_value = percent if as_percent else rough
    return MetricRow(
        title,
        before=format_value(before["value"]) if before else "",
        after=format_value(after["value"]),
        interval=" to ".join(map(format_value, after["ci95"])) if after["ci95"] else "-",
        samples=f"{after['count']:,}",
    )
