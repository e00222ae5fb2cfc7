"""A trade's side, its exit, levels in ATRs, typed levels and position sizes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import talib

import candlecast as cc
from candlecast.data.prices import Prices
from candlecast.errors import SettingsError
from candlecast.report.forecast import levels
from candlecast.specs.questions import LevelSpec
from tests.markets import market

PRICE_COLUMNS = ["Open", "High", "Low", "Close"]


def create_prices(last_close=100.0, bar_count=300, **options):
    frame = market(bar_count, **options)
    frame[PRICE_COLUMNS] *= last_close / frame["Close"].iloc[-1]
    return frame


PRICES = create_prices()


def run_forecast(source=PRICES, **options):
    return cc.forecast(source, **{"models": "naive", "horizon": 5, "jobs": 1, "backtest": False} | options)


def list_codes(result):
    return [finding.code for finding in result.findings]


def create_bar(day, open_, high, low, close):
    time = PRICES["Date"].iloc[-1] + pd.Timedelta(days=day)
    return {"Date": time, "Open": open_, "High": high, "Low": low, "Close": close, "Volume": 2e5}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"side": "Long", "stop": "4%"}, ("long", 96, None)),
        ({"side": "sell", "stop": "-4%", "take": "8%"}, ("short", 104, 92)),
        ({"stop": "+4%"}, ("short", 104, None)),
        ({"stop": 104, "take": 90}, ("short", 104, 90)),
        ({"levels": {"prices": {"side": "long"}}, "side": "short", "stop": "4%"}, ("long", 96, None)),
    ],
)
def test_side_orients_levels(options, expected):
    result = run_forecast(**options)
    position = result.run.positions["prices"]
    assert (position.side, position.stop, position.take) == pytest.approx(expected)
    assert set(result.table["side"]) == {expected[0]}
    assert "side_inferred" not in list_codes(result)


@pytest.mark.parametrize("stop", [102, "4%"])
def test_inferred_short_is_reported(stop):
    assert "side_inferred" in list_codes(run_forecast(stop=stop))


def test_side_column_orients_unsigned_stop(tmp_path):
    (path := tmp_path / "levels.csv").write_text("Symbol,Side,Stop Loss %\nA,Long,4\n")
    position = run_forecast({"A": PRICES}, levels=path).run.positions["A"]
    assert (position.side, position.stop) == ("long", pytest.approx(96))


def test_passed_stop_leaves_no_position(tmp_path):
    (path := tmp_path / "levels.csv").write_text("symbol,side,stop\nA,long,102\nB,long,48\n")
    result = run_forecast({"A": PRICES, "B": create_prices(50)}, levels=path, risk_per_trade=500)
    stopped, held = result.summary["levels"]["positions"]
    assert (stopped["side"], stopped["exit"], stopped["quantity"], held["exit"]) == ("long", "stop", None, None)
    assert [finding.symbol for finding in result.findings if finding.code == "level_passed"] == ["A"]
    assert levels.build_position_table(result.run)[1].cells == ["long, hit stop", "long"]


def test_side_is_constant_in_backtest():
    rows = run_forecast(create_prices(drift=0.001), stop=99, backtest=True, test_size=200).predictions
    assert set(rows["side"]) == {"long"}
    assert rows["p_stop_first"].isna().tolist() == (rows["last"] <= 99).tolist()
    assert 0 < rows["p_stop_first"].count() < len(rows)


@pytest.mark.parametrize("take", [None, 110])
@pytest.mark.parametrize("close", [95, 99])
def test_live_stop_ends_trade_and_stores_bar(take, close, tmp_path):
    model = cc.fit(PRICES, models="naive", backtest=False, stop=96, take=take, risk_per_trade=500)
    assert model.update(create_bar(1, 100, 101, 97, 99)).run.positions["prices"].quantity > 0
    results = [model.update(create_bar(2, 99, 100, 94.5, close))]
    model.save(tmp_path)
    results += [cc.load(tmp_path, stop=96, take=take).predict(), model.update(create_bar(3, 97, 101, 97, 100))]
    for result in results:
        position = result.run.positions["prices"]
        assert (position.side, position.exit, position.quantity) == ("long", "stop", None)
        assert result.table["p_stop_first"].isna().all()
        assert any("hit its stop (96) on 2024-06-30" in finding.message for finding in result.findings)
    assert len(model.history["prices"]) == len(PRICES) + 3
    assert "trades" not in results[0].summary["settings"]


def test_stop_given_after_fit_retains_side(tmp_path):
    model = cc.fit(PRICES, models="naive", backtest=False)
    model.save(tmp_path)
    bar = create_bar(1, 99, 100, 94, 95)
    for result in (cc.load(tmp_path, stop=96).update(bar), model.update(bar, stop=96), model.predict(stop=97)):
        position = result.run.positions["prices"]
        assert (position.side, position.exit) == ("long", "stop")
    assert model.predict(stop=97, side="short").run.positions["prices"].stop == 97


def test_trailing_stop_applies_from_next_bar():
    model = cc.fit(PRICES, models="naive", backtest=False, stop=96)
    position = model.update(create_bar(1, 100, 104, 100, 104), stop=102).run.positions["prices"]
    assert (position.side, position.stop) == ("long", 102)


def test_atr_levels_match_talib():
    atr = talib.ATR(*(PRICES[name].to_numpy() for name in ("High", "Low", "Close")), 14)
    result = run_forecast(stop="-2 ATR", take="+3xatr", touch="-1atr", backtest=True, test_size=60)
    position = result.run.positions["prices"]
    assert (position.stop, position.take) == pytest.approx((100 - 2 * atr[-1], 100 + 3 * atr[-1]))
    rows = result.predictions.query("model == 'naive' and step == 1")
    is_touched = PRICES["Low"].shift(-1) <= PRICES["Close"] - atr
    assert rows["touched_-1atr"].tolist() == is_touched[PRICES["Date"].isin(rows["cutoff"])].tolist()


def test_atr_stop_equalizes_watchlist():
    prices = {"CALM": market(300, volatility=0.005), "WILD": market(300, volatility=0.03)}
    calm, wild = run_forecast(prices, stop="-2atr").table.query("model == 'naive' and step == 5")["p_stop_first"]
    assert calm == pytest.approx(wild, abs=0.05)


def test_close_only_stop_fills_at_close():
    closes = market(2500, volatility=0.015)[["Date", "Close"]]
    result = run_forecast(closes, models="garch", stop="-2%", backtest=True, test_size=2000, refit_every=0)
    prices = closes["Close"].to_numpy()
    windows = (prices[row + 1 : row + 6] / prices[row] - 1 for row in result.run.tested[0].cutoffs[::5])
    observed = np.mean([-window[window <= -0.02][0] for window in windows if (window <= -0.02).any()])
    stops = result.summary["levels"]["stops"]
    assert stops["loss"] == pytest.approx(observed)
    assert [stops["expected_loss"], result.run.positions["prices"].stop_loss] == pytest.approx([observed] * 2, rel=0.07)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,050", (1050,)),
        ("22,50", (22.5,)),
        ("$95", (95,)),
        ("1.234,5 €", (1234.5,)),
        ("95, 105", (95, 105)),
        ("95.5,105.5", (95.5, 105.5)),
        ("-2,5%,+5%", ("-2.5%", "+5%")),
        (["\u22121,5 ATR", "-5%,+5%"], ("-1.5atr", "-5%", "+5%")),
    ],
)
def test_typed_levels_parse_as_cells(text, expected):
    assert LevelSpec.parse({"touch": text}).touch == expected


@pytest.mark.parametrize(
    ("last_close", "options", "cause"),
    [
        (100, {"stop": "0.05"}, "write -5%"),
        (100, {"stop": 8}, "write -8%"),
        (1050, {"stop": "1.000"}, "separates thousands, write 1000"),
        (1.08, {"touch": "1,050"}, "decimal mark, write 1.05"),
        (100, {"touch": "95,105"}, "space after the comma"),
        (100, {"touch": "-2,125%"}, "thousands separator"),
        (100, {"stop": 96, "risk_per_trade": "1.000"}, "thousands separator"),
        (100, {"stop": 96, "risk_per_trade": "1%"}, "amount of money"),
        (100, {"stop": 104, "take": 90, "side": "long"}, "do not fit a long"),
        (100, {"stop": "0atr"}, "must differ"),
        (100, {"side": "long"}, "give `stop`"),
    ],
)
def test_ambiguous_level_raises(last_close, options, cause):
    with pytest.raises(SettingsError, match=cause):
        run_forecast(create_prices(last_close), **options)


def test_displayed_worth_is_quantity_times_price():
    run = run_forecast(create_prices(1160.59), stop="-4%", risk_per_trade=500).run
    assert "buy 10 at 1,160.59, worth 11,606." in " ".join(levels.describe_position(run, "prices"))


def test_position_in_pence_is_sized_in_pounds(tmp_path):
    bars = replace(cc.read(create_prices(2500))["prices"], currency="GBp")
    model = cc.fit(Prices([bars]), models="naive", backtest=False)
    model.save(tmp_path)
    run = cc.load(tmp_path).update(create_bar(1, 2500, 2510, 2490, 2500), stop="-4%", risk_per_trade="£500").run
    position = run.positions["prices"]
    assert position.quantity * 25 * position.stop_loss == pytest.approx(500)
    quantity = int(position.quantity)
    expected = f"To lose 500 GBP then, buy {quantity} at 2,500.00 GBp, worth {25 * quantity:,} GBP."
    assert expected in " ".join(levels.describe_position(run, "prices"))
