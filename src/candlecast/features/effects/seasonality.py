"""Causal estimates of intraday and weekday periodicity in volatility."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from candlecast.arrays import Flags, Floats, Ints
from candlecast.data.prices import Bars
from candlecast.data.timestamps import DAY, HOUR
from candlecast.features.caching import cache_per_symbol
from candlecast.features.smoothing import compute_ewma, fill_non_finite

MAX_TRADING_PAUSE = 2 * HOUR
"""A longer pause in trading counts as a closure, which ends with a gap."""
_HALFLIFE = 100  # in days for time-of-day factors, and in weeks for weekday factors
_NOISE_STD = 0.7  # standard deviation of one bar's relative volatility


@dataclass(frozen=True, eq=False)
class Seasonality:
    """The periodic volatility factors of one symbol."""

    historical_factors: Floats
    """(bar,): the volatility factor, estimated from earlier bars."""
    _updated_factors: Floats
    _week_ago_rows: Ints
    """(bar,): the row at the same time of an earlier week, or -1."""

    def forecast_factors(self, cutoffs: Ints, horizon: int) -> Floats:
        """Return the factors of future bars, (cutoff, step), from the corresponding bars of an earlier week."""
        start = self._week_ago_rows[cutoffs, None]
        # uint32 makes the modulo faster.
        rows = start + 1 + np.arange(horizon, dtype=np.uint32) % (cutoffs[:, None] - start).astype(np.uint32)
        return np.where(start >= 0, self._updated_factors[rows], 1.0)


@cache_per_symbol
def has_weekend_trading(bars: Bars) -> Flags:
    """Return for each bar whether recent daily bars include both Saturdays and Sundays."""
    weekend = (bars.times.day_of_week > 4) & (bars.calendar.interval_name == "1d")
    return compute_ewma(weekend.astype(float), 100) > 0.24


def estimate_seasonality(bars: Bars, relative_volatility: Floats) -> Seasonality:
    """Estimate the periodic factors. `relative_volatility` is each bar's size over its non-seasonal expectation."""
    interval = bars.calendar.interval.value
    clock = np.maximum.accumulate(bars.calendar.to_local_time(bars.times))
    log_factors = np.zeros((2, len(bars)))
    if interval <= DAY:
        relative_volatility = np.minimum(fill_non_finite(relative_volatility, 1.0), 8)
        if interval < DAY:
            is_opening = np.diff(clock, prepend=clock[0]) > max(interval, MAX_TRADING_PAUSE)
            half_hour = np.where(is_opening, -1, clock % DAY // (HOUR // 2))
            log_factors += _estimate_log_factors(relative_volatility, half_hour, max(1, HOUR / 2 / interval))
        log_factors += _estimate_log_factors(
            relative_volatility / np.exp(log_factors[0]), clock // DAY % 7, DAY / interval
        )
    week_ago_rows = np.full(len(bars), -1)
    for weeks in (2, 1):  # Two weeks is the fallback if the previous week had a holiday.
        rows = clock.searchsorted(clock - weeks * 7 * DAY)
        week_ago_rows = np.where(clock[rows] == clock - weeks * 7 * DAY, rows, week_ago_rows)
    return Seasonality(np.exp(log_factors[0]), np.exp(log_factors[1]), week_ago_rows)


def _estimate_log_factors(relative_volatility: Floats, slots: Ints, bars_per_slot: float) -> Floats:
    """Return the log factor of each bar's slot before and after observing the bar, with shape (2, bar)."""
    halflife = _HALFLIFE * bars_per_slot
    overall_mean = np.maximum(compute_ewma(relative_volatility, 6 * halflife), 1e-3)
    log_factors = np.zeros((2, len(slots)))
    for slot in pd.unique(slots):
        rows = np.flatnonzero(slots == slot)
        log_ratio = np.log(np.maximum(compute_ewma(relative_volatility[rows], halflife) / overall_mean[rows], 0.1))
        # Adjacent bars have correlated volatility, so the effective sample size is below the bar count.
        effective_count = np.minimum(np.arange(1, len(rows) + 1), 2.9 * halflife) / np.sqrt(bars_per_slot)
        evidence = log_ratio**2 * effective_count / _NOISE_STD**2
        log_factors[1, rows] = log_ratio * evidence / (evidence + 4) * effective_count / (effective_count + 3)
        log_factors[0, rows[1:]] = log_factors[1, rows[:-1]]
    return log_factors
