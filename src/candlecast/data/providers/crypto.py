"""Cryptocurrency exchange provider, based on ccxt."""

import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from functools import cache, partial
from typing import Any

import pandas as pd
lazy import ccxt

from candlecast import progress
from candlecast.data import limits
from candlecast.data.providers import base
from candlecast.data.timestamps import DAY, parse_interval
from candlecast.errors import ProviderError
from candlecast.extras import import_extra
from candlecast.messages import Message, Option
from candlecast.text import sanitize_text

_EARLIEST_START = pd.Timestamp(2010, 1, 1, tz="UTC")
_DEFAULT_BAR_COUNT = 20_000
_RETENTION_BARS = {"gate": 10_000, "kraken": 720}
"""The bars retained, by ccxt class, including subclasses. Gate rejects an earlier start; Kraken ignores it."""
_MIN_WINDOW = 90
"""A lower bound on the span of one response, in bars and in days: OKX may stop at 100 bars, Bitget at 90 days."""
_COUNTRY_BLOCK = re.compile(r"\b451\b|restricted location|from your country")
_MILLISECOND = 10**6
_PROGRESS_STEPS = 100
_Rows = list[list[float]]


@cache
def _get_client(name: str) -> Any:
    """Return one client per exchange, so that markets load once and the rate limiter covers all symbols."""
    ccxt = import_extra("ccxt", "crypto", f"Reading from {name}:, if that is a crypto exchange,")
    if name not in ccxt.exchanges:
        suggestions = get_close_matches(name, ["yahoo", "eodhd", "sample", *ccxt.exchanges], n=1)
        raise ProviderError(
            f"Unknown provider {name!r}.{f' Did you mean {suggestions[0]}?' if suggestions else ''} "
            "Use yahoo, eodhd or a ccxt exchange such as binance, kraken or coinbase."
        )
    return getattr(ccxt, name)({"requests_trust_env": True})


class Crypto(base.Provider):
    """Bars from the ccxt exchange `name`."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self._exchange = name, _get_client(name)
        if not self._exchange.has.get("fetchOHLCV"):
            raise ProviderError(
                f"{name} does not provide OHLCV bars. Use another exchange, such as kraken or coinbase."
            )
        timeframes = (size for size in self._exchange.timeframes or ("1m",) if re.fullmatch(r"\d+[smhdwM]", size))
        self.intervals = {size.replace("M", "mo"): size for size in timeframes}

    def default_start(self, interval: str, end: pd.Timestamp) -> pd.Timestamp:
        size = parse_interval(interval)
        return (
            _EARLIEST_START
            if size >= DAY
            else max(_EARLIEST_START, end - pd.Timedelta(size * min(_DEFAULT_BAR_COUNT, 7300 * DAY // size)))
        )

    def bars(self, symbol: str, interval: str, start: pd.Timestamp, end: pd.Timestamp) -> pd.DataFrame:
        requested_start, last = max(start, _EARLIEST_START).value // _MILLISECOND, end.value // _MILLISECOND
        size = parse_interval(interval) // _MILLISECOND
        retention = next(
            (count for name, count in _RETENTION_BARS.items() if isinstance(self._exchange, getattr(ccxt, name))), None
        )
        # A margin of 0.1% keeps the request within the retention limit despite latency.
        first = (
            max(requested_start, base.get_current_time().value // _MILLISECOND - (retention - retention // 1000) * size)
            if retention
            else requested_start
        )
        if (last - first) // size > limits.MAX_ROWS:
            raise ProviderError(
                t"The range exceeds {limits.MAX_ROWS:,} bars. "
                t"Use a later {Option('start')} or a longer {Option('interval')}."
            )
        market = self._resolve_market(symbol)
        rows = self._fetch_rows(market, interval, first, last)
        if first > requested_start and (not rows or rows[0][0] < first + _MIN_WINDOW * size):
            note = Message(
                t"{self.name} serves only its last {retention:,} {interval} bars. "
                t"For a longer history, use another exchange or a longer {Option('interval')}."
            )
            self.notes.append(note)
        bars = pd.DataFrame([row[:6] for row in rows], columns=["time", "open", "high", "low", "close", "volume"])
        times = pd.DatetimeIndex(pd.to_datetime(bars.pop("time"), unit="ms", utc=True))
        bars.attrs["currency"] = self._exchange.market(market)["quote"]
        return bars.set_axis(times)[base.have_ended(times, interval).to_numpy()]

    def _fetch_rows(self, market: str, interval: str, start: int, end: int) -> _Rows:
        """Fetch all OHLCV rows from `start` to `end`, in Unix milliseconds."""
        size, day = parse_interval(interval) // _MILLISECOND, DAY // _MILLISECOND
        if size < day and end - start > _DEFAULT_BAR_COUNT * size and "1d" in self.intervals:
            # Daily bars locate the listing date in far fewer requests.
            days = next(self._iter_pages(market, "1d", start, end), None)
            start = max(start, int(days[0][0]) - day) if days else start
        rows: _Rows = []
        completed_steps = 0
        with progress.open_bar("Downloading", _PROGRESS_STEPS) as advance:
            for page in self._iter_pages(market, interval, start, end):
                rows += page
                for _ in range(
                    completed_steps,
                    completed_steps := _PROGRESS_STEPS * (int(page[-1][0]) - start) // max(end - start, 1),
                ):
                    advance()
        return rows

    def _iter_pages(self, market: str, interval: str, since: int, end: int) -> Iterator[_Rows]:
        """Yield the non-empty pages from `since` to `end`, in Unix milliseconds.

        A short or empty page does not terminate the iteration. Exchanges truncate pages silently, and many respond with
        a fixed window, which is empty before the listing and during a suspension. No window is skipped.
        """
        features = ((self._exchange.features or {}).get("spot") or {}).get("fetchOHLCV") or {}
        limit, size = min(features.get("limit") or 500, 1000), parse_interval(interval) // _MILLISECOND
        window = min(limit, _MIN_WINDOW) * min(size, DAY // _MILLISECOND)
        while since <= end:
            response = self._call_with_retry(
                partial(self._exchange.fetch_ohlcv, market, self.intervals[interval], since, limit)
            )
            rows = sorted((row for row in response if row[0] >= since), key=lambda row: row[0])
            if page := [row for row in rows if row[0] <= end]:
                yield page
            if rows and rows[-1][0] + size > end:
                return
            since = int(rows[-1][0]) + 1 if rows else since + window

    def _resolve_market(self, symbol: str) -> str:
        """Match `symbol` to a market, ignoring separators: BTC-USDT and BTCUSDT resolve to BTC/USDT."""
        markets = list(self._call_with_retry(self._exchange.load_markets))
        markets_by_key = {re.sub("[-/_]", "", market.upper()): market for market in markets}
        if matched_market := symbol if symbol in markets else markets_by_key.get(re.sub("[-/_]", "", symbol)):
            return matched_market
        raise self.unknown(symbol, " or ".join(get_close_matches(symbol, markets, n=3, cutoff=0)) or "BTC/USDT")

    def _call_with_retry(self, request: Callable[[], Any]) -> Any:
        return base.retrying(partial(self._call_once, request))

    def _call_once(self, request: Callable[[], Any]) -> Any:
        try:
            return request()
        except ccxt.BaseError as error:
            reason = sanitize_text(str(error))
            is_throttled = isinstance(error, ccxt.DDoSProtection | ccxt.RateLimitExceeded)
            # Bybit answers both a rate limit and a country block with 403, so only the body distinguishes them.
            if _COUNTRY_BLOCK.search(reason) or (not is_throttled and re.search(r"\b403\b", reason)):
                raise ProviderError(
                    f"{self.name} does not serve your country or network. Use another exchange."
                ) from None
            if is_throttled:
                retry_after = str((self._exchange.last_response_headers or {}).get("Retry-After", ""))
                raise self.rate_limited(float(retry_after) if retry_after.isdecimal() else 0) from None
            if isinstance(error, ccxt.ExchangeNotAvailable | ccxt.BadResponse):
                raise self.unavailable() from None
            if isinstance(error, ccxt.NetworkError):
                raise self.unreachable() from None
            raise ProviderError(
                t"{self.name} rejected the request: {reason[:200]}. Try a later {Option('start')}."
            ) from None
