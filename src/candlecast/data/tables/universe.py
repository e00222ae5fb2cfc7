"""Reader of the periods in which each symbol is a member of a universe."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from candlecast.data.parsing.times import is_time
from candlecast.data.tables.columns import SYMBOL, Column, Layout, is_symbol
from candlecast.data.tables.records import Records, read_records, report_invalid_rows, report_unread, resolve_symbols
from candlecast.data.timestamps import DAY, NO_TIME, to_datetime_index
from candlecast.errors import DataError
from candlecast.specs.source import SourceSpec

LAYOUT = Layout(
    "members",
    {
        "symbol": SYMBOL,
        "start": Column("start,from,in date,date in,*start,*from,*added,*entry,*begin,*opt in,since,joined,first date"),
        "end": Column("end,to,out date,date out,*end,*ending,*thru,*removed,*exit,*until,*opt out,*to,left,last date"),
        "date": Column("date,as of,*date"),
    },
    required=[["symbol"]],
    positional=[{"symbol": is_symbol}, {"symbol": is_symbol, "start": is_time, "end": lambda _: True}],
)
_OPEN_END = r"(?i)present|current|now|today|active|9999\D.*|.*\D9999"


def read_universe(
    source: object, source_spec: SourceSpec | None = None, symbols: Iterable[str] | None = None
) -> pd.DataFrame:
    """Read the periods of membership from a file or a DataFrame.

    Args:
        source: A table with a symbol and, optionally, the first and last day of each period.
        source_spec: The options for reading.
        symbols: The symbols of the run. Names take their spelling, and invalid rows of other symbols are left out.

    Returns:
        The columns `symbol, start, end`, with NaT for an open end, and the findings in `attrs["findings"]`.

    Raises:
        DataError: If the table is empty, or a row of one of `symbols` is invalid.
    """
    tables, unmatched = read_records(source, LAYOUT, source_spec)
    available = None if symbols is None else list(symbols)
    table = pd.concat([_parse_periods(records, available) for records in tables], ignore_index=True)
    if not len(table):
        raise DataError(f"{tables[0].origin} lists no members. Add rows of symbol, start and end.")
    findings = [finding for records in tables for finding in records.findings]
    table.attrs["findings"] = findings + report_unread(unmatched, "which have no symbol column")
    return table


def _parse_periods(records: Records, symbols: list[str] | None) -> pd.DataFrame:
    if "date" in records and "start" not in records and "end" not in records:
        raise DataError(
            f"{records.origin} has a date but no start or end. Give one row for each period of membership, "
            "with the columns symbol, start and end."
        )
    names = records.get_symbols()
    matches = names if symbols is None else resolve_symbols(names, symbols)
    starts, ends = records.parse_dates("start").wall, records.parse_dates("end", _OPEN_END).wall
    for row in np.flatnonzero((ends != NO_TIME) & (ends < starts // DAY * DAY) & (starts != NO_TIME)):
        records.reject_cell(row, "end", "is before the start. Correct one of the dates.")
    for row in np.flatnonzero([not name for name in names]):
        records.reject_cell(row, "symbol", "is not a symbol. Give every period its symbol.")
    records.raise_errors(row for row, match in enumerate(matches) if match or not names[row])
    records.findings.extend(report_invalid_rows(records.errors.values()))
    columns = {name: to_datetime_index(days).normalize() for name, days in (("start", starts), ("end", ends))}
    table = pd.DataFrame({"symbol": [match or name for match, name in zip(matches, names, strict=True)], **columns})
    return table.drop(index=list(records.errors))
