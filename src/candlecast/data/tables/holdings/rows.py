"""Parsing of one table of holdings into signed, classified rows."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from candlecast.arrays import Floats
from candlecast.data.parsing.lexicon import FIAT_CURRENCIES
from candlecast.data.parsing.numbers import find_currency
from candlecast.data.tables.columns import parse_side
from candlecast.data.tables.holdings.currencies import add_currencies
from candlecast.data.tables.holdings.instruments import (
    CASH,
    OTHER,
    SECURITY,
    Instrument,
    are_account_types,
    classify_instrument,
    is_ticker,
)
from candlecast.data.tables.holdings.repeats import find_repeats
from candlecast.data.tables.records import Records
from candlecast.data.tables.symbols import is_isin
from candlecast.errors import DataError
from candlecast.text import format_count, quote_cell

SIZES = ["quantity", "value", "weight"]
_QUANTITY_UNIT = r"(?i) ?(shares?|units?|stück|stk?\.?)$"
_TICKER_IN_NAME = re.compile(rf" \((?!(?:ACC|DIST|INC|ADR|{FIAT_CURRENCIES.replace(' ', '|')})\))([A-Z.]{{1,6}})\)$")
_MAX_LEVERAGE = 10
"""Weights whose gross sum is larger are percentages."""
_MAX_ROUNDING = 0.02


def parse_rows(records: Records) -> pd.DataFrame:
    """Return one row for each position in `records`, without totals, lots, earlier snapshots and closed positions.

    Raises:
        DataError: If a position has no symbol or size, or an invalid cell.
    """
    records = _resolve_columns(records)
    value_column = "value" if "value" in records else "local_value"
    # A column that only describes a position, or duplicates its size, cannot invalidate the row.
    lenient = replace(records, errors={}, findings=[])
    has_amounts = value_column in records or "quantity" in records
    rows = pd.DataFrame(
        {
            "symbol": pd.Series(_read_symbols(records), dtype=object),
            "quantity": records.parse_numbers("quantity", _QUANTITY_UNIT),
            "value": records.parse_numbers(value_column),
            "weight": (lenient if has_amounts else records).parse_numbers("weight"),
            **{name: lenient.parse_numbers(name) for name in ("price", "exposure", "multiplier", "strike")},
            "location": [records.format_location(row) for row in range(len(records))],
        }
    )
    rows = add_currencies(records, _apply_sides(records, _classify_rows(records, rows)), value_column)
    rows = rows[~find_repeats(records, rows)]
    rows = _drop_labels(records, rows)
    for name in (value_column, "quantity"):
        for row in np.flatnonzero(records.get_unit_mask(name)):
            records.reject_cell(row, name, f"is a percentage, not a {name}. Rename the column to 'weight'.")
    rows = rows.assign(weight=_to_fractions(records, rows, has_amounts))
    records.raise_errors(rows.index)
    amounts = rows[["quantity", "value", "exposure"]]
    is_open = amounts.fillna(0).any(axis=1) | (amounts.isna().all(axis=1) & (rows["weight"] != 0))
    return _fill_values(rows[is_open])


def _resolve_columns(records: Records) -> Records:
    """Assign the columns whose heading is missing, unknown or ambiguous (`Amount`) from the rest of the table."""
    indices = dict(records.indices)
    first_cells = [row[0] for row in records.section.rows]
    is_unassigned = "symbol" not in records and 0 not in indices.values() and len(set(first_cells)) == len(records)
    if is_unassigned and all(is_ticker(cell) and cell.isupper() for cell in first_cells):
        indices["symbol"] = 0
    column = "weight" if records.section.positions else "amount"
    has_sign = any(find_currency(text) for text in [records.get_heading(column), *records.get_texts(column)])
    if records.section.positions and has_sign:
        indices["value"] = indices.pop("weight")
    elif "amount" in records:
        has_value = "value" in records or "local_value" in records
        if not (has_value or has_sign or "quantity" in records or "weight" in records):
            raise DataError(
                f"{records.origin}: the column {quote_cell(records.get_heading('amount'))} may be a value or a "
                "quantity. Rename it to one of these."
            )
        if has_value or has_sign or "quantity" in records:
            indices.setdefault("quantity" if has_value else "value", indices.pop("amount"))
    return replace(records, indices=indices)


def _read_symbols(records: Records) -> list[str]:
    """Return each row's ticker, or else its ISIN or other identifier, or else its name."""
    columns = [records.get_symbols(name) for name in ("symbol", "identifier", "name")]
    if "symbol" not in records and "identifier" not in records:
        columns[1] = [match[1] if (match := _TICKER_IN_NAME.search(name)) else "" for name in columns[2]]
    mapped = set((records.spec.symbol_map or {}).values())
    return [
        next((cell for cell in cells if cell in mapped), None) or next(filter(None, cells), "")
        for cells in zip(*columns, strict=True)
    ]


def _classify_rows(records: Records, rows: pd.DataFrame) -> pd.DataFrame:
    names, types, expiries = (records.get_texts(name) for name in ("name", "type", "expiry"))
    if records.get_heading("type") != "kind" and are_account_types(types):
        types = [""] * len(types)
    unit_prices = (
        rows["price"].fillna((rows["value"] / rows["quantity"]).abs()).mask(rows["value"] == rows["quantity"], 1)
    )
    has_expiry = [bool(re.search("[1-9]", text)) for text in expiries]
    cells = zip(
        rows["symbol"], names, types, unit_prices, rows["multiplier"], rows["strike"] > 0, has_expiry, strict=True
    )
    results = [classify_instrument(Instrument(*row)) for row in cells]
    if records.get_heading("type") == "kind" and set(types) <= {SECURITY, CASH, OTHER}:  # As `read_holdings` gives.
        results = [(kind, multiplier) for kind, (_, multiplier) in zip(types, results, strict=True)]
    symbols = [
        f"{symbol} {expiry} {strike:g}" if strike > 0 and is_ticker(symbol) and symbol.isalpha() else symbol
        for symbol, expiry, strike in zip(rows["symbol"], expiries, rows["strike"], strict=True)
    ]  # An option may be listed under the ticker of its underlying.
    return rows.assign(
        symbol=pd.Series(symbols, dtype=object),
        label=[f"{symbol} {name}" for symbol, name in zip(symbols, names, strict=True)],
        kind=[kind for kind, _ in results],
        multiplier=np.array([multiplier for _, multiplier in results], float),
    )


def _apply_sides(records: Records, rows: pd.DataFrame) -> pd.DataFrame:
    """Make all sizes of a short negative, whichever cell marks it."""
    texts = records.get_texts("side")
    for row, text in enumerate(texts):
        if text and not parse_side(text) and rows["kind"][row] != CASH and text.lower() != "flat":
            records.reject_cell(row, "side", "is not a valid side. Use 'long' or 'short'.")
    is_short = np.array([parse_side(text) == "short" for text in texts], bool)
    is_short |= np.array([text.lower() == "short" for text in records.get_texts("type")], bool)
    # A derivative's value is its profit, whose sign is independent of the side.
    is_short |= (rows["quantity"] < 0) | ((rows["kind"] != OTHER) & (rows["value"] < 0))
    return rows.assign(**{name: rows[name].mask(is_short, -rows[name].abs()) for name in (*SIZES, "exposure")})


def _drop_labels(records: Records, rows: pd.DataFrame) -> pd.DataFrame:
    """Drop group headings and notes, which have neither a ticker nor a size, and reject other incomplete rows."""
    has_size = rows[SIZES].notna().any(axis=1)
    has_code = rows["symbol"].map(lambda text: is_isin(text) or (is_ticker(text) and not text.istitle()))
    has_code = (has_code.astype(bool) | (rows["symbol"].str.len() == 1)) & ~rows["symbol"].isin(FIAT_CURRENCIES.split())
    is_digits = rows["symbol"].str.isdigit().astype(bool)
    has_code &= ~is_digits | bool((is_digits & has_size).any())  # Elsewhere a number is a count or a sum.
    is_single_cell = [sum(map(bool, records.section.rows[row])) == 1 for row in rows.index]
    is_heading = np.array(is_single_cell, bool) & (len(records.section.header) > 3)
    is_label = ~has_size & (~has_code | is_heading | (rows["kind"] == CASH))
    if is_label.any():
        first_cell = next(filter(None, records.section.rows[rows.index[is_label][0]]))
        message = f"left out {format_count(int(is_label.sum()), 'row')} with no size, such as {quote_cell(first_cell)}."
        records.add_finding("unread_rows", message, matters=bool((is_label & has_code).any()))
    size_name = next((name for name in ("value", "quantity") if name in records), "weight")
    for row in rows.index[~is_label & (~has_size | ((rows["symbol"] == "") & (rows["kind"] != CASH)))]:
        problem = f": {quote_cell(rows['symbol'][row])} has no {size_name}" if rows["symbol"][row] else " has no symbol"
        records.errors.setdefault(row, DataError(f"{rows['location'][row]}{problem}. Add one, or remove the row."))
    return rows.drop(rows.index[is_label])


def _to_fractions(records: Records, rows: pd.DataFrame, has_amounts: bool) -> Floats:
    weights, is_percentage = rows["weight"].to_numpy(), records.get_unit_mask("weight")[rows.index]
    gross, net = np.nansum(np.abs(weights)), np.nansum(weights)
    if any(has_percent_sign := ["%" in text for text in records.get_texts("weight")]):
        for row in () if has_amounts else rows.index[~np.array(has_percent_sign)[rows.index] & (weights != 0)]:
            records.reject_cell(row, "weight", "has no percent sign, but other weights do. Write all the same way.")
        if abs(net - 1) <= _MAX_ROUNDING and not has_amounts:
            records.add_finding("weight_unit", "the weights add up to 1%. If they are fractions, remove the signs.")
        return np.asarray(weights / 100)
    if is_percentage.any() and abs(net - 1) > _MAX_ROUNDING:  # Under `Weight %`, a sum of 1 means fractions.
        return np.asarray(weights / 100)
    if records.section.positions and min(abs(net - 1), abs(net / 100 - 1)) > _MAX_ROUNDING and np.all(weights % 1 == 0):
        raise DataError(
            f"{records.origin} has no header, and its numbers do not add up to 1 or 100. Name the columns: "
            "symbol, and weight, value or quantity."
        )
    scale = 1 if gross <= _MAX_LEVERAGE else 100 if gross <= 100 * _MAX_LEVERAGE else net if net > 0 else gross
    if scale != 1 and not has_amounts:
        message = f"the weights add up to {net:,.6g}, so each was divided by {scale:,.6g}."
        records.add_finding("weight_unit", message, matters=abs(net / scale - 1) > _MAX_ROUNDING)
    return np.asarray(weights / scale)


def _fill_values(rows: pd.DataFrame) -> pd.DataFrame:
    """Value cash and other instruments from their quantity. A security is valued later, at its latest close."""
    is_cash = rows["kind"] == CASH
    estimates = rows["quantity"] * rows["price"].mask(is_cash, 1) * rows["multiplier"]
    is_estimated = rows["value"].isna() & (rows["kind"] != SECURITY)
    has_ticker = rows["symbol"].map(lambda symbol: is_ticker(symbol) and symbol.isupper()).astype(bool)
    return rows.assign(
        symbol=rows["symbol"].mask(is_cash & ~has_ticker, "CASH"),
        value=rows["value"].mask(is_estimated, estimates),
        value_currency=rows["value_currency"].mask(is_estimated & rows["currency"].notna(), rows["currency"]),
    )
