"""Terminal report of a hyperparameter search and its final backtest."""

import numpy as np
from rich.console import Console

from candlecast.evaluation.scoring.comparison import Comparison
from candlecast.evaluation.tuning.search import Study, compare_with_auto
from candlecast.evaluation.walkforward.run import Run
from candlecast.report.common import formats
from candlecast.report.common.columns import Column, TextTable, build_numeric_column
from candlecast.report.common.console import Screen
from candlecast.report.common.phrases import format_gain, format_margin
from candlecast.report.forecast import terminal
from candlecast.text import format_count

_MAX_DISPLAYED_TRIALS = 5
_ADVICE_TEMPLATES = {
    "better": "Tuning paid: on range, the winner beat auto, with {}.",
    "unclear": "Keep auto: on range, the winner is not clearly different from it, with {}.",
    "worse": "Keep auto: on range, the winner lost to it, with {}.",
}


def print_study(study: Study, run: Run, console: Console) -> None:
    """Print the best trials of `study`, the final backtest `run`, and the comparison with `auto`."""
    screen = Screen(console)
    start = f"{study.base_settings.test_start:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
    screen.print_paragraph(
        (f"The best of {format_count(len(study.trials), 'trial')}, on the bars before {start}", "bold")
    )
    screen.print_table(_build_trial_table(study))
    screen.print_paragraph(
        ("These scores chose the winner, so they flatter it. Only its one test, below, is evidence.", "dim")
    )
    screen.print_blank_line()
    terminal.print_run(run, console)
    if comparison := compare_with_auto(run):
        screen.print_blank_line()
        screen.print_paragraph((format_advice(comparison), "bold"))


def format_advice(comparison: Comparison) -> str:
    """Return the recommendation that follows from `comparison` of the tuned model with `auto`."""
    gain, margin = comparison.gain, comparison.margin
    uncertainty = "too few outcomes for an interval" if np.isinf(margin) else format_margin(margin)
    return _ADVICE_TEMPLATES[comparison.result].format(f"{format_gain(gain)} ({uncertainty})")


def _build_trial_table(study: Study) -> TextTable:
    table = study.to_frame().set_index("trial").loc[[trial.number for trial in study.finalists[:_MAX_DISPLAYED_TRIALS]]]
    return [
        build_numeric_column("Trial", table.index.to_numpy(), formats.format_integer),
        Column("Kind", list(table["kind"])),
        Column("Widths", list(table["widths"])),
        build_numeric_column("Dropout", table["dropout"], formats.create_formatter(".1f")),
        Column("Inputs", list(table["features"])),
        build_numeric_column("Window", table["window"], formats.format_integer),
        Column("Head", list(table["head"]), drop_priority=1),
        build_numeric_column(
            "Learning\nrate", table["learning_rate"], formats.create_formatter(".4f"), drop_priority=2
        ),
        build_numeric_column("Range vs\nGARCH", table["score"] - 1, formats.format_signed_percent),
    ]
