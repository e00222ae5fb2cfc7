"""The factors of a ranker: values that summarise each member's history at each bar."""

from itertools import chain, pairwise

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.features.smoothing import fill_non_finite
from candlecast.ranking.moves import MAX_INPUT, Moves, MovingMean, NamedValues
from candlecast.ranking.peers import Peers
lazy from candlecast.ranking import window_statistics

_WINDOWS = (5, 20, 60, 240)  # bars
_NORMAL_MEAN_DEVIATION = 0.8  # in standard deviations


def compute_factors(
    moves: Moves, peers: Peers, optional: NamedValues, symbol_indices: Ints, bar_indices: Ints
) -> tuple[list[str], Floats]:
    """Return the factors' names and values, (example, factor). `window_statistics.NAMES` are the last.

    The others, including `optional`, are standardised across symbols, so they have no trace of the market's own move.
    """
    columns = {
        name: fill_non_finite(moves.standardize_values(values)[symbol_indices, bar_indices])
        for name, values in chain(_iterate_averages(moves, peers), optional)
    }
    factors = np.empty((len(bar_indices), len(columns) + len(window_statistics.NAMES)), np.float32)
    np.stack([*columns.values()], axis=1, out=factors[:, : len(columns)])
    window_statistics.fill_statistics(moves, symbol_indices, bar_indices, statistics := factors[:, len(columns) :])
    _standardize_by_history(statistics, bar_indices)
    return [*columns, *window_statistics.NAMES], factors


def _iterate_averages(moves: Moves, peers: Peers) -> NamedValues:
    series = moves.shapes | {name: moves.standardize_values(moves.shapes[name]) for name in ("return", "gap", "body")}
    for name, values in (series | {"close_location": moves.location}).items():
        compute_mean = MovingMean(values)
        for window in _WINDOWS:
            yield f"{name}_{window}", (means := compute_mean(window))
            if name == "return":
                yield f"peer_return_{window}", peers.compute_means(moves.standardize_values(means))
    compute_variance, compute_volume = MovingMean(moves.excess_returns**2), MovingMean(moves.volume)
    for window in _WINDOWS:
        yield f"volatility_{window}", np.log(compute_variance(window) + 1e-12)
        yield f"volume_trend_{window}", compute_volume(window // 4 + 1) - compute_volume(2 * window)


def _standardize_by_history(values: Floats, bar_indices: Ints) -> None:
    """Standardise each column in place, by its mean and mean absolute deviation over the examples up to each bar."""
    count, total, total_deviation = np.zeros((3, values.shape[1]))
    for start, stop in pairwise([*np.flatnonzero(np.diff(bar_indices, prepend=-1)), len(values)]):
        is_finite = np.isfinite(values[start:stop])
        block = np.where(is_finite, values[start:stop], 0)
        count += is_finite.sum(axis=0)
        total += block.sum(axis=0)
        block = (block - (total / np.maximum(count, 1)).astype(np.float32)) * is_finite
        total_deviation += np.abs(block).sum(axis=0)
        scale = _NORMAL_MEAN_DEVIATION * count / (total_deviation + 1e-9)
        np.clip(block * scale.astype(np.float32), -MAX_INPUT, MAX_INPUT, out=values[start:stop])
