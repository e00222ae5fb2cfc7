"""Validated price containers, which every source produces and every model consumes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from candlecast.arrays import Flags, Floats, Ints
from candlecast.data.calendars import Calendar
from candlecast.data.calendars.kinds import format_time_labels
from candlecast.messages import Option


def find_idle_bars(values: Mapping[str, Floats]) -> Flags:
    """Return a mask of the bars that repeat the previous close and have neither range nor volume."""
    close = values["close"]
    is_unchanged: Flags = np.r_[False, close[1:] == close[:-1]][: len(close)]
    if "high" in values and "low" in values:
        is_unchanged &= ~(values["high"] > values["low"])
    return is_unchanged & ~(values["volume"] > 0) if "volume" in values else is_unchanged


@dataclass(frozen=True)
class Finding:
    """A diagnostic about a symbol's data, and the action taken."""

    symbol: str
    code: str
    message: str
    matters: bool = True
    """Whether it affects the forecast. If so, `forecast` prints it, in addition to `check`."""
    cause: str | None = None
    """For a skipped symbol, the error that a single-symbol run would have raised."""
    remedies: tuple[Option, ...] = ()
    model: str | None = None
    """The name of the affected model, if any."""


@dataclass(frozen=True, eq=False)
class Events:
    """Past and future scheduled events of one kind for one symbol. Each date is assumed known in advance."""

    days: Ints
    """Days since 1970-01-01, ascending."""
    when: Ints
    """-1 before the session, 1 after it, 0 if unknown."""


@dataclass(frozen=True, eq=False, repr=False)
class Bars:
    """One symbol's bars in ascending time order. Each array has one value per bar, and none depends on a later bar."""

    symbol: str
    calendar: Calendar
    times: pd.DatetimeIndex
    """Naive midnight for daily and longer bars. Intraday times are zone-aware if the source specifies a zone."""
    ends: Ints
    """The time at which each close became available, in UTC nanoseconds; an upper bound if it is uncertain."""
    open: Floats
    high: Floats
    low: Floats
    close: Floats
    """Unadjusted; always finite and positive. The other columns use NaN for missing values."""
    volume: Floats
    factor: Floats
    """Price times `factor` is adjusted for splits and dividends. Equals 1 at the first bar."""
    breaks: Flags
    """True where the return into the bar is unknown. Scoring and trading never span such a bar."""
    range_leaks: Flags
    """True where high and low cover the period after the close, which excludes them from the inputs."""
    adj_close: Floats | None = None
    extras: Mapping[str, Floats] = field(default_factory=dict)
    """Additional numeric columns of the source, by lower-case name."""
    end_known: bool = True
    """False if the zone or exchange is unknown; a bar may then end up to `calendar.end_uncertainty` before `ends`."""
    events: Mapping[str, Events] = field(default_factory=dict)
    """Events by kind, such as `earnings`. Slicing the bars retains all events."""
    dividends: Floats | None = None
    """The component of `factor` due to ordinary cash dividends, if any."""
    currency: str | None = None
    """The unit of the prices as the source states it, such as `USD` or `GBp`. See `currencies.resolve_currency`."""

    def __len__(self) -> int:
        return len(self.close)

    def __repr__(self) -> str:
        return f"Bars({self.symbol!r}, {len(self)} bars)"

    def __getitem__(self, rows: slice | Ints) -> Bars:
        """Select `rows`. A slice returns a view."""
        columns = ("times", "ends", "open", "high", "low", "close", "volume", "factor", "breaks", "range_leaks")
        return replace(
            self,
            **{name: getattr(self, name)[rows] for name in columns},
            adj_close=None if self.adj_close is None else self.adj_close[rows],
            dividends=None if self.dividends is None else self.dividends[rows],
            extras={name: values[rows] for name, values in self.extras.items()},
        )

    @property
    def basis(self) -> str:
        """A label for the price series from which returns are computed."""
        if self.adj_close is not None and not np.isnan(self.adj_close).all():
            return "adjusted close"
        return "close" if (self.factor == 1).all() else "close less jumps"

    @cached_property
    def idle_mask(self) -> Flags:
        """A mask of the bars without a trade."""
        return find_idle_bars({"close": self.close, "high": self.high, "low": self.low, "volume": self.volume})

    def truncate_at(self, timestamp: int) -> Bars:
        """Return the bars that end at or before `timestamp`, in UTC nanoseconds."""
        return self.take_first(int(self.ends.searchsorted(timestamp, side="right")))

    def take_first(self, count: int) -> Bars:
        """Return the first `count` bars, with a reference to the full series so that cached features are shared."""
        if count >= len(self):
            return self
        prefix = self[:count]
        prefix.cache["whole"] = self.cache.get("whole", self)
        return prefix

    @cached_property
    def cache(self) -> dict[object, Any]:
        """The cache of values derived from these bars; not pickled. See `features.caching`."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "cache"}


class Prices(Mapping[str, Bars]):
    """A mapping from symbol to `Bars`, with the findings of the data checks."""

    def __init__(self, bars: Iterable[Bars], findings: Iterable[Finding] = ()) -> None:
        self._bars = {series.symbol: series for series in bars}
        self.findings = tuple(findings)

    def __getitem__(self, symbol: str) -> Bars:
        return self._bars[symbol]

    def __iter__(self) -> Iterator[str]:
        return iter(self._bars)

    def __len__(self) -> int:
        return len(self._bars)

    def __repr__(self) -> str:
        return f"Prices({list(self.values())})"

    def truncate_at(self, timestamp: int) -> Prices:
        """Truncate every symbol at `timestamp`, in UTC nanoseconds. A symbol that starts later has no bars."""
        return Prices(bars.truncate_at(timestamp) for bars in self.values())

    def iter_frames(self) -> Iterator[pd.DataFrame]:
        """Yield the rows of `to_frame`, one frame per symbol, with times as ISO 8601 strings."""
        has_adjusted_close = any(bars.adj_close is not None for bars in self.values())
        has_splits = any("split" in bars.extras for bars in self.values())
        has_currency = any(bars.currency for bars in self.values())
        for symbol, bars in self.items():
            columns = {name: getattr(bars, name) for name in ("open", "high", "low", "close", "volume")}
            if has_adjusted_close:
                columns["adj_close"] = np.full(len(bars), np.nan) if bars.adj_close is None else bars.adj_close
            if has_splits:
                columns["split"] = bars.extras.get("split", np.full(len(bars), np.nan))
            if has_currency:
                columns["currency"] = _repeat_text(bars.currency or "", len(bars))
            times = format_time_labels(bars.times, bars.calendar)
            yield pd.DataFrame({"symbol": _repeat_text(symbol, len(bars)), "time": times} | columns)

    def to_frame(self) -> pd.DataFrame:
        """Return all bars as one DataFrame, in ascending time order within each symbol.

        Returns:
            Columns `symbol, time, open, high, low, close, volume`, then `adj_close`, `split` and `currency` if present.
            `time` joins with a forecast's `cutoff`. If symbols differ in time zone, each value retains its own.
        """
        frames = (frame.assign(time=bars.times) for frame, bars in zip(self.iter_frames(), self.values(), strict=True))
        table = pd.concat(frames, ignore_index=True)
        return table.astype(dict.fromkeys(table.columns.intersection(["symbol", "currency"]), "str"))


def _repeat_text(text: str, count: int) -> pd.Categorical[str]:
    return pd.Categorical.from_codes(np.zeros(count, np.int8), pd.Index([text]))
