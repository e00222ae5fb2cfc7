"""Infers likely earnings dates and yearly volatility seasonality from a symbol's earlier quarters and years."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from candlecast.arrays import Flags, Floats, Ints
from candlecast.data.events import EARNINGS
from candlecast.data.prices import Bars
from candlecast.features.effects.seasonality import has_weekend_trading
from candlecast.features.smoothing import compute_ewma, fill_non_finite

_QUARTER, _YEAR = 65, 261  # in weekdays, since companies tend to report on the same weekday
_LOOKBACK_YEARS, _QUARTER_WEIGHTS = 15, 0.85 ** np.arange(12)
# Weights by lag in weekdays.
_YEAR_AGO_LAGS = {4 * _QUARTER: 1.0}
_YEARLY_LAGS = {4 * _QUARTER: 4 / 7, 8 * _QUARTER: 2 / 7, 12 * _QUARTER: 1 / 7}
_QUARTERLY_LAGS = {_QUARTER * lag: weight for lag, weight in enumerate(_QUARTER_WEIGHTS / _QUARTER_WEIGHTS.sum(), 1)}
_SEASON_LAGS = {5 * round(lag * 365.25 / 7): 1.0 for lag in range(1, _LOOKBACK_YEARS + 1)}
_SMOOTHING_RADIUS, _POST_EVENT_DAYS = 3, 10  # weekdays after an event that affect its weight
# Beyond this lead, the one-quarter lag would depend on bars after the cutoff.
_MAX_LEAD_DAYS = _QUARTER - _SMOOTHING_RADIUS - _POST_EVENT_DAYS - 1
# An earnings day has a gap or a wide range, and high volume. Each pair is (threshold, maximum excess).
_VOLUME_EXCESS, _MOVE_EXCESS = (0.2, 1.2), (0.8, 4)
# An event's score is divided by the sum of the scores in this many weekdays, plus the floor.
_NEIGHBOURHOOD_DAYS, _NEIGHBOURHOOD_FLOOR = 51, 0.3
_PRIOR_YEARS = 3  # pseudo-years without seasonality, which regularise a short history
# The half-life of the mean event size in bars, and the weight of a pseudo-event of ordinary size.
_SIZE_HALFLIFE, _SIZE_PRIOR = 750, 5e-4
# The bars for which a report is recent, and the fraction by which it reduces the next expected jump.
_RECENT_REPORT_BARS, _RECENT_REPORT_DISCOUNT = 15, 0.7
_MIN_REPORT_SPACING = 45  # weekdays
_MIN_AGREEMENT = 0.06  # Above this, 75% of inferred dates were within three days of a report.
_RATE_SCALE = 10  # scales event rates to about unit spread
_INPUTS = ("earnings.usual_move", "earnings.just_came")
_ESTIMATORS = ("year_ago", "quarterly_blurred", "yearly", "quarterly", "agreement")


@dataclass(frozen=True, eq=False)
class InferredEarnings:
    """Estimators of earnings dates and yearly seasonality, derived from prices and volume."""

    inputs: Mapping[str, Floats]
    _day_indices: Ints
    _cumulative_estimators: Floats
    """(estimator, weekday): cumulative sums of the yearly seasonality, followed by those of `_ESTIMATORS`."""
    _eligibility: Floats
    _jump_size: Floats
    """(bar,): the expected excess size of the next event's move, in typical moves."""

    def find_report_step(self, cutoff: int, horizon: int) -> int | None:
        """Return the 1-based step at which the yearly and quarterly estimators agree on a report, or None."""
        day = self._day_indices[cutoff]
        agreement = (
            np.diff(self._cumulative_estimators[-1, day : day + min(horizon, _MAX_LEAD_DAYS) + 1])
            * self._eligibility[cutoff]
        )
        return int(agreement.argmax()) + 1 if agreement.max() > _MIN_AGREEMENT else None

    def compute_covariates(self, cutoffs: Ints, steps: Ints) -> dict[str, Floats]:
        """Return the expected events per bar up to each step, by name, with shape (cutoff, step)."""
        day = self._day_indices[cutoffs, None]
        totals = self._cumulative_estimators.take(
            day + np.minimum(steps, _MAX_LEAD_DAYS), axis=1
        ) - self._cumulative_estimators.take(day, axis=1)
        rate = (totals * (self._eligibility[cutoffs, None] / steps)).astype(np.float32)
        events = dict(zip(_ESTIMATORS, np.maximum(_RATE_SCALE * rate[1:], 0), strict=True))
        size = self._jump_size[cutoffs, None].astype(np.float32)
        return (
            {"season.yearly": 4 * rate[0]}
            | {f"earnings.{name}": np.log1p(events[name]) for name in _ESTIMATORS}
            | {f"earnings.{name}_jump": np.log1p(events[name] * size) for name in _ESTIMATORS[2:]}
        )


def infer_earnings(bars: Bars, move: Floats, size: Floats, gap: Floats, surge: Floats) -> InferredEarnings:
    """Estimate earnings periodicity. The estimators are zero unless `bars` are daily and exclude weekends.

    Args:
        bars: One symbol's bars.
        move: (bar,): the absolute return, in typical moves.
        size: (bar,): the range-based size, in typical moves.
        gap: (bar,): the absolute opening gap, in typical moves.
        surge: (bar,): the log of volume over its recent mean.
    """
    if bars.calendar.interval_name != "1d":
        zeros, totals = np.zeros(len(bars)), np.zeros((1 + len(_ESTIMATORS), _QUARTER))
        return InferredEarnings(dict.fromkeys(_INPUTS, zeros), zeros.astype(int), totals, zeros, zeros)
    eligibility = 1.0 - has_weekend_trading(bars)
    dates = bars.times.to_numpy().astype("datetime64[D]")
    day = np.busday_count(dates[0], dates)
    score = (
        _clip_excess(fill_non_finite(surge), *_VOLUME_EXCESS)
        * _clip_excess(fill_non_finite(gap) + fill_non_finite(size, 1) / 2, *_MOVE_EXCESS)
        * eligibility
    )
    events, relative_volatility = np.zeros((2, day[-1] + _QUARTER))
    np.maximum.at(events, day, score)
    # The offsets keep the logarithm finite, and its mean near zero.
    np.add.at(
        relative_volatility, day, eligibility * fill_non_finite(np.clip(np.log((move + size) / 2 + 0.2) - 0.05, -2, 2))
    )
    # Each quarter's weights sum to about 1, so that a crash is not mistaken for periodicity.
    neighbourhood_sum = np.convolve(events, np.ones(_NEIGHBOURHOOD_DAYS))[
        _POST_EVENT_DAYS : _POST_EVENT_DAYS + len(events)
    ]
    events /= neighbourhood_sum + _NEIGHBOURHOOD_FLOOR
    year_ago, yearly, quarterly = (_sum_lags(events, lags) for lags in (_YEAR_AGO_LAGS, _YEARLY_LAGS, _QUARTERLY_LAGS))
    periodicity = _smooth_triangular(quarterly)
    year_counts = np.minimum(np.arange(len(events)) // _YEAR, _LOOKBACK_YEARS)
    season = _sum_lags(relative_volatility, _SEASON_LAGS) / (year_counts + _PRIOR_YEARS)
    estimators = [season, year_ago, periodicity, yearly, quarterly, np.sqrt(_smooth_triangular(yearly) * periodicity)]

    weight = quarterly[day] ** 2
    weighted_move, total_weight = (
        compute_ewma(values, _SIZE_HALFLIFE) for values in (weight * np.minimum(fill_non_finite(move), 10), weight)
    )
    mean_move = (weighted_move + _SIZE_PRIOR) / (total_weight + _SIZE_PRIOR)
    periodic_score = pd.Series(_RATE_SCALE * score * (periodicity[day] + 0.01))
    recent_report = periodic_score.rolling(_RECENT_REPORT_BARS, min_periods=1).max().to_numpy()
    inputs = dict(
        zip(_INPUTS, (2 * np.log(mean_move) * eligibility, np.log1p(recent_report) * eligibility), strict=True)
    )
    jump_size = np.maximum(mean_move - 1, 0) * (1 - _RECENT_REPORT_DISCOUNT * np.tanh(recent_report))
    totals = np.stack(estimators)
    totals[1:, _mask_scheduled_days(bars, dates[0], len(events))] = 0
    return InferredEarnings(inputs, day, np.cumsum(totals, axis=1), eligibility, jump_size)


def _mask_scheduled_days(bars: Bars, first_date: np.datetime64, weekday_count: int) -> Flags:
    """Return a mask of the weekdays within `_MIN_REPORT_SPACING` of a scheduled report, where none is inferred."""
    if EARNINGS not in bars.events:
        return np.zeros(weekday_count, bool)
    report_days = np.busday_count(first_date, bars.events[EARNINGS].days.astype("M8[D]"))
    days = np.arange(weekday_count)
    return report_days.searchsorted(days + _MIN_REPORT_SPACING) > report_days.searchsorted(days - _MIN_REPORT_SPACING)


def _clip_excess(values: Floats, threshold: float, max_excess: float) -> Floats:
    excess: Floats = np.clip(values - threshold, 0, max_excess)
    return excess


def _sum_lags(values: Floats, weights: Mapping[int, float]) -> Floats:
    total = np.zeros(len(values))
    for lag, weight in weights.items():
        total[lag:] += weight * values[:-lag]
    return total


def _smooth_triangular(values: Floats) -> Floats:
    return np.convolve(values, np.bartlett(2 * _SMOOTHING_RADIUS + 3)[1:-1] / (_SMOOTHING_RADIUS + 1), "same")
