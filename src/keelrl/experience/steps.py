"""What happened in an environment, and what an algorithm learns from."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

from keelrl.spaces.actions import Action
from keelrl.spaces.observations import Observation


class Steps(NamedTuple):
    """Steps as collected, with the axes [time, environment]."""

    obs: Observation
    first: Any  # whether `obs` opens an episode
    action: Action
    reward: Any
    next_obs: Observation  # the true successor, even where a reset followed
    terminated: Any
    truncated: Any
    extras: Any = None  # whatever the algorithm's `act` asked to keep


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Batch:
    """Normalised steps: [time, environment] for `Sequences`, [sample] for `Transitions`."""

    obs: Observation
    first: Any
    action: Action
    reward: Any  # with n-step returns, the discounted sum up to `next_obs`
    discount: Any  # what the value of `next_obs` is worth: γ to the number of steps
    next_obs: Observation
    terminated: Any
    truncated: Any
    weight: Any
    extras: Any = None


@dataclass(frozen=True, kw_only=True)
class Sequences:
    """An algorithm's request for each fresh rollout, once."""

    steps: int  # per rollout, over all environments


@dataclass(frozen=True, kw_only=True)
class Transitions:
    """An algorithm's request for `updates` batches from replay after every `steps` steps."""

    steps: int
    updates: int
    batch_size: int
    capacity: int
    starts: int  # no updates before this many steps
    n_step: int = 1
