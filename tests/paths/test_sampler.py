"""Joint paths: their marginals, their dependence along a path and across symbols, and `Result.paths`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

import candlecast as cc
from candlecast.errors import SettingsError
from candlecast.models.distribution import KNOTS, LEVELS, TABLE_LEVELS, interpolate_quantiles
from candlecast.paths.marginals import compute_standard_deviation, compute_stratified_returns
from candlecast.paths.sampler import Sampler, sample_price_paths
from tests.markets import market
from tests.paths.tracks import build_closes, build_normal_track

DAYS = market(900, end="2024-06-28")  # a Friday
COMMON, *NOISE = np.random.default_rng(0).normal(0, 0.01, (4, 900))


def build_correlated_closes(index, correlation=0.6):
    return build_closes(DAYS, np.sqrt(correlation) * COMMON + np.sqrt(1 - correlation) * NOISE[index])


def sample_returns(*tracks, count=20_000):
    return Sampler(tracks, count, seed=0).sample_returns([-1] * len(tracks))


@pytest.fixture(scope="module")
def result():
    return cc.forecast(
        {"B": build_correlated_closes(0), "A": build_correlated_closes(1)},
        models="garch",
        backtest=False,
        horizon=5,
        jobs=1,
    )


def test_paths_match_table_quantiles_and_volatility(result):
    paths, table = result.paths(10_000), result.table.query("model == 'garch'")
    assert (paths.index.names, list(paths), len(paths)) == (["path", "step"], ["B", "A"], 50_000)
    for symbol, rows in table.groupby("symbol"):
        quantiles = paths[symbol].groupby("step").quantile(TABLE_LEVELS).unstack()
        assert quantiles.to_numpy() == pytest.approx(rows.filter(regex=r"^q0").to_numpy(), rel=1e-4)
        annual_volatility = np.log(paths[symbol]).groupby("step").std() * np.sqrt(365.25 / np.arange(1, 6))
        assert annual_volatility.to_numpy() == pytest.approx(rows["volatility"], rel=0.01)


def test_standard_deviation_matches_closed_form():
    assert compute_standard_deviation(KNOTS) == pytest.approx(np.sqrt(2), rel=1e-4)  # Student's t with 4 degrees
    assert compute_standard_deviation(ndtri(LEVELS)) == pytest.approx(1, rel=0.02)


def test_stratified_returns_match_quantile_function():
    quantiles, levels = 0.3 * KNOTS, (np.arange(1050) + 0.5) / 1050
    assert compute_stratified_returns(quantiles, 1050) == pytest.approx(
        interpolate_quantiles(quantiles, levels), abs=1e-5
    )


def test_mean_price_converges_with_path_count():
    means = [np.exp(compute_stratified_returns(0.3 * KNOTS, count)).mean() for count in (2000, 200_000)]
    assert means[1] == pytest.approx(means[0], rel=1e-3)


def test_single_path_varies_with_seed(result):
    assert np.std([result.paths(1, seed=seed)["A"].iloc[-1] for seed in range(10)]) > 0.5


def test_symbol_order_invariance():
    first, second = (
        build_normal_track(build_correlated_closes(0), "A"),
        build_normal_track(build_correlated_closes(1), "B"),
    )
    assert sample_returns(first, second, count=500) == pytest.approx(
        sample_returns(second, first, count=500)[:, ::-1], abs=1e-3
    )


def test_correlation_and_tail_dependence():
    returns = sample_returns(
        *(build_normal_track(build_correlated_closes(index), name, horizon=3) for index, name in enumerate("AB")),
        count=200_000,
    )
    assert [np.corrcoef(step)[0, 1] for step in returns[[0, -1]]] == pytest.approx([0.6, 0.6], abs=0.07)
    worst = returns[0] < np.quantile(returns[0], 0.01)
    assert worst.all(axis=0).mean() > 1.1 * 0.0019  # a Gaussian copula's, at a correlation of 0.6


def test_high_correlation_preserved():
    returns = sample_returns(
        build_normal_track(build_correlated_closes(0, 0.99), "A"),
        build_normal_track(build_correlated_closes(1, 0.99), "B"),
    )
    assert np.corrcoef(returns[-1])[0, 1] == pytest.approx(0.99, abs=0.004)


def test_correlation_unbiased_by_late_listing():
    returns = sample_returns(
        build_normal_track(build_correlated_closes(0, 0.9), "A"),
        build_normal_track(build_correlated_closes(1, 0.9)[-120:], "B"),
    )
    assert np.corrcoef(returns[-1])[0, 1] == pytest.approx(0.9, abs=0.08)


def test_lagged_market_correlated_only_after_first_step():
    leader, follower = (build_closes(DAYS, np.roll(COMMON, lag) + 0.3 * NOISE[lag]) for lag in (0, 1))
    returns = sample_returns(build_normal_track(leader, "WEST"), build_normal_track(follower, "EAST"))
    expected = [(step - 1) / step / 1.09 for step in (1, 2, 10)]
    assert [np.corrcoef(step)[0, 1] for step in returns[[0, 1, 9]]] == pytest.approx(expected, abs=0.1)


def test_share_and_coin_aligned_by_date():
    share = build_closes(DAYS, np.where(DAYS["Date"].dt.day_of_week < 5, COMMON, 0))[DAYS["Date"].dt.day_of_week < 5]
    returns = sample_returns(build_normal_track(share, "SHARE"), build_normal_track(build_closes(DAYS, COMMON), "COIN"))
    monday, (saturday, _, coin_monday) = returns[0, 0], np.diff(returns[:3, 1], axis=0, prepend=0)
    assert abs(np.corrcoef(monday, saturday)[0, 1]) < 0.03
    assert np.corrcoef(monday, coin_monday)[0, 1] > 0.9


def test_volatility_clustering_and_event_variance():
    moves = np.diff(sample_returns(build_normal_track(DAYS, event=8))[:, 0], axis=0, prepend=0)
    assert moves.std(axis=1) == pytest.approx([0.01] * 7 + [0.05, 0.01, 0.01], rel=0.12)
    assert np.corrcoef(np.abs(moves[4:6]))[0, 1] > 0.03
    assert abs(np.corrcoef(moves[4:6])[0, 1]) < 0.03


def test_unequal_horizons_and_unchanged_prices():
    illiquid = build_normal_track(build_correlated_closes(0), "THIN", horizon=2)
    illiquid = replace(illiquid, quantiles=np.where(np.abs(LEVELS - 0.5) <= 0.25, 0, illiquid.quantiles))
    paths = sample_price_paths([illiquid, build_normal_track(build_correlated_closes(1), "B", horizon=4)], 2000, seed=0)
    assert paths.count().tolist() == [4000, 8000]
    assert np.isclose(paths["THIN"].dropna(), illiquid.last[0], rtol=1e-7).mean() == pytest.approx(0.5, abs=0.01)


def test_selected_steps_match_full_sample():
    sampler = Sampler(
        [build_normal_track(build_correlated_closes(0), "A"), build_normal_track(build_correlated_closes(1), "B")],
        500,
        seed=0,
    )
    assert np.array_equal(
        sampler.sample_returns([0, 0], np.array([[1, 7]]))[0], sampler.sample_returns([0, 0])[[0, 6], [0, 1]]
    )


def test_invalid_path_requests_raise(result):
    for count in (0, 2.5, 10**10):
        with pytest.raises(SettingsError, match="integer from 1"):
            result.paths(count)
    with pytest.raises(SettingsError, match="Use forecast"):
        cc.backtest(DAYS, models="naive", jobs=1).paths()
    with pytest.raises(SettingsError, match="column='high'"):
        cc.forecast(DAYS, models="naive", column="high", backtest=False, jobs=1).paths()


def test_seed_determines_paths(result):
    pd.testing.assert_frame_equal(result.paths(10), result.paths(10, seed=0))
    assert not result.paths(10).equals(result.paths(10, seed=1))
