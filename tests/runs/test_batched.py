"""Batched environments through whole runs, and through the commands that follow one."""

import json
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import gymnasium as gym
import jax
import numpy as np
import polars as pl
import pytest
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward

import keelrl
from keelrl.extend import Addon
from tests import toy_envs
from tests.batched_envs import DISABLED, FORMS, NEXT, SAME, Tally, length_of
from tests.helpers import (
    assert_resumes_exactly,
    codes,
    cut_short,
    metrics,
    same_bits,
    train,
    weights,
)

pytestmark = pytest.mark.slow
FIRST_LENGTHS = [3, 1, 4, 2]  # of the members of `Tally`


def stored(run, name):
    return json.loads((run.path / name).read_text())


def notes_of(env, *arguments, **options):
    events = []
    run = train(env, *arguments, callbacks=[events.append], **options)
    return run, " ".join(events[0].values["notes"])


def first_allowed(obs, mask):
    return int(np.argmax(mask))


@pytest.mark.parametrize("form", ["next-step", "same-step", "disabled", "sb3"])
def test_the_policy_and_the_baselines_play_each_member_s_first_episode(form):
    settings = {"final_episodes": 6, "diagnose": True}
    run = train(FORMS[form], settings=settings, baselines=[first_allowed], metrics=["cost"])
    lengths = [*FIRST_LENGTHS, 3, 1]
    result = stored(run, "seed-0/result.json")
    assert result["lengths"] == lengths
    assert result["metrics"]["cost"]["sum"] == [6, 1, 10, 3, 6, 1]
    played = {x["name"]: x for x in stored(run, "baselines.json")["baselines"]}
    assert [x["lengths"] for x in played.values()] == [lengths] * 3
    assert played["first_allowed"]["returns"] == [61, 10, 101, 31, 61, 10]
    assert stored(run, "probe.json")["lengths"][:4] == FIRST_LENGTHS


@dataclass(frozen=True)
class KeepsSteps(Addon):
    """Keeps the steps that go to the learner."""

    needs_python = True
    kept: ClassVar[list] = []

    def in_python(self, task, methods):
        self.kept.clear()
        return lambda steps: self.kept.append(steps) or steps


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
@pytest.mark.parametrize("form", ["next-step", "same-step", "disabled", "list-same_step", "sb3"])
def test_the_learner_gets_the_true_steps_and_logs_the_true_returns(form, algo):
    run = train(FORMS[form], algo, addons=[KeepsSteps()])
    steps = jax.tree.map(lambda *parts: np.concatenate(parts), *KeepsSteps.kept)
    real = np.ones(256, bool) if steps.real is None else steps.real
    assert real.all() == (form != "next-step")
    returns = {}  # by the row that ends the episode
    for member in range(4):
        episode = time = earned = 0
        for row in filter(real.item, range(member, 256, 4)):
            assert steps.obs.features[row].tolist() == [member, episode, time]
            time += 1
            ended, reward = time == length_of(member, episode), 10 * time + steps.action[0][row, 0]
            assert steps.next_obs.features[row].tolist() == [member, episode, time]
            assert steps.reward[row] == reward
            assert steps.terminated[row] == (ended and episode % 2 == 0)
            assert steps.truncated[row] == (ended and episode % 2 == 1)
            earned += reward
            if ended:
                returns[row], episode, time, earned = earned, episode + 1, 0, 0
    since = 0
    for row in metrics(run):
        expected = [x for end, x in returns.items() if since <= end < row["step"]]
        assert row["train_return"] == pytest.approx(np.mean(expected))
        since = row["step"]
    assert since == 256


def test_a_step_that_only_resets_is_not_in_the_logged_rewards_or_targets():
    rows = metrics(train(partial(Tally, lengths=[1]), settings={"gamma": 0.0}))
    assert all(row["target"] == pytest.approx(row["reward"], rel=1e-4) for row in rows)
    assert {row["episode_length"] for row in rows} == {1}
    assert all(row["reward"] == pytest.approx(row["train_return"]) for row in rows)


@dataclass(frozen=True)
class SpoilsResetSteps(Addon):
    """Puts other values into each step that only reset, where they must change nothing."""

    by: float = 0.0
    needs_python = True

    def in_python(self, task, methods):
        def spoil(steps):
            def spoiled(obs):
                return obs._replace(features=obs.features + np.float32(self.by) * rows)

            rows = ~steps.real[:, None] & [True, True, False]
            return steps._replace(obs=spoiled(steps.obs), next_obs=spoiled(steps.next_obs))

        return spoil


@pytest.mark.parametrize(
    ("algo", "addons", "options"),
    [
        ("ppo", ["rnd"], {"limits": {"cost": 3}}),
        ("dqn", ["icm"], {}),
        ("dqn", ["per"], {}),
        ("off-policy-a2c", [], {}),
    ],
)
def test_nothing_is_learned_from_a_step_that_only_resets(algo, addons, options):
    plain, spoiled = (
        weights(train(Tally, algo, addons=[SpoilsResetSteps(by), *addons], **options))
        for by in (0.0, 7.0)
    )
    assert same_bits(plain, spoiled)


@pytest.mark.parametrize(("algo", "mode"), [("ppo", NEXT), ("dqn", NEXT), ("ars", DISABLED)])
def test_a_run_resumes_exactly(algo, mode):
    settings = {"rollout": 64} if algo == "ars" else {}
    assert_resumes_exactly(Tally, algo, settings, env_args={"mode": mode.value})


@pytest.mark.parametrize(
    ("env", "message"), [(Tally(5, SAME), "has 4 environments"), (Tally(4, NEXT), "next-step")]
)
def test_a_run_is_not_resumed_on_another_kind_of_batch(env, message):
    folder = cut_short(Tally, "dqn", 190, env_args={"mode": SAME.value})
    with pytest.raises(keelrl.KeelError, match=message):
        keelrl.resume(folder, env=env)


def test_eval_record_and_check_take_a_batch():
    run = train(Tally)
    assert keelrl.evaluate(run, video="clip.gif", workers=0)
    keelrl.record(run, out="log.csv", episodes=6, noise=0.5)
    keelrl.record(first_allowed, env=Tally(mode=SAME), out="rule.csv", episodes=6)
    for log in map(pl.read_csv, ("log.csv", "rule.csv")):
        ends = log.filter(pl.col("terminated").cast(bool))
        assert (ends["step"] + 1).to_list() == [*FIRST_LENGTHS, 3, 1] and len(log) == 14
    checked = keelrl.check(CartPoleVectorEnv(num_envs=16))
    assert codes(checked) == [] and 15 < checked["random_return"]["mean"] < 30


def test_evaluation_on_the_one_object_lets_long_episodes_end():
    run, notes = notes_of(Tally(lengths=[9]), settings={"rollout": 8, "evaluations": 32})
    assert "each evaluation restarts the batch" in notes
    assert {row.get("episode_length", 9) for row in metrics(run)} == {9}
    assert sum("episode_length" in row for row in metrics(run)) == 6


def test_the_batch_decides_n_envs_and_a_guessed_mode_is_shown():
    with pytest.raises(keelrl.InputError, match="n_envs must be 5, the num_envs"):
        train(Tally(5))
    notes = notes_of(FORMS["undeclared-same-step"])[1]
    assert "next-step is assumed" in notes and "each of the 4 members takes only 64 steps" in notes


def test_a_misspelt_key_of_info_is_refused():
    with pytest.raises(keelrl.InputError, match="Did you mean 'cost'"):
        train(Tally, limits={"cots": 1})


def test_an_id_with_num_envs_makes_its_batch():
    run = train("CartPole-v1", env_args={"num_envs": 4, "max_episode_steps": 5})
    assert (stored(run, "config.json")["autoreset"], run.mean) == ("NextStep", 5)


def walks():
    return gym.vector.SyncVectorEnv(
        [lambda n=n: gym.wrappers.TimeLimit(toy_envs.Walk(), n) for n in (4, 7, 9, 11)]
    )


def test_normalising_wrappers_change_nothing_in_a_copy():
    plain = train(lambda: gym.vector.VectorWrapper(walks()))
    run, notes = notes_of(lambda: NormalizeReward(NormalizeObservation(walks())))
    assert "NormalizeObservation is frozen" in notes and "NormalizeReward is frozen" in notes
    assert run.mean == pytest.approx(plain.mean, rel=1e-4)


def test_an_object_s_normalising_wrapper_is_left_as_it_is():
    env = NormalizeObservation(walks())
    assert "keeps its statistics in your object" in notes_of(env)[1]
    assert env.update_running_mean and env.obs_rms.count > 256


def test_vec_normalize_never_changes_the_units_of_a_score():
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    def normalized():
        return VecNormalize(make_vec_env("CartPole-v1", 4))

    run = train(normalized())
    assert run.mean == np.mean(stored(run, "seed-0/result.json")["lengths"])
    assert same_bits(weights(train(normalized)), weights(train(lambda: normalized().venv)))


def test_an_envpool_gets_the_run_s_seeds():
    envpool = pytest.importorskip("envpool")
    pool = partial(envpool.make_gymnasium, "CartPole-v1", num_envs=4)
    first, second = train(partial(pool, seed=1)), train(partial(pool, seed=2))
    assert same_bits(weights(first), weights(second))
    assert keelrl.evaluate(first, env=pool(), episodes=4).mean == first.mean
    with pytest.raises(keelrl.InputError, match="without batch_size"):
        train(pool(batch_size=2))
