"""Plans the forecasts of a saved model, without training. Only bars after its fit are scored."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from candlecast.arrays import Ints
from candlecast.data.prices import Bars, Finding, Prices
from candlecast.errors import ModelError, SettingsError
from candlecast.evaluation.walkforward import folds
from candlecast.evaluation.walkforward.jobs import create_jobs
from candlecast.evaluation.walkforward.plan import Plan
from candlecast.execution.jobs import Job
from candlecast.messages import Message, Option
from candlecast.models.capabilities import SupportsUpgrade
from candlecast.models.protocol import MIN_BAR_COUNT, Cutoffs, Model
from candlecast.models.registry import BASELINES
from candlecast.models.storage.store import FitRecord, SavedModel
from candlecast.specs.questions import QuestionSpec
from candlecast.specs.run import RunSpec, TradingSpec

_INFERENCE_OPTIONS = {"jobs", "device", *QuestionSpec.model_fields, *TradingSpec.model_fields}
"""The options that do not affect training."""


def plan_saved_model(
    saved: SavedModel,
    prices: Prices,
    settings: RunSpec,
    custom: Sequence[Model],
    *,
    backtest: bool,
    live_cutoffs: Cutoffs | None = None,
) -> Plan:
    """Return a plan whose jobs carry the fits of `saved`. With `backtest`, it also scores the bars since those fits.

    `live_cutoffs` are the rows to forecast from, by symbol. They end at the last bar, which is the default.

    Raises:
        ModelError: If the primary model cannot forecast `prices`.
    """
    plan = Plan.from_settings(prices, settings, custom)
    prices, settings, models, findings = plan.prices, plan.settings, plan.models, list(plan.findings)
    if (size := next(iter(prices.values())).calendar.interval_name) != saved.interval:
        raise ModelError(
            f"The saved model was trained on {saved.interval} bars, and these are {size} bars. Train another."
        )
    symbols = [settings.target] if settings.target else list(prices)
    findings += _check_inputs([prices[symbol] for symbol in symbols], settings)
    test_from = saved.trained_until if backtest else None
    cutoffs = {symbol: (live_cutoffs or {}).get(symbol, np.array([len(prices[symbol]) - 1])) for symbol in symbols}
    jobs: list[Job] = []
    for model in models:
        try:
            jobs += list(_create_jobs(model, saved, cutoffs, prices, settings, test_from))
        except ModelError as error:
            if model is models[0]:
                raise
            findings.append(Finding("", "fit_failed", Message(t"{model.name} gives no forecast. {error.message}")))
    findings += _check_training_scope(saved, symbols, prices)
    return replace(plan, jobs=jobs, findings=findings, backtest=backtest, saved_verdict=saved.verdict)


def apply_to_saved_settings(saved_settings: RunSpec, overrides: dict[str, Any]) -> RunSpec:
    """Return a saved model's settings with `overrides`. Its levels, `jobs` and `device` are reset, but not `trades`.

    Raises:
        SettingsError: If an override would need another fit.
    """
    stored = saved_settings.copy_with(jobs=None, device="cpu", **QuestionSpec().model_dump(exclude={"quantiles"}))
    if {name.lower() for name in overrides.get("inputs", ())} <= {name.lower() for name in _get_input_names(stored)}:
        # They only locate inputs that the model already has.
        overrides = {name: value for name, value in overrides.items() if name != "inputs"}
    requested = stored.apply_overrides(overrides)
    for name in sorted(set(RunSpec.model_fields) - _INFERENCE_OPTIONS):
        stored_value, value = getattr(stored, name), getattr(requested, name)
        if (stored_value[: len(value)] if name == "models" else stored_value) != value:
            raise SettingsError(
                t"{Option(name)} cannot change with {Option('load')}: the model was trained with {stored_value}. "
                t"Leave it out."
            )
    return requested.copy_with(models=stored.models)


def _get_input_names(settings: RunSpec) -> tuple[str, ...]:
    networks = [network for name, network in settings.network.items() if name in settings.models]
    return settings.inputs or tuple(name for network in networks for name in network.features.inputs)


def _check_inputs(symbols: Sequence[Bars], settings: RunSpec) -> Iterator[Finding]:
    remedy = t"Add it as a column, or give its source again with {Option('inputs')}."
    for name in settings.inputs:
        columns = {bars.symbol: bars.extras[name.lower()] for bars in symbols if name.lower() in bars.extras}
        if not columns:
            raise SettingsError(t"The saved model also reads {name}, which the prices lack. {remedy}")
        for symbol, column in columns.items():
            if np.isnan(column[-1]):
                yield Finding(
                    symbol, "input_stale", Message(t"The last bar has no {name}, so an older value is used. {remedy}")
                )


def _create_jobs(
    model: Model, saved: SavedModel, cutoffs: Cutoffs, prices: Prices, settings: RunSpec, test_from: int | None
) -> Iterator[Job]:
    stored = [trained for trained in saved.fits if trained.model == model.name]
    by_symbol = {symbol: trained for trained in stored for symbol in trained.fit.task.symbols}
    symbols_by_fit: dict[FitRecord, list[str]] = defaultdict(list)
    for symbol in cutoffs:
        if symbol in by_symbol:
            symbols_by_fit[by_symbol[symbol]].append(symbol)
        elif model.name in BASELINES:
            for fold in _create_baseline_folds(prices[symbol], cutoffs[symbol], settings, test_from):
                yield from create_jobs(model, fold, [symbol], prices, settings)
        elif len(stored) == 1 and model.pooled:
            symbols_by_fit[stored[0]].append(symbol)
        elif stored:
            raise ModelError(
                f"The saved {model.name} knows {', '.join(list(by_symbol)[:10])} but not {symbol}. Train another."
            )
    for trained, group in symbols_by_fit.items():
        if missing := set(trained.fit.task.inputs) - set(prices):
            raise ModelError(f"The saved {model.name} also reads {', '.join(sorted(missing))}. Give those prices too.")
        task = replace(trained.fit.task, symbols=tuple(sorted(group)), device=settings.device)
        fit = replace(trained.fit, task=task)
        if isinstance(model, SupportsUpgrade):
            fit = model.upgrade_fit(fit, prices.truncate_at(trained.timestamp))
        job = Job(model, task, trained.timestamp, {symbol: cutoffs[symbol] for symbol in group}, fit)
        yield job
        if unseen := {symbol: rows for symbol in group if len(rows := _find_test_cutoffs(prices[symbol], test_from))}:
            yield replace(job, cutoffs=unseen)


def _find_test_cutoffs(bars: Bars, test_from: int | None) -> Ints:
    """Return the rows from the timestamp `test_from` on that have an outcome."""
    start = len(bars) if test_from is None else max(int(bars.ends.searchsorted(test_from)), MIN_BAR_COUNT - 1)
    return np.arange(start, len(bars) - 1)


def _create_baseline_folds(bars: Bars, cutoffs: Ints, settings: RunSpec, test_from: int | None) -> list[folds.Fold]:
    """Return the folds of a baseline that has no stored fit for `bars`. They cover the primary model's test cutoffs."""
    plan = [folds.Fold(int(bars.ends[cutoffs[0]]), {bars.symbol: cutoffs})]
    if size := len(_find_test_cutoffs(bars, test_from)):
        plan += folds.build_folds([bars], settings.copy_with(test_start=None, test_size=size, refit_every=None))
    return plan


def _check_training_scope(saved: SavedModel, symbols: Sequence[str], prices: Prices) -> Iterator[Finding]:
    last_seen = {symbol: trained.timestamp for trained in saved.fits for symbol in trained.fit.task.symbols}
    for symbol in symbols:
        if symbol not in last_seen:
            yield Finding(symbol, "other_symbol", "The saved model was trained on other symbols than this one.")
        elif prices[symbol].ends[-1] + prices[symbol].calendar.interval.value < last_seen[symbol]:
            message = "The saved model was trained on later bars than these, so this forecast has hindsight."
            yield Finding(symbol, "hindsight", message)
