"""Tiny environments whose true values, best policies or faults are known."""

import os
import signal

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Walk(gym.Env):
    """Steer a drifting point back to 0. The healthy environment that the faulty ones change."""

    limit = 20

    def __init__(self, continuous=False, obs_shift=0.0, obs_scale=1.0, reward_scale=1.0):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(3)
        self.units = obs_shift, obs_scale, reward_scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.uniform(-1, 1), 0
        return self.observe(), {}

    def step(self, action):
        push = action[0] if isinstance(self.action_space, spaces.Box) else action - 1
        self.x += 0.2 * float(push) + self.np_random.normal(0, 0.02)
        self.time += 1
        reward = -abs(self.x) * self.units[2]
        return self.observe(), reward, abs(self.x) > 50, self.time >= self.limit, {}

    def observe(self):
        return self.units[0] + self.units[1] * np.array([self.x, self.np_random.normal()])


class Altered(Walk):
    """A Walk whose step results pass through `alter`, from step `after` of this copy on."""

    def __init__(self, after=0, **options):
        super().__init__(**options)
        self.after, self.count = after, 0

    def step(self, action):
        self.count += 1
        result = super().step(action)
        return self.alter(*result) if self.count > self.after else result


class NanObservation(Altered):
    def alter(self, obs, *rest):
        return np.array([obs[0], np.nan]), *rest


class InfiniteReward(Altered):
    def alter(self, obs, reward, *rest):
        return obs, np.inf, *rest


class WrappedReward(Altered):
    def alter(self, obs, reward, *rest):
        return obs, np.array([reward]), *rest


class LongReward(Altered):
    def alter(self, obs, reward, *rest):
        return obs, np.array([reward, 0.0]), *rest


class NoReward(Altered):
    def alter(self, obs, reward, *rest):
        return obs, 0.0, *rest


class LimitAsTermination(Altered):
    def alter(self, obs, reward, terminated, truncated, info):
        return obs, reward, truncated, False, info


class Endless(Walk):
    limit = np.inf

    def step(self, action):
        self.x = np.clip(self.x, -3, 3)
        return super().step(action)


class Deaf(Walk):
    def step(self, action):
        return super().step(1)


class Unseeded(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class Reusing(Walk):
    def observe(self):
        self.shared = getattr(self, "shared", np.zeros(2))
        self.shared[:] = super().observe()
        return self.shared


class Stuck(Walk):
    def observe(self):
        return super().observe() * [1, 0]


class Stale(Walk):
    def observe(self):
        self.shown = self.shown if self.time else super().observe()
        return self.shown.copy()


class Narrow(Walk):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(-0.5, 0.5, (2,), np.float64)


class OldStyle:
    def __init__(self):
        self.inner = Walk()
        self.inner.reset(seed=0)
        self.observation_space = self.inner.observation_space
        self.action_space = self.inner.action_space

    def reset(self):
        return self.inner.reset()[0]

    def step(self, action):
        obs, reward, terminated, truncated, _ = self.inner.step(action)
        return obs, reward, terminated or truncated, {"TimeLimit.truncated": truncated}


class FailsOnce(Altered):
    """The first copy to reach step `after` raises, or ends its process as `die` says."""

    def __init__(self, marker, die=None, after=10):
        super().__init__(after)
        self.marker, self.die = marker, die

    def alter(self, *result):
        try:
            os.close(os.open(self.marker, os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            return result
        if self.die == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.die == "exit":
            raise SystemExit(3)
        if self.die == "abort":
            os._exit(3)
        raise ZeroDivisionError("the simulator broke")


class Chatty(Walk):
    def reset(self, **options):
        print("noise from the environment")
        return super().reset(**options)


class Constant(gym.Env):
    """One state, reward 1, five steps."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, continuous=False, terminated=False, truncated=True):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.flags = terminated, truncated

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.zeros(1, np.float32), 1.0, *(flag and self.time >= 5 for flag in self.flags), {}


class Guess(gym.Env):
    """Pays 1 for an action within 0.5 of a uniform number, which is hidden."""

    observation_space = spaces.Discrete(101)
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        is_close = np.abs(action[0] - self.np_random.uniform(-1, 1)) < 0.5
        return self.time, float(is_close), self.time == 100, False, {}


class Strict(gym.Env):
    """Any spaces. It insists on members of its action space, and keeps those it was given."""

    def __init__(self, observations, actions, seen=None):
        self.observation_space, self.action_space = observations, actions
        self.seen = [] if seen is None else seen

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert is_member(action, self.action_space), f"{action!r} is not in {self.action_space}"
        self.seen.append(action)
        self.time += 1
        return self.observation_space.sample(), float(self.time % 2), False, self.time >= 7, {}


def is_member(value, space):
    if isinstance(space, spaces.Dict):
        return value.keys() == space.keys() and all(is_member(value[k], space[k]) for k in space)
    if isinstance(space, spaces.Tuple):
        return isinstance(value, tuple) and all(map(is_member, value, space))
    return value.dtype == space.dtype and value.shape == space.shape and space.contains(value)


class Gated(gym.Env):
    """Action 0 would pay most and is never allowed. Of the others, one is barred at random."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(4)

    def __init__(self, by_method=False, allow=True):
        self.allow = allow
        if by_method:
            self.action_masks = self.mask

    def mask(self):
        return np.array([self.allow and a not in (0, self.barred + 1) for a in range(4)], np.int8)

    def show(self):
        self.barred = int(self.np_random.integers(3))
        return self.barred, {} if hasattr(self, "action_masks") else {"action_mask": self.mask()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show()

    def step(self, action):
        assert self.mask()[action], "a masked action was taken"
        self.time += 1
        obs, info = self.show()
        return obs, float(action), False, self.time >= 5, info


class Recall(gym.Env):
    """A cue shows at the first step only, and must be named at the last. Action 2 is masked."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)

    def __init__(self, length=4):
        self.length = length

    def action_masks(self):
        return [True, True, False]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return np.array([2 * self.cue - 1, 0], np.float32), {}

    def step(self, action):
        assert action != 2
        self.time += 1
        ended = self.time >= self.length
        obs = np.array([0, self.time == self.length - 1], np.float32)
        return obs, float(ended and action == self.cue), ended, False, {}


class Catch(gym.Env):
    """Pixels: move the paddle under a falling ball. The best return is 1 in every episode."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space = spaces.Discrete(3)

    def __init__(self, side=7, zoom=1, render_mode=None):
        self.side, self.zoom, self.render_mode = side, zoom, render_mode
        self.observation_space = spaces.Box(0, 255, (side * zoom, side * zoom, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.ball, self.paddle = 0, self.np_random.integers(self.side), self.side // 2
        return self.render(), {}

    def step(self, action):
        self.row, self.paddle = self.row + 1, np.clip(self.paddle + action - 1, 0, self.side - 1)
        landed = self.row == self.side - 1
        return self.render(), float(landed and self.ball == self.paddle), landed, False, {}

    def render(self):
        screen = np.zeros((self.side, self.side, 3), np.uint8)
        screen[self.row, self.ball, 0] = screen[-1, self.paddle, 1] = 255
        return screen.repeat(self.zoom, 0).repeat(self.zoom, 1)


class TwoStates(gym.Env):
    observation_space, action_space = spaces.Discrete(2, start=1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.state, self.time = 1, 0
        return 1, {}

    def step(self, action):
        reward = self.state * (action + 1 == self.state)
        self.state, self.time = action + 1, self.time + 1
        return self.state, reward, False, self.time >= 20, {}
