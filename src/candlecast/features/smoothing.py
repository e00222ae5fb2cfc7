"""Causal averages and shifts. Except in `permute_rows`, output i depends only on the inputs up to i."""

from functools import lru_cache

import numpy as np
from scipy.linalg.blas import dtbsv

from candlecast.arrays import Floats

_MAX_CACHED_LENGTH = 10_000


def compute_decayed_sum(values: Floats, decay: float) -> Floats:
    """Return `total[i] = values[i] + decay * total[i - 1]`.

    It uses a banded solve, because importing `scipy.signal` takes 0.5 s. The transposed form is the faster one.
    """
    totals: Floats = dtbsv(1, np.full((2, len(values)), -decay, order="F"), values, trans=1, diag=True)
    return totals


def compute_ewma(values: Floats, halflife: float) -> Floats:
    """Return the exponentially weighted mean along axis 0. It skips NaN, and is NaN before the first finite value."""
    if values.ndim > 1:
        return np.stack([compute_ewma(column, halflife) for column in values.T], axis=1)
    is_finite, decay = np.isfinite(values), 0.5 ** (1 / halflife)
    total, first_finite = compute_decayed_sum(np.where(is_finite, values, 0.0), decay), int(is_finite.argmax())
    if len(values) - first_finite <= _MAX_CACHED_LENGTH and is_finite[first_finite:].all():
        total[first_finite:] /= _compute_total_weights(decay)[: len(values) - first_finite]
        total[:first_finite] = np.nan
        return total
    weight = compute_decayed_sum(is_finite.astype(float), decay)
    mean: Floats = np.divide(total, weight, out=np.full(len(values), np.nan), where=weight > 1e-200)
    return mean


@lru_cache(64)
def _compute_total_weights(decay: float) -> Floats:
    """Return the EWMA denominators of a series without NaN, which is the common case."""
    return compute_decayed_sum(np.ones(_MAX_CACHED_LENGTH), decay)


def compute_expanding_mean(values: Floats, prior: float = 0.0, prior_weight: float = 0.0) -> Floats:
    """Return the expanding mean along axis 0, skipping NaN, with `prior_weight` pseudo-observations of `prior`.

    The mean is `prior` before the first finite value.
    """
    count = np.cumsum(np.isfinite(values), axis=0) + prior_weight
    total = np.nancumsum(values, axis=0) + prior * prior_weight
    mean: Floats = np.divide(total, count, out=np.full(total.shape, prior, float), where=count > 0)
    return mean


def estimate_riskmetrics_volatility(returns: Floats) -> Floats:
    """Return the standard deviation of each bar's next return, with RiskMetrics' decay of 0.94. NaN is skipped."""
    return np.sqrt(fill_non_finite(compute_ewma(returns**2, np.log(0.5) / np.log(0.94))))


def shift_rows(values: Floats, lag: int = 1) -> Floats:
    """Return `values` shifted forward by `lag` rows, padded with NaN."""
    shifted = np.full(values.shape, np.nan)
    shifted[lag:] = values[: max(len(values) - lag, 0)]
    return shifted


def fill_non_finite(values: Floats, fill_value: Floats | float = 0.0) -> Floats:
    """Return `values` with NaN and infinities replaced by `fill_value`."""
    return np.where(np.isfinite(values), values, fill_value)


def compute_z_score(values: Floats, halflife: float = 250) -> Floats:
    """Return the deviation from the EWMA over the mean absolute deviation, clipped to [-5, 5] and halved."""
    distance = values - compute_ewma(values, halflife)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.clip(fill_non_finite(distance / compute_ewma(np.abs(distance), halflife)), -5, 5) / 2


def permute_rows(values: Floats) -> Floats:
    """Return `values` permuted along axis 0 with a fixed seed."""
    return values[np.random.default_rng(0).permutation(len(values))]
