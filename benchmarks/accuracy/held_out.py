"""Benchmark earnings dates, long horizons and the verdict's power on the symbols held out from pretraining.

Usage: python -m benchmarks.accuracy.held_out {earnings,horizons,verdicts} SOURCE [EVENTS or YEARS]
"""

import sys

import numpy as np
import pandas as pd
from arch.univariate import GARCH, StudentsT, ZeroMean
from scipy.stats import t

import candlecast as cc
from candlecast.evaluation.scoring.scores import compute_mean_pinball_loss
from candlecast.features.returns import compute_clipped_returns
from candlecast.features.volatility import estimate_volatility
from candlecast.models.distribution import LEVELS
from pretraining.build import assign_split

LOWER_INDEX, UPPER_INDEX = 1, 7  # indices of the 5% and 95% levels


def read_held_out(source, **options):
    return cc.Prices(bars for symbol, bars in cc.read(source, **options).items() if assign_split(symbol) == "test")


def compute_geometric_mean(ratios):
    return np.exp(np.log(ratios).mean(axis=0))


def is_covered(outcomes, quantiles):
    return (quantiles[..., LOWER_INDEX] <= outcomes) & (outcomes <= quantiles[..., UPPER_INDEX])


def measure_earnings(source, events):
    runs = [
        cc.backtest(read_held_out(source, events=event_source), test_size=500, refit_every=250)
        for event_source in (None, events)
    ]
    without_dates, with_dates = (
        run.scores.query("step in (1, 5, 10)").set_index(["model", "symbol", "step"])["pinball"] for run in runs
    )
    print(
        "| Dates | Pinball vs no dates | vs GARCH | In 90% range, day of the report | The next day |"
        "\n|---|--:|--:|--:|--:|"
    )
    for name, losses, result in (("None", without_dates, runs[0]), ("Given", with_dates, runs[1])):
        covered = [[], []]
        for track in result.run.get_tracks("auto"):
            reports = runs[1].run.prices[track.symbol].events["earnings"].days.astype("M8[D]")
            hits = is_covered(track.compute_outcomes()[:, 0], track.quantiles[:, 0])
            for lag, lag_hits in enumerate(covered):
                lag_hits.extend(hits[np.isin(track.bars.times[track.cutoffs + 1 - lag].to_numpy("M8[D]"), reports)])
        ratios = (
            compute_geometric_mean(losses["auto"] / base) for base in (without_dates["auto"], without_dates["garch"])
        )
        print("| {} | {:.4f} | {:.4f} | {:.1%} | {:.1%} |".format(name, *ratios, *map(np.mean, covered)))


def forecast_baseline(bars, cutoffs, steps):
    """Return quantiles with 7% annual drift, and variance reverting to its expanding mean (half-life 40 bars)."""
    squares, persistence = pd.Series(np.nan_to_num(compute_clipped_returns(bars)) ** 2), 0.5 ** (1 / 40)
    current_variance, mean_variance = (
        mean.to_numpy()[cutoffs, None] for mean in (squares.ewm(halflife=20).mean(), squares.expanding().mean())
    )
    variance = mean_variance * steps + (current_variance - mean_variance) * (1 - persistence**steps) / (1 - persistence)
    return (0.07 / 252 * steps)[:, None] + np.sqrt(variance * 4 / 6)[..., None] * t.ppf(LEVELS, 6)


def measure_horizons(source, years=21):
    steps, ratios, rows = np.array([21, 63, 250]), [], []
    for bars in read_held_out(source).values():
        if len(bars) < 1500:
            continue
        size = min(len(bars) - 1000, 250 * int(years))
        (track,) = cc.backtest(cc.Prices([bars]), horizon=250, test_size=size, refit_every=1250).run.get_tracks("auto")
        valid_mask = np.isfinite(track.compute_scored_outcomes()[:, -1])
        cutoffs, outcomes, quantiles = (
            part[valid_mask] for part in (track.cutoffs, track.compute_outcomes(), track.quantiles)
        )
        outcomes, quantiles, volatility = outcomes[:, steps - 1], quantiles[:, steps - 1], estimate_volatility(bars)
        ratios.append(
            compute_mean_pinball_loss(outcomes, quantiles).mean(0)
            / compute_mean_pinball_loss(outcomes, forecast_baseline(bars, cutoffs, steps)).mean(0)
        )
        relative_volatility = (volatility.typical / volatility.long_run)[cutoffs]
        rows.append(
            np.column_stack(
                [relative_volatility, is_covered(outcomes, quantiles), outcomes < quantiles[..., LOWER_INDEX]]
            )
        )
    relative_volatility, covered, below = np.split(np.concatenate(rows), [1, 4], axis=1)
    low_volatility, high_volatility = (
        side(relative_volatility[:, 0], np.quantile(relative_volatility, share))
        for side, share in ((np.less, 1 / 3), (np.greater, 2 / 3))
    )
    print(
        f"{len(ratios)} symbols\n"
        "| Bars | Pinball vs rule | In 90% range | Calmest third | Wildest third | Below the 5% level |"
    )
    for row in zip(
        steps,
        compute_geometric_mean(ratios),
        *(part.mean(0) for part in (covered, covered[low_volatility], covered[high_volatility], below)),
        strict=True,
    ):
        print("| {} | {:.3f} | {:.1%} | {:.1%} | {:.1%} | {:.1%} |".format(*row))


def simulate_garch_prices(seed):
    model = ZeroMean(volatility=GARCH(o=1), distribution=StudentsT(seed=seed))
    returns = model.simulate([0.04, 0.03, 0.09, 0.91, 6], 2520)["data"].to_numpy() / 100
    return pd.Series(100 * np.exp(returns.cumsum()), pd.bdate_range(end="2024-06-28", periods=2520), name="close")


def measure_verdicts(source):
    real = [cc.Prices([bars[-2520:]]) for bars in read_held_out(source).values() if len(bars) >= 2520]
    for name, files in (("Ten-year shares", real), ("Simulated GARCH", list(map(simulate_garch_prices, range(60))))):
        range_verdicts = [cc.backtest(prices).verdict["range"] for prices in files]
        better_count, covered_count = (
            sum(verdict["result"] == "better" for verdict in range_verdicts),
            sum(verdict["coverage"]["result"] == "held" for verdict in range_verdicts),
        )
        print(f"{name}: range better in {better_count} of {len(range_verdicts)}; the ranges held in {covered_count}")


if __name__ == "__main__":
    {"earnings": measure_earnings, "horizons": measure_horizons, "verdicts": measure_verdicts}[sys.argv[1]](
        *sys.argv[2:]
    )
