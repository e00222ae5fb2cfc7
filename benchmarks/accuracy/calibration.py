"""Benchmark `auto` after large moves, on ex-dividend days, in the outer tails and on direction, on held-out symbols."""

import argparse

import numpy as np
import pandas as pd

import candlecast as cc
from benchmarks.accuracy.held_out import LOWER_INDEX, is_covered, read_held_out
from candlecast.features.returns import compute_dividend_yield, get_typical_moves, log_returns
from candlecast.models.distribution import MEDIAN_INDEX, interpolate_quantiles
from candlecast.paths.marginals import compute_standard_deviation, compute_stratified_returns

MIN_BAR_COUNT = 500
MIN_SHOCK = 4  # in typical moves
MIN_ANNUAL_YIELD, MIN_DIVIDEND = 0.04, 0.003
TAIL_LEVELS, TAIL_STEPS = (0.001, 0.01, 0.99, 0.999), (1, 10, 20)


def backtest_each(prices, **options):
    """Yield the result of a separate backtest of each symbol that has enough bars."""
    for bars in prices.values():
        if len(bars) >= MIN_BAR_COUNT:
            yield cc.backtest(cc.Prices([bars]), jobs=1, **options)


def score_next_bar(results, select_bars):
    """Return the calibration of step 1 by model, at the cutoffs where the mask `select_bars(bars)` is true."""
    frames = []
    for track in (track for result in results for name in ("auto", "garch") for track in result.run.get_tracks(name)):
        outcomes, quantiles = track.compute_scored_outcomes()[:, 0], track.quantiles[:, 0]
        columns = {
            "model": track.model,
            "in 90% range": is_covered(outcomes, quantiles),
            "below 5% level": outcomes < quantiles[:, LOWER_INDEX],
            "p_up": track.p_up[:, 0],
            "rose": outcomes > 0,
        }
        frames.append(pd.DataFrame(columns)[select_bars(track.bars)[track.cutoffs] & np.isfinite(outcomes)])
    groups = pd.concat(frames).groupby("model")
    return groups.mean().assign(count=groups.size())


def find_shocks(bars):
    return np.abs(log_returns(bars)) > MIN_SHOCK * np.r_[np.inf, get_typical_moves(bars)[:-1]]


def find_high_yield_eves(bars):
    """Return a mask of the bars that precede an ex-dividend day, at a trailing yield of at least `MIN_ANNUAL_YIELD`."""
    if bars.dividends is None:
        return np.zeros(len(bars), bool)
    is_eve = np.append(np.diff(np.log(bars.dividends)) > MIN_DIVIDEND, False)
    return is_eve & (compute_dividend_yield(bars) * bars.calendar.bars_per_year >= MIN_ANNUAL_YIELD)


def measure_shocks(prices):
    runs = {"separate": backtest_each(prices), "pooled": [cc.backtest(prices, jobs=1)]}
    return pd.concat({name: score_next_bar(results, find_shocks) for name, results in runs.items()})


def measure_dividends(prices):
    payers = cc.Prices(bars for bars in prices.values() if find_high_yield_eves(bars)[-2500:].any())
    return score_next_bar(backtest_each(payers), find_high_yield_eves)


def measure_tails(prices):
    """Return the frequency beyond each tail level, and the paths' annualized mean return by third of volatility."""
    tails, means, horizon = [], [], TAIL_STEPS[-1]
    for result in backtest_each(prices, horizon=horizon):
        (track,) = result.run.get_tracks("auto")
        outcomes, quantiles = track.compute_scored_outcomes(), track.quantiles
        for step in TAIL_STEPS:
            outcome = outcomes[:, step - 1, None]
            is_below = outcome < interpolate_quantiles(quantiles[:, step - 1], TAIL_LEVELS)
            is_beyond = np.where(np.array(TAIL_LEVELS) < 0.5, is_below, ~is_below)[np.isfinite(outcome[:, 0])]
            tails.append(pd.DataFrame(is_beyond, columns=TAIL_LEVELS).assign(step=step))
        returns = {
            "paths' mean": np.expm1(compute_stratified_returns(quantiles[:, -1], 4096), dtype=float).mean(axis=1),
            "observed mean": np.expm1(outcomes[:, -1]),
            "median": quantiles[:, -1, MEDIAN_INDEX],
        }
        horizons_per_year = track.bars.calendar.bars_per_year / horizon
        volatility = compute_standard_deviation(quantiles[:, -1]) * np.sqrt(horizons_per_year)
        means.append((pd.DataFrame(returns) * horizons_per_year).assign(volatility=volatility).dropna())
    means = pd.concat(means, ignore_index=True)
    by_volatility = means.groupby(pd.qcut(means["volatility"], 3, labels=False).rename("third")).mean()
    return f"{pd.concat(tails).groupby('step').mean()}\n{by_volatility}"


def measure_direction(prices):
    """Return the direction verdicts and the Brier gain over the base rate, by whether the price rose in the test."""
    rows = []
    for result in backtest_each(prices):
        (track,), (base_rate,) = (result.run.get_tracks(name) for name in ("auto", "drift"))
        outcomes, verdict = track.compute_scored_outcomes()[:, -1], result.verdict["direction"]["result"]
        has_moved = np.abs(outcomes) > 0
        loss, baseline_loss = (
            np.mean((forecast.p_up_given_move[:, -1] - (outcomes > 0))[has_moved] ** 2)
            for forecast in (track, base_rate)
        )
        rose = np.nansum(outcomes) > 0
        rows.append(
            {"rose": rose, "worse": verdict == "worse", "better": verdict == "better", "gain": 1 - loss / baseline_loss}
        )
    groups = pd.DataFrame(rows).groupby("rose")
    return groups.agg({"worse": "sum", "better": "sum", "gain": "mean"}).assign(count=groups.size())


MEASUREMENTS = {
    "shocks": measure_shocks,
    "dividends": measure_dividends,
    "tails": measure_tails,
    "direction": measure_direction,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=MEASUREMENTS)
    parser.add_argument("sources", nargs="+", help="price files or directories")
    arguments = parser.parse_args()
    prices = cc.Prices(bars for source in arguments.sources for bars in read_held_out(source).values())
    print(MEASUREMENTS[arguments.measurement](prices))


if __name__ == "__main__":
    main()
