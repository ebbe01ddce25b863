"""Makes the environments and the loop that a run's configuration calls for."""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode

from keelrl.common.heartbeat import Heartbeat
from keelrl.core.loops.compiled import CompiledLoop
from keelrl.core.loops.host import HostLoop
from keelrl.core.loops.interface import Loop
from keelrl.core.loops.jit import SeedAxis
from keelrl.core.loops.python_addons import PythonAddons
from keelrl.envs.autoreset import AutoresetEnvs
from keelrl.envs.batched_autoreset import BatchedAutoreset
from keelrl.envs.classic_control_jax import JAX_VERSIONS
from keelrl.envs.factory import EnvFactory, is_gymnax
from keelrl.envs.gymnasium_vector import VectorEnvs
from keelrl.envs.gymnax import GymnaxEnv, SteppedGymnax
from keelrl.envs.jax_env import JaxEnv
from keelrl.envs.methods import EnvMethods
from keelrl.envs.subprocess_vector import SubprocessEnvs
from keelrl.envs.sync_vector import Envs, SyncEnvs
from keelrl.envs.vector.adapter import declared_mode
from keelrl.envs.vector.layers import is_batched
from keelrl.errors import InputError
from keelrl.runs.build.learner import RunComponents


def open_envs(
    factory: EnvFactory, components: RunComponents, count: int, first: Any = None
) -> Envs:
    """Make `count` environments that are stepped from Python.

    If the factory holds one object or makes a vector environment, that decides the count instead.
    `first` is an environment that was already made, to use as the first one.
    """
    first = factory.make() if first is None else first
    task = components.task
    owned = factory.instance is None  # the user's object is theirs to close
    if is_gymnax(first):  # a JAX environment, but an add-on needs to run Python at each step
        stepped = SteppedGymnax(first, with_info=bool(components.learner.info_keys))
        return SyncEnvs([copy.copy(stepped) for _ in range(count)], task)
    if isinstance(first, gym.vector.VectorEnv):
        return VectorEnvs(first, task, owned=owned)
    if not owned:
        return SyncEnvs([first], task, owned=False)
    if (processes := components.settings.env_workers or 1) > 1:
        SyncEnvs([first], task).close()
        return SubprocessEnvs(factory, task, count, processes)
    return SyncEnvs([first, *(factory.make() for _ in range(count - 1))], task)


def open_loop(
    factory: EnvFactory,
    components: RunComponents,
    seeds: Sequence[int],
    heartbeat: Heartbeat,
    methods: EnvMethods,
) -> Loop:
    """Make the loop that `config.loop` names, for training these seeds.

    "host" steps the environments from Python. "compiled" runs the user's JAX environment inside the
    compiled program, and "twin" does so with keelrl's JAX version of a classic-control task.
    """
    config, learner = components.config, components.learner
    task, info_keys = components.task, learner.info_keys
    axis = SeedAxis(len(seeds), batched=bool(components.settings.vmap))
    compiler = components.compiler(
        users_env=config.loop == "compiled", seeds=axis.count if axis.batched else 0
    )
    if config.loop == "host":
        python_addons = PythonAddons(learner.addons, task, methods)
        envs = [_open_for_training(factory, components, seed) for seed in seeds]
        return HostLoop(learner, envs, axis, compiler, heartbeat, python_addons)
    env: JaxEnv
    if config.loop == "twin":
        env = JAX_VERSIONS[config.env]
    else:
        env = GymnaxEnv(factory.make(), with_info=bool(info_keys))
    return CompiledLoop(learner, env, config.env, seeds, axis, compiler)


def _open_for_training(factory: EnvFactory, components: RunComponents, seed: int) -> AutoresetEnvs:
    config, learner, task = components.config, components.learner, components.task
    first, count = factory.make(), learner.schedule.n_envs
    envs: Envs
    if isinstance(first, gym.vector.VectorEnv):
        # A run that began by resetting the members one by one goes on doing so, if it can.
        batched = is_batched(first if config.autoreset else first.unwrapped)
        _require_same_batch(first, components, batched=batched)
        envs = VectorEnvs(first, task, owned=factory.instance is None, batched=batched)
    else:
        envs = open_envs(factory, components, count, first)
    kind = BatchedAutoreset if envs.batched else AutoresetEnvs
    return kind(envs, task, config.env, seed, learner.collected_keys, learner.episodes_per_seed)


def _require_same_batch(
    env: gym.vector.VectorEnv, components: RunComponents, *, batched: bool
) -> None:
    """Refuse to resume on a vector that the stored experience has no room for."""
    learner = components.learner
    if env.num_envs != learner.schedule.n_envs:
        raise InputError(
            f"The run has {learner.schedule.n_envs} environments, and this vector has "
            f"{env.num_envs}. Make it with as many, or start a new run with --init."
        )
    mode = declared_mode(env)
    if batched and mode in (None, AutoresetMode.NEXT_STEP) and not learner.reset_steps:
        raise InputError(
            "This vector has next-step autoreset, and the run's environment did not. Give the "
            "original one, or start a new run with --init."
        )
