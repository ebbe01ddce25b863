"""Runs one side of a benchmark in a process of its own, and keeps the results."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any

ROOT = Path(__file__).parent.parent
PEERS_PYTHON = str(ROOT / ".venv-peers" / "bin" / "python")
OWN_ENVIRONMENTS = ("d3rlpy", "trl")  # each holds some package back
CORES = sorted(os.sched_getaffinity(0))


def run_side(name: str, job: dict[str, Any], cores: list[int], **environment: str) -> Any:
    """Run `benchmarks.sides.<name>` on the given cores, and return the JSON that it prints."""
    library = name.partition("_")[0]
    # Without the peers' environment, the dev extra's Stable-Baselines3 will do.
    is_here = library == "keelrl" or (library == "sb3" and not Path(PEERS_PYTHON).exists())
    python = sys.executable if is_here else PEERS_PYTHON
    if library in OWN_ENVIRONMENTS:
        python = str(ROOT / f".venv-{library}" / "bin" / "python")
    command = [python, "-m", f"benchmarks.sides.{name}", json.dumps(job)]
    # The peers' environment has no keelrl, whose tasks and stopping rule they share.
    environment["PYTHONPATH"] = str(ROOT / "src")
    return run_json(command, cores, **environment)


def run_json(command: list[str], cores: list[int], **environment: str) -> Any:
    """Run a command on the given cores, and return the JSON on the last line that it prints."""
    finished = subprocess.run(
        command,
        cwd=ROOT,
        env={**os.environ, "OMP_NUM_THREADS": "1", **environment},
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(finished.stdout.splitlines()[-1])


def on_idle_cores(
    work: Callable[[Any, int], Any], items: Iterable[Any], jobs: int = len(CORES)
) -> list[Any]:
    """Call `work(item, core)` for each item, `jobs` at a time, and return the results in order."""
    idle: SimpleQueue[int] = SimpleQueue()
    for job in range(jobs):
        idle.put(CORES[job % len(CORES)])

    def call(item: Any) -> Any:
        core = idle.get()
        try:
            return work(item, core)
        finally:
            idle.put(core)

    with ThreadPoolExecutor(jobs) as pool:
        return list(pool.map(call, items))
