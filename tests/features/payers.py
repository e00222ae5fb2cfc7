"""Generated prices of a low-volatility share that pays dividends."""

import numpy as np
import pandas as pd

from tests.markets import market

DIVIDEND_YIELD = 0.015
END = "2024-06-28"


def list_ex_dates(rule):
    """Return every third date of the monthly pandas frequency `rule`."""
    return pd.date_range("2019-01-01", "2025-12-31", freq=rule)[::3]


def build_payer(ex_dates, bar_count=900):
    """Return daily bars whose traded prices drop by `DIVIDEND_YIELD` on each of `ex_dates`."""
    frame = market(bar_count, freq="B", end=END, volatility=0.006)
    frame["Adj Close"] = frame["Close"]
    columns, factor = ["Open", "High", "Low", "Close"], np.exp(-DIVIDEND_YIELD * frame["Date"].isin(ex_dates).cumsum())
    frame[columns] = frame[columns].mul(factor / factor.iloc[-1], axis=0)
    return frame
