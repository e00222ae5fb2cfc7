"""Terminal and JSON summaries of loaded prices and tables. Symbols and messages are rendered without markup."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console
from rich.table import Table
from rich.text import Text

from candlecast.data import Bars, Finding, Prices
from candlecast.data.calendars.kinds import format_time_labels
from candlecast.text import format_count, sanitize_text

_MAX_TABLE_ROWS = 40


def summarize_prices(prices: Prices | None, tables: Mapping[str, pd.DataFrame] = {}) -> dict[str, Any]:
    """Return a JSON-serializable description of each symbol, of the rows of each table, and of all findings."""
    return {
        "symbols": [_summarize_bars(bars) for bars in (prices or {}).values()],
        **{name: json.loads(_format_dates(table).to_json(orient="records")) for name, table in tables.items()},
        "findings": [
            {"symbol": finding.symbol, "code": finding.code, "message": finding.message, "matters": finding.matters}
            for finding in _list_findings(prices, tables)
        ],
    }


def _list_findings(prices: Prices | None, tables: Mapping[str, pd.DataFrame]) -> list[Finding]:
    table_findings = [finding for table in tables.values() for finding in table.attrs["findings"]]
    return list(dict.fromkeys([*(prices.findings if prices else ()), *table_findings]))


def _format_dates(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(**{str(name): table[name].dt.strftime("%Y-%m-%d") for name in table.select_dtypes("datetime")})


def _summarize_bars(bars: Bars) -> dict[str, Any]:
    first, last = format_time_labels(bars.times[[0, -1]], bars.calendar)
    return {
        "symbol": bars.symbol,
        "bars": len(bars),
        "interval": bars.calendar.interval_name,
        "calendar": bars.calendar.name,
        "first": first,
        "last": last,
        "next": format_time_labels(bars.calendar.compute_next_times(bars.times[-1], 1), bars.calendar)[0],
        "last_close": float(bars.close[-1]),
        "basis": bars.basis,
    }


def print_summary(
    prices: Prices | None,
    tables: Mapping[str, pd.DataFrame],
    output_path: Path | None = None,
    show_all_findings: bool = True,
) -> None:
    """Print the symbols in `prices` and the rows of `tables`, followed by the findings.

    Args:
        prices: The loaded prices, if any.
        tables: The loaded holdings, levels, events or universe, by that name.
        output_path: The path to which the prices were written, if any.
        show_all_findings: If False, print only findings that affect a forecast, excluding `old_data`.
    """
    console = Console(highlight=False)
    if prices:
        console.print(_build_symbols_table(prices))
    for name, table in tables.items():
        _print_records(console, name, table)
    findings = [
        finding
        for finding in _list_findings(prices, tables)
        if show_all_findings or (finding.matters and finding.code != "old_data")
    ]
    for title, is_warning in (("Bears on a forecast", True), ("Also noted", False)):
        if section_findings := [finding for finding in findings if finding.matters == is_warning]:
            console.print(Text(f"\n{title}", style="bold yellow" if is_warning else "bold"))
            console.print(_build_findings_table(section_findings))
    if show_all_findings and not findings:
        console.print("\nNothing wrong was found.")
    if prices and output_path:
        bar_count = format_count(sum(map(len, prices.values())), "bar")
        console.print(Text(sanitize_text(f"\nSaved {bar_count} to {output_path}").strip()), soft_wrap=True)


def _print_records(console: Console, name: str, table: pd.DataFrame) -> None:
    unit = f", values in {currency}" if (currency := table.attrs.get("account_currency")) else ""
    console.print(
        Text(sanitize_text(f"{name.title()}: {format_count(len(table), 'row')}{unit}"), "bold"), new_line_start=True
    )
    shown = _format_dates(table.head(_MAX_TABLE_ROWS)).replace("", None).dropna(axis=1, how="all")
    grid = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="bold")
    for column, cells in shown.items():
        grid.add_column(str(column).title(), justify="right" if cells.dtype.kind == "f" else "left", overflow="fold")
    for row in shown.to_dict("records"):
        grid.add_row(*(Text(_format_cell(str(column), cell)) for column, cell in row.items()))
    console.print(grid)
    if len(table) > len(shown):
        console.print(f"{len(table) - len(shown):,} more: --json prints all.", style="dim")


def _format_cell(column: str, cell: Any) -> str:
    if pd.isna(cell):
        return ""
    number_format = {"weight": ".2%", "value": ",.2f"}.get(column, ",.10g")
    return format(cell, number_format) if isinstance(cell, float) else sanitize_text(str(cell))


def _build_symbols_table(prices: Prices) -> Table:
    table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="bold")
    for name in ("Symbol", "Bars", "Size", "Calendar", "First", "Last", "Close", "Basis"):
        table.add_column(name, justify="right" if name in ("Bars", "Close") else "left", overflow="fold")
    for bars in prices.values():
        first, last = (label[:16].replace("T", " ") for label in format_time_labels(bars.times[[0, -1]], bars.calendar))
        size, close = bars.calendar.interval_name, f"{bars.close[-1]:,.7g}"
        cells = (
            sanitize_text(bars.symbol),
            f"{len(bars):,}",
            size,
            bars.calendar.display_name,
            first,
            last,
            close,
            bars.basis,
        )
        table.add_row(*map(Text, cells))
    return table


def _build_findings_table(findings: list[Finding]) -> Table:
    """Build a table with one row per distinct message."""
    symbols_by_message: dict[str, list[str]] = {}
    for finding in findings:
        symbols_by_message.setdefault(finding.message, []).append(finding.symbol)
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(overflow="fold", max_width=22)
    table.add_column(overflow="fold")
    for message, symbols in symbols_by_message.items():
        names = ", ".join(symbols) if len(symbols) <= 3 else f"{symbols[0]} and {len(symbols) - 1:,} more"
        table.add_row(Text(sanitize_text(names)), Text(sanitize_text(message)))
    return table
