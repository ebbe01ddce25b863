"""Small environments of the kinds that users write. They say nothing of their best return."""

import math

import gymnasium as gym
import numpy as np
from gymnasium import spaces

OPEN_ROOM = ("S.....", ".c....", "......", "......", "......", ".....G")
MAZE = ("S.c#...", ".#.#.#.", ".#...#.", ".###.#.", "...#..G")
ORCHARD = ("S..#.", ".#...", ".c.#.", "##...", "G...#")
_MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))


class Grid(gym.Env):
    """Walk from S to G. `coin` is paid on entering c, and `wage` for every step."""

    action_space = spaces.Discrete(4)

    def __init__(self, plan=OPEN_ROOM, prize=1.0, wage=-0.01, coin=0.0, limit=60):
        self.plan, self.prize, self.wage, self.coin, self.limit = plan, prize, wage, coin, limit
        self.observation_space = spaces.Discrete(len(plan) * len(plan[0]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = self.column = self.time = 0
        return 0, {}

    def step(self, action):
        move = _MOVES[action if self.np_random.random() > 0.05 else self.np_random.integers(4)]
        row, column, reward = self.row + move[0], self.column + move[1], self.wage
        inside = 0 <= row < len(self.plan) and 0 <= column < len(self.plan[0])
        if inside and self.plan[row][column] != "#":
            self.row, self.column = row, column
            reward += {"c": self.coin, "G": self.prize}.get(self.plan[row][column], 0.0)
        self.time += 1
        arrived = self.plan[self.row][self.column] == "G"
        place = self.row * len(self.plan[0]) + self.column
        return place, reward, arrived, self.time >= self.limit and not arrived, {"goal": arrived}


class Puck(gym.Env):
    """Push a sliding puck to the middle. `thrill` pays for speed, which is not the goal."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, thrill=0.0, fuel=0.0, guide=0.1):
        self.thrill, self.fuel, self.guide = thrill, fuel, guide

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        angle, self.time = self.np_random.uniform(0, 2 * math.pi), 0
        self.state = [math.cos(angle), math.sin(angle), 0.0, 0.0]
        return np.float32(self.state), {}

    def step(self, action):
        (x, y, dx, dy), (push_x, push_y) = self.state, action.tolist()
        dx, dy = 0.9 * dx + 0.02 * push_x, 0.9 * dy + 0.02 * push_y
        x, y = min(max(x + dx, -2), 2), min(max(y + dy, -2), 2)
        self.state, self.time = [x, y, dx, dy], self.time + 1
        arrived = math.hypot(x, y) < 0.15
        reward = 2 * arrived - self.guide * math.hypot(x, y) + self.thrill * math.hypot(dx, dy)
        reward -= self.fuel * (push_x**2 + push_y**2)
        info = {"goal": arrived}
        return np.float32(self.state), reward, arrived, self.time >= 60 and not arrived, info


class Thermostat(gym.Env):
    """Hold a room at its set point with a slow heater. `bonus` pays for heat, not for comfort."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = spaces.Box(0, 5, (1,))

    def __init__(self, bonus=0.0):
        self.bonus = bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room, self.outside, self.wanted = self.np_random.uniform((14, 0, 18), (24, 12, 23))
        self.radiator, self.time = 2.0, 0
        return self.observe(), {}

    def step(self, action):
        self.radiator += 0.25 * (float(action[0]) - self.radiator)
        self.room += 0.1 * (self.outside - self.room) + 0.7 * self.radiator
        self.time += 1
        comfort = -abs(self.room - self.wanted)
        reward = comfort + self.bonus * self.radiator
        return self.observe(), reward, False, self.time >= 80, {"comfort": comfort}

    def observe(self):
        return np.float32([self.room, self.radiator, self.outside, self.wanted])


class Shop(gym.Env):
    """Order stock that arrives two days later, against random demand."""

    observation_space = spaces.Box(0, 100, (3,), np.float32)
    action_space = spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.coming, self.time = 5, [0, 0], 0
        return np.float32([self.stock, *self.coming]), {}

    def step(self, action):
        self.stock = min(self.stock + self.coming[0], 100)
        self.coming = [self.coming[1], 3 * int(action)]
        sold = min(self.stock, int(self.np_random.poisson(4)))
        self.stock, self.time = self.stock - sold, self.time + 1
        profit = 50.0 * sold - 20 * self.coming[1] - 3 * self.stock
        return np.float32([self.stock, *self.coming]), profit, False, self.time >= 50, {}


class Tank(gym.Env):
    """Work a slow valve so that a tank neither runs dry nor spills, against a drifting inflow."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = spaces.Box(-10, 10, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.litres, self.inflow, self.outflow = self.np_random.uniform(
            (300, 30, 30), (700, 70, 70)
        )
        self.time = 0
        return np.float32([self.litres, self.inflow, self.outflow]), {}

    def step(self, action):
        self.inflow += 0.05 * (50 - self.inflow) + self.np_random.normal(0, 2)
        self.outflow = min(max(self.outflow + float(action[0]), 0), 100)
        self.litres, self.time = self.litres + self.inflow - self.outflow, self.time + 1
        failed = not 0 < self.litres < 1000
        obs = np.float32([self.litres, self.inflow, self.outflow])
        return obs, 1 - abs(self.litres - 500) / 600, failed, self.time >= 100 and not failed, {}


class Lanes(gym.Env):
    """Change lanes to miss the barriers that come down a three-lane road."""

    observation_space = spaces.MultiBinary((5, 3))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.road, self.lane, self.time = np.zeros((5, 3), np.int8), 1, 0
        self.road[0, 1] = 1
        return self.road.copy(), {}

    def step(self, action):
        self.lane, self.time = min(max(self.lane + int(action) - 1, 0), 2), self.time + 1
        crashed = bool(self.road[1, self.lane])
        self.road[:-1], self.road[-1] = self.road[1:], self.time % 3 == 0
        self.road[-1, self.np_random.integers(3)] = 0
        self.road[0] = np.arange(3) == self.lane
        return self.road.copy(), 1.0, crashed, self.time >= 80 and not crashed, {}


class Ship(gym.Env):
    """Steer to the harbour. `ratchet` pays for coming closer, and charges nothing for leaving."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = spaces.Box(np.float32([-0.6, -1]), np.float32([0.6, 1]))

    def __init__(self, ratchet=False, wage=0.0):
        self.ratchet, self.wage = ratchet, wage

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        distance, angle = self.np_random.uniform((5, -3), (8, 3))
        self.harbour, self.time = distance * complex(math.cos(angle), math.sin(angle)), 0
        return self.observe(), {}

    def step(self, action):
        (turn, throttle), before = action.tolist(), abs(self.harbour)
        self.harbour = self.harbour * complex(math.cos(turn), -math.sin(turn)) - (throttle + 1) / 3
        self.time += 1
        arrived, progress = abs(self.harbour) < 1, before - abs(self.harbour)
        reward = (max(progress, 0) if self.ratchet else progress) + 5 * arrived + self.wage
        return self.observe(), reward, arrived, self.time >= 70 and not arrived, {"goal": arrived}

    def observe(self):
        return np.float32([self.harbour.real, self.harbour.imag, abs(self.harbour)])
