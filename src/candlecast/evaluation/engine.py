"""Runs the jobs of a plan and collects the results."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from typing import Any

from candlecast import progress
from candlecast.data.prices import Finding, Prices
from candlecast.evaluation.scoring.leakage import find_leaking_inputs
from candlecast.evaluation.walkforward.horizon import count_steps_until
from candlecast.evaluation.walkforward.plan import Plan
from candlecast.evaluation.walkforward.run import Run
from candlecast.execution.checkpoints import Checkpoints
from candlecast.execution.cost import estimate_memory, estimate_seconds
from candlecast.execution.dask import connect_cluster
from candlecast.execution.jobs import Job, JobResult
from candlecast.execution.local import Executor, LocalExecutor
from candlecast.features.caching import clear_feature_cache
from candlecast.models.capabilities import SupportsAblation, get_fallback, get_network_spec
from candlecast.models.protocol import InsufficientHistoryError
from candlecast.models.storage.store import FitRecord
from candlecast.models.tracks import Track, merge_tracks
from candlecast.specs.run import RunSpec

_MAX_CACHED_SYMBOLS = 50  # up to this count, cached features are retained for the report
_log = logging.getLogger("candlecast")


@dataclass(frozen=True)
class Engine:
    """The execution settings of a run. They do not affect its results."""

    cluster: Any = None
    """A Dask client, or a scheduler's address."""
    output_directory: Path | None = None
    """The output directory, which holds checkpoints until the run's files are written."""

    def run(self, plan: Plan) -> Run:
        """Run the jobs of `plan`, and return their tracks, fits and findings.

        Raises:
            ModelError: The primary model failed and produced no prediction.
            SettingsError: The run would exceed the memory limit, or the cluster is unavailable.
        """
        prices, primary_model = plan.prices, plan.models[0]
        fallback = get_fallback(primary_model)
        finished = self.run_jobs(sorted(plan.jobs, key=lambda job: job.timestamp), prices, plan.settings)
        for bars in prices.values() if len(prices) > _MAX_CACHED_SYMBOLS else ():
            clear_feature_cache(bars)
        findings = list(_report_failures(finished, prices, primary_model.name, fallback))
        fits = {
            (job.model.name, symbol): FitRecord(job.model.name, result.fit, job.timestamp)
            for job, result in finished
            for symbol in result.predictions
            if result.fit
        }
        latest_fits = {id(trained.fit): trained for _, trained in sorted(fits.items())}
        findings += _find_unimproved_fits(latest_fits.values())
        network_specs = {model.name: spec for model in plan.models if (spec := get_network_spec(model))}
        findings += (
            replace(finding, model=model)
            for model, symbol in fits
            if model in network_specs
            for finding in find_leaking_inputs(prices[symbol], network_specs[model].features.inputs)
        )
        tested, live = [], []
        for model in plan.settings.models:
            results = [pair for pair in finished if pair[0].model.name == model]
            tested += _build_tracks(results, prices, live=False)
            live += _build_tracks(results, prices, live=True)
            for _, result in results:
                result.predictions.clear()  # the tracks hold copies, which are large for many symbols
        if plan.horizon_date:
            steps = {
                symbol: count_steps_until(prices[symbol], plan.horizon_date)
                for symbol in {track.symbol for track in live}
            }
            live = [_truncate_track(track, steps[track.symbol]) for track in live]
        all_findings = (*plan.findings, *findings)
        ablation_jobs = [
            replace(job, fit=result.fit)
            for job, result in finished
            if result.fit and isinstance(job.model, SupportsAblation)
        ]
        return Run(
            plan.settings,
            prices,
            tested,
            live,
            [*latest_fits.values()],
            all_findings,
            plan.backtest,
            plan.saved_verdict,
            fallback,
            jobs=ablation_jobs,
            network_specs=network_specs,
        )

    @contextmanager
    def open_executor(self, prices: Prices, settings: RunSpec, *, split_fits: bool = True) -> Iterator[Executor]:
        """Yield a local or Dask executor. If `split_fits` is true, a local fit may use several cores."""
        local = closing(LocalExecutor(prices, settings.jobs, split_fits))
        try:
            with local if self.cluster is None else connect_cluster(self.cluster, prices) as executor:
                yield executor
        except KeyboardInterrupt:
            if self.output_directory:
                _log.info("Stopped. The same command resumes from the fits kept in %s.", self.output_directory)
            raise

    def run_jobs(self, jobs: Sequence[Job], prices: Prices, settings: RunSpec) -> list[tuple[Job, JobResult]]:
        """Run `jobs`, and return each with its result in input order."""
        results = {}
        checkpoints = Checkpoints(self.output_directory, prices) if self.output_directory else None
        if checkpoints:
            original_jobs, jobs = jobs, [checkpoints.restore_fit(job) for job in jobs]
            if reused_count := sum(old is not new for old, new in zip(original_jobs, jobs, strict=True)):
                _log.info("Resuming: %d of %d fits were already done.", reused_count, len(jobs))
        estimate_memory(jobs, prices, is_local=self.cluster is None).check(warn=True)

        def on_result(job: Job, result: JobResult) -> None:
            if checkpoints and result.fit:
                checkpoints.store_fit(job, result.fit)
            results[job] = result
            advance(job)

        with self.open_executor(prices, settings) as executor, _track_progress(jobs, prices) as advance:
            executor.run(jobs, on_result)
        return [(job, results[job]) for job in jobs]


@contextmanager
def _track_progress(jobs: Sequence[Job], prices: Prices) -> Iterator[Callable[[Job], None]]:
    """Yield a callback that advances a progress bar by a job's estimated time, since job durations vary widely."""
    seconds = {job: estimate_seconds(job, prices) for job in jobs}
    seconds_per_percent, remainder, lock = sum(seconds.values()) / 100, 0.0, Lock()

    def advance(job: Job) -> None:
        nonlocal remainder
        with lock:
            steps, remainder = divmod(remainder + seconds[job], seconds_per_percent)
        for _ in range(int(steps)):
            step()

    with progress.open_bar("Fitting and forecasting", 100) as step:
        yield advance


def _build_tracks(finished: Sequence[tuple[Job, JobResult]], prices: Prices, *, live: bool) -> list[Track]:
    """Return one track per symbol, in the order of `prices`."""
    pieces = (
        Track(
            job.model.name,
            prices[symbol],
            job.task.column,
            job.cutoffs[symbol],
            prediction.quantiles,
            prediction.p_up,
            prediction.p_flat,
        )
        for job, result in finished
        for symbol, prediction in result.predictions.items()
        if job.is_live(prices[symbol]) == live
    )
    by_symbol = {track.symbol: track for track in merge_tracks(pieces)}
    return [by_symbol[symbol] for symbol in prices if symbol in by_symbol]


def _truncate_track(track: Track, steps: int) -> Track:
    quantiles, p_flat = (None if part is None else part[:, :steps] for part in (track.quantiles, track.p_flat))
    return replace(track, quantiles=quantiles, p_up=track.p_up[:, :steps], p_flat=p_flat)


def _report_failures(
    finished: Sequence[tuple[Job, JobResult]], prices: Prices, primary_model: str, fallback: str
) -> Iterator[Finding]:
    """Yield a finding for each model and symbol that lacks forecasts. Raise if the primary model only failed."""
    results = [result for job, result in finished if job.model.name == primary_model]
    if not any(result.predictions for result in results) and (
        failures := [result.error for result in results if result.error and result.failed]
    ):
        raise failures[-1]
    succeeded: dict[tuple[str, str], set[bool]] = defaultdict(set)
    failed: dict[tuple[str, str], dict[bool, Exception]] = defaultdict(dict)
    for job, result in finished:
        for symbol in job.cutoffs:
            key, live = (job.model.name, symbol), job.is_live(prices[symbol])
            if symbol in result.predictions:
                succeeded[key].add(live)
            elif result.error:
                failed[key][live] = result.error
    for (model, symbol), errors in failed.items():
        effects = []
        if True in errors:
            has_fallback = model == primary_model and True in succeeded[fallback, symbol]
            effects += [
                f"The baseline {fallback} gives the forecast instead." if has_fallback else "It gives no forecast."
            ]
        if False in errors:
            effects += [
                "It sat out part of the test." if False in succeeded[model, symbol] else "It could not be tested."
            ]
        error = errors.get(True) or errors[False]
        if isinstance(error, InsufficientHistoryError):
            code, cause = "too_little_history", f"Too little history for {model}: {error}"
        else:
            code, cause = "fit_failed", str(error).rstrip(".")
        yield Finding(symbol, code, f"{cause}. {' '.join(effects)}", model=model)


def _find_unimproved_fits(fits: Iterable[FitRecord]) -> Iterator[Finding]:
    """Yield a finding for each network whose initial weights had the lowest validation loss."""
    for trained in fits:
        if (history := trained.fit.history) and history.best_epoch == 0:
            symbols = trained.fit.task.symbols
            message = (
                f"The latest fit of {trained.model} learnt nothing that held up on validation, so it keeps its initial "
                "weights, which only scale the range by volatility."
            )
            yield Finding(symbols[0] if len(symbols) == 1 else "", "learnt_nothing", message, model=trained.model)
