"""Plays random actions in an environment, and keeps the steps as arrays."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from keelrl.common.random_streams import seed_global_generators
from keelrl.envs.factory import EnvFactory, is_gymnax
from keelrl.envs.gymnasium_vector import VectorEnvs
from keelrl.envs.single_from_vector import SingleFromVector
from keelrl.envs.spaces.task import Task
from keelrl.envs.sync_vector import Envs, SyncEnvs, env_errors
from keelrl.envs.vector.layers import first_member, is_batched, own_attribute
from keelrl.errors import KeelError
from keelrl.runs.episode_seeds import FIRST_MEASUREMENT_SEED
from keelrl.runs.measure.deadline import run_until
from keelrl.runs.measure.random_actions import RandomActions

MAX_KEPT_FEATURES = 512  # the first of them, so that memory stays small


@dataclass(frozen=True)
class Play:
    """Steps of random play, with one row each. An episode's steps are together and in order."""

    features: np.ndarray  # [step, feature], as `ObservationCodec` encodes them; no images
    next_features: np.ndarray
    discrete: np.ndarray  # [step, discrete action]
    continuous: np.ndarray  # [step, dimension]
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    age: np.ndarray  # the steps that came before it in its episode
    uniform: np.ndarray  # whether it came before `RandomActions` began to narrow any range

    def __len__(self) -> int:
        return len(self.reward)

    def __getitem__(self, rows: slice | np.ndarray) -> "Play":
        """Some of the steps. They must include all the earlier steps of their episodes."""
        return Play(**{name: values[rows] for name, values in vars(self).items()})


class _Step(NamedTuple):
    """One step of every environment. The fields are those of `Play`, with [env] for [step]."""

    features: np.ndarray
    next_features: np.ndarray
    discrete: np.ndarray
    continuous: np.ndarray
    reward: list[float]
    terminated: list[bool]
    truncated: list[bool]
    age: np.ndarray
    uniform: list[bool]


class RandomPlayer:
    """Makes an environment, plays in it once, and closes it."""

    def __init__(self, factory: EnvFactory, task: Task) -> None:
        self.declared_limit: int | None = None
        self.has_seen_an_end = False  # of an episode
        self.env_seconds = 0.0  # spent in steps and resets
        self._members = 1  # that take each step that is kept
        self._factory = factory
        self._task = task
        self._steps: list[_Step] = []

    def play(self, is_enough: Callable[[float], bool], deadline: float) -> Play | None:
        """Play until the steps so far are enough. None if not even one ends by the deadline."""
        with seed_global_generators(FIRST_MEASUREMENT_SEED):
            try:
                run_until(deadline, lambda: self._play(is_enough))
            except KeelError:
                if self._steps:
                    raise
                self._play(is_enough)  # some simulators work only in the main thread
        taken = self._steps[:]  # a step that is late may still be added
        if not taken:
            return None
        by_env = (np.array(column).swapaxes(0, 1) for column in zip(*taken, strict=True))
        return Play(*(np.concatenate(column) for column in by_env))

    def _play(self, is_enough: Callable[[float], bool]) -> None:
        place = f"{self._factory.name}, while it was measured with random actions"
        with env_errors(place), closing(self._open()) as envs:
            actions = RandomActions(self._task, envs.count)
            seeds = count(FIRST_MEASUREMENT_SEED)
            everyone = range(envs.count)
            ended = list(everyone)
            age = np.zeros(envs.count, int)
            while not is_enough(actions.steps):
                began = time.perf_counter()
                if ended:
                    obs = envs.reset({index: next(seeds) for index in ended})
                    age[ended] = 0
                reset_seconds = time.perf_counter() - began
                action = actions.draw(obs.mask)
                began = time.perf_counter()
                after, *outcome = result = envs.step(action, everyone)
                self.env_seconds += (reset_seconds + time.perf_counter() - began) / self._members
                features = (x.features[:, :MAX_KEPT_FEATURES].copy() for x in (obs, after))
                uniform = [actions.are_uniform] * envs.count
                self._steps.append(_Step._make((*features, *action, *outcome, age, uniform)))
                ended = [i for i in everyone if result.terminated[i] or result.truncated[i]]
                self.has_seen_an_end |= bool(ended)
                obs, age = after, age + 1

    def _open(self) -> Envs:
        env = self._factory.make()
        owned = self._factory.instance is None
        self.declared_limit = declared_limit(env)
        if is_gymnax(env):
            from keelrl.envs.gymnax import SteppedGymnax

            env = SteppedGymnax(env)
            self.declared_limit = env.time_limit
        if is_batched(env):
            # Following one member through whole episodes shows more than the starts of many do.
            self._members, env = env.num_envs, SingleFromVector(env, obey_masks=self._task.masked)
        elif isinstance(env, gym.vector.VectorEnv):
            return VectorEnvs(env, self._task, owned=owned)
        return SyncEnvs([env], self._task, owned=owned)


def declared_limit(env: object) -> int | None:
    """The time limit of a Gymnasium environment, from its registration or its wrapper."""
    if isinstance(env, gym.vector.VectorEnv):
        if isinstance(limit := own_attribute(env, "max_episode_steps"), int):
            return limit
        env = first_member(env) or env
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            return int(env._max_episode_steps)
        env = env.env
    return getattr(getattr(env, "spec", None), "max_episode_steps", None)
