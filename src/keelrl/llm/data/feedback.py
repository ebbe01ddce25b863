"""Reads a file of any layout as the kind of feedback that a method learns from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from keelrl.common.findings import Finding
from keelrl.common.formatting import listed
from keelrl.common.tables.table import Table
from keelrl.errors import InputError
from keelrl.llm.data import conversions
from keelrl.llm.data.answers import RatedFile, answers_in, with_transcripts_as_chats
from keelrl.llm.data.audit import audit_answers, audit_pairs
from keelrl.llm.data.columns import PROMPT, RANKED, find_layout, has_two_answers
from keelrl.llm.data.opening import holds_feedback, is_text_file, open_table
from keelrl.llm.data.pairs import Answer, AnswerFile, Pair, PairFile, Prompt
from keelrl.llm.data.reading import pairs_in, prompts_in, prompts_on_lines

Kind = Literal["pairs", "labelled", "demonstrations", "prompts"]
_NEEDS = {
    "pairs": "a better and a worse answer to the same prompt",
    "labelled": "both good and bad answers",
    "demonstrations": "good answers",
}
_PROMPTS_ALONE = "prompts alone"


@dataclass
class Feedback:
    """What a file gives to learn from."""

    kind: Kind
    rows: list[Pair] | list[Answer]  # empty for "prompts"
    prompts: list[Prompt]  # one for each row, or the distinct prompts
    layout: str  # as in "FILE holds preference pairs"
    notes: list[str]
    findings: list[Finding]


def read_feedback(
    path: Path,
    given: Mapping[str, str],
    kind: Kind | None = None,
    *,
    has_reward: bool = False,
    threshold: float | None = None,
) -> Feedback:
    """Read a file as `kind`, or else as the kind that its layout suggests.

    `given` has the columns that the user named. With `has_reward`, a file that gives no pairs is
    read for its prompts. An answer is good if its score is `threshold` or more.
    """
    if is_text_file(path) and (kind == "prompts" or not holds_feedback(path, given)):
        if kind not in (None, "prompts"):
            raise _prompts_alone(path, kind)
        prompts, notes = prompts_on_lines(path)
        return Feedback("prompts", [], prompts, _PROMPTS_ALONE, notes, [])
    table = open_feedback(path, given)
    file: PairFile | AnswerFile | None = None
    if kind is None and has_reward:
        file = _pairs_if_any(table, given)
    elif kind != "prompts":
        file = feedback_in(table, given, kind, threshold)
    if file is None:
        if kind not in (None, "prompts"):
            refuse_plain_text(table, given)
            raise _prompts_alone(path, kind)
        prompts, notes = prompts_in(table, given)
        has_others = has_reward or kind == "prompts"  # then the other columns were not looked at
        return Feedback(
            "prompts", [], prompts, "prompts" if has_others else _PROMPTS_ALONE, notes, []
        )
    rows: list[Pair] | list[Answer]
    if isinstance(file, PairFile):
        kind, rows, found = "pairs", file.pairs, audit_pairs(file)["findings"]
    else:
        audit = audit_answers(file)
        kind, rows, found = audit["kind"], file.answers, audit["findings"]
    findings = [Finding(x["code"], x["severity"], x["message"], x["advice"]) for x in found]
    return Feedback(kind, rows, [row.prompt for row in rows], file.layout, file.notes, findings)


def open_feedback(path: Path, given: Mapping[str, str]) -> Table:
    """Open a table of any of the layouts."""
    return with_transcripts_as_chats(open_table(path, given, "a file of feedback"), given)


def refuse_plain_text(table: Table, given: Mapping[str, str]) -> None:
    """Refuse a table without answers whose only texts are in a `text` column."""
    if "prompt" not in given and table.find_filled(["text"]) and not table.find_filled(PROMPT):
        raise _plain_text(table.path)


def feedback_in(
    table: Table, given: Mapping[str, str], kind: Kind | None = None, threshold: float | None = None
) -> PairFile | AnswerFile | None:
    """The table's pairs or answers, converted to `kind` if that is given. None without answers."""
    file = _read(table, given)
    if file is None:
        return None
    scale = file.labels.scale if isinstance(file, RatedFile) and file.labels else None
    if threshold is not None and scale != "score":
        raise InputError(
            f"{file.path} holds {file.layout}, with no score for `threshold` to cut. Leave it out."
        )
    if isinstance(file, PairFile):
        return _from_pairs(file, kind)
    if scale is None:
        return _from_unlabelled(file, kind)
    # Scores can be labels as they are. Ranks say only which answer to a prompt is better.
    prefers_labels = kind == "labelled" or (kind == "demonstrations" and threshold is not None)
    if kind == "pairs" or scale == "rank" or (not prefers_labels and _gives_pairs(file)):
        pairs = conversions.paired(file)
        if pairs.pairs or not file.answers:
            return _from_pairs(pairs, kind)
        if kind == "pairs" or scale == "rank":
            fix = "Name a column of scores with --label." if scale == "rank" else "Use --algo kto."
            raise InputError(
                f"{file.path} holds {file.layout}, and no prompt has both a better and a worse "
                f"one, so there are no pairs. {fix}"
            )
    if scale == "score":
        return _from_labelled(conversions.labelled_by_score(file, threshold), kind, is_scored=True)
    return _from_labelled(file, kind, is_scored=False)


def _read(table: Table, given: Mapping[str, str]) -> PairFile | RatedFile | None:
    if has_two_answers(table, given):
        return pairs_in(table, find_layout(table, given))
    return answers_in(table, given)


def _gives_pairs(file: RatedFile) -> bool:
    if file.labels is None:
        return False
    return file.is_listed or (file.labels.scale != "thumbs" and conversions.mostly_comparable(file))


def _pairs_if_any(table: Table, given: Mapping[str, str]) -> PairFile | None:
    try:
        file = _read(table, given)
    except InputError:
        # Beside a reward, columns such as `answer` and `label` are the reward's to understand.
        if "chosen" in given or any(set(both) <= set(table.columns) for both in RANKED):
            raise
        return None
    if isinstance(file, RatedFile):
        pairs = conversions.paired(file) if _gives_pairs(file) else None
        return pairs if pairs and pairs.pairs else None
    return file


def _from_pairs(file: PairFile, kind: Kind | None) -> PairFile | AnswerFile:
    if kind == "labelled":
        return conversions.unpaired(file)
    return conversions.only_chosen(file) if kind == "demonstrations" else file


def _from_unlabelled(file: RatedFile, kind: Kind | None) -> AnswerFile:
    if file.unclear:
        doubt = f"{listed(file.unclear)} may say which answers are good, and is not understood"
        if kind != "demonstrations":
            raise InputError(
                f"{file.path} holds {file.layout}. Its column {doubt}. Give --label "
                f"{file.unclear[0]} if true or a higher number is better there, or --label "
                f"not:{file.unclear[0]} if that is worse. Or imitate every answer, with --label ''."
            )
        file.notes.append(f"every answer is imitated, although {doubt}")
    if kind in ("pairs", "labelled"):
        flags = "--chosen and --rejected" if kind == "pairs" else "--label"
        raise InputError(
            f"{file.path} holds {file.layout}, and this method needs {_NEEDS[kind]}. Use --algo "
            f"sft, or grpo with --reward. If the file does have them, name them with {flags}."
        )
    return file


def _from_labelled(file: AnswerFile, kind: Kind | None, *, is_scored: bool) -> AnswerFile:
    labels = {answer.is_good for answer in file.answers}
    move = f" Here {file.notes[-1]}." if is_scored else ""
    if labels == {False}:
        raise InputError(
            f"{file.path} holds {file.layout}, and all are bad. Add good answers, or use `keelrl "
            f"align ... --algo grpo` with --reward.{move}"
        )
    if labels == {True} and kind == "labelled":
        raise InputError(
            f"{file.path} holds {file.layout}, and all are good, where this method needs "
            f"{_NEEDS[kind]}. Use --algo sft.{move}"
        )
    return conversions.only_good(file) if kind == "demonstrations" or labels == {True} else file


def _plain_text(path: Path) -> InputError:
    return InputError(
        f"{path} holds plain text, and learning from text without prompts is not supported. Split "
        "each text into the columns `prompt` and `completion`, or write it as `Human: ...` and "
        "then `Assistant: ...` on a new line. If the texts are prompts, use `keelrl align ... "
        "--algo grpo` with --reward."
    )


def _prompts_alone(path: Path, kind: str | None) -> InputError:
    flags = "--chosen and --rejected" if kind == "pairs" else "--answer"
    return InputError(
        f"{path} holds {_PROMPTS_ALONE}, and this method needs {_NEEDS[str(kind)]}. Use --algo "
        f"grpo with --reward, or make pairs with `keelrl pairs`. If the file does have answers, "
        f"name them with {flags}."
    )
