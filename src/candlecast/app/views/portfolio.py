"""The portfolio: holdings that are typed or read from a broker's export, their totals, and their risk."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from candlecast.app.fields import format_number, parse_percentage
from candlecast.app.forms import Form, FormError, count_rows, remove_finding_directories
from candlecast.app.invocations import Invocation
from candlecast.app.views.outputs import RunView, create_run_view
from candlecast.app.views.rendering import render_result
from candlecast.app.workspace import Workspace
from candlecast.data.currencies import resolve_currency
from candlecast.data.prices import Prices
from candlecast.data.tables.holdings import read_holdings
from candlecast.data.tables.symbols import match_symbols
from candlecast.report.common import formats
from candlecast.report.common.columns import Column, TextTable, build_numeric_column
from candlecast.report.common.components import KeyFigure, build_finding_rows
from candlecast.report.common.downloads import format_csv
from candlecast.report.forecast.tables import drop_empty_columns
from candlecast.specs.base import as_list
from candlecast.specs.source import SourceSpec

_RISK_FIELDS = ("horizon", "models", "currency", "fx", "end", "exclude")
_ROW_FIELDS = ("symbol", "direction", "amount", "denomination")
_SIZES = ("quantity", "value", "weight")
_format_amount = formats.create_formatter(",.2f")


class _Holdings(NamedTuple):
    form: Form
    """The typed rows, or the answers about a file."""
    table: pd.DataFrame | None = None
    """As `read_holdings` returns it."""
    file: tuple[str, bytes] | None = None
    """The input of the run. None if there is an error."""


def build_view(workspace: Workspace, query: Mapping[str, str]) -> dict[str, Any]:
    """Return the variables of portfolio.html."""
    run, holdings, prices = build_run_view(workspace), _read_holdings(workspace), workspace.library.selection.prices
    table, matches, excluded = holdings.table, {}, as_list(run.form.texts["exclude"])
    if table is not None:
        matches = match_symbols(table["symbol"][table["kind"] == "security"], prices)
    return {
        "run": run,
        "report": run.output and render_result(run.output.result),
        "attachments": workspace.state.attachments,
        "holdings_form": holdings.form,
        "row_count": count_rows(holdings.form.texts),
        "symbols": [*prices, "CASH"],
        "table": None if table is None else _build_holdings_table(table),
        "totals": [] if table is None else _build_totals(table, prices, matches),
        "findings": [] if table is None else build_finding_rows(table.attrs["findings"]),
        "excluded": excluded,
        "unpriced": [name for name, symbol in matches.items() if symbol is None and name not in excluded],
    }


def build_run_view(workspace: Workspace) -> RunView:
    """Return the form and the result of the risk measurement."""
    form, selection = workspace.get_form("portfolio", _RISK_FIELDS), workspace.library.selection
    invocation = None
    if (file := _read_holdings(workspace).file) and selection.prices:
        invocation = Invocation("risk", selection, form.values, {"holdings": file} | workspace.read_attachments("fx"))
    return create_run_view(workspace, form, invocation, "Measuring the risk")


def _read_holdings(workspace: Workspace) -> _Holdings:
    if not (upload := workspace.state.attachments.get("holdings")):
        return _parse_rows(workspace)
    form, path = workspace.get_form("attachment:holdings", ["decimal"]), workspace.store.get_path(upload)
    with form.catch_errors(path.parent):
        table = read_holdings(path, SourceSpec.parse(form.values))
        table.attrs["findings"] = remove_finding_directories(table.attrs["findings"], path.parent)
        # The command would apply an answer to the prices too, so it reads the holdings as they were understood.
        return _Holdings(form, table, _format_file(table) if form.values else (upload.name, path.read_bytes()))
    return _Holdings(form)


def _parse_rows(workspace: Workspace) -> _Holdings:
    """Parse the typed rows, after which there is always an empty one."""
    texts = workspace.state.forms.get("holdings", {})
    measure = texts.get("measure") if texts.get("measure") in _SIZES else "value"
    used_rows = [
        int(name.partition(".")[2])
        for name, text in texts.items()
        if text.strip() and name.partition(".")[2].isdecimal()
    ]
    indices = range(max(used_rows, default=-1) + 2)
    names = ["measure", *(f"{name}.{index}" for index in indices for name in _ROW_FIELDS)]
    form = Form("holdings", names, texts, parsers={"amount": parse_percentage} if measure == "weight" else {})
    rows = []
    for index in indices:
        symbol, direction, amount, currency = (form.values.get(f"{name}.{index}") for name in _ROW_FIELDS)
        if symbol and amount:
            size = f"-{amount.lstrip('-')}" if direction else amount
            rows.append({"symbol": symbol, measure: size, "currency": currency or ""})
        elif amount:
            form.errors[f"symbol.{index}"] = FormError("Name the symbol, or remove the row.")
    if rows:
        with form.catch_errors():
            frame = pd.DataFrame(rows)
            frame = frame if any(frame["currency"]) else frame.drop(columns="currency")
            file = "holdings.csv", format_csv(frame).encode()
            return _Holdings(form, read_holdings(frame, SourceSpec(decimal="point")), None if form.errors else file)
    return _Holdings(form)


def _format_file(table: pd.DataFrame) -> tuple[str, bytes]:
    sizes = {name: table[name].map(format_number, na_action="ignore") for name in _SIZES}
    return "holdings.csv", format_csv(table.assign(**sizes).dropna(axis="columns", how="all")).encode()


def _build_holdings_table(table: pd.DataFrame) -> TextTable:
    is_short = (table[list(_SIZES)] < 0).any(axis="columns")
    return drop_empty_columns(
        [
            Column("Symbol", list(table["symbol"])),
            Column("Type", [kind.capitalize() for kind in table["kind"]]),
            Column("Side", ["Short" if flag else "Long" for flag in is_short]),
            build_numeric_column("Quantity", table["quantity"], formats.create_formatter(",.10g")),
            build_numeric_column("Value", table["value"], _format_amount),
            build_numeric_column("Weight", table["weight"], formats.format_percent),
            Column("Currency", [text or formats.MISSING for text in table["currency"].fillna("")]),
        ]
    )


def _build_totals(table: pd.DataFrame, prices: Prices, matches: Mapping[str, str | None]) -> list[KeyFigure]:
    """Return the net total in each currency, or of the weights. A quantity is valued at its last close."""
    amounts: dict[str, list[float]] = defaultdict(list)
    is_weighted = table["weight"].notna().all() and table["value"].isna().any()
    account_currency = table.attrs["account_currency"]
    for row in table.fillna({"currency": ""}).to_dict("records"):
        if not math.isnan(row["value"]) and not is_weighted:
            amounts[row["currency"] if account_currency is None else account_currency].append(row["value"])
        elif not math.isnan(row["weight"]):
            amounts["%"].append(row["weight"])
        elif symbol := matches.get(row["symbol"]):
            bars = prices[symbol]
            amounts[resolve_currency(bars) or row["currency"]].append(row["quantity"] * bars.close[-1])
        elif row["kind"] == "cash":
            amounts[row["currency"]].append(row["quantity"])
    totals = []
    for unit, values in amounts.items():
        format_total = formats.format_percent if unit == "%" else _format_amount
        long, short = sum(max(value, 0) for value in values), sum(max(-value, 0) for value in values)
        label = "Net total" + (f" in {unit}" if unit not in ("", "%") else "")
        totals.append(
            KeyFigure(label, format_total(long - short), f"{format_total(long)} long, {format_total(short)} short")
        )
    return totals
