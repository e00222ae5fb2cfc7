"""Serializes the price history of a saved model as JSON values and arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from datetime import timedelta, timezone
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from safetensors import numpy as safetensors

from candlecast.data.calendars.kinds import DailyCalendar, IntradayCalendar, PeriodCalendar
from candlecast.data.prices import Bars, Events, Prices
from candlecast.data.timestamps import to_datetime_index, to_nanoseconds

_CALENDARS: dict[str, Any] = {"daily": DailyCalendar, "intraday": IntradayCalendar, "period": PeriodCalendar}


def encode_history(prices: Prices) -> tuple[list[dict[str, Any]], bytes]:
    """Return JSON metadata for each symbol, and all arrays as safetensors bytes."""
    arrays = {
        f"{index}/{name}": np.ascontiguousarray(array)
        for index, bars in enumerate(prices.values())
        for name, array in _collect_arrays(bars).items()
    }
    return [_describe_bars(bars) for bars in prices.values()], safetensors.save(arrays)


def decode_history(entries: Sequence[Mapping[str, Any]], data: bytes) -> Prices:
    """Rebuild the prices from the output of `encode_history`."""
    groups: list[dict[str, dict[str, Any]]] = [{"bar": {}, "extra": {}, "days": {}, "when": {}} for _ in entries]
    for key, array in safetensors.load(data).items():
        index, group, name = key.split("/", 2)
        groups[int(index)][group][name] = array
    adapters = {kind: TypeAdapter(_CALENDARS[kind]) for kind in {entry["kind"] for entry in entries}}
    return Prices(
        _build_bars(entry, adapters[entry["kind"]].validate_python(entry["calendar"]), arrays)
        for entry, arrays in zip(entries, groups, strict=True)
    )


def _collect_arrays(bars: Bars) -> dict[str, Any]:
    columns = {field.name: getattr(bars, field.name) for field in fields(bars)} | {"times": to_nanoseconds(bars.times)}
    return {
        **{f"bar/{name}": column for name, column in columns.items() if isinstance(column, np.ndarray)},
        **{f"extra/{name}": column for name, column in bars.extras.items()},
        **{f"days/{kind}": events.days for kind, events in bars.events.items()},
        **{f"when/{kind}": events.when for kind, events in bars.events.items()},
    }


def _describe_bars(bars: Bars) -> dict[str, Any]:
    zone, offset = bars.times.tz, bars.times[-1].utcoffset()
    return {
        "symbol": bars.symbol,
        "kind": next(kind for kind, calendar in _CALENDARS.items() if isinstance(bars.calendar, calendar)),
        "calendar": asdict(bars.calendar),
        "zone": None if offset is None else getattr(zone, "key", offset.total_seconds()),  # a name, or a fixed offset
        "end_known": bool(bars.end_known),
        "currency": bars.currency,
    }


def _build_bars(entry: Mapping[str, Any], calendar: Any, arrays: Mapping[str, dict[str, Any]]) -> Bars:
    times, zone = to_datetime_index(arrays["bar"]["times"]), entry["zone"]
    if zone is not None:
        times = times.tz_localize("UTC").tz_convert(
            zone if isinstance(zone, str) else timezone(timedelta(seconds=zone))
        )
    columns: dict[str, Any] = arrays["bar"] | {"times": times}
    return Bars(
        entry["symbol"],
        calendar,
        **columns,
        extras=arrays["extra"],
        end_known=entry["end_known"],
        currency=entry.get("currency"),
        events={kind: Events(days, arrays["when"][kind]) for kind, days in arrays["days"].items()},
    )
