"""The baselines and the distribution against arch, statsmodels, pandas and SciPy."""

import numpy as np
import pandas as pd
import pytest
from arch import arch_model
from scipy import stats
from statsmodels.tsa.statespace.sarimax import SARIMAX

import candlecast as cc
from candlecast.features.returns import log_returns
from candlecast.features.smoothing import compute_ewma
from candlecast.models.classical.garch import estimate_garch
from candlecast.models.distribution import KNOTS, LEVELS, compute_probability_above, interpolate_quantiles
from tests.markets import market

QUANTILES = {"q0.05": 0.05, "q0.25": 0.25, "q0.5": 0.5, "q0.9": 0.9}


def forecast_live(prices, model, **options):
    table = cc.forecast(prices, models=model, backtest=False, **options).table
    return table[table["model"] == model]


def test_garch_matches_arch_simulation():
    (bars,) = cc.read("sample:sp500").values()
    bars = bars[-2501:]
    returns = 100 * np.diff(np.log(bars.close * bars.factor))
    model = arch_model(returns, o=1, dist="t")
    model.distribution = type(model.distribution)(seed=0)
    paths = model.fit(disp="off").forecast(horizon=10, method="simulation", simulations=100_000).simulations.values[-1]
    expected = np.quantile(paths.cumsum(axis=1), list(QUANTILES.values()), axis=0).T / 100
    table = forecast_live(cc.Prices([bars]), "garch")
    actual = np.log(table[list(QUANTILES)].to_numpy() / bars.close[-1])
    assert np.abs((actual - expected) / np.ptp(expected, axis=1, keepdims=True)).max() < 0.025


@pytest.mark.parametrize(("sample", "rows"), [("sp500", slice(-2500, None)), ("nasdaq", slice(1, 600))])
def test_garch_estimates_match_arch(sample, rows):
    (bars,) = cc.read(f"sample:{sample}").values()
    returns = log_returns(bars)[rows]
    returns /= returns.std()
    parameters, model = estimate_garch(returns), arch_model(returns, o=1, dist="t")
    actual, expected = (
        [
            parameters.mu,
            parameters.omega,
            parameters.alpha,
            parameters.alpha_plus_gamma - parameters.alpha,
            parameters.beta,
            1 / parameters.inverse_nu,
        ],
        model.fit(disp="off"),
    )
    assert actual[:5] == pytest.approx(expected.params.to_numpy()[:5], abs=0.003)
    assert model.fix(actual).loglikelihood == pytest.approx(expected.loglikelihood, abs=0.05)


def test_ewma_matches_pandas():
    values = np.random.default_rng(0).normal(size=(500, 2))
    values[values > 1] = values[:3] = np.nan
    for halflife in (0.5, 20, 800):
        np.testing.assert_allclose(compute_ewma(values, halflife), pd.DataFrame(values).ewm(halflife=halflife).mean())


def test_sarimax_matches_statsmodels():
    prices = market(600, autocorrelation=0.4)
    changes = np.diff(np.log(prices["Close"]))
    scaled = (changes - changes.mean()) / changes.std()
    predicted = SARIMAX(scaled, order=(1, 0, 1), seasonal_order=(1, 0, 0, 7)).fit(disp=False).forecast(10)
    expected = np.cumsum(predicted * changes.std() + changes.mean())
    table = forecast_live(prices, "sarimax")
    assert np.log(table["q0.5"] / table["last"]).to_numpy() == pytest.approx(expected, abs=1e-6)


def test_naive_and_drift_match_definitions():
    prices = market(300, drift=0.002)
    close = prices["Close"].to_numpy()
    assert forecast_live(prices, "naive")["q0.5"].to_numpy() == pytest.approx(close[-1])
    drift = forecast_live(prices, "drift", horizon=2)
    assert drift["q0.5"].to_numpy() == pytest.approx(close[-1] * (close[-1] / close[0]) ** (np.array([1, 2]) / 299))
    assert drift["p_up"].to_numpy() == pytest.approx([np.mean(close[step:] > close[:-step]) for step in (1, 2)])


def test_distribution_matches_student_t():
    quantiles, reference = 0.3 + 2 * KNOTS, stats.t(4, 0.3, 2)
    levels = [0.001, 0.02, 0.4, 0.97, 0.99]
    assert interpolate_quantiles(quantiles, levels) == pytest.approx(reference.ppf(levels))
    for value in (-30, -1, 0, 4, 7):
        assert compute_probability_above(quantiles, value) == pytest.approx(reference.sf(value))


def test_upper_tail_is_student_t_in_price():
    quantiles, levels = 0.03 + 0.2 * KNOTS, np.array([0.995, 0.999, 0.99999])
    start_price = np.exp(quantiles[-1])
    reference = stats.t(4, start_price * (1 - 0.2 * KNOTS[-1]), start_price * 0.2)
    assert np.exp(interpolate_quantiles(quantiles, levels)) == pytest.approx(reference.ppf(levels))
    for price in (3, 10, 100):
        assert compute_probability_above(quantiles, np.log(price)) == pytest.approx(reference.sf(price))


def test_probabilities_invert_quantiles():
    rng = np.random.default_rng(0)
    quantiles = np.sort(rng.normal(size=(200, len(LEVELS))), axis=1)
    for level in rng.uniform(0.001, 0.999, 20):
        assert compute_probability_above(quantiles, interpolate_quantiles(quantiles, [level])[:, 0]) == pytest.approx(
            1 - level
        )
