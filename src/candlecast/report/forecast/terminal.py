"""Terminal output of a forecast or backtest, sized for one screen."""

from collections.abc import Mapping
from typing import Any

from rich.console import Console

from candlecast.evaluation.walkforward.run import Run
from candlecast.models.registry import BASELINES
from candlecast.report.common import findings, formats
from candlecast.report.common.columns import TextTable
from candlecast.report.common.console import Screen, capture_output
from candlecast.report.forecast import explanation, levels, report_data, sentences, steps, tables, watchlist
from candlecast.report.forecast.summary import summarize_networks
from candlecast.report.forecast.verdict import build_verdict, explain_missing_backtest, format_headline

_MAX_STEPS, _MAX_STEPS_WITH_SCORES, _MAX_SYMBOLS = 10, 3, 100
_RESULT_STYLES = {"better": "bold green", "unclear": "bold yellow", "worse": "bold red"}
_LABEL_WIDTH, _RESULT_WIDTH = 11, 9


def print_run(run: Run, console: Console) -> None:
    """Print the forecast, scores, verdict and findings of `run`."""
    screen = Screen(console)
    screen.print_alerts(findings.select_alerts(run))
    screen.print_paragraph(
        (formats.truncate_name(sentences.format_subject(run), 60), "bold"), f": {sentences.describe_prices(run)}"
    )
    shows_scores = bool(run.tested) and (not run.live or len(set(run.settings.models) - set(BASELINES)) > 1)
    has_multiple_symbols = len(run.symbols) > 1
    if has_multiple_symbols:
        (_print_watchlist if run.live else _print_symbol_scores)(screen, run)
    elif run.live:
        _print_forecast(screen, run, _MAX_STEPS_WITH_SCORES if shows_scores or run.positions else _MAX_STEPS)
    if shows_scores:
        print_scores(screen, run)
    screen.print_blank_line()
    if has_multiple_symbols and not shows_scores and not run.saved_verdict and report_data.get_backtest_span(run):
        screen.print_paragraph(("Can you trust it?", "bold"), f" {sentences.format_verdict_headline(run)}")
        screen.print_paragraph(
            ("That is for all symbols together: --out DIR writes a page with each one's test.", "dim")
        )
    else:
        _print_verdict_section(screen, run)
    _print_labeled(screen, "Inputs", " ".join(explanation.describe_inputs(run)))
    if run.tested:
        _print_labeled(screen, "Level test", sentences.summarize_barrier_backtest(run))
    notes, hidden_count = findings.select_notes(run)
    if notes:
        screen.print_blank_line()
    screen.print_notes(notes, hidden_count)


def _print_verdict_section(screen: Screen, run: Run) -> None:
    if run.saved_verdict:
        screen.print_paragraph(("Can you trust it?", "bold"), f" {format_headline(run, saved=True)}")
        screen.print_paragraph((f"That is how {run.primary_model} tested when it was trained.", "dim"))
        _print_question_verdicts(screen, run.saved_verdict)
        _print_verdict_since_training(screen, run)
    else:
        print_verdict(screen, run)
    if (trading := sentences.describe_trading(run)) and report_data.get_backtest_span(run):
        _print_labeled(screen, "Trading", trading)


def _print_labeled(screen: Screen, label: str, text: str) -> None:
    if text:
        screen.print_paragraph((label.ljust(_LABEL_WIDTH), "bold"), text, hang=_LABEL_WIDTH)


def format_run(run: Run) -> str:
    """Return the output of `print_run` without styles."""
    return capture_output(lambda console: print_run(run, console))


def print_scores(screen: Screen, run: Run) -> None:
    """Print the table of scores by model, and the parameter counts of networks."""
    if text_table := tables.build_model_table(run):
        mean = ", mean of the symbols" if len(run.symbols) > 1 else ""
        since = " since training" if run.saved_verdict else ""
        screen.print_blank_line()
        screen.print_paragraph((f"Models and baselines{since}, {sentences.format_horizon(run)} ahead{mean}", "bold"))
        screen.print_table(text_table)
        screen.print_paragraph(
            ('Under "vs", minus is less error. Ranges count every step. AUC 0.5 is a coin toss.', "dim")
        )
        sizes = summarize_networks(run)
        if counts := [f"{name} {sizes[name]['parameters']:,}" for name in run.settings.models if name in sizes]:
            screen.print_paragraph((f"Parameters: {'; '.join(counts)}.", "dim"))


def print_verdict(screen: Screen, run: Run, heading: str = "Can you trust it?") -> None:
    """Print the verdict of the backtest under `heading`."""
    if not report_data.get_backtest_span(run):
        screen.print_paragraph((heading, "bold"), f" Unknown. {explain_missing_backtest(run)}")
        return
    screen.print_paragraph((heading, "bold"), f" {sentences.format_verdict_headline(run)}")
    screen.print_paragraph((f"Tested {run.primary_model} on {sentences.describe_backtest(run)}.", "dim"))
    _print_question_verdicts(screen, build_verdict(run))
    if checks := sentences.describe_outcomes(run):
        _print_labeled(screen, "Outcomes", " ".join(checks))


def _print_forecast(screen: Screen, run: Run, max_steps: int) -> None:
    full_forecast = steps.select_forecast(run, run.symbols[0])
    forecast = full_forecast.downsample(max_steps)
    screen.print_blank_line()
    screen.print_paragraph((sentences.format_forecast_heading(run, forecast), "bold"))
    screen.print_table(tables.build_step_table(run, forecast))
    if len(forecast) < len(full_forecast):
        screen.print_paragraph(
            (f"{len(forecast)} of {len(full_forecast)} steps: --out DIR writes all to forecast.csv.", "dim")
        )
    if forecast.has_quantiles:
        _print_labeled(screen, "Move", sentences.describe_expected_move(run, forecast))
    _print_labeled(screen, "Why", explanation.explain_range(run, forecast.symbol))
    _print_labeled(screen, "Levels", " ".join(levels.describe_position(run, forecast.symbol)))


def _print_watchlist(screen: Screen, run: Run) -> None:
    table = watchlist.build_frame(run, steps.select_forecasts(run, list(run.primary_forecasts)))
    screen.print_blank_line()
    screen.print_paragraph(("Watchlist", "bold"), f": {watchlist.format_heading(run, table)}")
    _print_symbol_rows(screen, watchlist.build_table(run, table))
    screen.print_paragraph((watchlist.format_legend(run, table), "dim"))
    if any(position.stop for position in run.positions.values()):
        screen.print_blank_line()
        screen.print_paragraph(("Trades", "bold"), ", allowing for gaps through the stop")
        _print_symbol_rows(screen, watchlist.build_position_table(run, table))


def _print_symbol_scores(screen: Screen, run: Run) -> None:
    if len(text_table := tables.build_symbol_table(report_data.compute_symbol_scores(run))) > 1:
        screen.print_blank_line()
        screen.print_paragraph(
            (f"Test of {sentences.describe_model(run.primary_model)}, {sentences.format_horizon(run)} ahead", "bold")
        )
        _print_symbol_rows(screen, text_table)


def _print_symbol_rows(screen: Screen, text_table: TextTable) -> None:
    """Print every row, or the first quarter of `_MAX_SYMBOLS` if there are more than that."""
    count = len(text_table[0].cells)
    shown_count = count if count <= _MAX_SYMBOLS else _MAX_SYMBOLS // 4
    screen.print_table(tables.select_rows(text_table, range(shown_count)))
    if count > shown_count:
        screen.print_paragraph(
            (f"{count - shown_count:,} more: --out DIR writes all to report.html and the tables.", "dim")
        )


def _print_question_verdicts(screen: Screen, verdict: Mapping[str, Any]) -> None:
    for question in ("range", "price", "direction"):
        question_verdict = verdict[question]
        result = (
            (question_verdict["result"] or formats.MISSING).ljust(_RESULT_WIDTH),
            _RESULT_STYLES.get(question_verdict["result"], ""),
        )
        screen.print_paragraph(
            (question.title().ljust(_LABEL_WIDTH), "bold"),
            result,
            question_verdict["sentence"],
            hang=_LABEL_WIDTH + _RESULT_WIDTH,
        )


def _print_verdict_since_training(screen: Screen, run: Run) -> None:
    messages = [explain_missing_backtest(run)]
    if report_data.get_backtest_span(run):
        messages = [
            f"{sentences.describe_backtest(run)}.",
            sentences.format_verdict_headline(run),
            *sentences.describe_outcomes(run),
        ]
    _print_labeled(screen, "Since", " ".join(messages))
