"""Excel and OpenDocument workbook reader."""

import io
import re
import zipfile
from collections.abc import Set
from itertools import islice

from python_calamine import CalamineError, CalamineWorkbook

from candlecast.data import limits
from candlecast.data.formats.cell_formats import iter_cell_units, parse_column_letters
from candlecast.data.formats.grid import Rows, TableSchema, format_cell, normalize_header, to_text_columns
from candlecast.data.parsing.table import Table
from candlecast.data.parsing.times import is_time
from candlecast.errors import DataError

_CELL_REFERENCE = re.compile(rb'<(?:\w+:)?c [^>]*?r="([A-Z]{1,3})([0-9]{1,7})"')
_MAX_SHEET_CELLS = 20_000_000


def _read_sheets(data: bytes, origin: str, with_units: bool) -> dict[str, list[list[str]]]:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except CalamineError as error:
        raise DataError(f"{origin} is a damaged or protected workbook ({error}). Save it again, or as CSV.") from error
    for name, row, column, unit in iter_cell_units(data) if with_units else ():
        cells = sheets[name][row] if row < len(sheets.get(name, ())) else []
        if column < len(cells) and isinstance(number := cells[column], int | float):
            cells[column] = f"{format_cell(round(number * 100, 10))}%" if unit == "%" else unit + format_cell(number)
    return {name: [[format_cell(cell) for cell in row] for row in cells] for name, cells in sheets.items()}


def read_workbook(data: bytes, origin: str, label: str, schema: TableSchema) -> list[Table]:
    """Return one table for each sheet in which `schema` locates data."""
    _check_workbook(data, origin)
    sheets = _read_sheets(data, origin, with_units=not schema.is_time_series)
    data_sheets = {
        name: (rows, location.start) for name, rows in sheets.items() if (location := schema.locate_data(rows))
    }
    if schema.is_time_series:
        summaries = {
            name for name, (rows, start) in data_sheets.items() if _is_summary(rows[start:], sheets.keys() - {name})
        }
        if headers := [rows[start - 1] for name, (rows, start) in data_sheets.items() if name not in summaries]:
            # A short sheet with the same header as a price sheet is a short history, not a summary.
            data_sheets = {
                name: (rows, start) for name, (rows, start) in data_sheets.items() if rows[start - 1] in headers
            }
    if not data_sheets:
        raise schema.create_not_found_error(origin)
    return [
        Table(
            f"{origin}, sheet {name}" if len(data_sheets) > 1 else origin,
            name if len(data_sheets) > 1 else label,
            normalize_header(rows[:start], len(rows[0])),
            to_text_columns(origin, rows[start:]),
            start + 1,
        )
        for name, (rows, start) in data_sheets.items()
    ]


def _is_summary(rows: Rows, other_sheets: Set[str]) -> bool:
    """Detect a cover sheet (at most two distinct dates) or a table of contents (rows that name other sheets)."""
    dated_rows = list(islice((row for row in rows if any(map(is_time, row[:32]))), len(other_sheets) + 50))
    listed_sheets = {cell.strip() for row in dated_rows for cell in row} & other_sheets
    columns = zip(*(row[:32] for row in dated_rows), strict=True)
    date_count = max((len(set(filter(is_time, column))) for column in columns), default=0)
    return len(dated_rows) < 50 + len(other_sheets) and (date_count <= 2 or len(listed_sheets) > len(dated_rows) / 2)


def is_workbook(archive: zipfile.ZipFile) -> bool:
    """Return whether a ZIP archive is an Office Open XML or OpenDocument file."""
    return bool({"[Content_Types].xml", "mimetype"} & set(archive.namelist()))


def _check_workbook(data: bytes, origin: str) -> None:
    limits.check_bytes(origin, len(data), limits.MAX_WORKBOOK_BYTES, "a workbook")
    if data.startswith(b"PK"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        if not is_workbook(archive):
            raise DataError(f"{origin} is an archive, where a single table should be. Unpack it first.")
        _check_extent(archive, origin)


def _check_extent(archive: zipfile.ZipFile, origin: str) -> None:
    """Limit each sheet's bounding box: sheets are loaded densely, so one distant cell can allocate gigabytes."""
    limits.check_bytes(
        origin, sum(member.file_size for member in archive.infolist()), limits.MAX_WORKBOOK_BYTES, "a workbook"
    )
    for name in archive.namelist():
        if "worksheets/" in name:
            row_count = column_count = 0
            for reference in _CELL_REFERENCE.finditer(archive.read(name)):
                row_count, column_count = (
                    max(row_count, int(reference[2])),
                    max(column_count, parse_column_letters(reference[1].decode())),
                )
            if row_count * column_count > _MAX_SHEET_CELLS:
                raise DataError(
                    f"{origin} has a sheet that spans {row_count * column_count:,} cells; "
                    f"the limit is {_MAX_SHEET_CELLS:,}. Save it as CSV."
                )
