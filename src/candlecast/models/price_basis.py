"""Keeps a fit on price levels valid after the history is readjusted for a split or a dividend.

The fit stores reference prices. The ratio of the same bars in later data to those prices is the change of basis.
"""

import numpy as np

from candlecast.arrays import Floats
from candlecast.data.prices import Bars
from candlecast.errors import ModelError
from candlecast.features.returns import compute_adjusted_prices

_REFERENCE_BARS = 48
_COMPARED_BARS = 5  # the last bar may have been incomplete or revised
_MIN_SPLIT_LOG_RATIO = 0.18  # absolute log ratio; slightly below that of a 5-for-4 split


def sample_reference_prices(bars: Bars) -> Floats:
    """Return timestamps in seconds and adjusted closes, with shape (2, bar), sampled more densely near the end."""
    rows = np.unique(len(bars) - np.geomspace(1, len(bars), _REFERENCE_BARS).round().astype(int))
    return np.stack([_to_epoch_seconds(bars)[rows], compute_adjusted_prices(bars)[rows]])


def compute_basis_ratio(reference: Floats, bars: Bars) -> float:
    """Return the factor that converts the `reference` prices to the basis of `bars`."""
    times, closes = reference
    _, reference_rows, current_rows = np.intersect1d(times, _to_epoch_seconds(bars), return_indices=True)
    if len(reference_rows):
        return float(
            np.median((compute_adjusted_prices(bars)[current_rows] / closes[reference_rows])[-_COMPARED_BARS:])
        )
    nearest = np.abs(_to_epoch_seconds(bars) - times[-1]).argmin()
    check_same_basis(bars.symbol, float(compute_adjusted_prices(bars)[nearest] / closes[-1]))
    return 1.0


def check_same_basis(symbol: str, ratio: float) -> None:
    """Raise `ModelError` if `ratio`, an approximate change of basis, is large enough to be a split."""
    if not abs(np.log(ratio)) < _MIN_SPLIT_LOG_RATIO:
        raise build_basis_error(symbol)


def build_basis_error(symbol: str) -> ModelError:
    """Return the error for a `symbol` whose change of basis cannot be determined."""
    return ModelError(
        f"The prices of {symbol!r} cannot be matched to the saved model's price levels, as after a split. "
        "Include the bars that the model was trained on, or refit it."
    )


def _to_epoch_seconds(bars: Bars) -> Floats:
    seconds: Floats = bars.times.as_unit("ms").asi8 / 1000
    return seconds
