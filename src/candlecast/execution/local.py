"""Runs jobs in local processes. Results do not depend on which process runs a job."""

import logging
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from threading import Lock, Thread, current_thread, main_thread
from typing import Any, Protocol

import psutil
lazy from joblib.externals import loky

from candlecast import threads
from candlecast.data.prices import Prices
from candlecast.execution.cost import Batch, build_batches, estimate_memory
from candlecast.execution.jobs import Job, JobResult, ResultCallback, run_jobs
from candlecast.messages import Message, Option

_MIN_WORKER_SECONDS = 6.0  # of transferable work to justify a worker, which takes about 3 s to start
_log = logging.getLogger("candlecast")


class Executor(Protocol):
    """Runs jobs locally or on a cluster."""

    def run(self, jobs: Sequence[Job], on_result: ResultCallback) -> None:
        """Run `jobs`, and call `on_result` once for each as it completes, in any order and from any thread."""


@dataclass(frozen=True, eq=False)
class _WorkItem:
    batch: Batch
    threads: int
    on_result: ResultCallback
    remote: Future[None] = field(default_factory=Future)
    """A worker claims the batch by setting this future to running, and the main process by cancelling it."""

    def deliver_results(self, results: Sequence[JobResult]) -> None:
        for job, result in zip(self.batch.jobs, results, strict=True):
            self.on_result(job, result)


class LocalExecutor:
    """An `Executor` that runs jobs in the calling process, and in worker processes once they have started.

    Args:
        prices: The prices that the jobs refer to.
        cores: The maximum number of cores, or None to choose from the estimated work.
        split_fits: Whether one fit may use several threads.
    """

    def __init__(self, prices: Prices, cores: int | None, split_fits: bool) -> None:
        self._prices, self._requested_cores, self._split_fits = prices, cores, split_fits
        self._workers: list[_Worker] = []
        self._dispatchers: list[Thread] = []
        self._transferable_seconds, self._warned = 0.0, False

    @cached_property
    def _cores(self) -> int:
        """Evaluated only when workers may start, since counting cores imports joblib."""
        return min(self._requested_cores or threads.get_core_limit(), threads.get_core_limit())

    def run(self, jobs: Sequence[Job], on_result: ResultCallback) -> None:
        batches, memory = build_batches(jobs, self._prices), estimate_memory(jobs, self._prices)
        memory.check()
        self._start_workers(batches, memory.compute_max_workers())
        total_seconds = sum(batch.seconds for batch in batches)
        work_items = [
            _WorkItem(batch, self._allocate_threads(batch.seconds / total_seconds), on_result) for batch in batches
        ]
        # Workers start with the shortest batch, so that long pooled fits share cached features in the main process.
        unclaimed = reversed(work_items)
        for worker in self._workers:
            self._dispatchers.append(Thread(target=worker.dispatch_work, args=(unclaimed, self._prices), daemon=True))
            self._dispatchers[-1].start()
        for work_item in work_items:
            if work_item.remote.cancel():
                work_item.deliver_results(run_jobs(self._prices, work_item.batch.jobs, work_item.threads))
                # the features are now cached here, and a worker would recompute them
                if work_item.batch.is_feature_bound:
                    for similar_item in (other for other in work_items if other.batch.is_feature_bound):
                        similar_item.remote.cancel()
        for work_item in work_items:
            while not work_item.remote.done():
                wait([work_item.remote], timeout=1)  # on Windows, Ctrl-C cannot interrupt a wait without a timeout
            if not work_item.remote.cancelled() and (error := work_item.remote.exception()):
                self._retry_locally(work_item, error)

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()  # fails every future that a dispatcher is waiting on
        for dispatcher in self._dispatchers:
            dispatcher.join()

    def _retry_locally(self, work_item: _WorkItem, error: BaseException) -> None:
        """Rerun a failed batch in this process. A job error recurs with its traceback, and a worker error is logged."""
        results = run_jobs(self._prices, work_item.batch.jobs, work_item.threads)
        work_item.deliver_results(results)
        if not self._warned and not any(result.failed for result in results):
            self._warned = True
            cause = f"{type(error).__name__}: {error}".partition("\n")[0]
            _log.warning(
                Message(
                    t"A worker process could not fit {work_item.batch.jobs[0].model.name}, so the main process did. "
                    t"{Option('jobs', 1)} starts no workers. {cause}"
                )
            )

    def _allocate_threads(self, work_fraction: float) -> int:
        """Return the thread count of a batch. Concurrent batches get cores in proportion to `work_fraction`."""
        if not self._split_fits:
            return 1
        return max(1, round(self._cores * work_fraction)) if self._workers else self._requested_cores or sys.maxsize

    def _start_workers(self, batches: Sequence[Batch], max_workers: int) -> None:
        """Start up to `max_workers` workers. The default count grows with the square root of the transferable work."""
        self._transferable_seconds += sum(batch.seconds for batch in batches[1:])
        target_count = self._requested_cores or int(math.sqrt(self._transferable_seconds / _MIN_WORKER_SECONDS))
        # The OS may refuse a process or a semaphore, and a daemon process cannot have children.
        with suppress(OSError, NotImplementedError, AssertionError):
            while target_count and len(self._workers) < min(
                target_count, max_workers, self._cores - 1, len(batches) - 1
            ):
                self._workers.append(_Worker())


class _Worker:
    """A single-process pool, because one crash breaks a whole pool. Loky neither forks threads nor reruns
    `__main__`.
    """

    def __init__(self) -> None:
        self._pool = loky.ProcessPoolExecutor(1, initializer=_initialize_worker, initargs=(os.getpid(),))
        self._submit_lock = Lock()
        with ExitStack() as restore:
            # SIGINT reaches every process, but only the parent handles it. The child inherits SIG_IGN from its start.
            if current_thread() is main_thread() and signal.getsignal(signal.SIGINT):
                restore.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
            self._import_futures = {__name__: self.submit(_preload_module, __name__)}

    def submit(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        with self._submit_lock:
            future: Future[Any] = self._pool.submit(function, *arguments)
            self._last_future = future
        return future

    def stop(self) -> None:
        with self._submit_lock:
            # Loky's manager thread raises KeyError if the pool is killed while a call is still queued.
            while not (self._last_future.running() or self._last_future.done()):
                time.sleep(0.001)
            self._pool.shutdown(kill_workers=True)

    def dispatch_work(self, work_items: Iterator[_WorkItem], prices: Prices) -> None:
        for work_item in work_items:
            if not work_item.remote.cancelled():
                self._wait_for_import(type(work_item.batch.jobs[0].model).__module__)
            if work_item.remote.set_running_or_notify_cancel():
                try:
                    work_item.deliver_results(self._run_batch(work_item, prices))
                    work_item.remote.set_result(None)
                except BaseException as error:
                    work_item.remote.set_exception(error)
                    if isinstance(error, BrokenExecutor):
                        return

    def _wait_for_import(self, module: str) -> None:
        """Import `module` in the worker before it claims a batch, because importing PyTorch dominates its startup."""
        with suppress(RuntimeError):  # the pool is broken or closed; running the batch reports it
            if module not in self._import_futures:
                self._import_futures[module] = self.submit(_preload_module, module)
            wait([self._import_futures[module]])

    def _run_batch(self, work_item: _WorkItem, prices: Prices) -> list[JobResult]:
        jobs = work_item.batch.jobs
        symbols = {symbol for job in jobs for symbol in (*job.task.symbols, *job.task.inputs)}
        batch_prices = Prices(bars for symbol, bars in prices.items() if symbol in symbols)
        results: list[JobResult] = self.submit(run_jobs, batch_prices, jobs, work_item.threads).result()
        for result in results:
            if result.error and result.failed:
                raise result.error
        return results


def _initialize_worker(parent_pid: int) -> None:
    def exit_with_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(parent_pid).wait()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # not inherited on Windows, or from a non-main thread
    Thread(target=exit_with_parent, daemon=True).start()
    # Loky restarts a worker that grows by 300 MB, as one does by importing PyTorch. It has no public setting for this.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = math.inf


def _preload_module(module: str) -> None:
    with suppress(ImportError):  # a custom model may be pickled by value
        import_module(module)
