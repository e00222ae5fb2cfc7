"""Measure how often the verdict rates `auto` better on unpredictable series, and on a planted signal.

Usage: python -m benchmarks.accuracy.false_skill [SERIES_COUNT]
"""

import sys

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.signal import lfilter

import candlecast as cc

BAR_COUNT = 2000
DATES = pd.bdate_range(end="2024-06-28", periods=BAR_COUNT)


def generate_walk(rng, drift=0.0, autocorrelation=0.0, start=100):
    returns = lfilter([1], [1, -autocorrelation], rng.normal(0, 0.01, BAR_COUNT)) + drift
    return pd.Series(start * np.exp(np.cumsum(returns)), DATES, name="close")


def generate_illiquid_walk(rng):
    """The probability of a trade per day declines linearly from 1 to 1/3."""
    return generate_walk(rng).where(rng.random(BAR_COUNT) < np.linspace(1, 1 / 3, BAR_COUNT)).ffill()


def generate_halted_walk(rng):
    closes, start = generate_walk(rng), rng.integers(1200, 1800)
    closes.iloc[start : start + rng.integers(20, 180)] = np.nan
    return closes.ffill()


def generate_candles(rng):
    paths = 100 * np.exp(np.cumsum(rng.normal(0, 0.01 / 20**0.5, BAR_COUNT * 20))).reshape(BAR_COUNT, 20)
    return pd.DataFrame({"open": paths[:, 0], "high": paths.max(1), "low": paths.min(1), "close": paths[:, -1]}, DATES)


def generate_walks_with_peg(rng):
    peg = pd.Series(1 + lfilter([1], [1, -0.5], rng.normal(0, 5e-4, BAR_COUNT)), DATES, name="close")
    return {"A": generate_walk(rng), "B": generate_walk(rng), "C": generate_walk(rng), "PEG": peg.round(4)}


CASES = {
    "Random walk": (generate_walk, {}),
    "Random walk with drift": (lambda rng: generate_walk(rng, drift=0.001), {}),
    "A $1 walk rounded to cents, horizon 1": (lambda rng: generate_walk(rng, start=1).round(2), {"horizon": 1}),
    "Thinning trade, horizon 1": (generate_illiquid_walk, {"horizon": 1}),
    "A halt": (generate_halted_walk, {}),
    "`--column high`, horizon 1": (generate_candles, {"horizon": 1, "column": "high"}),
    "Three walks and a pegged symbol": (generate_walks_with_peg, {}),
    "Planted AR(1) returns of 0.3, horizon 1": (lambda rng: generate_walk(rng, autocorrelation=0.3), {"horizon": 1}),
}


def run_trial(seed, generate_prices, options):
    """Return whether each verdict is `better` on one generated series."""
    verdict = cc.backtest(generate_prices(np.random.default_rng(seed)), jobs=1, progress=False, **options).verdict
    return [test_result["result"] == "better" for test_result in verdict.values()]


if __name__ == "__main__":
    series_count = int(sys.argv[1]) if sys.argv[1:] else 100
    print("| Series | `price` | `range` | `direction` |\n|---|--:|--:|--:|")
    for case_index, (name, case) in enumerate(CASES.items()):
        results = Parallel(n_jobs=-1)(delayed(run_trial)((case_index, seed), *case) for seed in range(series_count))
        print("| {} | {:.0%} | {:.0%} | {:.0%} |".format(name, *np.mean(results, axis=0)), flush=True)
