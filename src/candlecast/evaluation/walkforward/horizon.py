"""Converts a horizon that is given as a date to a bar count for each symbol."""

from datetime import date

import pandas as pd

from candlecast.data.prices import Bars, Finding, Prices
from candlecast.errors import SettingsError
from candlecast.messages import Message, Option
from candlecast.specs.run import MAX_HORIZON


def count_steps_until(bars: Bars, day: date, max_steps: int = MAX_HORIZON) -> int:
    """Count the future bars that close by the end of `day`, up to `max_steps` + 1."""
    return int((_get_closing_days(bars, max_steps + 1) <= pd.Timestamp(day)).sum())


def resolve_horizon_date(
    prices: Prices, day: date, target: str | None, saved_horizon: int | None
) -> tuple[Prices, int]:
    """Return the symbols that can be forecast up to `day`, and their largest step count to it.

    Args:
        prices: The candidates. A symbol that is left out gets a finding.
        day: The last day to forecast.
        target: The only symbol to forecast, if any.
        saved_horizon: A saved model's horizon, which limits the step count.

    Raises:
        SettingsError: If no symbol can be forecast up to `day`.
    """
    max_steps = saved_horizon or MAX_HORIZON
    steps = {symbol: count_steps_until(prices[symbol], day, max_steps) for symbol in ([target] if target else prices)}
    causes = {
        symbol: _describe_unreachable_day(prices[symbol], day, count, saved_horizon)
        for symbol, count in steps.items()
        if not 0 < count <= max_steps
    }
    if len(causes) == len(steps):
        raise SettingsError(next(iter(causes.values())))
    findings = [
        Finding(symbol, "left_out", Message(t"Left out. {cause}"), cause=cause) for symbol, cause in causes.items()
    ]
    retained = Prices((bars for symbol, bars in prices.items() if symbol not in causes), [*prices.findings, *findings])
    return retained, max(count for symbol, count in steps.items() if symbol not in causes)


def _get_closing_days(bars: Bars, count: int) -> pd.DatetimeIndex:
    return (
        bars.calendar.compute_closing_dates(bars.calendar.compute_next_times(bars.times[-1], count))
        .tz_localize(None)
        .normalize()
    )


def _describe_unreachable_day(bars: Bars, day: date, count: int, saved_horizon: int | None) -> str:
    days = _get_closing_days(bars, (saved_horizon or MAX_HORIZON) + 1)
    if not count:
        return Message(
            t"{Option('horizon', day)} leaves nothing to forecast: the next bar of {bars.symbol} closes on "
            t"{days[0]:%Y-%m-%d}. "
            t"Give that day or a later one, or cut the prices with {Option('end')}."
        )
    limit = "the saved model's horizon" if saved_horizon else "the limit"
    reachable = days[days < days[-1]]
    remedy = f"Give {reachable[-1]:%Y-%m-%d} or an earlier day" if len(reachable) else "Give a number of bars"
    alternative = "train another model" if saved_horizon else t"use longer bars with {Option('interval')}"
    return Message(
        t"{Option('horizon', day)} is over {len(days) - 1} bars after the last of {bars.symbol}, "
        t"{bars.times[-1]:%Y-%m-%d}, "
        t"and that is {limit}. {remedy}, or {alternative}."
    )
