"""RGPO's rejection gate as a filter for a log: it learns to leave out the poor decisions.

IQL trains the gate on its own advantages. BC and CQL train IQL's value networks for it.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from keelrl.common.settings import setting
from keelrl.core.algorithms import rejection_gate
from keelrl.core.algorithms.common import common_setting
from keelrl.core.algorithms.implicit_values import ImplicitValues
from keelrl.core.algorithms.interface import Context, Metrics
from keelrl.core.algorithms.optimizer import TrainState, linear_decay
from keelrl.core.algorithms.rejection_gate import Gate, GateInputs
from keelrl.core.buffers.types import Batch
from keelrl.core.maths import losses, values
from keelrl.core.networks.critics import ActionValues, ValueNetwork
from keelrl.core.networks.encoder import action_vector
from keelrl.core.types import PyTree
from keelrl.envs.spaces.task import Task

# IQL's defaults, for the value networks that only serve a gate.
CRITICS, EXPECTILE, LR, TAU = 2, 0.7, 2e-3, 0.02


class GateWithValues(NamedTuple):
    """A gate, and the value networks whose advantages it learns from."""

    gate: TrainState
    values: TrainState
    critic_targets: PyTree


@dataclass(frozen=True, kw_only=True)
class LogGateSettings:
    """The gate's settings in BC, CQL and IQL."""

    gate: Literal["none", "learned"] = setting("none", "Weight what is imitated by RGPO's 1 − g")
    rejection_cost: float = common_setting("rejection_cost", 0.05)
    gate_penalty: float = common_setting("gate_penalty", 0.01)
    gate_softness: float = common_setting("gate_softness", 0.03)
    gate_bias: float = common_setting("gate_bias", 0.5)
    gate_lr: float = common_setting("gate_lr", 1e-3)
    gate_hidden: tuple[int, ...] = common_setting("gate_hidden", (32, 32))


def make_gate(settings: LogGateSettings, batch_size: int = 1) -> Gate:
    return Gate(
        hidden=settings.gate_hidden,
        bias=settings.gate_bias,
        penalty=settings.gate_penalty,
        softness=settings.gate_softness,
        lr=settings.gate_lr,
        epochs=1,
        batch_size=batch_size,
    )


def train_gate(
    settings: LogGateSettings, model: TrainState, batch: Batch, score: Array, context: Context
) -> tuple[TrainState, Array, Metrics]:
    """Take one step on the batch, whose standardised advantages are `score`.

    Returns the gate, each sample's 1 − g, and metrics.
    """
    gate = make_gate(settings, len(score))
    action = action_vector(context.task.actions, batch.action)
    samples = GateInputs(batch.obs, action, score, batch.weight)
    model = gate.train(model, samples, jnp.float32(settings.rejection_cost), context)
    g = gate.rejection(model.weights, samples, context.task)
    return model, 1 - g, rejection_gate.gate_metrics(g, score, score)


def init_gate_with_values(
    settings: LogGateSettings, hidden: tuple[int, ...], context: Context
) -> GateWithValues | None:
    if settings.gate == "none":
        return None
    gate_key, *value_keys = jax.random.split(jax.random.fold_in(context.key, 2**30), 3)
    weights = _value_networks(context.task, hidden).init(*value_keys)
    gate = make_gate(settings).init(context.task, gate_key)
    return GateWithValues(gate, TrainState.of(weights), weights["critics"])


def train_gate_with_values(
    settings: LogGateSettings,
    state: GateWithValues | None,
    hidden: tuple[int, ...],
    batch: Batch,
    context: Context,
) -> tuple[GateWithValues | None, Array, Metrics]:
    """As `train_gate`, with a step for the value networks too. Without a gate, all is kept."""
    if not state:
        return None, jnp.ones_like(batch.weight), {}
    networks = _value_networks(context.task, hidden)
    estimates = networks.estimate(state.values.weights, state.critic_targets, batch)
    score = losses.standardize_advantages(estimates.advantage, batch.weight)
    gate, kept, metrics = train_gate(settings, state.gate, batch, score, context)

    def loss(weights: PyTree) -> Array:
        terms = networks.losses(weights, estimates, batch)
        return losses.weighted_mean(terms.critic + terms.value, batch.weight)

    gradient = jax.grad(loss)(state.values.weights)
    fitted, _ = state.values.step(gradient, lr=linear_decay(LR, context.progress, True))
    online = fitted.weights["critics"]
    targets = values.polyak(target=state.critic_targets, online=online, tau=TAU)
    return GateWithValues(gate, fitted, targets), kept, metrics


def _value_networks(task: Task, hidden: tuple[int, ...]) -> ImplicitValues:
    critics = ActionValues(task, hidden, "relu", False, CRITICS)
    return ImplicitValues(critics, ValueNetwork(task, hidden, "relu"), EXPECTILE)
