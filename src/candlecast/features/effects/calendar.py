"""Calendar effects on the daily volatility of future sessions: holidays, weekdays and the turn of the month."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.data.calendars import Calendar
from candlecast.data.prices import Bars
from candlecast.data.timestamps import DAY, compute_weekday, is_on_weekmask, to_nanoseconds

_EFFECT_NAMES = ("after_holiday", "before_holiday", "monday", "weekend", "turn_of_month", "year_end", "report_season")
_MAX_CLOSURE_SESSIONS = 5
LOOKAHEAD_DAYS = 800  # calendar days; covers the maximum horizon
_TABLE_BLOCK_DAYS = 365  # A table's bounds are rounded to this, so that symbols share the cached table.


@dataclass(frozen=True, eq=False)
class CalendarEffects:
    """The calendar effects of a symbol's past and future sessions."""

    _session_indices: Ints
    _cumulative_effects: Floats
    """(effect, session): cumulative sums."""

    def compute_covariates(self, cutoffs: Ints, steps: Ints) -> dict[str, Floats]:
        """Return each effect's mean over the sessions up to each step, by name, with shape (cutoff, step)."""
        cutoff_sessions = self._session_indices[cutoffs, None]
        sums = self._cumulative_effects.take(
            cutoff_sessions + steps, axis=1, mode="clip"
        ) - self._cumulative_effects.take(cutoff_sessions, axis=1)
        return {f"calendar.{name}": values for name, values in zip(_EFFECT_NAMES, sums / steps, strict=True)}


def compute_calendar_effects(bars: Bars) -> CalendarEffects:
    """Return the calendar effects of `bars`, which are zero unless the bars are daily.

    Sessions come from the calendar, never from later bars' dates.
    """
    if bars.calendar.size != DAY:
        return CalendarEffects(np.zeros(len(bars), int), np.zeros((len(_EFFECT_NAMES), 1)))
    days = to_nanoseconds(bars.times) // DAY
    first_block, last_block = days[0] // _TABLE_BLOCK_DAYS - 1, (days[-1] + LOOKAHEAD_DAYS) // _TABLE_BLOCK_DAYS + 1
    sessions, totals = _build_effect_table(
        bars.calendar, int(first_block * _TABLE_BLOCK_DAYS), int(last_block * _TABLE_BLOCK_DAYS)
    )
    return CalendarEffects(sessions.searchsorted(days, side="right") - 1, totals)


@lru_cache(64)
def _build_effect_table(calendar: Calendar, start_day: int, stop_day: int) -> tuple[Ints, Floats]:
    """Return the sessions and their cumulative effects. The multipliers scale each effect to about unit spread."""
    days = np.arange(start_day, stop_day)
    is_session = calendar.is_session(days)
    sessions, dates = days[is_session], days[is_session].astype("M8[D]")
    holidays = np.cumsum(is_on_weekmask(days, calendar.weekmask) & ~is_session)[is_session]
    closure_lengths = np.minimum(np.diff(holidays, prepend=holidays[0]), _MAX_CLOSURE_SESSIONS)
    month, day = dates.astype("M8[M]").astype(int) % 12, (dates - dates.astype("M8[M]")).astype(int) + 1
    day_of_quarter = month % 3 * 30 + day
    effects = (
        2 * np.sqrt(closure_lengths),
        2 * (np.r_[closure_lengths[1:], 0] > 0),
        compute_weekday(sessions) == 0,
        compute_weekday(sessions) > 4,
        (day <= 5).astype(int) - ((day >= 20) & (day <= 25)),  # payrolls and surveys are released early in a month
        2 * ((month == 11) & (day >= 20)),
        (day_of_quarter > 20) & (day_of_quarter <= 40),
    )
    return sessions, np.cumsum(np.array(effects, float), axis=1)
