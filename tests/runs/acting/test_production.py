"""A loaded policy in a server: without JAX, after a fork, in threads, and from damaged files."""

import hashlib
import json
import os
import pickle
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import keelrl
from keelrl.runs.acting import trace
from tests import toy_envs
from tests.helpers import ROOT, train
from tests.offline_rl.helpers import offline
from tests.offline_rl.samples import delayed
from tests.runs.acting.networks import Narrow

STORED = ROOT / "tests" / "fixtures" / "format-1"
WITH_GRAPH = STORED / "graph"
EXPECTED = json.loads((WITH_GRAPH / "expected.json").read_text())
OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (200, 3)).astype(np.float32)
# `forked(function)` gives its result in a forked child, and fails if the child hangs.
PRELUDE = """
import multiprocessing, sys
import numpy as np
import keelrl

def forked(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(timeout=120)
"""
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")


def run_script(script, *arguments):
    """Run a program with JAX's usual threads, which the tests otherwise switch off."""
    switches = ("PJRT_NPROC", "JAX_CPU_ENABLE_ASYNC_DISPATCH")
    env = {name: value for name, value in os.environ.items() if name not in switches}
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


def episode(policy):
    return [policy(obs) for obs in EXPECTED["observations"]]


def edit_graph(edit):
    """A copy of the stored run, whose graph is changed and has the checksum to match."""
    path = Path(shutil.copytree(WITH_GRAPH, "run"), "seed-0", "graph.json")
    stored = json.loads(path.read_text())
    edit(stored)
    text = json.dumps(stored["policy"], separators=(",", ":"))
    path.write_text(json.dumps(stored | {"sha256": hashlib.sha256(text.encode()).hexdigest()}))
    return "run"


@pytest.mark.slow
def test_no_method_of_a_new_run_s_policy_imports_jax():
    runs = [
        train("CartPole-v1", settings={"previous_action": True}, out="online"),
        train("Pendulum-v1", "sac", settings={"entropy_backup": False}, out="continuous"),
        offline(delayed(False, episodes=20), "dt", 32, out="table"),
    ]
    script = """
        for run in sys.argv[1:]:
            policy = keelrl.load(run, **{"target_return": 1} if "table" in run else {})
            obs = policy.observation_space.sample()
            policy(obs), policy.predict(obs), policy.unfamiliar(obs), policy.action_labels
            for method in (policy.probabilities, policy.value):
                try:
                    method(obs)
                except keelrl.InputError:
                    print(method.__name__)
        print([name for name in ("jax", "flax", "onnx") if name in sys.modules])
    """
    printed = run_script(script, *(run.path.resolve() for run in runs))
    assert printed.split() == ["probabilities", "value", "[]"]  # those of SAC and of DT


@needs_fork
@pytest.mark.slow
@pytest.mark.parametrize("name", ["graph", "ppo"], ids=["with a graph", "from an earlier keelrl"])
def test_a_policy_works_after_a_fork_even_if_the_parent_used_jax(name):
    script = """
        import jax
        jax.numpy.ones(3).sum().block_until_ready()
        policy, obs = keelrl.load(sys.argv[1], which="last"), [1.0, 0.0, 0.5]
        policy.predict(obs)

        def answers(policy):
            return policy.value(obs), policy(obs).item()

        def inherited():
            return answers(policy), policy.predict(obs)[0].item()

        def loaded():
            return answers(keelrl.load(sys.argv[1], which="last"))

        (first, draw), (_, other_draw) = forked(inherited), forked(inherited)
        assert first == forked(loaded) == forked(answers, policy) == answers(policy)
        assert draw != other_draw
    """
    run_script(script, STORED / name)


@needs_fork
@pytest.mark.slow
def test_what_needs_jax_is_refused_after_a_fork_that_took_its_threads():
    run = train("CartPole-v1", network=Narrow)
    script = """
        from tests.runs.acting.networks import Narrow

        def act():
            return policy([0, 0, 0, 0])

        def train():
            keelrl.train("CartPole-v1", steps=64, workers=0, out=sys.argv[1] + "-again")

        def evaluate():
            keelrl.evaluate(sys.argv[1], workers=0, network=Narrow)

        policy = keelrl.load(sys.argv[1], network=Narrow)
        assert forked(act) == act()
        for function in (act, train, evaluate):
            try:
                forked(function)
            except keelrl.InputError as error:
                print(error)
    """
    errors = run_script(script, run.path.resolve()).splitlines()
    assert len(errors) == 3 and all('get_context("spawn")' in error for error in errors)
    assert "--preload" in errors[0] and "workers=1" in errors[1]


def test_four_files_are_enough():
    Path("run/seed-0").mkdir(parents=True)
    in_seed = ("graph.json", "best.safetensors", "best-details.safetensors")
    for name in ("config.json", *(f"seed-0/{name}" for name in in_seed)):
        shutil.copy(WITH_GRAPH / name, Path("run", name))
    np.testing.assert_allclose(episode(keelrl.load("run")), EXPECTED["actions"], atol=1e-5)


def test_a_pickled_policy_goes_on_with_its_episode():
    policy = keelrl.load(WITH_GRAPH)
    policy(EXPECTED["observations"][0])
    copy = pickle.loads(pickle.dumps(policy))
    actions = [copy(obs) for obs in EXPECTED["observations"][1:]]
    np.testing.assert_allclose(actions, EXPECTED["actions"][1:], atol=1e-5)


@pytest.mark.slow
def test_a_policy_with_a_user_s_network_can_be_pickled():
    run = train(toy_envs.Walk, network=Narrow, env_args={"continuous": True})
    policy = keelrl.load(run, network=Narrow)
    assert not (run.path / "seed-0" / "graph.json").exists()
    for module in (pickle, cloudpickle):
        assert pickle.loads(module.dumps(policy))([1, 2]) == policy([1, 2])


def test_threads_may_share_a_policy():
    policy = keelrl.load(WITH_GRAPH)

    def act(obs):
        return policy.predict(obs, deterministic=True)[0]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(act, OBSERVATIONS))
    finally:
        sys.setswitchinterval(interval)
    assert np.array_equal(together, list(map(act, OBSERVATIONS)))


def test_a_state_may_go_through_json():
    policy = keelrl.load(WITH_GRAPH)
    _, state = policy.predict(OBSERVATIONS[:2])
    lists = json.loads(json.dumps([part.tolist() for part in state]))
    actions = [policy.predict(OBSERVATIONS[2:4], x, deterministic=True)[0] for x in (state, lists)]
    assert np.array_equal(*actions)


def test_the_config_of_a_run_with_other_actions_is_refused():
    config = Path(shutil.copytree(WITH_GRAPH, "run"), "config.json")
    stored = json.loads(config.read_text())
    stored["action_space"] |= {"shape": [2], "low": [-2.0] * 2, "high": [2.0] * 2}
    config.write_text(json.dumps(stored))
    with pytest.raises(keelrl.InputError, match="other actions than the run's config"):
        keelrl.load("run")


def test_a_state_of_another_batch_is_refused():
    policy = keelrl.load(WITH_GRAPH)
    _, state = policy.predict(OBSERVATIONS[:2])
    with pytest.raises(keelrl.InputError, match="state does not fit this policy and 3 obs"):
        policy.predict(OBSERVATIONS[:3], state)
    with pytest.raises(keelrl.InputError, match="2 observations and 3 episode starts"):
        policy.predict(OBSERVATIONS[:2], state, [True] * 3)


@pytest.mark.slow
def test_a_graph_is_traced_once_for_all_seeds_and_later_runs(monkeypatch, tmp_path):
    traces, real = [], trace.trace_agent
    monkeypatch.setattr(trace, "trace_agent", lambda *given: traces.append(1) or real(*given))
    monkeypatch.setenv("KEELRL_CACHE", str(tmp_path / "cache"))
    train(toy_envs.Walk, "dqn", seeds=2, settings={"epsilon_end": 1.0}, out="random")
    train(toy_envs.Walk, "dqn", settings={"epsilon_end": 0.0}, out="greedy")
    draws = {
        name: set(keelrl.load(name, seed=seed).predict(np.zeros((200, 2)))[0].tolist())
        for name, seed in (("random", 1), ("greedy", 0))
    }
    assert len(traces) == 1 and (len(draws["random"]), len(draws["greedy"])) == (3, 1)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[:500], "cut off"),
        (lambda text: text.replace('"add"', '"sub"', 1), "checksum is wrong"),
        (lambda text: "{}", "'format' is missing"),
    ],
)
def test_a_damaged_graph_is_named(spoil, cause):
    path = Path(shutil.copytree(WITH_GRAPH, "run"), "seed-0", "graph.json")
    path.write_text(spoil(path.read_text()))
    with pytest.raises(keelrl.InputError, match=rf"graph.json.*{cause}.*delete it"):
        keelrl.load("run")


@pytest.mark.parametrize(("field", "value"), [(1, ["nothing"]), (1, []), (3, [7, 7]), (4, "O")])
def test_a_graph_that_makes_no_sense_is_named(field, value):
    def edit(stored):
        for operation in stored["policy"]["operations"].values():
            operation[field] = value

    with pytest.raises(keelrl.InputError, match=r"graph.json is cut off or damaged"):
        keelrl.load(edit_graph(edit))


def test_weights_of_another_network_are_refused():
    seed = Path(shutil.copytree(WITH_GRAPH, "run"), "seed-0")
    shutil.copy(STORED / "ppo" / "seed-0" / "last.safetensors", seed)
    with pytest.raises(keelrl.InputError, match=r"last.safetensors.*does not fit"):
        keelrl.load("run", which="last")


def unknown_operation(stored):
    next(iter(stored["policy"]["operations"].values()))[0] = "from_a_later_keelrl"


@pytest.mark.slow
@pytest.mark.parametrize("edit", [lambda stored: stored.update(format=99), unknown_operation])
def test_a_later_keelrl_s_graph_is_traced_again(edit):
    policy = keelrl.load(edit_graph(edit))
    np.testing.assert_allclose(episode(policy), EXPECTED["actions"], atol=1e-5)
