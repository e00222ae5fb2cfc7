"""Score touch, stop and take probabilities against the Brownian formula, on daily price files."""

import argparse

import numpy as np
import pandas as pd

import candlecast as cc
from candlecast.barriers.backtest import LevelTest, backtest_levels
from candlecast.data.prices import Prices
from candlecast.specs.run import RunSpec

HORIZON = 10
LEVEL_OPTIONS = {
    "Touch ±5%, ±10%": [{"touch": ["-10%", "-5%", "+5%", "+10%"]}],
    "Stop or take first": [{"stop": "-5%", "take": "+10%"}, {"stop": "+5%", "take": "-10%"}],
}
MIN_BIN_COUNT = 500


def compute_max_calibration_error(test, column):
    table = test.compute_calibration(column).query(f"count >= {MIN_BIN_COUNT}")
    return 100 * (table["happened"] - table["chance"]).abs().max()


def format_row(name, test):
    brier_ratio = test.brier / test.brownian_brier
    model_error, formula_error = (compute_max_calibration_error(test, column) for column in ("chance", "brownian"))
    return f"| {name} | {len(test.rows):,} | {brier_ratio:.3f} | {model_error:.1f} | {formula_error:.1f} |"


def print_report(tracks, *, detail):
    print("| Question | Outcomes | Brier vs formula | Worst bin, points | The formula's |\n|---|--:|--:|--:|--:|")
    for name, option_sets in LEVEL_OPTIONS.items():
        backtests = [backtest_levels(tracks, RunSpec.parse({"horizon": HORIZON} | options)) for options in option_sets]
        tests = [(column, test) for backtest in backtests for column, test in backtest.tests.items()]
        pooled = LevelTest(pd.concat([test.rows for _, test in tests], ignore_index=True), HORIZON)
        print(*(format_row(*pair) for pair in [(name, pooled), *(tests if detail else [])]), sep="\n", flush=True)
        if detail:
            print(pooled.compute_calibration().round(3).T.to_string(header=False))
    positions = pd.concat([backtest.positions for backtest in backtests])
    loss, expected = positions.dropna()[["loss", "expected_loss"]].mean()
    print(f"\nA 5% stop lost {loss:.2%} on average; {expected:.2%} was expected.", end=" ")
    breach_rate = np.mean(positions["drawdown"] > positions["bad_drawdown"])
    print(f"The 1 in 20 drawdown was exceeded {breach_rate:.1%} of the time.\n")


def read_symbol_slice(source, symbol_slice, **options):
    """Return the bars of a slice of the sorted symbols, such as `1::2`. Development used only even indices."""
    prices = cc.read(source, **options)
    return [
        prices[symbol]
        for symbol in sorted(prices)[slice(*(int(bound) if bound else None for bound in symbol_slice.split(":")))]
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a price file or directory")
    parser.add_argument("--symbols", default="1::2", help="a slice of the sorted symbols")
    parser.add_argument("--test-size", type=int, default=1000)
    parser.add_argument("--events", help="earnings dates")
    parser.add_argument("--detail", action="store_true", help="also each level, and every bin")
    arguments = parser.parse_args()
    prices, size = Prices(read_symbol_slice(arguments.source, arguments.symbols)), arguments.test_size
    options = {"test_size": size, "last_bars": size + 1000, "refit_every": 0, "events": arguments.events, "jobs": 1}
    print_report(cc.backtest(prices, horizon=HORIZON, **options).run.get_tracks("auto"), detail=arguments.detail)
