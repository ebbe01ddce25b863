"""Calls a user's reward or judge function, with the columns that it asks for by name."""

import inspect
import math
from collections.abc import Callable, Collection
from typing import Any

from keelrl.common.formatting import column_name, listed
from keelrl.common.imports import users_traceback
from keelrl.errors import InputError, RunError
from keelrl.llm.data.pairs import Prompt, plain

_ANSWER_NAMES = ("completion", "response", "output", "answer", "prediction", "text")
_FORM = "Write it as (prompt, completion, COLUMN, ...), and return one number."


def accepts_arguments(function: Callable[..., object], count: int) -> bool:
    """Whether the function can be called with `count` positional arguments."""
    try:
        inspect.signature(function).bind(*[""] * count)
    except TypeError:
        return False
    except ValueError:  # it shows no signature, so calling it will tell
        pass
    return True


def call_user_function(function: Callable[..., object], /, *texts: str, **columns: object) -> Any:
    """Call a user's reward or judge. If it fails, raise a RunError with their traceback."""
    try:
        return function(*texts, **columns)
    except Exception as error:
        name = getattr(function, "__name__", "Your function")
        given = f"{texts!r:.300}" + (f" with {columns!r:.200}" if columns else "")
        raise RunError(f"{name} failed on {given}.\n{users_traceback(error)}") from None


class ScoreFunction:
    """A function of a prompt and an answer. Any further parameters name columns of the row."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self.name = getattr(function, "__name__", "The function")
        try:
            signature = inspect.signature(function)
        except ValueError:  # it shows no signature, so calling it will tell
            signature = inspect.signature(lambda prompt, answer, /: 0)
        try:
            texts = signature.bind_partial("", "").arguments
        except TypeError:
            raise InputError(f"{self.name} must take (prompt, answer). {_FORM}") from None
        self._texts = list(texts)
        parameters = signature.parameters.values()
        self._taken = {
            x.name for x in parameters if x.name in texts and x.kind != x.POSITIONAL_ONLY
        }
        self._takes_all = any(x.kind == x.VAR_KEYWORD for x in parameters)
        self._named = [
            x
            for x in parameters
            if x.name not in texts and x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)
        ]

    def keywords(self, columns: Collection[str]) -> dict[str, str]:
        """Map each keyword that the function will get to its column. Refuses a missing column."""
        keywords = {x.name: column_name(x.name) for x in self._named}
        for parameter in self._named:
            if keywords[parameter.name] in columns:
                continue
            if parameter.default is parameter.empty:
                raise InputError(
                    f"{self.name} takes {parameter.name!r} after the prompt and the answer, but "
                    f"the file has no column {parameter.name!r}. Beside the prompt it has "
                    f"{listed(list(columns), 12) if columns else 'none'}. Rename the parameter, "
                    "or give it a default."
                )
            del keywords[parameter.name]
        if self._takes_all:
            rest = (x for x in columns if x not in self._taken and x not in keywords.values())
            keywords |= {name: name for name in rest}
        return keywords

    def hidden_columns(self, columns: Collection[str]) -> list[str]:
        """The columns that it cannot get, since its first two parameters have their names."""
        return [name for name in columns if name in self._taken]

    def require_plausible(self, columns: Collection[str]) -> None:
        """Refuse parameters whose names show that the function expects other arguments."""
        if "completions" in self._texts:
            cause = "seems to score a list of completions, and is called once for each answer"
        elif self._texts[0] in _ANSWER_NAMES and self._texts[-1] in columns:
            first, second = self._texts[0], self._texts[-1]
            cause = f"would get the prompt as {first!r}, and the model's answer as {second!r}"
        else:
            return
        raise InputError(f"{self.name} {cause}. {_FORM}")

    def score(self, prompt: Prompt, answer: str) -> float:
        cells = {key: prompt.columns[name] for key, name in self.keywords(prompt.columns).items()}
        value = call_user_function(self._function, plain(prompt.text), answer, **cells)
        try:
            if not isinstance(value, str) and math.isfinite(value):
                return float(value)
        except (TypeError, ValueError):
            pass
        raise InputError(
            f"{self.name} gave {value!r:.60} for {answer!r:.100}. It must give a number, for "
            "one answer at a time."
        )
