"""The model contract. Each test covers all registered models, and each kind of features and head."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.models.registry import NAMES
from tests.markets import market

RECIPE = """
horizon = 3
epochs = 2

[network.levels]
features = { kind = "levels", window = 8, scaling = "minmax" }
backbone = { kind = "lstm", widths = [6, 5], dropout = 0.2 }
head = { kind = "point" }

[network.classifier]
features = { kind = "changes", window = 8 }
backbone = { kind = "gru", widths = [6], batch_norm = true, dense = [4] }
head = { kind = "direction" }
training = { balance = true }
"""
MODELS = [*NAMES, "levels", "classifier"]
ON_RETURNS = [name for name in NAMES if name != "prophet"]  # Prophet's curve is a function of time alone
QUANTILES = ["q0.05", "q0.1", "q0.25", "q0.5", "q0.75", "q0.9", "q0.95"]
NUMBERS = ["last", *QUANTILES, "p_up"]
PRICE_COLUMNS = ["Open", "High", "Low", "Close"]
PRICES = market(700, seed=1, autocorrelation=0.3, freq="B")  # autocorrelated, to exercise the signal
FIT_ROW, CUT_ROW = 639, 670  # row indices of the first tested cutoff and the last unmodified bar


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("contract")
    (directory / "recipe.toml").write_text(RECIPE)
    return directory


@pytest.fixture(scope="module")
def options(directory):
    return {"recipe": directory / "recipe.toml", "models": MODELS, "jobs": 1}


@pytest.fixture(scope="module")
def backtest(options):
    period = {"test_start": PRICES["Date"][FIT_ROW + 1], "refit_every": 0}
    return lambda prices, **overrides: cc.backtest({"X": prices}, **options | period | overrides).table


@pytest.fixture(scope="module")
def tested(backtest):
    return backtest(PRICES)


@pytest.fixture(scope="module")
def live(options, directory):
    return cc.forecast({"X": PRICES[: FIT_ROW + 1]}, backtest=False, save=directory / "model", **options).table


@pytest.fixture(scope="module")
def with_changed_future(backtest):
    future = market(700, seed=2, freq="B", volatility=0.05)
    future[PRICE_COLUMNS] *= PRICES["Close"][CUT_ROW] / future["Close"][CUT_ROW]
    return backtest(pd.concat([PRICES[: CUT_ROW + 1], future[CUT_ROW + 1 :]]))


@pytest.fixture(scope="module")
def with_truncated_future(backtest):
    return backtest(PRICES[: CUT_ROW + 1])


@pytest.fixture(scope="module")
def loaded_in_subprocess(live, directory):
    PRICES[: CUT_ROW + 1].to_csv(directory / "X.csv", index=False)
    command = ["forecast", "X.csv", "--load", "model", "--no-backtest", "--out", "out"]
    subprocess.run([sys.executable, "-m", "candlecast", *command], cwd=directory, check=True, capture_output=True)
    return pd.read_csv(directory / "out" / "forecast.csv", parse_dates=["cutoff"])


@pytest.fixture(scope="module")
def halved(live, directory):
    prices = PRICES[: FIT_ROW + 1].copy()
    prices.loc[FIT_ROW, ["Low", "Close"]] = prices["Close"][FIT_ROW] / 2
    return cc.forecast({"X": prices}, load=directory / "model", backtest=False).table


def select_forecasts(table, model, first=0, last=None):
    """Return the forecasts of `model` from the cutoffs at rows `first` to `last`."""
    dates = PRICES["Date"][first : None if last is None else last + 1]
    return table[(table["model"] == model) & table["cutoff"].isin(dates)].set_index(["cutoff", "step"])[NUMBERS]


def assert_same(actual, expected):
    assert len(actual)
    pd.testing.assert_frame_equal(actual, expected, rtol=2e-6, check_dtype=False, check_index_type=False)


@pytest.mark.parametrize("model", MODELS)
def test_changing_later_bars_changes_no_forecast(model, tested, with_changed_future):
    assert_same(
        select_forecasts(with_changed_future, model, last=CUT_ROW), select_forecasts(tested, model, last=CUT_ROW)
    )
    assert not select_forecasts(with_changed_future, model, CUT_ROW + 1).equals(
        select_forecasts(tested, model, CUT_ROW + 1)
    )


@pytest.mark.parametrize("model", MODELS)
def test_removing_later_bars_changes_no_forecast(model, tested, with_truncated_future):
    actual = select_forecasts(with_truncated_future, model)
    assert_same(actual, select_forecasts(tested, model).loc[actual.index])


@pytest.mark.parametrize("model", MODELS)
def test_live_equals_backtest(model, tested, live):
    assert_same(select_forecasts(live, model), select_forecasts(tested, model, FIT_ROW, FIT_ROW))


@pytest.mark.parametrize("model", MODELS)
def test_model_loaded_in_subprocess_matches_backtest(model, tested, loaded_in_subprocess):
    assert_same(select_forecasts(loaded_in_subprocess, model), select_forecasts(tested, model, CUT_ROW, CUT_ROW))


@pytest.mark.parametrize("model", MODELS)
def test_seeded_result_is_independent_of_other_models(model, tested, backtest):
    assert_same(select_forecasts(backtest(PRICES, models=[model]), model), select_forecasts(tested, model))


def test_different_seed_changes_network(tested, backtest):
    assert not select_forecasts(backtest(PRICES, models="levels", seed=1), "levels").equals(
        select_forecasts(tested, "levels")
    )


@pytest.mark.parametrize("model", MODELS)
def test_quantiles_are_ordered_and_probabilities_valid(model, tested):
    forecasts = select_forecasts(tested, model)
    assert len(forecasts) == 3 * 60 - 3
    assert forecasts["p_up"].between(0, 1, inclusive="neither").all()
    if model == "classifier":
        assert forecasts[QUANTILES].isna().all(axis=None)
    else:
        assert (np.diff(forecasts[QUANTILES], prepend=0) > 0).all()


@pytest.mark.parametrize("model", ON_RETURNS)
def test_return_model_follows_latest_close(model, live, halved):
    ratio = select_forecasts(halved, model)["q0.5"].iloc[0] / select_forecasts(live, model)["q0.5"].iloc[0]
    assert ratio == pytest.approx(0.5, abs=0.03)
