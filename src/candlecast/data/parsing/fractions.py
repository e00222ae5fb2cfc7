"""Fractional price notation: bonds in 32nds (110'025, 99-16+) and grains in eighths (456'2)."""

# ruff: noqa: RUF001

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from candlecast.data.parsing.table import DecimalMark, Table, is_text, sample_cells
from candlecast.errors import DataError
from candlecast.messages import Option
from candlecast.text import quote_cell

_FRACTION = re.compile(
    r"(?P<whole>\d{1,3}|\d{4}(?=.\ds?$))['’^-](?P<ticks>\d\d?)"
    r"(?:'?(?P<digit>[\d+])|(?P<decimals>\.\d+)| ?(?P<over>[1-7])[/⁄](?P<under>[248]))?s?"  # Barchart's s: settled.
)
_GROUPED_NUMBER = re.compile(r"\d+['’]\d{3}")
# The third digit in eighths of a 32nd. Futures truncate the decimal (2 is .25, 7 is .75); cash bonds count eighths.
_FUTURES_EIGHTHS = dict(zip("01235678", range(8), strict=True))
_CASH_EIGHTHS = dict(zip("01234567", range(8), strict=True)) | {"+": 4}


def _match_fraction(cell: str) -> re.Match[str] | None:
    return _FRACTION.fullmatch(unicodedata.normalize("NFKC", cell).strip())


def is_fraction(cell: str) -> bool:
    """Return whether `cell` is a price in fractional notation."""
    return bool(_match_fraction(cell))


def convert_fractions(table: Table, indices: Sequence[int], mark: DecimalMark | None) -> tuple[Table, str | None]:
    """Rewrite the fractional prices in the columns `indices` as decimals.

    Args:
        table: The source table.
        indices: The columns that may contain prices.
        mark: The user's `decimal` option.

    Returns:
        The converted table, and a message that describes the conversion, or None if there was none.

    Raises:
        DataError: If the notation is ambiguous or unsupported.
    """
    indices = [index for index in indices if _has_fractions(table.columns[index])]
    cells = {index: pc.unique(table.columns[index]).drop_null().to_pylist() for index in indices}
    matches_by_cell = {cell: match for index in indices for cell in cells[index] if (match := _match_fraction(cell))}
    if not matches_by_cell:
        return table, None
    valid_matches = [match for match in matches_by_cell.values() if int(match["ticks"]) < 32 and match["digit"] != "9"]
    example = next(iter(matches_by_cell))
    if all(_GROUPED_NUMBER.fullmatch(match[0]) for match in matches_by_cell.values()):
        if not _are_32nds(valid_matches, len(matches_by_cell)):
            if len(valid_matches) < len(matches_by_cell) or mark or _has_other_prices(cells[indices[0]]):
                return table, None
            raise DataError(
                t"{table.origin}: {quote_cell(example)} may be in 32nds or have a thousands separator. For 32nds, "
                t"replace "
                t"each apostrophe by a dash. For thousands, give {Option('decimal', 'point')}.",
                remedies=[Option("decimal", "point")],
            )
    elif len(valid_matches) < 0.9 * len(matches_by_cell):
        raise DataError(
            f"{table.origin}: prices such as {quote_cell(example)} look like fractions of a point, but not 32nds or "
            "eighths. Write them as decimals."
        )
    digits = {match["digit"] for match in valid_matches}
    eighths = _CASH_EIGHTHS if digits & {"+", "4"} or digits & {"5", "6", "8"} == {"6"} else _FUTURES_EIGHTHS
    columns, note = list(table.columns), None
    for index in indices:
        column_matches = {cell: matches_by_cell[cell] for cell in cells[index] if cell in matches_by_cell}
        ticks_per_point = 8 if all(re.fullmatch(r"\d+\D[0-7]s?", match[0]) for match in column_matches.values()) else 32
        texts = {cell: _format_decimal(match, ticks_per_point, eighths, mark) for cell, match in column_matches.items()}
        codes = pc.index_in(table.columns[index], pa.array(cells[index], table.columns[index].type))
        columns[index] = pa.array([texts.get(cell, cell) for cell in cells[index]]).take(codes)
        cell = max(list(texts)[:5], key=lambda cell: len(texts[cell].rstrip("0")))
        unit = "eighths" if ticks_per_point == 8 else "32nds"
        note = note or f"Prices are in {unit}: {quote_cell(cell)} is {texts[cell].rstrip('0').rstrip('.,')}."
    return replace(table, columns=columns), f"{note} Results are in decimals."


def _has_fractions(column: pa.Array) -> bool:
    cells = sample_cells(column, 12) if is_text(column) else []
    return sum(map(is_fraction, cells)) > len(cells) / 3


def _are_32nds(valid_matches: Sequence[re.Match[str]], count: int) -> bool:
    """Rule out thousands grouping, which would show 320 to 999 between one thousand and the next."""
    integer_parts, ticks = ({match[name] for match in valid_matches} for name in ("whole", "ticks"))
    return len(valid_matches) >= 0.98 * count and len(integer_parts) > 1 and len(ticks) >= 12


def _has_other_prices(cells: Sequence[str]) -> bool:
    """Detect cells that imply thousands grouping, such as 987 beside 1'012, or 1'012.50."""
    return any(re.fullmatch(r"[5-9]\d\d|[\d'’]+[.,]\d+", cell.strip()) for cell in cells)


def _format_decimal(
    match: re.Match[str], ticks_per_point: int, eighths: dict[str, int], mark: DecimalMark | None
) -> str:
    ticks = float(match["ticks"] + (match["decimals"] or ""))
    if ticks >= ticks_per_point or (match["digit"] or "0") not in eighths:
        return f"{match[0]} in 32nds"  # The suffix prevents parsing as a grouped number, so the cell is reported.
    ticks += int(match["over"]) / int(match["under"]) if match["over"] else eighths[match["digit"] or "0"] / 8
    return f"{int(match['whole']) + ticks / ticks_per_point:.8f}".replace(".", "," if mark == "comma" else ".")
