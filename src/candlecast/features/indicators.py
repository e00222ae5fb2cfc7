"""Optional inputs: TA-Lib indicators and a source's extra columns."""

import numpy as np
import pandas as pd

from candlecast.arrays import Floats
from candlecast.data.prices import Bars
from candlecast.data.quotes import BAR_FIELDS
from candlecast.errors import SettingsError
from candlecast.extras import import_extra
from candlecast.features.returns import compute_adjusted_prices
from candlecast.features.smoothing import compute_z_score, fill_non_finite
from candlecast.messages import Option
from candlecast.specs.network import FeatureSpec

_ALIASES = {"BOLLINGER": "BBANDS"}


def compute_optional_inputs(bars: Bars, spec: FeatureSpec, ablated_input: str | None = None) -> Floats:
    """Return the z-scores of `spec.indicators` and `spec.inputs`, (bar, input). `ablated_input` is set to zero.

    Raises:
        SettingsError: If an indicator is invalid or `bars` lacks an input column.
    """
    series = [(name, line) for name in spec.indicators for line in _compute_indicator(bars, name)]
    series += [(name, get_input_column(bars, name)) for name in spec.inputs]
    columns = [compute_z_score(line) * (name != ablated_input) for name, line in series]
    return np.column_stack(columns) if columns else np.empty((len(bars), 0))


def get_input_column(bars: Bars, name: str) -> Floats:
    """Return the extra column `name`, forward-filled. Raise `SettingsError` if `bars` lack it."""
    if (key := name.lower()) not in bars.extras:
        if key.replace(" ", "_") in BAR_FIELDS:
            raise SettingsError(t"{name} is part of a bar, not an extra column. Remove it from {Option('inputs')}.")
        raise SettingsError(
            t"{bars.symbol} has no column of numbers headed {name!r} for {Option('inputs')}. If it holds text, encode "
            t"it as numbers, such as 0 and 1. Extra numeric columns: {', '.join(bars.extras) or 'none'}."
        )
    return pd.Series(bars.extras[key]).ffill().to_numpy()


def _compute_indicator(bars: Bars, request: str) -> list[Floats]:
    """Return the outputs of `request`: `NAME`, or `NAME:A:B` with TA-Lib's parameters in order."""
    talib = import_extra("talib", "indicators", "An indicator")
    name, *parameters = request.upper().split(":")
    name = _ALIASES.get(name, name)
    if name not in talib.get_functions():
        raise SettingsError(f"TA-Lib has no indicator {name}. Try rsi, macd, bbands or atr.")
    function = import_extra("talib.abstract", "indicators", "An indicator").Function(name)
    close = compute_adjusted_prices(bars)
    columns = {
        "close": close,
        "volume": fill_non_finite(bars.volume),
        "open": fill_non_finite(compute_adjusted_prices(bars, "open"), close),
    }
    for side in ("high", "low"):
        columns[side] = np.where(bars.range_leaks, close, fill_non_finite(compute_adjusted_prices(bars, side), close))
    try:
        arguments = zip(function.parameters.items(), parameters, strict=False)
        lines = np.atleast_2d(function(columns, **{key: type(default)(text) for (key, default), text in arguments}))
    except Exception as error:  # TA-Lib raises the base Exception.
        usage = ":".join([name.lower(), *function.parameters])
        raise SettingsError(f"Indicator {request!r} failed ({error}). Write it as {usage}.") from error
    # Bands and moving averages are informative only relative to the price.
    on_price_scale = "Output scale same as input" in (function.function_flags or [])
    return list(lines / close if on_price_scale else lines.astype(float))
