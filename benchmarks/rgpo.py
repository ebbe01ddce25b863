"""RGPO against PPO, by steps to reach a level and by falls: `python -m benchmarks.rgpo [TASK ...]`.

All else is equal: PPO's recipe, the seeds, and the evaluation episodes. Runs are kept under
build/rgpo, and one that is there already is only finished. All the tasks take over an hour.
"""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import keelrl
from benchmarks.launch import ROOT
from benchmarks.tables import table
from keelrl.common.formatting import rough
from keelrl.common.storage.history import SeedHistory, read_history
from keelrl.common.storage.run_folder import RunFolder

RUNS = ROOT / "build" / "rgpo"
SETTINGS = {"report": False, "diagnose": False, "evaluations": 6, "eval_episodes": 5}
SETTINGS |= {"final_episodes": 30, "max_eval_episodes": 20}
WINDOW = 20  # training episodes, whose mean return must reach the level
FALL_LIMIT = 0.1


class Falls(gym.Wrapper):
    """Reports a termination as `info["cost"]`, for a task that terminates only by a fall."""

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated, info | {"cost": terminated}


def hopper() -> gym.Env:
    return Falls(gym.make("Hopper-v5"))


def rgpo(**settings: object) -> dict[str, Any]:
    return {"algo": "rgpo", "settings": settings}


PLAIN = {"ppo": {"algo": "ppo"}, "rgpo": rgpo()}
ABLATED = PLAIN | {f"{x} gate": rgpo(gate=x) for x in ("constant", "random", "threshold")}
RISKY = PLAIN | {
    "rgpo, learned risk": rgpo(risk="cost", learn_risk=True),
    "ppo, `--limit`": {"algo": "ppo", "limits": {"cost": FALL_LIMIT}},
}
CURIOUS = {
    name: method | {"addons": ["rnd"]}
    for name, method in (PLAIN | {"rgpo, novelty": rgpo(see_novelty=True)}).items()
}


class Task(NamedTuple):
    env: str
    steps: int
    level: float  # of the training return
    seeds: int
    methods: dict[str, dict[str, Any]]  # arguments of `keelrl.train`, by name
    can_fall: bool = False


TASKS = {
    "CartPole": Task("CartPole-v1", 60_000, 400, 40, ABLATED),
    "Acrobot": Task("Acrobot-v1", 100_000, -110, 40, PLAIN),
    "Pendulum": Task("Pendulum-v1", 100_000, -300, 40, PLAIN),
    "LunarLander": Task("LunarLander-v3", 250_000, 150, 12, PLAIN),
    "Maze": Task("keelrl/Maze-v0", 150_000, 0.5, 16, CURIOUS),
    "Ledge": Task(
        "examples/ledge.py:Ledge", 50_000, 60, 12, RISKY | {"rgpo, risk": rgpo(risk="cost")}, True
    ),
    "Hopper": Task("benchmarks.rgpo:hopper", 300_000, 1000, 8, RISKY, True),
}


def trained(name: str, method: str) -> keelrl.Run:
    task = TASKS[name]
    out = RUNS / name / "".join(filter(str.isalpha, method))
    if out.exists():
        return keelrl.resume(out)
    options = task.methods[method]
    options = options | {"settings": SETTINGS | options.get("settings", {})}
    metrics = ["cost"] if task.can_fall else []
    return keelrl.train(
        task.env, steps=task.steps, seeds=task.seeds, metrics=metrics, out=out, **options
    )


def steps_to_reach(seed: SeedHistory, level: float) -> float:
    """When the latest `WINDOW` training episodes first average `level`; infinite if never."""
    counts, returns = seed.curve("episodes").values.astype(int), seed.curve("train_return")
    steps, values = (np.repeat(x, counts[counts > 0]) for x in returns)
    means = np.convolve(values, np.ones(WINDOW) / WINDOW, "valid")
    return float(steps[WINDOW - 1 :][means >= level].min(initial=np.inf))


def falls_in_training(seed: SeedHistory) -> float:
    episodes, shares = seed.curve("episodes").values, seed.curve("terminated_share").values
    return float(episodes[episodes > 0] @ shares)


def per_seed(run: keelrl.Run, measure: Callable[[SeedHistory], float]) -> np.ndarray:
    return np.array([measure(seed) for seed in read_history(RunFolder(run.path)).seeds])


def paired_difference(values: Sequence[float], others: Sequence[float]) -> np.ndarray:
    """The mean difference and its 95% interval, as `keelrl compare` gives them."""
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "a.csv"), Path(folder, "b.csv")
        for file, column in zip(files, (values, others), strict=True):
            file.write_text("seed,return\n" + "".join(f"{i},{x}\n" for i, x in enumerate(column)))
        result = keelrl.compare(*files, paired=True)
    return np.array([result["difference"], *result["ci95"]])


def geometric_mean_cells(values: np.ndarray, of_ppo: np.ndarray) -> list[str]:
    """The geometric mean, and how it differs from PPO's in percent."""
    mean = f"{float(f'{np.exp(np.log(values).mean()):.3g}'):,.0f}"
    if values is of_ppo:
        return [mean, ""]
    change = np.exp(paired_difference(np.log(values), np.log(of_ppo))) - 1
    return [mean, "{:+.0%} ({:+.0%} to {:+.0%})".format(*change)]


def step_rows(name: str, runs: dict[str, keelrl.Run]) -> list[list[str]]:
    task = TASKS[name]
    steps = {
        x: per_seed(run, lambda seed: steps_to_reach(seed, task.level)) for x, run in runs.items()
    }
    capped = {method: np.minimum(x, task.steps) for method, x in steps.items()}
    return [
        [
            f"{name}, {task.level:,g}" if method == "ppo" else "",
            method,
            f"{np.isfinite(steps[method]).sum()} of {task.seeds}",
            *geometric_mean_cells(capped[method], capped["ppo"]),
            rough(run.mean),
        ]
        for method, run in runs.items()
    ]


def fall_rows(name: str, runs: dict[str, keelrl.Run]) -> list[list[str]]:
    falls = {method: per_seed(run, falls_in_training) for method, run in runs.items()}
    return [
        [
            name if method == "ppo" else "",
            method,
            *geometric_mean_cells(falls[method], falls["ppo"]),
            "{:.0%} ({:.0%} to {:.0%})".format(cost["mean"], *np.clip(cost["ci95"], 0, 1))
            if (cost := run.summary["metrics"]["cost"])
            else "",
            "{} ({} to {})".format(*map(rough, (run.mean, *run.ci95))),
        ]
        for method, run in runs.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS, help=", ".join(TASKS))
    names = parser.parse_args().tasks
    runs = {name: {x: trained(name, x) for x in TASKS[name].methods} for name in names}
    header = [
        "Task and level",
        "Method",
        "Seeds that reach it",
        "Steps",
        "Against PPO's",
        "Final return",
    ]
    print(table(header, [row for name in names for row in step_rows(name, runs[name])]))
    rows = [row for name in names if TASKS[name].can_fall for row in fall_rows(name, runs[name])]
    header = [
        "Task",
        "Method",
        "Falls in training",
        "Against PPO's",
        "Final episodes that fall",
        "Final return",
    ]
    print(f"\n{table(header, rows)}")


if __name__ == "__main__":
    main()
