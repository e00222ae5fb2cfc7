"""Matching of a holdings table to the prices, and computation of portfolio weights."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from candlecast.arrays import Floats
from candlecast.data.prices import Prices
from candlecast.data.tables.symbols import is_isin, match_symbols
from candlecast.errors import DataError, SettingsError
from candlecast.messages import Option
from candlecast.text import quote_cell

_MAX_LEVERAGE = 10  # larger weights are taken to be relative sizes
_MIN_NET_FRACTION = 0.1  # of the gross value
_MAX_UNCOVERED_FRACTION = 0.2

type SizeKind = Literal["value", "quantity", "weight"]


@dataclass(frozen=True)
class Position:
    """A row of the holdings table. Sizes are negative for a short position, and NaN if unknown."""

    name: str
    """As in the table."""
    status: Literal["priced", "cash", "unpriced", "excluded"]
    symbol: str | None
    """The symbol of its prices, if its status is `priced`."""
    quantity: float
    value: float
    """The market value, or for a position that is not covered, its notional exposure if the table has one."""
    weight: float
    currency: str | None
    """The currency or minor unit of its prices, or of the cash."""
    value_currency: str | None
    """The currency or minor unit of `value`; None for the base currency."""

    @property
    def is_covered(self) -> bool:
        return self.status in ("priced", "cash")


class Holding(NamedTuple):
    """A security or an amount of foreign cash: the sum of its positions."""

    name: str
    symbol: str | None
    """The symbol of its prices; None for cash."""
    currency: str | None
    """The currency or minor unit of its prices, or of the cash."""
    last: float
    """The last close, in `currency`."""


@dataclass(frozen=True, eq=False)
class Account:
    """The holdings that have risk, and their weights."""

    kind: SizeKind
    """The column that gave the sizes."""
    currency: str | None
    """The base currency, if it is known."""
    holdings: Sequence[Holding]
    weights: Floats
    """(holding,): signed fractions of `base`."""
    basis: Literal["account", "net", "gross"]
    """The definition of `base`: the account to which weights refer, longs minus shorts, or longs plus shorts."""
    base: float
    cash: float
    """The cash in the base currency, as a fraction of `base`."""
    uncovered: Mapping[str, float]
    """The size of each position that the figures omit, as a fraction of `base`; NaN if it is unknown."""
    coverage: float
    """The fraction of the account's gross size that the figures cover."""

    @property
    def value(self) -> float | None:
        """The amount to which the weights refer, or None if the holdings are specified as weights."""
        return None if self.kind == "weight" else self.base


def match_positions(table: pd.DataFrame, prices: Prices, exclude: Sequence[str]) -> list[Position]:
    """Match the rows of `table`, as `read_holdings` returns it, to the symbols of `prices`.

    Raises:
        DataError: A security has no prices and is not excluded.
        SettingsError: A name in `exclude` is not in the table.
    """
    # An option may be listed under its underlying's ticker, but must be excluded separately.
    is_ambiguous = (table["kind"] == "other") & table["symbol"].isin(table["symbol"][table["kind"] == "security"])
    names = list(table["symbol"].mask(is_ambiguous, table["symbol"] + " (derivative)"))
    symbols = match_symbols(names, prices)
    # The table's name and the symbol of its prices both select a row.
    aliases = {symbol: name for name, symbol in symbols.items() if symbol} | {name: name for name in names}
    excluded = {name: aliases.get(alias or "") for name, alias in match_symbols(exclude, aliases).items()}
    for name in (name for name, match in excluded.items() if not match):
        raise SettingsError(t"{Option('exclude', name)} is not a holding. Choose from {_list_names(names)}.")
    positions = []
    for name, row in zip(names, table.to_dict("records"), strict=True):
        currency = None if pd.isna(row["currency"]) else row["currency"]
        value_currency = currency if table.attrs["account_currency"] is None else table.attrs["account_currency"]
        sizes = row["quantity"], row["value"], row["weight"]
        position = Position(name, "priced", symbols[name], *sizes, currency, value_currency or None)
        if name in excluded.values() or (row["kind"] == "other" and not _is_priced_derivative(position)):
            exposure = table.attrs["exposures"].get(row["symbol"], position.value)
            status: Literal["excluded", "unpriced"] = "excluded" if name in excluded.values() else "unpriced"
            # The quantity of a contract gives no value without its multiplier.
            quantity = np.nan if row["kind"] == "other" else position.quantity
            position = replace(position, status=status, value=exposure, quantity=quantity)
        elif row["kind"] == "cash":
            position = replace(position, status="cash", symbol=None)
        elif position.symbol is None:
            raise _build_missing_prices_error(table, name, prices)
        positions.append(position)
    return positions


def select_size_kind(positions: Sequence[Position], origin: str) -> SizeKind:
    """Return the first kind of size that every covered position has. A value can stand in for a quantity.

    Raises:
        DataError: No position is covered, or some have only weights and others only amounts.
    """
    if not (covered := [position for position in positions if position.is_covered]):
        raise DataError(f"{origin} has no holdings with prices. Add one row per holding, with a nonzero size.")
    values, quantities, weights = np.isfinite([(item.value, item.quantity, item.weight) for item in covered]).T
    if (values | quantities).all():
        return "value" if values.all() else "quantity"
    if not weights.all():
        raise DataError(f"{origin}: {quote_cell(covered[weights.argmin()].name)} has no weight. Add one.")
    return "weight"


def build_account(
    positions: Sequence[Position], sizes: Floats, holdings: Sequence[Holding | None], kind: SizeKind, base: str | None
) -> Account:
    """Sum the positions of each holding, and normalize the sums to weights.

    Args:
        positions: The rows of the table.
        sizes: Each position's weight, or its amount in the base currency.
        holdings: Each position's holding; None for cash in the base currency and for a position that is not covered.
        kind: The kind of the sizes in the table.
        base: The base currency.

    Raises:
        DataError: Nothing has risk, or too much is neither covered nor excluded.
    """
    totals: dict[Holding, float] = {}
    uncovered: dict[str, float] = {}
    cash = unpriced = 0.0
    for position, size, holding in zip(positions, sizes.tolist(), holdings, strict=True):
        if holding:
            totals[holding] = totals.get(holding, 0) + size
        elif position.is_covered:
            cash += size
        else:
            uncovered[position.name] = uncovered.get(position.name, 0) + size
            unpriced += abs(size) if position.status == "unpriced" else 0
    if not (nonzero := sorted((holding for holding in totals if totals[holding]), key=lambda holding: holding.name)):
        raise DataError("The table has no holdings with risk: each symbol's sizes add up to 0.")
    amounts = np.array([totals[holding] for holding in nonzero])
    net, gross = float(amounts.sum()) + cash, float(np.abs(amounts).sum())
    basis: Literal["account", "net", "gross"] = "net" if net >= _MIN_NET_FRACTION * gross else "gross"
    total = net if basis == "net" else gross
    if kind == "weight" and gross <= _MAX_LEVERAGE:
        basis, total, cash = "account", 1.0, 1 - float(amounts.sum() + np.nansum([*uncovered.values()]))
    covered_size = gross + max(cash, 0)
    account_size = covered_size + float(np.nansum(np.abs([*uncovered.values()])))
    if not unpriced <= _MAX_UNCOVERED_FRACTION * account_size:
        raise _build_coverage_error(positions, unpriced / account_size)
    fractions = {name: size / total for name, size in uncovered.items()}
    coverage = covered_size / account_size
    return Account(kind, base, nonzero, amounts / total, basis, total, cash / total, fractions, coverage)


def _is_priced_derivative(position: Position) -> bool:
    """Return whether an option, future or bond has its own prices. A plain ticker would be those of a share."""
    has_size = bool(np.nan_to_num(position.value) or np.nan_to_num(position.weight))
    return has_size and bool(re.search(r"\d|[=_]F$", position.symbol or ""))


def _list_names(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")


def _build_coverage_error(positions: Sequence[Position], fraction: float) -> DataError:
    names = list(dict.fromkeys(position.name for position in positions if position.status == "unpriced"))
    size = "an unknown part" if np.isnan(fraction) else f"{fraction:.0%}"
    option = Option("exclude", ",".join(name.replace(",", "") for name in names))  # matching ignores punctuation
    return DataError(
        t"Options, futures and bonds without prices are {size} of the account, so the figures would not describe it. "
        t"To measure the rest, give {option}.",
        remedies=[option],
    )


def _build_missing_prices_error(table: pd.DataFrame, name: str, prices: Prices) -> DataError:
    subject = f"{table.attrs['locations'].get(name, table.attrs['origin'])}: {quote_cell(name)}"
    causes = {finding.symbol: finding.cause for finding in prices.findings if finding.cause}
    if unreadable := match_symbols([name], causes)[name]:
        return DataError(t"{subject} has no usable prices. {causes[unreadable]}")
    if is_isin(name):
        return DataError(
            t"{subject} is an ISIN, and the prices have the symbols {_list_names(list(prices))}. "
            t"Add a 'symbol' column, or give {Option('symbol_map', f'{name}=SYMBOL')}."
        )
    return DataError(
        t"{subject} has no prices (available symbols: {_list_names(list(prices))}). Add its prices as a source, use "
        t"the symbol that the prices use, or give {Option('exclude', name)}."
    )
