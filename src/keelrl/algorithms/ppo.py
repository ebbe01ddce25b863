"""Proximal policy optimisation, with the clipped or the KL-penalised objective."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from keelrl.algorithms.common import example_input, shared
from keelrl.algorithms.interface import Context, Decision, Update
from keelrl.algorithms.optimizer import annealed, descend, init_adam
from keelrl.experience.minibatches import as_segments, shuffled_minibatches
from keelrl.experience.steps import Batch, Sequences
from keelrl.maths import losses
from keelrl.maths.returns import gae, td_target
from keelrl.networks.layers import Activation, right_size
from keelrl.networks.policies import ActorCritic
from keelrl.spaces.observations import Observation
from keelrl.spaces.task import Task
from keelrl.store.settings import setting


class State(NamedTuple):
    policy: Any
    adam: Any
    kl_penalty: Array


class Samples(NamedTuple):
    obs: Observation
    first: Array
    memory: Any
    action: Any
    old_policy: Any
    advantage: Array
    value_target: Array
    weight: Array


@dataclass(frozen=True)
class PPO:
    """Proximal policy optimisation: on-policy, for any action space."""

    default_steps: ClassVar[int] = 300_000

    lr: float = shared("lr", 2e-3)
    anneal_lr: bool = shared("anneal_lr", True)
    gamma: float = shared("gamma", 0.99)
    gae_lambda: float = setting(0.95, "GAE's λ: 0 trusts the critic, 1 the returns", ge=0, le=1)
    n_envs: int = shared("n_envs", 16)
    rollout: int = setting(2048, "Steps per update, over all environments", ge=1, le=10_000_000)
    epochs: int = setting(8, "Passes over each rollout", ge=1, le=1000)
    batch_size: int = shared("batch_size", 256)
    objective: Literal["clip", "kl"] = setting("clip", "Clip the ratio, or penalise KL")
    clip: float = setting(0.2, "How far the ratio may leave 1 and still gain", gt=0)
    kl_target: float = setting(0.02, "The KL per update that the penalty adapts to", gt=0)
    kl_penalty: float = setting(1.0, "The penalty's first weight, β", gt=0)
    value_coef: float = setting(0.5, "Weight of the value loss", ge=0)
    entropy_coef: float = setting(0.003, "Weight of the entropy bonus", ge=0)
    max_grad_norm: float | None = shared("max_grad_norm", 0.5)
    hidden: tuple[int, ...] | None = shared("hidden", None)
    activation: Activation = shared("activation", "tanh")
    initial_std: float = setting(0.6, "First deviation of continuous actions", gt=0)
    recurrent: bool = setting(False, "Give the policy a memory (a GRU)")
    memory: int = setting(64, "The GRU's width", ge=1, le=4096)
    segment: int = setting(32, "Most steps that gradients flow back through", ge=1, le=10_000)

    def prepare(self, task: Task) -> Self:
        return replace(self, hidden=right_size(task) if self.hidden is None else self.hidden)

    def experience(self) -> Sequences:
        return Sequences(steps=self.rollout)

    def network(self, task: Task) -> Any:
        return ActorCritic(task, self.hidden or (), self.activation, self.memory, self.initial_std)

    def blank_carry(self, task: Task, count: int) -> Array | None:
        return jnp.zeros((count, self.memory)) if self.recurrent else None

    def init(self, context: Context) -> State:
        task = context.task
        obs = jax.tree.map(lambda x: x[None], example_input(task))
        first = jnp.ones((1, 1), bool)
        weights = self.network(task).init(context.key, obs, first, self.blank_carry(task, 1))
        weights = context.initial_policy or weights
        return State(weights, init_adam(weights), jnp.float32(self.kl_penalty))

    def act(self, policy: Any, obs: Observation, carry: Any, context: Context) -> Decision:
        pi, _, memory = self.network(context.task).judge_each(policy, obs, carry)
        action = pi.mode() if context.deterministic else pi.sample(context.key)
        return Decision(action, carry=memory, extras=(pi, carry))

    def update(self, state: State, batch: Batch, context: Context) -> Update:
        network = self.network(context.task)
        old_policy, memory = batch.extras
        _, value, next_memory = network.judge_each(state.policy, batch.obs, memory)
        next_value = network.judge_each(state.policy, batch.next_obs, next_memory).value
        td_error = -value + td_target(
            reward=batch.reward,
            discount=batch.discount,
            terminated=batch.terminated,
            next_value=next_value,
        )
        ended = batch.terminated | batch.truncated
        advantage = gae(td_error=td_error, ended=ended, gamma=self.gamma, lam=self.gae_lambda)
        value_target = advantage + value
        # Over the whole rollout, so that no size of minibatch can upset it.
        advantage = losses.standardize_advantages(advantage, batch.weight)
        seen = batch.obs, batch.first, memory
        samples = Samples(*seen, batch.action, old_policy, advantage, value_target, batch.weight)
        segments = as_segments(samples, self.segment if self.recurrent else 1)
        lr = annealed(self.lr, context.progress, self.anneal_lr)

        def step(state: State, chosen: Array) -> tuple[State, dict[str, Array]]:
            minibatch = jax.tree.map(lambda x: x[:, chosen], segments)
            gradient, signals = jax.grad(self.loss, has_aux=True)(
                state.policy, minibatch, state.kl_penalty, network
            )
            weights, adam, norm = descend(
                state.policy, gradient, state.adam, lr=lr, max_norm=self.max_grad_norm
            )
            return State(weights, adam, state.kl_penalty), {**signals, "gradient_norm": norm}

        order = shuffled_minibatches(
            context.key, segments.weight.shape, self.batch_size, self.epochs
        )
        state, history = jax.lax.scan(step, state, order)
        last_epoch = len(order) // self.epochs
        signals = {name: values[-last_epoch:].mean() for name, values in history.items()}
        if self.objective == "kl":
            kl, signals["kl_penalty"] = signals.pop("exact_kl"), state.kl_penalty
            beta = losses.adapt_kl_penalty(beta=state.kl_penalty, kl=kl, target=self.kl_target)
            state = state._replace(kl_penalty=beta)
        signals |= {
            "value": value.mean() * context.reward_scale,
            "target": value_target.mean() * context.reward_scale,
            "td_error": jnp.abs(td_error).mean() * context.reward_scale,
            "explained_variance": losses.explained_variance(predicted=value, target=value_target),
        }
        return Update(state, td_error, signals)

    def loss(
        self, weights: Any, samples: Samples, beta: Array, network: Any
    ) -> tuple[Array, dict[str, Array]]:
        memory = None if samples.memory is None else samples.memory[0]
        pi, value, _ = network.apply(weights, samples.obs, samples.first, memory)
        log_ratio = pi.log_prob(samples.action) - samples.old_policy.log_prob(samples.action)
        ratio, advantage, entropy = jnp.exp(log_ratio), samples.advantage, pi.entropy()
        signals = {
            "entropy": entropy.mean(),
            "kl": losses.approximate_kl(log_ratio).mean(),
            "clip_fraction": (jnp.abs(ratio - 1) > self.clip).mean(),
        }
        if self.objective == "clip":
            gain = losses.clipped_objective(ratio=ratio, advantage=advantage, clip=self.clip)
        else:
            kl = samples.old_policy.kl(pi)
            gain = losses.penalised_objective(ratio=ratio, advantage=advantage, kl=kl, beta=beta)
            signals["exact_kl"] = losses.weighted_mean(kl, samples.weight)
        value_loss = (value - samples.value_target) ** 2
        loss = -gain + self.value_coef * value_loss - self.entropy_coef * entropy
        return losses.weighted_mean(loss, samples.weight), signals
