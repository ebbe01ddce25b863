"""Makes the environments and the loop that a run's configuration calls for."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from keelrl.envs.batch import Envs, LocalEnvs
from keelrl.envs.gymnax import GymnaxEnv
from keelrl.envs.remote import RemoteEnvs
from keelrl.envs.source import EnvSource
from keelrl.envs.training import TrainingEnvs
from keelrl.envs.twins import TWINS
from keelrl.envs.vector import VectorEnvs
from keelrl.loops.compiled import CompiledLoop
from keelrl.loops.host import HostLoop
from keelrl.loops.interface import Loop
from keelrl.loops.programs import SeedAxis
from keelrl.runs.assembly import Assembly


def open_envs(source: EnvSource, assembly: Assembly, count: int, first: Any = None) -> Envs:
    """`count` environments, unless the source is one object or makes vectors. `first` is made."""
    first = source.make() if first is None else first
    task, owned = assembly.task, source.instance is None
    if isinstance(first, gym.vector.VectorEnv):
        return VectorEnvs(first, task, owned=owned)
    if not owned:
        return LocalEnvs([first], task, owned=False)
    if (processes := assembly.settings.env_workers or 1) > 1:
        LocalEnvs([first], task).close()
        return RemoteEnvs(source, task, count, processes)
    return LocalEnvs([first, *(source.make() for _ in range(count - 1))], task)


def open_loop(
    source: EnvSource, assembly: Assembly, seeds: Sequence[int], heartbeat: Callable[[int], None]
) -> Loop:
    config, learner = assembly.config, assembly.learner
    axis = SeedAxis(len(seeds), batched=bool(assembly.settings.vmap))
    compiler = assembly.compiler(
        users_env=config.loop == "compiled", seeds=axis.count * axis.batched
    )
    if config.loop == "host":
        envs = [
            TrainingEnvs(
                open_envs(source, assembly, learner.cadence.n_envs), assembly.task, config.env, seed
            )
            for seed in seeds
        ]
        return HostLoop(learner, envs, axis, compiler, heartbeat)
    env = TWINS[config.env] if config.loop == "twin" else GymnaxEnv(source.make())
    return CompiledLoop(learner, env, config.env, seeds, axis, compiler)


@contextmanager
def global_randomness(seed: int) -> Iterator[None]:
    """Many environments draw from the global generators. Seed them, and put them back after."""
    before = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])
