"""The untyped table that all format readers return."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

DecimalMark = Literal["point", "comma"]


@dataclass(frozen=True, eq=False)
class Table:
    """Header rows and data columns, before the role of any column is known."""

    origin: str
    """The source name used in messages."""
    label: str
    """The default symbol, used if the table contains none."""
    header: Sequence[Sequence[str]]
    """The rows above the data, including titles. In a price table, each has one cell per column."""
    columns: Sequence[pa.Array]
    """Strings, or numbers and timestamps if the format is typed."""
    first_line: int = 1
    unit: str = "row"
    decimal: DecimalMark | None = None
    """The format's default decimal mark, for ambiguous numbers such as 1.234."""
    notes: tuple[str, ...] = ()
    """Messages about rows that the reader dropped."""
    code_page: str | None = None
    """The encoding, if it was inferred."""
    line_numbers: Sequence[int] = ()
    """The line of each row, if the rows are not consecutive from `first_line`."""

    def format_location(self, row: int) -> str:
        """Return the source location of data row `row`, such as `a.csv, line 7`."""
        return f"{self.origin}, {self.unit} {self.line_numbers[row] if self.line_numbers else self.first_line + row:,}"


def is_text(column: pa.Array) -> bool:
    """Return whether `column` has a string type."""
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def sample_cells(column: pa.Array, count: int = 60) -> list[str]:
    """Return up to `count` evenly spaced non-empty cells, as stripped text."""
    step = len(column) // count + 1 if len(column) > count else 1
    # A strided slice would concatenate the chunks.
    values = [column[index].as_py() for index in range(0, len(column), step)]
    cells = [text for cell in values if cell is not None and (text := str(cell).strip())]
    if len(cells) < 3 and len(column) > count:
        return sample_cells(column.drop_null()[:count], count)
    return cells
