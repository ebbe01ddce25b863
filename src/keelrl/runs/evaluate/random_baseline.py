"""Rolls out a random policy, to measure a baseline and to find faults in the environment."""

import difflib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace

import gymnasium as gym

from keelrl.analysis.doctor.env_checks import findings_from
from keelrl.analysis.doctor.env_probe import Prober
from keelrl.common.true_metric import MetricRecord
from keelrl.envs.factory import EnvFactory, is_gymnax, require_environment
from keelrl.envs.single_from_vector import SingleFromVector
from keelrl.envs.spaces.actions import ActionCodec
from keelrl.envs.spaces.nested import constant_parts, leaves_of, without_parts
from keelrl.errors import unknown_name
from keelrl.runs.config.settings import RunSettings

BASELINE_SECONDS = 0.7
BASELINE_STEPS = 5_000
SEARCH_SECONDS = 3.0  # the longest time to look for a key in `info`


@contextmanager
def open_prober(factory: EnvFactory, settings: RunSettings) -> Iterator[Prober]:
    """Make the environment, and a `Prober` that takes random actions in it."""
    env = factory.make()
    if is_gymnax(env):
        from keelrl.envs.gymnax import SteppedGymnax

        env = SteppedGymnax(env, with_info=settings.true_metric is not None)
    try:
        require_environment(env, factory.name)
        if isinstance(env, gym.vector.VectorEnv):
            env = SingleFromVector(env)
        space = without_parts(env.observation_space, list(settings.ignore_obs))
        leaves = leaves_of(without_parts(space, constant_parts(space)), "observation")
        yield Prober(env, leaves, ActionCodec(env.action_space), settings.true_metric)
    finally:
        if factory.instance is None:
            getattr(env, "close", lambda: None)()


def run_random_baseline(factory: EnvFactory, settings: RunSettings) -> dict[str, object]:
    """Roll out a random policy for a moment. Returns what probe.json holds."""
    with open_prober(factory, settings) as prober:
        evidence = prober.run(BASELINE_SECONDS, BASELINE_STEPS)
    is_usable = not {"not-finite", "crash"} & evidence.faults.keys()
    ended = [episode for episode in evidence.episodes if episode.ended and is_usable]
    metric = MetricRecord.of([episode.true_metric for episode in ended])
    return {
        "returns": [sum(episode.rewards) for episode in ended],
        "lengths": [len(episode.rewards) for episode in ended],
        "true_metric": asdict(metric) if settings.true_metric else None,
        "findings": [asdict(finding) for finding in findings_from(evidence)],
    }


def require_info(
    factory: EnvFactory, settings: RunSettings, keys: Sequence[str], *, always: bool
) -> list[str]:
    """Check that the environment's `info` has the `keys`. Returns notes for the user.

    A missing key is refused if it looks misspelt, if `info` is empty, or if it must `always` be
    there. Otherwise it may only be rare, and gets a note.
    """
    notes = []
    for key in keys:
        with open_prober(factory, replace(settings, true_metric=key)) as prober:
            if prober.first_episode(SEARCH_SECONDS).true_metric:
                continue
        given = sorted(prober.info_keys)
        if always or not given or difflib.get_close_matches(key, given, cutoff=0.75):
            hint = f"Its info has {', '.join(given)}." if given else "Its info is empty."
            hint += " Give the key at every step, as 0 where there is nothing to report."
            raise unknown_name(f"key of {factory.name}'s info:", key, given, hint)
        notes.append(f"a random episode gave no info[{key!r}]; where it is missing it counts as 0")
    return notes


def require_true_metric(factory: EnvFactory, settings: RunSettings) -> None:
    """Refuse a true metric whose key is missing from a whole episode of random actions."""
    with open_prober(factory, settings) as prober:
        episode = prober.first_episode(SEARCH_SECONDS)
    if episode.ended and not episode.true_metric:
        keys = sorted(prober.info_keys)
        hint = f"Its info has {', '.join(keys)}." if keys else "Its info is empty."
        hint += " step() must give the key at least at every episode's last step."
        raise unknown_name(
            f"true metric for {factory.name}:", str(settings.true_metric), keys, hint
        )


def require_metrics(factory: EnvFactory, settings: RunSettings, keys: Sequence[str]) -> list[str]:
    """Like `require_info`, for the user's metrics in any kind of environment."""
    if not keys or factory.instance is not None:  # an object may be a real system
        return []
    return require_info(factory, settings, keys, always=False)
