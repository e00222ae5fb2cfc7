"""The five tutorials, shortened, and the general features that they rest on."""

import sys

import numpy as np
import pandas as pd
import pytest
from torch import nn

import candlecast as cc
from candlecast.errors import MissingExtraError, SettingsError
from candlecast.recipes import list_recipe_names, load_recipe, read_recipe_text
from tests.markets import market

PARAMETERS = {"btc-lstm": 12_934, "btc-dense": 1_153, "stock-trend": 71_051, "crypto-direction": 338_307}
"""As Keras counts the trainable ones. The classifier has a log odds for each of 3 steps in place of 2 softmax units."""


def create_coins():
    frames = {f"C{seed}": market(500, seed, freq="min") for seed in range(4)}
    frames["C1"].loc[::7, "Volume"] = 0
    return frames


@pytest.mark.parametrize("name", list_recipe_names())
def test_recipe_runs_beside_auto_and_baselines(name):
    source, more = (create_coins(), {"target": "C0"}) if name == "crypto-direction" else (market(450), {})
    result = cc.backtest(source, recipe=name, epochs=1, jobs=1, **more)
    rows = result.table.groupby("model").size()
    assert set(rows.index) == {*load_recipe(name).models, name, "auto", "naive", "drift", "garch"}
    assert rows.nunique() == 1
    assert result.table["p_up"].between(0, 1).all()
    assert result.verdict["direction"]["model"] == name
    assert (result.verdict["price"]["result"] is None) == (name == "crypto-direction")
    if name in PARAMETERS:
        assert result.summary["networks"][name]["parameters"] == PARAMETERS[name]


def test_btc_dense_reproduces_published_errors(shared):
    result = cc.backtest(shared / "data/tutorials/BTC_USD_2013-10-01_2021-05-18-CoinDesk.csv", recipe="btc-dense")
    mae = result.scores.set_index("model")["mae"]
    assert mae["naive"] == pytest.approx(567.98, abs=0.01)
    assert mae["btc-dense"] == pytest.approx(568.95, rel=0.05)


def test_option_overrides_edited_recipe(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(read_recipe_text("btc-dense").replace("[128]", "[4, 3]"), encoding="utf-8-sig")
    result = cc.backtest(market(300), recipe=path, models="btc-dense", window=2, epochs=3, test_start="2024-06-01")
    network = result.summary["networks"]["btc-dense"]
    assert (network["parameters"], len(network["history"]["loss"])) == (12 + 15 + 4, 3)
    assert result.table["time"].min() == pd.Timestamp("2024-06-01")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("horizn = 3", "Did you mean horizon"),
        ("horizon = ", "line 1"),
        ('models = ["a"]\n[network.a]\nbackbone = { kind = "lsmt" }', "no backbone 'lsmt'"),
        ("[network.a]\nbackbone = { widths = [0] }", "network.a.backbone.widths"),
    ],
)
def test_invalid_recipe_names_cause(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text + "\n")
    with pytest.raises(SettingsError, match=message):
        cc.backtest(market(300), recipe=tmp_path / "bad.toml")


def test_missing_prophet_is_reported_and_skipped(monkeypatch):
    monkeypatch.setitem(sys.modules, "prophet", None)
    result = cc.backtest(market(300), models="drift,prophet")
    assert any('pip install ".[prophet]"' in finding.message for finding in result.findings)
    with pytest.raises(MissingExtraError):
        cc.backtest(market(300), models="prophet")


def test_balanced_training_preserves_base_rate():
    classifier = cc.network("c", backbone={"kind": "mlp"}, head={"kind": "direction"}, training={"balance": True})
    rows = cc.backtest(market(1500, drift=0.008), models=classifier, horizon=1, refit_every=0).table
    rows = rows[rows["model"] == "c"]
    assert rows["p_up"].mean() == pytest.approx((rows["actual"] > rows["last"]).mean(), abs=0.06)


@pytest.mark.parametrize("model", ["auto", "mlp"])
def test_extra_column_serves_as_input(model):
    prices = market(3000)
    noise = np.random.default_rng(1).normal(0, 0.02, 3000)
    prices["Sentiment"] = np.log(prices["Close"]).diff().shift(-1).fillna(0) + noise
    options = {"models": model, "horizon": 1, "refit_every": 0, "indicators": "rsi"}
    assert cc.backtest(prices, inputs="sentiment", **options).verdict["direction"]["result"] == "better"
    assert cc.backtest(prices, **options).verdict["direction"]["result"] != "better"


@pytest.mark.parametrize(("options", "message"), [({"inputs": "mood"}, "no column"), ({"indicators": "xyz"}, "XYZ")])
def test_unknown_input_is_named(options, message):
    with pytest.raises(SettingsError, match=message):
        cc.forecast(market(300), backtest=False, **options)


def test_unimproved_network_is_reported():
    divergent = cc.network("divergent", backbone={"kind": "mlp"}, training={"learning_rate": 1.0, "epochs": 2})
    result = cc.forecast(market(400), models=divergent, backtest=False)
    assert "learnt_nothing" in {finding.code for finding in result.findings}


def test_custom_module_is_trained_saved_and_loaded(tmp_path):
    def convolution(spec, window, inputs):
        return nn.Sequential(nn.Conv1d(window, 2, 1), nn.Flatten(), nn.Linear(2 * inputs, 5))

    own = cc.network("conv", convolution, training={"epochs": 2})
    result = cc.forecast(market(400), models=own, backtest=False, save=tmp_path)
    assert len(result.summary["networks"]["conv"]["history"]["loss"]) == 2
    pd.testing.assert_frame_equal(cc.forecast(market(400), models=own, load=tmp_path).table, result.table)
