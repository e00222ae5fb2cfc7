"""Tests of trading weeks, filler rows, incomplete bars and tick aggregation."""

from functools import cache

import exchange_calendars
import numpy as np
import pandas as pd
import pytest

from candlecast.data import read
from candlecast.errors import DataError
from candlecast.evaluation.walkforward.plan import select_usable_prices
from candlecast.specs.run import RunSpec
from tests.markets import market

PRICES = ["Open", "High", "Low", "Close"]


@cache
def get_sessions(code, end):
    return exchange_calendars.get_calendar(code, start="2023-06-01", end=end).sessions


def make_frame(times):
    return market(len(times)).assign(Date=times)


def read_with_codes(frame, symbol="X", **options):
    prices = read({symbol: frame}, **options)
    return prices[symbol], {finding.code for finding in prices.findings}


def format_step_ends(bars, count):
    return list(
        bars.calendar.compute_closing_dates(bars.calendar.compute_next_times(bars.times[-1], count)).astype(str)
    )


@pytest.mark.parametrize("end", ["2025-12-25", "2026-01-15", "2026-03-26", "2026-06-25"])
def test_tel_aviv_trading_week_change(end):
    days = get_sessions("XTAE", "2026-09-30")
    bars, _ = read_with_codes(make_frame(days[days <= end]))
    assert (bars.calendar.name, format_step_ends(bars, 20)) == ("XTAE", list(days[days > end][:20].astype(str)))


def test_weekmask_change_without_exchange():
    before = pd.bdate_range(end="2021-12-30", periods=400, freq="C", weekmask="Sun Mon Tue Wed Thu")
    bars, _ = read_with_codes(make_frame(before.append(pd.bdate_range("2022-01-03", "2022-02-17"))))
    assert format_step_ends(bars, 2) == ["2022-02-18", "2022-02-21"]


@pytest.mark.parametrize("fill", ["copy", "copy without volume", "flat", "flat with volume"])
def test_filler_rows_dropped(fill):
    days = get_sessions("XNYS", "2025-06-27")
    frame = make_frame(days).set_index("Date").asfreq("D")
    if "flat" in fill:
        frame = frame.fillna(dict.fromkeys(PRICES, frame["Close"].ffill()))
    bars, codes = read_with_codes(
        (frame.fillna({"Volume": 0}) if fill in ("flat", "copy without volume") else frame).ffill()
    )
    assert (bars.calendar.name, list(bars.times)) == ("XNYS", list(days))
    assert "filler_rows" in codes


def test_filled_holidays_dropped_and_isolated_idle_row_retained():
    days = get_sessions("XNYS", "2025-06-27")
    filled = make_frame(days).set_index("Date").asfreq("B").ffill()
    assert len(read_with_codes(filled)[0]) == len(days)
    assert len(read_with_codes(filled.loc[days.union(pd.DatetimeIndex(["2024-07-04"]))])[0]) == len(days) + 1


def test_fx_with_filled_saturdays_resumes_sunday():
    frame = market(300)
    bars, _ = read_with_codes(frame[frame["Date"].dt.day_of_week != 5].set_index("Date").asfreq("D").ffill(), "EURUSD")
    assert format_step_ends(bars, 2) == ["2024-06-30", "2024-07-01"]


def test_hourly_weekend_filler_dropped():
    hours = pd.date_range("2024-05-05 21:00", "2024-06-28 20:00", freq="h")
    hours = hours[(hours + pd.Timedelta(hours=3)).day_of_week < 5]
    assert list(read_with_codes(make_frame(hours).set_index("Date").asfreq("h").ffill())[0].times) == list(hours)


@pytest.mark.parametrize("code", ["XLON", "XSES", "XNYS"])
@pytest.mark.parametrize("seed", range(3))
def test_sparse_stock_matches_no_other_exchange(code, seed):
    frame = make_frame(get_sessions(code, "2025-06-27"))
    idle = np.random.default_rng(seed).random(len(frame)) < 0.7
    assert read_with_codes(frame[~idle])[0].calendar.name in (code, "weekdays")
    frame.loc[idle, PRICES], frame.loc[idle, "Volume"] = np.nan, 0
    bars, _ = read_with_codes(frame.fillna(dict.fromkeys(PRICES, frame["Close"].ffill().bfill())))
    assert (bars.calendar.name, len(bars)) == (code, len(frame))


@pytest.mark.parametrize(
    ("end", "interval", "last_day", "expected"),
    [
        ("2024-02-16", "1mo", "2024-01-31", ["2024-02-29", "2024-03-28"]),
        ("2024-03-28", "1mo", "2024-03-28", ["2024-04-30", "2024-05-31"]),
        ("2024-03-27", "1w", "2024-03-22", ["2024-03-28", "2024-04-05"]),
        ("2024-03-28", "1w", "2024-03-28", ["2024-04-05", "2024-04-12"]),
    ],
)
def test_resampled_periods_complete_and_end_on_session(end, interval, last_day, expected):
    frame = make_frame(get_sessions("XNYS", "2025-06-27"))
    bars, codes = read_with_codes(frame, end=end, interval=interval)
    assert bars.close[-1] == frame.set_index("Date")["Close"][last_day]
    assert (format_step_ends(bars, 2), "partial_bar" in codes) == (expected, end != last_day)


def test_sunday_session_starts_week():
    frame = make_frame(get_sessions("XSAU", "2025-05-29"))
    bars, _ = read_with_codes(frame, interval="1w")
    assert (bars.open[-1], bars.close[-1]) == (frame["Open"].iloc[-5], frame["Close"].iloc[-1])
    assert format_step_ends(bars, 3)[-1] == "2025-06-19"


@pytest.mark.parametrize(
    ("freq", "last", "live_date", "symbol", "expected_count"),
    [
        ("W-MON", "2024-06-24", "2024-06-28", "X", 100),
        ("W-MON", "2024-06-24", "2024-06-26", "X", 99),
        ("W-MON", "2024-06-24", "2024-06-28", "BTC-USD", 99),
        ("MS", "2024-06-01", "2024-06-14", "X", 99),
        ("MS", "2024-06-01", "2024-06-28", "X", 100),
    ],
)
def test_live_row_merged_into_previous_bar(freq, last, live_date, symbol, expected_count):
    frame = make_frame(pd.date_range(end=last, periods=100, freq=freq).append(pd.DatetimeIndex([live_date])))
    bars, codes = read_with_codes(frame, symbol)
    assert list(bars.times) == list(frame["Date"][:expected_count])
    assert bars.close[-1] == frame["Close"][100 if expected_count == 100 else 98]
    assert "live_row" in codes


def test_incomplete_period_dropped():
    early = pd.date_range(end="2024-05-31", periods=100, freq="BME").append(pd.DatetimeIndex(["2024-06-14"]))
    assert read_with_codes(make_frame(early))[0].times[-1] == pd.Timestamp("2024-05-31")
    months = market(100, freq="MS", end=pd.Timestamp.now("UTC").tz_localize(None).normalize())
    assert len(read_with_codes(months, "BTC-USD")[0]) == 99
    assert read_with_codes(market(100, freq="MS"), end="2024-03-15")[0].times[-1] == pd.Timestamp("2024-02-01")


def test_month_end_labels_skip_holidays():
    days = exchange_calendars.get_calendar("XNYS", start="2012-01-01", end="2021-03-31").sessions
    assert (
        format_step_ends(read_with_codes(make_frame(days.to_series().resample("ME").last().to_numpy()))[0], 2)[1]
        == "2021-05-28"
    )


def test_sunday_week_labels_reported_ambiguous():
    assert "unclear_periods" in read_with_codes(market(100, freq="W-SUN"))[1]


@pytest.mark.parametrize(("start", "zone"), [("2024-02-04", "UTC"), ("2024-02-04", None), ("2024-09-01", "UTC")])
def test_utc_futures_follow_exchange_dst(start, zone):
    hours = pd.date_range(start, "2024-11-01 15:00", freq="h", tz="America/Chicago")
    hours = hours[((hours.tz_localize(None) + pd.Timedelta(hours=7)).day_of_week < 5) & (hours.hour != 16)]
    bars, _ = read_with_codes(make_frame(hours.tz_convert(zone)))
    assert bars.calendar.compute_next_times(bars.times[-1], 1)[0] == pd.Timestamp("2024-11-03 23:00", tz=zone)


def test_horizon_beyond_published_holidays_reported():
    year = type(exchange_calendars.get_calendar("XSHG")).bound_max().year
    prices = read(market(300, freq="B", end=f"{year}-12-20"), calendar="XSHG")
    for horizon, expected in ((2, False), (20, True)):
        findings = select_usable_prices(prices, RunSpec.parse({"horizon": horizon})).findings
        assert any(finding.code == "unknown_holidays" for finding in findings) == expected


@pytest.mark.parametrize(("seconds", "interval", "rule"), [(2, "1m", "min"), (600, "1d", "D")])
def test_trade_aggregation_preserves_volume(seconds, interval, rule):
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2024-06-25 22:00") + pd.to_timedelta(rng.exponential(seconds, 400).cumsum().round(), "s")
    trades = pd.DataFrame({"Date": times.repeat(2), "Close": market(800)["Close"].round(), "Volume": 3.0})
    with pytest.raises(DataError, match="Set `interval`"):
        read(trades)
    bars, _ = read_with_codes(trades, interval=interval)
    np.testing.assert_array_equal(
        np.c_[bars.open, bars.high, bars.low, bars.close], trades.resample(rule, on="Date")["Close"].ohlc()
    )
    assert bars.volume.sum() == 2400
    assert bars.calendar.compute_next_times(bars.times[-1], 1)[0] - bars.times[-1] <= 3 * bars.calendar.interval


def test_sparse_minute_closes_not_tick_data():
    closes = market(3000, freq="min")[["Date", "Close"]].sample(900, random_state=0).sort_index()
    assert len(read_with_codes(closes)[0]) == 900
