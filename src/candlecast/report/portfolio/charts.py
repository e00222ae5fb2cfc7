"""Charts of a portfolio: the fan of values, risk contributions and VaR breaches."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from candlecast.portfolio.outlook import QUANTILE_COLUMNS
from candlecast.portfolio.risk.assessment import VAR_LEVEL
from candlecast.portfolio.risk.measures import LEVELS, VAR, estimate_sample_risk
from candlecast.report.common import drawing, formats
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
from candlecast.report.portfolio.formatter import RiskFormatter

_PATH_COUNT, _MAX_HOLDINGS, _MAX_POINTS = 12, 10, 2500
_BANDS = ((0.05, 0.95), (0.25, 0.75))
_BAND_COLOR = "rgba(0, 114, 178, 0.16)"
_VAR_LEVEL_INDEX = LEVELS.tolist().index(VAR_LEVEL)


def build_portfolio_charts(formatter: RiskFormatter) -> dict[str, Chart]:
    """Return the charts by name. A breach chart is omitted if its step has no observed outcomes."""
    charts = {"paths": _build_paths_chart(formatter), "contributions": _build_contributions_chart(formatter)}
    for step_index, name in enumerate(("breaches", "breaches_at_horizon")[: len(formatter.assessment.steps)]):
        if np.isfinite(formatter.assessment.losses[:, step_index]).any():
            charts[name] = _build_breaches_chart(formatter, step_index)
    return charts


def _build_paths_chart(formatter: RiskFormatter) -> Chart:
    assessment, metadata = formatter.assessment, formatter.summary["portfolio"]
    last, steps = formatter.summary["outlook"][0]["last"], range(assessment.horizon + 1)
    offset = 0 if metadata["value"] else 1  # weights are drawn as returns

    def build_trace(name: str, values: ArrayLike, style: PlotlySpec, **extra: Any) -> PlotlySpec:
        return build_line_trace(name, steps, round_values(np.r_[last, values] - offset), style, **extra)

    quantiles = {
        level: np.array([row[name] for row in formatter.summary["outlook"]]) for level, name in QUANTILE_COLUMNS.items()
    }
    var = last * (1 - estimate_sample_risk(assessment.path_losses)[:, _VAR_LEVEL_INDEX, VAR])
    traces = [
        build_trace("Sample paths", path, {"color": AXIS_COLOR, "width": 0.75}, showlegend=False, hoverinfo="skip")
        for path in last * (1 - assessment.path_losses[:, : 2 * _PATH_COUNT : 2].T)  # one of each antithetic pair
    ]
    for lower, upper in _BANDS:
        hidden = {"showlegend": False, "line": {"width": 0, "color": BLUE}}
        traces.append(build_trace(f"{lower:.0%}", quantiles[lower], {}, **hidden))
        traces.append(
            build_trace(f"{upper:.0%}", quantiles[upper], {}, fill="tonexty", fillcolor=_BAND_COLOR, **hidden)
        )
    traces.append(build_trace("Median", quantiles[0.5], drawing.get_line_style(0)))
    traces.append(build_trace("1% value at risk", var, drawing.get_line_style(1)))
    # The range follows the quantiles, so that an outlying path cannot compress the losses.
    low, high = min(var.min(), last), max(quantiles[0.95].max(), last)
    limits = {"range": [low - offset - 0.08 * (high - low), high - offset + 0.12 * (high - low)], "nticks": 7}
    value_axis = (
        {"tickformat": ",.6~r", "hoverformat": ",.2f"} if metadata["value"] else drawing.build_percent_axis(signed=True)
    )
    unit = formats.format_bar_unit(assessment.portfolio.index.calendar)
    step_axis = drawing.build_integer_axis(f"{unit.capitalize()}s ahead", assessment.horizon)
    subject = "Value" if metadata["value"] else "Return"
    title = f"{subject} in {metadata['base_currency']}" if metadata["base_currency"] else subject
    note = f"The bands hold 50% and 90% of {assessment.path_losses.shape[1]:,} paths; {_PATH_COUNT} are drawn."
    return Chart(title, note, traces, drawing.build_layout(step_axis, value_axis | limits))


def _build_contributions_chart(formatter: RiskFormatter) -> Chart:
    holdings = formatter.summary["holdings"]
    largest = sorted(range(len(holdings)), key=lambda index: -abs(holdings[index]["es"]))[:_MAX_HOLDINGS]
    rows = [holdings[index] for index in sorted(largest)]
    positions = list(range(len(rows)))
    traces = [
        {
            "type": "bar",
            "name": name,
            "orientation": "h",
            "x": round_values([row[key] for row in rows]),
            "y": positions,
            "marker": {"color": color},
        }
        for name, key, color in (("Share of the risk", "share", BLUE), ("Weight", "weight", AXIS_COLOR))
    ]
    labels = [drawing.escape_label(formats.truncate_name(row["symbol"], 14)) for row in rows]
    names = {"tickvals": positions, "ticktext": labels, "autorange": "reversed", "showgrid": False}
    shares = drawing.build_percent_axis() | {"zeroline": True, "showgrid": True, "nticks": 6}
    layout = drawing.build_layout(shares, names, hovermode="y unified")
    note = "Each holding's part of the loss on the worst paths. Below zero, it is a hedge."
    return Chart("Where the risk comes from", note, traces, layout)


def _build_breaches_chart(formatter: RiskFormatter, step_index: int) -> Chart:
    assessment, index = formatter.assessment, formatter.assessment.portfolio.index
    rows, step = (
        np.flatnonzero(np.isfinite(assessment.losses[:, step_index]))[-_MAX_POINTS:],
        assessment.steps[step_index],
    )
    times = np.array(drawing.format_times(index.times[assessment.cutoffs[rows] + step], index.calendar))
    loss = assessment.losses[rows, step_index]
    model_var, baseline_var = (
        assessment.risks[model][rows, step_index, _VAR_LEVEL_INDEX, VAR]
        for model in (assessment.primary_model, "filtered")
    )
    marker = {"color": ORANGE, "size": 8, "symbol": "x", "line": {"color": TEXT_COLOR, "width": 0.5}}
    traces = [
        build_line_trace("Gain", times.tolist(), round_values(-loss), {"color": AXIS_COLOR, "width": 1}),
        build_line_trace(
            "filtered", times.tolist(), round_values(-baseline_var), {"color": MUTED_COLOR, "width": 1, "dash": "dot"}
        ),
        build_line_trace(assessment.primary_model, times.tolist(), round_values(-model_var), drawing.get_line_style(0)),
        build_line_trace(
            "Breach",
            times[loss > model_var].tolist(),
            round_values(-loss[loss > model_var]),
            {},
            mode="markers",
            marker=marker,
        ),
    ]
    note = "1 outcome in 100 should fall below the line." + (" These overlap, so breaches come in runs." * (step > 1))
    layout = drawing.build_layout(drawing.build_time_axis(index.calendar), drawing.build_percent_axis(signed=True))
    return Chart(f"The 1% value at risk and what happened, over {formatter.format_span(step)}", note, traces, layout)
