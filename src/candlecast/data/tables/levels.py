"""Reader of the per-symbol table of sides and of stop, take, touch, above and below levels."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from candlecast.data.prices import Finding
from candlecast.data.tables.columns import SIDE, SYMBOL, Column, Layout, parse_side
from candlecast.data.tables.records import Records, read_records, report_invalid_rows, report_unread
from candlecast.data.tables.symbols import match_symbols
from candlecast.errors import CandlecastError, DataError, SettingsError
from candlecast.specs.questions import QuestionSpec, parse_level
from candlecast.specs.source import SourceSpec
from candlecast.text import quote_cell

_KINDS = {
    "stop": Column("stop,stop loss,stop price,sl,stop atr,*stop,*stoploss,stopp", "distance trailing", is_sole=True),
    "take": Column(
        "take,take profit,target,profit target,target price,price target,tp,*take,*target,*tp,*tp1,kursziel",
        "distance date",
        is_sole=True,
    ),
    "touch": Column("touch,*touch", is_sole=True),
    "above": Column("above,*above", is_sole=True),
    "below": Column("below,*below", is_sole=True),
}
LAYOUT = Layout("levels", {"symbol": SYMBOL, "side": SIDE, **_KINDS}, required=[["symbol"], list(_KINDS)])
_ATR = r"(?i) ?[x\u00d7*]? ?(?<![a-z][a-wyz])atrs?\b"
_MIN_PLAUSIBLE_PERCENTAGE = 0.3


@dataclass(frozen=True, eq=False)
class LevelsTable:
    """The rows of a table of levels, which is read before the symbols of the run are known."""

    levels: dict[str, dict[str, Any]]
    """The side and levels of each valid row, by symbol. A level is a price, or text such as "-5%" or "2atr"."""
    errors: dict[str, CandlecastError]
    """The error of each invalid row, by symbol."""
    findings: list[Finding]

    def validate(self, symbols: Iterable[str]) -> list[Finding]:
        """Return the findings of a run on `symbols`.

        Raises:
            CandlecastError: If the row of one of `symbols` is invalid.
        """
        for name, symbol in match_symbols(self.errors, symbols).items():
            if symbol:
                raise self.errors[name]
        return self.findings + report_invalid_rows(self.errors.values())


def read_levels(source: object, spec: SourceSpec | None = None, options: Mapping[str, Any] = {}) -> LevelsTable:
    """Read the `levels` setting from a file path or a DataFrame.

    Args:
        source: The table.
        spec: The options for reading.
        options: The run's options, of which `side`, `stop` and `take` fill a row's empty cells.

    Raises:
        CandlecastError: If a row has levels but no symbol, or no row has valid levels.
    """
    tables, unmatched = read_records(source, LAYOUT, spec)
    defaults = {name: options[name] for name in ("side", "stop", "take") if name in options}
    levels, errors = dict[str, dict[str, Any]](), dict[str, CandlecastError]()
    for records in tables:
        for row, symbol, cells in _parse_rows(records):
            if not symbol or levels.setdefault(symbol, cells) != cells:
                problem = "is a duplicate symbol." if symbol else "is not a symbol."
                records.reject_cell(row, "symbol", f"{problem} Provide exactly one row per symbol.")
            try:
                records.raise_errors([row])
                if cells.keys() & {"stop", "take"}:
                    QuestionSpec.parse(defaults | {"levels": {symbol: cells}})
            except (DataError, SettingsError) as error:
                if not symbol:
                    raise
                errors.setdefault(symbol, error)
    levels = {symbol: cells for symbol, cells in levels.items() if symbol not in errors}
    if not any(cells.keys() & _KINDS for cells in levels.values()):
        message = f"{tables[0].origin} contains no levels. Use the column headers {', '.join(_KINDS)}."
        raise next(iter(errors.values()), DataError(message))
    findings = [finding for records in tables for finding in records.findings]
    return LevelsTable(levels, errors, findings + report_unread(unmatched, "which have no levels"))


def _parse_rows(records: Records) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Yield the index, symbol and non-empty cells of each row that has any cell or error."""
    sides = records.get_texts("side")
    columns = {"side": list(map(parse_side, sides))} | {kind: list(_parse_levels(records, kind)) for kind in _KINDS}
    for row, symbol in enumerate(records.get_symbols()):
        if sides[row] and not columns["side"][row]:
            records.reject_cell(row, "side", "is not a valid side. Use 'long' or 'short'.")
        if (cells := {name: column[row] for name, column in columns.items() if column[row]}) or row in records.errors:
            yield row, symbol, cells


def _parse_levels(records: Records, kind: str) -> Iterator[Any]:
    numbers, texts = records.parse_numbers(kind, _ATR), records.get_texts(kind)
    is_percentage, is_atr = records.get_unit_mask(kind), records.get_unit_mask(kind, _ATR)
    is_small = is_percentage & (np.abs(numbers) < _MIN_PLAUSIBLE_PERCENTAGE)
    if is_small.any() and (is_small | np.isnan(numbers)).all() and not any("%" in text for text in texts):
        example = texts[int(is_small.argmax())]
        message = f"{quote_cell(example)} under {quote_cell(records.get_heading(kind))} was read as {example}%."
        records.add_finding("level_unit", f"{message} If it is a fraction, multiply it by 100.")
    for row, (number, text) in enumerate(zip(numbers, texts, strict=True)):
        unit = "atr" if is_atr[row] and "%" not in text else "%" if is_percentage[row] else ""
        digits = np.format_float_positional(number, 10, trim="-", sign=text.startswith("+"))
        try:
            yield None if np.isnan(number) else parse_level(digits + unit if unit else number)
        except ValueError as error:
            records.reject_cell(row, kind, f"is not a level: {error}.")
            yield None
