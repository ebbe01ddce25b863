"""`keelrl.train`."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from keelrl.api import arguments
from keelrl.api.arguments import PathLike
from keelrl.api.conducting import Callback, conduct
from keelrl.api.results import Run
from keelrl.envs.source import find_source
from keelrl.errors import InputError
from keelrl.runs.crew import Crew
from keelrl.runs.request import Request, function_name
from keelrl.runs.settings import RunSettings
from keelrl.runs.summary import policy_file
from keelrl.store.config_file import flatten_settings, read_config_file
from keelrl.store.files import replacing
from keelrl.store.run_folder import RunFolder, new_run_folder
from keelrl.store.settings import with_values


def train(
    env: Any = None,
    *,
    algo: Any = None,
    steps: int | str | None = None,
    seeds: int | None = None,
    seed: int | None = None,
    addons: Sequence[Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    config: PathLike | None = None,
    env_args: Mapping[str, Any] | None = None,
    eval_env: Any = None,
    network: Any = None,
    stop_at: float | None = None,
    true_metric: str | None = None,
    init: PathLike | None = None,
    workers: int | None = None,
    out: PathLike | None = None,
    callbacks: Sequence[Callback] = (),
) -> Run:
    """Train a policy for each seed, score it, and leave a run folder. See docs/api.md."""
    filed = read_config_file(arguments.as_path("config", config)) if config else {}

    def option(name: str, given: Any, default: Any = None) -> Any:
        return filed.get(name, default) if given is None else given

    if option("env", env) is None:
        raise InputError("Name an environment, such as CartPole-v1 or my_env.py:MyEnv.")
    args = filed.get("env_args", {}) | arguments.as_mapping("env_args", env_args)
    source = find_source(option("env", env), args)
    eval_source = None if eval_env is None else find_source(eval_env)
    values = flatten_settings(filed.get("settings", {})) | flatten_settings(
        arguments.as_mapping("settings", settings)
    )
    if (key := option("true_metric", true_metric)) is not None:
        values["true_metric"] = key
    functions = {name: value for name, value in values.items() if callable(value)}
    values |= {name: function_name(function) for name, function in functions.items()}
    code = arguments.as_code(option("algo", algo), option("addons", addons), network)
    threads = with_values(RunSettings(), values).threads
    numbers = arguments.as_seeds(option("seeds", seeds, 1), option("seed", seed, 0))
    request = Request(
        env=source,
        eval_env=eval_source,
        code=replace(code, functions=functions),
        steps=arguments.as_steps(option("steps", steps)),
        seeds=numbers,
        stop_at=arguments.as_mark(option("stop_at", stop_at)),
        settings=values,
        init=None if init is None else arguments.as_path("init", init),
        workers=arguments.crew_size(
            option("workers", workers), len(numbers), threads, source, eval_source
        ),
    )
    out = option("out", out)
    folder = None if out is None else RunFolder(arguments.as_path("out", out))
    if folder:
        folder.require_unused()
    initial_policy = request.init and policy_file(RunFolder(request.init))

    with Crew(request.workers, threads) as crew:
        plan = crew.call("keelrl.runs.planning:make_plan", request)
        folder = folder or new_run_folder(plan.config.env, plan.config.algo)
        with folder.locked():
            folder.require_unused()  # another process may have got here first
            if initial_policy:
                with replacing(folder.initial_policy) as scratch:
                    shutil.copyfile(initial_policy, scratch)
            return conduct(crew, folder, plan, request, callbacks)
