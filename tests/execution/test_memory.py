import tracemalloc

import pytest

import candlecast as cc
from candlecast.errors import SettingsError
from candlecast.evaluation import engine
from candlecast.execution import cost, local
from tests.execution.probes import generate_symbols
from tests.markets import market

FAST_OPTIONS = {"test_size": 40, "refit_every": 0, "jobs": 1}


def build_lstm_options(widths):
    return {"models": "big", "network": {"big": {"backbone": {"kind": "lstm", "widths": widths}}}}


@pytest.mark.parametrize(
    ("count", "options", "remedy"),
    [
        (1, {"window": 2000}, "auto's window.*lower `window`"),
        (1, build_lstm_options([2048] * 32), "big's weights.*smaller widths"),
        (1, build_lstm_options([256]) | {"window": 2000}, "a batch of big.*`batch_size`"),
        (20, {"horizon": 500, "test_size": 2500, "refit_every": None}, "its forecasts.*lower `horizon`"),
    ],
)
def test_oversized_run_raises_before_fitting(monkeypatch, count, options, remedy):
    monkeypatch.setattr(cost, "get_memory_limit", lambda: 4e9)
    monkeypatch.setattr(local, "run_jobs", lambda *_: pytest.fail("a fit began"))
    with pytest.raises(SettingsError, match=rf"needs about [\d.,]+ GB of memory, mostly for {remedy}"):
        cc.forecast(generate_symbols(count, 3000), **FAST_OPTIONS | options)


def test_oversized_prediction_table_raises(monkeypatch):
    result = cc.backtest(market(2000), models="drift", **FAST_OPTIONS | {"horizon": 100, "test_size": 1000})
    monkeypatch.setattr(cost, "get_memory_limit", lambda: 5e8)
    with pytest.raises(SettingsError, match=r"table of predictions.*parquet=True"):
        _ = result.predictions


def test_large_run_logs_memory_estimate(monkeypatch, caplog):
    cc.backtest(market(200), models="drift", **FAST_OPTIONS)
    assert "GB of memory" not in caplog.text
    monkeypatch.setattr(cost, "_MEMORY_WARNING_BYTES", 0)
    cc.backtest(market(200), models="drift", **FAST_OPTIONS)
    assert caplog.text.count("This run needs about 0.4 GB of memory") == 1


@pytest.mark.parametrize(
    "options",
    [{"horizon": 100, "test_size": 500}, {"window": 100}, build_lstm_options([32, 32]) | {"window": 300, "epochs": 1}],
    ids=["horizon", "window", "lstm"],
)
def test_estimate_approximates_numpy_allocation(monkeypatch, options):
    def measure_memory(self, jobs, prices, settings):
        run_jobs(self, jobs, prices, settings)  # warm-up: loads the libraries and kernels
        tracemalloc.start()
        try:
            finished = run_jobs(self, jobs, prices, settings)
            estimate = cost.estimate_memory(jobs, prices).peak - cost._PROCESS_BYTES
            ratios.append(estimate / tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
        return finished

    ratios, run_jobs = [], engine.Engine.run_jobs
    monkeypatch.setattr(engine.Engine, "run_jobs", measure_memory)
    cc.backtest(market(1000), **FAST_OPTIONS | options)
    assert 0.7 < ratios[0] < 2
