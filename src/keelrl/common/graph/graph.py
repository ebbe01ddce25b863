"""The parts of a graph. It describes one row, and whatever runs it adds a leading batch axis."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Tensor:
    """An input, or a value that the graph computes. `shape` leaves out the batch axis."""

    name: str
    shape: Shape
    dtype: np.dtype


Value = Tensor | np.ndarray  # an array is a constant, and has no batch axis


@dataclass(frozen=True)
class Operation:
    """One step of a computation. Its name and parameters are JAX's, where JAX has the like."""

    name: str
    operands: list[Value]
    params: Mapping[str, Any]  # such as the axes
    shape: Shape  # of the result
    dtype: np.dtype


@dataclass(frozen=True)
class Graph:
    """A function of named inputs, with named outputs."""

    inputs: dict[str, Tensor]
    operations: dict[str, Operation]  # by the name of the result, each after those that it reads
    outputs: dict[str, Value]

    def only(self, names: Iterable[str]) -> "Graph":
        """The graph with these outputs, and only the inputs and operations that they need."""
        outputs = {name: self.outputs[name] for name in names}
        needed = {x.name for x in outputs.values() if isinstance(x, Tensor)}
        for name, operation in reversed(self.operations.items()):
            if name in needed:
                needed.update(x.name for x in operation.operands if isinstance(x, Tensor))
        return Graph(
            {name: x for name, x in self.inputs.items() if name in needed},
            {name: x for name, x in self.operations.items() if name in needed},
            outputs,
        )
