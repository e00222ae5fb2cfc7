"""Coverage test of the 90% intervals: Kupiec's hypothesis, with a HAC variance for dependent outcomes."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betainc

from candlecast.arrays import Flags, Floats
from candlecast.models.distribution import LEVELS
from candlecast.models.tracks import Track, compute_bar_labels
from candlecast.stats.significance import compute_hac_margin

NOMINAL_COVERAGE = 0.9
_COVERAGE_TOLERANCE = 0.015  # a smaller deviation is negligible, even if statistically significant
_ALPHA = 0.025  # one-sided


class Coverage(NamedTuple):
    """The empirical coverage and the half-width of its confidence interval."""

    share: float
    """The fraction of outcomes inside the interval, over all steps."""
    margin: float
    """Infinite if there are too few outcomes."""
    outcome_count: float
    """The number of non-overlapping outcomes."""

    @property
    def result(self) -> Literal["held", "too_narrow", "too_wide", "unknown"]:
        if np.isinf(self.margin):  # The binomial test needs no variance estimate.
            inside_count = self.share * self.outcome_count
            p_value = betainc(self.outcome_count - inside_count, inside_count + 1, 1 - NOMINAL_COVERAGE)
            return "too_narrow" if p_value < _ALPHA else "unknown"
        if abs(self.share - NOMINAL_COVERAGE) <= max(self.margin, _COVERAGE_TOLERANCE):
            return "held"
        return "too_narrow" if self.share < NOMINAL_COVERAGE else "too_wide"


def count_independent_outcomes(cutoff_count: int, overlap: int) -> float:
    """Return how many non-overlapping outcomes of `overlap` bars fit in the span of consecutive cutoffs."""
    return 1 + (cutoff_count - 1) / overlap


def find_covered(outcomes: Floats, quantiles: Floats, nominal: float) -> Flags:
    """Return a mask of the `outcomes` in the central interval with coverage `nominal`, whose bounds are in `LEVELS`."""
    index = LEVELS.tolist().index(round((1 - nominal) / 2, 12))
    return (quantiles[..., index] <= outcomes) & (outcomes <= quantiles[..., -1 - index])


def compute_coverage(tracks: Sequence[Track], nominal: float = NOMINAL_COVERAGE) -> Coverage | None:
    """Return the coverage of the central intervals of `tracks`, or None if they have no quantiles or no outcomes."""
    shares, labels = [], []
    for track in tracks:
        if track.quantiles is not None:
            outcomes = track.compute_scored_outcomes()
            is_observed = np.isfinite(outcomes[:, -1])
            shares.append(
                np.einsum("ij->i", find_covered(outcomes, track.quantiles, nominal), dtype=float)[is_observed]
                / track.horizon
            )
            labels.append(compute_bar_labels(track.bars)[track.cutoffs[is_observed]])
    if not sum(map(len, shares)):
        return None
    dates, _ = pd.factorize(np.concatenate(labels), sort=True)
    by_date = np.bincount(dates, np.concatenate(shares)) / np.bincount(dates)
    overlap = max(track.horizon for track in tracks)
    return Coverage(
        float(by_date.mean()), compute_hac_margin(by_date, overlap), count_independent_outcomes(len(by_date), overlap)
    )
