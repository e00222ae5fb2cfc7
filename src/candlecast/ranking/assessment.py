"""The statistics of a ranking's backtest, and its verdict.

The information coefficient (IC) of a cutoff is the correlation, across symbols, between score and outcome.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.ranking.cross_section import compute_correlation, compute_mean, compute_percentiles, compute_ranks
from candlecast.ranking.registry import BASELINES
from candlecast.ranking.walkforward import Scores
from candlecast.specs.ranking import TopPortfolioSpec
from candlecast.stats.decision import classify_gain
from candlecast.stats.significance import compute_hac_margin
from candlecast.trading.top_portfolio import TopPortfolio, find_locked_bars

QUINTILE_COUNT = 5
_DEFAULT_TOP = 20
_DECAY_HORIZONS = (1, 2, 3, 5, 10, 20)


@dataclass(frozen=True, eq=False)
class Assessment:
    """Evaluates the tested `scores`, and a portfolio with `top` and `buffer` as in `TopPortfolio`."""

    scores: Scores
    top: int
    buffer: int

    @classmethod
    def from_scores(cls, scores: Scores, spec: TopPortfolioSpec) -> Assessment:
        """Derive the defaults of `spec` from the number of members at the last bar."""
        member_count = int(scores.panel.is_member[:, -1].sum())
        top = min(spec.top or min(_DEFAULT_TOP, member_count // QUINTILE_COUNT), member_count)
        return cls(scores, top, (member_count - top) // 2 if spec.buffer is None else spec.buffer)

    @property
    def model(self) -> str:
        """The model that the verdict is about."""
        return self.scores.run.primary_model

    @property
    def horizon(self) -> int:
        return self.scores.run.settings.horizon

    @cached_property
    def outcomes(self) -> Floats:
        """(symbol, cutoff)"""
        return self._compute_outcomes(self.horizon)

    @cached_property
    def cutoffs(self) -> Ints:
        """The indices, among the tested cutoffs, of those with an outcome."""
        return np.flatnonzero(np.isfinite(self.outcomes).sum(axis=0) > 2)

    @cached_property
    def ics(self) -> dict[str, Floats]:
        """By model, the IC at each of `cutoffs`. It is empty if there are none."""
        tested = self.scores.tested if len(self.cutoffs) else {}
        return {model: compute_correlation(scores, self.outcomes)[self.cutoffs] for model, scores in tested.items()}

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        """A row per model. `turnover` is the fraction of the top quintile that is replaced per bar."""
        rows, outcome_percentiles = [], compute_percentiles(self.outcomes)
        for model, ics in self.ics.items():
            scores = self.scores.tested[model]
            percentiles = compute_percentiles(np.where(np.isfinite(self.outcomes), scores, np.nan))
            quintile_returns = [_average(values) for values in _compute_quintile_means(self.outcomes, percentiles)]
            is_top = compute_percentiles(scores) > 1 - 1 / QUINTILE_COUNT
            rows.append(
                {
                    "model": model,
                    "ic": float(ics.mean()),
                    "ic_margin": compute_hac_margin(ics, self.horizon),
                    "rank_ic": float(compute_correlation(percentiles, outcome_percentiles)[self.cutoffs].mean()),
                    "icir": float(ics.mean() / ics.std(ddof=1)) if np.ptp(ics) else math.nan,
                    "quintile_returns": quintile_returns,
                    "spread": quintile_returns[-1] - quintile_returns[0],
                    "turnover": _average(compute_mean(1.0 - is_top[:, :-1], is_top[:, 1:])),
                }
            )
        return rows

    @cached_property
    def decay(self) -> list[dict[str, Any]]:
        """The IC of the same scores against the outcomes of other horizons."""
        rows = []
        for horizon in sorted({*_DECAY_HORIZONS, self.horizon}) if self.ics else ():
            outcomes = self._compute_outcomes(horizon)
            for model, scores in self.scores.tested.items():
                rows.append({"model": model, "horizon": horizon, "ic": _average(compute_correlation(scores, outcomes))})
        return rows

    @cached_property
    def quintile_curves(self) -> Floats:
        """(quintile, cutoff): the growth relative to the universe, rebalanced at every bar without costs."""
        outcomes = self._compute_outcomes(1)
        means = _compute_quintile_means(outcomes, compute_percentiles(self.scores.tested[self.model]))
        curves: Floats = np.nancumprod((1 + means) / (1 + compute_mean(outcomes)), axis=1) - 1
        return curves

    @cached_property
    def verdict(self) -> dict[str, Any] | None:
        """`better` if the IC clearly exceeds zero and every baseline's, and `worse` if it is clearly below any."""
        if not self.ics:
            return None
        ics = self.ics[self.model]
        comparisons = [self._test_gain("zero", ics)]
        comparisons += [self._test_gain(name, ics - self.ics[name]) for name in BASELINES if name != self.model]
        results = {comparison["result"] for comparison in comparisons}
        result = "worse" if "worse" in results else "unclear" if "unclear" in results else "better"
        return {"result": result, "ic": comparisons[0]["gain"], "comparisons": comparisons}

    @cached_property
    def portfolio(self) -> TopPortfolio:
        panel, first = self.scores.panel, self.scores.first_cutoff
        return TopPortfolio(
            compute_ranks(self.scores.tested[self.model]).T,
            np.where(panel.is_traded, panel.close, np.nan)[:, first:].T,
            (panel.align_values(self.scores.run.prices, find_locked_bars) == 1)[:, first:].T,
            self.top,
            self.buffer,
            self.scores.run.settings,
            panel.clock.calendar.bars_per_year,
        )

    def _compute_outcomes(self, horizon: int) -> Floats:
        return self.scores.panel.compute_outcomes(horizon)[:, self.scores.first_cutoff : -1]

    def _test_gain(self, baseline: str, gains: Floats) -> dict[str, Any]:
        gain, margin = float(gains.mean()), compute_hac_margin(gains, self.horizon)
        return {"baseline": baseline, "gain": gain, "margin": margin, "result": classify_gain(gain, margin)}


def _compute_quintile_means(outcomes: Floats, percentiles: Floats) -> Floats:
    """Return (quintile, cutoff), from the lowest scores to the highest."""
    quintiles = np.floor(percentiles * QUINTILE_COUNT)
    return np.stack([compute_mean(outcomes, quintiles == index) for index in range(QUINTILE_COUNT)])


def _average(series: Floats) -> float:
    return float(compute_mean(series))
