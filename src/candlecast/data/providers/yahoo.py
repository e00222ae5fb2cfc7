"""Yahoo Finance provider, based on yfinance."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from candlecast.data.calendars.exchanges import Exchange
from candlecast.data.events import UNKNOWN, build_events, classify_event_times
from candlecast.data.prices import Events
from candlecast.data.providers import base
from candlecast.data.quotes import BAR_FIELDS
from candlecast.data.timestamps import DAY, Timestamps, parse_interval
from candlecast.errors import ProviderError
from candlecast.extras import import_extra
from candlecast.text import sanitize_text

_RETENTION_DAYS = {"1m": 30, "2m": 60, "5m": 60, "15m": 60, "30m": 60, "90m": 60, "1h": 730}
_MINUTE_PAGE = pd.Timedelta(days=7)  # Yahoo's limit is 8 days of minute bars per request.
_QUOTE_DELAY = pd.Timedelta(minutes=20)
_AGGREGATIONS = {"open": "first", "high": "max", "low": "min", "volume": "sum", "split": "prod"}
_SETTINGS_LOCK = threading.Lock()  # yfinance's configuration is shared by all threads.
_MAX_EARNINGS_DATES = 100  # Yahoo's limit
_EXAMPLE_SYMBOLS = "AAPL, BTC-USD, ^GSPC or MC.PA"


class Yahoo(base.Provider):
    """Bars and earnings dates from Yahoo Finance."""

    name = "Yahoo Finance"
    intervals = {size: size for size in (*_RETENTION_DAYS, "1d")} | dict.fromkeys(base.PERIODS, "1d")

    def __init__(self) -> None:
        super().__init__()
        self._yfinance = import_extra("yfinance", "yahoo", "Reading from Yahoo Finance")
        import_extra("sklearn", "yahoo", "Repairing Yahoo Finance's prices")

    def default_start(self, interval: str, end: pd.Timestamp) -> pd.Timestamp:
        # A one-hour margin keeps the request within the retention limit despite latency.
        return (
            base.get_current_time() - pd.Timedelta(days=_RETENTION_DAYS.get(interval, 99 * 365)) + pd.Timedelta(hours=1)
        )

    def bars(self, symbol: str, interval: str, start: pd.Timestamp, end: pd.Timestamp) -> pd.DataFrame:
        if any(char in symbol for char in "/?#\\% ") or not symbol.strip("."):  # yfinance does not escape it.
            raise self.unknown(symbol, _EXAMPLE_SYMBOLS)
        if interval in base.PERIODS:
            return self._aggregate_daily_bars(symbol, interval, start, end)
        earliest = self.default_start(interval, end)
        if start < earliest - pd.Timedelta(days=1) and interval in _RETENTION_DAYS:
            self.notes.append(f"{self.name} keeps {interval} bars for {_RETENTION_DAYS[interval]} days only.")
        start = max(start, earliest)
        page_starts = pd.date_range(start, end, freq=_MINUTE_PAGE) if interval == "1m" else [start]
        pages = [
            base.retrying(partial(self._fetch_page, symbol, interval, first, last))
            for first, last in pairwise([*page_starts, end])
            if first < last
        ]
        nonempty_pages = [page for page in pages if page is not None]
        if not nonempty_pages:
            return pd.DataFrame({"close": []}, pd.DatetimeIndex([]))
        bars = pd.concat(nonempty_pages).rename(columns=lambda name: name.lower().replace(" ", "_"))
        splits = bars["stock_splits"].where(bars["stock_splits"] > 0)
        repeated = pd.MultiIndex.from_arrays([pd.DatetimeIndex(bars.index).date, splits]).duplicated()
        # Pages that overlap on a day both report its split.
        return bars.filter(BAR_FIELDS).assign(split=splits.mask(repeated).fillna(1.0))

    def may_report(self, symbol: str) -> bool:
        return not re.search(r"^\^|=|-(USD|USDT|EUR|GBP|BTC|ETH)$", symbol)

    def earnings(self, symbol: str) -> Events:
        try:
            with self._configure_errors(hide_exceptions=False):
                ticker = self._yfinance.Ticker(symbol)
                table = ticker.get_earnings_dates(limit=_MAX_EARNINGS_DATES)
        except self._yfinance.exceptions.YFRateLimitError:
            raise self.rate_limited() from None
        except Exception:  # The HTML scraper can raise any exception type.
            raise self.unavailable() from None
        # Times are in New York for every exchange, and times within the session are unreliable.
        times = pd.DatetimeIndex([] if table is None else table.index).dropna()
        exchange = Exchange.from_symbol(ticker.ticker if "." in ticker.ticker else f"{ticker.ticker}.US")
        days, when = classify_event_times(Timestamps.from_index(times), exchange, intraday_timing=UNKNOWN)
        return build_events(days, when if exchange else np.full(len(days), UNKNOWN))

    def _aggregate_daily_bars(self, symbol: str, interval: str, start: pd.Timestamp, end: pd.Timestamp) -> pd.DataFrame:
        """Aggregate locally: Yahoo adjusts multi-day bars incorrectly, and aligns weeks to the request's start."""
        daily_bars = self.bars(
            symbol, "1d", start, min(base.get_current_time(), end + pd.Timedelta(parse_interval(interval) + 2 * DAY))
        )
        if daily_bars.empty:
            return daily_bars
        times = pd.DatetimeIndex(daily_bars.index)
        periods = times.tz_localize(None).to_period(base.PERIODS[interval]).start_time
        bars = daily_bars.groupby(periods).agg({name: _AGGREGATIONS.get(name, "last") for name in daily_bars.columns})
        starts = pd.DatetimeIndex(bars.index).tz_localize(times.tz, ambiguous=True, nonexistent="shift_forward")
        return bars.set_axis(starts)[(starts >= start) & (starts <= end) & base.have_ended(starts, interval).to_numpy()]

    def _fetch_page(self, symbol: str, interval: str, start: pd.Timestamp, end: pd.Timestamp) -> pd.DataFrame | None:
        """Fetch one page, repaired if daily. Return None only if Yahoo confirms that the range has no bars."""
        if interval != "1d":
            return self._fetch_unrepaired(symbol, interval, start, end)
        if (page := self._fetch_repaired(symbol, start, end)) is not None:
            return page
        unrepaired = self._fetch_unrepaired(symbol, interval, start, end)  # Raises the underlying error.
        if unrepaired is None or (page := self._fetch_repaired(symbol, start, end)) is not None:
            return page
        self.notes.append(
            f"yfinance could not check {self.name}'s prices for wrong adjustments. "
            "Compare any large move with another source."
        )
        return unrepaired

    def _fetch_repaired(self, symbol: str, start: pd.Timestamp, end: pd.Timestamp) -> pd.DataFrame | None:
        """Return None on failure. Exceptions are hidden because repair requests hourly bars, which may not exist."""
        try:
            with self._configure_errors(hide_exceptions=True):
                return _fetch_complete_bars(self._yfinance.Ticker(symbol), "1d", start, end, repair=True)
        except self._yfinance.exceptions.YFRateLimitError:
            raise self.rate_limited() from None
        except Exception:  # The repair heuristics can raise any exception type on irregular data.
            return None

    def _fetch_unrepaired(
        self, symbol: str, interval: str, start: pd.Timestamp, end: pd.Timestamp
    ) -> pd.DataFrame | None:
        errors = self._yfinance.exceptions
        try:
            with self._configure_errors(hide_exceptions=False):
                ticker = self._yfinance.Ticker(symbol)  # For an ISIN, this sends a search request.
                try:
                    return _fetch_complete_bars(ticker, interval, start, end, repair=False)
                except errors.YFTzMissingError:  # Masks any error. A request without dates exposes the cause.
                    ticker.history(period="5d")
                    raise
                except errors.YFPricesMissingError as error:  # Also masks other errors.
                    if _has_no_bars(ticker, error.yahoo_reason):
                        return None
                    raise
        except errors.YFRateLimitError:
            raise self.rate_limited() from None
        except (errors.YFException, ValueError, KeyError, TypeError) as error:
            reason = sanitize_text(getattr(error, "yahoo_reason", None) or "")[:200]
            if "delisted" in reason or str(error).startswith("Invalid ISIN"):
                raise self.unknown(symbol, _EXAMPLE_SYMBOLS) from None
            server_error = base.TransientError(f"{self.name} returned an error: {reason.rstrip('.')}. Try again later.")
            raise (server_error if reason else self.unavailable()) from None
        except OSError as error:  # Both of yfinance's HTTP backends raise subclasses of it.
            raise self._create_http_error(
                symbol, getattr(getattr(error, "response", None), "status_code", None)
            ) from None

    def _create_http_error(self, symbol: str, status: int | None) -> ProviderError:
        if not status:
            return self.unreachable()
        return self.unknown(symbol, _EXAMPLE_SYMBOLS) if status == 404 else self.unavailable()

    @contextmanager
    def _configure_errors(self, hide_exceptions: bool) -> Iterator[None]:
        """Temporarily set `hide_exceptions` and disable logging. By default, yfinance only logs failures."""
        debug, logger = self._yfinance.config.debug, logging.getLogger("yfinance")
        with _SETTINGS_LOCK:
            previous_setting, level = debug.hide_exceptions, logger.level
            debug.hide_exceptions = hide_exceptions
            logger.setLevel(logging.CRITICAL)
            self._yfinance.data.YfData.cache_get.cache_clear()  # It may contain a failed response.
            try:
                yield
            finally:
                debug.hide_exceptions = previous_setting
                logger.setLevel(level)


def _fetch_complete_bars(
    ticker: Any, interval: str, start: pd.Timestamp, end: pd.Timestamp, repair: bool
) -> pd.DataFrame | None:
    page: pd.DataFrame = ticker.history(interval=interval, start=start, end=end, auto_adjust=False, repair=repair)
    if page.empty:
        return None
    # Repair's hourly requests replace the metadata, with an empty one if Yahoo has no hourly bars.
    if repair and ticker.get_history_metadata().get("currentTradingPeriod") is None:
        ticker.history(period="5d")
    metadata = ticker.get_history_metadata()
    page.attrs = {"currency": metadata.get("currency")}
    return page[_is_bar_complete(pd.DatetimeIndex(page.index), interval, metadata)]


def _has_no_bars(ticker: Any, reason: str | None) -> bool:
    """Detect an empty range: an explicit reason before the listing date, or metadata without prices on a holiday."""
    if reason:
        return reason.startswith("Data doesn't exist")
    return "exchangeTimezoneName" in ticker.get_history_metadata()


def _is_bar_complete(starts: pd.DatetimeIndex, interval: str, metadata: Any) -> pd.Series:
    """Return whether each bar's period has elapsed or its session has closed."""
    ended = base.have_ended(starts, interval)
    close = metadata.get("currentTradingPeriod", {}).get("regular", {}).get("end")
    if isinstance(close, pd.Timestamp) and close + _QUOTE_DELAY <= base.get_current_time():
        return ended | (starts < close)
    return ended
