"""A traced function gives JAX's results in NumPy, and is no longer than it must be."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from keelrl.common.graph import runner
from keelrl.common.graph.builder import GraphBuilder, specialise
from keelrl.common.graph.runner import Runner
from keelrl.runs.acting.jaxpr_to_graph import Translator, UnsupportedError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(5, 3, 4)).astype(np.float32)  # five rows
W = RNG.normal(size=(4, 4)).astype(np.float32)
FUNCTIONS = {
    "dense": lambda x, w: jnp.tanh(x @ w + w[0]),
    "weights on the left": lambda x, w: w @ x.T,
    "shared axes": lambda x, w: jnp.einsum("hd,he->ehd", x, x @ w),
    "scalars": lambda x, w: jnp.where(x[0, 0] > 0, x * x.sum(), x.max() - w[1, 1]),
    "reshaped transpose": lambda x, w: x.T.reshape(2, 6)[:, 1::2],
    "tiles": lambda x, w: jnp.tile(x, (2, 3)),
    "stacks": lambda x, w: jnp.stack([*jnp.unstack(x), w[0]], -1),
    "splits": lambda x, w: jnp.concatenate(jnp.split(x, [0, 1], 1)[::-1], 1),
    "constant indices": lambda x, w: x[:, np.array([[3, 0], [1, 1]])] + w[np.array([2, 0]), 1],
    "table": lambda x, w: w[x.argmax(-1)],
    "first axis": lambda x, w: jax.nn.log_softmax(x).argmax(0) + jnp.arange(4),
    "overflow": lambda x, w: jax.nn.sigmoid(1000 * x),
    "constant result": lambda x, w: jnp.sqrt(w**2),
}


def graph_of(function, outputs=("y",)):
    builder = GraphBuilder()
    inputs = [builder.input("x", X.shape[1:], X.dtype), builder.input("w", W.shape, W.dtype)]
    results = Translator(builder, use_jax=False).translate(
        jax.make_jaxpr(function)(X[0], W), inputs
    )
    return specialise(builder.graph(dict(zip(outputs, results, strict=True))), {"w": W}, outputs)


def names_in(graph):
    return [op.name for op in graph.operations.values() if op.name not in ("reshape", "broadcast")]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_numpy_computes_what_jax_does(name):
    run = Runner(graph_of(FUNCTIONS[name]))
    expected = np.asarray(jax.jit(jax.vmap(FUNCTIONS[name], (0, None)))(X, W))
    answers = [(rows, run({"x": X[rows]}, len(X[rows]))[0]) for rows in ([0], [1], slice(5))]
    for rows, answer in answers:  # a later call has not overwritten an earlier one's answer
        np.testing.assert_allclose(answer, expected[rows], atol=1e-5, strict=True)


def test_a_large_batch_is_run_in_blocks(monkeypatch):
    monkeypatch.setattr(runner, "BLOCK_BYTES", 2 * 2 * X[0].nbytes)
    (doubled,) = Runner(graph_of(lambda x, w: 2 * x))({"x": X}, 5)
    assert np.array_equal(doubled, 2 * X)


def test_what_the_weights_alone_decide_is_computed_once():
    graph = graph_of(lambda x, w: jnp.where(w[0] == w[0], x * (1 / jnp.abs(w[1])), jnp.exp(x)))
    assert names_in(graph) == ["mul"]


def test_the_likeliest_option_needs_no_softmax():
    assert names_in(graph_of(lambda x, w: jax.nn.log_softmax(x)[None].argmax(-1))) == ["argmax"]


def test_outputs_share_their_common_part():
    graph = graph_of(lambda x, w: (jnp.exp(x) + 1, jnp.exp(x) + 2), ("y", "z"))
    assert names_in(graph) == ["exp", "add", "add"]


def test_noise_from_a_fixed_key_is_not_replaced_by_fresh_noise():
    with pytest.raises(UnsupportedError):
        graph_of(lambda x, w: x + jax.random.normal(jax.random.key(0), x.shape))
