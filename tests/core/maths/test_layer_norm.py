import jax
import numpy as np
import pytest
from flax import linen as nn

from keelrl.core.networks.layer_norm import LayerNorm, layer_norm


def test_known_values():
    found = layer_norm(np.float32([[1, 3], [5, 5]]), np.float32([2, 3]), np.float32([10, 20]))
    np.testing.assert_allclose(found, [[8, 23], [10, 20]], atol=1e-4)


@pytest.mark.parametrize("shape", [(5,), (4, 5), (2, 3, 5)])
def test_values_and_gradients_are_those_of_flax_s_layer(shape):
    rng = np.random.default_rng(0)
    x, cotangent = rng.standard_normal((2, *shape), np.float32)
    scale, bias = rng.standard_normal((2, 5), np.float32)
    weights = {"params": {"scale": scale, "bias": bias}}

    def with_gradients(layer):
        value, backward = jax.vjp(layer.apply, weights, x)
        return value, backward(cotangent)

    ours, theirs = (
        jax.jit(with_gradients, static_argnums=0)(x()) for x in (LayerNorm, nn.LayerNorm)
    )
    for found, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
