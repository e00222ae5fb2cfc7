"""Statistics of each example's trailing windows, like the Alpha158 factors of Qlib."""

import math

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.nn.kernels.compiler import compile_cached, compile_internal
from candlecast.ranking.moves import Moves, lag_values

_WINDOWS = (5, 10, 20, 60, 240)  # bars
_STATISTICS = (
    *("above_mean", "above_trend", "below_high", "above_low", "range_position", "close_rank", "high_age", "low_age"),
    *("slope", "trend_fit", "efficiency", "deviation"),
    *("relative_volume", "volume_deviation", "level_correlation", "change_correlation"),
)
NAMES = [f"{statistic}_{window}" for window in _WINDOWS for statistic in _STATISTICS]


def fill_statistics(moves: Moves, symbol_indices: Ints, bar_indices: Ints, out: Floats) -> None:
    """Write `NAMES` to `out`, (example, statistic). Windows skip bars without a trade, and an unknown value is NaN."""
    volume = lag_values(moves.volume, 0)  # A missing volume repeats the last one.
    changes = (np.nan_to_num(values - lag_values(values)) for values in (moves.close, volume))
    series = np.stack([moves.close, moves.high, moves.low, volume, *changes], axis=-1)
    _fill_statistics(series, symbol_indices, bar_indices, out)


@compile_cached
def _fill_statistics(series: Floats, symbol_indices: Ints, bar_indices: Ints, out: Floats) -> None:
    for example in range(len(out)):
        bars = series[symbol_indices[example], bar_indices[example] :: -1]  # indexed by age
        count = rank = path_length = 0.0
        highest, lowest, high_age, low_age, start = -math.inf, math.inf, 0, 0, 0
        trend = levels = changes = (0.0, 0.0, 0.0, 0.0, 0.0)
        for index, window in enumerate(_WINDOWS):
            for age in range(start, min(window, len(bars))):
                close, volume = bars[age, 0] - bars[0, 0], bars[age, 3] - bars[0, 3]
                if math.isnan(close):
                    continue
                if bars[age, 1] > highest:
                    highest, high_age = bars[age, 1], age
                if bars[age, 2] < lowest:
                    lowest, low_age = bars[age, 2], age
                count, rank, path_length = count + 1, rank + (close < 0) - (close > 0), path_length + abs(bars[age, 4])
                trend, levels = _add_moments(trend, close, -age), _add_moments(levels, close, volume)
                changes = _add_moments(changes, bars[age, 4], bars[age, 5])
            start, close = window, bars[0, 0]
            deviation, age_deviation, trend_correlation = _summarize_moments(trend, count)
            _, volume_deviation, level_correlation = _summarize_moments(levels, count)
            slope = trend_correlation * deviation / age_deviation
            statistics = (
                -trend[0] / count,
                (slope * trend[1] - trend[0]) / count,
                np.float64(highest - close),
                np.float64(close - lowest),
                (close - lowest) / (highest - lowest),
                rank / count,
                float(high_age),
                float(low_age),
                slope,
                trend_correlation**2,
                changes[0] / path_length,
                deviation,
                -levels[1] / count,
                volume_deviation,
                level_correlation,
                _summarize_moments(changes, count)[2],
            )
            for offset, value in enumerate(statistics):
                out[example, index * len(statistics) + offset] = value


type _Moments = tuple[float, float, float, float, float]


@compile_internal
def _add_moments(sums: _Moments, x: float, y: float) -> _Moments:
    return sums[0] + x, sums[1] + y, sums[2] + x * x, sums[3] + y * y, sums[4] + x * y


@compile_internal
def _summarize_moments(sums: _Moments, count: float) -> tuple[float, float, float]:
    """Return the standard deviations of x and y, and their correlation."""
    x, y = sums[0] / count, sums[1] / count
    x_deviation, y_deviation = math.sqrt(sums[2] / count - x * x), math.sqrt(sums[3] / count - y * y)
    return x_deviation, y_deviation, (sums[4] / count - x * y) / (x_deviation * y_deviation + 1e-12)
