"""The app's state, and the jobs that keep its prices and forecasts up to date with it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from threading import RLock
from typing import Any, NamedTuple

import pandas as pd

from candlecast import progress
from candlecast.app.forms import Form
from candlecast.app.invocations import Invocation
from candlecast.app.migration import import_watchlist
from candlecast.app.scheduler import Job, Scheduler
from candlecast.app.sources import Library, Reading, Selection, read_source
from candlecast.app.state import State, Store
from candlecast.errors import SettingsError
from candlecast.report.common.downloads import format_csv

_RUN_FIELDS = ("horizon", "models")


class Undo(NamedTuple):
    """The state before the latest change, if that change removed something."""

    description: str
    state: State


class _ReadRequest(NamedTuple):
    name: str
    location: Path | str
    texts: Mapping[str, str]
    fetch_key: tuple[date, int] | None
    """A ticker is fetched again on each new day, and on request."""


class Workspace:
    """Loads the state in `data_directory`, or imports its format 1 watchlist, and starts the jobs.

    Attributes:
        lock: Held to change `state`, or to read it and the jobs' results consistently.
        requested_jobs: The runs that the user has asked for, by name.
        import_failure: Why a format 1 watchlist was not imported.
    """

    def __init__(self, data_directory: Path) -> None:
        self.store, self.lock = Store(data_directory), RLock()
        self.undo: Undo | None = None
        self.requested_jobs: dict[str, Job] = {}
        self.import_failure = ""
        self.state = self.store.load_state() or self._import_state(data_directory / "watchlist.zip")
        self._fetch_key = date.today(), 0
        self._readings: dict[str, tuple[_ReadRequest, Reading]] = {}
        self.scheduler = Scheduler(self._list_jobs, self.lock)
        self.scheduler.notify()

    def _import_state(self, path: Path) -> State:
        if path.exists():
            try:
                self.store.save_state(state := import_watchlist(path, self.store))
            except SettingsError as error:
                self.import_failure = str(error)
            else:
                return state
        return State()

    @property
    def library(self) -> Library:
        """The latest readings, which may precede a change of the sources."""
        outcome = self.scheduler.results.get("read")
        return outcome.value if outcome else Library({})

    def set_state(self, state: State, undo_description: str = "") -> None:
        """Save and apply `state`. With `undo_description`, the next change may be a return to the previous state."""
        try:
            if state != self.state:
                self.store.save_state(state)
                self.undo, self.state = Undo(undo_description, self.state) if undo_description else None, state
                self.scheduler.notify()
        finally:
            self.store.delete_unused_uploads(self.state, *([self.undo.state] if self.undo else []))

    def get_form(self, key: str, names: Iterable[str], defaults: Mapping[str, str] | None = None) -> Form:
        """Return the fields `names` of the form `key`. A field that was never submitted has its text in `defaults`."""
        return Form(key, names, {**(defaults or {}), **self.state.forms.get(key, {})})

    def get_symbol_form(self, symbol: str, names: Iterable[str]) -> Form:
        """Return the form of `symbol`, which starts as a copy of the watchlist's."""
        return self.get_form(f"symbol:{symbol}", names, self.state.forms.get("watchlist"))

    def read_attachments(self, option: str) -> dict[str, tuple[str, bytes]]:
        """Return the file of `option`, if there is one, as an `Invocation` takes it."""
        upload = self.state.attachments.get(option)
        return {option: (upload.name, self.store.get_path(upload).read_bytes())} if upload else {}

    def refresh_tickers(self, *, only_if_outdated: bool = False) -> None:
        """Fetch the tickers again. They are outdated if they were fetched on an earlier day."""
        day, count = self._fetch_key
        if day != date.today() or not only_if_outdated:
            self._fetch_key = date.today(), count + 1
            self.scheduler.notify()

    def request_job(self, job: Job) -> None:
        """Run `job`, unless it is running or has a result for the same inputs."""
        self.requested_jobs = self.requested_jobs | {job.name: job}
        self.scheduler.retry(job.name)

    def build_forecast_invocation(self, selection: Selection) -> Invocation | None:
        """Return the tested forecast of `selection`, without levels, or None if the watchlist's form is invalid."""
        if (form := self.get_form("watchlist", _RUN_FIELDS)).errors:
            return None
        values = {symbol: self.get_symbol_form(symbol, ["earnings"]).values for symbol in selection.prices}
        dates = {symbol: value["earnings"] for symbol, value in values.items() if value}
        if len(values) == 1 or not dates:
            return Invocation("forecast", selection, form.values | next(iter(values.values())))
        events = format_csv(pd.DataFrame({"symbol": list(dates), "date": list(dates.values())}))
        return Invocation("forecast", selection, form.values, {"events": ("events.csv", events.encode())})

    def _list_jobs(self) -> Iterator[Job]:
        """Yield the jobs by priority. A forecast is shown before its backtest, which takes far longer."""
        state, results = self.state, self.scheduler.results
        requests = [
            _ReadRequest(
                source.name,
                self.store.get_path(source) if source.upload_id else source.name,
                {name: text for name, text in state.forms.get(f"source:{source.name}", {}).items() if text},
                None if source.upload_id else self._fetch_key,
            )
            for source in state.sources
        ]
        yield Job("read", requests, "Reading prices", partial(self._read_sources, requests))
        invocations = {
            interval: invocation
            for interval, selection in self.library.groups.items()
            if (invocation := self.build_forecast_invocation(selection))
        }
        for interval, invocation in invocations.items():
            if (backtest := results.get(f"backtest:{interval}")) is None or backtest.inputs != invocation:
                yield Job(f"forecast:{interval}", invocation, "Forecasting", omit_backtest(invocation).run)
        yield from self.requested_jobs.values()
        for interval, invocation in invocations.items():
            if not self.scheduler.get_failure(f"forecast:{interval}", invocation):
                work = partial(_run_backtest, invocation)
                yield Job(f"backtest:{interval}", invocation, "Backtesting", work, is_preemptible=True)

    def _read_sources(self, requests: list[_ReadRequest]) -> Library:
        with progress.open_bar("Reading", len(requests)) as advance:
            for request in requests:
                if request.name not in self._readings or self._readings[request.name][0] != request:
                    self._readings[request.name] = request, read_source(request.name, request.location, request.texts)
                advance()
        self._readings = {request.name: self._readings[request.name] for request in requests}
        library = Library({name: reading for name, (_, reading) in self._readings.items()})
        _ = library.groups  # Merging may read files, so it belongs in this thread.
        return library


def omit_backtest(invocation: Invocation) -> Invocation:
    """Return a copy of the forecast `invocation` that skips the backtest."""
    return replace(invocation, options={**invocation.options, "backtest": False})


def _run_backtest(invocation: Invocation) -> Any:
    result = invocation.run()
    _ = result.verdict, result.trading, result.scores  # These are cached, and too slow to compute in a request.
    return result
