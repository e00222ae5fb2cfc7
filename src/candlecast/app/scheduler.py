"""One worker thread that runs each job whose latest outcome is for other inputs."""

import logging
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass
from threading import Condition, RLock, Thread
from typing import Any, NamedTuple

from candlecast import progress
from candlecast.errors import CandlecastError
from candlecast.nn.history import History

_STOP_TIMEOUT_SECONDS = 5
_log = logging.getLogger("candlecast")


class Job(NamedTuple):
    name: str
    inputs: Any
    """Compared with `==`. A job is not run again for equal inputs."""
    title: str
    work: Callable[[], Any]
    is_preemptible: bool = False
    """Whether it is interrupted, to start again later, when a job that is listed earlier needs to run."""
    shows_training: bool = False


class Outcome[T](NamedTuple):
    inputs: Any
    value: T


class _Interrupted(BaseException):
    """Not an Exception, or a fit would report it as its own failure and the run would continue."""


@dataclass
class Execution:
    """A running job, as a `progress.Observer`."""

    job: Job
    fraction: float = 0.0
    curve: tuple[str, History] | None = None
    """The network in training, and its losses so far."""
    is_interrupted: bool = False

    def record_progress(self, label: str, done: int, total: int) -> None:
        if self.is_interrupted:
            raise _Interrupted
        # Nested bars of single files and of short fits would make the displayed one flicker.
        if total > 1 and (self.job.shows_training or label != "Training"):
            self.fraction = done / total

    def record_epoch(self, model: str, history: History) -> None:
        if self.job.shows_training and history.validation_loss:
            self.curve = model, deepcopy(history)


class Scheduler:
    """Runs the jobs that `list_jobs` yields, in that order. Call `notify` whenever they may have changed.

    Attributes:
        results: The latest value of each job, by name. It may be for outdated inputs.
        failures: The error of each job whose latest run failed or was cancelled.
        execution: The running job.
        version: Increases with every change.
    """

    def __init__(self, list_jobs: Callable[[], Iterable[Job]], lock: RLock) -> None:
        """`results` and `failures` change only while `lock` is held."""
        self.results: dict[str, Outcome[Any]] = {}
        self.failures: dict[str, Outcome[CandlecastError]] = {}
        self.execution: Execution | None = None
        self.version = 0
        self._list_jobs, self._condition, self._is_stopped = list_jobs, Condition(lock), False

    def get_failure(self, name: str, inputs: Any) -> CandlecastError | None:
        """Return the error of the job `name`, if it failed for `inputs`."""
        failure = self.failures.get(name)
        return failure.value if failure and failure.inputs == inputs else None

    def notify(self) -> None:
        """Start the next job, or interrupt the running one if it is obsolete or must yield."""
        with self._condition:
            pending = [] if self._is_stopped else [job for job in self._list_jobs() if self.is_pending(job)]
            if execution := self.execution:
                eligible = pending[:1] if execution.job.is_preemptible else pending
                execution.is_interrupted |= execution.job[:2] not in [job[:2] for job in eligible]
            elif pending:
                self.execution = Execution(pending[0])
                Thread(target=self._run, args=(self.execution,), daemon=True).start()
            self.version += 1
            self._condition.notify_all()

    def cancel(self) -> None:
        """Interrupt the running job, which is not run again until `retry` or until its inputs change."""
        with self._condition:
            if execution := self.execution:
                self.failures[execution.job.name] = Outcome(execution.job.inputs, CandlecastError("Cancelled."))
            self.notify()

    def retry(self, name: str) -> None:
        """Forget the failure of the job `name`."""
        with self._condition:
            self.failures.pop(name, None)
            self.notify()

    def wait_until_idle(self, timeout: float | None = None) -> bool:
        """Return whether no job is running, after waiting up to `timeout` seconds."""
        with self._condition:
            return self._condition.wait_for(lambda: self.execution is None, timeout)

    def stop(self) -> None:
        """Interrupt the running job and wait for it, since PyTorch may crash if Python exits during a fit."""
        self._is_stopped = True
        self.notify()
        self.wait_until_idle(_STOP_TIMEOUT_SECONDS)

    def is_pending(self, job: Job) -> bool:
        """Return whether `job` has neither a result nor a failure for its inputs."""
        outcomes = self.results.get(job.name), self.failures.get(job.name)
        return not any(outcome and outcome.inputs == job.inputs for outcome in outcomes)

    def _run(self, execution: Execution) -> None:
        job, result, failure = execution.job, None, None
        try:
            with progress.observe_progress(execution):
                result = Outcome(job.inputs, job.work())
        except _Interrupted:
            pass
        except CandlecastError as error:
            failure = error
        except Exception as error:
            _log.exception("%s failed.", job.title)
            message = f"That failed unexpectedly ({type(error).__name__}). The app's terminal has the details."
            failure = CandlecastError(message)
        with self._condition:
            if result:
                self.results[job.name] = result
                self.failures.pop(job.name, None)
            elif failure:
                self.failures[job.name] = Outcome(job.inputs, failure)
            self.execution = None
            self.notify()
