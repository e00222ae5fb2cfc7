"""Tracks with a known true distribution."""

import numpy as np
from scipy.special import ndtri

import candlecast as cc
from candlecast.models.distribution import LEVELS
from candlecast.models.tracks import Track


def build_normal_track(frame, symbol="X", horizon=10, cutoffs=None, volatility=0.01, event=None, **read_options):
    """Return the true forecast for `market`. The 1-based step `event` has 25 times the variance."""
    bars = cc.read({symbol: frame}, **read_options)[symbol]
    cutoffs = np.array([len(bars) - 1]) if cutoffs is None else np.asarray(cutoffs)
    variances = np.where(np.arange(1, horizon + 1) == event, 25, 1)
    quantiles = volatility * np.sqrt(np.cumsum(variances))[:, None] * ndtri(LEVELS)
    p_up = np.full((len(cutoffs), horizon), 0.5)
    return Track("true", bars, "close", cutoffs, np.tile(quantiles, (len(cutoffs), 1, 1)).astype(np.float32), p_up)


def build_closes(frame, returns):
    return frame[["Date"]].assign(Close=100 * np.exp(np.cumsum(returns)))
