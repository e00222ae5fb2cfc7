"""Portfolio risk from joint samples of the risk factors' forecasts. `tracks` are in the order of the factors."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.models.tracks import Track
from candlecast.paths.sampler import Sampler
from candlecast.portfolio.risk import calibration, measures
from candlecast.portfolio.valuation import Portfolio

_BACKTEST_PATH_COUNT, _LIVE_PATH_COUNT, _MAX_LIVE_VALUE_COUNT = 2048, 40_000, 20_000_000
_MAX_FULL_SAMPLE_FACTORS = 100  # with more, the backtest draws half the paths
# Consecutive cutoffs share the copula's ranks. With more factors, ranks cost more and one factor's event matters less.
_FACTORS_PER_SHARED_CUTOFF, _MAX_SHARED_CUTOFFS = 4, 50


def find_covered_cutoffs(portfolio: Portfolio, tracks: Sequence[Track]) -> Ints:
    """Return the portfolio's bars, except the last, at which every factor has a forecast."""
    has_forecast = [np.isin(rows, track.cutoffs) for track, rows in zip(tracks, portfolio.rows.T, strict=True)]
    return np.flatnonzero(np.all(has_forecast, axis=0)[:-1])


def estimate_backtest_risk(
    portfolio: Portfolio, tracks: Sequence[Track], cutoffs: Ints, steps: Ints, seed: int, spreads: Floats | None
) -> Floats:
    """Return VaR and ES, of shape (cutoff, step, level, 2). `spreads`, (cutoff, step), are the calibration targets."""
    risk = np.empty((len(cutoffs), len(steps), len(measures.LEVELS), 2))
    if not len(cutoffs):
        return risk
    track_rows = np.stack(
        [track.cutoffs.searchsorted(rows[cutoffs]) for track, rows in zip(tracks, portfolio.rows.T, strict=True)],
        axis=1,
    ).tolist()
    factor_steps = np.stack([portfolio.count_factor_steps(cutoffs, step) for step in steps], axis=1)
    sampler = Sampler(tracks, _BACKTEST_PATH_COUNT // (2 if len(tracks) > _MAX_FULL_SAMPLE_FACTORS else 1), seed)
    block_size = min(math.ceil(len(tracks) / _FACTORS_PER_SHARED_CUTOFF), _MAX_SHARED_CUTOFFS)
    for block, group in groupby(range(len(cutoffs)), lambda index: int(cutoffs[index]) // block_size):
        indices = list(group)
        correlations = sampler.estimate_correlations(track_rows[indices[0]])
        ranks: dict[bytes, list[Ints]] = {}
        for index in indices:
            rows, cutoff_steps = track_rows[index], factor_steps[index]
            if (key := cutoff_steps.tobytes()) not in ranks:
                ranks[key] = list(sampler.sample_ranks(rows, cutoff_steps, correlations, seed + block))
            quantiles = sampler.select_quantiles(rows, cutoff_steps)
            returns = sampler.map_ranks(quantiles, ranks[key])
            if spreads is not None:
                calibration.rescale_returns(portfolio, returns, quantiles, correlations, steps, spreads[index])
            risk[index] = measures.estimate_sample_risk(portfolio.compute_path_losses(returns))
    return risk


def sample_live_returns(
    portfolio: Portfolio, tracks: Sequence[Track], horizon: int, seed: int, spreads: Floats | None
) -> Floats:
    """Sample the factors' log returns from the last bar, of shape (step, factor, path). `spreads` has shape (step,)."""
    last, steps, rows = np.array([len(portfolio) - 1]), np.arange(1, horizon + 1), [0] * len(tracks)
    factor_steps = np.concatenate([portfolio.count_factor_steps(last, step) for step in steps.tolist()])
    path_count = np.clip(
        _MAX_LIVE_VALUE_COUNT / (tracks[0].horizon * len(tracks)), _BACKTEST_PATH_COUNT, _LIVE_PATH_COUNT
    )
    sampler = Sampler(tracks, int(path_count), seed)
    returns = sampler.sample_returns(rows, factor_steps)
    if spreads is not None:
        quantiles = sampler.select_quantiles(rows, factor_steps)
        calibration.rescale_returns(portfolio, returns, quantiles, sampler.estimate_correlations(rows), steps, spreads)
    return returns


def compute_contributions(losses: Floats, portfolio_losses: Floats, level: float) -> Floats:
    """Return the mean of `losses`, (part, path), on the worst `level` of paths: the Euler allocation of the ES."""
    path_count = len(portfolio_losses)
    weights = np.clip(level * path_count - np.arange(math.ceil(level * path_count)), 0, 1)
    contributions: Floats = losses[:, np.argsort(-portfolio_losses)[: len(weights)]] @ (weights / weights.sum())
    return contributions
