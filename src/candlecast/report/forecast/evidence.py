"""View data of a run's verdict and of the evidence for it, for the macros in evidence.html."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from candlecast.evaluation.walkforward.run import Run
from candlecast.report.common import formats
from candlecast.report.common.columns import Column, TextTable, build_numeric_column
from candlecast.report.common.components import KeyFigure
from candlecast.report.forecast import explanation, levels, report_data, sentences, tables
from candlecast.report.forecast.charts import paths, skill
from candlecast.report.forecast.verdict import (
    build_trading_summary,
    build_verdict,
    explain_missing_backtest,
    format_headline,
)

_format_sharpe = formats.create_formatter("z.2f")


def build_verdict_view(run: Run) -> dict[str, Any]:
    """Return the argument of the `verdict` and `verdict_banner` macros. A loaded model leads with its saved verdict."""
    untested_reason, current = explain_missing_backtest(run), None
    headline, questions = f"Unknown. {untested_reason}", None
    if report_data.get_backtest_span(run):
        scope = f" This is for {pooled}." if (pooled := _describe_pooling(run)) else ""
        headline, questions = sentences.format_verdict_headline(run) + scope, build_verdict(run)
        current = {
            "headline": headline,
            "questions": questions,
            "trading": sentences.describe_trading(run),
            "is_causal": not (run.leaks or any(finding.code == "hindsight" for finding in run.findings)),
            "backtest": sentences.describe_backtest(run),
            "outcomes": sentences.describe_outcomes(run),
        }
    return {
        "model": run.primary_model,
        "headline": format_headline(run, saved=True) if run.saved_verdict else headline,
        "questions": run.saved_verdict or questions,
        "saved": run.saved_verdict,
        "current": current,
        "untested_reason": untested_reason,
    }


def build_evidence_view(run: Run) -> dict[str, Any]:
    """Return the `view` of the macros in evidence.html."""
    is_tested, pooled = bool(report_data.get_backtest_span(run)), _describe_pooling(run)
    scope = [f"{sentences.format_horizon(run)} ahead", "since training" if run.saved_verdict else "", pooled]
    return {
        "verdict": build_verdict_view(run),
        "lead": _describe_recipe_result(run) if is_tested else None,
        "pooled": pooled,
        "scope": ", ".join(filter(None, scope)),
        "models": run.settings.models,
        "model_table": tables.build_model_table(run) if is_tested else None,
        "input_lines": explanation.describe_inputs(run),
        "levels": build_level_view(run) if is_tested else None,
        "charts": skill.build_backtest_charts(run),
        "networks": list(_iterate_network_views(run)),
        "trading": _build_trading_view(run),
    }


def build_level_view(run: Run) -> dict[str, Any]:
    """Return the argument of the `levels` macro: the backtest of the touch and stop probabilities."""
    return {
        "pooled": _describe_pooling(run),
        "lines": levels.describe_backtest(run),
        "table": levels.build_backtest_table(run),
        "charts": paths.build_backtest_charts(run),
    }


def _describe_pooling(run: Run) -> str:
    return f"all {sentences.format_subject(run)} together" if len(run.symbols) > 1 else ""


def _describe_recipe_result(run: Run) -> str | None:
    """Return the result that a recipe's own network leads with, or None for any other primary model."""
    if run.primary_model not in run.settings.network or run.primary_model not in run.networks:
        return None
    verdict = build_verdict(run)
    if verdict["price"]["result"]:
        return verdict["price"]["sentence"]
    return verdict["direction"]["sentence"]


def _build_trading_view(run: Run) -> dict[str, Any] | None:
    """Return None if there is no simulation, or if it equals buy-and-hold."""
    summary = build_trading_summary(run) if report_data.get_backtest_span(run) else None
    if not summary or summary["always_long"]:
        return None
    return {"table": _build_trading_table(summary), "figures": _build_trading_figures(summary), "rule": summary["rule"]}


def _iterate_network_views(run: Run) -> Iterator[dict[str, Any]]:
    importances = explanation.compute_importances(run)
    for model, fit in run.networks.items():
        charts = skill.build_training_charts(model, fit.history)
        charts |= skill.build_importance_chart(model, importances.get(model))
        yield {"name": model, "layers": _build_layer_table(fit.metadata["layers"]), "charts": charts}


def _build_trading_table(summary: Mapping[str, Any]) -> TextTable:
    rows = [summary, summary["before_costs"], summary["buy_and_hold"]]
    table = pd.DataFrame(rows, columns=list(summary["buy_and_hold"]), dtype=float)
    return tables.drop_empty_columns(
        [
            Column("", ["After costs", "Before costs", "Buy and hold"]),
            build_numeric_column("Return", table["return"], formats.format_signed_percent),
            build_numeric_column("Yearly\nSharpe ratio", table["sharpe"], _format_sharpe),
            tables.build_range_column("Its 95%\ninterval", table["sharpe_low"], table["sharpe_high"], _format_sharpe),
            build_numeric_column("Worst\ndrawdown", table["max_drawdown"], formats.format_percent),
        ]
    )


def _build_trading_figures(summary: Mapping[str, Any]) -> list[KeyFigure]:
    break_even_cost, cost = summary["break_even_cost"], summary["fee"] + summary["slippage"]
    break_even_text = (
        ("none", "no gain before costs")
        if break_even_cost is None
        else (f"{_format_amount(break_even_cost)} bp", f"an order; {cost:g} bp paid")
    )
    return [
        KeyFigure("Trades", f"{summary['trades']:,}", "each in and out"),
        KeyFigure("Turnover", _format_amount(summary["turnover"]), "times the account a year"),
        KeyFigure("In the market", f"{summary['exposure']:.0%}", "of the time"),
        KeyFigure("Break-even cost", *break_even_text),
    ]


def _format_amount(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 1 else 2}f}"


def _build_layer_table(layers: Sequence[tuple[str, int]]) -> TextTable:
    names, counts = zip(*layers, strict=True)
    return [
        Column("Layer", [*names, "Total"]),
        build_numeric_column("Parameters", [*counts, sum(counts)], formats.format_integer),
    ]
