"""Mazes for the studies of curiosity in this folder."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from keelrl.tasks import Maze


class MazeWithScreen(gym.ObservationWrapper):
    """keelrl's maze, with a screen in the first room. If `noisy`, it shows new static every step.

    The screen is blank from anywhere else. `info["watching"]` says whether it is in sight.
    """

    pixels = 16

    def __init__(self, noisy=True):
        super().__init__(gym.wrappers.TimeLimit(Maze(), 100))
        self.noisy = noisy
        position = self.env.observation_space["observation"]
        screen = spaces.Box(-1, 1, (self.pixels,))
        self.observation_space = spaces.Dict({"position": position, "screen": screen})

    def step(self, action):
        *outcome, info = super().step(action)
        return *outcome, info | {"watching": self.watching}

    def observation(self, observation):
        position = observation["observation"]
        self.watching = bool((position < 5).all())
        static = self.np_random.uniform(-1, 1, self.pixels).astype(np.float32)
        return {"position": position, "screen": static * (self.noisy and self.watching)}


class Corridors(gym.Env):
    """Walk forward, or turn left or right, in a maze that `layout` chooses.

    The agent sees the walls within two cells, from its own point of view, so a way of exploring
    can carry over to another maze. An episode's return is the number of new cells that it visits.
    One action in ten is replaced by a random one, so that no policy is stuck for good.
    """

    action_space = spaces.Discrete(3)
    observation_space = spaces.Box(0, 1, (25,))
    headings = ((-1, 0), (0, 1), (1, 0), (0, -1))

    def __init__(self, layout=0, junctions=8):
        size = 2 * junctions + 3  # the outer wall is two cells thick, for the view
        self.walls = np.ones((size, size), np.float32)
        rng, path = np.random.default_rng(layout), [(2, 2)]
        while path:  # a depth-first search that digs as it goes
            row, column = path[-1]
            self.walls[row, column] = 0
            ahead = [(row + 2 * down, column + 2 * across) for down, across in self.headings]
            undug = [x for x in ahead if min(x) > 0 and max(x) < size - 1 and self.walls[x]]
            if undug:
                path.append(undug[rng.integers(len(undug))])
                self.walls[(row + path[-1][0]) // 2, (column + path[-1][1]) // 2] = 0
            else:
                path.pop()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.heading, self.time = (2, 2), 1, 0
        self.visited = {self.cell}
        return self.observe(), {}

    def step(self, action):
        if self.np_random.random() < 0.1:
            action = self.np_random.integers(3)
        self.heading = (self.heading + (0, -1, 1)[action]) % 4
        down, across = self.headings[self.heading]
        ahead = self.cell[0] + down, self.cell[1] + across
        if action == 0 and not self.walls[ahead]:
            self.cell = ahead
        is_new = self.cell not in self.visited
        self.visited.add(self.cell)
        self.time += 1
        return self.observe(), float(is_new), False, self.time == 150, {}

    def observe(self):
        row, column = self.cell
        view = self.walls[row - 2 : row + 3, column - 2 : column + 3]
        return np.rot90(view, self.heading).flatten()
