import weakref

import pytest

from candlecast.nn.kernels.thread_pool import ThreadPool
from candlecast.nn.kernels.workspace import Workspace
from tests.nn.examples import (
    fit_weights,
)


def test_worker_error_propagates_to_caller():
    def fail_in_last_worker(worker, worker_count):
        if worker == worker_count - 1:
            raise ValueError("the last worker")

    with ThreadPool.open_scope(3), pytest.raises(ValueError, match="the last worker"):
        ThreadPool.get_current().run_parallel(3, fail_in_last_worker)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_large_idle_workspaces_are_freed(kind, monkeypatch):
    def record_init(workspace, *arguments):
        live_counts.append(len(live_workspaces))
        live_workspaces.add(workspace)
        original_init(workspace, *arguments)

    expected, live_counts, live_workspaces, original_init = fit_weights(kind), [], weakref.WeakSet(), Workspace.__init__
    monkeypatch.setattr("candlecast.nn.kernels.thread_pool._MAX_IDLE_BYTES", 0)
    monkeypatch.setattr(Workspace, "__init__", record_init)
    assert (fit_weights(kind) == expected).all()
    assert set(live_counts) == {0}
