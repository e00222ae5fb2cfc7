"""Loss functions of forecasts."""

import numpy as np

from candlecast.arrays import Floats


def compute_pinball_loss(outcomes: Floats, quantiles: Floats, levels: Floats | float) -> Floats:
    """Return the elementwise loss of `quantiles` at `levels`, which the true quantiles minimize in expectation."""
    errors = outcomes - quantiles
    return np.maximum(errors * levels, errors * (levels - 1))


def compute_brier_score(outcomes: Floats, p_up: Floats) -> Floats:
    """Return the squared error of the probability of a positive outcome, or NaN where the outcome is not finite."""
    return np.where(np.isfinite(outcomes), (p_up - (outcomes > 0)) ** 2, np.nan)
