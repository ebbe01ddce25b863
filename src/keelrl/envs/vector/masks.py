"""Finds the action masks of a vector environment, and checks them all at once."""

import numpy as np
from gymnasium.vector import VectorEnv

from keelrl.envs.observation_buffer import checked_masks, flat_mask
from keelrl.envs.vector.info import Column
from keelrl.envs.vector.layers import own_attribute, results_of_members
from keelrl.errors import InputError


def find_masks(env: VectorEnv, info: Column, rows: np.ndarray) -> Column | None:
    """Masks for the flagged members: from `info`, or else from `action_masks()`, if it exists."""
    if (column := info.get("action_mask")) and column.given[rows].all():
        return column
    own = own_attribute(env, "action_masks")
    masks = results_of_members(env, "action_masks") if own is None else own
    return None if masks is None else Column.of(masks() if callable(masks) else masks, env.num_envs)


def flat_masks(masks: Column | None, rows: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    """The masks of the members that `rows` flags, as [row, option]. See `flat_mask`."""
    if masks is None:
        return flat_mask(None, sizes)  # which says that it is missing
    if masks.is_per_member and not _is_by_component(masks.values, len(rows)):
        return np.array([flat_mask(masks.values[i], sizes) for i in np.flatnonzero(rows)])
    parts = masks.values if _is_by_component(masks.values, len(rows)) else [masks.values]
    if np.shape(parts[0])[:1] != rows.shape:
        raise InputError(
            f"the action mask has shape {np.shape(parts[0])}. Give a row for each of the "
            f"{len(rows)} members."
        )
    flat = np.concatenate([np.reshape(x, (len(rows), -1)) for x in parts], 1)
    return checked_masks(flat[rows], sizes)


def _is_by_component(masks: object, count: int) -> bool:
    """Whether it holds a [member, option] array for each component of a `MultiDiscrete`."""
    if not isinstance(masks, tuple | list) or (isinstance(masks, list) and len(masks) == count):
        return False
    return getattr(masks[0], "ndim", 0) == 2
