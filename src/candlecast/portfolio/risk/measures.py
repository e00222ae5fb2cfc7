"""Value at risk (VaR) and expected shortfall (ES), from a sample of losses or from a forecast's quantiles."""

import numpy as np

from candlecast.arrays import Floats
from candlecast.models.distribution import interpolate_quantiles

LEVELS = np.array([0.01, 0.025, 0.05])
VAR, ES = 0, 1
"""Indices on the last axis of a risk array, whose shape is (..., level, 2)."""
_TAIL_POINT_COUNT = 200


def estimate_sample_risk(losses: Floats) -> Floats:
    """Estimate VaR and ES, of shape (..., level, 2), from `losses` of shape (..., draw).

    A new draw exceeds the k-th largest of n with probability k / (n + 1), which determines the rank of the VaR.
    """
    count = losses.shape[-1]
    largest = np.sort(losses, axis=-1)[..., ::-1][..., : int(LEVELS.max() * (count + 1)) + 2]
    rank = np.maximum(LEVELS * (count + 1) - 1, 0)
    lower = rank.astype(int)
    var = largest[..., lower] + (rank - lower) * (largest[..., np.minimum(lower + 1, count - 1)] - largest[..., lower])
    weights = np.clip(LEVELS * count - np.arange(largest.shape[-1])[:, None], 0, 1)
    return np.stack([var, np.maximum(largest @ (weights / weights.sum(axis=0)), var)], axis=-1)


def compute_quantile_risk(quantiles: Floats) -> Floats:
    """Compute VaR and ES, of shape (..., level, 2), from log-return `quantiles` of shape (..., quantile level)."""
    midpoints = (np.arange(_TAIL_POINT_COUNT) + 0.5) / _TAIL_POINT_COUNT
    var = -np.expm1(interpolate_quantiles(quantiles, LEVELS.tolist()))
    es = [-np.expm1(interpolate_quantiles(quantiles, (level * midpoints).tolist())).mean(axis=-1) for level in LEVELS]
    return np.stack([var, np.stack(es, axis=-1)], axis=-1)
