"""Correlation of symbols' volatility-standardized returns, aligned by date."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from candlecast.arrays import Floats
from candlecast.data.prices import Bars
from candlecast.features.returns import estimate_typical_move, log_returns
from candlecast.features.smoothing import fill_non_finite, shift_rows
from candlecast.models.tracks import compute_bar_labels

_HALFLIFE, _WINDOW = 250, 1250  # dates
_MIN_LEAD_T_STATISTIC = 2.5
_MAX_STANDARDIZED_RETURN = 5  # in typical moves, to limit the influence of one jump
_WARM_UP_BARS = 10  # before the first volatility estimate
_PRIOR_DATE_COUNT = 10  # at zero correlation: a shrinkage of 3% with a full window


class Correlations(NamedTuple):
    """The (symbol, symbol) correlations of future shocks. They differ where one market closes before another."""

    first: Floats
    """For the first date: the correlation of same-date returns."""
    later: Floats
    """For each later date: `first`, plus the correlation with the previous date's returns."""

    def aggregate(self, step: int) -> Floats:
        """Return the correlation of returns that are summed over `step` dates."""
        return self.later + (self.first - self.later) / step


class CorrelationEstimator:
    """Estimates exponentially weighted correlations between `symbols` at any cutoffs."""

    def __init__(self, symbols: Sequence[Bars]) -> None:
        self._labels = [compute_bar_labels(bars) for bars in symbols]
        self._returns = [_standardize_returns(bars) for bars in symbols]

    def estimate_correlations(self, cutoffs: Sequence[int]) -> Correlations:
        """Return the correlations of shocks, from each symbol's bars up to its cutoff."""
        returns, traded = self._align_windows(cutoffs)
        weights = 0.5 ** (np.arange(returns.shape[1])[::-1] / _HALFLIFE)
        overlap = (traded * weights) @ traded.T
        returns -= traded * ((returns @ weights) / (overlap.diagonal() + 1e-12))[:, None]
        weighted = returns * weights
        # Normalized on each pair's common dates, so that weekends and late listings do not bias it towards zero.
        squares = (weighted * returns) @ traded.T
        normalizer = 1 / (np.sqrt(squares * squares.T) + 1e-12)
        same_date = np.clip(weighted @ returns.T * normalizer, -1, 1)
        lagged = weighted[:, 1:] @ returns[:, :-1].T * normalizer
        # A lead is one-directional, unlike a market-wide reversal. It is shrunk to zero unless it is significant.
        lead = np.abs(lagged - lagged.T) + 1e-12
        effective_count = 2 * overlap / (2 - overlap * np.log(2) / _HALFLIFE) + 1
        squared_threshold = _MIN_LEAD_T_STATISTIC**2 * 2 * (1 - same_date**2) / effective_count
        lead *= np.maximum(1 - (squared_threshold / lead**2) ** 2, 0)
        later = np.clip(same_date + np.clip(lagged + lagged.T, -lead, lead), -1, 1)
        return Correlations(_regularize_correlation(same_date, overlap), _regularize_correlation(later, overlap))

    def _align_windows(self, cutoffs: Sequence[int]) -> tuple[Floats, Floats]:
        """Return the latest returns and an indicator of their presence, each of shape (symbol, date)."""
        windows = [slice(max(_WARM_UP_BARS, cutoff + 1 - _WINDOW), cutoff + 1) for cutoff in cutoffs]
        dates = np.unique(np.concatenate([labels[rows] for labels, rows in zip(self._labels, windows, strict=True)]))
        returns, traded = np.zeros((2, len(cutoffs), len(dates)))
        for symbol, rows in enumerate(windows):
            columns = dates.searchsorted(self._labels[symbol][rows])
            returns[symbol, columns], traded[symbol, columns] = self._returns[symbol][rows], 1
        return returns, traded


def _regularize_correlation(correlation: Floats, overlap: Floats) -> Floats:
    """Shrink in proportion to the sampling error, which vanishes at +/-1, so that close hedges are preserved."""
    shrunk = correlation * (1 - (1 - correlation**2) * _PRIOR_DATE_COUNT / (overlap + _PRIOR_DATE_COUNT))
    np.fill_diagonal(shrunk, 1)
    return _make_positive_definite(shrunk)


def _standardize_returns(bars: Bars) -> Floats:
    returns = np.where(bars.breaks, np.nan, log_returns(bars))
    return np.clip(
        fill_non_finite(returns / shift_rows(estimate_typical_move(returns))),
        -_MAX_STANDARDIZED_RETURN,
        _MAX_STANDARDIZED_RETURN,
    )


def _make_positive_definite(correlation: Floats) -> Floats:
    """Clip the eigenvalues, because pairwise estimates can form an indefinite matrix."""
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    repaired = (eigenvectors * np.maximum(eigenvalues, 1e-6)) @ eigenvectors.T
    deviation = np.sqrt(repaired.diagonal())
    scaled: Floats = repaired / np.outer(deviation, deviation)
    return scaled
