"""keelrl's steps per second, through its public interface, logging included."""

import json
import sys
import tempfile
from contextlib import suppress

import keelrl
from benchmarks.window import Window, WindowClosedError

if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    window = Window(job["warm_up"], job["seconds"])
    with tempfile.TemporaryDirectory() as out, suppress(WindowClosedError):
        keelrl.train(
            job["env"],
            env_args=job.get("env_args"),
            algo=job["algo"],
            addons=job.get("addons"),
            steps=job["steps"],
            settings={**job["settings"], "evaluations": 1},
            out=out,
            callbacks=[lambda event: event.kind == "progress" and window.record(event.step)],
        )
    print(window.steps_per_second)
