"""The tables of holdings, levels, events and universes as they were read, for display."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pandas as pd

from candlecast.data.events import AFTER, BEFORE, UNKNOWN
from candlecast.data.prices import Prices
from candlecast.data.schema.names import match_headings
from candlecast.data.tables import event_rows, levels, universe
from candlecast.data.tables.holdings import layout, read_holdings
from candlecast.data.tables.records import read_records
from candlecast.data.timestamps import NO_TIME
from candlecast.errors import DataError
from candlecast.specs.source import SourceSpec
from candlecast.text import format_timestamp

_TIMING_NAMES = {BEFORE: "before", UNKNOWN: "", AFTER: "after"}
_SIGNATURES = {
    "levels": (levels.LAYOUT, {"symbol"}),
    "holdings": (layout.LAYOUT, {"symbol", "identifier", "name"}),
    "universe": (universe.LAYOUT, {"start", "end"}),
    "events": (event_rows.LAYOUT, {"symbol", "when", "kind"}),
}
"""Each layout, with the columns of which a table needs one to be identified as such without an option."""


def _inspect_levels(source: object, spec: SourceSpec, prices: Prices | None) -> pd.DataFrame:
    table = levels.read_levels(source, spec)
    findings = table.validate(table.errors if prices is None else prices)
    frame = pd.DataFrame([{"symbol": symbol} | cells for symbol, cells in table.levels.items()])
    frame.attrs["findings"] = findings
    return frame[[name for name in levels.LAYOUT.columns if name in frame]]


def _inspect_events(source: object, spec: SourceSpec, prices: Prices | None) -> pd.DataFrame:
    rows = event_rows.read_event_rows(spec.copy_with(events=source), prices)
    frame = pd.DataFrame(
        {
            "symbol": rows["name"],
            "kind": rows["kind"],
            "time": [format_timestamp(wall) for wall in rows["wall"]],
            "utc": [format_timestamp(utc) if utc != NO_TIME else "" for utc in rows["utc"]],
            "when": rows["when"].map(_TIMING_NAMES),
        }
    )
    frame.attrs = rows.attrs
    return frame


READERS: dict[str, Callable[[object, SourceSpec, Prices | None], pd.DataFrame]] = {
    "holdings": lambda source, spec, _: read_holdings(source, spec),
    "levels": _inspect_levels,
    "events": _inspect_events,
    "universe": universe.read_universe,
}
"""Each returns a table's rows, with `attrs["findings"]`. With prices, only their symbols' rows must be valid."""


def identify_table(path: str) -> str | None:
    """Return the key in `READERS` of the kind of table that the file `path` holds, or None for prices or other data."""
    for name, (table_layout, columns) in _SIGNATURES.items() if Path(path).is_file() else ():
        with suppress(DataError):
            records = read_records(path, table_layout).tables[0]
            fields = {role.field for role in match_headings(records.section.header) if role}
            has_prices = "date" in fields and ("high" in fields or ("close" in fields and name != "holdings"))
            if not has_prices and not columns.isdisjoint(records.indices):
                return name
    return None
