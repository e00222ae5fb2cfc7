"""GJR-GARCH with Student-t shocks (Glosten, Jagannathan and Runkle, 1993), the standard baseline for quantiles.

Tests compare the estimates with `arch`. An analytic gradient makes this version several times as fast, with fewer
imports.
"""

import math
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, stdtrit
lazy from scipy.optimize import minimize

from candlecast.arrays import Floats, Ints
from candlecast.data.prices import Bars
from candlecast.errors import ModelError
from candlecast.features.dividends import forecast_dividends
from candlecast.features.returns import (
    MAX_ANNUAL_DRIFT,
    MIN_MOVE,
    compute_clipped_returns,
    compute_outcomes,
    remove_carry,
)
from candlecast.features.smoothing import compute_decayed_sum
from candlecast.models.distribution import (
    KNOTS,
    LEVELS,
    estimate_empirical_quantiles,
    interpolate_steps,
    prediction_of,
    widen_for_uncertain_drop,
)
from candlecast.models.protocol import Fit, Prediction, SingleSymbolModel, Task

_MIN_NONZERO_RETURNS = 100
_BACKCAST_BARS = 75
_FIT_BARS = 2500
_PATH_COUNT = 2048
_SORTED_STEPS = (1, 2, 3, 5, 10, 15, 25, 40, 60, 100, 160, 250, 350, 500)  # sorting dominates the cost
# The shape of the multi-step distribution depends only on the next bar's variance, so it is simulated once per fit
# on a grid of multiples of the sample variance, instead of once per cutoff.
_GRID = np.geomspace(1e-3, 1e3, 13)


class Parameters(NamedTuple):
    """GJR-GARCH parameters for returns in units of their sample standard deviation."""

    mu: float
    omega: float
    alpha: float
    """The coefficient of the last squared shock if that shock was positive."""
    alpha_plus_gamma: float
    """The coefficient after a negative shock, which includes the leverage effect."""
    beta: float
    inverse_nu: float
    """The reciprocal of the degrees of freedom, in which the log likelihood is closer to quadratic."""

    def select_alpha(self, shocks: Floats) -> Floats:
        return np.where(shocks < 0, self.alpha_plus_gamma, self.alpha)


_DEFAULT_PARAMETERS = Parameters(0.0, 0.03, 0.05, 0.11, 0.89, 1 / 6)
_STARTS = (
    _DEFAULT_PARAMETERS,
    Parameters(0.0, 0.5, 0.1, 0.1, 0.4, 1 / 3),
    Parameters(0.0, 1e-3, 0.3, 0.3, 0.69, 1 / 2.5),
)
_BOUNDS = ((-1, 1), (1e-8, 10), (0, 1), (0, 2), (0, 1), (1 / 500, 1 / 2.05))
_PERSISTENCE = np.array([0, 0, 0.5, 0.5, 1, 0])


def estimate_garch(returns: Floats) -> Parameters:
    """Return the maximum-likelihood parameters, or the defaults if `returns` has too few nonzero values."""
    if np.count_nonzero(returns) < _MIN_NONZERO_RETURNS:
        return _DEFAULT_PARAMETERS
    stationary = {"type": "ineq", "fun": lambda values: 1 - _PERSISTENCE @ values, "jac": lambda _: -_PERSISTENCE}
    sample = returns, _backcast_variance(returns)
    default_loss = _compute_loss(np.array(_DEFAULT_PARAMETERS), *sample)[0]
    # SLSQP can stall at a bound, or report success with a higher loss than at its starting point.
    for tolerance, start in product((1e-8, 1e-5), _STARTS):
        result = minimize(
            _compute_loss, start, sample, "SLSQP", True, bounds=_BOUNDS, constraints=stationary, tol=tolerance
        )
        if result.success and result.fun <= default_loss:
            return Parameters(*result.x.tolist())
    raise ModelError(f"likelihood maximization did not converge ({result.message})")


def compute_variances(returns: Floats, parameters: Parameters, initial_variance: float = 1.0) -> Floats:
    """Return the conditional variance of each return and of the next one, starting from `initial_variance`."""
    shocks = returns - parameters.mu
    innovations = parameters.omega + parameters.select_alpha(shocks) * shocks**2
    return np.maximum(compute_decayed_sum(np.concatenate([[initial_variance], innovations]), parameters.beta), 1e-8)


def _backcast_variance(returns: Floats) -> float:
    """Return the initial variance, estimated as in `arch`."""
    early = returns[:_BACKCAST_BARS] - returns.mean()
    return float(np.average(early**2, weights=0.94 ** np.arange(len(early))))


def _compute_loss(values: Floats, returns: Floats, initial_variance: float) -> tuple[float, Floats]:
    """Return the mean negative log likelihood and its gradient."""
    parameters, count = Parameters(*values.tolist()), len(returns)
    shocks, nu = returns - parameters.mu, 1 / parameters.inverse_nu
    variance = compute_variances(returns[:-1], parameters, initial_variance)
    precision = 1 / variance
    slopes = shocks * precision
    kernel = nu - 2 + shocks * slopes
    log_size, weights = np.log(kernel).sum() / count - math.log(nu - 2), (nu + 1) / kernel
    constant = math.lgamma(nu / 2) - math.lgamma((nu + 1) / 2) + math.log(math.pi * (nu - 2)) / 2
    loss = constant + np.log(variance).sum() / count / 2 + (nu + 1) / 2 * log_size

    # Each innovation affects all later variances, so the gradient is accumulated backwards in time.
    log_gradient = (nu - 2) / 2 * weights - nu / 2  # with respect to the log variance
    gradient = compute_decayed_sum((log_gradient * precision)[:0:-1], parameters.beta)[::-1].copy()
    rises, falls = np.maximum(shocks[:-1], 0), np.minimum(shocks[:-1], 0)
    rise_terms, fall_terms = gradient * rises, gradient * falls
    mu_gradient = -2 * (parameters.alpha * rise_terms.sum() + parameters.alpha_plus_gamma * fall_terms.sum())
    nu_gradient = (digamma(nu / 2) - digamma((nu + 1) / 2) + log_size) / 2 * count + log_gradient.sum() / (nu - 2)
    sums = (
        mu_gradient - weights @ slopes,
        gradient.sum(),
        rise_terms @ rises,
        fall_terms @ falls,
        gradient @ variance[:-1],
        -nu_gradient * nu**2,
    )
    return float(loss), np.array(sums) / count


class Garch(SingleSymbolModel):
    """GJR-GARCH(1,1) with simulated multi-step quantiles."""

    name = "garch"
    fit_seconds = 0.015

    def fit_symbol(self, bars: Bars, task: Task) -> dict[str, Floats]:
        bars, _ = remove_carry(bars)
        returns = compute_clipped_returns(bars)[1:][-_FIT_BARS:]
        scale = max(float(returns.std()), MIN_MOVE)
        parameters = estimate_garch(returns / scale)
        if task.column == "close":
            # The sample mean is mostly noise and would dominate a long horizon, so it is clipped.
            mean = np.clip(parameters.mu, 0, MAX_ANNUAL_DRIFT / bars.calendar.bars_per_year / scale)
            shape = _simulate_shape(parameters, task.horizon)
        else:
            shape, mean = (
                _estimate_empirical_shape(bars, task, np.sqrt(_forecast_variance(bars, parameters, scale)) * scale),
                0.0,
            )
        return {
            "parameters": np.array(parameters),
            "scale": np.array([scale, mean]),
            "shape": shape,
            "dividends_by_date": np.ones(1),
        }

    def predict_symbol(self, fit: Fit, bars: Bars, cutoffs: Ints) -> Prediction:
        (scale, mean), shape = fit.arrays["scale"], fit.arrays["shape"]
        task, (excess_bars, carry) = fit.task, remove_carry(bars)
        variance = _forecast_variance(excess_bars, Parameters(*fit.arrays["parameters"]), scale)[cutoffs]
        position = np.interp(np.log(variance), np.log(_GRID), np.arange(len(_GRID)))
        lower = np.minimum(position.astype(int), len(_GRID) - 2)
        fraction = (position - lower)[:, None, None]
        spread = (shape[lower] * (1 - fraction) + shape[lower + 1] * fraction) * np.sqrt(variance)[:, None, None]
        dividends = forecast_dividends(bars, cutoffs, task.horizon, by_date="dividends_by_date" in fit.arrays)
        drift = (mean * scale + carry[cutoffs, None]) * np.arange(1, task.horizon + 1) - dividends.expected
        quantiles = spread * scale + drift[..., None]
        widen_for_uncertain_drop(quantiles, dividends)
        return prediction_of(quantiles)


def _forecast_variance(bars: Bars, parameters: Parameters, scale: float) -> Floats:
    """Return the variance of the next return at each bar."""
    return compute_variances(compute_clipped_returns(bars)[1:] / scale, parameters)


def _simulate_shape(parameters: Parameters, horizon: int) -> Floats:
    """Return quantiles (grid, step, level) of cumulative shocks, in units of the first shock's standard deviation."""
    nu = 1 / parameters.inverse_nu
    # Stratified antithetic draws, permuted for each step, have much lower variance than random draws.
    lower = stdtrit(nu, (np.arange(_PATH_COUNT // 2) + 0.5) / _PATH_COUNT) * np.sqrt((nu - 2) / nu)
    draws = np.r_[lower, -lower[::-1]].astype(np.float32)
    growth = (parameters.beta + parameters.select_alpha(draws) * draws**2).astype(np.float32)
    # The lower bound of a variance that starts at 1, reached if every shock is zero.
    min_variance = parameters.omega / max(1 - parameters.beta, parameters.omega)
    grid = _GRID[max(int(_GRID.searchsorted(min_variance)) - 1, 0) :]
    variance, total, quantiles = grid[:, None].astype(np.float32), np.float32(0), []
    ranks, steps = (LEVELS * 2 * _PATH_COUNT).astype(int), np.unique(np.minimum(_SORTED_STEPS, horizon))
    for step, order in enumerate(_permute_draws(horizon), 1):
        total = total + np.sqrt(variance) * draws[order]
        variance = parameters.omega + variance * growth[order]
        if step in steps:
            ordered = np.sort(total, axis=1) if step > 1 else np.sqrt(grid)[:, None] * np.repeat(draws, 2)
            quantiles.append((ordered[:, ranks - 1] + ordered[:, ranks]) / 2)
    shape = interpolate_steps(np.stack(quantiles, axis=1), steps) / np.sqrt(grid)[:, None, None]
    return np.pad(shape, ((len(_GRID) - len(grid), 0), (0, 0), (0, 0)), mode="edge")


@lru_cache(1)
def _permute_draws(horizon: int) -> Ints:
    """Return the index of the draw for each (step, path)."""
    rng = np.random.default_rng(0)
    half = np.stack([rng.permutation(_PATH_COUNT) for _ in range(horizon)])
    return np.hstack([half, _PATH_COUNT - 1 - half])


def _estimate_empirical_shape(bars: Bars, task: Task, volatility: Floats) -> Floats:
    """Estimate the quantiles of an open, high or low from past outcomes over `volatility`. GARCH models only closes."""
    cutoffs = np.arange(max(1, len(bars) - _FIT_BARS), len(bars))
    scaled = compute_outcomes(bars, task.column, cutoffs, task.horizon) / volatility[cutoffs, None]
    prior = np.sqrt(np.arange(1, task.horizon + 1) / 2)[:, None] * KNOTS  # KNOTS has variance 2
    return np.tile(estimate_empirical_quantiles(scaled, prior), (len(_GRID), 1, 1))
