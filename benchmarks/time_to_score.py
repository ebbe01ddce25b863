"""The race: the time of a whole process that brings five seeds to a reward threshold."""

import compileall
import json
import math
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keelrl
from benchmarks import protocol, suite_score
from benchmarks.launch import CORES, ROOT, run_json, run_side
from benchmarks.protocol import TASKS, Task
from benchmarks.scores import command
from benchmarks.zoo import ZOO

GENERAL = {"recipe": False, "twin": False}
APPLIED_SCORE = 0.5  # the threshold, where the naive rule is 0 and the specialist's is 1
LIBRARY_DEFAULTS = {"steps": 10_000_000, "n_envs": 1, "model": {}, "normalize": {}}
CACHED, FIRST_RUN = "keelrl, cached", "keelrl, first run"

Race = dict[str, Any]


def threshold_of(task: Task) -> float:
    if task.threshold is not None:
        return task.threshold
    naive, specialist = suite_score.scale_of(task.env)
    return naive + APPLIED_SCORE * (specialist - naive)


def timed(run_seeds: Callable[[], list[dict[str, Any]]]) -> Race:
    started = time.perf_counter()
    seeds = run_seeds()
    return {
        "seconds": round(time.perf_counter() - started, 2),
        "steps": [seed["steps"] for seed in seeds],
        "passed": sum(seed["passed"] for seed in seeds),
    }


def keelrl_race(task: Task, *, cached: bool) -> Race:
    """`keelrl train`, as users type it. With `cached`, a run that passes at once goes first."""
    general = [f"--set={name}={value}" for name, value in GENERAL.items()]

    def train(threshold: float, seeds: int, scratch: str) -> list[dict[str, Any]]:
        flags = [f"--seeds={seeds}", f"--stop-at={threshold}", f"--out={scratch}/{seeds}", "--json"]
        words = command("train", task.env, *general, *flags)
        summary = run_json(words, CORES, KEELRL_CACHE=f"{scratch}/cache")
        assert summary["algo"] == task.algo and Path(summary["report"]).exists()
        return [seed | {"passed": seed["ended"] == "mark"} for seed in summary["seeds"]]

    compileall.compile_dir(ROOT / "src", quiet=1)  # as pip does when it installs a package
    with tempfile.TemporaryDirectory() as scratch:
        if cached:
            train(-1e30, 1, scratch)
        return timed(partial(train, threshold_of(task), protocol.SEEDS, scratch))


def peer_race(side: str, task: Task, **job: Any) -> Race:
    job |= {"env": task.env, "algo": task.algo, "threshold": threshold_of(task)}
    seconds = protocol.SBX_SECONDS if job.get("library") == "sbx" else protocol.PEER_SECONDS
    job["deadline"] = time.time() + seconds
    return timed(partial(run_side, side, job, CORES, PJRT_NPROC="1"))


def with_own_settings(library: str, task: Task) -> Race:
    settings = ZOO.get((task.algo, task.env), LIBRARY_DEFAULTS)
    return peer_race("sb3_race", task, library=library, settings=settings)


def with_keelrl_settings(task: Task) -> Race:
    return peer_race("sb3_race", task, library="stable_baselines3", settings=translated(task))


def rltools_race(task: Task, *, cached: bool) -> Race | None:
    """It takes only continuous actions. It compiles C++ for each task, and keeps the result."""
    if task.algo != "sac":
        return None
    normalize = (task.algo, task.env) not in ZOO  # where Stable-Baselines3 gets that help
    with tempfile.TemporaryDirectory() as cache:
        race = partial(peer_race, "rltools_race", cache=cache, normalize=normalize)
        if cached:
            race(Task(task.env, task.algo, -1e30))
        return race(task)


def translated(task: Task) -> dict[str, Any]:
    """The settings that keelrl chooses for the task, as far as Stable-Baselines3 has them."""
    with tempfile.TemporaryDirectory() as out:
        keelrl.train(task.env, settings=GENERAL, out=out, callbacks=[lambda event: event.stop()])
        config = json.loads(Path(out, "config.json").read_text())
    own = config["settings"]
    model = {
        "learning_rate": own["lr"],
        "gamma": own["gamma"],
        "batch_size": own["batch_size"],
        "policy_kwargs": {"net_arch": own["hidden"]},
    }
    if task.algo == "ppo":
        model["policy_kwargs"]["log_std_init"] = math.log(own["initial_std"])
        model |= {
            "n_steps": own["rollout"] // own["n_envs"],
            "n_epochs": own["epochs"],
            "gae_lambda": own["gae_lambda"],
            "clip_range": own["clip"],
            "ent_coef": own["entropy_coef"],
            "vf_coef": own["value_coef"],
            "max_grad_norm": own["max_grad_norm"],
        }
    else:
        model |= {
            "train_freq": own["train_every"] // own["n_envs"],
            "gradient_steps": own["updates"],
            "learning_starts": own["learning_starts"],
            "n_steps": own["n_step"],
            "tau": own["tau"],
            "ent_coef": f"auto_{own['alpha']}",
            "target_entropy": own["target_entropy"],
        }
    return {
        "steps": config["steps"],
        "n_envs": own["n_envs"],
        "normalize": {"norm_obs": True, "norm_reward": True},
        "linear": ["learning_rate"] * own["anneal_lr"],
        "anneal_entropy": own.get("anneal_entropy", False),
        "activation": own["activation"],
        "model": model,
    }


PEERS: dict[str, Callable[[Task], Race | None]] = {
    "SB3": partial(with_own_settings, "stable_baselines3"),
    "SB3 with keelrl's settings": with_keelrl_settings,
    "SBX": partial(with_own_settings, "sbx"),
    "RLtools, first run": partial(rltools_race, cached=False),
    "RLtools, cached": partial(rltools_race, cached=True),
}
SIDES = {
    CACHED: partial(keelrl_race, cached=True),
    FIRST_RUN: partial(keelrl_race, cached=False),
    **PEERS,
}


def cells() -> dict[str, Callable[[], Any]]:
    return {
        f"race/{name}/{side}": partial(run, task)
        for name, task in TASKS.items()
        for side, run in SIDES.items()
    }
