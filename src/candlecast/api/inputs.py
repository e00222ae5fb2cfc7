"""Joins other series, such as VIX, to the prices: each becomes a column of every symbol, as of each bar's end."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.data.prices import Bars, Finding, Prices
from candlecast.data.reading import VALUE_COLUMN, is_source_name, read_series
from candlecast.data.timestamps import DAY
from candlecast.errors import DataError, SettingsError
from candlecast.features.market import align_as_of, find_as_of_rows
from candlecast.messages import Option
from candlecast.specs.base import as_list
from candlecast.specs.source import SourceSpec
from candlecast.text import sanitize_text


def split_inputs(inputs: Any) -> list[Any]:
    """Return the entries of the option `inputs`: column names and sources."""
    if isinstance(inputs, str):
        return [inputs] if os.path.isfile(inputs) else as_list(inputs)  # noqa: PTH113 (a path may hold a comma)
    if isinstance(inputs, Mapping) and not isinstance(inputs, Prices):
        return [{name: source} for name, source in inputs.items()]
    return list(inputs) if isinstance(inputs, list | tuple | set) else [inputs]


def join_inputs(prices: Prices, entries: Sequence[Any], spec: SourceSpec) -> tuple[Prices, list[str]]:
    """Join each source among `entries` to `prices`. Return the result, and the name of every entry."""
    columns = {name for bars in prices.values() for name in bars.extras}
    names: list[str] = []
    for entry in entries:
        if isinstance(entry, str) and (entry.lower() in columns or not is_source_name(entry)):
            names.append(entry)
            continue
        for series in _read_input(entry, spec):
            name = series.symbol.lower().removeprefix("^")
            if name in map(str.lower, names):
                raise SettingsError(f"Two inputs are named {name}. Rename a file, or give a dict of them by name.")
            names.append(name)
            prices = _join_series(prices, name, series)
    return prices, names


def _read_input(source: Any, spec: SourceSpec) -> list[Bars]:
    try:
        return read_series(source, spec)
    except DataError as error:
        raise type(error)(t"In {Option('inputs')}: {error.message}") from error


def _join_series(prices: Prices, name: str, series: Bars) -> Prices:
    joined, findings, overlaps = [], list(prices.findings), False
    for bars in prices.values():
        rows = find_as_of_rows(bars, series)
        values = align_as_of(series.extras[VALUE_COLUMN], rows, hold=True)
        # An existing column takes precedence. In a saved model's history it is this input, without the new bars.
        column = bars.extras.get(name, np.full(len(bars), np.nan))
        if np.isnan(column[-1]):
            findings += _check_coverage(bars, name, series, rows)
        elif column[-1] != values[-1]:
            message = f"Its column {name} is the input, and not the other source of that name."
            findings.append(Finding(bars.symbol, "input_shadowed", message))
        overlaps |= name in bars.extras or bool(rows[-1] > rows[0])
        joined.append(replace(bars, extras={**bars.extras, name: _extend_column(column, values)}))
    if not overlaps:
        raise DataError(
            sanitize_text(f"The input {name} runs from {series.times[0]:%Y-%m-%d} to {series.times[-1]:%Y-%m-%d}, ")
            + "so it has no value among the dates of the prices. Give one that covers them."
        )
    return Prices(joined, findings)


def _extend_column(column: Floats, values: Floats) -> Floats:
    """Return `column` up to its last value, followed by the rest of `values`."""
    end = np.flatnonzero(~np.isnan(column)).max(initial=-1) + 1
    return np.concatenate([column[:end], values[end:]])


def _check_coverage(bars: Bars, name: str, series: Bars, rows: Ints) -> Iterator[Finding]:
    if bars.ends[-1] - series.ends[-1] > max(5 * DAY, 3 * series.calendar.size):
        message = f"The input {name} ends on {series.times[-1]:%Y-%m-%d}, so later bars see its last value. Update it."
        yield Finding(bars.symbol, "input_stale", message)
    if (missing := np.mean(rows < 0)) > 0.05:
        message = f"The input {name} begins on {series.times[0]:%Y-%m-%d}, so {missing:.0%} of the bars lack it."
        yield Finding(bars.symbol, "input_short", message, matters=bool(missing > 0.5))
    if bars.calendar.size == series.calendar.size == DAY and not (bars.end_known and series.end_known):
        message = (
            f"It is not known whether {name} is out by the close, so each bar may see only the day before's. "
            "If it is, make it a column of the prices."
        )
        yield Finding(bars.symbol, "input_lagged", message, matters=False)
