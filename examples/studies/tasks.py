"""Small tasks for the studies in this folder, each made to suit one extension of DQN."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class BlindCliffwalk(gym.Env):
    """Take the one right action of two, `length` times in a row, for a reward of 1.

    A wrong action ends the episode, so replay holds a few successes among very many failures.
    From Schaul et al. (2016), "Prioritized Experience Replay", which measures the error of Q. Here
    the right actions cost 0.5 in all, so that a policy succeeds only once Q knows of the reward.
    """

    action_space = spaces.Discrete(2)

    def __init__(self, length=13):
        self.length = length
        self.observation_space = spaces.Discrete(length + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return self.position, {}

    def step(self, action):
        is_right = action == self.position % 2  # it alternates, so that no constant action wins
        self.position += int(is_right)
        arrived = self.position == self.length
        reward = float(arrived) - is_right * 0.5 / self.length
        return self.position, reward, arrived or not is_right, False, {}


class Chain(gym.Env):
    """Take the one right action of four at each link of a long chain, for a reward of 1 each.

    A wrong action ends the episode. So the agent must try actions at the newest link, but must
    not try them at the links that it knows.
    """

    action_space = spaces.Discrete(4)

    def __init__(self, length=100):
        self.right_actions = np.random.default_rng(0).integers(4, size=length)
        self.observation_space = spaces.Discrete(length + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return self.position, {}

    def step(self, action):
        is_right = bool(action == self.right_actions[self.position])
        self.position += is_right
        arrived = self.position == len(self.right_actions)
        return self.position, float(is_right), arrived or not is_right, False, {}


def redundant_cartpole(copies=50):
    """CartPole, with many actions that push left and as many that push right."""
    actions = spaces.Discrete(2 * copies)
    return gym.wrappers.TransformAction(gym.make("CartPole-v1"), lambda x: x % 2, actions)
