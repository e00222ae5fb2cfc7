"""Sentences about a run, shared by the terminal output and the page."""

import math
from collections import defaultdict
from collections.abc import Mapping

from candlecast.data.calendars.kinds import Calendar
from candlecast.data.prices import Bars
from candlecast.evaluation.forecast_table import list_extra_quantile_levels
from candlecast.evaluation.scoring.verdict import has_tradable_skill
from candlecast.evaluation.walkforward.run import Run
from candlecast.report.common import formats, phrases
from candlecast.report.forecast import levels, report_data, steps
from candlecast.report.forecast.steps import SymbolForecast
from candlecast.report.forecast.verdict import build_trading_summary, explain_missing_backtest, format_headline
from candlecast.text import format_count

_MIN_UNCHANGED_SHARE = 0.005
_MODEL_DESCRIPTIONS = {
    "auto": "built-in neural network",
    "naive": "no change",
    "drift": "the past trend",
    "garch": "the standard volatility model",
}


def describe_prices(run: Run) -> str:
    """Describe the bar count, interval and period of the prices, and any input symbols."""
    symbols = [run.prices[symbol] for symbol in run.symbols]
    bars = format_count(sum(map(len, symbols)), f"{formats.format_interval(symbols[0].calendar.interval_name)} price")
    first, last = report_data.format_outer_times([(series, 0, len(series) - 1) for series in symbols])
    inputs = [symbol for symbol in run.prices if symbol != run.settings.target] if run.settings.target else []
    inputs_sentence = f" It also reads {phrases.format_name_list(inputs)}." if inputs else ""
    return f"{bars}, {phrases.format_period(first, last)}.{inputs_sentence}"


def format_subject(run: Run) -> str:
    """Return the symbol, or the symbol count if there are several."""
    return run.symbols[0] if len(run.symbols) == 1 else format_count(len(run.symbols), "symbol")


def get_display_calendar(run: Run) -> Calendar:
    """Return the calendar that names time units: the one with the fewest bars a year."""
    return min(
        (run.prices[symbol].calendar for symbol in run.symbols or run.prices),
        key=lambda calendar: calendar.bars_per_year,
    )


def format_horizon(run: Run) -> str:
    """Format `settings.horizon` as a duration."""
    return formats.format_duration(run.settings.horizon, get_display_calendar(run))


def describe_horizon(run: Run) -> str:
    """Describe the live horizon: as a duration, or as an end date if step counts differ between symbols."""
    counts = {track.horizon for track in run.primary_forecasts.values()} or {run.settings.horizon}
    if len(counts) > 1:
        return f"to {formats.format_time(run.primary_table['time'].max())}"
    return f"{formats.format_duration(counts.pop(), get_display_calendar(run))} ahead"


def describe_model(model: str) -> str:
    """Return the name of `model`, with a description if it is built in."""
    return f"{model} ({_MODEL_DESCRIPTIONS[model]})" if model in _MODEL_DESCRIPTIONS else model


def format_forecast_heading(run: Run, forecast: SymbolForecast) -> str:
    """Return the heading of `forecast`, which names its column, model and last close."""
    model, title = forecast["model"][0], "Latest tested forecast" if "actual" in forecast.cells else "Forecast"
    model_label = (
        describe_model(model) if model == run.primary_model else f"{model} (standing in for {run.primary_model})"
    )
    start = f"from a close of {forecast.price_format(forecast['last'][0])}"
    return (
        f"{title} of the {run.settings.column} by {model_label}, {start}{_format_timezone(run.prices[forecast.symbol])}"
    )


def describe_expected_move(run: Run, forecast: SymbolForecast) -> str:
    """Describe the expected move and the annualised volatility at the last step."""
    move, calendar = steps.compute_expected_move(run, forecast)[-1], run.prices[forecast.symbol].calendar
    move_text = f"{formats.format_plus_minus(move)} ({forecast.price_format(move * forecast['last'][0])})"
    span, volatility = (
        formats.format_duration(forecast["step"][-1], calendar),
        formats.format_volatility(forecast["volatility"][-1]),
    )
    return f"{move_text} expected in {span}; volatility {volatility} a year."


def describe_symbol_backtest(symbol: str, scores: Mapping[str, float]) -> str:
    """Describe the coverage and trading return in `scores`, a row of `compute_symbol_scores`."""
    messages = []
    if not math.isnan(coverage := scores["cover90"]):
        messages.append(f"The 90% range held {coverage:.0%} of the outcomes of {formats.truncate_name(symbol)}.")
    trading_return, benchmark_return = scores["return"], scores["buy_and_hold"]
    if trading_return == benchmark_return:
        messages.append("The trading rule was always long, so it equals buy-and-hold.")
    elif not math.isnan(trading_return):
        messages.append(
            f"Trading it alone {_format_clipped_return(trading_return)} after costs; buy-and-hold "
            f"{_format_clipped_return(benchmark_return)}."
        )
    return " ".join(messages)


def _format_clipped_return(change: float) -> str:
    return phrases.format_return(max(change, -0.999))


def describe_trading(run: Run) -> str | None:
    """Summarise the trading simulation, stating whether it pools symbols. Return None if there is none."""
    if not (summary := build_trading_summary(run)):
        return None
    count = len(summary["symbols"])
    return f"All {count:,} symbols together: {summary['sentence']}" if count > 1 else str(summary["sentence"])


def format_verdict_headline(run: Run) -> str:
    """Return the verdict's headline, with a caveat if trading lost money despite significant skill."""
    text = format_headline(run)
    if (
        has_tradable_skill(run.comparisons, run.primary_model)
        and run.trading
        and (net := run.trading.summary["return"]) < 0
    ):
        return f"{text} But trading on it {_format_clipped_return(net)} after costs."
    return text


def describe_backtest(run: Run) -> str:
    """Describe the forecast count, horizon and period of the backtest, or why there is none."""
    if not (span := report_data.get_backtest_span(run)):
        return explain_missing_backtest(run)
    count, first, last = span
    return f"{format_count(count, 'forecast')}, {format_horizon(run)} ahead, {phrases.format_period(first, last)}"


def summarize_barrier_backtest(run: Run) -> str:
    """Summarise the barrier backtest; a shorter form of `levels.describe_backtest`."""
    if not run.level_backtest:
        return " ".join(levels.describe_backtest(run))
    messages = [
        f"{levels.format_test_label(run, column)}: forecast "
        f"{formats.format_probability(test.rows['chance'].mean())}, happened "
        f"{test.rows['happened'].mean():.0%}, {phrases.SHORT_OUTCOME_RELATIONS[test.outcome]} the Brownian formula."
        for column, test in run.level_backtest.tests.items()
    ]
    return " ".join(messages)


def describe_outcomes(run: Run) -> list[str]:
    """Describe the coverage of extra quantiles, the error against persistence, and unchanged prices."""
    model_scores = report_data.compute_model_scores(run)
    if run.primary_model not in model_scores.index:
        return []
    scores, messages = model_scores.loc[run.primary_model].dropna(), []
    if "cover90" in scores:
        messages += [
            f"{scores[f'below_q{level:g}']:.1%} fell below the {100 * level:g}% level."
            for level in list_extra_quantile_levels(run.settings)
        ]
    if run.settings.column != "close" and "mae_vs_own_last" in scores:
        excess, column = scores.to_dict()["mae_vs_own_last"] - 1, run.settings.column
        messages.append(f"Its error was {phrases.format_error_difference(-excess)} than repeating the last {column}.")
    unchanged_count, outcome_count = report_data.count_unchanged_outcomes(run)
    if unchanged_count >= _MIN_UNCHANGED_SHARE * outcome_count:
        share = f"{unchanged_count:,} of {outcome_count:,} outcomes ({unchanged_count / outcome_count:.1%})"
        messages.append(f"In {share} the price was unchanged, which is not a rise.")
    return messages


def group_messages_by_symbol(run: Run) -> dict[str, list[str]]:
    """Return the messages of the findings that affect each symbol's forecast."""
    messages = defaultdict(list)
    for finding in run.findings:
        if finding.matters and finding.code != "old_data":  # The notes of the whole run already state it.
            messages[finding.symbol].append(finding.message)
    return messages


def _format_timezone(bars: Bars) -> str:
    return f" (times in {bars.times.tz})" if bars.calendar.is_intraday and bars.times.tz else ""
