"""Chart primitives. Charts are dictionaries, which avoids the slow validation in Plotly's Python classes."""

import html
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from plotly.graph_objects import Figure

from candlecast.data.calendars import Calendar
from candlecast.models.registry import BASELINES
from candlecast.report.common import formats

PlotlySpec = dict[str, Any]

TEXT_COLOR, MUTED_COLOR, AXIS_COLOR, GRID_COLOR = "#1b2430", "#5b6675", "#aab2bd", "#edf0f3"
# The Okabe-Ito palette, distinguishable under common colour vision deficiencies. Dash patterns also differ.
BLUE, ORANGE, GREEN = "#0072b2", "#e69f00", "#009e73"
RED = "#d55e00"
_COLORS = (BLUE, ORANGE, GREEN, "#cc79a7", RED, "#56b4e9")
_LEVEL_COLORS = {"stop": "#c2410c", "take": "#047857"}  # dark enough for white text
_DASHES = ("solid", "dash", "dashdot", "longdash", "dot", "longdashdot")
_BASELINE_DASHES = dict(zip(BASELINES, ("dot", "dashdot", "dash"), strict=True))
_FONT = 'Inter, system-ui, "Segoe UI", Helvetica, Arial, sans-serif'
_AXIS_DEFAULTS = {"automargin": True, "gridcolor": GRID_COLOR, "linecolor": AXIS_COLOR, "zeroline": False}


@dataclass(frozen=True)
class Chart:
    """The traces (`data`) and `layout` of a Plotly figure, with its caption."""

    title: str
    note: str
    """The caption that explains how to read the chart."""
    data: list[PlotlySpec]
    layout: PlotlySpec

    def to_figure(self) -> Figure:
        """Return a Plotly figure with the title in its layout. Pages render titles as HTML, which can wrap."""
        title = {"text": escape_label(self.title), "x": 0.01, "font": {"size": 15, "color": TEXT_COLOR}}
        margin = self.layout["margin"] | {"t": 56}
        return Figure(self.data, self.layout | {"title": title, "margin": margin, "template": "none"})


def escape_label(text: str) -> str:
    """Truncate `text`, and escape the tags that Plotly parses and the `$` that notebooks parse as TeX."""
    return html.escape(formats.truncate_name(text, 80), quote=False).replace("$", "&#36;")


def round_values(numbers: ArrayLike, significant_digits: int = 4) -> list[float | None]:
    """Round `numbers` to reduce the page size. Non-finite values become None.

    `significant_digits` applies to the largest magnitude; more are retained if the range or the minimum is
    small.
    """
    array = np.asarray(numbers, float)
    finite = array[np.isfinite(array)]
    if max_magnitude := np.abs(finite).max(initial=0):
        scale = min(max_magnitude, 10 * float(np.ptp(finite)) or max_magnitude)
        scale = min(scale, finite.min()) if finite.min() > 0 else scale  # prices can span three orders of magnitude
        array = array.round(significant_digits - 1 - math.floor(math.log10(scale)))
    rounded: list[float | None] = array.tolist()
    return (
        rounded if len(finite) == len(array) else [value if math.isfinite(value) else None for value in array.tolist()]
    )


def format_times(times: pd.DatetimeIndex, calendar: Calendar) -> list[str]:
    """Format `times` as local dates, or with `formats.format_time` if `calendar` is intraday."""
    local_times = (times.tz_localize(None) if times.tz else times).to_numpy()
    if not calendar.is_intraday:
        return list(np.datetime_as_string(local_times, "D").tolist())
    return [formats.format_time(label) for label in np.datetime_as_string(local_times, "s").tolist()]


def build_line_trace(
    name: str, x: Iterable[Any], y: Sequence[float | None], style: PlotlySpec, **extra: Any
) -> PlotlySpec:
    """Return a scatter trace in line mode. `extra` overrides its attributes."""
    return {"type": "scatter", "mode": "lines", "name": escape_label(name), "x": list(x), "y": y, "line": style} | extra


def build_reference_line(axis: str, value: str | float, color: str) -> PlotlySpec:
    """Return a dotted shape across the chart at `value` on `axis`."""
    across = "y" if axis == "x" else "x"
    ends = {f"{axis}0": value, f"{axis}1": value, f"{across}ref": "paper", f"{across}0": 0, f"{across}1": 1}
    return {"type": "line", "line": {"color": color, "width": 1.25, "dash": "dot"}} | ends


def build_tag(text: str, color: str, **position: Any) -> PlotlySpec:
    """Return an opaque annotation, with white text on `color`."""
    font = {"size": 11, "color": "#fff"}
    return {"text": escape_label(text), "showarrow": False, "font": font, "bgcolor": color, "borderpad": 2} | position


def build_level_marker(text: str, price: float) -> tuple[PlotlySpec, PlotlySpec]:
    """Return the shape and annotation of a price level. They are named `stop` or `take` if `text` starts so."""
    name = next((name for name in _LEVEL_COLORS if text.lower().startswith(name)), "level")
    color = _LEVEL_COLORS.get(name, "#64748b")
    tag = build_tag(text, color, name=name, xref="paper", x=0, xanchor="left", y=price, yanchor="middle")
    return build_reference_line("y", price, color) | {"name": name}, tag


def get_line_style(index: int) -> PlotlySpec:
    """Return the colour, dash pattern and width of the series at `index`."""
    return {"color": _COLORS[index % len(_COLORS)], "dash": _DASHES[index % len(_DASHES)], "width": 2}


def get_model_line_style(model: str, models: Sequence[str]) -> PlotlySpec:
    """Return the line style of `model` in every chart. Baselines are grey, unless first in `models`."""
    if model in BASELINES and model != models[0]:
        return {"color": MUTED_COLOR, "dash": _BASELINE_DASHES[model], "width": 1.25}
    return get_line_style(models.index(model))


def build_layout(x: PlotlySpec, y: PlotlySpec, **extra: Any) -> PlotlySpec:
    """Return the default layout with axis attributes `x` and `y`. `extra` overrides top-level attributes."""
    return {
        "font": {"family": _FONT, "size": 12, "color": MUTED_COLOR},
        "margin": {"l": 8, "r": 8, "t": 30, "b": 8},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "hovermode": "x unified",
        "hoverlabel": {"bgcolor": "white", "bordercolor": AXIS_COLOR, "font": {"color": TEXT_COLOR}, "namelength": -1},
        "modebar": {"color": AXIS_COLOR, "activecolor": BLUE, "bgcolor": "white"},
        "showlegend": True,
        "legend": {"orientation": "h", "xref": "container", "x": 0, "yref": "container", "y": 0, "yanchor": "bottom"},
        "xaxis": _AXIS_DEFAULTS
        | {"showgrid": False, "showline": True, "ticks": "outside", "tickcolor": AXIS_COLOR}
        | x,
        "yaxis": _AXIS_DEFAULTS | {"ticklabelstandoff": 6} | y,
    } | extra


def build_titled_axis(text: str, **extra: Any) -> PlotlySpec:
    """Return axis attributes with the title `text`."""
    return {"title": {"text": text, "font": {"size": 12}, "standoff": 8}} | extra


def build_integer_axis(title: str, max_count: int) -> PlotlySpec:
    """Return a titled axis with a tick at every integer if `max_count` is at most 12."""
    return build_titled_axis(title) | ({"dtick": 1} if max_count <= 12 else {})


def build_percent_axis(*, signed: bool = False) -> PlotlySpec:
    """Return a percentage axis. If `signed`, it shows signs and the zero line."""
    sign = "+" if signed else ""
    return {"tickformat": f"{sign},.2~%", "hoverformat": f"{sign},.2%", "zeroline": signed, "zerolinecolor": AXIS_COLOR}


def build_price_axis(decimals: int) -> PlotlySpec:
    """Return an axis whose labels have `decimals` decimal digits."""
    return {"tickformat": f",.{decimals}~f", "hoverformat": f",.{decimals}f"}


def build_time_axis(calendar: Calendar) -> PlotlySpec:
    """Return a date axis, or a category axis that omits the closed hours of an intraday `calendar`."""
    if calendar.is_intraday and calendar.bars_per_year * calendar.interval < pd.Timedelta(days=300):
        labels = {"nticks": 5, "tickangle": 0, "automargin": "height", "ticklabeloverflow": "hide past div"}
        return {"type": "category", "categoryorder": "category ascending"} | labels
    return {"type": "date", "hoverformat": "%Y-%m-%d %H:%M" if calendar.is_intraday else "%a %Y-%m-%d"}
