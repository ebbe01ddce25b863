"""Finds the header of delimited text, which may come after some title lines."""

import re
from collections.abc import Collection
from itertools import product
from typing import NamedTuple

from keelrl.common.formatting import column_name

DELIMITERS = (",", ";", "\t", "|", " ")
TITLE_LINES = 50  # how far down the header is looked for


class Header(NamedTuple):
    """Where a table starts, and how its cells are separated."""

    above: list[str]  # the lines before it
    line: str
    delimiter: str
    known: int  # how many expected columns it names


def first_lines(text: str) -> list[str]:
    """The lines among which the header is looked for."""
    lines, start = list[str](), 0
    while len(lines) < TITLE_LINES and start <= len(text):
        end = text.find("\n", start)
        lines.append(text[start : end if end >= 0 else None])
        start += len(lines[-1]) + 1
    return lines


def find_header(text: str, expected: Collection[str]) -> Header:
    """Find the first line that names the most `expected` columns."""
    lines = first_lines(text)

    def fit(candidate: tuple[int, str]) -> tuple[int, bool, int]:
        index, delimiter = candidate
        names = [column_name(cell) for cell in lines[index][:10_000].split(delimiter)]
        known = len(set(names) & set(expected))
        # A title such as "Return per seed" names columns too, if it is split at its spaces.
        if delimiter == " " and known < len(set(names) - {""}) - 1:
            known = 0
        return known, delimiter != " ", -index

    filled = [index for index, line in enumerate(lines) if line.strip()] or [0]
    # A quoted cell of several lines is below the header, and may name columns too ("Answer: B").
    opening = next((x for x in filled if lines[x].count('"') % 2), len(lines))
    above = [(x, delimiter) for x in filled if x < opening for delimiter in DELIMITERS]
    is_above = any(fit(x)[0] for x in above if x[1] != " ")
    index, delimiter = max(above if is_above else product(filled, DELIMITERS), key=fit)
    if not (known := fit((index, delimiter))[0]):
        index = _below_titles(lines, filled)
        delimiter = max(DELIMITERS[:-1], key=lines[index].count)
    return Header(lines[:index], lines[index], delimiter, known)


def _below_titles(lines: list[str], filled: list[int]) -> int:
    """The first of the `filled` lines, unless lines of one cell come before a wide table."""
    widths = [len(re.findall(r"[^,;\t|]+", lines[index].strip())) for index in filled]
    first = next((place for place, width in enumerate(widths) if width > 1), 0)
    is_wide = min(widths[first : first + 3]) > 2 and len(widths) > first + 1
    return filled[first if is_wide else 0]
