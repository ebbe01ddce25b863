"""Stable-Baselines3's side at equal time: it trains until a deadline, and is then scored."""

import json
import sys
import time
from typing import Any

from benchmarks import protocol
from benchmarks.sides.sb3_model import acting_of, build_model
from benchmarks.window import BUDGET

if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    model = build_model("stable_baselines3", job["algo"], job["env"], job["settings"], job["seed"])

    def has_time(*_: Any) -> bool:
        return time.time() < job["deadline"]

    model.learn(BUDGET, callback=has_time)
    score = protocol.final_return(job["env"], acting_of(model), job["episodes"])
    print(json.dumps({"return": score, "steps": model.num_timesteps}))
