"""Sentences for the decisions of `evaluation.scoring.verdict`, on price, range, direction and trading."""

import math
from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from candlecast.evaluation.scoring.verdict import Decision, classify_trading, decide_questions
from candlecast.evaluation.walkforward.run import Run
from candlecast.report.common import formats
from candlecast.report.common.phrases import OUTCOME_VERBS, format_gain, format_margin, format_return, join_names
from candlecast.stats.decision import Outcome
from candlecast.stats.significance import MIN_OUTCOME_COUNT
from candlecast.text import format_count
from candlecast.trading.simulation import Simulation

_LEAK_WARNING = "The simulated trades mean nothing while the forecasts appear to know the future."
_BASELINE_NAMES: dict[tuple[str, str | None], str] = {
    ("price", "naive"): '"no change"',
    ("price", "drift"): "the past trend",
    ("price", "garch"): "GARCH",
    ("direction", "garch"): "GARCH",
    ("range", "naive"): "the recent-volatility range",
    ("range", "garch"): "GARCH, the professional standard",
    ("direction", "drift"): "the past share of rises",
    ("direction", "naive"): "a coin toss",
}
_BASELINE_PAIRS = {"price": 'both "no change" and the past trend', "range": "both GARCH and recent volatility"}
_COVERAGE_OPENINGS = {
    "held": "Its ranges held",
    "too_narrow": "Its ranges were too narrow",
    "too_wide": "Its ranges were on the wide side",
    "unknown": "It is too early to judge its ranges",
}


class QuestionVerdict(TypedDict):
    """A `Decision` and its sentence, as stored in summary.json. `low` and `high` are the bounds of its interval."""

    result: Outcome | None
    model: str
    baseline: str | None
    gain: float | None
    low: float | None
    high: float | None
    outcomes: int
    likely_leak: bool
    sentence: str
    coverage: NotRequired[dict[str, Any]]
    """For `range`: the `share` of outcomes in the 90% range, its `margin`, and the `result` of the coverage test."""


class Verdict(dict[str, QuestionVerdict]):
    """The verdicts on `price`, `range` and `direction`, as in summary.json."""

    def __repr__(self) -> str:
        return "\n".join(f"{question}: {entry['result']}. {entry['sentence']}" for question, entry in self.items())


def explain_missing_backtest(run: Run) -> str:
    """Explain why `run` has no backtest outcomes."""
    if not run.backtest:
        return "Not tested: the backtest was skipped."
    return "No outcomes yet since the model was trained." if run.saved_verdict else "There are no outcomes to judge by."


def build_verdict(run: Run) -> Verdict:
    """Return the verdict on the primary model of `run`."""
    model = run.primary_model
    has_quantiles = all(track.quantiles is not None for track in (*run.tested, *run.live) if track.model == model)
    decisions = decide_questions(run.comparisons, model, has_quantiles=has_quantiles)
    verdict = Verdict({question: build_question_verdict(run, decision) for question, decision in decisions.items()})
    if coverage := run.coverage:
        margin = coverage.margin if math.isfinite(coverage.margin) else None
        verdict["range"]["coverage"] = {"result": coverage.result, "share": coverage.share, "margin": margin}
    return verdict


def build_question_verdict(run: Run, decision: Decision) -> QuestionVerdict:
    """Return `decision` with its sentence."""
    low, high = decision.interval
    return QuestionVerdict(
        result=decision.result,
        model=decision.model,
        baseline=decision.baseline,
        gain=decision.gain,
        low=low,
        high=high,
        outcomes=decision.outcome_count,
        likely_leak=decision.likely_leak,
        sentence=explain_missing_backtest(run) if decision.reason == "untested" else _describe_decision(decision),
    )


def _describe_decision(decision: Decision) -> str:
    if decision.result is None or decision.gain is None:
        return "This model only gives the probability of a rise."
    gain, baseline = format_gain(decision.gain), _BASELINE_NAMES[decision.question, decision.baseline]
    match decision.reason:
        case "is_baseline":
            return "This model is the baseline itself."
        case "too_few_outcomes":
            counts = f"{decision.outcome_count} of {MIN_OUTCOME_COUNT}"
            return f"Too few separate outcomes to tell ({counts}): {gain} than {baseline}."
        case "gross_failure":
            return f"Lost to {baseline}: {gain}, which is too much for chance even on so few outcomes."
        case "likely_leak":
            return f"It had {gain} than {baseline}, but that is a likely leak, and no skill."
        case "coarse_prices":
            return f"It had {gain} than {baseline}, but prices move mostly by one tick, so that is only rounding."
        case "few_symbols":
            symbols = decision.dominant_symbols
            names = ", ".join(symbols[:3]) + (" and others" if symbols[3:] else "")
            return f"It had {gain} than {baseline}, but that rests on {names}: the rest show no clear gain."
    if decision.result == "better":
        baseline = _BASELINE_PAIRS.get(decision.question, baseline)
    return f"{OUTCOME_VERBS[decision.result].capitalize()} {baseline}: {gain} ({format_margin(decision.margin)})."


def format_headline(run: Run, *, saved: bool = False) -> str:
    """Summarise the verdict, starting with the ranges. If `saved`, use the verdict stored with a loaded model."""
    verdict: Mapping[str, Any] = (run.saved_verdict or {}) if saved else build_verdict(run)
    if any(entry.get("likely_leak") for entry in verdict.values()):
        source = (
            f"The input {join_names([formats.truncate_name(name) for name in run.inputs], 'or')}"
            if run.inputs
            else "Something in these prices"
        )
        return f"No. {source} appears to know the future: markets do not allow such skill."
    results = {question: entry["result"] for question, entry in verdict.items() if _is_decided(entry)}
    results.pop("range", None)
    is_too_narrow = verdict["range"].get("coverage", {}).get("result") == "too_narrow"
    has_failed = verdict["range"]["result"] == "worse" and (is_too_narrow or results.get("price") == "worse")
    sentences = ["No." if has_failed else "", _describe_ranges(verdict["range"])]
    for outcome, opening, conjunction in (
        ("better", "It beat the baselines on", "and"),
        ("worse", "It lost to a baseline on", "and"),
        ("unclear", "It has no proven edge on", "or"),
    ):
        if questions := [question for question, result in results.items() if result == outcome]:
            sentences.append(f"{opening} {join_names(questions, conjunction)}.")
    return " ".join(filter(None, sentences)) or "Too little was tested to know whether to trust it."


def _is_decided(entry: Mapping[str, Any]) -> bool:
    """Return whether the outcomes sufficed to test the question of `entry`."""
    return entry["low"] is not None or entry["result"] == "worse"


def _describe_ranges(entry: Mapping[str, Any]) -> str:
    result, coverage = entry["result"], entry.get("coverage")
    baseline = "GARCH's" if result == "better" or entry["baseline"] == "garch" else "those from recent volatility"
    comparison = f"{OUTCOME_VERBS[result]} {baseline}" if result in ("better", "worse") else None
    if not coverage:
        return f"Its ranges {comparison}." if comparison else ""
    share = f"{coverage['share']:.0%} of outcomes fell in the 90% range."
    if result == "worse" and coverage["result"] == "unknown":
        return f"Its ranges {comparison}; {share}"
    return f"{_COVERAGE_OPENINGS[coverage['result']]}: {share}" + (f" They {comparison}." if comparison else "")


def build_trading_summary(run: Run) -> dict[str, Any] | None:
    """Return the `trading` entry of summary.json, or None if there is no simulation."""
    if not run.trading:
        return None
    summary = run.trading.summary
    return {
        "sentence": _LEAK_WARNING if run.leaks else _describe_trading_result(summary),
        "rule": _describe_trading_rule(run.trading),
        "always_long": classify_trading(summary) == "always_long",
        **summary,
    }


def _describe_trading_rule(simulation: Simulation) -> str:
    spec, track = simulation.spec, simulation.tracks[0]
    event = "a rise" if track.column == "close" else f"the {track.column} being above the last close"
    short_rule = f"be short if it is below {100 * (1 - spec.threshold):g}%; " if spec.short else ""
    allocation = (
        " Each symbol has an equal share of the money, in cash until its test begins."
        if len(simulation.tracks) > 1
        else ""
    )
    duration = formats.format_duration(track.horizon, track.bars.calendar)
    return (
        f"After each close, be long if the probability of {event} {duration} ahead, if the price "
        f"moves, is above {100 * spec.threshold:g}%; {short_rule}otherwise hold cash. Orders fill in the next bar that "
        f"trades: at its open, or its close if it has no usable open. Each costs {spec.fee:g} bp in fees and "
        f"{spec.slippage:g} bp in slippage (1 bp is 0.01%).{allocation}"
    )


def _describe_trading_result(summary: Mapping[str, Any]) -> str:
    net_return = format_return(summary["return"])
    benchmark = f"buy-and-hold {format_return(summary['buy_and_hold']['return'])}"
    opening = f"Trading it {net_return} after costs in {format_count(summary['trades'], 'trade')}; {benchmark}."
    match classify_trading(summary):
        case "never_traded":
            return f"The rule never traded; {benchmark}."
        case "always_long":
            return "The rule was always long, so it equals buy-and-hold: the forecasts added nothing."
        case "costs_exceed_gain":
            cost, gross_return = summary["fee"] + summary["slippage"], summary["before_costs"]["return"]
            costs = f"Costs of {cost / 100:.3g}% an order ate a gain of {gross_return:,.1%}"
            return f"{opening} {costs}: it breaks even at {summary['break_even_cost'] / 100:.2g}%."
        case "insignificant_lead":
            return f"{opening} The lead could be luck."
    return opening
