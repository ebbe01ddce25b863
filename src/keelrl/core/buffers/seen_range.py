"""The range of the observations that a policy was trained on."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from keelrl.envs.spaces.measures import measures, option_indices
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task


class SeenRange(NamedTuple):
    """The lowest and the highest of each of `measures` so far, and the categories that occurred."""

    extremes: Array | np.ndarray  # [2, measure]: the highest of −x, and of x
    categories: Array | np.ndarray  # one flag per option, as in the one-hot features

    @classmethod
    def empty(cls, task: Task) -> "SeenRange":
        codec = task.observations
        channels = sum(image.shape[-1] for image in task.blank_observation(1).images)
        extremes = np.full((2, codec.n_numbers + channels), -np.inf, np.float32)
        return cls(extremes, np.zeros(sum(codec.category_sizes), bool))

    @classmethod
    def of_rows(cls, task: Task, features: np.ndarray) -> "SeenRange":
        """The range of a log's encoded observations, [row, feature]. It compiles nothing."""
        numbers = features[:, : task.observations.n_numbers]
        categories = np.zeros(sum(task.observations.category_sizes), bool)
        categories[option_indices(task, features)] = True
        return cls(np.stack([-numbers.min(0), numbers.max(0)]), categories)

    def update(self, task: Task, obs: Observation, where: Array | None = None) -> "SeenRange":
        """Widen the range by single frames, or by those that `where` flags on the leading axes."""
        values = measures(task, obs)
        signed = jnp.stack([-values, values], -2)
        signed = signed if where is None else jnp.where(where[..., None, None], signed, -jnp.inf)
        highest = signed.max(tuple(range(values.ndim - 1)))
        categories = self.categories
        if task.observations.category_sizes:
            occurred = jnp.asarray(categories).at[option_indices(task, obs.features)]
            categories = occurred.set(True) if where is None else occurred.max(where[..., None])
        return SeenRange(jnp.maximum(self.extremes, highest), categories)
