"""The variance that scheduled events add to a bar, estimated from the symbol's earlier events of the same kind."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from candlecast.arrays import Flags, Floats, Ints
from candlecast.data.events import EARNINGS
from candlecast.data.prices import Bars, Events
from candlecast.data.timestamps import DAY, to_nanoseconds
from candlecast.features.effects.calendar import LOOKAHEAD_DAYS
from candlecast.features.returns import compute_clipped_returns, compute_true_range, get_typical_moves
from candlecast.features.smoothing import compute_decayed_sum, fill_non_finite, shift_rows

_MEAN_SQUARED_MOVE, _MAX_MOVE = 1.5, 14  # in typical moves; the mean is that of bars without an event
# The prior of an event's excess variance: (mean in ordinary bars' variances, weight in events).
_EARNINGS_PRIOR, _OTHER_PRIOR = (7.0, 3.0), (0.0, 6.0)
_RANGE_IN_MOVES = 1.8
_SIZE_DECAY, _TIMING_DECAY = 0.94, 0.8  # per event
# The log odds that a stated `when` adds to the next event's timing, and the cap on those inferred from a move.
_TIMING_LOG_ODDS = 2.0


@dataclass(frozen=True, eq=False)
class EventEffect:
    """The volatility effect of one kind of event. Sessions are indexed on the calendar, including future ones."""

    historical_factors: Floats
    """(bar,): the volatility factor, estimated from earlier bars."""
    share: Floats
    """(bar,): the expected number of event reactions in the bar, which may be fractional."""
    _session_indices: Ints
    _timed_counts: Floats
    """(session,): the count of events whose reaction is known to fall in the session."""
    _untimed_counts: Floats
    """(session,): the count of events whose reaction falls in the session or the next."""
    _excess_variance: Floats
    _same_day_probability: Floats
    """(bar,): the probability that an event with no `when` moves the price on its own day."""

    def compute_expected_counts(self, cutoffs: Ints, horizon: int) -> Floats:
        """Return the expected number of events in each step, with shape (cutoff, step)."""
        sessions = self._session_indices[cutoffs, None] + np.arange(1, horizon + 1)
        same_day = self._same_day_probability[cutoffs, None]
        counts: Floats = (
            self._timed_counts[sessions]
            + same_day * self._untimed_counts[sessions]
            + (1 - same_day) * self._untimed_counts[sessions - 1]
        )
        return counts

    def forecast_factors(self, cutoffs: Ints, horizon: int) -> Floats:
        """Return the volatility factor of each future bar, with shape (cutoff, step)."""
        return np.sqrt(1 + self._excess_variance[cutoffs, None] * self.compute_expected_counts(cutoffs, horizon))


def estimate_event_effects(bars: Bars) -> dict[str, EventEffect]:
    """Return the effect of each kind of event in `bars.events`. The result is empty unless the bars are daily."""
    if not bars.events or bars.calendar.size != DAY:
        return {}
    days = to_nanoseconds(bars.times) // DAY
    span = np.arange(days[0], days[-1] + LOOKAHEAD_DAYS)
    sessions = np.union1d(span[bars.calendar.is_session(span)], days)
    returns = compute_clipped_returns(bars)
    typical = shift_rows(get_typical_moves(bars))
    # The range estimates the size of a move with less noise than the return alone.
    sizes = np.abs(returns)
    sizes = fill_non_finite(
        (sizes + fill_non_finite(compute_true_range(bars, returns) / _RANGE_IN_MOVES, sizes)) / 2 / typical, 1
    )
    squares, activity = np.minimum(sizes, _MAX_MOVE) ** 2 / _MEAN_SQUARED_MOVE, np.log(sizes + 0.3)
    return {
        kind: _estimate_effect(events, sessions, sessions.searchsorted(days), squares, activity, kind == EARNINGS)
        for kind, events in bars.events.items()
    }


def _estimate_effect(
    events: Events, sessions: Ints, session_indices: Ints, squares: Floats, activity: Floats, is_earnings: bool
) -> EventEffect:
    """Estimate one kind's effect. `session_indices` holds each bar's index in `sessions`."""
    in_range: Flags = (events.days >= sessions[0]) & (events.days < sessions[-2])
    event_sessions = sessions.searchsorted(events.days[in_range])
    # An event on a non-trading day precedes the next session's open.
    when = np.where(sessions[event_sessions] == events.days[in_range], events.when[in_range], -1)
    timed_counts = np.bincount((event_sessions + (when > 0))[when != 0], minlength=len(sessions)).astype(float)
    untimed_counts = np.bincount(event_sessions[when == 0], minlength=len(sessions)).astype(float)

    # Each event is measured on its own session and the next, once both have traded.
    rows = np.minimum(session_indices.searchsorted([event_sessions, event_sessions + 1]), len(session_indices) - 1)
    is_observed = (session_indices[rows] == [event_sessions, event_sessions + 1]).all(axis=0)
    rows, when = rows[:, is_observed], when[is_observed]
    reaction_mask = np.stack([when <= 0, when >= 0])
    prior, weight = _EARNINGS_PRIOR if is_earnings else _OTHER_PRIOR
    excess = _compute_prefix_sums(((squares[rows] - 1) * reaction_mask).sum(axis=0), _SIZE_DECAY)
    size = np.maximum((excess + prior * weight) / (_compute_prefix_sums(np.ones(len(when)), _SIZE_DECAY) + weight), 0)
    inferred_log_odds = np.clip(1.5 * (activity[rows[0]] - activity[rows[1]]), -_TIMING_LOG_ODDS, _TIMING_LOG_ODDS)
    same_day = expit(
        _compute_prefix_sums(np.where(when == 0, inferred_log_odds, -_TIMING_LOG_ODDS * when), _TIMING_DECAY)
    )
    event_counts = rows[1].searchsorted(np.arange(len(session_indices)), side="right")

    prior_counts = np.r_[0, event_counts[:-1]]
    share = (
        timed_counts[session_indices]
        + same_day[prior_counts] * untimed_counts[session_indices]
        + (1 - same_day[prior_counts]) * untimed_counts[session_indices - 1]
    )
    return EventEffect(
        np.sqrt(1 + size[prior_counts] * share),
        share,
        session_indices,
        timed_counts,
        untimed_counts,
        size[event_counts],
        same_day[event_counts],
    )


def _compute_prefix_sums(values: Floats, decay: float) -> Floats:
    """Return the decayed sums of the first 0, 1, 2, ... `values`."""
    return compute_decayed_sum(np.r_[0.0, values], decay)
