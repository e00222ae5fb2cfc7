"""Log returns: the outcomes that are scored, and the clipped returns that models take as input."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from candlecast.arrays import Floats, Ints
from candlecast.data.prices import Bars
from candlecast.features.caching import cache_per_symbol
from candlecast.features.smoothing import compute_ewma, fill_non_finite, shift_rows

_CARRY_HALFLIFE = 60  # bars; short enough to track interest rates
# Bounds on mean return / mean absolute return. A stock's is about 0.05, and a bubble's rarely exceeds 0.5.
_RISKY_RATIO, _RISKLESS_RATIO = 0.5, 0.7
MAX_ANNUAL_DRIFT = 0.09
"""The cap on forecast drift, as an annual log return: about the long-run total return of stocks."""
_MAX_ANNUAL_CARRY = 0.6  # the interest rate of a weak currency; faster growth is not treated as carry


# The floor on move sizes, so that constant prices give finite inputs and ordered quantiles.
MIN_MOVE = 1e-6
_MAX_RANGE = 20  # in typical moves; limits the influence of a bad tick
_OUTLIER_THRESHOLD, _UNCONFIRMED_CAP = 15, 5  # in mean absolute returns
_MIN_CONFIRMING_VOLUME_RATIO = 2
_MIN_SPLIT_LOG_RATIO = 0.35


def compute_adjusted_prices(bars: Bars, column: str = "close") -> Floats:
    """Return `column` adjusted for splits and dividends, on the basis of the first bar."""
    prices: Floats = getattr(bars, column) * bars.factor
    return prices


def compute_split_adjusted_prices(bars: Bars, column: str = "close") -> Floats:
    """Return `column` adjusted for splits only. This traded price is the forecast target, as strikes refer to it."""
    return (
        compute_adjusted_prices(bars, column)
        if bars.dividends is None
        else compute_adjusted_prices(bars, column) / bars.dividends
    )


@cache_per_symbol
def compute_dividend_yield(bars: Bars) -> Floats:
    """Return for each bar the mean log dividend yield per bar over the trailing year."""
    if bars.dividends is None:
        return np.zeros(len(bars))
    bars_per_year, log_dividends = max(1, round(bars.calendar.bars_per_year)), np.log(bars.dividends)
    return (log_dividends - fill_non_finite(shift_rows(log_dividends, bars_per_year), log_dividends[0])) / bars_per_year


@cache_per_symbol
def log_returns(bars: Bars) -> Floats:
    """Return the adjusted close-to-close log returns, with NaN at the first bar."""
    return np.diff(np.log(compute_adjusted_prices(bars)), prepend=np.nan)


def compute_outcomes(bars: Bars, column: str, cutoffs: Ints, horizon: int) -> Floats:
    """Return the unclipped log returns from each cutoff's close to `column`, with shape (cutoff, step).

    An outcome is NaN if it is after the last bar or spans a break in the series.
    """

    def select_later_values(values: Floats) -> Floats:
        windows: Floats = sliding_window_view(np.concatenate([values[1:], np.full(horizon, np.nan)]), horizon)
        return windows[cutoffs]

    returns = select_later_values(np.log(compute_split_adjusted_prices(bars, column)))
    returns -= np.log(compute_split_adjusted_prices(bars)[cutoffs, None])
    # Rounding in a file's adjusted prices would turn an unchanged price into a small non-zero return.
    if (is_unchanged := select_later_values(getattr(bars, column)) == bars.close[cutoffs, None]).any():
        returns[is_unchanged & (np.abs(returns) < 1e-5)] = 0
    if bars.breaks.any():
        break_counts = np.cumsum(bars.breaks, dtype=float)
        returns[select_later_values(break_counts) != break_counts[cutoffs, None]] = np.nan
    return returns


def compute_realised_outcomes(bars: Bars, column: str, step: int) -> Floats:
    """Return for each bar the outcome of the forecast made `step` bars earlier."""
    return np.log(compute_split_adjusted_prices(bars, column) / shift_rows(compute_split_adjusted_prices(bars), step))


def compute_volume_surge(bars: Bars, halflife: float = 20) -> Floats:
    """Return the log volume minus its lagged EWMA, with NaN where there is no volume."""
    volume = np.log(np.where(bars.volume > 0, bars.volume, np.nan))
    # A split multiplies the volume, unless the source has already adjusted it.
    split, step = (np.diff(values, prepend=np.nan) for values in (np.log(bars.factor), volume))
    volume -= np.cumsum(
        np.where((np.abs(split) > _MIN_SPLIT_LOG_RATIO) & (np.abs(step - split) < np.abs(step)), split, 0)
    )
    return volume - shift_rows(compute_ewma(volume, halflife))


@cache_per_symbol
def compute_clipped_returns(bars: Bars) -> Floats:
    """Return the log returns with outliers clipped causally.

    An outlier with high volume is probably genuine and is capped at `_OUTLIER_THRESHOLD`. Otherwise it may be a bad
    tick or a break in the series, and is capped at `_UNCONFIRMED_CAP`. An outlier that reverses the previous return is
    set to zero.
    """
    returns = log_returns(bars)
    moves = np.where(returns == 0, np.nan, np.abs(returns))  # Stale prices carry no information on the size of moves.
    is_warmed_up = np.cumsum(np.isfinite(moves)) > 10
    sizes = moves
    for _ in range(2):  # The second pass prevents an outlier from raising the next bar's cap.
        mean_move = np.where(is_warmed_up, shift_rows(compute_ewma(sizes, 40)), np.inf)
        sizes = np.minimum(moves, _OUTLIER_THRESHOLD * mean_move)
    is_outlier = moves > _OUTLIER_THRESHOLD * mean_move
    is_confirmed = fill_non_finite(compute_volume_surge(bars)) > np.log(_MIN_CONFIRMING_VOLUME_RATIO)
    cap = np.where(is_outlier & ~is_confirmed, _UNCONFIRMED_CAP, _OUTLIER_THRESHOLD) * mean_move
    is_reversal = is_outlier & (np.abs(returns + shift_rows(returns)) < 0.2 * moves)
    return np.where(is_reversal, 0.0, np.clip(returns, -cap, cap))


def estimate_typical_move(returns: Floats) -> Floats:
    """Return the next bar's expected absolute return, as a blend of two EWMAs of `abs(returns)`."""
    sizes = np.abs(returns)
    return np.maximum(fill_non_finite(0.7 * compute_ewma(sizes, 15) + 0.3 * compute_ewma(sizes, 250)), MIN_MOVE)


@cache_per_symbol
def get_typical_moves(bars: Bars) -> Floats:
    """Return the cached `estimate_typical_move` of the clipped returns of `bars`."""
    return estimate_typical_move(compute_clipped_returns(bars))


def estimate_unchanged_probability(bars: Bars, column: str, cutoffs: Ints, horizon: int) -> Floats:
    """Return the recent frequency of an exactly unchanged price over each step, with shape (cutoff, step)."""
    fractions, halflife = np.zeros((len(cutoffs), horizon)), max(250, bars.calendar.bars_per_year / 24)
    for step in range(1, min(horizon, len(bars) - 1) + 1):
        if (is_unchanged := getattr(bars, column)[step:] == bars.close[:-step]).any():
            # The half-life is long, because noise here would change the ranking of forecasts by `p_up`.
            fractions[:, step - 1] = np.r_[np.zeros(step), compute_ewma(is_unchanged.astype(float), halflife)][cutoffs]
    return fractions


def remove_carry(bars: Bars) -> tuple[Bars, Floats]:
    """Return `bars` with the accrued carry removed, and at each bar the next bar's carry as a log return."""
    if not (carry := estimate_carry(bars)).any():
        return bars, carry
    return replace(bars, factor=bars.factor * np.exp(-np.cumsum(fill_non_finite(shift_rows(carry))))), carry


@cache_per_symbol
def estimate_carry(bars: Bars) -> Floats:
    """Return the carry per bar of a nearly riskless price, as a log return. It is zero for a risky price."""
    returns = log_returns(bars)
    mean, size = (fill_non_finite(compute_ewma(values, _CARRY_HALFLIFE)) for values in (returns, np.abs(returns)))
    # A margin of three standard errors, decaying with the history's length, discounts a short run of gains.
    bar_counts = np.arange(1, len(bars) + 1)
    drift_ratio = mean / np.maximum(size, 1e-12) - 3 / np.sqrt(bar_counts) * 0.5 ** (bar_counts / _CARRY_HALFLIFE)
    weight = np.clip((drift_ratio - _RISKY_RATIO) / (_RISKLESS_RATIO - _RISKY_RATIO), 0, 1)
    return np.where(mean * bars.calendar.bars_per_year < _MAX_ANNUAL_CARRY, weight * mean, 0.0)


def compute_true_range(bars: Bars, returns: Floats) -> Floats:
    """Return Wilder's true range in logs, clipped like `returns`, with NaN where the high and low are invalid."""
    is_valid = (bars.high > bars.low) & ~bars.range_leaks
    top = np.maximum(np.log(bars.high / bars.close), np.maximum(-returns, 0))
    bottom = np.minimum(np.log(bars.low / bars.close), np.minimum(-returns, 0))
    max_range = np.abs(returns) + fill_non_finite(_MAX_RANGE * shift_rows(compute_ewma(np.abs(returns), 40)), np.inf)
    return np.minimum(np.where(is_valid, top - bottom, np.nan), max_range)
