"""Environments as training needs them: always ready to step, and able to come back after a kill."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keelrl.envs.batch import Envs, Outcome, blame, blaming
from keelrl.errors import KeelError
from keelrl.spaces.actions import Action
from keelrl.spaces.observations import Observation
from keelrl.spaces.task import Task

# Training episodes are seeded below this, and evaluation episodes from it up.
TRAINING_SEEDS = 1_000_000_000
# Longer episodes are not kept for replaying, so that memory stays flat when one never ends.
LONGEST_REPLAY = 100_000


class Moment(NamedTuple):
    obs: Observation
    first: np.ndarray


class TrainingEnvs:
    """Resets each environment as its episode ends, with a seed that depends on nothing else.

    Pickling a simulator silently loses its state. So a snapshot holds only each episode's number
    and actions, and restoring plays them again.
    """

    def __init__(self, envs: Envs, task: Task, name: str, seed: int) -> None:
        self.envs, self.task, self.name, self.seed = envs, task, name, seed
        self.between_episodes: Callable[[], None] | None = None  # called once, before a reset
        self.steps = 0
        self._all = range(envs.count)
        self._first_seed = int(np.random.SeedSequence([seed, 1]).generate_state(1)[0])
        self._episode = np.full(envs.count, -1)
        self._age = np.zeros(envs.count, int)
        self._actions: list[Action] = []  # the latest, for all environments
        self.now: Moment

    def start(self) -> None:
        self.now = Moment(self._next_episodes(self._all), np.ones(self.envs.count, bool))

    def step(self, action: Action) -> Outcome:
        self.steps += self.envs.count
        try:
            outcome = self.envs.step(action, self._all)
        except Exception as error:
            raise blame(error, self._place) from None
        self._age += 1
        self._actions.append(action)
        ended, obs = outcome.terminated | outcome.truncated, outcome.obs
        if ended.any():
            if self.between_episodes:
                call, self.between_episodes = self.between_episodes, None
                call()
            obs = self._next_episodes(np.flatnonzero(ended).tolist())
        if len(self._actions) % 1024 == 0:
            del self._actions[: max(len(self._actions) - self._replayable(), 0)]
        self.now = Moment(obs, ended)
        return outcome

    def habits(self) -> list[tuple[str, str]]:
        """The outdated habits that had to be adapted to, each with the edit that ends it."""
        adapters = getattr(self.envs, "adapters", [])
        return sorted({habit for adapter in adapters for habit in adapter.habits})

    def snapshot(self) -> dict[str, np.ndarray]:
        arrays = {"episode": self._episode, "age": self._age, "steps": np.array(self.steps)}
        blank = self.task.actions.blank(self.envs.count)
        for part, name in enumerate(Action._fields):
            if blank[part] is not None:
                kept = [
                    action[part]
                    for action in self._actions[len(self._actions) - self._replayable() :]
                ]
                arrays[name] = np.array(kept, blank[part].dtype).reshape(-1, *blank[part].shape)
        return arrays | {f"obs{i}": x for i, x in enumerate(_arrays_of(self.now.obs))}

    def restore(self, arrays: dict[str, np.ndarray]) -> bool:
        """Whether every environment came back exactly. The others start a new episode."""
        self._episode, self._age = arrays["episode"].copy(), arrays["age"].copy()
        self.steps = int(arrays["steps"])
        parts: list[Any] = [arrays.get(name) for name in Action._fields]
        length = max(len(part) for part in parts if part is not None)
        self._actions = [Action(*(p if p is None else p[t] for p in parts)) for t in range(length)]
        exact = self._age <= length
        try:
            with blaming(self._place):
                obs = self.envs.reset({index: self._seed_of(index) for index in self._all})
                for t, action in enumerate(self._actions):
                    active = np.flatnonzero(exact & (self._age >= length - t)).tolist()
                    obs, _, terminated, truncated = self.envs.step(action, active)
                    exact &= ~(terminated | truncated)
        except KeelError:  # it took another course, on which the old actions made no sense
            self.start()
            return False
        for i, x in enumerate(_arrays_of(obs)):
            exact &= (x == arrays[f"obs{i}"]).reshape(len(x), -1).all(1)
        if not exact.all():
            obs = self._next_episodes(np.flatnonzero(~exact).tolist())
        self.now = Moment(obs, self._age == 0)
        return bool(exact.all())

    @property
    def _place(self) -> str:
        return f"{self.name}, seed {self.seed}, step {self.steps:,}"

    def _replayable(self) -> int:
        return int(self._age[self._age <= LONGEST_REPLAY].max(initial=0))

    def _seed_of(self, index: int) -> int:
        number = int(self._episode[index]) * self.envs.count + index
        return (self._first_seed + number * 2_654_435_761) % TRAINING_SEEDS

    def _next_episodes(self, indices: Any) -> Observation:
        self._episode[indices] += 1
        self._age[indices] = 0
        with blaming(self._place):
            return self.envs.reset({index: self._seed_of(index) for index in indices})


def _arrays_of(obs: Observation) -> list[np.ndarray]:
    return [obs.features, *obs.images, *([] if obs.mask is None else [obs.mask])]
