"""The log moves of each symbol and bar, from which a ranker's inputs are derived."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from candlecast.arrays import Flags, Floats
from candlecast.data.prices import Bars, Prices
from candlecast.features.returns import compute_clipped_returns
from candlecast.ranking.cross_section import compute_mean, standardize_values
from candlecast.ranking.panel import Panel

type NamedValues = Iterator[tuple[str, Floats]]

MAX_INPUT = 4  # standard deviations


@dataclass(frozen=True, eq=False)
class Moves:
    """Each array is float32 (symbol, bar). It is NaN without a trade, or if the source lacks the field."""

    is_member: Flags
    close: Floats
    """The log of the adjusted close, relative to the first."""
    high: Floats
    """On the scale of `close`, which replaces a missing high. Likewise `low`."""
    low: Floats
    volume: Floats
    """The log of the adjusted volume."""
    shapes: dict[str, Floats]
    """The bar's `return`, `gap`, `body`, `upper_wick`, `lower_wick` and `range`."""
    location: Floats
    """The close's position in the bar's range, from -1 to 1. Without a range, it is the return's sign."""
    excess_returns: Floats
    """The returns minus the members' mean return."""

    @classmethod
    @np.errstate(invalid="ignore")
    def from_prices(cls, prices: Prices, panel: Panel) -> Self:
        def align_values(compute_values: Callable[[Bars], Floats]) -> Floats:
            return np.where(panel.is_traded, panel.align_values(prices, compute_values), np.nan).astype(np.float32)

        close = align_values(lambda bars: np.nancumsum(np.where(bars.breaks, 0, compute_clipped_returns(bars))))
        open_, high, low = (align_values(partial(_compute_log_ratio, column=name)) for name in ("open", "high", "low"))
        volume = align_values(lambda bars: np.log(np.where(bars.volume > 0, bars.volume / bars.factor, np.nan)))
        returns = close - lag_values(close)
        shapes = {
            "return": returns,
            "gap": returns + open_,
            "body": -open_,
            "upper_wick": high - np.maximum(open_, 0),
            "lower_wick": np.minimum(open_, 0) - low,
            "range": high - low,
        }
        location = np.where(high > low, -(high + low) / (high - low), np.sign(returns))
        excess_returns = returns - compute_mean(returns, panel.is_member)
        extremes = close + np.fmax(high, 0), close + np.fmin(low, 0)
        return cls(panel.is_member, close, *extremes, volume, shapes, location, excess_returns)

    def standardize_values(self, values: Floats) -> Floats:
        """Return z-scores across the members, clipped to `MAX_INPUT`."""
        return standardize_values(values, self.is_member).clip(-MAX_INPUT, MAX_INPUT)


def _compute_log_ratio(bars: Bars, column: str) -> Floats:
    ratio: Floats = np.where(bars.range_leaks, np.nan, np.log(getattr(bars, column) / bars.close))
    return ratio


def lag_values(values: Floats, lag: int = 1) -> Floats:
    """Return the last value that is at least `lag` bars before each bar."""
    return np.ascontiguousarray(pd.DataFrame(values.T).ffill().shift(lag).to_numpy().T)


class MovingMean:
    """The means of (symbol, bar) `values` over trailing windows. They skip NaN, and are NaN if all values are."""

    def __init__(self, values: Floats) -> None:
        is_finite = np.isfinite(values)
        self._totals = np.where(is_finite, values, 0).cumsum(axis=1, dtype=np.float64)
        self._counts = is_finite.cumsum(axis=1, dtype=np.int32)

    @np.errstate(invalid="ignore")
    def __call__(self, window: int) -> Floats:
        totals, counts = self._totals.copy(), self._counts.copy()
        totals[:, window:] -= self._totals[:, :-window]
        counts[:, window:] -= self._counts[:, :-window]
        means: Floats = np.divide(totals, counts, out=totals).astype(np.float32)
        return means
