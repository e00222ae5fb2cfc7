"""Historical simulation, unfiltered and filtered: the current weights applied to recent returns, with no fit."""

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.features.smoothing import estimate_riskmetrics_volatility, shift_rows
from candlecast.portfolio.risk import measures

_HISTORICAL_WINDOW, _FILTERED_WINDOW = 500, 1000
_WARM_UP_BARS = 10


def estimate_historical_risk(losses: Floats, cutoffs: Ints) -> Floats:
    """Return one-bar VaR and ES, of shape (cutoff, level, 2).

    `losses` are one-bar losses, indexed by the bar at which they end; NaN where unobserved.
    """
    return _compute_rolling_risk(losses, cutoffs, _HISTORICAL_WINDOW)


def estimate_filtered_risk(losses: Floats, cutoffs: Ints) -> Floats:
    """Like `estimate_historical_risk`, with each loss rescaled to the cutoff's volatility (Hull and White, 1998)."""
    volatility = estimate_riskmetrics_volatility(losses)
    prior_volatility = shift_rows(volatility)
    prior_volatility[:_WARM_UP_BARS] = np.nan
    residuals = losses / np.where(prior_volatility > 0, prior_volatility, np.nan)
    return _compute_rolling_risk(residuals, cutoffs, _FILTERED_WINDOW) * volatility[cutoffs, None, None]


def _compute_rolling_risk(losses: Floats, cutoffs: Ints, window: int) -> Floats:
    valid_mask = np.isfinite(losses)
    sample, ends = losses[valid_mask], np.cumsum(valid_mask)[cutoffs]
    return np.stack(
        [measures.estimate_sample_risk(sample[max(end - window, 0) : end] if end else np.zeros(1)) for end in ends]
    )
