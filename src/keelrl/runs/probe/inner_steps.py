"""Records what passes between an environment's wrappers and the environment inside them."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from keelrl.analysis.doctor.env_evidence import InnerSteps
from keelrl.envs.atari import AtariGame

MAX_STEPS = 3000


def _layers(env: Any) -> list[Any]:
    """The wrappers and then the environment, which an Atari game's own wrapper is a part of."""
    is_wrapper = isinstance(env, gym.Wrapper) and not isinstance(env, AtariGame)
    return [env, *_layers(env.env)] if is_wrapper else [env]


def wrapper_names(env: object) -> list[str]:
    """Those of the wrappers around it, but not the ones that `gymnasium.make` adds."""
    names = [type(wrapper).__name__ for wrapper in _layers(env)[:-1]]
    return [x for x in names if x not in ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker")]


class InnerRecorder:
    """Stands in for `reset` and `step` of the innermost environment, and fills in `seen`."""

    def __init__(self, env: gym.Wrapper) -> None:
        self.seen = InnerSteps(wrapper_names(env))
        inner = _layers(env)[-1]
        self._space, self._reset, self._step = inner.action_space, inner.reset, inner.step
        self._rewards: list[float] = []  # since the last outer step
        self._obs: np.ndarray | None = None
        self._has_ended = False
        vars(inner).update(reset=self.reset, step=self.step)

    def reset(self, **arguments: Any) -> Any:
        self._has_ended = False
        return self._reset(**arguments)

    def step(self, action: Any) -> Any:
        seen = self.seen
        if seen.steps < MAX_STEPS:
            seen.steps += 1
            if self._is_foreign(action):
                seen.foreign_actions += 1
                seen.foreign_example = np.array2string(np.asarray(action), precision=3)
        seen.steps_after_end += self._has_ended
        result = self._step(action)
        if len(result) == 5:
            self._obs = result[0].copy() if isinstance(result[0], np.ndarray) else None
            self._has_ended = bool(result[2] or result[3])
            self._rewards.append(float(np.asarray(result[1]).sum()))
        return result

    def after_outer_call(self, features: np.ndarray, reward: float | None) -> None:
        """Take what the wrappers returned. There is no reward after a reset."""
        seen = self.seen
        if reward is not None and self._rewards and len(seen.rewards) < MAX_STEPS:
            seen.rewards.append((reward, sum(self._rewards), self._rewards[-1]))
            if self._obs is not None and self._obs.shape == features.shape:
                seen.features.append((features, self._obs))
        self._rewards.clear()

    def _is_foreign(self, action: Any) -> bool:
        space = self._space
        if not isinstance(space, spaces.Box) or np.shape(action) != space.shape:
            return False
        slack = 0.01 * (space.high.astype(float) - space.low)
        return bool(np.any((action < space.low - slack) | (action > space.high + slack)))
