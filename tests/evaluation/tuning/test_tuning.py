import json
import sys
import threading
import tomllib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import candlecast as cc
from candlecast.cli.application import app
from candlecast.errors import DataError, MissingExtraError, SettingsError
from candlecast.execution import cost, local
from candlecast.models.neural import NeuralModel
from candlecast.recipes import format_recipe, list_recipe_names, load_recipe
from candlecast.specs.run import RunSpec
from tests.execution.probes import wait_until
from tests.markets import market

pytest.importorskip("optuna")

FAST_OPTIONS = {"kinds": "mlp", "horizon": 1, "epochs": 1, "test_size": 40, "jobs": 1}
FULL_OPTIONS = FAST_OPTIONS | {"trials": 14}  # exceeds the sampler's random startup trials


@pytest.fixture(scope="module")
def reference():
    return cc.tune(market(320), **FULL_OPTIONS)


@pytest.fixture
def fits(monkeypatch):
    """The prices passed to each network fit in this process. `fits.run_hook` is called before each fit."""

    class Fits(list):
        def run_hook(self):
            pass

    def record_fit(model, prices, task):
        fit_calls.run_hook()
        fit_calls.append(prices)
        return fit(model, prices, task)

    fit_calls, fit = Fits(), NeuralModel.fit
    monkeypatch.setattr(NeuralModel, "fit", record_fit)
    return fit_calls


def create_autoregressive_prices(bar_count, lag, coefficient):
    """Return prices whose log returns are autoregressive at `lag` only."""
    returns = np.random.default_rng(0).normal(0, 0.01, bar_count)
    for bar in range(lag, bar_count):
        returns[bar] += coefficient * returns[bar - lag]
    return pd.DataFrame({"Date": market(bar_count)["Date"], "Close": 100 * np.exp(returns.cumsum())})


def test_search_finds_long_window_signal():
    result = cc.tune(create_autoregressive_prices(2000, 40, 0.5), trials=6, horizon=1, jobs=1)
    assert result.study.finalists[0].network.features.window >= 40
    assert [item["result"] for item in result.verdict.values()] == ["better"] * 3
    assert result.summary["tuning"]["against_auto"]["result"] == "better"
    assert "Tuning paid" in repr(result)


@pytest.mark.parametrize("seed", range(2))
def test_random_walk_reports_no_skill(seed):
    result = cc.tune(market(700, seed), trials=6, kinds="mlp", horizon=1, jobs=1)
    assert all(item["outcomes"] >= 100 and item["result"] != "better" for item in result.verdict.values())
    assert "Keep auto" in repr(result)


def test_search_is_independent_of_final_period(reference):
    altered = market(320)
    altered.iloc[-40:, 1:] = market(320, seed=1, volatility=0.02).iloc[-40:, 1:]
    other = cc.tune(altered, **FULL_OPTIONS)
    pd.testing.assert_frame_equal(other.trials, reference.trials, check_exact=True)
    assert other.recipe == reference.recipe
    assert other.verdict != reference.verdict
    assert len(next(iter(reference.study.search_prices.values()))) == 280


def test_search_prices_end_before_first_test_cutoff(fits):
    listings = {"LONG": (400, "2024-06-28"), "EARLIER": (400, "2024-06-01"), "GONE": (300, "2023-12-31")}
    listings |= {"NEW": (45, "2024-06-28")}
    table = pd.concat(market(bars, len(name), end=end).assign(Symbol=name) for name, (bars, end) in listings.items())
    result = cc.tune(table, trials=1, **FAST_OPTIONS)
    first_cutoff = min(track.bars.ends[track.cutoffs[0]] for track in result.run.tested)
    assert max(bars.ends[-1] for bars in result.study.search_prices.values()) <= first_cutoff
    assert len(fits) >= 4


def test_best_unpruned_trial_wins(reference):
    table = reference.trials.set_index("trial")
    complete = table[table["state"] == "complete"]
    assert set(table["state"]) == {"complete", "pruned"}
    assert set(complete["folds"]) == {3}
    assert table.drop(complete.index)["folds"].max() < 3
    assert reference.summary["tuning"]["winner"] == complete["score"].idxmin()


def test_score_equals_pinball_loss_ratio_to_garch(reference, tmp_path):
    winner = reference.study.finalists[0]
    (tmp_path / "recipe.toml").write_text(reference.recipe)
    # The search's latest fold: the last of three in the last 40% of its 280 bars.
    scores = cc.backtest(market(320)[:280], recipe=tmp_path / "recipe.toml", models="tuned", test_size=34).scores
    loss = scores.set_index("model")["pinball"]
    assert winner.scores[0] == pytest.approx(loss["tuned"] / loss["garch"], rel=1e-5)


def test_study_is_independent_of_worker_count(reference, fits, monkeypatch):
    def record_delivery(work_item, outcomes):
        if threading.current_thread() is not threading.main_thread():
            deliveries.extend(job for job in work_item.batch.jobs if job.model.name == "tuned")
        deliver_results(work_item, outcomes)

    deliveries, deliver_results = [], local._WorkItem.deliver_results
    monkeypatch.setattr(local._WorkItem, "deliver_results", record_delivery)
    monkeypatch.setattr(cost, "_BATCH_SECONDS", 0)
    fits.run_hook = lambda: wait_until(lambda: deliveries)
    other = cc.tune(market(320), **FULL_OPTIONS | {"jobs": 2})
    assert len(fits) < reference.trials["folds"].sum() + 1
    pd.testing.assert_frame_equal(other.trials, reference.trials, check_exact=True)


def test_interrupted_study_resumes_without_refitting(reference, fits, tmp_path, monkeypatch):
    def interrupt():
        if len(fits) == 21:
            raise KeyboardInterrupt

    monkeypatch.setattr(cost, "_BATCH_SECONDS", 0)
    fits.run_hook = interrupt
    with pytest.raises(KeyboardInterrupt):
        cc.tune(market(320), out=tmp_path, **FULL_OPTIONS)
    del fits.run_hook
    resumed = cc.tune(market(320), out=tmp_path, **FULL_OPTIONS)
    assert len(fits) == reference.trials["folds"].sum() + 1
    pd.testing.assert_frame_equal(resumed.trials, reference.trials, check_exact=True)
    pd.testing.assert_frame_equal(resumed.predictions, reference.predictions, check_exact=True)


def test_cache_requires_same_data_and_settings(fits, tmp_path, monkeypatch):
    def count_search_fits(prices, **changes):
        fits.clear()
        cc.tune(prices, out=tmp_path, trials=1, **FAST_OPTIONS | changes)
        return len(fits) - 1  # the final test

    monkeypatch.setattr(cc.Tuning, "save", lambda *_, **__: None)
    prices, edited = market(320), market(320)
    edited.loc[279, "Volume"] += 1
    assert [count_search_fits(prices), count_search_fits(prices), count_search_fits(edited)] == [3, 0, 3]
    for change in ({"seed": 1}, {"epochs": 2}, {"horizon": 2}, {"test_size": 41}):
        assert count_search_fits(prices, **change) == 3, change


def test_expired_time_budget_returns_best_trial():
    result = cc.tune(market(320), minutes=1e-9, **FAST_OPTIONS)
    assert result.trials["state"].value_counts().to_dict() == {"pruned": 5, "complete": 1}


def test_command_writes_reproducible_recipe(tmp_path):
    market(320).to_csv(source := tmp_path / "prices.csv", index=False)
    options = "--trials 2 --kinds MLP --horizon 2 --epochs 1 --test-size 40 --longest-window 9 --jobs 1 --json"
    stdout = CliRunner().invoke(app, ["tune", str(source), *options.split(), "--out", str(tmp_path / "tuned")]).stdout
    summary = json.loads(stdout)
    assert [trial["window"] for trial in summary["tuning"]["trials"]] == [2, 9]
    assert summary["settings"]["models"] == ["tuned", "auto", "naive", "drift", "garch"]
    assert len(pd.read_csv(tmp_path / "tuned" / "trials.csv")) == 2

    repeated = cc.backtest(source, recipe=tmp_path / "tuned" / "recipe.toml")
    assert repeated.summary["scores"] == summary["scores"]
    assert str(repeated.run.settings.test_start.date()) == "2024-05-20"


@pytest.mark.parametrize(
    ("bars", "options", "error", "message"),
    [
        (280, {}, DataError, "requires 250 bars before the final period, but there are 240"),
        (320, {"test_size": 1000}, DataError, "requires 250 bars"),
        (320, {"test_size": None, "test_start": "2030-01-01"}, SettingsError, "no bars from 2030-01-01"),
        (320, {"trials": 0}, SettingsError, "Invalid trials=0"),
        (320, {"kinds": "cnn"}, SettingsError, "choose from mlp, rnn, lstm, gru"),
        (320, {"models": "lstm"}, SettingsError, "give `kinds`"),
        (320, {"window": 300, "trials": 1}, cc.CandlecastError, "No network could be trained .* 50 windows"),
    ],
)
def test_invalid_search_raises(bars, options, error, message):
    with pytest.raises(error, match=message):
        cc.tune(market(bars), **FAST_OPTIONS | options)


def test_missing_optuna_error_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(MissingExtraError, match=r"\[tune\]"):
        cc.tune(market(320), **FAST_OPTIONS)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.sampled_from(list_recipe_names()),
    st.text('a[],"\\\n é#'),
    st.sampled_from(["2020-01-02", "2020-01-02 09:30+05:30"]),
)
def test_recipe_round_trip(name, text, start):
    written = load_recipe(name).apply_overrides({"description": text, "indicators": [text, text], "test_start": start})
    assert RunSpec.parse(tomllib.loads(format_recipe(written.copy_with(jobs=3)))).model_dump() == written.model_dump()
