"""The location of `auto`'s forecast: a shrunk drift, plus a ridge signal if that is significant out of sample."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg.lapack import dposv

from candlecast.arrays import Floats, Ints
from candlecast.data.prices import Bars
from candlecast.data.timestamps import DAY
from candlecast.features.dividends import DividendForecast, forecast_dividends
from candlecast.features.effects.seasonality import has_weekend_trading
from candlecast.features.indicators import compute_optional_inputs
from candlecast.features.inputs import Features, compute_features
from candlecast.features.microstructure import BLOCKS, compute_signal_inputs
from candlecast.features.returns import MAX_ANNUAL_DRIFT, compute_outcomes
from candlecast.features.smoothing import compute_expanding_mean
from candlecast.models.auto.calibration import Calibration
from candlecast.models.auto.input_scale import InputScale, build_terms
from candlecast.models.protocol import Task
from candlecast.specs.network import FeatureSpec

_BLOCK_COUNT = 5
_MIN_ROWS = 100
_MIN_HALFLIFE = 2000  # rows; the half-life is otherwise a third of the sample, because patterns decay
_PENALTIES = np.geomspace(10, 1e5, 9)
# input counts to try; a short history supports only the first inputs, which describe the last bar
_INPUT_COUNTS = (3, None)
_MIN_T_STATISTIC, _FULL_WEIGHT_T_STATISTIC = 2.5, 4.0  # the signal's weight ramps from 0 to 1 between these
_SHARPNESS = 1.5
_DECAY = 0.5  # prior standard deviation of the signal's relative strength in the latest block


FIRST_ROW = 20
MAX_TRAINED_STEPS = 20
"""A user's history has too few non-overlapping outcomes to train later steps."""
_RECENT_DAYS, _RECENT_BARS = 3650, (2500, 100_000)  # older patterns have usually been arbitraged away
_EXTRA_CAP_YEARS = 0.15  # the decay time of `Calibration.extra_drift_cap`
_HALF_SKEW_STEPS = 3  # the step at which half of `Calibration.skew` applies
_MAX_CELLS = 5_000_000  # cutoffs x steps


@dataclass(frozen=True, eq=False)
class Location:
    """The inputs of one symbol and the estimator of its median return, in units of volatility."""

    bars: Bars
    """The bars with `carry` removed."""
    features: Features
    carry: Floats
    others: Sequence[Bars]
    spec: FeatureSpec
    task: Task
    max_drift: float = MAX_ANNUAL_DRIFT
    """The maximum annual drift."""
    calibration: Calibration = field(default_factory=Calibration)
    signal_names: Sequence[str] = BLOCKS
    ablated_input: str | None = None
    """The name of a user input to omit, for ablation."""

    @cached_property
    def optional_inputs(self) -> Floats:
        return compute_optional_inputs(self.bars, self.spec, self.ablated_input)

    def apply_input_scale(self, weights: Floats) -> Self:
        """Return a copy whose volatility is scaled by the user inputs, with `weights` from `fit_input_scale`."""
        features = compute_features(self.bars, [InputScale(build_terms(self.optional_inputs), weights)])
        return replace(self, features=replace(features, columns={**self.features.columns, **features.columns}))

    def limit_horizon(self, step: int) -> Self:
        """Return a copy whose horizon is at most `step`."""
        return replace(self, task=replace(self.task, horizon=min(step, self.task.horizon)))

    def select_training_rows(self) -> Ints:
        """Return the cutoffs to train on."""
        bars, horizon = self.bars, self.task.horizon
        recent_count = int(np.clip(_RECENT_DAYS * DAY / bars.calendar.size, *_RECENT_BARS))
        return np.arange(max(FIRST_ROW, len(bars) - min(recent_count, _MAX_CELLS // horizon)), len(bars) - horizon)

    def fit(self) -> Floats:
        """Return the weights for `predict`, with shape (input + 1, step)."""
        # Later steps hold the signal's cumulative return constant.
        if (horizon := self.task.horizon) > MAX_TRAINED_STEPS:
            weights = self.limit_horizon(MAX_TRAINED_STEPS).fit()
            later_weights = weights[:, -1:] * np.sqrt(MAX_TRAINED_STEPS / np.arange(MAX_TRAINED_STEPS + 1, horizon + 1))
            return np.hstack([weights, later_weights])
        # Step 1 determines significance for every step, and daily bars rarely have a signal, so test it first.
        test_first_step = horizon > 1 and self.task.column == "close" and not self.bars.calendar.is_intraday
        if test_first_step and not (weights := self.limit_horizon(1).fit()).any():
            return np.zeros((len(weights), horizon))
        rows = self.select_training_rows()
        targets = self.compute_residuals(rows, None)
        is_finite = np.isfinite(targets).all(axis=1)
        rows, targets = rows[is_finite], targets[is_finite]
        # A column other than the close has a constant offset from the last close, which is not a signal.
        median_offset = np.median(targets[:, 0]) if self.task.column != "close" and len(rows) else 0
        offset = median_offset / np.sqrt(np.arange(1, self.task.horizon + 1))
        weights = fit_signal(self._build_inputs(rows), targets - offset)
        weights[-1] += offset
        return weights

    def predict(self, cutoffs: Ints, weights: Floats | None) -> Floats:
        """Return the location, with shape (cutoff, step). If `weights` is None, return only the drift."""
        if weights is None:
            return self._compute_drift(cutoffs)
        signal = self._build_inputs(cutoffs) @ weights[:-1] if weights[:-1].any() else 0
        location: Floats = self._compute_drift(cutoffs) + signal + weights[-1]
        return location

    def compute_residuals(self, cutoffs: Ints, weights: Floats | None) -> Floats:
        """Return the scaled outcomes minus the location, with shape (cutoff, step). Unobserved outcomes are NaN."""
        returns = compute_outcomes(self.bars, self.task.column, cutoffs, self.task.horizon)
        return self.features.volatility.scale_targets(returns, cutoffs) - self.predict(cutoffs, weights)

    def compute_spread_factors(self, cutoffs: Ints) -> Floats:
        """Return the factors on the residuals below and above the median, with shape (cutoff, step, 2)."""
        return self.calibration.compute_spread_factors(self.bars, self.features, cutoffs, self.task.horizon)

    def shrink_residuals(self, residuals: Floats) -> Floats:
        """Return the residual quantiles after `Calibration.shrink_residuals`, which suits only daily closes."""
        is_daily_close = self.bars.calendar.size == DAY and self.task.column == "close"
        return self.calibration.shrink_residuals(residuals) if is_daily_close else residuals

    def compute_network_targets(self, cutoffs: Ints, weights: Floats | None) -> Floats:
        """Return `compute_residuals` divided by the spread factors, so that training does not learn them again."""
        residuals, factors = self.compute_residuals(cutoffs, weights), self.compute_spread_factors(cutoffs)
        return residuals / np.where(residuals < 0, factors[..., 0], factors[..., 1])

    def forecast_dividends(self, cutoffs: Ints) -> DividendForecast:
        """Return the price drop from dividends, whose expected value is part of the location."""
        return forecast_dividends(self.bars, cutoffs, self.task.horizon, by_date=self.calibration.dividends_by_date)

    def _compute_drift(self, cutoffs: Ints) -> Floats:
        volatility, calibration, steps = self.features.volatility, self.calibration, np.arange(1, self.task.horizon + 1)
        typical, years = volatility.typical[cutoffs, None], 1 / self.bars.calendar.bars_per_year
        max_drift = (self.max_drift + calibration.extra_drift_cap * np.exp(-steps * years / _EXTRA_CAP_YEARS)) * years
        rate = np.clip(self._drift_rate[cutoffs, None] * typical, -max_drift, max_drift)
        # Where falls raise volatility, returns over several bars are negatively skewed, so the median exceeds the mean.
        leverage = self.features.columns["shape.leverage_effect"][cutoffs, None] * (not self.bars.calendar.is_intraday)
        skew = -calibration.skew * leverage * typical * (steps**1.5 / (steps + _HALF_SKEW_STEPS))
        # Events and user inputs scale the volatility unit, but must not scale the drift.
        seasonal = np.sqrt(np.cumsum(volatility.seasonality.forecast_factors(cutoffs, len(steps)) ** 2, axis=1) / steps)
        dividends = self.forecast_dividends(cutoffs).expected * (1 if calibration.dividends_by_date else seasonal)
        drift: Floats = ((rate * steps + skew) * seasonal - dividends) / volatility.compute_scale(cutoffs, len(steps))
        return drift

    @cached_property
    def _drift_rate(self) -> Floats:
        """The mean standardized return, shrunk towards a prior for the asset class. The prior for cryptocurrencies
        is 0.
        """
        bars, days = self.bars, self.bars.calendar.size / DAY
        is_share = np.where(np.maximum.accumulate(bars.volume > 0), 1, 0.5)  # no volume may mean a currency
        prior = self.calibration.prior_drift * np.sqrt(days) * is_share * ~has_weekend_trading(bars) * (days >= 1)
        returns = np.clip(self.features.volatility.standardised, -3, 3)
        drift: Floats = prior + compute_expanding_mean(returns - prior, 0, self.calibration.prior_days / days)
        return drift

    def _build_inputs(self, rows: Ints) -> Floats:
        signals = compute_signal_inputs(self.bars, self.others, self.spec.window, rows, self.signal_names)
        return np.hstack([signals, self.optional_inputs[rows]]) if self.optional_inputs.size else signals


def fit_signal(inputs: Floats, targets: Floats) -> Floats:
    """Fit a recency-weighted ridge regression whose output has zero mean, so that it excludes the drift.

    Args:
        inputs: (row, input), in time order.
        targets: (row, step), in time order.

    Returns:
        The weights, with shape (input + 1, step) and the intercept last. All are zero if the signal is not significant.
    """
    zero_weights = np.zeros((inputs.shape[1] + 1, targets.shape[1]))
    if len(inputs) < _MIN_ROWS:
        return zero_weights
    # The products over rows use float32, which is twice as fast. Their rounding error is far below any penalty.
    recency = np.exp2(np.arange(1 - len(inputs), 1, dtype=np.float32)[:, None] / max(len(inputs) / 3, _MIN_HALFLIFE))
    centre = recency[:, 0] @ inputs / recency.sum()
    weighted_inputs = np.subtract(inputs, centre, dtype=np.float32)
    weighted_inputs *= np.sqrt(recency)  # in place, since each large copy causes page faults
    xs = np.array_split(weighted_inputs, _BLOCK_COUNT)
    ys = np.array_split(np.float32(_robustify_returns(targets) * np.sqrt(recency)), _BLOCK_COUNT)
    grams = np.array([x.T @ x for x in xs], float)
    moments = np.array([x.T @ y for x, y in zip(xs, ys, strict=True)], float)
    # (design, block, input, step): fitted on all blocks but one.
    held_out = _solve_ridge(grams.sum(axis=0) - grams, moments.sum(axis=0) - moments)
    best = (held_out * (grams @ held_out - 2 * moments)).sum(axis=(1, 2)).argmin(axis=0)
    # A real signal is strongest at step 1, so that step determines significance for every step.
    predictions = [x @ np.float32(held_out[best[0], block, :, 0]) for block, x in enumerate(xs)]
    products = np.concatenate([prediction * y[:, 0] for prediction, y in zip(predictions, ys, strict=True)])
    shrinkage = np.clip(
        (products.sum() / max(float(np.linalg.norm(products)), 1e-12) - _MIN_T_STATISTIC)
        / (_FULL_WEIGHT_T_STATISTIC - _MIN_T_STATISTIC),
        0,
        1,
    )
    if not shrinkage:
        return zero_weights
    full_sample_weights = _solve_ridge(grams.sum(axis=0)[None], moments.sum(axis=0)[None])[
        best, 0, :, np.arange(len(best))
    ].T
    weights = shrinkage * _estimate_persistence(predictions[-1], ys[-1][:, 0]) * full_sample_weights
    return np.vstack([weights, -centre @ weights])


def _robustify_returns(returns: Floats) -> Floats:
    """Apply one Newton step of a robust mean to `returns`, so that outliers do not dominate the regression."""
    saturated = np.tanh(_SHARPNESS * returns)
    robust: Floats = (saturated - saturated.mean(axis=0)) / np.maximum(
        _SHARPNESS * (1 - saturated**2).mean(axis=0), 0.3
    )
    return robust


def _estimate_persistence(predictions: Floats, returns: Floats) -> float:
    """Return the slope of `returns` on `predictions`, shrunk towards 1 by its variance and clipped to [0, 1]."""
    sum_of_squares, prior_weight = predictions @ predictions, np.sum((predictions * returns) ** 2) / _DECAY**2 + 1e-30
    return float(
        np.clip((predictions @ returns * sum_of_squares + prior_weight) / (sum_of_squares**2 + prior_weight), 0, 1)
    )


def _solve_ridge(grams: Floats, moments: Floats) -> Floats:
    """Return solutions (design, block, input, step) for every combination of `_INPUT_COUNTS` and `_PENALTIES`."""
    solutions = np.zeros((len(_INPUT_COUNTS), len(_PENALTIES), *moments.shape))
    for solution, count in zip(solutions, _INPUT_COUNTS, strict=True):
        ridges = _PENALTIES[:, None, None] * np.eye(grams.shape[1])[:count, :count]
        for block, (gram, moment) in enumerate(zip(grams[:, :count, :count], moments[:, :count], strict=True)):
            solution[:, block, :count] = [dposv(matrix.T, moment, True, True)[1] for matrix in gram + ridges]
    return solutions.reshape(-1, *moments.shape)
