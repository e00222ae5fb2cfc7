"""Measure the coverage of intraday ranges at a session's opening bar and at all other bars."""

import argparse

import numpy as np

import candlecast as cc
from candlecast.features.effects.seasonality import MAX_TRADING_PAUSE
from candlecast.models.distribution import interpolate_quantiles


def compute_coverage(tracks):
    """Return the one-bar coverage of the 90% range, for opening bars and for the other bars."""
    is_covered, is_opening = [], []
    for track in tracks:
        outcomes, (low, high) = (
            track.compute_outcomes()[:, 0],
            interpolate_quantiles(track.quantiles[:, 0], (0.05, 0.95)).T,
        )
        is_covered.extend((low <= outcomes) & (outcomes <= high))
        is_opening.extend(np.diff(track.bars.ends)[track.cutoffs] > track.bars.calendar.size + MAX_TRADING_PAUSE)
    return [np.mean(is_covered, where=np.equal(is_opening, flag)) for flag in (True, False)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="5-minute bars of shares")
    source = parser.parse_args().source
    print("| Bars | Pinball vs GARCH | Opening bar in 90% range | GARCH's | Other bars |\n|---|--:|--:|--:|--:|")
    for interval in ("5m", "15m", "1h"):
        result = cc.backtest(source, interval=interval)
        losses = result.scores.query("step in (1, 5, 10)").set_index(["model", "symbol", "step"])["pinball"]
        (opening, others), (garch, _) = (compute_coverage(result.run.get_tracks(model)) for model in ("auto", "garch"))
        ratio = np.exp(np.log(losses["auto"] / losses["garch"]).mean())
        print(f"| {interval} | {ratio:.3f} | {opening:.1%} | {garch:.1%} | {others:.1%} |")
