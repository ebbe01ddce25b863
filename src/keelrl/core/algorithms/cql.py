"""Conservative Q-learning (CQL), for learning from a log."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from keelrl.common.settings import setting
from keelrl.core.algorithms import log_gate, offline_common
from keelrl.core.algorithms.common import common_setting, example_input, hidden_sizes, value_metrics
from keelrl.core.algorithms.interface import Context, Decision, Metrics, Update
from keelrl.core.algorithms.log_gate import GateWithValues, LogGateSettings
from keelrl.core.algorithms.optimizer import TrainState, linear_decay
from keelrl.core.buffers.types import Batch, Transitions
from keelrl.core.maths import losses, values
from keelrl.core.maths.distributions import epsilon_greedy
from keelrl.core.maths.returns import td_target
from keelrl.core.networks.critics import ActionValues
from keelrl.core.networks.layers import Activation
from keelrl.core.networks.policies import SquashedActor
from keelrl.core.types import PyTree
from keelrl.envs.spaces.actions import Action
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task

EPSILON = 0.05  # of a discrete policy that is asked to explore
# Defaults for `conservatism`. Discrete actions in episodes of several steps need the strong one:
# with the weak one, any error that bootstrapping leaves changes which action has the highest Q.
STRONG_CONSERVATISM = 3.0
WEAK_CONSERVATISM = 0.2


class State(NamedTuple):
    """The critics and their targets, and the actor and the gate if there are any."""

    critics: TrainState
    critic_targets: PyTree
    actor: TrainState | None  # for continuous actions: its "weights" and "log_alpha"
    gate: GateWithValues | None = None

    @property
    def policy(self) -> PyTree:
        """The weights that are saved: the critics too, so that fine-tuning can use them."""
        actor = self.actor.weights if self.actor else None
        return {"critics": self.critics.weights, "actor": actor}


@dataclass(frozen=True)
class CQL(LogGateSettings):
    """Conservative Q-learning: pushes down the values of actions that the log does not hold.

    Kumar, Zhou, Tucker and Levine (2020), "Conservative Q-Learning for Offline Reinforcement
    Learning", in its CQL(H) form. Departures:

    - α is fixed; there is no Lagrangian version.
    - Discrete actions use double Q-learning with several critics, not QR-DQN.
    - The log-sum-exp over continuous actions samples from π(s′), as well as from the paper's π(s)
      and uniform distribution. It takes 2 samples from each by default, not 10.
    - With `episode_beta`, the penalty counts for more in episodes with a high return.
    - With `gate=learned`, it counts for less at the decisions that RGPO's gate rejects.
    """

    default_steps: ClassVar[int] = 20_000
    network_settings: ClassVar[tuple[str, ...]] = (
        "hidden",
        "activation",
        "layer_norm",
        "critics",
        "gamma",
        "reward_unit",
    )

    lr: float = common_setting("lr", 1e-3)
    anneal_lr: bool = common_setting("anneal_lr", True)
    gamma: float = common_setting("gamma", 0.99)
    conservatism: float | None = setting(
        None,
        "α: more stays nearer the log; none is 3 for discrete actions in episodes, else 0.2",
        ge=0,
    )
    episode_beta: float = common_setting("episode_beta", 1.0)
    samples: int = setting(2, "Continuous actions tried from each of three sources", ge=1, le=100)
    critics: int = common_setting("critics", 2)
    tau: float = common_setting("tau", 0.02)
    batch_size: int = common_setting("batch_size", 128)
    hidden: tuple[int, ...] | None = common_setting("hidden", None)
    activation: Activation = common_setting("activation", "relu")
    layer_norm: bool = common_setting("layer_norm", False)
    n_envs: int = common_setting("n_envs", 4)
    learning_starts: int = common_setting("learning_starts", 2000)

    def for_log(self, returns: np.ndarray, lengths: np.ndarray) -> Self:
        """A log of one-step episodes needs no bootstrapping, so it gets the weak default."""
        if lengths.max() == 1 and self.conservatism is None:
            return replace(self, conservatism=WEAK_CONSERVATISM)
        return self

    def prepare(self, task: Task) -> Self:
        default = STRONG_CONSERVATISM if task.actions.sizes else WEAK_CONSERVATISM
        return replace(
            self,
            hidden=hidden_sizes(self.hidden, task),
            conservatism=default if self.conservatism is None else self.conservatism,
        )

    def experience(self) -> Transitions:
        return offline_common.replay_request(self.batch_size, self.learning_starts)

    def actor(self, task: Task) -> SquashedActor:
        return SquashedActor(task, self.hidden or (), self.activation)

    def critic(self, task: Task) -> ActionValues:
        return ActionValues(task, self.hidden or (), self.activation, self.layer_norm, self.critics)

    def init(self, context: Context) -> State:
        task = context.task
        given = context.initial_policy
        critic_key, actor_key = jax.random.split(context.key)
        if given:
            critics = given["critics"]
        else:
            critics = offline_common.init_critics(self.critic(task), critic_key)
        gate = log_gate.init_gate_with_values(self, self.hidden or (), context)
        if task.actions.sizes:
            return State(TrainState.of(critics), critics, None, gate)
        weights = self.actor(task).init(actor_key, example_input(task))
        actor = given["actor"] if given else {"weights": weights, "log_alpha": jnp.log(0.1)}
        return State(TrainState.of(critics), critics, TrainState.of(actor), gate)

    def act(self, policy: PyTree, obs: Observation, carry: None, context: Context) -> Decision:
        if context.task.actions.sizes:
            q = self.critic(context.task).apply(policy["critics"], obs).mean(0)
            if context.deterministic:
                return Decision(Action(values.masked(q, obs.mask).argmax(-1)[:, None]))
            return Decision(Action(epsilon_greedy(context.key, q, EPSILON, obs.mask)[:, None]))
        pi = self.actor(context.task).apply(policy["actor"]["weights"], obs)
        action = pi.mode() if context.deterministic else pi.sample_with_log_prob(context.key)[0]
        return Decision(Action(continuous=action))

    def action_logits(
        self, policy: PyTree, obs: Observation, carry: None, context: Context
    ) -> Array:
        q = self.critic(context.task).apply(policy["critics"], obs).mean(0)
        return values.greedy_logits(q, obs.mask)

    def state_value(self, policy: PyTree, obs: Observation, carry: None, context: Context) -> Array:
        """The critics' mean Q(s, a) of the deterministic action."""
        action = self.act(policy, obs, carry, context).action
        return self.critic(context.task).apply(policy["critics"], obs, action).mean(0)

    def sample_actions(self, actor: PyTree, batch: Batch, context: Context) -> tuple[Array, Array]:
        """Draw actions from π(s′), π(s) and the uniform distribution, in that order.

        Returns them as [3 × samples, batch, action dimension], and their log densities.
        """
        task = context.task
        shape = (self.samples, *batch.action.continuous.shape)
        keys = jax.random.split(context.key, 3)
        drawn = [
            self.actor(task).apply(actor, obs).from_noise(jax.random.normal(key, shape))
            for obs, key in zip((batch.next_obs, batch.obs), keys[:2], strict=True)
        ]
        uniform = jax.random.uniform(keys[2], shape, minval=-1.0)
        drawn.append((uniform, jnp.full(shape[:-1], -shape[-1] * math.log(2))))
        actions, log_densities = zip(*drawn, strict=True)
        return jnp.concatenate(actions), jnp.concatenate(log_densities)

    def update_critics(self, state: State, batch: Batch, context: Context) -> Update:
        """Each critic minimises ½(Q − target)² + α(logsumexp Q(s, ·) − Q(s, a))."""
        critics = self.critic(context.task)
        gate, kept, metrics = log_gate.train_gate_with_values(
            self, state.gate, self.hidden or (), batch, context
        )
        if state.actor:
            sampled, log_density = self.sample_actions(
                state.actor.weights["weights"], batch, context
            )
            next_action = Action(continuous=sampled[0])
        else:
            next_q = critics.apply(state.critics.weights, batch.next_obs).mean(0)
            next_action = Action(values.masked(next_q, batch.next_obs.mask).argmax(-1)[:, None])
        target = td_target(
            reward=batch.reward,
            discount=batch.discount,
            terminated=batch.terminated,
            next_value=critics.apply(state.critic_targets, batch.next_obs, next_action).min(0),
        )

        def loss(weights: PyTree) -> tuple[Array, tuple[Array, Array]]:
            q = critics.apply(weights, batch.obs, batch.action)
            if state.actor:  # an integral, by importance sampling
                obs = jax.tree.map(lambda x: jnp.stack([x] * len(sampled)), batch.obs)
                all_q = critics.apply(weights, obs, Action(continuous=sampled)) - log_density
                all_q = all_q.swapaxes(1, 2) - math.log(len(sampled))
            else:
                all_q = values.masked(critics.apply(weights, batch.obs), batch.obs.mask)
            gap = losses.conservative_gap(all_q=all_q, taken_q=q)
            assert self.conservatism is not None
            penalty = self.conservatism * kept * offline_common.return_weight(batch) * gap
            per_sample = (losses.squared(target - q) + penalty).sum(0)
            return losses.weighted_mean(per_sample, batch.weight), (q, gap)

        (total, (q, gap)), gradient = jax.value_and_grad(loss, has_aux=True)(state.critics.weights)
        lr = linear_decay(self.lr, context.progress, self.anneal_lr)
        fitted, norm = state.critics.step(gradient, lr=lr)
        targets = values.polyak(target=state.critic_targets, online=fitted.weights, tau=self.tau)
        metrics |= value_metrics(q=q, target=target, reward_scale=context.reward_scale)
        metrics |= {"conservative_gap": gap.mean(), "gradient_norm": norm}
        metrics["critic_loss" if state.actor else "q_loss"] = total
        state = State(fitted, targets, state.actor, gate)
        return Update(state, jnp.abs(target - q).mean(0), metrics)

    def update_actor(
        self, actor: TrainState, critics: PyTree, batch: Batch, context: Context
    ) -> tuple[TrainState, Metrics]:
        """Update the actor and the temperature as SAC does, in one gradient step."""
        task = context.task

        def loss(weights: PyTree) -> tuple[Array, Metrics]:
            pi = self.actor(task).apply(weights["weights"], batch.obs)
            action, log_prob = pi.sample_with_log_prob(jax.random.fold_in(context.key, 1))
            q = self.critic(task).apply(critics, batch.obs, Action(continuous=action))
            actor_loss = jax.lax.stop_gradient(jnp.exp(weights["log_alpha"])) * log_prob - q.min(0)
            temperature_loss = losses.temperature_loss(
                log_alpha=weights["log_alpha"],
                log_prob=log_prob,
                target_entropy=-task.actions.n_continuous,
            )
            return losses.weighted_mean(actor_loss + temperature_loss, batch.weight), {
                "actor_loss": losses.weighted_mean(actor_loss, batch.weight),
                "temperature_loss": losses.weighted_mean(temperature_loss, batch.weight),
            }

        gradient, metrics = jax.grad(loss, has_aux=True)(actor.weights)
        actor, _ = actor.step(gradient, lr=linear_decay(self.lr, context.progress, self.anneal_lr))
        return actor, metrics

    def update(self, state: State, batch: Batch, context: Context) -> Update:
        greedy = self.act(state.policy, batch.obs, None, replace(context, deterministic=True))
        critic_update = self.update_critics(state, batch, context)
        state = critic_update.state
        metrics = dict(critic_update.signals)
        if state.actor:
            actor, terms = self.update_actor(state.actor, state.critics.weights, batch, context)
            state = state._replace(actor=actor)
            metrics |= terms
        metrics["departure"] = offline_common.action_distance(greedy.action, batch.action)
        return Update(state, critic_update.error, metrics)
