"""How to read a source. Every option is optional: by default the reader works from evidence in the data."""

import datetime
import re
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, ClassVar, Literal, Self
from zoneinfo import available_timezones

from pydantic import field_validator, model_validator
lazy from pandas import DataFrame

from candlecast.errors import SettingsError
from candlecast.messages import Option
from candlecast.specs.base import Converted, Flag, Spec, Unvalidated, as_list, declare_option

FIELDS = ("symbol", "date", "time", "open", "high", "low", "close", "adj_close", "volume", "skip")

_UNITS = {
    alias: unit
    for unit, aliases in {
        "s": "s sec",
        "m": "m min",
        "h": "h hr hour",
        "d": "d day",
        "w": "w wk week",
        "mo": "mo month",
    }.items()
    for alias in aliases.split()
}


type _Day = Converted[str | datetime.date, datetime.date | None]
type _OptionalNames = Converted[str | Sequence[str], tuple[str, ...] | None]
type TableSource = str | PathLike[str] | DataFrame


def _parse_jump_override(text: str) -> tuple[datetime.date | None, float | str]:
    day, _, kind = text.lower().replace(" ", "").rpartition("=")
    date = datetime.date.fromisoformat(day) if day else None
    if kind in ("real", "split"):
        return date, kind
    new_shares, old_shares = map(float, re.split(":|-for-", kind))
    if not (date and 0 < new_shares < 1e9 and 0 < old_shares < 1e9 and new_shares != old_shares):
        raise ValueError(text)
    return date, new_shares / old_shares


def _parse_date(value: str | datetime.date | None) -> datetime.date | None:
    if isinstance(value, datetime.datetime):
        return value.date()
    if value is None or isinstance(value, datetime.date):
        return value
    try:
        return datetime.date.fromisoformat(str(value).strip().replace("/", "-"))
    except ValueError:
        raise ValueError("it should be a date such as 2024-01-31") from None


def _normalize_choice(value: str | None) -> Any:
    return {".": "point", ",": "comma"}.get(value, value.lower()) if isinstance(value, str) else value


def _parse_fields(value: str | Sequence[str] | None) -> Any:
    if not isinstance(value, str | list | tuple):
        return value
    names = [str(name).strip().lower() or "skip" for name in (value.split(",") if isinstance(value, str) else value)]
    used_names = [name for name in names if name != "skip"]
    if set(names) - set(FIELDS) or len(used_names) > len(set(used_names)):
        raise ValueError(f"it should list the columns in order, using each of {', '.join(FIELDS)} at most once")
    if not {"date", "time"} & set(names) or not {"close", "adj_close"} & set(names):
        raise ValueError("it should include date (or time) and close")
    return names


def _parse_symbol_map(value: str | Mapping[str, str] | None) -> Any:
    if not isinstance(value, str):
        return value
    pairs = [[name.strip() for name in pair.split("=", 1)] for pair in value.split(",") if pair.strip()]
    if not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise ValueError("it should list pairs, as in US0378331005=AAPL,BRKB=BRK-B")
    return dict(pairs)


class SpanSpec(Spec):
    """The bar size and the dates to read."""

    help_heading = "Reading"

    interval: str | None = declare_option(
        Flag("SIZE", "Bar size, such as 5m, 1h, 1d, 1w or 1mo. Shorter bars are merged up to it."), default=None
    )
    start: _Day = declare_option(
        Flag("DATE", "The first day to read, as YYYY-MM-DD."), default=None, converter=_parse_date
    )
    end: _Day = declare_option(Flag("DATE", "The last day to read."), default=None, converter=_parse_date)

    @field_validator("interval")
    @classmethod
    def _normalize_interval(cls, value: str | None) -> str | None:
        if value is None:
            return None
        # Exchanges write a month as 1M and a minute as 1m.
        match = re.fullmatch(r"([1-9]\d{0,2})? ?([a-z]+)", "1mo" if value == "1M" else value.strip().lower())
        if not match or match[2] not in _UNITS:
            raise ValueError("it should be a bar size such as 5m, 1h, 1d, 1w or 1mo")
        return f"{match[1] or 1}{_UNITS[match[2]]}"

    @model_validator(mode="after")
    def _validate_date_range(self) -> Self:
        if self.start and self.end and self.start > self.end:
            raise SettingsError(t"{Option('start', self.start)} is after the end, {Option('end', self.end)}.")
        return self


class SourceSpec(SpanSpec):
    """All the options for reading prices."""

    keeps_earlier_series: ClassVar[bool] = False
    """Whether the bars before a gap of over a year are read too. The bar after the gap is then a break."""

    calendar: str | None = declare_option(
        Flag("NAME", "An exchange such as XNYS, 24/7 or weekdays; by default inferred from the dates."), default=None
    )
    timezone: str | None = declare_option(
        Flag("ZONE", "The zone of times that state none, such as America/New_York."), default=None
    )
    date_order: Converted[str, Literal["dmy", "mdy", "ymd"] | None] = declare_option(
        Flag("ORDER", "dmy, mdy or ymd, for ambiguous dates."), default=None, converter=_normalize_choice
    )
    decimal: Converted[str, Literal["point", "comma"] | None] = declare_option(
        Flag("MARK", "point or comma, for ambiguous numbers."), default=None, converter=_normalize_choice
    )
    fields: _OptionalNames = declare_option(
        Flag("A,B,...", "What each column holds, as in date,skip,close, if there is no header."),
        default=None,
        converter=_parse_fields,
    )
    jumps: _OptionalNames = declare_option(
        Flag("[DATE=]KIND", "Classify jumps that may be splits: real, split, or 2020-08-31=4:1."),
        default=None,
        converter=as_list,
        max_length=64,
    )
    symbol_map: Converted[str | Mapping[str, str], dict[str, str] | None] = declare_option(
        Flag("OLD=NEW,...", "Rename symbols or ISINs in tables of holdings, levels, events and universes."),
        default=None,
        converter=_parse_symbol_map,
    )
    events: Unvalidated[TableSource | None] = declare_option(
        Flag("FILE", "Past and future dates: symbol, date, and optionally when and kind."), default=None
    )
    earnings: _Day = declare_option(
        Flag("DATE", "The next report of a single symbol."), default=None, converter=_parse_date
    )

    @property
    def without_events(self) -> bool:
        """Whether `events` is `none`, which stops providers from fetching any."""
        return isinstance(self.events, str) and self.events.lower() == "none"

    @property
    def jump_overrides(self) -> dict[datetime.date | None, float | str]:
        """`jumps` by day, or under None for every ambiguous jump: `real`, `split`, or new shares per old share."""
        return dict(map(_parse_jump_override, self.jumps or ()))

    @field_validator("jumps")
    @classmethod
    def _validate_jumps(cls, value: tuple[str, ...] | None) -> tuple[str, ...] | None:
        try:
            dict(map(_parse_jump_override, value or ()))
        except ValueError:
            raise ValueError(
                "it should be real or split, or name a day, as in 2020-08-31=real or 2020-08-31=4:1"
            ) from None
        return value

    @field_validator("earnings")
    @classmethod
    def _validate_year(cls, value: datetime.date | None) -> datetime.date | None:
        if value and not 1900 <= value.year < 2200:
            raise ValueError("check its year")
        return value

    @field_validator("timezone")
    @classmethod
    def _normalize_timezone(cls, value: str | None) -> str | None:
        if value is None:
            return None
        for zone in available_timezones():
            if zone.lower() == value.lower():
                return zone
        raise ValueError("it should be a zone such as UTC or America/New_York")


class PanelSourceSpec(SourceSpec):
    """Reads prices for a ranking, where a symbol's earlier bars must not depend on a later gap."""

    keeps_earlier_series = True
