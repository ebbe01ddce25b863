"""How long a loaded policy takes to act, and how far it is from the trained one in JAX.

`python -m benchmarks.acting` prints a table. Every network has two hidden layers of 64 units.
"""

import statistics
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

import keelrl
from benchmarks.tables import table
from keelrl.common.storage.run_folder import RunFolder
from keelrl.runs.acting.jax_actor import JaxActor
from keelrl.runs.build.learner import build_components
from keelrl.runs.build.policy_details import read_policy_with_details
from keelrl.runs.config.request import UserCode
from keelrl.runs.summary import policy_file

RUNS = [
    ("CartPole-v1", "ppo"),
    ("CartPole-v1", "dqn"),
    ("Pendulum-v1", "ppo"),
    ("Pendulum-v1", "sac"),
]
SETTINGS = {"hidden": [64, 64], "recipe": False, "diagnose": False, "report": False}
OBSERVATIONS = 1000
REPEATS = 15


def in_jax(run: Path) -> keelrl.Policy:
    """The run's policy, computed by the code that trained it."""
    folder = RunFolder(run)
    components = build_components(folder.read_config(), UserCode(), to_train=False)
    state = read_policy_with_details(policy_file(folder), components)
    return keelrl.Policy(JaxActor(components.agent, state))


def microseconds(act_on_all: Callable[[], object]) -> float:
    """The median time for each observation."""
    seconds = statistics.median(timeit.repeat(act_on_all, number=1, repeat=REPEATS))
    return 1e6 * seconds / OBSERVATIONS


def measure(env: str, algo: str, out: Path) -> list[str]:
    keelrl.train(env, algo=algo, steps=4096, seeds=1, settings=SETTINGS, out=out)
    policy, trained = keelrl.load(out), in_jax(out)
    shape = OBSERVATIONS, *policy.observation_space.shape
    batch = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
    difference = max(np.abs(policy(obs) - trained(obs)).max() for obs in batch)
    times = [
        microseconds(lambda: [policy(obs) for obs in batch]),
        microseconds(lambda: [trained(obs) for obs in batch]),
        microseconds(lambda: policy.predict(batch, deterministic=True)),
    ]
    return [env, algo, *(f"{time:.1f} µs" for time in times), f"{difference:.1g}"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows = [measure(env, algo, Path(scratch, env + algo)) for env, algo in RUNS]
    head = ["Task", "Algorithm", "`policy(obs)`", "In JAX", "Each of a batch", "Largest difference"]
    print(table(head, rows))
