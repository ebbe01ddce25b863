"""Decides how a run steps its environments: in which loop, how many, and in how many processes."""

from dataclasses import replace
from typing import Any, Literal

import jax

from keelrl.common.processes import available_cores
from keelrl.envs.classic_control_jax import jax_version_of
from keelrl.errors import InputError
from keelrl.runs.build.inspect_env import EnvInspection
from keelrl.runs.config.request import TrainRequest
from keelrl.runs.config.settings import RunSettings

# Past this, a step costs more than sending it to another process does.
SLOW_STEP_SECONDS = 5e-4


def forced_by_env(inspection: EnvInspection, given: dict[str, Any]) -> dict[str, Any]:
    """The settings that an environment object decides. The user may not contradict them."""
    if inspection.n_envs is None:
        return {}
    if str(given.get("n_envs", inspection.n_envs)) != str(inspection.n_envs):
        if inspection.autoreset:
            raise InputError(
                f"n_envs must be {inspection.n_envs}, the num_envs of this batched environment. "
                "Drop the setting, or make the environment with another num_envs."
            )
        raise InputError(
            f"n_envs must be {inspection.n_envs} for this environment object, which is never "
            "copied. Pass a class or a function that makes single environments instead."
        )
    return {"n_envs": inspection.n_envs}


def resolve_parallelism(
    settings: RunSettings, request: TrainRequest, inspection: EnvInspection, n_envs: int
) -> RunSettings:
    """Fill in `vmap` and `env_workers`, to suit this machine and the environment's speed."""
    vmap = jax.default_backend() != "cpu" if settings.vmap is None else settings.vmap
    if request.env.instance is not None:  # seeds cannot share one object at the same time
        vmap = False
    if inspection.n_envs or inspection.compiled:
        env_workers = 1
    else:
        spare_cores = available_cores() // min(max(request.workers, 1), len(request.seeds))
        is_slow = inspection.step_seconds > SLOW_STEP_SECONDS
        wanted = settings.env_workers or (spare_cores if is_slow else 1)
        env_workers = max(min(wanted, n_envs), 1)
    return replace(settings, vmap=vmap, env_workers=env_workers)


def fastest_loop(
    request: TrainRequest, inspection: EnvInspection, settings: RunSettings, *, needs_info: bool
) -> Literal["twin", "compiled", "host"]:
    """The fastest loop that the environment allows. `open_loop` explains the names."""
    if inspection.compiled:
        return "compiled"
    # keelrl's JAX versions take no arguments, and give no `info`.
    may_replace = settings.twin and not request.env.args and not needs_info
    return "twin" if may_replace and jax_version_of(request.env.spec) else "host"
