"""Network price providers: `yahoo:AAPL`, `eodhd:AAPL.US`, or any ccxt exchange, as in `binance:BTC/USDT`."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from candlecast.data.providers import base
from candlecast.data.providers.base import Provider
from candlecast.data.providers.cache import fetch_with_cache, get_cache_path
from candlecast.data.providers.crypto import Crypto
from candlecast.data.providers.earnings import attach_earnings
from candlecast.data.providers.eodhd import Eodhd
from candlecast.data.providers.yahoo import Yahoo
from candlecast.data.quotes import Quotes
from candlecast.data.timestamps import DAY, Timestamps, parse_interval
from candlecast.errors import ProviderError
from candlecast.messages import Message, Option
from candlecast.specs.source import SourceSpec
from candlecast.text import format_timestamp

PROVIDERS: dict[str, Callable[[], Provider]] = {"yahoo": Yahoo, "eodhd": Eodhd}
"""Provider factories by source prefix. Any other prefix is a ccxt exchange name."""

_ZONE_MARGIN = pd.Timedelta(hours=14)  # `start` and `end` are dates in the exchange's time zone.
_INTERVAL_ALIASES = {"60m": "1h", "24h": "1d", "7d": "1w"}


def fetch_quotes(prefix: str, symbol: str, spec: SourceSpec) -> Quotes:
    """Fetch the bars of `symbol` through the disk cache, with earnings dates for daily bars.

    Args:
        prefix: A key of `PROVIDERS`, or a ccxt exchange name.
        symbol: The provider's symbol; case-insensitive.
        spec: Provides the interval and date range.

    Raises:
        ProviderError: The request is invalid, fails or returns no complete bar.
        MissingExtraError: The provider's client library is not installed.
    """
    if not symbol:
        raise ProviderError(f"Source '{prefix}:' has no symbol. Add one after the colon, as in yahoo:AAPL.")
    provider, symbol = PROVIDERS[prefix]() if prefix in PROVIDERS else Crypto(prefix), symbol.upper()
    interval = _INTERVAL_ALIASES.get(spec.interval or "", spec.interval or "1d")
    if interval not in provider.intervals:
        raise ProviderError(
            t"{provider.name} does not support {Option('interval', interval)}. "
            t"Use one of {', '.join(provider.intervals)}."
        )
    start, end = _resolve_time_range(provider, interval, spec)
    path = get_cache_path(prefix, symbol, interval)
    bars = fetch_with_cache(
        path,
        partial(_fetch_normalized_bars, provider, symbol, interval),
        start,
        end,
        is_complete=lambda: not provider.notes,
    )
    times = pd.DatetimeIndex(bars.index)
    bars = bars[times >= (start if times.tz else start.tz_localize(None))]
    if not len(bars):
        details = "".join(f" {note}" for note in provider.notes)
        raise ProviderError(
            t"{provider.name} has no finished {interval} bar of {symbol} from {spec.start or start.date()} to "
            t"{spec.end or end.date()}. Check the symbol, {Option('start')} and {Option('end')}.{details}"
        )
    values = {str(name): bars[name].to_numpy(float, copy=True) for name in bars}
    stamps = Timestamps.from_index(pd.DatetimeIndex(bars.index))
    currency = bars.attrs.get("currency")
    quotes = Quotes(symbol, f"{prefix}:{symbol}", stamps, values, size=parse_interval(interval), currency=currency)
    notes = list(dict.fromkeys(provider.notes))
    if spec.start and not notes and stamps.wall[0] > start.value + 7 * DAY + parse_interval(interval):
        first_time = format_timestamp(stamps.wall[0])
        notes.append(
            Message(t"{provider.name} gives no bar before {first_time}, though {Option('start')} is {spec.start}.")
        )
    for note in notes:
        quotes = quotes.add_finding("limited_history", note)
    if interval != "1d" or spec.without_events:
        return quotes
    return attach_earnings(quotes, provider, get_cache_path(prefix, symbol, "earnings"))


def _resolve_time_range(provider: Provider, interval: str, spec: SourceSpec) -> tuple[pd.Timestamp, pd.Timestamp]:
    end = base.get_current_time()
    if spec.end and spec.end < end.date():
        end = min(end, pd.Timestamp(spec.end, tz="UTC") + pd.Timedelta(days=1) + _ZONE_MARGIN)
    if spec.start and spec.start > end.date():
        raise ProviderError(t"{Option('start', spec.start)} is in the future. Use an earlier date.")
    if spec.start is None:
        return min(provider.default_start(interval, end), end), end
    return max(pd.Timestamp(spec.start, tz="UTC") - _ZONE_MARGIN, pd.Timestamp(1900, 1, 1, tz="UTC")), end


def _fetch_normalized_bars(
    provider: Provider, symbol: str, interval: str, start: pd.Timestamp, end: pd.Timestamp
) -> pd.DataFrame:
    bars = provider.bars(symbol, interval, start, end).astype(float).sort_index(kind="stable")
    bars = bars[~bars.index.duplicated(keep="last")]
    if "split" in bars:  # A split on a row without a close applies to the next bar.
        next_bar_ids = bars["close"].notna().shift(fill_value=False).cumsum()
        bars["split"] = bars["split"].groupby(next_bar_ids).transform("prod")
    return bars.dropna(subset="close")
