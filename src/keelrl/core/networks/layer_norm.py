"""Layer normalisation over the last axis, with a gradient that makes few passes over memory.

Ba, Kiros and Hinton (2016), "Layer Normalization".
"""

import jax
from flax import linen as nn
from jax import Array

EPSILON = 1e-6

_Saved = tuple[Array, Array, Array]  # the standardised input, 1 / its deviation, and the scale


class LayerNorm(nn.Module):
    """Has the results and the stored weights of Flax's layer of this name."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        return layer_norm(x, scale, bias)


@jax.custom_vjp
def layer_norm(x: Array, scale: Array, bias: Array) -> Array:
    return _forward(x, scale, bias)[0]


def _forward(x: Array, scale: Array, bias: Array) -> tuple[Array, _Saved]:
    mean = x.mean(-1)[..., None]
    variance = jax.lax.max((x * x).mean(-1)[..., None] - mean * mean, 0.0)
    inverse = jax.lax.rsqrt(variance + EPSILON)
    standard = (x - mean) * inverse
    return standard * scale + bias, (standard, inverse, scale)


def _backward(saved: _Saved, cotangent: Array) -> tuple[Array, Array, Array]:
    standard, inverse, scale = saved
    product = cotangent * standard
    # As products with a vector, these two means need no scaled copy of their arrays.
    share = scale / len(scale)
    along_ones, along_input = (cotangent @ share)[..., None], (product @ share)[..., None]
    for_x = inverse * (cotangent * scale - along_ones - standard * along_input)
    rows = tuple(range(cotangent.ndim - 1))
    return for_x, product.sum(rows), cotangent.sum(rows)


layer_norm.defvjp(_forward, _backward)
