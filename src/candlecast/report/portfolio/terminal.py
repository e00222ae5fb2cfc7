"""Terminal output of a portfolio's risk."""

from rich.console import Console

from candlecast.report.common.console import Screen
from candlecast.report.portfolio import backtest
from candlecast.report.portfolio.formatter import RiskFormatter

_OUTLOOK_ROW_COUNT = 3


def print_risk(formatter: RiskFormatter, console: Console) -> None:
    """Print the outlook, the risk, the scenarios, the backtest's verdict and the findings to `console`."""
    screen, summary = Screen(console), formatter.summary
    alerts, notes, hidden_count = formatter.select_messages()
    screen.print_alerts(alerts)
    screen.print_paragraph((f"{formatter.subject}.", "bold"), f" {formatter.format_basis()}")
    screen.print_blank_line()
    screen.print_paragraph((formatter.format_outlook(), "bold"))
    screen.print_table(formatter.build_outlook_table(_OUTLOOK_ROW_COUNT))
    screen.print_blank_line()
    screen.print_paragraph((formatter.format_headline(), "bold"))
    for step in reversed(formatter.assessment.steps):
        screen.print_table(formatter.build_risk_table(step))
    screen.print_blank_line()
    for row in summary["stress"]:
        screen.print_paragraph(("Stress.", "bold"), f" {formatter.format_scenario(row)}")
    screen.print_paragraph(("Share of the risk.", "bold"), f" {formatter.format_risk_shares()}")
    if summary["currencies"]:
        screen.print_paragraph(("Exchange rates.", "bold"), f" {formatter.format_currencies()}")
    screen.print_paragraph(
        (f"Replayed since {summary['portfolio']['first'][:10]}.", "bold"), f" {formatter.format_worst_episodes()}"
    )
    screen.print_blank_line()
    screen.print_paragraph(("Can you trust it?", "bold"), f" {backtest.format_verdict(formatter)}")
    if summary["tested"]:
        screen.print_table(backtest.build_tests_table(formatter, 1))
        screen.print_paragraph((backtest.format_test_period(formatter), "dim"))
    screen.print_notes(notes, hidden_count)
