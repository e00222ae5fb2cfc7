"""Compare `rank` with LightGBM on the Alpha158 factors: IC, time and peak memory, each in a process of its own.

Outcomes and metrics are computed here with pandas, independently of candlecast. The peer needs `pip install lightgbm`.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import pandas as pd

import candlecast as cc
lazy from benchmarks.accuracy import alpha158

QLIB_PORTFOLIO = {"top": 50, "fee": 10, "slippage": 0}  # the mean of 5 bp to buy and 15 bp to sell


def read_panel(arguments):
    """Return the adjusted bars by field, the mask of members, and the members' outcomes, each (date, symbol)."""
    table = pd.read_parquet(arguments.prices).astype({"symbol": str, "date": "datetime64[ns]"})
    bars = table.pivot(index="date", columns="symbol").astype(float)
    adjustment = bars["adj_close"] / bars["close"] if "adj_close" in table else 1
    bars = {name: bars[name] * adjustment for name in ("open", "high", "low", "close")} | {"volume": bars["volume"]}
    close = bars["close"]
    is_member = pd.DataFrame(not arguments.universe, close.index, close.columns)
    for member in pd.read_csv(arguments.universe).itertuples() if arguments.universe else ():
        is_member.loc[member.start : member.end, close.columns == member.symbol] = True
    is_member &= close.notna()
    outcomes = (close.shift(-1 - arguments.horizon) / close.shift(-1) - 1).where(is_member)
    return bars, is_member.to_numpy(), outcomes


def run_peer(arguments):
    bars, is_member, outcomes = read_panel(arguments)
    test_row = outcomes.index.searchsorted(pd.Timestamp(arguments.test_start))
    return {"peer": alpha158.predict_scores(bars, is_member, outcomes, arguments.horizon, test_row)}, {}


def run_candlecast(arguments):
    options = {name: getattr(arguments, name) for name in ("universe", "horizon", "test_start", "seed")}
    result = cc.rank(arguments.prices, refit_every=0, **options, **QLIB_PORTFOLIO)
    groups = result.predictions.groupby("model", sort=False)
    scores = {model: rows.pivot(index="cutoff", columns="symbol", values="score") for model, rows in groups}
    trading = {name: result.summary["trading"][name] for name in ("information_ratio", "excess_return", "turnover")}
    return scores, trading | {"verdict": result.verdict["ranking"]["result"]}


def measure_run(run, arguments):
    start_time = time.perf_counter()
    scores, details = run(arguments)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux reports KiB
    costs = {"seconds": time.perf_counter() - start_time, "cpu_seconds": time.process_time(), "gb": peak_bytes / 1e9}
    return scores, details | {name: round(value, 2) for name, value in costs.items()}


def compute_metrics(scores, outcomes):
    scores = scores.reindex_like(outcomes).where(outcomes.notna()).dropna(how="all")
    outcomes = outcomes.where(scores.notna()).loc[scores.index]
    ic, rank_ic = scores.corrwith(outcomes, axis=1), scores.rank(axis=1).corrwith(outcomes.rank(axis=1), axis=1)
    return {"ic": ic.mean(), "rank_ic": rank_ic.mean(), "icir": ic.mean() / ic.std()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prices", help="a Parquet file with a row per symbol and date")
    parser.add_argument("--test-start", required=True)
    parser.add_argument("--universe")
    parser.add_argument("--horizon", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    all_scores = {}
    for run in [run_candlecast] if arguments.no_peer else [run_candlecast, run_peer]:
        with ProcessPoolExecutor(1) as pool:
            scores, details = pool.submit(measure_run, run, arguments).result()
        print(run.__name__, details)
        all_scores |= scores
    outcomes = read_panel(arguments)[2].loc[arguments.test_start :]
    print(pd.DataFrame({model: compute_metrics(scores, outcomes) for model, scores in all_scores.items()}).T.round(4))
