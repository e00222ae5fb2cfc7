"""The ranking of the watchlist's largest group of symbols."""

from collections.abc import Mapping
from typing import Any

from candlecast.app.invocations import Invocation
from candlecast.app.views.outputs import RunView, create_run_view
from candlecast.app.views.rendering import render_result
from candlecast.app.workspace import Workspace


def build_view(workspace: Workspace, query: Mapping[str, str]) -> dict[str, Any]:
    """Return the variables of rank.html."""
    run = build_run_view(workspace)
    return {
        "run": run,
        "report": run.output and render_result(run.output.result),
        "universe": workspace.state.attachments.get("universe"),
        "symbol_count": max((len(group.prices) for group in workspace.library.groups.values()), default=0),
    }


def build_run_view(workspace: Workspace) -> RunView:
    """Return the form and the result of the ranking."""
    form = workspace.get_form("rank", ["horizon", "ranker"])
    options = {"models" if name == "ranker" else name: value for name, value in form.values.items()}
    selection = next(iter(workspace.library.groups.values()), None)
    invocation = selection and Invocation("rank", selection, options, workspace.read_attachments("universe"))
    return create_run_view(workspace, form, invocation, "Ranking")


def get_ranks(workspace: Workspace) -> dict[str, int]:
    """Return each symbol's rank by the judged model, or nothing if the prices have changed since the ranking."""
    outcome = workspace.scheduler.results.get("rank")
    if not outcome or outcome.inputs.selection not in workspace.library.groups.values():
        return {}
    table = outcome.value.table
    table = table[table["model"] == table["model"].iloc[0]]
    return dict(zip(table["symbol"], map(int, table["rank"]), strict=True))
