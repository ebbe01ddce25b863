"""Trust region policy optimisation (TRPO)."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from keelrl.common.settings import SearchSpace, setting
from keelrl.core.algorithms import cloning, on_policy_common, small_budgets
from keelrl.core.algorithms.common import GAMMA_OPTIONS, common_setting, example_input, hidden_sizes
from keelrl.core.algorithms.interface import Context, Decision, Update
from keelrl.core.algorithms.optimizer import TrainState, fit, linear_decay
from keelrl.core.buffers.minibatches import flattened
from keelrl.core.buffers.types import Batch, Sequences
from keelrl.core.maths import losses
from keelrl.core.maths.trust_region import line_search, natural_step
from keelrl.core.networks.critics import ValueNetwork
from keelrl.core.networks.layers import Activation
from keelrl.core.networks.policies import Actor
from keelrl.core.types import PyTree
from keelrl.envs.spaces.actions import Action
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task


class State(NamedTuple):
    """The actor's weights, which need no optimiser, and the critic."""

    policy: PyTree
    critic: TrainState


@dataclass(frozen=True)
class TRPO:
    """Trust region policy optimisation: steps of bounded KL, for any action space.

    Schulman, Levine, Moritz, Jordan and Abbeel (2015), "Trust Region Policy Optimization".
    Departures:

    - Advantages are GAE's (Schulman et al., 2016) and are standardised. Adam fits their critic.
    - The Fisher matrix is damped, and is computed on the whole rollout and not on a subsample.
    - `entropy_coef` can add an entropy bonus to the objective.
    """

    learns_probabilities: ClassVar[bool] = True
    default_steps: ClassVar[int] = 300_000
    network_settings: ClassVar[tuple[str, ...]] = ("hidden", "activation")
    settings_for_clone: ClassVar[dict[str, object]] = {"initial_std": 0.3}
    search_space: ClassVar[SearchSpace] = {
        "gamma": GAMMA_OPTIONS,
        "kl_target": (0.002, 0.05),
        "gae_lambda": (0.8, 0.99),
        "lr": (0.0003, 0.01),
    }

    kl_target: float = setting(0.01, "The most KL that one update may cause", gt=0)
    damping: float = setting(0.1, "Added to the Fisher matrix's diagonal", gt=0)
    cg_iterations: int = setting(10, "Conjugate-gradient steps", ge=1, le=1000)
    backtracks: int = setting(10, "Step sizes that the line search tries", ge=1, le=100)
    lr: float = setting(2e-3, "The critic's learning rate", ge=0)
    anneal_lr: bool = common_setting("anneal_lr", True)
    gamma: float = common_setting("gamma", 0.99)
    gae_lambda: float = common_setting("gae_lambda", 0.95)
    n_envs: int = common_setting("n_envs", 16)
    rollout: int = common_setting("rollout", 2048)
    epochs: int = setting(8, "The critic's passes over each rollout", ge=1, le=1000)
    batch_size: int = common_setting("batch_size", 256)
    entropy_coef: float = common_setting("entropy_coef", 0.0)
    max_grad_norm: float | None = common_setting("max_grad_norm", 0.5)
    hidden: tuple[int, ...] | None = common_setting("hidden", None)
    activation: Activation = common_setting("activation", "tanh")
    initial_std: float = common_setting("initial_std", 0.6)

    def prepare(self, task: Task) -> Self:
        return replace(self, hidden=hidden_sizes(self.hidden, task))

    def settings_for_budget(self, steps: int) -> dict[str, int]:
        return small_budgets.shorter_rollouts(self, steps, rollouts=20)

    def experience(self) -> Sequences:
        return Sequences(steps=self.rollout)

    def actor(self, task: Task) -> Actor:
        return Actor(task, self.hidden or (), self.activation, self.initial_std)

    def critic(self, task: Task) -> ValueNetwork:
        return ValueNetwork(task, self.hidden or (), self.activation)

    def init(self, context: Context) -> State:
        task = context.task
        actor_key, critic_key = jax.random.split(context.key)
        obs = example_input(task)
        actor = context.initial_policy or self.actor(task).init(actor_key, obs)
        return State(actor, TrainState.of(self.critic(task).init(critic_key, obs)))

    def act(self, policy: PyTree, obs: Observation, carry: None, context: Context) -> Decision:
        pi = self.actor(context.task).apply(policy, obs)
        return Decision(on_policy_common.select_action(pi, context))

    def action_logits(
        self, policy: PyTree, obs: Observation, carry: None, context: Context
    ) -> Array:
        return self.actor(context.task).apply(policy, obs).logits(context.task.actions.sizes)

    def value_weights(self, state: State) -> PyTree:
        return state.critic.weights

    def state_value(self, critic: PyTree, obs: Observation, carry: None, context: Context) -> Array:
        return self.critic(context.task).apply(critic, obs)

    def update_actor(self, policy: PyTree, batch: Batch, advantage: Array, task: Task) -> Update:
        """Maximise mean(ρA) over flat samples, subject to mean KL(π_old ‖ π) ≤ kl_target."""
        start, unflatten = ravel_pytree(policy)
        old = self.actor(task).apply(policy, batch.obs)

        def objective(weights: Array) -> Array:
            pi = self.actor(task).apply(unflatten(weights), batch.obs)
            ratio = jnp.exp(pi.log_prob(batch.action) - old.log_prob(batch.action))
            per_sample = ratio * advantage + self.entropy_coef * pi.entropy()
            return losses.weighted_mean(per_sample, batch.weight)

        def kl(weights: Array) -> Array:
            pi = self.actor(task).apply(unflatten(weights), batch.obs)
            return losses.weighted_mean(old.kl(pi), batch.weight)

        gradient = jax.grad(objective)(start)
        step = natural_step(
            at=start,
            gradient=gradient,
            kl=kl,
            limit=self.kl_target,
            damping=self.damping,
            iterations=self.cg_iterations,
        )
        share = line_search(
            at=start, step=step, gain=objective, kl=kl, limit=self.kl_target, tries=self.backtracks
        )
        moved = jnp.where(share > 0, start + share * step, start)
        metrics = {
            "kl": kl(moved),
            "step_share": share,
            "entropy": old.entropy().mean(),
            "gradient_norm": jnp.linalg.norm(gradient),
            # After the step: before it, ρ = 1 and the standardised advantages average to 0.
            "policy_loss": -objective(moved),
        }
        return Update(unflatten(moved), None, metrics)

    def cloning_loss(self, policy: PyTree, obs: Observation, action: Action, task: Task) -> Array:
        return cloning.distribution_loss(self.actor(task).apply(policy, obs), action)

    def update(self, state: State, batch: Batch, context: Context) -> Update:
        critic = self.critic(context.task)
        value = critic.apply(state.critic.weights, batch.obs)
        next_value = critic.apply(state.critic.weights, batch.next_obs)
        estimate = on_policy_common.estimate_advantages(
            batch, value, next_value, gamma=self.gamma, lam=self.gae_lambda
        )
        advantage = losses.standardize_advantages(estimate.advantage, batch.weight)
        actor_update = self.update_actor(
            state.policy, flattened(batch), flattened(advantage), context.task
        )

        def loss(weights: PyTree, samples: tuple[Observation, Array, Array]) -> Array:
            obs, target, weight = samples
            return losses.weighted_mean((critic.apply(weights, obs) - target) ** 2, weight)

        fitted, value_loss = fit(
            loss,
            state.critic,
            flattened((batch.obs, estimate.value_target, batch.weight)),
            context.key,
            lr=linear_decay(self.lr, context.progress, self.anneal_lr),
            batch_size=self.batch_size,
            epochs=self.epochs,
            max_norm=self.max_grad_norm,
        )
        metrics = {**actor_update.signals, "value_loss": value_loss}
        metrics |= estimate.metrics(batch, context)
        return Update(State(actor_update.state, fitted), estimate.td_error, metrics)
