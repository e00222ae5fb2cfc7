"""False-positive rate and power of the verdict, by simulation."""

import numpy as np
import pytest

import candlecast as cc
from candlecast.evaluation.scoring.comparison import compare_models, select_deciding_comparison
from candlecast.evaluation.scoring.coverage import compute_coverage
from candlecast.models.baselines import Naive
from candlecast.models.distribution import prediction_of
from candlecast.report.forecast.verdict import format_headline
from candlecast.stats.significance import compute_hac_margin
from tests.markets import market

WALK_COUNT = 40


@pytest.mark.parametrize(("count", "overlap"), [(20, 1), (250, 1), (200, 10), (400, 10), (2000, 10), (1200, 60)])
def test_hac_false_positive_rate_with_overlap(count, overlap):
    noise = np.random.default_rng(0).standard_t(5, (2000, count + overlap)).cumsum(axis=1)
    series = noise[:, overlap:] - noise[:, :-overlap]
    assert 0.03 < np.mean([abs(sample.mean()) > compute_hac_margin(sample, overlap) for sample in series]) < 0.075


@pytest.mark.parametrize(("drift", "horizon"), [(0, 10), (0.001, 10), (0.001, 1)])
def test_random_walk_false_positive_rate(drift, horizon):
    walks = {f"W{seed}": market(700, 1000 * horizon + seed + int(drift * 1e5), drift) for seed in range(WALK_COUNT)}
    run = cc.backtest(walks, separate=True, horizon=horizon, refit_every=0, jobs=1).run
    comparisons = [compare_models([track for track in run.tested if track.symbol == symbol]) for symbol in walks]
    for question in ("price", "direction"):
        decisive = [select_deciding_comparison(sample, "auto", question) for sample in comparisons]
        assert all(np.isfinite(comparison.margin) for comparison in decisive)
        assert sum(comparison.result == "better" for comparison in decisive) <= 0.075 * WALK_COUNT


def test_constant_half_probability_is_not_skill():
    regime_change = market(800, drift=np.where(np.arange(800) < 400, 0.01, 0))
    result = cc.backtest(regime_change, models="naive", horizon=1)
    brier = result.scores.set_index("model")["brier"]
    assert brier["naive"] < 0.9 * brier["drift"]
    assert result.verdict["direction"]["result"] == "unclear"


def test_injected_signal_is_detected():
    verdict = cc.backtest(market(4000, autocorrelation=0.3), horizon=1).verdict
    assert (verdict["price"]["result"], verdict["direction"]["result"]) == ("better", "better")


def test_trend_is_not_skill():
    verdict = cc.backtest(market(2000, drift=0.004), models="sarimax").verdict
    assert verdict["price"]["result"] != "better"
    assert verdict["price"]["baseline"] == "drift"


def test_insufficient_outcomes_are_unclear():
    verdict = cc.backtest(market(2000, autocorrelation=0.9), horizon=2, test_size=38).verdict
    assert verdict["price"]["gain"] > 0.2
    assert (verdict["price"]["result"], verdict["price"]["low"]) == ("unclear", None)


def test_duplicate_symbols_add_no_evidence():
    prices = market(900)
    one, five = (cc.backtest({f"S{n}": prices for n in range(count)}, models="garch").verdict for count in (1, 5))
    assert five["price"] == pytest.approx(one["price"])


def test_additional_models_widen_intervals():
    prices = market(900)
    single_model, two_models = (
        cc.backtest(prices, models=models, refit_every=0).verdict for models in ("auto", "auto,sarimax")
    )
    assert two_models["range"]["gain"] == pytest.approx(single_model["range"]["gain"])
    assert two_models["range"]["high"] > single_model["range"]["high"]


@pytest.mark.parametrize(
    ("narrowing", "result", "prefix"), [(1, "held", "Its ranges held"), (0.6, "too_narrow", "No. Its ranges were too")]
)
def test_headline_starts_with_coverage(narrowing, result, prefix):
    class Narrowed(Naive):
        name = "narrowed"

        def predict_symbol(self, fit, bars, cutoffs):
            return prediction_of(super().predict_symbol(fit, bars, cutoffs).quantiles * narrowing)

    tested = cc.backtest(market(1500), models=Narrowed(), horizon=5)
    assert tested.verdict["range"]["coverage"]["result"] == result
    assert format_headline(tested.run).startswith(prefix)
    assert tested.verdict["range"]["result"] != "better"


class Biased(Naive):
    name = "biased"

    def predict_symbol(self, fit, bars, cutoffs):
        return prediction_of(super().predict_symbol(fit, bars, cutoffs).quantiles - 0.3)


def test_gross_failure_needs_few_outcomes():
    result = cc.backtest(market(600), models=[Biased()], test_size=40)
    verdict = result.verdict
    assert [(verdict[name]["result"], verdict[name]["low"]) for name in ("range", "price")] == [("worse", None)] * 2
    assert verdict["range"]["coverage"]["result"] == "too_narrow"
    assert format_headline(result.run).startswith("No. Its ranges were too narrow")


@pytest.mark.parametrize("test_size", [12, 40, 150])
def test_sound_model_rarely_fails_on_few_outcomes(test_size):
    walks = {f"W{seed}": market(500, seed) for seed in range(WALK_COUNT)}
    run = cc.backtest(walks, models="naive", test_size=test_size, refit_every=0, jobs=1).run
    failures = [
        compute_coverage([run.get_track("naive", symbol)]).result == "too_narrow"
        or any(
            comparison.result == "worse"
            for comparison in compare_models([track for track in run.tested if track.symbol == symbol])
            if comparison.model == "naive"
        )
        for symbol in walks
    ]
    assert np.mean(failures) <= 0.05
