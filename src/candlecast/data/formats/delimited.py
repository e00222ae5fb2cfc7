"""Delimited text reader, with repair of text that a spreadsheet has opened and saved again."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
from pyarrow import csv as arrow_csv

from candlecast.data import limits
from candlecast.data.formats.grid import DataLocation, TableSchema, normalize_header, to_text_columns
from candlecast.data.parsing.numbers import are_simple_floats, is_number
from candlecast.data.parsing.table import DecimalMark, Table, sample_cells
from candlecast.data.parsing.times import is_time
from candlecast.data.schema.names import is_ticker, match_heading, split_heading
from candlecast.errors import DataError
from candlecast.text import format_count, quote_cell

_REPAIR_SAMPLE_BYTES = 2**14
_QUOTED_LINE = re.compile(rb'^"((?:[^"\r\n]|"")++)"[,;\t]*+(?=\r?$)', re.MULTILINE)
_PADDED_LINE = re.compile(rb"^(?=[^;,\r\n]*+,)([^;\r\n]++);++(?=\r?$)", re.MULTILINE)
# It starts with the quote, because a leading literal makes the search several times as fast.
_WRAPPED_HEADING = re.compile(rb'("(?<![^,;\t\r\n]")[^",;\t\r\n]{1,40})(\r?\n)([^",;\t\r\n]{1,40}")(?=[,;\t\r\n])')


_DELIMITERS = "\t;|, "  # A comma may be a decimal mark, so tab, semicolon and pipe take precedence.
_DEFAULT_DECIMAL_MARKS: dict[str, DecimalMark] = {",": "point", ";": "comma"}
_SAMPLE_BYTES = 2**20
_MIN_FAST_PATH_BYTES = 2**23
_SAMPLE_LINE_COUNTS = (40, 400)
_NULL_VALUES = ["", "null", "NULL", "NaN", "nan", "N/A", "#N/A", "None", "."]


class _Sample(NamedTuple):
    """The first lines of a file, split by one delimiter."""

    lines: list[str]
    delimiter: str
    rows: list[list[str]]
    location: DataLocation


def read_delimited(data: bytes, origin: str, label: str, schema: TableSchema) -> Table:
    """Parse UTF-8 `data` with the delimiter under which `schema` locates its data."""
    data = _repair_spreadsheet_text(data)
    lines, delimiter, rows, (start, _) = _detect_table(data, origin, schema)
    table = Table(origin, label, [], [], start + 1, "line", _DEFAULT_DECIMAL_MARKS.get(delimiter))
    if not schema.is_time_series:
        limits.check_count(origin, limits.count_occurrences(data, "\n") - 1, limits.MAX_RECORDS, "rows")
        rows = _split_lines(list(io.StringIO(data.decode(), newline="")), delimiter, origin, multiline=True)
        return replace(table, header=rows[:start], columns=to_text_columns(origin, rows[start:]))
    width = Counter(len(row) for row in rows[start:] if any(row)).most_common(1)[0][0]
    line_count = limits.count_occurrences(data, "\n" if "\n" in lines[0] else "\r") - start
    limits.check_shape(origin, line_count, width)
    body = memoryview(data)[len("".join(lines[:start]).encode()) :]
    columns = None
    if delimiter != " ":
        columns = _read_typed_columns(body, delimiter, rows[start:], width, line_count)
        columns = columns or _read_text_columns(body, delimiter, width, line_count)
    table = _read_ragged_rows(table, body, delimiter, width) if columns is None else replace(table, columns=columns)
    return _drop_truncated_row(_attach_header(table, [row for row in rows[:start] if any(row)], delimiter), data)


def _detect_table(data: bytes, origin: str, schema: TableSchema) -> _Sample:
    """Detect the delimiter and the first data row."""
    # A short sample is enough for most price files.
    for line_count in _SAMPLE_LINE_COUNTS if schema.is_time_series else _SAMPLE_LINE_COUNTS[-1:]:
        head = io.TextIOWrapper(io.BytesIO(data[:_SAMPLE_BYTES]), "utf-8", errors="ignore", newline="")
        lines, is_last, candidates = list(islice(head, line_count)), line_count == _SAMPLE_LINE_COUNTS[-1], []
        for delimiter in _list_delimiters(lines, schema):
            rows = _split_lines(lines, delimiter, origin, multiline=not schema.is_time_series)
            limits.check_shape(origin, 0, max(map(len, rows), default=0))
            if (location := schema.locate_data(rows)) and (is_last or location.start < line_count / 4):
                candidates.append(_Sample(lines, delimiter, rows, location))
        if candidates:
            best = max(candidates, key=lambda candidate: candidate.location.score)
            if is_last or best.location.start or all(any(map(is_time, row[:32])) for row in best.rows if any(row)):
                return best
    if len(data) > _SAMPLE_BYTES and len(lines) == 1:
        raise DataError(f"{origin}: line 1 is over 1 MB long, so this is not a table.")
    if len([line for line in lines if line.strip()]) == 1 and any(
        map(match_heading, re.split("[,;\t|]", lines[0])[:32])
    ):
        raise DataError(f"{origin} has headings but no rows. Download it again, with dates that the source covers.")
    if not data.strip():
        raise DataError(f"{origin} is empty. Download or save it again.")
    raise schema.create_not_found_error(origin)


def _list_delimiters(lines: list[str], schema: TableSchema) -> list[str]:
    """Return the candidate delimiters in order of preference."""
    non_empty = [line for line in lines if line.strip()]
    counts = {delimiter: sum(delimiter in line for line in non_empty) for delimiter in _DELIMITERS}
    if schema.is_time_series:
        return [delimiter for delimiter, count in counts.items() if count and count >= min(len(non_empty) / 3, 20)]
    # Other tables may have one column, or fewer data rows than title rows.
    return [delimiter for delimiter, count in counts.items() if count and delimiter != " "] or [",", " "]


def _split_lines(lines: list[str], delimiter: str, origin: str, multiline: bool = False) -> list[list[str]]:
    """Return one row for each line. Without `multiline`, an unmatched quote cannot consume the following lines."""
    if delimiter == " " and not multiline:
        # Do not split a date from its time, or "Adj" from "Close".
        return [re.split(r"(?i)(?<!adj)\s++(?!\d\d?:\d\d|[ap]m\b)", line.replace('"', "").strip()) for line in lines]
    try:
        if multiline:
            rows: list[list[str]] = []
            for row in (reader := csv.reader(lines, delimiter=delimiter, skipinitialspace=True)):
                rows += [row, *[[]] * (reader.line_num - len(rows) - 1)]  # Padding preserves the line numbers.
            return rows
        return [
            next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
            if '"' in text
            else text.split(delimiter)
            for text in (line.rstrip("\r\n") for line in lines)
        ]
    except csv.Error as error:
        raise DataError(f"{origin} is damaged: {error}. Save it again as CSV.") from error


def _read_typed_columns(
    body: memoryview, delimiter: str, sample_rows: list[list[str]], width: int, line_count: int
) -> list[pa.Array] | None:
    """Fast path for large well-formed files: multithreaded, with numbers parsed directly to float64."""
    complete_rows = [row for row in sample_rows if len(row) == width]
    if len(body) < _MIN_FAST_PATH_BYTES:
        return None
    types = [pa.float64() if are_simple_floats(cells) else pa.string() for cells in zip(*complete_rows, strict=True)]
    columns = _read_with_arrow(body, delimiter, types, None)
    return columns if columns and len(columns[0]) >= line_count else None


def _read_with_arrow(
    body: memoryview,
    delimiter: str,
    types: list[pa.DataType],
    on_invalid_row: Callable[[arrow_csv.InvalidRow], str] | None,
) -> list[pa.Array] | None:
    names = [str(index) for index in range(len(types))]
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(body),
            # Arrow reports the number of an invalid row only in single-threaded mode.
            arrow_csv.ReadOptions(column_names=names, use_threads=on_invalid_row is None, block_size=2**20),
            arrow_csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False, invalid_row_handler=on_invalid_row),
            arrow_csv.ConvertOptions(
                column_types=dict(zip(names, types, strict=True)), null_values=_NULL_VALUES, strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid:
        return None
    return list(table.columns)


def _read_text_columns(body: memoryview, delimiter: str, width: int, line_count: int) -> list[pa.Array] | None:
    """Parse rows of equal length with Arrow, skipping footer lines. Return None for any other text."""
    skipped_lines: list[int] = []

    def handle_invalid_row(row: arrow_csv.InvalidRow) -> str:
        skipped_lines.append(row.number)
        has_date = any(is_time(cell.strip('"')) for cell in row.text.split(delimiter)[:32])
        return "error" if has_date or len(skipped_lines) > 100 or "\n" in row.text else "skip"

    columns = _read_with_arrow(body, delimiter, [pa.string()] * width, handle_invalid_row)
    # A skipped row would shift the line numbers in messages, and an unmatched quote would merge lines.
    if columns is None or (
        skipped_lines and skipped_lines[0] <= len(columns[0]) and len(body) <= limits.MAX_PYTHON_PARSE_BYTES
    ):
        return None
    return columns if len(columns[0]) + len(skipped_lines) >= line_count else None


def _read_ragged_rows(table: Table, body: memoryview, delimiter: str, width: int) -> Table:
    limits.check_bytes(table.origin, len(body), limits.MAX_PYTHON_PARSE_BYTES, "text whose rows differ in length")
    rows = _split_lines(list(io.StringIO(str(body, "utf-8"), newline="")), delimiter, table.origin)
    invalid_indices = [
        index
        for index, row in enumerate(rows)
        if (len(row) < width or any(row[width:])) and any(map(is_time, row[:32]))
    ]
    # If most rows are complete, a shorter or longer row may have cells in the wrong columns.
    misaligned = (
        [index for index in invalid_indices if sum(map(is_number, rows[index])) > 0]
        if len(invalid_indices) < 0.1 * len(rows) + 1
        else []
    )
    for index in misaligned:
        rows[index] = []
    if misaligned:
        location = table.format_location(misaligned[0])
        note = f"{location} has too few or too many cells. Left out {format_count(len(misaligned), 'such row')}."
        table = replace(table, notes=(note,))
    return replace(table, columns=to_text_columns(table.origin, rows, width))


def _attach_header(table: Table, rows: list[list[str]], delimiter: str) -> Table:
    if rows and len(rows[-1]) == 1 and len(rows[-1][0].split()) == len(table.columns) > 2:
        rows = [*rows[:-1], rows[-1][0].split()]  # The header may use tabs while the data uses commas.
    names = max(rows[-3:][::-1], key=len, default=[])
    overflow_cells = [
        cell for column in table.columns[len(names) :] for cell in sample_cells(column, 12) if is_number(cell)
    ]
    if overflow_cells and len(table.columns) == len(names) + 1 > 2 and _has_row_names(table, names):
        rows = [["", *row] if len(row) > 1 else row for row in rows]
    elif overflow_cells and len(names) > 1 and any(map(match_heading, rows[-1])):
        remedy = (
            "Its numbers may hold commas: save it with quotes around them, or with semicolons between cells."
            if delimiter == ","
            else "Give every column a heading."
        )
        raise DataError(
            f"{table.origin}: the rows have more cells than the header's {len(names)}, such as "
            f"{quote_cell(overflow_cells[0])}. {remedy}"
        )
    return replace(table, header=normalize_header(rows, len(table.columns)))


def _has_row_names(table: Table, names: list[str]) -> bool:
    """Detect R's unnamed row-name column: row numbers, or dates if no heading names a date."""
    first_cells = sample_cells(table.columns[0], 5)
    has_date_heading = any((role := match_heading(name)) and role.field == "date" for name in names)
    if has_date_heading:
        return all(cell.isdigit() and len(cell) < 8 for cell in first_cells)
    return all(map(is_time, first_cells)) and bool(
        match_heading(names[0]) or split_heading(names[0]) or is_ticker(names[0])
    )


def _drop_truncated_row(table: Table, data: bytes) -> Table:
    """Drop a last row that ends inside a quoted cell, as an interrupted download does."""
    if data.endswith((b"\n", b"\r")) or data[-_SAMPLE_BYTES:].splitlines()[-1].count(b'"') % 2 == 0:
        return table
    note = f"{table.origin} stops in the middle of its last row, which was left out."
    return replace(table, columns=[column[:-1] for column in table.columns], notes=(*table.notes, note))


def _repair_spreadsheet_text(data: bytes) -> bytes:
    """Undo the line quoting or padding of a spreadsheet that expected another delimiter, and unwrap headings."""
    head = b"\n".join(line[:500] for line in data[:_REPAIR_SAMPLE_BYTES].splitlines())
    if len(data) <= limits.MAX_PYTHON_PARSE_BYTES:
        if len(_QUOTED_LINE.findall(head)) > head.count(b"\n") * 0.8:
            return _QUOTED_LINE.sub(lambda match: match[1].replace(b'""', b'"'), data)
        if b";" in head and len(_PADDED_LINE.findall(head)) > head.count(b"\n") * 0.8:
            return _PADDED_LINE.sub(rb"\1", data)
    if line_breaks := b"".join(match[2] for match in _WRAPPED_HEADING.finditer(data[:_REPAIR_SAMPLE_BYTES])):
        # Move the line breaks to the start, to preserve line numbers.
        return line_breaks + _WRAPPED_HEADING.sub(rb"\1 \3", data[:_REPAIR_SAMPLE_BYTES]) + data[_REPAIR_SAMPLE_BYTES:]
    return data
