"""Models that record which processes fit them, and helpers to start and inspect subprocesses."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pandas as pd
import psutil

from candlecast.models.baselines import Drift
from tests.markets import market

TIMEOUT_SECONDS = 120  # reached only if a test is broken


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def generate_symbols(count, bars=300):
    return pd.concat(market(bars, seed).assign(Symbol=f"S{seed}") for seed in range(count))


class ProbeModel(Drift):
    """`Drift` that writes a PID file to `directory` in each fit, and blocks until `process_count` files exist."""

    name = "probe"

    def __init__(self, directory, process_count=1, on_worker_fit=None):
        """`on_worker_fit(probe)` is called in each fit outside the test process."""
        self.directory, self.process_count, self.on_worker_fit, self.parent_pid = (
            directory,
            process_count,
            on_worker_fit,
            os.getpid(),
        )

    def read_pids(self):
        return {int(path.stem) for path in self.directory.glob("*.pid")}

    def fit_symbol(self, bars, task):
        (self.directory / f"{os.getpid()}.pid").touch()
        wait_until(lambda: len(self.read_pids()) >= self.process_count)
        if self.on_worker_fit and os.getpid() != self.parent_pid:
            self.on_worker_fit(self)
        return super().fit_symbol(bars, task)


def kill_process_once(probe):
    with suppress(FileExistsError):
        (probe.directory / "died").touch(exist_ok=False)
        os.kill(os.getpid(), signal.SIGKILL)


@contextmanager
def start_python(*arguments, **options):
    """Start Python in a new process group, as a shell does."""
    process = subprocess.Popen([sys.executable, *map(str, arguments)], start_new_session=True, text=True, **options)
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def list_workers(pid):
    workers = []
    for child in psutil.Process(pid).children():
        with suppress(psutil.Error):
            workers += [child] if "--process-name" in child.cmdline() else []
    return workers


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
