"""Scales the volatility of `auto` by the user inputs that significantly predict the size of later returns."""

from dataclasses import dataclass

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.features.smoothing import fill_non_finite, shift_rows

_MIN_ROWS = 100
# A term's weight ramps from 0 to 1 between these t statistics, which are high because many terms are tested.
_MIN_T_STATISTIC, _FULL_WEIGHT_T_STATISTIC = 3.2, 4.5
_MAX_RELATIVE_SIZE = 25  # multiples of the mean; limits the influence of a bad tick
_MAX_LOG_FACTOR = 2.5
_ITERATIONS, _PENALTY = 8, 1e-3  # for iteratively reweighted least squares


@dataclass(frozen=True, eq=False)
class InputScale:
    """A `ScaleEffect` that is log-linear in the inputs, with separate weights for each lead."""

    terms: Floats
    """(bar, term), from `build_terms`."""
    weights: Floats
    """(term + 1, lead): the intercept is last."""

    def _compute_factors(self, cutoffs: Ints | slice) -> Floats:
        log_factors = self.terms[cutoffs] @ self.weights[:-1] + self.weights[-1]
        factors: Floats = np.exp(np.clip(log_factors, -_MAX_LOG_FACTOR, _MAX_LOG_FACTOR))
        return factors

    @property
    def historical_factors(self) -> Floats:
        return fill_non_finite(shift_rows(self._compute_factors(slice(None))[:, 0]), 1.0)

    def forecast_factors(self, cutoffs: Ints, horizon: int) -> Floats:
        factors = self._compute_factors(cutoffs)[:, :horizon]
        return np.pad(factors, ((0, 0), (0, horizon - factors.shape[1])), constant_values=1)


def build_terms(inputs: Floats) -> Floats:
    """Return `inputs` and their absolute values, since an extreme of either sign can predict volatility."""
    return np.hstack([inputs, np.abs(inputs)])


def fit_input_scale(terms: Floats, sizes: Floats, controls: Floats) -> Floats:
    """Fit a gamma regression with a log link for each lead.

    Args:
        terms: (row, term) candidate predictors.
        sizes: (row, lead) later absolute returns, divided by their expected values.
        controls: (row, control) predictors that the networks already use, so that terms get no credit for them.

    Returns:
        The weights, with shape (term + 1, lead). The intercept is last.
    """
    weights = np.zeros((terms.shape[1] + 1, sizes.shape[1]))
    for lead, size in enumerate(sizes.T):
        if (is_finite := np.isfinite(size)).sum() < _MIN_ROWS or not size[is_finite].any():
            break
        x, y = terms[is_finite], np.minimum(size[is_finite] / size[is_finite].mean(), _MAX_RELATIVE_SIZE)
        fixed, selected = np.column_stack([controls[is_finite], np.ones(len(y))]), list[int]()
        shrinkage = np.zeros(x.shape[1])
        while True:  # Forward selection, because an input and its absolute value can be collinear.
            design = np.column_stack([x[:, selected], fixed])
            coefficients = _fit_gamma_regression(design, y)
            scores = np.abs(_compute_score_statistics(design, y / np.exp(design @ coefficients) - 1, x))
            if scores.max() <= _MIN_T_STATISTIC or int(scores.argmax()) in selected:
                break
            selected.append(int(scores.argmax()))
            shrinkage[selected[-1]] = min(
                (scores.max() - _MIN_T_STATISTIC) / (_FULL_WEIGHT_T_STATISTIC - _MIN_T_STATISTIC), 1
            )
        weights[selected, lead] = coefficients[: len(selected)] * shrinkage[selected]
        weights[-1, lead] = -np.log(np.exp(x @ weights[:-1, lead]).mean())  # Normalize the mean factor to 1.
    return weights


def _fit_gamma_regression(design: Floats, sizes: Floats) -> Floats:
    pseudoinverse = np.linalg.solve(design.T @ design + _PENALTY * np.eye(design.shape[1]), design.T)
    weights = np.zeros(design.shape[1])
    for _ in range(_ITERATIONS):
        step = pseudoinverse @ (sizes / np.exp(design @ weights) - 1)
        weights += step / max(1, np.abs(design @ step).max())
    return weights


def _compute_score_statistics(design: Floats, residuals: Floats, candidates: Floats) -> Floats:
    """Return the t statistic for adding each candidate. The variance uses block sums, because errors cluster."""
    orthogonal = candidates - design @ np.linalg.lstsq(design, candidates)[0]
    products = orthogonal * residuals[:, None]
    blocks = np.add.reduceat(products - products.mean(axis=0), np.arange(0, len(products), 20))
    scores: Floats = products.sum(axis=0) / np.sqrt((blocks**2).sum(axis=0) + 1e-3)
    return scores
