"""Converts a table with a list of scored answers in each row to one with a row for each answer."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from keelrl.common.formatting import column_name
from keelrl.common.tables.table import Table
from keelrl.llm.data.columns import ANSWER, ANSWER_LISTS, sample
from keelrl.llm.data.labels import SCORES, THUMBS, split_label
from keelrl.llm.data.messages import as_nested

_TEXT = (*ANSWER, "text", "content")
_PARALLEL = ("scores", "ratings", "rewards", "ranks", *SCORES)


def one_answer_to_a_row(
    table: Table, given: Mapping[str, str]
) -> tuple[Table, dict[str, str]] | None:
    """The table with a row for each listed answer, and the flags that name its new columns.

    Returns None unless the rows list answers with scores. A place becomes "line 3 (answer 2)".
    """
    named = {role: column_name(name) for role, name in given.items()}
    inverted, label = split_label(given.get("label", ""))
    column = table.find_filled([named["answer"]] if "answer" in named else ANSWER_LISTS)
    if not column:
        return None
    labels = [label] if "label" in named else _PARALLEL
    parallel = [x for x in labels if x in table.columns and _holds_lists(table, x)]
    keys = {key for cell in sample(table, column) for x in _items(cell, column) for key in x}
    text = next((key for key in (*_TEXT, column) if key in keys), None)
    if not text or "role" in keys or not (parallel or keys & {*SCORES, *THUMBS, *labels}):
        return None
    rows, places = [], []
    for index, cells in enumerate(table.rows):
        row = dict(zip(table.columns, cells, strict=False))
        items = _items(row.pop(column, None), column)
        for name in parallel:
            scores = as_nested(row.pop(name, None)) or [None] * len(items)
            if not isinstance(scores, list) or len(scores) != len(items):
                problem = f"{name} needs one value for each of the {len(items)} in {column}."
                raise table.row_error(index, f"{problem} Make them agree.")
            items = [x | {_singular(name): score} for x, score in zip(items, scores, strict=True)]
        for number, item in enumerate(items or [{}], 1):
            # The answer takes its list's name, and the row's prompt comes before an answer's.
            answer = item.pop(text, None)
            rows.append(item | row | {x: item[x] for x in SCORES if x in item} | {column: answer})
            places.append(f"{table.places[index]} (answer {number})")
    names = list(dict.fromkeys(name for row in rows for name in row))
    spread = replace(table, columns=names, rows=[list(map(x.get, names)) for x in rows])
    flags = dict(named)
    if label:
        flags["label"] = inverted + (_singular(label) if label in parallel else label)
    return replace(spread, places=places), flags | {"answer": column}


def row_place(place: str) -> str:
    """The place of the row that an answer was in."""
    return place.partition(" (")[0]


def _singular(name: str) -> str:
    return name[:-1] if name[:-1] in SCORES else name


def _holds_lists(table: Table, column: str) -> bool:
    return any(isinstance(as_nested(cell), list) for cell in sample(table, column))


def _items(cell: object, column: str) -> list[dict[str, Any]]:
    """The fields of each answer in a list of objects, a list of texts, or an object of lists."""
    value = as_nested(cell)
    if isinstance(value, dict) and all(isinstance(x, list) for x in value.values()):
        value = [dict(zip(value, x, strict=True)) for x in zip_longest(*value.values())]
    if not isinstance(value, list):
        return []
    return [
        {column_name(key): x for key, x in item.items()}
        if isinstance(item, dict)
        else {column: item}
        for item in value
    ]
