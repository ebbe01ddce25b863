import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from keelrl.core.addons.interface import Rows
from keelrl.core.addons.per import PrioritizedReplay
from keelrl.core.buffers import sum_tree
from keelrl.core.buffers.types import Steps
from keelrl.envs.autoreset import RESET_STEP
from tests.helpers import batch_of, context_of, task_of

TASK = task_of(spaces.Discrete(2))
CONTEXT = context_of(TASK)
STEPS = Steps(*[None] * 7)
draw = jax.jit(sum_tree.draw_rows, static_argnums=2)
put = jax.jit(sum_tree.with_priorities)


def rows(*index):
    return Rows(index=jnp.array(index), filled=4, capacity=300)


def after_errors(per, errors):
    state = per.stored(per.init(300, CONTEXT), STEPS, rows(0, 1, 2, 3), CONTEXT)
    return per.feedback(state, jnp.array(errors), rows(0, 1, 2, 3), CONTEXT)


@pytest.mark.slow
@given(st.lists(st.tuples(st.integers(0, 299), st.floats(1e-3, 1e3)), min_size=1, max_size=20))
def test_rows_are_drawn_in_proportion_and_empty_ones_never(changes):
    tree, reference = sum_tree.empty_tree(300), np.zeros(300)
    for row, priority in changes:
        tree, reference[row] = put(tree, np.array([row]), np.float32([priority])), priority
    counts = np.bincount(draw(tree, CONTEXT.key, 5000), minlength=300)
    np.testing.assert_allclose(counts, 5000 * reference / reference.sum(), atol=2.01)
    assert not counts[reference == 0].any()


@pytest.mark.slow
def test_a_grown_tree_draws_as_before():
    tree = put(sum_tree.empty_tree(10), np.arange(10), np.arange(10, dtype=np.float32))
    grown = sum_tree.grown_tree(tree, 5000)
    assert np.array_equal(draw(grown, CONTEXT.key, 90), draw(tree, CONTEXT.key, 90))


@pytest.mark.slow
def test_priorities_are_the_offset_error_to_the_power_alpha():
    per = PrioritizedReplay(alpha=0.5, offset=1.0)
    drawn = per.sample(after_errors(per, [0.0, -3.0, 8.0, 15.0]), rows(*[0] * 1000), CONTEXT)
    np.testing.assert_allclose(np.bincount(drawn), [100, 200, 300, 400], atol=1)


def test_new_rows_get_the_top_priority():
    per = PrioritizedReplay(alpha=0.5, offset=1.0)
    state = per.stored(after_errors(per, [0.0, -3.0, 8.0, 15.0]), STEPS, rows(4), CONTEXT)
    assert sum_tree.priorities_at(state.tree, jnp.array([4]))[0] == pytest.approx(4)


def test_a_step_that_only_reset_gets_no_priority():
    per, steps = PrioritizedReplay(), STEPS.with_notes({RESET_STEP: np.array([[0, 1]])})
    state = per.stored(per.init(300, CONTEXT), steps, rows(0, 1), CONTEXT)
    assert sum_tree.priorities_at(state.tree, jnp.arange(2)).tolist() == [1, 0]


@pytest.mark.parametrize(("progress", "beta"), [(0.0, 0.4), (0.5, 0.7), (1.0, 1.0)])
def test_weights_undo_the_bias_more_and_more(progress, beta):
    per = PrioritizedReplay(alpha=0.5, beta=0.4, offset=1.0)
    state, context = (
        after_errors(per, [0.0, -3.0, 8.0, 15.0]),
        context_of(TASK, exploration_progress=progress),
    )
    expected = (4 * np.array([0.1, 0.2, 0.3, 0.4])) ** -beta
    found = per.weigh(state, batch_of(TASK, (4,)), rows(0, 1, 2, 3), context)
    np.testing.assert_allclose(found, expected / expected.max(), rtol=1e-5)


def test_over_many_small_batches_even_a_row_of_low_priority_is_drawn_in_proportion():
    shares = np.float32([0.05, 0.15, 0.7, 0.1])
    tree, keys = (
        put(sum_tree.empty_tree(4), np.arange(4), shares),
        jax.random.split(CONTEXT.key, 4000),
    )
    drawn = jax.vmap(lambda key: draw(tree, key, 2))(keys)
    np.testing.assert_allclose(np.bincount(np.ravel(drawn), minlength=4) / 8000, shares, atol=0.015)
