"""What ICM and RND share: a model whose error, divided by its recent size, is a reward bonus."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from keelrl.common.settings import setting
from keelrl.core.algorithms.interface import Context
from keelrl.core.algorithms.optimizer import TrainState, fit
from keelrl.core.buffers.normalization import ObservationNormalizer
from keelrl.core.buffers.types import Steps
from keelrl.core.types import PyTree

BATCH_SIZE = 64
ERROR_WINDOW = 20_000  # about how many samples the error's recent size is averaged over


class State(NamedTuple):
    """The model, and the statistics that scale its inputs and its errors."""

    model: TrainState
    frozen: PyTree  # weights that are never trained
    inputs: ObservationNormalizer  # separate from the run's, which can be switched off
    mean_square: Array  # of recent errors


@dataclass(frozen=True)
class IntrinsicRewardSettings:
    """The settings of ICM and RND, with RND's defaults."""

    weight: float = setting(0.05, "A typical bonus, in units of the normalised reward", ge=0)
    fade: bool = setting(True, "Lower the bonus linearly to 0 over the budget")
    lr: float = setting(3e-3, "The learning rate of the add-on's networks", ge=0)
    hidden: tuple[int, ...] = setting(
        (64,), "Hidden widths of the add-on's networks", ge=1, le=8192
    )
    features: int = setting(32, "Size of the vector that is predicted", ge=1, le=8192)


def init(weights: PyTree, frozen: PyTree, context: Context) -> State:
    """The state before any training."""
    return State(
        TrainState.of(weights), frozen, ObservationNormalizer.empty(context.task), jnp.zeros(())
    )


def observe(state: State, steps: Steps) -> State:
    """Add new steps to the statistics that normalise the model's inputs."""
    return state._replace(inputs=state.inputs.update(steps.next_obs, steps.real))


def bonus(
    settings: IntrinsicRewardSettings, state: State, steps: Steps, error: Array, context: Context
) -> Array:
    """The error divided by its recent root mean square, or at first by this batch's."""
    mean_square = jnp.where(state.mean_square > 0, state.mean_square, _mean(error**2, steps))
    left = 1 - context.exploration_progress if settings.fade else 1.0
    return settings.weight * left * jnp.minimum(error / jnp.sqrt(mean_square + 1e-30), 10.0)


def train(
    settings: IntrinsicRewardSettings,
    state: State,
    loss: Callable[[PyTree, Steps], Array],
    steps: Steps,
    error: Array,
    context: Context,
) -> State:
    """Train the model on flat steps, and update the error's recent size.

    `loss` gives a value per step. `error` is the model's error on `steps` before this training.
    """

    def mean_loss(weights: PyTree, part: Steps) -> Array:
        return _mean(loss(weights, part), part)

    model, _ = fit(
        mean_loss, state.model, steps, context.key, lr=settings.lr, batch_size=BATCH_SIZE
    )
    new = jnp.where(state.mean_square > 0, min(error.size / ERROR_WINDOW, 1.0), 1.0)
    mean_square = (1 - new) * state.mean_square + new * _mean(error**2, steps)
    return state._replace(model=model, mean_square=mean_square)


def _mean(values: Array, steps: Steps) -> Array:
    """The mean over the steps that did more than reset."""
    if (real := steps.real) is None:
        return values.mean()
    return values.sum(where=real) / jnp.maximum(real.sum(), 1)
