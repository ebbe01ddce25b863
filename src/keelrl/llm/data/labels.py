"""Finds and reads the column that says how good each answer is: thumbs, a score or a rank."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from keelrl.common.formatting import column_name, listed
from keelrl.common.tables.numbers import MISSING, as_number, is_number, read_numbers
from keelrl.common.tables.table import Table

# Each in order of preference.
THUMBS = (
    *("label", "labels", "kto_tag", "thumbs", "thumb", "thumbs_up", "feedback", "vote"),
    *("is_good", "good", "liked", "like", "helpful", "is_helpful", "correct", "is_correct"),
    *("desirable", "approved", "accepted", "chosen", "reaction", "verdict"),
)
SCORES = (
    *("score", "overall_score", "overall", "rating", "reward", "stars", "grade", "helpfulness"),
    *("quality", "correctness", "coherence", "fine_grained_score", "rank"),
)
_WHOSE = re.compile(r"^(user|human|customer|final|overall|feedback)_")
# Words of a name that may judge the answers, in a direction that is not known.
_JUDGING = re.compile(
    r"(^|_)(label|thumb|feedback|rating|score|(up|down)?vote|reward|(dis)?liked?|good|bad|rank"
    r"|ranking|rated|rejected|flagged|(un)?helpful|(un)?safe|toxic|toxicity|harmful|quality"
    r"|satisfied|satisfaction|csat|passed|success|incorrect|wrong|preference|preferred)s?"
    r"($|_(?!answers$))"
)
_OPINIONS = {  # these say the same under any column name
    **dict.fromkeys(("good", "up", "thumbs_up", "thumb_up", "thumbsup", "like", "liked", "👍"), 1),
    **dict.fromkeys(("bad", "down", "thumbs_down", "thumb_down", "thumbsdown", "👎"), 0),
    **dict.fromkeys(("dislike", "disliked", "downvote", "unhelpful", "not_helpful"), 0),
    **dict.fromkeys(("upvote", "helpful"), 1),
}
_WORDS = {
    **_OPINIONS,
    **dict.fromkeys(("true", "yes", "y", "positive", "desirable", "correct", "pass"), 1),
    **dict.fromkeys(("false", "no", "n", "negative", "undesirable", "incorrect", "fail"), 0),
    **dict.fromkeys(("accepted", "approved", "chosen"), 1),
    "rejected": 0,
}
_SAMPLE = 200


@dataclass(frozen=True)
class Labels:
    """A number for each row, of which the higher is the better. None where a row has none."""

    column: str
    scale: Literal["thumbs", "score", "rank"]  # thumbs are 1 or 0, and ranks are negated
    values: list[float | None]
    note: str


def label_columns(table: Table, names: Collection[str]) -> list[str]:
    """Those of the columns `names` that look like feedback, the likeliest first."""
    known = [x for usual in THUMBS + SCORES for x in names if usual in (x, _WHOSE.sub("", x))]
    others = [x for x in names if _JUDGING.search(x) or _holds_opinions(table, x)]
    return list(dict.fromkeys(known + others))


def find_labels(
    table: Table, given: Mapping[str, str], candidates: Collection[str]
) -> Labels | None:
    """Read the column that --label names, or else the first candidate that is understood."""
    if given.get("label"):
        return _read_labels(table, table.require([column_name(given["label"])]), is_named=True)
    for name in candidates:
        is_usual = _WHOSE.sub("", name) in THUMBS + SCORES or _holds_opinions(table, name)
        if is_usual and (labels := _read_labels(table, table.require([name]), is_named=False)):
            if others := [x for x in candidates if x != name]:
                note = f"{labels.note} (--label names another, such as {listed(others, 4)})"
                return replace(labels, note=note)
            return labels
    return None


def read_scores(table: Table, column: str) -> list[float | None]:
    """A column's numbers, with None for an empty cell."""
    cells = table.cells(column)
    filled = [row for row, cell in enumerate(cells) if _spelling(cell) is not None]
    rows, places = [[cells[row]] for row in filled], [table.places[row] for row in filled]
    numbers = read_numbers(replace(table, columns=[column], rows=rows, places=places), column)
    by_row = dict(zip(filled, numbers, strict=True))
    return [by_row.get(row) for row in range(len(cells))]


def _read_labels(table: Table, column: str, *, is_named: bool) -> Labels | None:
    """None if the column holds something else, such as comments or the numbers of classes."""
    spellings = list(map(_spelling, table.cells(column)))
    filled = [x for x in spellings if x is not None]
    thumbs = {x: _thumb(x) for x in dict.fromkeys(filled)}
    name = _WHOSE.sub("", column)
    is_rank = "rank" in name.split("_")
    if filled and None not in thumbs.values() and not is_rank:
        return _as_thumbs(column, spellings, thumbs)
    numbers = set(filter(is_number, thumbs))
    if (is_named or name in SCORES) and 2 * sum(x in numbers for x in filled) > len(filled):
        scores = read_scores(table, column)
        if is_rank:
            negated = [None if x is None else -x for x in scores]
            return Labels(column, "rank", negated, f"a lower {column} is better")
        return Labels(column, "score", scores, f"a higher {column} is better")
    if not is_named and 2 * sum(thumbs[x] is not None for x in filled) <= len(filled):
        return None
    row = next((at for at, x in enumerate(spellings) if x and thumbs[x] is None), 0)
    raise table.row_error(
        row,
        f"{column} is {table.cells(column)[row]!r:.40}, which is neither good nor bad. Write true "
        f"or false. If the column holds scores, give --label {column}; if it is no feedback, give "
        "--label ''.",
    )


def _as_thumbs(
    column: str, spellings: list[str | None], thumbs: Mapping[str, int | None]
) -> Labels:
    zeros = {x for x in thumbs if as_number(x) == 0}
    has_neutral = any(as_number(x) == -1 for x in thumbs)  # of 1, 0 and -1, the 0 is no vote
    meant = {x: value for x, value in thumbs.items() if not (has_neutral and x in zeros)}
    sides = {"good": 1, "bad": 0, "no label": None}
    meanings = [
        f"{'/'.join(words[:4])} is {side}"
        for side, value in sides.items()
        if (words := [x for x in thumbs if meant.get(x) == value])
    ]
    values: list[float | None] = [meant.get(x or "") for x in spellings]
    return Labels(column, "thumbs", values, f"in {column}, {listed(meanings)}")


def _spelling(cell: object) -> str | None:
    text = str(cell).strip()[:60].casefold()
    return None if text in (*MISSING, "neutral") else text


def _word(spelling: str) -> str:
    """An emoji without its skin tone, or words as in a column's name."""
    return spelling[0] if spelling[0] in "👍👎" else column_name(spelling)


def _thumb(spelling: str) -> int | None:
    number = {1.0: 1, 0.0: 0, -1.0: 0}.get(as_number(spelling))
    return _WORDS.get(_word(spelling)) if number is None else number


def _holds_opinions(table: Table, column: str) -> bool:
    spellings = set(map(_spelling, replace(table, rows=table.rows[:_SAMPLE]).cells(column)))
    return {_OPINIONS.get(_word(x)) for x in spellings if x} == {0, 1}
