"""The volatility estimate that scales inputs and outcomes.

It blends averages of absolute returns and true ranges at several half-lives, as in Corsi's HAR model (2009).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from candlecast.arrays import Flags, Floats, Ints
from candlecast.data.prices import Bars
from candlecast.data.timestamps import DAY
from candlecast.features.effects.overnight import OvernightGap, estimate_overnight_gap
from candlecast.features.effects.seasonality import Seasonality, estimate_seasonality
from candlecast.features.returns import MIN_MOVE, compute_clipped_returns, compute_true_range
from candlecast.features.smoothing import compute_ewma, fill_non_finite, shift_rows

_HALFLIVES = (1, 3, 8, 20, 60, 200, 800)  # bars
_BLEND_WEIGHTS = {3: 0.3, 20: 0.45, 200: 0.25}  # by half-life; the networks learn a correction
_REVERSION_HALFLIFE_YEARS = 0.6, 6
_MAX_RETURN, _MAX_TARGET = 12, 15  # in typical moves; limits the influence of a bad tick
_RANGE_IN_MOVES = 2  # a random walk's mean range over its mean absolute return (Feller, 1951)


class ScaleEffect(Protocol):
    """A volatility multiplier that is known in advance, from the time of day, an event or a user's input."""

    @property
    def historical_factors(self) -> Floats:
        """(bar,): the volatility factor, estimated from earlier bars."""

    def forecast_factors(self, cutoffs: Ints, horizon: int) -> Floats:
        """Return the volatility factor of each future bar, with shape (cutoff, step)."""


@dataclass(frozen=True, eq=False)
class Volatility:
    """One symbol's volatility estimates. Each array has shape (bar,), with seasonality and `effects` divided out."""

    typical: Floats
    """The next bar's expected absolute return."""
    expected: Floats
    """Each bar's own expected absolute return: `typical` lagged by one bar."""
    levels: Mapping[int, tuple[Floats, Floats]]
    """By half-life: the mean absolute return, and the mean of `sizes`."""
    returns: Floats
    standardised: Floats
    """`returns / expected`, clipped."""
    sizes: Floats
    """True ranges rescaled to absolute returns, or the absolute return where a bar has no range."""
    has_range: Flags
    medium_run: Floats
    long_run: Floats
    """The levels that `typical` reverts to: the means of `sizes` over about one year and over several years."""
    seasonality: Seasonality
    overnight: OvernightGap | None
    effects: Sequence[ScaleEffect]
    factor: Floats
    """The product of the seasonal and effect factors, by which `returns` and `sizes` were divided."""

    def truncate_to(self, bar_count: int) -> Self:
        """Return the estimates of the first `bar_count` bars.

        Effects are indexed by cutoff, so are left untruncated.
        """
        truncated: dict[str, Any] = {
            name: values[:bar_count] for name, values in vars(self).items() if isinstance(values, np.ndarray)
        }
        return replace(self, **truncated, levels={})

    def compute_scale(self, cutoffs: Ints, horizon: int) -> Floats:
        """Return the scale of the cumulative log return at each step, with shape (cutoff, step)."""
        factors = self.seasonality.forecast_factors(cutoffs, horizon)
        if self.overnight:
            factors = self.overnight.replace_opening_factors(factors, cutoffs)
        factors = math.prod((effect.forecast_factors(cutoffs, horizon) for effect in self.effects), start=factors)
        unit: Floats = self.typical[cutoffs, None] * np.sqrt(np.cumsum(np.square(factors), axis=1))
        return unit

    def scale_targets(self, returns: Floats, cutoffs: Ints) -> Floats:
        """Return `returns`, (cutoff, step), divided by their scale and clipped, as training targets."""
        return np.clip(returns / self.compute_scale(cutoffs, returns.shape[1]), -_MAX_TARGET, _MAX_TARGET)


def estimate_volatility(bars: Bars, effects: Sequence[ScaleEffect] = ()) -> Volatility:
    """Estimate the volatility of `bars` causally, net of seasonality and `effects`."""
    returns = compute_clipped_returns(bars)
    ranges = compute_true_range(bars, returns)
    # The range is a less noisy estimator than the absolute return (Parkinson, 1980). Rescale it to the same unit.
    paired = np.where(np.isfinite(ranges), np.abs(returns), np.nan)
    prior = 5 / np.maximum(np.cumsum(np.isfinite(ranges)), 1) ** 1.5
    ratio = (compute_ewma(paired, 400) / np.maximum(compute_ewma(ranges, 400), 1e-12) + prior / _RANGE_IN_MOVES) / (
        1 + prior
    )
    sizes = fill_non_finite(ranges * ratio, np.abs(returns))
    effect_factors = math.prod(effect.historical_factors for effect in effects)
    blend = (sizes + np.abs(returns)) / 2 / effect_factors
    bars_per_day = max(1, DAY / bars.calendar.size)
    recent = np.maximum(compute_ewma(blend, max(20, 3 * bars_per_day)), MIN_MOVE)
    seasonality = estimate_seasonality(bars, blend / shift_rows(recent))
    factor = seasonality.historical_factors * effect_factors
    returns, sizes = returns / factor, sizes / factor

    def estimate_level(values: Floats, halflife: float) -> Floats:
        return np.maximum(fill_non_finite(compute_ewma(values, halflife)), MIN_MOVE)

    levels = {
        halflife: (estimate_level(np.abs(returns), halflife), estimate_level(sizes, halflife))
        for halflife in _HALFLIVES
    }
    typical = np.sum([weight * levels[halflife][1] for halflife, weight in _BLEND_WEIGHTS.items()], axis=0)
    expected = fill_non_finite(shift_rows(typical), typical)
    standardised = np.clip(fill_non_finite(returns / expected), -_MAX_RETURN, _MAX_RETURN)
    bars_per_year = min(bars.calendar.bars_per_year, 252)
    medium, long = (estimate_level(sizes, bars_per_year * years) for years in _REVERSION_HALFLIFE_YEARS)
    return Volatility(
        typical,
        expected,
        levels,
        returns,
        standardised,
        sizes,
        np.isfinite(ranges),
        medium,
        long,
        seasonality,
        estimate_overnight_gap(bars, typical, recent),
        effects,
        factor,
    )
