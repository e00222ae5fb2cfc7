"""Tests of the real client libraries against a mock server."""

# ruff: noqa: F811

import logging
import socket
import sys
import traceback

import numpy as np
import pandas as pd
import pytest

from candlecast.data import read
from candlecast.data.providers import eodhd, fetch_quotes
from candlecast.errors import MissingExtraError, ProviderError
from candlecast.specs.source import SourceSpec
from tests.data.providers.mock_server import (
    ISIN,
    LOOPBACK,
    TOKEN,
    aggregate_bars,
    make_bars,
    make_chart_error,
    register_market,
    server,  # noqa: F401
)

pytestmark = pytest.mark.usefixtures("server")
SOURCES = ["yahoo:AAPL", "binance:BTC/USDT", "eodhd:AAPL.US"]
DAY = pd.Timedelta(days=1)


@pytest.fixture(params=SOURCES)
def source(request, server):
    if request.param.startswith("yahoo"):  # Yahoo labels daily bars by opening time.
        server.bars.index += pd.Timedelta("13:30:00")
    return request.param


def read_bars(source, **options):
    (bars,) = read(source, **options).values()
    return bars


def fetch_raw_quotes(source, **options):
    """Return the provider's rows before cleaning."""
    return fetch_quotes(*source.split(":"), SourceSpec(**options))


def get_expected_values(server, column="close"):
    return server.bars[column][server.bars.index < server.now.normalize()]


def test_daily_bars_exclude_incomplete_bar(source, server):
    bars = read_bars(source)
    assert (bars.symbol, bars.times[-1]) == (source.partition(":")[2], pd.Timestamp("2024-06-27"))
    for name in ("open", "high", "low", "close", "volume"):
        np.testing.assert_allclose(getattr(bars, name), get_expected_values(server, name))


def test_current_bar_included_after_close(source, server):
    server.now = pd.Timestamp("2024-06-28 21:00", tz="UTC")
    assert read_bars(source).times[-1].day == (27 if source.startswith("binance") else 28)


def test_start_and_end_are_inclusive(source):
    assert list(read_bars(source, start="2024-03-01", end="2024-03-10").times) == list(
        pd.date_range("2024-03-01", "2024-03-10")
    )


def test_cache_fetches_only_missing_ranges(source, server):
    read_bars(source, start="2024-01-01")
    server.response_sizes.clear()
    read_bars(source, start="2024-02-01", end="2024-03-01")
    assert not server.response_sizes
    server.now += 3 * DAY
    bars = read_bars(source, start="2023-12-25")
    np.testing.assert_allclose(bars.close, get_expected_values(server)["2023-12-25":])
    assert server.response_sizes[0] < 12
    assert source.startswith("binance") or sum(server.response_sizes) < 30


@pytest.mark.parametrize("columns", [["adj_close"], ["open", "high", "low", "close", "adj_close"]])
def test_cache_invalidated_by_new_adjustment(source, server, columns):
    read_bars(source)
    server.now += 3 * DAY
    server.bars.loc[:"2024-06-28", columns] *= 0.9999
    bars = read_bars(source)
    np.testing.assert_allclose(bars.close, get_expected_values(server))
    if bars.adj_close is not None:
        np.testing.assert_allclose(bars.adj_close, get_expected_values(server, "adj_close"))


def test_corrupt_or_unwritable_cache_refetches(server, tmp_path, monkeypatch):
    read_bars("eodhd:AAPL.US")
    for path in (tmp_path / "cache").rglob("*.parquet"):
        path.write_bytes(path.read_bytes()[:100])
    assert len(read_bars("eodhd:AAPL.US")) == len(get_expected_values(server))
    monkeypatch.setenv("CANDLECAST_CACHE", str(path))
    assert len(read_bars("eodhd:AAPL.US")) == len(get_expected_values(server))


@pytest.mark.parametrize(("name", "days"), [("yahoo:AAPL", 25), ("binance:btc-usdt", 25), ("eodhd:AAPL.US", 300)])
def test_intraday_pagination(name, days, server):
    server.now += pd.Timedelta(seconds=30)
    server.bars, server.page_size = (
        make_bars(pd.date_range(end="2024-06-28 15:10", periods=days * 24, freq="h", tz="UTC")),
        250,
    )
    bars = read_bars(name, interval="1m", start=server.bars.index[0].date() - DAY)
    assert len(server.response_sizes) > 2
    assert list(bars.times) == list(server.bars.index[:-1])
    np.testing.assert_allclose(bars.close, server.bars["close"][:-1])


def test_pagination_continues_after_empty_window(server):
    server.bars = make_bars(pd.date_range(end="2024-06-28", periods=900, tz="UTC"))
    server.bars, server.page_size, server.fixed_window = server.bars.drop(server.bars.index[300:450]), 100, True
    np.testing.assert_allclose(read_bars("binance:BTC/USDT").close, get_expected_values(server))


@pytest.mark.parametrize("suspended", [slice(100, 1300), slice(700, 1900), slice(5, 1990)])
def test_bars_before_suspension_retained(server, suspended):
    server.bars = make_bars(pd.date_range(end="2024-06-28", periods=2000, tz="UTC"))
    server.bars = server.bars.drop(server.bars.index[suspended])
    np.testing.assert_allclose(
        fetch_raw_quotes(register_market("coinbase")).values["close"], get_expected_values(server)
    )


def test_early_start_bounds_request_count(server):
    server.bars = make_bars(pd.date_range(end="2024-06-28 15:09", periods=500, freq="min", tz="UTC"))
    np.testing.assert_allclose(
        read_bars(register_market("coinbase"), interval="1m", start="2020-01-01").close, server.bars.close
    )
    assert len(server.response_sizes) < 60


def get_limit_messages(prices):
    return " ".join(finding.message for finding in prices.findings if finding.code == "limited_history")


@pytest.mark.parametrize(("name", "retention"), [("gate", 10_000), ("gateeu", 10_000), ("kraken", 720)])
def test_retention_limit_reported_on_every_run(server, name, retention):
    server.bars = make_bars(pd.date_range(end="2024-06-28 14:00", periods=retention + 500, freq="h", tz="UTC"))
    for _ in range(2):
        prices = read(register_market(name), interval="1h")
        (bars,) = prices.values()
        assert 0.998 * retention <= len(bars) <= retention
        np.testing.assert_allclose(bars.close, server.bars.close[-len(bars) :])
        assert f"last {retention:,} 1h bars" in get_limit_messages(prices)
    with pytest.raises(ProviderError, match=f"last {retention:,}"):
        read(register_market(name), interval="1h", start="2020-01-01", end="2020-02-01")


def test_recent_listing_has_no_limit_finding():
    assert not get_limit_messages(read(register_market("kraken")))


def test_plan_limited_history_not_cached(server):
    full_bars, server.bars, server.warning = server.bars, server.bars[200:], "Data is limited by one year"
    read_bars("eodhd:AAPL.US")
    server.bars, server.warning = full_bars, None
    assert len(read_bars("eodhd:AAPL.US")) == len(get_expected_values(server))


def test_outdated_cache_format_ignored(server, tmp_path):
    read_bars("binance:BTC/USDT")
    (path,) = (tmp_path / "cache").rglob("*.parquet")
    truncated = pd.read_parquet(path)[100:]
    del truncated.attrs["format"]
    truncated.to_parquet(path)
    assert len(read_bars("binance:BTC/USDT")) == len(get_expected_values(server))


@pytest.mark.parametrize(
    "failure", [make_chart_error("Internal error"), (200, {"chart": {"result": None, "error": None}})]
)
def test_yahoo_error_leaves_no_gap(server, failure):
    server.bars = make_bars(pd.date_range(end="2024-06-28 15:00", periods=600, freq="h", tz="UTC"))
    read_bars("yahoo:AAPL", interval="1h")  # Caches the zone, so later requests are for bars only.
    server.failures = [None, *[failure] * 20]
    with pytest.raises(ProviderError, match="Try again later"):
        read("yahoo:AAPL", interval="1m")
    server.failures = [None, failure, failure]
    assert list(read_bars("yahoo:AAPL", interval="1m").times) == list(server.bars.index)


def test_yahoo_server_error_differs_from_unknown_symbol(server):
    server.failures = [make_chart_error("Internal error")] * 50
    with pytest.raises(ProviderError, match="Internal error"):
        read("yahoo:NEW")


def test_empty_page_accepted(server):
    server.bars = make_bars(pd.date_range(end="2024-06-28 15:00", periods=700, freq="h", tz="UTC"))
    server.bars = server.bars.drop(server.bars.index[100:500])
    assert len(read_bars("yahoo:AAPL", interval="1m")) == 300


@pytest.fixture
def weekdays(server):
    server.bars = make_bars(pd.bdate_range("2023-01-02", "2024-07-31", tz="UTC") + pd.Timedelta("14:30:00"))
    return server.bars


@pytest.mark.parametrize(
    ("interval", "period", "start", "last"),
    [
        ("1w", "W", "2023-03-06", "2024-06-17"),
        ("1w", "W", "2023-03-08", "2024-06-17"),
        ("1mo", "M", "2023-03-01", "2024-05-01"),
        ("3mo", "Q", "2023-01-01", "2024-01-01"),
    ],
)
def test_yahoo_periods_aggregate_daily_bars(weekdays, interval, period, start, last):
    expected = aggregate_bars(weekdays, weekdays.index.tz_localize(None).to_period(period).start_time)[start:last]
    bars = read_bars("yahoo:AAPL", interval=interval, start=start)
    assert list(bars.times) == list(expected.index)
    for name in ("open", "high", "low", "close", "volume"):
        np.testing.assert_allclose(getattr(bars, name), expected[name])


@pytest.mark.parametrize("name", ["yahoo:AAPL", "eodhd:AAPL.US"])
def test_partial_week_excluded(weekdays, name):
    for end in ("2024-03-12", "2024-06-21"):
        bars = read_bars(name, interval="1w", start="2024-01-01", end=end)
        np.testing.assert_allclose(bars.close, weekdays.close["2024-01-05"::5][: len(bars)])


@pytest.mark.parametrize("interval", ["1d", "1w"])
def test_yahoo_missing_split_adjustment_repaired(server, weekdays, interval):
    expected = fetch_raw_quotes("yahoo:AAPL", interval=interval, start="2023-02-01").values["close"]
    server.splits = {weekdays.index[300]: 4}
    weekdays.loc[: weekdays.index[299], ["open", "high", "low", "close", "adj_close"]] *= 4
    weekdays.loc[: weekdays.index[299], "volume"] //= 4
    values = fetch_raw_quotes("yahoo:AAPL", interval=interval).values
    np.testing.assert_allclose(values["close"][-len(expected) :], expected)
    assert list(values["split"][values["split"] != 1]) == [4]


def test_yahoo_missing_dividend_adjustment_repaired(server, weekdays):
    server.dividends = {weekdays.index[300]: 0.22 * weekdays.close.iloc[299]}
    weekdays.loc[weekdays.index[300] :, ["open", "high", "low", "close", "adj_close"]] *= 0.78
    values = fetch_raw_quotes("yahoo:AAPL").values
    np.testing.assert_allclose((values["adj_close"] / values["close"])[[0, 299, 300]], [0.78, 0.78, 1])


def test_repair_preserves_real_crash(server, weekdays):
    weekdays.loc[weekdays.index[300] :, ["open", "high", "low", "close", "adj_close"]] /= 2
    np.testing.assert_allclose(fetch_raw_quotes("yahoo:AAPL").values["close"], get_expected_values(server))


@pytest.mark.parametrize("row", [-20, -1])
def test_repair_without_hourly_bars(server, row):
    server.now = pd.Timestamp.now("UTC").normalize()  # Repair uses the system clock.
    server.bars = make_bars(pd.date_range(end=server.now - 2 * DAY, periods=100) + pd.Timedelta("14:30:00"))
    server.bars.loc[server.bars.index[row], "volume"], server.has_hourly_bars = 0, False
    prices = read("yahoo:AAPL")
    np.testing.assert_allclose(prices["AAPL"].close, server.bars.close)
    assert row == -1 or not get_limit_messages(prices)


@pytest.mark.parametrize("name", ["yahoo:AAPL", "eodhd:AAPL.US"])
def test_split_reported_once_on_next_bar(server, name):
    days = pd.bdate_range("2024-06-03", "2024-06-28", tz="UTC")
    server.bars = make_bars(
        pd.DatetimeIndex([day + pd.Timedelta(hours=hour) for day in days for hour in range(14, 20)])
    )
    split = pd.Timestamp("2024-06-20 14:00", tz="UTC")
    server.splits = {split: 0.1}
    for now in ("2024-06-20 21:00", "2024-06-27 17:00"):  # The second request begins within the split's day.
        server.now = pd.Timestamp(now, tz="UTC")
        quotes = fetch_raw_quotes(name, interval="1m", start="2024-06-03")
        has_split = quotes.values["split"] != 1
        assert (list(quotes.stamps.utc[has_split]), list(quotes.values["split"][has_split])) == ([split.value], [0.1])


def test_truncated_history_reported(server):
    def read_limit_messages(name, **options):
        return get_limit_messages(read(name, start="2020-01-01", **options))

    assert "no bar before 2023-06-28" in read_limit_messages("binance:BTC/USDT")
    assert "60 days" in read_limit_messages("yahoo:AAPL", interval="5m")
    server.warning = "Data is limited by one year"
    assert "limited by one year" in read_limit_messages("eodhd:AAPL.US")


def test_fetch_retries_transient_error(source, server):
    server.failures = [(503, "Will be right back")] * 2
    assert len(read_bars(source)) == len(get_expected_values(server))


@pytest.mark.parametrize(("status", "message"), [(429, "rate limit"), (500, "is down")])
def test_persistent_failure_message(source, server, status, message):
    server.failures = [(status, "Too Many Requests" if status == 429 else "Oops")] * 50
    with pytest.raises(ProviderError, match=message):
        read(source)


def test_connection_failure(source, server, monkeypatch):
    with socket.socket() as closed:
        closed.bind((LOOPBACK, 0))
        server.port = closed.getsockname()[1]
        monkeypatch.setattr(eodhd, "URL", f"http://{LOOPBACK}:{server.port}")
        with pytest.raises(ProviderError, match="Cannot reach") as error_info:
            read(source)
    assert TOKEN not in "".join(traceback.format_exception(error_info.value))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("yahoo:NOPE", {}, "does not recognize symbol 'NOPE'"),
        ("yahoo:../x?y", {}, "does not recognize symbol"),
        ("eodhd:../user?x=", {}, "does not recognize symbol"),
        ("binance:BTC/USD", {}, "does not recognize symbol 'BTC/USD'.*BTC/USDT"),
        ("yahooo:AAPL", {}, "Did you mean yahoo"),
        ("yahoo:", {}, "has no symbol"),
        ("eodhd:AAPL.US", {"interval": "7m"}, "does not support interval='7m'.*1m, 5m, 1h"),
        ("yahoo:AAPL", {"end": "2001-01-01"}, "no finished 1d bar"),
        ("binance:BTC/USDT", {"end": "2001-01-01"}, "no finished 1d bar"),
        ("eodhd:AAPL.US", {"end": "2001-01-01"}, "no finished 1d bar"),
        ("yahoo:AAPL", {"start": "2030-01-01"}, "in the future"),
    ],
)
def test_invalid_requests(name, options, message):
    with pytest.raises(ProviderError, match=message):
        read(name, **options)


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [
        ("binance:BTC/USDT", 451, "does not serve your country"),
        ("eodhd:AAPL.US", 402, "daily quota"),
        ("eodhd:AAPL.US", 403, "rejected the token"),
    ],
)
def test_client_error_not_retried(name, status, message, server):
    server.failures = [(status, "No")]
    with pytest.raises(ProviderError, match=message):
        read(name)


def test_token_absent_from_logs_errors_and_files(server, caplog, tmp_path, monkeypatch):
    caplog.set_level(logging.DEBUG)
    read("eodhd:AAPL.US")
    server.failures = [(400, f"Bad request: api_token={TOKEN}")]
    with pytest.raises(ProviderError, match="Bad request") as error_info:
        read("eodhd:AAPL.US")
    assert "HTTP Request" in caplog.text
    assert TOKEN not in caplog.text + str(error_info.value)
    assert not any(TOKEN.encode() in path.read_bytes() for path in tmp_path.rglob("*.parquet"))
    monkeypatch.delenv("EODHD_API_TOKEN")
    with pytest.raises(ProviderError, match="EODHD_API_TOKEN"):
        read("eodhd:AAPL.US")


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    list(zip(SOURCES, ["yfinance", "ccxt", "httpx"], ["yahoo", "crypto", "eodhd"], strict=True)),
)
def test_missing_extra_message(name, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=f'"{extra}" extra'):
        read(name)


@pytest.mark.parametrize("interval", ["1d", "1w"])
@pytest.mark.parametrize("currency", ["USD", "GBp", "ZAc", "ILA"])
def test_yahoo_currency_survives_cache(server, weekdays, currency, interval):
    server.currency = currency
    fetched, cached = (read_bars("yahoo:AAPL", interval=interval, end=end) for end in (None, "2024-03-01"))
    server.now += 14 * DAY
    extended = read_bars("yahoo:AAPL", interval=interval)
    assert {bars.currency for bars in (fetched, cached, extended)} == {currency}
    assert np.isclose(server.bars["close"], fetched.close[-1]).any()


def test_crypto_currency_is_quote_asset():
    assert read_bars("binance:btc-usdt").currency == "USDT"


@pytest.mark.parametrize("currency", ["USD", "GBp"])
def test_failed_hourly_repair_keeps_final_bar_and_currency(server, weekdays, currency):
    server.now = pd.Timestamp.now("UTC").normalize() - DAY + pd.Timedelta(hours=21)  # yfinance reads the real clock.
    server.bars = make_bars(pd.date_range(end=server.now - pd.Timedelta("07:30:00"), periods=120))
    server.bars.iloc[-5, server.bars.columns.get_loc("open")] = 0
    server.currency, server.has_hourly_bars = currency, False
    prices = read("yahoo:AAPL", start=server.bars.index[0].date())
    assert (prices["AAPL"].times[-1].date(), prices["AAPL"].currency) == (server.now.date(), currency)
    assert not get_limit_messages(prices)


def test_isin_lookup(server, weekdays):
    assert read_bars(f"yahoo:{ISIN}").currency == "USD"
    with pytest.raises(ProviderError, match="does not recognize symbol 'US0000000002'"):
        read("yahoo:US0000000002")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("The Amazon CloudFront distribution is configured to block access from your country", "your country"),
        ("access too frequent", "rate limit"),
    ],
)
def test_bybit_country_block_differs_from_rate_limit(server, body, message):
    server.failures = [(403, body)] * 3
    with pytest.raises(ProviderError, match=message):
        read(register_market("bybit"))


@pytest.mark.parametrize(
    ("suffix", "update_time"),
    [("US", "20:15"), ("KO", "09:30"), ("KLSE", "12:00"), ("JSE", "18:00"), ("WAR", "18:00"), ("BUD", "18:00")],
)
def test_eodhd_bar_included_after_update_time(server, suffix, update_time):
    for minutes, last_day in ((-1, "2024-06-27"), (0, "2024-06-28")):
        server.now = pd.Timestamp(f"2024-06-28 {update_time}", tz="UTC") + pd.Timedelta(minutes=minutes)
        assert fetch_raw_quotes(f"eodhd:AAPL.{suffix}").stamps.wall[-1] == pd.Timestamp(last_day).value
