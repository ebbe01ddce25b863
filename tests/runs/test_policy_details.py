"""A policy's probabilities and values, and the warning about a missing mask."""

import warnings

import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformReward

import keelrl
from keelrl.core.algorithms.ppo import PPO
from keelrl.core.loops.agent import Agent, PolicyState
from keelrl.runs.acting.jax_actor import JaxActor
from keelrl.runs.policy import Policy
from tests import toy_envs
from tests.helpers import ROOT, constant_output, context_of, task_of, train, weights

OLD = ROOT / "tests" / "fixtures" / "format-1"
ZERO = np.zeros(2)


def fixed_policy(actions, odds, **options):
    """A policy whose options have these odds, whatever it observes."""
    task = task_of(actions, **options)
    algorithm = PPO(hidden=()).prepare(task)
    shapes = jax.eval_shape(lambda: algorithm.init(context_of(task)).policy)
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    constant_output(zeros["params"]["logits"], np.log(odds))
    return Policy(JaxActor(Agent(task, algorithm), PolicyState(zeros, None)))


def stop_at_once(event):
    event.stop()


def test_probabilities_are_shared_among_the_allowed_actions():
    policy = fixed_policy(spaces.Discrete(3, start=5), [1, 2, 5])
    assert policy.probabilities(ZERO) == pytest.approx([1 / 8, 2 / 8, 5 / 8])
    masked = policy.probabilities([ZERO, ZERO], [[1, 1, 0], [1, 0, 1]])
    assert masked == pytest.approx(np.array([[1 / 3, 2 / 3, 0], [1 / 6, 0, 5 / 6]]))
    assert masked[0, 2] == 0 and policy.action_labels == [5, 6, 7]


def test_each_of_several_discrete_actions_gets_its_own_probabilities():
    policy = fixed_policy(spaces.MultiDiscrete([2, 3]), [1, 3, 2, 1, 1])
    first, second = policy.probabilities(ZERO)
    assert (first, second) == (pytest.approx([0.25, 0.75]), pytest.approx([0.5, 0.25, 0.25]))
    assert policy.action_labels is None


@pytest.mark.parametrize("method", ["__call__", "predict", "probabilities"])
def test_a_missing_mask_is_warned_of_once_at_the_caller_s_line(method):
    policy = fixed_policy(spaces.Discrete(2), [1, 2], masked=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert policy(ZERO, [1, 0]) == 0 and not caught
        getattr(policy, method)(ZERO)
        assert policy(ZERO) == 1
    (warning,) = caught
    assert warning.filename == __file__ and "info['action_mask']" in str(warning.message)


@pytest.mark.slow
def test_asking_respects_the_episode_so_far_and_does_not_advance_it():
    policy = keelrl.load(OLD / "dqn")  # it stacks two frames
    a, b = np.zeros(4), np.float32([0.02, 0.1, -0.02, 0.1])
    fresh = policy.value(b)
    policy(a)
    after_a = policy.value(b)
    assert after_a != fresh and policy.value(b) == after_a
    assert policy.value([a, b])[1] == pytest.approx(after_a)
    chances = policy.probabilities(b)
    assert chances.tolist() == np.eye(2)[policy(b)].tolist()
    assert policy.value(b) == fresh  # both frames are b, as at the start


@pytest.mark.slow
def test_values_keep_their_units_through_init_and_in_old_folders():
    def rich():
        return TransformReward(toy_envs.Constant(), lambda reward: 1000 * reward)

    run = train(rich, steps=2048, settings={"gamma": 0.5, "lr": 0.03})
    value = keelrl.load(run).value([0])
    assert value == pytest.approx(1000 / (1 - 0.5), rel=0.02)

    # At step 0 the weights are the earlier run's, and the new run's scale of rewards is still 1.
    again = train(toy_envs.Constant, init=run, callbacks=[stop_at_once])
    assert again.seeds[0]["best_step"] == 0 and keelrl.load(again).value([0]) == value
    assert keelrl.load(again).unfamiliar([0]) == []

    for path in run.path.glob("seed-0/*-details.safetensors"):
        path.unlink()
    assert keelrl.load(run).value([0]) == pytest.approx(value)
    (run.path / "seed-0" / "checkpoint.safetensors").unlink()
    with pytest.raises(keelrl.InputError, match=r"no value.*does have.*probabilities"):
        keelrl.load(run).value([0])


@pytest.mark.slow
def test_init_does_not_need_the_earlier_critics_to_fit():
    given = {"algo": "sac", "env_args": {"continuous": True}}
    first = train(toy_envs.Walk, **given)
    assert "critic/reward_scale" in weights(first, which="best-details")
    again = train(
        toy_envs.Walk, init=first, settings={"critics": 3}, callbacks=[stop_at_once], **given
    )
    assert keelrl.load(again)([0.5, 0]) == keelrl.load(first)([0.5, 0])


@pytest.mark.slow
def test_a_soft_value_says_so_and_an_old_best_policy_s_is_refused():
    with pytest.warns(UserWarning, match="entropy_backup=false"):
        keelrl.load(OLD / "sac", which="last").value([1, 0, 0])
    best = keelrl.load(OLD / "sac")  # from before the last checkpoint
    with pytest.raises(keelrl.InputError, match='which="last"'):
        best.value([1, 0, 0])
    with pytest.raises(keelrl.InputError, match="actions are continuous"):
        best.probabilities([1, 0, 0])


@pytest.mark.parametrize(("name", "cause"), [("a2c", "icm changed"), ("bc", "no critic")])
def test_a_value_that_is_not_the_environment_s_is_refused(name, cause):
    policy = keelrl.load(OLD / name, which="last")
    with pytest.raises(keelrl.InputError, match=cause):
        policy.value(policy.observation_space.sample())
