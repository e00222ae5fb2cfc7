"""Charts of one symbol: its forecast, and backtest predictions against actual prices."""

from collections.abc import Iterator

import numpy as np

from candlecast.evaluation.walkforward.run import Run
from candlecast.models.registry import BASELINES
from candlecast.report.common import drawing, formats
from candlecast.report.common.drawing import (
    MUTED_COLOR,
    TEXT_COLOR,
    Chart,
    build_line_trace,
    round_values,
)
from candlecast.report.forecast import report_data
from candlecast.report.forecast.charts import paths
from candlecast.report.forecast.charts.fan import build_fan_chart
from candlecast.report.forecast.steps import SymbolForecast

_ACTUAL_STYLE = {"color": TEXT_COLOR, "width": 1.5}
_NO_CHANGE_STYLE = {"color": MUTED_COLOR, "width": 1.25, "dash": "dot"}
_PRICE_DIGITS = 6


def build_symbol_charts(run: Run, forecast: SymbolForecast) -> dict[str, Chart]:
    """Return the `forecast`, `paths`, `prices` and `changes` charts that the symbol has."""
    symbol = forecast.symbol
    return {
        "forecast": build_fan_chart(run, forecast),
        **paths.build_symbol_charts(run, symbol),
        **dict(_build_backtest_charts(run, symbol)),
    }


def _build_backtest_charts(run: Run, symbol: str) -> Iterator[tuple[str, Chart]]:
    models, bars, column = run.settings.models, run.prices[symbol], run.settings.column
    others = [model for model in models[1:] if model not in BASELINES] if len(run.symbols) == 1 else []
    tracks = [run.get_track(model, symbol) for model in (run.primary_model, *others)]
    tested = {
        track.model: report_data.compute_latest_changes(track, 250 if len(run.symbols) <= 20 else 80)
        for track in tracks
        if track and track.quantiles is not None
    }
    if not (
        tested := {model: changes_by_cutoff for model, changes_by_cutoff in tested.items() if len(changes_by_cutoff[0])}
    ):
        return
    cutoffs, actual, _ = max(tested.values(), key=lambda changes_by_cutoff: len(changes_by_cutoff[0]))
    times = drawing.format_times(bars.times[cutoffs + run.settings.horizon], bars.calendar)
    lines = [(f"Actual {column}", actual, _ACTUAL_STYLE | {"width": 1.25})]
    for model, (rows, _, predicted) in tested.items():
        indices = rows.searchsorted(cutoffs).clip(max=len(rows) - 1)
        aligned = np.where(rows[indices] == cutoffs, predicted[indices], np.nan)
        lines.append((model, aligned, drawing.get_model_line_style(model, models) | {"width": 1.75}))
    last, x = report_data.compute_adjusted_prices(bars, "close", cutoffs), drawing.build_time_axis(bars.calendar)
    prices = [
        build_line_trace(name, times, round_values(last * (1 + change), _PRICE_DIGITS), style)
        for name, change, style in lines
    ]
    prices.append(
        build_line_trace("No change from the last close", times, round_values(last, _PRICE_DIGITS), _NO_CHANGE_STYLE)
    )
    name, duration = formats.truncate_name(symbol), formats.format_duration(run.settings.horizon, bars.calendar)
    caveat = (
        "Even a copy of the last price looks good here, but runs late."
        if column == "close"
        else f"The {column} is seldom far from the close before it, so any model looks good: only beating the dotted "
        '"no change" line counts.'
    )
    note, y = (
        f"Each forecast was made {duration} earlier. {caveat}",
        drawing.build_price_axis(formats.choose_decimals(last[-1])),
    )
    yield "prices", Chart(f"{name}: predicted and actual {column}s", note, prices, drawing.build_layout(x, y))
    changes = [build_line_trace(name, times, round_values(change, 3), style) for name, change, style in lines]
    note = f'The same forecasts of the {column}, as changes from the last close. "No change" is a flat line at zero.'
    layout = drawing.build_layout(x, drawing.build_percent_axis(signed=True))
    yield "changes", Chart(f"{name}: predicted and actual changes", note, changes, layout)
