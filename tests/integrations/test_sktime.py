import pickle

import numpy as np
import pandas as pd
import pytest
from sktime.forecasting.model_evaluation import evaluate
from sktime.forecasting.model_selection import ForecastingGridSearchCV
from sktime.split import ExpandingWindowSplitter
from sktime.utils.estimator_checks import check_estimator

import candlecast as cc
from candlecast.errors import DataError, ModelError
from candlecast.integrations.sktime import CandlecastForecaster
from tests.markets import market

CLOSES = pd.Series(market(200)["Close"].to_numpy(), pd.bdate_range("2021-01-04", periods=200), name="Close")


def test_quantiles_match_forecast_table():
    forecaster = CandlecastForecaster().fit(CLOSES, fh=[1, 3])
    table = cc.forecast({"y": CLOSES}, horizon=3, quantiles=[0.2], backtest=False, jobs=1).table
    expected = table.query("model == 'auto' and step != 2")
    np.testing.assert_allclose(forecaster.predict(), expected["q0.5"], rtol=1e-6)
    np.testing.assert_allclose(forecaster.predict_quantiles(alpha=[0.2]), expected[["q0.2"]], rtol=1e-6)
    np.testing.assert_allclose(forecaster.predict_interval(coverage=0.9), expected[["q0.05", "q0.95"]], rtol=1e-6)
    assert forecaster.predict().index.tolist() == expected["time"].tolist()


@pytest.mark.parametrize("closes", [CLOSES, CLOSES.reset_index(drop=True), CLOSES.mask(CLOSES.index.day == 7)])
def test_update_refits_only_with_update_params(closes):
    forecaster = CandlecastForecaster("garch").fit(closes[:150], fh=[1, 2])
    expected = forecaster.clone().fit(closes, fh=[1, 2]).predict_interval()
    unchanged = pickle.loads(pickle.dumps(forecaster)).update(closes[150:], update_params=False).predict_interval()
    pd.testing.assert_frame_equal(forecaster.update(closes[150:]).predict_interval(), expected)
    pd.testing.assert_frame_equal(unchanged, expected, rtol=0.02)
    assert not unchanged.equals(expected)


def test_prediction_beyond_fitted_horizon_matches_longer_fit():
    short, long = (CandlecastForecaster("naive").fit(CLOSES, fh=step) for step in (1, 15))
    pd.testing.assert_frame_equal(short.predict_interval(15), long.predict_interval(15))


def test_grid_search_selects_lowest_evaluation_error():
    trend = CLOSES * np.exp(0.03 * np.arange(200))
    splitter = ExpandingWindowSplitter(fh=[5], initial_window=170, step_length=10)
    search = ForecastingGridSearchCV(CandlecastForecaster(), splitter, {"model": ["naive", "drift"]}, backend=None).fit(
        trend
    )
    assert search.best_params_ == {"model": "drift"}
    assert search.best_score_ == pytest.approx(
        evaluate(CandlecastForecaster("drift"), splitter, trend).iloc[:, 0].mean()
    )


def test_unsupported_input_is_rejected():
    with pytest.raises(DataError, match="no frequency"):
        CandlecastForecaster().fit(CLOSES.drop(CLOSES.index[[50, 198]]))
    classifier = cc.network("up", backbone={"kind": "mlp"}, head={"kind": "direction"})
    with pytest.raises(ModelError, match="direction head"):
        CandlecastForecaster(classifier, epochs=1).fit(CLOSES).predict(1)


def test_sktime_interface_checks_pass():
    names = ["test_constructor", "test_clone", "test_set_params", "test_predict_quantiles", "test_doctest_examples"]
    results = check_estimator(CandlecastForecaster, tests_to_run=names, raise_exceptions=True, verbose=False)
    assert {key.partition("[")[0] for key in results} == set(names)
