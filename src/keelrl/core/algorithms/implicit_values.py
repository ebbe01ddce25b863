"""IQL's critics and state value, which judge a log's decisions without trying any other action."""

from dataclasses import dataclass
from typing import NamedTuple

from jax import Array

from keelrl.core.algorithms import offline_common
from keelrl.core.algorithms.common import example_input
from keelrl.core.buffers.types import Batch
from keelrl.core.maths import losses
from keelrl.core.maths.returns import td_target
from keelrl.core.networks.critics import ActionValues, ValueNetwork
from keelrl.core.types import Key, PyTree


class Estimates(NamedTuple):
    """What the weights before an update say about a batch. Each is [sample]."""

    logged_q: Array  # the lowest of the target critics, which is V's target
    advantage: Array
    q_target: Array


class Losses(NamedTuple):
    """The losses of each sample, and the critics' values, [critic, sample]."""

    critic: Array
    value: Array
    q: Array


@dataclass(frozen=True)
class ImplicitValues:
    """The networks, whose weights are a dictionary with the keys "critics" and "value"."""

    critics: ActionValues
    value: ValueNetwork
    expectile: float

    def init(self, critic_key: Key, value_key: Key) -> dict[str, PyTree]:
        return {
            "critics": offline_common.init_critics(self.critics, critic_key),
            "value": self.value.init(value_key, example_input(self.value.task)),
        }

    def estimate(self, weights: PyTree, critic_targets: PyTree, batch: Batch) -> Estimates:
        logged_q = self.critics.apply(critic_targets, batch.obs, batch.action).min(0)
        q_target = td_target(
            reward=batch.reward,
            discount=batch.discount,
            terminated=batch.terminated,
            next_value=self.value.apply(weights["value"], batch.next_obs),
        )
        advantage = logged_q - self.value.apply(weights["value"], batch.obs)
        return Estimates(logged_q, advantage, q_target)

    def losses(self, weights: PyTree, estimates: Estimates, batch: Batch) -> Losses:
        q = self.critics.apply(weights["critics"], batch.obs, batch.action)
        v = self.value.apply(weights["value"], batch.obs)
        critic_loss = losses.squared(estimates.q_target - q).sum(0)
        return Losses(critic_loss, losses.expectile(estimates.logged_q - v, self.expectile), q)
