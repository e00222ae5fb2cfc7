"""Neural forecasts of stock and crypto prices, with a plain verdict on how far to trust them."""

from candlecast.errors import CandlecastError
from candlecast.version import __version__ as __version__
lazy from candlecast.api import (
    Forecaster,
    Ledger,
    Prices,
    Ranking,
    Result,
    Risk,
    Tuning,
    backtest,
    fit,
    forecast,
    ledger,
    load,
    network,
    rank,
    read,
    read_holdings,
    risk,
    tune,
)

__all__ = [
    "CandlecastError",
    "Forecaster",
    "Ledger",
    "Prices",
    "Ranking",
    "Result",
    "Risk",
    "Tuning",
    "backtest",
    "fit",
    "forecast",
    "ledger",
    "load",
    "network",
    "rank",
    "read",
    "read_holdings",
    "risk",
    "tune",
]
