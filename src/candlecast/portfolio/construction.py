"""Construction of a `Portfolio` from a holdings table, prices and exchange rates."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from candlecast.data import fx
from candlecast.data.currencies import to_major_unit
from candlecast.data.prices import Bars, Prices
from candlecast.errors import DataError, SettingsError
from candlecast.messages import Option
from candlecast.portfolio import currencies, proxies
from candlecast.portfolio.currencies import format_rate_symbol
from candlecast.portfolio.holdings import Holding, Position, build_account, match_positions, select_size_kind
from candlecast.portfolio.valuation import Portfolio, truncate_at_common_bar
from candlecast.specs.portfolio import RiskOptions
from candlecast.specs.run import RunSpec
from candlecast.specs.source import SourceSpec


def build_portfolio(table: pd.DataFrame, prices: Prices, settings: RunSpec, options: RiskOptions) -> Portfolio:
    """Build the portfolio of the holdings in `table`, as of the last bar that all its series have.

    Args:
        table: The result of `read_holdings`.
        prices: The holdings' prices. Other symbols are ignored.
        settings: The run's settings.
        options: Provides the exclusions, the base currency and the source of exchange rates.

    Raises:
        SettingsError: `settings` has a target, or a column other than the close.
        DataError: A holding has no usable prices or exchange rates, or the holdings' bar intervals differ.
    """
    if settings.target or settings.column != "close":
        option = Option("target" if settings.target else "column")
        raise SettingsError(t"Risk uses the closes of all holdings, so {option} does not apply. Leave out {option}.")
    positions = match_positions(table, prices, options.exclude)
    kind = select_size_kind(positions, table.attrs["origin"])
    positions, base, currency_findings = currencies.resolve_currencies(
        positions, prices, options.currency or table.attrs["account_currency"]
    )
    symbols = sorted({position.symbol for position in positions if position.symbol and position.is_covered})
    securities = [prices[symbol][-(settings.last_bars or 0) :] for symbol in symbols]
    _validate_intervals(securities)
    rates = _read_rate_bars(positions, base, securities or [*prices.values()], options)
    if not (securities or rates):
        raise DataError(f"{table.attrs['origin']} has no holdings with risk: only cash in the base currency.")
    series, end_findings = truncate_at_common_bar([*securities, *rates])
    closes = {symbol: float(bars.close[-1]) for symbol, bars in (dict(prices) | series).items()}
    sizes = [item.weight if kind == "weight" else _compute_amount(item, closes, base) for item in positions]
    account = build_account(positions, np.array(sizes), _identify_holdings(positions, closes, base), kind, base)
    substitutes, proxy_findings = proxies.select_proxies(account, series, settings.horizon)
    price_findings = [finding for finding in prices.findings if finding.symbol in ("", *symbols)]
    findings = [*end_findings, *proxy_findings, *currency_findings, *table.attrs["findings"], *price_findings]
    return Portfolio.from_account(account, Prices(series.values(), findings), substitutes)


def _validate_intervals(securities: Sequence[Bars]) -> None:
    if len({bars.calendar.interval_name for bars in securities}) > 1:
        finest, *_, coarsest = sorted(securities, key=lambda bars: bars.calendar.size)
        option = Option("interval", coarsest.calendar.interval_name)
        raise DataError(t"{finest.symbol} has shorter bars than {coarsest.symbol}. Resample them with {option}.")


def _read_rate_bars(
    positions: Sequence[Position], base: str | None, securities: Sequence[Bars], options: RiskOptions
) -> list[Bars]:
    """Return the rate of each foreign currency, at the bars of the security with the longest history."""
    if not base or not (users := currencies.list_foreign_currencies(positions, base)):
        return []
    if options.fx is None:
        raise currencies.build_missing_rates_error(users, base)
    reference = min(securities, key=lambda bars: (bars.ends[0], len(bars)))
    spec = SourceSpec.parse(options.get_explicit_values(SourceSpec))
    return [
        currencies.build_rate_bars(format_rate_symbol(currency, base), rates, reference)
        for currency, rates in fx.read_rates(options.fx, sorted(users), base, reference.calendar, spec).items()
    ]


def _compute_amount(position: Position, closes: Mapping[str, float], base: str | None) -> float:
    """Return the position's value in `base`, or NaN if a price or rate is missing, as for an excluded position."""
    amount, code = position.value, position.value_currency
    if np.isnan(amount):
        price = 1 if position.status == "cash" else closes.get(position.symbol or "", np.nan)
        amount, code = position.quantity * price, position.currency
    if not code:
        return amount
    currency, unit = to_major_unit(code)
    return amount * unit * (1 if currency == base else closes.get(format_rate_symbol(currency, base), np.nan))


def _identify_holdings(
    positions: Sequence[Position], closes: Mapping[str, float], base: str | None
) -> list[Holding | None]:
    """Return the holding of each position, or None if it has no modelled risk."""
    holdings: list[Holding | None] = []
    securities: dict[str, Holding] = {}
    for position in positions:
        currency = currencies.get_major_currency(position.currency)
        if position.status == "priced" and (symbol := position.symbol):
            holding = securities.setdefault(symbol, Holding(symbol, symbol, position.currency, closes[symbol]))
            if holding.currency != position.currency:
                raise DataError(
                    f"The holdings have {symbol} in both {holding.currency} and {position.currency}, but its prices "
                    "are in one currency. Give each listing its own symbol and prices."
                )
            holdings.append(holding)
        else:
            is_foreign_cash = position.status == "cash" and currency != base
            holdings.append(Holding(f"CASH ({currency})", None, currency, 1.0) if is_foreign_cash else None)
    return holdings
