"""Progress reporting: bars on standard error, or calls to an observer. It is off unless a caller enables it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Protocol

lazy from rich import progress
lazy from rich.console import Console
lazy from rich.progress import Progress

lazy from candlecast.nn.history import History


class Observer(Protocol):
    """Receives progress instead of the bars. To abort the run, it raises a BaseException that is not an Exception."""

    def record_progress(self, label: str, done: int, total: int) -> None: ...

    def record_epoch(self, model: str, history: History) -> None:
        """Called after each epoch, with the metrics so far."""


_display: ContextVar[Progress | None] = ContextVar("display", default=None)
_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)
_model: ContextVar[str] = ContextVar("model", default="network")


@contextmanager
def observe_progress(observer: Observer) -> Iterator[None]:
    """Send this thread's progress to `observer`. Fits in worker processes are not reported."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


@contextmanager
def set_model_name(model: str) -> Iterator[None]:
    """Set the model name that is reported with each epoch."""
    token = _model.set(model)
    try:
        yield
    finally:
        _model.reset(token)


def report_epoch(history: History) -> None:
    if observer := _observer.get():
        observer.record_epoch(_model.get(), history)


@contextmanager
def show_bars(enabled: bool = True) -> Iterator[None]:
    """Draw the bars of everything that runs inside, if standard error is a terminal or a notebook."""
    if not enabled or _display.get() or _observer.get():
        yield
        return
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield
        return
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
    )
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


@contextmanager
def open_bar(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each of `total` pieces of work."""
    if observer := _observer.get():
        completed = count(1)
        observer.record_progress(label, 0, total)
        yield lambda: observer.record_progress(label, next(completed), total)
        return
    display = _display.get()
    if display is None:
        yield lambda: None
        return
    task = display.add_task(label, total=total)
    try:
        yield lambda: display.advance(task)
    finally:
        display.remove_task(task)
