"""Computes a policy in NumPy, from its traced graph and its weights. Imports no JAX."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keelrl.common.graph.builder import specialise
from keelrl.common.graph.graph import Graph
from keelrl.common.graph.runner import Runner
from keelrl.common.storage.policy_graph import PolicyGraph
from keelrl.envs.spaces.actions import Action
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task
from keelrl.runs.acting.actor import Abilities, Memory


class NumpyActor:
    """An `Actor` for a built-in algorithm and network. `settings` holds the algorithm's."""

    def __init__(
        self,
        task: Task,
        policy: PolicyGraph,
        arrays: Mapping[str, np.ndarray],
        settings: Mapping[str, Any],
    ) -> None:
        self.task, self.arrays = task, arrays
        self._graph = graph = policy.graph
        self.abilities = Abilities(
            logits="logits" in graph.outputs,
            value="value" in graph.outputs,
            value_caveat=policy.value_caveat,
            changed_rewards=policy.changed_rewards,
        )
        floats = {f"settings/{x}": np.array(settings[x], np.float32) for x in settings_in(graph)}
        self._constants = {**arrays, **floats}
        self._images = [name for name in graph.inputs if name.startswith("obs/images/")]
        self._memory = [name for name in graph.inputs if name.startswith("memory/")]
        self._runners: dict[tuple[str, bool], Runner] = {}  # by function, and whether it is masked

    def blank_memory(self, count: int) -> Memory:
        parts = (self._graph.inputs[name] for name in self._memory)
        return tuple(np.zeros((count, *part.shape), part.dtype) for part in parts)

    def act(
        self, obs: Observation, first: np.ndarray, memory: Memory, rng: np.random.Generator | None
    ) -> tuple[Action, Memory]:
        outputs = self._run("act" if rng is None else "sample", obs, first, memory, rng)
        actions = self.task.actions
        continuous = outputs.pop(0) if actions.n_continuous else None
        discrete = outputs.pop(0) if actions.sizes else None
        return Action(discrete, continuous), tuple(outputs)

    def logits(self, obs: Observation, first: np.ndarray, memory: Memory) -> np.ndarray:
        return self._run("logits", obs, first, memory, None)[0]

    def value(self, obs: Observation, first: np.ndarray, memory: Memory) -> np.ndarray:
        return self._run("value", obs, first, memory, None)[0]

    def _run(
        self,
        function: str,
        obs: Observation,
        first: np.ndarray,
        memory: Memory,
        rng: np.random.Generator | None,
    ) -> list[np.ndarray]:
        key = function, obs.mask is not None
        runner = self._runners.get(key) or self._runners.setdefault(key, self._new_runner(*key))
        inputs = {"obs/features": obs.features, "obs/mask": obs.mask, "first": first}
        if self._images or self._memory:
            inputs.update(zip(self._images + self._memory, (*obs.images, *memory), strict=True))
        if rng is not None:
            for name, x in runner.graph.inputs.items():
                if name.startswith("random/"):
                    inputs[name] = rng.integers(2**32, size=(len(first), *x.shape), dtype=np.uint32)
        return runner(inputs, len(first))

    def _new_runner(self, function: str, masked: bool) -> Runner:
        constants, graph = dict(self._constants), self._graph
        if not masked and "obs/mask" in graph.inputs:
            constants["obs/mask"] = np.ones(graph.inputs["obs/mask"].shape, bool)
        parts = ("continuous", "discrete", *self._memory)
        names = (function, *(f"{function}/{part}" for part in parts))
        return Runner(specialise(graph, constants, [x for x in names if x in graph.outputs]))


def settings_in(graph: Graph) -> list[str]:
    """The names of the settings that the graph's outputs depend on."""
    names = graph.only(graph.outputs).inputs
    return [name.removeprefix("settings/") for name in names if name.startswith("settings/")]
