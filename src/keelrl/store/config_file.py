"""Reads a TOML file of training options."""

import codecs
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keelrl.errors import InputError, unknown_name

MAX_BYTES = 1_000_000
OPTIONS = ("env", "algo", "steps", "seeds", "seed", "addons", "stop_at", "workers", "out")
TABLES = ("settings", "env_args")


def read_config_file(path: Path) -> dict[str, Any]:
    """The file's options, under the names of `keelrl.train`'s arguments."""
    try:
        options = tomllib.loads(_read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Text values need quotes.") from None
    for name, value in options.items():
        if name in TABLES and not isinstance(value, dict):
            raise InputError(f"In {path}, {name} must be a table: put [{name}] above its lines.")
        if name not in OPTIONS + TABLES:
            hint = f"A setting goes under [settings]; the options are {', '.join(OPTIONS)}."
            raise unknown_name(f"option in {path}:", name, OPTIONS + TABLES, hint)
    return options


def flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"per": {"alpha": 1}} and {"per.alpha": 1} mean the same."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flatten_settings(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the configuration {path}: {error.strerror}.") from None
    if len(raw) > MAX_BYTES:
        raise InputError(
            f"{path} is over 1 MB, the limit for a configuration. Is it the right file?"
        )
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
