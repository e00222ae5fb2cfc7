"""Selection and combination of the tables in a file of holdings."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from candlecast.data.parsing.numbers import find_currency, is_number, parse_number
from candlecast.data.prices import Finding
from candlecast.data.tables.holdings.currencies import unify_currencies
from candlecast.data.tables.holdings.instruments import CASH, OTHER
from candlecast.data.tables.holdings.layout import LAYOUT
from candlecast.data.tables.holdings.rows import SIZES, parse_rows
from candlecast.data.tables.records import Records, create_finding, read_records, report_unread
from candlecast.data.tables.sections import Section
from candlecast.errors import DataError
from candlecast.specs.source import SourceSpec
from candlecast.text import format_count, quote_cell

_COLUMNS = ["symbol", "kind", "quantity", "value", "weight", "currency"]
_CASH_LABEL = re.compile(r"(?i)(total |ending |net )?cash( balances?| & sweep vehicle)?:?|kontostand:?|solde espèces:?")


def read_holdings(source: object, source_spec: SourceSpec | None = None, **options: Any) -> pd.DataFrame:
    """Read a table of holdings, or a broker's export of positions. No prices are needed.

    Args:
        source: A path, a DataFrame, or a dict or Series of weights by symbol.
        source_spec: The options for reading.
        **options: `decimal`, `date_order` or `symbol_map`, instead of `source_spec`.

    Returns:
        One row for each holding, with the columns `symbol, kind, quantity, value, weight, currency`. `kind` is
        `security`, `cash` or `other` (options, futures and bonds). A short is negative, and a weight is a fraction.
        `currency` is that of the holding's price. `attrs` has `findings`; `account_currency`, the currency of all
        values (empty if unnamed, or None if each is in its row's currency); the `origin`; and, by symbol, `locations`
        and the notional `exposures` of other instruments.

    Raises:
        DataError: If the source lists no holdings, or a holding has an invalid or ambiguous cell.
    """
    tables, unmatched = read_records(source, LAYOUT, source_spec or SourceSpec.from_keywords(options))
    origin = tables[0].origin if len(tables) == 1 else tables[0].origin.partition(", sheet ")[0]
    selected, findings = _select_tables(tables)
    rows = pd.concat(selected.values(), ignore_index=True)
    if not len(rows):
        raise DataError(f"{origin} has no holdings. Add one row per holding, with a nonzero size.")
    lacks_cash = not (rows["kind"] == CASH).any() and rows["value"].notna().all()
    for balance in _read_cash_balances(unmatched, next(iter(selected))) if lacks_cash else ():
        rows = pd.concat([rows, pd.DataFrame([balance])], ignore_index=True)
        findings.append(create_finding("cash_balance", "{location}: counted {value:,.2f} as cash.".format(**balance)))
    if len(selected) > 1 and rows[["quantity", "value"]].isna().all(axis=1).any():
        raise DataError(
            f"{origin} has weights in several tables ({_format_tables(list(selected))}), and no size for each. "
            "Keep one table, or give values."
        )
    stated = source.attrs if isinstance(source, pd.DataFrame) else {}  # Of an earlier result of this function.
    if stated.get("account_currency") is not None:
        rows["value_currency"] = stated["account_currency"]
    rows, account_currency = unify_currencies(rows)
    findings = [finding for records in selected for finding in records.findings] + findings
    table = _sum_rows(rows, has_one_currency=account_currency is not None or rows["currency"].nunique(dropna=False) < 2)
    exposures = rows[rows["kind"] == OTHER].groupby("symbol")["exposure"].sum(min_count=1).dropna()
    table.attrs = {
        "findings": list(dict.fromkeys(findings + report_unread(unmatched, "which are not holdings", matters=False))),
        "origin": origin,
        "account_currency": account_currency,
        "exposures": stated.get("exposures", exposures.to_dict()),
        "locations": rows.groupby("symbol")["location"].first().to_dict(),
    }
    return table


def _is_trade_log(records: Records) -> bool:
    """A list of lots may name each transaction too, but it also has a current price or value."""
    headings = f"{records.get_heading('value')} {records.get_heading('price')}"
    return bool(_find_trade_heading(records)) and not re.search("(?i)current|market|last|mkt|^value", headings)


def _find_trade_heading(records: Records) -> str:
    """`Action` is the side of a position, unless the rows have dates or times."""
    is_dated = any(re.search("(?i)date|time", heading) for heading in records.section.header)
    is_action = is_dated and records.get_heading("side").lower() == "action"
    return records.get_heading("side" if is_action else "transaction")


def _select_tables(tables: Sequence[Records]) -> tuple[dict[Records, pd.DataFrame], list[Finding]]:
    """Parse the most complete table of positions, and each other table that lists further positions."""
    positions = [records for records in tables if not _is_trade_log(records)]
    if not positions:
        raise DataError(
            f"{tables[0].origin} lists transactions, not holdings: it has the column "
            f"{quote_cell(_find_trade_heading(tables[0]))}. Export the positions instead, or write a table of "
            "symbol and quantity."
        )
    main = max(positions, key=lambda records: sum(name in records for name in ("symbol", "quantity", "value", "price")))
    parsed = {records: rows for records in positions if (rows := _parse_table(records, main)) is not None}
    parsed = {records: rows for records, rows in parsed.items() if not _is_summary(records, parsed)} or parsed
    main = main if main in parsed else next(iter(parsed))
    selected = {records: rows for records, rows in parsed.items() if records.section.header == main.section.header}
    for records, rows in parsed.items():
        selected_rows = pd.concat(selected.values())
        # Another sheet may be another account. On one sheet, other headings over the same symbols are another view.
        is_view = rows["symbol"].isin(selected_rows["symbol"]).any() and records.origin == main.origin
        if (
            records not in selected
            and not is_view
            and 2 * _count_repeats(rows, selected_rows) <= rows["symbol"].nunique()
        ):
            selected[records] = rows
    trades = [records.section for records in tables if records not in positions]
    repeats = [records.section for records in positions if records not in selected]
    findings = report_unread(trades, "which are transactions", matters=False)
    findings += report_unread(repeats, "which repeat the holdings or are not holdings")
    if len(selected) > 1:
        message = f"Added up {format_count(len(selected), 'table')} of holdings: {_format_tables(list(selected))}."
        findings.append(create_finding("joined_tables", message))
    return selected, findings


def _parse_table(records: Records, main: Records) -> pd.DataFrame | None:
    """Return the rows of `records`, or None if it has other headings than `main` and does not list positions."""
    if records.section.header == main.section.header:
        return parse_rows(records)
    try:
        rows = parse_rows(records)
    except DataError:
        if records.origin != main.origin and "symbol" in records:
            raise
        return None
    # A table of names alone may be a breakdown by sector or account.
    is_identified = "symbol" in records or "identifier" in records or (rows["kind"] == CASH).all()
    return rows if is_identified and len(rows) and rows[["quantity", "value"]].notna().any(axis=1).all() else None


def _is_summary(records: Records, tables: dict[Records, pd.DataFrame]) -> bool:
    """Detect a sheet that adds up at least two others."""
    others = [rows for other, rows in tables.items() if other.origin != records.origin]
    if len(others) < 2:
        return False
    rows, other_rows = tables[records], pd.concat(others)
    return bool(_count_repeats(rows, other_rows) == rows["symbol"].nunique() == other_rows["symbol"].nunique())


def _count_repeats(rows: pd.DataFrame, others: pd.DataFrame) -> int:
    """Count the symbols whose quantity or value is the same in both tables."""
    first, second = (table.groupby("symbol")[["quantity", "value"]].sum(min_count=1) for table in (rows, others))
    return int(np.isclose(first, second.reindex(first.index), rtol=1e-4).any(axis=1).sum())


def _format_tables(tables: Sequence[Records]) -> str:
    return "; ".join(records.format_location(0) for records in tables[:4]) + ("; ..." if len(tables) > 4 else "")


def _read_cash_balances(sections: Sequence[Section], main: Records) -> list[dict[str, Any]]:
    """Return the cash outside the holdings: a cash table's row for each currency, or the first labelled balance."""
    for section in sections:
        balances = []
        for cells, line_number in zip(section.rows, section.line_numbers, strict=True):
            amounts, label = list(filter(is_number, cells)), next(filter(_CASH_LABEL.fullmatch, cells), "")
            is_currency_row = _CASH_LABEL.fullmatch(section.title) and find_currency(cells[0]) == cells[0]
            is_single_amount = len(set(amounts) - {"0"}) == 1 or label.lower().startswith("ending")
            if (label or is_currency_row) and amounts and is_single_amount and "%" not in amounts[0]:
                currency = find_currency(" ".join(cells))
                balance = {"symbol": "CASH", "kind": CASH, "currency": currency, "value_currency": currency}
                balance["location"] = f"{section.table.origin}, {section.table.unit} {line_number:,}"
                balances.append(balance | {"value": parse_number(amounts[0], main.infer_decimal_mark(amounts[:1]))})
                if label:
                    break
        if balances:
            return balances
    return []


def _sum_rows(rows: pd.DataFrame, has_one_currency: bool) -> pd.DataFrame:
    """Add up the rows of each holding. Stated weights give way to values, since each account's add up to 1."""
    groups = rows.groupby(["symbol", "kind", "currency"], sort=False, dropna=False)[SIZES]
    table = groups.sum(skipna=False).reset_index().astype({"symbol": "str", "kind": "str", "currency": "str"})
    if table["value"].notna().all():
        is_comparable = has_one_currency and table["value"].sum() > 0
        table["weight"] = table["value"] / table["value"].sum() if is_comparable else np.nan
    for symbol in table["symbol"][table[SIZES].isna().all(axis=1)][:1]:
        raise DataError(f"The rows of {quote_cell(symbol)} mix values, quantities and weights. Give all the same size.")
    return table[_COLUMNS]
