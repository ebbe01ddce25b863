"""Reads a file of preference pairs, or of prompts."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from keelrl.common.formatting import counted, listed
from keelrl.common.parsing import as_literal
from keelrl.common.tables.table import Table
from keelrl.common.tables.text_files import plain_suffix, read_text, warn_of
from keelrl.errors import InputError
from keelrl.llm.data.arena import normalize_arena_table
from keelrl.llm.data.columns import (
    ANSWERS,
    MAX_MEGABYTES,
    PARALLEL_EPISODES,
    PROMPT,
    ColumnLayout,
    find_layout,
    open_table,
    prompt_roles,
)
from keelrl.llm.data.messages import CellError, read_cell, split_chats, split_texts
from keelrl.llm.data.pairs import Pair, PairFile, Prompt, Text, Turn, Vote, as_turns, plain
from keelrl.llm.data.votes import OPPOSITE_SIDE, VoteColumns, majority

Row = dict[str, Any]  # a row's cells by role; a cell may hold any JSON value
MIN_IMPLICIT_PROMPT = 10  # characters; two answers often share a shorter start by chance


@dataclass
class _Comparison:
    """One comparison, which several rows may have voted on."""

    pair: Pair  # with its answers in the file's order
    verdict: str | None
    places: list[str] = field(default_factory=list)
    sides: list[str] = field(default_factory=list)


def read_pairs(path: Path, given: Mapping[str, str] | None = None) -> PairFile:
    """Read a preference file. `given` has the columns that the user named with flags."""
    table = normalize_arena_table(open_table(path, given or {}, "a preference file"))
    return _pairs_in(table, find_layout(table, given or {}))


def read_prompts(path: Path, given: Mapping[str, str] | None = None) -> list[Prompt]:
    """Read the distinct prompts of a table, or of a .txt file with one on each line."""
    if plain_suffix(path) in (".txt", ""):
        lines = read_text(path, "a file of prompts", MAX_MEGABYTES).rstrip().split("\n")
        prompts = [Prompt(text.rstrip(), f"line {line}") for line, text in enumerate(lines, 1)]
    else:
        table = normalize_arena_table(open_table(path, given or {}, "a file of prompts"))
        warn_of(path, table.notes)
        prompts = _prompts_in(table, given or {})
    first = {prompt.text: prompt for prompt in prompts[::-1] if plain(prompt.text).strip()}
    if not first:
        raise InputError(f"{path} holds no prompt. Write one on each line of a .txt file.")
    kept = [prompt for prompt in prompts if first.get(prompt.text) is prompt]
    if others := [x.place for x in prompts if first.get(x.text) is not x]:
        count = counted(len(others), "empty or repeated prompt")
        warn_of(path, [f"left out {count} ({listed(others)})"])
    return kept


def _prompts_in(table: Table, given: Mapping[str, str]) -> list[Prompt]:
    roles = prompt_roles(table, given)
    if "prompt" not in roles and len(ANSWERS.intersection(table.columns)) > 1:
        file = _pairs_in(table, find_layout(table, given))
        for reason, places in file.dropped.items():
            warn_of(table.path, [f"left out {counted(len(places), 'row')} ({reason})"])
        return [pair.prompt for pair in file.pairs]
    if "prompt" not in roles:
        try:
            roles["prompt"] = table.require([*PROMPT, "text"])
        except InputError as error:
            raise InputError(f"{error} Or name it with --prompt.") from None
    prompts = []
    for index, row in enumerate(_rows(table, roles)):
        try:
            text = _with_history(row, _read_prompt(row))
        except CellError as error:
            raise table.row_error(index, f"{error}.") from None
        while not isinstance(text, str) and text and text[-1].role == "assistant":
            text = text[:-1]
        prompts.append(Prompt(text, table.places[index]))
    return prompts


def _rows(table: Table, roles: Mapping[str, str]) -> list[Row]:
    columns = [table.cells(name) for name in roles.values()]
    return [dict(zip(roles, cells, strict=True)) for cells in zip(*columns, strict=True)]


def _pairs_in(table: Table, layout: ColumnLayout) -> PairFile:
    file = PairFile(
        table.path,
        len(table.rows),
        layout.columns_by_role(),
        "preference pairs",
        notes=[*table.notes],
    )
    rows = _rows(table, layout.roles | dict(zip("ab", layout.answers, strict=True)))
    if sum(map(_repeats_its_prompt, rows)) >= 0.9 * len(rows):
        file.notes.append("both answers begin with the prompt, so it is cut from them")
        rows = [row | {"whole": _repeats_its_prompt(row)} for row in rows]
    vote_columns = VoteColumns(table, layout)
    items: dict[Hashable, _Comparison] = {}
    numbers: dict[Hashable, int] = {}
    for index, (row, place) in enumerate(zip(rows, table.places, strict=True)):
        try:
            pair = _read_pair(row, place)
            votes = vote_columns.votes(index)
            verdict = vote_columns.verdict(index)
            gold = vote_columns.gold(index)
        except CellError as error:
            raise table.row_error(index, f"{error}.") from None
        if isinstance(pair, str):
            file.drop(pair, place)
            continue
        if not layout.is_ranked:
            shown = [side for _, side in votes] or [verdict or "tie"]
            file.first_won += [side == "a" for side in shown if side in ("a", "b")]
        # With a row for each vote, the rows of one comparison may show its answers either way.
        content = pair.prompt.text, frozenset((pair.chosen, pair.rejected))
        key = content if "rater" in layout.roles else index
        item = items.setdefault(key, _Comparison(pair, verdict))
        number = numbers.setdefault(key, len(numbers))
        aligned = (
            OPPOSITE_SIDE
            if pair.chosen != item.pair.chosen
            else {side: side for side in OPPOSITE_SIDE}
        )
        item.places.append(place)
        item.sides += [aligned[side] for _, side in votes]
        file.votes += [Vote(number, rater, aligned[side]) for rater, side in votes]
        if gold:
            file.gold[number] = aligned[gold]
    _apply_verdicts(file, list(items.values()))
    if "prompt" not in layout.roles:
        _require_implicit_prompts(file, table, layout)
    file.notes += _notes_on_columns(table, layout)
    return file


def _notes_on_columns(table: Table, layout: ColumnLayout) -> Iterator[str]:
    if unused := layout.unused(table):
        yield f"not used: {listed(unused, 12)}"
    if layout.is_ranked and {layout.answers, layout.answers[::-1]} & set(PARALLEL_EPISODES):
        yield f"{layout.answers[0]} is taken to be the better answer in every row"
    for names in (("score_chosen", "score_rejected"), ("chosen_score", "rejected_score")):
        scores = zip(*map(table.cells, names), strict=True) if set(names) <= set(unused) else ()
        if tied := sum(a == b and a not in (None, "") for a, b in scores):
            yield f"the two scores are equal in {counted(tied, 'row')}, where `chosen` still counts"


def _apply_verdicts(file: PairFile, items: list[_Comparison]) -> None:
    """Add each comparison to `file` with its winner first, or drop it if it has no winner."""
    overturned = 0
    for number, item in enumerate(items):
        side = file.gold.get(number) or (majority(item.sides) if item.sides else item.verdict)
        if item.verdict in ("a", "b") and side == OPPOSITE_SIDE[item.verdict]:
            overturned += 1
        if side in ("a", "b"):
            swapped = item.pair._replace(chosen=item.pair.rejected, rejected=item.pair.chosen)
            file.pairs.append(item.pair if side == "a" else swapped)
        else:
            file.drop("tie" if side else "no verdict", *item.places)
    if file.votes:
        note = "the verdict is the gold one, or else the raters' majority"
        if overturned:
            note += f"; that reverses the file's verdict in {counted(overturned, 'pair')}"
        file.notes.append(note)


def _read_pair(row: Row, place: str) -> Pair | str:
    """The row's pair in the file's order, or the reason why the row must be dropped."""
    question = _read_prompt(row)
    a, b = read_cell(row["a"], "assistant"), read_cell(row["b"], "assistant")
    if not plain(a).strip() or not plain(b).strip():
        return "empty answer"
    if a == b:
        return "identical answers"
    parts: tuple[Text, Text, Text] | None = question, a, b
    is_prefix = False
    if not isinstance(a, str) or not isinstance(b, str):
        parts = split_chats(*(_whole_chat(question, as_turns(x, "assistant")) for x in (a, b)))
    elif row.get("whole"):
        parts = question, a[len(question) :], b[len(question) :]
        is_prefix = True
    elif "prompt" not in row:
        parts = split_texts(a, b)
        is_prefix = True
    if parts is None:
        return "differing prompts"
    prompt, a, b = parts
    if not plain(prompt).strip():
        return "empty prompt"
    if not plain(a).strip() or not plain(b).strip():
        return "empty answer"
    if plain(a).strip() == plain(b).strip():
        return "identical answers"
    full_prompt = Prompt(prompt if is_prefix else _with_history(row, prompt), place, is_prefix)
    return Pair(full_prompt, a, b, str(row["labelled_by"]) if row.get("labelled_by") else None)


def _repeats_its_prompt(row: Row) -> bool:
    prompt = row.get("prompt")
    if not isinstance(prompt, str) or len(prompt) < MIN_IMPLICIT_PROMPT:
        return False
    if row.get("input") or row.get("context"):
        return False
    return all(isinstance(row[side], str) and row[side].startswith(prompt) for side in "ab")


def _read_prompt(row: Row) -> Text:
    """The prompt's cell, followed by the `input` and `context` cells if there are any."""
    question = read_cell(row.get("prompt"), "user")
    for role in ("input", "context"):
        if isinstance(question, str) and plain(more := read_cell(row.get(role), "user")).strip():
            question = f"{question}\n\n{plain(more)}" if question else more
    return question


def _whole_chat(question: Text, turns: tuple[Turn, ...]) -> tuple[Turn, ...]:
    """Join a prompt and an answer's turns, which may either repeat the prompt or follow it."""
    before = as_turns(question, "user") if question else ()
    follows = turns[0].role == "assistant" or (before and before[-1].role != "user")
    return before + turns if follows and turns[: len(before)] != before else turns


def _with_history(row: Row, prompt: Text) -> Text:
    """Put the system message and the earlier turns before the prompt, if the row has them."""
    history = row.get("history") or []
    history = as_literal(history) if isinstance(history, str) else history
    if isinstance(history, list) and all(isinstance(x, list) and len(x) == 2 for x in history):
        roles = ("user", "assistant")
        history = [
            {"role": r, "content": x} for both in history for r, x in zip(roles, both, strict=True)
        ]
    earlier = as_turns(read_cell(history, "user"), "user")
    system = plain(read_cell(row.get("system"), "system"))
    turns = as_turns(prompt, "user")
    if system.strip() and (earlier + turns)[0].role != "system":
        earlier = (Turn("system", system), *earlier)
    return earlier + turns if earlier and plain(prompt).strip() else prompt


def _require_implicit_prompts(file: PairFile, table: Table, layout: ColumnLayout) -> None:
    """Refuse a file that has no prompt column, unless most answers begin with their prompt.

    If they do not, the prompt is probably in a column that was not recognised.
    """
    found = sum(
        not x.prompt.is_prefix or len(x.prompt.text) >= MIN_IMPLICIT_PROMPT for x in file.pairs
    )
    lacking = sum(len(file.dropped.get(x, [])) for x in ("differing prompts", "empty prompt"))
    unused = layout.unused(table)
    if 2 * found < len(file.pairs) + lacking and (unused or not file.pairs):
        fix = f"If it is one of {listed(unused)}, name it with --prompt." if unused else "Add it."
        if "prompt" in unused:
            raise InputError(f"{file.path}: its column 'prompt' is empty. Fill it in.")
        raise InputError(
            f"{file.path} has no column 'prompt', and its answers do not begin with one. {fix}"
        )
    file.notes.append("there is no prompt column, so the prompt is what both answers begin with")
