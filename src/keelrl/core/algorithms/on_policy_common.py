"""What the policy-gradient algorithms share: advantages, and the loss of the A2C family."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from keelrl.common.settings import SearchSpace
from keelrl.core.algorithms import cloning
from keelrl.core.algorithms.common import GAMMA_OPTIONS, common_setting, example_input
from keelrl.core.algorithms.interface import Context, Metrics
from keelrl.core.algorithms.optimizer import Adam, apply_gradients, init_adam, linear_decay
from keelrl.core.buffers.types import Batch
from keelrl.core.maths import losses
from keelrl.core.maths.distributions import ActionDistribution
from keelrl.core.maths.returns import gae, td_target
from keelrl.core.networks.layers import Activation
from keelrl.core.networks.policies import ActorCritic
from keelrl.core.types import PyTree, Scalar
from keelrl.envs.spaces.actions import Action
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task

SEARCH_SPACE: SearchSpace = {
    "gamma": GAMMA_OPTIONS,
    "lr": (0.0002, 0.01),
    "entropy_coef": (0.0001, 0.03),
}


@dataclass(frozen=True)
class A2CSettings:
    """The settings of A2C, off-policy A2C and REINFORCE, with A2C's defaults."""

    network_settings: ClassVar[tuple[str, ...]] = ("hidden", "activation")
    settings_for_clone: ClassVar[dict[str, object]] = {"initial_std": 0.3}

    lr: float = common_setting("lr", 2e-3)
    anneal_lr: bool = common_setting("anneal_lr", True)
    gamma: float = common_setting("gamma", 0.99)
    n_envs: int = common_setting("n_envs", 16)
    rollout: int = common_setting("rollout", 256)
    value_coef: float = common_setting("value_coef", 0.5)
    entropy_coef: float = common_setting("entropy_coef", 0.003)
    saturation_cost: float = common_setting("saturation_cost", 0.1)
    max_grad_norm: float | None = common_setting("max_grad_norm", 0.5)
    hidden: tuple[int, ...] | None = common_setting("hidden", None)
    activation: Activation = common_setting("activation", "tanh")
    initial_std: float = common_setting("initial_std", 0.6)


class State(NamedTuple):
    """The state of an algorithm that trains one set of weights."""

    policy: PyTree
    adam: Adam


class Advantages(NamedTuple):
    """A critic's estimates for each step of a rollout, all [time, environment]."""

    value: Array
    td_error: Array
    advantage: Array

    @property
    def value_target(self) -> Array:
        return self.advantage + self.value

    def metrics(self, batch: Batch, context: Context) -> Metrics:
        """The critic's metrics, over the steps that have weight, in the environment's units."""
        counted = (batch.weight > 0) | ~batch.weight.any()  # a mean of nothing would be NaN
        value, target, scale = self.value, self.value_target, context.reward_scale
        return {
            "value": value.mean(where=counted) * scale,
            "target": target.mean(where=counted) * scale,
            "td_error": jnp.abs(self.td_error).mean(where=counted) * scale,
            "explained_variance": losses.explained_variance(
                predicted=value, target=target, where=counted
            ),
        }


def a2c_network(settings: A2CSettings, task: Task) -> ActorCritic:
    """The policy and the state value, without recurrence."""
    return ActorCritic(task, settings.hidden or (), settings.activation, 0, settings.initial_std)


def init_state(network: ActorCritic, context: Context, memory: Array | None = None) -> State:
    """Start from new weights, or from `context.initial_policy`. `memory` is [1, width]."""
    obs = jax.tree.map(lambda x: x[None], example_input(context.task))
    weights = network.init(context.key, obs, jnp.ones((1, 1), bool), memory)
    weights = context.initial_policy or weights
    return State(weights, init_adam(weights))


def select_action(pi: ActionDistribution, context: Context) -> Action:
    """Sample an action, or take the most likely one if the context is deterministic."""
    return pi.mode() if context.deterministic else pi.sample(context.key)


def cloning_loss(network: ActorCritic, weights: PyTree, obs: Observation, action: Action) -> Array:
    """Each sample's loss for taking another action than `action`, without recurrent state."""
    return cloning.distribution_loss(network.apply_per_step(weights, obs, None).policy, action)


def value_and_next_value(
    network: ActorCritic, weights: PyTree, batch: Batch, memory: Array | None = None
) -> tuple[Array, Array]:
    """V(s) and V(s′), both [time, environment]."""
    _, value, next_memory = network.apply_per_step(weights, batch.obs, memory)
    return value, network.apply_per_step(weights, batch.next_obs, next_memory).value


def td_errors(batch: Batch, value: Array, next_value: Array) -> Array:
    """δ = r + γ(1 − terminated)·V(s′) − V(s)."""
    return -value + td_target(
        reward=batch.reward,
        discount=batch.discount,
        terminated=batch.terminated,
        next_value=next_value,
    )


def estimate_advantages(
    batch: Batch, value: Array, next_value: Array, *, gamma: Scalar, lam: Scalar
) -> Advantages:
    """Generalised advantage estimation over a rollout."""
    td_error = td_errors(batch, value, next_value)
    ended = batch.terminated | batch.truncated
    return Advantages(value, td_error, gae(td_error=td_error, ended=ended, gamma=gamma, lam=lam))


def policy_gradient_loss(
    pi: ActionDistribution,
    action: Action,
    advantage: Array,
    task: Task,
    *,
    entropy_coef: Scalar,
    saturation_cost: Scalar,
) -> Array:
    """−A·log π − entropy_coef·H per sample, plus a cost on a mean beyond the actions' bounds."""
    loss = -advantage * pi.log_prob(action) - entropy_coef * pi.entropy()
    return plus_saturation_cost(loss, pi, task, saturation_cost)


def plus_saturation_cost(
    loss: Array, pi: ActionDistribution, task: Task, saturation_cost: Scalar
) -> Array:
    """Add to each sample's loss a cost on a mean that lies beyond the actions' bounds."""
    if not (pi.continuous and task.actions.bounded):
        return loss
    # Beyond a bound, all actions are clipped to the same value, so no reward brings the mean back.
    beyond = jnp.maximum(jnp.abs(pi.continuous.mean) - 1, 0.0)
    return loss + saturation_cost * (beyond**2).sum(-1)


def a2c_step(
    settings: A2CSettings,
    state: State,
    batch: Batch,
    context: Context,
    *,
    advantage: Array,
    value_target: Array,
) -> tuple[State, Metrics]:
    """Take one gradient step on the policy-gradient loss plus value_coef·(V − target)²."""

    def loss(weights: PyTree) -> tuple[Array, Metrics]:
        pi, value, _ = a2c_network(settings, context.task).apply_per_step(weights, batch.obs, None)
        policy_loss = policy_gradient_loss(
            pi,
            batch.action,
            advantage,
            context.task,
            entropy_coef=settings.entropy_coef,
            saturation_cost=settings.saturation_cost,
        )
        value_loss = (value - value_target) ** 2
        total = policy_loss + settings.value_coef * value_loss
        total = cloning.plus_anchor_term(
            total, partial(cloning.distribution_loss, pi), batch, context
        )
        return losses.weighted_mean(total, batch.weight), {
            "entropy": pi.entropy().mean(),
            "policy_loss": losses.weighted_mean(policy_loss, batch.weight),
            "value_loss": losses.weighted_mean(value_loss, batch.weight),
        }

    gradient, metrics = jax.grad(loss, has_aux=True)(state.policy)
    lr = linear_decay(settings.lr, context.progress, settings.anneal_lr)
    weights, adam, norm = apply_gradients(
        state.policy, gradient, state.adam, lr=lr, max_norm=settings.max_grad_norm
    )
    return State(weights, adam), metrics | {"gradient_norm": norm}
