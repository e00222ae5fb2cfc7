"""Terminal output of a ranking."""

from rich.console import Console

from candlecast.report.common import findings
from candlecast.report.common.console import Screen
from candlecast.report.ranking.formatter import RankingFormatter


def print_ranking(formatter: RankingFormatter, console: Console) -> None:
    """Print the top of the list, the verdict, the simulated portfolio and the findings to `console`."""
    screen, run, summary = Screen(console), formatter.assessment.scores.run, formatter.summary
    screen.print_alerts(findings.select_alerts(run))
    screen.print_paragraph((f"{formatter.subject}.", "bold"), f" {formatter.format_basis()}")
    screen.print_table(formatter.build_list_table(summary["top"]))
    screen.print_paragraph((formatter.format_range_note(), "dim"))
    screen.print_blank_line()
    screen.print_paragraph(
        (f"Can you trust it? {formatter.format_headline()}", "bold"), f" {formatter.format_verdict()}"
    )
    if summary["trading"]:
        screen.print_table(formatter.build_scores_table())
        screen.print_blank_line()
        screen.print_paragraph(("Would it have paid?", "bold"), f" {formatter.format_trading()}")
    screen.print_notes(*findings.select_notes(run))
