"""Adam with a clipped gradient norm."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

_ADAM = optax.scale_by_adam(eps=1e-7)


class Descent(NamedTuple):
    weights: Any
    adam: Any
    gradient_norm: Array  # before clipping


def init_adam(weights: Any) -> Any:
    return _ADAM.init(ravel_pytree(weights)[0])


def descend(weights: Any, gradient: Any, adam: Any, *, lr: Any, max_norm: Any = None) -> Descent:
    # As one vector, Adam is three kernels to compile and run rather than three per array.
    flat, unflatten = ravel_pytree(gradient)
    norm = jnp.sqrt(flat @ flat)
    if max_norm is not None:
        flat *= max_norm / jnp.maximum(norm, max_norm)
    direction, adam = _ADAM.update(flat, adam)
    return Descent(jax.tree.map(lambda w, d: w - lr * d, weights, unflatten(direction)), adam, norm)


def annealed(lr: float, progress: Any, anneal: bool) -> Any:
    return lr * (1 - progress) if anneal else lr
