"""Appending new bars to a validated history. The combined series is cleaned again, exactly like a single file."""

import math
from dataclasses import replace

import numpy as np

from candlecast.arrays import Floats
from candlecast.data.feed import drop_unfinished_bars
from candlecast.data.prices import Bars, Events, Finding, Prices
from candlecast.data.quality import cleaning
from candlecast.data.quality.validity import drop_invalid_closes
from candlecast.data.quotes import Quotes
from candlecast.data.revisions import MIN_LOG_SPLIT, MismatchError, reconcile_overlap
from candlecast.data.timestamps import (
    DAY,
    HOUR,
    MINUTE,
    Timestamps,
    format_interval,
    infer_interval,
    parse_interval,
    to_datetime_index,
    to_nanoseconds,
    to_utc,
    to_wall,
)
from candlecast.messages import Option
from candlecast.specs.source import SourceSpec
from candlecast.text import format_count, format_timestamp

_DEFAULT_SYMBOL = "prices"
_MIN_STANDALONE_BARS = 30  # No model forecasts from fewer bars.
_MAX_MISSING_BARS = 10
_MIN_CALENDAR_SPAN = 90 * DAY
_COMPARED_BARS = 5
_GRID_BAR_COUNT = 500
_MAX_DELAY, _MAX_DELAY_FRACTION = MINUTE, 1 / 6  # Of a timestamp from the history's grid; the fraction is of a bar.
_ZONE_STEP, _MAX_ZONE_OFFSET = 30 * MINUTE, 14 * HOUR  # Zones and daylight saving time differ by whole steps.


def update_history(histories: Prices, quotes: Quotes, spec: SourceSpec) -> tuple[Bars, list[Finding]]:
    """Merge `quotes` into their symbol's history. If `histories` is empty, start a new history.

    Returns:
        The combined bars and their findings.

    Raises:
        MismatchError: The symbol is not in `histories`, or its interval, time zone or prices are inconsistent.
    """
    quotes = drop_unfinished_bars(quotes)
    if not histories:
        return cleaning.clean_quotes(quotes, spec)
    if (history := _find_history(histories, quotes)) is None:
        raise MismatchError(
            f"{quotes.origin} contains {quotes.symbol}, which is not in the history. Specify the symbol, as in "
            f"update({{{next(iter(histories))!r}: bars}})."
        )
    if not len(quotes):
        return _keep_history(history, quotes)
    return _extend_history(history, quotes, spec)


def prepend_history(histories: Prices, quotes: Quotes, spec: SourceSpec) -> tuple[Bars, list[Finding]]:
    """Prepend the earlier part of the symbol's history to `quotes`. An unrelated series is cleaned on its own.

    Returns:
        The bars, which end where `quotes` end, and their findings.

    Raises:
        MismatchError: `quotes` are inconsistent with the history and too short to use without it.
    """
    quotes = drop_unfinished_bars(quotes)
    if (history := _find_history(histories, quotes)) is None:
        return cleaning.clean_quotes(quotes, spec)
    if not len(quotes):
        return _keep_history(history, quotes)
    try:
        new = _align_to_history(quotes, history, spec)
        order, times = new.stamps.sort_key, to_nanoseconds(history.times)
        if order[0] > times[0] and (len(new) < _MIN_STANDALONE_BARS or _is_continuation(history, new)):
            return _extend_history(history[: int(times.searchsorted(order[-1], side="right"))], quotes, spec)
    except MismatchError:
        if len(quotes) < _MIN_STANDALONE_BARS:
            raise
        return cleaning.clean_quotes(quotes, spec)
    bars, findings = cleaning.clean_quotes(quotes, spec)
    if not np.isin(history.close[-_COMPARED_BARS:], bars.close).any() and bars.symbol == _DEFAULT_SYMBOL:
        return bars, findings
    renamed = [replace(finding, symbol=history.symbol) for finding in findings]
    return replace(
        bars, symbol=history.symbol, events=_merge_events(history, bars), currency=bars.currency or history.currency
    ), renamed


def find_first_row(bars: Bars, quotes: Quotes, spec: SourceSpec) -> int:
    """Return the index of the first of `quotes` in `bars`, which are the result of `prepend_history`."""
    try:
        return int(to_nanoseconds(bars.times).searchsorted(_align_to_history(quotes, bars, spec).stamps.sort_key[0]))
    except MismatchError:  # Nothing was prepended.
        return 0


def assign_single_symbol(histories: Prices, quotes: Quotes) -> Quotes:
    """Give the only symbol of `histories` to a file that names none and is too short to be a series of its own."""
    if len(histories) == 1 and quotes.label is None and len(quotes) < _MIN_STANDALONE_BARS:
        return replace(quotes, symbol=next(iter(histories)))
    return quotes


def _keep_history(history: Bars, quotes: Quotes) -> tuple[Bars, list[Finding]]:
    return history, [replace(finding, symbol=history.symbol) for finding in quotes.findings]


def _find_history(histories: Prices, quotes: Quotes) -> Bars | None:
    if quotes.symbol == _DEFAULT_SYMBOL and len(histories) == 1:
        return next(iter(histories.values()))
    return histories.get(quotes.symbol)


def _merge_events(history: Bars, new: Bars) -> dict[str, Events]:
    """Replace stored events from the first new date onward, since future events may have been rescheduled."""
    events = {**history.events, **new.events}
    for kind in history.events.keys() & new.events.keys():
        old, recent = history.events[kind], new.events[kind]
        first_day = recent.days.min(initial=history.times[-1].value // DAY + 1)
        events[kind] = Events(
            np.r_[old.days[old.days < first_day], recent.days], np.r_[old.when[old.days < first_day], recent.when]
        )
    return events


def _is_continuation(history: Bars, new: Quotes) -> bool:
    """Return whether `new` overlaps `history`, or follows it without a long gap or a possible basis change."""
    if new.stamps.sort_key[0] <= history.times[-1].value:
        return True
    is_level_shift = abs(np.log(new.values["close"][0] / history.close[-1])) > MIN_LOG_SPLIT
    return not is_level_shift and _count_missing_bars(history, new) < _MAX_MISSING_BARS


def _count_missing_bars(history: Bars, new: Quotes) -> int:
    """Count the bars that the calendar expects between `history` and `new`, up to `_MAX_MISSING_BARS`."""
    expected = to_nanoseconds(history.calendar.compute_next_times(history.times[-1], _MAX_MISSING_BARS))
    return int(np.count_nonzero(expected + history.calendar.size // 2 < new.stamps.sort_key[0]))


def _extend_history(history: Bars, quotes: Quotes, spec: SourceSpec) -> tuple[Bars, list[Finding]]:
    """Merge `quotes` into `history`. New bars replace stored bars with the same timestamp."""
    is_naive = quotes.stamps.utc is None and not spec.timezone
    is_zone_assumed = history.calendar.is_intraday and is_naive != (history.times.tz is None)
    old, quotes = Quotes.from_bars(history), _align_to_history(quotes, history, spec)
    old, quotes = reconcile_overlap(old, quotes, is_zone_assumed=is_zone_assumed)
    is_replaced = np.isin(old.stamps.sort_key, quotes.stamps.sort_key)
    if not is_replaced.any() and (missing_count := _count_missing_bars(history, quotes)):
        count = format_count(missing_count, "bar") + (" or more" if missing_count == _MAX_MISSING_BARS else "")
        message = (
            f"The calendar expects {count} before {format_timestamp(quotes.stamps.wall[0])}. If any traded, give them "
            f"too."
        )
        gap = quotes.stamps.sort_key[0] - history.calendar.compute_next_times(history.times[-1], 1)[0].value
        if is_zone_assumed and gap <= _MAX_ZONE_OFFSET and gap % _ZONE_STEP == 0:
            raise MismatchError(t"{message} Otherwise state the bar's time zone, or give {Option('timezone')}.")
        quotes = quotes.add_finding("missed_bars", message)
    combined = _concatenate_quotes(old[~is_replaced], quotes)
    _check_spacing(old, combined)
    bars, findings = _clean_with_calendar(combined, history, spec)
    if not np.isin(old.stamps.sort_key[-len(quotes) - 1 :], to_nanoseconds(bars.times[-2 * len(quotes) - 1 :])).all():
        causes = [finding.message for finding in findings if finding.code in ("new_series", "doubtful_close")]
        raise MismatchError(f"{quotes.origin} cannot follow the bars of {history.symbol}. {' '.join(causes)}".strip())
    bars = replace(bars, events=_merge_events(history, bars))
    return bars if spec.jumps else _restore_adjustments(bars, history, old), findings


def _clean_with_calendar(combined: Quotes, history: Bars, spec: SourceSpec) -> tuple[Bars, list[Finding]]:
    """Clean `combined` with the calendar of `history`, unless that was inferred from too short a span."""
    calendar = history.calendar
    is_provisional = (
        not (calendar.exchange and history.end_known) and history.ends[-1] - history.ends[0] < _MIN_CALENDAR_SPAN
    )
    if is_provisional or spec.calendar:
        return cleaning.clean_quotes(combined, spec.model_construct(calendar=spec.calendar, jumps=spec.jumps))
    generic_name = calendar.name if calendar.name in ("24/7", "weekdays") else None
    name = calendar.exchange.code if calendar.exchange else generic_name
    bars, findings = cleaning.clean_quotes(combined, spec.model_construct(calendar=name, jumps=spec.jumps))
    times = bars.times.tz_convert(history.times.tz) if history.times.tz else bars.times
    ends = cleaning.make_strictly_increasing(calendar.compute_ends(times))
    return replace(bars, calendar=calendar, times=times, ends=ends, end_known=history.end_known), findings


def _align_to_history(quotes: Quotes, history: Bars, spec: SourceSpec) -> Quotes:
    """Sort, deduplicate and convert `quotes` to the history's interval and zone, which a few bars cannot determine."""
    size = history.calendar.size
    quotes = drop_invalid_closes(
        cleaning.select_date_range(
            cleaning.sort_by_time(cleaning.apply_timezone(quotes, spec.timezone)), None, spec.end
        )
    )
    steps = np.diff(np.unique(quotes.stamps.sort_key))
    detected_size = quotes.size or (infer_interval(quotes.stamps.sort_key) if len(steps) >= _COMPARED_BARS else size)
    if spec.interval and parse_interval(spec.interval) != size:
        detected_size = parse_interval(spec.interval)
    elif spec.interval and detected_size < size:
        bars = cleaning.clean_quotes(quotes, spec)[0]
        # The first bar may aggregate an incomplete period.
        complete_bars = bars[1:] if len(bars) > 1 and bars.ends[0] <= history.ends[-1] else bars
        return _align_to_history(Quotes.from_bars(complete_bars), history, spec)
    elif size >= DAY and (steps < 20 * HOUR).any():
        detected_size = int(steps.min())
    if detected_size != size:
        raise MismatchError(
            f"{quotes.origin} has {format_interval(detected_size)} bars, and the history of {history.symbol} has "
            f"{format_interval(size)} bars. Provide bars with the same interval."
        )
    stamps = (
        Timestamps(cleaning.normalize_to_trading_days(quotes.stamps).wall)
        if size >= DAY
        else _snap_to_grid(_convert_to_history_zone(quotes, history), history)
    )
    return cleaning.drop_duplicate_times(replace(quotes, symbol=history.symbol, stamps=stamps, size=size))


def _convert_to_history_zone(quotes: Quotes, history: Bars) -> Timestamps:
    wall, utc, zone = quotes.stamps.wall, quotes.stamps.utc, history.times.tz
    if zone is not None:
        if utc is None and (name := getattr(zone, "key", None)):
            utc = to_utc(wall, name)
        times = (
            to_datetime_index(wall).tz_localize(zone)
            if utc is None
            else to_datetime_index(utc).tz_localize("UTC").tz_convert(zone)
        )
        return Timestamps.from_index(times)
    if utc is None:
        return Timestamps(wall)
    if name := getattr(history.calendar, "zone", None):
        return Timestamps(to_wall(utc, name))
    if utc[0] < history.times[-1].value + 1.5 * history.calendar.size:  # Without a gap, the history is in UTC.
        return Timestamps(utc)
    raise MismatchError(
        f"{quotes.origin} has a time zone, but the history of {history.symbol} has none. "
        "Provide naive timestamps in the history's local time."
    )


def _snap_to_grid(stamps: Timestamps, history: Bars) -> Timestamps:
    """Remove a feed's small delays from `stamps`, if the recent bars of `history` are on a regular grid.

    Raises:
        MismatchError: A later timestamp is too far from the grid. Storing it would block the correct bar.
    """
    size, times = history.calendar.size, to_nanoseconds(history.times[-_GRID_BAR_COUNT:])
    step = math.gcd(size, _ZONE_STEP)
    if ((times - times[-1]) % step).any():
        return stamps
    delays = (stamps.sort_key - times[-1] + step // 2) % step - step // 2
    is_near = np.abs(delays) <= min(_MAX_DELAY, _MAX_DELAY_FRACTION * size)
    for row in np.flatnonzero(~is_near & (stamps.sort_key > times[-1]))[:1]:
        raise MismatchError(
            f"The time {format_timestamp(stamps.wall[row])} is between the bars of {history.symbol}, which are "
            f"{format_interval(size)} long. Use that interval and the history's timestamp convention."
        )
    delays *= is_near
    return replace(stamps, wall=stamps.wall - delays, utc=None if stamps.utc is None else stamps.utc - delays)


def _concatenate_quotes(old: Quotes, new: Quotes) -> Quotes:
    def concatenate_column(name: str) -> Floats:
        return np.concatenate([part.values.get(name, np.full(len(part), np.nan)) for part in (old, new)])

    utc = None if old.stamps.utc is None else np.r_[old.stamps.sort_key, new.stamps.sort_key]
    stamps = Timestamps(np.r_[old.stamps.wall, new.stamps.wall], utc, old.stamps.zone)
    values = {name: concatenate_column(name) for name in {**old.values, **new.values}}
    findings, currency = (*old.findings, *new.findings), new.currency or old.currency
    combined = replace(new, stamps=stamps, values=values, findings=findings, currency=currency)
    return combined[np.argsort(stamps.sort_key, kind="stable")]


def _check_spacing(old: Quotes, combined: Quotes) -> None:
    assert old.size
    steps = np.diff(combined.stamps.sort_key)
    if len(short_steps := np.flatnonzero(steps < np.diff(old.stamps.sort_key).min(initial=old.size))):
        first, second = map(format_timestamp, combined.stamps.wall[short_steps[0] : short_steps[0] + 2])
        raise MismatchError(
            f"{combined.origin} would give {old.symbol} bars at both {first} and {second}, but its bars are "
            f"{format_interval(old.size)} long. Use that interval and the history's timestamp convention."
        )


def _restore_adjustments(bars: Bars, history: Bars, old: Quotes) -> Bars:
    """Keep stored adjustments up to the first changed bar; they may depend on `jumps` overrides or dropped bars."""
    count = min(len(bars), len(old))
    is_unchanged = to_nanoseconds(bars.times)[:count] == old.stamps.sort_key[:count]
    for name in old.values.keys() & {"close", "adj_close"}:
        is_unchanged &= ~(np.abs(getattr(bars, name)[:count] / old.values[name][:count] - 1) > 1e-9)
    if not (prefix_length := count if is_unchanged.all() else int(is_unchanged.argmin())):
        return bars

    def splice_factors(stored: Floats, recomputed: Floats) -> Floats:
        return np.concatenate(
            [
                stored[:prefix_length],
                recomputed[prefix_length:] * (stored[prefix_length - 1] / recomputed[prefix_length - 1]),
            ]
        )

    dividends = [np.ones(len(series)) if series.dividends is None else series.dividends for series in (history, bars)]
    return replace(
        bars,
        factor=splice_factors(history.factor, bars.factor),
        dividends=None if history.dividends is None and bars.dividends is None else splice_factors(*dividends),
        breaks=np.concatenate([history.breaks[:prefix_length], bars.breaks[prefix_length:]]),
    )
