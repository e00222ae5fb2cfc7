"""The public API."""

lazy from candlecast.api.forecaster import Forecaster, load
lazy from candlecast.api.forecasting import backtest, fit, forecast
lazy from candlecast.api.ledger_scoring import Ledger, ledger
lazy from candlecast.api.networks import network
lazy from candlecast.api.portfolio import Risk, risk
lazy from candlecast.api.ranking import Ranking, rank
lazy from candlecast.api.report import NotSavedError
lazy from candlecast.api.result import Result
lazy from candlecast.api.tuning import Tuning, tune
lazy from candlecast.data import read
lazy from candlecast.data.prices import Prices
lazy from candlecast.data.tables.holdings import read_holdings

__all__ = [
    "Forecaster",
    "Ledger",
    "NotSavedError",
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
