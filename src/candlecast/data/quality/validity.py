"""Validation of price series: reject non-price data, drop invalid rows and mask invalid values."""

from dataclasses import replace

import numpy as np

from candlecast.arrays import Flags, Ints
from candlecast.data.calendars.recognition import infer_calendar, infer_weekend
from candlecast.data.prices import find_idle_bars
from candlecast.data.quotes import SPLIT, Quotes
from candlecast.data.timestamps import DAY, compute_weekday, is_on_weekmask
from candlecast.errors import DataError
from candlecast.messages import Message, Option
from candlecast.text import format_count, format_timestamp

_MIN_FILLED_FRACTION = 0.8
"""The minimum fraction of holidays with a row for a source to be classified as forward-filled."""


_MAX_NEGATIVE_VALUES = 2  # Distinct values; allows one negative oil close, or a sentinel such as -999.
_MAX_MAGNITUDE = 1e30  # Larger values are corrupt, and their ratios would overflow.
_MAX_CLOSE_RATIO = 5  # Of an open, high or low to the nearer adjacent close.
_MAX_GAP_DURATION, _MAX_GAP_BARS = 366 * DAY, 12


def drop_invalid_closes(quotes: Quotes) -> Quotes:
    """Return the rows of `quotes` with a finite, positive close, and add findings for the dropped rows.

    Raises:
        DataError: No row is valid, or the series crosses zero.
    """
    close, wall = quotes.values["close"], quotes.stamps.wall
    close = np.where((np.abs(close) < _MAX_MAGNITUDE) & ((close <= 0) | (close > 1 / _MAX_MAGNITUDE)), close, np.nan)
    valid_mask = close > 0
    if not valid_mask.any():
        raise DataError(f"{quotes.origin}: no row of {quotes.symbol} has both a date and a close above zero.")
    if valid_mask.all():
        return quotes
    if len(negative := np.flatnonzero(close < 0)):
        if len(np.unique(close[negative])) > _MAX_NEGATIVE_VALUES or not valid_mask[negative[-1] :].any():
            raise DataError(
                t"{quotes.origin}: {quotes.symbol} is negative in {len(negative):,} of {len(close):,} bars, the last "
                t"on {format_timestamp(wall[negative[-1]])}. Returns are undefined for a series that crosses zero, "
                t"such as a "
                t"spread, a return or a power price. "
                t"Provide prices, or select the price column with {Option('fields')}."
            )
        # A decline through zero is a real move, so mark the next bar as having no split.
        split_ratios = np.where(np.r_[False, close[:-1] < 0], 1.0, np.nan)
        quotes = replace(quotes, values={SPLIT: split_ratios, **quotes.values})
    if (missing := ~np.isfinite(close)).any():
        message = (
            f"Dropped {format_count(missing.sum(), 'row')} with no close, the last dated "
            f"{format_timestamp(wall[missing][-1])}."
        )
        quotes = quotes.add_finding("missing_close", message, matters=bool(missing[-1]))
    if (rows := np.flatnonzero(close <= 0)).size:
        quotes = quotes.add_finding(
            "nonpositive_close",
            f"Dropped {format_count(len(rows), 'bar')} with a close at or below zero, where a return has no meaning "
            f"(the last is {close[rows[-1]]:g} on {format_timestamp(wall[rows[-1]])}).",
        )
    return quotes[valid_mask]


def remove_implausible_values(quotes: Quotes) -> Quotes:
    """Drop or mask implausible data in sorted `quotes` with positive closes. Heikin-Ashi bars raise `DataError`."""
    quotes = _mask_placeholders(quotes)
    _reject_heikin_ashi(quotes)
    return _mask_outlier_prices(_drop_inconsistent_closes(quotes))


def find_series_starts(wall: Ints) -> Ints:
    """Return the rows that follow a very long gap, after which a reused ticker may denote another company."""
    steps = np.diff(wall)
    gap_indices = np.flatnonzero(steps > _MAX_GAP_DURATION)
    return gap_indices[steps[gap_indices] > _MAX_GAP_BARS * np.median(steps)] + 1 if len(gap_indices) else gap_indices


def select_latest_series(quotes: Quotes) -> Quotes:
    """Drop the bars before the last of `find_series_starts`."""
    if not len(starts := find_series_starts(wall := quotes.stamps.wall)):
        return quotes
    gap_index = int(starts[-1]) - 1
    end_option = Option("end", format_timestamp(wall[gap_index])[:10])
    message = Message(
        t"There are no bars from {format_timestamp(wall[gap_index])} to {format_timestamp(wall[gap_index + 1])}, so a "
        t"new series starts there. To use the {format_count(gap_index + 1, 'earlier bar')} instead, "
        t"give {end_option}."
    )
    return quotes[gap_index + 1 :].add_finding("new_series", message)


def _mask_placeholders(quotes: Quotes) -> Quotes:
    """Replace placeholders for missing values, such as a price of 0, with NaN."""
    invalid_masks = {
        name: (column < 0 if name == "volume" else column < 1 / _MAX_MAGNITUDE) | (column > _MAX_MAGNITUDE)
        for name, column in quotes.values.items()
        if name in ("open", "high", "low", "adj_close", "volume")
    }
    return _mask_values(quotes, invalid_masks, "nonpositive_price", "An impossible {}, such as 0,", matters=False)


def _mask_outlier_prices(quotes: Quotes) -> Quotes:
    """Replace prices far from the adjacent closes, such as a low in pounds with a close in pence, with NaN."""
    close = quotes.values["close"]
    previous_close = np.r_[close[0], close[:-1]]
    upper_bound, lower_bound = (
        _MAX_CLOSE_RATIO * np.maximum(close, previous_close),
        np.minimum(close, previous_close) / _MAX_CLOSE_RATIO,
    )
    invalid_masks = {
        name: (column > upper_bound) | (column < lower_bound)
        for name, column in quotes.values.items()
        if name in ("open", "high", "low")
    }
    subject = f"A price over {_MAX_CLOSE_RATIO} times above or below the closes beside it ({{}})"
    return _mask_values(quotes, invalid_masks, "stray_price", subject, matters=True)


def _mask_values(quotes: Quotes, invalid_masks: dict[str, Flags], code: str, subject: str, *, matters: bool) -> Quotes:
    if not (invalid_masks := {name: rows for name, rows in invalid_masks.items() if rows.any()}):
        return quotes
    rows = np.flatnonzero(np.logical_or.reduce(list(invalid_masks.values())))
    masked_columns = {name: np.where(mask, np.nan, quotes.values[name]) for name, mask in invalid_masks.items()}
    message = (
        f"{subject.format(' or '.join(sorted(invalid_masks)))} counts as unknown in {format_count(len(rows), 'bar')}, "
        f"the last on {format_timestamp(quotes.stamps.wall[rows[-1]])}."
    )
    return replace(quotes, values={**quotes.values, **masked_columns}).add_finding(code, message, matters=matters)


def _drop_inconsistent_closes(quotes: Quotes) -> Quotes:
    """Drop bars whose close is far outside their range while the range remains at the previous price level."""
    if not {"high", "low"} <= quotes.values.keys():
        return quotes
    close, high, low = (quotes.values[name] for name in ("close", "high", "low"))
    candidates = np.flatnonzero((close > 1.02 * high) | (close < low / 1.02))
    invalid_rows: list[int] = []
    for row in candidates[candidates > 0].tolist():
        previous_row = next(index for index in range(row - 1, -1, -1) if index not in invalid_rows[-20:])
        distance, previous_distance = (
            max(np.log(close[index] / high[row]), np.log(low[row] / close[index])) for index in (row, previous_row)
        )
        if previous_distance < 0.2 * distance and high[row] > low[row]:
            abs_returns = np.abs(np.diff(np.log(close[max(0, row - 30) : row])))
            invalid_rows += (
                [row] if abs_returns.any() and distance > 6 * np.median(abs_returns[abs_returns > 0]) else []
            )
    if not invalid_rows:
        return quotes
    row, wall = invalid_rows[-1], quotes.stamps.wall
    example = f"{close[row]:,.7g} on {format_timestamp(wall[row])}, outside {low[row]:,.7g} to {high[row]:,.7g}"
    if row == len(close) - 1:
        message = f"The last close is contradicted by its own Low and High ({example}), so that bar was dropped."
        quotes = quotes.add_finding("doubtful_close", message)
    else:
        message = (
            f"Dropped {format_count(len(invalid_rows), 'bar')} whose Low and High contradict its close "
            f"(the last: {example})."
        )
        quotes = quotes.add_finding("bad_tick", message, matters=False)
    return quotes[np.delete(np.arange(len(close)), invalid_rows)]


def _reject_heikin_ashi(quotes: Quotes) -> None:
    """Raise `DataError` for averaged candles, which are autocorrelated by construction and not tradable."""
    if "open" not in quotes.values:
        return
    open_, close = (quotes.values[name][-2000:] for name in ("open", "close"))
    body = np.abs(close - open_)[:-1]
    if (has_body := body > 0).sum() < 20:
        return
    is_large = body >= np.median(body[has_body])  # Least affected by rounding.
    if np.mean(np.abs(open_[1:] - (open_ + close)[:-1] / 2)[is_large] <= 0.2 * body[is_large]) > 0.9:
        raise DataError(
            f"{quotes.origin}: the bars of {quotes.symbol} are Heikin-Ashi averages, not prices: each Open is the mean "
            "of the last Open and Close. Switch the chart to ordinary candles and export it again."
        )


def find_untraded_rows(quotes: Quotes) -> Flags:
    """Return a mask of the rows that repeat the previous close, with empty or repeated range and volume."""
    values = quotes.values

    def is_repeated(name: str) -> Flags:
        return np.append(False, values[name][1:] == values[name][:-1])

    changed_columns = {
        name: np.where(is_repeated(name), np.nan, values[name]) for name in values.keys() & {"high", "low", "volume"}
    }
    return find_idle_bars({"close": values["close"], **changed_columns})


def drop_filler_rows(quotes: Quotes, size: int, calendar_name: str | None) -> Quotes:
    """Drop forward-filled rows on weekends and holidays. Idle bars within a session are retained.

    Args:
        quotes: Sorted rows.
        size: The bar interval in nanoseconds.
        calendar_name: The `calendar` option, or None to infer it.
    """
    if size > DAY or not (idle := find_untraded_rows(quotes)).any():
        return quotes
    days = quotes.stamps.wall // DAY
    weekend = infer_weekend(days, ~idle) & (calendar_name is None or calendar_name.lower() not in ("24/7", "crypto"))
    # FX trades on six UTC days per week. Its Saturday rows are retained; only the calendar skips that day.
    filler = idle & weekend[compute_weekday(days)] & (size < DAY or weekend.sum() > 1)
    if size < DAY:  # The weekend closure extends into the adjacent days.
        run_ids = np.cumsum(~idle)
        filler = idle & np.isin(run_ids, run_ids[filler])
    else:
        calendar, is_confident = infer_calendar(
            quotes.symbol, quotes.stamps[~filler], size, ~idle[~filler], calendar_name
        )
        if is_confident and calendar.exchange and (closed_days := days[idle][~calendar.is_session(days[idle])]).size:
            span = np.arange(days[0], days[-1] + 1)
            holidays = span[is_on_weekmask(span, calendar.weekmask) & ~calendar.is_session(span)]
            # Holiday lists contain errors, so an isolated idle row on a holiday may be a real session.
            if np.isin(holidays, closed_days).sum() >= _MIN_FILLED_FRACTION * len(holidays):
                filler |= np.isin(days, closed_days)
    if not filler.any():
        return quotes
    message = (
        f"Dropped {format_count(int(filler.sum()), 'row')} that only repeated the last price while the market was "
        f"shut, "
        f"the last on {format_timestamp(quotes.stamps.wall[filler][-1])}."
    )
    return quotes[~filler].add_finding("filler_rows", message, matters=bool(filler.mean() > 0.1 or filler[-1]))
