"""Tuned settings for well-known ids: one TOML file per id, one table per algorithm."""

import tomllib
from importlib import resources
from typing import Any


def recipes() -> dict[str, dict[str, dict[str, Any]]]:
    """By id and then by algorithm: the settings, with the budget under `steps`."""
    files = sorted(resources.files(__name__).iterdir(), key=lambda file: file.name)
    return {
        file.name.removesuffix(".toml"): tomllib.loads(file.read_text(encoding="utf-8"))
        for file in files
        if file.name.endswith(".toml")
    }
