"""The standard backtests of value at risk (VaR) and expected shortfall (ES). A breach is a loss beyond the VaR."""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, betaln, ndtr, stdtrit, xlogy

from candlecast.arrays import Flags, Floats, Ints
from candlecast.stats.losses import compute_pinball_loss

BASEL_BARS = 250
_YELLOW_THRESHOLD, _RED_THRESHOLD = 0.95, 0.9999
_TAIL_POINT_COUNT = 2000


class Statistic(NamedTuple):
    """A test statistic and its p-value."""

    value: float
    p: float
    """The probability of a value at least as extreme, under the null hypothesis of correct forecasts."""


def run_kupiec_test(breaches: Flags, level: float) -> Statistic:
    """Run the two-sided likelihood ratio test that the breach rate equals `level` (Kupiec, 1995).

    The p-value is exact: the chi-squared approximation rejects 9% of correct models on 250 outcomes at 1%.
    """
    total = len(breaches)
    counts = np.arange(total + 1)
    null_log_likelihoods = xlogy(counts, level) + xlogy(total - counts, 1 - level)
    ratios = np.maximum(2 * (_compute_max_log_likelihood(counts, total) - null_log_likelihoods), 0)
    probabilities, ratio = np.exp(_compute_log_binomial(total, counts) + null_log_likelihoods), ratios[breaches.sum()]
    return Statistic(float(ratio), min(float(probabilities[ratios >= ratio - 1e-9].sum()), 1.0))


def run_christoffersen_test(breaches: Flags) -> Statistic:
    """Run the likelihood ratio test that a breach does not make the next likelier (Christoffersen, 1998).

    The p-value is exact given the breach count: the probability of at most the observed number of runs of breaches.
    """
    previous, current = breaches[:-1], breaches[1:]
    after_breach, after_other, pooled = (
        _compute_max_log_likelihood(int(part.sum()), len(part))
        for part in (current[previous], current[~previous], current)
    )
    ratio, count = max(2 * float(after_breach + after_other - pooled), 0.0), int(breaches.sum())
    runs = np.arange(1, count - np.count_nonzero(previous & current) + 1)
    log_counts = _compute_log_binomial(count - 1, runs - 1) + _compute_log_binomial(len(breaches) - count + 1, runs)
    p = float(np.exp(log_counts - _compute_log_binomial(len(breaches), count)).sum()) if count else 1.0
    return Statistic(ratio, min(p, 1.0))


def classify_basel_zone(breaches: Flags, level: float) -> tuple[str, float]:
    """Return the Basel Committee's traffic-light zone (1996) and the binomial CDF at the breach count."""
    cdf = float(bdtr(int(breaches.sum()), len(breaches), level))
    return "green" if cdf < _YELLOW_THRESHOLD else "yellow" if cdf < _RED_THRESHOLD else "red", cdf


def run_acerbi_szekely_test(loss: Floats, var: Floats, es: Floats, level: float, degrees: float = 4) -> Statistic:
    """Run the Z2 test of Acerbi and Szekely (2014). The statistic is negative if `es` is understated.

    Args:
        loss: The observed losses.
        var: The VaR forecast for each loss.
        es: The ES forecast for each loss.
        level: The tail probability, such as 0.025.
        degrees: The degrees of freedom of the Student-t tail that the p-value assumes.
    """
    ratios = np.where(loss > var, loss / np.maximum(es, 1e-12), 0)
    tail = stdtrit(degrees, level * (np.arange(_TAIL_POINT_COUNT) + 0.5) / _TAIL_POINT_COUNT)
    # The breach count is binomial. Conditional on it, the sum of `ratios` is approximately normal.
    counts = np.arange(1, len(loss) + 1)
    count_probabilities = np.diff(bdtr(np.arange(len(loss) + 1), len(loss), level))
    conditional_p_values = ndtr((counts - ratios.sum()) / np.sqrt(counts * np.var(tail / tail.mean())))
    return Statistic(
        float(1 - ratios.mean() / level), float(count_probabilities @ conditional_p_values) if ratios.any() else 1.0
    )


def compute_tail_loss(loss: Floats, var: Floats, level: Floats | float) -> Floats:
    """Return the pinball loss of `var` at tail probability `level`, which the true VaR minimizes in expectation."""
    return compute_pinball_loss(loss, var, 1 - level)


def _compute_max_log_likelihood(count: Ints | int, total: int) -> Floats:
    log_likelihood: Floats = xlogy(count, count / max(total, 1)) + xlogy(total - count, 1 - count / max(total, 1))
    return log_likelihood


def _compute_log_binomial(total: int, count: Ints | int) -> Floats:
    log_binomial: Floats = -np.log(max(total, 0) + 1) - betaln(total - count + 1, count + 1)
    return log_binomial
