"""Opens a stored policy as an `Actor`. JAX is imported only if the stored graph will not do."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from keelrl.common.graph.graph import Graph
from keelrl.common.graph.kernels import KERNELS
from keelrl.common.lazy import Lazy
from keelrl.common.storage.arrays import read_arrays, require_arrays
from keelrl.common.storage.files import damaged
from keelrl.common.storage.policy_graph import damaged_graph, read_graph
from keelrl.common.storage.run_config import RunConfig
from keelrl.common.storage.run_folder import SeedFolder, details_file
from keelrl.core import registry
from keelrl.envs.spaces.task import Task
from keelrl.errors import InputError
from keelrl.runs.acting.actor import Actor
from keelrl.runs.acting.numpy_actor import NumpyActor, settings_in
from keelrl.runs.build.task import stored_task
from keelrl.runs.config.request import UserCode

_REBUILD: Lazy[Callable[[Path, RunConfig, UserCode], Actor]] = Lazy(
    "keelrl.runs.acting.rebuilt:rebuild_actor"
)


def open_actor(path: Path, config: RunConfig, code: UserCode) -> Actor:
    """The policy in the file `path`, of a run with this `config`."""
    return _from_stored_graph(path, config) or _REBUILD.load()(path, config, code)


def _from_stored_graph(path: Path, config: RunConfig) -> NumpyActor | None:
    if config.acts_with_users_code or not registry.is_built_in(config.algo, "algorithm"):
        return None
    graph_file = SeedFolder(path.parent).graph
    policy = read_graph(graph_file)
    if not (policy and details_file(path).exists()):  # lost details may be in the checkpoint
        return None
    graph = policy.graph
    (arrays, note), (details, details_note) = read_arrays(path), read_arrays(details_file(path))
    if (
        note.get("step") != details_note.get("step")  # a crash came between the two files
        or any(op.name not in KERNELS for op in graph.operations.values())  # from a later keelrl
        or not all(isinstance(config.settings.get(x), float | int) for x in settings_in(graph))
    ):
        return None
    details = {f"details/{name}": array for name, array in details.items()}
    _require_fit(path, arrays, graph, ("weights", "scale"))
    if "details/critic/reward_scale" in details:
        _require_fit(details_file(path), details, graph, ("details/critic",))
    # A large array is a view of its file, and a server should outlive that.
    arrays = {name: np.array(array) for name, array in (arrays | details).items()}
    task = stored_task(config)
    try:
        actor = NumpyActor(task, policy, arrays, config.settings)
        # This also prepares the first real call.
        actor.act(task.blank_observation(1), np.ones(1, bool), actor.blank_memory(1), None)
    except (AttributeError, LookupError, MemoryError, TypeError, ValueError) as error:
        raise damaged_graph(graph_file, error) from None
    _require_same_actions(graph_file, graph, task)
    return actor


def _require_same_actions(graph_file: Path, graph: Graph, task: Task) -> None:
    """Refuse a graph whose actions would be read as those of another run's config.json."""
    outputs = (graph.outputs.get(f"act/{kind}") for kind in ("discrete", "continuous"))
    found = [0 if x is None else math.prod(x.shape) for x in outputs]
    if found != [len(task.actions.sizes), task.actions.n_continuous]:
        raise InputError(
            f"{graph_file} has other actions than the run's config.json. Copy all of the files "
            "from the same run."
        )


def _require_fit(
    path: Path, arrays: Mapping[str, np.ndarray], graph: Graph, prefixes: tuple[str, ...]
) -> None:
    """Refuse a file whose arrays, of those with these `prefixes`, are not the graph's inputs."""
    wanted = {name: x for name, x in graph.inputs.items() if name.startswith(prefixes)}
    try:
        require_arrays(arrays, wanted, prefixes)
    except ValueError as error:
        raise damaged(path, f"it does not fit the run's network: {error}") from None
