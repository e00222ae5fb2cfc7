"""Calibration of joint samples to a forecast of the portfolio's own value.

Correlations jump in a sell-off, which that forecast reflects immediately and a copula only with a lag.
"""

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.models.distribution import MEDIAN_INDEX, interpolate_quantiles
from candlecast.paths.dependence import Correlations
from candlecast.portfolio.risk import measures
from candlecast.portfolio.valuation import Portfolio

_MIN_SCALE, _MAX_SCALE = 0.9, 3  # only the factors' forecasts include their scheduled events
_FULL_DIVERSIFICATION = 0.15  # the reduction in volatility from which the scale applies in full
# A sell-off can start within the horizon, so at later steps the minimum scale rises and the worst paths are stretched.
_MIN_SCALE_INCREASE, _TAIL_EXPONENT = 0.22, 0.17
_FULL_SYSTEMATIC_SHARE = 0.6  # the fraction of the variance due to correlation from which both apply in full


def compute_spreads(quantiles: Floats) -> Floats:
    """Return the mean distance from the median to the quantiles at the VaR levels, of shape (...)."""
    spreads: Floats = quantiles[..., MEDIAN_INDEX] - interpolate_quantiles(quantiles, measures.LEVELS.tolist()).mean(-1)
    return spreads


def rescale_returns(
    portfolio: Portfolio, returns: Floats, quantiles: Floats, correlations: Correlations, steps: Ints, spreads: Floats
) -> None:
    """Scale the log `returns` around their medians, in place, so that the portfolio's spread matches `spreads`.

    The scale corrects for correlation, so it tends to 1 for a portfolio that has no diversification to lose.

    Args:
        portfolio: Provides the weights.
        returns: (step, factor, path): the samples.
        quantiles: (step, factor, level): their marginal distributions. The first step is 1.
        correlations: Their dependence.
        steps: (step,): the portfolio's bar counts.
        spreads: (step,): `compute_spreads` of the forecast of `portfolio.index`.
    """
    weights, medians = portfolio.factor_weights.astype(np.float32), quantiles[..., MEDIAN_INDEX, None]
    losses = weights @ medians - weights @ returns
    sampled = measures.estimate_sample_risk(losses)[..., measures.VAR]
    deviations = weights * (quantiles[0, :, -2] - quantiles[0, :, 1])
    first, later = (max(float(deviations @ correlation @ deviations), 1e-24) for correlation in correlations)
    # The index is forecast as a random walk, but its returns are autocorrelated if one market follows another.
    variance_ratios = (later + (first - later) / steps) / first
    ratios = portfolio.gross * spreads * np.sqrt(variance_ratios) / np.maximum(sampled.mean(axis=-1), 1e-12)
    systematic_share = 1 - float(deviations @ deviations) / later
    exposures = (1 - 1 / steps) * np.clip(systematic_share / _FULL_SYSTEMATIC_SHARE, 0, 1)
    scales = np.clip(ratios, _MIN_SCALE + _MIN_SCALE_INCREASE * exposures, _MAX_SCALE)[:, None]
    scales = scales * np.maximum(losses / np.maximum(sampled[:, -1:], 1e-6), 1) ** (_TAIL_EXPONENT * exposures[:, None])
    diversification = 1 - np.sqrt(first) / max(np.abs(deviations).sum(), 1e-12)
    scales = (scales ** np.clip(diversification / _FULL_DIVERSIFICATION, 0, 1)).astype(np.float32)[:, None]
    returns -= medians
    returns *= scales
    returns += medians
