"""Measure the tail loss and breach rate of `risk` on random portfolios from daily price files."""

import argparse
import time
import zlib

import numpy as np
import pandas as pd

import candlecast as cc
from candlecast.data.prices import Prices
from candlecast.stats.var_backtests import compute_tail_loss


def select_symbols(source, half, min_bars):
    """Return the table and one `half` of its symbols, split by hash. The method was developed on half 0."""
    table = pd.read_parquet(source)
    spans = table.groupby("symbol")["date"].agg(["size", "max"])
    current = spans[(spans["size"] >= min_bars) & (spans["max"] == spans["max"].mode()[0])]
    return table, [symbol for symbol in current.index if zlib.crc32(symbol.encode()) % 2 == half]


def sample_portfolios(arguments):
    rng, parts = (
        np.random.default_rng(arguments.seed),
        [(arguments.shares, arguments.holdings - 3 * bool(arguments.coins))],
    )
    parts += [(arguments.coins, 3)] if arguments.coins else []
    pools = [(*select_symbols(source, arguments.half, arguments.test_size + 250), count) for source, count in parts]
    end = min(pd.Timestamp(table["date"].max()) for table, _, _ in pools).date()
    orders = [rng.permutation(symbols) for _, symbols, _ in pools]
    for portfolio_index in range(arguments.portfolios):
        selections = [
            table[
                table["symbol"].isin(
                    order.take(range(portfolio_index * count, (portfolio_index + 1) * count), mode="wrap")
                )
            ]
            for (table, _, count), order in zip(pools, orders, strict=True)
        ]
        prices = cc.read(selections, start=arguments.start, end=arguments.end or end)
        signs = np.resize([1, -1] if arguments.hedged else [1], len(prices))
        yield Prices(prices.values()), pd.DataFrame({"symbol": list(prices), "weight": signs / len(prices)})


def compute_scores(table):
    table = table.dropna()
    table = table.assign(
        breach=table["loss"] > table["var"], tail=compute_tail_loss(table["loss"], table["var"], table["level"])
    )
    table["es_ratio"] = table["breach"] * table["loss"] / table["es"] / table["level"]
    tail = table.pivot_table("tail", ["step", "model"], "level")
    filtered = tail.xs("filtered", level="model")
    ratios = tail.div(filtered, level="step").assign(all=tail.sum(axis=1).div(filtered.sum(axis=1), level="step"))
    breaches = 100 * table.pivot_table("breach", ["step", "model"], "level")
    shortfall = table[table["level"] == 0.025].pivot_table("es_ratio", ["step", "model"], "level")
    return pd.concat({"tail loss / filtered": ratios, "breaches, %": breaches, "1 - Z2": shortfall}, axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shares", help="a Parquet file with columns symbol and date")
    parser.add_argument("--coins", help="a second Parquet file, which supplies three of the holdings")
    parser.add_argument("--hedged", action="store_true", help="sell every other holding short")
    parser.add_argument("--half", type=int, default=1)
    parser.add_argument("--portfolios", type=int, default=10)
    parser.add_argument("--holdings", type=int, default=10)
    parser.add_argument("--test-size", type=int, default=1250)
    parser.add_argument("--start", default="2014-01-01")
    parser.add_argument("--end")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    tables, seconds = [], []
    for prices, holdings in sample_portfolios(arguments):
        started = time.perf_counter()
        tables.append(
            cc.risk(prices, holdings=holdings, test_size=arguments.test_size, jobs=arguments.jobs, progress=False).table
        )
        seconds.append(time.perf_counter() - started)
    table = pd.concat(tables, ignore_index=True)
    print(f"{len(tables)} portfolios, {table['cutoff'].min():%Y-%m-%d} to {table['cutoff'].max():%Y-%m-%d}")
    print(compute_scores(table).round(3).to_string())
    print(f"Median of {np.median(seconds):.1f} s a portfolio, without imports or reading")


if __name__ == "__main__":
    main()
