"""Means and shares with their 95% confidence intervals."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from keelrl.analysis.stats.scores import as_scores
from keelrl.common.result_types import Measurement, ScoreSummary

Interval = tuple[float, float]
Z95 = 1.959963984540054  # a 95% normal interval spans this many standard errors each way


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A value with its 95% interval, which is None if there are too few seeds for one."""

    value: float
    ci95: Interval | None


def t95(degrees: float) -> float:
    """Return how many standard errors a 95% t interval spans each way."""
    from scipy.special import stdtrit  # scipy.stats takes over a second to import

    return float(stdtrit(degrees, 0.975))


def t_interval(scores: ArrayLike) -> Interval | None:
    """Return Student's 95% interval for the mean, or None for a single score.

    A bootstrap is not used: over five seeds, its percentile interval holds the true mean only about
    84% of the time.
    """
    values = as_scores(scores)
    if len(values) < 2:
        return None
    half_width = t95(len(values) - 1) * _standard_deviation(values) / np.sqrt(len(values))
    return float(values.mean() - half_width), float(values.mean() + half_width)


def describe_scores(scores: ArrayLike) -> ScoreSummary:
    """Summarise one score per seed: the mean with its 95% interval, the spread and the extremes."""
    values = as_scores(scores)
    if not len(values):
        return ScoreSummary(
            mean=None, ci95=None, sd=None, median=None, quartiles=None, best=None, worst=None
        )
    interval = t_interval(values)
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
    return {
        "mean": float(values.mean()),
        "ci95": list(interval) if interval else None,
        "sd": _standard_deviation(values) if interval else None,
        "median": median,
        "quartiles": [low, high],
        "best": float(values.max()),
        "worst": float(values.min()),
    }


def wilson_interval(share: float, count: float) -> tuple[float, float]:
    """Return Wilson's 95% interval for a share of `count` outcomes.

    Unlike Student's or a bootstrap's, it does not shrink to nothing when all outcomes agree.
    """
    weight = Z95**2 / count
    middle = share + weight / 2
    half_width = math.sqrt(weight * share * (1 - share) + weight**2 / 4)
    low, high = (middle - half_width) / (1 + weight), (middle + half_width) / (1 + weight)
    return max(low, 0.0), min(high, 1.0)


def share_of(outcomes: ArrayLike, groups: ArrayLike | None = None) -> Measurement:
    """Return the mean of outcomes that lie from 0 to 1, with its 95% interval.

    `groups` labels each outcome. Outcomes in one group may be correlated, and the interval
    allows for that.
    """
    values = np.asarray(outcomes, float)
    if not len(values):
        return {"value": None, "ci95": None, "count": 0}
    share = float(values.mean())
    effective = float(len(values))  # how many independent outcomes they are worth
    if groups is not None:
        sums = np.bincount(np.unique(groups, return_inverse=True)[1], values - share)
        variance = float((sums**2).sum()) / len(values) ** 2
        implied_count = share * (1 - share) / variance if variance > 1e-12 else 0.0
        effective = min(max(implied_count, len(sums)), effective)
    return {"value": share, "ci95": list(wilson_interval(share, effective)), "count": len(values)}


def area_under_curve(scores: np.ndarray, is_positive: np.ndarray, groups: ArrayLike) -> Measurement:
    """Return the chance that a positive case outscores a negative one, with its 95% interval.

    The variance is that of DeLong et al. (1988), with `groups` as in `share_of`. It is turned into
    a number of independent outcomes for Wilson's interval. The count is that of the rarer kind.
    """
    positives, negatives = int(is_positive.sum()), int((~is_positive).sum())
    if not positives or not negatives:
        return share_of([])
    wins = (np.sign(scores[is_positive, None] - scores[~is_positive]) + 1) / 2
    area = float(wins.mean())
    influence = np.zeros(len(scores))
    influence[is_positive] = (wins.mean(1) - area) / positives
    influence[~is_positive] = (wins.mean(0) - area) / negatives
    group_numbers = np.unique(groups, return_inverse=True)[1]
    variance = float((np.bincount(group_numbers, influence) ** 2).sum())
    # The true variance is never above that of a share of the rarer cases (Birnbaum and Klose,
    # 1957). The estimate is too low in small samples, so it is held to its value under pure chance.
    fewest = min(len(set(group_numbers[side])) for side in (is_positive, ~is_positive))
    most = 3 * positives * negatives / (positives + negatives + 1)
    implied_count = area * (1 - area) / variance if variance > 1e-12 else 0.0
    interval = wilson_interval(area, max(min(implied_count, most), fewest))
    return {"value": area, "ci95": list(interval), "count": min(positives, negatives)}


def mean_of(values: ArrayLike) -> Measurement:
    """Return the mean of some values, with its 95% interval and their count."""
    scores = describe_scores(values)
    return {"value": scores["mean"], "ci95": scores["ci95"], "count": np.size(values)}


def _standard_deviation(values: np.ndarray) -> float:
    """Return exactly 0 for equal scores, whose mean may be off in its last bit."""
    return float((values - values[0]).std(ddof=1))
