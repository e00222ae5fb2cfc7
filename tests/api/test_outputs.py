from pathlib import Path

import pandas as pd
import pytest

import candlecast as cc
from candlecast.errors import SettingsError
from tests.markets import market

PRICES = market(120)
QUICK = {"models": "drift", "horizon": 2}


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_directory():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("run", "name"),
    [
        (cc.forecast, "forecast.csv"),
        (cc.backtest, "predictions.csv"),
        (cc.tune, "trials.csv"),
        (cc.tune, "recipe.toml"),
    ],
)
def test_source_or_foreign_file_is_rejected_before_run(run, name, monkeypatch):
    monkeypatch.delattr("candlecast.evaluation.engine.Engine.open_executor")
    PRICES.to_csv(name, index=False)
    Path("link.csv").hardlink_to(name)
    before = read_directory()
    for source, message in (("link.csv", "also a source"), (PRICES, "not written by candlecast")):
        with pytest.raises(SettingsError, match=message):
            run(source, out=".")
    assert read_directory() == before


def test_save_preserves_source_file():
    PRICES.to_csv("forecast.csv", index=False)
    before = read_directory()
    with pytest.raises(SettingsError, match=r"forecast\.csv"):
        cc.forecast(cc.read("forecast.csv"), **QUICK).save(".")
    assert read_directory() == before


def test_ledger_cannot_overlap_outputs():
    with pytest.raises(SettingsError, match="a file of its own"):
        cc.forecast(PRICES, out="out", ledger="out/summary.json")
    assert not read_directory()


def test_backtest_deletes_only_own_stale_forecast():
    cc.forecast(PRICES, out=".", **QUICK)
    cc.backtest(PRICES, out=".", **QUICK)
    assert set(read_directory()) == {"predictions.csv", "summary.json", "report.html"}
    Path("forecast.csv").write_text("day,rain\n")
    cc.backtest(PRICES, out=".", **QUICK)
    assert read_directory()["forecast.csv"].startswith(b"day,rain")


def test_parquet_output_round_trips_and_is_recognized():
    frames = {"A": market(200), "B": market(150)}
    result = cc.forecast(frames, out=".", parquet=True, **QUICK)
    stored = pd.read_parquet("predictions.parquet").astype({"model": str, "symbol": str})
    pd.testing.assert_frame_equal(stored, result.predictions)
    market(100).to_csv("C.csv", index=False)
    assert list(cc.read(".")) == ["C"]
    cc.forecast(frames, out=".", **QUICK)
    assert set(read_directory()) == {"C.csv", "forecast.csv", "summary.json", "report.html"}
    stored.to_parquet("predictions.parquet")
    with pytest.raises(SettingsError, match="not written by candlecast"):
        cc.backtest(frames, out=".", parquet=True, **QUICK)


def test_large_output_logs_size(monkeypatch, caplog):
    monkeypatch.setattr("candlecast.api.result._SIZE_WARNING_BYTES", 1)
    cc.backtest(PRICES, out=".", **QUICK)
    [record] = caplog.records
    assert record.args[2] * 1e9 == pytest.approx(Path("predictions.csv").stat().st_size, rel=0.3)


def test_tuned_recipe_is_replaced_only_if_unread_and_unedited():
    pytest.importorskip("optuna")
    tuned = cc.tune(market(320), trials=1, horizon=1, test_size=40, kinds="mlp", epochs=1, jobs=1, out=".")
    cc.forecast(PRICES, out=".", **QUICK)
    assert set(read_directory()) == {"recipe.toml", "forecast.csv", "summary.json", "report.html"}
    with pytest.raises(SettingsError, match="also a source"):
        cc.tune(PRICES, recipe="recipe.toml", out=".")
    tuned.save(".")
    assert not Path("forecast.csv").exists()
    Path("recipe.toml").write_text("# My notes\n" + tuned.recipe)
    with pytest.raises(SettingsError, match="edited since"):
        tuned.save(".")
