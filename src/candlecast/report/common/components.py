"""View data for the macros in components.html."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from candlecast.data.calendars.exchanges import MARKETS
from candlecast.data.prices import Finding
from candlecast.messages import Option
from candlecast.report.common import formats, phrases
from candlecast.report.common.columns import Column, TextTable, build_numeric_column
from candlecast.report.common.findings import group_findings

_MAX_FINDING_ROWS = 1500


class KeyFigure(NamedTuple):
    """One item of the `figures` macro."""

    label: str
    value: str
    detail: str


class FindingRow(NamedTuple):
    """One item of the `findings` macro: a message, and the symbols that share it."""

    symbols: str
    message: str
    is_important: bool
    """Whether the finding affects a forecast."""
    remedies: Sequence[Option] = ()


def build_finding_rows(findings: Sequence[Finding]) -> list[FindingRow]:
    """Return a row for each distinct message, with those that affect a forecast first."""
    by_message: dict[str, list[Finding]] = defaultdict(list)
    for group in group_findings(findings):
        for finding in group:
            by_message[finding.message].append(finding)
    rows = []
    for message, group in by_message.items():
        symbols = phrases.format_name_list([finding.symbol for finding in group], 4)
        rows.append(FindingRow(symbols, message, group[0].matters, group[0].remedies))
    rows.sort(key=lambda row: not row.is_important)
    if (excess_count := len(rows) - _MAX_FINDING_ROWS) > 0:
        rows[_MAX_FINDING_ROWS:] = [FindingRow("", f"{excess_count:,} more are in summary.json.", is_important=False)]
    return rows


def build_data_table(data: Sequence[Mapping[str, Any]]) -> TextTable:
    """Format the `data` entry of `build_provenance`."""
    return [
        Column("Symbol", [entry["symbol"] for entry in data]),
        build_numeric_column("Prices", [entry["bars"] for entry in data], formats.format_integer),
        Column("Period", [phrases.format_period(entry["first"], entry["last"]) for entry in data]),
        Column("Calendar", [_format_calendar(entry["calendar"]) for entry in data]),
        Column("SHA-256 of the prices", [entry["sha256"] for entry in data]),
    ]


def _format_calendar(name: str) -> str:
    return MARKETS[name].name if name in MARKETS else name
