"""What an add-on is: a frozen dataclass of settings with some of these pure functions.

Every update runs them in one order: sample, reward, n-step, normalise, weigh, update, feedback.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

from keelrl.algorithms.interface import Context
from keelrl.experience.steps import Batch, Steps


@dataclass(frozen=True, kw_only=True)
class Rows:
    """Places in replay. Later versions may add fields."""

    index: Any
    filled: Any  # how many rows replay holds now
    capacity: int


class Addon:
    """Override what you need. Each default changes nothing."""

    needs_replay: ClassVar[bool] = False

    def init(self, capacity: int, context: Context) -> Any:
        """The add-on's state. `capacity` is replay's number of rows, or 0 without replay."""
        return None

    def grow(self, state: Any, capacity: int) -> Any:
        """The run has been extended, and replay now has room for more rows."""
        return state

    def stored(self, state: Any, rows: Rows, context: Context) -> Any:
        """New steps have been written to these rows."""
        return state

    def sample(self, state: Any, rows: Rows, context: Context) -> Any:
        """The rows to learn from, given a uniform draw. One add-on at most may override this."""
        return rows.index

    def reward(self, state: Any, steps: Steps, context: Context) -> Any:
        """The rewards to learn from, in the environment's units."""
        return steps.reward

    def weigh(self, state: Any, batch: Batch, rows: Rows | None, context: Context) -> Any:
        """Each sample's weight."""
        return batch.weight

    def feedback(self, state: Any, error: Any, rows: Rows | None, context: Context) -> Any:
        """The update has returned an error for each sample."""
        return state
