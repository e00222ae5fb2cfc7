"""Tests of row filtering, adjustment, findings and causality."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from candlecast.data import read
from candlecast.errors import DataError
from tests.markets import market

PRICES = ["Open", "High", "Low", "Close"]


def read_with_findings(frame, **options):
    prices = read(frame, **options)
    return prices["prices"], {finding.code: finding for finding in prices.findings if finding.code != "old_data"}


def rescale_prices(frame, start_row, ratio, volume=1.0):
    frame = frame.copy()
    frame.loc[start_row:, PRICES] *= ratio
    frame.loc[start_row:, "Volume"] *= volume
    return frame


def inject_range_leak(frame, start_row=0):
    """Replace the close with the open from `start_row` onward, so that high and low postdate the close."""
    return frame.assign(Close=frame["Close"].where(frame.index < start_row, frame["Open"]))


@pytest.mark.parametrize("volatility", [0.002, 0.01, 0.06])
def test_random_walk_has_no_findings(volatility):
    for seed in range(5):
        bars, findings = read_with_findings(market(5000, seed, volatility=volatility))
        assert not findings
        assert (bars.factor == 1).all()
        assert not bars.range_leaks.any()


def test_missing_and_nonpositive_closes_dropped():
    frame = market(200)
    frame.loc[[50, 60, 70], "Close"] = [np.nan, 0, -37.63]
    frame.loc[80, ["Open", "Low"]] = 0
    bars, findings = read_with_findings(frame)
    np.testing.assert_array_equal(bars.close, frame["Close"].drop([50, 60, 70]))
    assert np.isnan(bars.open).sum() == np.isnan(bars.low).sum() == 1
    assert set(findings) == {"missing_close", "nonpositive_close", "nonpositive_price", "gaps"}
    assert "-37.63" in findings["nonpositive_close"].message


@pytest.mark.parametrize("order", [1, -1])
def test_duplicate_times(order):
    frame = market(200)
    revised = frame[100:101].assign(Close=frame["High"])
    bars, findings = read_with_findings(pd.concat([frame[:101], revised, frame[101:], frame[-1:]])[::order])
    assert (len(bars), bars.close[100]) == (200, frame["High"][100])
    assert (findings["duplicates"].matters, findings["conflicting_duplicates"].matters) == (False, True)


def test_stale_constant_no_volume_and_short_findings():
    frame = market(200)
    frame.loc[190:, PRICES], frame["Volume"] = frame["Close"][189], 0
    _, findings = read_with_findings(frame)
    assert set(findings) == {"stale", "no_volume"}
    assert "ends in such a run" in findings["stale"].message
    assert set(read_with_findings(market(50).assign(Open=5, High=5, Low=5, Close=5))[1]) == {"constant", "short"}


@pytest.mark.parametrize(("days_ago", "codes"), [(400, ["old_data"]), (2, []), (0, ["unfinished"]), (-30, ["future"])])
def test_last_bar_age_findings(days_ago, codes):
    end = pd.Timestamp.now("UTC").normalize() - pd.Timedelta(days=days_ago)
    assert [finding.code for finding in read(market(200, end=end)).findings] == codes


def test_adjusted_close_sets_factor_only():
    reference = market(200)
    frame = rescale_prices(reference, 100, 1 / 4).assign(**{"Adj Close": reference["Close"] / 4})
    frame.loc[150, "Adj Close"] = np.nan
    bars, findings = read_with_findings(frame)
    np.testing.assert_allclose(bars.close * bars.factor, reference["Close"])
    np.testing.assert_array_equal(bars.close, frame["Close"])
    assert not findings


@pytest.mark.parametrize("start_row", [0, 300])
def test_range_leak_detected_within_100_bars(start_row):
    for seed in range(5):
        bars, findings = read_with_findings(inject_range_leak(market(600, seed), start_row))
        assert not bars.range_leaks[:start_row].any()
        assert bars.range_leaks[start_row + 100 :].all()
        assert findings["range_leak"].matters


def test_bid_ask_bounce_not_flagged():
    frame = market(100_000, freq="min", volatility=0.0002)
    frame["Close"] *= 1 + np.random.default_rng(0).choice([-3e-4, 3e-4], len(frame))
    frame["High"], frame["Low"] = frame[PRICES].max(axis=1), frame[PRICES].min(axis=1)
    assert not read_with_findings(frame)[0].range_leaks.any()


jump_lists = st.lists(st.tuples(st.integers(1, 299), st.sampled_from([0.25, 0.28, 0.5, 2, 4, 100])), max_size=5)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 99), jump_lists, st.integers(0, 300), st.integers(3, 298), st.booleans())
def test_factors_and_leak_flags_are_causal(seed, jumps, leak_start, cutoff, has_adjusted_close):
    frame = inject_range_leak(market(300, seed, freq="B"), leak_start)
    for bar, ratio in jumps:
        frame = rescale_prices(frame, bar, ratio)
    if has_adjusted_close:
        frame["Adj Close"] = (frame["Close"] * np.linspace(0.9, 1, 300)).where(frame.index >= seed)
    reference = read_with_findings(frame)[0]
    for other in (frame[:cutoff], pd.concat([frame[:cutoff], market(300, seed + 1, freq="B")[cutoff:]])):
        bars = read_with_findings(other)[0]
        np.testing.assert_array_equal(bars.factor[:cutoff], reference.factor[:cutoff])
        np.testing.assert_array_equal(bars.breaks[:cutoff], reference.breaks[:cutoff])
        np.testing.assert_array_equal(bars.range_leaks[:cutoff], reference.range_leaks[:cutoff])


@pytest.mark.parametrize(
    ("freq", "interval", "rule"), [("min", "15m", "15min"), ("h", "1d", "D"), ("B", "1w", "W-MON"), ("D", "1mo", "MS")]
)
def test_resampling_matches_pandas(freq, interval, rule):
    frame = market(500, freq=freq)
    aggregations = {"Open": "first", "High": "max", "Low": "min", "Close": "last", "Volume": "sum"}
    expected = frame.resample(rule, on="Date", label="left", closed="left").agg(aggregations)[
        : None if freq == "B" else -1
    ]
    bars, _ = read_with_findings(frame, interval=interval)
    assert (bars.calendar.interval_name, list(bars.times)) == (interval, list(expected.index))
    np.testing.assert_allclose(np.c_[bars.open, bars.high, bars.low, bars.close, bars.volume], expected)


def test_split_does_not_widen_resampled_bar():
    reference = market(200, freq="B")
    bars, expected = (
        read_with_findings(frame, interval="1w")[0] for frame in (rescale_prices(reference, 100, 1 / 4), reference)
    )
    np.testing.assert_allclose(bars.high * bars.factor, expected.high)


@pytest.mark.parametrize(
    ("options", "message"), [({"interval": "1h"}, "cannot be merged"), ({"start": "2025-01-01"}, "no bar between")]
)
def test_unsatisfiable_options(options, message):
    with pytest.raises(DataError, match=message):
        read(market(50), **options)


def test_gap_on_exchange_calendar_reported():
    frame = market(200, freq="B")
    _, findings = read_with_findings(frame.drop(range(100, 110)), calendar="NYSE")
    assert f"from {frame['Date'][99]:%Y-%m-%d} to {frame['Date'][110]:%Y-%m-%d}" in findings["gaps"].message
