"""What must hold for every algorithm, on both loops."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from gymnasium import spaces

from keelrl.algorithms.dqn import DQN
from keelrl.algorithms.ppo import PPO
from keelrl.algorithms.sac import SAC
from tests import jax_envs, toy_envs
from tests.helpers import batch_of, context_of, flat, metrics, task_of, train

LOOPS = {"host": toy_envs.Constant, "compiled": jax_envs.Constant}
VALUE_ONLY = {
    "ppo": {"lr": 2e-2, "epochs": 8},
    "dqn": {"lr": 1e-2, "updates": 16, "target_period": 10},
    "sac": {"lr": 1e-2, "updates": 8, "tau": 0.1, "entropy_backup": False, "anneal_lr": True},
}


def learned_value(loop, algo, addons=(), **ending):
    run = train(
        LOOPS[loop],
        algo,
        6400 if algo == "ppo" else 2400,
        {"gamma": 0.9, "n_step": ... if algo == "ppo" else 2 - bool(ending), **VALUE_ONLY[algo]},
        env_args={"continuous": algo == "sac", **ending},
        addons=addons,
    )
    assert run.summary["loop"] == loop and run.mean == 5
    return np.mean([row["value" if algo == "ppo" else "q"] for row in metrics(run)[-10:]])


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize(("algo", "addons"), [("ppo", ()), ("dqn", ("per",)), ("sac", ("per",))])
def test_a_time_limit_is_bootstrapped_through_in_raw_reward_units(loop, algo, addons):
    assert learned_value(loop, algo, addons) == pytest.approx(10, abs=0.2)


@pytest.mark.parametrize("loop", LOOPS)
def test_termination_wins_when_both_flags_are_set(loop):
    # One step in five ends the episode: Q = 1 + 0.9 × 0.8 × Q.
    assert learned_value(loop, "sac", terminated=True) == pytest.approx(1 / 0.28, abs=0.25)


@pytest.mark.parametrize(
    "algorithm", [DQN(), SAC(), PPO(objective="kl")], ids=["dqn", "sac", "ppo"]
)
def test_a_sample_of_zero_weight_changes_nothing(algorithm):
    task = task_of(spaces.Box(-1, 1, (1,)) if isinstance(algorithm, SAC) else spaces.Discrete(2))
    algorithm, context = replace(algorithm, hidden=(8,)).prepare(task), context_of(task)
    state, shape = algorithm.init(context), (1, 8) if isinstance(algorithm, PPO) else (8,)
    update = jax.jit(lambda batch: algorithm.update(state, batch, context).state)

    def after(weight, scale):
        batch = batch_of(task, shape, weight=np.float32([weight, *[1] * 7]).reshape(shape))
        for values in (batch.reward[..., :1], batch.obs.features[..., 0, :]):
            values *= scale
        extras = algorithm.act(state.policy, batch.obs, None, context).extras
        return flat(update(replace(batch, extras=extras)))

    np.testing.assert_allclose(after(0, 1), after(0, 30), atol=1e-7)
    assert not np.allclose(after(1, 1), after(1, 30), atol=1e-4)


EVERY_DQN_OPTION = {
    "dueling": True,
    "noisy": True,
    "layer_norm": True,
    "tau": 0.1,
    "target_period": 1,
}
LEARNERS = {
    "ppo": ("ppo", False, {"lr": 1e-2, "epochs": 4, "rollout": 128}),
    "ppo-kl-continuous": (
        "ppo",
        True,
        {"lr": 1e-2, "epochs": 4, "rollout": 128, "objective": "kl"},
    ),
    "dqn": ("dqn", False, {"lr": 1e-2, "updates": 8, "batch_size": 32, **EVERY_DQN_OPTION}),
    "sac": ("sac", True, {"lr": 1e-2, "updates": 2, "batch_size": 32}),
}
UNITS = {
    "large": {"obs_shift": 1e5, "obs_scale": 300.0, "reward_scale": 1e4},
    "small": {"obs_scale": 1e-5, "reward_scale": 1e-4},
}


@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize("learner", LEARNERS)
def test_it_learns_whatever_the_units(learner, units):
    algo, continuous, settings = LEARNERS[learner]
    settings = {**settings, "gamma": 0.9, "final_episodes": 50}
    run = train(
        toy_envs.Walk, algo, 4000, settings, env_args={"continuous": continuous, **UNITS[units]}
    )
    # Standing still earns about −10, and the best policy about −1.5.
    assert run.mean / UNITS[units]["reward_scale"] > -3.5


def test_a_user_s_jax_environment_is_learned_on_the_compiled_loop():
    run = train(jax_envs.Match(), "ppo", 1500, {"lr": 1e-2, "final_episodes": 30})
    assert (run.summary["loop"], run.mean) == ("compiled", 1.0)


@pytest.mark.parametrize(
    ("algo", "own"),
    [
        ("ppo", "value target td_error entropy kl clip_fraction explained_variance"),
        ("dqn", "q target td_error epsilon"),
        ("sac", "q target td_error entropy temperature action_saturation"),
    ],
)
def test_the_signals_for_a_diagnosis_are_logged(algo, own):
    rows = metrics(train(toy_envs.Walk, algo, env_args={"continuous": algo == "sac"}))
    logged = {name for row in rows for name in row}
    assert {*own.split(), "step", "gradient_norm", "train_return", "eval_return"} <= logged
