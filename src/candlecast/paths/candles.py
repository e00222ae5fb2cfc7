"""Open, high and low prices of one symbol's paths, and their first passage through barriers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from candlecast.arrays import Flags, Floats, Ints
from candlecast.data.prices import Bars
from candlecast.features.returns import compute_split_adjusted_prices, estimate_typical_move, log_returns
from candlecast.features.smoothing import compute_ewma, fill_non_finite, shift_rows
from candlecast.models.distribution import compute_probability_above
from candlecast.paths import process
from candlecast.paths.marginals import compute_stratified_returns

PATH_COUNT = 4096
_HALFLIFE = 250  # bars
_MAX_STANDARDIZED_MOVE = 5  # in typical moves; excludes bad ticks, and event gaps, which the forecast supplies
_SHAPE_RESOLUTION = 0.1  # bar shapes are rounded, so that cutoffs can share paths
_MIN_EVENT_VARIANCE, _MIN_EVENT_FRACTION = 2.5, 0.1  # of the median step's variance, and of all earlier steps'
_MAX_CACHED_HORIZON = 20  # cached paths take 0.1 MB per step
_WICK_CORRELATION = -0.65  # of a Brownian bridge's maximum and its negated minimum


class Candles(NamedTuple):
    """Open, high, low and close arrays of equal shape, with steps on the first axis."""

    open: Floats
    high: Floats
    low: Floats
    close: Floats

    def has_reached(self, level: Floats, upwards: bool) -> Flags:
        """Return whether any high (if `upwards`) or low has reached `level` by each step."""
        reached: Flags = self.high >= level if upwards else self.low <= level
        for step in range(1, len(reached)):
            reached[step] |= reached[step - 1]
        return reached

    def find_first_passage(self, lower: Floats, upper: Floats) -> tuple[Flags, Flags]:
        """Return whether `lower` was reached first by each step, and whether `upper` was.

        A bar that spans both barriers first reaches the one that it opens beyond, or else the one opposite to the
        direction of its body.
        """
        down, up = self.has_reached(lower, upwards=False), self.has_reached(upper, upwards=True)
        exited = down | up
        low_first = down & (~up | (self.open <= lower) | ((self.open < upper) & (self.close > self.open)))
        low_first[1:] &= ~exited[:-1]
        lower_first = exited & low_first.any(axis=0)
        return lower_first, exited & ~lower_first


def compute_log_candles(bars: Bars) -> Candles:
    """Return split-adjusted log prices. A missing open is the previous close, and a missing range has no wicks."""
    close = np.log(compute_split_adjusted_prices(bars))
    with np.errstate(divide="ignore", invalid="ignore"):
        opening, high, low = (np.log(compute_split_adjusted_prices(bars, column)) for column in ("open", "high", "low"))
    high, low = (np.where(bars.range_leaks, np.nan, fill_non_finite(side, np.nan)) for side in (high, low))
    opening = fill_non_finite(opening, np.fmin(np.fmax(fill_non_finite(shift_rows(close), close), low), high))
    return Candles(opening, np.fmax(high, np.maximum(opening, close)), np.fmin(low, np.minimum(opening, close)), close)


def estimate_bar_shapes(bars: Bars) -> Floats:
    """Return moving estimates of each bar's shape, as (bar, 2).

    The columns are the opening gap's fraction of the variance, and the wick length relative to a Brownian motion's.
    """
    candles, returns = compute_log_candles(bars), log_returns(bars)
    gap, body = np.abs(candles.open - shift_rows(candles.close)), np.abs(candles.close - candles.open)
    sizes = np.column_stack([gap, body, candles.high - candles.low - body, np.abs(returns)])
    scaled = np.minimum(sizes / estimate_typical_move(returns)[:, None], _MAX_STANDARDIZED_MOVE)
    gap, body, wicks, move = (
        fill_non_finite(compute_ewma(np.where(bars.breaks[:, None], np.nan, scaled), _HALFLIFE)).T + 1e-9
    )
    # The expected sum of a Brownian motion's two wicks equals its expected absolute return.
    return np.column_stack([gap**2 / (gap**2 + body**2), np.minimum(wicks / move, _MAX_STANDARDIZED_MOVE)])


@dataclass(frozen=True, eq=False)
class LatentPaths:
    """Paths of the latent process, of shape (step, path). Price levels map to its scale by rank."""

    candles: Candles

    @cached_property
    def _sorted_closes(self) -> Floats:
        return np.sort(self.candles.close)

    @cached_property
    def _ranks(self) -> Ints:
        return self.candles.close.argsort().argsort()

    def compute_barriers(self, quantiles: Floats, levels: Floats) -> Floats:
        """Map `levels`, one log return per cutoff, to latent barriers of shape (cutoff, step, 1).

        `quantiles` has shape (cutoff, step, level).
        """
        is_finite = np.isfinite(levels)[:, None]
        below = np.where(
            is_finite, 1 - compute_probability_above(quantiles, fill_non_finite(levels)[:, None]), levels[:, None] > 0
        )
        ranks = np.rint(below * PATH_COUNT).astype(int)
        barriers = self._sorted_closes[np.arange(ranks.shape[1]), np.minimum(ranks, PATH_COUNT - 1)]
        barriers[ranks == 0], barriers[ranks == PATH_COUNT] = -np.inf, np.inf
        return np.expand_dims(barriers, -1)

    def compute_close_returns(self, quantiles: Floats) -> Floats:
        """Return the log returns to the closes under one cutoff's `quantiles`, of shape (step, path)."""
        return np.take_along_axis(compute_stratified_returns(quantiles, PATH_COUNT), self._ranks, axis=1)

    def compute_open_returns(self, quantiles: Floats, mask: Flags) -> Floats:
        """Return the log returns to the opens selected by `mask`, as a flat array."""
        steps = zip(
            self.candles.open, mask, self._sorted_closes, compute_stratified_returns(quantiles, PATH_COUNT), strict=True
        )
        return np.concatenate(
            [np.interp(opens[step_mask], latent, returns) for opens, step_mask, latent, returns in steps]
        )


def iterate_path_groups(bars: Bars, cutoffs: Ints, quantiles: Floats, seed: int) -> Iterator[tuple[Ints, LatentPaths]]:
    """Group `cutoffs` by bar shape and future events, and sample one set of paths per group.

    Yields:
        The group's indices into `cutoffs`, and its paths.
    """
    variances = process.compute_step_variances(quantiles)
    horizon = variances.shape[1]
    events = variances > np.maximum(_MIN_EVENT_VARIANCE, _MIN_EVENT_FRACTION * np.arange(horizon))
    variances = np.where(events, 2 ** (np.round(2 * np.log2(variances)) / 2), 1)
    keys = np.column_stack(
        [
            np.round(estimate_bar_shapes(bars[: cutoffs[-1] + 1])[cutoffs] / _SHAPE_RESOLUTION) * _SHAPE_RESOLUTION,
            variances,
        ]
    )
    unique_keys, groups = np.unique(keys, axis=0, return_inverse=True)
    sample = _sample_latent_paths if horizon <= _MAX_CACHED_HORIZON else _sample_latent_paths.__wrapped__
    for group, (gap_fraction, wick_ratio, *steps) in enumerate(unique_keys.tolist()):
        yield np.flatnonzero(groups == group), sample(gap_fraction, wick_ratio, tuple(steps), seed)


@lru_cache(maxsize=64)
def _sample_latent_paths(gap_fraction: float, wick_ratio: float, steps: tuple[float, ...], seed: int) -> LatentPaths:
    variances = np.array(steps, np.float32)[:, None]
    move, gap_noise, up, down = _sample_noise(len(variances), seed)
    gap = 1 - (1 - gap_fraction) / variances  # an event's excess variance falls in the opening gap
    returns = np.sqrt(variances) * move
    body = (1 - gap) * returns - np.sqrt(gap * (1 - gap) * variances) * gap_noise
    close = np.cumsum(returns, axis=0)
    opening = close - body
    # The extremes of a Brownian bridge (Glasserman, 2004, section 6.4), for a body of unit variance.
    unit_body = np.abs(np.sqrt(1 - gap) * move - np.sqrt(gap) * gap_noise)
    above, below = (wick_ratio / 2 * (np.sqrt(unit_body**2 + side) - unit_body) for side in (up, down))
    return LatentPaths(Candles(opening, np.maximum(opening, close) + above, np.minimum(opening, close) - below, close))


@lru_cache(maxsize=2)
def _sample_noise(horizon: int, seed: int) -> tuple[Floats, ...]:
    """Sample antithetic pairs, which reduce the variance of estimated probabilities."""
    rng = np.random.default_rng([seed, 2])
    volatility = process.sample_volatilities(rng, horizon, PATH_COUNT // 2)
    move, gap_noise, up_noise, down_noise = rng.standard_normal((4, horizon, PATH_COUNT // 2))
    down_noise = _WICK_CORRELATION * up_noise + np.sqrt(1 - _WICK_CORRELATION**2) * down_noise
    up, down = (-2 * log_ndtr(-side) * volatility**2 for side in (up_noise, down_noise))
    move, gap_noise = move * volatility, gap_noise * volatility
    pairs = (move, -move), (gap_noise, -gap_noise), (up, down), (down, up)
    return tuple(np.hstack(pair).astype(np.float32) for pair in pairs)
