"""Compares the arithmetic rate of a SAC update with that of one large matrix product."""

import json
import math
import sys
import timeit
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Box
from jax.interpreters.partial_eval import dce_jaxpr

from keelrl.core.algorithms.interface import Context
from keelrl.core.algorithms.sac import SAC, State
from keelrl.core.buffers.types import Batch
from keelrl.core.loops.rng import Purpose, key_for, root_key
from keelrl.core.types import PyTree
from keelrl.envs.spaces.actions import Action, ActionCodec
from keelrl.envs.spaces.observations import Observation, ObservationCodec
from keelrl.envs.spaces.task import Task
from keelrl.runs.build.compile_options import cpu_options, known

FEATURES, ACTIONS = 17, 6  # HalfCheetah's
UPDATES, SIDE, TURNS = 20, 1024, 40
RNG = np.random.default_rng(0)

Work = Callable[[], object]


def normal(*shape: int) -> np.ndarray:
    return RNG.standard_normal(shape, np.float32)


def fastest(works: list[Work]) -> list[float]:
    """The least seconds of each. They take turns, since a shared machine's speed drifts."""
    timers = [timeit.Timer(lambda work=work: jax.block_until_ready(work())) for work in works]
    return np.min([[timer.timeit(1) for timer in timers] for _ in range(TURNS)], 0).tolist()


def product_flops(jaxpr: Any) -> int:
    """The floating-point operations of a traced program's matrix products."""
    total = 0
    for step in jaxpr.eqns:
        if step.primitive.name == "dot_general":
            (summed, _), _ = step.params["dimension_numbers"]
            depth = math.prod(step.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * depth * step.outvars[0].aval.size
        inner = (x for x in step.params.values() if hasattr(x, "eqns"))
        total += step.params.get("length", 1) * sum(map(product_flops, inner))
    return total


def square_products() -> list[Work]:
    square, compiled = normal(SIDE, SIDE), jax.jit(lambda x: x @ x)
    return [lambda: square @ square, lambda: compiled(square)]


def sac_updates(width: int, size: int, layer_norm: bool) -> tuple[float, Work]:
    """The floating-point operations of one SAC update, and a call that makes UPDATES of them."""
    task = Task(ObservationCodec(Box(-1, 1, (FEATURES,))), ActionCodec(Box(-1, 1, (ACTIONS,))))
    sac = SAC(hidden=(width, width), layer_norm=layer_norm).prepare(task)
    context, shape = Context(task=task, key=jax.random.key(0)), (UPDATES, size)
    batches = Batch(
        obs=Observation(normal(*shape, FEATURES)),
        next_obs=Observation(normal(*shape, FEATURES)),
        action=Action(continuous=np.tanh(normal(*shape, ACTIONS))),
        reward=normal(*shape),
        discount=np.full(shape, sac.gamma, np.float32),
        weight=np.ones(shape, np.float32),
        **dict.fromkeys(("first", "terminated", "truncated"), np.zeros(shape, bool)),
    )

    def step(state: State, numbered: tuple[jax.Array, Batch]) -> tuple[State, PyTree]:
        key = key_for(root_key(0), Purpose.UPDATE, numbered[0])
        update = sac.update(state, numbered[1], replace(context, key=key))
        return update.state, update.signals

    run = jax.jit(lambda state, batches: jax.lax.scan(step, state, (np.arange(UPDATES), batches)))
    given = jax.device_put((sac.init(context), batches))
    traced = jax.make_jaxpr(run)(*given).jaxpr
    needed, _ = dce_jaxpr(traced, [True] * len(traced.outvars))  # unused gradients do not count
    program = run.lower(*given).compile(known(cpu_options(runs_long=True)))  # as in a run
    return product_flops(needed) / UPDATES, lambda: program(*given)


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    updates = {x: sac_updates(job["width"], job["batch"], layer_norm=x) for x in (True, False)}
    times = fastest([work for _, work in updates.values()] + square_products())
    peak = 2 * SIDE**3 / min(times[len(updates) :])
    found: dict[str, Any] = {"peak GFLOP/s": round(peak / 1e9, 1)}
    for (layer_norm, (flops, _)), total in zip(updates.items(), times, strict=False):
        seconds = total / UPDATES
        found[f"layer_norm={layer_norm}"] = {
            "MFLOP": round(flops / 1e6),
            "ms": round(seconds * 1e3, 2),
            "share": round(flops / seconds / peak, 2),
        }
    print(json.dumps(found))
