"""A panel: the bars of many symbols on one clock, with the universe's membership and the outcomes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from candlecast.arrays import Flags, Floats, Ints
from candlecast.data.prices import Bars, Prices
from candlecast.features.returns import log_returns
from candlecast.models.protocol import MIN_BAR_COUNT
from candlecast.models.tracks import compute_bar_labels
from candlecast.ranking.universe import MEMBERSHIP_COLUMN
from candlecast.trading.top_portfolio import find_suspended_bars

MIN_SYMBOL_COUNT = 10
"""The minimum number of members at a ranked bar."""
_CLOCK_LOOKBACK = 4  # periods; spans a long weekend


@dataclass(frozen=True, eq=False)
class Panel:
    """No value at a bar depends on a later bar."""

    symbols: tuple[str, ...]
    clock: Bars
    """Only its `calendar`, `times` and `ends` are meaningful."""
    rows: Ints
    """The row in each symbol's `Bars`, or -1 where it has no bar."""
    close: Floats
    """The adjusted close relative to the first, without the jumps at breaks. NaN where there is no bar."""
    break_counts: Floats
    """The cumulative number of breaks."""
    is_traded: Flags
    is_member: Flags
    """Whether the symbol is ranked: it is traded, is in the universe and has `MIN_BAR_COUNT` bars."""

    def __len__(self) -> int:
        return len(self.clock)

    def align_values(self, prices: Prices, compute_values: Callable[[Bars], ArrayLike]) -> Floats:
        """Return each symbol's per-bar `compute_values` on the clock, with NaN where it has no bar."""
        return _align_values(prices, self.rows, compute_values)

    def compute_outcomes(self, horizon: int, bar_count: int | None = None) -> Floats:
        """Return each member's return from the next close to `horizon` closes after it.

        An outcome is NaN if it has no trade at entry or no bar at exit, spans a break, or ends after `bar_count` bars.
        """
        outcomes, end = np.full(self.close.shape, np.nan), bar_count or len(self)
        count = max(end - horizon - 1, 0)
        entries, exits = np.s_[:, 1 : count + 1], np.s_[:, end - count : end]
        is_valid = self.is_member[:, :count] & self.is_traded[entries]
        is_valid &= self.break_counts[entries] == self.break_counts[exits]
        outcomes[:, :count] = np.where(is_valid, self.close[exits] / self.close[entries] - 1, np.nan)
        return outcomes


def get_cached[Value](prices: Prices, key: object, compute_value: Callable[[], Value]) -> Value:
    """Return `compute_value()`, which is cached on the first symbol's bars, so that all folds in a process share it."""
    cache, key = next(iter(prices.values())).cache, (key, *prices)
    if key not in cache:
        cache[key] = compute_value()
    value: Value = cache[key]
    return value


def get_panel(prices: Prices) -> Panel:
    """Return the cached panel of `prices`."""
    return get_cached(prices, Panel, lambda: _build_panel(prices))


def _build_panel(prices: Prices) -> Panel:
    clock, rows = _build_clock(prices)
    is_traded = _align_values(prices, rows, find_suspended_bars) == 0
    is_member = is_traded & (rows >= MIN_BAR_COUNT - 1)
    is_member &= _align_values(prices, rows, lambda bars: bars.extras.get(MEMBERSHIP_COLUMN, np.ones(len(bars)))) == 1
    return Panel(
        tuple(prices),
        clock,
        rows,
        _align_values(prices, rows, lambda bars: np.exp(np.nancumsum(np.where(bars.breaks, 0, log_returns(bars))))),
        _align_values(prices, rows, lambda bars: np.cumsum(bars.breaks)),
        is_traded,
        is_member & (is_member.sum(axis=0) >= MIN_SYMBOL_COUNT),
    )


def _build_clock(prices: Prices) -> tuple[Bars, Ints]:
    """Return the clock and `Panel.rows`. A period is skipped if most of the recently quoted symbols have no bar."""
    reference = max(prices.values(), key=len)
    zone = reference.times.tz if all(bars.times.tz for bars in prices.values()) else None
    times = [bars.times.tz_convert(zone) if zone else bars.times.tz_localize(None) for bars in prices.values()]
    bar_counts = [len(bars) for bars in prices.values()]
    labels = np.concatenate([compute_bar_labels(bars) for bars in prices.values()])
    _, first_indices, period_indices, counts = np.unique(
        labels, return_index=True, return_inverse=True, return_counts=True
    )
    rows, ends = np.full((len(prices), len(counts)), -1, np.int32), np.zeros(len(counts), np.int64)
    for index, periods in enumerate(np.split(period_indices, np.cumsum(bar_counts)[:-1])):
        rows[index, periods] = np.arange(len(periods))
    np.maximum.at(ends, period_indices, np.concatenate([bars.ends for bars in prices.values()]))
    is_retained = 2 * counts >= pd.Series(counts).rolling(_CLOCK_LOOKBACK + 1, min_periods=1).max().to_numpy()
    clock = replace(
        reference[np.zeros(is_retained.sum(), np.int64)],
        times=pd.DatetimeIndex(times[0].append(times[1:])[first_indices[is_retained]]),
        ends=np.maximum.accumulate(ends[is_retained]),
    )
    return clock, np.ascontiguousarray(rows[:, is_retained])


def _align_values(prices: Prices, rows: Ints, compute_values: Callable[[Bars], ArrayLike]) -> Floats:
    pairs = zip(prices.values(), rows, strict=True)
    return np.stack([np.append(compute_values(bars), np.nan)[symbol_rows] for bars, symbol_rows in pairs])
