"""Finds and reads the column that says how good each answer is: thumbs, a score or a rank."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from keelrl.common.formatting import column_name, listed
from keelrl.common.tables.numbers import MISSING, as_number, is_number, read_numbers
from keelrl.common.tables.table import Table
from keelrl.llm.data.messages import as_nested, reply_fields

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
    r"(^|_)(label|thumb|feedback|rating|score|(up|down)?voted?|reward|(dis)?liked?|good|bad|rank"
    r"|ranking|rated|rejected|flagged|(un)?helpful|(un)?safe|toxic|toxicity|harmful|quality"
    r"|satisfied|satisfaction|csat|passed|success|incorrect|wrong|preference|preferred"
    r"|thumbs(up|down)|star|sentiment|outcome|verdict|nps|approved|accepted|(un)?resolved"
    r"|escalated|reported|complaint|failed|spam|hallucinated|hallucination)s?"
    r"($|_(?!answers$))"
)
_OPINIONS = {  # these say the same under any column name
    **dict.fromkeys(("good", "up", "thumbs_up", "thumb_up", "thumbsup", "like", "liked", "👍"), 1),
    **dict.fromkeys(("bad", "down", "thumbs_down", "thumb_down", "thumbsdown", "👎"), 0),
    **dict.fromkeys(("dislike", "disliked", "downvote", "unhelpful", "not_helpful"), 0),
    **dict.fromkeys(("upvote", "helpful"), 1),
}
_VERDICTS = {  # so do these, which yield to a column of opinions
    **_OPINIONS,
    **dict.fromkeys(("positive", "desirable", "correct", "pass", "passed", "success"), 1),
    **dict.fromkeys(("negative", "undesirable", "incorrect", "fail", "failed", "failure"), 0),
    **dict.fromkeys(("accepted", "approved", "chosen", "resolved", "upvoted", "satisfied"), 1),
    **dict.fromkeys(("rejected", "declined", "denied", "unresolved", "escalated", "wrong"), 0),
    **dict.fromkeys(("downvoted", "flagged", "unsatisfied", "dissatisfied"), 0),
}
_WORDS = {**_VERDICTS, "true": 1, "yes": 1, "y": 1, "false": 0, "no": 0, "n": 0}
_OPPOSITES = {"up": "down", "like": "dislike", "good": "bad", "helpful": "unhelpful"}
_INVERTED = re.compile(r"^(not:|!)", re.IGNORECASE)
_OUT_OF = re.compile(r"(?i)\s*(stars?|points?|[★⭐]\ufe0f?|(/|out of)\s*(5|10|100)( stars)?)\s*$")
_MOST_SPELLINGS = 30  # a column with more holds something other than verdicts


@dataclass(frozen=True)
class Labels:
    """A number for each row, of which the higher is the better. None where a row has none."""

    column: str
    scale: Literal["thumbs", "score", "rank"]  # thumbs are 1 or 0, and ranks are negated
    values: list[float | None]
    note: str
    is_inverted: bool = False  # true or a higher number is worse in the file, so scores are negated
    opposite: str | None = None  # a second column that was read, such as thumbs_down


def split_label(flag: str) -> tuple[str, str]:
    """Split what --label gives into its "not:", if it has one, and the column's name."""
    name = _INVERTED.sub("", flag)
    return "not:" if name != flag else "", column_name(name)


def with_inner_fields(table: Table, others: Collection[str], answer: str) -> Table:
    """Add columns such as "metadata.rating" for the fields of objects, and of the last reply."""

    def fields(name: str, value: object) -> Iterator[tuple[str, object]]:
        for key, x in value.items() if isinstance(value, dict) else ():
            path = f"{name}.{column_name(key)}"
            yield from fields(path, x) if isinstance(x, dict) else [(path, x)]

    inner: dict[str, dict[int, object]] = {}
    for name in [*others, answer]:
        values = map(reply_fields if name == answer else as_nested, table.cells(name))
        for row, value in enumerate(values):
            for path, cell in fields(name, value):
                inner.setdefault(path, {})[row] = cell
    if not inner:
        return table
    added = {path: list(map(x.get, range(len(table.rows)))) for path, x in inner.items()}
    return table.with_columns({x: table.cells(x) for x in table.columns} | added)


def label_columns(table: Table, names: Collection[str]) -> list[str]:
    """Those of the columns `names` that look like feedback, the likeliest first."""
    known = [x for usual in THUMBS + SCORES for x in names if usual in (x, _WHOSE.sub("", x))]
    worded = [x for words in (_OPINIONS, _VERDICTS) for x in names if _holds(table, x, words)]
    others = [x for x in names if _own_name(x) in THUMBS + SCORES or _JUDGING.search(_own_name(x))]
    return list(dict.fromkeys(known + worded + others))


def find_labels(
    table: Table, given: Mapping[str, str], candidates: Collection[str]
) -> Labels | None:
    """Read the column that --label names, or else the first candidate that is understood."""
    if given.get("label"):
        inverted, name = split_label(given["label"])
        inner = [x for x in table.columns if name in (column_name(x), x.rpartition(".")[2])]
        column = table.require([name, *inner])
        return _read_labels(table, column, is_named=True, is_inverted=bool(inverted))
    for name in candidates:
        is_usual = _own_name(name) in THUMBS + SCORES or bool(_opposite(table, name))
        is_usual = is_usual or _holds(table, name, _VERDICTS)
        if is_usual and (labels := _read_labels(table, table.require([name]), is_named=False)):
            if others := [x for x in candidates if x not in (name, labels.opposite)]:
                note = f"{labels.note} (--label names another, such as {listed(others, 4)})"
                return replace(labels, note=note)
            return labels
    return None


def read_scores(table: Table, column: str) -> list[float | None]:
    """A column's numbers, with None for an empty cell."""
    cells = [_OUT_OF.sub("", x) if isinstance(x, str) else x for x in table.cells(column)]
    filled = [row for row, cell in enumerate(cells) if _spelling(cell) is not None]
    rows, places = [[cells[row]] for row in filled], [table.places[row] for row in filled]
    numbers = read_numbers(replace(table, columns=[column], rows=rows, places=places), column)
    by_row = dict(zip(filled, numbers, strict=True))
    return [by_row.get(row) for row in range(len(cells))]


def _read_labels(
    table: Table, column: str, *, is_named: bool, is_inverted: bool = False
) -> Labels | None:
    """None if the column holds something else, such as comments or the numbers of classes."""
    spellings = list(map(_spelling, table.cells(column)))
    filled = [x for x in spellings if x is not None]
    thumbs = {x: _thumb(x) for x in dict.fromkeys(filled)}
    name = _WHOSE.sub("", column)
    is_rank = "rank" in name.split("_")
    if filled and None not in thumbs.values() and not is_rank:
        if not is_inverted and (opposite := _opposite(table, column)):
            return _as_votes(table, column, opposite)
        return _as_thumbs(column, spellings, thumbs, is_inverted=is_inverted)
    numbers = {x for x in thumbs if is_number(_OUT_OF.sub("", x) if is_named else x)}
    if (is_named or name in SCORES) and 2 * sum(x in numbers for x in filled) > len(filled):
        scores = read_scores(table, column)
        if is_rank or is_inverted:
            negated = [None if x is None else -x for x in scores]
            note = f"a lower {column} is better"
            return Labels(column, "rank" if is_rank else "score", negated, note, is_inverted)
        return Labels(column, "score", scores, f"a higher {column} is better")
    if not is_named and 2 * sum(thumbs[x] is not None for x in filled) <= len(filled):
        return None
    row = next((at for at, x in enumerate(spellings) if x and thumbs[x] is None), 0)
    scores_fix = "write bare numbers" if is_named else f"give --label {column}"
    raise table.row_error(
        row,
        f"{column} is {table.cells(column)[row]!r:.40}, which is neither good nor bad. Write true "
        f"or false, or leave it empty. If the column holds scores, {scores_fix}; if it is no "
        "feedback, give --label ''.",
    )


def _opposite(table: Table, column: str) -> str | None:
    """The column of votes against, if `column` has those in favour, as thumbs_up does."""
    names = (column.replace(word, against) for word, against in _OPPOSITES.items())
    name = next((x for x in names if x != column and x in table.columns), None)
    if not name or not _JUDGING.search(_own_name(column)):
        return None
    spellings = set(map(_spelling, table.cells(name)))
    return name if all(_thumb(x) is not None for x in spellings if x) else None


def _as_votes(table: Table, column: str, opposite: str) -> Labels:
    ups, downs = (
        [bool(x and _thumb(x)) for x in map(_spelling, table.cells(name))]
        for name in (column, opposite)
    )
    values = [None if up == down else float(up) for up, down in zip(ups, downs, strict=True)]
    note = f"{column} is good and {opposite} is bad; neither or both is no label"
    return Labels(column, "thumbs", values, note, opposite=opposite)


def _as_thumbs(
    column: str, spellings: list[str | None], thumbs: Mapping[str, int | None], *, is_inverted: bool
) -> Labels:
    zeros = {x for x in thumbs if as_number(x) == 0}
    has_neutral = any(as_number(x) == -1 for x in thumbs)  # of 1, 0 and -1, the 0 is no vote
    meant = {
        x: int(bool(value) != is_inverted)
        for x, value in thumbs.items()
        if not (has_neutral and x in zeros)
    }
    sides = {"good": 1, "bad": 0, "no label": None}
    meanings = [
        f"{'/'.join(words[:4])} is {side}"
        for side, value in sides.items()
        if (words := [x for x in thumbs if meant.get(x) == value])
    ]
    values: list[float | None] = [meant.get(x or "") for x in spellings]
    return Labels(column, "thumbs", values, f"in {column}, {listed(meanings)}", is_inverted)


def _spelling(cell: object) -> str | None:
    text = str(cell).strip()[:60].casefold()
    return None if text in (*MISSING, "neutral") else text


def _word(spelling: str) -> str:
    """An emoji without its skin tone, or words as in a column's name."""
    return spelling[0] if spelling[0] in "👍👎" else column_name(spelling)


def _thumb(spelling: str) -> int | None:
    number = {1.0: 1, 0.0: 0, -1.0: 0}.get(as_number(spelling))
    return _WORDS.get(_word(spelling)) if number is None else number


def _own_name(column: str) -> str:
    return _WHOSE.sub("", column.rpartition(".")[2])


def _holds(table: Table, column: str, words: Mapping[str, int]) -> bool:
    """Whether the column has good and bad `words`. All rows count, since a file may be sorted."""
    spellings: set[str | None] = set()
    for cell in table.cells(column):
        spellings.add(_spelling(cell))
        if len(spellings) > _MOST_SPELLINGS:
            return False
    return {words.get(_word(x)) for x in spellings if x} >= {0, 1}
