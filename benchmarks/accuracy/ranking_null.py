"""Count the verdicts of `rank` on simulated markets with unequal volatilities and nothing to earn."""

import argparse
from collections import Counter

import candlecast as cc
from tests.panels import simulate_panel

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markets", type=int, default=60)
    parser.add_argument("--symbols", type=int, default=30)
    parser.add_argument("--bars", type=int, default=600)
    arguments = parser.parse_args()
    results = Counter()
    for seed in range(arguments.markets):
        prices = simulate_panel(arguments.symbols, arguments.bars, seed)
        ranking = cc.rank(prices, horizon=(1, 5)[seed % 2], test_size=0.5, refit_every=0, jobs=1)
        results[ranking.verdict["ranking"]["result"]] += 1
    print(dict(results))
