"""Turns a traced JAX function of one observation into ONNX nodes for a batch of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jax.extend.core import ClosedJaxpr

from keelrl.common.graph.builder import GraphBuilder
from keelrl.common.graph.graph import Tensor, Value
from keelrl.errors import InputError
from keelrl.runs.acting.jaxpr_to_graph import Translator, UnsupportedError
from keelrl.runs.onnx.graph import Graph, working_type
from keelrl.runs.onnx.operations import RULES


def translate(graph: Graph, traced: ClosedJaxpr, arguments: Sequence[Tensor]) -> list[Value]:
    """Add the nodes for a traced function to `graph`, and return the function's results."""
    builder = GraphBuilder()
    inputs = [
        builder.input(x.name, x.shape, aval.dtype)
        for x, aval in zip(arguments, traced.in_avals, strict=True)
    ]
    try:
        results = Translator(builder, use_jax=True).translate(traced, inputs)
    except UnsupportedError as error:
        raise _unsupported(str(error)) from None
    known = {x.name: x for x in arguments}

    def read(x: Value) -> Value:
        return known[x.name] if isinstance(x, Tensor) else np.asarray(x, working_type(x.dtype))

    for name, op in builder.graph({str(i): x for i, x in enumerate(results)}).operations.items():
        if op.name not in RULES:
            raise _unsupported(op.name)
        typed = replace(op, operands=list(map(read, op.operands)), dtype=working_type(op.dtype))
        known[name] = RULES[op.name](graph, typed)
    return list(map(read, results))


def _unsupported(name: str) -> InputError:
    return InputError(
        f"The policy uses the JAX operation {name!r}, which cannot be exported to ONNX. "
        "Build the network from dense layers, normalisation and ordinary activations."
    )
