"""Other symbols as inputs: as-of joins at each bar's end, and the market factor."""

from collections.abc import Iterable, Sequence

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.data.prices import Bars
from candlecast.features.effects.seasonality import has_weekend_trading
from candlecast.features.inputs import Features

_AVERAGED_INPUTS = (
    *(f"volatility.ranges_{halflife}" for halflife in (1, 3, 8, 20, 200)),
    *(f"returns.momentum_{halflife}" for halflife in (1, 4, 15)),
    "volatility.last",
)
_MARKET_INPUTS = (*(f"market.{name}" for name in _AVERAGED_INPUTS), "market.breadth")
_MIN_SYMBOL_COUNT = 4
_MAX_STALE_BARS = 5


class Market:
    """The cross-sectional means of the members' inputs.

    Symbols that trade at weekends form a separate market. A market with fewer than `_MIN_SYMBOL_COUNT` members has
    all-zero inputs.
    """

    def __init__(self, members: Sequence[tuple[Bars, Features]]) -> None:
        members = members if len(members) >= _MIN_SYMBOL_COUNT else []
        self._members = [bars for bars, _ in members]
        clocks = {bars.ends.tobytes(): bars.ends for bars in self._members}  # Most symbols share a calendar.
        self._timestamps = np.unique(np.concatenate([[np.iinfo(np.int64).min], *clocks.values()]))
        sums = np.zeros((2, len(_MARKET_INPUTS), len(self._timestamps)))  # the last input counts the members
        for bars, features in members:
            rows = bars.ends.searchsorted(self._timestamps, side="right") - 1
            is_active = (rows >= 0) & (self._timestamps - _MAX_STALE_BARS * bars.calendar.size < bars.ends[rows])
            columns = [*(features.columns[name] for name in _AVERAGED_INPUTS), np.ones(len(bars), np.float32)]
            values, markets = np.array(columns).take(rows, axis=1), has_weekend_trading(bars)[rows]
            for market, market_sums in enumerate(sums):
                if (is_member := is_active & (markets == market)).any():
                    market_sums += values * is_member
        member_counts = sums[:, -1:]
        means = sums / (member_counts + 2) * (member_counts >= _MIN_SYMBOL_COUNT)
        self._means = np.concatenate(means, axis=1, dtype=np.float32)  # (input, market x timestamp)

    def compute_columns(self, bars: Bars) -> dict[str, Floats]:
        """Return the members' means at each bar's end, by name, as float32 (bar,). Few members shrink them to zero."""
        rows = self._timestamps.searchsorted(compute_as_of_timestamps(bars, self._members), side="right") - 1
        means = self._means.take(rows + len(self._timestamps) * has_weekend_trading(bars), axis=1)
        return dict(zip(_MARKET_INPUTS, means, strict=True))


def compute_as_of_timestamps(bars: Bars, others: Iterable[Bars]) -> Ints:
    """Return the latest timestamp, in the time zone of `others`, that is guaranteed not to follow each bar's end."""
    # Intraday files with no time zone and the same calendar are assumed to share a time zone.
    same_clock = bars.calendar.is_intraday and all(
        not other.end_known and other.calendar.name == bars.calendar.name for other in others
    )
    return bars.ends if bars.end_known or same_clock else bars.ends - bars.calendar.end_uncertainty


def find_as_of_rows(bars: Bars, other: Bars) -> Ints:
    """Return for each bar the last row of `other` that is guaranteed to have ended by its end, or -1."""
    return other.ends.searchsorted(compute_as_of_timestamps(bars, [other]), side="right") - 1


def align_as_of(values: Floats, rows: Ints, *, hold: bool) -> Floats:
    """Return `values` at `rows`, with NaN where the row is -1. Unless `hold` is set, a repeated row is also NaN."""
    valid_mask = rows >= 0 if hold else np.diff(rows, prepend=-1) > 0
    aligned = np.full((len(rows), *values.shape[1:]), np.nan, values.dtype)
    aligned[valid_mask] = values[rows[valid_mask]]
    return aligned
