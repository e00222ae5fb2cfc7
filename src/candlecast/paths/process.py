"""The latent process of all paths: a Student-t random walk with volatility clustering.

It determines only the ranks of the paths at each step. Their values come from the forecast's quantiles.
"""

import numpy as np

from candlecast.arrays import Floats
from candlecast.paths.marginals import compute_standard_deviation

_DEGREES_OF_FREEDOM = 8  # of the t copula
_PERSISTENCE, _VOLATILITY_OF_VOLATILITY = 0.95, 0.13  # of log volatility, per bar
_MIN_STEP_VARIANCE, _MAX_STEP_VARIANCE = 0.25, 256  # relative to the median step


def sample_volatilities(rng: np.random.Generator, date_count: int, path_count: int) -> Floats:
    """Return the scale of all symbols' shocks, of shape (date, path). It adds tail dependence and clustering."""
    log_volatility = _VOLATILITY_OF_VOLATILITY * rng.standard_normal((date_count, path_count), np.float32)
    for date in range(1, date_count):
        log_volatility[date] += _PERSISTENCE * log_volatility[date - 1]
    variance = _VOLATILITY_OF_VOLATILITY**2 * np.cumsum(_PERSISTENCE ** (2 * np.arange(date_count)))
    mixing = (_DEGREES_OF_FREEDOM - 2) / rng.chisquare(_DEGREES_OF_FREEDOM, (date_count, path_count))
    scales: Floats = (np.exp(log_volatility - variance[:, None]) * np.sqrt(mixing)).astype(np.float32)
    return scales


def compute_step_variances(quantiles: Floats) -> Floats:
    """Return the variance that each step adds, relative to the median step. It is large at an event.

    `quantiles` has shape (..., step, level), and the result (..., step).
    """
    increments = np.diff(compute_standard_deviation(quantiles) ** 2, prepend=0)
    # The lower median detects an event even at a horizon of 2.
    median = np.quantile(np.abs(increments), 0.5, axis=-1, keepdims=True, method="lower")
    variances: Floats = np.clip(increments / np.maximum(median, 1e-30), _MIN_STEP_VARIANCE, _MAX_STEP_VARIANCE).astype(
        np.float32
    )
    return variances
