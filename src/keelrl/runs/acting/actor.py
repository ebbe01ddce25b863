"""What a `Policy` needs from whatever computes it. Imports no JAX."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from keelrl.envs.spaces.actions import Action
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task

# What acting keeps from step to step, with a row for each episode. It is empty for most policies.
Memory = tuple[np.ndarray, ...]


@dataclass(frozen=True, kw_only=True)
class Abilities:
    """What an algorithm can tell beyond its actions."""

    logits: bool
    value: bool  # given a critic, which a stored policy may still lack
    value_caveat: str | None
    changed_rewards: list[str]  # the settings and add-ons that keep a critic from being stored


class Actor(Protocol):
    """A trained policy, as functions of a batch of encoded observations.

    `first` has a flag for each observation, true where an episode starts.
    """

    task: Task
    abilities: Abilities
    arrays: Mapping[str, np.ndarray]  # those of the policy's file, and its details under "details/"

    def blank_memory(self, count: int) -> Memory:
        """Zeros for `count` episodes."""

    def act(
        self, obs: Observation, first: np.ndarray, memory: Memory, rng: np.random.Generator | None
    ) -> tuple[Action, Memory]:
        """The actions, and the next memory. With `rng`, it explores as at the end of training."""

    def logits(self, obs: Observation, first: np.ndarray, memory: Memory) -> np.ndarray:
        """The logits of the discrete actions, [observation, option]."""

    def value(self, obs: Observation, first: np.ndarray, memory: Memory) -> np.ndarray:
        """The critic's value of each observation, in the environment's reward units."""
