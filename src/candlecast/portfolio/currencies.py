"""The currency of each position, the base currency, and exchange rates as price series."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from candlecast.arrays import Floats, Ints
from candlecast.data.calendars import Calendar
from candlecast.data.currencies import get_suffix_currency, to_major_unit
from candlecast.data.prices import Bars, Finding, Prices
from candlecast.data.timestamps import DAY
from candlecast.errors import DataError
from candlecast.messages import Option
from candlecast.models.tracks import compute_bar_labels
from candlecast.portfolio.holdings import Position

_COIN_PAIR_PATTERN = re.compile(r".+(?:[-/](USD[TC]?|EUR|GBP|JPY|CHF|CAD|AUD|KRW|INR|BRL|TRY)|(USD[TC]))(?:\.CC)?")


def get_major_currency(code: str | None) -> str | None:
    """Return the ISO 4217 currency of a currency or minor unit."""
    return to_major_unit(code)[0] if code else None


def format_rate_symbol(currency: str, base: str | None) -> str:
    """Return the symbol of the value of one unit of `currency` in `base`."""
    return f"{currency}/{base}"


def resolve_currencies(
    positions: Sequence[Position], prices: Prices, base: str | None
) -> tuple[list[Position], str | None, list[Finding]]:
    """Determine the currency of each position, and the base currency.

    Args:
        positions: The rows of the holdings table.
        prices: Their prices.
        base: The requested base currency, or else that of the account. By default it is the most common currency.

    Returns:
        The positions with their currencies, the base currency or None if none is known, and findings.
    """
    positions = [_add_price_currency(position, prices) for position in positions]
    stated_codes = [
        code for position in positions if position.is_covered and (code := get_major_currency(position.currency))
    ]
    # A suffix marks a listing outside the US, so beside one, a plain ticker is probably quoted in dollars.
    has_suffix = any(get_suffix_currency(position.symbol) for position in positions if position.symbol)
    default = "USD" if has_suffix else None
    unknown = [item.symbol for item in positions if item.symbol and item.is_covered and not item.currency]
    base = get_major_currency(base) or max(stated_codes, key=stated_codes.count, default=None)
    positions = [
        replace(position, currency=position.currency or (default if position.status == "priced" else None) or base)
        for position in positions
    ]
    message = f"Its prices are taken to be in {default or base}. If not, add a 'currency' column to the holdings."
    is_relevant = bool({*stated_codes, default or base} - {base})
    findings = [Finding(symbol, "assumed_currency", message, is_relevant) for symbol in unknown if base]
    return positions, base, findings


def list_foreign_currencies(positions: Sequence[Position], base: str | None) -> dict[str, str]:
    """Return each currency other than `base` in which a covered position has prices or a value, with its first user."""
    users: dict[str, str] = {}
    for position in positions:
        for code in (position.currency, position.value_currency) if position.is_covered else ():
            if (currency := get_major_currency(code)) and currency != base:
                users.setdefault(currency, position.name)
    return users


def build_missing_rates_error(users: dict[str, str], base: str | None) -> DataError:
    """Return the error for the foreign currencies in `users`, if no source of rates was given."""
    examples = ", ".join(f"{name} is in {currency}" for currency, name in list(users.items())[:3])
    return DataError(
        t"The holdings need exchange rates: {examples}, and the base currency is {base}. Give {Option('fx', 'ecb')} "
        t"to download them, or {Option('fx')} with a file, and choose the base with {Option('currency')}. If a "
        t"holding's currency is wrong, state it in a 'currency' column of the holdings.",
        remedies=[Option("fx", "ecb")],
    )


def build_rate_bars(symbol: str, rates: pd.Series, reference: Bars) -> Bars:
    """Return the latest of `rates` at each bar of `reference` within their span, as closes.

    Raises:
        DataError: The rates cover none of those bars.
    """
    size = reference.calendar.size
    keys = compute_bar_labels(reference) if size == DAY else reference.ends - (size > DAY)  # midnight ends a date
    rate_keys = rates.index.to_numpy()
    # A weekly or monthly bar can end on a weekend or holiday, after the last rate of its period.
    tolerance = 5 * DAY if size > DAY else 0
    rows = np.flatnonzero((keys >= rate_keys[0]) & (keys <= rate_keys[-1] + tolerance))
    if not len(rows):
        first, last = pd.to_datetime(rate_keys[[0, -1]])
        raise DataError(
            t"{Option('fx')} has {symbol} from {first:%Y-%m-%d} to {last:%Y-%m-%d}, when {reference.symbol} has no "
            t"prices. Give rates for the dates of the prices."
        )
    closes = rates.to_numpy()[rate_keys.searchsorted(keys[rows], side="right") - 1]
    bars = build_close_bars(symbol, reference.calendar, reference.times[rows], reference.ends[rows], closes)
    return replace(bars, end_known=reference.end_known)


def build_close_bars(symbol: str, calendar: Calendar, times: pd.DatetimeIndex, ends: Ints, close: Floats) -> Bars:
    """Return bars that have only closes."""
    missing, flags = np.full(len(close), np.nan), np.zeros(len(close), bool)
    return Bars(
        symbol, calendar, times, ends, missing, missing, missing, close, missing, np.ones(len(close)), flags, flags
    )


def _add_price_currency(position: Position, prices: Prices) -> Position:
    """Take the currency from the provider, the table, the symbol or the exchange's calendar, in that order."""
    if position.symbol is None:
        return position
    bars = prices[position.symbol]
    pair, exchange = _COIN_PAIR_PATTERN.fullmatch(bars.symbol.upper()), bars.calendar.exchange
    implied = get_suffix_currency(bars.symbol) or (pair and (pair[1] or pair[2])) or (exchange and exchange.currency)
    return replace(position, currency=bars.currency or position.currency or implied or None)
