"""Diagnostics for parsed bars, and detection of look-ahead leakage in the high and low."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from candlecast.arrays import Flags, Floats, Ints
from candlecast.data.calendars.kinds import PeriodCalendar
from candlecast.data.prices import Bars, Finding
from candlecast.data.timestamps import DAY, to_datetime_index
from candlecast.messages import Message, Option
from candlecast.text import format_count, format_timestamp

_BLOCK_SIZE = 65_536
_RECENT_BARS = 250
"""Older anomalies have a negligible effect on the forecast."""
_MIN_BAR_COUNT = 100
_MIN_STALE_RUN = 5
_MIN_LIMIT_MOVE = 0.04


def run_checks(bars: Bars, wall: Ints) -> Iterator[Finding]:
    """Yield the findings of all checks on `bars`. `wall` holds their local timestamps in nanoseconds."""
    for check in (
        _check_range_leak,
        _check_stale_prices,
        _check_limit_lock,
        _check_price_range,
        _check_volume,
        _check_length,
        _check_gaps,
        _check_age,
        _check_period_labels,
    ):
        if result := check(bars, wall):
            yield Finding(bars.symbol, *result)


_CheckResult = tuple[str, str, bool] | None
"""The `code`, `message` and `matters` fields of a finding, or None if the check passes."""


def _check_range_leak(bars: Bars, wall: Ints) -> _CheckResult:
    if not bars.range_leaks[-1]:
        return None
    message = (
        f"High and Low describe the hours after the close (clear by "
        f"{format_timestamp(wall[bars.range_leaks.argmax()])}), so "
        "they leak the next move. They are left out of the inputs from then on."
    )
    return "range_leak", message, True


def _check_stale_prices(bars: Bars, wall: Ints) -> _CheckResult:
    is_unchanged = bars.close[1:] == bars.close[:-1]
    if len(bars) > 2 and is_unchanged.all():
        return "constant", f"The close is {bars.close[0]:g} in every bar, so there is no movement to forecast.", True
    starts, stops = np.flatnonzero(np.diff(bars.idle_mask, prepend=False, append=False)).reshape(-1, 2).T
    is_long = stops - starts >= _MIN_STALE_RUN
    if not is_long.any():
        return None
    starts, stops = starts[is_long], stops[is_long]
    longest = (stops - starts).argmax()
    message = (
        f"The price stands still in {format_count(len(starts), 'run')} of {_MIN_STALE_RUN} bars or more; the longest "
        f"has "
        f"{stops[longest] - starts[longest]:,}, to {format_timestamp(wall[stops[longest] - 1])}."
    )
    if stops[-1] == len(bars):
        message += " The data ends in such a run, so trading may have stopped."
    return "stale", message, bool(stops[-1] > len(bars) - 20 or (stops - starts).sum() > 0.2 * len(bars))


def _check_limit_lock(bars: Bars, wall: Ints) -> _CheckResult:
    """Detect zero-range bars at a daily price limit, whose unfilled orders carry over to the next bar."""
    recent = bars[-_RECENT_BARS:]
    returns = np.diff(recent.close * recent.factor) / (recent.close * recent.factor)[:-1]
    has_zero_range = (recent.high == recent.low)[1:]
    locked = has_zero_range & (np.abs(returns) > _MIN_LIMIT_MOVE) & ~recent.idle_mask[1:]
    # Illiquid stocks often have one trade per day, and therefore zero range.
    if not locked[-1:].any() or has_zero_range[~locked].sum() > 0.1 * len(has_zero_range):
        return None
    count = int(np.logical_and.accumulate(locked[::-1]).sum())
    message = (
        f"The price looks locked limit {'up' if returns[-1] > 0 else 'down'} for {format_count(count, 'bar')} up to "
        f"the "
        "last, with High equal to Low. It may well go on that way, and the forecast does not allow for it."
    )
    return "locked", message, True


def _check_price_range(bars: Bars, wall: Ints) -> _CheckResult:
    rows = np.flatnonzero(
        (bars.close > bars.high) | (bars.close < bars.low) | (bars.open > bars.high) | (bars.open < bars.low)
    )
    body = bars.open[rows], bars.close[rows]
    rows = rows[(np.fmax(*body) > bars.high[rows] * 1.000001) | (np.fmin(*body) < bars.low[rows] / 1.000001)]
    if not len(rows):
        return None
    message = (
        f"Open or Close lies outside Low..High in {format_count(len(rows), 'bar')}, the last on "
        f"{format_timestamp(wall[rows[-1]])}."
    )
    is_frequent = len(rows) > 0.25 * len(bars)
    return (
        "outside_range",
        message + (" Check that the columns are what their names say." if is_frequent else ""),
        is_frequent,
    )


def _check_volume(bars: Bars, wall: Ints) -> _CheckResult:
    zero_count = int(np.count_nonzero(bars.volume == 0))
    if zero_count and not (bars.volume > 0).any():
        return "no_volume", "Volume is zero in every bar, so it tells a model nothing.", False
    if zero_count > 0.01 * len(bars):
        return "zero_volume", f"Volume is zero in {format_count(zero_count, 'bar')} of {len(bars):,}.", False
    return None


def _check_length(bars: Bars, wall: Ints) -> _CheckResult:
    return (
        ("short", f"Only {format_count(len(bars), 'bar')}: too few to learn from.", False)
        if len(bars) < _MIN_BAR_COUNT
        else None
    )


def check_holiday_coverage(bars: Bars, horizon: int) -> Iterator[Finding]:
    """Yield a finding if the next `horizon` bars extend beyond the exchange's published holidays."""
    calendar = bars.calendar
    if calendar.size > DAY or not calendar.exchange or (last_day := calendar.exchange.last_published_day) is None:
        return
    if calendar.compute_next_times(bars.times[-1], horizon)[-1].tz_localize(None).value // DAY > last_day:
        message = (
            f"The {calendar.display_name} holidays are known only until {format_timestamp(last_day * DAY)}, so later "
            "dates in the forecast may be holidays. A step is still one session. Upgrade exchange-calendars for newer "
            "holidays."
        )
        yield Finding(bars.symbol, "unknown_holidays", message)


def _check_period_labels(bars: Bars, wall: Ints) -> _CheckResult:
    if not isinstance(bars.calendar, PeriodCalendar) or bars.calendar.named_by:
        return None
    message = Message(
        t"The dates do not show whether a bar is named by its first day or its last, so the forecast's dates follow "
        t"the file's. For the day on which each step ends, give daily bars with {Option('interval')}."
    )
    return "unclear_periods", message, True


def _check_gaps(bars: Bars, wall: Ints) -> _CheckResult:
    calendar = bars.calendar
    steps = np.diff(wall if not calendar.is_intraday else bars.ends)
    is_gap = steps > 1.6 * calendar.size
    if calendar.size <= DAY and calendar.name != "24/7":  # Ignore nights and long weekends.
        is_gap &= steps > 5 * DAY
    rows = np.flatnonzero(is_gap)
    if calendar.size <= DAY and calendar.exchange and len(rows):
        days = (wall // DAY).astype("M8[D]")
        holidays = calendar.exchange.get_holidays(wall[rows[0]] // DAY, wall[rows[-1] + 1] // DAY).astype("M8[D]")
        rows = rows[
            np.busday_count(days[rows] + np.timedelta64(1, "D"), days[rows + 1], calendar.weekmask, holidays) > 2
        ]
    if not len(rows):
        return None
    longest = rows[steps[rows].argmax()]
    message = (
        f"Bars are missing in {format_count(len(rows), 'gap')}, the longest from {format_timestamp(wall[longest])} to "
        f"{format_timestamp(wall[longest + 1])}. Nothing is filled in: a step is one observed bar."
    )
    return "gaps", message, bool(rows[-1] >= len(bars) - 20)


def _check_age(bars: Bars, wall: Ints) -> _CheckResult:
    now, last = pd.Timestamp.now("UTC").value, format_timestamp(wall[-1])
    age = now - int(bars.ends[-1])
    if wall[-1] > now + 2 * DAY:
        return (
            "future",
            f"The last bar is dated {last}, in the future. Check the dates and this computer's clock.",
            True,
        )
    closed = bars.calendar.size > DAY and bars.calendar.exchange  # The last session can end before the period does.
    if age < 0 and not closed and (bars.end_known or not bars.calendar.is_intraday):
        return "unfinished", f"The last bar, {last}, may not have closed yet, so its prices can still change.", True
    if age > max(7 * DAY, 3 * bars.calendar.size):
        last = format_timestamp(bars.calendar.compute_closing_dates(to_datetime_index(wall[-1:]))[0].value)
        days = age // DAY
        span = format_count(days, "day") if days < 730 else format_count(int(days / 365.25), "year")
        return "old_data", f"The data ends on {last}, {span} before this run. A forecast starts there, not today.", True
    return None


def detect_range_leaks(values: Mapping[str, Floats]) -> Flags:
    """Return a mask that is True from the first bar at which the preceding data shows leakage.

    A valid range spans the previous close to the current close, so it contains the previous close more often than the
    next. A leaking range spans the current close to the next, which reverses the odds. Page's CUSUM accumulates the
    evidence. Noise in the closes, such as bid-ask bounce, affects both sides equally.
    """
    leaks = np.zeros(len(values["close"]), bool)
    if "high" not in values or "low" not in values:
        return leaks
    carry = 0.0
    for start in range(0, len(leaks) - 2, _BLOCK_SIZE):  # Each block fits in the CPU cache.
        cumulative = carry + np.cumsum(
            _score_leak_evidence({name: column[start : start + _BLOCK_SIZE + 2] for name, column in values.items()})
        )
        statistic = cumulative - np.minimum(np.minimum.accumulate(cumulative), 0)
        # The threshold grows with the bar count to limit the false alarm rate.
        alarms = statistic > 13 + 3 * np.log1p((start + np.arange(len(statistic))) / 2000)
        if alarms.any():
            leaks[start + 2 + alarms.argmax() :] = True
            break
        carry = statistic[-1]
    return leaks


def _score_leak_evidence(values: Mapping[str, Floats]) -> Floats:
    """Return the CUSUM increment of each interior bar, which is available at the next bar's close."""
    close, high, low = values["close"], values["high"][1:-1], values["low"][1:-1]
    previous, current, following = close[:-2], close[1:-1], close[2:]
    contains_previous, contains_next = (low <= previous) & (previous <= high), (low <= following) & (following <= high)
    # A close near the open of a wide bar is additional evidence of leakage.
    is_near_open = np.abs(current - values["open"][1:-1]) < 0.1 * (high - low) if "open" in values else False
    suggests_leak = contains_next & ~contains_previous & (following != current) & (previous != current)
    return np.asarray(
        0.55 * suggests_leak + 0.45 * (suggests_leak & is_near_open) - 1.8 * (contains_previous & ~contains_next)
    )
