"""Calendar classes for daily, intraday and multi-day bars."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from candlecast.arrays import Flags, Ints
from candlecast.data.calendars.exchanges import Exchange
from candlecast.data.timestamps import (
    DAY,
    HOUR,
    MINUTE,
    MONTH,
    SECOND,
    WEEK,
    compute_weekday,
    format_interval,
    is_on_weekmask,
    to_datetime_index,
    to_nanoseconds,
    to_utc,
    to_wall,
)

EVERY_DAY = "1111111"
WEEKDAYS = "1111100"
_DAYS_PER_YEAR = 365.25
_HOLIDAYS_PER_YEAR = 9
_EARLIEST_CLOSE = 3 * HOUR  # After midnight UTC. Wellington, the first market to close, does so at 03:45.
_DAY_NAMES = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


@dataclass(frozen=True, kw_only=True)
class Calendar(ABC):
    """The schedule of a symbol's bars. The field names of all subclasses are stored as keys in model.json."""

    size: int
    """The bar interval in nanoseconds. A month is one twelfth of a year."""
    weekmask: str = EVERY_DAY
    """Seven characters from Monday, with 1 for each trading day."""
    exchange: Exchange | None = None

    @property
    def name(self) -> str:
        if self.exchange:
            return self.exchange.code
        days = (day for day, flag in zip(_DAY_NAMES, self.weekmask, strict=True) if flag == "1")
        return {EVERY_DAY: "24/7", WEEKDAYS: "weekdays"}.get(self.weekmask) or " ".join(days)

    @property
    def display_name(self) -> str:
        """`name` for display: NYSE rather than XNYS."""
        return self.exchange.display_name if self.exchange and self.name == self.exchange.code else self.name

    @property
    def interval(self) -> pd.Timedelta:
        return pd.Timedelta(self.size)

    @property
    def interval_name(self) -> str:
        return format_interval(self.size)

    @property
    def is_intraday(self) -> bool:
        return self.size < DAY

    @property
    @abstractmethod
    def bars_per_year(self) -> float: ...

    @property
    @abstractmethod
    def end_uncertainty(self) -> int:
        """The maximum time by which `compute_ends` overestimates if the time zone is unknown, in nanoseconds."""

    @abstractmethod
    def compute_next_times(self, time: pd.Timestamp, count: int) -> pd.DatetimeIndex:
        """Return the timestamps of the `count` bars that follow the bar at `time`."""

    @abstractmethod
    def compute_ends(self, times: pd.DatetimeIndex) -> Ints:
        """Return the latest possible close of each bar in `times`, in UTC nanoseconds."""

    @abstractmethod
    def compute_earliest_end(self, time: pd.Timestamp, end_known: bool) -> int:
        """Return the earliest possible close of the bar at `time`, in UTC nanoseconds. See `Bars.end_known`."""

    def compute_closing_dates(self, times: pd.DatetimeIndex) -> pd.DatetimeIndex:
        """Return the last trading day of each multi-day bar. For other intervals, return `times` unchanged."""
        return times

    def to_local_time(self, times: pd.DatetimeIndex) -> Ints:
        """Convert `times` to nanoseconds in the market's local time, if known, so that sessions are DST-invariant."""
        return to_nanoseconds(times.tz_localize(None))

    def is_session(self, days: Ints) -> Flags:
        """Return a mask of the trading days among `days`, which count from 1970-01-01."""
        return self.exchange.is_session(days) if self.exchange else is_on_weekmask(days, self.weekmask)

    def _count_weeks_per_year(self) -> float:
        return _DAYS_PER_YEAR / 7 - (_HOLIDAYS_PER_YEAR / self.weekmask.count("1") if self.exchange else 0)

    def _list_candidate_days(self, first_day: int, week_count: int) -> Ints:
        """Return consecutive days that contain at least `week_count` weeks of sessions, allowing for holidays."""
        return np.arange(first_day, first_day + 9 * week_count + 28)


@dataclass(frozen=True, kw_only=True)
class DailyCalendar(Calendar):
    """The schedule of daily bars, which are labeled by date."""

    day_start: int = 0
    """The offset of the start of the day from midnight UTC, in nanoseconds. Used only if `exchange` is None."""

    @property
    def bars_per_year(self) -> float:
        return self._count_weeks_per_year() * self.weekmask.count("1")

    @property
    def end_uncertainty(self) -> int:
        return DAY

    def compute_next_times(self, time: pd.Timestamp, count: int) -> pd.DatetimeIndex:
        days = self._list_candidate_days(pd.Timestamp(time).value // DAY + 1, count // self.weekmask.count("1") + 1)
        return to_datetime_index(days[self.is_session(days)][:count] * DAY)

    def compute_ends(self, times: pd.DatetimeIndex) -> Ints:
        # Every exchange has closed by midnight UTC.
        starts = to_nanoseconds(times)
        return self.exchange.get_closes(starts // DAY) if self.exchange else starts + DAY + self.day_start

    def compute_earliest_end(self, time: pd.Timestamp, end_known: bool) -> int:
        if self.weekmask == EVERY_DAY:
            return time.value + DAY + self.day_start
        if self.exchange and end_known:
            return self.exchange.get_actual_close(time.value // DAY)
        return time.value + _EARLIEST_CLOSE


@dataclass(frozen=True, kw_only=True)
class IntradayCalendar(Calendar):
    """The schedule of intraday bars, which are labeled by start time."""

    slots: tuple[tuple[int, ...], ...] | None = None
    """The bar start times of day for each weekday. None if the market is always open."""
    zone: str | None = None
    """The time zone of naive timestamps, if known."""
    clock: str | None = None
    """The time zone of `slots`, if it differs from that of the timestamps."""

    @property
    def bars_per_year(self) -> float:
        return self._count_weeks_per_year() * (WEEK / self.size if self.slots is None else sum(map(len, self.slots)))

    @property
    def end_uncertainty(self) -> int:
        return 26 * HOUR  # Zones run from UTC-12 to UTC+14.

    def compute_next_times(self, time: pd.Timestamp, count: int) -> pd.DatetimeIndex:
        time = pd.Timestamp(time).as_unit("ns")
        if self.slots is None:
            return pd.date_range(time + self.interval, periods=count, freq=self.interval, unit="ns")
        if self.clock is None:
            return self._list_next_slots(self.slots, time.tz_localize(None).value, count).tz_localize(time.tz)
        wall = self._list_next_slots(self.slots, int(self.to_local_time(pd.DatetimeIndex([time]))[0]), count)
        times = to_datetime_index(to_utc(to_nanoseconds(wall), self.clock)).tz_localize("UTC")
        return times.tz_convert(time.tz) if time.tz else times.tz_convert(self.zone).tz_localize(None)

    def compute_ends(self, times: pd.DatetimeIndex) -> Ints:
        starts = self._to_utc(times)
        ends = starts + self.size
        if self.exchange and self.clock and self._is_last_bar_truncated(self.exchange, int(starts[-1] // DAY)):
            closes = self.exchange.get_closes(to_wall(starts, self.clock) // DAY)
            return np.where(starts < closes, np.minimum(ends, closes), ends)
        return ends

    def compute_earliest_end(self, time: pd.Timestamp, end_known: bool) -> int:
        times = pd.DatetimeIndex([time])
        start, end = self._to_utc(times), int(self.compute_ends(times)[0])
        if not end_known:
            return end - self.end_uncertainty
        if self.exchange and self.clock:
            close = self.exchange.get_actual_close(int(to_wall(start, self.clock)[0] // DAY))
            return close if start[0] < close < end else end
        return end

    def to_local_time(self, times: pd.DatetimeIndex) -> Ints:
        return to_wall(self._to_utc(times), self.clock) if self.clock else super().to_local_time(times)

    def locate_weekly_slots(self, times: pd.DatetimeIndex) -> tuple[Ints, Ints]:
        """Locate `times` in the weekly schedule.

        Returns:
            The start of each slot, in nanoseconds from Monday 00:00, and the slot index of each of `times`. On an
            early-close day, a bar maps to the slot at the same distance from the regular close.
        """
        weekly_slots = np.array([day * DAY + slot for day, slots in enumerate(self.slots or ()) for slot in slots])
        days, time_of_day = np.divmod(self.to_local_time(times), DAY)
        day_starts = compute_weekday(days) * DAY
        slot_indices = weekly_slots.searchsorted(day_starts + time_of_day, side="right") - 1
        early_closes = self.exchange.get_early_closes(days.min(), days.max()) if self.exchange and self.clock else {}
        closes = day_starts + pd.Series(days).map(early_closes).fillna(DAY).to_numpy(np.int64)
        return weekly_slots, slot_indices + weekly_slots.searchsorted(day_starts + DAY) - weekly_slots.searchsorted(
            closes
        )

    def _is_last_bar_truncated(self, exchange: Exchange, day: int) -> bool:
        last_slot = max((starts[-1] for starts in self.slots or () if starts), default=0)
        return last_slot < exchange.get_hours(day)[1] < last_slot + self.size

    def _to_utc(self, times: pd.DatetimeIndex) -> Ints:
        if times.tz is not None:
            return to_nanoseconds(times)
        return to_utc(to_nanoseconds(times), self.zone) if self.zone else to_nanoseconds(times) + 12 * HOUR

    def _list_next_slots(self, slots: tuple[tuple[int, ...], ...], wall: int, count: int) -> pd.DatetimeIndex:
        days = self._list_candidate_days(wall // DAY, count // sum(map(len, slots)) + 1)
        if self.exchange:
            days = days[~np.isin(days, self.exchange.get_holidays(days[0], days[-1]))]
        early_closes = self.exchange.get_early_closes(days[0], days[-1]) if self.exchange and self.clock else {}
        times: list[int] = []
        for day, day_of_week in zip(days.tolist(), compute_weekday(days), strict=True):
            if len(times) < count:
                starts = (day * DAY + slot for slot in slots[day_of_week] if slot < early_closes.get(day, DAY))
                times.extend(start for start in starts if start > wall)
        return to_datetime_index(np.array(times[:count], np.int64))


@dataclass(frozen=True, kw_only=True)
class PeriodCalendar(Calendar):
    """The schedule of bars that span several days, weeks or months, labeled by their first or last day."""

    anchor: int = 0
    """The nominal weekday of a weekly bar, or day of the month of a monthly bar (31 for the last)."""
    named_by: Literal["first", "last"] | None = None
    """Which day of the period is the label, or None if the dates are ambiguous."""
    on_sessions: bool = False
    """Whether a label that falls on a non-trading day rolls to a session."""

    @property
    def name(self) -> str:
        return "months" if self.size % MONTH == 0 else "weeks" if self.size % WEEK == 0 else "days"

    @property
    def bars_per_year(self) -> float:
        return _DAYS_PER_YEAR * DAY / self.size

    @property
    def end_uncertainty(self) -> int:
        return self.size + 2 * DAY

    def compute_next_times(self, time: pd.Timestamp, count: int) -> pd.DatetimeIndex:
        days = self._shift_periods(
            self.align_to_anchor(np.array([pd.Timestamp(time).value // DAY])), np.arange(1, count + 1)
        )
        if self.on_sessions and count:
            days = self._roll_to_session(days, -1 if self.named_by == "last" else 1)
        return to_datetime_index(days * DAY)

    def compute_ends(self, times: pd.DatetimeIndex) -> Ints:
        return (self._compute_last_days(to_nanoseconds(times) // DAY) + 1) * DAY

    def compute_earliest_end(self, time: pd.Timestamp, end_known: bool) -> int:
        day = int(self.compute_closing_dates(pd.DatetimeIndex([time]))[0].value // DAY)
        if self.exchange and self.named_by:
            return self.exchange.get_actual_close(day)
        # The market may be closed for the weekend, and for a holiday on the preceding weekday.
        return (
            int(np.busday_offset(np.datetime64(day, "D"), -1, roll="backward").astype(np.int64)) * DAY + _EARLIEST_CLOSE
        )

    def compute_closing_dates(self, times: pd.DatetimeIndex) -> pd.DatetimeIndex:
        if self.named_by != "first" or not len(times):
            return times
        return to_datetime_index(self.find_last_sessions(to_nanoseconds(times) // DAY) * DAY)

    def find_last_sessions(self, days: Ints) -> Ints:
        """Return the last trading day of each bar labeled by `days`."""
        last_days = self._compute_last_days(days)
        if self.size % WEEK == 0 and self.weekmask[5] == "0":  # A Sunday session then opens the next week.
            last_days = last_days - (compute_weekday(last_days) == 6)
        return self._roll_to_session(last_days, -1)

    def align_to_anchor(self, days: Ints) -> Ints:
        """Return the nominal labels of `days`. Holidays move a last-day label earlier and a first-day label later."""
        if self.size % MONTH == 0:
            return self._shift_periods(days, 0)
        if self.size % WEEK:
            return days
        if self.named_by == "last":
            return days + (self.anchor - compute_weekday(days)) % 7
        return days - (compute_weekday(days) - self.anchor) % 7

    def _compute_last_days(self, days: Ints) -> Ints:
        days = self.align_to_anchor(days)
        return days if self.named_by == "last" else self._shift_periods(days, 1) - 1

    def _shift_periods(self, days: Ints, period_count: Ints | int) -> Ints:
        if self.size % MONTH:
            return days + period_count * (self.size // DAY)
        months = _to_months(days) + period_count * (self.size // MONTH)
        return np.minimum(_to_month_starts(months) + self.anchor - 1, _to_month_starts(months + 1) - 1)

    def _roll_to_session(self, days: Ints, direction: int) -> Ints:
        """Roll each of `days` in `direction` (1 or -1) to the nearest session within its bar."""
        candidates = days[:, None] + direction * np.arange(min(self.size // DAY, 14))
        offsets: Ints = self.is_session(candidates.ravel()).reshape(candidates.shape).argmax(axis=1)
        return days + direction * offsets


def _to_months(days: Ints) -> Ints:
    return days.astype("M8[D]").astype("M8[M]").astype(np.int64)


def _to_month_starts(months: Ints) -> Ints:
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64)


def format_time_labels(times: pd.DatetimeIndex, calendar: Calendar) -> pd.Index:
    """Format `times` as ISO 8601 strings.

    Daily and longer bars give `2024-07-05`. Intraday bars give `2024-07-05T09:30:00-04:00`, with the offset if known.
    """
    wall = to_nanoseconds(times.tz_localize(None))
    timestamps = pa.array(wall.view("M8[ns]"), from_pandas=True)
    if not calendar.is_intraday:
        return _to_string_index(pc.cast(pc.cast(timestamps, pa.date32()), pa.string()))
    if not (wall[times.notna()] % SECOND).any():
        timestamps = pc.cast(timestamps, pa.timestamp("s"))
    labels = pc.binary_replace_slice(pc.cast(timestamps, pa.string()), 10, 11, "T")
    if times.tz is not None:
        codes, offsets = pd.factorize((wall - to_nanoseconds(times)) // MINUTE)
        offset_labels = [
            f"{'-' if offset < 0 else '+'}{abs(offset) // 60:02}:{abs(offset) % 60:02}"
            for offset in np.asarray(offsets)
        ]
        labels = pc.binary_join_element_wise(labels, pa.array(offset_labels, pa.string()).take(codes), "")
    return _to_string_index(labels)


def _to_string_index(labels: pa.Array) -> pd.Index:
    index: pd.Index = pd.Index(labels, dtype="str")
    return index
