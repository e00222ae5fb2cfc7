"""A portfolio's risk estimates, with their backtests, contributions and historical scenarios."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from candlecast.arrays import Floats, Ints
from candlecast.evaluation.walkforward.run import Run
from candlecast.portfolio import scenarios
from candlecast.portfolio.currencies import get_major_currency
from candlecast.portfolio.risk import monte_carlo
from candlecast.portfolio.risk.measures import ES, LEVELS, VAR
from candlecast.portfolio.risk.models import BASELINES
from candlecast.portfolio.valuation import Portfolio
from candlecast.stats import var_backtests
from candlecast.stats.decision import classify_gain
from candlecast.stats.significance import MIN_OUTCOME_COUNT, compute_hac_margin

VAR_LEVEL = 0.01
ES_LEVEL = 0.025
"""The levels that the Basel rules use."""
_EPISODE_COUNT = 5
_SIGNIFICANCE_LEVEL = 0.05
_MIN_NET_SHORTFALL = 0.2  # relative to the absolute contributions; below it, they nearly cancel
_MIN_SHORTFALL = 0.02  # relative to the sum of the holdings' standard deviations
_MIN_EXPECTED_BREACHES = 2.5  # one year at 1%; with fewer, the tests have little power


class RiskVerdict(NamedTuple):
    """The result of the primary model's backtest of one step, at `VAR_LEVEL` and `ES_LEVEL`."""

    breach_count: int
    expected_breach_count: float
    failed_tests: list[str]
    """Any of `kupiec`, `christoffersen` and `shortfall`."""
    step: int

    @property
    def has_power(self) -> bool:
        return self.expected_breach_count / self.step >= _MIN_EXPECTED_BREACHES


def is_rejected(p_value: float) -> bool:
    """Return whether a backtest with `p_value` rejects the model."""
    return p_value < _SIGNIFICANCE_LEVEL


@dataclass(frozen=True, eq=False, repr=False)
class Assessment:
    """The risk estimates of every model, and the statistics derived from them."""

    run: Run
    """The forecasts of the risk factors."""
    portfolio: Portfolio
    horizon: int
    cutoffs: Ints
    """The portfolio's tested bars, then its last."""
    risks: Mapping[str, Floats]
    """By model, the primary model first: (cutoff, step, level, VaR and ES), at `steps`."""
    draws: Floats
    """(step, factor, path): the primary model's sampled log returns from the last bar, at every step."""

    @property
    def primary_model(self) -> str:
        return self.run.primary_model

    @property
    def steps(self) -> list[int]:
        return sorted({1, self.horizon})

    @cached_property
    def losses(self) -> Floats:
        """Observed losses, of shape (cutoff, step); NaN where not yet observed."""
        return np.stack([self.portfolio.compute_losses(self.cutoffs, step) for step in self.steps], axis=1)

    def build_table(self, times: pd.Index) -> pd.DataFrame:
        """Return one row per model, cutoff, step and level. `times` labels the portfolio's bars."""
        risks = np.stack([*self.risks.values()])
        model, cutoff, step, level = np.indices(risks.shape[:-1]).reshape(4, -1)
        return pd.DataFrame(
            {
                "model": pd.Index([*self.risks], dtype=str)[model],
                "cutoff": times[self.cutoffs[cutoff]],
                "step": np.array(self.steps)[step],
                "level": LEVELS[level],
                "var": risks[..., VAR].ravel(),
                "es": risks[..., ES].ravel(),
                "loss": self.losses[cutoff, step],
            }
        )

    @cached_property
    def path_losses(self) -> Floats:
        """The portfolio's sampled losses from the last bar, of shape (step, path), at every step."""
        return self.portfolio.compute_path_losses(self.draws)

    def allocate_shortfall(self, step: int) -> tuple[Floats, Floats]:
        """Return each holding's contribution to the ES at `ES_LEVEL`, and its share. Shares are NaN if hedged."""
        losses = self._compute_holding_losses(step)
        contributions = monte_carlo.compute_contributions(losses, self.path_losses[step - 1], ES_LEVEL)
        total = contributions.sum()
        is_hedged = total <= max(
            _MIN_NET_SHORTFALL * np.abs(contributions).sum(), _MIN_SHORTFALL * losses.std(axis=1).sum()
        )
        return contributions, contributions / (np.nan if is_hedged else total)

    def allocate_to_currency(self, currency: str) -> float:
        """Return the part of the horizon's ES at `ES_LEVEL` that is due to the exchange rate of `currency`."""
        account, symbol = self.portfolio.account, self.portfolio.rate_symbols[currency]
        is_exposed = [get_major_currency(holding.currency) == currency for holding in account.holdings]
        values = (account.weights[:, None] - self._compute_holding_losses(self.horizon))[is_exposed].sum(axis=0)
        losses = values * np.expm1(-self.draws[-1, list(self.portfolio.prices).index(symbol)])
        return monte_carlo.compute_contributions(losses[None], self.path_losses[-1], ES_LEVEL).item()

    @cached_property
    def episodes(self) -> dict[str, list[scenarios.Episode]]:
        """The worst periods of one `bar` and of the `horizon`, and the maximum `drawdown`."""
        lengths = zip(("bar", "horizon"), self.steps, strict=False)
        episodes = {kind: scenarios.find_worst_periods(self.portfolio, step, _EPISODE_COUNT) for kind, step in lengths}
        return episodes | {"drawdown": scenarios.find_max_drawdown(self.portfolio)}

    @cached_property
    def tests(self) -> list[dict[str, Any]]:
        """Backtest statistics: one row per model, step and level with observed outcomes."""
        return [
            self._run_tests(model, step_index, level)
            for model in self.risks
            for step_index in np.flatnonzero(np.isfinite(self.losses).any(axis=0)).tolist()
            for level in range(len(LEVELS))
        ]

    @cached_property
    def comparisons(self) -> list[dict[str, Any]]:
        """One row per tested model, step and baseline: the tail-loss ratio, its 95% margin, and the decision."""
        pairs = dict.fromkeys((row["model"], row["step"]) for row in self.tests)
        return [self._compare_models(model, baseline, step) for model, step in pairs for baseline in BASELINES]

    def compute_verdict(self, step: int) -> RiskVerdict | None:
        """Return the primary model's verdict at `step`, or None if too few outcomes do not overlap."""
        rows = {row["level"]: row for row in self.tests if (row["model"], row["step"]) == (self.primary_model, step)}
        if "kupiec" not in (row := rows.get(VAR_LEVEL, {})):
            return None
        levels = {"kupiec": VAR_LEVEL, "christoffersen": VAR_LEVEL, "shortfall": ES_LEVEL}
        failed_tests = [name for name, level in levels.items() if is_rejected(rows[level][f"{name}_p"])]
        return RiskVerdict(row["breaches"], row["outcomes"] * VAR_LEVEL, failed_tests, step)

    def _compute_holding_losses(self, step: int) -> Floats:
        losses: Floats = -self.portfolio.account.weights[:, None] * self.portfolio.convert_returns(self.draws[step - 1])
        return losses

    def _compare_models(self, model: str, baseline: str, step: int) -> dict[str, Any]:
        model_losses, baseline_losses = (
            self._compute_tail_losses(name, self.steps.index(step)).mean(axis=1) for name in (model, baseline)
        )
        baseline_mean = float(baseline_losses.mean()) or np.nan  # zero for a perfect hedge
        ratio = float(model_losses.mean()) / baseline_mean
        margin = compute_hac_margin(model_losses - baseline_losses, step) / baseline_mean
        row = {"model": model, "baseline": baseline, "step": step, "result": classify_gain(1 - ratio, margin)}
        statistics = {"tail_loss_ratio": ratio, "margin": margin}
        return row | {name: value if np.isfinite(value) else None for name, value in statistics.items()}

    def _compute_tail_losses(self, model: str, step_index: int) -> Floats:
        valid_mask = np.isfinite(self.losses[:, step_index])
        return var_backtests.compute_tail_loss(
            self.losses[valid_mask, step_index, None], self.risks[model][valid_mask, step_index, :, VAR], LEVELS
        )

    def _run_tests(self, model: str, step_index: int, level_index: int) -> dict[str, Any]:
        valid_mask, step, level = (
            np.isfinite(self.losses[:, step_index]),
            self.steps[step_index],
            float(LEVELS[level_index]),
        )
        loss, (var, es) = self.losses[valid_mask, step_index], self.risks[model][valid_mask, step_index, level_index].T
        breaches = loss > var
        row = {"model": model, "step": step, "level": level, "outcomes": len(loss), "breaches": int(breaches.sum())}
        row["tail_loss"] = float(var_backtests.compute_tail_loss(loss, var, level).mean())
        non_overlapping = slice((len(loss) - 1) % step, None, step)  # the tests assume outcomes that do not overlap
        if len(breaches[non_overlapping]) < MIN_OUTCOME_COUNT:
            return row
        statistics = {
            "kupiec": var_backtests.run_kupiec_test(breaches[non_overlapping], level),
            "christoffersen": var_backtests.run_christoffersen_test(breaches[non_overlapping]),
            "shortfall": var_backtests.run_acerbi_szekely_test(
                loss[non_overlapping], var[non_overlapping], es[non_overlapping], level
            ),
        }
        for name, statistic in statistics.items():
            row |= {name: statistic.value, f"{name}_p": statistic.p}
        recent = breaches[non_overlapping][-var_backtests.BASEL_BARS :]
        zone, _ = var_backtests.classify_basel_zone(recent, level)
        # With few outcomes, the Basel rule would flag even zero breaches.
        return row | {"traffic_light": zone if recent.any() else "green"}
