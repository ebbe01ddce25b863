"""The layers that every network is made of."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from keelrl.core.networks.layer_norm import LayerNorm
from keelrl.core.networks.matmul import matmul
from keelrl.core.networks.rows import pooled
from keelrl.core.types import Key, PyTree
from keelrl.envs.spaces.task import Task

Activation = Literal["relu", "tanh", "silu"]
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": nn.relu,
    "tanh": jnp.tanh,
    "silu": nn.silu,
}


Output = TypeVar("Output")


class Network(nn.Module, Generic[Output]):
    """A Flax module that tells type checkers what `apply` returns. It adds no behaviour."""

    if TYPE_CHECKING:

        def apply(self, weights: PyTree, *inputs: object, **named: object) -> Output: ...  # type: ignore[override]


def default_hidden_sizes(task: Task) -> tuple[int, ...]:
    """Hidden widths for a task. On a CPU, time grows with their square, so they start small."""
    if task.rows:  # each layer runs once for every row
        return (32, 32) if task.rows.columns.shape[1] * task.frames <= 24 else (64, 64)
    if task.observations.has_images:
        return (256,)
    inputs = task.observations.n_numbers * task.frames + len(task.observations.category_sizes)
    size = inputs + 2 * task.actions.n_continuous
    width = 64 if size <= 14 else 128 if size <= 64 else 256
    return (width, width)


def scaled_uniform(gain: float) -> nn.initializers.Initializer:
    """An initialiser for weights that multiply their input's standard deviation by `gain`.

    Orthogonal weights would do the same, but need LAPACK, which is slow to load and to compile.
    """
    return nn.initializers.variance_scaling(gain**2, "fan_in", "uniform")


def _uniform(bound: float) -> Callable[[Key, tuple[int, ...]], Array]:
    return lambda key, shape: jax.random.uniform(key, shape, minval=-bound, maxval=bound)


class Linear(nn.Module):
    """A dense layer. A noisy one adds learned, factorised weight noise when given a key."""

    width: int
    gain: float = 1.0
    noisy: bool = False
    bias_scale: float = 0.0  # biases start uniform within ± this / √inputs

    @nn.compact
    def __call__(self, x: Array, key: Key | None = None) -> Array:
        shape = (x.shape[-1], self.width)
        kernel = self.param("kernel", scaled_uniform(self.gain), shape)
        bias = self.param("bias", _uniform(self.bias_scale / math.sqrt(shape[0])), shape[1:])
        if self.noisy:
            start = nn.initializers.constant(0.5 / math.sqrt(shape[0]))
            kernel_noise = self.param("kernel_noise", start, shape)
            bias_noise = self.param("bias_noise", start, shape[1:])
            if key is not None:
                draws = jax.random.normal(key, (sum(shape),))
                # This is sign(x)·√|x|. XLA keeps a quotient, but would draw a product's factors
                # again for every weight, even behind an optimization barrier.
                factors = draws / (jnp.sqrt(jnp.abs(draws)) + 1e-20)
                noise_in, noise_out = jnp.split(factors, shape[:1])
                kernel += kernel_noise * jnp.outer(noise_in, noise_out)
                bias += bias_noise * noise_out
        return matmul(x, kernel) + bias


class Body(nn.Module):
    """The hidden layers: an MLP, unless the task carries the user's own network.

    With rows, its input and output are [..., row, feature]. All rows go through the same layers,
    and each layer after the first also sees the pooled output of the one before.

    It is not called `MLP` because saved weights are stored under its name, as in "Body_0".
    """

    task: Task
    hidden: tuple[int, ...]
    activation: Activation = "relu"
    layer_norm: bool = False
    noisy: bool = False

    @nn.compact
    def __call__(self, x: Array, key: Key | None = None) -> Array:
        if self.task.network is not None:
            return self.task.network(hidden=self.hidden)(x)
        for depth, width in enumerate(self.hidden):
            layer_key = None if key is None else jax.random.fold_in(key, depth)
            # With no biases, every unit would be dead where the standardised input is all 0.
            out = Linear(width, noisy=self.noisy and depth > 0, bias_scale=0.5)(x, layer_key)
            if self.task.rows and depth > 0:
                out += Linear(width, 0.5, name=f"pooled_{depth}")(pooled(x))[..., None, :]
            x = out
            x = LayerNorm()(x) if self.layer_norm else x
            x = ACTIVATIONS[self.activation](x)
        return x
