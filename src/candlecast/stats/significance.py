"""The Diebold-Mariano test (1995): a confidence interval for the mean of overlapping loss differences."""

import numpy as np
from scipy.fft import dct
from scipy.special import stdtrit

from candlecast.arrays import Floats

MIN_OUTCOME_COUNT = 20
"""The minimum number of non-overlapping outcomes for a finite confidence interval."""


def compute_hac_margin(series: Floats, overlap: int, alpha: float = 0.05) -> float:
    """Return the half-width of a two-sided confidence interval for the mean of `series`.

    The HAC variance is the equal-weighted cosine estimate, which gives a Student-t statistic (Lazarus, Lewis, Stock and
    Watson, 2018). It uses only cosines with periods well above `overlap`, since shorter ones understate it.

    Args:
        series: Observations in time order.
        overlap: The number of consecutive observations that one outcome spans.
        alpha: The significance level.

    Returns:
        The half-width, or infinity if `series` is shorter than `MIN_OUTCOME_COUNT * overlap`.
    """
    sample_count = len(series)
    if sample_count < MIN_OUTCOME_COUNT * overlap:
        return np.inf
    degrees_of_freedom = int(min(0.4 * sample_count ** (2 / 3), sample_count / (3 * overlap)))
    variance = np.mean(dct(series, norm="ortho")[1 : degrees_of_freedom + 1] ** 2)
    return float(stdtrit(degrees_of_freedom, 1 - alpha / 2) * np.sqrt(variance / sample_count))
