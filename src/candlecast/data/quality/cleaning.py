"""The cleaning pipeline from `Quotes` to `Bars`. Invalid rows are dropped and reported; closes are never imputed."""

from dataclasses import replace
from datetime import date, timedelta, timezone

import numpy as np
import pandas as pd

from candlecast.arrays import Flags, Ints
from candlecast.data.calendars import Calendar
from candlecast.data.calendars.kinds import PeriodCalendar
from candlecast.data.calendars.recognition import infer_calendar
from candlecast.data.prices import Bars, Finding
from candlecast.data.quality import checks
from candlecast.data.quality.adjustment import adjust_prices
from candlecast.data.quality.checks import detect_range_leaks
from candlecast.data.quality.resampling import aggregate_trades, drop_incomplete_period, is_tick_data, resample_bars
from candlecast.data.quality.validity import (
    drop_filler_rows,
    drop_invalid_closes,
    find_untraded_rows,
    remove_implausible_values,
    select_latest_series,
)
from candlecast.data.quotes import BAR_FIELDS, BREAKS, DIVIDENDS, FACTOR, PRICE_FIELDS, Quotes
from candlecast.data.timestamps import (
    DAY,
    HOUR,
    MONTH,
    NO_TIME,
    SECOND,
    Timestamps,
    compute_weekday,
    infer_interval,
    parse_interval,
    to_datetime_index,
    to_utc,
    to_wall,
)
from candlecast.errors import DataError
from candlecast.messages import Option
from candlecast.specs.source import SourceSpec
from candlecast.text import format_count, format_timestamp

# Candidate zones, in order of priority, for UTC offsets that vary with DST.
_DST_ZONES = (
    "America/New_York America/Chicago Europe/London Europe/Paris Europe/Athens America/Los_Angeles America/Denver "
    "Australia/Sydney Pacific/Auckland America/Sao_Paulo Asia/Jerusalem"
)


def clean_quotes(quotes: Quotes, spec: SourceSpec) -> tuple[Bars, list[Finding]]:
    """Sort, validate, adjust and resample one symbol's rows, and infer their calendar.

    Args:
        quotes: The parsed rows, in any order.
        spec: Provides the time zone, date range, interval, calendar and jump overrides.

    Returns:
        The bars, and the findings of parsing and cleaning.

    Raises:
        DataError: The rows are not a valid price series, or cannot satisfy `spec`.
    """
    quotes = sort_by_time(apply_timezone(quotes, spec.timezone))
    has_price = quotes.values["close"] > 0
    size = quotes.size or infer_interval(quotes.stamps.sort_key[slice(None) if has_price.all() else has_price])
    target_size = parse_interval(spec.interval) if spec.interval else None
    if is_tick_data(quotes, size):
        quotes = aggregate_trades(drop_invalid_closes(select_date_range(quotes, spec.start, spec.end)), target_size)
        size = target_size or size
    if size >= DAY:
        quotes = replace(quotes, stamps=normalize_to_trading_days(quotes.stamps))
    quotes = drop_duplicate_times(drop_invalid_closes(select_date_range(quotes, spec.start, spec.end)))
    quotes = remove_implausible_values(quotes if spec.keeps_earlier_series else select_latest_series(quotes))
    quotes = adjust_prices(drop_filler_rows(quotes, size, spec.calendar), spec)
    calendar, end_known = infer_calendar(quotes.symbol, quotes.stamps, size, ~find_untraded_rows(quotes), spec.calendar)
    if isinstance(calendar, PeriodCalendar):
        quotes = drop_incomplete_period(quotes, calendar, _resolve_current_time(spec.end))
    if target_size and target_size != size:
        quotes, calendar, end_known = _resample_with_calendar(quotes, calendar, target_size, spec.calendar)
        size = target_size
    values, stamps = quotes.values, quotes.stamps
    times = _build_intraday_index(stamps, calendar) if size < DAY else to_datetime_index(stamps.wall)
    bars = Bars(
        quotes.symbol,
        calendar,
        times,
        make_strictly_increasing(calendar.compute_ends(times)),
        **{name: values.get(name, np.full(len(quotes), np.nan)) for name in (*PRICE_FIELDS, "volume")},
        factor=values[FACTOR],
        breaks=values[BREAKS] > 0,
        range_leaks=detect_range_leaks(values),
        adj_close=values.get("adj_close"),
        extras={
            name: column for name, column in values.items() if name not in (*BAR_FIELDS, FACTOR, BREAKS, DIVIDENDS)
        },
        end_known=end_known,
        events=quotes.events,
        dividends=values.get(DIVIDENDS),
        currency=quotes.currency,
    )
    findings = [*quotes.findings, *checks.run_checks(bars, stamps.wall)]
    if spec.end:  # The user chose the age of the data.
        findings = [finding for finding in findings if finding.code != "old_data"]
    return bars, [replace(finding, symbol=bars.symbol) for finding in findings]


def _resolve_current_time(end: date | None) -> int:
    """Return the earlier of the current time and the end of the day `end`, in UTC nanoseconds."""
    now = pd.Timestamp.now("UTC")
    return now.value if end is None or end >= now.date() else pd.Timestamp(end).value + DAY


def _resample_with_calendar(
    quotes: Quotes, calendar: Calendar, size: int, calendar_name: str | None
) -> tuple[Quotes, Calendar, bool]:
    """Resample to `size`. Weekly and monthly calendars inherit the trading days of `calendar`."""
    times = (
        _build_intraday_index(quotes.stamps, calendar)
        if calendar.is_intraday
        else to_datetime_index(quotes.stamps.wall)
    )
    next_time = calendar.compute_next_times(times[-1], 1).tz_localize(None)[0].value
    gap = next_time - times[-1].tz_localize(None).value
    quotes = resample_bars(quotes, calendar, int(quotes.stamps.wall[-1]) + gap, size)
    if size <= DAY:
        return quotes, *infer_calendar(quotes.symbol, quotes.stamps, size, ~find_untraded_rows(quotes), calendar_name)
    anchor = 1 if size % MONTH == 0 else 0
    period_calendar = PeriodCalendar(
        size=size, weekmask=calendar.weekmask, exchange=calendar.exchange, anchor=anchor, named_by="first"
    )
    return quotes, period_calendar, False


def apply_timezone(quotes: Quotes, zone: str | None) -> Quotes:
    """Localize naive timestamps to `zone`, or convert zone-aware ones. No-op if `zone` is None."""
    wall, utc = quotes.stamps.wall, quotes.stamps.utc
    if zone is None:
        return quotes
    return replace(
        quotes,
        stamps=Timestamps(wall, to_utc(wall, zone), zone) if utc is None else Timestamps(to_wall(utc, zone), utc, zone),
    )


def sort_by_time(quotes: Quotes) -> Quotes:
    """Drop undated rows and sort the rest, correcting swapped days and months if that restores monotonic order."""
    if (undated := quotes.stamps.wall == NO_TIME).any():
        quotes = quotes[~undated]
    times = quotes.stamps.sort_key
    decrease_count = np.count_nonzero(times[1:] < times[:-1])
    if not decrease_count:
        return quotes
    increase_count = np.count_nonzero(times[1:] > times[:-1])
    if min(increase_count, decrease_count) > 2 and (stamps := _swap_day_and_month(quotes.stamps)):
        message = (
            "Day and month are swapped in the dates up to the 12th, as when a program has guessed their order. "
            "Swapped back, the rows are in time order, so they were read that way."
        )
        return sort_by_time(replace(quotes, stamps=stamps).add_finding("swapped_dates", message))
    if decrease_count > increase_count:
        quotes = quotes[::-1]
    quotes = quotes[np.argsort(quotes.stamps.sort_key, kind="stable")]
    if increase_count:
        return quotes.add_finding("unordered", "The rows are not in time order; they were sorted.", matters=False)
    return quotes


def _swap_day_and_month(stamps: Timestamps) -> Timestamps | None:
    """Swap day and month where both are at most 12. Return None unless the result is monotonic."""
    dates = to_datetime_index(stamps.wall)
    day, month = dates.day.to_numpy(np.int64), dates.month.to_numpy(np.int64)
    months = (dates.year.to_numpy(np.int64) - 1970) * 12 + day - 1
    swapped = (months.astype("M8[M]").astype("M8[D]").astype(np.int64) + month - 1) * DAY + stamps.wall % DAY
    wall: Ints = np.where(day <= 12, swapped, stamps.wall)
    if (np.diff(wall) > 0).any() and (np.diff(wall) < 0).any():
        return None
    return replace(stamps, wall=wall, utc=None if stamps.utc is None else stamps.utc + (wall - stamps.wall))


def drop_duplicate_times(quotes: Quotes) -> Quotes:
    """Keep one row per timestamp: that with the highest volume, or else the last, which is typically a revision.

    Raises:
        DataError: More than two rows, and more than 20% of all rows, have conflicting closes.
    """
    stamps, close = quotes.stamps, quotes.values["close"]
    repeated = stamps.sort_key[1:] == stamps.sort_key[:-1]
    if not repeated.any():
        return quotes
    conflicts = np.flatnonzero(repeated & ~np.isclose(close[1:], close[:-1], rtol=1e-6, atol=0))
    if len(conflicts):
        row = conflicts[0]
        example = f"{format_timestamp(stamps.wall[row])} closes at both {close[row]:g} and {close[row + 1]:g}"
        if len(conflicts) > max(2, 0.2 * len(close)):
            raise DataError(
                t"{quotes.origin}: {format_count(len(conflicts), 'row')} of {quotes.symbol} repeat a time with another "
                t"price ({example}). If the file contains several symbols, name their column Symbol or specify it "
                t"with {Option('fields')}. If it contains intraday bars, export it with the time of day."
            )
        message = (
            f"Found {format_count(len(conflicts), 'time')} with conflicting prices ({example}). "
            "Kept the row with more volume, or else the later one."
        )
        quotes = quotes.add_finding("conflicting_duplicates", message)
    if exact_count := int(repeated.sum()) - len(conflicts):
        quotes = quotes.add_finding(
            "duplicates", f"Dropped {format_count(exact_count, 'repeated row')}.", matters=False
        )
    if len(conflicts) and "volume" in quotes.values:
        quotes = quotes[np.lexsort((np.nan_to_num(quotes.values["volume"]), stamps.sort_key))]
    return quotes[np.r_[~repeated, True]]


def normalize_to_trading_days(stamps: Timestamps) -> Timestamps:
    """Label daily or longer bars by their trading date. `utc` retains the start time of that day."""
    wall, utc = stamps.wall, stamps.utc
    if not (wall % DAY).any():
        return stamps
    if utc is not None and np.mean(utc % DAY == 0) > 0.9:  # UTC days, exported in local time.
        wall = utc
    starts = (wall // DAY + _is_previous_evening(wall, utc)) * DAY
    return Timestamps(starts, None if utc is None else starts + int(np.median(utc - starts)))


def _is_previous_evening(wall: Ints, utc: Ints | None) -> Flags:
    """Detect Asian or European midnights written in a more western zone, which shifts weeks to Sunday-Thursday."""
    times = wall % DAY
    # Riyadh and Tel Aviv do trade Sunday to Thursday, but their timestamps are in the local afternoon.
    evening = (times >= 18 * HOUR) if utc is None else (times >= 11 * HOUR) & (wall <= utc + HOUR)
    counts = np.bincount(compute_weekday(wall[evening] // DAY), minlength=7)
    straddles_midnight = (times == 0).any() and ((times == 0) | (times == 23 * HOUR)).all()  # DST shift.
    sunday_to_thursday = counts[6] > 3 * (counts[4] + counts[5])
    return np.asarray((evening | (times >= 21 * HOUR)) & (straddles_midnight or sunday_to_thursday))


def select_date_range(quotes: Quotes, start: date | None, end: date | None) -> Quotes:
    """Return the rows from `start` to `end`, inclusive. Raise `DataError` if all rows are outside that range."""
    if (start is None and end is None) or not len(quotes):
        return quotes
    wall = quotes.stamps.wall
    days = (wall // DAY).astype("M8[D]")
    in_range = (days >= np.datetime64(start or date.min)) & (days <= np.datetime64(end or date.max))
    if not in_range.any():
        raise DataError(
            t"{quotes.origin}: {quotes.symbol} spans {format_timestamp(wall[0])} to {format_timestamp(wall[-1])}, "
            t"so it has no bar between {Option('start', start)} and {Option('end', end)}."
        )
    return quotes[in_range]


def _build_intraday_index(stamps: Timestamps, calendar: Calendar) -> pd.DatetimeIndex:
    """Build the index in a zone that matches the UTC offsets, so that future timestamps follow DST."""
    if stamps.utc is None:
        return to_datetime_index(stamps.wall)
    times = to_datetime_index(stamps.utc).tz_localize("UTC")
    if stamps.zone or stamps.utc is stamps.wall:
        return times.tz_convert(stamps.zone or "UTC")
    offsets = stamps.wall - stamps.utc
    is_fixed_offset = (offsets == offsets[0]).all()
    zones = ([calendar.exchange.zone] if calendar.exchange else []) + ([] if is_fixed_offset else _DST_ZONES.split())
    sample = stamps[:: len(offsets) // 2000 + 1]
    matching_zones = (zone for zone in zones if np.array_equal(to_wall(sample.sort_key, zone), sample.wall))
    return times.tz_convert(
        next(matching_zones, timezone(timedelta(seconds=int(offsets[0] // SECOND) if is_fixed_offset else 0)))
    )


def make_strictly_increasing(ends: Ints) -> Ints:
    """Separate equal `ends`, such as those of two bars in the same week, by one nanosecond."""
    if (ends[1:] > ends[:-1]).all():
        return ends
    offsets = np.arange(len(ends))
    return np.maximum.accumulate(ends - offsets) + offsets
