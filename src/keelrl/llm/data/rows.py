"""Gives a table's rows by role, and puts a row's prompt together from its cells."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from keelrl.common.formatting import listed
from keelrl.common.parsing import as_literal
from keelrl.common.tables.table import Table
from keelrl.llm.data.messages import as_nested, read_cell, read_tools, unused_part_keys
from keelrl.llm.data.pairs import Prompt, Text, Turn, as_turns, plain

Row = dict[str, Any]  # a row's cells by role; a cell may hold any JSON value


def rows_by_role(table: Table, roles: Mapping[str, str], others: Collection[str]) -> list[Row]:
    """Each row's cells by role. Under "others" are those of the columns `others`, by name."""

    def named(columns: Mapping[str, str]) -> list[Row]:
        rows = zip(table.places, *map(table.cells, columns.values()), strict=True)
        return [dict(zip(columns, cells[1:], strict=True)) for cells in rows]

    rows = named(roles)
    for row, cells in zip(rows, named({name: name for name in others}), strict=True):
        row["others"] = cells
    return rows


def unused_columns(table: Table, used: Collection[str]) -> list[str]:
    """The columns that have a name and no role."""
    return [name for name in table.columns if name and name not in used]


def notes_on_unused(table: Table, read: Collection[str], unused: Collection[str]) -> Iterator[str]:
    """Name the `unused` columns, and whatever is passed over in the messages of those `read`."""
    if "tools" in unused and any(tools := list(map(read_tools, table.cells("tools")))):
        unused = [name for name in unused if name != "tools"]
        cells = zip(table.places, table.cells("tools"), tools, strict=True)
        if places := [place for place, cell, read in cells if as_nested(cell) and not read]:
            yield f"tools is not used in {listed(places)}, where it is no JSON list of tools"
    if unused:
        yield f"not used: {listed(unused, 12)}"
    if keys := unused_part_keys(cell for name in read for cell in table.cells(name)):
        yield f"not used, in the parts of messages: {listed(sorted(keys), 12)}"


def row_prompt(row: Row, text: Text, place: str, *, is_prefix: bool = False) -> Prompt:
    """A prompt with its row's other cells and tools."""
    request = row.get("prompt")  # OpenAI's pairs have the tools beside the prompt's messages
    inner = request.get("tools") if isinstance(request, dict) else None
    tools = read_tools(row["others"].get("tools") or inner)
    return Prompt(text, place, is_prefix, row["others"], tools)


def read_prompt(row: Row) -> Text:
    """The prompt's cell, followed by the `input` and `context` cells if there are any."""
    question = read_cell(row.get("prompt"), "user")
    for role in ("input", "context"):
        if isinstance(question, str) and plain(more := read_cell(row.get(role), "user")).strip():
            question = f"{question}\n\n{plain(more)}" if question else more
    return question


def with_history(row: Row, prompt: Text) -> Text:
    """Put the system message and the earlier turns before the prompt, if the row has them."""
    if not (row.get("history") or row.get("system")):
        return prompt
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
    if system.strip() and turns and (earlier + turns)[0].role != "system":
        earlier = (Turn("system", system), *earlier)
    return earlier + turns if earlier and plain(prompt).strip() else prompt
