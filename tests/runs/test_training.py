import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import keelrl
from benchmarks import protocol
from keelrl.common.storage.run_folder import RunFolder
from keelrl.core import registry
from keelrl.runs.build import compile_cache
from keelrl.runs.evaluate import evaluator
from keelrl.runs.recipes import recipes
from tests import toy_envs
from tests.helpers import ENVS, ROOT, codes, metrics, same_bits, train, weights


def stored(run, *parts):
    return json.loads(Path(run, *parts).read_text())


def recorder(log):
    class Recorded(toy_envs.Walk):
        def reset(self, *, seed=None, options=None):
            log.append((seed, getattr(self, "time", 0)))
            return super().reset(seed=seed)

    return Recorded


@pytest.mark.slow
@pytest.mark.parametrize("env", ["CartPole-v1", f"{ENVS}:Walk"])
def test_a_seed_gives_the_same_result_whatever_the_workers(env):
    two, one = train(env, seeds=3, workers=2), train(env, seed=1, seeds=2, workers=1)
    assert all(same_bits(weights(two, seed), weights(one, seed)) for seed in (1, 2))
    assert [x["return"] for x in two.seeds[1:]] == [x["return"] for x in one.seeds]
    assert not same_bits(weights(two, 0), weights(two, 1))


@pytest.mark.parametrize(("algo", "env"), [("dqn", "CartPole-v1"), ("ppo", toy_envs.Walk)])
@pytest.mark.optimised
def test_logs_checks_and_checkpoints_do_not_change_the_weights(algo, env):
    busy = train(env, algo, settings={"evaluations": 7, "checkpoint_seconds": 0})
    assert same_bits(weights(busy), weights(train(env, algo, settings={"evaluations": 1})))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "env", "addons"), [("sac", "Pendulum-v1", ["per"]), ("ppo", toy_envs.Walk, [])]
)
def test_batched_seeds_match_separate_ones(algo, env, addons):
    batched, apart = (
        train(env, algo, 64, {"vmap": x}, seeds=2, addons=addons) for x in (True, False)
    )
    for seed in (0, 1):
        for name, array in weights(apart, seed).items():
            np.testing.assert_allclose(weights(batched, seed)[name], array, atol=1e-4)


@pytest.mark.slow
def test_environments_in_other_processes_give_the_same_weights():
    remote, local = (train(f"{ENVS}:Gated", settings={"env_workers": n}) for n in (3, 1))
    assert same_bits(weights(remote), weights(local)) and remote.mean == local.mean


@pytest.mark.parametrize(("slow_from", "processes"), [(0, 2), (60, 1)])
def test_only_a_slow_environment_gets_the_spare_cores(slow_from, processes, monkeypatch):
    monkeypatch.setattr("keelrl.runs.resolve.execution.SLOW_STEP_SECONDS", slow_from)
    monkeypatch.setattr("keelrl.runs.resolve.execution.available_cores", lambda: 2)
    assert stored(train(f"{ENVS}:Gated"), "config.json")["settings"]["env_workers"] == processes


def test_training_selection_and_the_final_score_share_no_episode():
    log = []
    train(recorder(log), settings={"eval_episodes": 3, "final_episodes": 5})
    seeds = [seed for seed, _ in log if seed]  # 0 is the first look at it
    training = [seed for seed in seeds if seed < evaluator.FIRST_SELECTION_SEED]
    selection = [evaluator.FIRST_SELECTION_SEED + n for n in range(3)]
    final = [evaluator.FIRST_FINAL_SEED + n for n in range(5)]
    assert [seed for seed in seeds if seed not in training] == selection * 2 + final
    assert len(set(training)) == len(training) > 10


def test_the_benchmark_stops_its_peers_by_the_same_rule():
    defaults = {x["name"]: x["default"] for x in keelrl.describe("ppo")["run_settings"]}
    ours = defaults["eval_episodes"], defaults["confirm_episodes"], evaluator.FINAL_EPISODES
    assert ours == (protocol.CHECK_EPISODES, protocol.CONFIRM_EPISODES, protocol.FINAL_EPISODES)
    for algo, every in protocol.CHECK_EVERY.items():
        steps = registry.instantiate("algorithm", algo).default_steps
        assert steps == every * defaults["evaluations"]


def test_the_score_is_the_best_policy_s_on_the_real_environment():
    run = train("CartPole-v1", steps=1024, settings={"evaluations": 8, "lr": 0.3})
    evaluations = stored(run, "seed-0", "evaluations.json")["evaluations"]
    assert run.seeds[0]["selection_return"] == max(
        evaluation["return"] for evaluation in evaluations
    )
    policy, env, returns = keelrl.load(run), gym.make("CartPole-v1"), []
    for episode in range(4):
        (obs, _), ended = env.reset(seed=evaluator.FIRST_FINAL_SEED + episode), []
        returns.append(0)
        while not any(ended):
            obs, reward, *ended, _ = env.step(policy(obs))
            returns[-1] += reward
    assert stored(run, "seed-0", "result.json")["returns"] == returns
    assert keelrl.evaluate(run, episodes=4, workers=0).mean == run.mean == np.mean(returns)


@pytest.mark.parametrize(
    ("threshold", "ended", "steps"), [(-1000, "mark", 128), (1, "budget", 256)]
)
def test_stop_at(threshold, ended, steps):
    (seed,) = train(toy_envs.Walk, stop_at=threshold).seeds
    assert (seed["ended"], seed["steps"]) == (ended, steps)


def test_a_pass_must_be_confirmed_on_fresh_episodes():
    class Flattering(toy_envs.Walk):
        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, float(self.np_random_seed < evaluator.FIRST_CONFIRMATION_SEED), *rest

    (seed,) = train(Flattering, stop_at=10).seeds
    assert (seed["selection_return"], seed["ended"]) == (20, "budget")


@pytest.mark.parametrize(("spread", "played"), [(0, 20), (1, 20), (2, 40), (3, 100), (9, 100)])
def test_a_confirmation_stops_three_standard_errors_from_the_threshold(spread, played):
    """Returns of 1 ± spread have a standard error of spread / √(episodes − 1)."""
    confirming = set()

    class Alternating(toy_envs.Walk):
        def step(self, action):
            obs, _, _, _, info = super().step(action)
            seed = self.np_random_seed
            if evaluator.FIRST_CONFIRMATION_SEED <= seed < evaluator.FIRST_FINAL_SEED:
                confirming.add(seed)
                return obs, 1.0 + spread * (-1) ** seed, True, False, info
            return obs, 1.0, True, False, info

    (seed,) = train(Alternating, stop_at=0).seeds
    assert (seed["ended"], len(confirming)) == ("mark", played)


@pytest.mark.parametrize(("spread", "early"), [(1, 5), (9, 20)])
def test_an_early_check_that_is_clearly_short_of_the_threshold_stops_after_five(spread, early):
    """Five returns of ± spread have a mean of spread / 5, and a standard error of 0.49 × spread."""

    class Alternating(toy_envs.Walk):
        def step(self, action):
            obs, _, _, _, info = super().step(action)
            return obs, spread * (-1.0) ** self.np_random_seed, True, False, info

    run = train(Alternating, stop_at=5, settings={"eval_episodes": 20, "evaluations": 4})
    stored = json.loads((run.path / "seed-0" / "evaluations.json").read_text())["evaluations"]
    assert [len(x["returns"]) for x in stored] == [early, early, 20, 20]


def test_long_episodes_get_a_shorter_final_score_and_it_is_said(monkeypatch):
    monkeypatch.setattr(evaluator, "FINAL_STEPS", 0)
    run = train(toy_envs.Walk, settings={"final_episodes": None})
    assert run.seeds[0]["episodes"] == 256 // 20 and codes(run) == ["few-episodes"]


@pytest.mark.slow
def test_callbacks_run_in_the_caller_s_process_and_can_stop_a_seed():
    events = []

    def stop_seed_one(event):
        events.append(event)
        if event.kind == "metrics" and event.seed == 1:
            event.stop()

    run = train("CartPole-v1", seeds=2, workers=2, callbacks=[stop_seed_one])
    assert [(x["steps"], x["ended"]) for x in run.seeds] == [(256, "budget"), (64, "callback")]
    assert {"start", "metrics", "evaluation", "end"} <= {event.kind for event in events}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_callback_s_own_error_reaches_the_caller(workers):
    with pytest.raises(ZeroDivisionError):
        train(
            "CartPole-v1",
            workers=workers,
            callbacks=[lambda event: event.kind == "metrics" and 1 / 0],
        )


@pytest.mark.slow
def test_an_instance_is_never_copied_and_evaluation_waits_for_an_episode_s_end():
    log = []
    run = train(recorder(log)(), settings={"n_envs": ..., "evaluations": 4}, seeds=2, workers=2)
    cut_short = [age for _, age in log if age not in (0, 20)]
    assert cut_short == [256 % 20] * 2  # only where each seed's training ended
    assert len(stored(run, "seed-1", "evaluations.json")["evaluations"]) == 4
    with pytest.raises(keelrl.InputError, match="--env"):
        keelrl.evaluate(run)
    assert keelrl.evaluate(run, env=toy_envs.Walk, episodes=4, workers=0).mean == pytest.approx(
        run.mean
    )


def test_eval_env_takes_all_the_evaluation():
    log = []
    train(recorder(log)(), settings={"n_envs": ...}, eval_env=toy_envs.Walk())
    assert max(seed for seed, _ in log) < evaluator.FIRST_SELECTION_SEED


@pytest.mark.slow
def test_an_id_registered_here_and_a_local_class_reach_the_workers(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Local-v0", recorder([]))
    monkeypatch.setitem(gym.registry, "Local-v0", spec)
    assert train("Local-v0", workers=1).mean == train(recorder([]), workers=1).mean


@pytest.mark.slow
@pytest.mark.parametrize(
    ("die", "message"),
    [
        (None, "step 44.*(.|\n)*toy_envs.py(.|\n)*simulator broke"),
        ("kill", "SIGKILL"),
        ("exit", r"sys.exit\(\) was called(.|\n)*toy_envs.py(.|\n)*SystemExit: 3"),
        ("abort", "ended with status 3"),
    ],
)
def test_other_seeds_finish_when_one_fails(die, message, tmp_path):
    args = {"marker": str(tmp_path / "marker"), "die": die}
    with pytest.raises(keelrl.RunError, match=f"[sS]eed 0.*{message}") as failure:
        train(f"{ENVS}:FailsOnce", env_args=args, seeds=2, workers=1)
    run = failure.value.run
    assert [x["return"] is None for x in run.seeds] == [True, False] and codes(run) == [
        "seed-failed"
    ]
    assert keelrl.resume(run, workers=0).ci95 is not None


def test_a_loss_that_blows_up_is_named():
    with pytest.raises(keelrl.RunError, match="stopped being finite between steps"):
        train("Pendulum-v1", "sac", settings={"lr": 1e20})


@pytest.mark.parametrize(
    ("options", "recipe", "loop"),
    [
        ({}, "CartPole-v1/ppo", "twin"),
        ({"settings": {"recipe": False, "twin": False}}, None, "host"),
        ({"env_args": {"sutton_barto_reward": True}}, None, "host"),
    ],
)
def test_recipes_and_twins_serve_only_the_unmodified_id(options, recipe, loop):
    run = train("CartPole-v1", **{"settings": {"recipe": True}, **options})
    assert (run.summary["recipe"], run.summary["loop"]) == (recipe, loop)


@pytest.mark.parametrize(
    ("env", "algo"), [(env, algo) for env, algos in recipes().items() for algo in algos]
)
def test_every_recipe_is_valid_and_yields_to_the_user(env, algo, monkeypatch):
    def halt(event):
        raise InterruptedError

    # The Fetch tasks need another MuJoCo, so a task with the same kind of actions takes the id.
    stand_in = replace(gym.spec("Pendulum-v1"), id="FetchReach-v4")
    monkeypatch.setitem(gym.registry, stand_in.id, stand_in)
    with pytest.raises(InterruptedError):
        keelrl.train(
            {"ALE": "ALE/Pong-v5"}.get(env, env),
            algo=algo,
            settings={"gamma": 0.5},
            workers=0,
            out="run",
            callbacks=[halt],
        )
    config, recipe = stored("run", "config.json"), recipes()[env][algo] | {"gamma": 0.5}
    assert config["steps"] == recipe.pop("steps") and recipe.items() <= config["settings"].items()


def test_a_run_is_never_overwritten():
    run = train("CartPole-v1", out="run")
    before = weights(run)
    with pytest.raises(keelrl.InputError, match="already holds a run"):
        train("CartPole-v1", seed=5, out="run")
    with (
        RunFolder(Path("busy")).locked(),
        pytest.raises(keelrl.InputError, match="Another process"),
    ):
        train("CartPole-v1", out="busy")
    assert (
        same_bits(weights(run), before) and train("CartPole-v1").path != train("CartPole-v1").path
    )


@pytest.mark.slow
def test_changing_a_plain_number_compiles_nothing_and_takes_effect(monkeypatch, tmp_path):
    monkeypatch.setenv("KEELRL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(compile_cache, "_loaded", {})
    first = train("CartPole-v1")
    compile_cache._loaded.clear()
    with monkeypatch.context() as frozen:
        frozen.setattr(compile_cache, "_compile", lambda _: pytest.fail("it compiled"))
        assert same_bits(weights(train("CartPole-v1")), weights(first))
        changed = train("CartPole-v1", steps=512, settings={"lr": 0.0, "clip": 0.1})
    assert max(row["clip_fraction"] for row in metrics(changed)[1:]) == 0
    for path in compile_cache.cache_folder().glob("*.bin"):
        path.write_bytes(path.read_bytes()[:100])
    compile_cache._loaded.clear()
    assert same_bits(weights(train("CartPole-v1")), weights(first))


@pytest.mark.slow
def test_a_warm_start_does_not_import_the_optimiser_s_library():
    script = (
        "import sys; from tests.helpers import train; train('CartPole-v1'); "
        "print('optax' in sys.modules)"
    )
    train("CartPole-v1")
    path = os.pathsep.join(map(str, [ROOT, Path(keelrl.__file__).parent.parent]))  # this keelrl
    warm = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": path}, text=True
    )
    assert warm == "False\n"


def test_a_cache_that_others_can_write_to_is_not_used(monkeypatch, tmp_path):
    monkeypatch.setenv("KEELRL_CACHE", str(tmp_path))
    compile_cache.cache_folder().chmod(0o777)
    assert compile_cache.cache_folder() is None


@pytest.mark.slow
def test_an_edited_jax_environment_is_compiled_afresh():
    source = Path(ENVS).with_name("jax_envs.py").read_text()
    for reward in (1.0, 3.0):
        Path("mine.py").write_text(source.replace("reward=1.0", f"reward={reward}"))
        assert train("mine.py:Constant", steps=64).mean == 5 * reward


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "dqn", "sac"])
def test_init_starts_from_another_run_s_policy(algo):
    args = {"continuous": algo == "sac"}
    earlier = train(toy_envs.Walk, algo, settings={"hidden": [12]}, env_args=args)
    run = train(
        toy_envs.Walk, algo, settings={"hidden": ..., "lr": 0}, seed=7, init=earlier, env_args=args
    )
    source, result = weights(earlier, which="best"), weights(run, 7)
    assert all(
        np.array_equal(result[name], source[name]) for name in source if name.startswith("weights")
    )
    opening = stored(run, "seed-7", "evaluations.json")["evaluations"][0]
    assert (opening["step"], opening["return"]) == (0, earlier.seeds[0]["selection_return"])
    with pytest.raises(keelrl.InputError, match="does not fit"):
        train("Pendulum-v1" if algo == "sac" else "CartPole-v1", algo, init=earlier)
    shutil.rmtree(earlier)
    assert keelrl.resume(run, seeds=2, workers=0).ci95 is not None


def test_tensorboard_logs():
    run = train("CartPole-v1", settings={"tensorboard": True})
    (log,) = (run.path / "seed-0" / "tensorboard").iterdir()
    assert b"eval_return" in log.read_bytes() and b"entropy" in log.read_bytes()


@pytest.mark.parametrize("method", ["__init__", "step"])
def test_an_environment_s_traceback_shows_the_user_s_frames_and_none_of_keelrl_s(method):
    def fail(*_):
        raise ValueError("the user's own bug")

    with pytest.raises(keelrl.KeelError, match="the user's own bug") as raised:
        train(type("Broken", (toy_envs.Walk,), {method: fail}))
    assert re.findall(r'File "(.+?)"', str(raised.value)) == [__file__]
