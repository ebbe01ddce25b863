"""Reads the `info` of a vector environment, whether that is a dictionary of arrays or a list."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from keelrl.common.true_metric import value_in
from keelrl.errors import InputError

# Where the last observation and `info` of an episode go, if its member is reset in the same step.
FINAL_OBS = ("final_obs", "final_observation", "terminal_observation")
FINAL_INFO = "final_info"


class Column(NamedTuple):
    """One entry of `info`, for all members. The whole `info` is a column too."""

    values: Any  # an array, a sequence with an item for each member, or a dictionary of columns
    given: np.ndarray  # [member]: which have it

    @classmethod
    def of(cls, values: object, count: int) -> "Column":
        """Values that all `count` members have."""
        return cls(values, np.ones(count, bool))

    @property
    def is_per_member(self) -> bool:
        """Whether it holds a Python object for each member, and not one batch."""
        values = self.values
        return isinstance(values, list) or getattr(values, "dtype", None) == np.dtype(object)

    def get(self, *keys: str) -> "Column | None":
        """The column under the first of `keys` that any member has."""
        for key in keys:
            if isinstance(self.values, Mapping):
                if (values := self.values.get(key)) is None:
                    continue
                # Gymnasium flags those that gave "key" under "_key".
                given = self.given & np.asarray(self.values.get(f"_{key}", True), bool)
            elif self.is_per_member:
                values = [x.get(key) if isinstance(x, Mapping) else None for x in self.values]
                given = self.given & [x is not None for x in values]
            else:
                continue
            if given.any():
                return Column(values, given)
        return None

    def numbers(self, key: str) -> np.ndarray:
        """Each member's number under `key`, or NaN. `key` may be a path, as "episode.r"."""
        numbers = np.full(len(self.given), np.nan)
        # A member that was reset in the step has the new episode's `info` at the top.
        for info in filter(None, (self, self.get(FINAL_INFO))):
            if column := info.get(key) or info._at_path(key):
                numbers[column.given] = column._given_numbers(key)
        return numbers

    def member(self, index: int) -> dict[str, Any]:
        """One member's `info`, as a single environment would have given it."""
        info = dict(member_of(self.values, index) or {})
        final = info.get(FINAL_INFO) or {}
        return {k: x for k, x in {**info, **final}.items() if k not in (*FINAL_OBS, FINAL_INFO)}

    def _at_path(self, path: str) -> "Column | None":
        head, dot, rest = path.partition(".")
        inner = self.get(head) if dot else None
        return inner and (inner.get(rest) or inner._at_path(rest))

    def _given_numbers(self, key: str) -> np.ndarray:
        if self.is_per_member:
            each = (self.values[index] for index in np.flatnonzero(self.given))
            return np.array([value_in({key: x}, key) for x in each], float)
        values, count = np.asarray(self.values), len(self.given)
        # A single number may be the members' total as well as each one's value.
        if values.size == count and values.dtype.kind in "fiub":
            numbers = values.ravel()[self.given]
            if np.isfinite(numbers).all():
                return numbers
        raise InputError(
            f"info[{key!r}] is {self.values!r:.60}. It must be one finite number or flag for each "
            f"of the {count} members."
        )


def member_of(batch: Any, index: int) -> Any:
    """One member's part of a batch, which may be nested in dictionaries and tuples."""
    if isinstance(batch, Mapping):
        return {
            key: member_of(part, index)
            for key, part in batch.items()
            if not (str(key).startswith("_") and key[1:] in batch)
            and (f"_{key}" not in batch or batch[f"_{key}"][index])
        }
    if isinstance(batch, tuple) and all(
        isinstance(x, Mapping | tuple) or np.ndim(x) for x in batch
    ):
        return tuple(member_of(part, index) for part in batch)
    if isinstance(batch, list | tuple):
        return batch[index] if index < len(batch) else None
    # `info` may also hold something about the whole batch.
    return np.asarray(batch)[index] if np.ndim(batch) and index < len(batch) else batch
