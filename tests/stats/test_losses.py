"""Loss functions against manual calculations and their known minimizers."""

import numpy as np
import pytest

from candlecast.stats.losses import compute_brier_score, compute_pinball_loss


def test_pinball_loss_matches_manual_calculation():
    losses = compute_pinball_loss(np.array([[3.0], [1.0], [-4.0], [np.nan]]), np.ones(2), np.array([0.1, 0.5]))
    np.testing.assert_allclose(losses, [[0.2, 1], [0, 0], [4.5, 2.5], [np.nan, np.nan]])


@pytest.mark.parametrize("level", [0.05, 0.5, 0.9])
def test_sample_quantile_minimizes_pinball_loss(level):
    sample = np.random.default_rng(0).standard_t(4, 201)
    mean_losses = compute_pinball_loss(sample[:, None], sample, level).mean(axis=0)
    assert sample[mean_losses.argmin()] == np.quantile(sample, level, method="inverted_cdf")


def test_brier_score_matches_manual_calculation():
    scores = compute_brier_score(np.array([0.02, -0.02, 0, np.nan, np.inf]), np.full(5, 0.8))
    np.testing.assert_allclose(scores, [0.04, 0.64, 0.64, np.nan, np.nan])


def test_rise_frequency_minimizes_brier_score():
    outcomes, candidates = np.r_[np.ones(30), -np.ones(70)], np.linspace(0, 1, 101)
    mean_scores = compute_brier_score(outcomes[:, None], candidates).mean(axis=0)
    assert (candidates[mean_scores.argmin()], mean_scores.min()) == pytest.approx((0.3, 0.3 * 0.7))
