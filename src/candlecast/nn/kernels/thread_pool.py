"""The kernels' worker threads and reusable workspaces."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

import torch

from candlecast.nn.kernels import Layout

_current_pool: ContextVar[ThreadPool | None] = ContextVar("pool", default=None)
_MAX_IDLE_BYTES = 2**27

# Worker threads persist between calls, since starting one takes as long as a small prediction. Tasks use simple queues,
# because an executor's futures cost 10% of a small update.
_worker_threads: list[Thread] = []
_tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()


class ThreadPool:
    """One fit's or prediction's threads and workspaces. Outside `open_scope` there is one thread and no reuse."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._idle_workspaces: dict[Hashable, dict[Hashable, list[Any]]] = {}

    @staticmethod
    def get_current() -> ThreadPool:
        """Return the pool of the enclosing `open_scope`, or a new single-threaded pool."""
        return _current_pool.get() or ThreadPool(1)

    @staticmethod
    @contextmanager
    def open_scope(size: int) -> Iterator[None]:
        """Make a pool of `size` threads current within the context."""
        token = _current_pool.set(ThreadPool(size))
        try:
            yield
        finally:
            _current_pool.reset(token)

    def get_idle_workspaces(self, layout: Layout, shape: Hashable) -> list[Any]:
        """Return the mutable list of idle workspaces of `shape`. If it is empty, free large ones of other shapes."""
        shapes = self._idle_workspaces.setdefault(layout, {})
        if not shapes.get(shape):
            for idle in shapes.values():
                idle[:] = [workspace for workspace in idle if workspace.nbytes < _MAX_IDLE_BYTES]
        return shapes.setdefault(shape, [])

    def run_parallel(self, worker_count: int, function: Callable[..., None], *arguments: Any) -> None:
        """Run `function(*arguments, worker, worker_count)` concurrently for every worker.

        A worker thread may outlive an interrupted call, so `function` and `arguments` must own all the memory it
        accesses.
        """
        if worker_count <= 1:
            function(*arguments, 0, 1)
            return
        # Threads do not survive a fork.
        _worker_threads[:] = [thread for thread in _worker_threads if thread.is_alive()]
        while len(_worker_threads) < worker_count - 1:
            thread = Thread(target=_serve_tasks, name="candlecast", daemon=True)
            thread.start()
            _worker_threads.append(thread)
        results: SimpleQueue[Exception | None] = SimpleQueue()
        for worker in range(1, worker_count):
            _tasks.put(partial(_run_task, results, function, *arguments, worker, worker_count))
        function(*arguments, 0, worker_count)
        with suppress(Empty):  # Under load, run the tasks that no worker thread has taken yet.
            while True:
                _tasks.get_nowait()()
        for _ in range(1, worker_count):
            if error := results.get():
                raise error


def _serve_tasks() -> None:
    torch.set_flush_denormal(True)
    while True:
        _tasks.get()()


def _run_task(results: SimpleQueue[Exception | None], function: Callable[..., None], *arguments: Any) -> None:
    error = None
    try:
        function(*arguments)
    except Exception as raised:
        error = raised
    finally:  # A caller that runs another caller's task may be interrupted, and the other must not block forever.
        results.put(error)
