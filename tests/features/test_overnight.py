import numpy as np
import pytest

import candlecast as cc
from candlecast.paths.marginals import compute_standard_deviation
from tests.markets import sessions


def forecast_step_sizes(frame, **options):
    """Return each step's incremental standard deviation, relative to an ordinary bar's, and the forecast."""
    result = cc.forecast(frame, backtest=False, **options)
    (track,) = result.run.primary_forecasts.values()
    return np.sqrt(np.abs(np.diff(compute_standard_deviation(track.quantiles[0]) ** 2, prepend=0))) / 0.001, result


@pytest.mark.parametrize("zone", ["America/New_York", "UTC"])
@pytest.mark.parametrize(
    ("end", "days"),
    [
        ("2024-10-18", 60),
        ("2024-11-04", 60),
        ("2024-11-27", 60),
        ("2024-11-29", 60),
        ("2024-10-18", 5),
    ],
    ids=["friday", "clocks changed", "before a holiday", "early close", "one week"],
)
def test_opening_step_includes_overnight_gap(zone, end, days):
    sizes, _ = forecast_step_sizes(sessions(days, end=end, zone=zone)[:-3], horizon=6)
    assert 6 < sizes[3] < 16
    assert sizes[:3].max() < 2


def test_gap_prior_equals_session_volatility():
    assert forecast_step_sizes(sessions(1), horizon=1)[0][0] == pytest.approx(np.sqrt(78), rel=0.4)


def test_gap_is_reported_only_within_horizon():
    outputs = [" ".join(repr(forecast_step_sizes(sessions()[:-5], horizon=horizon)[1]).split()) for horizon in (5, 6)]
    assert ["gap to the next session" in text for text in outputs] == [False, True]


@pytest.mark.parametrize("night", [0, 10, 25])
def test_interval_coverage_at_session_open(night):
    prices = {f"S{seed}": sessions(60, 2 * seed, night) for seed in range(4)}
    table = cc.backtest(prices, horizon=1, test_size=3000, refit_every=0, jobs=1).table.query("model == 'auto'")
    opens = table[table["time"].dt.strftime("%H:%M") == "09:30"]
    assert len(opens) > 150
    is_covered = opens["actual"].between(opens["q0.05"], opens["q0.95"])
    assert is_covered.mean() == pytest.approx(0.9, abs=3 * np.sqrt(0.9 * 0.1 / len(is_covered)))


def test_bad_closing_tick_has_bounded_effect_on_gap():
    frame = sessions(30)
    corrupted = frame.copy()
    corrupted.loc[78 * 20 - 1, ["High", "Close"]] *= 1.8
    (clean, _), (with_bad_tick, _) = (forecast_step_sizes(prices, horizon=1) for prices in (frame, corrupted))
    assert with_bad_tick[0] < 1.3 * clean[0]
