"""Conversion of a live feed's messages to tables that the price reader accepts."""

import re
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from candlecast.data.quotes import Quotes
from candlecast.text import format_timestamp

_OHLCV_COLUMNS = ["timestamp", "open", "high", "low", "close", "volume"]  # The order of ccxt and Binance.
_COMPLETE = "complete"
# The flags of OANDA, Bybit and OKX, Binance's stream, and common variants.
_COMPLETE_PATTERN = re.compile(r"(is[_ ]?)?(completed?|confirm(ed)?|closed|final|finished)|x", re.IGNORECASE)
_FLAG_VALUES = {"true": 1.0, "1": 1.0, "1.0": 1.0, "false": 0.0, "0": 0.0, "0.0": 0.0}


def convert_feed_message(source: Any) -> Any:
    """Convert bars given as a row, a dict, an OHLCV list, or a list or dict by symbol of those, to DataFrames.

    A flag that marks finished bars becomes a numeric column, for `drop_unfinished_bars`. Other sources are unchanged.
    """
    if isinstance(source, pd.Series) and all(isinstance(name, str) and not name[:1].isdigit() for name in source.index):
        source = pd.DataFrame([source.to_dict()], index=[source.name] if isinstance(source.name, date) else None)
    elif isinstance(source, dict) and not _is_bar(source):
        return {symbol: convert_feed_message(part) for symbol, part in source.items()}
    elif _is_bar(source):
        return convert_feed_message([source])
    elif isinstance(source, list | tuple | np.ndarray) and len(source) and all(map(_is_bar, source)):
        source = pd.DataFrame(map(_to_record, source))
    return _convert_completion_flag(source) if isinstance(source, pd.DataFrame) else source


def _is_bar(source: Any) -> bool:
    if isinstance(source, dict):
        return any(map(_is_number, source.values()))
    is_sequence = isinstance(source, list | tuple | np.ndarray) and len(source) >= len(_OHLCV_COLUMNS) - 1
    return is_sequence and all(map(_is_number, source[1:5]))


def _is_number(value: Any) -> bool:
    return bool(re.fullmatch(r"\d+\.\d+", value)) if isinstance(value, str) else pd.api.types.is_number(value)


def _to_record(bar: Any) -> dict[Any, Any]:
    if not isinstance(bar, dict):
        return dict(zip(_OHLCV_COLUMNS, bar, strict=False))
    record = dict(bar)
    if isinstance(record.get("mid"), dict):  # OANDA nests its prices.
        record.update(record.pop("mid"))
    return record


def _convert_completion_flag(frame: pd.DataFrame) -> pd.DataFrame:
    for name in filter(_COMPLETE_PATTERN.fullmatch, (name for name in frame.columns if isinstance(name, str))):
        flags = frame[name].astype(str).str.lower().map(_FLAG_VALUES)
        if flags.count() == frame[name].count():
            return frame.drop(columns=name).assign(**{_COMPLETE: flags})
    return frame


def drop_unfinished_bars(quotes: Quotes) -> Quotes:
    """Remove the completion flag and the rows that it marks as unfinished. The result may be empty."""
    values = dict(quotes.values)
    is_unfinished = values.pop(_COMPLETE, np.ones(len(quotes))) == 0
    if is_unfinished.any():
        time = format_timestamp(quotes.stamps.wall[is_unfinished][-1])
        quotes = quotes.add_finding("unfinished_bar", f"The bar of {time} is marked as unfinished, so it was not used.")
    return replace(quotes, values=values)[~is_unfinished]
