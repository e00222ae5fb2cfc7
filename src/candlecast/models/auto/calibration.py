"""The constants that `auto` applies around its networks. A fit stores them, so a change leaves saved models valid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.data.prices import Bars
from candlecast.data.timestamps import DAY
from candlecast.features.inputs import Features
from candlecast.models.distribution import KNOTS

_SHOCK_SIZES = 3.0, 4.5  # in typical moves; the shock variance ramps from zero to its full value between these
_HALF_NARROWING_YEARS = 0.1
SIMULATED_NARROWING = 0.15
"""`Calibration.narrowing` for the `simulated` weights, whose markets wander further over months than real ones."""


@dataclass(frozen=True)
class Calibration:
    """JSON-serializable constants for the drift and the spread."""

    prior_drift: float = 0.03
    """The prior mean daily return of a share, in typical moves."""
    prior_days: float = 6000
    """The weight of `prior_drift` against the symbol's own mean, in days."""
    extra_drift_cap: float = 0.0
    """An addition to the annual drift cap that decays over weeks. Fits of formats 1 and 2 use it in place of `skew`."""
    skew: float = 0.1
    """The median's excess over the mean at long horizons, in volatility units per unit of leverage effect."""
    shock_variance: float = 0.5
    """The variance that a large daily move adds to the next bar, in ordinary bars' variances."""
    coin_shock_variances: Sequence[float] = (3.6, 2.0)
    """The same for a market that trades on weekends, below and above the median: crashes and spikes precede falls."""
    narrowing: float = 0.0
    """The fraction by which the spread is reduced at long horizons."""
    shrinkage: float = 0.15
    """The weight of each of two simpler shapes in the residual quantiles: their mirror image, and Student's t."""
    dividends_by_date: bool = True

    def shrink_residuals(self, residuals: Floats) -> Floats:
        """Average `residuals` (..., level) with simpler shapes, which reduces the networks' estimation error."""
        # The outer levels move with their neighbors, which preserves the slope of each tail.
        inner = np.clip(np.arange(len(KNOTS)), 1, len(KNOTS) - 2)
        identity = np.eye(len(KNOTS), dtype=np.float32)
        mixing = identity - self.shrinkage * (2 * identity + identity[::-1])[:, inner]
        shrunk: Floats = residuals @ mixing + (self.shrinkage * KNOTS[inner]).astype(np.float32)
        return shrunk

    def compute_spread_factors(self, bars: Bars, features: Features, cutoffs: Ints, horizon: int) -> Floats:
        """Return the factors on the residuals below and above the median, with shape (cutoff, step, 2)."""
        steps = np.arange(1, horizon + 1)[:, None]
        years = steps / bars.calendar.bars_per_year
        narrowing = self.narrowing * years / (years + _HALF_NARROWING_YEARS)
        is_coin = features.columns["kind.trades_weekends"][cutoffs, None] > 0
        sizes = np.abs(features.volatility.standardised[cutoffs, None]) * (bars.calendar.size == DAY)
        variances = np.interp(sizes, _SHOCK_SIZES, (0, 1)) * np.where(
            is_coin, self.coin_shock_variances, self.shock_variance
        )
        factors: Floats = np.sqrt(1 + variances[:, None] / steps) * (1 - narrowing)
        return factors
