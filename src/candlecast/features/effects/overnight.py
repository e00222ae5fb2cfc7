"""The overnight gap of intraday bars: which future bars open a session, and the expected size of their moves.

A gap can be as large as a session's move. Returns of that size are clipped as outliers before any averaging, so the
seasonality estimate misses most of the gap. It is estimated here from unclipped returns.
"""

from dataclasses import dataclass

import numpy as np

from candlecast.arrays import Flags, Floats, Ints
from candlecast.data.calendars.kinds import IntradayCalendar
from candlecast.data.prices import Bars
from candlecast.data.timestamps import WEEK
from candlecast.features.effects.seasonality import MAX_TRADING_PAUSE
from candlecast.features.returns import log_returns
from candlecast.features.smoothing import compute_ewma

_HALFLIFE = 100  # sessions
_MAX_GAP = 8  # in session moves; limits the effect of a bad tick at the open on later gaps
_ROOT_BIAS = 0.8  # E[sqrt|r|]^2 / E|r| for Student's t with 4 degrees of freedom


@dataclass(frozen=True, eq=False)
class OvernightGap:
    _is_opening_slot: Flags
    """(slot,): whether each bar of the weekly timetable opens a session."""
    _slots: Ints
    _gap_factors: Floats
    """(bar,): the expected size of the next gap, in typical moves."""

    def replace_opening_factors(self, factors: Floats, cutoffs: Ints) -> Floats:
        """Return `factors`, (cutoff, step), with the gap's factor at each step that opens a session."""
        is_opening = self._is_opening_slot.take(
            self._slots[cutoffs, None] + np.arange(1, factors.shape[1] + 1), mode="wrap"
        )
        return np.where(is_opening, self._gap_factors[cutoffs, None], factors)


def estimate_overnight_gap(bars: Bars, typical: Floats, recent: Floats) -> OvernightGap | None:
    """Return the gap estimate, or None unless `bars` are intraday and the market closes.

    The gap scales with `recent`, the mean absolute return over days. It is expressed in units of `typical`, which
    adapts within minutes.
    """
    calendar = bars.calendar
    if not isinstance(calendar, IntradayCalendar) or not calendar.slots:
        return None
    week, slot = calendar.locate_weekly_slots(bars.times)
    is_opening = np.diff(week, prepend=week[-1] - WEEK) > max(calendar.size, MAX_TRADING_PAUSE)
    session_move = np.sqrt(len(week) / max(int(is_opening.sum()), 1))
    sizes = np.minimum(np.abs(log_returns(bars)[1:]) / recent[:-1], _MAX_GAP * session_move)
    rows = np.flatnonzero(is_opening.take(slot[:-1] + 1, mode="wrap") & ~bars.breaks[1:])
    # A pseudo-observation serves as the prior for a short history. It is small if the only gap is the weekend's, as in
    # currencies.
    prior_gap = _ROOT_BIAS * (session_move if is_opening.sum() > 1 else 1)
    # Averaging square roots limits the influence of one earnings report.
    mean_gap = compute_ewma(np.sqrt(np.r_[prior_gap, sizes[rows]]), _HALFLIFE) ** 2 / _ROOT_BIAS
    return OvernightGap(
        is_opening, slot, np.maximum(mean_gap[rows.searchsorted(np.arange(len(bars)))] * recent / typical, 1)
    )
