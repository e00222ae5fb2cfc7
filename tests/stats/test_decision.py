"""The decision rule at its boundaries, and against SciPy's t-test."""

import numpy as np
import pytest
from scipy import stats

from candlecast.stats.decision import classify_gain


@pytest.mark.parametrize(
    ("gain", "margin", "expected"),
    [
        (0.02, 0.01, "better"),
        (-0.02, 0.01, "worse"),
        (0.01, 0.01, "unclear"),
        (-0.01, 0.01, "unclear"),
        (0, 0, "unclear"),
        (5, np.inf, "unclear"),
        (np.nan, 0.01, "unclear"),
        (0.02, np.nan, "unclear"),
    ],
)
def test_classification_boundaries(gain, margin, expected):
    assert classify_gain(gain, margin) == expected


def test_classification_matches_two_sided_t_test():
    samples = np.random.default_rng(0).normal(np.linspace(-1, 1, 100)[:, None], 1, (100, 30))
    reference = stats.ttest_1samp(samples, 0, axis=1)
    expected = np.where(reference.pvalue < 0.05, np.where(reference.statistic > 0, "better", "worse"), "unclear")
    margins = stats.t.ppf(0.975, 29) * stats.sem(samples, axis=1)
    assert list(map(classify_gain, samples.mean(axis=1), margins, strict=True)) == expected.tolist()
    assert set(expected) == {"better", "unclear", "worse"}
