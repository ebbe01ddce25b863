"""Says whether a file of feedback is fit to learn from."""

from collections.abc import Iterator, Sequence
from typing import Literal, TypedDict

import numpy as np

from keelrl.common.findings import Finding, FindingDict, Severity, by_severity
from keelrl.common.formatting import counted, listed, percent, share_words
from keelrl.common.result_types import Measurement
from keelrl.llm.data.agreement import RaterAgreement, measure_agreement
from keelrl.llm.data.cleaning import CleanedFile
from keelrl.llm.data.pairs import (
    AnswerFile,
    FeedbackFile,
    PairFile,
    Prompt,
    prompt_key,
    written,
)
from keelrl.llm.data.quality import (
    Biases,
    Flaws,
    answers_of,
    find_answer_flaws,
    find_biases,
    find_flaws,
    longer_is_good,
)

FEW_PAIRS = 200
RARE_LABEL = 0.1  # the share of the answers under which a label is reported as rare
BIAS_THRESHOLD = 0.65  # a trait that wins more often than this is reported
POSITION_BIAS_THRESHOLD = 0.55
LOW_AGREEMENT = 0.4  # Krippendorff's α
WEAK_ON_GOLD = 0.7  # a rater's accuracy on the gold rows
_CLEAN = "`keelrl audit FILE --out clean.jsonl`"


class MedianLengths(TypedDict):
    """The answers' median lengths, in characters."""

    chosen: float
    rejected: float


class _FileAudit(TypedDict):
    """What the audits of pairs and of single answers share. Rows are named as in "line 7"."""

    file: str
    layout: str  # what the file holds, in words
    rows: int
    dropped: int
    dropped_rows: dict[str, list[str]]  # by reason
    prompts: int
    columns: dict[str, str | list[str]]  # by role
    notes: list[str]
    duplicates: list[str]
    contradictions: list[str]
    verdict: str
    findings: list[FindingDict]


class PreferenceAudit(_FileAudit):
    """What `keelrl.audit` returns for a file that gives pairs."""

    kind: Literal["preferences"]
    pairs: int
    model_labelled: int
    median_length: MedianLengths
    near_identical: list[str]
    bias: Biases
    agreement: RaterAgreement | None  # None without votes
    cleaned: CleanedFile | None  # None without `out`


class AnswerAudit(_FileAudit):
    """What `keelrl.audit` returns for single answers. Demonstrations all count as good."""

    kind: Literal["labelled", "demonstrations"]
    good: int
    bad: int
    median_length: dict[str, float]  # in characters, of the "good" answers and of any "bad" ones
    longer_is_good: Measurement


def audit_pairs(file: PairFile, flaws: Flaws | None = None) -> PreferenceAudit:
    """Report a file's size, flaws, biases and agreement. Pass `flaws` if they are already known."""
    flaws = flaws or find_flaws(file.pairs)
    bias = find_biases(file)
    raters = measure_agreement(file.votes, file.gold)
    places = [pair.place for pair in file.pairs]
    findings = [
        *_row_findings(file, places, flaws),
        *_bias_findings(bias, len(file.pairs)),
        *_rater_findings(raters),
    ]
    lengths = list(map(_median_length, answers_of(file.pairs)))
    return {
        **_audit_file(file, [pair.prompt for pair in file.pairs], flaws, findings),
        "kind": "preferences",
        "pairs": len(file.pairs),
        "model_labelled": sum(pair.labelled_by == "model" for pair in file.pairs),
        "median_length": {"chosen": lengths[0], "rejected": lengths[1]},
        "near_identical": [places[index] for index in flaws.near_identical],
        "bias": bias,
        "agreement": raters,
        "cleaned": None,
    }


def audit_answers(file: AnswerFile) -> AnswerAudit:
    """Report the size and flaws of a file of single answers, and how its labels are spread."""
    flaws = find_answer_flaws(file.answers)
    good = [written(answer.text) for answer in file.answers if answer.is_good]
    bad = [written(answer.text) for answer in file.answers if not answer.is_good]
    longer = longer_is_good(good, bad)
    findings = [
        *_row_findings(file, [answer.place for answer in file.answers], flaws),
        *_label_findings(len(good), len(bad), longer),
    ]
    sides = {"good": good, "bad": bad}
    return {
        **_audit_file(file, [answer.last_prompt for answer in file.answers], flaws, findings),
        "kind": "labelled" if bad else "demonstrations",
        "good": len(good),
        "bad": len(bad),
        "median_length": {name: _median_length(x) for name, x in sides.items() if x},
        "longer_is_good": longer,
    }


def _audit_file(
    file: FeedbackFile, prompts: Sequence[Prompt], flaws: Flaws, findings: Sequence[Finding]
) -> _FileAudit:
    return {
        "file": str(file.path),
        "layout": file.layout,
        "rows": file.rows,
        "dropped": sum(map(len, file.dropped.values())),
        "dropped_rows": file.dropped,
        "prompts": len(set(map(prompt_key, prompts))),
        "columns": file.columns,
        "notes": file.notes,
        "duplicates": [prompts[index].place for index in flaws.duplicates],
        "contradictions": [prompts[index].place for index in flaws.contradictions],
        "verdict": _verdict(findings),
        "findings": [finding.as_dict() for finding in by_severity(findings)],
    }


def _median_length(texts: Sequence[str]) -> float:
    return float(np.median([len(text) for text in texts] or [0]))


def _verdict(findings: Sequence[Finding]) -> str:
    if any(finding.severity == "error" for finding in findings):
        return "There is nothing here to learn from."
    if warnings := sum(finding.severity == "warning" for finding in findings):
        return f"It can be learned from, with {counted(warnings, 'finding')} to look into first."
    return "The file is fit to learn from."


def _row_findings(file: FeedbackFile, places: Sequence[str], flaws: Flaws) -> Iterator[Finding]:
    """`places` has one for each pair, or for each single answer."""
    has_pairs = isinstance(file, PairFile)
    noun = "pair" if has_pairs else "answer"

    def severity(count: int) -> Severity:
        return "warning" if count > 0.05 * file.rows else "note"

    for reason, rows in file.dropped.items():
        message = f"{counted(len(rows), 'row')} dropped for {reason}: {listed(rows, 10)}."
        advice = "Fix them if they were meant to count. --json lists them all."
        yield Finding(f"dropped-{noun}s", severity(len(rows)), message, advice)
    if rows := [places[index] for index in flaws.duplicates]:
        message = f"The file has {counted(len(rows), f'duplicate {noun}')}: {listed(rows, 10)}."
        fix = f"{_CLEAN} keeps one of each." if has_pairs else "Delete those that are not meant."
        advice = f"Each copy adds to {'a pair' if has_pairs else 'an answer'}'s weight. {fix}"
        yield Finding(f"duplicate-{noun}s", severity(len(rows)), message, advice)
    if rows := [places[index] for index in flaws.contradictions]:
        message = (
            f"{len(rows):,} {noun}s also appear with the opposite verdict: {listed(rows, 10)}."
        )
        fix = f"{_CLEAN} keeps the more common verdict, if any." if has_pairs else "Settle them."
        yield Finding("contradictions", severity(len(rows)), message, f"They cancel out. {fix}")
    if rows := [places[index] for index in flaws.near_identical]:
        message = f"The answers hardly differ in {counted(len(rows), 'pair')}: {listed(rows, 10)}."
        advice = f"Making one less likely lowers both. {_CLEAN} leaves them out."
        yield Finding("near-identical", severity(len(rows)), message, advice)
    if len(places) < FEW_PAIRS:
        yield Finding(
            f"few-{noun}s",
            "warning" if places else "error",
            f"{counted(len(places), f'usable {noun}')}: too few to train and evaluate reliably.",
            f"Gather at least {FEW_PAIRS}, and preferably a few thousand.",
        )


def _label_findings(good: int, bad: int, longer: Measurement) -> Iterator[Finding]:
    if bad and min(good, bad) < RARE_LABEL * (good + bad):
        rare = "good" if good < bad else "bad"
        yield Finding(
            "rare-label",
            "note",
            f"Only {min(good, bad):,} of the {good + bad:,} answers are {rare}.",
            "Few of those will be held out, so measures of them will be rough. Gather more.",
        )
    if side := bias_direction(longer, BIAS_THRESHOLD):
        yield Finding(
            "length-bias",
            "warning",
            f"Where a good and a bad answer differ in length, the good one is longer in "
            f"{share_words(longer)}. A model can learn just to be "
            f"{'longer' if side > 0 else 'shorter'}.",
            "Unless that is the aim, add good and bad answers of about the same length.",
        )


def bias_direction(share: Measurement, threshold: float) -> int:
    """1 if the share is above `threshold`, −1 if it is below 1 − `threshold`, and otherwise 0.

    It is also 0 if the share's 95% interval includes one half.
    """
    value, interval = share["value"], share["ci95"]
    if value is None or interval is None:
        return 0
    low, high = interval
    if low > 0.5 and value > threshold:
        return 1
    if high < 0.5 and value < 1 - threshold:
        return -1
    return 0


def _bias_findings(bias: Biases, pairs: int) -> Iterator[Finding]:
    def severity(share: Measurement) -> Severity:
        return "warning" if share["count"] > 0.15 * pairs else "note"

    if side := bias_direction(share := bias["length"], BIAS_THRESHOLD):
        yield Finding(
            "length-bias",
            severity(share),
            f"Where lengths differ, the longer answer wins in {share_words(share)}. A model can "
            f"learn just to be {'longer' if side > 0 else 'shorter'}.",
            f"Unless that is the aim, balance it with {_CLEAN}, or use `keelrl align ... "
            "--algo simpo`.",
        )
    if bias_direction(share := bias["position"], POSITION_BIAS_THRESHOLD):
        yield Finding(
            "position-bias",
            "warning",
            f"The answer that was shown first wins in {share_words(share)}.",
            "If the order was random, the raters favour a position. Show pairs in both orders.",
        )
    for name, share in bias["formatting"].items():
        if bias_direction(share, BIAS_THRESHOLD) and share["count"] > 0.02 * pairs:
            yield Finding(
                "formatting-bias",
                severity(share),
                f"Where only one answer has {name}, it wins in {share_words(share)}.",
                "A model can learn just that. `keelrl align` also scores with it stripped.",
            )


def _rater_findings(agreement: RaterAgreement | None) -> Iterator[Finding]:
    if agreement is None:
        return
    if agreement["alpha"] is not None and agreement["alpha"] < LOW_AGREEMENT:
        yield Finding(
            "low-agreement",
            "warning",
            f"Krippendorff's α is {agreement['alpha']:.2f}, where 0 is chance and 1 is perfect."
            f" All raters agree on {percent(agreement['unanimous']['value'])} of the pairs.",
            "Sharpen the rubric, or gather more votes. If the better answer is mostly in the same "
            "position, α is low even for good raters: go by the gold rows then.",
        )
    weak = [
        f"{rater['name']} ({percent(rater['gold']['value'])} of {rater['gold']['count']})"
        for rater in agreement["raters"]
        if rater["gold"]["count"] >= 5 and (rater["gold"]["value"] or 0) < WEAK_ON_GOLD
    ]
    if weak:
        message = f"Some raters often miss the gold answer: {listed(weak)}."
        yield Finding("weak-raters", "warning", message, "Check their votes, or leave them out.")
