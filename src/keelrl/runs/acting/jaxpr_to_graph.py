"""Translates a traced JAX function of one observation into a `Graph`.

A loaded policy and an ONNX file both follow the code that was trained, not a second description of
it. So they cover any algorithm or network, and cannot drift apart from it.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from keelrl.common.graph.builder import GraphBuilder
from keelrl.common.graph.graph import Tensor, Value
from keelrl.runs.acting.rearrangements import rearrange

_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call")
_IDENTITIES = ("copy", "stop_gradient", "optimization_barrier")
# These only move the first operand's elements, if their other operands are constants.
_OTHER_REARRANGEMENTS = ("gather", "reshape", "rev")
# The parameters that change a result. The others are hints for a compiler.
_PARAMETERS = ("axes", "dimension", "dimension_numbers", "permutation", "y")
# Stands for every random key. A draw becomes an input of the graph, so keys are never computed.
ANY_KEY = Tensor("key", (), np.dtype(np.uint32))


class UnsupportedError(Exception):
    """The function uses a JAX operation, named by the argument, that a graph cannot hold."""


class Translator:
    """Adds the operations of traced functions to a graph.

    With `use_jax`, JAX computes what depends on no input, so that may use any operation. Without
    it, JAX computes nothing, and so needs neither its compiler nor its threads.
    """

    def __init__(self, builder: GraphBuilder, *, use_jax: bool) -> None:
        self._builder = builder
        self._use_jax = use_jax
        self._draws = 0

    def translate(self, traced: ClosedJaxpr | Jaxpr, arguments: Sequence[Value]) -> list[Value]:
        """Add a function's operations, and return its results."""
        jaxpr: Any = getattr(traced, "jaxpr", traced)
        constants = map(_on_host, getattr(traced, "consts", ()))
        known: dict[Var, Value] = dict(zip(jaxpr.constvars, constants, strict=True))
        known.update(zip(jaxpr.invars, arguments, strict=True))

        def read(variable: Var | Literal) -> Value:
            if isinstance(variable, Literal):
                return np.asarray(variable.val, getattr(variable.aval, "dtype", None))
            return known[variable]

        for equation in _needed_equations(jaxpr):
            results = self._results_of(equation, [read(variable) for variable in equation.invars])
            known.update(zip(equation.outvars, results, strict=True))
        return [read(variable) for variable in jaxpr.outvars]

    def _results_of(self, equation: JaxprEqn, operands: list[Value]) -> Sequence[Value]:
        name, params, builder = equation.primitive.name, equation.params, self._builder
        outputs: list[Any] = [variable.aval for variable in equation.outvars]  # shapes and types
        is_tensor = [isinstance(x, Tensor) for x in operands]
        if name in _CALLS:
            return self.translate(params.get("jaxpr") or params["call_jaxpr"], operands)
        if name in _IDENTITIES:
            return operands
        if self._use_jax and not any(is_tensor):
            return _evaluate(equation, operands)
        if any(map(_is_key, outputs)):
            if not any(x is ANY_KEY for x in operands):  # its draws would have to be the same
                raise UnsupportedError(name)
            return [ANY_KEY] * len(outputs)
        if not any(math.prod(output.shape) for output in outputs):
            return [np.zeros(output.shape, output.dtype) for output in outputs]
        shape, dtype = outputs[0].shape, outputs[0].dtype
        if name == "random_bits":
            self._draws += 1
            return [builder.input(f"random/{self._draws}", shape, dtype)]
        if (moved := rearrange(builder, name, operands, params, outputs)) is not None:
            return moved
        if name in _OTHER_REARRANGEMENTS and self._use_jax and not any(is_tensor[1:]):
            # Apply it to the elements' indices, to see where each one of the result comes from.
            x = operands[0]
            indices = np.arange(math.prod(x.shape), dtype=np.float32).reshape(x.shape)
            source = np.asarray(_evaluate(equation, [indices, *operands[1:]])[0], np.int32)
            return [builder.add("take", [x, source], shape, dtype)]
        if name in _OTHER_REARRANGEMENTS or len(outputs) > 1 or not operands:
            raise UnsupportedError(name)
        kept = {key: params[key] for key in _PARAMETERS if key in params}
        return [builder.add(name, operands, shape, dtype, **kept)]


def _needed_equations(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """The equations that the results depend on. The rest serve only training."""
    needed = {x for x in jaxpr.outvars if isinstance(x, Var)}
    equations = []
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(equation.outvars):
            needed.update(x for x in equation.invars if isinstance(x, Var))
            equations.append(equation)
    return equations[::-1]


def _evaluate(equation: JaxprEqn, constants: Sequence[Value]) -> list[Value]:
    """Compute an operation now, with JAX."""
    result = equation.primitive.bind(*constants, **equation.params)
    return [_on_host(x) for x in (result if equation.primitive.multiple_results else [result])]


def _is_key(x: Any) -> bool:
    return hasattr(x, "dtype") and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def _on_host(x: Any) -> Any:
    return x if _is_key(x) else np.asarray(x, jax.dtypes.result_type(x))
