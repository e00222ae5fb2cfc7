"""Terminal report of a ledger's forward tests."""

from collections.abc import Sequence

from rich.console import Console

from candlecast.evaluation.ledger.forward_test import ForwardTest
from candlecast.report.common import formats
from candlecast.report.common.console import Screen, capture_output
from candlecast.report.forecast import report_data, sentences, terminal
from candlecast.text import format_count

_STATE_LABELS = {
    "matured": "matured",
    "waiting": "waiting",
    "no_prices": "left out, as the prices given lack their symbol or starting bar",
    "other_prices": "left out, as they began from other prices than those given",
}


def print_ledger(trials: Sequence[ForwardTest], console: Console) -> None:
    """Print the entry counts, scores and verdict of each of `trials`."""
    screen = Screen(console)
    if trials[0].late:
        screen.print_paragraph(
            ("There is no forward test yet:", "bold"), " no forecast was recorded before its outcome."
        )
    for index, trial in enumerate(trials):
        if index or trial.late:
            screen.print_blank_line()
        _print_forward_test(screen, trial)


def format_ledger(trials: Sequence[ForwardTest]) -> str:
    """Return the output of `print_ledger` as a string."""
    return capture_output(lambda console: print_ledger(trials, console))


def _print_forward_test(screen: Screen, trial: ForwardTest) -> None:
    run, settings = trial.run, trial.run.settings
    if run.prices and sentences.get_display_calendar(run).interval_name == trial.interval:
        horizon_text = sentences.format_horizon(run)
    else:  # The calendar is unknown, since no prices have this interval.
        horizon_text = format_count(settings.horizon, f"{formats.format_interval(trial.interval)} period")
    title = ("Recorded late", "bold yellow") if trial.late else ("Forward test", "bold")
    screen.print_paragraph(title, f": {run.primary_model} on the {settings.column}, {horizon_text} ahead")
    states = "; ".join(f"{count:,} {_STATE_LABELS[state]}" for state, count in trial.counts.items() if count)
    screen.print_paragraph(f"{format_count(sum(trial.counts.values()), 'forecast')}: {states}.")
    if trial.late:
        screen.print_paragraph(
            "An outcome could already be known when these were recorded, so they prove no foresight."
        )
    if report_data.get_backtest_span(run):
        terminal.print_scores(screen, run)
        screen.print_blank_line()
        terminal.print_verdict(screen, run, "With hindsight:" if trial.late else "Can you trust it?")
