"""Reads who voted for which answer, and counts the votes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from keelrl.common.formatting import column_name
from keelrl.common.parsing import as_literal
from keelrl.common.tables.table import Table
from keelrl.llm.data.columns import SHP, ColumnLayout
from keelrl.llm.data.labels import read_scores
from keelrl.llm.data.messages import CellError
from keelrl.llm.data.pairs import NAMELESS

_TIES = ("tie", "tied", "equal", "same", "both", "neither", "draw", "tie_bothbad", "both_bad")
_NO_VOTE = ("", "na", "n_a", "none", "null", "nan", "skip", "skipped")
_YES, _NO = ("true", "yes", "1"), ("false", "no", "0")
_VOTE_KEYS = ("vote", "choice", "label", "winner", "preference", "value")
_RATER_KEYS = ("rater", "rater_id", "annotator", "annotator_id", "worker", "user", "name", "id")
MAX_VOTES = 1000  # for one answer
OPPOSITE_SIDE = {"a": "b", "b": "a", "tie": "tie"}


class VoteColumns:
    """Reads each row's votes, verdict and gold answer from a table.

    A side is "a" for the first answer's column, "b" for the second's, or "tie".
    """

    def __init__(self, table: Table, layout: ColumnLayout) -> None:
        self._layout = layout
        names = [layout.roles.get(role) for role in ("winner", "votes", "rater", "gold")]
        self._cells = {name: table.cells(name) for name in (*names, *layout.raters) if name}
        self._rows = len(table.rows)
        self._sides: dict[str, str] | None = None
        self._leads = _leads(table, layout.roles)

    def notes(self) -> Iterator[str]:
        """Say which way a verdict in numbers is read."""
        roles, (first, second) = self._layout.roles, self._layout.answers
        if "signed" in roles:
            yield f"{first} is better where {roles['signed']} is negative, {second} where positive"
        elif "score_a" in roles:
            yield f"the higher of {roles['score_a']} and {roles['score_b']} wins"
        elif self._layout.answers == SHP and roles.get("winner") == "labels":
            yield f"{first} is better where labels is 1, {second} where it is 0"

    def votes(self, row: int) -> list[tuple[str, str]]:
        """The row's `(rater, side)` votes. Raters in a plain list are named by their position."""
        sides = ((rater, self._side(vote)) for rater, vote in self._raw_votes(row))
        return [(rater, side) for rater, side in sides if side]

    def verdict(self, row: int) -> str | None:
        """The side that the row itself declares the winner, apart from any rater's vote."""
        if self._layout.is_ranked:
            return "a"
        return None if "rater" in self._layout.roles else self._side(self._winner(row))

    def gold(self, row: int) -> str | None:
        """The side that is known to be right, if any.

        The gold column holds either a side, or a flag which says that the row's verdict is right.
        """
        cell = self._cell("gold", row)
        word = _normalize(cell)
        flags = self._layout.is_ranked or self._layout.roles.get("gold") == "is_gold"
        if word not in _YES + _NO or (word.isdigit() and not flags):
            return self._side(cell)
        if word in _YES and not self.verdict(row):
            raise CellError("it is marked as gold, with no right answer. Write A or B under gold")
        return self.verdict(row) if word in _YES else None

    def _cell(self, role: str, row: int) -> object:
        name = self._layout.roles.get(role)
        return self._cells[name][row] if name else None

    def _winner(self, row: int) -> object:
        if not self._leads:
            return self._cell("winner", row)
        lead = self._leads[row]
        return None if lead is None else "a" if lead > 0 else "b" if lead < 0 else "tie"

    def _raw_votes(self, row: int) -> list[tuple[str, object]]:
        votes = [(name, self._cells[name][row]) for name in self._layout.raters]
        if "rater" in self._layout.roles:
            stated = "winner" in self._layout.roles or not self._layout.is_ranked
            votes.append((str(self._cell("rater", row)), self._winner(row) if stated else "a"))
        return votes + _listed_votes(self._cell("votes", row))

    def _side(self, vote: object) -> str | None:
        if (word := _normalize(vote)) in _NO_VOTE:
            return None
        self._sides = self._sides or self._vocabulary()
        if word not in self._sides and word.startswith("-"):
            raise CellError(
                f"{vote!r:.40} does not say which answer won. If a negative number means the "
                "first, call the column overall_preference. Otherwise write A, B or tie"
            )
        if word not in self._sides:
            raise CellError(f"{vote!r:.40} does not say which answer won. Write A, B or tie")
        return self._sides[word]

    def _vocabulary(self) -> dict[str, str]:
        """Map each way of writing a vote to its side. Digits count only if they are unambiguous."""
        layout, sides = self._layout, dict.fromkeys(_TIES, "tie")
        for side, column, words in zip(
            "ab", layout.answers, ("first left", "second right"), strict=True
        ):
            names = (side, f"model_{side}", f"response_{side}", f"answer_{side}", column)
            sides |= dict.fromkeys((*names, *words.split()), side)
        if layout.answers == SHP and layout.roles.get("winner") == "labels":
            return sides | {"1": "a", "0": "b"}
        if layout.answers[0][-1].isdigit():
            return sides | {x[-1]: side for x, side in zip(layout.answers, "ab", strict=True)}
        seen = {_normalize(vote) for row in range(self._rows) for _, vote in self._raw_votes(row)}
        seen |= {_normalize(self._cell("winner", row)) for row in range(self._rows)}
        if "2" in seen and "0" not in seen:
            sides |= {"1": "a", "2": "b"}
        elif layout.is_ranked and "2" not in seen:
            sides |= dict.fromkeys(_YES, "a") | dict.fromkeys(_NO, "b")
        return sides | ({"chosen": "a", "rejected": "b"} if layout.is_ranked else {})


def _leads(table: Table, roles: Mapping[str, str]) -> list[float | None]:
    """By how much each row's first answer leads, if the verdict is given in numbers."""
    if "signed" in roles:
        return [None if x is None else -x for x in read_scores(table, roles["signed"])]
    if "score_a" not in roles:
        return []
    both = zip(*(read_scores(table, roles[x]) for x in ("score_a", "score_b")), strict=True)
    return [None if a is None or b is None else a - b for a, b in both]


def majority(sides: Iterable[str]) -> str:
    """The side with the most votes, or "tie"."""
    counts = Counter(sides)
    if counts["a"] == counts["b"] or counts["tie"] > max(counts["a"], counts["b"]):
        return "tie"
    return "a" if counts["a"] > counts["b"] else "b"


def _normalize(cell: object) -> str:
    text = "" if cell is None else str(cell).strip()[:60]
    if re.fullmatch(r"-?\d+([.,]0+)?", text):
        return re.split("[.,]", text)[0]
    return column_name(text)


def _listed_votes(cell: object) -> list[tuple[str, object]]:
    """Read a cell that holds several votes: a list, votes by rater, or counts by side."""
    if isinstance(cell, str):
        parsed = as_literal(cell) if cell.lstrip().startswith(("[", "{")) else None
        words = re.split(r"\s*[,;|]\s*|\s+", cell.strip("[] "))
        cell = parsed if isinstance(parsed, list | dict) else words
    if isinstance(cell, dict) and _is_vote_counts(cell):
        sides = [side for side, count in cell.items() for _ in range(count or 0)]
        return [(f"{NAMELESS}{place}", side) for place, side in enumerate(sides)]
    if isinstance(cell, dict):
        return [(str(rater), vote) for rater, vote in cell.items()]
    votes = cell if isinstance(cell, list) else [cell]
    digits = [str(vote) for vote in votes if str(vote).isdigit()]
    if len(digits) == len(votes) and (len(votes) == 2 or (len(votes) == 3 and "0" in digits)):
        raise CellError(
            f'{cell} may be votes, or counts of votes. Write them as ["A", "B", "A"], or as '
            '{"A": 2, "B": 1}'
        )
    return [_one_vote(vote, f"#{place}") for place, vote in enumerate(votes, 1)]


def _is_vote_counts(cell: Mapping[object, object]) -> bool:
    """Whether the cell counts the votes for each side, as in {"A": 2, "B": 1}."""
    keys = {_normalize(side).rpartition("_")[2] for side in cell}
    if not keys <= {*OPPOSITE_SIDE, "chosen", "rejected"}:
        return False
    counts = [count for count in cell.values() if count is not None]
    return all(type(count) is int and 0 <= count <= MAX_VOTES for count in counts)


def _one_vote(vote: object, unnamed: str) -> tuple[str, object]:
    if not isinstance(vote, dict):
        return unnamed, vote
    fields = {column_name(key): value for key, value in vote.items()}
    rater = next((str(fields[key]) for key in _RATER_KEYS if key in fields), unnamed)
    return rater, next((fields[key] for key in _VOTE_KEYS if key in fields), vote)
