"""The quantities of an encoded observation whose range training records, in NumPy or JAX."""

from typing import Any

import numpy as np

from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task


def measures(task: Task, obs: Observation) -> Any:
    """Each numeric feature, and then the mean of each image channel, as [..., measure]."""
    numbers = obs.features[..., : task.observations.n_numbers]
    means = [image.mean((-3, -2), np.float32) for image in obs.images]
    return numbers.__array_namespace__().concatenate([numbers, *means], -1)


def option_indices(task: Task, features: Any) -> Any:
    """Where each categorical feature's value lies among the options of all of them."""
    codec = task.observations
    chosen = features[..., codec.n_numbers :][..., : len(codec.category_sizes)].astype(np.int32)
    return chosen + np.cumsum([0, *codec.category_sizes], dtype=np.int32)[: chosen.shape[-1]]
