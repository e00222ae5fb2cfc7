"""Microstructure features in units of volatility: the inputs that predict direction.

They are grouped in named blocks. A fit stores the block names that it was trained on, so add a new block rather than
change an existing one.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from candlecast.arrays import Floats, Ints
from candlecast.data.prices import Bars
from candlecast.features.caching import cache_per_symbol
from candlecast.features.inputs import select_inputs
from candlecast.features.market import align_as_of, find_as_of_rows
from candlecast.features.returns import (
    compute_adjusted_prices,
    compute_clipped_returns,
    compute_volume_surge,
    get_typical_moves,
)
from candlecast.features.smoothing import compute_ewma, fill_non_finite, shift_rows

_VWAP_HALFLIVES = (0.7, 2, 6, 20)  # bars
_SPANS = (2, 3, 5, 10, 15, 30, 60, 120, 240)  # bars
_MAX_LEADER_COUNT = 20
BLOCKS = ("latest", "vwap_deviation", "last_side", "signs", "volume_interaction", "lags", "small_runs", "large_runs")


def compute_bar_features(bars: Bars) -> Floats:
    """Return each bar's scaled return, close location in its range and relative volume, as float32 (bar, 3)."""
    returns = compute_clipped_returns(bars)
    columns = [returns / get_typical_moves(bars) / 1.5, _compute_close_location(bars), compute_volume_surge(bars)]
    return np.clip(fill_non_finite(np.stack(columns, axis=1)), -4, 4).astype(np.float32)


def compute_signal_inputs(
    bars: Bars, others: Sequence[Bars], window: int, rows: Ints, names: Sequence[str] = BLOCKS
) -> Floats:
    """Return the blocks `names` for `bars`, their mean over `others`, and each other symbol's last return.

    The shape is (row, input). The individual returns are included only for 2 to `_MAX_LEADER_COUNT` others.
    """
    features = _stack_blocks(bars, window, names).take(rows, axis=1).T
    if not others:
        return features
    mean, returns = np.zeros_like(features), []
    for other in others:
        other_features = fill_non_finite(
            align_as_of(_stack_blocks(other, window, names).T, find_as_of_rows(bars, other), hold=False)[rows]
        )
        mean += other_features / len(others)
        returns.append(other_features[:, :1].copy())
    return np.concatenate([features, mean, *(returns if 1 < len(others) <= _MAX_LEADER_COUNT else [])], axis=1)


def _compute_close_location(bars: Bars) -> Floats:
    span = np.where((bars.high > bars.low) & ~bars.range_leaks, bars.high - bars.low, np.nan)
    return np.clip((2 * bars.close - bars.high - bars.low) / span, -1, 1)


def _stack_blocks(bars: Bars, window: int, names: Sequence[str]) -> Floats:
    """Return the blocks `names` as float32 (input, bar), within [-1, 1]. The first input is the return."""
    blocks = _get_blocks(bars)
    lagged = np.pad(latest := blocks["latest"], ((0, 0), (window, 0)))
    lags = np.vstack([latest[:0], *(lagged[:, window - lag : -lag] for lag in range(1, window))])
    return np.concatenate([block for _, block in select_inputs(blocks | {"lags": lags}, names)])


class _Blocks(dict[str, Floats]):
    """By name: float32 (input, bar)."""

    def truncate_to(self, bar_count: int) -> _Blocks:
        return _Blocks({name: block[:, :bar_count] for name, block in self.items()})


@cache_per_symbol
def _get_blocks(bars: Bars) -> _Blocks:
    """Return the cached blocks but `lags`, which depends on the window."""
    returns = compute_clipped_returns(bars)
    typical, close_location, close = (
        get_typical_moves(bars),
        _compute_close_location(bars),
        np.log(compute_adjusted_prices(bars)),
    )
    opening, high, low = (
        fill_non_finite(np.log(np.where(bars.range_leaks, np.nan, compute_adjusted_prices(bars, column))), close)
        for column in ("open", "high", "low")
    )
    midpoint = (high + low) / 2
    latest = _stack_tanh(returns / typical / 1.5, 1.5 * close_location, (close - midpoint) / typical)
    volume = np.where(bars.volume >= 0, bars.volume + 1e-9, 1.0)
    # The last price tends to revert to the recent volume-weighted average price.
    vwaps = (compute_ewma(midpoint * volume, halflife) / compute_ewma(volume, halflife) for halflife in _VWAP_HALFLIVES)
    vwap_deviations = [(close - vwap) / typical for vwap in vwaps]
    scaled_deviations = _stack_tanh(
        *(
            deviation / np.sqrt(1 + halflife)
            for deviation, halflife in zip(vwap_deviations, _VWAP_HALFLIVES, strict=True)
        )
    )
    # The side of the spread of the last trade, regardless of the move's size.
    sides = np.column_stack([np.where(returns == 0, np.nan, np.sign(returns)), close_location])
    signs = np.sign(
        fill_non_finite(np.stack([returns, shift_rows(returns), close - opening, np.trunc(close_location)]))
    )
    # A move with high volume or a wide range is more likely to continue.
    activity = _stack_tanh(
        compute_volume_surge(bars) / 1.5,
        (high - low) / typical / 2 - 1,
        2 * np.log(typical / compute_ewma(typical, 500)),
    )
    volume_interactions = (np.vstack([latest, scaled_deviations[1]])[:, None] * activity).reshape(-1, len(bars))
    # Each run has two scales, since a small run may reverse where a large one continues.
    log_price = np.nancumsum(returns)
    runs = _stack_finite(*((log_price - shift_rows(log_price, span)) / typical / span**0.5 for span in _SPANS))
    blocks = {
        "latest": latest,
        "vwap_deviation": scaled_deviations,
        "last_side": fill_non_finite(pd.DataFrame(sides).ffill().to_numpy()).T,
        "signs": signs,
        "volume_interaction": volume_interactions,
        "small_runs": np.tanh(runs * 2),
        "large_runs": np.tanh(runs / 3),
    }
    return _Blocks({name: block.astype(np.float32, copy=False) for name, block in blocks.items()})


def _stack_tanh(*columns: Floats) -> Floats:
    return np.tanh(_stack_finite(*columns))


def _stack_finite(*columns: Floats) -> Floats:
    return fill_non_finite(np.array(columns, np.float32))
