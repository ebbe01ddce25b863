"""Proximal policy optimisation (PPO), with the clipped or the KL-penalised objective.

The steps of the algorithm are functions of its settings, so that RGPO can run them too.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from keelrl.common.settings import SearchSpace, setting
from keelrl.core.algorithms import cloning, on_policy_common, small_budgets
from keelrl.core.algorithms.common import common_setting, hidden_sizes
from keelrl.core.algorithms.interface import Context, Decision, Metrics, Update
from keelrl.core.algorithms.optimizer import Adam, apply_gradients, linear_decay
from keelrl.core.buffers.minibatches import as_segments, shuffled_minibatches
from keelrl.core.buffers.types import Batch, Sequences
from keelrl.core.maths import losses
from keelrl.core.maths.distributions import ActionDistribution
from keelrl.core.maths.returns import without_shared_noise
from keelrl.core.networks.layers import Activation
from keelrl.core.networks.policies import ActorCritic
from keelrl.core.types import PyTree
from keelrl.envs.spaces.actions import Action
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task


@dataclass(frozen=True)
class PPOSettings:
    """The settings of PPO, which RGPO has too."""

    learns_probabilities: ClassVar[bool] = True
    default_steps: ClassVar[int] = 300_000
    network_settings: ClassVar[tuple[str, ...]] = ("hidden", "activation", "recurrent", "memory")
    settings_for_clone: ClassVar[dict[str, object]] = {"initial_std": 0.3}
    search_space: ClassVar[SearchSpace] = on_policy_common.SEARCH_SPACE | {
        "gae_lambda": (0.8, 0.99),
        "clip": (0.1, 0.4),
        "epochs": ["4", "8", "16"],
        "rollout": ["512", "1024", "2048"],
    }

    lr: float = common_setting("lr", 2e-3)
    anneal_lr: bool = common_setting("anneal_lr", True)
    gamma: float = common_setting("gamma", 0.99)
    gae_lambda: float = common_setting("gae_lambda", 0.95)
    n_envs: int = common_setting("n_envs", 16)
    rollout: int = common_setting("rollout", 2048)
    epochs: int = common_setting("epochs", 8)
    batch_size: int = common_setting("batch_size", 256)
    objective: Literal["clip", "kl"] = common_setting("objective", "clip")
    clip: float = common_setting("clip", 0.2)
    kl_target: float = common_setting("kl_target", 0.02)
    kl_penalty: float = common_setting("kl_penalty", 1.0)
    value_coef: float = common_setting("value_coef", 0.5)
    entropy_coef: float = common_setting("entropy_coef", 0.003)
    anneal_entropy: bool = setting(False, "Lower entropy_coef linearly to 0 over the budget")
    max_grad_norm: float | None = common_setting("max_grad_norm", 0.5)
    hidden: tuple[int, ...] | None = common_setting("hidden", None)
    activation: Activation = common_setting("activation", "tanh")
    initial_std: float = common_setting("initial_std", 0.6)
    recurrent: bool = common_setting("recurrent", False)
    memory: int = common_setting("memory", 64)
    segment: int = common_setting("segment", 32)
    episodes_per_seed: int | None = setting(
        None, "Episodes that share a seed, so that their common luck is taken out", ge=2, le=1024
    )
    saturation_cost: float | None = common_setting("saturation_cost", None)


class State(NamedTuple):
    """The weights of the actor and the critic, their optimiser, and the KL penalty's weight β."""

    policy: PyTree
    adam: Adam
    kl_penalty: Array


class Samples(NamedTuple):
    """A rollout, with all that the loss needs. The leading axes are [time, environment]."""

    obs: Observation
    first: Array
    memory: Array | None  # the recurrent state before each step
    action: Action
    old_policy: ActionDistribution
    advantage: Array
    value_target: Array
    weight: Array
    anchor_action: Action | None = None


@dataclass(frozen=True)
class PPO(PPOSettings):
    """Proximal policy optimisation: on-policy, for any action space.

    Schulman, Wolski, Dhariwal, Radford and Klimov (2017), "Proximal Policy Optimization
    Algorithms". Departures:

    - Advantages are standardised over each rollout.
    - The gradient's norm is clipped, and the learning rate falls to 0, by default.
    - The KL penalty's weight β stays between 0.001 and 1,000.
    - With `episodes_per_seed`, the other episodes with a seed are a further baseline.
    - With `recurrent`, a GRU is trained on segments that start from the stored recurrent state.
    """

    def prepare(self, task: Task) -> Self:
        return replace(self, hidden=hidden_sizes(self.hidden, task))

    def settings_for_budget(self, steps: int) -> dict[str, int]:
        return small_budgets.shorter_rollouts(self, steps, rollouts=20)

    def experience(self) -> Sequences:
        return Sequences(steps=self.rollout)

    def blank_carry(self, task: Task, count: int) -> Array | None:
        return blank_memory(self, count)

    def init(self, context: Context) -> State:
        return init(self, context)

    def act(
        self, policy: PyTree, obs: Observation, carry: Array | None, context: Context
    ) -> Decision:
        return act(self, policy, obs, carry, context)

    def action_logits(
        self, policy: PyTree, obs: Observation, carry: Array | None, context: Context
    ) -> Array:
        pi = network(self, context.task).apply_per_step(policy, obs, carry).policy
        return pi.logits(context.task.actions.sizes)

    def state_value(
        self, policy: PyTree, obs: Observation, carry: Array | None, context: Context
    ) -> Array:
        return network(self, context.task).apply_per_step(policy, obs, carry).value

    def cloning_loss(self, policy: PyTree, obs: Observation, action: Action, task: Task) -> Array:
        return on_policy_common.cloning_loss(network(self, task), policy, obs, action)

    def update(self, state: State, batch: Batch, context: Context) -> Update:
        samples, estimate = compute_advantages(self, state, batch, context.task)
        state, metrics = run_epochs(self, state, samples, context)
        return Update(state, estimate.td_error, metrics | estimate.metrics(batch, context))


def network(settings: PPOSettings, task: Task) -> ActorCritic:
    """The policy π and the state value V."""
    return ActorCritic(
        task, settings.hidden or (), settings.activation, settings.memory, settings.initial_std
    )


def blank_memory(settings: PPOSettings, count: int) -> Array | None:
    """The recurrent state at the start of an episode, [count, memory]; None if there is none."""
    return jnp.zeros((count, settings.memory)) if settings.recurrent else None


def init(settings: PPOSettings, context: Context) -> State:
    """The state before the first update."""
    weights, adam = on_policy_common.init_state(
        network(settings, context.task), context, blank_memory(settings, 1)
    )
    return State(weights, adam, jnp.float32(settings.kl_penalty))


def act(
    settings: PPOSettings, policy: PyTree, obs: Observation, carry: Array | None, context: Context
) -> Decision:
    """Choose actions, and keep π and the recurrent state as extras for the update."""
    pi, _, memory = network(settings, context.task).apply_per_step(policy, obs, carry)
    extras = (pi, carry) if context.episode is None else (pi, carry, context.episode)
    return Decision(on_policy_common.select_action(pi, context), carry=memory, extras=extras)


def compute_advantages(
    settings: PPOSettings, state: State, batch: Batch, task: Task
) -> tuple[Samples, on_policy_common.Advantages]:
    """Run GAE on a rollout. Returns the samples to train on, and the unstandardised estimates."""
    old_policy, memory, *episode = batch.extras
    value, next_value = on_policy_common.value_and_next_value(
        network(settings, task), state.policy, batch, memory
    )
    estimate = on_policy_common.estimate_advantages(
        batch, value, next_value, gamma=settings.gamma, lam=settings.gae_lambda
    )
    advantage = estimate.advantage
    if settings.episodes_per_seed:
        advantage = without_shared_noise(advantage, episode[0] // settings.episodes_per_seed)
    samples = Samples(
        obs=batch.obs,
        first=batch.first,
        memory=memory,
        action=batch.action,
        old_policy=old_policy,
        # Over the whole rollout, so that it works with minibatches of any size.
        advantage=losses.standardize_advantages(advantage, batch.weight),
        value_target=estimate.value_target,
        weight=batch.weight,
        anchor_action=batch.anchor_action,
    )
    return samples, estimate


def ppo_loss(
    weights: PyTree,
    settings: PPOSettings,
    samples: Samples,
    beta: Array,
    context: Context,
) -> tuple[Array, Metrics]:
    """−objective + value_coef·(V − target)² − entropy_coef·H, averaged over a minibatch.

    With ρ = π/π_old, the objective is min(ρA, clip(ρ, 1 ± ε)·A), or ρA − β·KL(π_old ‖ π).
    """
    task = context.task
    memory = None if samples.memory is None else samples.memory[0]
    pi, value, _ = network(settings, task).apply(weights, samples.obs, samples.first, memory)
    log_ratio = pi.log_prob(samples.action) - samples.old_policy.log_prob(samples.action)
    ratio = jnp.exp(log_ratio)
    entropy = pi.entropy()
    metrics = {
        "entropy": entropy.mean(),
        "kl": losses.approximate_kl(log_ratio).mean(),
        "clip_fraction": (jnp.abs(ratio - 1) > settings.clip).mean(),
    }
    if settings.objective == "clip":
        objective = losses.clipped_objective(
            ratio=ratio, advantage=samples.advantage, clip=settings.clip
        )
    else:
        kl = samples.old_policy.kl(pi)
        objective = losses.penalised_objective(
            ratio=ratio, advantage=samples.advantage, kl=kl, beta=beta
        )
        metrics["exact_kl"] = losses.weighted_mean(kl, samples.weight)
    value_loss = (value - samples.value_target) ** 2
    entropy_bonus = entropy * linear_decay(
        settings.entropy_coef, context.exploration_progress, settings.anneal_entropy
    )
    metrics["policy_loss"] = losses.weighted_mean(-objective - entropy_bonus, samples.weight)
    metrics["value_loss"] = losses.weighted_mean(value_loss, samples.weight)
    loss = -objective + settings.value_coef * value_loss - entropy_bonus
    if settings.saturation_cost is not None:
        loss = on_policy_common.plus_saturation_cost(loss, pi, task, settings.saturation_cost)
    if samples.anchor_action is not None:
        loss += context.anchor_weight * cloning.distribution_loss(pi, samples.anchor_action)
    return losses.weighted_mean(loss, samples.weight), metrics


def run_epochs(
    settings: PPOSettings, state: State, samples: Samples, context: Context
) -> tuple[State, Metrics]:
    """Minimise the loss for some epochs, then adapt β. Metrics are means over the last epoch."""
    segments = as_segments(samples, settings.segment if settings.recurrent else 1)
    lr = linear_decay(settings.lr, context.progress, settings.anneal_lr)

    def step(state: State, chosen: Array) -> tuple[State, Metrics]:
        minibatch = jax.tree.map(lambda x: x[:, chosen], segments)
        gradient, metrics = jax.grad(ppo_loss, has_aux=True)(
            state.policy, settings, minibatch, state.kl_penalty, context
        )
        weights, adam, norm = apply_gradients(
            state.policy, gradient, state.adam, lr=lr, max_norm=settings.max_grad_norm
        )
        return State(weights, adam, state.kl_penalty), {**metrics, "gradient_norm": norm}

    order = shuffled_minibatches(
        context.key, segments.weight.shape, settings.batch_size, settings.epochs
    )
    state, history = jax.lax.scan(step, state, order)
    steps_per_epoch = len(order) // settings.epochs
    metrics = {name: series[-steps_per_epoch:].mean() for name, series in history.items()}
    if settings.objective == "kl":
        kl = metrics.pop("exact_kl")
        metrics["kl_penalty"] = state.kl_penalty
        beta = losses.adapt_kl_penalty(beta=state.kl_penalty, kl=kl, target=settings.kl_target)
        state = state._replace(kl_penalty=beta)
    return state, metrics
