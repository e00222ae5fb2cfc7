import pickle
from functools import cache
from zoneinfo import ZoneInfo

import exchange_calendars
import numpy as np
import pandas as pd
import pytest

from candlecast.data import read
from candlecast.data.calendars.exchanges import Exchange
from candlecast.data.calendars.kinds import format_time_labels
from tests.markets import market


@cache
def get_reference_calendar(code):
    return exchange_calendars.get_calendar(code, start="2022-01-03", end="2025-06-30")


def get_sessions(code, end, count):
    return get_reference_calendar(code).sessions[get_reference_calendar(code).sessions <= end][-count:]


def make_bars(times, symbol="X", **options):
    return read({symbol: market(len(times)).assign(Date=times)}, **options)[symbol]


def format_next_times(bars, count):
    return list(format_time_labels(bars.calendar.compute_next_times(bars.times[-1], count), bars.calendar))


def make_intraday_times(code, end, days, size="1h"):
    schedule = get_reference_calendar(code).schedule.loc[get_sessions(code, end, days)]
    hours = [
        pd.date_range(*bounds, freq=size, inclusive="left")
        for bounds in zip(schedule["open"], schedule["close"], strict=True)
    ]
    return hours[0].append(hours[1:]).tz_convert(get_reference_calendar(code).tz)


@pytest.mark.parametrize(
    "code", ["XNYS", "XLON", "XETR", "XBOM", "XSHG", "XTKS", "XTSE", "XASX", "BVMF", "XSAU", "XKRX"]
)
def test_exchange_inference_matches_reference_sessions(code):
    bars = make_bars(get_sessions(code, "2024-04-30", 400))
    assert (bars.calendar.name, bars.end_known) == (code, True)
    future_sessions = get_reference_calendar(code).sessions[get_reference_calendar(code).sessions > bars.times[-1]][
        :180
    ]
    assert list(bars.calendar.compute_next_times(bars.times[-1], 180)) == list(future_sessions)
    close_errors = bars.ends - get_reference_calendar(code).closes[bars.times].dt.as_unit("ns").astype(np.int64)
    assert close_errors.median() == 0


def test_every_library_calendar_resolves():
    for name in exchange_calendars.get_calendar_names():
        assert ZoneInfo(Exchange.from_name(name).zone)


@pytest.mark.parametrize("code", ["24/7", "24/5", "us_futures", "CMES"])
def test_calendar_class_matches_library(code):
    expected, exchange = get_reference_calendar(code), Exchange(code)
    assert (exchange.zone, exchange.weekmask) == (str(expected.tz), expected.weekmask)


@pytest.mark.parametrize("count", [1, 3, 10, 60, 600])
def test_us_stock_skips_independence_day(count):
    assert format_next_times(make_bars(get_sessions("XNYS", "2024-07-03", count)), 2) == ["2024-07-05", "2024-07-08"]


def test_suffix_or_option_selects_exchange():
    days = pd.bdate_range(end="2024-08-23", periods=10)
    assert format_next_times(make_bars(days), 1) == ["2024-08-26"]
    assert (
        format_next_times(make_bars(days, "SHEL.L"), 1)
        == format_next_times(make_bars(days, calendar="lse"), 1)
        == ["2024-08-27"]
    )
    assert format_next_times(make_bars(days, calendar="24/7"), 1) == ["2024-08-24"]
    assert not make_bars(days).end_known


@pytest.mark.parametrize(
    ("freq", "end", "size", "expected"),
    [
        ("D", "2024-07-05", "1d", ["2024-07-06", "2024-07-07"]),
        ("B", "2024-07-03", "1d", ["2024-07-04", "2024-07-05", "2024-07-08"]),
        ("W-MON", "2024-07-01", "1w", ["2024-07-08", "2024-07-15"]),
        ("W-FRI", "2024-07-05", "1w", ["2024-07-12"]),
        ("MS", "2024-07-01", "1mo", ["2024-08-01", "2024-09-01"]),
        ("ME", "2024-01-31", "1mo", ["2024-02-29", "2024-03-31"]),
        ("BME", "2024-02-29", "1mo", ["2024-03-29"]),
        ("BMS", "2024-05-01", "1mo", ["2024-06-03"]),
        ("QE", "2024-06-30", "3mo", ["2024-09-30", "2024-12-31"]),
        ("4h", "2024-07-05 20:00", "4h", ["2024-07-06T00:00:00", "2024-07-06T04:00:00"]),
        ("15min", "2024-07-08 23:45", "15m", ["2024-07-09T00:00:00"]),
    ],
)
def test_generic_calendars(freq, end, size, expected):
    times = pd.date_range(end=end, periods=300, freq=freq)
    bars = make_bars(times)
    assert (bars.calendar.interval_name, format_next_times(bars, len(expected))) == (size, expected)
    assert bars.calendar.bars_per_year == pytest.approx(
        299 / ((times[-1] - times[0]) / pd.Timedelta(days=365.25)), rel=0.01
    )
    assert pickle.loads(pickle.dumps(bars.calendar)) == bars.calendar


@pytest.mark.parametrize("days", [2, 60])
@pytest.mark.parametrize(
    ("convert_times", "expected"),
    [
        (lambda times: times, "2024-03-11T09:30:00-04:00"),
        (lambda times: times.astype(str), "2024-03-11T09:30:00-04:00"),
        (lambda times: times.tz_convert("UTC"), "2024-03-11T13:30:00+00:00"),
        (lambda times: times.tz_localize(None), "2024-03-11T09:30:00"),
        (lambda times: times.tz_convert(None), "2024-03-11T13:30:00"),
    ],
)
def test_hourly_stock_resumes_across_dst(days, convert_times, expected):
    times = make_intraday_times("XNYS", "2024-03-08", days)
    bars = make_bars(convert_times(times))
    assert format_next_times(bars, 1) == [expected]
    assert (bars.calendar.name, bars.end_known) == ("XNYS", True)
    assert bars.ends[-1] == pd.Timestamp("2024-03-08 16:00", tz="America/New_York").value


def test_intraday_holidays_early_closes_and_lunch_break():
    bars = make_bars(make_intraday_times("XNYS", "2024-07-02", 30))
    assert list(bars.calendar.compute_next_times(bars.times[-1], 25)) == list(
        make_intraday_times("XNYS", "2024-07-09", 4)
    )
    tokyo = make_intraday_times("XTKS", "2024-07-16", 41, "30min")
    tokyo = tokyo[~tokyo.strftime("%H:%M").isin(["11:30", "12:00"])]
    bars = make_bars(tokyo[:-10])
    assert list(bars.calendar.compute_next_times(bars.times[-1], 10)) == list(tokyo[-10:])


def test_hourly_fx_reopens_sunday_evening():
    hours = pd.date_range("2024-05-05 21:00", "2024-06-28 20:00", freq="h")
    bars = make_bars(hours[(hours + pd.Timedelta(hours=3)).day_of_week < 5])
    assert (bars.calendar.name, bars.end_known) == ("weekdays", False)
    assert format_next_times(bars, 1) == ["2024-06-30T21:00:00"]
    assert make_bars(bars.times, timezone="UTC").ends[-1] == pd.Timestamp("2024-06-28 21:00").value


def test_truncation_respects_exchange_close_times():
    new_york, mumbai = (make_bars(get_sessions(code, "2024-06-28", 300)) for code in ("XNYS", "XBOM"))
    assert new_york.truncate_at(mumbai.ends[-1]).times[-1] == pd.Timestamp("2024-06-27")
    assert mumbai.truncate_at(new_york.ends[-1]).times[-1] == pd.Timestamp("2024-06-28")
    assert make_bars(get_sessions("XNYS", "2024-06-28", 20)).ends[-1] == new_york.ends[-1]


@pytest.mark.parametrize(
    ("zone", "output_zone", "freq"),
    [
        ("Europe/London", "Europe/London", "B"),
        ("Europe/London", "UTC", "B"),
        ("Europe/London", "UTC", "D"),
        ("Asia/Shanghai", "UTC", "B"),
        ("America/New_York", "UTC", "B"),
        ("UTC", "America/Los_Angeles", "D"),
    ],
)
def test_daily_labels_independent_of_output_zone(zone, output_zone, freq):
    days = pd.date_range(end="2024-06-28", periods=200, freq=freq)
    assert list(make_bars(days.tz_localize(zone).tz_convert(output_zone).astype(str)).times) == list(days)
