"""Charts of a run: gains over the baselines, calibration, trading returns and training curves."""

import math
from collections.abc import Iterator, Mapping

import pandas as pd

from candlecast.evaluation.scoring.comparison import (
    REQUIRED_BASELINES,
    Comparison,
    find_comparison,
    select_deciding_comparison,
)
from candlecast.evaluation.walkforward.run import Run
from candlecast.nn.history import History
from candlecast.report.common import drawing, formats, phrases
from candlecast.report.common.drawing import (
    AXIS_COLOR,
    BLUE,
    MUTED_COLOR,
    ORANGE,
    TEXT_COLOR,
    Chart,
    PlotlySpec,
    build_line_trace,
    round_values,
)
from candlecast.report.forecast import report_data, sentences
from candlecast.report.forecast.charts import paths

_MAX_LINEAR_LOSS_RATIO = 10  # above this ratio of maximum to minimum, the loss axis is logarithmic
_LOSS_DIGITS = 8  # fine-tuning changes the loss by about 1e-6 of its value
_MAX_POINTS, _MAX_GROUPS = 1200, 12
_BASELINE_NOTES = {
    "price": 'Against the harder of "no change" and the trend.',
    "range": "Against GARCH.",
    "direction": "Against the past share of rises.",
}
_RESULT_MARKERS = {"better": " \u25b2", "unclear": "", "worse": " \u25bc"}
_STEP_CHARTS = {
    "price_by_step": ("price", "naive", 'Price error against "no change"'),
    "range_by_step": ("range", "garch", "Range error against GARCH"),
    "direction_by_step": ("direction", "drift", "Direction error against the past share"),
}
_TRADING_CURVES = {
    "buy_and_hold": ("Buy and hold", {"color": TEXT_COLOR, "width": 1}),
    "before_costs": ("Before costs", {"color": ORANGE, "width": 1.5, "dash": "dot"}),
    "after_costs": ("After costs", {"color": BLUE, "width": 2.25}),
}

NamedCharts = Iterator[tuple[str, Chart]]


def build_backtest_charts(run: Run) -> dict[str, Chart]:
    """Return the charts of the backtest by name, or none if it has no outcomes."""
    if not report_data.get_backtest_span(run):
        return {}
    builders = (
        _build_interval_charts,
        _build_step_charts,
        _build_gain_chart,
        _build_coverage_chart,
        _build_calibration_chart,
        _build_trading_chart,
    )
    return {name: chart for build in builders for name, chart in build(run)} | paths.build_backtest_charts(run)


def _build_interval_charts(run: Run) -> NamedCharts:
    for question, baselines in REQUIRED_BASELINES.items():
        candidates = [model for model in run.settings.models if model not in baselines]
        comparisons = [
            comparison
            for model in candidates
            if (comparison := select_deciding_comparison(run.comparisons, model, question))
        ]
        if not comparisons:
            continue
        names = [
            drawing.escape_label(formats.truncate_name(comparison.model, 18)) + _RESULT_MARKERS[comparison.result]
            for comparison in comparisons
        ]
        rows = {"tickvals": list(range(len(comparisons))), "ticktext": names, "range": [len(comparisons) - 0.5, -0.5]}
        gains = drawing.build_percent_axis(signed=True) | {
            "rangemode": "tozero",
            "zerolinecolor": TEXT_COLOR,
            "nticks": 4,
        }
        layout = drawing.build_layout(
            drawing.build_titled_axis("Difference in error", showgrid=True, tickangle=0, **gains),
            rows | {"fixedrange": True, "tickfont": {"color": TEXT_COLOR}},
            showlegend=False,
            hovermode="closest",
        )
        traces = [
            _build_interval_trace(comparison, row, comparison.model == run.primary_model)
            for row, comparison in enumerate(comparisons)
        ]
        yield question, Chart(question.title(), _BASELINE_NOTES[question], traces, layout)


def _build_interval_trace(comparison: Comparison, row: int, is_primary: bool) -> PlotlySpec:
    color, has_margin = BLUE if is_primary else MUTED_COLOR, math.isfinite(comparison.margin)
    margin_text = phrases.format_margin(comparison.margin) if has_margin else "no interval"
    return {
        "type": "scatter",
        "mode": "markers",
        "name": drawing.escape_label(comparison.model),
        "x": round_values([-comparison.gain]),
        "y": [row],
        "error_x": {"array": round_values([comparison.margin]), "color": color, "thickness": 2, "width": 4},
        "marker": {"color": color, "size": 10, "symbol": "circle" if has_margin else "circle-open"},
        "cliponaxis": False,
        "text": [f"{comparison.result}: {formats.format_signed_percent(-comparison.gain)} error, {margin_text}"],
        "hoverinfo": "text",
    }


def _build_step_charts(run: Run) -> NamedCharts:
    models, horizon = run.settings.models, run.settings.horizon
    if horizon == 1:
        return
    for name, (question, baseline, title) in _STEP_CHARTS.items():
        traces = [
            build_line_trace(
                model,
                range(1, horizon + 1),
                round_values(-comparison.by_step),
                drawing.get_model_line_style(model, models),
            )
            for model in models
            if model != baseline and (comparison := find_comparison(run.comparisons, model, question, baseline))
        ]
        y = drawing.build_percent_axis(signed=True) | {"rangemode": "tozero", "zerolinecolor": TEXT_COLOR}
        layout = drawing.build_layout(
            drawing.build_integer_axis(
                f"{formats.format_bar_unit(sentences.get_display_calendar(run)).capitalize()}s ahead", horizon
            ),
            y,
        )
        if traces:
            yield name, Chart(title, "Below zero is better.", traces, layout)


def _build_gain_chart(run: Run) -> NamedCharts:
    comparisons = [
        comparison
        for question in REQUIRED_BASELINES
        if (comparison := select_deciding_comparison(run.comparisons, run.primary_model, question))
    ]
    traces = [
        _build_time_trace(
            run, comparison.question.title(), report_data.compute_cumulative_gain(comparison.gains), style
        )
        for comparison, style in zip(comparisons, map(drawing.get_line_style, range(len(comparisons))), strict=True)
    ]
    if traces:
        yield (
            "gain",
            Chart(
                f"Error saved by {run.primary_model}, added up through the test",
                "Each line ends at the verdict's figure. A steady climb is more convincing than one lucky jump.",
                traces,
                drawing.build_layout({"type": "date"}, drawing.build_percent_axis(signed=True)),
            ),
        )


def _build_coverage_chart(run: Run) -> NamedCharts:
    models, traces = run.settings.models, []
    for model in dict.fromkeys([run.primary_model, "garch"]):
        if len(coverage := report_data.compute_coverage(run.get_tracks(model))):
            style = drawing.get_model_line_style(model, models)
            traces.append(
                build_line_trace(
                    model, round_values(coverage.index), round_values(coverage), style, mode="lines+markers"
                )
            )
    if traces:
        lowest = min(0.5, *(trace["y"][0] for trace in traces))
        layout = _build_diagonal_layout("Range, as stated", "Outcomes that it held", lowest, 1)
        note = "Below the diagonal the ranges were too narrow; above it, too wide."
        yield "coverage", Chart("Did the ranges hold?", note, traces, layout)


def _build_calibration_chart(run: Run) -> NamedCharts:
    groups = report_data.compute_reliability(run.get_tracks(run.primary_model))
    counts = [f"{count:,} forecasts" for count in groups["count"]]
    trace = build_line_trace(
        run.primary_model,
        round_values(groups["chance"]),
        round_values(groups["rose"]),
        drawing.get_line_style(0),
        text=counts,
    )
    shares = groups[["chance", "rose"]].to_numpy()
    layout = _build_diagonal_layout("Probability of a rise, as stated", "Share that rose", shares.min(), shares.max())
    note = "Forecasts are grouped by their stated probability. Calibrated ones lie near the diagonal."
    traces = [trace | {"mode": "markers", "marker": {"color": BLUE, "size": 9}}]
    yield "calibration", Chart("Did the probabilities come true?", note, traces, layout)


def _build_trading_chart(run: Run) -> NamedCharts:
    assert run.trading
    curves = run.trading.curves
    traces = [_build_time_trace(run, name, curves[key] - 1, style) for key, (name, style) in _TRADING_CURVES.items()]
    layout = drawing.build_layout({"type": "date"}, drawing.build_percent_axis(signed=True))
    layout["legend"]["traceorder"] = "reversed"
    yield "trading", Chart("Return since the start of the test", "", traces, layout)


def _build_time_trace(run: Run, name: str, series: pd.Series[float], style: PlotlySpec) -> PlotlySpec:
    bars, decimated = run.prices[run.symbols[0]], report_data.decimate_series(series, _MAX_POINTS)
    return build_line_trace(
        name,
        drawing.format_times(report_data.convert_clock_to_times(decimated.index, bars), bars.calendar),
        round_values(decimated),
        style,
    )


def _build_diagonal_layout(x: str, y: str, low: float, high: float) -> PlotlySpec:
    axis = drawing.build_percent_axis() | {"range": round_values([low - 0.03, high + 0.03]), "hoverformat": ".1%"}
    ends = {"x0": 0, "y0": 0, "x1": 1, "y1": 1}
    diagonal = {"type": "line", "layer": "below", "line": {"color": AXIS_COLOR, "width": 1}} | ends
    return drawing.build_layout(
        drawing.build_titled_axis(x, **axis), drawing.build_titled_axis(y, **axis), shapes=[diagonal]
    )


def build_training_charts(model: str, history: History | None) -> dict[str, Chart]:
    """Return the `loss` chart of `history`, and the `accuracy` chart for a classifier."""
    if not history or not history.loss:
        return {}
    losses = [*history.loss, *history.validation_loss]
    scale: PlotlySpec = {"nticks": 6}
    if 0 < _MAX_LINEAR_LOSS_RATIO * min(losses) < max(losses):
        # Plotly's default labels all of 1 to 9 in each decade, which overprint. "D2" labels 1, 2 and 5.
        decades = math.log10(max(losses) / min(losses))
        scale = {"type": "log", "tickformat": "~g", "dtick": "D2" if decades < 2 else math.ceil(decades / 6)}
    charts = {"loss": _build_training_chart(f"{model}: loss", history.loss, history.validation_loss, history, scale)}
    if history.accuracy:
        curves = history.accuracy, history.validation_accuracy
        charts["accuracy"] = _build_training_chart(f"{model}: accuracy", *curves, history, drawing.build_percent_axis())
    return charts


def build_importance_chart(model: str, loss_increases: Mapping[str, float] | None) -> dict[str, Chart]:
    """Return the `importance` chart for one model's entry of `explanation.compute_importances`."""
    if not loss_increases:
        return {}
    groups = sorted(loss_increases, key=loss_increases.__getitem__)[-_MAX_GROUPS:]
    rows = {
        "tickvals": list(range(len(groups))),
        "ticktext": [drawing.escape_label(formats.truncate_name(name)) for name in groups],
    }
    bars: PlotlySpec = {
        "type": "bar",
        "orientation": "h",
        "name": drawing.escape_label(model),
        "marker": {"color": BLUE},
    }
    bars |= {"x": round_values([loss_increases[name] for name in groups]), "y": rows["tickvals"], "hoverinfo": "x"}
    x = drawing.build_titled_axis("Rise in error", showgrid=True, nticks=4, **drawing.build_percent_axis(signed=True))
    layout = drawing.build_layout(
        x, rows | {"fixedrange": True, "showgrid": False}, showlegend=False, hovermode="closest"
    )
    note = "How much worse the test came out with each group of inputs shuffled."
    return {"importance": Chart(f"{model}: which inputs matter", note, [bars], layout)}


def _build_training_chart(
    title: str, training: list[float], validation: list[float], history: History, y: PlotlySpec
) -> Chart:
    epochs, mode = range(1, len(training) + 1), "lines+markers" if len(training) <= 20 else "lines"
    traces = [
        build_line_trace("Training", epochs, round_values(training, _LOSS_DIGITS), drawing.get_line_style(0), mode=mode)
    ]
    note = "It trained for a set time, with no validation data."
    if validation:
        traces.append(
            build_line_trace(
                "Validation", epochs, round_values(validation, _LOSS_DIGITS), drawing.get_line_style(1), mode=mode
            )
        )
        best = history.best_epoch
        note = f"The weights of epoch {best} were kept." if best else "No epoch improved on the starting weights."
        if best:
            best_epoch_marker = {"symbol": "circle-open", "size": 14, "color": TEXT_COLOR}
            traces.append(
                build_line_trace(
                    "Kept",
                    [best],
                    round_values([validation[best - 1]], _LOSS_DIGITS),
                    {},
                    mode="markers",
                    marker=best_epoch_marker,
                )
            )
    return Chart(title, note, traces, drawing.build_layout(drawing.build_integer_axis("Epoch", len(training)), y))
