"""The reader for tables of holdings, levels, events and universes, which only declare their columns."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple, SupportsIndex

import numpy as np
import pyarrow as pa

from candlecast.arrays import Flags, Floats
from candlecast.data.parsing import numbers
from candlecast.data.parsing.lexicon import tokenize
from candlecast.data.parsing.table import DecimalMark
from candlecast.data.parsing.times import find_zone, get_partial_utc, parse_record_times
from candlecast.data.prices import Finding
from candlecast.data.schema.names import infer_locale_mark
from candlecast.data.tables.columns import Layout, find_candidates, is_null, match_columns
from candlecast.data.tables.sections import Section, is_total, read_sections
from candlecast.data.tables.symbols import match_symbols, normalize_ticker
from candlecast.data.timestamps import NO_TIME, Timestamps, to_utc
from candlecast.errors import CandlecastError, DataError
from candlecast.messages import Message, Option
from candlecast.specs.source import SourceSpec
from candlecast.text import format_count, quote_cell, sanitize_text

_NOTABLE_WORDS = {
    "side": {"side", "direction"},
    "time": {"time", "timing", "timezone", "tz"},
    "symbol": {"symbol", "ticker"},
    "currency": {"currency", "ccy"},
    "stop": {"stop"},
}
"""An unused column whose heading has one of these words is reported."""
_UNKNOWN_DATE = r"(?i)tb[acd]|unknown|pending|not .*|\?+"


@dataclass(frozen=True, eq=False)
class Records:
    """The declared columns of one section, with methods that parse them.

    An invalid cell raises nothing at once: `raise_errors` reports it, if the caller needs its row.
    """

    section: Section
    indices: dict[str, int]
    """The index in the section of each matched column, by declared name."""
    spec: SourceSpec
    findings: list[Finding] = field(default_factory=list)
    errors: dict[int, DataError] = field(default_factory=dict)
    """The first error of each invalid row."""

    def __len__(self) -> int:
        return len(self.section.rows)

    def __contains__(self, column: str) -> bool:
        return column in self.indices

    @property
    def origin(self) -> str:
        return self.section.table.origin

    def get_heading(self, column: str) -> str:
        """Return the heading of `column` as written, or an empty string if the table lacks it."""
        return self.section.header[self.indices[column]] if column in self else ""

    def get_texts(self, column: str) -> list[str]:
        """Return the cells of `column`, with an empty string for a null cell or a missing column."""
        if column not in self:
            return [""] * len(self)
        cells = (row[self.indices[column]] for row in self.section.rows)
        return [cell if not is_null(cell) or (column == "symbol" and cell in ("NA", "NAN")) else "" for cell in cells]

    def get_symbols(self, column: str = "symbol") -> list[str]:
        """Return the cells of `column` as tickers, after the user's `symbol_map`."""
        texts = self.get_texts(column)
        aliases = {old.casefold(): new for old, new in (self.spec.symbol_map or {}).items()}
        tickers = {text: normalize_ticker(text) for text in set(texts)}
        return [aliases.get(text.casefold()) or aliases.get(tickers[text].casefold(), tickers[text]) for text in texts]

    def format_location(self, row: int) -> str:
        """Return the source location of `row`, such as `a.csv, line 7`."""
        return f"{self.origin}, {self.section.table.unit} {self.section.line_numbers[row]:,}"

    def add_finding(self, code: str, message: str, matters: bool = True) -> None:
        """Record how the table was read."""
        self.findings.append(create_finding(code, f"{self.origin}: {message}", matters))

    def reject_cell(self, row: SupportsIndex, column: str, problem: str) -> None:
        """Record an error with the cell's location and text, followed by `problem`, which ends with the remedy."""
        row = int(row)
        cell = self.section.rows[row][self.indices[column]]
        self.errors.setdefault(row, DataError(f"{self.format_location(row)}: {quote_cell(cell)} {problem}"))

    def raise_errors(self, rows: Iterable[int]) -> None:
        """Raise the first error among `rows`, if there is one."""
        if invalid_rows := [row for row in rows if row in self.errors]:
            raise self.errors[min(invalid_rows)]

    def parse_numbers(self, column: str, unit_pattern: str | None = None) -> Floats:
        """Parse `column`, less any suffix that matches `unit_pattern`. A null or invalid cell is NaN, and `5%` is 5.

        Raises:
            DataError: If the decimal mark is ambiguous.
        """
        texts = [re.sub(unit_pattern, "", text) if unit_pattern else text for text in self.get_texts(column)]
        values, invalid_rows = numbers.parse_column(pa.array(texts, pa.string()), self.infer_decimal_mark(texts))
        for row in (*invalid_rows, *np.flatnonzero(np.isinf(values))):
            self.reject_cell(row, column, "is not a number. Write every number the same way, as in 1234.5.")
        return np.where(np.isinf(values), np.nan, values)

    def get_unit_mask(self, column: str, unit_pattern: str = "(?i)[%\uff05]|percent|pct") -> Flags:
        """Return a mask of the rows whose cell or heading has a unit, by default a percent sign."""
        heading = self.get_heading(column)
        return np.array([bool(re.search(unit_pattern, f"{heading} {cell}")) for cell in self.get_texts(column)], bool)

    def parse_dates(self, column: str, null_pattern: str = _UNKNOWN_DATE) -> Timestamps:
        """Parse `column` as dates, with `NO_TIME` for an invalid cell and for one that matches `null_pattern`.

        Raises:
            DataError: If the date order is ambiguous.
        """
        texts = self.get_texts(column)
        stamps = parse_record_times(texts, self.spec.date_order, self.format_location)
        for row in np.flatnonzero(stamps.wall == NO_TIME):
            if texts[row] and not re.fullmatch(null_pattern, texts[row]):
                self.reject_cell(row, column, "is not a date with a day, month and year. Write it as YYYY-MM-DD.")
        return stamps

    def apply_zones(self, stamps: Timestamps, columns: Sequence[str]) -> Timestamps:
        """Add UTC times where `stamps` have none and a cell or heading of `columns` names a time zone."""
        utc = get_partial_utc(stamps)
        for texts in [*map(self.get_texts, columns), *([self.get_heading(name)] * len(self) for name in columns)]:
            zones = np.array([find_zone(text) for text in texts], object)
            for zone in set(zones) - {None}:
                rows = (zones == zone) & (utc == NO_TIME) & (stamps.wall != NO_TIME)
                utc[rows] = to_utc(stamps.wall[rows], zone)
        return Timestamps(stamps.wall, partial_utc=utc)

    def infer_decimal_mark(self, texts: Sequence[str]) -> DecimalMark:
        """Infer the mark as for prices. The `decimal` option applies only where the cells leave it open."""
        if not re.search("[.,\uff0c\uff0e]", "".join(texts)):
            return "point"
        source = self.section.table
        is_numeric = [numbers.is_numeric(pa.array(cells)) for cells in zip(*self.section.rows, strict=True)]
        others = list(compress(zip(*self.section.rows, strict=True), is_numeric))
        table = replace(
            source,
            columns=[pa.array(cells, pa.string()) for cells in (texts, *others)],
            decimal=source.decimal if source.unit == "line" else "point",
            line_numbers=self.section.line_numbers,
        )
        locale_mark = infer_locale_mark(self.section.header)
        try:
            mark, example = numbers.infer_decimal_mark(table, [0], range(1, len(others) + 1), locale_mark, False)
        except DataError:
            if not self.spec.decimal:
                raise
            return self.spec.decimal
        if example and not self.spec.decimal and ("." in example) == (mark == "point") and source.unit == "line":
            other_mark = Option("decimal", "comma" if mark == "point" else "point")
            message = t"{sanitize_text(self.origin)}: {quote_cell(example)} was read with a decimal {mark}. "
            message += t"Otherwise give {other_mark}."
            self.findings.append(Finding("", "decimal_mark", Message(message), "," in example, remedies=(other_mark,)))
        return (example and self.spec.decimal) or mark


class RecordFile(NamedTuple):
    """The sections of a file or DataFrame."""

    tables: list[Records]
    """The sections that have the required columns. There is at least one."""
    unmatched: list[Section]


def create_finding(code: str, message: str, matters: bool = True) -> Finding:
    """Return a finding about a table as a whole."""
    return Finding("", code, sanitize_text(message), matters)


def read_records(source: object, layout: Layout, spec: SourceSpec | None = None) -> RecordFile:
    """Read the declared columns from each table in a file or in memory.

    Args:
        source: A path, a DataFrame, a Series, a dict or an Arrow stream.
        layout: The declared columns. Matching ignores case, accents, spaces and bracketed text.
        spec: The options `decimal`, `date_order` and `symbol_map`.

    Raises:
        DataError: If the source is unreadable, or no header has the required columns.
    """
    sections, tables, unmatched = read_sections(source, layout), list[Records](), list[Section]()
    for section in sections:
        cells = [[cell for cell in set(column) if not is_null(cell)] for column in zip(*section.rows, strict=True)]
        indices = section.positions or (match_columns(section.header, layout, cells) if section.header else {})
        if not layout.find_missing(heading_indices := match_columns(section.header, layout)):
            # If a required column has only invalid cells, keep it, so that they are reported.
            names = layout.find_missing(indices)
            indices |= {name: i for name, i in heading_indices.items() if name in names and i not in indices.values()}
        if layout.find_missing(indices):
            unmatched.append(section)
        else:
            tables.append(_create_records(section, indices, layout, spec or SourceSpec()))
    if not tables:
        raise _create_header_error(sections, layout)
    return RecordFile([records for records in tables if len(records)] or tables[:1], unmatched)


def _create_records(section: Section, indices: dict[str, int], layout: Layout, spec: SourceSpec) -> Records:
    keys = [indices[name] for name in ("symbol", "identifier") if name in indices]
    is_record = [any(row[index] for index in indices.values()) and not is_total(row, keys) for row in section.rows]
    rows, line_numbers = list(compress(section.rows, is_record)), list(compress(section.line_numbers, is_record))
    records = Records(replace(section, rows=rows, line_numbers=line_numbers), indices, spec)
    width = max((index + 1 for index, heading in enumerate(section.header) if heading), default=len(section.header))
    for row, cells in enumerate(rows if section.table.decimal == "point" and section.table.unit == "line" else ()):
        if len(cells) > width and re.match(r"\d", cells[width]):
            problem = "has more cells than the header. Put quotes around any cell that holds the separator."
            records.errors[row] = DataError(f"{records.format_location(row)} {problem}")
    used = ", ".join(
        f"{name} from {quote_cell(section.header[index]) if section.header[index] else f'column {index + 1}'}"
        for name, index in sorted(indices.items(), key=lambda item: item[1])
    )
    total_count = sum(is_total(row, keys) for row in section.rows)
    used += f"; left out {format_count(total_count, 'total')}" if total_count else ""
    records.add_finding("table_columns", f"read {used}.", matters=False)
    _report_unused_columns(records, layout)
    return records


def _report_unused_columns(records: Records, layout: Layout) -> None:
    header = records.section.header
    roles = {index: name for name, index, _ in find_candidates(header, layout) if layout.columns[name].is_sole}
    columns = list(zip(*records.section.rows, strict=True))
    used_columns = [columns[index] for index in records.indices.values()] if columns else []
    for index, (heading, cells) in enumerate(zip(header, columns, strict=False)):
        role = next((name for name, words in _NOTABLE_WORDS.items() if words & {*tokenize(heading)}), roles.get(index))
        if role and cells not in used_columns and not all(map(is_null, cells)):
            remedy = f"If it is the {role}, head it {role}, and no other column." if role in layout.columns else ""
            message = f"did not use the column {quote_cell(heading)}. {remedy}".strip()
            matters = role in (*layout.columns, "side") and not (
                role in records and _is_secondary(heading, role, layout)
            )
            records.add_finding("unused_column", message, matters)


def _is_secondary(heading: str, role: str, layout: Layout) -> bool:
    """Detect a symbol or currency that is not the row's own, as in `Fund Ticker` or `Cost Currency`."""
    return role in ("symbol", "currency") and layout.columns[role].excludes(heading)


def _create_header_error(sections: Sequence[Section], layout: Layout) -> DataError:
    headers = [row for section in sections for row in ([section.header] if section.header else section.rows[:20])]
    header = max(headers, key=lambda row: (len(match_columns(row, layout)), sum(map(bool, row))), default=[])
    missing = layout.find_missing(match_columns(header, layout)) or layout.required[-1]
    return DataError(
        f"{sections[0].table.origin} has no column headed {missing[0]}; its headings are "
        f"{', '.join(map(quote_cell, [*filter(None, header)][:8])) or 'missing'}. A table of {layout.name} needs "
        f"{' and '.join(' or '.join(group[:3]) for group in layout.required)}."
    )


def report_unread(sections: Iterable[Section], reason: str, matters: bool = True) -> list[Finding]:
    """Return a finding for each of `sections` that has rows, except titles. An unread sheet always `matters`."""
    return [
        create_finding(
            "unread_table",
            f"{section.table.origin}: left out {format_count(len(section.rows), 'row')} from {section.table.unit} "
            f"{section.line_numbers[0]:,}, {reason}.",
            matters or section.is_unread_sheet,
        )
        for section in sections
        if section.rows and (section.header or section.is_unread_sheet)
    ]


def report_invalid_rows(errors: Iterable[CandlecastError]) -> list[Finding]:
    """Return a finding for each error of a row that the run does not need."""
    return [Finding("", "unread_rows", Message(t"Left out. {error.message}"), matters=False) for error in errors]


def resolve_symbols(names: Sequence[str], available_symbols: Iterable[str]) -> list[str | None]:
    """Return each name's match among `available_symbols`, or None."""
    matches = match_symbols(set(names), available_symbols)
    return [matches[name] for name in names]
