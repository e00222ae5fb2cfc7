"""End-to-end tests of the effect of data anomalies on forecasts."""

import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from tests.markets import market

PRICES = ["Open", "High", "Low", "Close"]
RUN_OPTIONS = {"progress": False, "jobs": 1}


def load_daily_frame(shared, name):
    frame = pd.read_csv(shared / "data" / "daily" / f"{name}.csv")
    return frame.assign(Date=frame["Date"].str[:10]).set_index("Date")


def get_finding_codes(result, symbol="prices"):
    return {finding.code for finding in result.findings if finding.symbol == symbol}


def has_valid_quantiles(table):
    quantiles = table.filter(like="q0").to_numpy()
    return np.isfinite(quantiles).all() and (quantiles > 0).all() and (np.diff(quantiles) >= 0).all()


def compute_interval_widths(frame):
    """Return the log width of each model's 90% interval for the next bar."""
    table = cc.forecast(frame, horizon=1, backtest=False, **RUN_OPTIONS).table.set_index("model")
    assert has_valid_quantiles(table)
    np.testing.assert_allclose(table.loc["auto", "q0.5"], table.loc["auto", "last"], rtol=0.01)
    return np.log(table["q0.95"] / table["q0.05"])


@pytest.mark.parametrize("pair", ["EURUSD", "AUDUSD", "EURGBP"])
def test_range_leak_gives_no_direction_skill(shared, pair):
    frame = load_daily_frame(shared, pair)
    result = cc.backtest(frame, horizon=1, refit_every=0, **RUN_OPTIONS)
    predictions = result.predictions.query("model == 'auto' and actual != last")
    is_up = (predictions["actual"] > predictions["last"]).to_numpy()
    bars = frame.loc[predictions["cutoff"].dt.strftime("%Y-%m-%d")]
    assert np.mean((bars["High"] + bars["Low"] > 2 * bars["Close"]) == is_up) > 0.75  # The leak is exploitable.
    assert np.mean((predictions["p_up"] > 0.5) == is_up) < 0.55
    assert "range_leak" in get_finding_codes(result)


def test_negative_close_equals_missing_bar(shared):
    frame = load_daily_frame(shared, "CL_F").loc["2016":"2020-08-20"]
    widths = compute_interval_widths(frame)
    np.testing.assert_allclose(widths, compute_interval_widths(frame.drop("2020-04-20").assign(Splits=0)))
    assert widths.max() < 0.15


def test_level_break_preserves_interval_width(shared):
    frame = load_daily_frame(shared, "SHEL.L").loc[:"1997-07-02"].drop(columns="Adj Close")
    corrected = frame.copy()
    corrected.loc[:"1997-06-30", PRICES] *= frame.loc["1997-07-01", "Close"] / frame.loc["1997-06-30", "Close"]
    np.testing.assert_allclose(compute_interval_widths(frame), compute_interval_widths(corrected), rtol=0.05)


@pytest.mark.parametrize(("end", "max_ratio"), [("2006-12-26", 2), ("2007-01-24", 1.4)])
def test_bad_tick_has_bounded_effect_on_width(shared, end, max_ratio):
    frame = load_daily_frame(shared, "AUDUSD").loc[:end]
    assert (compute_interval_widths(frame) < max_ratio * compute_interval_widths(frame.drop("2006-12-25"))).all()


def test_real_surge_scored_unadjusted(shared):
    frame = load_daily_frame(shared, "DOGE-USD").loc[:"2021-03-31"]
    predictions = cc.backtest(frame, horizon=1, test_start="2021-01-01", refit_every=0, **RUN_OPTIONS).predictions
    surge = predictions[predictions["time"] == "2021-01-28"]
    assert len(surge) == 4
    np.testing.assert_allclose(surge["actual"] / surge["last"], 4.56, atol=0.01)
    assert has_valid_quantiles(predictions)


@pytest.mark.parametrize(("bars_since", "volume"), [(1, 1), (10, 1), (10, 4)])
def test_unadjusted_split_preserves_interval_width(bars_since, volume):
    reference = market(500, freq="B")
    raw = reference.copy()
    raw.loc[500 - bars_since :, PRICES] /= 4
    raw.loc[500 - bars_since :, "Volume"] *= volume
    np.testing.assert_allclose(compute_interval_widths(raw), compute_interval_widths(reference), rtol=0.01)


def test_constant_prices_give_constant_forecast():
    result = cc.forecast(market(400).assign(Open=5, High=5, Low=5, Close=5), horizon=2, refit_every=0, **RUN_OPTIONS)
    np.testing.assert_allclose(result.table.filter(like="q0"), 5, rtol=1e-4)
    assert "constant" in get_finding_codes(result)


def test_zero_volume_equals_missing_volume():
    np.testing.assert_allclose(
        compute_interval_widths(market(400).assign(Volume=0)),
        compute_interval_widths(market(400).drop(columns="Volume")),
    )


def test_short_or_invalid_symbol_skipped_with_finding():
    frames = {"GOOD": market(400), "SHORT": market(5), "BROKEN": market(400).assign(Close=0)}
    result = cc.forecast(frames, horizon=2, refit_every=0, **RUN_OPTIONS)
    assert set(result.table["symbol"]) == {"GOOD"}
    assert has_valid_quantiles(result.table)
    assert "left_out" in get_finding_codes(result, "SHORT")
    assert "unreadable" in get_finding_codes(result, "BROKEN")


def test_synthetic_range_leak_gives_no_direction_skill():
    frame = market(1500, freq="B")
    result = cc.backtest(frame.assign(Close=frame["Open"]), horizon=1, refit_every=0, **RUN_OPTIONS)
    assert result.scores.query("model == 'auto'")["auc"].item() < 0.56
    assert "range_leak" in get_finding_codes(result)


@pytest.mark.parametrize(("anomaly", "max_ratio"), [("negative", 1.1), ("level", 1.1), ("tick", 1.4)])
def test_single_anomaly_has_bounded_effect_on_width(anomaly, max_ratio):
    clean = market(500, freq="B")
    frame = clean.copy()
    frame.loc[480 : None if anomaly == "level" else 480, PRICES] *= {"negative": -1, "level": 0.28, "tick": 5.8}[
        anomaly
    ]
    assert (compute_interval_widths(frame) < max_ratio * compute_interval_widths(clean)).all()


def test_synthetic_surge_scored_unadjusted():
    frame = market(400)
    frame.loc[380:, PRICES] *= 4.56
    predictions = cc.backtest(frame, horizon=1, refit_every=0, **RUN_OPTIONS).predictions
    surge = predictions[predictions["time"] == frame["Date"][380]]
    assert surge["actual"].tolist() == [frame["Close"][380]] * 4
