"""Parsing of a table of events into rows of symbol, kind, time and timing."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from unicodedata import normalize

import numpy as np
import pandas as pd

from candlecast.data.events import AFTER, BEFORE, DIVIDEND, EARNINGS, UNKNOWN
from candlecast.data.parsing.lexicon import tokenize
from candlecast.data.parsing.times import find_zone, get_partial_utc, is_time, parse_clock
from candlecast.data.schema.vocabulary import FIELD_HEADINGS
from candlecast.data.tables.columns import SYMBOL, Column, Layout, is_symbol
from candlecast.data.tables.records import Records, read_records, report_unread, resolve_symbols
from candlecast.data.timestamps import DAY, NO_TIME, Timestamps
from candlecast.errors import DataError
from candlecast.specs.source import SourceSpec
from candlecast.text import format_count, quote_cell, sanitize_text

ALL_SYMBOLS = "*"
_TIMING_PATTERNS = {
    BEFORE: r"(before|pre)($|mar|mkt|open|the|bell|hour|trad|sess)|bmo|bto|am$|morning|during|dmh|dmt|intraday|vorbors",
    AFTER: r"(after|post)($|mar|mkt|close|the|bell|hour|trad|sess)|amc|ah$|pm$|evening|nachbors",
    UNKNOWN: r"not(supplied|known)|unknown|unspecified|unconfirmed|tns|tas|tb[acd]|$",
}
_EARNINGS_KIND = re.compile(r"\b(earnings?|results|eps|quartalszahlen)\b")
_REPORT_STATUS = re.compile(
    r"((un)?confirmed|estimated?|expected|projected|tentative|inferred|verified|actual|reported|upcoming|scheduled"
    r"|quarterly|annual|interim|report|q[1-4]|h[12]|fy|\d| )*"
)
"""Matches a cell that is empty, or only gives a report's status or period."""
_DIVIDEND_KIND = re.compile(r"((cash|regular|special|quarterly) )?(ex ?)?(div|dividends?|dividende|date)( ex)?( date)?")
_MAX_EVENT_KINDS = 20


def _parse_timing(text: str) -> int | None:
    key = "".join(tokenize(text)).removeprefix("time")
    return next((timing for timing, pattern in _TIMING_PATTERNS.items() if re.match(pattern, key)), None)


def _is_status(text: str) -> bool:
    return bool(_REPORT_STATUS.fullmatch(" ".join(tokenize(text))))


def _is_timing(text: str) -> bool:
    return _parse_timing(text) is not None or not np.isnan(parse_clock(text)[0])


LAYOUT = Layout(
    "events",
    {
        # `name` is the event's name here.
        "symbol": replace(SYMBOL, headings=SYMBOL.headings.removesuffix(",name,company")),
        "ex_date": Column("ex date,*ex date,*ex dividend,*ex div,*exdividend,ex tag"),
        # Report dates take precedence: in a vendor's table that has both, `date` is the end of the quarter.
        "date": Column(
            "report date,reported date,earnings date,announcement date,event date,*earnings date,*report date,"
            f"{FIELD_HEADINGS['date'][0].replace(' ', ',')},*date,earnings,next earnings,day,timestamp,termin",
            "fiscal period quarter ending end record pay payment payable declaration update updated modified",
            is_sole=True,
        ),
        "when": Column(
            "when,timing,before after market,report time,earnings call time,session,time of day,*timing,*bmo,*when",
            identifies=lambda cell: _parse_timing(cell) in (BEFORE, AFTER),
        ),
        "zone": Column("time zone,tz,zone", accepts=find_zone),
        "time": Column("time,hour,uhrzeit,heure,*time", "update updated modified", accepts=_is_timing),
        "kind": Column("kind,event type,type,event,event name,category", accepts=lambda cell: not _is_status(cell)),
    },
    required=[["date", "ex_date"]],
    positional=[
        {"date": is_time},
        {"symbol": is_symbol, "date": is_time},
        {"symbol": is_symbol, "date": is_time, "when": _is_timing},
    ],
)


def read_event_rows(spec: SourceSpec, symbols: Collection[str] | None = None) -> pd.DataFrame:
    """Read the table `spec.events`.

    Args:
        spec: The source options.
        symbols: The symbols of the run. Invalid rows of other symbols are left out. None means all.

    Returns:
        The columns `name` (as written; `ALL_SYMBOLS`; or empty without a symbol column), `symbol` (its match, if any),
        `kind`, `wall` and `utc` (nanoseconds), and `when` (the stated timing). `attrs` has `findings` and `origin`.

    Raises:
        DataError: If a row that applies to one of `symbols` is invalid, or there are too many kinds.
    """
    tables, unmatched = read_records(spec.events, LAYOUT, spec)
    sheets = [records.section.table.label for records in tables]
    names_sheets = len(set(sheets)) > 1 and any(resolve_symbols(sheets, symbols) if symbols else map(is_symbol, sheets))
    parts = [rows for records in tables for rows in _parse_table(records, symbols, names_sheets)]
    rows = pd.concat(parts, ignore_index=True)
    if (count := rows["kind"][rows["symbol"].notna()].nunique()) > _MAX_EVENT_KINDS:
        raise DataError(
            f"{tables[0].origin} has {count:,} kinds of event, and the limit is {_MAX_EVENT_KINDS}. "
            f"In the column {quote_cell(tables[0].get_heading('kind'))}, give events of one kind the same name."
        )
    findings = [finding for records in tables for finding in records.findings]
    rows.attrs = {"findings": findings + report_unread(unmatched, "which have no date"), "origin": tables[0].origin}
    return rows


def _parse_table(records: Records, symbols: Collection[str] | None, names_sheets: bool) -> Iterator[pd.DataFrame]:
    """Yield the rows of the date column and of the ex-dividend date column."""
    # Beside an ex-dividend date, a plain date is that of the announcement or payment.
    has_events = "ex_date" not in records or re.search("(?i)earn|report|event", records.get_heading("date"))
    for column in (name for name in ("date" if has_events else "", "ex_date") if name in records):
        stamps = records.parse_dates(column)
        if column == "date":
            kinds = [*map(_parse_kind, records.get_texts("kind"))]
            stamps, when = _parse_timings(records, stamps)
        else:
            kinds, when = [DIVIDEND] * len(records), np.full(len(records), UNKNOWN)
        names = _read_names(records, kinds, records.section.table.label if names_sheets else "")
        matches = resolve_symbols(names, names if symbols is None else symbols)
        matches = [name if name in ("", ALL_SYMBOLS) else match for name, match in zip(names, matches, strict=True)]
        is_relevant = np.array([match is not None for match in matches], bool)
        records.raise_errors(np.flatnonzero(is_relevant).tolist())
        if column == "date" and len(undated := np.flatnonzero(is_relevant & (stamps.wall == NO_TIME))):
            first = f"{records.section.table.unit} {records.section.line_numbers[undated[0]]:,}"
            records.add_finding(
                "events_undated", f"left out {format_count(len(undated), 'row')} with no date ({first})."
            )
        rows = pd.DataFrame({"name": names, "symbol": matches, "kind": kinds}, dtype=object)
        when = np.where(rows["kind"] == DIVIDEND, BEFORE, when)  # The price drops at the ex-day's open.
        yield rows.assign(wall=stamps.wall, utc=get_partial_utc(stamps), when=when)[stamps.wall != NO_TIME]


def _read_names(records: Records, kinds: list[str], sheet: str) -> list[str]:
    """Fill blank symbols: a company's event continues the symbol above, as under a merged cell; others apply to all."""
    is_company_event = [kind in (EARNINGS, DIVIDEND) for kind in kinds]
    if "symbol" not in records:
        return [sheet or ("" if is_own else ALL_SYMBOLS) for is_own in is_company_event]
    names, previous, filled_count = records.get_symbols(), "", 0
    for row, name in enumerate(names):
        if not name and is_company_event[row]:
            filled_count += 1
            if previous in ("", ALL_SYMBOLS):
                records.reject_cell(row, "symbol", "is not a symbol. Give one, or * for all symbols.")
        previous = name or previous
        names[row] = previous if is_company_event[row] else name or ALL_SYMBOLS
    if filled_count:
        message = f"gave {format_count(filled_count, 'row')} with no symbol the symbol above. For all symbols, write *."
        records.add_finding("events_filled", message)
    return names


def _parse_timings(records: Records, stamps: Timestamps) -> tuple[Timestamps, np.ndarray]:
    """Return `stamps` with any separate times of day, and the timings that are stated in words."""
    wall, utc, timings = stamps.wall.copy(), get_partial_utc(stamps), np.full(len(records), UNKNOWN)
    for column in ("time", "when"):
        texts = records.get_texts(column)
        parsed = {text: (_parse_timing(text), *parse_clock(text)) for text in set(texts)}
        for row, text in enumerate(texts):
            timing, clock, offset = parsed[text]
            if timing is not None:
                timings[row] = timing or timings[row]
            elif np.isnan(clock) or (text.isdigit() and len(text) < 3):
                problem = "is not a valid timing. Use before, after, a time of day or an empty cell."
                records.reject_cell(row, column, problem)
            elif wall[row] != NO_TIME:
                wall[row] = wall[row] // DAY * DAY + int(clock)
                utc[row] = NO_TIME if np.isnan(offset) else wall[row] - int(offset)
    columns = ("when", "time", "date", "zone")
    if any(re.search(r"\b[CI]ST\b", text) for name in columns for text in set(records.get_texts(name))):
        records.add_finding("events_zone", "CST and IST name several zones, so such times were read as the exchange's.")
    return records.apply_zones(Timestamps(wall, partial_utc=utc), columns), timings


def _parse_kind(text: str) -> str:
    words = " ".join(tokenize(text))
    if _EARNINGS_KIND.search(words) or _is_status(text):
        return EARNINGS
    if _DIVIDEND_KIND.fullmatch(words):
        return DIVIDEND
    return " ".join(normalize("NFKC", sanitize_text(text)).casefold().split())
