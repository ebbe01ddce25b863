"""Learning within limits on costs, with multipliers that a PID controller sets."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from keelrl.common.settings import setting
from keelrl.core.addons.interface import Addon, Rows
from keelrl.core.algorithms.interface import Context, Metrics
from keelrl.core.buffers.types import Steps
from keelrl.core.maths.returns import running_returns
from keelrl.core.maths.running_stats import RunningMeanStd
from keelrl.core.types import Scalar

# At a weight of 1, a penalty is as large as the reward. Below SMALL_WEIGHT, the weight follows the
# controller's output, and above that its exponential.
SMALL_WEIGHT, MAX_WEIGHT = 0.05, 200.0
MAX_OUTPUT = math.log1p(MAX_WEIGHT / SMALL_WEIGHT)
MARGIN = 0.01  # the controller aims this far under a limit, so that checkpoints do meet it
# The training cost is averaged over this many steps, kept between these shares of the budget.
# A shorter window makes the multiplier noisy, and a longer one makes it swing.
WINDOW_STEPS, WINDOW_SHARES = 3000, (0.01, 0.03)
SLOW_WINDOW = 0.05  # the share of the budget over which that average is averaged again
GAP_RATE = 0.4  # how far each evaluation moves the gap
MAX_ELAPSED = 0.02  # in a run of few iterations, the integral must not outrun the policy
FINAL_SLOWDOWN = 3.0  # of the integral, which lets it settle


class State(NamedTuple):
    """The controllers, with an entry per limit. Checkpoints store these field names."""

    weight: Array
    integral: Array
    cost: Array  # the mean total of recent training episodes
    slow_cost: Array  # lags behind `cost`, which gives the derivative
    episodes: Array  # one number: how many episodes `cost` is the mean of, older ones counting less
    gap: Array  # how much more the deterministic policy costs
    lowest: Array | np.ndarray  # of the limit and all mean totals so far, evaluations' too
    highest: Array | np.ndarray
    running: Array  # [environment, limit]: the totals of the episodes under way
    moments: RunningMeanStd  # of a step's reward, followed by its costs

    @property
    def multiplier(self) -> Array:
        """λ, in units of reward per unit of cost."""
        # The mean counts for little, since an offset matters only where episodes can end early.
        sizes = _or_one(jnp.hypot(jnp.sqrt(self.moments.variance), self.moments.mean / 10))
        return self.weight * sizes[0] / sizes[1:]


@dataclass(frozen=True)
class Lagrangian(Addon):
    """Lagrangian: learns within each --limit, by a penalty that a PID controller sets.

    Stooke, Achiam and Abbeel (2020), "Responsive Safety in Reinforcement Learning by PID Lagrangian
    Methods". Departures:

    - The penalty is part of the reward, so there is no critic of the cost, and any algorithm fits.
    - Errors are shares of the limit, time is a share of the budget, and the penalty's weight is
      relative to the reward's size. So the gains do not depend on units.
    - The weight grows exponentially with the controller's output.
    - It controls the cost of the deterministic policy, which is the one that is kept. That is
      estimated as the cost in training, plus the gap to it that evaluations have shown.
    """

    # Sums over replayed steps would charge the policy for what older ones cost. A falling learning
    # rate lets the cost settle at its limit.
    suggests: ClassVar[Mapping[str, object]] = {"n_step": 1, "anneal_lr": True}

    kp: float = setting(2.5, "Proportional gain: the response to the excess cost now", ge=0)
    ki: float = setting(50.0, "Integral gain: the response to an excess that lasts", ge=0)
    kd: float = setting(1.0, "Derivative gain: the response to a rising cost", ge=0)

    def init(self, capacity: int, context: Context) -> State:
        limits = _limits(context)
        zeros = jnp.zeros_like(limits)
        return State(
            weight=zeros,
            integral=zeros,
            cost=zeros,
            slow_cost=zeros,
            episodes=jnp.zeros(()),
            gap=zeros,
            lowest=limits,
            highest=limits,
            running=jnp.zeros((context.n_envs, len(limits))),
            moments=RunningMeanStd.empty((1 + len(limits),)),
        )

    def evaluated(self, state: State, costs: Mapping[str, float]) -> State:
        cost = np.array([costs[key] for key in sorted(costs)], np.float32)
        rate = GAP_RATE if state.episodes else 1.0  # then evaluations are all that is known
        return state._replace(
            gap=state.gap + np.float32(rate) * (cost - state.cost - state.gap),
            lowest=np.minimum(state.lowest, cost),
            highest=np.maximum(state.highest, cost),
        )

    def stored(self, state: State, steps: Steps, rows: Rows | None, context: Context) -> State:
        limits = _limits(context)
        elapsed = steps.reward.size / context.first_budget
        state = _with_steps(state, steps, elapsed, context)
        is_known = (state.episodes > 0) | (state.gap != 0)
        measured = jnp.where(state.episodes > 0, state.cost, limits)
        lowest, highest = jnp.minimum(state.lowest, measured), jnp.maximum(state.highest, measured)
        # The gap lags, so without a floor a falling cost would seem to go below 0.
        estimate = jnp.where(is_known, jnp.maximum(state.cost + state.gap, lowest), limits)
        # Errors are shares of the limit, unless that is near 0, or is far more than costs vary.
        unit = _or_one(jnp.clip(jnp.abs(limits), (highest - lowest) / 20, highest - lowest))
        slowdown = 1 + (FINAL_SLOWDOWN - 1) * context.exploration_progress
        output, integral = self.pid(
            error=jnp.clip((estimate - limits) / unit + MARGIN * is_known, -1, 1),
            rise=jnp.minimum((state.cost - state.slow_cost) / unit, 1),
            integral=state.integral,
            elapsed=jnp.minimum(elapsed, MAX_ELAPSED) / slowdown,
        )
        weight = SMALL_WEIGHT * jnp.expm1(output)
        return state._replace(weight=weight, integral=integral, lowest=lowest, highest=highest)

    def pid(
        self, *, error: Array, rise: Array, integral: Array, elapsed: Scalar
    ) -> tuple[Array, Array]:
        """I ← (I + kᵢ·error·elapsed)₊, and u = (kₚ·error + I + k_d·rise₊)₊. Returns u and I."""
        integral = jnp.clip(integral + self.ki * error * elapsed, 0, MAX_OUTPUT)
        output = self.kp * error + integral + self.kd * jnp.maximum(rise, 0)
        return jnp.clip(output, 0, MAX_OUTPUT), integral

    def reward(self, state: State, steps: Steps, context: Context) -> Array:
        penalty = (state.multiplier * _costs(steps, context)).sum(-1)
        return (steps.reward - penalty) / (1 + state.weight.sum())  # which keeps the size steady

    def learn(self, state: State, steps: Steps, context: Context) -> tuple[State, Metrics]:
        cost = jnp.where(state.episodes > 0, state.cost, state.running.mean(0))
        return state, {
            f"{name}.{key}": values[index]
            for name, values in {"multiplier": state.multiplier, "train_cost": cost}.items()
            for index, key in enumerate(sorted(context.limits))
        }


def _with_steps(state: State, steps: Steps, elapsed: Scalar, context: Context) -> State:
    """Bring the averages up to date with steps that took the share `elapsed` of the budget."""
    costs = _costs(steps, context)
    ended = (steps.terminated | steps.truncated)[..., None]
    so_far = jnp.where(steps.first[0, :, None], 0.0, state.running)  # an episode may be abandoned
    running, totals = running_returns(so_far=so_far, reward=costs, ended=ended, gamma=1.0)
    had_episodes = state.episodes > 0
    window = jnp.clip(WINDOW_STEPS / context.first_budget, *WINDOW_SHARES)
    # The floor keeps 0 for "no episode has ended yet".
    older = jnp.maximum(state.episodes * jnp.exp(-elapsed / window), 1e-6 * had_episodes)
    episodes = older + ended.sum()
    cost = state.cost + jnp.where(ended, totals - state.cost, 0.0).sum((0, 1)) / _or_one(episodes)
    slow_cost = state.slow_cost - jnp.expm1(-elapsed / SLOW_WINDOW) * (state.cost - state.slow_cost)
    return state._replace(
        cost=cost,
        slow_cost=jnp.where(had_episodes, slow_cost, cost),
        episodes=episodes,
        gap=jnp.where(~had_episodes & ended.any(), 0.0, state.gap),
        running=running,
        moments=state.moments.update(
            jnp.concatenate([steps.reward[..., None], costs], -1), steps.real
        ),
    )


def _limits(context: Context) -> Array:
    return jnp.array([context.limits[key] for key in sorted(context.limits)], jnp.float32)


def _costs(steps: Steps, context: Context) -> Array:
    return jnp.stack([steps.info[key] for key in sorted(context.limits)], -1)


def _or_one(size: Array) -> Array:
    return jnp.where(size > 0, size, 1.0)
