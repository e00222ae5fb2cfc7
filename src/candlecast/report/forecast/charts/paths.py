"""Charts of sampled paths and of the calibration of touch probabilities."""

import numpy as np

from candlecast.errors import SettingsError
from candlecast.evaluation.walkforward.run import Run
from candlecast.paths.sampler import Sampler
from candlecast.report.common import drawing, formats
from candlecast.report.common.drawing import (
    AXIS_COLOR,
    BLUE,
    Chart,
    PlotlySpec,
    build_line_trace,
    round_values,
)
from candlecast.report.forecast import levels

_SAMPLE_SIZE = 1000
_PRICE_DIGITS = 6


def build_symbol_charts(run: Run, symbol: str) -> dict[str, Chart]:
    """Return the `paths` chart if `symbol` has a position."""
    return {"paths": build_paths_chart(run, symbol)} if symbol in run.positions else {}


def build_backtest_charts(run: Run) -> dict[str, Chart]:
    """Return the `touches` calibration chart if barriers were backtested."""
    if not run.level_backtest:
        return {}
    tables = {column: test.compute_calibration() for column, test in run.level_backtest.tests.items()}
    traces = [
        build_line_trace(
            levels.format_label(column),
            round_values(table["chance"]),
            round_values(table["happened"]),
            drawing.get_line_style(index),
            mode="lines+markers",
            text=[f"{count:,} forecasts" for count in table["count"]],
        )
        for index, (column, table) in enumerate(tables.items())
        if len(table)
    ]
    if not traces:
        return {}
    max_value = max(max(*trace["x"], *trace["y"]) for trace in traces)
    axis = drawing.build_percent_axis() | {"range": round_values([-0.02, max_value + 0.05]), "hoverformat": ".1%"}
    diagonal = {
        "type": "line",
        "layer": "below",
        "line": {"color": AXIS_COLOR, "width": 1},
        "x0": 0,
        "y0": 0,
        "x1": 1,
        "y1": 1,
    }
    axes = (
        drawing.build_titled_axis("Probability given", **axis),
        drawing.build_titled_axis("Share that happened", **axis),
    )
    layout = drawing.build_layout(*axes, shapes=[diagonal], hovermode="closest")
    note = "Points on the diagonal proved true. Above it, a level was reached more often than forecast."
    return {"touches": Chart("Were the probabilities of reaching a level true?", note, traces, layout)}


def build_paths_chart(run: Run, symbol: str) -> Chart:
    """Return a chart of sampled paths, stratified by their final return.

    Raises:
        SettingsError: If `symbol` has no live forecast.
    """
    if not (track := run.primary_forecasts.get(symbol)):
        raise SettingsError(f"{symbol} has no live forecast to draw paths from. Use forecast, not backtest.")
    bars, count = track.bars, 30 if len(run.symbols) <= 20 else 10
    returns = Sampler([track], _SAMPLE_SIZE, run.settings.seed).sample_returns([0])[:, 0]
    selected = returns[-1].argsort()[((np.arange(count) + 0.5) * _SAMPLE_SIZE / count).astype(int)]
    prices = track.last * np.exp(np.vstack([np.zeros(count), returns[:, selected]]))
    times = bars.times[-1:].append(bars.calendar.compute_next_times(bars.times[-1], track.horizon))
    x = drawing.format_times(bars.calendar.compute_closing_dates(times), bars.calendar)  # type: ignore[arg-type]
    style: PlotlySpec = {"opacity": 0.45, "hoverinfo": "skip", "legendgroup": "paths"}
    traces = [
        build_line_trace(
            "Possible closes",
            x,
            round_values(path, _PRICE_DIGITS),
            {"color": BLUE, "width": 1},
            showlegend=not index,
            **style,
        )
        for index, path in enumerate(prices.T)
    ]
    markers = [drawing.build_level_marker(text, price) for text, price in levels.list_levels(run, symbol)]
    axis = drawing.build_price_axis(formats.choose_decimals(float(track.last[0])))
    note = (
        "Each line is one way that the closes could go. Highs and Lows reach further, and the probabilities count them."
    )
    layout = drawing.build_layout(
        drawing.build_time_axis(bars.calendar),
        axis,
        shapes=[shape for shape, _ in markers],
        annotations=[tag for _, tag in markers],
    )
    return Chart(f"{formats.truncate_name(symbol)}: {count} possible paths", note, traces, layout)
