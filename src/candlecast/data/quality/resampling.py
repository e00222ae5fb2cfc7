"""Aggregation of trades into bars and of bars into longer intervals, excluding an incomplete last bar."""

from dataclasses import replace

import numpy as np
import pandas as pd

from candlecast.arrays import Ints
from candlecast.data.calendars import Calendar
from candlecast.data.calendars.kinds import PeriodCalendar
from candlecast.data.quotes import BREAKS, DIVIDENDS, FACTOR, PRICE_FIELDS, SPLIT, Quotes
from candlecast.data.timestamps import (
    DAY,
    MINUTE,
    MONTH,
    WEEK,
    Timestamps,
    compute_weekday,
    format_interval,
    to_datetime_index,
    to_nanoseconds,
)
from candlecast.errors import DataError
from candlecast.messages import Option
from candlecast.text import format_count, format_timestamp

_AGGREGATIONS = {"open": "first", "high": "max", "low": "min", BREAKS: "max", SPLIT: "prod"}
_FIRST_MONDAY = 4 * DAY
_MIN_TRADE_COUNT = 10


def is_tick_data(quotes: Quotes, size: int) -> bool:
    """Return whether the rows are single prices at irregular times. `size` is their modal spacing in nanoseconds."""
    if quotes.size or size >= DAY or len(quotes) < _MIN_TRADE_COUNT or quotes.values.keys() & {"open", "high", "low"}:
        return False
    times = quotes.stamps.sort_key
    if np.mean(np.abs(np.diff(times) - size) <= size // 5) >= 0.6:
        return False
    # Minute-aligned rows are bars with gaps or bars of several symbols, unless the row count per minute varies.
    rows_per_timestamp = np.unique(times, return_counts=True)[1]
    return bool((times % MINUTE).any() or np.bincount(rows_per_timestamp).max() < 0.6 * len(rows_per_timestamp))


def aggregate_trades(quotes: Quotes, target_size: int | None) -> Quotes:
    """Aggregate trades into bars of `target_size` nanoseconds. Identical rows are distinct trades, and all count.

    Raises:
        DataError: `target_size` is None.
    """
    if target_size is None:
        raise DataError(
            t"{quotes.origin} contains trades or ticks at irregular times, not bars. "
            t"Set {Option('interval')}, such as 5m or 1d, to aggregate them."
        )
    trades = replace(quotes, values={**quotes.values, **dict.fromkeys(PRICE_FIELDS, quotes.values["close"])})
    note = f"Merged {format_count(len(quotes), 'row')} of trades or ticks into {format_interval(target_size)} bars"
    bars = _aggregate_rows(trades, _floor_to_interval(quotes.stamps.wall, target_size), target_size)
    return bars.add_finding(
        "resampled", f"{note}; the last holds those up to {format_timestamp(quotes.stamps.wall[-1])}."
    )


def resample_bars(quotes: Quotes, calendar: Calendar, next_time: int, target_size: int) -> Quotes:
    """Aggregate bars into complete bars of a longer interval, labeled by start time.

    Args:
        quotes: Sorted, adjusted bars.
        calendar: The calendar of `quotes`.
        next_time: The local timestamp of the first future bar, which determines whether the last period is complete.
        target_size: The output interval in nanoseconds.

    Raises:
        DataError: `target_size` is incompatible with the input interval, or no period is complete.
    """
    size = calendar.size
    is_compatible = target_size % size == 0 or (size <= DAY <= target_size) or (size < MONTH <= target_size)
    if target_size < size or not is_compatible:
        raise DataError(
            t"{quotes.origin} contains {format_interval(size)} bars, which cannot be merged into "
            t"{Option('interval', format_interval(target_size))}. Omit the option, or use a multiple of the bar "
            t"interval."
        )
    # Assign a week to the month of its close; otherwise the monthly close would come from the next month.
    wall = np.append(quotes.stamps.wall, next_time)
    wall = wall if target_size % size == 0 else to_nanoseconds(calendar.compute_closing_dates(to_datetime_index(wall)))
    if target_size % WEEK == 0 and size <= DAY and calendar.weekmask[5] == "0":  # A Sunday session opens the week.
        wall = wall + DAY * (compute_weekday(wall // DAY) == 6)
    starts = _floor_to_interval(wall, target_size)
    note = f"Merged {format_interval(size)} bars into {format_interval(target_size)} bars."
    result = _aggregate_rows(quotes, starts[:-1], target_size).add_finding("resampled", note, matters=False)
    if starts[-1] != starts[-2]:
        return result
    return _drop_last_bar(result, target_size, f"its prices stop at {format_timestamp(quotes.stamps.wall[-1])}")


def drop_incomplete_period(quotes: Quotes, calendar: PeriodCalendar, now: int) -> Quotes:
    """Drop the last weekly or monthly bar if it is incomplete at `now`, in UTC nanoseconds."""
    days, size = quotes.stamps.wall // DAY, calendar.size
    if len(days) < 3 or days[-1] * DAY > now + size:
        return quotes
    labels, last_day, last_session = (
        calendar.align_to_anchor(days[-2:]),
        int(days[-1]),
        int(calendar.find_last_sessions(days[-1:])[0]),
    )
    if has_live_row := labels[0] == labels[1]:  # Yahoo appends the latest day as a separate row.
        note = (
            f"The row of {format_timestamp(last_day * DAY)} is part of the bar of {format_timestamp(days[-2] * DAY)}, "
            "and was merged with it."
        )
        quotes = _aggregate_rows(quotes, np.append(days[:-1], days[-2]) * DAY, size).add_finding("live_row", note)
    if (has_live_row or calendar.named_by == "last") and last_day < last_session:
        return _drop_last_bar(quotes, size, f"its prices stop at {format_timestamp(last_day * DAY)}")
    close_time = (
        calendar.exchange.get_closes(np.array([last_session]))[0] if calendar.exchange else (last_session + 1) * DAY
    )
    if calendar.named_by and now < close_time:
        return _drop_last_bar(quotes, size, f"it runs until {format_timestamp(last_session * DAY)}")
    return quotes


def _drop_last_bar(quotes: Quotes, size: int, reason: str) -> Quotes:
    bar = f"{format_interval(size)} bar of {format_timestamp(quotes.stamps.wall[-1])}"
    if len(quotes) == 1:
        raise DataError(f"{quotes.origin} has only the {bar}, which is unfinished: {reason}. Provide more bars.")
    return quotes[:-1].add_finding("partial_bar", f"Left out the unfinished {bar}: {reason}.")


def _aggregate_rows(quotes: Quotes, starts: Ints, size: int) -> Quotes:
    """Aggregate each run of rows with equal `starts` into one bar."""
    stamps, factor = quotes.stamps, quotes.values.get(FACTOR, np.ones(len(quotes)))
    utc = None if stamps.utc is None else starts + (stamps.utc - stamps.wall)
    key = starts if utc is None or size >= DAY else np.maximum.accumulate(utc)
    last_rows = np.flatnonzero(np.r_[key[1:] != key[:-1], True])
    group_ids = np.repeat(np.arange(len(last_rows)), np.diff(last_rows, prepend=-1))
    relative_factor = factor / factor[last_rows][group_ids]  # A split within a bar must not widen its range.
    values = {}
    for name, column in quotes.values.items():
        grouped = pd.Series(column * relative_factor if name in PRICE_FIELDS else column).groupby(group_ids)
        aggregated = grouped.sum(min_count=1) if name == "volume" else grouped.agg(_AGGREGATIONS.get(name, "last"))
        values[name] = aggregated.to_numpy()
    values |= {name: values[name] / values[name][0] for name in (FACTOR, DIVIDENDS) if name in values}
    return replace(quotes, stamps=Timestamps(starts, utc, stamps.zone)[last_rows], values=values)


def _floor_to_interval(wall: Ints, size: int) -> Ints:
    if size % MONTH == 0:
        months = wall.astype("M8[ns]").astype("M8[M]").astype(np.int64)
        return (months - months % (size // MONTH)).astype("M8[M]").astype("M8[ns]").astype(np.int64)
    if size < DAY:
        return wall - wall % DAY % size
    return wall - (wall - (0 if size % WEEK else _FIRST_MONDAY)) % size
