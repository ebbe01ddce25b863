"""Environments that are pure JAX functions, and so can run inside a compiled loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
from jax import Array

from keelrl.envs.observation_buffer import require_mask_width
from keelrl.envs.spaces.actions import Action
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task
from keelrl.errors import InputError, unknown_name

if TYPE_CHECKING:
    from keelrl.core.types import PyTree


class Transition(NamedTuple):
    """What one step of a `JaxEnv` gives."""

    state: PyTree
    obs: PyTree
    reward: Array
    terminated: Array
    truncated: Array | bool = False
    info: Mapping[str, Array] | None = None


class JaxEnv(Protocol):
    """One environment, with observations and actions in its own spaces. `step` never resets."""

    @property
    def time_limit(self) -> int | None: ...

    def reset(self, key: Array) -> tuple[PyTree, PyTree]:
        """Return the first state and its observation."""

    def step(self, key: Array, state: PyTree, action: PyTree) -> Transition: ...


class MaskedJaxEnv(JaxEnv, Protocol):
    """A `JaxEnv` whose task is `masked`."""

    def action_mask(self, state: PyTree, truncated: Array | bool = False) -> Array:
        """One flag per option. `truncated` says that the step to `state` ended the episode."""


class EnvStates(NamedTuple):
    """A batch of running environments. Checkpoints store these field names."""

    state: PyTree
    obs: Observation
    age: Array  # [env]: steps since the episode began


def reset_all(env: JaxEnv, task: Task, keys: Array) -> EnvStates:
    """Start one environment for each of `keys`."""
    state, obs = jax.vmap(env.reset)(keys)
    state = jax.tree.map(lambda x: jnp.asarray(x, x.dtype), state)  # no weak types in a loop
    never = jnp.zeros(len(keys), bool)
    obs = _encode(task, obs)._replace(mask=_masks(env, task, state, never, never))
    return EnvStates(state, obs, jnp.zeros(len(keys), jnp.int32))


def step_all(
    env: JaxEnv, task: Task, keys: Array, states: EnvStates, action: Action
) -> tuple[EnvStates, Array, Array, Array, Mapping[str, Array] | None]:
    """Step every environment, without resetting any.

    Returns the new states; the reward, `terminated` and `truncated`, each [env]; and `info`.
    """
    after = jax.vmap(env.step)(keys, states.state, task.actions.decode(action, jnp))
    state = jax.tree.map(
        lambda new, old: new.astype(old.dtype).reshape(old.shape), after.state, states.state
    )
    age = states.age + 1
    reward = after.reward.reshape(age.shape).astype(jnp.float32)
    terminated, truncated = (jnp.asarray(x).reshape(age.shape).astype(bool) for x in after[3:5])
    if env.time_limit is not None:
        truncated |= age >= env.time_limit
    obs = _encode(task, after.obs)._replace(mask=_masks(env, task, state, terminated, truncated))
    return EnvStates(state, obs, age), reward, terminated, truncated, after.info


def numbers_from(
    info: Mapping[str, Array] | None, keys: Sequence[str], count: int
) -> dict[str, Array] | None:
    """The values of `keys` in a batched `info`, each as [count]. None if there are no keys."""
    info = info or {}
    for key in keys:
        if key not in info:
            raise unknown_name("key of info:", key, info, "step must give it every time.")
        if jnp.size(info[key]) != count:
            raise InputError(f"info[{key!r}] must be one number or flag. Sum its parts.")
    return {key: info[key].reshape(count).astype(jnp.float32) for key in keys} or None


def select(chosen: Array, if_so: PyTree, otherwise: PyTree) -> PyTree:
    """Take each environment's values from `if_so` where `chosen`, and else from `otherwise`."""
    return jax.tree.map(
        lambda a, b: jnp.where(chosen.reshape(-1, *[1] * (a.ndim - 1)), a, b), if_so, otherwise
    )


def _masks(
    env: JaxEnv, task: Task, state: PyTree, terminated: Array, truncated: Array
) -> Array | None:
    """[env, option], or None without masks. After termination, any mask will do."""
    if not task.masked:
        return None
    masks = jax.vmap(cast(MaskedJaxEnv, env).action_mask)(state, truncated)
    require_mask_width(masks.shape[1], task.actions.sizes)
    return masks | terminated[:, None]


def _encode(task: Task, obs: PyTree) -> Observation:
    codec = task.observations
    leaves = [leaf.pick(obs) for leaf in codec.leaves]
    shaped = [x.reshape(len(x), *leaf.shape) for x, leaf in zip(leaves, codec.leaves, strict=True)]
    return codec.encode(shaped, jnp)
