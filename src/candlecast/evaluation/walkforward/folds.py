"""Walk-forward folds. A fold is one fit timestamp, common to all symbols, and the cutoffs that use that fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from candlecast.arrays import Ints
from candlecast.data.prices import Bars
from candlecast.models.protocol import MIN_BAR_COUNT, Cutoffs
from candlecast.models.tracks import compute_bar_labels
from candlecast.specs.run import RunSpec

_TEST_FRACTION = 0.2
_MIN_OUTCOMES = 25  # non-overlapping; slightly above the minimum for a verdict
_MIN_FORECASTS = 1000  # cutoffs x steps; the sample size that detects a strong one-bar signal
_MAX_TEST_YEARS, _MAX_TEST_BARS = 5, 20_000
_EXTENDED_FRACTION, _MIN_TRAINING_BARS = 0.8, 500
_MAX_EXTENDED_BARS, _MAX_EXTENDED_FORECASTS = 2500, 250_000  # per symbol; cutoffs x steps over all symbols
_MAX_FOLDS, _MIN_FOLD_CUTOFFS = 4, 250


@dataclass(frozen=True, eq=False)
class Fold:
    """The cutoffs, by symbol, that are forecast from one fit."""

    timestamp: int
    """UTC nanoseconds. The fit uses the bars that have ended by this time, and no cutoff precedes it."""
    cutoffs: Cutoffs


def find_test_start_row(bars: Bars, settings: RunSpec, symbol_count: int | None = None) -> int:
    """Return the row of `bars` that holds the first tested outcome.

    Args:
        bars: One symbol's bars.
        settings: `test_start` takes precedence over `test_size`. Without either, a default size applies.
        symbol_count: The number of symbols in the run. If provided, the default size is extended within a budget.
    """
    if settings.test_start:
        start = pd.Timestamp(settings.test_start)
        if start.tz and bars.times.tz:
            return int(bars.times.searchsorted(start))
        return int(np.count_nonzero(bars.times.tz_localize(None) < start.tz_localize(None)))
    if size := settings.test_size:
        return len(bars) - int(size if size >= 1 else size * len(bars) + 1e-9)
    default_size = min(_TEST_FRACTION * len(bars), _MAX_TEST_YEARS * bars.calendar.bars_per_year, _MAX_TEST_BARS)
    min_size = max(_MIN_OUTCOMES * settings.horizon, _MIN_FORECASTS / settings.horizon)
    extended_size = (
        min(
            _EXTENDED_FRACTION * len(bars),
            len(bars) - _MIN_TRAINING_BARS,
            _MAX_EXTENDED_BARS,
            _MAX_EXTENDED_FORECASTS / settings.horizon / symbol_count,
        )
        if symbol_count
        else 0
    )
    return len(bars) - int(max(min(max(default_size, min_size), len(bars) / 2), extended_size))


def build_folds(symbols: Sequence[Bars], settings: RunSpec, symbol_count: int | None = None) -> list[Fold]:
    """Return the backtest folds of `symbols`, which are fitted together, in time order.

    `symbol_count` is the number of symbols in the entire run, and defaults to `len(symbols)`.
    """
    start_rows = (
        max(find_test_start_row(bars, settings, symbol_count or len(symbols)), MIN_BAR_COUNT) for bars in symbols
    )
    tested = [(bars, np.arange(start - 1, len(bars) - 1)) for bars, start in zip(symbols, start_rows, strict=True)]
    tested = [(bars, rows) for bars, rows in tested if len(rows)]
    if not tested:
        return []
    timestamps = _compute_fit_timestamps(tested, settings.refit_every)
    folds: list[dict[str, Ints]] = [{} for _ in timestamps]
    for bars, rows in tested:
        fold_indices = timestamps.searchsorted(bars.ends[rows], side="right") - 1
        for index in np.unique(fold_indices):
            if bars.ends[MIN_BAR_COUNT - 1] <= timestamps[index]:  # a newly listed symbol joins at a later fold
                folds[index][bars.symbol] = rows[fold_indices == index]
    return [Fold(int(timestamp), cutoffs) for timestamp, cutoffs in zip(timestamps, folds, strict=True) if cutoffs]


def build_live_fold(symbols: Sequence[Bars]) -> Fold:
    """Return the fold of the live forecast, whose only cutoff is each symbol's last bar."""
    timestamp = max(int(bars.ends[-1]) for bars in symbols)
    return Fold(timestamp, {bars.symbol: np.array([len(bars) - 1]) for bars in symbols})


def _compute_fit_timestamps(tested: Sequence[tuple[Bars, Ints]], refit_every: int | None) -> Ints:
    """Return every `refit_every`-th cutoff time over all symbols, taken at the earliest market close."""
    labels = np.concatenate([compute_bar_labels(bars)[rows] for bars, rows in tested])
    ends = pd.Series(np.concatenate([bars.ends[rows] for bars, rows in tested])).groupby(labels).min().to_numpy()
    fold_count = min(max(round(len(ends) / _MIN_FOLD_CUTOFFS), 1), _MAX_FOLDS)  # rounding avoids a short last fold
    stride = (
        max(_MIN_FOLD_CUTOFFS, math.ceil(len(ends) / fold_count)) if refit_every is None else refit_every or len(ends)
    )
    return np.unique(np.minimum.accumulate(ends[::-1])[::-1][::stride])
