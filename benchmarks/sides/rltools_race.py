"""The side of RLtools in the race: its SAC, with its defaults."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks import protocol
from benchmarks.sides.peer_race import race_seeds

STEPS = 1_000_000  # it allocates its replay for all of them


def unit_actions(env_id: str) -> gym.Env:
    """RLtools takes only actions between -1 and 1."""
    return gym.wrappers.RescaleAction(protocol.make_env(env_id), np.float32(-1), np.float32(1))


def episode_steps(env_id: str) -> int:
    env, steps, ended = protocol.make_env(env_id), 0, False
    env.reset(seed=0)
    while not ended:
        steps, ended = steps + 1, any(env.step(env.action_space.sample())[2:4])
    return steps


def compiled_sac(job: dict[str, Any], env: gym.Env) -> Any:
    os.environ["TMPDIR"], tempfile.tempdir = job["cache"], None  # where it keeps what it compiles
    from rltools import SAC

    # It ignores `truncated`, and ends an episode at the time limit in the environment's spec.
    limited = gym.wrappers.TimeLimit(env, episode_steps(job["env"]))
    return SAC(lambda: limited, STEP_LIMIT=STEPS, enable_evaluation=False)


def race_seed(job: dict[str, Any], seed: int) -> dict[str, Any]:
    env = unit_actions(job["env"])
    normalizer = gym.wrappers.NormalizeObservation(env) if job["normalize"] else None
    env = gym.wrappers.NormalizeReward(normalizer) if normalizer else env
    env.reset(seed=seed)
    state = compiled_sac(job, env).State(seed)
    space = protocol.make_env(job["env"]).action_space

    def act(obs: np.ndarray) -> np.ndarray:
        if normalizer:
            obs = (obs - normalizer.obs_rms.mean) / np.sqrt(normalizer.obs_rms.var + 1e-8)
        unit = np.array([state.action(row) for row in obs.astype(np.float32)])
        return space.low + (unit + 1) / 2 * (space.high - space.low)

    rule = protocol.StoppingRule(job["env"], job["algo"], job["threshold"])
    steps, passed = 0, False
    while not (passed or time.time() > job["deadline"] or state.step()):
        steps += 1
        passed = rule.is_due(steps) and rule.passes(act, steps)
    with tempfile.TemporaryDirectory() as out:
        Path(out, "policy.h").write_text(state.export_policy())
    return {"steps": steps, "passed": passed, "return": protocol.final_return(job["env"], act)}


if __name__ == "__main__":
    first = json.loads(sys.argv[1])
    compiled_sac(first, unit_actions(first["env"]))  # once, before the seeds start side by side
    race_seeds(race_seed)
