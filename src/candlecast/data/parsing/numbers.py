"""Number parsing. The decimal mark is inferred for entire columns from the cells of the table."""

# ruff: noqa: RUF001

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candlecast.arrays import Flags, Floats, Ints
from candlecast.data.parsing.lexicon import CURRENCY_CODES, FIAT_CURRENCIES, MULTIPLIERS, NULL_VALUES
from candlecast.data.parsing.table import DecimalMark, Table, is_text, sample_cells
from candlecast.errors import DataError
from candlecast.messages import Option
from candlecast.text import quote_cell

_CURRENCY_SIGNS = r"[a-z]{0,2}\$|[€£¥₹₩₽₺₿₪฿₫₴₱円元원đ]|zł|kč|ft|lei|tl|usdt|(?:kr|rs|rp|rm|fr|руб|р)\.?"
_CURRENCY = f"(?:{_CURRENCY_SIGNS}|{FIAT_CURRENCIES.lower().replace(' ', '|')})"
_CELL = (
    rf"^['=\"]*(?P<before>[-+−–(]?) *(?:{_CURRENCY}|r )? *(?P<after>[-+−–(]?) *"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,'’ ]*[0-9])?[.,]?(?:e[-+]?[0-9]+)?) *"
    rf"(?P<multiple>{'|'.join(MULTIPLIERS)}|)\.? *(?P<trailing>-?) *"
    rf"(?:{_CURRENCY}|[%p株股주])?[)*\"]? *(?:{_CURRENCY})?$"
)
_RATIO = r"^['=\"]*(?P<new>[0-9.,]+)[ -]*(?:[:/]|for|to)[ -]*(?P<old>[0-9.,]+)\"?[a-z ]*$"


def _build_grammar(decimal: str, group: str) -> str:
    # Two-digit groups are the Indian lakh and crore.
    separators = f"[{group}'’ ]"
    thousands = f"[1-9][0-9]{{0,2}}(?:{separators}[0-9]{{3}})+"
    lakhs = f"[1-9][0-9]?(?:{separators}[0-9]{{2}})+{separators}[0-9]{{3}}"
    return f"^(?:[0-9]*|{thousands}|{lakhs})(?:[{decimal}][0-9]*)?(?:e[-+]?[0-9]+)?$"


_GRAMMARS: dict[DecimalMark, str] = {"point": _build_grammar(".", ","), "comma": _build_grammar(",", ".")}
_CURRENCY_MENTION = re.compile(
    rf"(?<![A-Za-z])(?:{FIAT_CURRENCIES.replace(' ', '|')}|GBp|ZAc|(?i:pence))(?![A-Za-z])|(?<=[\d(])p(?=\)?$)"
    rf"|(?i:{'|'.join(re.escape(sign) for sign in CURRENCY_CODES if not sign.isascii() or '$' in sign)})"
)
_CELL_PATTERN = re.compile(_CELL)
_PATTERNS = {mark: re.compile(grammar) for mark, grammar in _GRAMMARS.items()}


@lru_cache(maxsize=4096)
def _find_valid_marks(cell: str) -> tuple[DecimalMark, ...]:
    """Return the decimal marks under which `cell` is a valid number."""
    match = _CELL_PATTERN.match(unicodedata.normalize("NFKC", cell).strip().lower()) if len(cell) < 64 else None
    return tuple(mark for mark, pattern in _PATTERNS.items() if pattern.match(match["digits"])) if match else ()


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number under either decimal mark."""
    return bool(_find_valid_marks(cell))


def find_currency(text: str) -> str | None:
    """Return the code of the currency that a cell or heading states by code or sign, or None. Pence are `GBp`."""
    match = _CURRENCY_MENTION.search(unicodedata.normalize("NFKC", text))
    return match and CURRENCY_CODES.get(match[0].lower(), match[0])


def are_simple_floats(cells: Sequence[str]) -> bool:
    """Return whether `cells` can only be decimal-point numbers or Unix times, not codes or times such as 9.30."""
    if all(re.fullmatch(r"1\d{9}(\d{3})*", cell) for cell in cells):
        return True
    all_decimal = all(re.fullmatch(r"(0|[1-9]\d*)(\.\d+)?|", cell) for cell in cells)
    return all_decimal and any(
        _find_valid_marks(cell) == ("point",) and not re.fullmatch(r"[12]?\d\.[0-5]\d", cell) for cell in cells
    )


def is_numeric(column: pa.Array) -> bool:
    """Return whether `column` has a numeric type, or most of its sampled non-null cells are numbers."""
    if not is_text(column):
        return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))
    cells = [cell for cell in sample_cells(column, 12) if cell.lower() not in NULL_VALUES]
    cells = cells or [cell for cell in sample_cells(pc.unique(column), 12) if cell.lower() not in NULL_VALUES]
    return sum(map(is_number, cells)) > len(cells) / 2


def infer_decimal_mark(
    table: Table,
    price_indices: Sequence[int],
    other_indices: Sequence[int],
    locale_mark: DecimalMark | None,
    is_series: bool = True,
) -> tuple[DecimalMark, str | None]:
    """Infer the decimal mark from the price columns, then from the other numeric columns, then from conventions.

    If `is_series`, the cells of a column have similar magnitudes and one format, which is further evidence.

    Returns:
        The mark, and an example of an ambiguous cell if conventions decided it, or else None.

    Raises:
        DataError: If the mark cannot be inferred.
    """
    price_columns, other_columns = (
        [table.columns[index] for index in group if is_text(table.columns[index])]
        for group in (price_indices, other_indices)
    )
    if mark := _infer_mark_from_sample(price_columns[:8]) or infer_mark_from_all_cells(price_columns):
        if is_series and _is_contradicted(mark, price_columns[:8], other_columns[:8]):
            raise _create_ambiguity_error(table, price_indices)
        return mark, None
    if not (ambiguous_cells := [cell for column in price_columns for cell in _find_punctuated_cell(column)]):
        return _infer_mark_from_sample(other_columns) or "point", None
    if mark := infer_mark_from_all_cells(other_columns):
        return mark, None
    separator: DecimalMark = "comma" if "," in ambiguous_cells[0] else "point"
    if is_series and _has_cell(price_columns, r"[1-9][0-9]{2}"):  # In a column with 987, 1.012 means 1012.
        return "point" if separator == "comma" else "comma", None
    has_ungrouped = is_series and _has_cell(other_columns, r"[1-9][0-9]{3,}")
    locale_mark = _infer_currency_mark(ambiguous_cells[0]) or locale_mark
    if mark := _infer_conventional_mark(separator, locale_mark, table.decimal, has_ungrouped):
        return mark, ambiguous_cells[0]
    raise _create_ambiguity_error(table, price_indices)


def _infer_currency_mark(cell: str) -> DecimalMark | None:
    """Return the decimal mark that goes with the currency sign of `cell`, as in `$1,234` or `1.234 €`."""
    return "point" if re.match(r"[-+( ]*[$£¥₹]", cell) else "comma" if cell.rstrip().endswith("€") else None


def _is_contradicted(mark: DecimalMark, prices: Sequence[pa.Array], others: Sequence[pa.Array]) -> bool:
    """Detect conflicting columns: a spreadsheet saves the grouped 141.260 as 141.26, but leaves 3,31B unchanged."""
    cells = [cell for column in prices for cell in sample_cells(column, 12) if re.search("[.,]", cell)]
    return sum(len(_find_valid_marks(cell)) == 2 for cell in cells) > 0.6 * len(cells) and _infer_mark_from_sample(
        others
    ) not in (
        mark,
        None,
    )


def _create_ambiguity_error(table: Table, price_indices: Sequence[int]) -> DataError:
    index, cell = next((index, cell) for index in price_indices for cell in _find_punctuated_cell(table.columns[index]))
    location = table.format_location(pc.index(table.columns[index], cell).as_py())
    remedies = [Option("decimal", mark) for mark in ("point", "comma")]
    return DataError(
        t"{location}: {quote_cell(cell)} may have a decimal mark or a thousands separator, "
        t"and no other number resolves it. Give {remedies[0]} or {remedies[1]}.",
        remedies=remedies,
    )


def _infer_conventional_mark(
    separator: DecimalMark, locale_mark: DecimalMark | None, format_mark: DecimalMark | None, has_ungrouped: bool
) -> DecimalMark | None:
    """Choose a mark for prices all like 1.234 or all like 1,234. `has_ungrouped`: the file has numbers like 123456."""
    if locale_mark == "point":
        return "point"
    if locale_mark == "comma":
        return "comma" if separator == "comma" and format_mark != "point" else None
    if separator == "point":
        return "point" if has_ungrouped or format_mark == "point" else None
    return format_mark if has_ungrouped == (format_mark == "comma") else None


def _has_cell(columns: Iterable[pa.Array], pattern: str) -> bool:
    return any(pc.any(pc.match_substring_regex(column, rf"^\s*{pattern}\s*$")).as_py() for column in columns)


def _find_punctuated_cell(column: pa.Array) -> list[str]:
    """Return a list of the first cell with a point or comma next to a digit, or an empty list."""
    if not is_text(column):
        return []
    return list(column.filter(pc.match_substring_regex(column, r"\pN[.,．，]|[.,．，]\pN"))[:1].to_pylist())


def _infer_mark_from_sample(columns: Iterable[pa.Array]) -> DecimalMark | None:
    votes = [
        marks[0]
        for column in columns
        for cell in sample_cells(column, 12)
        if len(marks := _find_valid_marks(cell)) == 1
    ]
    return max(_GRAMMARS, key=votes.count) if votes else None


def infer_mark_from_all_cells(columns: Iterable[pa.Array]) -> DecimalMark | None:
    """Return the mark under which more cells are valid, or None for a tie. Slower than sampling."""
    votes = dict.fromkeys(_GRAMMARS, 0)
    for column in columns:
        digits = pc.struct_field(pc.extract_regex(_normalize_text(column), _CELL), "digits")
        for mark, grammar in _GRAMMARS.items():
            votes[mark] += pc.sum(pc.match_substring_regex(digits, grammar)).as_py() or 0
    return None if votes["point"] == votes["comma"] else max(votes, key=votes.__getitem__)


def _normalize_text(column: pa.Array) -> pa.Array:
    if not pc.all(pc.string_is_ascii(column), min_count=0).as_py():  # Normalize full-width digits and Unicode spaces.
        column = pc.utf8_normalize(column, "NFKC")
    return pc.utf8_lower(pc.utf8_trim_whitespace(column))


def parse_prices(table: Table, index: int, mark: DecimalMark, has_date: Flags) -> tuple[Floats, Ints]:
    """Parse column `index`. Return its values, and the dated rows whose cell is neither a number nor null.

    Raises:
        DataError: If a cell is a number only under the other decimal mark.
    """
    column = table.columns[index]
    values, invalid_rows = parse_column(column, mark)
    invalid_rows = invalid_rows[has_date[invalid_rows]]
    for row in invalid_rows[:1000].tolist():
        if is_number(cell := column[row].as_py()):
            raise DataError(
                t"{table.format_location(row)}: {quote_cell(cell)} does not fit the decimal {mark} of the other "
                t"prices. "
                t"Use one number format for all prices, or check {Option('decimal')}."
            )
    return values, invalid_rows


def parse_with_fallback(column: pa.Array, mark: DecimalMark) -> Floats:
    """Parse `column` with `mark`, or with the other mark if its cells require it, as some vendors' volumes do."""
    values, invalid_rows = parse_column(column, mark)
    if len(invalid_rows) and (inferred_mark := infer_mark_from_all_cells([column])) and inferred_mark != mark:
        return parse_column(column, inferred_mark)[0]
    return values


def parse_number(cell: str, mark: DecimalMark) -> float:
    """Parse one cell. Return NaN if it is invalid."""
    return float(parse_column(pa.array([cell]), mark)[0][0])


def parse_typed_number(text: str) -> float:
    """Parse a number that a user typed, as a table's cell is parsed. `1,050` is 1050, and `1,5` is 1.5.

    Raises:
        ValueError: If `text` is not a number.
    """
    if not (marks := _find_valid_marks(text)):
        raise ValueError(f"{quote_cell(text)} is not a number")
    return parse_number(text, marks[0])


def parse_splits(column: pa.Array, mark: DecimalMark) -> tuple[Floats, Ints]:
    """Return split ratios (new shares per old share, 1 for no split) and the indices of invalid rows."""
    if not is_text(column) and not is_numeric(column):
        column = pc.cast(column, pa.string())
    ratios, invalid_rows = parse_column(column, mark)
    if len(invalid_rows):
        parts = pc.extract_regex(_normalize_text(column.take(invalid_rows)), _RATIO)
        new, old = (parse_with_fallback(pc.struct_field(parts, side), mark) for side in ("new", "old"))
        ratios[invalid_rows] = new / np.where(old > 0, old, np.nan)
        invalid_rows = invalid_rows[np.isnan(ratios[invalid_rows])]
    return np.where(np.isfinite(ratios) & (ratios > 0), ratios, 1.0), invalid_rows


def parse_column(column: pa.Array, mark: DecimalMark) -> tuple[Floats, Ints]:
    """Return the values of `column`, with NaN for null or invalid cells, and the indices of the invalid cells."""
    no_rows = np.empty(0, np.int64)
    if not is_text(column):
        return _to_floats(pc.cast(column, pa.float64(), safe=False)), no_rows
    if mark == "point" or not pc.any(pc.match_substring(column, ".")).as_py():
        try:
            return _to_floats(
                pc.cast(column if mark == "point" else pc.replace_substring(column, ",", "."), "f8")
            ), no_rows
        except pa.ArrowInvalid:
            pass  # Fall back to the full grammar.
    cells = _normalize_text(column)
    parts = pc.extract_regex(cells, _CELL)
    leading_sign, inner_sign, digits, multiplier, trailing_sign = (pc.struct_field(parts, index) for index in range(5))
    digits = pc.if_else(pc.match_substring_regex(digits, _GRAMMARS[mark]), digits, None)
    digits = pc.replace_substring_regex(digits, f"[{',' if mark == 'point' else '.'}'’ ]", "")
    values = _to_floats(pc.cast(pc.replace_substring(digits, ",", "."), pa.float64()))
    scale = np.array([*MULTIPLIERS.values(), 1])[
        pc.index_in(multiplier, pa.array(MULTIPLIERS)).fill_null(-1).to_numpy()
    ]
    negative = pc.match_substring_regex(
        pc.binary_join_element_wise(leading_sign, inner_sign, trailing_sign, pa.scalar("", leading_sign.type)), "[-−–(]"
    )
    values = np.where(scale == 1, values, np.round(values * scale, 4)) * np.where(_to_flags(negative), -1, 1)
    empty = _to_flags(pc.is_in(cells.fill_null(""), pa.array(NULL_VALUES, cells.type)))
    return values, np.flatnonzero(np.isnan(values) & ~empty)


def _to_floats(column: pa.Array) -> Floats:
    """Copy `column`, so that the result shares no memory with the caller's DataFrame."""
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    return np.concatenate([np.empty(0), *(chunk.to_numpy(zero_copy_only=False) for chunk in chunks)])


def _to_flags(column: pa.Array) -> Flags:
    return np.asarray(column.fill_null(False).to_numpy(zero_copy_only=False))
