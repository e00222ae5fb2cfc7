"""Measure pinball loss relative to GJR-GARCH-t on the last bars of daily price files."""

import argparse
import time

import numpy as np
import pandas as pd

import candlecast as cc
from benchmarks.accuracy.peers import PEERS, open_model
from benchmarks.workers import add_peer_python_option
from candlecast.evaluation.scoring.scores import compute_mean_pinball_loss
from candlecast.models.distribution import MEDIAN_INDEX, interpolate_quantiles
from candlecast.stats.losses import compute_brier_score

MODELS = ("auto", "auto-separate", "gru", "tcn", "transformer", "naive", *PEERS)
STEPS = (1, 5, 10)
TEST_BARS, REFIT_EVERY = 500, 250


def iterate_losses(track, baselines):
    """Yield, for each step, the model's and the baselines' losses at every cutoff that the model forecast."""
    garch, base_rate = (baselines[name, track.symbol] for name in ("garch", "drift"))
    is_common = np.isin(garch.cutoffs, track.cutoffs)
    for step in STEPS:
        outcome, model_values, baseline_values = (
            track.compute_outcomes()[:, step - 1],
            track.quantiles[:, step - 1],
            garch.quantiles[is_common, step - 1],
        )
        low, high = interpolate_quantiles(model_values, (0.05, 0.95)).T
        columns = {
            "month": track.bars.times[track.cutoffs].strftime("%Y-%m"),
            "pinball": compute_mean_pinball_loss(outcome, model_values),
            "pinball_base": compute_mean_pinball_loss(outcome, baseline_values),
            "centred": compute_mean_pinball_loss(outcome, model_values - model_values[:, [MEDIAN_INDEX]]),
            "centred_base": compute_mean_pinball_loss(outcome, baseline_values - baseline_values[:, [MEDIAN_INDEX]]),
            "mae": np.abs(outcome - model_values[:, MEDIAN_INDEX]),
            "mae_base": np.abs(outcome),
            "brier": compute_brier_score(outcome, track.p_up[:, step - 1]),
            "brier_base": compute_brier_score(outcome, base_rate.p_up[is_common, step - 1]),
            "cover90": (low <= outcome) & (outcome <= high),
        }
        yield pd.DataFrame(columns).dropna().assign(symbol=track.symbol, step=step)


def format_loss_ratio(rows, loss):
    """Format the geometric mean over symbols and steps, with a 90% interval from a bootstrap of whole months."""
    model_values, baseline_values = (
        rows.groupby(["month", "symbol", "step"])[name].sum().unstack([1, 2], 0) for name in (loss, f"{loss}_base")
    )
    draws = np.random.default_rng(0).multinomial(
        len(model_values), np.full(len(model_values), 1 / len(model_values)), 1000
    )
    weights = np.vstack([np.ones(len(model_values)), draws])
    estimate, *resampled = np.exp(
        np.nanmean(np.log((weights @ model_values.to_numpy()) / (weights @ baseline_values.to_numpy())), axis=1)
    )
    return "{:.4f} ({:.3f} to {:.3f})".format(estimate, *np.quantile(resampled, [0.05, 0.95]))


def score_model(prices, model, history=None, **options):
    started = time.perf_counter()
    if history:
        options["last_bars"] = history + TEST_BARS
    run = cc.backtest(prices, models=model, test_size=TEST_BARS, refit_every=REFIT_EVERY, **options).run
    seconds = time.perf_counter() - started
    baselines = {(track.model, track.symbol): track for track in run.tested}
    rows = pd.concat(part for track in run.get_tracks(run.primary_model) for part in iterate_losses(track, baselines))
    ratios = {name: format_loss_ratio(rows, name) for name in ("pinball", "centred", "mae", "brier")}
    return ratios | {"cover90": f"{rows['cover90'].mean():.3f}", "seconds": f"{seconds:.0f}"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", help="price files or directories")
    parser.add_argument("--models", default=",".join(MODELS), help="also any built-in model")
    parser.add_argument("--history", type=int, help="keep only this many bars before the test")
    add_peer_python_option(parser, "requirements-forecasters.txt")
    arguments = parser.parse_args()
    prices = cc.read(arguments.sources)
    print("| Model | Pinball vs GARCH | Centred | MAE vs no change | Brier vs base rate | In 90% range | Seconds |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in arguments.models.split(","):
        if name in PEERS:
            with open_model(name, arguments.peer_python) as model:
                scores = score_model(prices, model, arguments.history, jobs=1)  # the worker's pipes cannot be pickled
        else:
            scores = score_model(
                prices, name.removesuffix("-separate"), arguments.history, separate=name.endswith("-separate")
            )
        print("|", " | ".join([name, *scores.values()]), "|", flush=True)


if __name__ == "__main__":
    main()
