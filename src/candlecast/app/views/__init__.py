"""The app's pages. Each module builds the view data of the template of the same name."""

from collections.abc import Callable, Mapping
from typing import Any

from candlecast.app.scheduler import Execution
from candlecast.app.state import MAX_MEGABYTES, TOO_LARGE_MESSAGE
from candlecast.app.views import data, forecast, portfolio, rank, tutorials, watchlist
from candlecast.app.views.outputs import Output, RunView, get_forecast_status
from candlecast.app.views.rendering import render_template
from candlecast.app.workspace import Workspace
from candlecast.report.forecast.charts.skill import build_training_charts

PAGES: dict[str, Callable[[Workspace, Mapping[str, str]], dict[str, Any]]] = {
    "watchlist": watchlist.build_view,
    "forecast": forecast.build_view,
    "rank": rank.build_view,
    "portfolio": portfolio.build_view,
    "tutorials": tutorials.build_view,
    "data": data.build_view,
}
RUN_VIEWS: dict[str, Callable[[Workspace, str], RunView]] = {
    "rank": lambda workspace, _: rank.build_run_view(workspace),
    "portfolio": lambda workspace, _: portfolio.build_run_view(workspace),
    "tutorials": tutorials.build_run_view,
}
"""The forms that run on request, by the part of their key before the colon."""


def render_page(workspace: Workspace, name: str, query: Mapping[str, str], version: str) -> str:
    """Render the page `name` of `PAGES`. The browser requests it again when `version` changes."""
    return render_template(
        f"{name}.html",
        page=name,
        pages=PAGES,
        state_version=version,
        undo=workspace.undo and workspace.undo.description,
        has_sources=bool(workspace.state.sources),
        max_bytes=MAX_MEGABYTES * 2**20,
        too_large_message=TOO_LARGE_MESSAGE,
        **PAGES[name](workspace, query),
    )


def render_progress(execution: Execution | None) -> str:
    """Render the elements that change while a job runs."""
    curve = execution and execution.curve
    chart = build_training_charts(*curve)["loss"] if curve else None
    return render_template("progress.html", execution=execution, chart=chart, epoch=curve and len(curve[1].loss))


def find_output(workspace: Workspace, job: str, symbol: str | None) -> Output | None:
    """Return the displayed result of `job`. A forecast's is that of `symbol`, or else of its whole group."""
    if symbol is not None:
        return forecast.build_symbol_output(workspace, symbol)[0]
    if job in workspace.library.groups:
        return watchlist.build_group_output(workspace, get_forecast_status(workspace, job))[0]
    outcome = workspace.scheduler.results.get(job) if job in workspace.requested_jobs else None
    return outcome and Output(job, *outcome)
