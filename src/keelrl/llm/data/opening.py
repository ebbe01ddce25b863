"""Opens a file of feedback as a table, and tells such a file from a log of decisions."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from keelrl.common.formatting import column_name
from keelrl.common.parsing import as_literal
from keelrl.common.storage.files import damaged
from keelrl.common.tables.header import TITLE_LINES
from keelrl.common.tables.reading import ZIP, no_rows, parse_table, read_source
from keelrl.common.tables.table import Table
from keelrl.common.tables.text_files import first_bytes, plain_suffix
from keelrl.errors import InputError, unknown_name
from keelrl.llm.data import columns
from keelrl.llm.data.arena import normalize_arena_table
from keelrl.llm.data.columns import FLAGS, PARALLEL_EPISODES, PROMPT, RANKED
from keelrl.llm.data.labels import SCORES

MAX_MEGABYTES = 1000
KNOWN = {*columns.KNOWN, *SCORES}
_ACTIONS, _REWARDS = {"action", "actions"}, {"reward", "rewards"}
_OF_LOGS = _ACTIONS | _REWARDS


def is_text_file(path: Path) -> bool:
    """Whether the name is that of a file with one prompt on each line."""
    return plain_suffix(path) in (".txt", "")


def holds_feedback(path: Path, given: Mapping[str, object]) -> bool:
    """Whether a file holds prompts and answers, as opposed to a log of decisions.

    Only its first lines are read, since a log may be very large. `given` has the user's column
    flags.
    """
    if given:
        return bool(given.keys() & set(FLAGS))
    names = _first_names(path)
    has_chats = bool(names & (set(columns.CONVERSATION) - {"text"}))
    if has_chats and "role" in names:  # then an "action" may be a key inside a tool call
        return True
    if names & _ACTIONS or (names & _REWARDS and any(x.startswith("action") for x in names)):
        return False
    has_two = any(set(both) <= names for both in RANKED + PARALLEL_EPISODES[:-1])
    has_one = bool(names & {*columns.ANSWER, *columns.ANSWER_LISTS})
    has_prompt = bool(names & (set(PROMPT) - {"input"}))
    if has_two or has_chats or (has_one and (has_prompt or "problem" in names)):
        return True
    if names & set(columns.USER_PROMPT) and names & {*columns.BOT_ANSWER, *columns.ANSWER}:
        return True
    if names & _REWARDS:
        return False
    has_verdict = bool(names & {"chosen", "rejected", "winner"})
    return has_prompt or has_verdict or "text" in names or (has_one and "input" in names)


def _first_names(path: Path) -> set[str]:
    """Guess the column names from the start of the file."""
    try:
        start = first_bytes(path, 300_000)
        if start.startswith(ZIP) and plain_suffix(path) == ".xlsx":
            sheet = read_source(path, KNOWN | _OF_LOGS, "a table", MAX_MEGABYTES)
            start = sheet.text[:300_000].encode()
        if start.startswith(b"PAR1"):
            import polars as pl

            return set(map(column_name, pl.read_parquet_schema(path.resolve().open("rb"))))
    except Exception:  # whichever reader opens it next says what is wrong
        return set()
    text = start.replace(b"\0", b"").decode("ascii", "ignore")
    if keys := re.findall(r'[{,]\s*"([\w -]{1,40})"\s*:', text):
        return set(map(column_name, keys))
    lines = [
        {column_name(cell) for cell in re.split(r"[,;\t|]", line[:10_000])}
        for line in text.splitlines()[:TITLE_LINES]
    ]
    return max(lines, key=lambda names: len(names & (KNOWN - {"a", "b"})), default=set())


def open_table(path: Path, given: Mapping[str, str], what: str) -> Table:
    """Read a Parquet file, or any other table. `what` describes the file in error messages."""
    expected = KNOWN | _given_names(given)
    table = _read_parquet(path) if _is_parquet(path) else _read_text_table(path, expected, what)
    return normalize_arena_table(table)


def _read_text_table(path: Path, expected: set[str], what: str) -> Table:
    source = read_source(path, expected, what, MAX_MEGABYTES)
    # Only the outer fence goes, since an answer may hold code.
    if fenced := re.fullmatch(r"(?s)(\s*)```\w*(\n.*\n)```\s*", source.text):
        source = replace(source, text=fenced[1] + fenced[2])
    if re.match(r'\s*\[\s*"', source.text) and _is_text_list(texts := as_literal(source.text)):
        places = [f"row {index + 1}" for index in range(len(texts))]
        return Table(path, ["prompt"], [[item] for item in texts], places, notes=source.notes)
    return parse_table(source, expected, prose=True, totals=False)


def _is_text_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _is_parquet(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) == b"PAR1" or path.suffix.lower() == ".parquet"
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _read_parquet(path: Path) -> Table:
    import polars as pl

    if path.stat().st_size > MAX_MEGABYTES * 1_000_000:
        raise InputError(f"{path} is over {MAX_MEGABYTES} MB, the limit. Use a part of it.")
    try:
        frame = pl.read_parquet(path.resolve(), glob=False)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise damaged(path, str(error).partition("\n")[0]) from None
    if frame.is_empty():
        raise no_rows(path, [])
    places = [f"row {index + 1}" for index in range(frame.height)]
    return Table(path, list(map(column_name, frame.columns)), list(map(list, frame.rows())), places)


def _given_names(given: Mapping[str, str]) -> set[str]:
    for flag in given:
        if flag not in FLAGS:
            raise unknown_name("column flag for feedback:", flag, FLAGS)
    flags: dict[str, str] = {}
    for flag, name in given.items():
        if (first := flags.setdefault(column_name(name), flag)) != flag:
            raise InputError(f"--{first} and --{flag} both name {name!r}. Give two columns.")
    if "answer" in given and given.keys() & {"chosen", "rejected"}:
        raise InputError("Give --answer for single answers, or --chosen and --rejected for pairs.")
    return set(flags) - {""}
