"""Steps per second of Stable-Baselines3's PPO on Gymnasium's NumPy-batched CartPole."""

import json
import sys
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from benchmarks.sides.sb3_speed import WindowCallback
from benchmarks.window import Window, WindowClosedError


class BatchedCartPole(VecEnv):
    """The steps that only reset are passed on as they are, which costs SB3 no time."""

    def __init__(self, members: int) -> None:
        self.env = env = CartPoleVectorEnv(members)
        super().__init__(members, env.single_observation_space, env.single_action_space)

    def reset(self) -> np.ndarray:
        return self.env.reset(seed=0)[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> Any:
        obs, reward, terminated, truncated, _ = self.env.step(self.actions)
        return obs, reward, terminated | truncated, [{}] * self.num_envs

    def get_attr(self, *_: object) -> list[None]:
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    window, settings = Window(job["warm_up"], job["seconds"]), job["settings"]
    torch.set_num_threads(1)
    env = VecNormalize(BatchedCartPole(settings["n_envs"]))  # as keelrl normalises by default
    model = PPO("MlpPolicy", env, seed=0, device="cpu", **settings["model"])
    with suppress(WindowClosedError):
        model.learn(job["steps"], callback=WindowCallback(window))
    print(window.steps_per_second)
