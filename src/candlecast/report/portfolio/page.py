"""The report.html of a portfolio."""

from typing import Any

from candlecast.portfolio.risk.assessment import VAR_LEVEL
from candlecast.portfolio.risk.measures import LEVELS
from candlecast.report.common import formats
from candlecast.report.common.components import KeyFigure, build_data_table, build_finding_rows
from candlecast.report.common.rendering import render_document
from candlecast.report.portfolio import backtest, charts
from candlecast.report.portfolio.formatter import RiskFormatter, format_loss_percent

_OUTLOOK_ROW_COUNT = 5


def render_page(formatter: RiskFormatter, *, is_fragment: bool = False) -> str:
    """Render the page. With `is_fragment`, render only its content, for the app."""
    assessment, summary = formatter.assessment, formatter.summary
    alerts, notes, _ = formatter.select_messages()
    return render_document(
        "risk.html",
        is_fragment,
        subject=formatter.subject,
        kind="risk",
        subtitle="outlook and risk",
        description=f"{formatter.format_basis()} Model: {summary['model']}.",
        alerts=alerts,
        notes=notes,
        span=formatter.format_span(assessment.horizon),
        figures=_build_key_figures(formatter),
        outlook_table=formatter.build_outlook_table(_OUTLOOK_ROW_COUNT),
        headline=formatter.format_headline(),
        risk_tables=[formatter.build_risk_table(step) for step in reversed(assessment.steps)],
        scenarios=[formatter.format_scenario(row) for row in summary["stress"]],
        stress_table=formatter.build_stress_table(),
        has_shares=summary["holdings"][0]["share"] is not None,
        risk_shares=formatter.format_risk_shares(),
        currencies=formatter.format_currencies(),
        holdings_table=formatter.build_holdings_table(),
        first_time=formats.format_time(summary["portfolio"]["first"]),
        episodes_table=formatter.build_episodes_table() if summary["worst_periods"] else None,
        episodes_text=formatter.format_worst_episodes(),
        verdict=backtest.format_verdict(formatter),
        backtest=_build_backtest_view(formatter) if summary["tested"] else None,
        charts=charts.build_portfolio_charts(formatter),
        findings=build_finding_rows(assessment.run.findings),
        data_table=build_data_table(summary["data"]),
    )


def _build_key_figures(formatter: RiskFormatter) -> list[KeyFigure]:
    summary = formatter.summary
    outlook = summary["outlook"][-1]
    low, median, high = (formatter.format_value(outlook, level) for level in (0.05, 0.5, 0.95))
    (row,) = formatter.select_rows("risk", model=summary["model"], step=summary["horizon"], level=VAR_LEVEL)
    amounts = {
        name: formatter.format_money(row[f"{name}_money"]) for name in ("var", "es") if summary["portfolio"]["value"]
    }
    return [
        KeyFigure("Median", median, f"90%: {low} to {high}"),
        KeyFigure("Probability of a loss", formats.format_probability(outlook["p_loss"]), ""),
        KeyFigure("1% value at risk", format_loss_percent(row["var"]), amounts.get("var", "")),
        KeyFigure("1% expected shortfall", format_loss_percent(row["es"]), amounts.get("es", "")),
    ]


def _build_backtest_view(formatter: RiskFormatter) -> dict[str, Any]:
    steps = [
        {
            "chart": "breaches" if step == 1 else "breaches_at_horizon",
            "table": backtest.build_tests_table(formatter, step),
            "other_tables": [
                backtest.build_tests_table(formatter, step, level, level) for level in LEVELS[1:].tolist()
            ],
        }
        for step in formatter.assessment.steps
        if formatter.select_rows("tests", step=step)
    ]
    return {"description": backtest.format_test_period(formatter), "steps": steps}
