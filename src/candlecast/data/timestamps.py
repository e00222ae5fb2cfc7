"""Timestamps and bar intervals as int64 nanoseconds: time zone conversion, parsing and interval inference."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from candlecast.arrays import Flags, Ints

# All in nanoseconds.
SECOND = 10**9
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
MONTH = DAY * 487 // 16  # 365.25 / 12 days

_UNITS = {"mo": MONTH, "w": WEEK, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 10**6, "ns": 1}
_INFERENCE_WINDOW = 2000


def format_interval(size: int) -> str:
    """Format a bar interval of `size` nanoseconds in its largest exact unit, such as `15m` or `1d`."""
    return next(f"{size // unit}{name}" for name, unit in _UNITS.items() if size % unit == 0)


def parse_interval(name: str) -> int:
    """Convert an interval name, such as `15m`, to nanoseconds."""
    count, unit = re.split(r"(?<=\d)(?=\D)", name)
    return int(count) * _UNITS[unit]


def compute_weekday(days: Ints) -> Ints:
    """Return the day of the week (Monday is 0) of `days`, which count from 1970-01-01, a Thursday."""
    return (days + 3) % 7


def is_on_weekmask(days: Ints, weekmask: str) -> Flags:
    """Return a mask of the `days` that `weekmask` enables. `weekmask` has a 1 per trading day, from Monday."""
    return np.array([flag == "1" for flag in weekmask])[compute_weekday(days)]


def infer_interval(times: Ints) -> int:
    """Infer the interval of the latest bars, in nanoseconds, from sorted `times` that may have gaps."""
    steps = np.diff(times[-_INFERENCE_WINDOW:])
    steps = steps[steps > 0]
    if not len(steps):
        return DAY
    intraday_steps = steps[steps < 20 * HOUR]
    if len(intraday_steps) > 0.25 * len(steps):
        return _infer_intraday_interval(intraday_steps)
    day_steps = np.round(steps / DAY)
    if np.mean(day_steps <= 1) >= 0.15:
        return DAY
    typical_days = float(np.quantile(day_steps, 0.4, method="lower"))
    if typical_days >= 26:
        return round(typical_days * DAY / MONTH) * MONTH
    if typical_days >= 6:
        return round(typical_days / 7) * WEEK
    return int(typical_days) * DAY if len(day_steps) > 4 and np.mean(day_steps == typical_days) > 0.8 else DAY


def _infer_intraday_interval(steps: Ints) -> int:
    # Round the steps, because timer-driven snapshots have a few seconds of jitter.
    median_step = np.median(steps)
    resolution = MINUTE if median_step >= 55 * SECOND else SECOND if median_step >= SECOND else 1
    sizes, counts = np.unique(np.maximum((steps + resolution // 2) // resolution, 1), return_counts=True)
    return int(sizes[counts >= counts.max() / 2][0]) * resolution


NO_TIME = np.iinfo(np.int64).min
"""NaT, as an integer."""


@dataclass(frozen=True, eq=False)
class Timestamps:
    """A sequence of timestamps, in nanoseconds since 1970."""

    wall: Ints
    """Local time, as written in the source."""
    utc: Ints | None = None
    """None if the source specifies no time zone."""
    zone: str | None = None
    """The time zone name, if the source provides one in addition to offsets."""
    partial_utc: Ints | None = None
    """Replaces `utc` if only some rows specify a zone, as in a file with both daily and intraday symbols."""

    @classmethod
    def from_index(cls, index: pd.DatetimeIndex) -> Self:
        """Create timestamps from a naive or zone-aware `index`."""
        if index.tz is None:
            return cls(to_nanoseconds(index))
        return cls(to_nanoseconds(index.tz_localize(None)), to_nanoseconds(index), getattr(index.tz, "key", None))

    @property
    def sort_key(self) -> Ints:
        """The sort key: `utc` if available, otherwise `wall`."""
        return self.wall if self.utc is None else self.utc

    def __getitem__(self, rows: Ints | Flags | slice) -> Self:
        wall = self.wall[rows]
        if self.partial_utc is not None:
            partial_utc = self.partial_utc[rows]
            return (
                type(self)(wall, partial_utc=partial_utc)
                if (partial_utc == NO_TIME).any()
                else type(self)(wall, partial_utc)
            )
        utc = None if self.utc is None else wall if self.utc is self.wall else self.utc[rows]
        return replace(self, wall=wall, utc=utc)


def to_nanoseconds(index: pd.DatetimeIndex) -> Ints:
    """Return nanoseconds since 1970: in UTC if `index` is zone-aware, otherwise in local time."""
    return (index if index.unit == "ns" else index.as_unit("ns")).to_numpy("M8[ns]").view(np.int64)


def to_datetime_index(times: Ints) -> pd.DatetimeIndex:
    """View nanosecond `times` as a naive DatetimeIndex, without copying."""
    return pd.DatetimeIndex(times.view("M8[ns]"), copy=False)


def to_wall(utc: Ints, zone: str) -> Ints:
    """Convert UTC nanoseconds to local time in `zone`."""
    return to_nanoseconds(to_datetime_index(utc).tz_localize("UTC").tz_convert(zone).tz_localize(None))


def to_utc(wall: Ints, zone: str) -> Ints:
    """Convert local nanoseconds in `zone` to UTC. An ambiguous time resolves to its later occurrence."""
    is_dst = np.zeros(len(wall), bool)
    return to_nanoseconds(
        to_datetime_index(wall).tz_localize(zone, ambiguous=is_dst, nonexistent=pd.Timedelta(hours=1))
    )
