"""Division of a file or DataFrame into sections: a header and its rows, without titles, totals and footers."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

import pandas as pd

from candlecast.data import limits
from candlecast.data.formats.files import ArrowStream, read_frame, read_record_file
from candlecast.data.formats.grid import DataLocation, Rows, TableSchema, format_cell
from candlecast.data.parsing.table import Table
from candlecast.data.tables.columns import MAX_COLUMNS, Layout, find_candidates, is_null, match_columns
from candlecast.errors import DataError

_MAX_TITLE_ROWS = 400
_NUMERIC = re.compile(r"\W*\d[\W\d]*")
_TOTAL = re.compile(
    r"(?i)((grand|sub|net|accounts?|portfolio|positions?|overall)[- ]?)?"
    r"(totals?|totale|totaal|totalt|(?-i:Sum)|summe|gesamt(summe|wert)?|depotwert|合[计計]|итого)"
    r"( (for|in|of) .*| ?\(.*\)| (account|portfolio|market)?( ?value)?| [A-Z]{3})? ?:?"
)


@dataclass(eq=False)
class Section:
    """A header and the rows below it. Titles above the first header form a section with an empty header."""

    table: Table
    header: list[str]
    title: str = ""
    """A single cell above the header."""
    rows: list[list[str]] = field(default_factory=list)
    line_numbers: list[int] = field(default_factory=list)
    positions: dict[str, int] = field(default_factory=dict)
    """The index of each column, for a table without a header."""
    is_unread_sheet: bool = False
    """Whether this is the last section of a sheet in which no header matches, and it lists symbols with numbers."""


def read_sections(source: object, layout: Layout) -> list[Section]:
    """Return the sections of every sheet of `source`, including those that do not match `layout`.

    Raises:
        DataError: If the source is unreadable or empty.
    """
    schema = TableSchema(partial(_score_grid, layout=layout), f" is empty. It should list the {layout.name}.")
    sections = [section for table in _read_tables(source, layout, schema) for section in _split_table(table, layout)]
    if len(sections) == 1 and not sections[0].header:
        sections[0].positions = _match_positions(sections[0].rows, layout)
        sections[0].header = [""] * len(sections[0].positions)
    return sections


def _read_tables(source: object, layout: Layout, schema: TableSchema) -> list[Table]:
    if isinstance(source, str | os.PathLike):
        path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
        return read_record_file(path, schema)
    if isinstance(source, Mapping):
        is_columnar = all(map(pd.api.types.is_list_like, source.values()))
        source = pd.DataFrame(source) if is_columnar else pd.Series(source).rename(index=str)
    if isinstance(source, pd.Series):
        is_named = isinstance(source.name, str) and match_columns([source.name], layout)
        default_name = next((list(form)[1] for form in layout.positional if len(form) == 2), "")
        source = source.to_frame(source.name if is_named else default_name).rename_axis("symbol")
    if not isinstance(source, pd.DataFrame | ArrowStream):
        raise DataError(f"Cannot read {layout.name} from type {type(source).__name__}. Give a path or a DataFrame.")
    if isinstance(source, pd.DataFrame) and source.index.names == [None]:
        if source.index.dtype.kind in "iu":  # An unnamed integer index holds row numbers, not data.
            source = source.reset_index(drop=True)
        else:
            name = "date" if source.index.dtype.kind == "M" else "symbol"
            source = source.rename_axis(None if name in match_columns([*map(str, source.columns)], layout) else name)
    table = read_frame(source, f"The table of {layout.name}", "")
    return [replace(table, header=table.header[:1])]


def _score_grid(rows: Rows, layout: Layout) -> DataLocation | None:
    """Score a grid by its best header, so that the delimiter can be selected. All rows count as data."""
    filled_rows = list(islice((cells for row in rows if any(cells := [c.strip() for c in row])), _MAX_TITLE_ROWS))
    matches = [match_columns(row, layout) for row in filled_rows if not _has_numbers(row)]
    scores = [len(indices) + len(layout.columns) * (not layout.find_missing(indices)) for indices in matches]
    return DataLocation(0, max([len(_match_positions(filled_rows, layout)), *scores])) if filled_rows else None


def _match_positions(rows: Rows, layout: Layout) -> dict[str, int]:
    """Return the columns of the headerless form that the first row fits, or an empty dict."""
    width = max((_get_width(row) for row in rows), default=0)
    for form in layout.positional:
        if len(form) == width and all(test(cell) for test, cell in zip(form.values(), rows[0], strict=False)):
            return {name: index for index, name in enumerate(form)}
    return {}


def _split_table(table: Table, layout: Layout) -> Iterator[Section]:
    limits.check_count(table.origin, max(map(len, table.columns), default=0), limits.MAX_RECORDS, "rows")
    columns = [["" if cell is None else format_cell(cell) for cell in column.to_pylist()] for column in table.columns]
    section, follows_gap, is_matched, has_match = Section(table, []), True, False, False
    for number, cells in enumerate((*table.header, *zip(*columns, strict=True)), table.first_line - len(table.header)):
        row = [_clean_cell(cell) for cell in cells] + [""] * (len(columns) - len(cells))
        if not any(row) or _is_comment(row, section.header):
            follows_gap = True
            continue
        if row == section.header:  # Repeated on each page.
            continue
        if not _has_numbers(row) and _is_header(row, section.header if is_matched else [], layout, follows_gap):
            title = _pop_title(section)
            if section.rows or section.header:
                yield section
            section, is_matched = Section(table, row, title), not layout.find_missing(match_columns(row, layout))
        else:
            section.rows.append(row)
            section.line_numbers.append(number)
        follows_gap &= sum(map(bool, row)) == 1  # A title may precede the header.
        has_match |= is_matched
    section.is_unread_sheet = not has_match and any(_has_ticker(row) and _has_numbers(row) for row in section.rows)
    yield section


def _pop_title(section: Section) -> str:
    """Remove and return the last row of `section` if it is a single cell, and so belongs to the next section."""
    cells = list(filter(None, section.rows[-1])) if section.rows else []
    if len(cells) != 1 or _has_ticker(cells) or _get_width(section.header) == 1:
        return ""
    del section.rows[-1], section.line_numbers[-1]
    return cells[0]


def _clean_cell(cell: str) -> str:
    """Normalize spaces, and remove the marks with which spreadsheets keep a cell as text."""
    text = " ".join(unicodedata.normalize("NFC", cell).split())
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text.removeprefix("'")


def _get_width(row: Sequence[str]) -> int:
    return next((index for index in range(len(row), 0, -1) if row[index - 1]), 0)


def _has_numbers(row: Sequence[str]) -> bool:
    """Return whether a quarter of the filled cells are numbers or numeric dates, which rules out a header."""
    filled_cells = [cell for cell in row[:MAX_COLUMNS] if not is_null(cell)]
    return 4 * sum(bool(_NUMERIC.fullmatch(cell)) for cell in filled_cells) >= len(filled_cells)


def _has_ticker(row: Sequence[str]) -> bool:
    return any(re.fullmatch(r"[A-Z]{1,5}([.-][A-Z]{1,3})?", cell) for cell in row[:2])


def _is_comment(row: Sequence[str], header: Sequence[str]) -> bool:
    """Detect a comment, a rule of dashes, or a footer sentence, which commas may have split into several cells."""
    first, *others = filter(None, row)
    is_sentence = len(first.split()) > 3 and _get_width(header) > 0 and not any(map(_NUMERIC.fullmatch, others))
    is_footer = is_sentence and (not others or (len(first.split()) > 6 and len(others) + 1 != _get_width(header)))
    return is_footer or bool(re.match(r"# (?!of )|```", row[0]) or re.fullmatch(r"[-=:]{3,}", "".join(row)))


def _is_header(row: Sequence[str], current_header: Sequence[str], layout: Layout, follows_gap: bool) -> bool:
    """Return whether a row of text starts a section. `current_header` is empty unless it matches `layout`."""
    match_count = len({index for _, index, _ in find_candidates(row, layout)})
    if not current_header:
        return match_count > 1 or (match_count == 1 and not layout.find_missing(match_columns(row, layout)))
    # Another table, of any kind. In a statement whose rows are tagged, a header says so.
    has_digits = any(cell[:1].isdigit() or re.search(r"\d{4}|\d[.,/]\d", cell) for cell in row)
    is_wide = sum(map(bool, row)) > 2 and _get_width(row) != _get_width(current_header)
    indices = match_columns(row, layout) if match_count > 1 else {}
    # A row of events may have cells such as "Earnings" and "Time Not Supplied", but none that heads a symbol.
    is_complete = not layout.find_missing(indices) and not indices.keys().isdisjoint(("symbol", "identifier", "name"))
    is_foreign = (
        not has_digits and not _has_ticker(row) and (match_count > 2 or (follows_gap and (is_wide or match_count > 1)))
    )
    return is_complete or is_foreign or "Header" in row[:2]


def is_total(row: Sequence[str], key_indices: Sequence[int]) -> bool:
    """Return whether `row` is a total or subtotal, by the cells that identify it or, if they are empty, by any."""
    return any(map(_TOTAL.fullmatch, [row[index] for index in key_indices if not is_null(row[index])] or row))
