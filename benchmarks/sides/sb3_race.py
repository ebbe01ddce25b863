"""The side of Stable-Baselines3 or SBX in the race."""

import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import protocol
from benchmarks.sides.peer_race import race_seeds
from benchmarks.sides.sb3_model import acting_of, build_model


def race_seed(job: dict[str, Any], seed: int) -> dict[str, Any]:
    env, algo, settings = job["env"], job["algo"], job["settings"]
    model = build_model(job["library"], algo, env, settings, seed)
    act, rule = acting_of(model), protocol.StoppingRule(env, algo, job["threshold"])
    checked_updates, passed = 0, False

    def keep_training(*_: Any) -> bool:
        nonlocal checked_updates, passed
        steps = model.num_timesteps
        if settings.get("anneal_entropy"):
            model.ent_coef = settings["model"]["ent_coef"] * (1 - steps / settings["steps"])
        # Checking the same weights twice would only cost it time.
        if rule.is_due(steps) and model._n_updates > checked_updates:
            checked_updates, passed = model._n_updates, rule.passes(act, steps)
        return not passed and time.time() < job["deadline"]

    model.learn(settings["steps"], callback=keep_training)
    if not passed and time.time() < job["deadline"]:
        passed = rule.passes(act, model.num_timesteps)
    with tempfile.TemporaryDirectory() as out:
        model.save(Path(out, "model.zip"))
    return {
        "steps": model.num_timesteps,
        "passed": passed,
        "return": protocol.final_return(env, act),
    }


if __name__ == "__main__":
    race_seeds(race_seed)
