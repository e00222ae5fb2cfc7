import os
import subprocess
import threading
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from joblib.externals import loky
from threadpoolctl import threadpool_info, threadpool_limits

import candlecast as cc
from candlecast import threads
from candlecast.errors import ModelError, SettingsError
from candlecast.execution import cost, local
from candlecast.models.baselines import Drift
from candlecast.models.protocol import Fit, Prediction
from tests.execution.probes import (
    TIMEOUT_SECONDS,
    ProbeModel,
    generate_symbols,
    kill_process_once,
    list_workers,
    start_python,
)
from tests.markets import market

FAST_OPTIONS = {"horizon": 2, "test_size": 40, "refit_every": 0}

SCRIPT = """
import os, pathlib, time
import torch
import candlecast as cc
from candlecast.execution import cost

print("started")
cost._BATCH_SECONDS = 0  # otherwise these small fits would form one batch
PARENT_PID, WAIT = os.getpid(), False

class LastBar(torch.nn.Linear):
    def forward(self, windows):
        return super().forward(windows[:, -1])

def build_last_bar(spec, window, inputs):
    if os.getpid() != PARENT_PID:
        pathlib.Path("ran_in_worker").touch()
    while WAIT and not pathlib.Path("ran_in_worker").exists():
        time.sleep(0.01)
    return LastBar(inputs, 4)

def run(jobs):
    model = cc.network("mine", build_last_bar)
    return cc.forecast("prices.csv", models=model, horizon=2, test_size=60, epochs=2, jobs=jobs)

serial, WAIT = run(1), True
parallel = run(2)
print(serial.predictions.equals(parallel.predictions), serial.table.equals(parallel.table))
"""


@pytest.fixture
def one_job_per_batch(monkeypatch):
    monkeypatch.setattr(cost, "_BATCH_SECONDS", 0)


def test_custom_backbone_runs_in_worker_without_main_guard(tmp_path):
    market(300).to_csv(tmp_path / "prices.csv", index=False)
    (tmp_path / "script.py").write_text(SCRIPT)
    with start_python("script.py", cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as script:
        printed, errors = script.communicate(timeout=TIMEOUT_SECONDS)
    assert (printed, errors) == ("started\nTrue True\n", "")
    assert (tmp_path / "ran_in_worker").exists()


@pytest.mark.usefixtures("one_job_per_batch")
@pytest.mark.parametrize("on_worker_fit", [None, kill_process_once], ids=["alive", "killed"])
def test_worker_preserves_results_and_exits(tmp_path, caplog, on_worker_fit):
    prices = cc.read(generate_symbols(2))
    serial = cc.forecast(prices, models=ProbeModel(tmp_path), jobs=1, **FAST_OPTIONS)
    probe = ProbeModel(tmp_path, 2, on_worker_fit)
    parallel = cc.forecast(prices, models=probe, jobs=2, **FAST_OPTIONS)
    assert len(probe.read_pids()) == 2
    assert (tmp_path / "died").exists() == bool(on_worker_fit)
    assert ("could not fit probe" in caplog.text) == bool(on_worker_fit)
    pd.testing.assert_frame_equal(serial.predictions, parallel.predictions, check_exact=True)
    pd.testing.assert_frame_equal(serial.table, parallel.table, check_exact=True)
    assert not list_workers(os.getpid())


class RaisingModel(ProbeModel):
    def fit_symbol(self, bars, task):
        if os.getpid() != self.parent_pid:
            (self.directory / "refused").touch()
        arrays = super().fit_symbol(bars, task)
        if bars.symbol == "S0":
            return arrays
        raise SettingsError("Choose another setting.")


@pytest.mark.usefixtures("one_job_per_batch")
def test_worker_error_keeps_message(tmp_path, capfd):
    with pytest.raises(SettingsError, match=r"^Choose another setting\.$"):
        cc.backtest(generate_symbols(2), models=RaisingModel(tmp_path, 2), jobs=2, **FAST_OPTIONS)
    assert (tmp_path / "refused").exists()
    assert capfd.readouterr().err == ""
    assert not list_workers(os.getpid())


@pytest.mark.usefixtures("one_job_per_batch")
def test_unpicklable_model_runs_locally_with_warning(tmp_path, caplog):
    class UnpicklableModel(ProbeModel):
        def fit_symbol(self, bars, task):
            assert pickle_attempted.wait(TIMEOUT_SECONDS)
            return super().fit_symbol(bars, task)

        def __reduce__(self):
            pickle_attempted.set()
            raise TypeError("cannot pickle a lock")

    pickle_attempted, probe = threading.Event(), UnpicklableModel(tmp_path)
    result = cc.backtest(generate_symbols(2), models=probe, jobs=2, **FAST_OPTIONS)
    assert probe.read_pids() == {os.getpid()}
    assert caplog.text.count("A worker process could not fit probe") == 1
    assert "Could not pickle" in caplog.text
    assert {track.symbol for track in result.run.get_tracks("probe")} == {"S0", "S1"}


def test_stop_during_submit_exits_cleanly(monkeypatch):
    def delay_wakeup(manager):
        woken = wait(manager)
        time.sleep(0.2)  # lets the submit and the stop both arrive before the next poll
        return woken

    manager, crashes = loky.process_executor._ExecutorManagerThread, []
    wait = manager.wait_result_broken_or_wakeup
    monkeypatch.setattr(manager, "wait_result_broken_or_wakeup", delay_wakeup)
    monkeypatch.setattr(threading, "excepthook", crashes.append)
    worker = local._Worker()
    time.sleep(0.1)
    work = worker.submit(time.sleep, TIMEOUT_SECONDS)
    worker.stop()
    assert not crashes
    assert isinstance(work.exception(0), RuntimeError)
    assert not list_workers(os.getpid())


def test_worker_is_not_restarted_after_memory_growth():
    def allocate_memory():
        os.retained_bytes = b"x" * 350_000_000
        time.sleep(1.1)  # loky checks for leaks once per second
        return os.getpid()

    worker = local._Worker()
    try:
        pid = worker.submit(allocate_memory).result(TIMEOUT_SECONDS)
        assert worker.submit(os.getpid).result(TIMEOUT_SECONDS) == pid
    finally:
        worker.stop()


class PlannedError(Exception):
    pass


@pytest.mark.parametrize(
    ("count", "bars", "options", "expects_worker"),
    [
        (1, 2000, {}, False),
        (1, 2000, {"models": "gru"}, False),
        (20, 2000, {"separate": True}, True),
        (1, 3000, {"recipe": "stock-rnn"}, True),
        (1, 3000, {"recipe": "stock-rnn", "jobs": 1}, False),
    ],
)
def test_default_worker_count_follows_estimated_work(monkeypatch, count, bars, options, expects_worker):
    def fail_to_start():
        started.append(True)
        raise OSError

    def stop(*_):
        raise PlannedError

    started = []
    monkeypatch.setattr(threads, "_count_cores", lambda: 2)
    monkeypatch.setattr(local, "_Worker", fail_to_start)
    monkeypatch.setattr(local, "run_jobs", stop)
    with pytest.raises(PlannedError):
        cc.forecast(generate_symbols(count, bars), **options)
    assert started == [True] * expects_worker


@pytest.mark.usefixtures("one_job_per_batch")
@pytest.mark.parametrize(("cores", "gigabytes", "expected"), [(4, 64, 3), (64, 1.5, 2), (64, 0.6, 0)])
def test_workers_are_capped_by_cores_and_memory(monkeypatch, cores, gigabytes, expected):
    started = []
    idle = SimpleNamespace(dispatch_work=lambda *_: None, stop=lambda: None)
    monkeypatch.setattr(threads, "_count_cores", lambda: cores)
    monkeypatch.setattr(cost, "get_memory_limit", lambda: gigabytes * 1e9)
    monkeypatch.setattr(local, "_Worker", lambda: started.append(idle) or idle)
    cc.backtest(generate_symbols(4), models="drift", jobs=1000, **FAST_OPTIONS)
    assert len(started) == expected


def get_blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_fit_limits_and_restores_threads():
    class ThreadRecorder(Drift):
        name = "counting"

        def fit_symbol(self, bars, task):
            recorded.append((get_blas_threads(), threads.get_core_limit()))
            return super().fit_symbol(bars, task)

    recorded = []
    with threadpool_limits(2, user_api="blas"):
        before = get_blas_threads()
        cc.backtest(market(200), models=ThreadRecorder(), jobs=1, **FAST_OPTIONS)
        assert get_blas_threads() == before
    assert recorded == [({1}, 1)]


class FailingModel(Drift):
    name = "failing"

    def fit_symbol(self, bars, task):
        if bars.symbol == "S1":
            raise np.linalg.LinAlgError("Singular matrix")
        return super().fit_symbol(bars, task)


class FailingPooledModel:
    name, pooled = "failing", True

    def fit(self, prices, task):
        return Fit(task)

    def predict(self, fit, prices, cutoffs):
        if "S1" in cutoffs:
            raise np.linalg.LinAlgError("Singular matrix")
        return {symbol: Prediction(None, np.full((len(rows), 2), 0.6)) for symbol, rows in cutoffs.items()}


def get_messages(result, code):
    return [(finding.symbol, finding.message) for finding in result.findings if finding.code == code]


@pytest.mark.parametrize("model", [FailingModel(), FailingPooledModel()], ids=["fit", "pooled forecast"])
def test_failing_symbol_is_isolated_and_reported(model):
    result = cc.forecast(generate_symbols(3), models=model, jobs=1, **FAST_OPTIONS)
    expected = "failing failed: LinAlgError: Singular matrix. The baseline garch gives the forecast instead."
    assert get_messages(result, "fit_failed") == [("S1", f"{expected} It could not be tested.")]
    assert {symbol: track.model for symbol, track in result.run.primary_forecasts.items()} == {
        "S0": "failing",
        "S1": "garch",
        "S2": "failing",
    }


def test_primary_model_failure_raises_with_cause():
    with pytest.raises(ModelError, match="failing failed: LinAlgError: Singular matrix") as caught:
        cc.forecast(market(200).assign(Symbol="S1"), models=FailingModel(), **FAST_OPTIONS)
    assert isinstance(caught.value.__cause__, np.linalg.LinAlgError)


@pytest.mark.parametrize(
    ("bars", "models", "effect"),
    [
        (90, "sarimax", "has 90. The baseline garch gives the forecast instead. It could not be tested."),
        (90, "drift,sarimax", "has 90. It gives no forecast. It could not be tested."),
        (110, "sarimax", "has 90. It could not be tested."),
        (130, "sarimax", "has 90. It sat out part of the test."),
    ],
)
def test_insufficient_history_reports_one_finding(bars, models, effect):
    result = cc.forecast(market(bars), models=models, horizon=2, test_size=40, refit_every=20, jobs=1)
    ((_, message),) = get_messages(result, "too_little_history")
    assert message == f"Too little history for sarimax: it needs 100 bars and {effect}"
