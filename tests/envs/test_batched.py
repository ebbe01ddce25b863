"""The steps that a batched environment gives, against values that are known."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from hypothesis import given, settings
from hypothesis import strategies as st

import keelrl
from keelrl.envs import batched_autoreset
from keelrl.envs.autoreset import RESET_STEP
from keelrl.envs.batched_autoreset import BatchedAutoreset
from keelrl.envs.episode_queue import EpisodeQueue
from keelrl.envs.factory import resolve_env
from keelrl.envs.gymnasium_vector import VectorEnvs
from keelrl.envs.single_from_vector import SingleFromVector
from keelrl.envs.spaces.actions import Action
from keelrl.envs.vector.info import Column
from keelrl.envs.vector.masks import flat_masks
from tests.batched_envs import (
    ACTIONS,
    DISABLED,
    FORMS,
    NEXT,
    OBSERVATIONS,
    SAME,
    Tally,
    forbidden,
    length_of,
    wrapped,
)
from tests.helpers import task_of

TASK = task_of(ACTIONS, OBSERVATIONS, masked=True)  # the features are member, episode and time
every_form = pytest.mark.parametrize(
    "form", [pytest.param(x, marks=[pytest.mark.slow] * (x == "sb3")) for x in FORMS]
)


def envs_of(env):
    return VectorEnvs(resolve_env(env).make(), TASK, owned=False)


def started(env, **options):
    training = BatchedAutoreset(envs_of(env), TASK, "tally", 0, ["cost", RESET_STEP], **options)
    training.start()
    return training


def advance(training, steps):
    """Take the first allowed action. Returns (now, action, result, info) for each step."""
    taken = []
    for _ in range(steps):
        now = training.now
        action = now.obs.mask.argmax(1)
        taken.append((now, action, training.step(Action(action[:, None])), training.info))
    training.set_snapshot_point()
    return taken


@every_form
@settings(max_examples=15, deadline=None, derandomize=True)
@given(count=st.integers(1, 5), lengths=st.lists(st.integers(1, 5), min_size=1, max_size=4))
def test_every_member_s_steps_are_exactly_its_episodes(form, count, lengths):
    taken = advance(started(FORMS[form](num_envs=count, lengths=lengths)), 14)
    has_reset_steps = "next" in form or form == "mask-method"
    for member in range(count):
        episode, time, just_ended = 0, 0, False
        for now, action, result, info in taken:
            outcome = result.reward[member], result.terminated[member], result.truncated[member]
            is_reset_step, just_ended = just_ended and has_reset_steps, False
            assert info[RESET_STEP][member] == is_reset_step
            assert now.first[member] == (time == 0)
            if is_reset_step:
                assert (*outcome, info["cost"][member]) == (0, False, False, 0)
                continue
            assert now.obs.features[member].tolist() == [member, episode, time]
            assert now.obs.mask[member].argmin() == forbidden(member, time)
            time += 1
            just_ended = time == length_of(member, episode, lengths)
            terminated = just_ended and episode % 2 == 0
            assert outcome == (10 * time + action[member], terminated, just_ended - int(terminated))
            assert result.obs.features[member].tolist() == [member, episode, time]
            allowed = (np.arange(3) != forbidden(member, time)) | terminated
            assert result.obs.mask[member].tolist() == allowed.tolist()
            assert info["cost"][member] == time
            if just_ended:
                episode, time = episode + 1, 0


@every_form
def test_one_policy_plays_the_first_episode_of_the_member_that_its_seed_names(form):
    env = SingleFromVector(resolve_env(FORMS[form]()).make())
    for seed in (6, 5, 8):
        member, (obs, _), ended, costs = seed % 4, env.reset(seed=seed), False, []
        while not ended:
            obs, _, ended, _, info = env.step(env.action_masks().argmax())
            costs.append(info["cost"])
        assert costs == list(range(1, length_of(member, 0) + 1))
        assert (*obs["who"], obs["time"]) == (member, 0, len(costs))


def test_episodes_start_together_under_their_batch_s_seed():
    env = Tally()
    envs = envs_of(env)
    queue = EpisodeQueue(envs, range(6, 13))
    assert queue.take(range(4), others_running=False) == {2: 0, 3: 1}
    assert queue.take([2], others_running=True) == {}
    assert queue.take([3], others_running=False) == {0: 2, 1: 3, 2: 4, 3: 5}
    assert queue.take([0], others_running=False) == {0: 6}
    assert queue.take([0], others_running=False) == {}
    envs.reset({2: 6, 3: 7})
    assert env.seeds == [4]


@pytest.mark.parametrize("mode", [NEXT, SAME, DISABLED])
@pytest.mark.parametrize("steps", [0, 1, 7])
def test_a_snapshot_brings_the_batch_back(mode, steps):
    whole, resumed = (started(Tally(mode=mode), episodes_per_seed=2) for _ in range(2))
    advance(whole, 3)
    whole.start()
    advance(whole, steps)
    assert resumed.restore(whole.snapshot())
    np.testing.assert_equal(advance(resumed, 5), advance(whole, 5))
    assert resumed.episode.tolist() == whole.episode.tolist()
    assert resumed.envs.adapter.env.seeds[-1] == whole.envs.adapter.env.seeds[-1]


def test_after_too_many_actions_the_batch_starts_anew_with_a_new_seed(monkeypatch):
    monkeypatch.setattr(batched_autoreset, "MAX_KEPT_NUMBERS", 20)
    whole, resumed = started(Tally()), started(env := Tally())
    advance(whole, 6)
    assert len(whole.snapshot()["discrete"]) == 0
    assert not resumed.restore(whole.snapshot())
    assert resumed.time == 6 and resumed.now.first.all() and len(set(env.seeds)) == 2


def test_episodes_are_numbered_as_they_begin():
    training = started(Tally(mode=SAME), episodes_per_seed=2)
    advance(training, 2)  # the lengths are 3, 1, 4 and 2
    assert training.episode.tolist() == [0, 4, 2, 5]


def test_a_restart_waits_until_every_member_has_finished_an_episode():
    training = started(Tally())
    waits = [not training.may_restart for _ in range(5) if advance(training, 1)]
    assert waits == [True, True, True, False, False]


def test_what_a_vector_wrapper_adds_to_info_is_read_beside_the_final_info():
    envs = envs_of(wrapped(RecordEpisodeStatistics, SAME))
    obs = envs.reset({0: 0})
    envs.step(Action(obs.mask.argmax(1)[:, None]), range(4))
    assert envs.info_values("episode.l") == [None, 1, None, None]


def test_masks_of_several_actions_may_come_joined_or_apart():
    first, second = np.array([[1, 0], [0, 1]]), np.array([[1, 1, 0], [0, 0, 1]])
    joined, rows = np.hstack([first, second]), np.ones(2, bool)
    for masks in (joined, (first, second), list(zip(first, second, strict=True))):
        assert (flat_masks(Column.of(masks, 2), rows, (2, 3)) == joined).all()


class IgnoresResetMask(Tally):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)


class TakesNoOptions(Tally):
    def reset(self, *, seed=None):
        return super().reset(seed=seed)


def altered(change, **options):
    """A `Tally` whose steps' results pass through `change`."""
    env = Tally(**options)
    env.step = lambda actions: change(*Tally.step(env, actions))
    return env


def without_final_obs(*result):
    return *result[:4], {key: x for key, x in result[4].items() if "final" not in key}


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (IgnoresResetMask(mode=DISABLED), "must reset only the flagged members"),
        (TakesNoOptions(mode=DISABLED), "must reset only the flagged members"),
        (altered(without_final_obs, mode=SAME), r"last observation is missing.*'final_obs'"),
        (altered(without_final_obs, mode=SAME, declared=False), "declares no mode.*autoreset_mode"),
        (altered(lambda *x: x[:4]), r"step\(\) must return"),
        (altered(lambda obs, r, *x: (obs, r.sum(), *x)), "rewards of shape .* each of the 4"),
        (altered(lambda obs, *x: (obs | {"who": obs["who"].T}, *x)), r"\(2, 4\).*each of 4"),
        (altered(lambda *x: (*x[:4], {})), "mask is missing"),
        (altered(lambda *x: (*x[:4], {"action_mask": np.zeros((4, 3))})), "allows no action"),
        (altered(lambda *x: (*x[:4], {"action_mask": np.ones(3)})), "a row for each of the 4"),
        (altered(lambda *x: (*x[:4], x[4] | {"cost": np.ones(3)})), "one finite number"),
        (altered(lambda *x: (*x[:4], x[4] | {"cost": 7.0})), "for each of the 4 members"),
        (altered(lambda *x: (*x[:4], {"action_mask": -np.ones((4, 3))})), "True or 1"),
        (altered(lambda *x: (*x[:4], x[4] | {"final_obs": x[0]})), "belongs to same-step"),
        (altered(lambda *x: (*x[:4], x[4] | {"final_obs": [0]}), mode=SAME), "has 1 row"),
    ],
)
def test_a_broken_batch_is_refused_with_the_fix(env, message):
    with pytest.raises(keelrl.InputError, match=message):
        advance(started(env), 4)


def test_an_unknown_mode_or_a_missing_space_is_refused():
    env = Tally()
    env.metadata = {"autoreset_mode": "sometimes"}
    with pytest.raises(keelrl.InputError, match=r"'sometimes'.*NEXT_STEP"):
        envs_of(env)
    env.single_action_space, env.action_space = None, spaces.MultiDiscrete([3] * 4)
    with pytest.raises(keelrl.InputError, match="has no single_action_space"):
        envs_of(env)
