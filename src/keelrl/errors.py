"""The errors that keelrl raises on purpose. Each message names the cause and the fix."""

import difflib
from collections.abc import Iterable
from typing import Any


class KeelError(Exception):
    """The base of keelrl's own errors."""


class InputError(KeelError, ValueError):
    """Something that the user gave cannot be used. The command exits with status 2."""


class RunError(KeelError, RuntimeError):
    """Training or evaluation failed. The command exits with status 1.

    `run` holds the seeds that did finish, where there is a run to speak of.
    """

    run: Any = None


class NotFiniteRunError(RunError):
    """`signals` names the training signals that broke. With none, the environment is to blame."""

    def __init__(self, sighting: str, advice: str, signals: Iterable[str] = ()) -> None:
        super().__init__(sighting, advice, tuple(signals))
        self.sighting, self.signals = sighting, list(signals)

    def __str__(self) -> str:
        return " ".join(self.args[:2])


def nearest(name: str, valid: Iterable[str]) -> str | None:
    """The valid name that `name` is most likely a slip for."""
    by_lower = {option.lower(): option for option in valid}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.55)
    return by_lower[close[0]] if close else None


def unknown_name(kind: str, name: str, valid: Iterable[str], hint: str = "") -> InputError:
    options = list(valid)
    guess = nearest(name, options)
    suggestion = f" Did you mean {guess!r}?" if guess else ""
    hint = hint or f"Choose from: {', '.join(options)}."
    return InputError(f"Unknown {kind} {name!r}.{suggestion} {hint}")


def missing_extra(need: str, extra: str, packages: str) -> InputError:
    return InputError(
        f"{need} needs keelrl's {extra} extra. Install it with: pip install {packages}"
    )
