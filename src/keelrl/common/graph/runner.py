"""Runs a graph in NumPy.

On small arrays, allocating and looking things up cost more than the arithmetic. So the calls for a
batch size are planned once, with their arrays, and a run only copies the inputs in and makes them.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from keelrl.common.graph.graph import Graph, Operation, Tensor, Value
from keelrl.common.graph.kernels import KERNELS, Plan

BLOCK_BYTES = 8_000_000  # a batch whose plan would need more is run in blocks
KEPT_BATCH_SIZES = 8


class _Workspace(NamedTuple):
    plan: Plan
    inputs: list[tuple[str, np.ndarray]]
    outputs: list[np.ndarray]


class Runner:
    """Computes a graph's outputs for batches of any size.

    Threads may share it. Each call takes a workspace for itself and holds no lock, so a fork at
    any moment leaves it working.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        values: list[Tensor | Operation] = [*graph.inputs.values(), *graph.operations.values()]
        row_bytes = sum(math.prod(x.shape) * x.dtype.itemsize for x in values)
        self._block = max(BLOCK_BYTES // max(row_bytes, 1), 1)
        self._idle: dict[int, list[_Workspace]] = {}  # by batch size

    def __reduce__(self) -> tuple[type, tuple[Graph]]:
        return Runner, (self.graph,)  # pickling a workspace would turn its views into copies

    def __call__(self, inputs: Mapping[str, np.ndarray], count: int) -> list[np.ndarray]:
        """The outputs in the graph's order, as new arrays. Each input has `count` rows."""
        if count <= self._block:
            return self._run(inputs, count)
        blocks = []
        for start in range(0, count, self._block):
            rows = {name: inputs[name][start : start + self._block] for name in self.graph.inputs}
            blocks.append(self._run(rows, min(self._block, count - start)))
        return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]

    @np.errstate(all="ignore")  # as in JAX, an overflow on the way to a finite result is normal
    def _run(self, inputs: Mapping[str, np.ndarray], count: int) -> list[np.ndarray]:
        try:
            idle = self._idle[count]
            workspace = idle.pop()
        except LookupError:
            workspace = _workspace(self.graph, count)
            if len(self._idle) >= KEPT_BATCH_SIZES:
                self._idle = {}
            idle = self._idle.setdefault(count, [])
        for name, array in workspace.inputs:
            array[...] = inputs[name]
        for call in workspace.plan.calls:
            call()
        outputs = [array.copy() for array in workspace.outputs]
        idle.append(workspace)
        return outputs


@np.errstate(all="ignore")
def evaluate(operation: Operation) -> np.ndarray:
    """The result of an operation whose operands are all constants."""
    plan = Plan(1)
    result = KERNELS[operation.name](plan, operation, *(_array(x, {}) for x in operation.operands))
    for call in plan.calls:
        call()
    return result[0, ...]


def _workspace(graph: Graph, count: int) -> _Workspace:
    plan = Plan(count)
    inputs = {name: np.empty((count, *x.shape), x.dtype) for name, x in graph.inputs.items()}
    arrays = dict(inputs)
    for name, operation in graph.operations.items():
        operands = (_array(x, arrays) for x in operation.operands)
        arrays[name] = KERNELS[operation.name](plan, operation, *operands)
    outputs = [
        np.broadcast_to(_array(x, arrays), (count, *x.shape)) for x in graph.outputs.values()
    ]
    return _Workspace(plan, list(inputs.items()), outputs)


def _array(value: Value, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    return arrays[value.name] if isinstance(value, Tensor) else value[None]
