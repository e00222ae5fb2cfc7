"""EODHD provider. The API token is a URL parameter, so URLs must not appear in logs or errors."""

import logging
import os
import re
from functools import partial
from itertools import pairwise
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from candlecast.data.calendars.exchanges import Exchange
from candlecast.data.events import AFTER, BEFORE, UNKNOWN, build_events
from candlecast.data.prices import Events
from candlecast.data.providers import base
from candlecast.data.quotes import BAR_FIELDS
from candlecast.data.timestamps import DAY, HOUR, MINUTE, to_nanoseconds
from candlecast.errors import ProviderError
from candlecast.extras import import_extra
from candlecast.text import sanitize_text

URL = "https://eodhd.com/api"
_PAGE_DAYS = {"1m": 120, "5m": 600, "1h": 7200}
_EARLIEST_INTRADAY_START = pd.Timestamp(2000, 1, 1, tz="UTC")
_TIMEOUT_SECONDS = 30
_US_UPDATE_DELAY, _UPDATE_DELAY = 15 * MINUTE, 3 * HOUR
"""The time from the close until EODHD has the final daily bar, in the US and elsewhere."""
_EARNINGS_TIMINGS = {"BeforeMarket": BEFORE, "AfterMarket": AFTER}
_STATUS_MESSAGES = {
    401: "EODHD rejected the token. Check EODHD_API_TOKEN.",
    402: "EODHD's daily quota for this token is exhausted. Try again tomorrow.",
    403: "EODHD rejected the token, or its plan does not cover this request. Check EODHD_API_TOKEN.",
}


def _redact_log_record(record: logging.LogRecord) -> bool:
    """Remove the token from the URLs that httpx logs."""
    record.msg, record.args = re.sub(r"api_token=[^&\s]*", "api_token=hidden", record.getMessage()), ()
    return True


class Eodhd(base.Provider):
    """Bars and earnings dates from the EODHD REST API."""

    name = "EODHD"
    intervals = {size: size for size in _PAGE_DAYS} | {"1d": "d", "1w": "w", "1mo": "m"}

    def __init__(self) -> None:
        super().__init__()
        self._httpx = import_extra("httpx", "eodhd", "Reading from EODHD")
        self._token = (os.environ.get("EODHD_API_TOKEN") or os.environ.get("EODHD_API_KEY") or "").strip()
        if not self._token:
            raise ProviderError("EODHD requires an API token. Set the environment variable EODHD_API_TOKEN.")
        logging.getLogger("httpx").addFilter(_redact_log_record)

    def default_start(self, interval: str, end: pd.Timestamp) -> pd.Timestamp:
        return (
            end - pd.Timedelta(days=_PAGE_DAYS[interval])
            if interval in _PAGE_DAYS
            else pd.Timestamp(1900, 1, 1, tz="UTC")
        )

    def bars(self, symbol: str, interval: str, start: pd.Timestamp, end: pd.Timestamp) -> pd.DataFrame:
        intraday = interval in _PAGE_DAYS
        if intraday:
            page_starts = pd.date_range(
                max(start, _EARLIEST_INTRADAY_START), end, freq=f"{_PAGE_DAYS[interval]}D", inclusive="left"
            )
            spans = pairwise(int(cut.timestamp()) for cut in (*page_starts, end))
            queries = [{"interval": interval, "from": first, "to": last} for first, last in spans]
        else:
            # Request complete periods; otherwise the first and last bars would be partial.
            first_period, last_period = (
                pd.Period(time.date(), base.PERIODS.get(interval, "D")) for time in (start, end)
            )
            days = {"from": str(first_period.start_time.date()), "to": str(last_period.end_time.date())}
            queries = [{"period": self.intervals[interval], **days}]
        path = f"{'intraday' if intraday else 'eod'}/{quote(symbol, safe='')}"
        rows = [row for query in queries for row in base.retrying(partial(self._fetch_rows, path, symbol, query))]
        self.notes += [f"EODHD says: {self._sanitize_text(row['warning'])}" for row in rows if row.get("warning")]
        try:
            bars = _parse_bars(rows, "timestamp" if intraday else "date").sort_index()
            if intraday and len(bars):  # Daily and longer bars have an adjusted close instead.
                bars = self._attach_splits(symbol, bars)
        except ValueError, TypeError, ZeroDivisionError:
            raise self.unavailable() from None
        times = pd.DatetimeIndex(bars.index)
        if interval == "1d" and len(bars) and (exchange := Exchange.from_symbol(symbol)):
            delay = _US_UPDATE_DELAY if exchange.code == "XNYS" else _UPDATE_DELAY
            return bars[exchange.get_closes(to_nanoseconds(times) // DAY) + delay <= base.get_current_time().value]
        return bars[base.have_ended(times, interval).to_numpy()]

    def may_report(self, symbol: str) -> bool:
        return not symbol.endswith((".CC", ".FOREX", ".INDX", ".GBOND", ".MONEY", ".EUFUND"))

    def earnings(self, symbol: str) -> Events:
        query = {
            "symbols": symbol,
            "from": "1990-01-01",
            "to": str(base.get_current_time().date() + pd.Timedelta(days=730)),
        }
        rows = base.retrying(partial(self._fetch_rows, "calendar/earnings", symbol, query, key="earnings"))
        rows = [row for row in rows if row.get("report_date")]  # `date` is the end of the quarter.
        try:
            days = to_nanoseconds(pd.to_datetime([row["report_date"] for row in rows], format="%Y-%m-%d")) // DAY
        except ValueError, TypeError:
            raise self.unavailable() from None
        return build_events(
            days, np.array([_EARNINGS_TIMINGS.get(str(row.get("before_after_market")), UNKNOWN) for row in rows], int)
        )

    def _attach_splits(self, symbol: str, bars: pd.DataFrame) -> pd.DataFrame:
        times, exchange = pd.DatetimeIndex(bars.index), Exchange.from_symbol(symbol)
        days = times.tz_convert(exchange.zone if exchange else "UTC").tz_localize(None)
        query = {"from": str(days[0].date()), "to": str(days[-1].date())}
        try:
            rows = base.retrying(partial(self._fetch_rows, f"splits/{quote(symbol, safe='')}", symbol, query))
        except base.TransientError:
            raise
        except ProviderError:  # Splits are unavailable for this plan or market.
            return bars
        splits = np.ones(len(bars))
        for row in rows:
            if "split" in row and 0 < (bar_index := int(days.searchsorted(pd.Timestamp(row.get("date", ""))))) < len(
                bars
            ):
                new_shares, old_shares = map(float, str(row["split"]).split("/"))
                splits[bar_index] *= new_shares / old_shares
        return bars.assign(split=splits)

    def _fetch_rows(self, path: str, symbol: str, query: dict[str, Any], key: str = "") -> list[dict[str, Any]]:
        """Return the rows of the JSON response, or those under `key` if it is an object."""
        response = self._send_request(path, query)
        if response is None:
            raise self.unreachable()
        if response.status_code == 404:
            raise self.unknown(symbol, "AAPL.US, BMW.XETRA or BTC-USD.CC")
        if response.status_code == 429:
            retry_after = response.headers.get("Retry-After", "")
            raise self.rate_limited(float(retry_after) if retry_after.isdecimal() else 0)
        if 400 <= response.status_code < 500:
            reason = f"EODHD rejected the request ({response.status_code}): {self._sanitize_text(response.text)}"
            raise ProviderError(_STATUS_MESSAGES.get(response.status_code, reason))
        try:
            rows = response.json() if response.is_success else None
        except ValueError:
            rows = None
        rows = rows.get(key) if isinstance(rows, dict) else rows
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise self.unavailable()
        return rows

    def _send_request(self, path: str, query: dict[str, Any]) -> Any:
        """Return None on failure: raising in the handler would chain the httpx error, which contains the URL."""
        try:
            return self._httpx.get(
                f"{URL}/{path}", params=query | {"fmt": "json", "api_token": self._token}, timeout=_TIMEOUT_SECONDS
            )
        except self._httpx.HTTPError, self._httpx.InvalidURL:
            return None

    def _sanitize_text(self, text: object) -> str:
        return sanitize_text(str(text).replace(self._token, "hidden").replace(quote(self._token), "hidden"))[:200]


def _parse_bars(rows: list[dict[str, Any]], time_column: str) -> pd.DataFrame:
    bars = pd.DataFrame(rows).rename(columns={"adjusted_close": "adj_close"})
    fields = [name for name in BAR_FIELDS if name != "adj_close" or time_column == "date"]
    bars = bars.reindex(columns=[time_column, *fields]).dropna(subset=time_column)
    times = (
        pd.to_datetime(bars[time_column], format="ISO8601")
        if time_column == "date"
        else pd.to_datetime(bars[time_column], unit="s", utc=True)
    )
    return bars[fields].astype(float).set_axis(pd.DatetimeIndex(times))
