"""Models on price levels, loaded after the history is readjusted."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.errors import ModelError
from candlecast.models.storage.store import load_model, save_model
from tests.markets import market

PRICES = market(300)


def apply_split(prices, ratio=4):
    return prices.assign(**{name: prices[name] / ratio for name in ("Open", "High", "Low", "Close")})


def build_levels_network(scaling):
    features = {"kind": "levels", "scaling": scaling, "window": 4}
    training = {"epochs": 20, "learning_rate": 0.02, "batch_size": 32}
    backbone = {"kind": "lstm" if scaling == "none" else "mlp", "widths": [8]}
    return cc.network("levels", features=features, backbone=backbone, head={"kind": "point"}, training=training)


def forecast_medians(prices, directory, model):
    table = cc.forecast(prices, load=directory, models=model, backtest=False).table
    rows = table[table["model"] == getattr(model, "name", model)]
    return (rows["q0.5"] / rows["last"]).to_numpy()


def fit_and_save(directory, model, to_legacy_arrays=None):
    """Save `model`. `to_legacy_arrays` converts its arrays to those that 0.1.0 stored."""
    cc.forecast({"X": PRICES[:260]}, models=model, horizon=2, backtest=False, save=directory)
    if to_legacy_arrays:
        saved = load_model(directory)
        fits = [
            replace(trained, fit=replace(trained.fit, arrays=to_legacy_arrays(trained.fit.arrays)))
            if trained.model == saved.settings.models[0]
            else trained
            for trained in saved.fits
        ]
        save_model(replace(saved, fits=fits), directory)


def drop_references(arrays):
    return {name: array for name, array in arrays.items() if not name.startswith("reference")}


@pytest.mark.parametrize(
    ("kind", "to_legacy_arrays"),
    [
        ("prophet", None),
        ("none", None),
        ("minmax", None),
        ("minmax", drop_references),
        ("standard", drop_references),
    ],
)
def test_split_preserves_forecast_returns(tmp_path, kind, to_legacy_arrays):
    model = pytest.importorskip("prophet").__name__ if kind == "prophet" else build_levels_network(kind)
    fit_and_save(tmp_path, model, to_legacy_arrays)
    expected = forecast_medians({"X": PRICES}, tmp_path, model)
    for ratio in (4, 1.02):
        assert forecast_medians({"X": apply_split(PRICES, ratio)}, tmp_path, model) == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ModelError, match="price levels"):
        forecast_medians({"X": apply_split(PRICES[262:])}, tmp_path, model)
    if not to_legacy_arrays:
        assert forecast_medians({"X": PRICES[262:]}, tmp_path, model) == pytest.approx(expected, rel=1e-4)
        assert forecast_medians({"X": apply_split(PRICES[200:])}, tmp_path, model) == pytest.approx(expected, rel=1e-4)


def test_input_symbols_are_rescaled_separately(tmp_path):
    model, other = build_levels_network("minmax"), market(300, seed=1)
    cc.forecast({"X": PRICES[:260], "Y": other[:260]}, models=model, target="X", backtest=False, save=tmp_path)
    expected = forecast_medians({"X": PRICES, "Y": other}, tmp_path, model)
    assert forecast_medians({"X": PRICES, "Y": apply_split(other)}, tmp_path, model) == pytest.approx(
        expected, rel=1e-4
    )


def test_legacy_unscaled_network_rejects_split(tmp_path):
    fit_and_save(tmp_path, model := build_levels_network("none"), drop_references)
    assert len(forecast_medians({"X": PRICES}, tmp_path, model)) == 2
    with pytest.raises(ModelError, match="price levels"):
        forecast_medians({"X": apply_split(PRICES)}, tmp_path, model)


def test_legacy_prophet_rejects_split_and_expired_grid(tmp_path):
    pytest.importorskip("prophet")
    grid = cc.read({"X": PRICES})["X"].ends[259:290].astype(float)
    curve = {"time": grid, "curve": np.full(len(grid), np.log(PRICES["Close"][259]))}
    fit_and_save(tmp_path, "prophet", lambda arrays: curve | {"error_size": arrays["error_size"]})
    assert forecast_medians({"X": PRICES[:270]}, tmp_path, "prophet") == pytest.approx(
        PRICES["Close"][259] / PRICES["Close"][269]
    )
    for prices, message in ((apply_split(PRICES[:270]), "price levels"), (PRICES, "saved curve ends")):
        with pytest.raises(ModelError, match=message):
            forecast_medians({"X": prices}, tmp_path, "prophet")


@pytest.mark.parametrize(("freq", "fitted"), [("D", 800), ("h", 400), ("min", 120)])
def test_prophet_curve_matches_library_after_long_gap(tmp_path, freq, fitted):
    prophet, prices = pytest.importorskip("prophet"), market(fitted + 2600, freq=freq, drift=0.0005)
    bars = cc.read({"X": prices})["X"]
    cc.forecast(cc.Prices([bars[:fitted]]), models="prophet", horizon=2, backtest=False, save=tmp_path)
    history = pd.DataFrame({"ds": pd.to_datetime(bars.ends), "y": np.log(bars.close)})
    future_times = pd.date_range(history["ds"].iloc[-1], periods=3, freq=freq)[1:]
    expected = prophet.Prophet(uncertainty_samples=0).fit(history[:fitted]).predict(pd.DataFrame({"ds": future_times}))
    actual = np.log(forecast_medians({"X": prices}, tmp_path, "prophet") * bars.close[-1])
    assert actual == pytest.approx(expected["yhat"].to_numpy(), abs=1e-4)
