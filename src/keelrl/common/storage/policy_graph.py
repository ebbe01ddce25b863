"""graph.json: what a seed's policies compute, as plain data. Reading it runs no code.

It holds no weights. They are inputs of the graph, so one file serves all of a seed's policies.
"""

import base64
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from keelrl.common.graph.graph import Graph, Operation, Tensor, Value
from keelrl.common.storage.files import damaged, read_json
from keelrl.errors import InputError

# Raise it when an operation or an input changes its meaning. Any other format is traced again.
GRAPH_FORMAT = 1
_TYPES = {name: np.dtype(name) for name in ("bool", "uint8", "uint32", "int32", "float32")}
_OR_DELETE = "Or delete it, and keelrl.load will trace the policy with JAX."


@dataclass(frozen=True)
class PolicyGraph:
    """A policy's computation. `runs/acting/trace.py` describes the inputs and outputs."""

    graph: Graph
    value_caveat: str | None  # the algorithm's trait
    changed_rewards: list[str]  # the settings and add-ons that keep a critic from being stored


def can_store(graph: Graph) -> bool:
    """Whether the file has a name for the type of every value."""
    values: list[Value | Operation] = [*graph.inputs.values(), *graph.outputs.values()]
    for operation in graph.operations.values():
        values += [operation, *operation.operands]
    return all(x.dtype.name in _TYPES for x in values)


def graph_text(policy: PolicyGraph) -> str:
    """The contents of the file."""
    graph = policy.graph
    body = {
        "inputs": {name: [x.shape, x.dtype.name] for name, x in graph.inputs.items()},
        "operations": {
            name: [op.name, list(map(_as_json, op.operands)), op.params, op.shape, op.dtype.name]
            for name, op in graph.operations.items()
        },
        "outputs": {name: _as_json(x) for name, x in graph.outputs.items()},
        "value_caveat": policy.value_caveat,
        "changed_rewards": policy.changed_rewards,
    }
    return _compact({"format": GRAPH_FORMAT, "sha256": _checksum(body), "policy": body}) + "\n"


def read_graph(path: Path) -> PolicyGraph | None:
    """Read the file, or return None if there is none in this keelrl's format."""
    if not path.exists():
        return None
    try:
        stored = read_json(path)
    except InputError as error:
        raise InputError(f"{error} {_OR_DELETE}") from None
    try:
        if stored["format"] != GRAPH_FORMAT:
            return None
        body = stored["policy"]
        if stored["sha256"] != _checksum(body):
            raise ValueError("its checksum is wrong")
        return PolicyGraph(_graph_from(body), body["value_caveat"], list(body["changed_rewards"]))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise damaged_graph(path, error) from None


def damaged_graph(path: Path, error: Exception) -> InputError:
    """The error for a graph that cannot be read or run."""
    cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
    return InputError(f"{damaged(path, cause)} {_OR_DELETE}")


def _graph_from(body: dict[str, Any]) -> Graph:
    inputs = {
        name: Tensor(name, tuple(shape), _TYPES[dtype])
        for name, (shape, dtype) in body["inputs"].items()
    }
    tensors, operations = dict(inputs), {}

    def read(stored: Any) -> Value:
        if isinstance(stored, str):
            return tensors[stored]
        shape, dtype, data = stored
        little_endian = np.frombuffer(base64.b64decode(data), _TYPES[dtype].newbyteorder("<"))
        return little_endian.astype(_TYPES[dtype]).reshape(shape)

    for name, (kind, operands, params, shape, dtype) in body["operations"].items():
        op = Operation(kind, list(map(read, operands)), params, tuple(shape), _TYPES[dtype])
        operations[name], tensors[name] = op, Tensor(name, op.shape, op.dtype)
    return Graph(inputs, operations, {name: read(x) for name, x in body["outputs"].items()})


def _as_json(value: Value) -> object:
    """A tensor's name, or a constant's bytes: JSON's numbers lack infinity."""
    if isinstance(value, Tensor):
        return value.name
    data = value.astype(value.dtype.newbyteorder("<")).tobytes()
    return [value.shape, value.dtype.name, base64.b64encode(data).decode()]


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _checksum(body: object) -> str:
    return hashlib.sha256(_compact(body).encode()).hexdigest()
