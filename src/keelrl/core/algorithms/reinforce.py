"""REINFORCE: the policy gradient from rewards-to-go."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array

from keelrl.common.settings import SearchSpace, setting
from keelrl.core.algorithms import on_policy_common, small_budgets
from keelrl.core.algorithms.common import common_setting, hidden_sizes
from keelrl.core.algorithms.interface import Context, Decision, Update
from keelrl.core.algorithms.on_policy_common import A2CSettings, State, a2c_network, a2c_step
from keelrl.core.algorithms.traits import Readout
from keelrl.core.buffers.types import Batch, Sequences
from keelrl.core.types import PyTree
from keelrl.envs.spaces.actions import Action
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task


@dataclass(frozen=True)
class Reinforce(A2CSettings):
    """REINFORCE: the plainest policy gradient, for any action space.

    Williams (1992), "Simple Statistical Gradient-Following Algorithms for Connectionist
    Reinforcement Learning". Departures:

    - It learns from rollouts of a fixed length, not from whole episodes. Where a rollout or a time
      limit cuts a return short, the baseline completes it. Without a baseline, it stays short.
    - Each action is weighted by the discounted rewards that follow it.
    - The loss has an entropy bonus, and `saturation_cost` for continuous actions.
    """

    learns_probabilities: ClassVar[bool] = True
    default_steps: ClassVar[int] = 500_000
    search_space: ClassVar[SearchSpace] = on_policy_common.SEARCH_SPACE

    # Shared settings with other defaults.
    lr: float = common_setting("lr", 3e-3)
    gamma: float = common_setting("gamma", 0.98)
    n_envs: int = common_setting("n_envs", 8)
    rollout: int = common_setting("rollout", 1024)
    entropy_coef: float = common_setting("entropy_coef", 0.001)

    baseline: bool = setting(True, "Subtract a learned state value from each reward-to-go")

    def prepare(self, task: Task) -> Self:
        return replace(self, hidden=hidden_sizes(self.hidden, task))

    def settings_for_budget(self, steps: int) -> dict[str, int]:
        return small_budgets.shorter_rollouts(self, steps, rollouts=40)

    def experience(self) -> Sequences:
        return Sequences(steps=self.rollout)

    def init(self, context: Context) -> State:
        return on_policy_common.init_state(a2c_network(self, context.task), context)

    def act(self, policy: PyTree, obs: Observation, carry: None, context: Context) -> Decision:
        pi = a2c_network(self, context.task).apply_per_step(policy, obs, None).policy
        return Decision(on_policy_common.select_action(pi, context))

    def action_logits(
        self, policy: PyTree, obs: Observation, carry: None, context: Context
    ) -> Array:
        pi = a2c_network(self, context.task).apply_per_step(policy, obs, None).policy
        return pi.logits(context.task.actions.sizes)

    @property
    def state_value(self) -> Readout | None:
        """Without a baseline, the critic is never trained."""
        return self.baseline_value if self.baseline else None

    def baseline_value(
        self, policy: PyTree, obs: Observation, carry: None, context: Context
    ) -> Array:
        return a2c_network(self, context.task).apply_per_step(policy, obs, None).value

    def cloning_loss(self, policy: PyTree, obs: Observation, action: Action, task: Task) -> Array:
        return on_policy_common.cloning_loss(a2c_network(self, task), policy, obs, action)

    def update(self, state: State, batch: Batch, context: Context) -> Update:
        network = a2c_network(self, context.task)
        value, next_value = on_policy_common.value_and_next_value(network, state.policy, batch)
        if self.baseline:
            baseline, next_baseline = value, next_value
        else:
            baseline = next_baseline = jnp.zeros_like(value)
        # With λ = 1, the advantage is the reward-to-go minus the baseline.
        estimate = on_policy_common.estimate_advantages(
            batch, baseline, next_baseline, gamma=self.gamma, lam=1.0
        )
        # Without a baseline, the critic's target is its present value, so it has no gradient.
        target = estimate.value_target if self.baseline else value
        state, metrics = a2c_step(
            self, state, batch, context, advantage=estimate.advantage, value_target=target
        )
        if self.baseline:
            metrics |= estimate.metrics(batch, context)
        else:
            del metrics["value_loss"]
        return Update(state, estimate.advantage, metrics)
