"""`auto` with user inputs, events and dividends, and at a one-year horizon."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import candlecast as cc
from candlecast.evaluation.importance import compute_group_importance, compute_input_importance
from candlecast.evaluation.scoring.scores import compute_mean_pinball_loss
from candlecast.models.distribution import LEVELS
from candlecast.report.forecast import explanation
from tests.markets import market

SINGLE_FIT_OPTIONS = {"horizon": 1, "refit_every": 0, "test_size": 1000}


def generate_closes(sizes, seed=0):
    """Return closes whose returns have the standard deviations `sizes`."""
    returns = np.random.default_rng(seed).normal(0, sizes)
    return pd.DataFrame({"Date": market(len(sizes), freq="B")["Date"], "Close": 100 * np.exp(returns.cumsum())})


def get_mean_loss(result):
    return result.scores.query("model == 'auto'")["pinball"].mean()


def compute_widths(table):
    rows = table.query("model == 'auto'")
    return np.log(rows["q0.95"] / rows["q0.05"]).to_numpy()


@pytest.fixture(scope="module")
def warning_data():
    rng = np.random.default_rng(1)
    flags = rng.random(3000) < 0.05
    sizes = np.where(np.roll(flags, 1), 0.05, 0.01)
    return generate_closes(sizes).assign(Warning=1 * flags, Noise=rng.normal(size=3000)), sizes


def test_warning_input_gains_and_noise_input_is_ignored(warning_data):
    frame, sizes = warning_data
    without_input, with_input, with_noise = (
        cc.backtest(frame, inputs=inputs, **SINGLE_FIT_OPTIONS) for inputs in (None, "warning,noise", "noise")
    )
    returns = np.diff(np.log(frame["Close"]))[-1000:]
    best = compute_mean_pinball_loss(returns, sizes[-1000:, None] * norm.ppf(LEVELS)).mean()
    assert (get_mean_loss(without_input) - get_mean_loss(with_input)) / (get_mean_loss(without_input) - best) > 0.75
    assert get_mean_loss(with_noise) < 1.003 * get_mean_loss(without_input)
    use = compute_input_importance(with_input.run)
    assert (use["warning"].used, use["noise"].used, use["noise"].gain) == (True, False, 0)
    assert use["warning"].gain == pytest.approx(1 - get_mean_loss(with_input) / get_mean_loss(without_input), abs=0.04)
    assert explanation.describe_inputs(with_input.run)[1].startswith("noise is not used")


def test_input_scale_is_saved_with_model(warning_data, tmp_path):
    frame = warning_data[0].copy()
    cc.forecast(frame[:2500], inputs="warning", horizon=2, backtest=False, save=tmp_path)
    interval_widths = []
    for flag in (0, 1):
        frame.loc[2999, "Warning"] = flag
        interval_widths.append(compute_widths(cc.forecast(frame, load=tmp_path, backtest=False).table)[0])
    assert 3 < interval_widths[1] / interval_widths[0] < 7


@pytest.mark.parametrize(("kind", "when"), [("earnings", "after"), ("earnings", None), ("meeting", "before")])
def test_interval_widens_on_event_day(kind, when):
    rows = np.cumsum(np.random.default_rng(0).integers(25, 45, 120))  # too irregular to infer
    rows = rows[rows < 2990]
    moved = rows + (when != "before")
    frame = generate_closes(np.where(np.isin(np.arange(3000), moved), 0.04, 0.01))
    events = pd.DataFrame({"date": frame["Date"][rows], "when": when, "kind": kind})
    table = cc.backtest(frame, events=events, **SINGLE_FIT_OPTIONS).table.query("model == 'auto'")
    is_event = table["time"].isin(frame["Date"][moved]).to_numpy()
    assert 2.8 < compute_widths(table)[is_event].mean() / compute_widths(table)[~is_event].mean() < 5.5
    assert table["actual"].between(table["q0.05"], table["q0.95"])[~is_event].mean() == pytest.approx(0.9, abs=0.03)


def test_next_earnings_date_widens_interval_and_is_explained():
    frame = market(800, freq="B")
    without_input, with_input = (cc.forecast(frame, backtest=False, earnings=day) for day in (None, "2024-07-08"))
    ratio = compute_widths(with_input.table) / compute_widths(without_input.table)
    assert ratio[:4] == pytest.approx(1, abs=0.08)
    assert ratio[6] > 1.2
    assert "a given earnings date" in explanation.explain_range(with_input.run, "prices")


def test_forecast_and_score_exclude_future_dividends():
    total_return = market(1500, freq="B")
    paid = 0.985 ** (np.arange(1500) // 63)
    paying = total_return.assign(**{name: total_return[name] * paid for name in ("Open", "High", "Low", "Close")})
    results = [
        cc.forecast(frame, horizon=250, test_size=300, refit_every=0)
        for frame in (total_return, paying.assign(**{"Adj Close": total_return["Close"] * paid[-1]}))
    ]
    ends = [result.table.query("step == 250").set_index("model") for result in results]
    growth = [end["q0.5"] / end["last"] for end in ends]
    assert (growth[1] / growth[0])[["auto", "garch", "drift"]].tolist() == pytest.approx([0.985**4] * 3, abs=0.003)
    tested = results[1].predictions
    np.testing.assert_allclose(tested["actual"], paying.set_index("Date")["Close"][tested["time"]])


def forecast_one_year(frame, horizon=250, **options):
    end = cc.forecast(frame, horizon=horizon, backtest=False, **options).table.query("step == @horizon")
    return np.log(end[["q0.05", "q0.5", "q0.95"]].div(end["last"], axis=0)).set_index(end["model"])


def test_annual_drift_is_capped():
    for volatility, drift in ((0.012, 0.0004), (0.035, 0.0004), (0.03, 0.003)):
        medians = forecast_one_year(market(2500, freq="B", volatility=volatility, drift=drift))["q0.5"]
        assert 0.04 < medians["auto"] < 0.095
        assert medians["garch"] < 0.095


def test_annual_volatility_reverts_and_matches_monthly_bars():
    constant = np.full(4000, 0.012)
    baseline_width, shocked_width = (
        forecast_one_year(generate_closes(sizes)).loc["auto"].diff().sum()
        for sizes in (constant, np.r_[constant[:-15], [0.06] * 15])
    )
    assert 1.1 < shocked_width / baseline_width < 2.3
    frame = market(4000, freq="B", volatility=0.015, drift=0.0003)
    days, months = forecast_one_year(frame).loc["auto"], forecast_one_year(frame, 12, interval="1mo").loc["auto"]
    assert months.diff().sum() == pytest.approx(days.diff().sum(), rel=0.2)
    assert months["q0.5"] == pytest.approx(days["q0.5"], abs=0.03)


@pytest.mark.parametrize("model", ["auto", "mlp"])
def test_volatility_group_dominates_under_regimes(model):
    frame = generate_closes(np.repeat(np.random.default_rng(0).choice([0.005, 0.02], 150), 20))
    importances = compute_group_importance(cc.backtest(frame, models=model, **SINGLE_FIT_OPTIONS).run, model)
    assert max(importances, key=importances.get) == "volatility"
    assert importances["volume"] == 0
