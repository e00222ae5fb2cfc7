"""A model in memory gives what `forecast --load` gives on the whole history, however the bars reach it."""

import copy
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.errors import DataError, ModelError, SettingsError
from candlecast.models.storage.store import load_model, save_model
from tests.markets import market

PRICES = market(420, freq="B")
FITTED_BAR_COUNT = 400
PRICE_COLUMNS = ["Open", "High", "Low", "Close"]
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "model-format-1"


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("model")
    cc.fit({"X": PRICES[:FITTED_BAR_COUNT]}, horizon=3, backtest=False, jobs=1).save(model_directory)
    return model_directory


@pytest.fixture
def model(model_directory):
    return cc.load(model_directory)


@pytest.fixture(scope="module")
def forecast_full_history(model_directory, tmp_path_factory):
    """Uses a copy of the model without its history, so that the result depends on `table` only."""
    weights_only = shutil.copytree(
        model_directory, tmp_path_factory.mktemp("bare") / "model", ignore=shutil.ignore_patterns("history-*")
    )
    return lambda table: cc.forecast({"X": table}, load=weights_only, backtest=False, jobs=1)


def assert_same(actual, expected):
    pd.testing.assert_frame_equal(actual.table, expected.table, rtol=1e-4, atol=1e-6)


def scale_prices(table, rows, factor):
    table = table.copy()
    table.loc[table.index[rows], PRICE_COLUMNS] *= factor
    return table


def test_incremental_updates_match_full_history(model, forecast_full_history, tmp_path, monkeypatch):
    monkeypatch.delattr("candlecast.nn.training.open_backend")
    model.update(PRICES[400:401])
    model.update(PRICES.iloc[401])
    model.update(PRICES.set_index("Date").iloc[402])
    model.update(PRICES.iloc[403].to_dict())
    model.save(tmp_path)
    model.update(PRICES[404:405])
    model.save(tmp_path)
    assert len(list(tmp_path.iterdir())) == 3
    assert_same(cc.load(tmp_path).update(PRICES[405:]), forecast_full_history(PRICES))


@pytest.mark.parametrize("first", [0, 200, 395, 400])
def test_predict_is_independent_of_source_length(model, forecast_full_history, first):
    assert_same(model.predict(PRICES[first:]), forecast_full_history(PRICES))
    assert_same(model.predict(), forecast_full_history(PRICES[:FITTED_BAR_COUNT]))


def test_forecast_with_load_uses_history(model_directory, forecast_full_history):
    assert_same(cc.forecast({"X": PRICES[399:]}, load=model_directory, backtest=False), forecast_full_history(PRICES))


def test_predict_ignores_later_history(model, forecast_full_history):
    assert_same(model.predict(PRICES[340:350]), forecast_full_history(PRICES[:350]))


def test_predict_treats_mismatched_series_as_standalone(model, forecast_full_history):
    other = market(200, seed=5, freq="B")
    assert_same(model.predict({"X": other}), forecast_full_history(other))


def test_update_handles_duplicate_corrected_and_late_bars(model, forecast_full_history):
    assert "missed_bars" in {finding.code for finding in model.update(PRICES[401:402]).findings}
    model.update(scale_prices(PRICES, [400], 1.01)[400:401])
    model.update(PRICES[400:401])
    assert_same(model.update(PRICES[401:402]), forecast_full_history(PRICES[:402]))
    assert_same(model.update(PRICES.iloc[[404, 402, 403, 403]]), forecast_full_history(PRICES[:405]))
    corrected = scale_prices(PRICES[:405], [404], 0.97)
    assert_same(model.update(corrected[402:]), forecast_full_history(corrected))


def test_update_handles_traded_and_adjusted_splits(model_directory, forecast_full_history):
    traded = scale_prices(PRICES[:402], slice(400, None), 1 / 4)
    assert_same(cc.load(model_directory).update(traded[400:]), forecast_full_history(traded))
    adjusted = scale_prices(PRICES[:402], slice(None), 1 / 4).assign(Volume=PRICES["Volume"] * 4)
    assert_same(cc.load(model_directory).update(adjusted[398:]), forecast_full_history(adjusted))


def test_update_rebases_history_for_dividend():
    before = PRICES[:FITTED_BAR_COUNT].assign(**{"Adj Close": PRICES["Close"]})
    after = PRICES[:401].assign(**{"Adj Close": PRICES["Close"][:401] * np.r_[np.full(400, 0.98), 1]})
    model = cc.fit({"X": before}, models="garch", backtest=False)
    model.update(after[399:])
    expected = cc.read({"X": after})["X"]
    assert model.history["X"].factor == pytest.approx(expected.factor)
    assert model.history["X"].dividends == pytest.approx(expected.dividends)


def test_jump_override_persists():
    jumped = scale_prices(PRICES, slice(100, None), 1 / 4)
    model = cc.fit(
        jumped[:FITTED_BAR_COUNT], models="garch", backtest=False, jumps=f"{PRICES['Date'][100]:%Y-%m-%d}=real"
    )
    model.update(jumped[FITTED_BAR_COUNT:])
    assert (model.history["prices"].factor == 1).all()


@pytest.mark.parametrize(
    ("bars", "cause"),
    [
        (scale_prices(PRICES, [399], 1 / 4)[399:400], "give a few earlier bars"),
        (market(420, seed=3, freq="B")[380:], "does not match"),
        (PRICES[400:401].assign(Close=np.nan), "(?i)close"),
        (PRICES[400:401].assign(Close=-1.0), "above zero"),
        (PRICES[400:401].assign(Date=pd.Timestamp("2042-06-03")), "cannot follow"),
        (market(9, freq="h", end="2024-06-03 16:00"), "1h bars"),
        ({"X": PRICES[400:401], "Y": PRICES[400:401]}, "Y, which is not in the history"),
    ],
)
def test_invalid_update_leaves_history_unchanged(model, bars, cause):
    before = model.history
    with pytest.raises(DataError, match=cause):
        model.update(bars)
    assert model.history is before


def test_option_requiring_refit_is_rejected(model):
    with pytest.raises(SettingsError, match="`horizon` cannot change"):
        model.update(PRICES[400:401], horizon=9)
    assert len(model.history["X"]) == FITTED_BAR_COUNT


@pytest.mark.parametrize("zone", [None, "America/New_York", "UTC"])
def test_intraday_update_preserves_timezone_and_grid(zone, tmp_path):
    prices = market(300, freq="5min")
    prices["Date"] = prices["Date"].dt.tz_localize(zone)
    cc.fit(prices[:298], models="garch", backtest=False).save(tmp_path)
    model = cc.load(tmp_path)
    model.update(prices[298:299].assign(Date=prices["Date"].dt.tz_localize(None)))
    last = prices[299:].assign(Date=prices["Date"].dt.tz_convert("Asia/Tokyo")) if zone else prices[299:]
    assert_same(model.update(last), cc.load(tmp_path).predict(prices))
    with pytest.raises(DataError, match="5m long"):
        model.update(prices[299:].assign(Date=prices["Date"] + pd.Timedelta("1min")))


def test_update_resamples_to_interval():
    prices = market(600, freq="5min", end="2024-06-28 23:55")
    model = cc.fit(prices[:-12], models="garch", backtest=False, interval="15min")
    other = copy.deepcopy(model)
    assert_same(model.update(prices[-20:]), other.predict(prices))
    assert len(other.history["prices"]) == 196
    with pytest.raises(DataError, match="10m bars"):
        model.update(prices[-20:], interval="10m")


def test_symbols_update_separately_and_levels_persist():
    other = market(420, seed=1, freq="B")
    model = cc.fit(
        {"X": PRICES[:FITTED_BAR_COUNT], "Y": other[:FITTED_BAR_COUNT]}, models="garch", backtest=False, above=60
    )
    expected = model.predict({"X": PRICES[:401], "Y": other[:401]})
    model.update({"Y": other[400:401]})
    assert_same(model.update({"X": PRICES[400:401]}), expected)
    assert "p_above_60" in expected.table


def test_history_length_is_bounded(model, forecast_full_history, monkeypatch):
    monkeypatch.setattr("candlecast.api.forecaster.MAX_HISTORY_BARS", 300)
    for row in range(FITTED_BAR_COUNT, 404):
        result = model.update(PRICES[row : row + 1])
    close = model.history["X"].close
    assert len(close) == 300
    assert len(close.base) == 301
    assert_same(result, forecast_full_history(PRICES[:404]))


def test_corrupt_history_is_rejected(model_directory, tmp_path):
    (path,) = shutil.copytree(model_directory, tmp_path / "model").glob("history-*")
    path.write_bytes(path.read_bytes()[:-1] + b"\xff")
    with pytest.raises(ModelError, match=r"damaged.*checksum"):
        cc.load(path.parent)


def test_ranking_model_is_rejected(model_directory, tmp_path):
    save_model(replace(load_model(model_directory), verdict={"ranking": {}}), tmp_path)
    with pytest.raises(ModelError, match="holds a ranking model"):
        cc.load(tmp_path)


def test_format_1_model_takes_history_from_first_update():
    model, prices = cc.load(FORMAT_1), pd.read_csv(FORMAT_1 / "prices.csv")
    with pytest.raises(ModelError, match="without its history"):
        model.predict()
    model.update(prices[:-1])
    assert_same(model.update(prices[-1:]), cc.forecast(prices, load=FORMAT_1, backtest=False))
