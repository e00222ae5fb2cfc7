"""Measure the time and memory of sampling 10,000 paths of 20 bars for 100 generated symbols."""

import time
import tracemalloc

import numpy as np
import pandas as pd

import candlecast as cc


def main():
    rng = np.random.default_rng(0)
    returns = rng.normal(0, 0.01, (2520, 1)) + rng.normal(0, 0.015, (2520, 100))
    dates = pd.bdate_range(end="2024-06-28", periods=len(returns), name="Date")
    prices = {
        f"S{index}": pd.DataFrame({"Close": 100 * np.exp(np.cumsum(series))}, dates)
        for index, series in enumerate(returns.T)
    }
    result = cc.forecast(prices, horizon=20, backtest=False, jobs=1)
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    result.paths(10_000)
    print(f"{time.perf_counter() - wall_start:.2f} s, {time.process_time() - cpu_start:.2f} s of CPU")
    tracemalloc.start()
    result.paths(10_000)
    print(f"{tracemalloc.get_traced_memory()[1] / 2**30:.2f} GB at the peak")


if __name__ == "__main__":
    main()
