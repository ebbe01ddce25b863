"""Implicit Q-learning (IQL), for learning from a log."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from keelrl.common.settings import setting
from keelrl.core.algorithms import log_gate, offline_common, on_policy_common
from keelrl.core.algorithms.common import common_setting, example_input, hidden_sizes, value_metrics
from keelrl.core.algorithms.implicit_values import ImplicitValues
from keelrl.core.algorithms.interface import Context, Decision, Metrics, Update
from keelrl.core.algorithms.log_gate import LogGateSettings
from keelrl.core.algorithms.optimizer import TrainState, linear_decay
from keelrl.core.buffers.types import Batch, Transitions
from keelrl.core.maths import losses, values
from keelrl.core.maths.distributions import ActionDistribution
from keelrl.core.networks.critics import ActionValues, ValueNetwork
from keelrl.core.networks.layers import Activation
from keelrl.core.networks.policies import Actor
from keelrl.core.types import PyTree
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task


class State(NamedTuple):
    """The three networks with one optimiser, the critics' targets, and the optional gate."""

    networks: TrainState  # "actor", "critics" and "value"
    critic_targets: PyTree
    gate: TrainState | None

    @property
    def policy(self) -> PyTree:
        """The weights that are saved: the critics too, so that fine-tuning can use them."""
        return self.networks.weights | ({"gate": self.gate.weights} if self.gate else {})


@dataclass(frozen=True)
class IQL(LogGateSettings):
    """Implicit Q-learning: copies the log's better decisions, and values no action outside it.

    Kostrikov, Nair and Levine (2022), "Offline Reinforcement Learning with Implicit Q-Learning".
    Departures:

    - The advantage in the actor's weights is standardised in each batch, by default.
    - With `episode_beta`, those weights are also larger in episodes with a high return.
    - The actor, the critics and V all take their step at once, from the same earlier weights.
    - `gate=learned` adds RGPO's rejection gate.
    """

    default_steps: ClassVar[int] = 20_000
    network_settings: ClassVar[tuple[str, ...]] = (
        "hidden",
        "activation",
        "layer_norm",
        "critics",
        "gate",
        "gate_hidden",
        "gamma",
        "reward_unit",
    )

    lr: float = common_setting("lr", 2e-3)
    anneal_lr: bool = common_setting("anneal_lr", True)
    gamma: float = common_setting("gamma", 0.99)
    expectile: float = setting(0.7, "V's level among the log's Qs; 0.5 is their mean", gt=0, lt=1)
    beta: float = setting(2.0, "Rows are copied with weight exp(βA); 0 is cloning", ge=0)
    episode_beta: float = common_setting("episode_beta", 1.0)
    max_weight: float = setting(100.0, "The largest that exp(βA) may be", ge=1)
    normalize_advantages: bool = setting(True, "Standardise A in each batch")
    critics: int = common_setting("critics", 2)
    tau: float = common_setting("tau", 0.02)
    batch_size: int = common_setting("batch_size", 256)
    hidden: tuple[int, ...] | None = common_setting("hidden", None)
    activation: Activation = common_setting("activation", "relu")
    layer_norm: bool = common_setting("layer_norm", False)
    n_envs: int = common_setting("n_envs", 4)
    learning_starts: int = common_setting("learning_starts", 2000)

    def prepare(self, task: Task) -> Self:
        return replace(self, hidden=hidden_sizes(self.hidden, task))

    def experience(self) -> Transitions:
        return offline_common.replay_request(self.batch_size, self.learning_starts)

    def actor(self, task: Task) -> Actor:
        return Actor(task, self.hidden or (), self.activation, 0.6)

    def critic(self, task: Task) -> ActionValues:
        return ActionValues(task, self.hidden or (), self.activation, self.layer_norm, self.critics)

    def value_networks(self, task: Task) -> ImplicitValues:
        value = ValueNetwork(task, self.hidden or (), self.activation)
        return ImplicitValues(self.critic(task), value, self.expectile)

    def init(self, context: Context) -> State:
        task = context.task
        actor_key, critic_key, value_key, gate_key = jax.random.split(context.key, 4)
        obs = example_input(task)
        weights = dict(context.initial_policy or {}) or {
            "actor": self.actor(task).init(actor_key, obs),
            **self.value_networks(task).init(critic_key, value_key),
        }
        gate = TrainState.of(weights.pop("gate")) if "gate" in weights else None
        if self.gate == "learned" and not gate:
            gate = log_gate.make_gate(self).init(task, gate_key)
        return State(TrainState.of(weights), weights["critics"], gate)

    def act(self, policy: PyTree, obs: Observation, carry: None, context: Context) -> Decision:
        pi = self.actor(context.task).apply(policy["actor"], obs)
        return Decision(on_policy_common.select_action(pi, context))

    def action_logits(
        self, policy: PyTree, obs: Observation, carry: None, context: Context
    ) -> Array:
        return (
            self.actor(context.task).apply(policy["actor"], obs).logits(context.task.actions.sizes)
        )

    def state_value(self, policy: PyTree, obs: Observation, carry: None, context: Context) -> Array:
        """The critics' mean Q(s, a) of the deterministic action. V is about the log's actions."""
        action = self.actor(context.task).apply(policy["actor"], obs).mode()
        return self.critic(context.task).apply(policy["critics"], obs, action).mean(0)

    def cloning_weights(
        self, gate_state: TrainState | None, batch: Batch, advantage: Array, context: Context
    ) -> tuple[TrainState | None, Array, Metrics]:
        """Each sample's weight exp(βA) in the actor's loss, times 1 − g if there is a gate.

        Returns the gate after training on this batch, the weights, and the gate's metrics.
        """
        standardized = losses.standardize_advantages(advantage, batch.weight)
        exponent = self.beta * (standardized if self.normalize_advantages else advantage)
        weight = jnp.exp(jnp.minimum(exponent, jnp.log(self.max_weight)))
        weight *= offline_common.return_weight(batch)
        if not gate_state:
            return None, weight, {}
        gate_state, kept, metrics = log_gate.train_gate(
            self, gate_state, batch, standardized, context
        )
        return gate_state, kept * weight, metrics

    def update(self, state: State, batch: Batch, context: Context) -> Update:
        task = context.task
        before = state.networks.weights
        value_networks = self.value_networks(task)
        estimates = value_networks.estimate(before, state.critic_targets, batch)
        gate, cloning_weight, metrics = self.cloning_weights(
            state.gate, batch, estimates.advantage, context
        )

        def loss(weights: PyTree) -> tuple[Array, tuple[Array, ActionDistribution, Metrics]]:
            """The three networks share no weights, so one sum trains each on its own term."""
            critic_loss, value_loss, q = value_networks.losses(weights, estimates, batch)
            pi = self.actor(task).apply(weights["actor"], batch.obs)
            actor_loss = -(cloning_weight * pi.log_prob(batch.action))
            terms = {
                "critic_loss": losses.weighted_mean(critic_loss, batch.weight),
                "value_loss": losses.weighted_mean(value_loss, batch.weight),
                "actor_loss": losses.weighted_mean(actor_loss, batch.weight),
            }
            total = critic_loss + value_loss + actor_loss
            return losses.weighted_mean(total, batch.weight), (q, pi, terms)

        gradient, (q, pi, terms) = jax.grad(loss, has_aux=True)(before)
        lr = linear_decay(self.lr, context.progress, self.anneal_lr)
        networks, norm = state.networks.step(gradient, lr=lr)
        targets = values.polyak(
            target=state.critic_targets, online=networks.weights["critics"], tau=self.tau
        )
        target = estimates.q_target
        metrics |= value_metrics(q=q, target=target, reward_scale=context.reward_scale)
        metrics |= {
            "departure": offline_common.action_distance(pi.mode(), batch.action),
            "gradient_norm": norm,
            **terms,
        }
        return Update(State(networks, targets, gate), jnp.abs(target - q).mean(0), metrics)
