"""CSV and its kin. The header is the first line that names a column we are looking for."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from keelrl.errors import InputError
from keelrl.tables.table import Table
from keelrl.wording import column_name

DELIMITERS = (",", ";", "\t", "|", " ")
TITLE_LINES = 50


def read_delimited(path: Path, text: str, expected: Collection[str]) -> Table:
    lines = text.split("\n")
    start, delimiter = find_header(lines[:TITLE_LINES], expected)
    records = _records(path, "\n".join(lines[start:]), delimiter, start)
    _, header = next(records, (0, []))
    columns = [column_name(cell) for cell in header]
    rows, places = [], []
    for line, cells in records:
        if _is_furniture(cells) or [column_name(cell) for cell in cells] == columns:
            continue
        if any(cells[len(columns) :]):
            raise InputError(
                f"{path}, line {line}: there are {len(cells)} cells, and the header has "
                f"{len(columns)}. Put quotes around a value that holds {delimiter!r}."
            )
        rows.append(cells)
        places.append(f"line {line}")
    return Table(path, columns, rows, places, delimiter)


def find_header(lines: list[str], expected: Collection[str]) -> tuple[int, str]:
    """Its index, and its delimiter."""

    def fit(candidate: tuple[int, str]) -> tuple[int, bool, int]:
        index, delimiter = candidate
        names = [column_name(cell) for cell in lines[index][:10_000].split(delimiter)]
        known = len(set(names) & set(expected))
        # A title such as "Return per seed" names columns too, if it is split at its spaces.
        return (
            known * (delimiter != " " or known >= len(set(names) - {""}) - 1),
            delimiter != " ",
            -index,
        )

    filled = [index for index, line in enumerate(lines) if line.strip()] or [0]
    best = max(((index, mark) for index in filled for mark in DELIMITERS), key=fit)
    if fit(best)[0]:
        return best
    return filled[0], max(DELIMITERS[:-1], key=lines[filled[0]].count)


def _records(path: Path, text: str, delimiter: str, above: int) -> Iterator[tuple[int, list[str]]]:
    if delimiter == " ":
        text = "\n".join(line.strip() for line in text.split("\n"))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = above + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Is a quote left open?") from None


def _is_furniture(cells: list[str]) -> bool:
    """An empty row, a comment, or the rule under a Markdown table's header."""
    filled = [cell for cell in cells if cell]
    is_comment = bool(filled) and re.match(r"#(?![\dN])", cells[0]) is not None
    return is_comment or all(re.fullmatch(r":?-{3,}:?", cell) for cell in filled)
