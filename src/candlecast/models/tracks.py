"""Tracks: the forecasts of one model for one symbol, from which scores, trades, tables and charts are computed."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from candlecast.arrays import Floats, Ints
from candlecast.data.calendars import Calendar
from candlecast.data.prices import Bars
from candlecast.data.timestamps import DAY, MONTH, to_nanoseconds
from candlecast.features.caching import cache_per_symbol
from candlecast.features.returns import compute_outcomes
from candlecast.models.distribution import MEDIAN_INDEX

_FIRST_MONDAY = 4 * DAY  # since the Unix epoch


@dataclass(frozen=True, eq=False)
class Track:
    """The forecasts of one model for one symbol, at ascending cutoffs."""

    model: str
    bars: Bars
    column: str
    cutoffs: Ints
    """Ascending row indices into `bars`."""
    quantiles: Floats | None
    """(cutoff, step, level): log returns from the cutoff's close, at `distribution.LEVELS`. None for a classifier."""
    p_up: Floats
    """(cutoff, step)"""
    p_flat: Floats | None = None
    """(cutoff, step): the probability of an unchanged price, if the model estimates it."""

    @property
    def symbol(self) -> str:
        return self.bars.symbol

    @property
    def horizon(self) -> int:
        return int(self.p_up.shape[1])

    @property
    def last(self) -> Floats:
        """The traded close at each cutoff, to which the forecasts are relative. Shape (cutoff,)."""
        return self.bars.close[self.cutoffs]

    @property
    def medians(self) -> Floats | None:
        return None if self.quantiles is None else self.quantiles[..., MEDIAN_INDEX]

    def compute_outcomes(self) -> Floats:
        """Return the observed log returns, of shape (cutoff, step); NaN where not yet observed."""
        return compute_outcomes(self.bars, self.column, self.cutoffs, self.horizon)

    def compute_scored_outcomes(self) -> Floats:
        """Return `compute_outcomes()`, with NaN at cutoffs whose bar has no trades and therefore a stale close.

        The array is read-only, because the tracks of all models share the latest result for the same `bars`.
        """
        key = self.column, self.horizon, self.cutoffs.tobytes()
        outcomes: Floats
        cached_key, outcomes = self.bars.cache.get("scored_outcomes", (None, None))
        if cached_key != key:
            outcomes = self.compute_outcomes()
            outcomes[self.bars.idle_mask[self.cutoffs]] = np.nan
            outcomes.flags.writeable = False
            self.bars.cache["scored_outcomes"] = key, outcomes
        return outcomes

    @property
    def p_up_given_move(self) -> Floats:
        """The probability of a rise, conditional on a price change. Shape (cutoff, step).

        Direction is scored and traded on this value, so that predicting an unchanged price does not count as skill.
        """
        return self.p_up if self.p_flat is None else np.minimum(self.p_up / np.maximum(1 - self.p_flat, 1e-6), 1)


def merge_tracks(segments: Iterable[Track]) -> list[Track]:
    """Concatenate the per-fold `segments` into one track per model and symbol."""
    groups = defaultdict(list)
    for segment in segments:
        groups[segment.model, segment.symbol].append(segment)
    return [_concatenate_tracks(sorted(group, key=lambda segment: segment.cutoffs[0])) for group in groups.values()]


def _concatenate_tracks(segments: list[Track]) -> Track:
    first, quantiles = segments[0], [segment.quantiles for segment in segments if segment.quantiles is not None]
    return Track(
        first.model,
        first.bars,
        first.column,
        np.concatenate([segment.cutoffs for segment in segments]),
        np.concatenate(quantiles) if quantiles else None,
        np.concatenate([segment.p_up for segment in segments]),
        np.concatenate(
            [np.zeros_like(segment.p_up) if segment.p_flat is None else segment.p_flat for segment in segments]
        ),
    )


@cache_per_symbol
def compute_bar_labels(bars: Bars) -> Ints:
    """Return the period label of each of `bars`, as defined by `compute_period_labels`. Callers share the array."""
    return compute_period_labels(bars.calendar, bars.times)


def compute_period_labels(calendar: Calendar, times: pd.DatetimeIndex) -> Ints:
    """Return strictly increasing labels that are equal for different symbols' bars of the same period.

    A label is in nanoseconds. It is the end of the intraday interval in which the bar closes, or else the start of the
    date, week or month in which it closes.
    """
    if calendar.is_intraday:
        return (_make_increasing((calendar.compute_ends(times) - 1) // calendar.size) + 1) * calendar.size
    dates = calendar.compute_closing_dates(times)
    if calendar.size < MONTH:
        return (
            _make_increasing((to_nanoseconds(dates) - _FIRST_MONDAY) // calendar.size) * calendar.size + _FIRST_MONDAY
        )
    months = _make_increasing(dates.to_numpy().astype("M8[M]").astype(np.int64))
    return months.astype("M8[M]").astype("M8[ns]").astype(np.int64)


def _make_increasing(periods: Ints) -> Ints:
    """Advance repeated period numbers: a session's short last bar can close in the same period as its predecessor."""
    rows = np.arange(len(periods))
    increasing: Ints = np.maximum.accumulate(periods - rows) + rows
    return increasing
