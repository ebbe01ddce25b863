"""Converts tables from chat arenas, which encode the winner and the turns differently."""

from keelrl.common.parsing import as_literal
from keelrl.common.tables.table import Table

_TURNS = ("prompt", "response_a", "response_b")


def normalize_arena_table(table: Table) -> Table:
    """Give an arena's table the standard layout. Other tables are returned unchanged."""
    return _merge_turn_lists(_merge_winner_flags(table))


def _merge_winner_flags(table: Table) -> Table:
    """Replace one flag column per side by a single `winner` column."""
    names = {x: table.find([f"winner_model_{x}", f"winner_{x}"]) for x in ("a", "b", "tie")}
    if not (names["a"] and names["b"]) or "winner" in table.columns:
        return table
    flags = {side: table.cells(name) for side, name in names.items() if name}
    winners = []
    for row in range(len(table.rows)):
        marked = [x for x in flags if str(flags[x][row]).strip().lower() in ("1", "1.0", "true")]
        winners.append("tie" if len(marked) > 1 else "".join(marked))
    kept = {name: table.cells(name) for name in table.columns if name not in names.values()}
    return table.with_columns(kept | {"winner": winners})


def _merge_turn_lists(table: Table) -> Table:
    """Turn a list of the user's turns and a list of replies into one chat per answer."""
    if not set(_TURNS) <= set(table.columns) or _as_text_list(table.cells("prompt")[0]) is None:
        return table
    prompts, *answers = ([_as_text_list(cell) for cell in table.cells(name)] for name in _TURNS)
    if any(None in column for column in (prompts, *answers)):
        return table
    columns = {name: table.cells(name) for name in table.columns if name != "prompt"}
    for name, replies in zip(_TURNS[1:], answers, strict=True):
        columns[name] = list(map(_chat, prompts, replies))
    return table.with_columns(columns)


def _as_text_list(cell: object) -> list[str | None] | None:
    value = as_literal(cell) if isinstance(cell, str) and cell.startswith("[") else cell
    if isinstance(value, list) and all(isinstance(x, str | None) for x in value):
        return value
    return None


def _chat(
    questions: list[str | None] | None, replies: list[str | None] | None
) -> list[dict[str, str | None]]:
    return [
        {"role": role, "content": text}
        for exchange in zip(questions or [], replies or [], strict=False)
        for role, text in zip(("user", "assistant"), exchange, strict=True)
    ]
