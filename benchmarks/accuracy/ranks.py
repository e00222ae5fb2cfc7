"""Score the probabilities of each symbol's return quintile after 20 bars: sampled paths against a sample covariance.

The metric is the ranked probability score of the M6 competition. Uniform probabilities score 0.16.
"""

import argparse
from functools import reduce

import numpy as np

import candlecast as cc
from benchmarks.accuracy.touches import read_symbol_slice
from candlecast.data.prices import Prices
from candlecast.features.returns import log_returns
from candlecast.paths.sampler import Sampler
from candlecast.stats.significance import compute_hac_margin

HORIZON, WINDOW, PATH_COUNT, CUTOFF_STRIDE = 20, 200, 2000, 10


def compute_quintile_cdf(returns):
    """Return cumulative probabilities of shape (symbol, quintile), from `returns` of shape (symbol, path)."""
    quintiles = returns.argsort(axis=0).argsort(axis=0) * 5 // len(returns)
    return np.column_stack([(quintiles <= quintile).mean(axis=1) for quintile in range(5)])


def iterate_scores(tracks):
    """Yield the scores of the paths and of the sample covariance, at each cutoff."""
    sampler, rng = Sampler(tracks, PATH_COUNT, seed=0), np.random.default_rng(0)
    outcomes, returns = (
        [track.compute_outcomes()[:, -1] for track in tracks],
        [log_returns(track.bars) for track in tracks],
    )
    dates = [track.bars.times[track.cutoffs] for track in tracks]
    for date in reduce(lambda left, right: left.intersection(right), dates)[::CUTOFF_STRIDE]:
        rows = [series.get_loc(date) for series in dates]
        actual = np.array([[series[row]] for series, row in zip(outcomes, rows, strict=True)])
        if np.isfinite(actual).all():
            ends = [track.cutoffs[row] + 1 for track, row in zip(tracks, rows, strict=True)]
            covariance = np.cov([series[end - WINDOW : end] for series, end in zip(returns, ends, strict=True)])
            gaussian = rng.multivariate_normal(np.zeros(len(tracks)), covariance, PATH_COUNT).T
            sampled = sampler.sample_returns(rows, np.array([[HORIZON]]))[0]
            yield [
                np.mean((compute_quintile_cdf(paths) - compute_quintile_cdf(actual)) ** 2)
                for paths in (sampled, gaussian)
            ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", help="daily price files; 100 symbols are taken, in this order")
    parser.add_argument("--symbols", default="1::2", help="a slice of each file's sorted symbols")
    parser.add_argument("--end", help="the last day to read")
    parser.add_argument("--test-size", type=int, default=1000)
    arguments = parser.parse_args()
    size = arguments.test_size
    candidates = [
        bars for source in arguments.sources for bars in read_symbol_slice(source, arguments.symbols, end=arguments.end)
    ]
    last = max(bars.times[-1] for bars in candidates)
    prices = Prices([bars for bars in candidates if len(bars) > size + 300 and bars.times[-1] == last][:100])
    run = cc.backtest(prices, horizon=HORIZON, test_size=size, last_bars=size + 1000, refit_every=0, jobs=1).run
    paths, covariance = np.array(list(iterate_scores(run.get_tracks("auto")))).T
    margin = compute_hac_margin(paths - covariance, HORIZON // CUTOFF_STRIDE) / covariance.mean()
    print(f"{len(prices)} symbols, {len(paths)} cutoffs: paths {paths.mean():.4f}, covariance {covariance.mean():.4f},")
    print(f"a ratio of {paths.mean() / covariance.mean():.4f}, give or take {margin:.4f}")
