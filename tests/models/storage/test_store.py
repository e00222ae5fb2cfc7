import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import candlecast as cc
from candlecast.errors import ModelError, SettingsError
from candlecast.models.storage.store import load_model
from tests.markets import market

FIXTURES = Path(__file__).parents[2] / "fixtures"
PRICES = market(400)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved")
    cc.forecast({"X": PRICES[:300]}, horizon=2, save=directory)
    return directory


@pytest.fixture
def model(saved, tmp_path):
    return Path(shutil.copytree(saved, tmp_path / "model"))


def assert_matches_stored_forecast(actual, directory):
    """If this fails, add a migration. Users have such files, so the fixtures must never be regenerated."""
    expected = pd.read_csv(directory / "forecast.csv")
    assert list(actual["model"]) == list(expected["model"])
    numbers = expected.select_dtypes("number").columns
    pd.testing.assert_frame_equal(actual[numbers], expected[numbers], rtol=1e-4, check_dtype=False)


def test_format_1_model_reproduces_forecast():
    directory = FIXTURES / "model-format-1"
    actual = cc.forecast(directory / "prices.csv", load=directory, backtest=False).table
    assert_matches_stored_forecast(actual, directory)


def test_format_2_model_reproduces_forecast():
    """Release 0.2.0 fitted `auto` and a GRU on the first 300 rows of prices.csv, then forecast from all 320."""
    directory = FIXTURES / "model-format-2"
    actual = cc.forecast(directory / "prices.csv", load=directory, backtest=False).table
    assert {"auto", "small_gru"} <= set(actual["model"])
    assert_matches_stored_forecast(actual, directory)


def test_format_2_model_continues_from_stored_history(tmp_path):
    directory = shutil.copytree(FIXTURES / "model-format-2", tmp_path / "model")
    prices = pd.read_csv(directory / "prices.csv")
    assert load_model(directory).history["prices"].close == pytest.approx(prices["Close"][:300].to_numpy())
    forecaster = cc.load(directory)
    assert_matches_stored_forecast(forecaster.predict({"prices": prices[300:]}).table, directory)


def test_loaded_model_skips_training_and_scores_only_new_bars(model, monkeypatch):
    monkeypatch.delattr("candlecast.nn.training.open_backend")
    result = cc.forecast({"X": PRICES}, load=model)
    assert set(result.table["cutoff"]) == {PRICES["Date"].iloc[-1]}
    assert result.predictions["cutoff"].min() == PRICES["Date"][299]
    assert "auto" in set(result.table["model"])


@pytest.mark.parametrize("pattern", ["model.json", "*.safetensors"])
@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b.replace(b"5", b"6")])
def test_damaged_model_raises(model, pattern, damage):
    (path,) = model.glob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ModelError, match="is damaged"):
        cc.forecast({"X": PRICES}, load=model)


def test_newer_format_requests_upgrade(model):
    (model / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(ModelError, match=r"format 99.*Upgrade"):
        cc.forecast({"X": PRICES}, load=model)


def test_interrupted_save_preserves_old_model(model, monkeypatch):
    before = cc.forecast({"X": PRICES}, load=model, backtest=False).table
    replace = Path.replace

    def interrupt_replace(self, target):
        if target.name == "model.json":
            raise KeyboardInterrupt
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", interrupt_replace)
    with pytest.raises(KeyboardInterrupt):
        cc.forecast({"X": PRICES}, models="drift", backtest=False, save=model)
    pd.testing.assert_frame_equal(cc.forecast({"X": PRICES}, load=model, backtest=False).table, before)


def test_save_replaces_model_but_not_foreign_file(model, tmp_path):
    cc.forecast({"X": PRICES}, models="drift", backtest=False, save=model)
    assert len(list(model.iterdir())) == 3
    (model / "model.json").write_bytes((model / "model.json").read_bytes()[:200])
    cc.forecast({"X": PRICES}, models="drift", backtest=False, save=model)
    (tmp_path / "model.json").write_text("{}")
    (tmp_path / "weights-1.safetensors").touch()
    with pytest.raises(ModelError, match="not a candlecast model"):
        cc.forecast("never read.csv", save=tmp_path)
    assert (tmp_path / "model.json").read_text() == "{}"


@pytest.mark.parametrize("first", [0, 280])
def test_baselines_share_cutoffs_and_stay_causal_on_new_symbol(model, first):
    other = market(400, seed=1)[first:]
    result = cc.forecast({"Y": other}, load=model)
    assert all(test_result["outcomes"] > 30 for test_result in result.verdict.values())
    cutoffs = result.predictions.groupby("model")["cutoff"].agg(tuple)
    assert (len(cutoffs), cutoffs.nunique()) == (4, 1)
    earlier = cc.forecast({"Y": other[:-30]}, load=model).predictions
    both = earlier.merge(result.predictions, on=["model", "cutoff", "step"], validate="1:1")
    assert both["q0.05_x"].to_numpy() == pytest.approx(both["q0.05_y"].to_numpy(), rel=1e-5)


def test_loaded_model_reports_incompatible_use(model):
    with pytest.raises(SettingsError, match="`horizon` cannot change"):
        cc.forecast({"X": PRICES}, load=model, horizon=5)
    with pytest.raises(ModelError, match="1d bars, and these are 1h"):
        cc.forecast({"X": market(400, freq="h")}, load=model)
    assert "hindsight" in {finding.code for finding in cc.forecast({"X": PRICES[:200]}, load=model).findings}
    assert "other_symbol" in {finding.code for finding in cc.forecast({"Y": PRICES}, load=model).findings}
