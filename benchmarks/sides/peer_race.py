"""Runs a peer's seeds as keelrl runs its own: one process per core, and the seeds in turn."""

import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks import protocol

RaceSeed = Callable[[dict[str, Any], int], dict[str, Any]]


def _if_time_is_left(race_seed: RaceSeed, job: dict[str, Any], seed: int) -> dict[str, Any]:
    return race_seed(job, seed) if time.time() < job["deadline"] else {"steps": 0, "passed": False}


def race_seeds(race_seed: RaceSeed) -> None:
    """Call `race_seed` with the job on the command line and each seed, and print the results."""
    one = partial(_if_time_is_left, race_seed, json.loads(sys.argv[1]))
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        print(json.dumps(pool.map(one, range(protocol.SEEDS), chunksize=1)))
