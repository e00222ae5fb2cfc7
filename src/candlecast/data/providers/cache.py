"""A disk cache of fetched bars, so that subsequent runs request only missing ranges."""

import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from platformdirs import user_cache_path

from candlecast.atomic import replace_file
from candlecast.errors import SettingsError

FetchFunction = Callable[[pd.Timestamp, pd.Timestamp], pd.DataFrame]

_FORMAT_VERSION = 3  # Earlier versions lack the currency.
_OVERLAP_BARS = 5
_ZONE_MARGIN = pd.Timedelta(days=1)  # Bounds the offset between a naive date and UTC.
_RELATIVE_TOLERANCE = 1e-5  # Yahoo's adjusted closes vary in the seventh digit; a small dividend changes the fifth.


def get_cache_path(provider: str, symbol: str, interval: str) -> Path:
    """Return the cache file path. `symbol` is hashed, because it can contain any character."""
    directory = Path(os.environ.get("CANDLECAST_CACHE") or user_cache_path("candlecast"))
    return directory / "prices" / f"{provider}-{interval}-{hashlib.sha256(symbol.encode()).hexdigest()[:20]}.parquet"


def fetch_with_cache(
    path: Path, fetch: FetchFunction, start: pd.Timestamp, end: pd.Timestamp, is_complete: Callable[[], bool]
) -> pd.DataFrame:
    """Return bars that cover at least `start` to `end`, all on the same adjustment basis.

    Args:
        path: The cache file.
        fetch: Downloads the bars between two UTC timestamps.
        start: The start of the range, in UTC.
        end: The end of the range, in UTC.
        is_complete: Called after fetching. The cache is updated only if it returns True.
    """
    bars, cached_bars = None, _load_bars(path)
    if cached_bars is not None:
        cached_start = pd.Timestamp(cached_bars.attrs["from"])
        if cached_start <= start and end <= _get_utc_time(cached_bars, -1):
            return cached_bars
        if (bars := _extend_cached_bars(cached_bars, cached_start, fetch, start, end)) is not None:
            start = min(start, cached_start)
    if bars is None:
        bars = fetch(start, end)
    if len(bars) and is_complete():
        _store_bars(path, bars, start)
    return bars


def _extend_cached_bars(
    cached_bars: pd.DataFrame, cached_start: pd.Timestamp, fetch: FetchFunction, start: pd.Timestamp, end: pd.Timestamp
) -> pd.DataFrame | None:
    """Extend the cache with overlapping requests. Return None if the ranges are disjoint or the basis changed."""
    if start > _get_utc_time(cached_bars, -1) or end < cached_start:
        return None
    if end > _get_utc_time(cached_bars, -1):
        newer = fetch(_get_utc_time(cached_bars, -min(_OVERLAP_BARS, len(cached_bars))), end)
        if not _has_same_basis(cached_bars, newer):
            return None
        cached_bars = _concatenate_bars(cached_bars, newer)
    if start < cached_start:
        older = fetch(start, _get_utc_time(cached_bars, min(_OVERLAP_BARS, len(cached_bars) - 1)) + _ZONE_MARGIN)
        if not _has_same_basis(cached_bars, older):
            return None
        cached_bars = _concatenate_bars(older, cached_bars)
    return cached_bars


def _concatenate_bars(older: pd.DataFrame, newer: pd.DataFrame) -> pd.DataFrame:
    """Take the first common bar from `older`, because the first bar of a response omits that day's split."""
    boundary = older.index.intersection(newer.index)[0]
    joined: pd.DataFrame = pd.concat([older[older.index <= boundary], newer[newer.index > boundary]])
    joined.attrs = older.attrs | newer.attrs
    return joined


def _has_same_basis(cached_bars: pd.DataFrame, fetched: pd.DataFrame) -> bool:
    """Compare the oldest common bar only, because the newest may have been revised."""
    if not len(fetched) or list(cached_bars.columns) != list(fetched.columns):
        return False
    overlap = cached_bars.index.intersection(fetched.index)[:1]
    closes = [name for name in ("close", "adj_close") if name in cached_bars]
    old, new = cached_bars.loc[overlap, closes], fetched.loc[overlap, closes]
    return bool(len(overlap) and np.allclose(old, new, rtol=_RELATIVE_TOLERANCE, atol=0, equal_nan=True))


def _get_utc_time(bars: pd.DataFrame, row: int) -> pd.Timestamp:
    time = pd.Timestamp(bars.index[row])
    timestamp: pd.Timestamp = time.tz_convert("UTC") if time.tz else time.tz_localize("UTC")
    return timestamp


def _load_bars(path: Path) -> pd.DataFrame | None:
    try:
        bars = pd.read_parquet(path)
    except OSError, ValueError, pa.ArrowException:  # Missing or corrupt: treat as a cache miss.
        return None
    return bars if len(bars) and bars.attrs.get("format") == _FORMAT_VERSION else None


def _store_bars(path: Path, bars: pd.DataFrame, start: pd.Timestamp) -> None:
    bars.attrs |= {"format": _FORMAT_VERSION, "from": start.isoformat()}
    try:
        with replace_file(path) as temporary_path:
            bars.to_parquet(temporary_path)
    except SettingsError:
        message = "Cannot write the price cache in %s. Set CANDLECAST_CACHE to a writable directory."
        logging.getLogger("candlecast").warning(message, path.parent)
