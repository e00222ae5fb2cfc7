"""The tutorials: a recipe whose first network can be edited, trained and tested."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from candlecast.app.forms import Form, count_rows
from candlecast.app.invocations import Invocation
from candlecast.app.sources import Selection, select_readings
from candlecast.app.views.outputs import RunView, create_run_view
from candlecast.app.views.rendering import render_result
from candlecast.app.workspace import Workspace
from candlecast.recipes import format_recipe, list_recipe_names, load_recipe
from candlecast.specs.run import RunSpec

ALL_SOURCES = "*"
_TITLES = {
    "btc-dense": "A first dense network",
    "btc-lstm": "A deep LSTM for Bitcoin",
    "crypto-direction": "Up or down, from several coins",
    "stock-rnn": "RNN, LSTM and GRU compared",
    "stock-trend": "Tomorrow's open with an LSTM",
}
_get_recipe = cache(load_recipe)


def build_view(workspace: Workspace, query: Mapping[str, str]) -> dict[str, Any]:
    """Return the variables of tutorials.html for `query["name"]`, by default the first tutorial."""
    names = list_recipe_names()
    name = query["name"] if query.get("name") in names else names[0]
    run = build_run_view(workspace, name)
    readings = workspace.library.selection.readings
    symbols = list(selection.prices) if (selection := _select_prices(workspace, run.form)) else []
    return {
        "name": name,
        "titles": {other: _TITLES.get(other, other) for other in names},
        "recipe": _get_recipe(name),
        "run": run,
        "report": run.output and render_result(run.output.result),
        "layer_count": count_rows(run.form.texts),
        "source_choices": {reading.name: reading.name for reading in readings} | {ALL_SOURCES: "The whole watchlist"},
        "target_choices": {"": "All of them"} | {symbol: f"{symbol}, reading the others" for symbol in symbols},
    }


def build_run_view(workspace: Workspace, name: str) -> RunView:
    """Return the form and the result of the tutorial `name`. The window and the epochs apply to all its networks."""
    key, recipe = f"tutorials:{name}", _get_recipe(name if name in list_recipe_names() else list_recipe_names()[0])
    network, stored = recipe.network[recipe.models[0]], workspace.state.forms.get(key, {})
    defaults = {"kind": network.backbone.kind, "dropout": f"{network.backbone.dropout:g}"}
    defaults |= {"window": str(network.features.window), "epochs": str(network.training.epochs)}
    if not count_rows(stored):
        defaults |= {f"widths.{index}": str(width) for index, width in enumerate(network.backbone.widths)}
    layer_names = [f"widths.{index}" for index in range(count_rows(defaults | stored))]
    form = workspace.get_form(key, ["source", "target", "kind", "dropout", "window", "epochs", *layer_names], defaults)
    invocation = None
    if (selection := _select_prices(workspace, form)) and not form.errors:
        with form.catch_errors():
            backbone = form.select_values(["kind", "dropout"]) | {"widths": [*form.select_values(layer_names).values()]}
            options = {
                name: text for name, text in form.select_values(["window", "epochs"]).items() if text != defaults[name]
            }
            options |= form.select_values(["target"] if form.texts["target"] in selection.prices else [])
            invocation = Invocation("backtest", selection, options, {"recipe": _format_file(recipe, backbone)})
    return create_run_view(workspace, form, invocation, "Training")


def _select_prices(workspace: Workspace, form: Form) -> Selection | None:
    """Return the chosen source, by default the first."""
    library = workspace.library
    if form.texts["source"] == ALL_SOURCES:
        return next(iter(library.groups.values()), None)
    readings = sorted(library.selection.readings, key=lambda reading: reading.name != form.texts["source"])
    return select_readings(readings[:1]) if readings else None


def _format_file(recipe: RunSpec, backbone: Mapping[str, Any]) -> tuple[str, bytes]:
    networks = {model: spec.model_dump(exclude_unset=True) for model, spec in recipe.network.items()}
    networks[recipe.models[0]]["backbone"] |= backbone
    return "recipe.toml", format_recipe(recipe.copy_with(network=networks)).encode()
