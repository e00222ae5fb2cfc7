"""The walk-forward run of a ranking: its folds, fits and scores, and the forecast range of each ranked symbol."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import cast

import numpy as np

from candlecast import threads
from candlecast.arrays import Floats
from candlecast.data.calendars.kinds import format_time_labels
from candlecast.data.prices import Finding, Prices
from candlecast.errors import DataError, ModelError, SettingsError
from candlecast.evaluation.engine import Engine
from candlecast.evaluation.walkforward import folds
from candlecast.evaluation.walkforward.plan import Plan, select_usable_prices
from candlecast.evaluation.walkforward.run import Run
from candlecast.execution.jobs import Job, JobResult
from candlecast.messages import Message, Option
from candlecast.models.protocol import MIN_BAR_COUNT, Fit, Model, Task
from candlecast.models.storage.store import FitRecord, SavedModel
from candlecast.ranking.cross_section import standardize_values
from candlecast.ranking.network import NetworkRanker
from candlecast.ranking.panel import MIN_SYMBOL_COUNT, Panel, get_panel
from candlecast.ranking.rankers import Ranker
from candlecast.ranking.registry import build_rankers
from candlecast.ranking.universe import has_universe
from candlecast.specs.run import RunSpec

_MIN_TRAINING_BARS = 100
_RANGE_BAR_COUNT, _RANGE_BARS_PER_STEP = 500, 3


@dataclass(frozen=True, eq=False)
class Scores:
    """The result of a walk-forward run."""

    run: Run
    """The settings, prices, findings and latest fits. Its live tracks are the ranges of the ranked symbols."""
    panel: Panel
    first_cutoff: int
    """The bar of the panel at which `tested` starts."""
    tested: dict[str, Floats]
    """By model, (symbol, cutoff), up to the bar before the last. It is empty without a backtest."""
    live: dict[str, Floats]
    """By model, (symbol, 2): the latest fit's scores at the last two bars."""


@dataclass(frozen=True, eq=False, kw_only=True)
class _FitJob(Job):
    """Only fits. The scores are computed in the main process, which has the inputs of the whole panel."""

    ranker: Ranker
    bar_count: int

    def run(self, prices: Prices) -> JobResult:
        if self.fit:
            return JobResult(self.fit)
        fit, clock = self.ranker.fit(prices, self.task, self.bar_count), get_panel(prices).clock
        label = format_time_labels(clock.times, clock.calendar)[self.bar_count - 1]
        return JobResult(
            replace(fit, metadata={**fit.metadata, "trained_until": label, "has_universe": has_universe(prices)})
        )


def compute_scores(
    prices: Prices, settings: RunSpec, custom: Sequence[Model], engine: Engine, saved: SavedModel | None, backtest: bool
) -> Scores:
    """Fit every ranker on each fold and on all bars, and score the bars that follow each fit.

    Args:
        prices: With their inputs and membership.
        settings: With `refit_every` 0, the one fit of the backtest also scores the last bar.
        custom: The caller's networks, which `settings.models` names.
        engine: Runs the fits.
        saved: A stored model, whose fits are used instead. There is then no backtest.
        backtest: Whether to run the backtest.

    Raises:
        CandlecastError: If there are too few symbols or bars, or a model is invalid or fails.
    """
    rankers, findings = build_rankers(settings, custom)
    networks = {ranker.name: ranker.spec for ranker in rankers if isinstance(ranker, NetworkRanker)}
    settings = settings.copy_with(models=[ranker.name for ranker in rankers], network=networks)
    prices = _select_prices(prices, settings)
    panel = get_panel(prices)
    _validate_panel(panel, settings, saved)
    backtest = backtest and not saved
    starts = _find_fold_starts(panel, settings) if backtest else []
    fit_bars = starts if starts and settings.refit_every == 0 else [*starts, len(panel) - 1]
    jobs = {ranker.name: [_create_job(ranker, bar, panel, settings, saved) for bar in fit_bars] for ranker in rankers}
    # A baseline's fit takes less time than sending the prices to a worker.
    results = dict(engine.run_jobs([job for name in networks for job in jobs[name]], prices, settings))
    tested, live, fits = {}, {}, []
    with threads.limit_cores(settings.jobs or threads.get_core_limit()), threads.limit_blas_threads():
        for ranker in rankers:
            fold_fits = [cast(Fit, (results.get(job) or job.run(prices)).fit) for job in jobs[ranker.name]]
            spans = zip(fold_fits, pairwise([*starts, len(panel) - 1]), strict=False)
            if parts := [_score_bars(ranker, fit, prices, slice(*span)) for fit, span in spans]:
                tested[ranker.name] = np.hstack(parts)
            live[ranker.name] = _score_bars(ranker, fold_fits[-1], prices, slice(len(panel) - 2, len(panel)))
            fits.append(FitRecord(ranker.name, fold_fits[-1], jobs[ranker.name][-1].timestamp))
    next(iter(prices.values())).cache.clear()  # releases the inputs
    ranges = _forecast_ranges(prices, panel, settings, engine, saved)
    findings += [*_check_scope(prices, panel, fits[0], is_tested=bool(tested)), *prices.findings]
    run = Run(
        settings, prices, [], ranges.live, [*fits, *ranges.fits], findings, backtest, saved.verdict if saved else None
    )
    return Scores(run, panel, starts[0] if starts else len(panel) - 1, tested, live)


def _select_prices(prices: Prices, settings: RunSpec) -> Prices:
    """Return the usable symbols in sorted order. `last_bars` counts the bars of all symbols together."""
    if settings.last_bars:
        first_end = get_panel(prices).clock.ends[: -settings.last_bars].max(initial=np.iinfo(np.int64).min)
        recent = (bars[int(bars.ends.searchsorted(first_end, side="right")) :] for bars in prices.values())
        prices = Prices(recent, prices.findings)
    prices = select_usable_prices(prices, RunSpec(horizon=1))
    return Prices((replace(prices[symbol]) for symbol in sorted(prices)), prices.findings)


def _validate_panel(panel: Panel, settings: RunSpec, saved: SavedModel | None) -> None:
    if len(panel.symbols) < MIN_SYMBOL_COUNT:
        raise DataError(
            f"A ranking needs at least {MIN_SYMBOL_COUNT} symbols of {MIN_BAR_COUNT} bars or more, and there are "
            f"{len(panel.symbols)}. Give a directory of price files, or one file with a symbol column."
        )
    if not panel.is_member[:, -1].any():
        raise DataError(
            t"Fewer than {MIN_SYMBOL_COUNT} members trade at the last bar, {panel.clock.times[-1]:%Y-%m-%d}. "
            t"Check the dates of {Option('universe')}, or cut the prices with {Option('end')}."
        )
    if saved and (interval := panel.clock.calendar.interval_name) != saved.interval:
        raise ModelError(f"The saved model was trained on {saved.interval} bars, and these are {interval} bars.")
    window = max((spec.features.window for spec in settings.network.values()), default=0)
    if len(panel) < (min_count := window + 1 if saved else _find_first_fit_bar(panel, settings) + 1):
        raise DataError(
            f"A ranking at a horizon of {settings.horizon} needs at least {min_count} bars of these symbols, and there "
            f"are {len(panel)}. Get a longer history."
        )


def _find_first_fit_bar(panel: Panel, settings: RunSpec) -> int:
    """Return the first bar, which may be a future one, that has `_MIN_TRAINING_BARS` ranked bars with an outcome."""
    ranked_bars = np.r_[np.flatnonzero(panel.is_member.any(axis=0)), len(panel) + np.arange(_MIN_TRAINING_BARS)]
    return int(ranked_bars[_MIN_TRAINING_BARS]) + settings.horizon


def _find_fold_starts(panel: Panel, settings: RunSpec) -> list[int]:
    """Return the first cutoff of each fold. The default test period is shortened to leave enough training bars."""
    first_bar, clock = _find_first_fit_bar(panel, settings), panel.clock
    start = folds.find_test_start_row(clock, settings, len(panel.symbols)) - 1
    if not first_bar <= start < len(panel) - 1 and (settings.test_start or settings.test_size):
        raise SettingsError(
            t"{Option('test_start' if settings.test_start else 'test_size')} must leave at least {first_bar + 1} bars "
            t"to train on and 1 to test, so the test can start from {clock.times[first_bar + 1 :].min():%Y-%m-%d} "
            t"to {clock.times[-1]:%Y-%m-%d}."
        )
    if not (test_size := len(panel) - 1 - max(start, first_bar)):
        return []
    clock_folds = folds.build_folds([clock], settings.apply_overrides({"test_size": test_size}))
    return [int(fold.cutoffs[clock.symbol][0]) for fold in clock_folds]


def _create_job(ranker: Ranker, bar: int, panel: Panel, settings: RunSpec, saved: SavedModel | None) -> Job:
    seed = int(np.random.SeedSequence([settings.seed, bar]).generate_state(1)[0])
    task = Task(panel.symbols, settings.horizon, seed=seed, device=settings.device)
    job = _FitJob(ranker, task, int(panel.clock.ends[bar]), {}, ranker=ranker, bar_count=bar + 1)  # type: ignore[arg-type]
    return _attach_saved_fit(job, saved) if saved else job


def _attach_saved_fit(job: Job, saved: SavedModel) -> Job:
    """Give `job` its stored fit. A job without cutoffs also takes that fit's timestamp."""
    (record,) = (record for record in saved.fits if record.model == job.model.name)
    timestamp = job.timestamp if job.cutoffs else record.timestamp
    return replace(job, fit=replace(record.fit, task=job.task), timestamp=timestamp)


def _score_bars(ranker: Ranker, fit: Fit, prices: Prices, bars: slice) -> Floats:
    scores = ranker.compute_scores(fit, prices, bars)
    return standardize_values(np.where(get_panel(prices).is_member[:, bars], scores, np.nan))


def _forecast_ranges(prices: Prices, panel: Panel, settings: RunSpec, engine: Engine, saved: SavedModel | None) -> Run:
    """Forecast each ranked symbol over the horizon. Only recent bars are used, to bound the time."""
    pairs = zip(prices.values(), panel.rows[:, -1], panel.is_member[:, -1], strict=True)
    bar_count = max(_RANGE_BAR_COUNT, _RANGE_BARS_PER_STEP * settings.horizon)
    recent = Prices(bars[: row + 1][-bar_count:] for bars, row, is_member in pairs if is_member)
    range_settings = RunSpec.parse(settings.model_dump(include={"seed", "jobs", "horizon"}))
    plan = Plan.from_settings(recent, range_settings, baselines=()).add_walk_forward_jobs(backtest=False)
    return engine.run(replace(plan, jobs=[_attach_saved_fit(job, saved) for job in plan.jobs]) if saved else plan)


def _check_scope(prices: Prices, panel: Panel, latest: FitRecord, *, is_tested: bool) -> Iterator[Finding]:
    """Yield findings about which symbols are tested and ranked, and about a stored fit that is later than `panel`."""
    if is_tested and not has_universe(prices):
        message = Message(
            t"A list of today's symbols holds only survivors, which flatters the backtest. "
            t"Give {Option('universe')} with the members as they were at the time."
        )
        yield Finding("", "survivors", message)
    if latest.fit.metadata["has_universe"] and not has_universe(prices):
        message = Message(t"The saved model had a {Option('universe')}. Without it, every symbol is ranked.")
        yield Finding("", "members_missing", message)
    if latest.timestamp > panel.clock.ends[-1]:
        yield Finding("", "hindsight", "The saved model was trained on later bars than these, so it has hindsight.")
    for index in np.flatnonzero(panel.is_member[:, -5:].any(axis=1) & ~panel.is_traded[:, -1]):
        message = Message(f"It has no trade at the last bar, {panel.clock.times[-1]:%Y-%m-%d}, so it is not ranked.")
        yield Finding(panel.symbols[index], "left_out", message)
