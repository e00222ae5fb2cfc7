"""The arguments of `risk`."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from candlecast.specs.base import Converted, Flag, NameList, Unvalidated, as_list, declare_option
from candlecast.specs.options import ModelOptions, RunOptions, SourceArgument
from candlecast.specs.run import PoolingSpec
from candlecast.specs.source import TableSource

type Period = tuple[date, date]
type _PeriodArgument = str | tuple[str | date, str | date]
type _ShockArgument = str | Sequence[str] | Mapping[str, str | float]

_DATE_PATTERN = r"\d{4}-\d\d-\d\d"


def _parse_currency(value: str | None) -> Any:
    if not isinstance(value, str) or not re.fullmatch("[A-Z]{3}", code := value.strip().upper()):
        raise ValueError("it should be a three-letter currency code, such as EUR")
    return code


def _split_entries(value: Any) -> list[Any]:
    """Split a text, or each text of a sequence, at its commas."""
    items = value if isinstance(value, list | tuple) else [value]
    return [entry for item in items for entry in (as_list(item) if isinstance(item, str) else [item])]


def _parse_shocks(value: _ShockArgument | None) -> dict[str, float]:
    entries = [f"{name}={size}" for name, size in value.items()] if isinstance(value, Mapping) else value
    shocks = {}
    for entry in _split_entries(entries):
        match = re.fullmatch(r"(.+?) *= *([-+]?\d*\.?\d+) *(%?)", str(entry).replace("\N{MINUS SIGN}", "-"))
        if not match or (not match[3] and abs(float(match[2])) >= 1) or match[1] in shocks:
            raise ValueError("it should give each symbol once, with its move, as in AAA=-20%")
        shocks[match[1]] = float(match[2]) / (100 if match[3] else 1)
        if not -1 < shocks[match[1]] <= 100:
            raise ValueError("a move should be above -100% and at most 10000%")
    return shocks


def _parse_periods(value: _PeriodArgument | Sequence[_PeriodArgument] | None) -> list[Period]:
    entries = _split_entries(value)
    if len(entries) == 2 and not any(len(re.findall(_DATE_PATTERN, _join_dates(entry))) > 1 for entry in entries):
        entries = [tuple(entries)]  # one (start, end) pair
    periods = []
    for entry in entries:
        days = [date.fromisoformat(text) for text in re.findall(_DATE_PATTERN, _join_dates(entry))]
        if len(days) != 2 or days[0] >= days[1]:
            raise ValueError("it should be a start date and a later end date, as in 2020-02-19:2020-03-23")
        periods.append((days[0], days[1]))
    return periods


def _join_dates(entry: object) -> str:
    return ":".join(map(str, entry)) if isinstance(entry, list | tuple) else str(entry)


class RiskOptions(PoolingSpec, ModelOptions, RunOptions):
    """The arguments of `risk`."""

    help_heading = "Portfolio"

    holdings: Unvalidated[TableSource | Mapping[str, float] | None] = declare_option(
        Flag("FILE", "A broker's export, or columns symbol and one of weight, value and quantity."), default=None
    )
    exclude: NameList = declare_option(
        Flag("A,B", "Holdings to leave out of the figures.", is_repeatable=True), default=(), converter=_split_entries
    )
    currency: Converted[str, str | None] = declare_option(
        Flag("CODE", "The base currency, such as EUR."), default=None, converter=_parse_currency
    )
    fx: Unvalidated[SourceArgument | None] = declare_option(
        Flag("SOURCE", "Exchange rates: ecb, yahoo, eodhd, the ECB's file, or files of pairs.", is_repeatable=True),
        default=None,
    )
    shock: Converted[_ShockArgument, dict[str, float]] = declare_option(
        Flag("SYMBOL=MOVE", "A scenario, such as AAA=-20%. Other holdings move by their dependence.", True),
        default={},
        converter=_parse_shocks,
    )
    replay: Converted[_PeriodArgument | Sequence[_PeriodArgument], tuple[Period, ...]] = declare_option(
        Flag("START:END", "Replay these dates, such as 2020-02-19:2020-03-23.", is_repeatable=True),
        default=(),
        converter=_parse_periods,
    )
