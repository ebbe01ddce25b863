"""CartPole, slowed so that each step takes 50 µs. It logs the time that it spent in them."""

import weakref
from pathlib import Path
from time import perf_counter
from typing import Any

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

STEP_SECONDS = 50e-6
EPISODE_STEPS = 500


def _append(log: str, seconds: list[float]) -> None:
    with Path(log).open("a") as file:
        print(seconds[0], file=file)


class TimedStep(gym.Env):
    def __init__(self, log: str) -> None:
        self._env, self._steps, self._inside = CartPoleEnv(), 0, [0.0]
        self.observation_space = self._env.observation_space
        self.action_space = self._env.action_space
        self._write = weakref.finalize(self, _append, log, self._inside)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._steps = 0
        return self._env.reset(seed=seed)

    def step(self, action: Any) -> Any:
        started = perf_counter()
        obs, reward, terminated, _, info = self._env.step(action)
        self._steps += 1
        while (now := perf_counter()) < started + STEP_SECONDS:
            pass
        self._inside[0] += now - started
        return obs, reward, terminated, self._steps >= EPISODE_STEPS, info

    def close(self) -> None:
        self._write()
