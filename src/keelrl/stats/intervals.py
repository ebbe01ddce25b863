"""How much a handful of scores can tell."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def t_interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """Student's 95% interval for the mean. One score has none.

    Not a bootstrap: over five seeds, its percentile interval covers only about 84% of the time.
    """
    if len(scores) < 2:
        return None
    from scipy.special import stdtrit  # scipy.stats takes over a second to import

    mean = np.mean(scores)
    reach = stdtrit(len(scores) - 1, 0.975) * np.std(scores, ddof=1) / np.sqrt(len(scores))
    return float(mean - reach), float(mean + reach)


def describe_scores(scores: Sequence[float]) -> dict[str, Any]:
    if not len(scores):
        return dict.fromkeys(("mean", "ci95", "sd", "median", "quartiles", "best", "worst"))
    interval = t_interval(scores)
    low, median, high = np.quantile(scores, [0.25, 0.5, 0.75]).tolist()
    return {
        "mean": float(np.mean(scores)),
        "ci95": interval and list(interval),
        "sd": interval and float(np.std(scores, ddof=1)),
        "median": median,
        "quartiles": [low, high],
        "best": float(max(scores)),
        "worst": float(min(scores)),
    }
