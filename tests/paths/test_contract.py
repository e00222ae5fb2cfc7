"""The contract that the paths of every model satisfy, including custom models."""

import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.errors import SettingsError
from candlecast.models.baselines import Rule
from candlecast.paths.sampler import Sampler
from tests.markets import market


class DownwardDrift(Rule):
    name = "falling"

    def medians(self, bars, task, cutoffs):
        return np.tile(-0.001 * np.arange(1, task.horizon + 1), (len(cutoffs), 1))


MODELS = ["auto", "garch", "naive", "drift", "falling"]
OPTIONS = {"models": ["auto", DownwardDrift()], "horizon": 3, "touch": "-2%", "stop": "-2%", "take": "+1%", "jobs": 1}
PROBABILITY_COLUMNS = ["p_touch_-2%", "p_stop_first", "p_take_first", "volatility"]
PRICES = {"SHARE": market(400, seed=1, freq="B"), "COIN": market(560, seed=2)}
FIT_DATE, TEST_START, CUTOFF = (pd.Timestamp(day) for day in ("2024-06-11", "2024-06-12", "2024-06-20"))


def run_backtest(prices):
    return cc.backtest(prices, test_start=TEST_START, refit_every=0, **OPTIONS)


def sample_paths(result, model, day):
    tracks = [track for track in result.run.live or result.run.tested if track.model == model]
    rows = [track.bars.times[track.cutoffs].get_loc(day) for track in tracks]
    return Sampler(tracks, 500, seed=0).sample_returns(rows)


def select_probabilities(table, model, last_cutoff):
    return table[(table["model"] == model) & (table["cutoff"] <= last_cutoff)][PROBABILITY_COLUMNS].to_numpy()


@pytest.fixture(scope="module")
def tested():
    return run_backtest(PRICES)


@pytest.fixture(scope="module")
def perturbed():
    prices = {symbol: frame.copy() for symbol, frame in PRICES.items()}
    for frame in prices.values():
        later = frame["Date"] > CUTOFF
        frame.loc[later, ["Open", "High", "Low", "Close"]] *= np.array([1.02, 1.09, 0.95, 1.04])
    return run_backtest(prices)


@pytest.fixture(scope="module")
def live():
    past = {symbol: frame[frame["Date"] <= FIT_DATE] for symbol, frame in PRICES.items()}
    return cc.forecast(past, backtest=False, **OPTIONS)


@pytest.mark.parametrize("model", MODELS)
def test_paths_and_probabilities_have_no_lookahead(model, tested, perturbed):
    assert sample_paths(perturbed, model, CUTOFF) == pytest.approx(sample_paths(tested, model, CUTOFF), abs=1e-6)
    assert select_probabilities(perturbed.table, model, CUTOFF) == pytest.approx(
        select_probabilities(tested.table, model, CUTOFF)
    )


@pytest.mark.parametrize("model", MODELS)
def test_live_matches_backtest(model, tested, live):
    assert sample_paths(live, model, FIT_DATE) == pytest.approx(sample_paths(tested, model, FIT_DATE), abs=1e-6)
    assert select_probabilities(live.table, model, FIT_DATE) == pytest.approx(
        select_probabilities(tested.table, model, FIT_DATE), rel=1e-5
    )


def test_sampling_preserves_global_random_state(live):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    assert live.paths(5).equals(live.paths(5))
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


def test_classifier_rejects_paths(tmp_path):
    recipe = 'models = ["up"]\nepochs = 1\n[network.up]\nfeatures = { kind = "changes", window = 8 }\n'
    (tmp_path / "up.toml").write_text(
        recipe + 'backbone = { kind = "mlp", widths = [4] }\nhead = { kind = "direction" }'
    )
    options = {"recipe": tmp_path / "up.toml", "backtest": False, "jobs": 1}
    with pytest.raises(SettingsError, match="only the probability of a rise"):
        cc.forecast(PRICES["COIN"], touch="+5%", **options)
    with pytest.raises(SettingsError, match="paths require quantiles"):
        cc.forecast(PRICES["COIN"], **options).paths()
