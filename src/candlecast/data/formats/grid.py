"""Location of a table in a grid of text cells, below title rows or beside other tables."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import NamedTuple

import pyarrow as pa

from candlecast.data import limits
from candlecast.data.parsing.fractions import is_fraction
from candlecast.data.parsing.numbers import is_number
from candlecast.data.parsing.times import is_time
from candlecast.data.quotes import BAR_FIELDS
from candlecast.data.schema.names import match_heading, match_headings
from candlecast.errors import DataError

Rows = Sequence[Sequence[str]]

_MAX_HEADER_ROWS = 200
"""The data must start within this many non-empty rows."""
_MAX_TIME_COLUMNS = 64
_DATED_ROW_SAMPLE_SIZE = 12


class DataLocation(NamedTuple):
    """The position of a table in a grid of cells."""

    start: int
    """Index of the first data row."""
    score: float = 0
    """Quality of the header match. The delimiter with the highest score is selected."""


@dataclass(frozen=True)
class TableSchema:
    """What the format readers need to know about one kind of table.

    Attributes:
        locate_data: Returns the location of the data in the first rows of a grid, or None if there is none.
        not_found_message: Error text, appended to the origin, for a source in which no data is located.
        is_time_series: Whether every data row is one line with a timestamp and numbers. This enables JSON, the Arrow
            CSV reader and the removal of malformed rows. If False, every row is returned, as text.
    """

    locate_data: Callable[[Rows], DataLocation | None]
    not_found_message: str
    is_time_series: bool = False

    def create_not_found_error(self, origin: str) -> DataError:
        return DataError(origin + self.not_found_message)


def find_first_price_row(rows: Rows) -> int | None:
    """Return the index of the first row below a header with a date and a price, or else of the first dated row."""
    non_empty_indices = list(
        islice((row_index for row_index, row in enumerate(rows) if any(cell.strip() for cell in row)), _MAX_HEADER_ROWS)
    )
    time_columns_by_row: dict[int, list[int]] = {}
    for position, row_index in enumerate(non_empty_indices):
        row = rows[row_index]
        if (columns := [index for index, cell in enumerate(row[:_MAX_TIME_COLUMNS]) if is_time(cell)]) and _has_value(
            row, columns[0]
        ):
            time_columns_by_row[row_index] = columns
            if len(time_columns_by_row) > _DATED_ROW_SAMPLE_SIZE:
                break
        elif (column := _find_date_heading(row)) is not None:
            for next_index in non_empty_indices[position + 1 : position + 8]:
                if _is_data_row(rows[next_index], column):
                    return next_index
    return _find_first_dated_row(rows, time_columns_by_row) if time_columns_by_row else None


def _is_data_row(row: Sequence[str], time_index: int) -> bool:
    """Return whether a row below a header is data. A row with an invalid date counts, so that it is reported."""
    cell = row[time_index].strip() if time_index < len(row) else ""
    return is_time(cell) or is_number(cell) or (bool(cell) and not match_heading(cell) and _has_value(row, time_index))


def _find_first_dated_row(rows: Rows, time_columns_by_row: dict[int, list[int]]) -> int:
    column = Counter(column_index for columns in time_columns_by_row.values() for column_index in columns).most_common(
        1
    )[0][0]
    width = Counter(len(rows[index]) for index in time_columns_by_row).most_common(1)[0][0]
    candidates = [index for index, columns in time_columns_by_row.items() if column in columns]
    first = next((index for index in candidates if len(rows[index]) >= min(width, 3)), candidates[0])
    # Include leading dated rows that have no price.
    while first and column < len(rows[first - 1]) == width and is_time(rows[first - 1][column]):
        first -= 1
    return first


def _find_date_heading(row: Sequence[str]) -> int | None:
    roles = [(role, index) for index, role in enumerate(match_headings(row)) if role]
    dates = [(role.rank, index) for role, index in roles if role.field == "date"]
    return min(dates)[1] if dates and any(role.field in BAR_FIELDS for role, _ in roles) else None


def _has_value(row: Sequence[str], time_index: int) -> bool:
    return any(is_number(cell) or is_fraction(cell) for index, cell in enumerate(row) if index != time_index)


PRICE_SCHEMA = TableSchema(
    lambda rows: None if (start := find_first_price_row(rows)) is None else DataLocation(start),
    ": no row has both a date and a price. The file needs a column of dates, such as 2024-01-31, "
    "and a column of closing prices.",
    is_time_series=True,
)


def normalize_header(rows: Rows, width: int) -> list[list[str]]:
    """Return the non-empty rows, stripped and padded or truncated to `width`."""
    stripped = ([cell.strip() for cell in row[:width]] for row in rows)
    return [row + [""] * (width - len(row)) for row in stripped if any(row)]


def format_cell(cell: object) -> str:
    """Convert a typed cell to text. The float 1.234 becomes 1.2340, so that it cannot be parsed as 1234."""
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    return text + "0" if text[-4:-3] == "." and "e" not in text else text


def to_text_columns(origin: str, rows: Rows, min_columns: int = 1) -> list[pa.Array]:
    """Transpose `rows` to at least `min_columns` Arrow string columns. Empty and missing cells are null."""
    limits.check_shape(origin, len(rows), max(map(len, rows), default=0))
    columns = [pa.array([cell or None for cell in column], pa.string()) for column in zip_longest(*rows)]
    return columns + [pa.nulls(len(rows), pa.string())] * (min_columns - len(columns))
