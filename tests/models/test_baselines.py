import numpy as np
import pandas as pd
import pytest

import candlecast as cc
from candlecast.models.baselines import Drift
from candlecast.models.protocol import Task
from tests.markets import market


@pytest.mark.parametrize("column", ["close", "high"])
def test_drift_probabilities_match_expanding_frequencies(column):
    frame = market(200, volatility=0.002).set_index("Date").round(1)  # so that some prices stay unchanged
    frame.loc[frame.index[[50, 120]], "High"] = np.nan
    prices, cutoffs = cc.read(frame), np.arange(200)
    ((symbol, bars),) = prices.items()
    fit = Drift().fit(prices, Task((symbol,), 3, column, (), 0, "cpu"))
    prediction = Drift().predict(fit, prices, {symbol: cutoffs})[symbol]
    for step in 1, 2, 3:
        changes = (pd.Series(getattr(bars, column)) - pd.Series(bars.close).shift(step)).dropna()
        for actual, mask, prior in (prediction.p_up, changes > 0, 0.5), (prediction.p_flat, changes == 0, 0.0):
            assert mask.any()
            expected = mask.expanding().mean().reindex(cutoffs).ffill().fillna(prior)
            np.testing.assert_allclose(actual[:, step - 1], expected, atol=1e-6)
