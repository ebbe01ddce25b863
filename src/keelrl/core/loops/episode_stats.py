"""The metrics that come from the steps themselves, whatever the algorithm."""

from typing import NamedTuple, TypedDict

import jax
import jax.numpy as jnp
from jax import Array

from keelrl.core.buffers.types import Steps
from keelrl.core.loops.metrics import MetricSums
from keelrl.core.types import Scalar
from keelrl.envs.spaces.task import Task

# A continuous action at least this large counts as being at its bound.
SATURATED = 0.99


class LongestEpisodes(TypedDict):
    """The longest episode's steps, how many episodes were that long, and how many terminated."""

    steps: int
    episodes: int
    terminated: int


class EpisodeFacts(TypedDict):
    """`EpisodeStats` as evidence.json holds them. A range is [lowest, highest], or None."""

    ongoing_rewards: list[float] | None  # on steps that do not terminate
    ending_rewards: list[float] | None  # on steps that terminate
    longest: LongestEpisodes


class EpisodeStats(NamedTuple):
    """Statistics since training began, of the rewards that are learned from and of episodes."""

    episodes: Array  # [4, environment]: return, length, discount sum and sum of returns so far
    extremes: Array  # the highest of r and of −r, on steps that go on and then on those that end
    longest: Array  # the longest episode's steps, how many were that long, how many terminated

    @classmethod
    def empty(cls, n_envs: int) -> "EpisodeStats":
        return cls(jnp.zeros((4, n_envs)), jnp.full(4, -jnp.inf), jnp.zeros(3))

    def facts(self) -> EpisodeFacts:
        """The statistics that the doctor reads."""
        high, minus_low, end_high, minus_end_low = self.extremes.tolist()
        steps, episodes, terminated = map(int, self.longest.tolist())
        return {
            "ongoing_rewards": [-minus_low, high] if high >= -minus_low else None,
            "ending_rewards": [-minus_end_low, end_high] if end_high >= -minus_end_low else None,
            "longest": {"steps": steps, "episodes": episodes, "terminated": terminated},
        }


def episode_metrics(
    task: Task, stats: EpisodeStats, steps: Steps, learned_reward: Array, gamma: Scalar
) -> tuple[EpisodeStats, MetricSums]:
    """Update the statistics with a rollout, and compute its metrics.

    The metric `earned` is the discounted return that followed a state, averaged over an episode's
    states, which is what a critic should predict on average. A reward counts towards the return of
    every earlier state of its episode, in all `discount_sum` = 1 + γ + γ² + ... times. One forward
    pass therefore gives the sum of those returns.
    """

    def step(before: Array, now: tuple[Array, ...]) -> tuple[Array, Array]:
        first, reward, learned = now
        total, length, discount_sum, return_sum = jnp.where(first, 0.0, before)
        discount_sum = gamma * discount_sum + 1
        after = jnp.stack(
            [total + reward, length + 1, discount_sum, return_sum + discount_sum * learned]
        )
        return after, after

    so_far, running = jax.lax.scan(
        step, stats.episodes, (steps.first, steps.reward, learned_reward)
    )
    total, length, discount_sum, return_sum = jnp.moveaxis(running, 1, 0)
    ended, terminated = steps.terminated | steps.truncated, steps.terminated
    # A critic bootstraps at a time limit, so there the last reward is taken to go on for ever.
    beyond = jnp.where(gamma < 1, gamma / jnp.maximum(1 - gamma, 1e-9), 0.0)
    return_sum += jnp.where(terminated, 0.0, discount_sum * learned_reward * beyond)
    longest = jnp.maximum(stats.longest[0], jnp.where(ended, length, 0.0).max())
    at_longest = length == longest
    columns = [total, length, return_sum, ended, terminated, at_longest, at_longest & terminated]
    returns, lengths, return_sums, episodes, terminations, *longest_counts = jnp.where(
        ended, jnp.stack(columns), 0.0
    ).sum((1, 2))
    earlier_counts = jnp.where(longest == stats.longest[0], stats.longest[1:], 0.0)
    signed = jnp.stack([learned_reward, -learned_reward] * 2)
    kinds = jnp.stack([~terminated, ~terminated, terminated, terminated])
    reward: tuple[Array, Array | int] = steps.reward.mean(), 1
    if (real := steps.real) is not None:
        kinds &= real
        reward = steps.reward.mean(), real.mean()
    metrics = {
        "train_return": (returns, episodes),
        "episode_length": (lengths, episodes),
        "terminated_share": (terminations, episodes),
        "reward": reward,
        "earned": (return_sums, lengths),
    }
    if task.actions.n_continuous and task.actions.bounded:
        metrics["action_saturation"] = (jnp.abs(steps.action.continuous) >= SATURATED).mean(), 1
    return EpisodeStats(
        so_far,
        jnp.maximum(stats.extremes, jnp.where(kinds, signed, -jnp.inf).max((1, 2))),
        jnp.concatenate([longest[None], earlier_counts + jnp.stack(longest_counts)]),
    ), MetricSums.of(metrics)
