import logging
import os
import re
import signal
import subprocess
from dataclasses import replace

import pytest

import candlecast as cc
from candlecast.api.result import Result
from candlecast.execution.checkpoints import CHECKPOINT_DIRECTORY
from candlecast.models.baselines import Drift
from candlecast.models.neural import NeuralModel
from tests.execution.probes import TIMEOUT_SECONDS, has_ended, list_workers, start_python, wait_until
from tests.markets import market

FAST_OPTIONS = {"models": "mlp", "horizon": 2, "test_size": 40, "refit_every": 0, "epochs": 1, "jobs": 1}

OLD_SUMMARY = '{"versions": {"candlecast": "0.1.0"}}'


def start_command(*arguments):
    return start_python("-m", "candlecast", *arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def list_checkpoints(out):
    return list((out / CHECKPOINT_DIRECTORY).glob("*"))


def test_killed_run_resumes_to_identical_files(tmp_path):
    source, out, expected_directory = tmp_path / "prices.csv", tmp_path / "out", tmp_path / "alone"
    market(400).to_csv(source, index=False)
    arguments = [source, "--models", "mlp", "--horizon", 2, "--test-size", 60, "--refit-every", 6, "--out", out]
    with start_command("forecast", *arguments, "--jobs", 2) as first:
        wait_until(lambda: len(list_checkpoints(out)) >= 5)
        (worker,) = list_workers(first.pid)
        first.kill()
        assert first.wait() == -signal.SIGKILL
        wait_until(lambda: has_ended(worker))
    finished = len(list_checkpoints(out))
    assert [path.name for path in out.iterdir()] == [CHECKPOINT_DIRECTORY]

    with start_command("forecast", *arguments, "--jobs", 1) as second:
        _, stderr = second.communicate(timeout=TIMEOUT_SECONDS)
    reused, total = map(int, re.search(r"Resuming: (\d+) of (\d+) fits", stderr).groups())
    assert second.returncode == 0
    assert finished - 2 <= reused < total  # each of the two processes may have left a partial file
    assert not (out / CHECKPOINT_DIRECTORY).exists()

    cc.forecast(source, models="mlp", horizon=2, test_size=60, refit_every=6, jobs=1, out=expected_directory)
    for name in ("forecast.csv", "summary.json"):
        assert (out / name).read_bytes() == (expected_directory / name).read_bytes()


def test_sigint_stops_workers_and_preserves_old_files(tmp_path):
    source, recipe, out = tmp_path / "prices.csv", tmp_path / "endless.toml", tmp_path / "out"
    market(300).to_csv(source, index=False)
    recipe.write_text('models = "endless"\nrefit_every = 0\n[network.endless.training]\nepochs = 100_000\n')
    out.mkdir()
    (out / "summary.json").write_text(OLD_SUMMARY)
    with start_command("backtest", source, "--recipe", recipe, "--jobs", 2, "--out", out) as process:
        wait_until(lambda: list_checkpoints(out))  # one process is training, so the other fits the baselines
        workers = list_workers(process.pid)
        os.killpg(process.pid, signal.SIGINT)
        _, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 130
    assert stderr == f"Stopped. The same command resumes from the fits kept in {out}.\n"
    assert len(workers) == 1
    assert all(map(has_ended, workers))
    assert {path.name for path in out.iterdir()} == {CHECKPOINT_DIRECTORY, "summary.json"}
    assert (out / "summary.json").read_text() == OLD_SUMMARY


@pytest.fixture
def count_network_fits(tmp_path, monkeypatch):
    """Return a function that interrupts a backtest before it saves, and returns the number of networks trained."""

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    def record_fit(*arguments):
        fits.append(True)
        return fit(*arguments)

    def run(prices, **options):
        fits.clear()
        with pytest.raises(KeyboardInterrupt):
            cc.backtest(prices, out=tmp_path, **FAST_OPTIONS | options)
        return len(fits)

    fits, fit = [], NeuralModel.fit
    monkeypatch.setattr(Result, "save", interrupt)
    monkeypatch.setattr(NeuralModel, "fit", record_fit)
    return run


def test_checkpoint_requires_same_data_and_settings(count_network_fits):
    prices = market(200)
    assert count_network_fits(prices) == 1
    assert count_network_fits(prices) == 0
    assert count_network_fits(prices, fee=20, quantiles=0.01) == 0  # these options do not affect a fit
    for column in ("Close", "Volume"):
        edited = prices.copy()
        edited.loc[100, column] *= 1.0001
        assert count_network_fits(edited) == 1, column
    changes = {"seed": 1, "horizon": 3, "epochs": 2, "window": 5, "batch_size": 7, "column": "high", "test_size": 41}
    for name, value in (changes | {"last_bars": 199}).items():
        assert count_network_fits(prices, **{name: value}) == 1, name


def test_corrupt_checkpoint_is_refitted(count_network_fits, tmp_path):
    count_network_fits(market(200))
    for path in list_checkpoints(tmp_path):
        content = path.read_bytes()
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert count_network_fits(market(200)) == 1


def test_custom_code_is_never_checkpointed(count_network_fits, caplog):
    import torch

    class CustomModel(Drift):
        name = "mine"
        fit_seconds = 1.0  # slow enough to be checkpointed if it were built in

    custom = cc.network("own", lambda spec, window, inputs: torch.nn.Flatten())
    registered = replace(custom, name="registered", factory=None)
    caplog.set_level(logging.INFO, "candlecast")
    logging.getLogger("candlecast").addHandler(caplog.handler)
    try:
        assert [count_network_fits(market(200), models=[custom, registered, CustomModel()]) for _ in range(2)] == [2, 2]
    finally:
        logging.getLogger("candlecast").removeHandler(caplog.handler)
    assert "Resuming: 1 of 6 fits were already done." in caplog.messages
