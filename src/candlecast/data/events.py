"""Alignment of scheduled events with a symbol's trading sessions."""

from collections import defaultdict

import numpy as np

from candlecast.arrays import Ints
from candlecast.data.calendars.exchanges import Exchange
from candlecast.data.prices import Bars, Events
from candlecast.data.timestamps import DAY, HOUR, NO_TIME, Timestamps, to_nanoseconds, to_wall

EARNINGS, DIVIDEND = "earnings", "dividend"
BEFORE, UNKNOWN, AFTER = -1, 0, 1
_DEFAULT_HOURS = (9 * HOUR + HOUR // 2, 16 * HOUR)
_MAX_CLOSURE_DAYS = 16


def find_reaction_days(bars: Bars) -> dict[str, Ints]:
    """Return, by event kind, the first session on which each event can affect the price.

    Events before the first bar are excluded. The result is empty unless the bars are daily.
    """
    if bars.calendar.size != DAY or not len(bars):
        return {}
    first_day = bars.times[0].value // DAY
    earliest_days = {kind: events.days + (events.when == AFTER) for kind, events in bars.events.items()}
    return {kind: np.unique(find_next_sessions(bars, days[days >= first_day])) for kind, days in earliest_days.items()}


def find_event_steps(bars: Bars, horizon: int) -> dict[int, list[str]]:
    """Map each 1-based step up to `horizon` to the event kinds that can first affect the price at that step."""
    steps: dict[int, list[str]] = defaultdict(list)
    if reactions := find_reaction_days(bars):
        future_days = to_nanoseconds(bars.calendar.compute_next_times(bars.times[-1], horizon)) // DAY
        for kind, days in reactions.items():
            for step in np.flatnonzero(np.isin(future_days, days)).tolist():
                steps[step + 1].append(kind)
    return dict(sorted(steps.items()))


def find_next_sessions(bars: Bars, days: Ints) -> Ints:
    """Return the first session on or after each of `days`, from the daily `bars` or, beyond them, their calendar."""
    bar_days = to_nanoseconds(bars.times) // DAY
    is_future = days > bar_days[-1]
    sessions: Ints = bar_days[bar_days.searchsorted(np.minimum(days, bar_days[-1]))]
    if is_future.any():
        candidates = days[is_future, None] + np.arange(_MAX_CLOSURE_DAYS)
        sessions[is_future] = days[is_future] + bars.calendar.is_session(candidates.ravel()).reshape(
            candidates.shape
        ).argmax(axis=1)
    return sessions


def classify_event_times(
    stamps: Timestamps, exchange: Exchange | None, intraday_timing: int = BEFORE
) -> tuple[Ints, Ints]:
    """Convert event timestamps to days and timings relative to the session.

    Args:
        stamps: Event timestamps. Midnight means that the time of day is unspecified.
        exchange: Provides the time zone and trading hours. If None, the hours are 09:30 to 16:00.
        intraday_timing: The timing assigned to a timestamp within the session.

    Returns:
        Days since 1970-01-01, and `BEFORE`, `UNKNOWN` or `AFTER` for each.
    """
    wall, has_time = stamps.wall, stamps.wall % DAY > 0
    utc = stamps.partial_utc if stamps.utc is None else stamps.utc
    if exchange and utc is not None:
        wall = np.where(has_time & (utc != NO_TIME), to_wall(utc, exchange.zone), wall)
    days, time_of_day = np.divmod(wall, DAY)
    when = np.full(len(days), UNKNOWN)
    for row in np.flatnonzero(has_time):
        day = int(days[row])
        open_time, close_time = exchange.get_hours(day) if exchange else _DEFAULT_HOURS
        if exchange and open_time < time_of_day[row] < close_time:  # The lookup is slow, so it is conditional.
            close_time = exchange.get_early_closes(day, day).get(day, close_time)
        when[row] = (
            AFTER if time_of_day[row] >= close_time else BEFORE if time_of_day[row] <= open_time else intraday_timing
        )
    return days, when


def build_events(days: Ints, when: Ints) -> Events:
    """Build sorted `Events` with one entry per day. Among duplicates, an entry with a known `when` takes priority."""
    order = np.lexsort((when == UNKNOWN, days))
    unique_rows = order[np.unique(days[order], return_index=True)[1]]
    return Events(days[unique_rows], when[unique_rows])
