"""Inputs at a bar must not depend on later bars."""

import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.features.indicators import compute_optional_inputs
from candlecast.features.market import find_as_of_rows
from candlecast.features.microstructure import compute_signal_inputs
from candlecast.features.returns import estimate_unchanged_probability
from candlecast.models.auto.model import Auto
from candlecast.models.protocol import Task
from candlecast.nn.windows import Windows
from candlecast.specs.network import FeatureSpec
from pretraining.simulation import simulate_markets
from tests.features.payers import build_payer, list_ex_dates
from tests.markets import market, sessions

HORIZON = 70


def build_simulated_prices():
    return simulate_markets(12, 900, seed=5)


def build_hourly_prices():
    return cc.read({f"S{seed}": market(900, seed, freq="h") for seed in range(4)})


def build_session_prices():
    return cc.read({f"S{seed}": sessions(12, seed) for seed in range(2)})


def build_dividend_prices():
    ex_dates = list_ex_dates("WOM-2TUE")
    frame = build_payer(ex_dates)
    unadjusted = frame.drop(columns="Adj Close").assign(Dividends=frame["Date"].isin(ex_dates) * 1.0)
    return cc.read(
        {"ADJUSTED": frame, "UNADJUSTED": unadjusted, "IRREGULAR": build_payer(frame["Date"][[300, 390, 410, 700]])}
    )


def compute_all_inputs(prices, symbol, row):
    bars, rows = prices[symbol], np.array([row])
    others = [other for other in prices.values() if other is not bars][:2]
    location = Auto().build_locations(prices, Task(tuple(prices), HORIZON), {})[symbol]
    features = location.features
    return [
        features.stack_inputs(list(features.columns), rows),
        features.volatility.compute_scale(rows, HORIZON),
        features.stack_covariates(features.names["covariates"], rows, np.arange(1, HORIZON + 1)),
        location.predict(rows, None),
        location.compute_spread_factors(rows),
        location.forecast_dividends(rows).expected,
        location.carry[rows],
        compute_signal_inputs(bars, others, 3, rows),
        estimate_unchanged_probability(bars, "close", rows, 2),
        compute_optional_inputs(bars, FeatureSpec(indicators=("rsi:7", "macd", "bollinger", "atr")))[rows],
    ]


@pytest.mark.parametrize(
    "build_prices", [build_simulated_prices, build_hourly_prices, build_session_prices, build_dividend_prices]
)
def test_inputs_are_invariant_to_truncation(build_prices):
    prices, rng = build_prices(), np.random.default_rng(0)
    for symbol in list(prices)[:4]:
        row = int(rng.integers(400, 850))
        # Slicing drops the cache; otherwise truncated bars would reuse the features of the full series.
        truncated = cc.Prices(bars[:] for bars in prices.truncate_at(int(prices[symbol].ends[row])).values())
        for actual, expected in zip(
            compute_all_inputs(truncated, symbol, row), compute_all_inputs(prices, symbol, row), strict=True
        ):
            np.testing.assert_allclose(actual, expected, atol=1e-5)


def build_daily_bars(calendar):
    frame = market(60, freq="B", end="2024-02-29")
    return next(iter(cc.read(frame, calendar=calendar).values()))


def test_as_of_join_respects_exchange_close_times():
    mumbai, new_york = build_daily_bars("XBOM"), build_daily_bars("XNYS")
    assert find_as_of_rows(mumbai, new_york)[-1] == 58
    assert find_as_of_rows(new_york, mumbai)[-1] == 59


def test_as_of_join_with_unknown_close_time_uses_previous_day():
    assert find_as_of_rows(build_daily_bars("weekdays"), build_daily_bars("weekdays"))[-1] == 58


def test_as_of_join_with_unknown_time_zone_is_conservative():
    frame = market(200, freq="h")
    prices = cc.read(
        {"local": frame, "duplicate": frame, "utc": frame.assign(Date=frame["Date"].dt.tz_localize("UTC"))}
    )
    assert find_as_of_rows(prices["local"], prices["duplicate"])[-1] == 199
    assert find_as_of_rows(prices["local"], prices["utc"])[-1] <= 199 - 14


def test_windows_end_at_cutoffs_and_share_values():
    values = np.arange(100, dtype=np.float32)[:, None]
    windows = Windows.from_end_rows(values, np.array([1, 50, 99]), 3)
    assert windows.gather_inputs(slice(None))[..., 0].tolist() == [[0, 0, 1], [48, 49, 50], [97, 98, 99]]
    assert len(Windows.from_end_rows(values, np.arange(59, 100), 60).values) == 100


def test_periodic_earnings_widen_intervals():
    frame = market(1500, freq="B")
    days = np.arange(40, 1500, 65)
    jumps = pd.Series(0.0, frame.index)
    jumps[days] = 0.06 * (-1) ** np.arange(len(days))
    frame[["Open", "High", "Low", "Close"]] = frame[["Open", "High", "Low", "Close"]].mul(
        np.exp(jumps.cumsum()), axis=0
    )
    frame.loc[days, "Volume"] *= 4
    table = cc.backtest(frame, horizon=1, test_size=300, refit_every=0).table.query("model == 'auto'")
    width, is_report_day = np.log(table["q0.9"] / table["q0.1"]), table["time"].isin(frame["Date"][days])
    assert width[is_report_day].mean() > 1.5 * width[~is_report_day].mean()
