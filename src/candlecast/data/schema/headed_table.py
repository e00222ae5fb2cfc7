"""Detection of a table's headings and timestamps, which precedes price parsing."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candlecast.data.parsing import numbers
from candlecast.data.parsing.fractions import convert_fractions
from candlecast.data.parsing.lexicon import tokenize
from candlecast.data.parsing.table import DecimalMark, Table
from candlecast.data.parsing.times import has_clocks, has_digit_clocks, has_times, parse_times
from candlecast.data.quotes import PRICE_FIELDS
from candlecast.data.schema.names import are_tickers, extract_headings, infer_column_roles, infer_locale_mark
from candlecast.data.timestamps import NO_TIME, Timestamps
from candlecast.errors import DataError
from candlecast.messages import Option
from candlecast.specs.source import SourceSpec
from candlecast.text import quote_cell

_CLOCK_RANK = 1
_DATE_PARTS = {"year": "", "month": "-", "day": "-", "hour": " ", "minute": ":"}
"""The separator that precedes each part in the joined date."""


class HeadedTable:
    """A `Table` with its column headings, column roles and parsed timestamps.

    Raises:
        DataError: If no column contains dates, or `spec.fields` has more names than the table has columns.
    """

    def __init__(self, table: Table, spec: SourceSpec) -> None:
        self.spec = spec
        self.names, self.symbols = extract_headings(table.header, len(table.columns))
        if spec.fields:
            self.names, self.symbols = _expand_field_names(table, spec.fields), None
        self.table, self.names = (table, self.names) if self.symbols else _join_date_parts(table, self.names)
        self.roles = infer_column_roles(self.names)
        self.table, self.fraction_message = convert_fractions(self.table, self._find_price_candidates(), spec.decimal)
        self.columns = self.table.columns
        self.has_ticker_headings = not self.symbols and self._resolve_ticker_headings()
        self.time_index = self._find_time_column()
        self.clock_index = self._find_clock_column()
        self.stamps = self.read_timestamps(self.time_index, self.clock_index)

    def find_columns(self, field: str, indices: Iterable[int] | None = None) -> list[int]:
        """Return the indices of the columns whose heading matches `field`, ordered by rank."""
        indices = range(len(self.names)) if indices is None else indices
        matches = [(role.rank, index) for index in indices if (role := self.roles[index]) and role.field == field]
        return [index for _, index in sorted(matches)]

    @cached_property
    def numeric_indices(self) -> list[int]:
        """Indices of the numeric columns, excluding times, symbol codes and row numbers."""
        excluded = {self.time_index, self.clock_index}
        if self.find_columns("close") or self.find_columns("adj_close"):
            excluded |= {*self.find_columns("date"), *self.find_columns("symbol")}
        candidates = (index for index in range(len(self.columns)) if index not in excluded)
        return [
            index for index in candidates if numbers.is_numeric(self.columns[index]) and not self._is_row_number(index)
        ]

    def get_decimal_mark(self, price_indices: Sequence[int]) -> DecimalMark:
        return self.infer_decimal_mark(price_indices)[0]

    def infer_decimal_mark(self, price_indices: Sequence[int]) -> tuple[DecimalMark, str | None]:
        """Return the decimal mark, and an example of an ambiguous cell if conventions decided it."""
        if self.spec.decimal:
            return self.spec.decimal, None
        other_indices = sorted(set(self.numeric_indices) - set(price_indices))
        table, has_date = self.table, self.stamps.wall != NO_TIME
        if has_date.any() and not has_date.all():  # Exclude undated rows, such as totals.
            table = replace(table, columns=[pc.if_else(has_date, column, None) for column in table.columns])
        return numbers.infer_decimal_mark(table, price_indices, other_indices, infer_locale_mark(self.names))

    def read_timestamps(self, index: int, clock_index: int | None) -> Timestamps:
        """Parse a date column and an optional time column. Times are UTC if a heading says so."""
        stamps = parse_times(self.table, index, clock_index, self.spec.date_order)
        heading = self.names[index] + " " + ("" if clock_index is None else self.names[clock_index])
        in_utc = {"utc", "gmt"} & set(tokenize(heading)) and not re.search(r"[-+] ?\d", heading)
        return Timestamps(stamps.wall, stamps.wall) if stamps.utc is None and in_utc else stamps

    def format_column_list(self) -> str:
        names = [quote_cell(name) for name in self.names if name]
        return f" (the columns are {', '.join(names[:12])}{', ...' if len(names) > 12 else ''})" if names else ""

    def _find_price_candidates(self) -> list[int]:
        named = [index for field in (*PRICE_FIELDS, "adj_close") for index in self.find_columns(field)]
        unknown = [index for index, role in enumerate(self.roles) if index and not role]
        if self.find_columns("close"):
            return named + [index for index in unknown if {"ask", "offer"} & set(tokenize(self.names[index]))]
        return named + unknown

    def _resolve_ticker_headings(self) -> bool:
        value_indices = [index for index, column in enumerate(self.columns) if index and numbers.is_numeric(column)]
        tickers = are_tickers([self.names[index] for index in value_indices]) or self._are_letters_tickers(
            value_indices
        )
        if not tickers or self.find_columns("symbol", {*range(len(self.names))} - {*value_indices}):
            return False
        for index in value_indices:
            self.roles[index] = self.roles[index] if has_times(self.columns[index]) else None
        return True

    def _are_letters_tickers(self, indices: list[int]) -> bool:
        """Return whether columns O, H, L and C violate the bar inequalities, and are therefore four tickers."""
        letters = {self.names[index]: self.columns[index][:200] for index in indices}
        if not letters.keys() >= set("OHLC"):
            return False
        open_, high, low, close = (numbers.parse_with_fallback(letters[letter], "point") for letter in "OHLC")
        outside = (np.maximum(open_, close) > high) | (np.minimum(open_, close) < low)
        return bool(outside.mean() > 0.5)

    def _is_row_number(self, index: int) -> bool:
        if index > self.time_index or not re.fullmatch(
            r"(?i)|index|unnamed.*|#|no\.?|s\.? ?no\.?|id", self.names[index]
        ):
            return False
        return all(str(cell).strip().isdigit() for cell in self.columns[index][:5].drop_null().to_pylist())

    def _find_time_column(self) -> int:
        named = self.find_columns("date")
        if date_indices := [index for index in named if has_times(self.columns[index])]:
            return self._select_high_cardinality(date_indices)
        unnamed = [
            index for index, role in enumerate(self.roles[:32]) if not role or role.field == "name" or index == 0
        ]
        date_indices = [index for index in unnamed if has_times(self.columns[index])]
        # Prefer text dates: a large volume resembles a Unix time, and a price resembles a serial date.
        text_indices = [index for index in date_indices if not numbers.is_numeric(self.columns[index])]
        if text_indices:
            return self._select_high_cardinality(text_indices)
        if numeric_candidates := [index for index in named if numbers.is_numeric(self.columns[index])] + date_indices:
            return numeric_candidates[0]
        raise DataError(
            f"{self.table.origin}: no column holds dates{self.format_column_list()}. "
            "Add a Date column in the format YYYY-MM-DD."
        )

    def _select_high_cardinality(self, date_indices: list[int]) -> int:
        """Prefer the bar timestamps to a column with fewer distinct values, such as the day or a contract's expiry."""
        unique_counts = [len(pc.unique(self.columns[index][:50])) for index in date_indices]
        return next(
            index for index, count in zip(date_indices, unique_counts, strict=True) if count > max(unique_counts) / 1.5
        )

    def _find_clock_column(self) -> int | None:
        """Return the index of a separate time-of-day column, or None."""
        for index in (*self.find_columns("date"), self.time_index + 1):
            # A split ratio such as 1:20 is not a time.
            if index != self.time_index and index < len(self.columns) and index not in self.find_columns("split"):
                role = self.roles[index]
                if has_clocks(
                    self.columns[index], bool(role and role.field == "date" and int(role.rank) == _CLOCK_RANK)
                ):
                    return index
        index, days = self.time_index + 1, self.columns[self.time_index][:50]
        unnamed = index < len(self.columns) and not self.names[index]
        return (
            index
            if unnamed and len(pc.unique(days)) <= len(days) / 2 and has_digit_clocks(self.columns[index])
            else None
        )


def _expand_field_names(table: Table, fields: Sequence[str]) -> list[str]:
    width = len(table.columns)
    if len(fields) > width:
        raise DataError(t"{table.origin} has {width} columns, but {Option('fields')} names {len(fields)}.")
    return ["" if name == "skip" else name for name in fields] + [""] * (width - len(fields))


def _join_date_parts(table: Table, names: list[str]) -> tuple[Table, list[str]]:
    """Join columns such as Year, Month and Day, if the table has no other date column."""
    lower_names = [name.lower() for name in names]
    parts = list(takewhile(lower_names.__contains__, _DATE_PARTS))
    if len(parts) < 2 or "date" in lower_names or any(has_times(column) for column in table.columns[:4]):
        return table, names
    cells = [pc.utf8_lpad(pc.cast(table.columns[lower_names.index(part)], pa.string()), 2, "0") for part in parts]
    pieces = [piece for part, texts in zip(parts, cells, strict=True) for piece in (_DATE_PARTS[part], texts)]
    dates = pc.binary_join_element_wise(*pieces, ":00" if parts[-1] == "hour" else "", "")
    other_indices = [index for index, name in enumerate(lower_names) if name not in parts]
    return replace(table, columns=[dates, *(table.columns[index] for index in other_indices)]), [
        "date",
        *(names[index] for index in other_indices),
    ]
