"""A step's marginal distribution, as a monotone piecewise-linear function of a Student-t variate (its position)."""

from functools import cache, lru_cache

import numpy as np
from scipy.special import stdtrit

from candlecast.arrays import Floats
from candlecast.models.distribution import KNOTS, LEVELS, MEDIAN_INDEX, compress_upper_tail

_DEGREES_OF_FREEDOM = 4  # as in `distribution`
_SEGMENT_STARTS, _SEGMENT_ENDS = np.r_[-np.inf, KNOTS[1:-1]], np.r_[KNOTS[1:-1], np.inf]


def compute_standard_deviation(quantiles: Floats) -> Floats:
    """Return the standard deviation of the log return, tails included, from `quantiles` of shape (..., level).

    The closed form omits `compress_upper_tail`, which lowers the result by about 1% at a deviation of 0.1.
    """
    increments = np.diff(quantiles).astype(float)
    deviation: Floats = np.sqrt(((increments @ _compute_segment_covariance()) * increments).sum(axis=-1))
    return deviation


def compute_annual_volatility(quantiles: Floats, steps: Floats, bars_per_year: float) -> Floats:
    """Return the annualized standard deviation of the log return over `steps` bars, of shape (...)."""
    volatility: Floats = compute_standard_deviation(quantiles) * np.sqrt(bars_per_year / steps)
    return volatility


def compute_stratified_returns(quantiles: Floats, count: int) -> Floats:
    """Return ascending log returns at the midpoints of `count` equiprobable strata, of shape (..., count)."""
    returns: Floats = quantiles[..., MEDIAN_INDEX, None] + np.diff(quantiles) @ _compute_stratified_weights(count)
    tail = returns[..., int(LEVELS[-1] * count) :]
    tail[:] = compress_upper_tail(tail, quantiles)
    return returns


@lru_cache(maxsize=4)
def _compute_stratified_weights(count: int) -> Floats:
    return _compute_segment_weights(stdtrit(_DEGREES_OF_FREEDOM, (np.arange(count) + 0.5) / count)).astype(np.float32)


def _compute_segment_weights(positions: Floats) -> Floats:
    """Return the signed fraction of each segment between the median and each position: (segment, position)."""
    lower, upper = _SEGMENT_STARTS[:, None], _SEGMENT_ENDS[:, None]
    weights: Floats = (np.clip(positions, lower, upper) - np.clip(0, lower, upper)) / np.diff(KNOTS)[:, None]
    return weights


@cache
def _compute_segment_covariance() -> Floats:
    """Integrate by quadrature over the arctangent of the position, which maps the tails to a finite range."""
    angles = np.linspace(-np.pi / 2, np.pi / 2, 4001)[1:-1]
    weights = np.cos(angles) ** (_DEGREES_OF_FREEDOM - 1)
    return np.cov(_compute_segment_weights(np.sqrt(_DEGREES_OF_FREEDOM) * np.tan(angles)), aweights=weights, ddof=0)
