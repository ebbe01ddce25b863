"""What `keelrl solve` costs on a large grid, as a whole command."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.scores import command

SIDE = 300
# The shares of walls and of holes.
MAPS = {"open": (0.0, 0.0), "cluttered": (0.2, 0.002)}


def grid_map(walls: float, holes: float) -> str:
    shares = [walls, holes, 1 - walls - holes]
    cells = np.random.default_rng(0).choice(list("#H."), (SIDE, SIDE), p=shares)
    cells[:3, :3] = cells[-3:, -3:] = "."
    cells[0, 0], cells[-1, -1] = "S", "G"
    return "\n".join(map("".join, cells))


def cost(kind: str, slip: float, method: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "map.txt")
        path.write_text(grid_map(*MAPS[kind]))
        arguments = command("solve", str(path), "--set", f"slip={slip}", "--method", method)
        began = time.perf_counter()
        with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    if status:
        raise RuntimeError(f"keelrl solve failed on the {kind} map")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"seconds": round(seconds, 2), "MB": round(peak / 1e6)}


def cells() -> dict[str, Callable[[], Any]]:
    return {
        f"planning/{SIDE}×{SIDE} {kind} grid, slip {slip}, {method}": partial(
            cost, kind, slip, method
        )
        for kind in MAPS
        for slip in (0, 0.2)
        for method in ("value-iteration", "policy-iteration")
    }
