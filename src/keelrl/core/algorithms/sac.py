"""Soft actor-critic (SAC)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from keelrl.common.settings import SearchSpace, setting
from keelrl.core.algorithms import cloning, small_budgets
from keelrl.core.algorithms.common import (
    OFF_POLICY_SEARCH_SPACE,
    common_setting,
    example_input,
    hidden_sizes,
    require_bounded_actions,
    value_metrics,
)
from keelrl.core.algorithms.held_noise import normal_like, uniform_like, with_held_keys
from keelrl.core.algorithms.interface import Context, Decision, Update
from keelrl.core.algorithms.optimizer import (
    Adam,
    GradientStep,
    apply_gradients,
    init_adam,
    linear_decay,
)
from keelrl.core.buffers.minibatches import scan_parts
from keelrl.core.buffers.types import Batch, Transitions
from keelrl.core.maths import losses, values
from keelrl.core.maths.distributions import SquashedGaussian
from keelrl.core.maths.returns import td_target
from keelrl.core.networks.critics import CriticEnsemble
from keelrl.core.networks.layers import Activation
from keelrl.core.networks.policies import SquashedActor
from keelrl.core.types import Key, PyTree
from keelrl.envs.spaces.actions import Action
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task

CLONE_LOG_STD = -1.6  # a standard deviation of 0.2, before tanh


class State(NamedTuple):
    """The actor, the critics and their targets, the log of the temperature, and optimisers."""

    policy: PyTree
    critics: PyTree
    targets: PyTree
    log_alpha: Array
    actor_adam: Adam
    critic_adam: Adam
    alpha_adam: Adam


@dataclass(frozen=True)
class SAC:
    """Soft actor-critic: off-policy, for bounded continuous actions.

    Haarnoja et al. (2018), "Soft Actor-Critic Algorithms and Applications". Departures:

    - The default target entropy is −0.5 per action dimension, not −1.
    - The critics use layer normalisation and 3-step returns by default. Those returns have no
      off-policy correction, and count the entropy at their last state only.
    - By default, there is one update for every two environment steps, not one for each.
    - The number of critics, how they are combined, and the entropy in their target are settings.
    """

    default_steps: ClassVar[int] = 100_000
    network_settings: ClassVar[tuple[str, ...]] = ("hidden", "activation", "layer_norm")
    search_space: ClassVar[SearchSpace] = OFF_POLICY_SEARCH_SPACE | {
        "tau": (0.005, 0.1),
        "alpha": (0.01, 1.0),
    }
    settings_for_init: ClassVar[dict[str, object]] = {"random_steps": 0}
    settings_for_clone: ClassVar[dict[str, object]] = {"alpha": 0.01}

    lr: float = common_setting("lr", 2e-3)
    anneal_lr: bool = common_setting("anneal_lr", False)
    gamma: float = common_setting("gamma", 0.99)
    critics: int = common_setting("critics", 2)
    backup: Literal["min", "mean"] = setting("min", "How the critics' values are combined")
    critic_updates: int = common_setting("critic_updates", 1)
    alpha: float = setting(0.1, "The temperature, or its initial value if it is learned", gt=0)
    learn_alpha: bool = setting(True, "Adapt the temperature to reach the target entropy")
    target_entropy: float | None = setting(
        None, "The entropy that the temperature aims at; none is −0.5 per action dimension"
    )
    entropy_backup: bool = setting(True, "Count future entropy in the critics' target")
    n_step: int = common_setting("n_step", 3)
    tau: float = common_setting("tau", 0.02)
    target_period: int = common_setting("target_period", 1)
    n_envs: int = common_setting("n_envs", 4)
    train_every: int = common_setting("train_every", 8)
    updates: int = common_setting("updates", 4)
    batch_size: int = common_setting("batch_size", 128)
    buffer_size: int = common_setting("buffer_size", 1_000_000)
    noise_steps: int = common_setting("noise_steps", 1)
    random_steps: int = common_setting("random_steps", 1000)
    learning_starts: int = common_setting("learning_starts", 500)
    max_grad_norm: float | None = common_setting("max_grad_norm", None)
    hidden: tuple[int, ...] | None = common_setting("hidden", None)
    activation: Activation = common_setting("activation", "relu")
    layer_norm: bool = common_setting("layer_norm", True)

    def prepare(self, task: Task) -> Self:
        require_bounded_actions("sac", task)
        default = -task.actions.n_continuous / 2
        entropy = default if self.target_entropy is None else self.target_entropy
        hidden = hidden_sizes(self.hidden, task)
        return replace(self, hidden=hidden, target_entropy=entropy * 1.0)

    def settings_for_budget(self, steps: int) -> dict[str, int]:
        return small_budgets.shorter_warm_up(self, steps)

    def experience(self) -> Transitions:
        return Transitions(
            steps=self.train_every,
            updates=self.updates,
            batch_size=self.batch_size * self.critic_updates,
            capacity=self.buffer_size,
            starts=self.learning_starts,
            n_step=self.n_step,
        )

    def actor(self, task: Task) -> SquashedActor:
        return SquashedActor(task, self.hidden or (), self.activation)

    def critic(self, task: Task) -> CriticEnsemble:
        return CriticEnsemble(
            task, self.hidden or (), self.activation, self.layer_norm, self.critics
        )

    def init(self, context: Context) -> State:
        task = context.task
        actor_key, critic_key = jax.random.split(context.key)
        obs, action = example_input(task), task.actions.blank(1).continuous
        actor = context.initial_policy or self.actor(task).init(actor_key, obs)
        critics = self.critic(task).init(critic_key, obs, action)
        log_alpha = jnp.log(jnp.float32(self.alpha))
        return State(
            policy=actor,
            critics=critics,
            targets=critics,
            log_alpha=log_alpha,
            actor_adam=init_adam(actor),
            critic_adam=init_adam(critics),
            alpha_adam=init_adam(log_alpha),
        )

    def act(self, policy: PyTree, obs: Observation, carry: None, context: Context) -> Decision:
        pi = self.actor(context.task).apply(policy, obs)
        if context.deterministic:
            return Decision(Action(continuous=pi.mode()))
        sampled, _ = pi.from_noise(with_held_keys(normal_like, self.noise_steps, context, pi.mean))
        uniform = with_held_keys(uniform_like, self.noise_steps, context, sampled)
        warming_up = context.step < self.random_steps
        return Decision(Action(continuous=jnp.where(warming_up, uniform, sampled)))

    def value_weights(self, state: State) -> PyTree:
        return {"actor": state.policy, "critics": state.critics}

    def state_value(
        self, weights: PyTree, obs: Observation, carry: None, context: Context
    ) -> Array:
        """The critics' mean Q(s, a) of the deterministic action."""
        action = self.actor(context.task).apply(weights["actor"], obs).mode()
        return self.critic(context.task).apply(weights["critics"], obs, action).mean(0)

    @property
    def value_caveat(self) -> str | None:
        if not self.entropy_backup:
            return None
        return (
            "SAC's value also counts the entropy bonus of the steps to come, which is the column "
            "entropy_bonus of metrics.csv. For rewards alone, train with entropy_backup=false."
        )

    def cloning_loss(self, policy: PyTree, obs: Observation, action: Action, task: Task) -> Array:
        return _cloning_loss(self.actor(task).apply(policy, obs), action)

    def target(self, state: State, batch: Batch, context: Context) -> Array:
        """r + γ(1 − terminated)·(Q′(s′, a′) − α·log π(a′|s′)), which all critics share."""
        pi = self.actor(context.task).apply(state.policy, batch.next_obs)
        action, log_prob = pi.sample_with_log_prob(context.key)
        q = self.critic(context.task).apply(state.targets, batch.next_obs, action)
        value = values.combine_critics(q, self.backup)
        if self.entropy_backup:
            value -= jnp.exp(state.log_alpha) * log_prob
        return td_target(
            reward=batch.reward,
            discount=batch.discount,
            terminated=batch.terminated,
            next_value=value,
        )

    def update_critics(self, state: State, batch: Batch, context: Context) -> Update:
        """Each critic minimises ½(Q(s, a) − target)²."""
        target = self.target(state, batch, context)

        def loss(critics: PyTree) -> tuple[Array, Array]:
            q = self.critic(context.task).apply(critics, batch.obs, batch.action.continuous)
            return losses.weighted_mean(losses.squared(target - q).sum(0), batch.weight), q

        (critic_loss, q), gradient = jax.value_and_grad(loss, has_aux=True)(state.critics)
        critics, adam, norm = self.gradient_step(
            state.critics, gradient, state.critic_adam, context
        )
        metrics = value_metrics(q=q, target=target, reward_scale=context.reward_scale)
        metrics |= {"gradient_norm": norm, "critic_loss": critic_loss}
        state = state._replace(critics=critics, critic_adam=adam)
        return Update(state, jnp.abs(target - q).mean(0), metrics)

    def update_actor(self, state: State, batch: Batch, context: Context) -> Update:
        """The actor minimises α·log π − Q, and then α moves the entropy towards its target."""
        alpha = jnp.exp(state.log_alpha)

        def loss(actor: PyTree) -> tuple[Array, Array]:
            pi = self.actor(context.task).apply(actor, batch.obs)
            action, log_prob = pi.sample_with_log_prob(context.key)
            q = self.critic(context.task).apply(state.critics, batch.obs, action)
            per_sample = alpha * log_prob - values.combine_critics(q, self.backup)
            per_sample = cloning.plus_anchor_term(
                per_sample, partial(_cloning_loss, pi), batch, context
            )
            return losses.weighted_mean(per_sample, batch.weight), log_prob

        (actor_loss, log_prob), gradient = jax.value_and_grad(loss, has_aux=True)(state.policy)
        actor, adam, norm = self.gradient_step(state.policy, gradient, state.actor_adam, context)
        state = state._replace(policy=actor, actor_adam=adam)
        metrics = {"entropy": -log_prob.mean(), "temperature": alpha, "actor_gradient_norm": norm}
        if self.entropy_backup:  # what entropy adds to each step's reward, and so to Q
            metrics["entropy_bonus"] = alpha * metrics["entropy"] * context.reward_scale
        metrics["actor_loss"] = actor_loss

        def alpha_loss(log_alpha: Array) -> Array:
            assert self.target_entropy is not None
            per_sample = losses.temperature_loss(
                log_alpha=log_alpha, log_prob=log_prob, target_entropy=self.target_entropy
            )
            return losses.weighted_mean(per_sample, batch.weight)

        if self.learn_alpha:
            metrics["temperature_loss"], gradient = jax.value_and_grad(alpha_loss)(state.log_alpha)
            log_alpha, adam, _ = self.gradient_step(
                state.log_alpha, gradient, state.alpha_adam, context
            )
            state = state._replace(log_alpha=log_alpha, alpha_adam=adam)
        return Update(state, None, metrics)

    def update(self, state: State, batch: Batch, context: Context) -> Update:
        critic_key, actor_key = jax.random.split(context.key)

        def critic_step(state: State, part: Batch, key: Key) -> tuple[State, PyTree]:
            step = self.update_critics(state, part, replace(context, key=key))
            return step.state, (step.error, step.signals)

        state, (error, metrics), last_part = scan_parts(
            critic_step, state, batch, critic_key, self.critic_updates
        )
        actor_update = self.update_actor(state, last_part, replace(context, key=actor_key))
        targets = values.periodic_target_update(
            target=state.targets,
            online=state.critics,
            tau=self.tau,
            period=self.target_period,
            update=context.update,
        )
        metrics = {name: value.mean() for name, value in metrics.items()} | dict(
            actor_update.signals
        )
        return Update(actor_update.state._replace(targets=targets), error.ravel(), metrics)

    def gradient_step(
        self, weights: PyTree, gradient: PyTree, adam: Adam, context: Context
    ) -> GradientStep:
        lr = linear_decay(self.lr, context.progress, self.anneal_lr)
        return apply_gradients(weights, gradient, adam, lr=lr, max_norm=self.max_grad_norm)


def _cloning_loss(pi: SquashedGaussian, action: Action) -> Array:
    """Brings the mode to `action`, and keeps a little noise around it."""
    noise_loss = losses.squared(pi.log_std - CLONE_LOG_STD).sum(-1)
    return cloning.squashed_loss(pi.mean, action.continuous) + noise_loss
