"""Levels from options and tables, and their results in tables, summaries, text and charts."""

import json

import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.errors import DataError, SettingsError
from candlecast.report.forecast import levels
from candlecast.report.forecast.charts import paths
from tests.markets import market

PRICES = {"A": market(500, seed=1), "B": market(500, seed=2)}
LAST = {symbol: frame["Close"].iloc[-1] for symbol, frame in PRICES.items()}


def run_forecast(source=PRICES, **options):
    return cc.forecast(source, **{"models": "garch", "horizon": 5, "jobs": 1, "backtest": False} | options)


def get_last_step(result):
    return result.table.query("model == 'garch' and step == 5").set_index("symbol")


@pytest.fixture(scope="module")
def backtested():
    options = {"touch": ["-2%", "+3%"], "below": "-2%", "stop": "-2%", "take": "+3%", "risk_per_trade": 500}
    return run_forecast(backtest=True, test_size=150, **options)


def test_percentage_level_matches_price_level():
    price = round(LAST["A"] * 1.02, 8)
    end = get_last_step(run_forecast({"A": PRICES["A"]}, above=["+2%", price, 82], touch=["+2%", price])).loc["A"]
    assert end[["p_above_+2%", "p_touch_+2%"]].tolist() == pytest.approx(end[[f"p_above_{price}", f"p_touch_{price}"]])
    assert "p_above_82" in end


def test_probabilities_are_consistent(backtested):
    table = backtested.table
    assert (table["p_touch_-2%"] >= table[["p_below_-2%", "p_stop_first"]].max(axis=1)).all()
    assert (table["p_stop_first"] + table["p_take_first"] <= 1).all()
    assert (table.groupby(["model", "symbol"])[["p_touch_+3%", "p_stop_first"]].diff().dropna() >= 0).all(axis=None)


def test_observed_touches_match_lows(backtested):
    rows, frame = backtested.predictions.query("model == 'garch' and symbol == 'A' and step == 5"), PRICES["A"]
    lowest = frame["Low"].rolling(5).min().shift(-5) / frame["Close"]
    assert rows["touched_-2%"].tolist() == (lowest <= 0.98)[frame["Date"].isin(rows["cutoff"])].tolist()


def test_split_triggers_no_touch():
    frame = PRICES["A"].assign(**{"Adj Close": PRICES["A"]["Close"]})
    frame.loc[:469, ["Open", "High", "Low", "Close"]] *= 2
    assert cc.backtest(frame, models="naive", touch="-30%", test_size=60, jobs=1).table["touched_-30%"].max() == 0


def test_summary_contains_position_size_and_backtest(backtested):
    summary = json.loads(backtested.to_json())["levels"]
    position, test = summary["positions"][0], summary["tests"][0]
    assert position["quantity"] * LAST["A"] * position["stop_loss"] == pytest.approx(500)
    assert (position["side"], position["stop_loss"]) == ("long", pytest.approx(0.02, abs=3e-4))
    rows = backtested.predictions.query("model == 'garch' and step == 5")
    assert test["brier"] == pytest.approx(((rows["p_touch_-2%"] - rows["touched_-2%"]) ** 2).mean())
    assert test["brier"] == pytest.approx(test["brownian_brier"], rel=0.1)


def test_report_text_and_charts_match_table(backtested):
    run, end = backtested.run, get_last_step(backtested).loc["A"]
    text = " ".join(levels.describe_position(run, "A"))
    assert f"{0.98 * LAST['A']:.2f} (-2.0%) is {end['p_touch_-2%']:.0%}" in text
    assert f"buy {int(run.positions['A'].quantity)} " in text
    assert "Brownian formula" in " ".join(levels.describe_backtest(run))
    assert [len(table[0].cells) for table in (levels.build_position_table(run), levels.build_backtest_table(run))] == [
        2,
        4,
    ]
    charts = paths.build_symbol_charts(run, "A") | paths.build_backtest_charts(run)
    assert [len(chart.to_figure().data) for chart in charts.values()] == [30, 4]


def test_paths_skipped_without_touch_or_stop():
    result = run_forecast(below="-5%")
    assert (result.run.positions, result.run.level_backtest, "levels" in result.summary) == ({}, None, False)


def test_table_sets_levels_per_symbol(tmp_path):
    (tmp_path / "levels.csv").write_text("Ticker;Stop loss;Target;Touch\na;-2,5%;3%;\nB;+2%;-3%;-1%\nC;1;2;\n")
    result = run_forecast(levels=tmp_path / "levels.csv", save=tmp_path / "model")
    single_runs = {"A": run_forecast(stop="-2.5%", take="+3%"), "B": run_forecast(stop="+2%", take="-3%", touch="-1%")}
    for symbol, expected in single_runs.items():
        assert get_last_step(result)["p_stop_first"][symbol] == get_last_step(expected)["p_stop_first"][symbol]
    np.testing.assert_array_equal(
        get_last_step(result)["p_touch"], [np.nan, get_last_step(single_runs["B"])["p_touch_-1%"]["B"]]
    )
    assert [position.side for position in result.run.positions.values()] == ["long", "short"]
    assert any('"C"' in finding.message for finding in result.findings)
    assert "p_stop_first" not in cc.forecast(PRICES, load=tmp_path / "model", backtest=False).table


def test_crossed_stop_affects_only_own_symbol():
    table = pd.DataFrame({"symbol": ["A", "B"], "stop": [LAST["A"] * 1.01, "-2%"], "take": [LAST["A"] * 1.1, "+2%"]})
    result = run_forecast(levels=table)
    assert get_last_step(result)["p_stop_first"].isna().tolist() == [True, False]
    assert [finding.symbol for finding in result.findings if finding.code == "level_passed"] == ["A"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"touch": -5}, "such as -5%"),
        ({"above": "soon"}, "such as -5%"),
        ({"below": "-100%"}, "cannot fall"),
        ({"stop": "5%", "take": "10%"}, "opposite sides"),
        ({"stop": 1, "take": 2}, "is read as a price"),
        ({"take": "+5%"}, "needs --stop"),
        ({"risk_per_trade": 100}, "give --stop"),
        ({"touch": "+5%", "column": "high"}, "Omit --column"),
        ({"levels": pd.DataFrame({"symbol": ["A"], "stop": [-0.05]})}, "is not a level"),
        ({"levels": pd.DataFrame({"symbol": ["A"], "touch": [0.05]})}, "its last close is"),
        ({"levels": pd.DataFrame({"symbol": ["A", "A"], "stop": [90, 91]})}, "is a duplicate symbol"),
        ({"levels": pd.DataFrame({"symbol": ["Z"], "stop": [90]})}, "the prices are of A, B"),
        ({"levels": pd.DataFrame({"symbol": ["A"], "size": [90]})}, "no column headed stop"),
    ],
)
def test_invalid_level_raises(options, cause):
    with pytest.raises((SettingsError, DataError)) as raised:
        run_forecast(**options)
    assert cause in raised.value.message
