"""Forecasts the next ex-dividend date from a symbol's past schedule, and the price drop that it causes.

Each of several date rules predicts the next date. A rule's weight grows with its recent exact matches for the symbol.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from candlecast.arrays import Flags, Floats, Ints
from candlecast.data.events import DIVIDEND, find_reaction_days
from candlecast.data.prices import Bars
from candlecast.data.schema.names import match_heading
from candlecast.data.timestamps import DAY, to_nanoseconds
from candlecast.features.caching import cache_per_symbol
from candlecast.features.effects.calendar import LOOKAHEAD_DAYS
from candlecast.features.returns import compute_clipped_returns, compute_dividend_yield, get_typical_moves
from candlecast.features.smoothing import compute_decayed_sum, compute_ewma, shift_rows

_MIN_YIELD = 2e-4
_NOISE_MULTIPLE = 8  # of the mean negative step; exceeds the largest step that rounding an adjusted close can cause
_MIN_T_STATISTIC = 3.5  # of the mean drop on stated dates, without an adjusted close
_QUARTER, _YEAR, _MAX_INTERVAL = 63, 252, 330  # sessions
_DAYS_PER_SESSION, _DAYS_PER_MONTH = 365.25 / _YEAR, 365.25 / 12
_MATCH_DECAY, _MATCH_POWER, _PRIOR_MATCH_COUNT = 0.9, 2, 0.5
# The error of a rule that misses is a mixture of Laplace distributions, as {scale in sessions: probability}.
_MISS_SCALES = {1: 0.6, 5: 0.33}  # the remainder is the probability that no dividend is paid
_MISS_RATE_FACTOR = 0.4  # of the best rule's miss rate, because another rule often matches instead


class DividendForecast(NamedTuple):
    """The log price drop from dividends up to each step. Each array broadcasts to (cutoff, step)."""

    expected: Floats
    """The expected total drop."""
    next_amount: Floats
    """(cutoff, 1): the drop on the next ex-dividend date."""
    next_probability: Floats
    """The probability that the next ex-dividend date is at or before the step."""


@dataclass(frozen=True, eq=False)
class _Schedule:
    """The forecast made at each past dividend. Dates are indices into the calendar's sessions."""

    bar_sessions: Ints
    """(bar,)"""
    given_sessions: Ints
    """The dates in `Bars.events`, followed by a sentinel beyond any horizon."""
    rows: Ints
    """(dividend,): the bar of each past ex-dividend date."""
    intervals: Floats
    """(dividend,): the recent median number of sessions between dividends."""
    next_amounts: Floats
    usual_amounts: Floats
    cdf: Floats
    """(dividend, sessions since it): the probability that the next dividend has occurred."""

    def truncate_to(self, _bar_count: int) -> Self:
        """Return `self`, because `forecast` reads only the entries up to each cutoff."""
        return self

    def forecast(self, cutoffs: Ints, steps: Ints) -> DividendForecast:
        """Forecast the next dividend by date, and later ones at the usual interval after it."""
        last = self.rows.searchsorted(cutoffs, side="right")[:, None] - 1
        has_history, last = last >= 0, np.maximum(last, 0)
        now, interval = self.bar_sessions[cutoffs, None], self.intervals[last]
        elapsed = np.maximum(now - self.bar_sessions[self.rows[last]], 0)
        cdf = self.cdf[last, np.minimum(elapsed + np.r_[0, steps, _MAX_INTERVAL], _MAX_INTERVAL)]
        conditional = (cdf[:, 1:] - cdf[:, :1]) / (1 - cdf[:, :1])
        due_step = np.maximum((self.cdf < 0.5).sum(axis=1)[last] - elapsed, 0)
        given_step = self.given_sessions[self.given_sessions.searchsorted(now, side="right")] - now
        is_given = given_step <= due_step + interval / 2
        probability = np.where(is_given, steps >= given_step, conditional[:, :-1]) * has_history
        later_counts = np.maximum(np.floor((steps - np.where(is_given, given_step, due_step)) / interval), 0)
        continuation = np.where(is_given, 1, conditional[:, -1:]) * has_history
        later = continuation * later_counts * self.usual_amounts[last]
        return DividendForecast(probability * self.next_amounts[last] + later, self.next_amounts[last], probability)


def forecast_dividends(bars: Bars, cutoffs: Ints, horizon: int, *, by_date: bool) -> DividendForecast:
    """Forecast the price drop from dividends.

    Args:
        bars: One symbol's bars.
        cutoffs: The rows to forecast from.
        horizon: The number of steps.
        by_date: Whether to forecast ex-dividend dates. If false, or if the bars are not daily, the trailing year's
            yield is spread evenly.
    """
    steps, zeros = np.arange(1, horizon + 1), np.zeros((1, 1))
    if not by_date or bars.calendar.size != DAY:
        return DividendForecast(compute_dividend_yield(bars)[cutoffs, None] * steps, zeros, zeros)
    schedule = _estimate_schedule(bars)
    return schedule.forecast(cutoffs, steps) if schedule else DividendForecast(zeros, zeros, zeros)


@cache_per_symbol
def _estimate_schedule(bars: Bars) -> _Schedule | None:
    days, given_days = to_nanoseconds(bars.times) // DAY, find_reaction_days(bars).get(DIVIDEND, np.empty(0, int))
    rows, amounts = (
        _find_stated_dividends(bars, np.isin(days, given_days))
        if bars.dividends is None
        else _find_adjustments(bars.dividends)
    )
    if not amounts.any():
        return None
    span = np.arange(days[0], days[-1] + LOOKAHEAD_DAYS)
    sessions = span[bars.calendar.is_session(span)]
    bar_sessions = sessions.searchsorted(days, side="right") - 1
    dates, ex_sessions = days[rows], bar_sessions[rows]
    gaps = np.diff(ex_sessions)
    intervals = np.clip(np.r_[max(ex_sessions[0], _QUARTER), _compute_recent_medians(gaps)], 1, _YEAR)
    # The dividend that the next one repeats after a year. A short or irregular history may have none.
    year_ago = np.minimum(dates.searchsorted(dates + intervals * _DAYS_PER_SESSION / 2 - 365), np.arange(len(rows)))
    has_year_ago = dates[year_ago] + 365 - dates < 1.6 * intervals * _DAYS_PER_SESSION
    offsets = _predict_sessions(sessions, dates, intervals, year_ago, has_year_ago) - ex_sessions
    usual_amounts = _compute_recent_medians(amounts)
    # The cap excludes a special dividend of a year ago, and follows a cut.
    repeated_amounts = np.minimum(amounts[year_ago], np.fmax(amounts, shift_rows(amounts)))
    return _Schedule(
        bar_sessions,
        np.append(sessions.searchsorted(given_days), 2 * len(sessions)),
        rows,
        intervals,
        np.where(has_year_ago & (amounts[year_ago] > 0), repeated_amounts, usual_amounts),
        usual_amounts,
        _combine_rules(offsets, gaps),
    )


def _find_adjustments(dividend_factor: Floats) -> tuple[Ints, Floats]:
    """Return the rows and log yields of the steps in `dividend_factor` that exceed its rounding noise."""
    steps = np.diff(np.log(dividend_factor), prepend=np.log(dividend_factor[0]))
    rows = np.flatnonzero(steps > _MIN_YIELD + _NOISE_MULTIPLE * compute_ewma(np.maximum(-steps, 0), 60))
    return rows, steps[rows]


def _find_stated_dividends(bars: Bars, is_given: Flags) -> tuple[Ints, Floats]:
    """Return the rows of given dates and of a dividend column, and the mean drop on them so far.

    The drop is zero unless it is significant, because the close may already be adjusted.
    """
    columns = [
        values > 0 for name, values in bars.extras.items() if (role := match_heading(name)) and role.field == "dividend"
    ]
    rows = np.flatnonzero(np.any([is_given, *columns], axis=0)[1:]) + 1
    total_drops = -np.cumsum(compute_clipped_returns(bars)[rows])
    standard_errors = np.sqrt(np.cumsum(np.pi / 2 * get_typical_moves(bars)[rows - 1] ** 2))
    return rows, np.where(
        total_drops > _MIN_T_STATISTIC * standard_errors, total_drops / np.arange(1, len(rows) + 1), 0
    )


def _compute_recent_medians(values: Floats | Ints) -> Floats:
    """Return the median of each value and the three before it. The first value pads the start."""
    if not len(values):
        return np.empty(0)
    medians: Floats = np.median(sliding_window_view(np.pad(values, (3, 0), mode="edge"), 4), axis=1)
    return medians


def _predict_sessions(sessions: Ints, dates: Ints, intervals: Floats, year_ago: Ints, has_year_ago: Flags) -> Ints:
    """Return each rule's prediction of the session after each of `dates`, with shape (rule, dividend)."""
    interval_days = intervals * _DAYS_PER_SESSION
    same_weekday = dates + 7 * np.round(interval_days / 7)
    interval_months = np.round(interval_days / _DAYS_PER_MONTH).astype(int)
    same_day_of_month = _add_months(dates, interval_months)
    anniversary = np.where(has_year_ago, _add_months(dates[year_ago], 12), same_day_of_month)
    weeks_later = np.where(has_year_ago, dates[year_ago] + 364, same_weekday)
    # A rule such as "the second Tuesday" moves by 53 weeks when 52 weeks would end in an earlier week of the month.
    day_of_month = dates[year_ago] - _get_month_starts(dates[year_ago])
    same_week_of_month = weeks_later + 7 * (has_year_ago & (day_of_month % 7 < anniversary - weeks_later))
    on_or_after = sessions.searchsorted([weeks_later, same_week_of_month, same_weekday, anniversary, same_day_of_month])
    on_or_before = sessions.searchsorted([anniversary, same_day_of_month], side="right") - 1
    # The same count of sessions from the nearest turn of the month, and from the last dividend.
    turns = [sessions.searchsorted(_get_month_starts(dates + 15, months)) for months in (0, interval_months)]
    by_session_count = sessions.searchsorted(dates) + np.array([turns[1] - turns[0], intervals], int)
    return np.vstack([on_or_after, on_or_before, by_session_count])


def _add_months(days: Ints, month_counts: Ints | int) -> Ints:
    return days + _get_month_starts(days, month_counts) - _get_month_starts(days)


def _get_month_starts(days: Ints, months_later: Ints | int = 0) -> Ints:
    starts: Ints = (
        (days.astype("M8[D]").astype("M8[M]") + np.asarray(months_later, "m8[M]")).astype("M8[D]").astype(int)
    )
    return starts


def _combine_rules(offsets: Ints, gaps: Ints) -> Floats:
    """Return `_Schedule.cdf` from the predicted `offsets` (rule, dividend) and the observed `gaps`, in sessions."""
    is_match = np.vstack([offsets[:, :-1] == gaps, np.ones(len(gaps))])
    *match_counts, counts = (compute_decayed_sum(np.r_[0.0, row], _MATCH_DECAY) for row in is_match)
    match_rates = (np.array(match_counts) + _PRIOR_MATCH_COUNT) / (counts + 2 * _PRIOR_MATCH_COUNT)
    weights = match_rates**_MATCH_POWER / (match_rates**_MATCH_POWER).sum(axis=0)
    errors = np.arange(-_MAX_INTERVAL, _MAX_INTERVAL + 1)
    miss_cdf = sum(
        probability * (1 + np.sign(errors + 0.5) * -np.expm1(-np.abs(errors + 0.5) / scale)) / 2
        for scale, probability in _MISS_SCALES.items()
    )
    # Row `i` of a sliding window is the CDF of a rule whose offset is `_MAX_INTERVAL - i`.
    match, miss = (
        np.einsum(
            "rd,rds->ds",
            weights,
            sliding_window_view(cdf, _MAX_INTERVAL + 1)[_MAX_INTERVAL - np.clip(offsets, 1, _MAX_INTERVAL)],
        )
        for cdf in (1.0 * (errors >= 0), miss_cdf)
    )
    combined: Floats = match + (miss - match) * _MISS_RATE_FACTOR * (1 - match_rates.max(axis=0))[:, None]
    return combined
