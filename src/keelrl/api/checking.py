"""`keelrl.check`."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import gymnasium as gym

from keelrl.api import arguments
from keelrl.diagnosis.env_findings import findings_from
from keelrl.diagnosis.probing import Prober
from keelrl.envs.source import find_source, is_gymnax, require_environment
from keelrl.errors import InputError
from keelrl.runs.settings import RunSettings
from keelrl.spaces.actions import ActionCodec
from keelrl.spaces.structure import constant_parts, leaves_of, without_parts
from keelrl.stats.intervals import describe_scores
from keelrl.store.settings import with_values


def check(
    env: Any,
    *,
    env_args: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Probe an environment with random actions for a few seconds, and report its faults."""
    given = arguments.as_mapping("settings", settings)
    if set(given) - {"ignore_obs"}:
        raise InputError(f"check takes only the setting ignore_obs, not {', '.join(given)}.")
    source = find_source(env, arguments.as_mapping("env_args", env_args))
    made = source.make()
    if is_gymnax(made):
        from keelrl.envs.gymnax import SteppedGymnax

        made = SteppedGymnax(made)
    try:
        require_environment(made, source.name)
        if isinstance(made, gym.vector.VectorEnv):
            raise InputError("check takes a single environment. Pass one of the vector's own.")
        space = without_parts(
            made.observation_space, list(with_values(RunSettings(), given).ignore_obs)
        )
        leaves = leaves_of(without_parts(space, constant_parts(space)), "observation")
        evidence = Prober(made, leaves, ActionCodec(made.action_space)).run()
    finally:
        if source.instance is None:
            getattr(made, "close", lambda: None)()
    ended = [episode for episode in evidence.episodes if episode.ended]
    returns = [] if "not-finite" in evidence.sightings else [sum(x.rewards) for x in ended]
    scores = describe_scores(returns)
    return {
        "env": source.name,
        "observation_space": str(made.observation_space),
        "action_space": str(made.action_space),
        "steps": evidence.steps,
        "episodes": len(ended),
        "steps_per_second": evidence.steps / evidence.step_seconds if evidence.steps else None,
        "random_return": {"mean": scores["mean"], "ci95": scores["ci95"]},
        "findings": [asdict(finding) for finding in findings_from(evidence)],
    }
