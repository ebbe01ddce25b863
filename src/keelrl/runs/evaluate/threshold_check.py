"""Decides when the episodes of a check for `--stop-at` have given their answer."""

from collections.abc import Sequence

import numpy as np

FIRST_LOOK = 5  # selection episodes, after which a policy that is far off is left
BLOCK = 20  # confirmation episodes between two looks
CLEAR = 3.0  # standard errors between the mean return and the threshold


def is_clear(returns: Sequence[float], threshold: float) -> bool:
    """Whether more episodes would hardly move the mean to the other side of the threshold."""
    error = np.std(returns, ddof=1) / np.sqrt(len(returns))
    return bool(abs(np.mean(returns) - threshold) > CLEAR * error)
