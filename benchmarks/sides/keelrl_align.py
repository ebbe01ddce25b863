"""One of keelrl's fine-tuning methods with LoRA, through its public interface."""

import json
import sys
import tempfile
import time
from contextlib import suppress

import keelrl
from benchmarks.alignment.pace import GROUP_SIZE, LR, NEW_TOKENS, report
from benchmarks.window import WindowClosedError
from examples.number_tasks import is_right

if __name__ == "__main__":
    job, ends = json.loads(sys.argv[1]), []

    def on_event(event):
        if event.kind == "metrics":
            ends.append(time.perf_counter())
        if len(ends) == job["steps"]:
            raise WindowClosedError

    settings = {"batch_size": job["batch"], "most_training": job["batch"] * job["steps"], "lr": LR}
    settings |= {"precision": "fp32", "evaluations": 1, "generations": 0, "most_selection": 1}
    options = {"algo": job["algo"], "steps": job["steps"], "callbacks": [on_event]}
    if job["algo"] == "grpo":
        settings |= {"group_size": GROUP_SIZE, "max_new_tokens": NEW_TOKENS}
        options["reward"] = is_right
    with tempfile.TemporaryDirectory() as out, suppress(WindowClosedError):
        keelrl.align(job["model"], job["file"], settings=settings, out=out, **options)
    report(ends, job["batch"])
