from dataclasses import replace

import jax
import numpy as np
import pytest
from gymnasium import spaces

from keelrl.core.algorithms.dqn import DQN
from keelrl.errors import InputError
from tests.helpers import batch_of, constant_output, context_of, flat, task_of

TASK = task_of(spaces.Discrete(2))
CONTEXT = context_of(TASK)


def dqn(**settings):
    return DQN(hidden=(8, 8), **settings).prepare(TASK)


def known_state(algorithm):
    """Online Q is (3, −1) everywhere, and the target's is (2, 4)."""
    state = algorithm.init(CONTEXT)
    online, target = jax.tree.map(np.array, (state.policy, state.target))
    constant_output(online["params"]["Linear_0"], [3, -1])
    constant_output(target["params"]["Linear_0"], [2, 4])
    return state._replace(policy=online, target=target)


@pytest.mark.parametrize(("double", "expected"), [(False, 4.6), (True, 2.8)])
def test_the_target_network_values_the_next_action(double, expected):
    algorithm = dqn(double=double)
    ends = {"terminated": np.array([0, 1, 0, 1], bool), "truncated": np.array([0, 0, 1, 1], bool)}
    batch = batch_of(TASK, (4,), reward=np.float32([1, -2, 1, -2]), **ends)
    target = algorithm.target(known_state(algorithm), batch, CONTEXT)
    np.testing.assert_allclose(target, [expected, -2, expected, -2], rtol=1e-6)


@pytest.mark.parametrize(("double", "allowed", "expected"), [(False, 0, 2.8), (True, 1, 4.6)])
def test_a_masked_action_is_not_bootstrapped_from(double, allowed, expected):
    algorithm, batch = dqn(double=double), batch_of(TASK, (1,), reward=np.float32([1]))
    batch = replace(batch, next_obs=batch.next_obs._replace(mask=np.arange(2)[None] == allowed))
    assert algorithm.target(known_state(algorithm), batch, CONTEXT)[0] == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "slope"), [("huber", 1.0), ("squared", 3.8)])
def test_the_error_and_the_loss_on_it(loss, slope):
    algorithm, batch = dqn(loss=loss), batch_of(TASK, (1,), reward=np.float32([1]))
    state = jax.tree.map(np.zeros_like, known := known_state(algorithm))
    constant_output(state.policy["params"]["Linear_0"], [3, -1])  # only this bias has a slope
    batch = replace(batch, action=batch.action._replace(discrete=np.int32([[1]])))
    update = algorithm.update(state._replace(target=known.target), batch, CONTEXT)
    assert update.error[0] == pytest.approx(2.8 + 1)
    assert update.signals["gradient_norm"] == pytest.approx(slope)


@pytest.mark.parametrize(("period", "copied"), [(1, True), (5, False)])
def test_period_one_is_the_single_network_form(period, copied):
    algorithm = dqn(target_period=period)
    state = algorithm.update(algorithm.init(CONTEXT), batch_of(TASK), CONTEXT).state
    assert np.array_equal(flat(state.policy), flat(state.target)) == copied


@pytest.mark.slow
def test_noise_is_learned_and_used_in_training_only():
    algorithm = dqn(noisy=True, epsilon_start=0, learning_starts=0)
    state, batch = algorithm.init(CONTEXT), batch_of(TASK, (256,))

    def chosen(seed, deterministic):
        context = context_of(TASK, seed, deterministic=deterministic)
        return algorithm.act(state.policy, batch.obs, None, context).action.discrete

    assert algorithm.epsilon(CONTEXT) == 0
    assert np.array_equal(chosen(1, True), chosen(2, True))
    assert not np.array_equal(chosen(1, False), chosen(2, False))
    after = algorithm.update(state, batch, CONTEXT).state
    noise = [s.policy["params"]["Linear_0"]["kernel_noise"] for s in (state, after)]
    assert not np.array_equal(*noise)
    targets = [algorithm.target(state, batch, context_of(TASK, seed)) for seed in (1, 2)]
    assert np.array_equal(*targets)


def test_epsilon_is_one_in_the_warm_up_and_then_follows_its_schedule():
    def epsilon(algorithm, step, share):
        return algorithm.epsilon(context_of(TASK, step=step, exploration_progress=share))

    assert [epsilon(dqn(noisy=True), 5000, share) for share in (0, 0.1, 0.2)] == [1, 0.5, 0]
    plain, own = dqn(), dqn(epsilon_points=((0, 0.5), (0.5, 0.1), (1, 0.0)))
    assert epsilon(plain, 999, 0.5) == 1
    assert epsilon(plain, 1000, 0.1) == pytest.approx(0.525)
    assert epsilon(plain, 1000, 0.9) == pytest.approx(0.05)
    assert epsilon(own, 1000, 0.75) == pytest.approx(0.05)
    with pytest.raises(InputError, match="in order"):
        dqn(epsilon_points=((1, 0.5), (0, 0.1)))
