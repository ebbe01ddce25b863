"""Where training's time goes, and how near a wide update comes to the core's peak."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.launch import CORES, run_json, run_side
from benchmarks.scores import command

# The steps at which the clock starts and stops. Each has its recipe, but no compiled twin.
RUNS = {
    ("CartPole-v1", "ppo"): (10_000, 150_000),
    ("LunarLander-v3", "ppo"): (10_000, 100_000),
    ("LunarLander-v3", "dqn"): (5_000, 50_000),
    ("HalfCheetah-v5", "sac"): (10_000, 20_000),
}


def measure(side: str, **job: Any) -> Any:
    return run_side(side, job, CORES[:1], PJRT_NPROC="1")


def share_inside_step(*, cached: bool) -> dict[str, float]:
    """How much of a default run's whole command goes to a simulator whose step takes 50 µs."""
    with tempfile.TemporaryDirectory() as scratch:
        for name in ["warm", "timed"] if cached else ["timed"]:
            log = Path(scratch, f"{name}.txt")
            flags = f"--env-arg=log={log}", f"--out={scratch}/{name}", "--json"
            started = time.perf_counter()
            words = command("train", "benchmarks/timed_step.py:TimedStep", *flags)
            run_json(words, CORES, KEELRL_CACHE=f"{scratch}/cache")
            seconds = time.perf_counter() - started
        inside = sum(map(float, log.read_text().split()))
    return {"seconds": round(seconds, 1), "share": round(inside / seconds, 3)}


def cells() -> dict[str, Callable[[], Any]]:
    shares = {
        f"spent/{env}/{algo}": partial(measure, "keelrl_profile", env=env, algo=algo, span=span)
        for (env, algo), span in RUNS.items()
    }
    return shares | {
        "spent/peak": partial(measure, "keelrl_peak", width=256, batch=256),
        "spent/inside step/cached": partial(share_inside_step, cached=True),
        "spent/inside step/first run": partial(share_inside_step, cached=False),
    }
