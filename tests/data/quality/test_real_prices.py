"""Tests that known anomalies in real files are detected without false positives."""

import numpy as np
import pandas as pd
import pytest

from candlecast.data import read


@pytest.fixture(scope="module")
def daily(shared):
    return read(shared / "data" / "daily")


def get_flagged_symbols(prices, code):
    return {finding.symbol for finding in prices.findings if finding.code == code}


def test_expected_anomalies(daily):
    assert get_flagged_symbols(daily, "unreadable") == get_flagged_symbols(daily, "split") == set()
    assert get_flagged_symbols(daily, "range_leak") == {"EURUSD", "AUDUSD", "EURGBP"}
    assert get_flagged_symbols(daily, "level_break") == {"SHEL.L"}
    assert get_flagged_symbols(daily, "nonpositive_close") == {"CL_F"}
    assert get_flagged_symbols(daily, "bad_tick") >= {"AUDUSD", "EURUSD", "EURGBP", "NOVO-B.CO"}
    for symbol in ("EURUSD", "AUDUSD", "EURGBP"):
        assert daily[symbol].range_leaks[daily[symbol].times >= "2011"].all()


def test_real_moves_preserved(daily):
    for symbol in ("DOGE-USD", "AAPL", "AUDUSD"):
        assert (daily[symbol].factor == 1).all()
    assert any("+356% on 2021-01-28" in finding.message for finding in daily.findings)


def test_real_split_detected_without_adjusted_close(shared):
    bars = read(pd.read_csv(shared / "exports" / "eodhd_AAPL.US.csv").drop(columns="Adjusted_close"))["prices"]
    np.testing.assert_array_equal(bars.factor, np.where(bars.times < "2020-08-31", 1, 4))


def test_calendars(daily):
    expected = {"AAPL": "XNYS", "BTC-USD": "24/7", "EURUSD": "weekdays", "BSESN": "XBOM", "SHEL.L": "XLON"}
    assert {symbol: daily[symbol].calendar.name for symbol in expected} == expected


@pytest.mark.parametrize("directory", ["hourly", "tutorials", "tutorials/crypto_minute"])
def test_clean_files_have_no_adjustment_findings(shared, directory):
    prices = read(shared / "data" / directory)
    assert len(prices) == len(list((shared / "data" / directory).glob("*.csv*")))
    assert not {"split", "level_break", "range_leak"} & {finding.code for finding in prices.findings}


def test_headerless_columns_inferred(shared):
    path = shared / "data" / "tutorials" / "crypto_minute" / "BTC-USD.csv.gz"
    bars = read(path)["BTC-USD"]
    expected = pd.read_csv(path, header=None).iloc[:, 1:]
    np.testing.assert_allclose(np.c_[bars.low, bars.high, bars.open, bars.close, bars.volume], expected)
