"""Statistics across symbols, for each bar. NaN marks a missing value.

Sums add one symbol's row at a time, so a symbol that is not yet listed changes no bit of any result.
"""

import math

import numpy as np
import pandas as pd

from candlecast.arrays import Flags, Floats


def compute_mean(values: Floats, mask: Flags | bool = True) -> Floats:
    """Return the mean of the finite `values` within `mask`, with shape (bar,). It is NaN if there are none."""
    is_valid = np.isfinite(values) & mask
    with np.errstate(invalid="ignore"):
        mean: Floats = np.where(is_valid, values, 0).sum(axis=0) / is_valid.sum(axis=0, dtype=values.dtype)
    return mean


def standardize_values(values: Floats, mask: Flags | bool = True) -> Floats:
    """Return z-scores by the mean and standard deviation within `mask`. Equal values get a z-score near 0."""
    centered = values - (mean := compute_mean(values, mask))
    z_scores: Floats = centered / (np.sqrt(compute_mean(centered**2, mask)) + 1e-4 * np.abs(mean) + 1e-12)
    return z_scores


def compute_percentiles(values: Floats) -> Floats:
    """Return each value's percentile in (0, 1). Ties share their mean percentile."""
    ranks = pd.DataFrame(values.T).rank(axis=1).to_numpy().T
    percentiles: Floats = (ranks - 0.5) / np.maximum(np.isfinite(ranks).sum(axis=0), 1)
    return percentiles


def compute_ranks(scores: Floats) -> Floats:
    """Return 1 for the highest score, 2 for the next, and so on. Ties are broken by the order of the symbols."""
    return pd.DataFrame(scores.T).rank(axis=1, method="first", ascending=False).to_numpy().T


def compute_correlation(first: Floats, second: Floats) -> Floats:
    """Return the Pearson correlation over the symbols that have both values, with shape (bar,)."""
    is_valid = np.isfinite(first) & np.isfinite(second)
    first, second = (values - compute_mean(values, is_valid) for values in (first, second))
    scale = np.sqrt(compute_mean(first**2, is_valid) * compute_mean(second**2, is_valid))
    correlation: Floats = compute_mean(first * second) / np.where(scale > 0, scale, math.inf)
    return correlation
