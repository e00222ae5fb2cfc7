import numpy as np
import pytest

import candlecast as cc
from candlecast.features.effects.calendar import compute_calendar_effects
from tests.markets import market


def compute_future_effects(end, step_count, **options):
    """Return each effect's value in each of the next `step_count` sessions."""
    (bars,) = cc.read(market(100, end=end, freq=options.pop("freq", "B")), **options).values()
    step_numbers = np.arange(1, step_count + 1)
    means = compute_calendar_effects(bars).compute_covariates(np.array([len(bars) - 1]), step_numbers)
    return {name.removeprefix("calendar."): np.diff(mean[0] * step_numbers, prepend=0) for name, mean in means.items()}


def test_holiday_effects_cover_future_sessions():
    effects = compute_future_effects("2024-07-01", 4, calendar="XNYS")  # 2, 3, 5 and 8 July
    assert effects["before_holiday"] == pytest.approx([0, 2, 0, 0])
    assert effects["after_holiday"] == pytest.approx([0, 0, 2, 0])
    assert effects["monday"] == pytest.approx([0, 0, 0, 1])
    assert effects["turn_of_month"] == pytest.approx([1, 1, 1, 0])


def test_seven_day_calendar_has_weekends_without_holidays():
    effects = compute_future_effects("2024-07-03", 4, freq="D")
    assert effects["weekend"] == pytest.approx([0, 0, 1, 1])
    assert not effects["after_holiday"].any()


@pytest.mark.parametrize("freq", ["h", "W-FRI"])
def test_non_daily_bars_have_zero_effects(freq):
    assert not np.any(list(compute_future_effects("2024-06-28", 5, freq=freq).values()))
