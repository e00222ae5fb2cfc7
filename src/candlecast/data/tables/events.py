"""Application of the `events` and `earnings` options to prices, with findings for unusable dates."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd

from candlecast.arrays import Flags, Ints
from candlecast.data.calendars.kinds import EVERY_DAY
from candlecast.data.events import BEFORE, EARNINGS, UNKNOWN, build_events, classify_event_times, find_next_sessions
from candlecast.data.prices import Bars, Events, Finding, Prices
from candlecast.data.tables.event_rows import ALL_SYMBOLS, read_event_rows
from candlecast.data.tables.records import create_finding
from candlecast.data.timestamps import DAY, Timestamps
from candlecast.errors import DataError, SettingsError
from candlecast.messages import Message, Option
from candlecast.specs.source import SourceSpec
from candlecast.text import format_count, format_timestamp, quote_cell

_SAME_REPORT_DAYS = 30  # Two sources' dates within this distance refer to the same report.
_REPEATED_REPORT_DAYS = 20  # The same within one table, which may list monthly reports.
_MAX_FUTURE_DAYS = 3 * 365  # Measured from the last bar.


def add_events(prices: Prices, spec: SourceSpec, subject: str | None = None) -> Prices:
    """Return `prices` with the dates from `spec.events` and `spec.earnings`.

    Args:
        prices: The prices, with any events from their provider.
        spec: The source options.
        subject: The forecast symbol, if the other symbols are only its inputs.

    Raises:
        DataError: If the events table is invalid.
        SettingsError: If `spec.earnings` is set for several symbols without a `subject`.
    """
    if spec.events is None and spec.earnings is None:
        return prices
    if spec.without_events:
        prices = Prices((replace(bars, events={}) for bars in prices.values()), prices.findings)
    subject = subject or (next(iter(prices)) if len(prices) == 1 else None)
    findings = list(prices.findings)
    if spec.events is not None and not spec.without_events:
        provided, table_findings = _read_events(spec, prices, subject)
        findings += table_findings
        for symbol, events in provided.items():
            findings += _check_event_dates(prices[symbol], events)
        prices = Prices(_merge_events(bars, provided.get(symbol, {})) for symbol, bars in prices.items())
    if spec.earnings:
        if subject is None:
            raise SettingsError(
                t"{Option('earnings')} applies to one symbol, but the prices have {len(prices):,}. "
                t"Give {Option('events')} a file with the columns symbol and date."
            )
        subject_bars, report_findings = _add_next_report(prices[subject], spec.earnings)
        findings += report_findings
        prices = Prices(subject_bars if symbol == subject else bars for symbol, bars in prices.items())
    return Prices(prices.values(), dict.fromkeys(findings))


def _read_events(
    spec: SourceSpec, prices: Prices, subject: str | None
) -> tuple[dict[str, dict[str, Events]], list[Finding]]:
    rows = read_event_rows(spec, prices)
    origin, findings = rows.attrs["origin"], list(rows.attrs["findings"])
    rows.attrs = {}  # pandas copies them in every operation.
    if subject is None and (rows["symbol"] == "").any():
        raise DataError(
            f"{origin} has no column headed symbol, and the prices hold {len(prices):,} symbols. "
            "Add one, with * for a date that applies to all symbols."
        )
    by_symbol = rows.groupby(rows["symbol"].mask(rows["symbol"] == "", subject)).indices
    provided = {}
    for symbol, bars in prices.items():
        if indices := [*by_symbol.get(symbol, ()), *by_symbol.get(ALL_SYMBOLS, ())]:
            provided[symbol], repeat_findings = _build_symbol_events(rows.iloc[indices], bars)
            findings += repeat_findings
    if not len(rows):
        findings.append(create_finding("events_unmatched", f"{origin} lists no dates."))
    if unmatched := rows["name"][rows["symbol"].isna()].tolist():
        names = list(dict.fromkeys(unmatched))
        suffix = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
        message = (
            f"{origin}: left out {format_count(len(unmatched), 'date')} of "
            f"{', '.join(map(quote_cell, names[:3]))}{suffix}, which the prices do not hold."
        )
        if symbols_without_events := [symbol for symbol in prices if symbol not in by_symbol]:
            message += f" It names no date of {symbols_without_events[0]}; spell each symbol as the prices do."
        findings.append(create_finding("events_unmatched", message))
    return provided, findings


def _build_symbol_events(rows: pd.DataFrame, bars: Bars) -> tuple[dict[str, Events], list[Finding]]:
    stamps = Timestamps(rows["wall"].to_numpy(), partial_utc=rows["utc"].to_numpy())
    days, clock_timing = classify_event_times(stamps, bars.calendar.exchange)
    if bars.calendar.weekmask == EVERY_DAY:  # A continuous market has no after-hours period.
        clock_timing = -np.abs(clock_timing)
    timing, kinds = np.where(rows["when"], rows["when"], clock_timing), rows["kind"].to_numpy()
    is_superseded, findings = _find_superseded_reports(days, kinds == EARNINGS), []
    if is_superseded.any():
        message = (
            f"Left out {_format_dates(np.unique(days[is_superseded]))}: a later row dates the same earnings report "
            f"within {_REPEATED_REPORT_DAYS} days."
        )
        findings.append(Finding(bars.symbol, "events_repeated", message))
    masks = {kind: (kinds == kind) & ~is_superseded for kind in sorted(set(kinds))}
    return {kind: build_events(days[mask], timing[mask]) for kind, mask in masks.items()}, findings


def _find_superseded_reports(days: Ints, is_report: Flags) -> Flags:
    """Return a mask of the reports that a later row moves to a nearby day."""
    is_superseded, owners = np.zeros(len(days), bool), dict[int, int]()
    for row in np.flatnonzero(is_report)[::-1]:
        day = int(days[row])
        if day not in owners:
            owners = dict.fromkeys(range(day - _REPEATED_REPORT_DAYS, day + _REPEATED_REPORT_DAYS + 1), day) | owners
        is_superseded[row] = owners[day] != day
    return is_superseded


def _merge_events(bars: Bars, provided: Mapping[str, Events]) -> Bars:
    """Add `provided` events. They replace existing dates of the same event, and earlier future dates."""
    events = dict(bars.events)
    for kind, new in provided.items():
        old = events.get(kind, Events(new.days[:0], new.when[:0]))
        distance_days = np.abs(old.days[:, None] - new.days).min(axis=1)
        is_rescheduled = (old.days > _get_epoch_day(bars, -1)) & (old.days < new.days[-1])
        retained = (distance_days == 0) | (
            ~is_rescheduled & (distance_days > (_SAME_REPORT_DAYS if kind == EARNINGS else 0))
        )
        merged = build_events(np.r_[new.days, old.days[retained]], np.r_[new.when, old.when[retained]])
        if bars.calendar.size == DAY:  # An event on a closed day precedes the next session.
            merged = Events(merged.days, np.where(_is_market_closed(bars, merged.days), BEFORE, merged.when))
        events[kind] = merged
    return replace(bars, events=dict(sorted(events.items())))


def _add_next_report(bars: Bars, report: date) -> tuple[Bars, list[Finding]]:
    day, last = pd.Timestamp(report).value // DAY, _get_epoch_day(bars, -1)
    provided = {EARNINGS: Events(np.array([day]), np.array([UNKNOWN]))}
    findings = list(_check_event_dates(bars, provided))
    if _get_epoch_day(bars, 0) <= day < last:
        message = Message(
            t"{Option('earnings', report)} is before the last bar, {format_timestamp(last * DAY)}, "
            t"so it counts as a past report. Give the date of the next one."
        )
        findings.append(Finding(bars.symbol, "events_past", message))
    return _merge_events(bars, provided), findings


def _get_epoch_day(bars: Bars, row: int) -> int:
    return int(bars.times[row].tz_localize(None).value // DAY)


def _is_market_closed(bars: Bars, days: Ints) -> Flags:
    return np.asarray((days >= _get_epoch_day(bars, 0)) & (find_next_sessions(bars, days) != days))


def _check_event_dates(bars: Bars, provided: Mapping[str, Events]) -> Iterator[Finding]:
    if bars.calendar.size != DAY:
        message = f"Events are used with daily bars only, and these are {bars.calendar.interval_name} bars."
        remedy = t" Give {Option('interval', '1d')}." if bars.calendar.is_intraday else ""
        yield Finding(bars.symbol, "events_unused", Message(t"{message}{remedy}"))
        return
    days = np.sort(np.concatenate([events.days for events in provided.values()]))
    first, last = _get_epoch_day(bars, 0), _get_epoch_day(bars, -1)
    if len(early_days := days[days < first]):
        message = f"Left out {_format_dates(early_days)} before the first bar, {format_timestamp(first * DAY)}."
        yield Finding(bars.symbol, "events_outside", message, matters=len(early_days) == len(days))
    if len(distant_days := days[days > last + _MAX_FUTURE_DAYS]):
        message = (
            f"No forecast reaches {_format_dates(distant_days)}, years after the last bar, "
            f"{format_timestamp(last * DAY)}."
        )
        yield Finding(bars.symbol, "events_outside", message)
    if len(closed_days := days[_is_market_closed(bars, days) & (days <= last + _MAX_FUTURE_DAYS)]):
        message = f"There is no bar on {_format_dates(closed_days)}. Each counts for the next session."
        yield Finding(bars.symbol, "events_closed", message)


def _format_dates(days: Ints) -> str:
    labels = [format_timestamp(day * DAY) for day in (days if len(days) <= 3 else days[[0, -1]])]
    return f"{format_count(len(days), 'event date')} ({(', ' if len(days) <= 3 else ' to ').join(labels)})"
