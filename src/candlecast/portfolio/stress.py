"""Stress scenarios: shocks to some symbols, and replays of past periods."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from candlecast.arrays import Floats
from candlecast.data.prices import Bars, Prices
from candlecast.data.tables.symbols import match_symbols
from candlecast.data.timestamps import DAY
from candlecast.errors import SettingsError
from candlecast.features.returns import MIN_MOVE, compute_adjusted_prices, compute_clipped_returns
from candlecast.messages import Option
from candlecast.models.tracks import compute_bar_labels
from candlecast.paths.dependence import CorrelationEstimator
from candlecast.portfolio.valuation import Portfolio
from candlecast.specs.portfolio import Period

_VOLATILITY_WINDOW = 500
_MIN_SHOCK_BARS = 30
_SCENARIO_STEPS = 10  # a large move takes several bars, in which a market that closes earlier catches up


class Scenario(NamedTuple):
    """A stress scenario and its effect on today's holdings."""

    kind: Literal["shock", "replay"]
    name: str
    returns: Floats
    """(holding,): simple returns in the base currency."""
    estimated: Sequence[str]
    """The series whose moves were not given or observed, and follow from their dependence."""


def apply_shocks(portfolio: Portfolio, prices: Prices, shocks: Mapping[str, float]) -> Scenario:
    """Apply all `shocks` together. A key is a holding, a foreign currency, or another symbol of `prices`.

    Raises:
        SettingsError: A key is none of these, or has too little history.
    """
    last_end = int(portfolio.index.ends[-1])
    available = {symbol: bars.truncate_at(last_end) for symbol, bars in prices.items()} | dict(portfolio.prices)
    aliases = {symbol: symbol for symbol in available} | portfolio.rate_symbols
    moves = {}
    for name, alias in match_symbols(shocks, aliases).items():
        option = Option("shock", f"{name}={100 * shocks[name]:+g}%")
        if alias is None:
            choices = ", ".join([*aliases][:10])
            raise SettingsError(t"{option} names no symbol or foreign currency. Choose from {choices}.")
        bars = available[aliases[alias]]
        is_comparable = bars.calendar.size == portfolio.index.calendar.size and len(bars) >= _MIN_SHOCK_BARS
        if not is_comparable and bars.symbol not in portfolio.proxies:
            raise SettingsError(t"{option} requires {_MIN_SHOCK_BARS} bars of {name} at the holdings' interval.")
        moves[bars.symbol] = float(np.log1p(shocks[name]))
    label = ", ".join(f"{symbol} {100 * np.expm1(move):+.4g}%" for symbol, move in moves.items())
    extra_series = [available[symbol] for symbol in moves if symbol not in portfolio.prices]
    return _build_scenario("shock", label, portfolio, moves, extra_series)


def replay_period(portfolio: Portfolio, period: Period) -> Scenario:
    """Apply the total returns from the last close by the start of `period` to the last close by its end.

    Raises:
        SettingsError: No holding has prices throughout `period`.
    """
    limits, moves = np.array([pd.Timestamp(day).value + DAY for day in period]), {}
    for symbol, bars in portfolio.prices.items():
        start, end = compute_bar_labels(bars).searchsorted(limits) - 1
        if 0 <= start < end and not bars.breaks[start + 1 : end + 1].any():
            closes = compute_adjusted_prices(bars)
            moves[symbol] = float(np.log(closes[end] / closes[start]))
    if not moves or limits[1] - 5 * DAY > portfolio.index.ends[-1]:
        first = min(f"{bars.times[0]:%Y-%m-%d}" for bars in portfolio.prices.values())
        raise SettingsError(
            t"{Option('replay', f'{period[0]}:{period[1]}')} must span at least one bar of the holdings' prices, and "
            t"lie within {first} to {portfolio.index.times[-1]:%Y-%m-%d}. Change the dates, or get a longer history."
        )
    return _build_scenario("replay", f"{period[0]} to {period[1]}", portfolio, moves, [])


def _build_scenario(
    kind: Literal["shock", "replay"],
    name: str,
    portfolio: Portfolio,
    moves: Mapping[str, float],
    extra_series: Sequence[Bars],
) -> Scenario:
    """Complete the log returns in `moves` with the conditional means of the other risk factors."""
    series = [*portfolio.prices.values(), *extra_series]
    log_returns = np.array([moves.get(bars.symbol, np.nan) for bars in series])
    valid_mask = np.isfinite(log_returns)
    if not valid_mask.all():
        correlations = CorrelationEstimator(series).estimate_correlations([len(bars) - 1 for bars in series])
        correlation = correlations.aggregate(_SCENARIO_STEPS)
        volatilities = np.array([_estimate_volatility(bars) for bars in series])
        coefficients = (
            np.linalg.pinv(correlation[np.ix_(valid_mask, valid_mask)], rtol=1e-3)
            @ (log_returns / volatilities)[valid_mask]
        )
        log_returns[~valid_mask] = volatilities[~valid_mask] * (
            correlation[np.ix_(~valid_mask, valid_mask)] @ coefficients
        )
    returns = portfolio.convert_returns(log_returns[: len(portfolio.prices)])
    for index, holding in enumerate(portfolio.account.holdings):
        if holding.name in portfolio.proxies and holding.name in moves:
            returns[index] = np.expm1(moves[holding.name])
    estimated = [symbol for symbol in (*portfolio.prices, *portfolio.proxies) if symbol not in moves]
    return Scenario(kind, name, returns, estimated)


def _estimate_volatility(bars: Bars) -> float:
    return max(float(np.nan_to_num(compute_clipped_returns(bars)[-_VOLATILITY_WINDOW:]).std()), MIN_MOVE)
