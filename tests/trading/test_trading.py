import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.models.tracks import Track
from candlecast.specs.run import TradingSpec
from candlecast.trading.performance import estimate_sharpe_ratio
from candlecast.trading.simulation import Simulation
from tests.markets import market

UP, DOWN, NEUTRAL = 0.7, 0.3, 0.5
ZERO_COSTS = {"fee": 0, "slippage": 0}


def create_track(frame, probabilities, symbol="X"):
    """Return a track with one forecast per probability, whose last cutoff is the second-to-last bar."""
    bars = cc.read(frame.assign(Symbol=symbol))[symbol]
    cutoffs = np.arange(len(bars) - 1 - len(probabilities), len(bars) - 1)
    return Track("model", bars, "close", cutoffs, None, np.array(probabilities, np.float32)[:, None])


def run_simulation(frame, probabilities, **rule):
    return Simulation([create_track(frame, probabilities)], TradingSpec(**rule))


def create_bars(opens, closes):
    return pd.DataFrame({"Date": pd.date_range("2024-01-01", periods=len(opens)), "Open": opens, "Close": closes})


EXAMPLE_BARS = create_bars([100, 100, 110, 120, 100, 90], [100, 105, 115, 110, 95, 80])


def test_matches_manual_calculation():
    # Each order costs 1%. With 1,010: buy 10 shares at 100 and pay 10. They close at 105, then 115.
    # Sell at 120 for 1,200 less 12, and hold 1,188 in cash for a bar.
    # Sell 1,188 / 101 shares short at 100, paying 1 a share. They close at 95, then are bought back at 80 plus 0.8.
    shares = 1188 / 101
    expected = np.array([1050, 1150, 1188, 1188 + shares * (5 - 1), 1188 + shares * (20 - 1 - 0.8)]) / 1010
    simulation = run_simulation(EXAMPLE_BARS, [UP, UP, NEUTRAL, DOWN, DOWN], fee=60, slippage=40, short=True)
    summary = simulation.summary
    np.testing.assert_allclose(simulation.curves["after_costs"], expected)
    assert summary["return"] == pytest.approx(expected[-1] - 1)
    assert summary["before_costs"]["return"] == pytest.approx(1.2 * 1.2 - 1)
    assert summary["buy_and_hold"]["return"] == pytest.approx((800 - 8) / 1010 - 1)
    assert summary["buy_and_hold"]["max_drawdown"] == pytest.approx(1 - 792 / 1150)
    assert (summary["trades"], summary["exposure"], summary["max_drawdown"]) == (2, 0.8, 0)
    assert summary["turnover"] == pytest.approx(4 / 5 * 365.25)


@pytest.mark.parametrize("short", [False, True])
def test_matches_backtesting_py(short):
    from backtesting import Backtest, Strategy

    frame, rng = market(300, seed=3, volatility=0.02), np.random.default_rng(1)
    frame["Open"] = rng.uniform(frame["Low"], frame["High"])  # far from the previous close, to expose a wrong fill
    probabilities = np.append(rng.choice([UP, DOWN, NEUTRAL], 148).repeat(2), [NEUTRAL, NEUTRAL])

    class Rule(Strategy):
        def init(self):
            pass

        def next(self):
            p_up = np.append(probabilities, NEUTRAL)[len(self.data) - 2]
            side = 1 if p_up == UP else -1 if p_up == DOWN and short else 0
            if side != np.sign(self.position.size):
                self.position.close()
                if side:
                    (self.buy if side > 0 else self.sell)(size=1 - 1e-12)

    # backtesting.py trades integer quantities, so a large balance makes rounding negligible.
    expected = Backtest(frame.set_index("Date"), Rule, cash=1e13, commission=0.0007).run()
    simulation = run_simulation(frame, probabilities, short=short)
    np.testing.assert_allclose(
        simulation.curves["after_costs"], expected["_equity_curve"]["Equity"][2:] / 1e13, rtol=1e-8
    )
    assert simulation.summary["trades"] == expected["# Trades"] > 30
    assert simulation.summary["max_drawdown"] == pytest.approx(-expected["Max. Drawdown [%]"] / 100)


def test_overnight_gap_before_entry_is_excluded():
    gap = create_bars([100, 120, 120], [100, 120, 120])
    assert run_simulation(gap, [UP, UP], **ZERO_COSTS).summary["return"] == 0


def test_missing_open_fills_at_next_close():
    summary = run_simulation(EXAMPLE_BARS.drop(columns="Open"), [UP, UP, DOWN, DOWN, DOWN], **ZERO_COSTS).summary
    assert summary["return"] == pytest.approx(110 / 105 - 1)
    assert summary["bars_without_open"] == 5


def test_default_rule_is_long_only_with_costs():
    summary = run_simulation(EXAMPLE_BARS, [UP, UP, DOWN, DOWN, DOWN]).summary
    assert summary["return"] == pytest.approx(1.2 * (1 - 0.0007) / (1 + 0.0007) - 1)


def test_threshold_filters_weak_signals():
    summary = run_simulation(EXAMPLE_BARS, [UP, UP, DOWN, DOWN, DOWN], threshold=0.7, short=True).summary
    assert (summary["trades"], summary["return"], summary["sharpe"]) == (0, 0, None)
    untraded = cc.backtest(market(200), models="drift", horizon=1, threshold=0.9)
    assert untraded.trading["sentence"].startswith("The rule never traded")


def test_break_even_cost_gives_zero_return():
    probabilities = [UP, UP, DOWN, DOWN, DOWN]
    break_even_cost = run_simulation(EXAMPLE_BARS, probabilities).summary["break_even_cost"]
    assert break_even_cost == pytest.approx(1e4 * 0.2 / 2.2)  # 1.2 (1 - c) = 1 + c
    assert run_simulation(EXAMPLE_BARS, probabilities, fee=break_even_cost, slippage=0).summary[
        "return"
    ] == pytest.approx(0, abs=1e-8)


def test_equity_is_split_invariant():
    frame = market(200)
    split = frame.assign(**{"Adj Close": frame["Close"]})
    split.loc[:149, ["Open", "High", "Low", "Close"]] *= 4
    probabilities = np.random.default_rng(0).choice([UP, DOWN], 100)
    pd.testing.assert_frame_equal(
        run_simulation(split, probabilities).curves, run_simulation(frame, probabilities).curves
    )


def test_exhausted_equity_stays_zero():
    closes = [100, 130, 170, 220, 170, 130]
    simulation = run_simulation(create_bars([100, *closes[:-1]], closes), [DOWN] * 5, short=True, **ZERO_COSTS)
    assert simulation.curves["after_costs"].tolist() == pytest.approx([0.7, 0.3, 0, 0, 0])


def test_symbols_have_equal_weight_across_calendars():
    tracks = [
        create_track(market(200, 1), [UP] * 70, "A"),
        create_track(market(200, 2, freq="B"), [UP, DOWN] * 20, "B"),
    ]
    single_returns = [Simulation([item], TradingSpec()).summary["return"] for item in tracks]
    assert Simulation(tracks, TradingSpec()).summary["return"] == pytest.approx(np.mean(single_returns))


def test_sharpe_interval_coverage():
    returns = 0.001 + 0.01 * np.random.default_rng(0).standard_t(5, (600, 500)) / np.sqrt(5 / 3)
    _, low, high = np.array([estimate_sharpe_ratio(item, 252) for item in returns]).T
    true_ratio = 0.1 * np.sqrt(252)
    assert 0.925 < np.mean((low < true_ratio) & (true_ratio < high)) < 0.975


def test_minute_bar_direction_skill_is_unprofitable(shared):
    minutes = shared / "data" / "tutorials" / "crypto_minute"
    result = cc.backtest(minutes, target="LTC-USD", horizon=3, last_bars=25_000, refit_every=0, jobs=1)
    text = " ".join(repr(result).split())
    assert "Direction better Beat the past share of rises" in text
    assert "Trading it lost" in text
    assert result.trading["return"] < 0 < result.trading["before_costs"]["return"]
