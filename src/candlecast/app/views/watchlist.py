"""The home page: a table of symbols for each bar size."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from candlecast.app.fields import LEVEL_FIELDS
from candlecast.app.forms import Form
from candlecast.app.views import data, graphics
from candlecast.app.views.outputs import ForecastStatus, Output, apply_levels, get_forecast_status
from candlecast.app.views.rank import get_ranks
from candlecast.app.workspace import Workspace
from candlecast.data.prices import Bars
from candlecast.evaluation.walkforward.run import Run
from candlecast.report.common import findings, formats
from candlecast.report.forecast import steps, tables, watchlist

_UNUSUAL_RANGE_RATIO = 1.5
_DEFAULT_SORT = "-vs_usual"
_HEADINGS = {
    "symbol": "Symbol",
    "last": "Last",
    "change": "Change",
    "expected_move": "Expected move",
    "vs_usual": "Against usual",
    "earnings": "Next earnings",
    "rank": "Rank",
}


def build_view(workspace: Workspace, query: Mapping[str, str]) -> dict[str, Any]:
    """Return the variables of watchlist.html."""
    form, sort = workspace.get_form("watchlist", ["horizon", "models", *LEVEL_FIELDS]), _get_sort(workspace)
    groups = [_build_group_view(workspace, interval, form) for interval in workspace.library.groups]
    headings = _HEADINGS | {name: text for group in groups for name, text in group["level_headings"].items()}
    order = f"by {headings.get(sort.lstrip('-'), 'source').lower()}, {'descending' if sort[0] == '-' else 'ascending'}"
    readings = workspace.library.readings.values()
    return {
        "form": form,
        "groups": groups,
        "headings": headings,
        "sort": sort,
        "order": "unusual risk first" if sort == _DEFAULT_SORT else order,
        "unusual_ratio": _UNUSUAL_RANGE_RATIO,
        "sole_sources": {next(iter(reading.prices)): reading.name for reading in readings if len(reading.prices) == 1},
        "has_tickers": any(not source.upload_id for source in workspace.state.sources),
        "import_failure": workspace.import_failure,
        "read_failure": workspace.scheduler.failures.get("read"),
        "sources": [source for source in data.list_sources(workspace) if source["needs_attention"]],
    }


def _build_group_view(workspace: Workspace, interval: str, form: Form) -> dict[str, Any]:
    """Return the table of the group `interval`, and add the errors of its forecast to `form`."""
    status = assign_failure(get_forecast_status(workspace, interval), form)
    output, level_form = build_group_output(workspace, status)
    form.errors |= level_form.errors
    rows, run = list_rows(workspace, interval, output), output and output.result.run
    styles = graphics.format_range_styles({row["symbol"]: row["range"] for row in rows if row["range"]})
    return {
        "title": f"{formats.format_interval(interval).capitalize()} bars",
        "horizon": run and watchlist.describe_horizon(run),
        "status": status,
        "output": output,
        "rows": rows,
        "range_styles": styles,
        "has_ranks": any(row["rank"] for row in rows),
        "level_headings": _get_level_headings(run) if run else {},
        "notes": [*findings.select_alerts(run), *findings.select_notes(run)[0]] if run else [],
    }


def build_group_output(workspace: Workspace, status: ForecastStatus) -> tuple[Output | None, Form]:
    """Return the forecast of `status` with the levels that apply to every symbol, and the form of those levels."""
    form = workspace.get_form("watchlist", LEVEL_FIELDS)
    return status.output and apply_levels(status.output, form), form


def assign_failure(status: ForecastStatus, form: Form) -> ForecastStatus:
    """Move the failure of `status` to `form` if it names one of its fields."""
    if status.failure and status.failure.option in form.texts:
        form.add_error(status.failure)
        return status._replace(failure=None)
    return status


def list_rows(workspace: Workspace, interval: str, output: Output | None) -> list[dict[str, Any]]:
    """Return a row for each symbol of the group `interval`, in the user's order. Rows without that value are last."""
    forecasts, ranks = _get_forecast_rows(output.result.run) if output else {}, get_ranks(workspace)
    rows = [
        _summarize_bars(bars) | {"rank": ranks.get(symbol), "range": None} | forecasts.get(symbol, {})
        for symbol, bars in workspace.library.groups[interval].prices.items()
    ]
    sort = _get_sort(workspace)
    values: list[tuple[Any, dict[str, Any]]] = [(row.get(sort.lstrip("-")), row) for row in rows]
    present = [(value, row) for value, row in values if not _is_missing(value)]
    present.sort(key=lambda pair: pair[0].casefold() if isinstance(pair[0], str) else pair[0], reverse=sort[0] == "-")
    return [row for _, row in present] + [row for value, row in values if _is_missing(value)]


def _is_missing(value: Any) -> bool:
    return value in (None, "") or (isinstance(value, float) and math.isnan(value))


def _get_sort(workspace: Workspace) -> str:
    """Return the column to sort by, after a minus sign if the order is descending."""
    return workspace.state.forms.get("table", {}).get("sort") or _DEFAULT_SORT


def _summarize_bars(bars: Bars) -> dict[str, Any]:
    if (summary := bars.cache.get("watchlist_row")) is None:
        closes = graphics.compute_recent_closes(bars)
        summary = bars.cache["watchlist_row"] = {
            "symbol": bars.symbol,
            "last": closes[-1],
            "day": f"{bars.times[-1]:%Y-%m-%d}",
            "change": closes[-1] / closes[-2] - 1 if len(closes) > 1 else math.nan,
            "sparkline": graphics.format_sparkline(closes),
            "is_rising": closes[-1] >= closes[0],
        }
    return dict(summary)


def _get_level_headings(run: Run) -> dict[str, str]:
    headings = {str(name): tables.format_probability_heading(str(name)) for name in run.primary_table}
    return {name: " ".join(heading.split()) for name, heading in headings.items() if heading}


@lru_cache(4)
def _get_forecast_rows(run: Run) -> dict[str, dict[Any, Any]]:
    rows = watchlist.build_frame(run, steps.select_forecasts(run, list(run.primary_forecasts))).to_dict("records")
    columns = graphics.RANGE_QUANTILES.values()
    return {row["symbol"]: row | {"range": [row[name] / row["last"] - 1 for name in columns]} for row in rows}
