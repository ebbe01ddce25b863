"""Tiny environments with known values that every algorithm can take, in Gymnasium and in JAX."""

from typing import NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

STATES = spaces.Discrete(4)


def actions(continuous):
    return spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)


def outcome(xp, delayed, state, action):
    """The next state, the reward, and whether that is the end.

    Without `delayed`, one state pays 1 for ever. With it, the state 0 or 1 is a cue. The action
    that matches leads to state 2, which pays 1 a step later, and the other to state 3.
    """
    right = (xp.ravel(action)[0] > 0) == (state == 1)
    after = xp.where(delayed & (state < 2), 3 - right, state)
    return after, xp.where(delayed, state == 2, 1.0), delayed & (state >= 2)


class Probe(gym.Env):
    """The Gymnasium version, for the host loop. An episode lasts at most 5 steps."""

    observation_space = STATES

    def __init__(self, continuous, delayed):
        self.action_space, self.delayed = actions(continuous), delayed

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = int(self.np_random.integers(2)) * self.delayed, 0
        return self.state, {}

    def step(self, action):
        state, reward, terminated = outcome(np, self.delayed, self.state, action)
        self.state, self.time = int(state), self.time + 1
        return self.state, float(reward), bool(terminated), self.time >= 5, {}


def batched(continuous, delayed):
    """Four of them, with next-step autoreset. The wrapper keeps keelrl from resetting one alone."""
    members = [lambda: Probe(continuous, delayed)] * 4
    return gym.vector.VectorWrapper(gym.vector.SyncVectorEnv(members))


class Params(NamedTuple):
    max_steps_in_episode: int = 5


class JaxProbe:
    """The JAX version, for the compiled loop."""

    default_params = Params()

    def __init__(self, continuous, delayed):
        self.continuous, self.delayed = continuous, delayed

    def observation_space(self, params):
        return STATES

    def action_space(self, params):
        return actions(self.continuous)

    def reset_env(self, key, params):
        state = jax.random.randint(key, (), 0, 2) * self.delayed
        return state, state

    def step_env(self, key, state, action, params):
        after, reward, terminated = outcome(jnp, self.delayed, state, action)
        return after, after, reward, terminated, False, {"cost": state == 3}
