"""Applies a universe table to prices."""

from dataclasses import replace

import numpy as np
import pandas as pd

from candlecast.data.prices import Bars, Finding, Prices
from candlecast.errors import DataError
from candlecast.messages import Message, Option
from candlecast.text import format_count

MEMBERSHIP_COLUMN = "Member"
"""The key in `Bars.extras`, so that membership reaches workers and checkpoint keys. A source's keys are lower case."""


def apply_universe(prices: Prices, universe: pd.DataFrame | None) -> Prices:
    """Return the symbols that `universe` lists, with `MEMBERSHIP_COLUMN`.

    Raises:
        DataError: If `universe` lists none of the symbols.
    """
    if universe is None:
        return prices
    spans = {str(symbol): rows for symbol, rows in universe.groupby("symbol")}
    members = [_add_membership(bars, spans[symbol]) for symbol, bars in prices.items() if symbol in spans]
    if not members:
        raise DataError(
            t"{Option('universe')} lists none of the symbols of the prices. It has names such as "
            t"{universe['symbol'].iloc[0]!r}, and the prices have names such as {next(iter(prices))!r}."
        )
    findings = [*universe.attrs["findings"]]
    findings += [finding for finding in prices.findings if finding.symbol in spans or finding.symbol not in prices]
    if missing := sorted(spans.keys() - prices.keys()):
        message = Message(
            t"There are no prices for {format_count(len(missing), 'member')} of {Option('universe')}, such as "
            t"{missing[0]}. Leaving out members that were delisted flatters the backtest."
        )
        findings.insert(0, Finding("", "members_missing", message))
    return Prices(members, findings)


def has_universe(prices: Prices) -> bool:
    """Return whether a universe was applied to `prices`."""
    return any(MEMBERSHIP_COLUMN in bars.extras for bars in prices.values())


def _add_membership(bars: Bars, spans: pd.DataFrame) -> Bars:
    days = bars.times.tz_localize(None).normalize().to_numpy()[:, None]
    # A comparison with NaT is false, so an empty start or end leaves that side open.
    is_outside = (days < spans["start"].to_numpy()) | (days > spans["end"].to_numpy())
    return replace(bars, extras={**bars.extras, MEMBERSHIP_COLUMN: np.where(is_outside.all(axis=1), 0.0, 1.0)})
