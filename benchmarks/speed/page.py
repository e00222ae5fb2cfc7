"""Measure the size of report.html, and the CPU time of rendering it once the scores are computed."""

import argparse
import time

import numpy as np
import pandas as pd

import candlecast as cc


def generate_prices(symbol_count: int, bar_count: int) -> pd.DataFrame:
    closes = 100 * np.exp(np.random.default_rng(0).normal(0, 0.01, (symbol_count, bar_count)).cumsum(axis=1))
    dates = pd.bdate_range(end="2024-06-28", periods=bar_count)
    return pd.concat(
        pd.DataFrame({"Date": dates, "Close": row, "Symbol": f"S{index}"}) for index, row in enumerate(closes)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--symbols", type=int, nargs="+", default=[1, 16, 500])
    parser.add_argument("--bars", type=int, default=2520)
    parser.add_argument("--models", default="auto")
    arguments = parser.parse_args()
    for symbol_count in arguments.symbols:
        result = cc.forecast(generate_prices(symbol_count, arguments.bars), models=arguments.models, progress=False)
        result.to_json()
        started = time.process_time()
        size = len(result.to_html().encode())
        print(f"{symbol_count:,} symbols: {size / 1e6:.1f} MB, {time.process_time() - started:.2f} s")


if __name__ == "__main__":
    main()
