"""Detects inputs that contain future prices, however little of them a model exploits."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from candlecast.arrays import Floats
from candlecast.data.prices import Bars, Finding
from candlecast.evaluation.scoring.comparison import is_coarse
from candlecast.features.returns import estimate_carry, log_returns
from candlecast.messages import Message, Option
from candlecast.text import format_count

INPUT_LEAK = "input_leak"
_MAX_BARS, _MAX_LEAD = 2000, 60
_MIN_CORRELATION = 0.45
_MIN_Z_SCORE = 6  # high, because every symbol, input, transform and lead is tested


def find_leaking_inputs(bars: Bars, names: Sequence[str]) -> Iterator[Finding]:
    """Yield a finding for each input in `names` that is strongly rank-correlated with the return of a later bar.

    An input is tested as a level, as a change, and relative to the close. Prices that move by one tick or accrue
    interest are skipped, since their returns are predictable without any leak.
    """
    names = [name for name in names if name.lower() in bars.extras]
    if not names or is_coarse(bars.close[-_MAX_BARS:]) or estimate_carry(bars)[-1]:
        return
    recent = bars[-_MAX_BARS:]
    for name in names:
        values = recent.extras[name.lower()]
        transforms = (values, np.diff(values, prepend=np.nan), values / recent.close)
        correlations = np.max([_correlate_leads(signal, log_returns(recent)) for signal in transforms], axis=0)
        if correlations.max(initial=0) > _MIN_CORRELATION:
            lead = format_count(int(correlations.argmax()) + 1, "bar")
            message = Message(
                t"The input {name} is a likely leak: it has a correlation of {correlations.max():.2f} with the return "
                t"{lead} later. Remove it from {Option('inputs')}, or shift it to the bar at which it was known."
            )
            yield Finding(bars.symbol, INPUT_LEAK, message)


def _correlate_leads(signal: Floats, returns: Floats) -> Floats:
    """Return the absolute Spearman correlation of `signal` with `returns` at each lead, or 0 if it is insignificant."""
    ranks = pd.DataFrame({"signal": signal, "returns": returns}).rank()
    signal_scores, return_scores = ((ranks - ranks.mean()) / ranks.std()).to_numpy().T
    future = np.lib.stride_tricks.sliding_window_view(np.r_[return_scores[1:], [np.nan] * _MAX_LEAD], _MAX_LEAD)
    products = signal_scores[:, None] * future
    # The self-normalized sum stays small for a sparse input, whose few nonzero values dominate the products.
    total, norm = np.abs(np.nansum(products, axis=0)), np.sqrt(np.nansum(products**2, axis=0))
    counts = np.maximum(np.isfinite(products).sum(axis=0), 1)
    return np.where(total > _MIN_Z_SCORE * norm, np.minimum(total / counts, 1), 0)
