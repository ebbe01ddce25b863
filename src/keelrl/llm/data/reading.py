"""Reads a file of preference pairs, or of prompts."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from keelrl.common.formatting import counted, listed
from keelrl.common.tables.table import Table
from keelrl.common.tables.text_files import read_text, warn_of
from keelrl.errors import InputError
from keelrl.llm.data.columns import (
    CONVERSATION,
    MIN_IMPLICIT_PROMPT,
    PARALLEL_EPISODES,
    PROMPT,
    ColumnLayout,
    find_layout,
    has_two_answers,
    notes_on_prompt,
    prompt_roles,
)
from keelrl.llm.data.messages import CellError, read_cell, split_chats, split_texts, whole_chat
from keelrl.llm.data.opening import MAX_MEGABYTES, is_text_file, open_table
from keelrl.llm.data.pairs import Pair, PairFile, Prompt, Text, Vote, as_turns, plain, written
from keelrl.llm.data.rows import (
    Row,
    notes_on_unused,
    read_prompt,
    row_prompt,
    rows_by_role,
    unused_columns,
    with_history,
)
from keelrl.llm.data.votes import OPPOSITE_SIDE, VoteColumns, majority


@dataclass
class _Comparison:
    """One comparison, which several rows may have voted on."""

    pair: Pair  # with its answers in the file's order
    verdict: str | None
    places: list[str] = field(default_factory=list)
    sides: list[str] = field(default_factory=list)


def read_pairs(path: Path, given: Mapping[str, str] | None = None) -> PairFile:
    """Read a preference file. `given` has the columns that the user named with flags."""
    table = open_table(path, given or {}, "a preference file")
    return pairs_in(table, find_layout(table, given or {}))


def read_prompts(path: Path, given: Mapping[str, str] | None = None) -> list[Prompt]:
    """Read the distinct prompts of a table, or of a .txt file with one on each line."""
    if is_text_file(path):
        prompts, notes = prompts_on_lines(path)
    else:
        prompts, notes = prompts_in(open_table(path, given or {}, "a file of prompts"), given or {})
    warn_of(path, notes)
    return prompts


def prompts_on_lines(path: Path) -> tuple[list[Prompt], list[str]]:
    """The distinct prompts of a text file, and notes on how it was read."""
    lines = read_text(path, "a file of prompts", MAX_MEGABYTES).rstrip().split("\n")
    prompts = [Prompt(text.rstrip(), f"line {line}") for line, text in enumerate(lines, 1)]
    return _distinct(path, prompts, [])


def prompts_in(table: Table, given: Mapping[str, str]) -> tuple[list[Prompt], list[str]]:
    """The distinct prompts of a table, each with its row's other cells, and notes on them."""
    roles, notes = prompt_roles(table, given), [*table.notes]
    if "prompt" not in roles and has_two_answers(table, given):
        return _prompts_of_pairs(table, given)
    if "prompt" not in roles:
        usual = table.find_filled(CONVERSATION[::-1])
        roles = prompt_roles(table, {**given, "prompt": usual} if usual else given, or_else=True)
    if "prompt" not in roles:
        try:
            roles["prompt"] = table.require(PROMPT)
        except InputError as error:
            raise InputError(f"{error} Or name it with --prompt.") from None
    prompts, cut = [], 0
    for index, row in enumerate(rows_by_role(table, roles, unused_columns(table, roles.values()))):
        try:
            text = whole = with_history(row, read_prompt(row))
        except CellError as error:
            raise table.row_error(index, f"{error}.") from None
        while not isinstance(text, str) and text and text[-1].role == "assistant":
            text = text[:-1]
        cut += text is not whole
        prompts.append(row_prompt(row, text, table.places[index]))
    notes += [] if "prompt" in given else notes_on_prompt(roles)
    if cut:
        notes.append(f"the assistant's last answer is cut from {counted(cut, 'conversation')}")
    return _distinct(table.path, prompts, [*notes, *notes_on_unused(table, roles.values(), ())])


def _prompts_of_pairs(table: Table, given: Mapping[str, str]) -> tuple[list[Prompt], list[str]]:
    layout = find_layout(table, given)
    file = pairs_in(table, layout)
    notes = [*table.notes]
    notes += [f"left out {counted(len(x), 'row')} ({why})" for why, x in file.dropped.items()]
    of_prompt = [layout.roles.get(x) for x in ("prompt", "input", "context", "system", "history")]
    others = [name for name in table.columns if name and name not in of_prompt]
    rows = dict(zip(table.places, rows_by_role(table, {}, others), strict=True))
    prompts = [replace(pair.prompt, columns=rows[pair.place]["others"]) for pair in file.pairs]
    return _distinct(table.path, prompts, notes)


def _distinct(
    path: Path, prompts: list[Prompt], notes: list[str]
) -> tuple[list[Prompt], list[str]]:
    first = {prompt.text: prompt for prompt in prompts[::-1] if plain(prompt.text).strip()}
    if not first:
        raise InputError(f"{path} holds no prompt. Write one on each line of a .txt file.")
    if others := [x.place for x in prompts if first.get(x.text) is not x]:
        count = counted(len(others), "empty or repeated prompt")
        notes = [*notes, f"left out {count} ({listed(others)})"]
    return [prompt for prompt in prompts if first.get(prompt.text) is prompt], notes


def pairs_in(table: Table, layout: ColumnLayout) -> PairFile:
    """Read a table that compares two answers in each row."""
    holds = "preference pairs" if layout.is_ranked else "two answers side by side, with a verdict"
    file = PairFile(table.path, len(table.rows), layout.columns_by_role(), holds)
    file.notes += table.notes
    roles = layout.roles | dict(zip("ab", layout.answers, strict=True))
    rows = rows_by_role(table, roles, layout.unused(table))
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
    file.notes += [*vote_columns.notes(), *_notes_on_columns(table, layout)]
    return file


def _notes_on_columns(table: Table, layout: ColumnLayout) -> Iterator[str]:
    unused = layout.unused(table)
    yield from notes_on_prompt(layout.roles)
    yield from notes_on_unused(table, [*layout.answers, *layout.roles.values()], unused)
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
    question = read_prompt(row)
    a, b = read_cell(row["a"], "assistant"), read_cell(row["b"], "assistant")
    if not written(a).strip() or not written(b).strip():
        return "empty answer"
    if a == b:
        return "identical answers"
    parts: tuple[Text, Text, Text] | None = question, a, b
    is_prefix = False
    if not isinstance(a, str) or not isinstance(b, str):
        parts = split_chats(*(whole_chat(question, as_turns(x, "assistant")) for x in (a, b)))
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
    first, second = written(a).strip(), written(b).strip()
    if not first or not second:
        return "empty answer"
    if first == second:
        return "identical answers"
    text = prompt if is_prefix else with_history(row, prompt)
    full_prompt = row_prompt(row, text, place, is_prefix=is_prefix)
    return Pair(full_prompt, a, b, str(row["labelled_by"]) if row.get("labelled_by") else None)


def _repeats_its_prompt(row: Row) -> bool:
    prompt = row.get("prompt")
    if not isinstance(prompt, str) or len(prompt) < MIN_IMPLICIT_PROMPT:
        return False
    if row.get("input") or row.get("context"):
        return False
    return all(isinstance(row[side], str) and row[side].startswith(prompt) for side in "ab")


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
