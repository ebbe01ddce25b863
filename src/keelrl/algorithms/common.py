"""Settings that mean the same in every algorithm, and small helpers that several share."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from keelrl.experience.scaling import network_input
from keelrl.spaces.observations import Observation
from keelrl.spaces.task import Task
from keelrl.store.settings import setting

_SHARED: dict[str, tuple[str, dict[str, float]]] = {
    "lr": ("Adam's learning rate", {"ge": 0}),
    "anneal_lr": ("Lower the learning rate linearly to 0 over the budget", {}),
    "gamma": ("Discount per step", {"ge": 0, "le": 1}),
    "hidden": ("Hidden layer widths; none sizes them to the task", {"ge": 1, "le": 8192}),
    "activation": ("Hidden layers' activation", {}),
    "layer_norm": ("Normalise the critic's hidden layers", {}),
    "batch_size": ("Samples per gradient step", {"ge": 1, "le": 1_000_000}),
    "max_grad_norm": ("Clip the gradient to this norm; none does not clip", {"gt": 0}),
    "n_envs": ("Environments stepped side by side", {"ge": 1, "le": 65_536}),
    "buffer_size": ("Steps that replay keeps", {"ge": 1, "le": 1_000_000_000}),
    "learning_starts": ("Steps before the first update", {"ge": 0, "le": 2_000_000_000}),
    "train_every": ("Steps between rounds of updates", {"ge": 1, "le": 1_000_000}),
    "updates": ("Updates in each round", {"ge": 1, "le": 1_000_000}),
    "n_step": ("Rewards summed before bootstrapping", {"ge": 1, "le": 100}),
    "tau": (
        "How far the target network moves towards the online one; 1 copies",
        {"gt": 0, "le": 1},
    ),
    "target_period": ("Updates between moves of the target network", {"ge": 1, "le": 10**9}),
}


def shared(name: str, default: Any) -> Any:
    doc, limits = _SHARED[name]
    return setting(default, doc, **limits)


def example_input(task: Task) -> Observation:
    """A batch of one in the form that `act` gets, to initialise networks with."""
    blank = task.blank_observation(1)
    images = tuple(jnp.tile(image, task.frames) for image in blank.images)
    stacked = Observation(jnp.tile(blank.features, task.frames), images, blank.mask)
    return network_input(task, None, stacked)


def value_signals(*, q: Array, target: Array, reward_scale: Any) -> dict[str, Array]:
    """In the environment's own reward units."""
    return {
        "q": q.mean() * reward_scale,
        "target": target.mean() * reward_scale,
        "td_error": jnp.abs(target - q).mean() * reward_scale,
    }
