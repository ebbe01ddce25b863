"""What both sides of a race with TRL share."""

import json
import resource

LR = 1e-6  # so low that GRPO's answers keep their length, and both sides have the same work
GROUP_SIZE, NEW_TOKENS = 8, 64


def report(ends: list[float], batch: int) -> None:
    """`ends` are the times at which the updates ended. The first only warms up."""
    speed = batch * (len(ends) - 1) / (ends[-1] - ends[0])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(json.dumps({"rows/s": speed, "peak GB": peak}))
