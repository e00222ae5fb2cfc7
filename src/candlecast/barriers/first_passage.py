"""First-passage probabilities, stop losses and drawdowns, both simulated and observed.

Levels are log returns from each cutoff's close. An infinite level is never reached.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from candlecast.arrays import Flags, Floats, Ints
from candlecast.data.prices import Bars
from candlecast.features.returns import compute_outcomes
from candlecast.features.smoothing import fill_non_finite, shift_rows
from candlecast.models.distribution import compute_probability_above
from candlecast.paths.candles import PATH_COUNT, Candles, LatentPaths, compute_log_candles, iterate_path_groups

_TOLERANCE = 1e-9  # a high or low equal to a level counts as a touch
_RECENT_BAR_COUNT = 20


def detect_recent_ranges(bars: Bars) -> Flags:
    """Return for each bar whether it or a recent bar has a usable high and low."""
    counts = np.cumsum((bars.high > bars.low) & ~bars.range_leaks, dtype=float)
    return counts > fill_non_finite(shift_rows(counts, _RECENT_BAR_COUNT))


@dataclass(frozen=True, eq=False)
class Barriers:
    """Barrier statistics of one symbol's forecasts from `cutoffs`."""

    bars: Bars
    cutoffs: Ints
    quantiles: Floats
    """Log returns, shape (cutoff, step, level)."""
    seed: int

    def compute_touch_probability(self, levels: Floats) -> Floats:
        """Return the probability that a high or low has reached `levels` by each step, shape (cutoff, step)."""
        probabilities = np.empty(self.quantiles.shape[:2])
        for rows, paths in self._iterate_paths():
            for row, barrier in zip(rows, paths.compute_barriers(self.quantiles[rows], levels[rows]), strict=True):
                probabilities[row] = _compute_path_fraction(
                    paths.candles.has_reached(barrier, upwards=levels[row] >= 0)
                )
        # In the far tail, the closed-form probability of closing beyond the level is more precise than a path count.
        above = compute_probability_above(self.quantiles, levels[:, None])
        return np.maximum.accumulate(
            np.maximum(probabilities, np.where(levels[:, None] >= 0, above, 1 - above)), axis=1
        )

    def compute_observed_touches(self, levels: Floats) -> Floats:
        """Return 1 where the level has been reached, 0 where not and NaN if unobserved, shape (cutoff, step)."""
        up, down = (
            self._observed_candles.has_reached(levels - side * _TOLERANCE, upwards=side > 0) for side in (1, -1)
        )
        return self._mask_unobserved(np.where(levels >= 0, up, down))

    def compute_exit_probabilities(self, stops: Floats, takes: Floats) -> tuple[Floats, Floats]:
        """Return the probabilities that the stop, and the take, is reached first, each of shape (cutoff, step)."""
        probabilities = np.empty((2, *self.quantiles.shape[:2]))
        for row, paths, lower, upper in self._iterate_brackets(stops, takes):
            probabilities[:, row] = [
                _compute_path_fraction(side) for side in paths.candles.find_first_passage(lower, upper)
            ]
        return _order_as_stop_and_take(stops[:, None], takes[:, None], *probabilities)

    def compute_observed_exits(self, stops: Floats, takes: Floats) -> tuple[Floats, Floats]:
        """Return the observed indicators that correspond to `compute_exit_probabilities`."""
        sides = self._observed_candles.find_first_passage(
            np.minimum(stops, takes) + _TOLERANCE, np.maximum(stops, takes) - _TOLERANCE
        )
        return _order_as_stop_and_take(stops[:, None], takes[:, None], *map(self._mask_unobserved, sides))

    def compute_expected_stop_losses(self, stops: Floats, takes: Floats) -> Floats:
        """Return the mean fractional loss if stopped, shape (cutoff,).

        A gap through the stop fills at the open. Other fills are at the stop or, without highs and lows, at the close.
        """
        losses, has_range = np.abs(np.expm1(stops)), detect_recent_ranges(self.bars)[self.cutoffs]
        for row, paths, lower, upper in self._iterate_brackets(stops, takes):
            is_long = stops[row] < takes[row]
            stopped = _mark_transitions(paths.candles.find_first_passage(lower, upper)[0 if is_long else 1])
            gapped = stopped & (paths.candles.open < lower if is_long else paths.candles.open > upper)
            if has_range[row]:
                fills = paths.compute_open_returns(self.quantiles[row], gapped)
            else:
                gapped &= np.isfinite(self.bars.open[self.cutoffs[row]])
                closes = paths.compute_close_returns(self.quantiles[row])[stopped & ~gapped]
                fills = np.r_[paths.compute_open_returns(self.quantiles[row], gapped), closes]
            excess_losses = np.expm1(fills) * (-1 if is_long else 1) - losses[row]
            losses[row] += np.maximum(excess_losses, 0).sum() / max(stopped.sum(), 1)
        return losses

    def compute_observed_stop_losses(self, stops: Floats, takes: Floats) -> Floats:
        """Return the realized fractional loss, shape (cutoff,), or NaN where the trade was not stopped."""
        stopped = self.compute_observed_exits(stops, takes)[0] == 1
        steps, candles = stopped.argmax(axis=1), self._observed_candles
        opens, closes = (returns[steps, np.arange(len(stops))] for returns in (candles.open, candles.close))
        has_range = detect_recent_ranges(self.bars)[np.minimum(self.cutoffs + steps + 1, len(self.bars) - 1)]
        is_gap = np.where(stops < takes, opens <= stops + _TOLERANCE, opens >= stops - _TOLERANCE)
        fills = np.select([is_gap, has_range], [opens, stops], closes)
        return np.where(stopped.any(axis=1), np.abs(np.expm1(fills)), np.nan)

    def compute_drawdown_quantiles(self, levels: tuple[float, ...], *, short: bool) -> Floats:
        """Return quantiles of the maximum drawdown of the closes within the horizon, shape (cutoff, level)."""
        quantiles = np.empty((len(self.cutoffs), len(levels)))
        for rows, paths in self._iterate_paths():
            for row in rows:
                quantiles[row] = np.quantile(
                    _compute_max_drawdown(paths.compute_close_returns(self.quantiles[row]), short), levels
                )
        return quantiles

    def compute_observed_drawdowns(self, *, short: bool) -> Floats:
        """Return the realized maximum drawdown within the horizon, shape (cutoff,)."""
        return _compute_max_drawdown(self._outcomes.T, short)

    def _iterate_paths(self) -> Iterator[tuple[Ints, LatentPaths]]:
        return iterate_path_groups(self.bars, self.cutoffs, self.quantiles, self.seed)

    def _iterate_brackets(self, stops: Floats, takes: Floats) -> Iterator[tuple[int, LatentPaths, Floats, Floats]]:
        sides = np.minimum(stops, takes), np.maximum(stops, takes)
        for rows, paths in self._iterate_paths():
            lower, upper = (paths.compute_barriers(self.quantiles[rows], side[rows]) for side in sides)
            yield from zip(rows, [paths] * len(rows), lower, upper, strict=True)

    @cached_property
    def _outcomes(self) -> Floats:
        return compute_outcomes(self.bars, "close", self.cutoffs, self.quantiles.shape[1])

    @cached_property
    def _observed_candles(self) -> Candles:
        """Log returns from the cutoff's close, shape (step, cutoff)."""
        candles = compute_log_candles(self.bars)
        rows = np.minimum(self.cutoffs + np.arange(1, self.quantiles.shape[1] + 1)[:, None], len(self.bars) - 1)
        return Candles(*(prices[rows] - candles.close[self.cutoffs] for prices in candles))

    def _mask_unobserved(self, indicators: Flags) -> Floats:
        return np.where(np.isfinite(self._outcomes), indicators.T, np.nan)


def _compute_path_fraction(flags: Flags) -> Floats:
    fractions: Floats = flags.view(np.uint8).sum(axis=1, dtype=np.uint16) / PATH_COUNT
    return fractions


def _mark_transitions(flags: Flags) -> Flags:
    return np.diff(flags, axis=0, prepend=False)


def _order_as_stop_and_take(
    stops: Floats, takes: Floats, lower_first: Floats, upper_first: Floats
) -> tuple[Floats, Floats]:
    """Map lower and upper results to stop and take, with NaN where the close is not between the two."""
    is_long, is_short = (stops < 0) & (takes > 0), (stops > 0) & (takes < 0)
    return np.select([is_long, is_short], [lower_first, upper_first], np.nan), np.select(
        [is_long, is_short], [upper_first, lower_first], np.nan
    )


def _compute_max_drawdown(returns: Floats, short: bool) -> Floats:
    """Return the largest fractional fall from a peak along axis 0, or if `short` the largest rise from a trough."""
    gains = -returns if short else returns
    log_drawdown = (np.maximum(np.maximum.accumulate(gains), 0) - gains).max(axis=0)
    fraction: Floats = np.expm1(log_drawdown) if short else -np.expm1(-log_drawdown)
    return fraction
