"""The page of one symbol: its chart, its levels and the evidence."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from candlecast.app.fields import LEVEL_FIELDS
from candlecast.app.forms import Form
from candlecast.app.views import data, watchlist
from candlecast.app.views.outputs import ForecastStatus, Output, apply_levels, get_forecast_status
from candlecast.app.views.rendering import render_template
from candlecast.app.workspace import Workspace
from candlecast.evaluation.walkforward.run import Run
from candlecast.report.common import formats
from candlecast.report.common.findings import group_findings
from candlecast.report.forecast import evidence, report_data, sentences, steps
from candlecast.report.forecast.page import build_panel

_HANDLE_FIELDS = ("stop", "take")
_MAX_NOTES = 3
_get_evidence_view = lru_cache(2)(evidence.build_evidence_view)


def build_view(workspace: Workspace, query: Mapping[str, str]) -> dict[str, Any]:
    """Return the variables of forecast.html for `query["symbol"]`, by default the watchlist's first."""
    rows = [
        row
        for interval in workspace.library.groups
        for row in watchlist.list_rows(
            workspace, interval, watchlist.build_group_output(workspace, get_forecast_status(workspace, interval))[0]
        )
    ]
    symbols = [row["symbol"] for row in rows]
    symbol = query.get("symbol") or next(iter(symbols), "")
    if symbol not in symbols:
        return {"symbol": symbol, "row": None, "is_busy": bool(workspace.scheduler.execution)}
    index, bars = symbols.index(symbol), workspace.library.selection.prices[symbol]
    run_form = workspace.get_form("watchlist", ["horizon", "models"])
    status = watchlist.assign_failure(_get_status(workspace, symbol), run_form)
    output, form = build_symbol_output(workspace, symbol)
    sources = data.list_sources(workspace, symbol)
    view = {
        "symbol": symbol,
        "row": rows[index],
        "previous_symbol": symbols[index - 1] if index else None,
        "next_symbol": next(iter(symbols[index + 1 :]), None),
        "calendar": bars.calendar,
        "run_form": run_form,
        "form": form,
        "status": status,
        "output": output,
        "sources": [source for source in sources if source["needs_attention"] or source["form"].values],
        "notes": _list_notes(output.result.run if output else status.output and status.output.result.run, symbol),
    }
    return view | _build_chart_view(output.result.run, symbol) if output else view


def build_symbol_output(workspace: Workspace, symbol: str) -> tuple[Output | None, Form]:
    """Return the forecast of `symbol` with its own levels, if there is one, and its form."""
    form = workspace.get_symbol_form(symbol, [*LEVEL_FIELDS, "earnings"])
    output = _get_status(workspace, symbol).output if symbol in workspace.library.selection.prices else None
    has_forecast = output and symbol in output.result.run.primary_forecasts
    return apply_levels(output, form, symbol) if output and has_forecast else None, form


def render_evidence(workspace: Workspace, symbol: str) -> str:
    """Render the backtest of `symbol`, of its levels and of its group. The page requests it when it is unfolded."""
    with workspace.lock:
        output, _ = build_symbol_output(workspace, symbol)
        if not (output and (group_output := _get_status(workspace, symbol).output)):
            return ""
    run, group_run = output.result.run, group_output.result.run
    scores = report_data.compute_symbol_scores(group_run).loc[symbol].to_dict() if len(group_run.symbols) > 1 else None
    return render_template(
        "backtest.html",
        panel=build_panel(run, steps.select_forecast(run, symbol), scores),
        level_view=evidence.build_level_view(run),
        group_view=_get_evidence_view(group_run),
    )


def _get_status(workspace: Workspace, symbol: str) -> ForecastStatus:
    return get_forecast_status(workspace, workspace.library.selection.prices[symbol].calendar.interval_name)


def _list_notes(run: Run | None, symbol: str) -> list[str]:
    """Return the most urgent findings about `symbol`, except those that its source's status shows with remedies."""
    findings = [finding for finding in (run.findings if run else ()) if finding.symbol in (symbol, "")]
    groups = group_findings([finding for finding in findings if finding.matters and not finding.remedies])
    return [group[0].message for group in groups[:_MAX_NOTES]]


def _build_chart_view(run: Run, symbol: str) -> dict[str, Any]:
    forecast = steps.select_forecast(run, symbol)
    panel, position = build_panel(run, forecast, None), run.positions.get(symbol)
    chart = panel.charts["forecast"]
    tags = chart.layout["annotations"]
    # The stop and the take are drawn as controls instead.
    layout = chart.layout | {
        name: [item for item in chart.layout[name] if item.get("name") not in _HANDLE_FIELDS]
        for name in ("annotations", "shapes")
    }
    move = 100 * steps.compute_expected_move(run, forecast)[-1]
    distance = min(float(f"{move:.2g}"), 45) if math.isfinite(move) and move else 5
    return {
        "panel": panel,
        "chart": replace(chart, layout=layout),
        "handles": [
            tag
            | {
                "price": forecast.price_format(tag["y"]),
                "probability": formats.format_probability(forecast[f"p_{tag['name']}_first"][-1]),
            }
            for tag in tags
            if tag.get("name") in _HANDLE_FIELDS
        ],
        "decimals": forecast.decimals,
        "side": position.side if position else "",
        "horizon": sentences.describe_horizon(run),
        "presets": {
            "long": {"stop": f"-{distance:g}%", "take": f"+{1.5 * distance:g}%"},
            "short": {"stop": f"+{distance:g}%", "take": f"-{1.5 * distance:g}%"},
        },
    }
