"""`Table`: the cells of a user's file, with each row's place in it for error messages."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from keelrl.errors import InputError, nearest


@dataclass(frozen=True)
class Table:
    """A table whose cells are not yet converted to numbers or names."""

    path: Path
    columns: list[str]  # as `column_name` gives them
    rows: list[list[Any]]  # text, or JSON's values; None where a row has none
    places: list[str]  # for each row, such as "line 7"
    delimiter: str | None = None
    notes: list[str] = field(default_factory=list)  # for the user: how it was read, in clauses

    def find(self, names: Collection[str]) -> str | None:
        """The first of `names` that is a column."""
        found = next((name for name in names if name in self.columns), None)
        if found and self.columns.count(found) > 1:
            raise InputError(f"{self.path} has two columns called {found!r}. Keep one.")
        return found

    def find_filled(self, names: Collection[str]) -> str | None:
        """Like `find`, for an optional column: one with only empty cells counts as missing."""
        found = self.find(names)
        return found if found and any(x not in (None, "") for x in self.cells(found)) else None

    def require(self, names: Collection[str]) -> str:
        """The first of `names` that is a column. Refuses a table that has none of them."""
        if found := self.find(names):
            return found
        wanted = next(iter(names))
        present = [name for name in self.columns if name]
        guess = nearest(wanted, present)
        raise InputError(
            f"{self.path} has no column {wanted!r}; it has {', '.join(present[:20]) or 'none'}. "
            + (f"If {guess!r} is the one, rename it." if guess else "Add it, or rename one.")
        )

    def cells(self, column: str) -> list[Any]:
        """One cell per row. A row that is too short gives None."""
        index = self.columns.index(column)
        return [row[index] if index < len(row) else None for row in self.rows]

    def with_columns(self, columns: Mapping[str, Sequence[object]]) -> "Table":
        """A table of the same rows, with these cells by column in place of its own."""
        rows = list(map(list, zip(*columns.values(), strict=True)))
        return replace(self, columns=list(columns), rows=rows)

    def row_error(self, row: int, problem: str) -> InputError:
        """The error for a problem in a row, which names the file and the place."""
        return InputError(f"{self.path}, {self.places[row]}: {problem}")
