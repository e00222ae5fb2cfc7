"""Resolves a call's options into the settings of a run. No later stage rewrites an option."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from candlecast.api.inputs import join_inputs, split_inputs
from candlecast.barriers.validation import resolve_levels
from candlecast.data import Prices, Source
from candlecast.data.reading import list_source_files, read_prices
from candlecast.data.tables.events import add_events
from candlecast.data.tables.levels import read_levels
from candlecast.errors import SettingsError
from candlecast.evaluation.engine import Engine
from candlecast.evaluation.walkforward.horizon import resolve_horizon_date
from candlecast.evaluation.walkforward.loading import apply_to_saved_settings
from candlecast.evaluation.walkforward.plan import Plan
from candlecast.evaluation.walkforward.run import Run
from candlecast.messages import Option
from candlecast.models.protocol import Model
from candlecast.recipes import list_recipe_names, load_recipe
from candlecast.specs.options import TaskOptions
from candlecast.specs.questions import QuestionSpec
from candlecast.specs.run import RunSpec
from candlecast.specs.source import SourceSpec

_FILE_OPTIONS = "events", "levels", "holdings", "universe", "fx"


class Resolver:
    """Validates all that needs no prices when it is created, so that a mistake fails before any download.

    Args:
        source: The prices' source, to know which files the run reads.
        options: The call's options.
        spec_class: The class of `source_spec`.

    Attributes:
        source_spec: How to read the prices.
        custom_models: The caller's model objects. The settings hold their names.
        horizon_date: The horizon, if it was given as a date.
        input_paths: The user's files that the run reads.
        engine: Where the fits run.

    Raises:
        SettingsError: If the recipe, the table of levels or a combination of options is invalid.
    """

    def __init__(self, source: Source, options: TaskOptions, spec_class: type[SourceSpec] = SourceSpec) -> None:
        values, overrides = options.get_explicit_values(), options.get_explicit_values(RunSpec)
        self.source_spec = spec_class.parse(options.get_explicit_values(SourceSpec))
        self.engine = Engine(values.get("cluster"), values.get("out"))
        self.horizon_date = overrides.pop("horizon") if isinstance(options.horizon, date) else None
        self.custom_models: list[Model] = []
        if "models" in overrides:
            overrides["models"], self.custom_models = _split_models(overrides["models"])
        self._levels_table = None
        if not isinstance(overrides.get("levels", {}), Mapping):
            self._levels_table = read_levels(overrides["levels"], self.source_spec, overrides)
            overrides["levels"] = self._levels_table.levels
        recipe = os.fspath(values.get("recipe") or "")
        base_settings = load_recipe(recipe) if recipe else RunSpec()
        self._input_entries = split_inputs(overrides.pop("inputs", base_settings.inputs))
        if base_settings.inputs and not self._input_entries:
            overrides["inputs"] = ()
        self._overrides, self._settings = overrides, base_settings.apply_overrides(overrides)
        paths = [
            *list_source_files(source),
            *list_source_files(self._input_entries + [values.get(name) for name in _FILE_OPTIONS]),
        ]
        paths += [Path(recipe).expanduser()] if recipe and recipe.lower() not in list_recipe_names() else []
        self.input_paths = [path.absolute() for path in paths]

    def read(self, source: Source) -> Prices:
        return read_prices(source, self.source_spec)

    def resolve(
        self, prices: Prices, saved_settings: RunSpec | None = None, history: Prices | None = None
    ) -> tuple[Prices, RunSpec]:
        """Resolve the options that depend on `prices`: `target`, `inputs`, a date as `horizon`, and levels.

        Args:
            prices: As read.
            saved_settings: A saved model's settings, which take the place of the defaults.
            history: A live model's bars before the update that gave `prices`.

        Returns:
            The prices with their events and inputs, and the final settings.
        """
        target = _match_target((saved_settings or self._settings).target, prices)
        prices = add_events(prices, self.source_spec, target)
        table_findings = self._levels_table.validate(prices) if self._levels_table else []
        prices, input_names = join_inputs(prices, self._input_entries, self.source_spec)
        resolved: dict[str, Any] = {"inputs": input_names} if input_names else {}
        settings = (
            apply_to_saved_settings(saved_settings, self._overrides | resolved) if saved_settings else self._settings
        )
        if self.horizon_date:
            prices, step_count = resolve_horizon_date(
                prices, self.horizon_date, target, saved_settings.horizon if saved_settings else None
            )
            resolved["horizon"] = step_count
        changes = ({} if saved_settings else resolved) | ({"target": target} if target else {})
        settings, findings = resolve_levels(settings.copy_with(**changes), prices, history)
        return Prices(prices.values(), [*prices.findings, *table_findings, *findings]), settings

    def resolve_trades(self, prices: Prices, saved_settings: RunSpec, history: Prices | None = None) -> RunSpec:
        """Return `saved_settings` with the trades that start at the last bars of `prices`, without reading inputs."""
        levels = {name: value for name, value in self._overrides.items() if name in QuestionSpec.model_fields}
        settings = apply_to_saved_settings(saved_settings, levels)
        if not (prices and settings.has_stop):
            return saved_settings
        return saved_settings.copy_with(trades=resolve_levels(settings, prices, history)[0].trades)

    def create_plan(self, source: Source) -> Plan:
        """Read `source` and return the plan of a new fit, with no jobs yet."""
        return Plan.from_settings(*self.resolve(self.read(source)), self.custom_models)

    def run(self, plan: Plan) -> Run:
        return self.engine.run(replace(plan, horizon_date=self.horizon_date))


def _split_models(models: Any) -> tuple[str | list[str], list[Model]]:
    """Return the names of `models`, and the model objects among them."""
    if isinstance(models, str):
        return models, []
    entries = list(models) if isinstance(models, Sequence) else [models]
    if invalid := [entry for entry in entries if not isinstance(entry, str | Model)]:
        raise SettingsError(
            t"In {Option('models')}, a {type(invalid[0]).__name__} is not a model. Give a name, "
            t"a candlecast.network(...) that wraps your own module, or an object with name, pooled, fit and predict."
        )
    names = [entry if isinstance(entry, str) else entry.name for entry in entries]
    return names, [entry for entry in entries if not isinstance(entry, str)]


def _match_target(target: str | None, prices: Prices) -> str | None:
    """Return the symbol of `prices` that equals `target`, ignoring case."""
    if not target or target in prices:
        return target
    matches = [symbol for symbol in prices if symbol.casefold() == target.casefold()]
    if len(matches) != 1:
        choices = ", ".join(list(prices)[:10]) + (", ..." if len(prices) > 10 else "")
        raise SettingsError(t"{Option('target', target)} is not among the symbols. Choose from {choices}.")
    return matches[0]
