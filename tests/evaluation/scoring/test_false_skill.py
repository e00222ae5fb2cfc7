"""Halted, illiquid, rounded, pegged and leaking prices give calibrated forecasts and no false skill."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import candlecast as cc
from candlecast.models.distribution import KNOTS, LEVELS, convert_to_bar_time, prediction_of
from candlecast.report.forecast import report_data
from candlecast.report.forecast.verdict import build_verdict
from tests.markets import market

PRICES = ["Open", "High", "Low", "Close"]


def collect_outcomes(result):
    return {test_result["result"] for test_result in result.verdict.values()}


def forecast_first_step(frame, model="auto"):
    row = cc.forecast(frame, backtest=False).table.query("model == @model").iloc[0]
    return np.log(row["q0.95"] / row["q0.05"]), row["p_up"]


def insert_halt(frame, before_end, bar_count):
    """Insert `bar_count` idle bars, `before_end` rows before the end of `frame`."""
    row = len(frame) - before_end
    idle = frame.loc[[row - 1] * bar_count].assign(**dict.fromkeys(PRICES, frame["Close"][row - 1]), Volume=0)
    longer = pd.concat([frame[:row], idle, frame[row:]], ignore_index=True)
    return longer.assign(Date=pd.bdate_range(end="2024-06-28", periods=len(longer)))


@pytest.mark.parametrize("model", ["auto", "garch", "naive"])
@pytest.mark.parametrize(("before_end", "max_ratio"), [(0, 1.8), (1, 1.8), (70, 1.1)])
def test_halt_does_not_reduce_volatility(model, before_end, max_ratio):
    frame = market(500, freq="B")
    baseline_width, _ = forecast_first_step(frame, model)
    width, p_up = forecast_first_step(insert_halt(frame, before_end, 120), model)
    assert 0.95 < width / baseline_width < max_ratio
    assert p_up == pytest.approx(0.5, abs=0.04)


def test_declining_liquidity_is_not_direction_skill():
    frame = market(2000, freq="B")[["Date", "Close"]]
    frame["Close"] = frame["Close"].where(np.random.default_rng(0).random(2000) < np.linspace(1, 0.4, 2000)).ffill()
    result = cc.backtest(frame, horizon=1, short=True, refit_every=0)
    rows = result.predictions.query("model == 'auto'")
    assert rows["p_up"].mean() == pytest.approx((rows["actual"] > rows["last"]).mean(), abs=0.04)
    assert rows["actual"].between(rows["q0.05"], rows["q0.95"]).mean() == pytest.approx(0.9, abs=0.04)
    assert result.run.tested[0].p_up_given_move.mean() == pytest.approx(0.5, abs=0.03)
    assert "better" not in collect_outcomes(result)


def test_no_trade_mixture_matches_sampling():
    rng = np.random.default_rng(0)
    mixed = convert_to_bar_time(prediction_of(KNOTS[None, None] + 0.2), np.array([[0.6]]), np.array([[1.0]]))
    draws = (rng.standard_t(4, 2_000_000) + 0.2) * (rng.random(2_000_000) > 0.6)
    np.testing.assert_allclose(mixed.quantiles[0, 0], np.quantile(draws, LEVELS), atol=0.03)
    assert (mixed.p_up.item(), mixed.p_flat.item()) == pytest.approx(((draws > 0).mean(), 0.6), abs=0.002)


def test_bid_ask_bounce_is_not_skill():
    frame = market(2000, freq="B", volatility=0.001)[["Date", "Close"]]
    frame["Close"] = (frame["Close"] / 100).round(2) + np.random.default_rng(0).choice([0, 0.01], 2000)
    verdict = cc.backtest(frame, horizon=1, refit_every=0).verdict
    assert verdict["direction"]["gain"] > 0.2
    assert (verdict["direction"]["result"], verdict["direction"]["likely_leak"]) == ("unclear", False)
    assert "one tick" in verdict["direction"]["sentence"]


def test_high_above_close_is_not_skill():
    for seed in range(4):
        verdict = cc.backtest(market(2000, seed), column="high", horizon=1, refit_every=0).verdict
        assert verdict["price"]["result"] != "better"


def test_pooled_gain_from_one_symbol_is_unclear():
    peg = market(1200)[["Date"]].assign(
        Close=1 + lfilter([1], [1, -0.3], np.random.default_rng(0).normal(0, 5e-4, 1200))
    )
    result = cc.backtest({f"S{seed}": market(1200, seed) for seed in range(3)} | {"PEG": peg}, refit_every=0)
    assert "better" not in collect_outcomes(result)
    assert "rests on PEG" in result.verdict["price"]["sentence"]


@pytest.mark.parametrize(("freq", "shift"), [("W-MON", "4D"), ("h", "30min")])
def test_time_shifted_duplicate_adds_no_outcomes(freq, shift):
    frame = market(400, freq=freq)
    pair = {"A": frame, "B": frame.assign(Date=frame["Date"] + pd.Timedelta(shift))}
    one, two = (cc.backtest(prices, models="garch", test_size=120).verdict["price"] for prices in (frame, pair))
    assert two["outcomes"] == one["outcomes"] == 11


@pytest.mark.parametrize("horizon", [1, 10])
def test_look_ahead_input_is_flagged_as_leak(horizon):
    frame = market(900, freq="B")
    frame["Mood"] = np.log(frame["Close"]).diff().shift(-1) + np.random.default_rng(1).normal(0, 0.007, 900)
    result = cc.backtest(frame, inputs="Mood", horizon=horizon, refit_every=0)
    assert "better" not in collect_outcomes(result)
    assert "The input Mood appears to know the future" in " ".join(str(result).split())
    assert "mean nothing" in result.trading["sentence"]


def test_near_riskless_fund_is_not_flagged_as_leak():
    result = cc.forecast(market(900, drift=0.00018, volatility=0.00003)[["Date", "Close"]], refit_every=0)
    end = result.table.query("model == 'auto'").iloc[-1]
    assert end["p_up"] > 0.99
    assert end["q0.5"] / end["last"] - 1 == pytest.approx(0.0018, rel=0.1)
    assert not result.verdict["price"]["likely_leak"]


def test_table_gain_matches_verdict_with_missing_fold():
    run = cc.backtest(market(400), models="sarimax", test_size=340, refit_every=170).run
    assert len(run.get_track("sarimax", "prices").cutoffs) < len(run.get_track("garch", "prices").cutoffs)
    gain = pytest.approx(build_verdict(run)["range"]["gain"], abs=1e-6)
    assert report_data.compute_symbol_scores(run)["range_gain"].item() == gain
    assert report_data.compute_model_scores(run)["range_gain"]["sarimax"] == gain
