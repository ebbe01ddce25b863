"""Advantage actor-critic (A2C)."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from jax import Array

from keelrl.common.settings import SearchSpace, setting
from keelrl.core.algorithms import on_policy_common, small_budgets
from keelrl.core.algorithms.common import common_setting, hidden_sizes
from keelrl.core.algorithms.interface import Context, Decision, Update
from keelrl.core.algorithms.on_policy_common import A2CSettings, State, a2c_network, a2c_step
from keelrl.core.buffers.types import Batch, Sequences
from keelrl.core.maths import losses
from keelrl.core.types import PyTree
from keelrl.envs.spaces.actions import Action
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task


@dataclass(frozen=True)
class A2C(A2CSettings):
    """Advantage actor-critic: one step on each short rollout, for any action space.

    Mnih et al. (2016), "Asynchronous Methods for Deep Reinforcement Learning". Departures:

    - The environments are stepped together, with one update for all, and not asynchronously.
    - Advantages are GAE's (Schulman et al., 2016), and are standardised by default.
    - The optimiser is Adam, not RMSProp.
    - The actor and the critic have separate hidden layers, and share only the encoder.
    - `saturation_cost` keeps the mean of a continuous action within its bounds.
    """

    learns_probabilities: ClassVar[bool] = True
    default_steps: ClassVar[int] = 500_000
    search_space: ClassVar[SearchSpace] = on_policy_common.SEARCH_SPACE | {
        "gae_lambda": (0.8, 0.99),
        "rollout": ["128", "256", "512"],
    }

    gae_lambda: float = common_setting("gae_lambda", 0.95)
    normalize_advantages: bool = setting(True, "Standardise each rollout's advantages")

    def prepare(self, task: Task) -> Self:
        return replace(self, hidden=hidden_sizes(self.hidden, task))

    def settings_for_budget(self, steps: int) -> dict[str, int]:
        return small_budgets.shorter_rollouts(self, steps, rollouts=150)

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

    def state_value(self, policy: PyTree, obs: Observation, carry: None, context: Context) -> Array:
        return a2c_network(self, context.task).apply_per_step(policy, obs, None).value

    def cloning_loss(self, policy: PyTree, obs: Observation, action: Action, task: Task) -> Array:
        return on_policy_common.cloning_loss(a2c_network(self, task), policy, obs, action)

    def update(self, state: State, batch: Batch, context: Context) -> Update:
        network = a2c_network(self, context.task)
        value, next_value = on_policy_common.value_and_next_value(network, state.policy, batch)
        estimate = on_policy_common.estimate_advantages(
            batch, value, next_value, gamma=self.gamma, lam=self.gae_lambda
        )
        advantage = estimate.advantage
        if self.normalize_advantages:
            advantage = losses.standardize_advantages(advantage, batch.weight)
        state, metrics = a2c_step(
            self, state, batch, context, advantage=advantage, value_target=estimate.value_target
        )
        return Update(state, estimate.td_error, metrics | estimate.metrics(batch, context))
