"""Builds a graph, and leaves out each operation that its results can do without."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from keelrl.common.graph.graph import Graph, Operation, Shape, Tensor, Value
from keelrl.common.graph.kernels import KERNELS
from keelrl.common.graph.runner import evaluate

_COMPARED_SIZE = 256  # larger constants count as equal only if they are one object


class GraphBuilder:
    """Collects operations. It folds constants, and computes a repeated operation only once."""

    def __init__(self) -> None:
        self._inputs: dict[str, Tensor] = {}
        self._operations: dict[str, Operation] = {}
        self._results: dict[Hashable, Tensor] = {}

    def input(self, name: str, shape: Shape, dtype: DTypeLike) -> Tensor:
        self._inputs[name] = Tensor(name, tuple(shape), np.dtype(dtype))
        return self._inputs[name]

    def add(
        self, name: str, operands: Sequence[Value], shape: Shape, dtype: DTypeLike, /, **params: Any
    ) -> Value:
        """The result of an operation, which has this shape and type."""
        op = Operation(name, list(operands), params, tuple(shape), np.dtype(dtype))
        if not math.prod(op.shape):
            return np.zeros(op.shape, op.dtype)
        if name in KERNELS and not any(isinstance(x, Tensor) for x in operands):
            return evaluate(op)
        if (simpler := self._simplified(op)) is not None:
            return simpler
        key = name, *map(_identity, operands), repr(params), op.shape, op.dtype
        if key not in self._results:
            self._results[key] = Tensor(f"#{len(self._operations)}", op.shape, op.dtype)
            self._operations[self._results[key].name] = op
        return self._results[key]

    def reshape(self, x: Value, shape: Shape) -> Value:
        return self.add("reshape", [x], shape, x.dtype)

    def graph(self, outputs: Mapping[str, Value]) -> Graph:
        """The graph with these outputs. It declares every input, needed or not."""
        needed = Graph(self._inputs, self._operations, dict(outputs)).only(outputs)
        return Graph(self._inputs, needed.operations, needed.outputs)

    def _simplified(self, op: Operation) -> Value | None:
        """The result of `op`, if there is a cheaper way to it."""
        x = op.operands[0]
        is_unchanged = (x.shape, x.dtype) == (op.shape, op.dtype)
        if is_unchanged and op.name in ("broadcast", "convert_element_type", "reshape", "slice"):
            return x
        if op.name == "reshape" and (earlier := self._made_by(x, "reshape")):
            return self.reshape(earlier.operands[0], op.shape)
        if op.name == "concatenate":
            parts = [part for part in op.operands if math.prod(part.shape)]
            return parts[0] if len(parts) == 1 else None
        if op.name == "select_n" and not isinstance(x, Tensor) and (x == x.flat[0]).all():
            return op.operands[1 + int(x.flat[0])]
        if op.name == "argmax" and op.params["axes"][0] == len(x.shape) - 1:
            unshifted = self._unshifted(x)
            if unshifted is not x:
                return self.add(op.name, [unshifted], op.shape, op.dtype, **op.params)
        return None

    def _unshifted(self, x: Value) -> Value:
        """`x` before one number was subtracted along its last axis, as log-softmax does twice."""
        reshape = self._made_by(x, "reshape")
        shift = self._made_by(reshape.operands[0] if reshape else x, "sub")
        if not shift or shift.shape[-1:] != x.shape[-1:]:
            return x
        scores, amount = shift.operands
        is_shift = scores.shape == shift.shape and amount.shape[-1:] in ((), (1,))
        return self.reshape(scores, x.shape) if is_shift else x

    def _made_by(self, x: Value, name: str) -> Operation | None:
        op = self._operations.get(x.name) if isinstance(x, Tensor) else None
        return op if op and op.name == name else None


def specialise(graph: Graph, constants: Mapping[str, np.ndarray], outputs: Iterable[str]) -> Graph:
    """The graph of some outputs, with some inputs fixed. What they alone decide is computed now."""
    graph, builder = graph.only(outputs), GraphBuilder()
    known: dict[str, Value] = {
        name: constants[name] if name in constants else builder.input(name, x.shape, x.dtype)
        for name, x in graph.inputs.items()
    }

    def read(x: Value) -> Value:
        return known[x.name] if isinstance(x, Tensor) else x

    for name, op in graph.operations.items():
        operands = [read(x) for x in op.operands]
        known[name] = builder.add(op.name, operands, op.shape, op.dtype, **op.params)
    return builder.graph({name: read(x) for name, x in graph.outputs.items()}).only(graph.outputs)


def _identity(x: Value) -> Hashable:
    if isinstance(x, Tensor):
        return x.name
    return id(x) if x.size > _COMPARED_SIZE else (x.shape, x.dtype, x.tobytes())
