"""Opens a table, whatever its form. The content decides that, not the file's name."""

import re
from collections.abc import Collection
from pathlib import Path

from keelrl.errors import InputError
from keelrl.store.text import read_text
from keelrl.tables.delimited import read_delimited
from keelrl.tables.json_tables import read_json_table
from keelrl.tables.table import Table


def read_table(path: Path, expected: Collection[str], what: str, most_megabytes: int) -> Table:
    """`expected` holds the names of columns by which the header can be told from a title."""
    require_text_format(path, what)
    return parse_table(path, without_fences(read_text(path, what, most_megabytes)), expected)


def require_text_format(path: Path, what: str) -> None:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".npz", ".npy"):
        raise InputError(f"{path} cannot be read as {what}. Save it as CSV or JSON.")


def without_fences(text: str) -> str:
    """Those around something that was pasted from Markdown."""
    return re.sub(r"(?m)^```\w*$", "", text)


def parse_table(path: Path, text: str, expected: Collection[str]) -> Table:
    is_json = re.match(r'\s*(\{\s*["}]|\[\s*[{\[\]\d"-])', text) or (
        text.strip() and path.suffix.lower() in (".json", ".jsonl")
    )
    table = (read_json_table if is_json else read_delimited)(path, text, expected)
    if not table.rows:
        raise InputError(f"{path} has no rows. It needs a header, and then the rows under it.")
    return table
