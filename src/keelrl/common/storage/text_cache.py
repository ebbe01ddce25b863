"""Keeps a text that is slow to make in a file, which all processes share."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from keelrl.common.storage.files import replacing


def cached_text(path: Path, build: Callable[[], str]) -> str:
    """The text in `path`. If that is missing or damaged, `build` makes it, and it is stored."""
    if (text := _read(path)) is not None:
        return text
    with FileLock(path.with_suffix(".lock")):  # a second process waits here, and then reads
        if (text := _read(path)) is not None:
            return text
        text = build()
        with suppress(OSError), replacing(path, durable=False) as scratch:
            scratch.write_bytes(hashlib.sha256(text.encode()).digest() + text.encode())
    return text


def _read(path: Path) -> str | None:
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            path.touch()  # the least recently used files are pruned first
            return stored[32:].decode()
    return None
