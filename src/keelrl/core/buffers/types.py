"""What happened in an environment, and what an algorithm learns from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.typing import ArrayLike

from keelrl.core.types import PyTree
from keelrl.envs.autoreset import RESET_STEP
from keelrl.envs.spaces.actions import Action
from keelrl.envs.spaces.observations import Observation


class Steps(NamedTuple):
    """Steps as they were collected. The leading axes are [time, environment], unless stated.

    The fields are JAX arrays in compiled code, and NumPy arrays in `Addon.in_python`.
    """

    obs: Observation
    first: Any  # whether `obs` starts an episode
    action: Action
    reward: Any
    next_obs: Observation  # the true successor, even where a reset followed
    terminated: Any
    truncated: Any
    extras: PyTree = None  # whatever the algorithm's `act` asked to keep
    info: Any = None  # by name: numbers from the step's `info`, and add-ons' notes

    @property
    def real(self) -> Any:
        """Which steps did more than reset their environment. None if the run has no others."""
        return self.info[RESET_STEP] == 0 if RESET_STEP in (self.info or ()) else None

    def with_notes(self, notes: Mapping[str, ArrayLike]) -> "Steps":
        """A copy with these arrays added to `info`."""
        return self._replace(info={**(self.info or {}), **notes})


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Batch:
    """The normalised steps that an algorithm learns from.

    The leading axes are [time, environment] for `Sequences`, and [sample] for `Transitions`.
    """

    obs: Observation
    first: Array  # whether `obs` starts an episode
    action: Action
    reward: Array  # with n-step returns, the discounted sum up to `next_obs`
    discount: Array  # multiplies the value of `next_obs`: γ to the power of the number of steps
    next_obs: Observation
    terminated: Array
    truncated: Array
    weight: Array  # multiplies each sample's loss
    extras: PyTree = None  # as in `Steps`
    info: PyTree = None  # as in `Steps`
    anchor_action: Action | None = None  # what the anchor does at `obs`, in a run from a clone
    # These two come with sequences only.
    bonus: Array | None = None  # the intrinsic part of `reward`, if an add-on gives one
    raw_obs: Observation | None = None  # `obs` before it was normalised


@dataclass(frozen=True, kw_only=True)
class Sequences:
    """An algorithm's request for each fresh rollout, and then for `replays` of recent ones."""

    steps: int  # per rollout, over all environments
    replays: int = 0
    recent: int = 1  # how many of the latest rollouts those are drawn from


@dataclass(frozen=True, kw_only=True)
class Transitions:
    """An algorithm's request for `updates` batches from replay after every `steps` steps."""

    steps: int
    updates: int
    batch_size: int
    capacity: int
    starts: int  # no updates before this many steps
    n_step: int = 1


@dataclass(frozen=True, kw_only=True)
class Windows:
    """A request for a log's steps, each with the steps before it, as [sample, time].

    Positions before an episode's start have a weight of 0. `Batch.extras` holds each step's "time"
    in its episode, and "to_go", its return-to-go.
    """

    length: int
    batch_size: int
