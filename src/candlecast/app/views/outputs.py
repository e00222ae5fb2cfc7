"""The results that the pages display, and whether they are up to date."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from candlecast.api import Result
from candlecast.app.fields import LEVEL_FIELDS
from candlecast.app.forms import Form
from candlecast.app.invocations import Invocation
from candlecast.app.scheduler import Job
from candlecast.app.workspace import Workspace, omit_backtest
from candlecast.barriers.validation import resolve_levels
from candlecast.data.prices import Prices
from candlecast.errors import CandlecastError
from candlecast.evaluation.walkforward.run import Run
from candlecast.models.tracks import Track
from candlecast.report.forecast.evidence import build_verdict_view

_CACHE_SIZE = 8


class Output(NamedTuple):
    """A result, and the call that gave it."""

    job: str
    """Identifies it in a download's URL."""
    invocation: Invocation
    result: Any


class RunView(NamedTuple):
    """A form that runs on request."""

    form: Form
    job: Job | None
    """None if the form is invalid or incomplete."""
    output: Output | None
    is_stale: bool
    """Whether `output` is for other prices or settings."""
    is_running: bool


def create_run_view(workspace: Workspace, form: Form, invocation: Invocation | None, title: str) -> RunView:
    """Combine `form` with the latest result and failure of its job. `invocation` is what the form would run now."""
    scheduler, job = workspace.scheduler, None
    if invocation and not form.errors:
        job = Job(form.key, invocation, title, invocation.run, shows_training=invocation.command == "backtest")
    if failure := scheduler.get_failure(form.key, invocation):
        form.add_error(failure)
    outcome, requested = scheduler.results.get(form.key), workspace.requested_jobs.get(form.key)
    is_stale = bool(outcome and (not job or outcome.inputs != invocation))
    is_running = bool(requested and scheduler.is_pending(requested))
    return RunView(form, job, outcome and Output(form.key, *outcome), is_stale, is_running)


class ForecastStatus(NamedTuple):
    """The forecast of the watchlist's symbols of one bar size."""

    output: Output | None
    is_stale: bool
    failure: CandlecastError | None
    verdict: dict[str, Any] | None
    """None until the backtest has finished."""
    failed_job: str
    """The job to retry, if `failure` is set."""


def get_forecast_status(workspace: Workspace, interval: str) -> ForecastStatus:
    """Return the tested forecast of the group `interval` if it is up to date, and else the latest untested one."""
    scheduler, selection = workspace.scheduler, workspace.library.groups.get(interval)
    invocation = selection and workspace.build_forecast_invocation(selection)
    backtest, forecast = scheduler.results.get(f"backtest:{interval}"), scheduler.results.get(f"forecast:{interval}")
    if backtest and backtest.inputs == invocation:
        return ForecastStatus(Output(interval, *backtest), False, None, _get_verdict_view(backtest.value.run), "")
    is_stale = bool(forecast and forecast.inputs != invocation)
    job = f"{'backtest' if forecast and not is_stale else 'forecast'}:{interval}"
    output = forecast and Output(interval, omit_backtest(forecast.inputs), forecast.value)
    return ForecastStatus(output, is_stale, scheduler.get_failure(job, invocation), None, job)


_get_verdict_view = lru_cache(_CACHE_SIZE)(build_verdict_view)


def apply_levels(output: Output, form: Form, symbol: str | None = None) -> Output:
    """Return the forecast `output` with the levels of `form`, for all its symbols or for one. Nothing is refitted.

    If the levels are invalid, the error is added to `form` and the result has none.
    """
    if not form.errors.keys() & LEVEL_FIELDS:
        with form.catch_errors():
            levels = form.select_values(LEVEL_FIELDS)
            invocation = replace(output.invocation, options={**output.invocation.options, **levels})
            key = tuple((name, tuple(value) if isinstance(value, list) else value) for name, value in levels.items())
            return Output(output.job, invocation, _select_result(output.result.run, symbol, key))
    return output._replace(result=_select_result(output.result.run, symbol, ()))


@lru_cache(_CACHE_SIZE)
def _select_result(run: Run, symbol: str | None, levels: tuple[tuple[str, Any], ...]) -> Result:
    if symbol is not None and len(run.prices) > 1:
        run = _select_symbol(run, symbol)
    if levels:
        settings, findings = resolve_levels(run.settings.copy_with(**dict(levels)), run.prices)
        run = replace(run, settings=settings, findings=(*run.findings, *findings))
    return Result(run)


def _select_symbol(run: Run, symbol: str) -> Run:
    def select_tracks(tracks: Sequence[Track]) -> list[Track]:
        return [track for track in tracks if track.symbol == symbol]

    findings = [finding for finding in run.findings if finding.symbol in (symbol, "")]
    tracks: Mapping[str, Any] = {"tested": select_tracks(run.tested), "live": select_tracks(run.live)}
    return replace(run, prices=Prices([run.prices[symbol]]), findings=findings, jobs=(), **tracks)
