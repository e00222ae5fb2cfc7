"""Baseline models, and quantiles for any point forecast from its past out-of-sample errors."""

from abc import abstractmethod

import numpy as np
import pandas as pd

from candlecast.arrays import Floats, Ints
from candlecast.data.prices import Bars
from candlecast.features.returns import (
    compute_dividend_yield,
    compute_outcomes,
    compute_realised_outcomes,
    compute_split_adjusted_prices,
    estimate_carry,
    get_typical_moves,
    log_returns,
)
from candlecast.features.smoothing import compute_expanding_mean, fill_non_finite
from candlecast.models.distribution import KNOTS, prediction_of
from candlecast.models.protocol import Fit, Prediction, SingleSymbolModel, Task

_MAX_ERROR = 20  # above the median error, in typical moves x sqrt(step); limits the effect of a bad tick
_MAX_ERROR_BARS = 2500
_MAX_OVERLAP = 20  # further overlapping forecasts add little information


class Rule(SingleSymbolModel):
    """Base class for point forecasts without parameters, whose past errors are therefore all out of sample."""

    fit_seconds = 0.003

    @abstractmethod
    def medians(self, bars: Bars, task: Task, cutoffs: Ints) -> Floats:
        """Return the median log returns from the last close, with shape (cutoff, step)."""

    def fit_symbol(self, bars: Bars, task: Task) -> dict[str, Floats]:
        cutoffs = np.arange(max(10, len(bars) - _MAX_ERROR_BARS), len(bars), 1 + task.horizon // _MAX_OVERLAP)
        errors = compute_scaled_errors(bars, task.column, cutoffs, self.medians(bars, task, cutoffs))
        return {"error_size": estimate_error_scale(errors)}

    def predict_symbol(self, fit: Fit, bars: Bars, cutoffs: Ints) -> Prediction:
        return prediction_of(self.predict_quantiles(fit, bars, cutoffs))

    def predict_quantiles(self, fit: Fit, bars: Bars, cutoffs: Ints) -> Floats:
        """Return the quantiles around `medians`, with shape (cutoff, step, level)."""
        return build_quantiles(bars, cutoffs, self.medians(bars, fit.task, cutoffs), fit.arrays["error_size"])


class Naive(Rule):
    """Forecasts no change from the last close."""

    name = "naive"

    def medians(self, bars: Bars, task: Task, cutoffs: Ints) -> Floats:
        return np.zeros((len(cutoffs), task.horizon))


class Drift(Rule):
    """Forecasts the expanding mean return. `p_up` is the expanding fraction of rises, the base rate for direction."""

    name = "drift"

    def medians(self, bars: Bars, task: Task, cutoffs: Ints) -> Floats:
        steps = np.arange(1, task.horizon + 1)
        if task.column != "close":
            # The usual offset of the column from the close is not skill, so the baseline includes it. The median
            # offset minimizes the absolute loss.
            past_outcomes = pd.DataFrame(
                {step: compute_realised_outcomes(bars, task.column, step) for step in steps.tolist()}
            )
            return fill_non_finite(past_outcomes.rolling(_MAX_ERROR_BARS, min_periods=1).median().to_numpy()[cutoffs])
        carry = estimate_carry(bars)
        return (np.where(carry > 0, carry, compute_expanding_mean(log_returns(bars))) - compute_dividend_yield(bars))[
            cutoffs, None
        ] * steps

    def predict_symbol(self, fit: Fit, bars: Bars, cutoffs: Ints) -> Prediction:
        p_up, p_flat = _compute_base_rates(bars, fit.task, cutoffs)
        return Prediction(self.predict_quantiles(fit, bars, cutoffs).astype(np.float32), p_up, p_flat)


def _compute_base_rates(bars: Bars, task: Task, cutoffs: Ints) -> Floats:
    """Return the expanding fractions of positive and of unchanged outcomes, as float32 (2, cutoff, step)."""
    rates = np.empty((2, len(cutoffs), task.horizon), np.float32)
    prices, closes = (compute_split_adjusted_prices(bars, column) for column in (task.column, "close"))
    for step in range(1, task.horizon + 1):
        changes = prices[step:] - closes[:-step]
        is_unchanged = getattr(bars, task.column)[step:] == bars.close[:-step]
        outcome_count, rise_count, unchanged_count = (
            np.flatnonzero(mask).searchsorted(cutoffs - step, side="right")
            for mask in (np.isfinite(changes), (changes > 0) & ~is_unchanged, is_unchanged)
        )
        rates[0, :, step - 1] = np.where(outcome_count, rise_count, 0.5) / np.maximum(outcome_count, 1)
        rates[1, :, step - 1] = unchanged_count / np.maximum(outcome_count, 1)
    return rates


def _compute_volatility_unit(bars: Bars, cutoffs: Ints, horizon: int) -> Floats:
    return get_typical_moves(bars)[cutoffs, None] * np.sqrt(np.arange(1, horizon + 1))


def compute_scaled_errors(bars: Bars, column: str, cutoffs: Ints, medians: Floats) -> Floats:
    """Return the absolute errors of `medians` in units of the volatility at each cutoff, with shape (cutoff, step)."""
    horizon = medians.shape[1]
    return np.abs(compute_outcomes(bars, column, cutoffs, horizon) - medians) / _compute_volatility_unit(
        bars, cutoffs, horizon
    )


def estimate_error_scale(errors: Floats) -> Floats:
    """Return the mean of `errors` per step, shrunk towards 1 by pseudo-observations that grow with the overlap."""
    errors = np.vstack([errors, np.ones(errors.shape[1])])
    if np.nanmax(errors) > _MAX_ERROR:
        errors = np.minimum(errors, np.nanmedian(errors, axis=0) + _MAX_ERROR)
    prior_count = 2 * np.arange(errors.shape[1])
    error_scale: Floats = (np.nansum(errors, axis=0) + prior_count) / (np.isfinite(errors).sum(axis=0) + prior_count)
    return error_scale


def build_quantiles(bars: Bars, cutoffs: Ints, medians: Floats, error_scale: Floats) -> Floats:
    """Return Student-t quantiles around `medians`, with shape (cutoff, step, level). `error_scale` is per step."""
    return (
        medians[..., None]
        + (error_scale * _compute_volatility_unit(bars, cutoffs, len(error_scale)))[..., None] * KNOTS
    )
