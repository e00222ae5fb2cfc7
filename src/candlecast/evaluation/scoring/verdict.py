"""Verdicts as data: the result, gain, interval and reason for each question, and the class of a trading result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from candlecast.evaluation.scoring.comparison import REQUIRED_BASELINES, Comparison, select_deciding_comparison
from candlecast.stats.decision import Outcome

type Reason = Literal[
    "tested",
    "is_baseline",
    "too_few_outcomes",
    "gross_failure",
    "likely_leak",
    "coarse_prices",
    "few_symbols",
    "untested",
    "no_output",
]
type TradingResult = Literal["never_traded", "always_long", "costs_exceed_gain", "insignificant_lead", "ordinary"]


@dataclass(frozen=True)
class Decision:
    """The verdict on one model for one question: `price`, `range` or `direction`."""

    model: str
    question: str
    result: Outcome | None
    """None if the model has no output for the question."""
    reason: Reason
    """`tested` if the interval alone determines `result`; otherwise the condition that takes precedence."""
    baseline: str | None = None
    gain: float | None = None
    """The fraction of the baseline's loss that the model saves. Negative if its loss is larger."""
    margin: float = math.inf
    """The half-width of the confidence interval of `gain`. Infinite if there are too few outcomes."""
    outcome_count: int = 0
    """The number of non-overlapping outcomes."""
    likely_leak: bool = False
    """Whether the gain or an input indicates a leak. If so, `result` is never `better`."""
    dominant_symbols: Sequence[str] = ()
    """The symbols without which a pooled gain is not significant."""

    @property
    def interval(self) -> tuple[float, float] | tuple[None, None]:
        if self.gain is None or math.isinf(self.margin):
            return None, None
        return self.gain - self.margin, self.gain + self.margin


def decide_questions(comparisons: Sequence[Comparison], model: str, *, has_quantiles: bool) -> dict[str, Decision]:
    """Return the decision on `model` for each question. Without quantiles, a model has only a `direction` output."""
    decisions = {}
    for question in REQUIRED_BASELINES:
        if comparison := select_deciding_comparison(comparisons, model, question):
            decisions[question] = decide_comparison(comparison)
        elif has_quantiles or question == "direction":
            decisions[question] = Decision(model, question, "unclear", "untested")
        else:
            decisions[question] = Decision(model, question, None, "no_output")
    return decisions


def decide_comparison(comparison: Comparison) -> Decision:
    """Return the decision that `comparison` supports."""
    return Decision(
        comparison.model,
        comparison.question,
        comparison.result,
        _find_reason(comparison),
        baseline=comparison.baseline,
        gain=comparison.gain,
        margin=comparison.margin,
        outcome_count=len(comparison.gains) // comparison.overlap,
        likely_leak=comparison.leaks,
        dominant_symbols=comparison.influential_symbols,
    )


def _find_reason(comparison: Comparison) -> Reason:
    is_significant = comparison.gain > comparison.margin
    if comparison.model == comparison.baseline:
        return "is_baseline"
    if math.isinf(comparison.margin):
        return "gross_failure" if comparison.is_gross_failure else "too_few_outcomes"
    if comparison.leaks and is_significant:
        return "likely_leak"
    if comparison.coarse and is_significant:
        return "coarse_prices"
    return "few_symbols" if comparison.influential_symbols else "tested"


def has_tradable_skill(comparisons: Sequence[Comparison], model: str) -> bool:
    """Return whether `model` is `better` on `price` or `direction`."""
    decisive = (select_deciding_comparison(comparisons, model, question) for question in ("price", "direction"))
    return any(comparison and comparison.result == "better" for comparison in decisive)


def classify_trading(summary: Mapping[str, Any]) -> TradingResult:
    """Classify the summary of a trading simulation.

    A lead over buy-and-hold is insignificant unless the lower bound of its Sharpe ratio exceeds both zero and the
    Sharpe ratio of buy-and-hold.
    """
    net_return, benchmark = summary["return"], summary["buy_and_hold"]
    if not summary["trades"]:
        return "never_traded"
    if net_return == benchmark["return"]:
        return "always_long"
    if net_return <= 0 < summary["before_costs"]["return"]:
        return "costs_exceed_gain"
    is_insignificant = (summary["sharpe_low"] or 0) <= max(benchmark["sharpe"] or 0, 0)
    return "insignificant_lead" if net_return > benchmark["return"] and is_insignificant else "ordinary"
