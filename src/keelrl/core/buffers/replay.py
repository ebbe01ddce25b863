"""The replay buffer: a ring of past steps.

Row r holds a step of environment r % n_envs, so a step's successor lies n_envs rows on.
`written` is how many steps each environment has added so far. The caller counts it, because
under `vmap` a counter that all seeds share keeps every write a plain slice.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from keelrl.core.buffers.frame_store import Frames, FrameStore
from keelrl.core.buffers.types import Batch, Steps
from keelrl.core.maths.returns import n_step_sum
from keelrl.core.types import Scalar
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task


class ReplayState(NamedTuple):
    """The contents of a replay buffer. Large observations are in `frames`, not in the table."""

    table: Array  # [row, column]: a whole step in float32, so that one gather reads it
    frames: Frames | None


@dataclass(frozen=True)
class ReplayBuffer:
    """The shape of a replay buffer, with pure functions over its `ReplayState`."""

    task: Task
    n_envs: int
    depth: int  # rows per environment; a multiple of the steps added at a time
    columns: tuple[str, ...] = ()  # what each step's `info` holds

    @property
    def capacity(self) -> int:
        return self.depth * self.n_envs

    def size(self, written: Array) -> Array:
        """The number of rows that are filled."""
        return jnp.minimum(written, self.depth) * self.n_envs

    def first_row(self, written: Array) -> Array:
        """The row at which the next steps are written."""
        return written % self.depth * self.n_envs

    def n_bytes(self) -> int:
        return 4 * self.capacity * self._width + (self._store.n_bytes() if self._store else 0)

    def empty(self) -> ReplayState:
        frames = self._store.empty() if self._store else None
        return ReplayState(jnp.zeros((self.capacity, self._width)), frames)

    def grown(self, old: ReplayState) -> ReplayState:
        """Copy a smaller buffer, which has not wrapped around yet, into one of this size."""
        table = jnp.pad(old.table, ((0, self.capacity - len(old.table)), (0, 0)))
        store = self._store
        return ReplayState(table, store.grown(old.frames) if store and old.frames else None)

    def add(self, state: ReplayState, steps: Steps, written: Array) -> ReplayState:
        """Write `steps`, [time, environment], over the oldest rows."""
        count, row = steps.reward.size, self.first_row(written)
        fields = jax.tree.leaves(self._for_table(steps))
        block = jnp.concatenate([x.reshape(count, -1).astype(jnp.float32) for x in fields], 1)
        table = jax.lax.dynamic_update_slice_in_dim(state.table, block, row, 0)
        store, frames = self._store, state.frames
        return ReplayState(table, store.add(frames, steps, row) if store and frames else None)

    def read(self, state: ReplayState, rows: Array) -> Steps:
        """The steps at `rows`, which may have any shape, with their frames stacked."""
        blanks, structure = jax.tree.flatten(self._blank)
        edges = np.cumsum([blank.size for blank in blanks])[:-1]
        columns = jnp.split(state.table.at[rows].get(mode="promise_in_bounds"), edges, -1)
        steps = jax.tree.unflatten(
            structure,
            [
                column.reshape(*rows.shape, *blank.shape[1:]).astype(blank.dtype)
                for column, blank in zip(columns, blanks, strict=True)
            ],
        )
        if not (self._store and state.frames):
            return steps
        obs, next_obs = (self._store.stack(state.frames, rows, ahead) for ahead in (0, 1))
        return steps._replace(
            obs=obs._replace(mask=steps.obs.mask),
            next_obs=next_obs._replace(mask=steps.next_obs.mask),
        )

    def intact(self, state: ReplayState, rows: Array) -> Array:
        """Whether the frames of these rows are still there."""
        if self._store and state.frames:
            return self._store.intact(state.frames, rows)
        return jnp.ones(rows.shape, bool)

    def window(self, rows: Array, n_step: int) -> Array:
        """Each row and the later rows of its environment, as [n_step, sample]."""
        return (rows + self.n_envs * jnp.arange(n_step)[:, None]) % self.capacity

    def n_step_batch(
        self,
        state: ReplayState,
        window: Array,
        steps: Steps,
        written: Scalar,
        gamma: Scalar,
        *,
        relabelled: bool = False,
    ) -> Batch:
        """Turn `steps`, read from `window`, into one n-step transition per sample.

        With `relabelled`, the steps were changed after they were read, so none is read again.
        """
        first = last = jax.tree.map(lambda x: x[0], steps)
        reward, discount = first.reward, jnp.full(window.shape[1:], gamma)
        if len(window) > 1:
            # What follows the newest step in the ring is the oldest, from some other episode.
            newest = window // self.n_envs == (written - 1) % self.depth
            # An episode can also be abandoned between two steps, as when it cannot be resumed.
            abandoned = jnp.roll(steps.first, -1, 0)
            ended = steps.terminated | steps.truncated | newest | abandoned
            reward, length = n_step_sum(reward=steps.reward, ended=ended, gamma=gamma)
            if relabelled:
                last = jax.tree.map(lambda x: x[length - 1, jnp.arange(len(length))], steps)
            else:  # reading the two again spares gathering every observation in between
                first = self.read(state, window[0])
                last = self.read(state, (window[0] + self.n_envs * (length - 1)) % self.capacity)
            discount = discount**length
        usable = self.intact(state, window[0])
        if first.real is not None:
            usable &= first.real
        return Batch(
            obs=first.obs,
            first=first.first,
            action=first.action,
            reward=reward,
            discount=discount,
            next_obs=last.next_obs,
            terminated=last.terminated,
            truncated=last.truncated,
            weight=usable.astype(jnp.float32),
            info=first.info,
        )

    @property
    def _store(self) -> FrameStore | None:
        large = self.task.observations.has_images or self.task.frames > 1
        return FrameStore(self.task, self.n_envs, self.depth) if large else None

    @property
    def _blank(self) -> Steps:
        obs, flag = self.task.blank_frame(1), np.zeros(1, bool)
        action, reward = self.task.actions.blank(1), np.zeros(1, np.float32)
        info = dict.fromkeys(self.columns, reward) or None
        return self._for_table(Steps(obs, flag, action, reward, obs, flag, flag, info=info))

    @property
    def _width(self) -> int:
        return sum(math.prod(blank.shape) for blank in jax.tree.leaves(self._blank))

    def _for_table(self, steps: Steps) -> Steps:
        if self._store:
            obs, next_obs = (Observation(None, (), o.mask) for o in (steps.obs, steps.next_obs))
            steps = steps._replace(obs=obs, next_obs=next_obs)
        return steps._replace(extras=None)
