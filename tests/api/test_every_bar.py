"""One pass over many bars equals one update a bar."""

import copy

import pandas as pd
import pytest

import candlecast as cc
from candlecast.errors import DataError
from tests.markets import market

PRICES = market(308, freq="B")


def assert_matches_updates(model, prices, **options):
    """`prices` has the bars after the fit, by symbol."""
    actual = model.predict(prices, every_bar=True, **options).table
    model, row_count = copy.deepcopy(model), len(next(iter(prices.values())))
    messages = ({symbol: frame[row : row + 1] for symbol, frame in prices.items()} for row in range(row_count))
    expected = pd.concat(model.update(message, **options).table for message in messages)
    actual, expected = (
        table.sort_values(["model", "symbol", "cutoff", "step"], ignore_index=True) for table in (actual, expected)
    )
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-5, atol=1e-3)
    return actual


def test_market_matches_updates():
    prices = {"A": PRICES, "B": market(308, seed=1, freq="B")}
    events = pd.DataFrame({"symbol": ["A"], "date": [PRICES["Date"][305]], "event": ["earnings"]})
    model = cc.fit(
        {symbol: frame[:302] for symbol, frame in prices.items()}, horizon=3, backtest=False, jobs=1, events=events
    )
    table = assert_matches_updates(model, {symbol: frame[302:] for symbol, frame in prices.items()}, touch="-1atr")
    assert "earnings" in set(table["event"])


def test_stopped_trade_and_holiday_match_updates():
    model = cc.fit({"A": PRICES[:300]}, models="garch", horizon=3, backtest=False, jobs=1)
    later = PRICES[300:].drop(index=303)
    stop = later["Low"][1:].min()
    table = assert_matches_updates(model, {"A": later}, stop=stop, side="long")
    assert 0 < table["p_stop_first"].count() < len(table)


def test_cutoffs_are_source_bars_after_fit(tmp_path):
    model = cc.fit(PRICES[:300], models="naive", horizon=2, backtest=False, jobs=1, last_bars=100)
    result = model.predict(PRICES, every_bar=True)
    assert result.table["cutoff"].unique().tolist() == PRICES["Date"][300:].tolist()
    result.save(tmp_path)
    assert len(pd.read_csv(tmp_path / "forecast.csv")) == len(result.table)
    with pytest.raises(DataError, match="after the fit"):
        model.predict(PRICES[:300], every_bar=True)
    model.update(PRICES[300:305])
    assert model.predict(PRICES[303:], every_bar=True).table["cutoff"].min() == PRICES["Date"][303]
