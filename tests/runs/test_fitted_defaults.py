"""The defaults of a run whose algorithm is left open follow the environment's measurements."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from gymnasium import spaces

import keelrl
from keelrl.common.storage.measurements import EnvMeasurements
from keelrl.runs.resolve.fitted_defaults import fitted_settings
from tests.helpers import VECTOR, task_of, train
from tests.toy_envs import Walk

SHORT = EnvMeasurements(episode_length=20, time_limit=20, terminated_share=0)
SEASON = replace(SHORT, terminated_share=1, reached_limit=True, shows_time=True, fixed_length=True)
OPTIONS = spaces.Discrete(3)


def fitted(algo, measured, actions=OPTIONS, steps=100_000, given=()):
    return fitted_settings(algo, task_of(actions), measured, steps, given)


def stored_settings(env=Walk, algo=None, steps=50_000, settings=None):
    run = train(env, algo, steps, settings, callbacks=[keelrl.Event.stop])
    return json.loads(Path(run, "config.json").read_text())["settings"]


@pytest.mark.parametrize("algo", ["ppo", "sac", "dqn"])
def test_gamma_is_raised_and_never_lowered(algo):
    long = replace(SHORT, time_limit=1000)
    assert [fitted(algo, x)["gamma"] for x in (SHORT, long, SEASON)] == [0.99, 0.995, 1]


def test_ppo_explores_by_the_kind_of_action():
    unbounded = spaces.Box(-float("inf"), float("inf"), (6,))
    found = [fitted("ppo", SHORT, actions) for actions in (OPTIONS, VECTOR, unbounded)]
    assert [x["entropy_coef"] for x in found] == [0.1, 0.04, 0.03]
    assert [x.get("initial_std") for x in found] == [None, 0.4, None]


def test_a_setting_is_not_fitted_if_it_would_change_what_a_given_one_means():
    coupled = {"anneal_entropy", "episodes_per_seed"}
    assert coupled <= fitted("ppo", SEASON).keys()
    assert not coupled & fitted("ppo", SEASON, given={"entropy_coef", "n_envs"}).keys()


def test_sparse_rewards_get_held_noise_and_a_warm_up_of_at_most_a_tenth():
    sparse = replace(SHORT, sparse=True)
    assert "noise_steps" not in fitted("dqn", SHORT)
    assert fitted("dqn", sparse)["noise_steps"] == 100
    warm_ups = [fitted("sac", sparse, VECTOR, steps)["random_steps"] for steps in (60_000, 10**6)]
    assert warm_ups == [6_000, 10_000]


@pytest.mark.slow
def test_a_run_stores_the_fitted_values_beside_the_user_s_and_gains_no_memory():
    found = stored_settings(settings={"activation": "tanh"})
    assert (found["episodes_per_seed"], found["anneal_entropy"]) == (8, True)
    assert found["activation"] == "tanh"
    assert (found["frame_stack"], found["previous_action"], found["recurrent"]) == (1, False, False)


@pytest.mark.slow
@pytest.mark.parametrize("case", [{"algo": "ppo"}, {"steps": 49_999}, {"env": Walk()}])
def test_a_named_algorithm_a_short_run_and_an_object_keep_the_usual_defaults(case):
    found = stored_settings(**case)
    assert (found["activation"], found["anneal_entropy"]) == ("tanh", False)


def test_ppo_gets_a_bounded_activation_if_rewards_are_sparse():
    found = [fitted("ppo", replace(SHORT, sparse=sparse)) for sparse in (False, True)]
    assert [x["activation"] for x in found] == ["relu", "tanh"]
