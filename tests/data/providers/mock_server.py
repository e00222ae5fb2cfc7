"""A loopback mock of Yahoo, five crypto exchanges and EODHD, and a fixture that redirects all requests to it."""

import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pandas as pd
import pytest

from candlecast.data.providers import base, crypto, eodhd
from tests.markets import market

TOKEN = "secret.t0ken"
LOOPBACK = "127.0.0.1"
ISIN = "US0378331005"


def make_bars(times):
    frame = market(len(times)).drop(columns="Date").rename(columns=str.lower).set_axis(times)
    return frame.assign(adj_close=frame["close"])


def to_seconds(time):
    return time.value // 10**9


def from_seconds(count):
    return pd.Timestamp(int(count), unit="s", tz="UTC")


def make_chart_error(description, status=500):
    return status, {"chart": {"result": None, "error": {"description": description}}}


def aggregate_bars(bars, starts):
    aggregations = {"open": "first", "high": "max", "low": "min", "volume": "sum"}
    return bars.groupby(starts).agg({name: aggregations.get(name, "last") for name in bars})


class MockProviderServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__((LOOPBACK, 0), Handler)
        self.port = self.server_address[1]
        self.now = pd.Timestamp("2024-06-28 15:10", tz="UTC")
        self.bars = make_bars(pd.date_range(end="2024-07-31", periods=400, tz="UTC"))
        self.response_sizes = []
        """The bar count of each response."""
        self.failures = []
        """Queued (status, body) responses to bar requests. None produces a normal response."""
        self.page_size = 1000
        self.fixed_window = False
        self.warning = None
        self.currency = "USD"
        self.splits, self.dividends = {}, {}
        """Keyed by timestamp."""
        self.has_hourly_bars = True
        """Whether Yahoo has hourly bars of the symbol."""
        self.earnings_times = []
        """Earnings report times, in New York time."""
        self.earnings_failure, self.earnings_request_count = None, 0

    def select_bars(self, start, end):
        times = self.bars.index
        return self.bars[(times >= start) & (times <= min(end, self.now))]

    def route_request(self, path, query):
        if path.endswith("exchangeInfo"):
            pair = {"symbol": "BTCUSDT", "baseAsset": "BTC", "quoteAsset": "USDT", "status": "TRADING", "filters": []}
            return 200, {"symbols": [pair] if path.startswith("/api") else []}
        if path.endswith("/calendar/earnings"):
            self.earnings_request_count += 1
            return self.earnings_failure or (
                self.handle_eodhd_earnings() if "api_token" in query else self.handle_yahoo_earnings()
            )
        routes = {
            "/v8/finance/chart/": self.handle_yahoo,
            "/api/v3/klines": self.handle_binance,
            "/api/v3/brokerage/market/products/": self.handle_coinbase,
            "/api/v4/spot/candlesticks": self.handle_gate,
            "/v5/market/kline": self.handle_bybit,
            "/v1/finance/search": self.handle_yahoo_search,
            "/0/public/OHLC": self.handle_kraken,
            "/eodhd/splits/": self.handle_eodhd_splits,
            "/eodhd/": self.handle_eodhd,
        }
        for prefix, route in routes.items():
            if path.startswith(prefix):
                failure = self.failures.pop(0) if self.failures else None
                return failure or route(unquote(path.rpartition("/")[2]), query)
        return 200, {"quoteResponse": {"result": []}} if path.endswith("/quote") else "crumb"

    def handle_yahoo(self, symbol, query):
        if symbol != "AAPL":
            return make_chart_error("No data found, symbol may be delisted", 404)
        start, end = (from_seconds(query.get(key, 0)) for key in ("period1", "period2"))
        if query["interval"] == "1m" and end - start > pd.Timedelta(days=8):
            return make_chart_error("Only 8 days worth of 1m data", 422)
        if "period1" in query and (
            end < self.bars.index[0] or (query["interval"] == "1h" and not self.has_hourly_bars)
        ):
            return make_chart_error(
                f"Data doesn't exist for startDate = {to_seconds(start)}, endDate = {to_seconds(end)}", 400
            )
        bars = self.select_bars(start, end)
        if query["interval"] == "1wk":  # Weeks are aligned to the request's start.
            bars = aggregate_bars(bars, start + (bars.index - start).floor("7D"))
        if "period1" in query:
            self.response_sizes.append(len(bars))
        day = int(self.now.normalize().timestamp())
        session = {"timezone": "EDT", "gmtoffset": -14400, "start": day + 48600, "end": day + 72000}
        meta = {"exchangeTimezoneName": "America/New_York", "instrumentType": "EQUITY", "currency": self.currency}
        meta |= {"priceHint": 2, "validRanges": ["1d"], "currentTradingPeriod": {"regular": session}}
        indicators = {
            "quote": [bars.to_dict("list") if len(bars) else {}],
            "adjclose": [{"adjclose": list(bars["adj_close"])}],
        }
        result = {"meta": meta, "timestamp": [int(time.timestamp()) for time in bars.index], "indicators": indicators}
        events = {
            "splits": {time: {"numerator": ratio, "denominator": 1} for time, ratio in self.splits.items()},
            "dividends": {time: {"amount": amount} for time, amount in self.dividends.items()},
        }
        for kind, events_by_time in events.items():
            for time, event in events_by_time.items():
                if start.normalize() <= time <= min(end, self.now):
                    result.setdefault("events", {}).setdefault(kind, {})[to_seconds(time)] = event | {
                        "date": to_seconds(time)
                    }
        return 200, {"chart": {"result": [result], "error": None}}

    def handle_yahoo_search(self, _, query):
        return 200, {"quotes": [{"symbol": "AAPL"}] if query["q"] == ISIN else []}

    def handle_yahoo_earnings(self):
        dates = [f"{time:%B %d, %Y at %I %p} EDT" for time in self.earnings_times[::-1]]
        table = pd.DataFrame({"Symbol": "AAPL", "Company": "Apple", "Earnings Date": dates, "EPS Estimate": "-"})
        return 200, table.to_html(index=False) if dates else "<html></html>"

    def handle_eodhd_earnings(self):
        when = {8: "BeforeMarket", 16: "AfterMarket"}
        rows = [
            {"report_date": str(time.date()), "date": "2020-03-31", "before_after_market": when.get(time.hour)}
            for time in self.earnings_times
        ]
        return 200, {"type": "Earnings", "earnings": rows}

    def handle_binance(self, _, query):
        start, size = (
            pd.Timestamp(int(query["startTime"]), unit="ms", tz="UTC"),
            self.bars.index[1] - self.bars.index[0],
        )
        bars = self.select_bars(start, start + self.page_size * size if self.fixed_window else self.now)[
            : self.page_size
        ]
        self.response_sizes.append(len(bars))
        return 200, [[time.value // 10**6, *map(str, row)] for time, *row in bars.itertuples()]

    def handle_coinbase(self, _, query):
        """Return a fixed window in descending time order."""
        bars = self.select_bars(from_seconds(query["start"]), from_seconds(query["end"]))
        if query["granularity"] == "ONE_DAY":
            bars = aggregate_bars(bars, bars.index.normalize())
        self.response_sizes.append(len(bars))
        return 200, {"candles": bars.assign(start=bars.index.map(to_seconds)).to_dict("records")[::-1]}

    def handle_gate(self, _, query):
        start = from_seconds(query["from"])
        if self.now - start > 10_000 * pd.Timedelta(query["interval"].replace("d", "D")):
            message = "Candlestick too long ago. Maximum 10000 points ago are allowed"
            return 400, {"label": "INVALID_PARAM_VALUE", "message": message}
        bars = self.select_bars(start, from_seconds(query["to"])).itertuples()
        return 200, [[to_seconds(bar.Index), 0, bar.close, bar.high, bar.low, bar.open, bar.volume] for bar in bars]

    def handle_bybit(self, *_):
        return 200, {"retCode": 0, "result": {"list": []}}

    def handle_kraken(self, _, query):
        """Return at most the last 720 bars, regardless of `since`."""
        bars = self.select_bars(from_seconds(query["since"]), self.now)[-720:].itertuples()
        rows = [[to_seconds(bar.Index), bar.open, bar.high, bar.low, bar.close, 0, bar.volume, 1] for bar in bars]
        return 200, {"error": [], "result": {query["pair"]: rows}}

    def handle_eodhd_splits(self, *_):
        return 200, [{"date": str(time.date()), "split": f"{ratio:f}/1.000000"} for time, ratio in self.splits.items()]

    def handle_eodhd(self, symbol, query):
        if query["api_token"] != TOKEN:
            return 403, "Forbidden"
        if not symbol.startswith("AAPL."):
            return 404, "Ticker Not Found."
        intraday = "interval" in query
        start, end = (
            pd.Timestamp(int(query[key]) * 10**9 if intraday else query[key], tz="UTC") for key in ("from", "to")
        )
        if intraday and query["interval"] == "1m" and end - start > pd.Timedelta(days=120):
            return 422, "Max period length is 120 days"
        bars = self.select_bars(start, end).rename(columns={"adj_close": "adjusted_close"})
        if query.get("period") == "w":
            bars = aggregate_bars(bars, bars.index.normalize() - pd.to_timedelta(bars.index.day_of_week, "D"))
        self.response_sizes.append(len(bars))
        times = (
            {"timestamp": [time.value // 10**9 for time in bars.index]}
            if intraday
            else {"date": bars.index.strftime("%Y-%m-%d")}
        )
        rows = bars.assign(**times).to_dict("records")
        return 200, [*rows[:-1], rows[-1] | {"warning": self.warning}] if self.warning else rows


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        status, body = self.server.route_request(url.path, dict(parse_qsl(url.query)))
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def _redirect_to_loopback(monkeypatch, server):
    """Rewrite the URLs of both HTTP libraries, and fail on name resolution of any other host."""
    import curl_cffi.requests
    import requests

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NO_PROXY", "*")
    for session in (requests.Session, curl_cffi.requests.Session):

        def request(self, method, url, *args, send=session.request, **options):
            local = urlsplit(url)._replace(scheme="http", netloc=f"{LOOPBACK}:{server.port}").geturl()
            return send(self, method, local, *args, **options)

        monkeypatch.setattr(session, "request", request)

    def resolve(host, *args, real=socket.getaddrinfo, **options):
        if host != LOOPBACK:
            pytest.fail(f"A request was about to leave loopback, for {host}")
        return real(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(eodhd, "URL", f"http://{LOOPBACK}:{server.port}/eodhd")


def register_market(name):
    """Register BTC/USD on exchange `name`, whose market list is not mocked, and return its source string."""
    pair = {"id": "BTC_USD", "symbol": "BTC/USD", "base": "BTC", "quote": "USD", "type": "spot", "spot": True}
    exchange = crypto._get_client(name)
    exchange.set_markets([exchange.safe_market_structure(pair)])
    return f"{name}:BTC/USD"


@pytest.fixture
def server(monkeypatch, tmp_path, tmp_path_factory):
    import yfinance

    server = MockProviderServer()
    _redirect_to_loopback(monkeypatch, server)
    monkeypatch.setenv("CANDLECAST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("EODHD_API_TOKEN", TOKEN)
    monkeypatch.delenv("EODHD_API_KEY", raising=False)
    monkeypatch.setattr(base, "get_current_time", lambda: server.now)
    monkeypatch.setattr(base, "RETRY_DELAYS", (0, 0))
    yfinance.set_tz_cache_location(str(tmp_path_factory.getbasetemp() / "yfinance"))
    yfinance.data.YfData.cache_get.cache_clear()
    crypto._get_client.cache_clear()
    monkeypatch.setattr("ccxt.Exchange.throttle", lambda *_: None)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
