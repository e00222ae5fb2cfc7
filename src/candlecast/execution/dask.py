"""Runs jobs on a Dask cluster."""

import asyncio
import logging
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import contextmanager, nullcontext
from pkgutil import resolve_name
from typing import Any

import cloudpickle
lazy from dask import config

from candlecast.data.prices import Prices
from candlecast.errors import CandlecastError, ModelError, SettingsError
from candlecast.execution.cost import build_batches
from candlecast.execution.jobs import Job, JobResult, ResultCallback, run_jobs
from candlecast.extras import import_extra
from candlecast.messages import Option
from candlecast.version import __version__

_CONNECT_TIMEOUT_SECONDS, _WORKER_TIMEOUT_SECONDS = 10.0, 30.0
_log = logging.getLogger("candlecast")


@contextmanager
def connect_cluster(cluster: Any, prices: Prices) -> Iterator[DaskExecutor]:
    """Yield an executor for `cluster`, which is a scheduler address or a Dask client. A client is left open."""
    dask = import_extra("distributed", "cluster", "Running on a cluster")
    if not isinstance(cluster, str | dask.Client):
        raise SettingsError(
            t"{Option('cluster')} must be a Dask Client or a scheduler address, not {type(cluster).__name__}."
        )
    with _connect_client(dask, cluster) if isinstance(cluster, str) else nullcontext(cluster) as client:
        if client.status != "running":
            raise SettingsError(t"The Dask client in {Option('cluster')} is closed. Open a new one.")
        yield DaskExecutor(dask, client, prices)


class DaskExecutor:
    """An `Executor` that sends prices and jobs as bytes, so that the scheduler does not import their libraries."""

    def __init__(self, dask: Any, client: Any, prices: Prices) -> None:
        self._dask, self._client, self._prices = dask, client, prices
        self._address = client.scheduler.address
        self._check_versions()
        # Unlike scattered data, a task is recomputed if the workers that hold its result die.
        self._prices_future = self._submit(cloudpickle.loads, cloudpickle.dumps(prices))

    def run(self, jobs: Sequence[Job], on_result: ResultCallback) -> None:
        pending = {}
        try:
            for rank, batch in enumerate(build_batches(jobs, self._prices)):
                task = self._submit(
                    _run_serialized_jobs, self._prices_future, _serialize_jobs(batch.jobs), priority=-rank
                )
                # Fetch asynchronously: `result()` would block if a worker died while holding the result.
                fetch_coroutine = self._client.gather(task, asynchronous=True)
                pending[asyncio.run_coroutine_threadsafe(fetch_coroutine, self._client.loop.asyncio_loop)] = (
                    task,
                    batch.jobs,
                )
            while pending:
                for future in self._wait_for_results(pending.keys()):
                    with self._translate_errors():
                        results = future.result()
                    task, batch_jobs = pending.pop(future)
                    task.release()
                    for job, result in zip(batch_jobs, results, strict=True):
                        on_result(job, result)
        finally:
            for task, _ in pending.values():
                task.release()  # also ends the fetch; cancelling the fetch would make Dask log an error

    def _submit(self, *call: Any, priority: int = 0) -> Any:
        with config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):  # the prices are sent only once
            return self._client.submit(*call, pure=False, priority=priority)

    def _wait_for_results(self, pending: Collection[Future[list[JobResult]]]) -> set[Future[list[JobResult]]]:
        """Return the completed futures once there is one. Dask has no timeout for a cluster without workers."""
        empty_since = None
        while not (finished := wait(pending, timeout=1, return_when=FIRST_COMPLETED).done):
            with self._translate_errors():
                worker_threads = self._client.nthreads()
            if worker_threads:
                empty_since = None
            elif empty_since is None:
                empty_since = time.monotonic()
                _log.warning("Waiting for a worker to join %s.", self._address)
            elif time.monotonic() - empty_since >= _WORKER_TIMEOUT_SECONDS:
                raise SettingsError(
                    t"The cluster at {self._address} has had no workers for {_WORKER_TIMEOUT_SECONDS:g} seconds. "
                    t"Start one with `dask worker {self._address}`, or omit {Option('cluster')}."
                )
        return finished

    def _check_versions(self) -> None:
        with self._translate_errors():
            versions = self._client.run(resolve_name, "candlecast:__version__", on_error="return")
        for worker, worker_version in versions.items():
            if isinstance(worker_version, ImportError) or (
                isinstance(worker_version, str) and worker_version != __version__
            ):
                installed = f"candlecast {worker_version}" if isinstance(worker_version, str) else "no candlecast"
                raise SettingsError(
                    f"The worker at {worker} has {installed}. Install candlecast {__version__} there too."
                )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except CandlecastError:
            raise
        except self._dask.KilledWorker as error:
            raise ModelError(
                f"One fit killed several workers of {self._address}. Give each worker more memory."
            ) from error
        except Exception as error:
            if isinstance(error, OSError | CancelledError) or self._client.status != "running":
                raise SettingsError(f"Lost the Dask scheduler at {self._address}. Start it and run again.") from error
            raise ModelError(
                f"A worker of {self._address} could not run a fit ({type(error).__name__}: {error}). "
                "Each worker needs the same packages as this machine, and the modules of any custom model."
            ) from error


def _serialize_jobs(jobs: Sequence[Job]) -> bytes:
    try:
        payload: bytes = cloudpickle.dumps(jobs)
    except Exception as error:
        raise SettingsError(
            t"The model {jobs[0].model.name} cannot be sent to a cluster ({error}). Omit {Option('cluster')}."
        ) from error
    return payload


def _run_serialized_jobs(prices: Prices, jobs: bytes) -> list[JobResult]:
    return run_jobs(prices, cloudpickle.loads(jobs), 1)


def _connect_client(dask: Any, address: str) -> Any:
    try:
        return dask.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SettingsError(
            t"Cannot reach a Dask scheduler at {address!r}. Give the address that `dask scheduler` prints, "
            t"which starts with tcp://, or omit {Option('cluster')}."
        ) from error
