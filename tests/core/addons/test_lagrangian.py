import math

import jax
import numpy as np
import pytest
from gymnasium import spaces

from keelrl.core.addons.lagrangian import MAX_OUTPUT, MAX_WEIGHT, Lagrangian
from keelrl.core.buffers.types import Steps
from tests.helpers import context_of, task_of

TASK = task_of(spaces.Discrete(2))
ADDON = Lagrangian(kp=2.0, ki=10.0, kd=3.0)


@jax.jit
def store(state, rewards, costs, ends, limits, first):
    steps = Steps(None, first, None, rewards, None, ends & False, ends, None, costs)
    context = context_of(TASK, n_envs=1, first_budget=400.0, limits=limits)
    state = ADDON.stored(state or ADDON.init(0, context), steps, None, context)
    return state, ADDON.reward(state, steps, context), ADDON.learn(state, steps, context)[1]


def collect(costs, limits, state=None, rewards=(1, -1, 1, -1), ends=(0, 1, 0, 1), restarted=False):
    """Four steps, which are a hundredth of the budget. By default they are two episodes."""
    columns = {key: np.float32(x)[:, None] for key, x in costs.items()}
    limits = {key: np.float32(x) for key, x in limits.items()}
    first, ends = np.bool_([restarted, *ends[:-1]])[:, None], np.bool_(ends)[:, None]
    stored = store(state, np.float32(rewards)[:, None], columns, ends, limits, first)
    return jax.tree.map(np.asarray, stored)


@pytest.mark.parametrize(
    ("error", "rise", "before", "output", "after"),
    [
        (0.5, 0.1, 1.0, 1.0 + 1.5 + 0.3, 1.5),
        (0.5, -0.1, 1.0, 1.0 + 1.5, 1.5),  # a falling cost is not held back
        (-0.2, 0.1, 1.0, -0.4 + 0.8 + 0.3, 0.8),
        (-1.0, 0.0, 0.5, 0.0, 0.0),  # time under the limit earns no credit
        (1.0, 1.0, MAX_OUTPUT, MAX_OUTPUT, MAX_OUTPUT),
    ],
)
def test_the_pid_update(error, rise, before, output, after):
    result = ADDON.pid(error=error, rise=rise, integral=before, elapsed=0.1)
    assert result == pytest.approx((output, after), abs=1e-6)


def test_one_iteration_by_hand():
    state, rewards, logged = collect({"c": [0, 4, 0, 8]}, {"c": 4})
    # The mean total is 6. That is 2 over, and 2 is also the widest excess so far: the error is 1.
    weight = 0.05 * math.expm1(2 * 1 + 10 * 1 * 0.01)
    multiplier = weight * 1 / math.sqrt(11 + 0.3**2)  # the costs have variance 11 and mean 3
    assert logged == pytest.approx({"multiplier.c": multiplier, "train_cost.c": 6})
    penalized = np.array([1, -1 - 4 * multiplier, 1, -1 - 8 * multiplier])
    assert rewards[:, 0] == pytest.approx(penalized / (1 + weight), rel=1e-5)

    state, _, logged = collect({"c": [0, 4, 0, 5]}, {"c": 4}, state)
    older = 2 * math.exp(-0.01 / 0.03)  # what the first two episodes still count for
    cost = (6 * older + 4 + 5) / (older + 2)
    error = (cost - 4) / 2 + 0.01
    assert logged["train_cost.c"] == pytest.approx(cost)
    assert state.weight == pytest.approx(0.05 * math.expm1(2 * error + 0.1 + 0.1 * error), rel=1e-5)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_units_of_a_cost_change_nothing(unit):
    _, usual, _ = collect({"c": [0, 4, 0, 8]}, {"c": 4})
    _, scaled, _ = collect({"c": unit * np.array([0, 4, 0, 8])}, {"c": 4 * unit})
    assert scaled == pytest.approx(usual, rel=1e-5)


def test_each_limit_has_its_own_multiplier():
    costs = {"slack": [1, 1, 1, 2], "binding": [0, 4, 0, 8]}
    state, rewards, logged = collect(costs, {"slack": 9, "binding": 4})
    assert logged["multiplier.slack"] == 0
    assert rewards == pytest.approx(collect({"c": costs["binding"]}, {"c": 4})[1])
    state = ADDON.evaluated(state, {"slack": 12.5, "binding": 6})
    assert state.gap == pytest.approx([0, 0.4 * (12.5 - 2.5)])


def test_a_limit_of_0_raises_the_weight_up_to_its_cap():
    state = None
    for _ in range(100):
        state, rewards, _ = collect({"c": [0, 0, 0, 1]}, {"c": 0}, state)
    assert state.weight == pytest.approx(MAX_WEIGHT, rel=1e-4) and abs(rewards).max() < 3


def test_costs_that_only_exploration_has_stop_counting():
    state = None
    for _ in range(30):
        state, *_ = collect({"c": [0, 4, 0, 8]}, {"c": 4}, state)
        state = ADDON.evaluated(state, {"c": 1.0})
    assert state.gap == pytest.approx(-5) and state.weight == 0


def test_evaluations_stand_in_where_no_episode_ends():
    endless = {"costs": {"c": [1, 1, 1, 1]}, "limits": {"c": 2}, "ends": (0, 0, 0, 0)}
    state, _, logged = collect(**endless)
    assert logged == {"multiplier.c": 0, "train_cost.c": 4}
    state, *_ = collect(**endless, state=ADDON.evaluated(state, {"c": 10.0}))
    assert state.weight == pytest.approx(0.05 * math.expm1(2.1))


@pytest.mark.parametrize(("restarted", "cost"), [(False, 8), (True, 4)])
def test_the_cost_of_an_abandoned_episode_is_not_added_to_the_next(restarted, cost):
    costs = {"c": [1, 1, 1, 1]}
    state, *_ = collect(costs, {"c": 4}, ends=(0, 0, 0, 0))
    *_, logged = collect(costs, {"c": 4}, state, ends=(0, 0, 0, 1), restarted=restarted)
    assert logged["train_cost.c"] == pytest.approx(cost)
