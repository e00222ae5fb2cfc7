import numpy as np
import pytest

import candlecast as cc
from candlecast.specs.run import CostSpec
from candlecast.trading.top_portfolio import TopPortfolio, find_locked_bars
from tests.panels import simulate_panel

NAN = np.nan


def build_portfolio(ranks, close, locked_cells=(), buffer=0, fee=0):
    close = np.array(close, float)
    is_locked = np.zeros(close.shape, bool)
    for cell in locked_cells:
        is_locked[cell] = True
    return TopPortfolio(np.array(ranks, float), close, is_locked, 1, buffer, CostSpec(fee=fee, slippage=0), 252)


def list_holdings(portfolio):
    return [int(weights.argmax()) for weights in portfolio.trades[0][1:]]


def test_ranks_trade_at_next_close_with_costs():
    portfolio = build_portfolio([[1, 2], [2, 1], [2, 1]], [[5, 10], [10, 10], [11, 20], [1, 22]], fee=100)
    assert list(portfolio.curves.before_costs) == pytest.approx([1, 1.1, 1.21])
    assert portfolio.curves.after_costs.iloc[-1] == pytest.approx(1.21 * 0.99 * 0.98)
    assert list(portfolio.benchmark_returns) == pytest.approx([0, (0.1 + 1) / 2, (1 / 11 - 1 + 0.1) / 2])


def test_buffer_retains_holding():
    ranks, close = [[1, 2, 3], [2, 1, 3], [3, 1, 2]], np.ones((4, 3))
    assert list_holdings(build_portfolio(ranks, close)) == [0, 1, 1]
    assert list_holdings(build_portfolio(ranks, close, buffer=1)) == [0, 0, 1]


def test_locked_symbol_is_neither_bought_nor_sold():
    portfolio = build_portfolio([[1, 2]] * 3, np.ones((4, 2)), locked_cells=[(1, 0), (2, 1)])
    assert list_holdings(portfolio) == [1, 1, 0]


def test_suspension_defers_sale_and_keeps_loss():
    portfolio = build_portfolio([[1, 2], [2, 1], [NAN, 1], [2, 1]], [[1, 1], [1, 1], [NAN, 1], [0.5, 1], [0.5, 1]])
    assert list_holdings(portfolio) == [0, 0, 1, 1]
    assert portfolio.curves.after_costs.iloc[-1] == 0.5


def test_delisted_holding_is_replaced():
    assert list_holdings(build_portfolio([[1, 2]] * 2, [[1, 1], [1, 1], [NAN, 1]])) == [0, 1]


def test_break_even_cost_removes_excess_return():
    arguments = [[1, 2], [2, 1], [2, 1]], [[1, 1], [1, 1], [1.02, 1], [1.02, 1.02]]
    fee = build_portfolio(*arguments).summary["break_even_cost"]
    assert fee > 0
    assert build_portfolio(*arguments, fee=fee).summary["excess_return"] == pytest.approx(0, abs=1e-6)


def test_locked_bars_are_flat_or_at_limit():
    table = simulate_panel(1, 60)
    previous = table.close.to_numpy()
    table.loc[20, ["open", "high", "low", "close"]] = previous[19] * 0.97
    table.loc[30, ["high", "close"]] = previous[29] * 1.1
    table.loc[40, ["high", "close"]] = previous[39] * np.array([1.11, 1.1])
    table["high"], table["low"] = table[["high", "close"]].max(axis=1), table[["low", "close"]].min(axis=1)
    assert list(np.flatnonzero(find_locked_bars(cc.read(table)["S000"]))) == [20, 30]
