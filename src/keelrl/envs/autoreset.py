"""Environments for training: reset automatically, and restorable from a checkpoint."""

from collections.abc import Callable, Sequence
from operator import or_
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from keelrl.envs.spaces.actions import Action
from keelrl.envs.spaces.observations import Observation
from keelrl.envs.spaces.task import Task
from keelrl.envs.sync_vector import Envs, StepResult, env_errors, wrap_env_error
from keelrl.errors import KeelError

# Training episodes are seeded below this, and evaluation episodes from it up.
TRAINING_SEEDS = 1_000_000_000
# The actions of longer episodes are not kept, so that memory stays flat if one never ends.
MAX_REPLAYED_STEPS = 100_000
# The key of `AutoresetEnvs.info` that is 1 where a step did nothing but reset its environment.
RESET_STEP = "keelrl.reset_step"


class CurrentObservation(NamedTuple):
    """What the policy acts on next."""

    obs: Observation
    first: np.ndarray  # [env]: whether this observation starts an episode


class EpisodeStarts(NamedTuple):
    """For each environment: its episode's number, and the time at which that began."""

    numbers: tuple[int, ...]
    began: tuple[int, ...]


class AutoresetEnvs:
    """Resets each environment as its episode ends.

    An episode's seed depends only on the run's seed, the environment's index and the episode's
    number. With `episodes_per_seed`, episodes are instead numbered over all the environments as
    they begin, and that many in a row get the same seed.

    Pickling a simulator silently loses its state. So a snapshot holds only each episode's number
    and actions, and restoring takes those actions again.
    """

    def __init__(
        self,
        envs: Envs,
        task: Task,
        name: str,
        seed: int,
        info_keys: Sequence[str] = (),
        episodes_per_seed: int | None = None,
    ) -> None:
        self.info: dict[str, ArrayLike] = {key: [] for key in info_keys}  # of the latest step
        self.envs = envs
        self.task = task
        self.name = name
        self.seed = seed
        self.between_episodes: Callable[[], None] | None = None  # called once, before a reset
        self.time = 0  # steps that each environment has taken
        self._episodes_per_seed = episodes_per_seed
        self._all = range(envs.count)
        self._none_first = np.zeros(envs.count, bool)
        self._first_seed = int(np.random.SeedSequence([seed, 1]).generate_state(1)[0])
        self._episodes = EpisodeStarts((-1,) * envs.count, (0,) * envs.count)
        self._actions: list[Action] = []  # one batch per step, the latest last
        self.now: CurrentObservation

    @property
    def episode(self) -> np.ndarray | None:
        """The number of each environment's episode, if they are numbered over all of them."""
        return np.array(self._episodes.numbers, np.int32) if self._episodes_per_seed else None

    @property
    def may_restart(self) -> bool:
        """Whether training can bear to lose the episodes that are under way."""
        return True

    def start(self) -> None:
        """Begin a new episode in every environment."""
        self._start_episodes(self._all)
        self.set_snapshot_point()

    def step(self, action: Action) -> StepResult:
        """Step all environments, and reset those whose episodes end.

        The result holds the true next observations. `now` holds those after the resets.
        """
        self.time += 1
        try:
            result = self.envs.step(action, self._all)
            if self.info:
                self.info = {k: [x or 0.0 for x in self.envs.info_values(k)] for k in self.info}
        except Exception as error:
            raise wrap_env_error(error, self._place) from None
        self._actions.append(action)
        if True in result.terminated or True in result.truncated:
            if self.between_episodes:
                call = self.between_episodes
                self.between_episodes = None
                call()
            ended = map(or_, result.terminated, result.truncated)
            self._start_episodes([index for index, over in enumerate(ended) if over])
        else:
            self.now = CurrentObservation(result.obs, self._none_first)
        return result

    def set_snapshot_point(self) -> None:
        """Make this the moment that `snapshot` describes, whatever steps follow."""
        del self._actions[: max(len(self._actions) - self._steps_to_keep(), 0)]
        self._marked = self.time, self._episodes, self.now.obs, len(self._actions)

    def legacy_api_warnings(self) -> list[tuple[str, str]]:
        """The outdated conventions that the environments follow, each as (problem, fix)."""
        adapters = getattr(self.envs, "adapters", [])
        return sorted({warning for adapter in adapters for warning in adapter.legacy_api_warnings})

    def snapshot(self) -> dict[str, np.ndarray]:
        """The arrays that `restore` needs to return to the latest `set_snapshot_point`."""
        time, episodes, obs, length = self._marked
        arrays = {"time": np.array(time), "episodes": np.array(episodes)}
        for name, blank in self.task.actions.blank(self.envs.count)._asdict().items():
            if blank is not None:
                taken = [getattr(action, name) for action in self._actions[:length]]
                arrays[name] = np.array(taken, blank.dtype).reshape(length, *blank.shape)
        return arrays | {f"obs{i}": x for i, x in enumerate(_arrays_of(obs))}

    def restore(self, arrays: dict[str, np.ndarray]) -> bool:
        """Return to a snapshot, and say whether every environment came back exactly.

        Those that did not start a new episode.
        """
        self.time = int(arrays["time"])
        self._episodes = EpisodeStarts(*map(tuple, arrays["episodes"].tolist()))
        self._actions = self._actions_in(arrays)
        length = len(self._actions)
        age = self.time - np.array(self._episodes.began)
        exact = age <= length
        try:
            with env_errors(self._place):
                obs = self.envs.reset({index: self._seed_of(index) for index in self._all})
                for t, action in enumerate(self._actions):
                    active = np.flatnonzero(exact & (age >= length - t)).tolist()
                    obs, _, terminated, truncated = self.envs.step(action, active)
                    exact &= ~np.logical_or(terminated, truncated)
        except KeelError:  # the episode went differently, and an old action was invalid
            self.start()
            return False
        exact &= self._same_as_in(arrays, obs)
        self.now = CurrentObservation(obs, age == 0)
        if not exact.all():
            self._start_episodes(np.flatnonzero(~exact).tolist())
        self.set_snapshot_point()
        return bool(exact.all())

    def _steps_to_keep(self) -> int:
        """How many of the latest actions `restore` needs."""
        needed = self.time - min(self._episodes.began)
        if needed <= MAX_REPLAYED_STEPS:
            return needed
        ages = (self.time - began for began in self._episodes.began)
        return max((age for age in ages if age <= MAX_REPLAYED_STEPS), default=0)

    @staticmethod
    def _actions_in(snapshot: dict[str, np.ndarray]) -> list[Action]:
        parts = [snapshot.get(name) for name in Action._fields]
        length = max(len(part) for part in parts if part is not None)
        return [Action(*(p if p is None else p[t] for p in parts)) for t in range(length)]

    @staticmethod
    def _same_as_in(snapshot: dict[str, np.ndarray], obs: Observation) -> np.ndarray:
        """[env]: whether its observation is the snapshot's."""
        same = (x == snapshot[f"obs{i}"] for i, x in enumerate(_arrays_of(obs)))
        return np.all([x.reshape(len(x), -1).all(1) for x in same], 0)

    @property
    def _place(self) -> str:
        return f"{self.name}, seed {self.seed}, step {self.time * self.envs.count:,}"

    def _seed_of(self, index: int) -> int:
        number = self._episodes.numbers[index]
        if self._episodes_per_seed:
            number //= self._episodes_per_seed
        else:
            number = number * self.envs.count + index
        return (self._first_seed + number * 2_654_435_761) % TRAINING_SEEDS

    def _start_episodes(self, indices: Sequence[int]) -> None:
        numbers, began = map(list, self._episodes)
        for index in indices:
            latest = max(numbers) if self._episodes_per_seed else numbers[index]
            numbers[index], began[index] = latest + 1, self.time
        self._episodes = EpisodeStarts(tuple(numbers), tuple(began))
        with env_errors(self._place):
            obs = self.envs.reset({index: self._seed_of(index) for index in indices})
        self.now = CurrentObservation(obs, np.equal(began, self.time))


def _arrays_of(obs: Observation) -> list[np.ndarray]:
    return [obs.features, *obs.images, *([] if obs.mask is None else [obs.mask])]
