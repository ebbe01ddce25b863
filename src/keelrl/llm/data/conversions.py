"""Makes one kind of feedback from another, and notes how."""

from collections.abc import Iterable
from dataclasses import fields, replace
from math import inf
from statistics import fmean
from typing import Any

from keelrl.common.formatting import counted
from keelrl.llm.data.answer_lists import row_place
from keelrl.llm.data.answers import RatedFile
from keelrl.llm.data.pairs import Answer, AnswerFile, FeedbackFile, Pair, PairFile, Text, written

_SCALES = ((0, 1), (-1, 1), (1, 5), (0, 4), (0, 5), (1, 10), (0, 10), (0, 100))
_SHORT_SCALES = ((0, 2), (0, 3), (1, 3))  # likely only if both ends occur
_STRAY_SHARE = 0.05


def mostly_comparable(file: RatedFile) -> bool:
    """Whether most prompts have answers with different scores."""
    groups = _by_prompt(file)
    return 2 * sum(len({score for score, _ in group}) > 1 for group in groups) > len(groups)


def paired(file: RatedFile) -> PairFile:
    """Pair each prompt's best answer with its worst. Among equals, the first is taken."""
    result = PairFile(**_reading(file))
    tied = alone = 0
    for group in _by_prompt(file):
        (high, best), (low, worst) = (pick(group, key=lambda x: x[0]) for pick in (max, min))
        if high > low:
            # A pair has two answers, so the cell of one is no column of its prompt.
            own = file.columns.get("answer") or file.columns["conversation"]
            columns = {name: x for name, x in best.prompt.columns.items() if name != own}
            prompt = replace(best.prompt, place=row_place(best.place), columns=columns)
            result.pairs.append(Pair(prompt, best.text, worst.text))
            continue
        places = dict.fromkeys(row_place(answer.place) for _, answer in group)
        result.drop("tie" if len(group) > 1 else "no other answer to compare", *places)
        tied += len(group) > 1
        alone += len(group) == 1
    count = counted(len(result.pairs), "pair")
    note = f"each prompt's best answer is paired with its worst, giving {count}"
    if left_out := len(file.answers) - 2 * len(result.pairs):
        note += f" and leaving out {counted(left_out, 'answer')}"
    if tied:
        note += f"; all the answers tie for {counted(tied, 'prompt')}"
    if alone:
        note += f"; there is only one answer for {counted(alone, 'prompt')}"
    result.notes.append(note)
    return result


def _by_prompt(file: RatedFile) -> list[list[tuple[float, Answer]]]:
    """Each prompt's distinct answers. One that was rated several times has its mean score."""
    groups: dict[Text, dict[str, tuple[list[float], Answer]]] = {}
    for answer, score in zip(file.answers, file.scores, strict=True):
        group = groups.setdefault(answer.prompt.text, {})
        group.setdefault(written(answer.text).strip(), ([], answer))[0].append(score)
    return [[(fmean(x), answer) for x, answer in group.values()] for group in groups.values()]


def labelled_by_score(file: RatedFile, threshold: float | None) -> AnswerFile:
    """Call the answers good whose score reaches `threshold`, by default the scale's better half."""
    sign = -1 if file.labels and file.labels.is_inverted else 1
    scores = [sign * x for x in file.scores]  # as the file has them
    result, low, high, why = AnswerFile(**_reading(file)), -inf, inf, ""
    if threshold is None:
        low, high = _scale(scores)
        better = (x for x in file.scores if x > sign * (low + high) / 2)
        threshold = sign * min(better, default=max(sign * low, sign * high))
        why = (
            f" (the better half of {low:g} to {high:g}; `keelrl align ... --algo kto --set "
            "threshold=X` moves the cut)"
        )
    for answer, score in zip(file.answers, scores, strict=True):
        if low <= score <= high:
            result.answers.append(answer._replace(is_good=sign * score >= sign * threshold))
        else:
            result.drop(f"a score far outside {low:g} to {high:g}", answer.place)
    cut = f"a score of {threshold:g} or {'more' if sign > 0 else 'less'} is good"
    result.notes.append(f"{cut}{why}, which gives {_balance(result.answers)}")
    return result


def _scale(scores: list[float]) -> tuple[float, float]:
    """The first usual scale that holds the scores but for a few strays, or else their range."""
    seen = min(scores, default=0), max(scores, default=0)
    if seen in _SHORT_SCALES:
        return seen
    most = max(_STRAY_SHARE * len(scores), len(scores) >= 10)
    for low, high in _SCALES:
        # A score just past the end suggests a wider scale, and one far past it a slip or a code.
        past = [max(low - x, x - high) for x in scores if not low <= x <= high]
        if len(past) <= most and all(x >= max((high - low) / 2, 2) for x in past):
            # Low scores alone are no sign of a scale as wide as 100.
            return (low, high) if high <= 10 or seen[1] > high / 2 else seen
    return seen


def unpaired(file: PairFile) -> AnswerFile:
    """Label the chosen answers good and the rejected ones bad."""
    answers = _distinct(
        Answer(pair.prompt, text, is_good)
        for pair in file.pairs
        for text, is_good in zip(pair.answers, (True, False), strict=True)
    )
    repeats = _less_repeats(2 * len(file.pairs) - len(answers))
    note = f"splitting {counted(len(file.pairs), 'pair')} gives {_balance(answers)}{repeats}"
    return AnswerFile(**_reading(file, note), answers=answers)


def only_chosen(file: PairFile) -> AnswerFile:
    """Keep the chosen answers, once each."""
    answers = _distinct(Answer(pair.prompt, pair.chosen) for pair in file.pairs)
    repeats = _less_repeats(len(file.pairs) - len(answers))
    note = f"only the chosen answers are imitated: {len(answers):,}{repeats}"
    return AnswerFile(**_reading(file, note), answers=answers)


def only_good(file: AnswerFile) -> AnswerFile:
    """Keep the good answers."""
    good = [answer for answer in file.answers if answer.is_good]
    note = f"only the good answers are imitated: {len(good):,} of {len(file.answers):,}"
    return AnswerFile(**_reading(file, note), answers=good)


def _distinct(answers: Iterable[Answer]) -> list[Answer]:
    first: dict[tuple[Text, Text, bool], Answer] = {}
    for answer in answers:
        first.setdefault((answer.prompt.text, answer.text, answer.is_good), answer)
    return list(first.values())


def _less_repeats(count: int) -> str:
    return f", after leaving out {counted(count, 'repeat')}" if count else ""


def _balance(answers: list[Answer]) -> str:
    good = sum(answer.is_good for answer in answers)
    return f"{counted(good, 'good answer')} and {len(answers) - good:,} bad"


def _reading(file: FeedbackFile, *notes: str) -> dict[str, Any]:
    """A copy of what every kind of file says about how it was read, with more notes."""
    shared = {field.name: getattr(file, field.name) for field in fields(FeedbackFile)}
    dropped = {reason: [*places] for reason, places in file.dropped.items()}
    return shared | {"dropped": dropped, "notes": [*file.notes, *notes]}
