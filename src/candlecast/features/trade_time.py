"""Maps trade time to bar time. Models skip bars without trades, so their steps count traded bars."""

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.data.prices import Bars
from candlecast.features.smoothing import compute_decayed_sum

_HALFLIFE = 40  # trades
_MIN_TRADE_RATE = 0.25  # A lower rate would collapse the interval onto a stale price that cannot be traded.
# A pause longer than `_HALT_BARS` is a halt if the trade rate exceeds `_LIQUID_RATE`.
_HALT_BARS, _LIQUID_RATE = 5, 0.8
_HALT_EXCESS, _HALT_HALFLIFE = 0.6, 3  # Moves after 35 observed halts were about 60% larger than before them.


def find_traded_rows(bars: Bars, min_count: int) -> Ints:
    """Return the rows with trades, and the first `min_count` rows regardless, so that a model has that many."""
    return np.flatnonzero(~bars.idle_mask | (np.arange(len(bars)) < min_count))


def estimate_trade_rate(rows: Ints) -> Floats:
    """Return for each traded row the probability that the next bar trades.

    It is the decayed frequency with which a traded bar directly followed another, so a halt counts once whatever its
    length. One pause is excluded, since a single pause does not predict another.
    """
    decay = 0.5 ** (1 / _HALFLIFE)
    pauses, trades = (
        compute_decayed_sum(values, decay) for values in (1.0 * (np.diff(rows, prepend=-1) > 1), np.ones(len(rows)))
    )
    return np.maximum(1 - np.maximum(pauses - 1, 0) / trades, _MIN_TRADE_RATE)


def compute_trade_counts(rate: Floats, horizon: int) -> tuple[Floats, Floats]:
    """Return the binomial probability of no trade, and the expected trade count given any, each (cutoff, step)."""
    steps = np.arange(1, horizon + 1)
    no_trade_probability = (1 - rate[:, None]) ** steps
    return no_trade_probability, np.clip(rate[:, None] * steps / (1 - no_trade_probability), 1, steps)


def compute_halt_factors(rows: Ints, cutoffs: Ints, horizon: int) -> Floats:
    """Return the factor that widens intervals during and after a halt for unpriced news, with shape (cutoff, step)."""
    gaps = np.diff(rows, append=cutoffs[-1] + 1)
    halts = np.flatnonzero((gaps > _HALT_BARS) & (estimate_trade_rate(rows) > _LIQUID_RATE))
    last_halt = (rows[halts] + _HALT_BARS).searchsorted(cutoffs, side="right") - 1
    resume_rows = np.append(rows[halts] + gaps[halts], -np.inf)[last_halt]
    bars_since_halt = np.maximum(cutoffs - resume_rows, 0)[:, None] + np.arange(horizon)
    sizes = 1 + _HALT_EXCESS * 0.5 ** (bars_since_halt / _HALT_HALFLIFE)
    widening: Floats = np.sqrt(np.cumsum(sizes**2, axis=1) / np.arange(1, horizon + 1))
    return widening
