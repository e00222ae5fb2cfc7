import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.features.dividends import forecast_dividends
from tests.features.payers import DIVIDEND_YIELD, END, build_payer, list_ex_dates

SCHEDULES = {
    "second Tuesday": list_ex_dates("WOM-2TUE"),
    "last session of the month": list_ex_dates("BME"),
    "the 12th or later": list_ex_dates("MS") + pd.Timedelta(days=10) + pd.offsets.BDay(),
    "monthly": pd.date_range("2019-01-01", END, freq="BMS"),
    "every 63 sessions": pd.bdate_range("2019-01-01", END)[::63],
}
EX_DATES = SCHEDULES["second Tuesday"]  # the next after `END` is 2024-07-09, at step 7


def forecast_drops(frame, horizon=1, **options):
    """Return the expected drop from every bar, with shape (bar, step)."""
    (bars,) = cc.read(frame, calendar="weekdays", **options).values()
    expected = forecast_dividends(bars, np.arange(len(bars)), horizon, by_date=True).expected
    return np.broadcast_to(expected, (len(bars), horizon))


@pytest.mark.parametrize("name", SCHEDULES)
def test_regular_schedule_is_inferred(name):
    frame = build_payer(SCHEDULES[name])
    drops, is_ex_day = forecast_drops(frame)[400:-1, 0], frame["Date"].isin(SCHEDULES[name])[401:]
    assert drops[is_ex_day].mean() > 0.65 * DIVIDEND_YIELD
    assert drops[~is_ex_day].sum() < 0.4 * drops.sum()


def test_one_year_forecast_holds_four_quarterly_dividends():
    assert forecast_drops(build_payer(EX_DATES), 260)[400:, -1].mean() == pytest.approx(4 * DIVIDEND_YIELD, rel=0.1)


def test_suspended_dividend_is_not_forecast():
    assert forecast_drops(build_payer(EX_DATES[EX_DATES < "2023-12-31"]), 250)[-1].max() < 0.01 * DIVIDEND_YIELD


def test_rounded_adjusted_close_adds_no_dates():
    frame = build_payer(EX_DATES)
    rounded = frame.assign(**{"Adj Close": (frame["Adj Close"] / 10).round(2)})
    assert forecast_drops(rounded)[600:] == pytest.approx(forecast_drops(frame)[600:], abs=0.15 * DIVIDEND_YIELD)


def test_given_date_replaces_inferred_date():
    events = pd.DataFrame({"date": ["2024-07-03"], "kind": ["dividend"]})
    drops = forecast_drops(build_payer(EX_DATES), 10, events=events)[-1]
    assert drops == pytest.approx(DIVIDEND_YIELD * (np.arange(1, 11) >= 3))


@pytest.mark.parametrize(("drop_dates", "expected"), [(EX_DATES, DIVIDEND_YIELD), (EX_DATES[:0], 0)])
def test_dividend_column_counts_only_if_close_drops(drop_dates, expected):
    frame = build_payer(drop_dates).drop(columns="Adj Close")
    frame["Dividends"] = frame["Date"].isin(EX_DATES) * 1.0
    assert forecast_drops(frame, 10)[-1, -1] == pytest.approx(expected, rel=0.3)


def test_ex_days_are_calibrated_and_show_no_skill():
    ex_dates = SCHEDULES["monthly"]
    result = cc.backtest(build_payer(ex_dates, 1400), horizon=1, test_size=1000, refit_every=0, jobs=1)
    ex_days = result.table[result.table["time"].isin(ex_dates) & (result.table["model"] == "auto")]
    assert (ex_days["actual"] < ex_days["q0.05"]).mean() < 0.12
    assert ex_days["p_up"].mean() < 0.15
    assert [result.verdict[question]["result"] for question in ("price", "direction")] == ["unclear", "unclear"]


def test_quantiles_stay_ordered_around_uncertain_date():
    table = cc.backtest(build_payer(EX_DATES), test_size=500, refit_every=0, jobs=1).table
    assert (np.diff(table.filter(regex=r"^q0")) > 0).all()
