"""Selection of risk models, and execution of their fits on the caller's engine."""

import logging

import numpy as np
import pytest

from candlecast.evaluation.engine import Engine
from candlecast.portfolio.risk.models import CalibratedMonteCarlo, IndexForecast, MonteCarlo, select_risk_models
from candlecast.portfolio.risk.walkforward import assess_risk
from candlecast.specs.run import RunSpec
from tests.portfolio.portfolios import build_holdings, build_portfolio


@pytest.fixture(scope="module")
def portfolio():
    return build_portfolio(build_holdings(AAA=0.5, BBB=0.5))


def build_settings(*models):
    return RunSpec.parse({"models": models, "horizon": 2, "test_size": 3, "jobs": 1})


def test_all_fits_use_caller_engine(portfolio, monkeypatch):
    engine, original_run, fits = Engine(), Engine.run, set()

    def record_run(self, plan):
        assert self is engine
        fits.update((job.model.name, symbol) for job in plan.jobs for symbol in job.cutoffs)
        return original_run(self, plan)

    monkeypatch.setattr(Engine, "run", record_run)
    assessment = assess_risk(portfolio, build_settings("auto", "garch"), (), engine)
    index = portfolio.index.symbol
    assert fits == {("garch", index), ("auto", index), ("auto", "AAA"), ("auto", "BBB")}
    assert list(assessment.risks) == ["auto", "historical", "filtered", "garch"]


def test_index_fits_resume_from_checkpoints(portfolio, tmp_path, caplog):
    engine, settings = Engine(output_directory=tmp_path), build_settings("auto")
    expected = assess_risk(portfolio, settings, (), engine)
    with caplog.at_level(logging.INFO, "candlecast"):
        resumed = assess_risk(portfolio, settings, (), engine)
    assert caplog.text.count("Resuming") == 2  # the index and the holdings
    np.testing.assert_array_equal(resumed.risks["auto"], expected.risks["auto"])


@pytest.mark.parametrize(
    ("price_model", "name", "expected_type"),
    [
        ("auto", "auto", CalibratedMonteCarlo),
        ("naive", "naive", MonteCarlo),
        ("naive", "garch", IndexForecast),
        ("garch", "garch", MonteCarlo),
    ],
)
def test_risk_model_selection(price_model, name, expected_type):
    assert type(select_risk_models([price_model])[name]) is expected_type
