"""Small portfolios for tests."""

import pandas as pd

import candlecast as cc
from candlecast.data.tables.holdings import read_holdings
from candlecast.portfolio import construction
from candlecast.specs.portfolio import RiskOptions
from candlecast.specs.run import RunSpec
from tests.markets import market

SHARES = {symbol: market(500, seed, freq="B") for seed, symbol in enumerate(["AAA", "BBB", "CCC"])}
FAST_OPTIONS = {"models": "naive", "test_size": 60, "horizon": 5, "jobs": 1, "progress": False}


def build_holdings(size_column="weight", **sizes):
    return pd.DataFrame({"symbol": list(sizes), size_column: list(sizes.values())})


def build_portfolio(holdings, prices=SHARES, **options):
    options = RiskOptions.from_keywords(options, source=prices)
    table = read_holdings(holdings, symbol_map=options.symbol_map)
    return construction.build_portfolio(table, cc.read(prices), RunSpec(), options)


def get_closes(frame):
    return frame.set_index("Date")["Close"]


def get_var(result, step, level=0.01):
    return next(row["var"] for row in result.summary["risk"] if (row["step"], row["level"]) == (step, level))
