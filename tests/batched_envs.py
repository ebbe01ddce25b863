"""Batched environments whose every step is known, in the forms in which people write them."""

from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics

NEXT, SAME, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED
OBSERVATIONS = spaces.Dict(who=spaces.Box(0, np.inf, (2,)), time=spaces.Discrete(10))
ACTIONS = spaces.Discrete(3)
LENGTHS = (3, 1, 4, 2, 5)


def length_of(member, episode, lengths=LENGTHS):
    return np.asarray(lengths)[(member + episode) % len(lengths)]


def forbidden(member, time):
    return (member + time) % 3


class Tally(VectorEnv):
    """Shows each member's index, episode and time. A step pays 10 × its time, plus the action.

    Even episodes terminate, and odd ones are truncated. One action is masked, and raises. All
    arrays are reused, and a step that only resets gives a cost that must not be counted.
    """

    single_observation_space, single_action_space = OBSERVATIONS, ACTIONS

    def __init__(self, num_envs=4, mode=NEXT, lengths=LENGTHS, *, declared=True, by_method=False):
        self.num_envs, self.mode, self.lengths = num_envs, AutoresetMode(mode), lengths
        self.metadata = {"autoreset_mode": self.mode} if declared else {}
        self.members, self.seeds = np.arange(num_envs), []
        self.episode, self.time = np.zeros((2, num_envs), int)
        self.ended, self.terminated, self.truncated = np.zeros((3, num_envs), bool)
        self.obs = {"who": np.zeros((num_envs, 2), np.float32), "time": self.time}
        self.reward, self.mask = np.zeros(num_envs), np.ones((num_envs, 3), bool)
        self.by_method = by_method
        if by_method:
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        if options:
            assert self.mode == DISABLED, "a partial reset"
            self._restart(options["reset_mask"])
        elif seed is None:
            self._restart(np.ones(self.num_envs, bool))
        else:
            self.seeds.append(seed)
            self.episode[:] = self.time[:] = self.ended[:] = 0
        return self._observe(), self._info()

    def step(self, actions):
        resetting = self.ended.copy()
        assert self.mode == NEXT or not resetting.any(), "a finished member was stepped"
        assert (resetting | self.mask[self.members, actions]).all(), "a masked action"
        self.time += 1
        self._restart(resetting)
        self.ended[:] = self.time == length_of(self.members, self.episode, self.lengths)
        self.terminated[:] = self.ended & (self.episode % 2 == 0)
        self.truncated[:] = self.ended & ~self.terminated
        self.reward[:] = np.where(resetting, 0, 10 * self.time + actions)
        obs, info = self._observe(), self._info(cost=np.where(resetting, 99, self.time))
        if self.mode == SAME and self.ended.any():
            final = {key: x.copy() for key, x in obs.items()}
            info = {"final_obs": final, "final_info": {key: x.copy() for key, x in info.items()}}
            info |= {"_final_obs": self.ended.copy(), "_final_info": self.ended.copy()}
            self._restart(self.ended.copy())
            obs = self._observe()
            info |= self._info(cost=self.time)
        return obs, self.reward, self.terminated, self.truncated, info

    def render(self):
        return [np.full((8, 8, 3), 40 * time, np.uint8) for time in self.time]

    def _restart(self, rows):
        self.episode[rows] += 1
        self.time[rows] = self.ended[rows] = 0

    def _observe(self):
        self.obs["who"][:] = np.stack([self.members, self.episode], 1)
        self.mask[:] = np.arange(3) != forbidden(self.members, self.time)[:, None]
        return self.obs

    def _info(self, **values):
        return values if self.by_method else values | {"action_mask": self.mask}


class OneTally(gym.Env):
    """One member of `Tally`, as a single environment."""

    observation_space, action_space = OBSERVATIONS, ACTIONS

    def __init__(self, member, lengths=LENGTHS):
        self.member, self.lengths = member, lengths

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1 if seed is None else 0, 0
        return self._obs(), self._info()

    def step(self, action):
        assert action != forbidden(self.member, self.time), "a masked action"
        self.time += 1
        ended = bool(self.time == length_of(self.member, self.episode, self.lengths))
        odd, info = self.episode % 2 == 1, self._info() | {"cost": self.time}
        return self._obs(), 10.0 * self.time + action, ended and not odd, ended and odd, info

    def _obs(self):
        return {"who": np.float32([self.member, self.episode]), "time": self.time}

    def _info(self):
        return {"action_mask": np.arange(3) != forbidden(self.member, self.time)}


def singles(num_envs, lengths):
    return [partial(OneTally, member, lengths) for member in range(num_envs)]


def wrapped(wrapper, mode, num_envs=4, lengths=LENGTHS):
    return wrapper(SyncVectorEnv(singles(num_envs, lengths), autoreset_mode=mode))


def sb3(num_envs=4, lengths=LENGTHS):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

    return VecMonitor(DummyVecEnv(singles(num_envs, lengths)))


# Each takes `num_envs` and `lengths`.
FORMS = {
    "next-step": partial(Tally, mode=NEXT),
    "same-step": partial(Tally, mode=SAME),
    "disabled": partial(Tally, mode=DISABLED),
    "undeclared-next-step": partial(Tally, mode=NEXT, declared=False),
    "undeclared-same-step": partial(Tally, mode=SAME, declared=False),
    "mask-method": partial(Tally, mode=NEXT, by_method=True),
    **{f"list-{x.name.lower()}": partial(wrapped, DictInfoToList, x) for x in AutoresetMode},
    "statistics-same-step": partial(wrapped, RecordEpisodeStatistics, SAME),
    "sb3": sb3,
}
