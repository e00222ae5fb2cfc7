"""Tests of the detection of inputs that contain future prices."""

import numpy as np
import pytest

import candlecast as cc
from candlecast.evaluation.scoring.leakage import find_leaking_inputs
from tests.markets import market

PRICES = market(900)
CLOSE = PRICES["Close"]
LEAKING_INPUTS = {
    "next_close": CLOSE.shift(-1),
    "next_log_close": np.log(CLOSE).shift(-1),
    "close_in_30": CLOSE.shift(-30),
    "next_change": CLOSE.pct_change().shift(-1),
    "forward_return": CLOSE.shift(-20) / CLOSE,
    "rise_label": (CLOSE.shift(-1) > CLOSE) * 1.0,
    "centered_mean": CLOSE.rolling(5, center=True).mean(),
}


def find_leaks(prices, signal):
    return list(find_leaking_inputs(cc.read(prices.assign(signal=signal))["prices"], ["signal"]))


@pytest.mark.parametrize("name", LEAKING_INPUTS)
def test_future_input_detected(name):
    assert len(find_leaks(PRICES, LEAKING_INPUTS[name])) == 1


@pytest.mark.parametrize("bar_count", [40, 120, 900])
def test_causal_input_not_flagged(bar_count):
    for seed in range(3):
        prices = market(bar_count, seed, autocorrelation=0.2)
        close, rows = prices["Close"], np.arange(bar_count)
        for signal in (close.shift(), close.rolling(5).mean(), close.pct_change(), rows % 30 == 0, rows * 0):
            assert not find_leaks(prices, signal * 1.0)


@pytest.mark.parametrize(("model", "leaks"), [("auto", True), ("garch", False)])
def test_leak_voids_verdict_of_model_that_reads_it(model, leaks):
    prices = PRICES.assign(Target=CLOSE.shift(-1))
    verdict = cc.backtest(prices, models=model, inputs="Target", horizon=1, refit_every=0).verdict
    assert [(entry["result"], entry["likely_leak"]) for entry in verdict.values()] == [("unclear", leaks)] * 3
