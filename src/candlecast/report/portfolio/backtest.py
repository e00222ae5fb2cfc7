"""Sentences and tables of the backtest of a portfolio's risk."""

import math
from collections.abc import Sequence

from candlecast.portfolio.risk.assessment import ES_LEVEL, VAR_LEVEL, RiskVerdict, is_rejected
from candlecast.report.common import formats
from candlecast.report.common.columns import Column, TextTable, build_numeric_column
from candlecast.report.common.phrases import OUTCOME_VERBS, join_names
from candlecast.report.forecast import tables
from candlecast.report.portfolio.formatter import RiskFormatter, format_loss_percent, format_share
from candlecast.report.portfolio.summary import Summary
from candlecast.text import format_count

_BASELINE_LABELS = {
    "historical": "historical simulation",
    "filtered": "filtered historical simulation",
    "garch": "GARCH",
}


def format_test_period(formatter: RiskFormatter) -> str:
    """Describe the backtest's size and period."""
    tested = formatter.summary["tested"]
    period = f"{formats.format_time(tested['first'])} to {formats.format_time(tested['last'])}"
    return f"Tested on {format_count(tested['forecasts'], 'forecast')}, {period}, with today's weights."


def format_verdict(formatter: RiskFormatter) -> str:
    """Describe the verdict at the horizon, then that at one bar with its comparison with the baselines."""
    assessment = formatter.assessment
    if not (verdict := assessment.compute_verdict(1)):
        return "Unknown. Too little could be tested: get a longer history, or a longer test."
    comparison = _format_baseline_comparison(formatter) if verdict.has_power else ""
    one_bar = (
        f"Over {formatter.format_span(1)}, {_format_test_result(verdict)}: the 1% value at risk was breached "
        f"{format_count(verdict.breach_count, 'time')}, where {verdict.expected_breach_count:.1f} were expected."
    )
    return " ".join(filter(None, [_format_horizon_verdict(formatter), one_bar, comparison]))


def _format_horizon_verdict(formatter: RiskFormatter) -> str:
    if (horizon := formatter.assessment.horizon) == 1:
        return ""
    span = formatter.format_span(horizon)
    if not (verdict := formatter.assessment.compute_verdict(horizon)):
        return f"The horizon of {span} is untested: too few of its outcomes do not overlap."
    rate = VAR_LEVEL * verdict.breach_count / verdict.expected_breach_count
    return f"Over {span}, {_format_test_result(verdict)}: {rate:.1%} of losses exceeded the 1% value at risk."


def _format_test_result(verdict: RiskVerdict) -> str:
    descriptions = {
        "kupiec": "too frequent" if verdict.breach_count > verdict.expected_breach_count else "too rare",
        "christoffersen": "clustered",
        "shortfall": "too large",
    }
    if verdict.failed_tests:
        return f"use it with care, as breaches were {' and '.join(descriptions[name] for name in verdict.failed_tests)}"
    return "it passed the standard tests" if verdict.has_power else "too little was tested to know"


def _format_baseline_comparison(formatter: RiskFormatter) -> str:
    rows = [
        row
        for row in formatter.select_rows("comparisons", model=formatter.assessment.primary_model, step=1)
        if row["margin"]
    ]
    phrases = [
        f"It {OUTCOME_VERBS[result]} {join_names(names, 'and')}."
        for result in ("better", "worse")
        if (names := [_BASELINE_LABELS[row["baseline"]] for row in rows if row["result"] == result])
    ]
    return " ".join(phrases) or ("It has no proven edge on the usual methods." if rows else "")


def build_tests_table(
    formatter: RiskFormatter, step: int, level: float = VAR_LEVEL, es_level: float = ES_LEVEL
) -> TextTable:
    """Tabulate each model's backtests at `step`: the VaR tests at `level`, and the ES test at `es_level`."""
    rows, shortfalls = (formatter.select_rows("tests", step=step, level=value) for value in (level, es_level))
    ratios = [row["tail_loss_ratio"] for row in formatter.select_rows("comparisons", baseline="filtered", step=step)]
    live_rows = formatter.select_rows("risk", step=step, level=level)
    return tables.drop_empty_columns(
        [
            Column("Model", [row["model"] for row in rows]),
            build_numeric_column(
                f"{100 * level:g}% VaR\ntoday",
                [row["var"] for row in live_rows],
                format_loss_percent,
                drop_priority=4,
            ),
            build_numeric_column("Breached", [row["breaches"] / row["outcomes"] for row in rows], format_share),
            _build_pass_column("Count\n(Kupiec)", rows, "kupiec_p"),
            _build_pass_column("Clusters\n(Christ.)", rows, "christoffersen_p", drop_priority=2),
            _build_pass_column("Shortfall\n(Z2)", shortfalls, "shortfall_p", drop_priority=2),
            Column("Basel\nlight", [row.get("traffic_light", formats.MISSING) for row in rows], drop_priority=3),
            build_numeric_column(
                "Error vs\nfiltered",
                [math.nan if value is None else value - 1 for value in ratios],
                formats.format_signed_percent,
            ),
        ]
    )


def _build_pass_column(heading: str, rows: Sequence[Summary], name: str, drop_priority: int = 0) -> Column:
    cells = [formats.MISSING if name not in row else "fail" if is_rejected(row[name]) else "pass" for row in rows]
    return Column(heading, cells, drop_priority=drop_priority)
