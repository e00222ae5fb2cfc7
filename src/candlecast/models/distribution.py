"""The forecast distribution: piecewise-linear interpolation between quantiles on a Student-t scale.

The outer segments are extrapolated: linearly in the log return below the 1% level, and linearly in the price above
the 99% level. The forecast table, `p_up`, extra quantiles and exceedance probabilities all derive from this curve, so
they are consistent.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy.special import stdtrit

from candlecast.arrays import Floats, Ints
from candlecast.features.dividends import DividendForecast
from candlecast.models.protocol import Prediction

LEVELS = np.array([0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99])
TABLE_LEVELS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
MEDIAN_INDEX = 4

_PRIOR_OUTCOME_COUNT = 10
_DENSE_STEPS = 55
_MIN_DROP_VARIANCE = 1e-3  # of the indicator that a dividend has occurred; a smaller one is ignored
_NORMAL_90_RANGE = 3.29  # in standard deviations
_MAX_LOG_EXCESS = 30  # prevents float32 overflow
_DEGREES_OF_FREEDOM = 4  # gives Student's t a mean absolute value of exactly 1
KNOTS: Floats = np.where(LEVELS == 0.5, 0.0, stdtrit(_DEGREES_OF_FREEDOM, LEVELS))


def interpolate_quantiles(quantiles: Floats, levels: Sequence[float]) -> Floats:
    """Return the quantiles at `levels`, with shape (..., level)."""
    lower = np.clip(LEVELS.searchsorted(levels, side="right") - 1, 0, len(LEVELS) - 2)
    fraction = (stdtrit(_DEGREES_OF_FREEDOM, np.array(levels)) - KNOTS[lower]) / np.diff(KNOTS)[lower]
    if not fraction.round(12).any():
        return quantiles.take(lower, axis=-1).astype(float)
    below, above = quantiles[..., lower], quantiles[..., lower + 1]
    interpolated: Floats = below + fraction.round(12) * (above - below)
    return compress_upper_tail(interpolated, quantiles) if max(levels) > LEVELS[-1] else interpolated


def compress_upper_tail(log_returns: Floats, quantiles: Floats) -> Floats:
    """Convert `log_returns` (..., count) that extrapolate `quantiles` (..., level) to an extrapolation of the price.

    A Student-t tail on the log return would give the price an infinite mean.
    """
    excess = np.maximum(log_returns - quantiles[..., -1:], 0)
    compressed: Floats = log_returns - (excess - np.log1p(excess))
    return compressed


def compute_probability_above(quantiles: Floats, log_return: Floats | float = 0.0) -> Floats:
    """Return the probability of exceeding `log_return`, which is broadcast against the leading axes of `quantiles`."""
    excess = np.clip(np.asarray(log_return) - quantiles[..., -1], 0, _MAX_LOG_EXCESS)
    value = np.asarray(log_return) + (np.expm1(excess) - excess)  # the inverse of `compress_upper_tail`
    # A loop over the levels and a flat index are several times faster than operations on a short last axis.
    lower = reduce(np.add, (quantiles[..., index] <= value for index in range(1, len(LEVELS) - 1)), np.int8(0))
    offsets = np.arange(0, quantiles.size, len(LEVELS)).reshape(quantiles.shape[:-1])
    below, above = (quantiles.take(offsets + lower + side) for side in (0, 1))
    return _compute_survival(KNOTS[lower] + (value - below) / np.maximum(above - below, 1e-12) * np.diff(KNOTS)[lower])


def _compute_survival(position: Floats) -> Floats:
    """Return the survival function of Student's t with 4 degrees of freedom, ten times as fast as `stdtr`."""
    side = np.sin(np.arctan(position / 2))
    tail: Floats = (1 - side) ** 2 * (2 + side) / 4
    return tail


def estimate_empirical_quantiles(outcomes: Floats, prior: Floats) -> Floats:
    """Return the quantiles (step, level) of `outcomes` (cutoff, step), shrunk towards `prior`.

    The shrinkage decreases with the number of non-overlapping outcomes.
    """
    observed = np.nanquantile(np.vstack([outcomes, np.zeros(outcomes.shape[1])]), LEVELS, axis=0).T
    independent_count = (np.isfinite(outcomes).sum(axis=0) / np.arange(1, outcomes.shape[1] + 1))[:, None]
    quantiles: Floats = prior + (observed - prior) * independent_count**2 / (
        independent_count**2 + _PRIOR_OUTCOME_COUNT**2
    )
    return quantiles


def widen_for_uncertain_drop(quantiles: Floats, dividends: DividendForecast) -> None:
    """Add the variance of an uncertain ex-dividend date, in place, to `quantiles` that include the expected drop.

    The shape is (cutoff, step, level). Each level stays between its values with and without the next dividend.
    """
    cells = np.nonzero(dividends.next_probability * (1 - dividends.next_probability) > _MIN_DROP_VARIANCE)
    probability, amount = dividends.next_probability[cells][:, None], dividends.next_amount[cells[0]]
    original = quantiles[cells]
    median, without_drop = original[:, MEDIAN_INDEX, None], original + probability * amount
    deviation = np.maximum(np.diff(interpolate_quantiles(original, (0.05, 0.95))) / _NORMAL_90_RANGE, 1e-12)
    widening = np.sqrt(1 + probability * (1 - probability) * (amount / deviation) ** 2)
    quantiles[cells] = np.clip(median + (original - median) * widening, without_drop - amount, without_drop)


def prediction_of(quantiles: Floats, unchanged: Floats | float = 0.0) -> Prediction:
    """Build a `Prediction` whose `p_up` is consistent with `quantiles`.

    Args:
        quantiles: (cutoff, step, level) log returns from the last close, at `LEVELS`.
        unchanged: The probability of an exactly unchanged price, which does not count as a rise.
    """
    p_up = (compute_probability_above(quantiles) * (1 - unchanged)).astype(np.float32)
    return Prediction(quantiles.astype(np.float32), p_up, np.broadcast_to(unchanged, p_up.shape).astype(np.float32))


def convert_to_bar_time(prediction: Prediction, no_trade: Floats, trades: Floats) -> Prediction:
    """Convert a prediction whose steps count trades to one whose steps count bars.

    Args:
        prediction: The prediction in trade time.
        no_trade: (cutoff, step) probability that no trade occurs, so that the price is unchanged.
        trades: (cutoff, step) expected number of trades, given at least one.
    """
    lower = trades.astype(int) - 1
    upper, cutoffs = np.minimum(lower + 1, trades.shape[1] - 1), np.arange(len(trades))[:, None]

    def interpolate_trades(values: Floats) -> Floats:
        fraction = (trades - 1 - lower).reshape(*trades.shape, *[1] * (values.ndim - 2))
        interpolated: Floats = values[cutoffs, lower] * (1 - fraction) + values[cutoffs, upper] * fraction
        return interpolated

    p_up, p_flat = (
        interpolate_trades(prediction.p_up),
        0 if prediction.p_flat is None else interpolate_trades(prediction.p_flat),
    )
    quantiles = None
    if prediction.quantiles is not None:
        # A mixture with a point mass of `no_trade` at zero, which shifts the other levels outwards.
        traded_quantiles, atom = interpolate_trades(prediction.quantiles), no_trade[..., None]
        falls, rises = (
            _interpolate_per_forecast(traded_quantiles, levels / (1 - atom)) for levels in (LEVELS, LEVELS - atom)
        )
        quantiles = np.where(atom > 0, np.clip(0, rises, falls), traded_quantiles).astype(np.float32)
    probabilities = p_up * (1 - no_trade), no_trade + (1 - no_trade) * p_flat
    return Prediction(quantiles, *(probability.astype(np.float32) for probability in probabilities))


def _interpolate_per_forecast(quantiles: Floats, levels: Floats) -> Floats:
    """Interpolate `quantiles` at separate `levels` per forecast. Levels outside (0, 1) map to the extreme tails."""
    position = stdtrit(_DEGREES_OF_FREEDOM, np.clip(levels, 1e-9, 1 - 1e-9))
    lower = np.clip(KNOTS.searchsorted(position, side="right") - 1, 0, len(LEVELS) - 2)
    below, above = (np.take_along_axis(quantiles, lower + side, axis=-1) for side in (0, 1))
    interpolated: Floats = below + (position - KNOTS[lower]) / np.diff(KNOTS)[lower] * (above - below)
    return compress_upper_tail(interpolated, quantiles)


def select_sparse_steps(horizon: int) -> Ints:
    """Return the steps to evaluate: every early step, where an event may occur, then geometrically spaced steps."""
    later_steps = np.geomspace(_DENSE_STEPS, horizon, 10).round()
    return np.unique(np.minimum(np.r_[1:_DENSE_STEPS, later_steps], horizon)).astype(int)


def interpolate_steps(quantiles: Floats, steps: Ints) -> Floats:
    """Interpolate `quantiles` from `steps` to every step, linearly in sqrt(step). The shape is (cutoff, step,
    level).
    """
    if len(steps) == steps[-1]:
        return quantiles
    position = np.interp(np.arange(1, steps[-1] + 1) ** 0.5, steps**0.5, np.arange(len(steps)))
    lower = np.minimum(position.astype(int), len(steps) - 2)
    interpolated: Floats = quantiles[:, lower] + np.diff(quantiles, axis=1)[:, lower] * (position - lower)[
        :, None
    ].astype(np.float32)
    return interpolated
