"""VaR backtests against published examples, and risk measures against closed forms."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from candlecast.models.distribution import KNOTS
from candlecast.portfolio.risk import historical, measures
from candlecast.stats import var_backtests


def create_breaches(count, bar_count):
    return np.arange(bar_count) < count


def test_kupiec_and_christoffersen_match_jorion_example():
    """Value at Risk, chapter 6, question 10, as quoted on the Bionic Turtle forum."""
    year = np.isin(np.arange(252), [50, 51, 52, 150, 151, 152])
    assert var_backtests.run_kupiec_test(year, 0.01).value == pytest.approx(3.498, abs=1e-3)
    assert var_backtests.run_kupiec_test(year, 0.01).p > 0.05
    # The book's table has 252 transitions, so it counts from a day before the year.
    assert var_backtests.run_christoffersen_test(np.r_[False, year]).value == pytest.approx(25.837, abs=1e-3)


def test_basel_zone_matches_mathworks_examples():
    """The reference pages of varbacktest's `tl` and of `trafficLightVaRTest`."""
    assert var_backtests.classify_basel_zone(create_breaches(57, 1043), 0.05) == (
        "green",
        pytest.approx(0.77913, abs=1e-5),
    )
    assert var_backtests.classify_basel_zone(create_breaches(40, 250), 0.1)[0] == "yellow"


def test_basel_zones_for_250_bars():
    zones = [var_backtests.classify_basel_zone(create_breaches(count, 250), 0.01)[0] for count in range(12)]
    assert zones == ["green"] * 5 + ["yellow"] * 5 + ["red"] * 2


@pytest.mark.parametrize(("z2", "p"), [(-0.38265, 0.0054), (-0.34639, 0.01)])
def test_shortfall_test_matches_mathworks_example(z2, p):
    """The reference page of `unconditionalNormal`: its statistic, and its critical value at 99%."""
    loss = create_breaches(60, 1966) * (1 - z2) * 1966 * 0.025 / 60
    statistic = var_backtests.run_acerbi_szekely_test(loss, np.full(1966, 0.5), np.ones(1966), 0.025, degrees=1e6)
    assert statistic == (pytest.approx(z2), pytest.approx(p, abs=5e-4))


def test_shortfall_test_false_positive_rate():
    var, es = measures.compute_quantile_risk(KNOTS * 1e-6)[1] * 1e6
    losses = np.random.default_rng(0).standard_t(4, (600, 500))
    p = np.array([var_backtests.run_acerbi_szekely_test(loss, var, es, 0.025).p for loss in losses])
    assert (p < 0.05).mean() == pytest.approx(0.05, abs=0.025)


@pytest.mark.parametrize("count", [0, 500])
def test_zero_or_all_breaches(count):
    assert var_backtests.run_kupiec_test(create_breaches(count, 500), 0.01).p < 0.05
    assert var_backtests.run_christoffersen_test(create_breaches(count, 500)) == (0, pytest.approx(1))


@pytest.mark.parametrize(("outcome_count", "level"), [(250, 0.01), (100, 0.025), (1000, 0.05)])
def test_kupiec_size_at_most_five_percent(outcome_count, level):
    counts = np.arange(outcome_count + 1)
    p = np.array([var_backtests.run_kupiec_test(create_breaches(count, outcome_count), level).p for count in counts])
    assert 0.01 < stats.binom.pmf(counts, outcome_count, level)[p < 0.05].sum() <= 0.05


def test_christoffersen_p_value_matches_enumeration():
    sequences = np.array([np.isin(np.arange(12), indices) for indices in combinations(range(12), 4)])
    pair_counts = (sequences[:, 1:] & sequences[:, :-1]).sum(axis=1)
    p = [var_backtests.run_christoffersen_test(sequence).p for sequence in sequences]
    assert p == pytest.approx([(pair_counts >= count).mean() for count in pair_counts])


def test_measures_match_normal_closed_form():
    z = stats.norm.isf(measures.LEVELS)
    sample = stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000)
    np.testing.assert_allclose(
        measures.estimate_sample_risk(sample).T, [z, stats.norm.pdf(z) / measures.LEVELS], rtol=1e-3
    )


def test_only_filtered_simulation_tracks_volatility_increase():
    losses = np.random.default_rng(0).normal(size=1200) * np.where(np.arange(1200) < 1150, 0.01, 0.03)
    unfiltered, filtered = (
        method(losses, np.array([1149, 1199]))
        for method in (historical.estimate_historical_risk, historical.estimate_filtered_risk)
    )
    assert filtered[:, 2, 0] == pytest.approx([0.01645, 0.0493], rel=0.3)
    assert unfiltered[1, 2, 0] < 0.025
