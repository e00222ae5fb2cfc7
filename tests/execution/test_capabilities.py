"""Optional capabilities of custom models that have no base class."""

import os

import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.errors import SettingsError
from candlecast.execution import cost
from candlecast.execution.jobs import Job
from candlecast.models.capabilities import SupportsAblation, SupportsCost, SupportsUpgrade
from candlecast.models.costs import Cost, MemoryRequirement
from candlecast.models.distribution import KNOTS, prediction_of
from candlecast.models.protocol import Fit, Task
from candlecast.models.registry import build_models
from candlecast.specs.run import RunSpec
from tests.execution.probes import generate_symbols, wait_until
from tests.markets import market

FAST_OPTIONS = {"horizon": 1, "test_size": 40, "refit_every": 0}


class MinimalModel:
    name, pooled = "minimal", False

    def fit(self, prices, task):
        return Fit(task, {"scale": np.diff(np.log(prices[task.symbols[0]].close)).std(keepdims=True)})

    def predict(self, fit, prices, cutoffs):
        quantiles = fit.arrays["scale"] * KNOTS
        return {symbol: prediction_of(np.tile(quantiles, (len(rows), 1, 1))) for symbol, rows in cutoffs.items()}


def test_minimal_model_runs_in_worker(tmp_path, monkeypatch, caplog):
    class TwoProcessModel(MinimalModel):
        def fit(self, prices, task):
            (tmp_path / str(os.getpid())).touch()
            wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
            return super().fit(prices, task)

    monkeypatch.setattr(cost, "_BATCH_SECONDS", 0)
    prices = cc.read(generate_symbols(2))
    actual = cc.forecast(prices, models=TwoProcessModel(), jobs=2, **FAST_OPTIONS)
    expected = cc.forecast(prices, models=MinimalModel(), jobs=1, **FAST_OPTIONS)
    pd.testing.assert_frame_equal(actual.table, expected.table, check_exact=True)
    assert "could not fit" not in caplog.text


def test_fit_seconds_overrides_default_cost():
    prices, model = cc.read({"X": market(100)}), MinimalModel()
    job = Job(model, Task(("X",), 1), prices["X"].ends[-1], {"X": np.array([99])})
    assert cost.estimate_fit_cost(job, prices).seconds == 0.02
    model.fit_seconds = 7.0
    assert cost.estimate_fit_cost(job, prices).seconds == 7.0


def test_declared_cost_is_checked_against_memory_limit():
    model = MinimalModel()
    model.cost = lambda *_: Cost(1.0, [MemoryRequirement(1e15, "a lookup table", "shrink the table")])
    with pytest.raises(SettingsError, match="mostly for a lookup table"):
        cc.forecast(market(100), models=model, jobs=1, **FAST_OPTIONS)


def test_declared_fallback_replaces_failed_model():
    class PartialModel(MinimalModel):
        fallback = "drift"

        def fit(self, prices, task):
            if "S1" in task.symbols:
                raise ValueError("unsupported symbol")
            return super().fit(prices, task)

    run = cc.forecast(generate_symbols(2), models=PartialModel(), jobs=1, **FAST_OPTIONS).run
    assert {symbol: track.model for symbol, track in run.primary_forecasts.items()} == {"S0": "minimal", "S1": "drift"}


def test_options_do_not_override_foreign_spec():
    model = MinimalModel()
    model.spec = {"window": 3}
    models, _ = build_models(RunSpec.parse({"models": ["minimal"], "window": 9}), [model])
    assert models[0] is model
    assert model.spec == {"window": 3}


@pytest.mark.parametrize(("names", "expected_window"), [(["auto", "gru"], 9), (["gru", "auto"], 3)])
def test_options_resize_benchmark_only_when_primary(names, expected_window):
    models, _ = build_models(RunSpec.parse({"models": names, "window": 9}), baselines=())
    assert {model.name: model.spec.features.window for model in models} == {"auto": expected_window, "gru": 9}


@pytest.mark.parametrize(
    ("capability", "expected"),
    [(SupportsCost, {"auto", "gru"}), (SupportsAblation, {"auto", "gru"}), (SupportsUpgrade, {"gru"})],
)
def test_built_in_models_implement_capabilities(capability, expected):
    models, _ = build_models(RunSpec.parse({"models": ["auto", "gru"]}))
    assert {model.name for model in models if isinstance(model, capability)} == expected
