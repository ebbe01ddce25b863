"""A batched environment for training: it resets its own members, and has one seed for all."""

from contextlib import suppress
from time import perf_counter

import numpy as np

from keelrl.envs.autoreset import (
    MAX_REPLAYED_STEPS,
    RESET_STEP,
    AutoresetEnvs,
    CurrentObservation,
    EpisodeStarts,
)
from keelrl.envs.gymnasium_vector import VectorEnvs
from keelrl.envs.spaces.actions import Action
from keelrl.envs.sync_vector import StepResult, env_errors
from keelrl.errors import KeelError

# Actions are kept while they are few enough to store, and quick enough to take again.
MAX_KEPT_NUMBERS, MAX_REPLAY_SECONDS = 4_000_000, 10.0
LONGEST_WAIT = 10_000  # steps, for every member to finish an episode


class BatchedAutoreset(AutoresetEnvs):
    """`AutoresetEnvs` that only `start` resets.

    With next-step autoreset, the step after an episode's end only resets that member. It is passed
    on as an episode of its own that has no reward and no ending, and is flagged as `RESET_STEP`.

    No episode can be repeated alone, so a snapshot holds all the actions since `start`.
    """

    envs: VectorEnvs
    _latest = -1  # the highest number that an episode has got

    @property
    def episode(self) -> np.ndarray | None:
        return self._numbers if self._episodes_per_seed else None

    @property
    def may_restart(self) -> bool:
        """Each member takes few of the steps, so frequent restarts would hide how episodes end."""
        age = self.time - self._episodes.began[0]
        return not 0 < age < LONGEST_WAIT or bool(self._has_ended.all())

    def start(self) -> None:
        count = self.envs.count
        self._numbers = np.arange(count, dtype=np.int32) + (self._latest + 1)
        self._latest += count
        self._episodes = EpisodeStarts(tuple(self._numbers.tolist()), (self.time,) * count)
        self._has_ended = np.zeros(count, bool)
        self._seconds = 0.0  # that the steps since have taken
        with env_errors(self._place):
            obs = self.envs.reset({0: self._seed_of(0)})
        self.now = CurrentObservation(obs, np.ones(count, bool))
        self.set_snapshot_point()

    def step(self, action: Action) -> StepResult:
        self.time += 1
        adapter, began = self.envs.adapter, perf_counter()
        with env_errors(self._place):
            result = self.envs.step(action, self._all)
            self.info = {key: self._numbers_under(key) for key in self.info}
            obs = self.envs.carry_on() or result.obs
        self._seconds += perf_counter() - began
        self._actions.append(action)
        self.now = CurrentObservation(obs, adapter.restarted | adapter.finished)
        self._has_ended |= self.now.first
        if self._episodes_per_seed:
            new = self._latest + adapter.restarted.cumsum(dtype=np.int32)
            self._numbers = np.where(adapter.restarted, new, self._numbers)
            self._latest = int(new[-1])
        return result

    def set_snapshot_point(self) -> None:
        self._latest_at_point = self._latest
        super().set_snapshot_point()

    def snapshot(self) -> dict[str, np.ndarray]:
        return super().snapshot() | {"latest": np.array(self._latest_at_point)}

    def restore(self, arrays: dict[str, np.ndarray]) -> bool:
        """Return to a snapshot, and say whether that worked. If not, all members start anew."""
        time, (number, began) = int(arrays["time"]), arrays["episodes"][:, 0].tolist()
        actions = self._actions_in(arrays)
        if len(actions) == time - began:
            self.time, self._latest = began, number - 1
            with suppress(KeelError):  # the episodes went differently, and an action was invalid
                self.start()
                for action in actions:
                    self.step(action)
                if self._same_as_in(arrays, self.now.obs).all():
                    self.set_snapshot_point()
                    return True
        self.time, self._latest = time, int(arrays.get("latest", arrays["episodes"][0].max()))
        self.start()
        return False

    def _steps_to_keep(self) -> int:
        age, codec = self.time - self._episodes.began[0], self.task.actions
        numbers = age * self.envs.count * (len(codec.sizes) + codec.n_continuous)
        is_cheap = numbers <= MAX_KEPT_NUMBERS and self._seconds <= MAX_REPLAY_SECONDS
        return age if is_cheap and age <= MAX_REPLAYED_STEPS else 0

    def _numbers_under(self, key: str) -> np.ndarray:
        adapter = self.envs.adapter
        if key == RESET_STEP:
            return adapter.only_reset
        numbers = adapter.info.numbers(key)
        return np.where(adapter.only_reset | np.isnan(numbers), 0.0, numbers)
