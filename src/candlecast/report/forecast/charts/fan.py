"""The price chart of one symbol: candles and volume, the forecast's bands, levels and events.

`layout.meta` holds what charts.js needs to fit the axes to a view.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from candlecast.arrays import Ints
from candlecast.data.events import find_reaction_days
from candlecast.data.prices import Bars
from candlecast.evaluation.walkforward.run import Run
from candlecast.report.common import drawing, formats
from candlecast.report.common.drawing import Chart, PlotlySpec, build_line_trace, build_tag, round_values
from candlecast.report.forecast import levels, report_data
from candlecast.report.forecast.steps import SymbolForecast

_BANDS = (("90% range", "q0.05", "q0.95"), ("80% range", "q0.1", "q0.9"), ("50% range", "q0.25", "q0.75"))
_BAND_COLOR, _MEDIAN_TAG_COLOR, _BOUND_TAG_COLOR, _EVENT_COLOR = (
    "rgba(30,140,210,0.16)",
    "#0369a1",
    "#4d7c99",
    "#7c5cc4",
)
_UP_COLOR, _DOWN_COLOR, _VOLUME_COLOR = "#089981", "#f23645", "rgba(128,140,160,0.3)"
_PRICE_DIGITS = 6
_MAX_DETAILED_SYMBOLS = 20
_CANDLE_COUNT, _CANDLE_COUNT_MANY_SYMBOLS, _MAX_STEPS_MANY_SYMBOLS = 400, 64, 30
_MIN_INITIAL_BARS, _MIN_VISIBLE_BARS = 60, 5
_PERIODS = {f"{months}M": pd.DateOffset(months=months) for months in (1, 3, 6)} | {"1Y": pd.DateOffset(years=1)}
_INTRADAY_PERIODS = {"1H": pd.DateOffset(hours=1), "1D": pd.DateOffset(days=1), "1W": pd.DateOffset(weeks=1)}


def build_fan_chart(run: Run, forecast: SymbolForecast) -> Chart:
    """Return the `forecast` chart. Its last trace is the line of past prices, decimated before the first candle."""
    is_detailed = len(run.symbols) <= _MAX_DETAILED_SYMBOLS
    forecast = forecast if is_detailed else forecast.downsample(_MAX_STEPS_MANY_SYMBOLS)
    bars, column = run.prices[forecast.symbol], run.settings.column
    x_axis = drawing.build_time_axis(bars.calendar)
    recent_rows = np.arange(len(bars))[-(_CANDLE_COUNT if is_detailed else _CANDLE_COUNT_MANY_SYMBOLS) :]
    # A category axis spaces its points evenly, so it cannot show a decimated history.
    older_rows = _select_older_rows(bars, recent_rows) if x_axis["type"] == "date" else recent_rows[:0]
    rows = np.r_[older_rows, recent_rows]
    past_times = _format_closing_times(bars, bars.times[rows])
    recent_times, cutoff = past_times[len(older_rows) :], past_times[-1]
    if "actual" in forecast.cells:
        (cutoff,) = _format_closing_times(bars, pd.DatetimeIndex([formats.format_time(forecast["cutoff"][0])]))
    future_times = [cutoff, *map(formats.format_time, forecast["time"])]
    candles = list(_build_candle_traces(bars, recent_rows, recent_times)) if column == "close" else []
    prices = round_values(report_data.compute_adjusted_prices(bars, column, rows), _PRICE_DIGITS)
    has_candles = any(trace["type"] == "candlestick" for trace in candles)
    line_style = {"color": drawing.TEXT_COLOR, "width": 1.5}
    traces = [
        *(_build_band_traces(forecast, future_times) if forecast.has_quantiles else ()),
        *candles,
        build_line_trace(column.title(), past_times, prices, line_style, visible="legendonly" if has_candles else True),
    ]
    # Levels refer to the last close, so a backtest has none.
    named_levels = [] if "actual" in forecast.cells else levels.list_levels(run, forecast.symbol)
    markers = [*(drawing.build_level_marker(*level) for level in named_levels), *_build_event_markers(forecast)]
    initial_count = min(max(6 * int(forecast["step"][-1]), _MIN_INITIAL_BARS), len(recent_rows))
    meta = _build_view_metadata(
        bars, rows, past_times, future_times, initial_count, is_category=x_axis["type"] != "date"
    )
    meta |= {"detail_start": recent_times[0], "is_decimated": bool(len(older_rows))}
    meta["levels"] = [price for _, price in named_levels]
    has_weekends = bars.calendar.interval_name != "1d" or any(
        pd.DatetimeIndex([*recent_times, *future_times]).day_of_week > 4
    )
    x_axis |= {"range": meta["initial_range"], "rangeslider": {"visible": False}, "automargin": False}
    if x_axis["type"] == "category":  # Plotly fails to sort the categories itself while a trace is hidden.
        x_axis |= {"categoryorder": "array", "categoryarray": sorted({*past_times, *future_times})}
    y_axis = drawing.build_price_axis(forecast.decimals) | {"side": "right", "automargin": False}
    layout = drawing.build_layout(
        x_axis | ({} if has_weekends else {"rangebreaks": [{"bounds": ["sat", "mon"]}]}),
        y_axis | {"range": _compute_initial_price_range(traces, initial_count, meta["levels"]), "fixedrange": True},
        yaxis2={"overlaying": "y", "visible": False, "fixedrange": True, "range": [0, _compute_volume_limit(candles)]},
        # Fixed margins let a script convert between prices and pixels.
        margin={
            "l": 2,
            "r": 16 + 7 * len(forecast.price_format(max(filter(None, prices), default=0))),
            "t": 32,
            "b": 40,
        },
        shapes=[drawing.build_reference_line("x", cutoff, drawing.AXIS_COLOR), *(line for line, _ in markers)],
        annotations=[
            *_build_price_tags(forecast),
            *_build_past_event_tags(bars, recent_times[0], cutoff),
            *(tag for _, tag in markers),
        ],
        meta=meta,
    )
    description = "latest tested forecast" if "actual" in forecast.cells else "forecast"
    title = f"{formats.truncate_name(forecast.symbol)}: {description} of the {column} by {forecast['model'][0]}"
    return Chart(title, _describe_chart(forecast, column), traces, layout)


def _describe_chart(forecast: SymbolForecast, column: str) -> str:
    if not forecast.has_quantiles:
        return "This model only gives the probability of a rise."
    note = f"The blue line is the median {column}, within its 50%, 80% and 90% ranges."
    note += "" if column == "close" else f" The other line is past {column}s; the ranges start from the last close."
    if any(event.origin == "given" and event.is_modeled for event in forecast.events):
        note += " The dates that were given are taken to have been known ahead, in the test too."
    return note


def _format_closing_times(bars: Bars, times: pd.DatetimeIndex) -> list[str]:
    return drawing.format_times(bars.calendar.compute_closing_dates(times), bars.calendar)


def _select_older_rows(bars: Bars, recent_rows: Ints) -> Ints:
    """Return evenly spaced rows before `recent_rows`, at most as many."""
    return np.linspace(0, recent_rows[0] - 1, min(recent_rows[0], len(recent_rows))).round().astype(int)


def _build_view_metadata(
    bars: Bars, rows: Ints, past_times: list[str], future_times: list[str], initial_count: int, *, is_category: bool
) -> dict[str, Any]:
    """Return x coordinates: the initial range, the start for each period's button, and the limit of zooming in."""
    coordinates: list[Any] = list(range(len(rows))) if is_category else past_times
    end = len({*past_times, *future_times}) - 1 if is_category else max(past_times[-1], future_times[-1])
    times, ranges = bars.times[rows].tz_localize(None), []
    for label, period in (_INTRADAY_PERIODS if bars.calendar.is_intraday else _PERIODS).items():
        start_index = int(times.searchsorted(times[-1] - period))
        if len(rows) - start_index > _MIN_VISIBLE_BARS and (start_index or not bars.calendar.is_intraday):
            ranges.append((label, coordinates[start_index]))
    cutoff_index = int(np.searchsorted(past_times, future_times[0]))
    return {
        "initial_range": [coordinates[-initial_count], end],
        "ranges": [*ranges, (f"{len(rows)} bars" if rows[0] else "All", coordinates[0])],
        "cutoff": coordinates[cutoff_index],
        "max_start": coordinates[max(cutoff_index - _MIN_VISIBLE_BARS, 0)],
    }


def _compute_initial_price_range(traces: list[PlotlySpec], bar_count: int, level_prices: list[float]) -> list[float]:
    """Return the price range of the last `bar_count` bars and the bands, for a figure that no script adjusts."""
    series = [trace.get(key, []) for trace in traces if "yaxis" not in trace for key in ("y", "low", "high")]
    prices = [*level_prices, *(price for values in series for price in values[-bar_count:] if price is not None)]
    low, high = min(prices), max(prices)
    return [low - 0.22 * (high - low), high + 0.06 * (high - low)]


def _compute_volume_limit(traces: list[PlotlySpec]) -> float:
    return 7 * max((volume or 0 for trace in traces if "yaxis" in trace for volume in trace["y"]), default=1)


def _build_candle_traces(bars: Bars, rows: Ints, times: list[str]) -> Iterator[PlotlySpec]:
    """Yield the volume and the candles, each if most of `rows` have it."""
    prices = {name: report_data.compute_adjusted_prices(bars, name, rows) for name in ("open", "high", "low", "close")}
    if np.mean(bars.volume[rows] > 0) > 0.5:
        volumes = [float(f"{volume:.3g}") if volume >= 0 else None for volume in bars.volume[rows].tolist()]
        style = {"marker": {"color": _VOLUME_COLOR, "line": {"width": 0}}, "showlegend": False}
        yield {"type": "bar", "name": "Volume", "x": times, "y": volumes, "yaxis": "y2"} | style
    if np.mean((prices["high"] > prices["low"]) & (prices["open"] > 0)) > 0.5:
        styles = {
            direction: {"line": {"color": color, "width": 1}, "fillcolor": color}
            for direction, color in (("increasing", _UP_COLOR), ("decreasing", _DOWN_COLOR))
        }
        values = {name: round_values(column, _PRICE_DIGITS - 1) for name, column in prices.items()}
        yield {"type": "candlestick", "name": "Candles", "x": times, "showlegend": False} | values | styles


def _build_band_traces(forecast: SymbolForecast, times: list[str]) -> Iterator[PlotlySpec]:
    """Yield the quantile bands and the median line, each starting at the last close."""
    price_format = forecast.price_format

    def build_path(name: str) -> list[float | None]:
        return round_values(np.append(forecast["last"][0], forecast[name]), _PRICE_DIGITS)

    for name, low, high in _BANDS:
        edge = {"legendgroup": name, "hoverinfo": "skip", "showlegend": False}
        yield build_line_trace(name, times, build_path(low), {"width": 0}, **edge)
        spans = [
            f"{price_format(lower)} to {price_format(upper)}"
            for lower, upper in zip(forecast[low], forecast[high], strict=True)
        ]
        edge |= {"hoverinfo": "text+name", "fill": "tonexty", "fillcolor": _BAND_COLOR}
        yield build_line_trace(name, times, build_path(high), {"width": 0}, text=["-", *spans], **edge)
    # Callers select this trace by its name, which is therefore stable and not displayed.
    labels = {"hovertemplate": "Median : %{y}<extra></extra>", "showlegend": False}
    yield build_line_trace("Middle", times, build_path("q0.5"), {"color": drawing.BLUE, "width": 2}, **labels)


def _build_price_tags(forecast: SymbolForecast) -> Iterator[PlotlySpec]:
    """Yield the last step's 90% bounds and median, on the price axis."""
    for column in ("q0.05", "q0.95", "q0.5") if forecast.has_quantiles else ():
        name, color = ("median", _MEDIAN_TAG_COLOR) if column == "q0.5" else ("bound", _BOUND_TAG_COLOR)
        price = float(forecast[column][-1])
        yield build_tag(forecast.price_format(price), color, name=name, xref="paper", x=1, xanchor="left", y=price)


def _build_past_event_tags(bars: Bars, start: str, end: str) -> Iterator[PlotlySpec]:
    """Yield the initial of each event from `start` to `end`, on the time axis."""
    for kind, days in find_reaction_days(bars).items():
        for day in np.datetime_as_string(days.astype("M8[D]")).tolist():
            if start <= day <= end:
                hover = drawing.escape_label(f"{kind.capitalize()}, {day}")
                yield build_tag(kind[:1].upper(), _EVENT_COLOR, x=day, yref="paper", y=0, hovertext=hover)


def _build_event_markers(forecast: SymbolForecast) -> Iterator[tuple[PlotlySpec, PlotlySpec]]:
    """Yield a line and tag for each coming event. Only the first tag of a kind is visible, to avoid overlap."""
    first_steps = {event.label: event.step for event in reversed(forecast.events)}
    for event in forecast.events if forecast.has_quantiles else ():
        time, offset = forecast.format_step_time(event.step), 20 * list(first_steps).index(event.label)
        position = {"x": time, "xanchor": "right", "yref": "paper", "y": 0, "yshift": offset}
        tag = build_tag(
            event.label.capitalize(), _EVENT_COLOR, visible=event.step == first_steps[event.label], **position
        )
        yield drawing.build_reference_line("x", time, _EVENT_COLOR), tag
