"""SARIMAX and Prophet, both fitted to log prices."""

import logging
import warnings
from abc import abstractmethod

import numpy as np
import pandas as pd
lazy from scipy.signal import lfilter
lazy from statsmodels.tsa.statespace.sarimax import SARIMAX

from candlecast.arrays import Floats, Ints
from candlecast.data.prices import Bars
from candlecast.errors import ModelError
from candlecast.extras import import_extra
from candlecast.features.returns import MIN_MOVE, compute_adjusted_prices
from candlecast.features.smoothing import fill_non_finite
from candlecast.models.baselines import build_quantiles, compute_scaled_errors, estimate_error_scale
from candlecast.models.distribution import prediction_of
from candlecast.models.price_basis import check_same_basis, compute_basis_ratio, sample_reference_prices
from candlecast.models.protocol import Fit, InsufficientHistoryError, Prediction, SingleSymbolModel, Task

_FIT_BARS = 2500
_MIN_BARS = 100
_DAY = pd.Timedelta(days=1).value
_MAX_Z_SCORE = 6  # standard deviations; SARIMAX clips larger changes, which may be bad ticks


def _compute_log_prices(bars: Bars, column: str) -> Floats:
    return np.log(fill_non_finite(compute_adjusted_prices(bars, column), compute_adjusted_prices(bars)))


class PointModel(SingleSymbolModel):
    """Base class for point models. Each is fitted without the latest bars to measure its errors, then on all bars."""

    @abstractmethod
    def fit_point_model(self, bars: Bars, task: Task) -> dict[str, Floats]:
        """Return the arrays of the point forecast, fitted to `bars`."""

    @abstractmethod
    def predict_log_prices(self, fit: Fit, bars: Bars, cutoffs: Ints) -> Floats:
        """Return the forecast log prices, with shape (cutoff, step)."""

    def fit_symbol(self, bars: Bars, task: Task) -> dict[str, Floats]:
        if len(bars) < _MIN_BARS:
            raise InsufficientHistoryError(f"it needs {_MIN_BARS} bars and has {len(bars)}")
        split = len(bars) - min(len(bars), _FIT_BARS) // 10
        validation_cutoffs = np.arange(split - 1, len(bars))
        validation_fit = Fit(task, self.fit_point_model(bars[:split][-_FIT_BARS:], task))
        errors = compute_scaled_errors(
            bars, task.column, validation_cutoffs, self._predict_medians(validation_fit, bars, validation_cutoffs)
        )
        return self.fit_point_model(bars[-_FIT_BARS:], task) | {"error_size": estimate_error_scale(errors)}

    def predict_symbol(self, fit: Fit, bars: Bars, cutoffs: Ints) -> Prediction:
        return prediction_of(
            build_quantiles(bars, cutoffs, self._predict_medians(fit, bars, cutoffs), fit.arrays["error_size"])
        )

    def _predict_medians(self, fit: Fit, bars: Bars, cutoffs: Ints) -> Floats:
        return self.predict_log_prices(fit, bars, cutoffs) - np.log(compute_adjusted_prices(bars))[cutoffs, None]


class Sarimax(PointModel):
    """ARIMA(1,1,1) with drift, plus a weekly autoregressive term on daily bars."""

    name = "sarimax"
    fit_seconds = 0.5

    def fit_point_model(self, bars: Bars, task: Task) -> dict[str, Floats]:
        changes = np.diff(_compute_log_prices(bars, task.column))
        mean, scale = changes.mean(), max(float(changes.std()), MIN_MOVE)
        days_per_week = len(set(bars.times[-60:].day_of_week)) if bars.calendar.interval_name == "1d" else 0
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            seasonal = (1, 0, 0, days_per_week) if days_per_week > 1 else (0, 0, 0, 0)
            result = SARIMAX((changes - mean) / scale, order=(1, 0, 1), seasonal_order=seasonal).fit(disp=False)
        return {
            "moments": np.array([mean, scale]),
            "ar": result.polynomial_reduced_ar,
            "ma": result.polynomial_reduced_ma,
        }

    def predict_log_prices(self, fit: Fit, bars: Bars, cutoffs: Ints) -> Floats:
        (mean, scale), ar, ma = (fit.arrays[name] for name in ("moments", "ar", "ma"))
        prices = _compute_log_prices(bars, fit.task.column)
        changes = np.clip(np.diff(prices, prepend=prices[0] - mean) - mean, -_MAX_Z_SCORE * scale, _MAX_Z_SCORE * scale)
        shock = lfilter(ar, ma, changes)[cutoffs]
        recent = changes[np.maximum(cutoffs[:, None] - np.arange(len(ar) - 1), 0)]  # newest first
        expected = []
        for step in range(fit.task.horizon):
            expected.append(-recent @ ar[1:] + (ma[1] * shock if step == 0 else 0))
            recent = np.column_stack([expected[-1], recent[:, :-1]])
        forecast: Floats = prices[cutoffs, None] + np.cumsum(np.stack(expected, axis=1) + mean, axis=1)
        return forecast


class Prophet(PointModel):
    """Prophet's trend and seasonality. The forecast depends only on time, so new prices affect it only after a
    refit.
    """

    name = "prophet"
    fit_seconds = 1.0

    def __init__(self) -> None:
        logging.getLogger("prophet.plot").disabled = True  # logs an error on import if matplotlib is missing
        import_extra("prophet", "prophet", "The model prophet")

    def fit_point_model(self, bars: Bars, task: Task) -> dict[str, Floats]:
        for name in ("prophet", "cmdstanpy"):
            logging.getLogger(name).disabled = True
        model = import_extra("prophet", "prophet", "The model prophet").Prophet(uncertainty_samples=0)
        times = pd.to_datetime(bars.ends)
        model.fit(pd.DataFrame({"ds": times, "y": _compute_log_prices(bars, task.column)}), seed=task.seed % 2**31)
        # Store the coefficients of the curve, because a saved model contains no pickle.
        knots = pd.DatetimeIndex([times[0], *model.changepoints, times[-1]]).unique()
        seasons = model.seasonalities.values()
        cycles = [n / season["period"] for season in seasons for n in range(1, season["fourier_order"] + 1)]
        return {
            "knots": knots.as_unit("ns").asi8 / _DAY,
            "trend": model.predict(pd.DataFrame({"ds": knots}))["trend"].to_numpy(),
            "cycles": np.array(cycles, float),  # per day
            "fourier": model.params["beta"][0, : 2 * len(cycles)].reshape(-1, 2) * model.y_scale,
            "reference": sample_reference_prices(bars),
        }

    def predict_log_prices(self, fit: Fit, bars: Bars, cutoffs: Ints) -> Floats:
        spacing = pd.Timedelta(days=365.25).value / bars.calendar.bars_per_year
        spacing = bars.calendar.interval.value if bars.calendar.is_intraday else spacing
        times = bars.ends[cutoffs, None] + spacing * np.arange(1, fit.task.horizon + 1)
        if "curve" in fit.arrays:
            return _evaluate_gridded_curve(fit, bars, times.astype(float))
        curve: Floats = _evaluate_curve(fit, times / _DAY) + np.log(compute_basis_ratio(fit.arrays["reference"], bars))
        return curve


def _evaluate_curve(fit: Fit, days: Floats) -> Floats:
    """Evaluate the piecewise-linear trend plus Fourier seasonality at `days` since 1970."""
    knots, trend = fit.arrays["knots"], fit.arrays["trend"]
    slope = (trend[-1] - trend[-2]) / (knots[-1] - knots[-2])
    curve: Floats = np.interp(days, knots, trend) + slope * np.maximum(days - knots[-1], 0)
    for cycles, (sine, cosine) in zip(fit.arrays["cycles"], fit.arrays["fourier"], strict=True):
        angle = 2 * np.pi * cycles * days
        curve += sine * np.sin(angle) + cosine * np.cos(angle)
    return curve


def _evaluate_gridded_curve(fit: Fit, bars: Bars, times: Floats) -> Floats:
    """Evaluate a 0.1.0 fit, which has no reference prices and stores the curve on a grid from its last bar."""
    grid, values = fit.arrays["time"], fit.arrays["curve"]
    check_same_basis(
        bars.symbol, float(compute_adjusted_prices(bars)[np.abs(bars.ends - grid[0]).argmin()] / np.exp(values[0]))
    )
    if times.max() > grid[-1]:
        raise ModelError(f"the saved curve ends on {pd.Timestamp(int(grid[-1])):%Y-%m-%d}. Refit the model.")
    curve: Floats = np.interp(times, grid, values)
    return curve
