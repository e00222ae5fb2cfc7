"""Charts of a ranking's backtest: cumulative quintiles, IC over time, its decay, and the simulated portfolio."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from candlecast.arrays import Ints
from candlecast.report.common import drawing, formats
from candlecast.report.common.drawing import AXIS_COLOR, BLUE, MUTED_COLOR, ORANGE, Chart, PlotlySpec, round_values
from candlecast.report.ranking.formatter import RankingFormatter

_MAX_POINTS = 2500
_IC_AXIS = {"zeroline": True, "zerolinecolor": AXIS_COLOR, "hoverformat": "+.3f"}
_QUINTILE_STYLES: dict[str, PlotlySpec] = {
    "Top fifth": {"color": BLUE, "width": 2},
    "2nd": {"color": BLUE, "width": 1, "dash": "dash"},
    "3rd": {"color": MUTED_COLOR, "width": 1, "dash": "dot"},
    "4th": {"color": ORANGE, "width": 1, "dash": "dash"},
    "Bottom fifth": {"color": ORANGE, "width": 2},
}
_PORTFOLIO_STYLES: dict[str, PlotlySpec] = {
    "After costs": drawing.get_line_style(0),
    "Before costs": {"color": BLUE, "width": 1, "dash": "dot"},
    "Equal-weighted universe": {"color": MUTED_COLOR, "width": 1.25},
}


def build_ranking_charts(formatter: RankingFormatter) -> dict[str, Chart]:
    """Return the charts by name. There are none without a backtest."""
    if not formatter.summary["trading"]:
        return {}
    assessment, percent_axis = formatter.assessment, drawing.build_percent_axis(signed=True)
    cutoffs, window = np.arange(assessment.outcomes.shape[1]), max(len(assessment.cutoffs) // 8, 1)
    model_styles = {model: drawing.get_line_style(index) for index, model in enumerate(assessment.ics)}
    mean_ics = (pd.Series(ics).rolling(window).mean() for ics in assessment.ics.values())
    gains = assessment.portfolio.curves.T.to_numpy() - 1
    return {
        "quintiles": Chart(
            "Each fifth of the list, against the universe",
            "Rebalanced at every bar, before costs. With an edge, the lines spread out in order.",
            *_draw_series(formatter, cutoffs, _QUINTILE_STYLES, assessment.quintile_curves[::-1], percent_axis),
        ),
        "ic": Chart(
            "IC over time",
            f"The correlation of score and return, averaged over {formatter.format_span(window)}.",
            *_draw_series(formatter, assessment.cutoffs, model_styles, mean_ics, _IC_AXIS),
        ),
        "decay": _build_decay_chart(formatter, model_styles),
        "portfolio": Chart(
            f"Holding the top {assessment.top}",
            "Each list is traded at the next close, except in symbols that are suspended or locked at a price limit.",
            *_draw_series(formatter, cutoffs + 1, _PORTFOLIO_STYLES, gains, percent_axis),
        ),
    }


def _draw_series(
    formatter: RankingFormatter,
    cutoffs: Ints,
    styles: dict[str, PlotlySpec],
    series: Iterable[ArrayLike],
    y_axis: PlotlySpec,
) -> tuple[list[PlotlySpec], PlotlySpec]:
    """Return the traces and layout of one line per style, over the tested `cutoffs`."""
    scores = formatter.assessment.scores
    clock, points = scores.panel.clock, np.arange(len(cutoffs))[:: -(1 + len(cutoffs) // _MAX_POINTS)][::-1]
    times = drawing.format_times(clock.times[scores.first_cutoff + cutoffs[points]], clock.calendar)
    traces = [
        drawing.build_line_trace(name, times, round_values(np.asarray(values)[points]), style)
        for (name, style), values in zip(styles.items(), series, strict=True)
    ]
    return traces, drawing.build_layout(drawing.build_time_axis(clock.calendar), y_axis)


def _build_decay_chart(formatter: RankingFormatter, styles: dict[str, PlotlySpec]) -> Chart:
    table = pd.DataFrame(formatter.summary["decay"]).pivot(index="horizon", columns="model", values="ic")
    traces = [
        drawing.build_line_trace(model, table.index.tolist(), round_values(table[model]), style, mode="lines+markers")
        for model, style in styles.items()
    ]
    unit = formats.format_bar_unit(formatter.assessment.scores.panel.clock.calendar)
    layout = drawing.build_layout(drawing.build_titled_axis(f"{unit.capitalize()}s held"), _IC_AXIS)
    return Chart("How long a score lasts", "The IC of the same scores, over other horizons.", traces, layout)
