"""Reads a file of any layout as the kind of feedback that a method learns from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from keelrl.common.findings import Finding
from keelrl.llm.data.audit import audit_pairs
from keelrl.llm.data.columns import open_table
from keelrl.llm.data.messages import read_cell
from keelrl.llm.data.pairs import Answer, Pair, Prompt
from keelrl.llm.data.reading import read_pairs, read_prompts

Kind = Literal["pairs", "labelled", "demonstrations", "prompts"]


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
    """Read a file as `kind`, or as the kind that its layout suggests."""
    if path.suffix == ".txt":
        return Feedback("prompts", [], read_prompts(path), "prompts", [], [])
    table = open_table(path, {}, "a file of feedback")
    answer = given.get("answer") or table.find(["completion", "response", "output", "answer"])
    if kind == "pairs" or (kind is None and "chosen" in table.columns):
        file = read_pairs(path, given)
        found = [Finding(**x) for x in audit_pairs(file)["findings"]]  # type: ignore[misc]
        prompts = [pair.prompt for pair in file.pairs]
        return Feedback("pairs", file.pairs, prompts, file.layout, file.notes, found)
    asked = given.get("prompt") or table.require(["prompt", "question"])
    rows = [dict(zip(table.columns, row, strict=False)) for row in table.rows]
    prompts = [
        Prompt(read_cell(row.pop(asked), "user"), place, columns=row)
        for row, place in zip(rows, table.places, strict=True)
    ]
    if kind == "prompts" or (kind is None and has_reward) or not answer:
        return Feedback("prompts", [], prompts, "prompts", [], [])
    labels = [str(row.get("label", True)).lower() in ("true", "1") for row in rows]
    texts = [read_cell(row[answer], "assistant") for row in rows]
    kind = kind or ("demonstrations" if all(labels) else "labelled")
    answers = [x for x in map(Answer, prompts, texts, labels) if x.is_good or kind == "labelled"]
    return Feedback(kind, answers, [x.prompt for x in answers], "prompts with answers", [], [])
