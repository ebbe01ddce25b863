"""Prioritized experience replay (PER)."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from keelrl.common.settings import setting
from keelrl.core.addons.interface import Addon, Rows
from keelrl.core.algorithms.interface import Context
from keelrl.core.buffers import sum_tree
from keelrl.core.buffers.types import Batch, Steps


class State(NamedTuple):
    """Each row's priority."""

    tree: sum_tree.SumTree
    top: Array  # the highest priority ever given


@dataclass(frozen=True)
class PrioritizedReplay(Addon):
    """Prioritized replay: samples steps with a large error more often.

    Schaul, Quan, Antonoglou and Silver (2016), "Prioritized Experience Replay", in its
    proportional form. The importance weights are divided by their maximum in the batch. The paper
    leaves open whether that maximum is the batch's or the whole buffer's.

    Departures:

    - β starts at 1 by default, not 0.4. From 0.4, DQN's values diverge on LunarLander.
    - With several critics, a step's error is the mean of their absolute TD errors.
    """

    needs_replay: ClassVar[bool] = True

    alpha: float = setting(0.6, "P ∝ (|δ| + offset)^α; 0 draws uniformly", ge=0, le=2)
    beta: float = setting(1.0, "The importance weights' first exponent; it ends at 1", ge=0, le=1)
    offset: float = setting(1e-3, "Added to each error, so that no step is lost for good", gt=0)

    def init(self, capacity: int, context: Context) -> State:
        return State(sum_tree.empty_tree(capacity), jnp.ones(()))

    def grow(self, state: State, capacity: int) -> State:
        return State(sum_tree.grown_tree(state.tree, capacity), state.top)

    def stored(self, state: State, steps: Steps, rows: Rows | None, context: Context) -> State:
        assert rows is not None
        top = jnp.broadcast_to(state.top, rows.index.shape)
        if steps.real is not None:  # so that a step that only reset is never drawn
            top = jnp.where(steps.real.ravel(), top, 0.0)
        return State(sum_tree.with_priorities(state.tree, rows.index, top), state.top)

    def sample(self, state: State, rows: Rows, context: Context) -> Array:
        return sum_tree.draw_rows(state.tree, context.key, len(rows.index))

    def weigh(self, state: State, batch: Batch, rows: Rows | None, context: Context) -> Array:
        """(N·P)^−β over its maximum in the batch, in which N and the total priority cancel."""
        assert rows is not None
        beta = self.beta + (1 - self.beta) * context.exploration_progress
        priority = sum_tree.priorities_at(state.tree, rows.index)
        return batch.weight * (priority.min() / priority) ** beta

    def feedback(self, state: State, error: Array, rows: Rows | None, context: Context) -> State:
        assert rows is not None
        priority = (jnp.abs(error) + self.offset) ** self.alpha
        tree = sum_tree.with_priorities(state.tree, rows.index, priority)
        return State(tree, jnp.maximum(state.top, priority.max()))
