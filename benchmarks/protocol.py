"""The rules that all sides of the race share."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from keelrl.runs.episode_seeds import (
    FIRST_CONFIRMATION_SEED,
    FIRST_FINAL_SEED,
    FIRST_SELECTION_SEED,
)
from keelrl.runs.evaluate.threshold_check import BLOCK, is_clear

SEEDS = 5
PEER_SECONDS = 600  # after which a peer is stopped, and its time is a bound
SBX_SECONDS = 150  # which is long enough to tell whether it is ahead
# keelrl's defaults; a test checks that they still are.
CHECK_EPISODES, CONFIRM_EPISODES, FINAL_EPISODES = 20, 100, 100
CHECK_EVERY = {"ppo": 15_000, "sac": 5_000}

Act = Callable[[np.ndarray], Any]  # a deterministic policy, on a batch of observations


@dataclass(frozen=True)
class Task:
    env: str
    algo: str  # keelrl's default for the task's actions
    threshold: float | None = None  # None for an applied task, where its two rules set it


TASKS = {
    "CartPole": Task("CartPole-v1", "ppo", 475),
    "Acrobot": Task("Acrobot-v1", "ppo", -100),
    "Pendulum": Task("Pendulum-v1", "sac", -200),
    "LunarLander": Task("LunarLander-v3", "ppo", 200),
    # The tasks of the reporting half that need neither memory nor weights shared over rows.
    "Cargo": Task("keelrl/Cargo-v0", "ppo"),
    "Platelets": Task("keelrl/Platelets-v0", "ppo"),
    "Reservoir": Task("keelrl/Reservoir-v0", "sac"),
    "Warehouse": Task("keelrl/Warehouse-v0", "ppo"),
}


def make_env(env_id: str) -> gym.Env:
    """In a form that the peers can read."""
    if env_id.startswith("MiniGrid"):
        from minigrid.wrappers import ImgObsWrapper

        # Flat, or its small codes would be taken for pixels and divided by 255.
        return gym.wrappers.FlattenObservation(ImgObsWrapper(gym.make(env_id)))
    if package := re.match("keelrl|popgym", env_id):
        module = {"keelrl": "keelrl.tasks", "popgym": "popgym"}[package[0]]
        # Flat, since VecNormalize takes no discrete observations.
        env = gym.wrappers.FlattenObservation(gym.make(f"{module}:{env_id}"))
        if isinstance(env.action_space, gym.spaces.Box):
            # As Stable-Baselines3 advises, since its PPO's noise does not follow the units.
            return gym.wrappers.RescaleAction(env, np.float32(-1), np.float32(1))
        return env
    return gym.make(f"highway_env:{env_id}" if env_id.startswith("highway") else env_id)


def returns_of(env_id: str, act: Act, seeds: Sequence[int]) -> np.ndarray:
    """Roll out one episode per seed, all side by side."""
    envs = [make_env(env_id) for _ in seeds]
    running = {index: envs[index].reset(seed=seed)[0] for index, seed in enumerate(seeds)}
    returns = [0.0] * len(seeds)
    while running:
        actions = act(np.stack(list(running.values())))
        for index, action in zip(list(running), actions, strict=True):
            running[index], reward, terminated, truncated, _ = envs[index].step(action)
            returns[index] += float(reward)
            if terminated or truncated:
                del running[index]
    return np.array(returns)


def final_return(env_id: str, act: Act, episodes: int = FINAL_EPISODES) -> float:
    seeds = range(FIRST_FINAL_SEED, FIRST_FINAL_SEED + episodes)
    return float(returns_of(env_id, act, seeds).mean())


class StoppingRule:
    """The rule of `--stop-at`: a whole check reaches the threshold, and fresh episodes agree."""

    def __init__(self, env_id: str, algo: str, threshold: float) -> None:
        self._env_id = env_id
        self._every = CHECK_EVERY[algo]
        self._threshold = threshold
        self._checked_at = 0
        self._confirmations = 0

    def is_due(self, steps: int) -> bool:
        return steps // self._every > self._checked_at // self._every

    def passes(self, act: Act, steps: int) -> bool:
        self._checked_at = steps
        check = range(FIRST_SELECTION_SEED, FIRST_SELECTION_SEED + CHECK_EPISODES)
        if returns_of(self._env_id, act, check).mean() < self._threshold:
            return False
        first = FIRST_CONFIRMATION_SEED + self._confirmations * CONFIRM_EPISODES
        self._confirmations += 1
        returns: list[float] = []
        for start in range(first, first + CONFIRM_EPISODES, BLOCK):
            returns += returns_of(self._env_id, act, range(start, start + BLOCK)).tolist()
            if is_clear(returns, self._threshold):
                break
        return bool(np.mean(returns) >= self._threshold)
