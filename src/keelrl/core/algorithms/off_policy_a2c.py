"""Advantage actor-critic that replays recent rollouts, with truncated importance ratios."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array

from keelrl.common.settings import SearchSpace, setting
from keelrl.core.algorithms import on_policy_common, small_budgets
from keelrl.core.algorithms.common import common_setting, hidden_sizes
from keelrl.core.algorithms.interface import Context, Decision, Update
from keelrl.core.algorithms.on_policy_common import A2CSettings, State, a2c_network, a2c_step
from keelrl.core.buffers.types import Batch, Sequences
from keelrl.core.maths import losses
from keelrl.core.maths.returns import vtrace_advantage
from keelrl.core.types import PyTree
from keelrl.envs.spaces.actions import Action
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task


@dataclass(frozen=True)
class OffPolicyA2C(A2CSettings):
    """A2C that also replays recent rollouts, for any action space.

    It corrects for the older policy μ with V-trace, from Espeholt et al. (2018), "IMPALA: Scalable
    Distributed Deep-RL with Importance Weighted Actor-Learner Architectures". Departures:

    - Old experience comes from replaying recent rollouts, not from actors that lag behind.
    - One limit, `max_ratio`, truncates both of the paper's ratios.
    - The actor's advantage is the critic's λ-weighted one, divided by its root mean square.
    - `saturation_cost` keeps the mean of a continuous action within its bounds.
    """

    learns_probabilities: ClassVar[bool] = True
    default_steps: ClassVar[int] = 200_000
    search_space: ClassVar[SearchSpace] = on_policy_common.SEARCH_SPACE | {
        "gae_lambda": (0.8, 0.99),
        "replays": ["1", "3", "6"],
    }

    lr: float = common_setting("lr", 1e-3)  # shared, with another default

    gae_lambda: float = common_setting("gae_lambda", 0.95)
    replays: int = setting(3, "Updates on recent rollouts after each fresh one", ge=0, le=1000)
    recent: int = setting(16, "Latest rollouts that are kept", ge=1, le=100_000)
    max_ratio: float = setting(1.0, "Where the ratio π/μ is truncated", gt=0)

    def prepare(self, task: Task) -> Self:
        return replace(self, hidden=hidden_sizes(self.hidden, task))

    def settings_for_budget(self, steps: int) -> dict[str, int]:
        return small_budgets.shorter_rollouts(self, steps, rollouts=150)

    def experience(self) -> Sequences:
        return Sequences(steps=self.rollout, replays=self.replays, recent=self.recent)

    def init(self, context: Context) -> State:
        return on_policy_common.init_state(a2c_network(self, context.task), context)

    def act(self, policy: PyTree, obs: Observation, carry: None, context: Context) -> Decision:
        """Keeps log μ(a|s) as its extras, for the importance ratios."""
        pi = a2c_network(self, context.task).apply_per_step(policy, obs, None).policy
        action = on_policy_common.select_action(pi, context)
        return Decision(action, extras=None if context.deterministic else pi.log_prob(action))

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
        pi, value, _ = network.apply_per_step(state.policy, batch.obs, None)
        next_value = network.apply_per_step(state.policy, batch.next_obs, None).value
        ratio = jnp.minimum(jnp.exp(pi.log_prob(batch.action) - batch.extras), self.max_ratio)
        td_error = on_policy_common.td_errors(batch, value, next_value)
        advantage = vtrace_advantage(
            td_error=td_error,
            ratio=ratio,
            ended=batch.terminated | batch.truncated,
            gamma=self.gamma,
            lam=self.gae_lambda,
        )
        estimate = on_policy_common.Advantages(value, td_error, advantage)
        # Scaled but not centred: a shift would give weight to actions that π no longer takes.
        scaled = losses.divide_by_rms(advantage, batch.weight)
        state, metrics = a2c_step(
            self, state, batch, context, advantage=scaled, value_target=estimate.value_target
        )
        metrics |= estimate.metrics(batch, context) | {"ratio": ratio.mean()}
        return Update(state, td_error, metrics)
