"""Probe environments with gymnax's interface."""

from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp


class Params(NamedTuple):
    max_steps_in_episode: int = 5


class Constant:
    """One state and reward 1. As in older gymnax, one flag stands for both kinds of ending."""

    default_params = Params()

    def __init__(self, continuous=False, terminated=False, truncated=True, reward=1.0):
        self.continuous, self.terminated, self.reward = continuous, terminated, reward
        self.default_params = Params(5 if truncated else 50)

    def observation_space(self, params):
        return SimpleNamespace(low=-1, high=1, shape=(1,), dtype=jnp.float32)

    def action_space(self, params):
        return self.observation_space(params) if self.continuous else SimpleNamespace(n=2)

    def reset_env(self, key, params):
        return jnp.zeros(1), 0

    def step_env(self, key, time, action, params):
        ended = (time + 1 >= params.max_steps_in_episode) | (self.terminated & (time + 1 >= 5))
        return jnp.zeros(1), time + 1, self.reward, ended, {}


class Match(Constant):
    """One step: name the sign that is shown. It has only `reset` and `step`, in the newer form."""

    reset_env = step_env = property()

    def reset(self, key, params):
        sign = jnp.sign(jax.random.normal(key, (1,)))
        return sign, sign

    def step(self, key, sign, action, params):
        obs, state = self.reset(key, params)
        reward = (action == (sign[0] > 0)).astype(float)
        return obs, state, reward, True, False, {"final_observation": sign}


class Gated(Constant):
    """Three actions, of which the time forbids one. That one pays 100, and the others 1."""

    def __init__(self, allow=True):
        super().__init__()
        self.allow = allow

    def action_space(self, params):
        return SimpleNamespace(n=3)

    def action_masks(self, time, params):
        return (jnp.arange(3) != time % 3) & (self.allow | (time < 2))

    def step_env(self, key, time, action, params):
        obs, after, _, ended, info = super().step_env(key, time, action, params)
        return obs, after, jnp.where(action == time % 3, 100.0, 1.0), ended, info
