"""Rolls out a random policy in an environment, and records what `env_checks.py` needs."""

import math
import random
import time
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from keelrl.common.imports import users_traceback
from keelrl.common.random_streams import generator
from keelrl.common.true_metric import value_in
from keelrl.envs.adapter import Adapter
from keelrl.envs.observation_buffer import flat_mask
from keelrl.envs.spaces.actions import ActionCodec
from keelrl.envs.spaces.nested import Leaf
from keelrl.envs.spaces.observations import options_of
from keelrl.envs.sync_vector import wrap_env_error
from keelrl.errors import InputError, KeelError

SECONDS = 3.0
MAX_STEPS = 20_000
REPLAY_STEPS = 60
REPLAY_SEEDS = (101, 102, 103)
# Of a large array, such as an image, only this many values are tracked over time.
MAX_TRACKED = 256

Fault = Literal[
    "not-finite", "wrong-shape", "outside-options", "outside-bounds", "reused-array", "crash"
]
# Equal for two episodes only if they had the same observations, rewards and ending.
Signature = tuple[list[int], bytes, bool]


@dataclass
class ProbeEpisode:
    """One episode of random actions."""

    features: list[np.ndarray] = field(default_factory=list)  # one more than there are steps
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    truncated: bool = False
    obs_hashes: list[int] = field(default_factory=list)  # of whole observations
    true_metric: list[float] = field(default_factory=list)

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated

    def signature(self) -> Signature:
        return self.obs_hashes, np.array(self.rewards).tobytes(), self.terminated


@dataclass
class ProbeResult:
    """What a probe recorded. It is the view that the rules of `keelrl check` read."""

    feature_names: list[str]
    in_small_array: np.ndarray  # [feature]: whether all of its array is tracked
    time_limit: int | None
    episodes: list[ProbeEpisode] = field(default_factory=list)
    step_seconds: float = 0.0  # the total time spent in step()
    steps: int = 0
    # For each kind of fault, where and how it first occurred.
    faults: dict[Fault, str] = field(default_factory=dict)
    legacy_api_warnings: list[tuple[str, str]] = field(default_factory=list)  # message, advice
    obeys_seed: bool | None = None  # None if it was not tested
    actions_matter: bool | None = None  # None where it cannot be told


class Prober:
    """Steps one environment with random actions, and watches for faults.

    `leaves` are the parts of the observation to watch. `true_metric` is a key of `info` to record.
    """

    def __init__(
        self, env: Any, leaves: list[Leaf], actions: ActionCodec, true_metric: str | None = None
    ) -> None:
        self.env = env
        self._true_metric = true_metric
        self.info_keys: set[str] = set()
        self._adapter = Adapter(env)
        self._leaves = leaves
        self._actions = actions
        self._location = ""  # the current step in words, for messages
        # Each part of the last observation and its bytes, to detect a change in place.
        self._last: list[tuple[Any, bytes]] = []
        self._bounds = [_finite_bounds(leaf) for leaf in leaves]
        tracked = [(leaf, _tracked_indices(leaf)) for leaf in leaves]
        self._tracked = [indices for _, indices in tracked]
        self.result = ProbeResult(
            feature_names=[_feature_name(leaf, i) for leaf, indices in tracked for i in indices],
            in_small_array=np.array(
                [len(indices) < MAX_TRACKED for _, indices in tracked for _ in indices]
            ),
            time_limit=getattr(getattr(env, "spec", None), "max_episode_steps", None),
        )

    def run(self, seconds: float = SECONDS, steps: int = MAX_STEPS) -> ProbeResult:
        """Probe until either limit is reached. The environment's errors are recorded as faults."""
        result = self.result
        # The replays reseed the global generators, which belong to the user.
        python_state, numpy_state = random.getstate(), np.random.get_state()
        try:
            deadline = time.perf_counter() + seconds
            while result.steps < steps and time.perf_counter() < deadline:
                number = len(result.episodes)
                result.episodes.append(ProbeEpisode())
                self._roll_out(result.episodes[-1], number, number, steps - result.steps, deadline)
            self._compare_replays(seconds)
        except Exception as error:
            cause = str(error) if isinstance(error, KeelError) else f"\n{users_traceback(error)}"
            result.faults["crash"] = f"{self._location}: {cause}"
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
        result.legacy_api_warnings = sorted(self._adapter.legacy_api_warnings)
        return result

    def first_episode(self, seconds: float) -> ProbeEpisode:
        """Roll out one episode. Unlike `run`, this raises the environment's errors."""
        try:
            return self._roll_out(ProbeEpisode(), 0, 0, MAX_STEPS, time.perf_counter() + seconds)
        except Exception as error:
            raise wrap_env_error(error, self._location) from None

    def _compare_replays(self, seconds: float) -> None:
        """Replay a few short episodes, to see whether the seed and the actions have an effect."""
        result = self.result
        affordable = seconds / 30 * result.steps / max(result.step_seconds, 1e-9)
        if affordable < 1 and seconds < SECONDS:  # only a full check waits for a slow environment
            return
        length = int(np.clip(affordable, 3, REPLAY_STEPS))

        def replay(seed: int, action_seed: int, global_seed: int) -> Signature:
            random.seed(global_seed)
            np.random.seed(global_seed)
            return self._roll_out(ProbeEpisode(), seed, action_seed, length).signature()

        first = {seed: replay(seed, seed, 0) for seed in REPLAY_SEEDS}
        result.obeys_seed = all(replay(seed, seed, 1) == first[seed] for seed in first)
        if result.obeys_seed or all(replay(seed, seed, 0) == first[seed] for seed in first):
            # Short episodes need many tries, or two random policies may agree by chance.
            obs_hashes, _, _ = first[REPLAY_SEEDS[0]]
            episode_steps = max(len(obs_hashes) - 1, 1)
            tries = range(1, 1 + max(length // episode_steps // 3, 2))
            result.actions_matter = any(
                replay(seed, seed + 1000 * n, 0) != first[seed] for n in tries for seed in first
            )

    def _roll_out(
        self,
        episode: ProbeEpisode,
        seed: int,
        action_seed: int,
        max_steps: int,
        deadline: float = np.inf,
    ) -> ProbeEpisode:
        rng = generator("random actions", action_seed)
        result = self.result
        self._location = f"At reset(seed={seed})"
        self._record_obs(episode, self._adapter.reset(seed))
        while (
            not episode.ended
            and len(episode.rewards) < max_steps
            and time.perf_counter() < deadline
        ):
            mask = self._adapter.mask() if self._actions.sizes else None
            allowed = None if mask is None else flat_mask(mask, self._actions.sizes)[None]
            (action,) = self._actions.decode_each(self._actions.random(allowed, rng))
            self._location = f"At step {len(episode.rewards) + 1:,} after reset(seed={seed})"
            began = time.perf_counter()
            obs, reward, episode.terminated, episode.truncated = self._adapter.step(action)
            result.step_seconds += time.perf_counter() - began
            result.steps += 1
            episode.rewards.append(reward)
            if self._true_metric:
                self.info_keys.update(map(str, self._adapter.info or ()))
                if (value := value_in(self._adapter.info, self._true_metric)) is not None:
                    episode.true_metric.append(value)
            if not math.isfinite(reward):
                self._record_fault("not-finite", f"the reward is {reward}")
            self._record_obs(episode, obs)
        return episode

    def _record_obs(self, episode: ProbeEpisode, obs: object) -> None:
        try:
            raw = [leaf.pick(obs) for leaf in self._leaves]
            values = [
                np.array(value, np.float64).reshape(leaf.space.shape)
                for value, leaf in zip(raw, self._leaves, strict=True)
            ]
        except (KeyError, IndexError, TypeError, ValueError):
            self._record_fault(
                "wrong-shape",
                f"the observation is {obs!r:.120}, which does not match the observation space",
            )
            raise InputError("probing could not go on") from None
        for leaf, value, (low, high) in zip(self._leaves, values, self._bounds, strict=True):
            if not ((value >= low) & (value <= high)).all():
                self._check_against_space(leaf, value)
        for leaf, (returned, copied) in zip(self._leaves, self._last, strict=False):
            if isinstance(returned, np.ndarray | list) and _as_bytes(returned) != copied:
                self._record_fault(
                    "reused-array", f"the array that {leaf.name} had returned before was changed"
                )
        self._last = [(x, value.tobytes()) for x, value in zip(raw, values, strict=True)]
        pairs = zip(values, self._tracked, strict=True)
        episode.features.append(
            np.concatenate([value.ravel()[indices] for value, indices in pairs])
        )
        episode.obs_hashes.append(hash(tuple(value.tobytes() for value in values)))

    def _check_against_space(self, leaf: Leaf, value: np.ndarray) -> None:
        flat = value.ravel()
        space = leaf.space
        kind: Fault
        if not np.isfinite(flat).all():
            index = int(np.argmin(np.isfinite(flat)))
            self._record_fault("not-finite", f"{_feature_name(leaf, index)} is {flat[index]}")
            return
        if isinstance(space, spaces.Box):
            kind = "outside-bounds"
            low, high = space.low.ravel(), space.high.ravel()
            with np.errstate(over="ignore"):
                flat = flat.astype(space.dtype) if space.dtype.kind == "f" else flat
        else:
            kind = "outside-options"
            sizes, low = options_of(space)
            high = low + sizes - 1
        if (outside := (flat < low) | (flat > high)).any():
            i = int(outside.argmax())
            self._record_fault(
                kind,
                f"{_feature_name(leaf, i)} is {flat[i]:.6g}, outside {low[i]:.6g} to {high[i]:.6g}",
            )

    def _record_fault(self, kind: Fault, what: str) -> None:
        self.result.faults.setdefault(kind, f"{self._location}, {what}")


def _as_bytes(value: object) -> bytes:
    return np.asarray(value, np.float64).tobytes()


def _finite_bounds(leaf: Leaf) -> tuple[np.ndarray, np.ndarray]:
    """Bounds within which a value needs no closer look."""
    if isinstance(leaf.space, spaces.Box):
        low, high = leaf.space.low, leaf.space.high
    else:
        sizes, low = (x.reshape(leaf.space.shape) for x in options_of(leaf.space))
        high = low + sizes - 1
    return np.nan_to_num(low.astype(np.float64)), np.nan_to_num(high.astype(np.float64))


def _tracked_indices(leaf: Leaf) -> np.ndarray:
    """Choose which values of a flattened array to track, evenly spaced."""
    size = int(np.prod(leaf.shape))
    return np.linspace(0, size - 1, min(size, MAX_TRACKED)).astype(int)


def _feature_name(leaf: Leaf, index: int) -> str:
    return leaf.name + "".join(f"[{axis}]" for axis in np.unravel_index(index, leaf.shape))
