"""Exchange rates from the ECB's history file, from files of pairs, or from a provider."""

import re
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pandas as pd

from candlecast.data.calendars import Calendar
from candlecast.data.currencies import to_major_unit
from candlecast.data.prices import Prices
from candlecast.data.reading import Source, read_prices
from candlecast.data.timestamps import DAY, to_nanoseconds
from candlecast.errors import DataError
from candlecast.messages import Option
from candlecast.specs.source import SourceSpec
lazy from candlecast.data.providers.ecb import fetch_reference_rates

_PAIR_PATTERN = re.compile(r"([A-Z]{3})[-/_. ]?(USD[TC]|[A-Z]{3})(?![A-Z])")
_PAIR_SOURCES = {"yahoo": "yahoo:{}{}=X", "eodhd": "eodhd:{}{}.FOREX"}


def read_rates(
    source: Source, currencies: Collection[str], base: str, calendar: Calendar, spec: SourceSpec
) -> dict[str, pd.Series]:
    """Read the value in `base` of one unit of each of `currencies`. Missing pairs are derived as cross rates.

    Args:
        source: `ecb`, `yahoo`, `eodhd`, or any source of prices, or a list of these. A symbol is a pair, such as
            `EURUSD` for dollars per euro, or else a currency per euro, as in the ECB's file.
        currencies: ISO 4217 codes.
        base: The ISO 4217 code of the base currency.
        calendar: The calendar of the prices. Intraday prices require intraday rates.
        spec: The options with which the prices were read.

    Returns:
        By currency, rates indexed by nanoseconds: the date, or for an intraday `calendar` the end of the bar.

    Raises:
        DataError: A source is unreadable, or the rates do not connect a currency to `base`.
    """
    sources: list[Any] = [
        expanded
        for item in (source if isinstance(source, list | tuple) else [source])
        for expanded in _expand_source(item, currencies, base)
    ]
    interval = calendar.interval_name if calendar.is_intraday else "1d"
    options = {"start": spec.start, "end": spec.end, "interval": interval, "events": "none", "jumps": "real"}
    try:
        prices = read_prices(sources, SourceSpec.from_keywords(options))
    except DataError as error:
        raise type(error)(t"Cannot read {Option('fx')} as {interval} bars. {error.message}") from None
    rates = _derive_rates(dict(_iterate_pairs(prices)), base)
    if missing := [currency for currency in currencies if currency not in rates or rates[currency].empty]:
        available = ", ".join(prices)
        causes = [finding.cause for finding in prices.findings if finding.cause and missing[0] in finding.symbol]
        cause = t" {causes[0]}" if causes else t""
        raise DataError(
            t"{Option('fx')} has no rate between {missing[0]} and {base} (its symbols: {available}). "
            t"Add prices whose symbol or file name is the pair, such as {missing[0]}{base}.{cause}"
        )
    return {currency: rates[currency] for currency in currencies}


def _expand_source(source: Source, currencies: Collection[str], base: str) -> Sequence[Source]:
    if isinstance(source, pd.Series | pd.DataFrame):  # The price reader does not name a single column by its heading.
        headings = list(pd.DataFrame(source).select_dtypes("number"))
        return [{str(headings[0]): source} if len(headings) == 1 and _PAIR_PATTERN.match(str(headings[0])) else source]
    name = source.lower().removesuffix(":") if isinstance(source, str) else ""
    if name in _PAIR_SOURCES:  # Providers have every currency against the dollar, but not every cross rate.
        return [_PAIR_SOURCES[name].format("USD", code) for code in sorted({*currencies, base} - {"USD"})]
    return [fetch_reference_rates() if name == "ecb" else source]


def _iterate_pairs(prices: Prices) -> Iterator[tuple[tuple[str, str], pd.Series]]:
    """Yield ((currency, quote currency), rates) for each symbol that names a pair."""
    symbols = {symbol.upper() for symbol in prices}
    is_per_euro = "USD" in symbols and "EUR" not in symbols
    for symbol, bars in prices.items():
        name = re.sub(r"^([A-Z]{3})=X$", r"USD\1", symbol.upper())  # Yahoo's JPY=X is yen per dollar
        if match := _PAIR_PATTERN.match(f"EUR{name}" if is_per_euro and len(name) == 3 else name):
            index = bars.ends if bars.calendar.size < DAY else to_nanoseconds(bars.times)
            yield (match[1], to_major_unit(match[2])[0]), pd.Series(bars.close, index)


def _derive_rates(pairs: dict[tuple[str, str], pd.Series], base: str) -> dict[str, pd.Series]:
    """Return the rate in `base` of each connected currency, by a breadth-first search over `pairs`."""
    edges = {(quote, currency): 1 / series for (currency, quote), series in pairs.items()} | pairs
    rates: dict[str, pd.Series] = {}
    queue = deque([base])
    while queue:
        known = queue.popleft()
        for (currency, quote), series in edges.items():
            if quote == known and currency != base and currency not in rates:
                rates[currency] = series if known == base else _multiply_rates(series, rates[known])
                queue.append(currency)
    return rates


def _multiply_rates(first: pd.Series, second: pd.Series) -> pd.Series:
    """Return the product within the span that both cover. A rate holds until the next."""
    return pd.concat([first, second], axis=1, sort=True).ffill(limit_area="inside").dropna().prod(axis=1)
