"""The parsed rows of one symbol, before sorting and validation."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from candlecast.arrays import Flags, Floats, Ints
from candlecast.data.prices import Bars, Events, Finding
from candlecast.data.timestamps import Timestamps
from candlecast.messages import Option

PRICE_FIELDS = ("open", "high", "low", "close")
BAR_FIELDS = (*PRICE_FIELDS, "volume", "adj_close")
SPLIT = "split"
"""Column of reported split ratios: new shares per old share, or 1 if the source reports no split."""
FACTOR, BREAKS, DIVIDENDS = "#factor", "#breaks", "#dividends"
"""Columns added by price adjustment, for the `Bars` fields of the same names."""


@dataclass(frozen=True, eq=False)
class Quotes:
    """The rows of one symbol in source order. Indexing selects rows."""

    symbol: str
    origin: str
    """The file or provider name used in messages."""
    stamps: Timestamps
    values: Mapping[str, Floats]
    """`close`, any other bar fields, and the additional numeric columns of the source."""
    label: str | None = None
    """The file name without extensions, if `symbol` was read from the file's content."""
    findings: tuple[Finding, ...] = ()
    size: int | None = None
    """Bar duration in nanoseconds, if the source reports it."""
    events: Mapping[str, Events] = field(default_factory=dict)
    currency: str | None = None

    @classmethod
    def from_bars(cls, bars: Bars) -> Self:
        """Convert validated `bars` back to quotes, so that they can be cleaned again."""
        bar_columns = {name: column for name in BAR_FIELDS if (column := getattr(bars, name)) is not None}
        values = {**bars.extras, **bar_columns}
        return cls(
            bars.symbol,
            "The prices",
            Timestamps.from_index(bars.times),
            values,
            size=bars.calendar.size,
            events=bars.events,
            currency=bars.currency,
        )

    def __len__(self) -> int:
        return len(self.stamps.wall)

    def __getitem__(self, rows: Ints | Flags | slice) -> Self:
        return replace(
            self, stamps=self.stamps[rows], values={name: column[rows] for name, column in self.values.items()}
        )

    def add_finding(self, code: str, message: str, *remedies: Option, matters: bool = True) -> Self:
        """Return a copy with one more `Finding`."""
        return replace(self, findings=(*self.findings, Finding(self.symbol, code, message, matters, remedies=remedies)))
