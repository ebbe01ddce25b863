"""Reduces JAX's many ways of moving an array's elements to the few that a `Graph` has."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from keelrl.common.graph.builder import GraphBuilder
from keelrl.common.graph.graph import Shape, Tensor, Value


def rearrange(
    builder: GraphBuilder,
    name: str,
    operands: list[Value],
    params: Mapping[str, Any],
    outputs: Sequence[Any],
) -> list[Value] | None:
    """The results of a JAX operation, whose shapes and types are `outputs`. None if it is other."""
    shape, dtype = outputs[0].shape, outputs[0].dtype
    if name == "iota":
        steps = np.arange(shape[params["dimension"]], dtype=dtype)
        return [_broadcast(builder, steps, [params["dimension"]], shape)]
    if not operands:
        return None
    x, *others = operands
    if name == "squeeze" or (name == "reshape" and params["dimensions"] is None):
        return [builder.reshape(x, shape)]
    if name == "broadcast_in_dim":
        return [_broadcast(builder, x, params["broadcast_dimensions"], shape)]
    if name == "tile":
        paired = tuple(n for pair in zip(params["reps"], x.shape, strict=True) for n in pair)
        return [builder.reshape(_broadcast(builder, x, range(1, len(paired), 2), paired), shape)]
    if name == "slice":
        return [_slice(builder, x, params["start_indices"], shape, params["strides"])]
    if name == "dynamic_slice" and not any(isinstance(start, Tensor) for start in others):
        starts = np.clip(np.array(others), 0, np.subtract(x.shape, shape))
        return [_slice(builder, x, starts.tolist(), shape)]
    if name in ("split", "unstack"):
        parts = _split(builder, x, params["axis"], params.get("sizes", [1] * len(outputs)))
        return [builder.reshape(part, out.shape) for part, out in zip(parts, outputs, strict=True)]
    if name == "stack":
        axis = params["axis"]
        parts = [builder.reshape(part, (*shape[:axis], 1, *shape[axis + 1 :])) for part in operands]
        return [builder.add("concatenate", parts, shape, dtype, dimension=axis)]
    return _gather(builder, x, others[0], params, shape) if name == "gather" else None


def _broadcast(builder: GraphBuilder, x: Value, axes: Sequence[int], shape: Shape) -> Value:
    """Make the axes of `x` these `axes` of `shape`, and repeat it along the others."""
    lengths = dict(zip(axes, x.shape, strict=True))
    spread = builder.reshape(x, tuple(lengths.get(axis, 1) for axis in range(len(shape))))
    return builder.add("broadcast", [spread], shape, x.dtype)


def _slice(
    builder: GraphBuilder,
    x: Value,
    starts: Sequence[int],
    shape: Shape,
    strides: Sequence[int] | None = None,
) -> Value:
    steps = np.array(strides or [1] * len(shape), int)
    first = np.array(starts, int)
    limits = first + (np.array(shape, int) - 1) * steps + 1
    bounds = {"starts": first.tolist(), "limits": limits.tolist(), "strides": steps.tolist()}
    return builder.add("slice", [x], shape, x.dtype, **bounds)


def _split(builder: GraphBuilder, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    parts = []
    for size, end in zip(sizes, accumulate(sizes), strict=True):
        starts = [end - size if index == axis else 0 for index in range(len(x.shape))]
        parts.append(_slice(builder, x, starts, (*x.shape[:axis], int(size), *x.shape[axis + 1 :])))
    return parts


def _gather(
    builder: GraphBuilder, x: Value, indices: Value, params: Mapping[str, Any], shape: Shape
) -> list[Value] | None:
    """Indexing with constants that lie within bounds, or a look-up of whole rows."""
    axes, sizes = params["dimension_numbers"], params["slice_sizes"]
    if axes.operand_batching_dims:
        return None
    if isinstance(indices, Tensor):
        rows = indices.shape[:-1]
        is_look_up = axes.start_index_map == (0,) and sizes == (1, *x.shape[1:])
        if not is_look_up or shape != (*rows, *x.shape[1:]):
            return None
        return [builder.add("take_rows", [x, builder.reshape(indices, rows)], shape, x.dtype)]
    indexed = list(axes.start_index_map)
    if (indices < 0).any() or (indices > np.subtract(x.shape, sizes)[indexed]).any():
        return None
    # Each element's flat index is that of its window's corner, plus its own within the window.
    corners = indices @ np.array([math.prod(x.shape[axis + 1 :]) for axis in indexed], int)
    window = np.arange(math.prod(x.shape)).reshape(x.shape)[*map(slice, sizes)]
    source = np.add.outer(corners, window.squeeze(axes.collapsed_slice_dims))
    source = np.moveaxis(source, range(np.ndim(corners), len(shape)), axes.offset_dims)
    return [builder.add("take", [x, np.asarray(source, np.int32)], shape, x.dtype)]
