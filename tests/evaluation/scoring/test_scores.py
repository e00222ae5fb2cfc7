"""Scores, recomputed independently from the rows of predictions.csv."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

import candlecast as cc
from candlecast.evaluation.scoring.scores import compute_auc
from candlecast.models.tracks import Track
from tests.markets import market

LEVELS = [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95]


@pytest.mark.parametrize("column", ["close", "high"])
def test_scores_match_prediction_table(column):
    prices = market(500, volatility=0.003).set_index("Date").round(1)  # so that some prices stay unchanged
    result = cc.backtest(prices, models="garch", column=column, horizon=2, test_size=200)
    rows = result.table.query("model == 'garch' and step == 2")
    scores = result.scores.query("model == 'garch' and step == 2").iloc[0]
    error = rows["actual"] - rows["q0.5"]
    is_rise = rows["actual"] > rows["last"]
    has_moved = rows["actual"] != rows["last"]
    errors = {level: np.log(rows["actual"] / rows[f"q{level}"]) for level in LEVELS}
    p_up = result.run.get_track("garch", "prices").p_up_given_move[:-1, 1].round(6)
    rises, falls = p_up[is_rise], p_up[has_moved & ~is_rise]
    column_prices = prices[column.title()].reset_index(drop=True)
    expected = {
        "outcomes": 199,
        "mae": error.abs().mean(),
        "mse": (error**2).mean(),
        "rmse": (error**2).mean() ** 0.5,
        "mape": 100 * (error / rows["actual"]).abs().mean(),
        "mase": error.abs().mean() / column_prices[:300].diff().abs().mean(),
        "mae_vs_own_last": error.abs().mean() / column_prices.diff(2)[301:].abs().mean(),
        "pinball": np.mean(
            [np.maximum(level * residual, (level - 1) * residual) for level, residual in errors.items()]
        ),
        "cover90": rows["actual"].between(rows["q0.05"], rows["q0.95"]).mean(),
        "direction_accuracy": np.where(p_up == 0.5, 0.5, (p_up > 0.5) == is_rise)[has_moved].mean(),
        "auc": mannwhitneyu(rises, falls).statistic / len(rises) / len(falls),
        "brier": ((rows["p_up"] - is_rise) ** 2).mean(),
        "unchanged": 1 - has_moved.mean(),
    }
    assert expected["unchanged"] > 0
    assert scores[list(expected)].to_dict() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("decimals", [0, 1, 5])
def test_auc_matches_mann_whitney_with_ties(decimals):
    rng = np.random.default_rng(decimals)
    p_up = rng.random((80, 3)).round(decimals).astype(np.float32)
    is_rise, mask = rng.random((80, 3)) < 0.2 + 0.6 * p_up, rng.random((80, 3)) < 0.8
    for step, auc in enumerate(compute_auc(p_up, is_rise, mask)):
        rises, falls = (p_up[(is_member & mask)[:, step], step] for is_member in (is_rise, ~is_rise))
        assert auc == pytest.approx(mannwhitneyu(rises, falls).statistic / len(rises) / len(falls))


def test_scored_outcomes_are_shared_only_by_equal_tracks():
    (bars,) = cc.read(market(100)).values()
    track = Track("naive", bars, "close", np.arange(50, 60), None, np.zeros((10, 2)))
    for changes in {"column": "high"}, {"cutoffs": np.arange(51, 61)}, {"p_up": np.zeros((10, 3))}:
        assert track.compute_scored_outcomes() is replace(track, model="drift").compute_scored_outcomes()
        other = replace(track, **changes)
        np.testing.assert_array_equal(other.compute_scored_outcomes(), other.compute_outcomes())
