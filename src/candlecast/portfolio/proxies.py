"""Proxies for small holdings whose histories would block or shorten the analysis of the whole portfolio."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from candlecast.data.prices import Bars, Finding
from candlecast.features.returns import MIN_MOVE, log_returns
from candlecast.models.tracks import compute_bar_labels
from candlecast.portfolio.holdings import Account
from candlecast.text import format_count

_WINDOW = 250
_MIN_BARS_PER_STEP = 3
_MAX_PROXIED_FRACTION = 0.1  # of the gross value, for all proxied holdings together
_MIN_RETURN_COUNT = 10


class Proxy(NamedTuple):
    """A holding's log return is taken to be `multiple` times that of `symbol`."""

    symbol: str
    multiple: float


def select_proxies(
    account: Account, series: Mapping[str, Bars], horizon: int
) -> tuple[dict[str, Proxy], list[Finding]]:
    """Return a proxy and a finding for each small holding with a short history.

    The proxy is the holding that is most correlated with the portfolio, with the sign that adds to the risk.
    """
    weights = {
        item.symbol: weight for item, weight in zip(account.holdings, account.weights, strict=True) if item.symbol
    }
    longest = max((len(series[symbol]) for symbol in weights), default=0)
    min_bar_count = max(min(_WINDOW, longest / 2), min(_MIN_BARS_PER_STEP * horizon, longest))
    short_symbols = [symbol for symbol in weights if len(series[symbol]) < min_bar_count]
    short_symbols.sort(key=lambda symbol: len(series[symbol]))
    max_weight = _MAX_PROXIED_FRACTION * (np.abs(account.weights).sum() + max(account.cash, 0))
    is_small = np.cumsum([abs(weights[symbol]) for symbol in short_symbols]) <= max_weight + 1e-9
    if not (proxied := short_symbols[: is_small.sum()]):
        return {}, []
    others = [symbol for symbol in weights if symbol not in proxied]
    returns = pd.DataFrame({symbol: _select_recent_returns(series[symbol]) for symbol in others}).fillna(0)
    volatilities = returns.std().clip(lower=MIN_MOVE)
    covariances = returns.cov() @ pd.Series(weights)[others]
    source = str((covariances / volatilities).abs().idxmax())
    proxies, findings = {}, []
    for symbol in proxied:
        own = _select_recent_returns(series[symbol]).dropna()
        # An upper confidence bound, two standard errors above the estimate.
        has_estimate = len(own) >= _MIN_RETURN_COUNT
        volatility = own.std() * (1 + (2 / len(own)) ** 0.5) if has_estimate else 2 * volatilities.max()
        multiple = float(np.copysign(volatility / volatilities[source], covariances[source] * weights[symbol]))
        proxies[symbol] = Proxy(source, multiple)
        message = (
            f"It has only {format_count(len(series[symbol]), 'bar')}, so as a cautious proxy its returns are taken to "
            f"be {multiple:.1f} times those of {source}, in the backtest too."
        )
        findings.append(Finding(symbol, "proxy", message))
    return proxies, findings


def _select_recent_returns(bars: Bars) -> pd.Series:
    return pd.Series(np.where(bars.breaks, np.nan, log_returns(bars)), compute_bar_labels(bars)).iloc[-_WINDOW:]
