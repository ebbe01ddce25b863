"""Mistakes that people make in environments, as wrappers."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class IgnoresAction(gym.ActionWrapper):
    def action(self, action):
        return action * 0


class NeverPays(gym.RewardWrapper):
    def reward(self, reward):
        return 0.0


class LimitAsTermination(gym.Wrapper):
    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, reward, terminated or truncated, False, info


class _Flat(gym.ObservationWrapper):
    def __init__(self, env, extra=0):
        super().__init__(gym.wrappers.FlattenObservation(env))
        self.width = self.env.observation_space.shape[0]
        self.observation_space = spaces.Box(-np.inf, np.inf, (self.width + extra,), np.float32)


class DividesByZero(_Flat):
    seen = 0

    def observation(self, obs):
        self.seen += 1
        return np.float32(obs) * (np.nan if self.seen == 900 else 1)


class ShowsNoise(_Flat):
    def observation(self, obs):
        return self.np_random.standard_normal(self.width, np.float32)


class NeverUpdatesObservation(_Flat):
    def observation(self, obs):
        return np.zeros(self.width, np.float32)


class RawUnits(_Flat):
    def observation(self, obs):
        return np.float32(1e5 + 2e4 * np.float32(obs))


class ShuffledSensors(_Flat):
    """For evaluation only: the real system wires its sensors in another order."""

    def observation(self, obs):
        return -np.float32(obs)[::-1]


class Flattened(_Flat):
    def observation(self, obs):
        return np.float32(obs)
