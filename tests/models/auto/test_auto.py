from functools import partial

import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.models.auto import model, pretrained
from candlecast.models.auto.location import fit_signal
from candlecast.models.distribution import MEDIAN_INDEX
from pretraining.build import build_weights
from pretraining.simulation import simulate_markets
from tests.markets import market


def get_mean_score(result, name, model="auto", step=1):
    scores = result.scores
    return scores[(scores["model"] == model) & (scores["step"] == step)][name].mean()


def test_auto_beats_garch_on_unseen_markets():
    result = cc.backtest(simulate_markets(8, 1500, seed=123), horizon=1, test_size=700, refit_every=0, jobs=1)
    assert result.verdict["range"]["result"] == "better"
    assert 0.88 < get_mean_score(result, "cover90") < 0.92


def test_sixty_bars_give_calibrated_intervals():
    walks = {f"S{seed}": market(110, seed) for seed in range(12)}
    result = cc.backtest(walks, separate=True, test_size=50, refit_every=0, jobs=1)
    assert 0.85 < get_mean_score(result, "cover90") < 0.96
    assert get_mean_score(result, "pinball") < 1.05 * get_mean_score(result, "pinball", "garch")


@pytest.mark.parametrize(("end", "expected"), [("2018-12-30", "simulated"), ("2019-01-02", "markets")])
def test_pretrained_weights_respect_training_end_date(end, expected):
    run = cc.forecast(market(100, end=end), backtest=False).run
    assert [trained.fit.metadata["pretrained"] for trained in run.fits if trained.model == "auto"] == [expected]


def compute_half_widths(frame):
    """Return the log distances of the 5% and 95% levels from the median, with shape (step, 2)."""
    table = cc.forecast(frame, backtest=False).table.query("model == 'auto'")
    return np.log(table[["q0.05", "q0.95"]].div(table["q0.5"], axis=0)).to_numpy()


@pytest.mark.parametrize(
    ("freq", "last_return", "variances"), [("D", 0.2, [3.6, 2.0]), ("B", 0.2, [0.5, 0.5]), ("D", 0.01, [0, 0])]
)
def test_large_move_adds_variance_to_next_bar(freq, last_return, variances, monkeypatch):
    frame = market(150, freq=freq)
    frame.loc[149, ["High", "Low", "Close"]] = frame["Close"][148] * np.exp([last_return, 0, last_return])
    frame.loc[149, ["Open", "Volume"]] = frame["Close"][148], 5 * frame["Volume"].max()
    widths = compute_half_widths(frame)
    monkeypatch.setattr(model, "Calibration", partial(model.Calibration, shock_variance=0, coin_shock_variances=(0, 0)))
    added_variances = ((widths / compute_half_widths(frame)) ** 2 - 1) * np.arange(1, 11)[:, None]
    assert added_variances == pytest.approx(np.tile(variances, (10, 1)), abs=1e-3)


def test_simulated_weights_narrow_one_year_range_except_lowest_level(monkeypatch):
    def forecast_residuals():
        run = cc.forecast(market(800, freq="B", end="2015-06-30"), horizon=250, backtest=False).run
        quantiles = next(iter(run.primary_forecasts.values())).quantiles[0, -1]
        return np.delete(quantiles - quantiles[MEDIAN_INDEX], MEDIAN_INDEX)

    monkeypatch.setattr(model, "Calibration", partial(model.Calibration, shrinkage=0))
    narrowed = forecast_residuals()
    monkeypatch.setattr(model, "SIMULATED_NARROWING", 0)
    assert narrowed / forecast_residuals() == pytest.approx([1, *[0.865] * 7], abs=0.01)


def test_sample_index_matches_base_rate_on_direction():
    assert cc.backtest("sample:sp500", jobs=1).verdict["direction"]["result"] == "unclear"


def test_bundled_weights_are_small():
    assert 0 < sum(path.stat().st_size for path in pretrained.WEIGHTS_DIRECTORY.iterdir()) < 2_000_000


def test_leading_symbol_is_used_causally():
    leader = market(3000, seed=1, freq="min")
    follower = market(3000, seed=2, freq="min")
    leader_effect = (leader["Close"].shift(1).bfill() / 100) ** 0.7
    follower[["Open", "High", "Low", "Close"]] = follower[["Open", "High", "Low", "Close"]].mul(leader_effect, axis=0)
    prices, options = {"A": leader, "B": follower}, {"horizon": 1, "test_size": 1000, "refit_every": 0}
    assert get_mean_score(cc.backtest(prices, target="B", **options), "auc") > 0.68
    assert get_mean_score(cc.backtest(prices, target="A", **options), "auc") < 0.55


@pytest.mark.parametrize(("column", "side"), [("high", 1), ("low", -1)])
def test_high_and_low_lie_on_correct_side_of_close(column, side):
    result = cc.backtest(market(1200), column=column, horizon=1, refit_every=0)
    forecasts = result.table[result.table["model"] == "auto"]
    assert (np.sign(forecasts["q0.5"] - forecasts["last"]) == side).all()
    assert 0.84 < get_mean_score(result, "cover90") < 0.96


def test_overlapping_highs_do_not_narrow_interval():
    table = cc.forecast(market(40), column="high", backtest=False).table.query("step == 10")
    assert (np.log(table["q0.95"] / table["q0.05"]) > 0.07).all()  # the true width is 0.10


def test_pooled_fit_is_causal_for_all_symbols():
    frames = {f"S{seed}": market(500, seed, freq="B") for seed in range(5)}
    options = {"test_start": "2024-04-01", "refit_every": 30, "horizon": 2, "jobs": 1}
    full = cc.backtest(frames, **options).table.set_index(["model", "symbol", "cutoff", "step"])
    truncated = cc.backtest({symbol: frame[:-20] for symbol, frame in frames.items()}, **options).table
    truncated = truncated.set_index(full.index.names)
    pd.testing.assert_frame_equal(truncated, full.loc[truncated.index], rtol=2e-6)


def test_signal_is_zero_on_noise():
    rng = np.random.default_rng(0)
    is_nonzero = [fit_signal(rng.normal(size=(1000, 20)), rng.normal(size=(1000, 2))).any() for _ in range(100)]
    assert sum(is_nonzero) <= 5


def test_signal_recovers_median_and_drops_expired_pattern():
    rng = np.random.default_rng(0)
    inputs, noise = rng.normal(size=(20_000, 5)), rng.standard_t(3, (20_000, 1))
    persistent = fit_signal(inputs, noise + 0.2 * inputs[:, :1])
    assert persistent[:, 0] == pytest.approx([0.2, 0, 0, 0, 0, 0], abs=0.04)
    ended = fit_signal(inputs, noise + 0.2 * inputs[:, :1] * (np.arange(20_000) < 16_000)[:, None])
    assert abs(ended[0, 0]) < 0.04


def test_pretraining_builds_usable_weights(monkeypatch):
    built = build_weights(
        cc.read({f"S{seed}": market(700, seed, freq="B", end="2018-06-29") for seed in range(2)}), size=0.01
    )
    assert {name: weights.names for name, weights in built.items()} == {
        name: pretrained.load_weights(name).names for name in ("simulated", "markets")
    }
    monkeypatch.setattr(pretrained, "load_weights", built.get)
    scores = cc.backtest(market(900), refit_every=0).scores
    assert scores.query("model == 'auto'")["cover90"].mean() == pytest.approx(0.9, abs=0.07)


def test_saved_signal_uses_only_stored_inputs(monkeypatch, tmp_path):
    prices = market(3000, autocorrelation=0.3)
    with monkeypatch.context() as earlier_version:
        block_subset = [name for name in model.BLOCKS if name != "signs"]
        earlier_version.setattr(model, "BLOCKS", block_subset)
        earlier_version.setattr(model, "Location", partial(model.Location, signal_names=block_subset))
        expected = cc.forecast(prices, backtest=False, save=tmp_path / "model")
    assert expected.run.networks["auto"].arrays["location/prices"].any()
    pd.testing.assert_frame_equal(cc.forecast(prices, backtest=False, load=tmp_path / "model").table, expected.table)
