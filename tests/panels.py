"""Simulated prices of many symbols, for ranking."""

import numpy as np
import pandas as pd


def simulate_panel(symbol_count=20, bar_count=300, seed=0, signal=0.0):
    """Return a long table of martingale prices with unequal volatilities.

    With `signal`, the return two bars after a bar rises with the product of that bar's return and volume shocks.
    """
    rng, shape = np.random.default_rng(seed), (bar_count, symbol_count)
    volatility = np.geomspace(0.005, 0.03, symbol_count)
    shocks, volume_shocks = rng.standard_normal((2, *shape))
    returns = volatility * (shocks + signal * np.roll(np.tanh(shocks * volume_shocks), 2, axis=0))
    close = 100 * np.cumprod(1 + returns + rng.normal(0, 0.005, (bar_count, 1)), axis=0)
    open_ = np.vstack([close[:1], close[:-1]]) * (1 + volatility * rng.normal(0, 0.2, shape))
    upper_wick, lower_wick = volatility * rng.uniform(0.05, 0.5, (2, *shape))
    columns = {
        "open": open_,
        "high": np.maximum(open_, close) * (1 + upper_wick),
        "low": np.minimum(open_, close) * (1 - lower_wick),
        "close": close,
        "volume": np.round(1e6 * np.exp(0.3 * volume_shocks)),
    }
    index = pd.MultiIndex.from_product(
        [pd.bdate_range("2020-01-01", periods=bar_count), [f"S{number:03}" for number in range(symbol_count)]],
        names=["date", "symbol"],
    )
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index).reset_index()
