"""The currency of each holding, and the currency in which its value is stated."""

import re

import numpy as np
import pandas as pd

from candlecast.data.currencies import get_suffix_currency, to_major_unit
from candlecast.data.parsing.numbers import find_currency
from candlecast.data.tables.holdings.instruments import CASH, SECURITY
from candlecast.data.tables.records import Records

UNNAMED = ""
"""The account's currency, if the table does not name it."""
_SHARED_SIGNS = {"$": "USD CAD AUD NZD HKD SGD TWD MXN", "¥": "JPY CNY"}
_MAX_ROUNDING = 0.02


def add_currencies(records: Records, rows: pd.DataFrame, value_column: str) -> pd.DataFrame:
    """Add the columns `currency` and `value_currency`. Each is None where the table does not state it."""
    local, plain = ([_parse_code(text) for text in records.get_texts(name)] for name in ("local_currency", "currency"))
    stated = [first or second for first, second in zip(local, plain, strict=True)]
    implied = [code or get_suffix_currency(symbol) for code, symbol in zip(stated, rows["symbol"], strict=True)]
    of_price, of_local_value, of_value = (
        _read_signs(records, name, implied) for name in ("price", "local_value", value_column)
    )
    of_cash = [
        find_currency(label) if kind == CASH else None for label, kind in zip(rows["label"], rows["kind"], strict=True)
    ]
    currencies = [
        next(filter(None, codes), None) for codes in zip(stated, of_cash, of_local_value, of_price, strict=True)
    ]
    rows = rows.assign(currency=pd.Series(currencies, dtype=object))
    heading = records.get_heading(value_column)
    if value_column == "local_value" or value_column not in records:
        defaults = currencies
    elif any(local) or "local_value" in records or re.search("(?i)base|account", heading):
        accounts = map(_parse_code, records.get_texts("account_currency"))
        defaults = [code or (any(local) and other) or UNNAMED for code, other in zip(accounts, plain, strict=True)]
    else:
        defaults = _infer_value_currencies(rows)
    codes = [code or default for code, default in zip(of_value, defaults, strict=True)]
    return rows.assign(value_currency=pd.Series(codes, dtype=object))


def _parse_code(text: str) -> str | None:
    """Keep the case only where it marks a minor unit."""
    code = find_currency(text) or text
    return code if to_major_unit(code)[1] < 1 and code != "USd" else code.upper() or None


def _read_signs(records: Records, column: str, implied: list[str | None]) -> list[str | None]:
    """Return the currency in each cell or in the heading. A bare `$` or `¥` is the row's own or the table's."""
    table_codes, heading = set(implied) - {None}, records.get_heading(column)
    common_code = table_codes.pop() if len(table_codes) == 1 else None
    codes = []
    for cell, row_code in zip(records.get_texts(column), implied, strict=True):
        text, own_code = cell if find_currency(cell) else heading, row_code or common_code
        sign = re.search(r"(?<![A-Za-z])[$¥]", text)
        codes.append(own_code if sign and own_code in _SHARED_SIGNS[sign[0]].split() else find_currency(text))
    return codes


def _infer_value_currencies(rows: pd.DataFrame) -> list[str | None]:
    """Compare values with quantity times price: a currency whose rows differ has been converted to the account's."""
    priced = rows[(rows["kind"] == SECURITY) & (rows["quantity"] * rows["price"]).abs().gt(0) & rows["value"].notna()]
    rates = (priced["value"] / priced["quantity"] / priced["price"]).abs().groupby(priced["currency"]).median()
    units: dict[str | None, str | None] = {}
    for code, rate in rates.items():
        major_code = to_major_unit(str(code))[0]
        is_major = major_code in ("GBP", "ZAR", "ILS") and np.isclose(rate, 0.01, _MAX_ROUNDING)
        units[str(code)] = major_code if is_major else str(code) if np.isclose(rate, 1, _MAX_ROUNDING) else None
    if None not in units.values():
        return [units.get(code, code) for code in rows["currency"]]
    unconverted = set(units.values()) - {None}
    return [unconverted.pop() if len(unconverted) == 1 else UNNAMED] * len(rows)


def unify_currencies(rows: pd.DataFrame) -> tuple[pd.DataFrame, str | None]:
    """Return `rows` and the currency of all their values, or None if each value is in its row's `currency`."""
    is_valued, is_cash = rows["value"].notna(), rows["kind"] == CASH
    codes = set(rows["value_currency"][is_valued].dropna())
    if len(codes) == 1 and rows["value_currency"][is_valued & ~is_cash].notna().all():
        cash_currency = rows["currency"].mask(is_cash & rows["currency"].isna(), next(iter(codes)) or None)
        return rows.assign(currency=cash_currency), codes.pop()
    is_named = is_valued & rows["value_currency"].isin(codes - {UNNAMED})
    return rows.assign(currency=rows["currency"].mask(is_named, rows["value_currency"])), None
