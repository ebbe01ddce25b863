"""Deep Q-learning (DQN). Its double, dueling, noisy and n-step variants combine freely."""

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
    require_one_discrete_action,
    value_metrics,
)
from keelrl.core.algorithms.held_noise import held_epsilon_greedy
from keelrl.core.algorithms.interface import Context, Decision, Update
from keelrl.core.algorithms.optimizer import Adam, apply_gradients, init_adam, linear_decay
from keelrl.core.buffers.types import Batch, Transitions
from keelrl.core.maths import losses, values
from keelrl.core.maths.returns import td_target
from keelrl.core.maths.schedules import piecewise_linear
from keelrl.core.networks.critics import QNetwork
from keelrl.core.networks.layers import Activation
from keelrl.core.types import PyTree
from keelrl.envs.spaces.actions import Action
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task
from keelrl.errors import InputError


class State(NamedTuple):
    """The weights of the online network and of the target network, and the optimiser."""

    policy: PyTree
    target: PyTree
    adam: Adam


@dataclass(frozen=True)
class DQN:
    """Deep Q-learning: off-policy, for one discrete action.

    Mnih et al. (2015), "Human-level control through deep reinforcement learning". Its options:

    - `double`: van Hasselt, Guez and Silver (2016), "Deep Reinforcement Learning with Double
      Q-learning".
    - `dueling`: Wang et al. (2016), "Dueling Network Architectures for Deep Reinforcement
      Learning".
    - `noisy`: Fortunato et al. (2018), "Noisy Networks for Exploration".
    - `noise_steps`: Dabney, Ostrovski and Barreto (2021), "Temporally-Extended ε-Greedy
      Exploration".

    Departures:

    - Double Q-learning and 3-step returns, with no off-policy correction, are the defaults.
    - The optimiser is Adam, not RMSProp, and its learning rate falls to 0 by default.
    - Rewards are clipped by default only on Atari. The gradient's norm is clipped by default.
    - The dueling value and advantages share all hidden layers.
    - With `noise_steps`, ε is the share of steps that explore, not the chance to begin a repeat.
    - The first hidden layer of a noisy network has no noise, and targets use the mean weights.
      It also acts ε-greedily, until ε has fallen to 0.
    """

    default_steps: ClassVar[int] = 100_000
    network_settings: ClassVar[tuple[str, ...]] = (
        "hidden",
        "activation",
        "layer_norm",
        "dueling",
        "noisy",
    )
    search_space: ClassVar[SearchSpace] = OFF_POLICY_SEARCH_SPACE | {
        "target_period": ["10", "100", "500"],
        "exploration_fraction": (0.05, 0.5),
        "epsilon_end": (0.01, 0.15),
    }
    settings_for_init: ClassVar[dict[str, object]] = {"epsilon_start": 0.1}
    settings_for_clone: ClassVar[dict[str, object]] = cloning.Q_SETTINGS

    lr: float = common_setting("lr", 1e-3)
    anneal_lr: bool = common_setting("anneal_lr", True)
    gamma: float = common_setting("gamma", 0.99)
    double: bool = setting(True, "The online network picks the next action; the target values it")
    dueling: bool = common_setting("dueling", False)
    noisy: bool = setting(False, "Explore with learned weight noise")
    n_step: int = common_setting("n_step", 3)
    loss: Literal["huber", "squared"] = setting("huber", "The loss on the TD error")
    epsilon_start: float | None = setting(None, "Initial ε; none is 1", ge=0, le=1)
    epsilon_end: float | None = setting(None, "Final ε; none is 0.05, or 0 if noisy", ge=0, le=1)
    exploration_fraction: float = common_setting("exploration_fraction", 0.2)
    epsilon_points: tuple[tuple[float, float], ...] = setting(
        (), "A schedule of your own, as (share of the budget, ε) pairs"
    )
    noise_steps: int = common_setting("noise_steps", 1)
    tau: float = common_setting("tau", 1.0)
    target_period: int = common_setting("target_period", 100)
    n_envs: int = common_setting("n_envs", 4)
    train_every: int = common_setting("train_every", 16)
    updates: int = common_setting("updates", 8)
    batch_size: int = common_setting("batch_size", 64)
    buffer_size: int = common_setting("buffer_size", 1_000_000)
    learning_starts: int = common_setting("learning_starts", 1000)
    max_grad_norm: float | None = common_setting("max_grad_norm", 10.0)
    hidden: tuple[int, ...] | None = common_setting("hidden", None)
    activation: Activation = common_setting("activation", "relu")
    layer_norm: bool = common_setting("layer_norm", False)

    def prepare(self, task: Task) -> Self:
        require_one_discrete_action("dqn", task)
        shares = [share for share, _ in self.epsilon_points]
        if shares != sorted(shares) or not all(0 <= x <= 1 for p in self.epsilon_points for x in p):
            raise InputError(
                "epsilon_points must be (share, ε) pairs from 0 to 1, in order of share, "
                f"such as [[0, 1], [0.1, 0.1], [1, 0.01]], not {self.epsilon_points}."
            )
        end = 0.0 if self.noisy else 0.05
        return replace(
            self,
            hidden=hidden_sizes(self.hidden, task),
            epsilon_start=1.0 if self.epsilon_start is None else self.epsilon_start,
            epsilon_end=end if self.epsilon_end is None else self.epsilon_end,
        )

    def settings_for_budget(self, steps: int) -> dict[str, int]:
        # A reward travels back only `n_step` steps with each copy to the target network.
        period = small_budgets.at_most(self, {"target_period": max(steps // 200, 10)})
        return small_budgets.shorter_warm_up(self, steps) | period

    def experience(self) -> Transitions:
        return Transitions(
            steps=self.train_every,
            updates=self.updates,
            batch_size=self.batch_size,
            capacity=self.buffer_size,
            starts=self.learning_starts,
            n_step=self.n_step,
        )

    def network(self, task: Task) -> QNetwork:
        hidden = self.hidden or ()
        return QNetwork(task, hidden, self.activation, self.layer_norm, self.dueling, self.noisy)

    def init(self, context: Context) -> State:
        weights = self.network(context.task).init(context.key, example_input(context.task))
        weights = context.initial_policy or weights
        return State(weights, weights, init_adam(weights))

    def epsilon(self, context: Context) -> Array:
        """The present chance of a random action. It is 1 until an untrained network learns."""
        assert self.epsilon_start is not None and self.epsilon_end is not None
        line = (0.0, self.epsilon_start), (self.exploration_fraction, self.epsilon_end)
        scheduled = piecewise_linear(context.exploration_progress, self.epsilon_points or line)
        if context.cloned:
            return scheduled
        return jnp.where(context.step < self.learning_starts, 1.0, scheduled)

    def act(self, policy: PyTree, obs: Observation, carry: None, context: Context) -> Decision:
        network = self.network(context.task)
        if context.deterministic:
            choice = values.masked(network.apply(policy, obs), obs.mask).argmax(-1)
        else:
            q = network.apply(policy, obs, jax.random.fold_in(context.key, 1))
            epsilon = self.epsilon(context)
            choice = held_epsilon_greedy(q, obs.mask, epsilon, self.noise_steps, context)
        return Decision(Action(discrete=choice[:, None]))

    def action_logits(
        self, policy: PyTree, obs: Observation, carry: None, context: Context
    ) -> Array:
        return values.greedy_logits(self.network(context.task).apply(policy, obs), obs.mask)

    def state_value(self, policy: PyTree, obs: Observation, carry: None, context: Context) -> Array:
        return values.masked(self.network(context.task).apply(policy, obs), obs.mask).max(-1)

    def cloning_loss(self, policy: PyTree, obs: Observation, action: Action, task: Task) -> Array:
        return cloning.q_loss(self.network(task).apply(policy, obs), obs, action)

    def target(self, state: State, batch: Batch, context: Context) -> Array:
        """r + γ(1 − terminated)·Q′(s′, a*), where a* is best by Q with `double`, or else by Q′."""
        network = self.network(context.task)
        target_q = network.apply(state.target, batch.next_obs)
        selection_q = network.apply(state.policy, batch.next_obs) if self.double else target_q
        return td_target(
            reward=batch.reward,
            discount=batch.discount,
            terminated=batch.terminated,
            next_value=values.greedy_value(
                select_by=selection_q, evaluate_by=target_q, mask=batch.next_obs.mask
            ),
        )

    def update(self, state: State, batch: Batch, context: Context) -> Update:
        target = self.target(state, batch, context)
        penalty = losses.huber if self.loss == "huber" else losses.squared

        def loss(weights: PyTree) -> tuple[Array, Array]:
            q_all = self.network(context.task).apply(weights, batch.obs, context.key)
            q = values.pick(q_all, batch.action.discrete[:, 0])
            per_sample = cloning.plus_anchor_term(
                penalty(target - q), partial(cloning.q_loss, q_all, batch.obs), batch, context
            )
            return losses.weighted_mean(per_sample, batch.weight), q

        (q_loss, q), gradient = jax.value_and_grad(loss, has_aux=True)(state.policy)
        lr = linear_decay(self.lr, context.progress, self.anneal_lr)
        weights, adam, norm = apply_gradients(
            state.policy, gradient, state.adam, lr=lr, max_norm=self.max_grad_norm
        )
        target_weights = values.periodic_target_update(
            target=state.target,
            online=weights,
            tau=self.tau,
            period=self.target_period,
            update=context.update,
        )
        metrics = value_metrics(q=q, target=target, reward_scale=context.reward_scale)
        metrics |= {"gradient_norm": norm, "epsilon": self.epsilon(context), "q_loss": q_loss}
        return Update(State(weights, target_weights, adam), target - q, metrics)
