"""The baseline for barrier probabilities: driftless Brownian motion with RiskMetrics volatility."""

import numpy as np
from scipy.special import ndtr

from candlecast.arrays import Floats
from candlecast.data.prices import Bars
from candlecast.features.returns import MIN_MOVE, log_returns
from candlecast.features.smoothing import estimate_riskmetrics_volatility

_MAX_DEVIATION_WIDTHS = 3  # at this many bracket widths, practically every path has reached a barrier
_IMAGE_COUNT = 8  # sufficient for the series to converge up to that deviation


def estimate_riskmetrics_deviation(bars: Bars) -> Floats:
    """Return the standard deviation of the next log return at each bar, shape (bar,)."""
    return np.maximum(estimate_riskmetrics_volatility(np.where(bars.breaks, np.nan, log_returns(bars))), MIN_MOVE)


def compute_passage_probability(level: Floats | float, opposite_level: Floats | float, deviation: Floats) -> Floats:
    """Return the probability of reaching `level` before `opposite_level`, by the method of images.

    Args:
        level: The barrier, as a log return.
        opposite_level: The barrier on the other side, as a log return. It may be infinite.
        deviation: The standard deviation of the log return over the full horizon.
    """
    distance, width = np.abs(level), np.minimum(np.abs(level) + np.abs(opposite_level), 1e9)
    deviation = np.minimum(deviation, _MAX_DEVIATION_WIDTHS * width)
    images = 2 * width * np.arange(_IMAGE_COUNT)[:, None]
    terms = ndtr(-(images + distance) / deviation) - ndtr(-(images + 2 * width - distance) / deviation)
    probability: Floats = 2 * terms.sum(axis=0)
    return probability
