"""A real scheduler and workers, on loopback."""

import json
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress

import pandas as pd
import pytest

import candlecast as cc
from candlecast.data.prices import Prices
from candlecast.errors import ModelError, SettingsError
from candlecast.execution import cost
from candlecast.execution import dask as module
from tests.execution.probes import ProbeModel, generate_symbols, kill_process_once, start_python, wait_until
from tests.markets import market

distributed = pytest.importorskip("distributed")

FAST_OPTIONS = {"horizon": 2, "test_size": 40, "refit_every": 20}
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def start_dask(*arguments):
    return start_python("-m", "dask", *arguments, *LOOPBACK, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


@contextmanager
def start_scheduler(directory):
    def read_address():
        with suppress(OSError, ValueError):
            return json.loads((directory / "scheduler.json").read_text())["address"]

    with start_dask("scheduler", "--port", 0, "--scheduler-file", directory / "scheduler.json") as process:
        yield process, wait_until(read_address)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    with (
        start_scheduler(directory) as (_, address),
        ExitStack() as workers,
        distributed.Client(address, set_as_default=False, timeout=60) as client,
    ):
        yield client, workers, directory


@pytest.fixture
def client(cluster, monkeypatch):
    """A client with two workers. Workers that an earlier test killed are replaced."""
    client, workers, directory = cluster
    monkeypatch.setattr(cost, "_BATCH_SECONDS", 0)
    options = ("--nthreads", 1, "--no-nanny", "--local-directory", directory)
    for _ in range(2 - len(client.nthreads())):
        workers.enter_context(start_dask("worker", client.scheduler.address, *options))
    wait_until(lambda: len(client.nthreads()) == 2)
    return client


def assert_same(actual, expected):
    pd.testing.assert_frame_equal(actual.predictions, expected.predictions, rtol=1e-6)
    pd.testing.assert_frame_equal(actual.table, expected.table, rtol=1e-6)


def test_cluster_matches_local_run_and_sends_prices_once(client, monkeypatch):
    def count_pickles(prices, protocol):
        sent.append(True)
        return object.__reduce_ex__(prices, protocol)

    sent, prices, options = [], cc.read(generate_symbols(2)), FAST_OPTIONS | {"models": "auto,mlp", "epochs": 2}
    monkeypatch.setattr(Prices, "__reduce_ex__", count_pickles)
    assert_same(cc.forecast(prices, cluster=client.scheduler.address, **options), cc.forecast(prices, **options))
    assert len(sent) == 1


def test_cluster_search_matches_local_search(client):
    pytest.importorskip("optuna")
    options = {"trials": 8, "kinds": "mlp", "horizon": 1, "epochs": 2, "test_size": 40}
    remote, local = cc.tune(market(320), cluster=client, **options), cc.tune(market(320), jobs=1, **options)
    pd.testing.assert_frame_equal(remote.trials, local.trials, check_exact=True)
    assert_same(remote, local)
    assert client.status == "running"


def test_worker_error_keeps_message(client):
    with pytest.raises(SettingsError, match=r"^S0 has no column .*'mood' for `inputs`\."):
        cc.backtest(generate_symbols(1), models="mlp", inputs="mood", cluster=client, **FAST_OPTIONS)


def test_unserializable_model_raises(client, tmp_path, monkeypatch):
    locked = ProbeModel(tmp_path)
    locked.lock = threading.Lock()
    with pytest.raises(SettingsError, match="probe cannot be sent to a cluster"):
        cc.backtest(generate_symbols(1), models=locked, cluster=client, **FAST_OPTIONS)

    (tmp_path / "only_here.py").write_text("def skip_fit(probe): pass")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModelError, match=r"No module named 'only_here'.* same packages"):
        cc.backtest(
            generate_symbols(1),
            models=ProbeModel(tmp_path, 1, __import__("only_here").skip_fit),
            cluster=client,
            **FAST_OPTIONS,
        )


def test_worker_version_mismatch_raises(client, monkeypatch):
    monkeypatch.setattr(module, "__version__", "99.0")
    with pytest.raises(SettingsError, match=rf"has candlecast {cc.__version__}\. Install candlecast 99\.0"):
        cc.backtest(generate_symbols(1), models="naive", cluster=client, **FAST_OPTIONS)


def test_killed_worker_loses_no_results(client, tmp_path):
    prices = cc.read(generate_symbols(3))
    recovered = cc.forecast(prices, models=ProbeModel(tmp_path, 1, kill_process_once), cluster=client, **FAST_OPTIONS)
    assert (tmp_path / "died").exists()
    assert len(client.nthreads()) == 1
    assert_same(recovered, cc.forecast(prices, models=ProbeModel(tmp_path), jobs=1, **FAST_OPTIONS))


def test_missing_workers_and_lost_scheduler_raise(tmp_path, monkeypatch):
    with start_scheduler(tmp_path) as (process, address):
        monkeypatch.setattr(module, "_WORKER_TIMEOUT_SECONDS", 0.5)
        with pytest.raises(SettingsError, match=f"has had no workers .* `dask worker {address}`"):
            cc.backtest(market(200), models="naive", cluster=address, **FAST_OPTIONS)

        monkeypatch.setattr(module, "_WORKER_TIMEOUT_SECONDS", 60)
        monkeypatch.setattr(module._log, "warning", lambda *_: process.kill())  # logged while waiting for a worker
        monkeypatch.setattr(module, "_CONNECT_TIMEOUT_SECONDS", 3)
        with pytest.raises(SettingsError, match=f"Lost the Dask scheduler at {address}"):
            cc.backtest(market(200), models="naive", cluster=address, **FAST_OPTIONS)


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:{port}", "http://127.0.0.1:{port}/status", "127.0.0.1:port"])
def test_unreachable_scheduler_raises(address, monkeypatch):
    monkeypatch.setattr(module, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(SettingsError, match="Cannot reach a Dask scheduler"):
            cc.backtest(market(200), models="naive", cluster=address.format(port=closed.getsockname()[1]))
