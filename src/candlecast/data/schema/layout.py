"""Conversion of a `Table` in long or wide layout to `Quotes` for each symbol."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from candlecast.arrays import Flags, Floats, Ints
from candlecast.data import limits
from candlecast.data.currencies import parse_currency_column
from candlecast.data.parsing import numbers
from candlecast.data.parsing.lexicon import tokenize
from candlecast.data.parsing.table import DecimalMark, Table, is_text, sample_cells
from candlecast.data.parsing.times import has_clocks, has_times
from candlecast.data.prices import Finding
from candlecast.data.quotes import PRICE_FIELDS, Quotes
from candlecast.data.schema import fields, vocabulary
from candlecast.data.schema.fields import Fields
from candlecast.data.schema.headed_table import HeadedTable
from candlecast.data.schema.names import AMBIGUOUS_RANK, is_ticker
from candlecast.data.timestamps import NO_TIME, Timestamps
from candlecast.data.writing import FORMULA_PATTERN
from candlecast.errors import DataError
from candlecast.messages import Message, Option
from candlecast.specs.source import SourceSpec
from candlecast.text import format_count, quote_cell, sanitize_text

_TRADE_SIDES = ({"buy", "sell"}, {"b", "s"}, {"true", "false"})


_REMEDIES = {"date": "Write dates as YYYY-MM-DD", "price": "Write prices as plain numbers"}


def read_quotes(table: Table, spec: SourceSpec) -> list[Quotes | tuple[str, DataError]]:
    """Return the quotes of each symbol in `table`, or (symbol, error) for a symbol that cannot be parsed.

    Raises:
        DataError: If the table has no rows, or its date or close column cannot be identified.
    """
    if not table.columns or not len(table.columns[0]):
        raise DataError(f"{table.origin} has no rows of prices.")
    results = _extract_quotes(HeadedTable(table, spec))
    for index, quotes in enumerate(results if table.code_page else []):
        if isinstance(quotes, Quotes) and quotes.label and not quotes.symbol.isascii():
            message = f"Names were read in code page {table.code_page}. If they look wrong, save the file as UTF-8."
            results[index] = quotes.add_finding("code_page", message, matters=False)
            break
    return results


def _extract_quotes(headed_table: HeadedTable) -> list[Quotes | tuple[str, DataError]]:
    if headed_table.symbols:
        return list(_read_wide_layout(headed_table, fields.match_fields_by_symbol(headed_table, headed_table.symbols)))
    symbol_index = _find_symbol_column(headed_table)
    matched_fields = fields.match_fields(headed_table, headed_table.numeric_indices)
    columns = (
        fields.complete_fields(headed_table, matched_fields, symbol_index)
        if matched_fields
        else fields.infer_fields(headed_table, symbol_index)
    )
    if columns is None and symbol_index is None:
        return list(_read_wide_layout(headed_table, fields.assign_close_columns(headed_table)))
    if columns is None:
        raise fields.create_no_close_error(headed_table)
    mark, ambiguous_cell = headed_table.infer_decimal_mark(
        [index for name, index in columns.items() if name != "volume"]
    )
    quotes = _read_symbol(
        headed_table, headed_table.table.label, columns, headed_table.stamps, mark, range(len(headed_table.columns))
    )
    extra_values = {
        name: numbers.parse_with_fallback(headed_table.columns[index], mark)
        for name, index in fields.find_extra_columns(headed_table, columns).items()
    }
    quotes = replace(quotes, values={**extra_values, **quotes.values})
    quotes = _apply_vendor_conventions(
        _add_notation_findings(quotes, headed_table, mark, ambiguous_cell),
        headed_table,
        columns,
        mark,
        symbol_index is None,
    )
    close = headed_table.roles[columns["close"]]
    if columns != matched_fields or (
        close and close.rank >= AMBIGUOUS_RANK and len(headed_table.numeric_indices) > len(columns) < 4
    ):
        quotes = quotes.add_finding("inferred_columns", _format_inference_message(headed_table, columns), matters=False)
    currencies = _find_currency_column(headed_table, symbol_index)
    if symbol_index is None:
        return [replace(quotes, currency=_read_currency(currencies))]
    return list(_split_by_symbol(quotes, headed_table.columns[symbol_index], currencies))


def _find_currency_column(headed_table: HeadedTable, symbol_index: int | None) -> pa.Array | None:
    names = [name.lower() if index != symbol_index else "" for index, name in enumerate(headed_table.names)]
    return next((headed_table.columns[names.index(name)] for name in ("currency", "ccy") if name in names), None)


def _read_currency(column: pa.Array | None, rows: Ints | None = None) -> str | None:
    if column is None:
        return None
    return parse_currency_column(pc.unique(column if rows is None else column.take(rows)).to_pylist())


def _add_notation_findings(
    quotes: Quotes, headed_table: HeadedTable, mark: DecimalMark, ambiguous_cell: str | None
) -> Quotes:
    if headed_table.fraction_message:
        quotes = quotes.add_finding("fractions", headed_table.fraction_message, matters=False)
    if ambiguous_cell is None:
        return quotes
    other: DecimalMark = "comma" if mark == "point" else "point"
    selected_value, alternative_value = (numbers.parse_number(ambiguous_cell, choice) for choice in (mark, other))
    remedy = Option("decimal", other)
    message = Message(
        t"Read {quote_cell(ambiguous_cell)} as {selected_value:g}, and so every price. "
        t"If it is {alternative_value:g}, give {remedy}."
    )
    return quotes.add_finding("decimal_mark", message, remedy, matters="," in ambiguous_cell)


def _format_inference_message(headed_table: HeadedTable, columns: Fields) -> str:
    names = {
        index: quote_cell(headed_table.names[index]) if headed_table.names[index] else f"column {index + 1}"
        for index in columns.values()
    }
    assignments = ", ".join(f"{field} is {names[columns[field]]}" for field in sorted(columns, key=columns.__getitem__))
    return Message(
        t"The headings do not name every price plainly. As read, {assignments}. "
        t"If that is wrong, give {Option('fields')}."
    )


def _read_wide_layout(
    headed_table: HeadedTable, groups: Mapping[str, Fields]
) -> Iterator[Quotes | tuple[str, DataError]]:
    mark, ambiguous_cell = headed_table.infer_decimal_mark([columns["close"] for columns in groups.values()])
    date_indices = (
        headed_table.find_columns("date") if headed_table.symbols and headed_table.clock_index is None else []
    )
    members: dict[str, list[int]] = {}
    for index, heading in enumerate(headed_table.symbols or []):
        members.setdefault(heading, []).append(index)
    for heading, columns in groups.items():
        symbol = _normalize_symbol(heading)
        date_index = max(
            (index for index in date_indices if headed_table.time_index < index < columns["close"]), default=None
        )
        try:
            stamps = headed_table.stamps if date_index is None else headed_table.read_timestamps(date_index, None)
            quotes = replace(
                _read_symbol(headed_table, symbol, columns, stamps, mark, members.get(heading, [])),
                label=headed_table.table.label,
            )
        except DataError as error:
            yield symbol, error
        else:
            if heading == next(iter(groups)):  # Report file-level findings once.
                quotes = _add_notation_findings(quotes, headed_table, mark, ambiguous_cell)
            yield quotes[~np.isnan(quotes.values["close"])]  # An empty cell means that this market was closed.


def _read_symbol(
    headed_table: HeadedTable,
    symbol: str,
    columns: Fields,
    stamps: Timestamps,
    mark: DecimalMark,
    indices: Iterable[int],
) -> Quotes:
    """Parse the fields `columns` of one symbol. `indices` are all the columns of that symbol."""
    values: dict[str, Floats] = {}
    notes = list(headed_table.table.notes)
    has_date = stamps.wall != NO_TIME
    for name, index in columns.items():
        if name == "volume":
            values[name] = numbers.parse_with_fallback(headed_table.columns[index], mark)
        else:
            values[name], invalid_rows = numbers.parse_prices(headed_table.table, index, mark, has_date)
            notes += _report_invalid_cells(headed_table, invalid_rows, [index], "price", name == "close")
    if splits := headed_table.find_columns("split", indices):
        values["split"], invalid_rows = numbers.parse_splits(headed_table.columns[splits[0]], mark)
        notes += _report_invalid_cells(
            headed_table, invalid_rows[has_date[invalid_rows]], splits[:1], "split ratio", False
        )
    if not has_date.all():
        time_columns = [index for index in (headed_table.time_index, headed_table.clock_index) if index is not None]
        notes += _report_invalid_cells(
            headed_table, np.flatnonzero(~has_date & ~np.isnan(values["close"])), time_columns, "date", True
        )
    findings = tuple(Finding(symbol, "unreadable_rows", note) for note in notes)
    return Quotes(symbol, headed_table.table.origin, stamps, values, findings=findings)


def _report_invalid_cells(
    headed_table: HeadedTable, rows: Ints, columns: list[int], kind: str, is_required: bool
) -> list[str]:
    """Return a message about invalid cells. Raise `DataError` if a required column has too many."""
    if not len(rows):
        return []
    cell = " ".join(str(headed_table.columns[index][int(rows[0])].as_py() or "") for index in columns)
    example = f"{headed_table.table.format_location(int(rows[0]))}: {quote_cell(cell)} is not a {kind}"
    if is_required and len(rows) > max(0.2 * len(headed_table.stamps.wall), 2):
        raise DataError(f"{example}, nor are {len(rows) - 1:,} more in that column. {_REMEDIES[kind]}.")
    return [f"{example}. Left out {format_count(len(rows), 'such row' if is_required else 'such cell')}."]


def _apply_vendor_conventions(
    quotes: Quotes, headed_table: HeadedTable, columns: Fields, mark: DecimalMark, is_single_symbol: bool
) -> Quotes:
    index_by_heading = {
        "".join(tokenize(headed_table.names[index])): index for index in reversed(headed_table.numeric_indices)
    }
    close = "".join(tokenize(headed_table.names[columns["close"]]))

    def parse_named_column(*headings: str) -> Floats | None:
        index = next((index_by_heading[heading] for heading in headings if heading in index_by_heading), None)
        return None if index is None else numbers.parse_with_fallback(headed_table.columns[index], mark)

    if close in vocabulary.CRSP_PRICES.split():
        return _apply_crsp_conventions(quotes, parse_named_column("cfacpr", "dlycumfacpr", "mthcumfacpr"))
    if "high" in columns:
        return quotes
    if "volume" not in columns and (sizes := parse_named_column(*vocabulary.TRADE_SIZES.split())) is not None:
        quotes = _replace_values(quotes, volume=np.abs(sizes))  # Some exchanges report sales as negative sizes.
    if (
        "bid" in close
        and (ask := parse_named_column(close.replace("bid", "ask"), close.replace("bid", "offer"))) is not None
    ):
        return _use_midpoint(quotes, ask, is_single_symbol)
    return quotes


def _replace_values(quotes: Quotes, **values: Floats) -> Quotes:
    return replace(quotes, values={**quotes.values, **values})


def _apply_crsp_conventions(quotes: Quotes, factor: Floats | None) -> Quotes:
    """Remove CRSP's midpoint signs, and derive the adjusted close. `factor` is the product of all later splits."""
    midpoint_count = int(np.count_nonzero(quotes.values["close"] < 0))
    quotes = _replace_values(
        quotes, **{name: np.abs(quotes.values[name]) for name in PRICE_FIELDS if name in quotes.values}
    )
    if factor is not None and "adj_close" not in quotes.values:
        quotes = _replace_values(quotes, adj_close=quotes.values["close"] / np.where(factor > 0, factor, np.nan))
    if not midpoint_count:
        return quotes
    message = (
        f"Dropped the minus from {format_count(midpoint_count, 'price')}: in CRSP's files it marks a bid-ask midpoint."
    )
    return quotes.add_finding("midpoint", message, matters=False)


def _use_midpoint(quotes: Quotes, ask: Floats, is_single_symbol: bool) -> Quotes:
    sides = pd.DataFrame({"bid": quotes.values["close"], "ask": ask})
    times = quotes.stamps.sort_key[quotes.stamps.wall != NO_TIME]
    if is_single_symbol and (times[1:] >= times[:-1]).all():  # MetaTrader writes only the side that changed.
        sides = sides.ffill().where(sides.notna().any(axis=1), axis=0)
    midpoints = sides.where(sides > 0).mean(axis=1, skipna=False).to_numpy(copy=True)
    return _replace_values(quotes, close=midpoints).add_finding(
        "midpoint", "The price is midway between bid and ask.", matters=False
    )


def _find_symbol_column(headed_table: HeadedTable) -> int | None:
    """Return the column with a symbol heading, or else one that distinguishes rows with equal timestamps."""
    other_indices = [
        index
        for index in range(len(headed_table.columns))
        if index not in (headed_table.time_index, headed_table.clock_index)
    ]
    numeric = set(headed_table.numeric_indices)
    named = [
        index
        for index in headed_table.find_columns("symbol", other_indices)
        if index not in numeric and sample_cells(headed_table.columns[index])
    ]
    if named or headed_table.spec.fields:
        return next(iter(named), None)
    text_indices = [
        index
        for index in other_indices
        if index not in numeric
        and is_text(headed_table.columns[index])
        and index not in headed_table.find_columns("split")
    ]
    name_indices = headed_table.find_columns("name", other_indices)
    if (text_indices or name_indices) and _has_duplicate_times(headed_table):
        return next(
            (index for index in (*name_indices, *text_indices[:20]) if _is_symbol_key(headed_table, index)), None
        )
    name_indices += [] if any(headed_table.names) else [0]
    return next(
        (index for index in name_indices if index in text_indices and _is_one_ticker(headed_table.columns[index])), None
    )


def _has_duplicate_times(headed_table: HeadedTable) -> bool:
    times = headed_table.stamps.sort_key[headed_table.stamps.wall != NO_TIME]
    return not (times[1:] > times[:-1]).all() and len(pd.unique(times)) < 0.95 * len(times)


def _is_symbol_key(headed_table: HeadedTable, index: int) -> bool:
    if is_text(headed_table.columns[index]) and (
        has_times(headed_table.columns[index]) or has_clocks(headed_table.columns[index], False)
    ):
        return False
    if {cell.lower() for cell in sample_cells(headed_table.columns[index])} in _TRADE_SIDES:
        return False
    rows = pd.DataFrame({"time": headed_table.stamps.sort_key, "key": headed_table.columns[index].to_pandas()}).dropna()
    # A trade's side or venue also distinguishes some rows with equal timestamps, but only at random.
    max_duplicate_rate = min(0.02, rows["time"].duplicated().mean() / 25)
    return bool(len(rows) and rows.duplicated().mean() < max_duplicate_rate and rows["key"].nunique() <= len(rows) / 2)


def _is_one_ticker(column: pa.Array) -> bool:
    cells = set(sample_cells(column))
    return len(cells) == 1 and is_ticker(cells.pop())


def _encode_symbols(origin: str, column: pa.Array, has_date: Flags) -> tuple[list[str], Ints]:
    """Return the symbols, and each row's symbol index or -1. BP, bp and BP. merge into the most frequent form."""
    codes, cells = pd.factorize(pc.cast(column, pa.string()).to_pandas(), use_na_sentinel=False)
    counts = np.bincount(codes[has_date], minlength=len(cells))  # A footer or a repeated header has no date.
    limits.check_count(origin, int(np.count_nonzero(counts)), limits.MAX_SYMBOLS, "symbols")
    texts = [
        _normalize_symbol(cell) if count and isinstance(cell, str) else ""
        for cell, count in zip(cells, counts, strict=True)
    ]
    key_codes, keys = pd.factorize(np.array([text.upper().rstrip(".") or None for text in texts], object))
    symbol_by_key = {key_codes[index]: texts[index] for index in np.argsort(-counts, kind="stable")[::-1]}
    return [symbol_by_key[key_code] for key_code in range(len(keys))], key_codes[codes]


def _split_by_symbol(quotes: Quotes, column: pa.Array, currencies: pa.Array | None) -> list[Quotes]:
    has_date = quotes.stamps.wall != NO_TIME
    symbols, groups = _encode_symbols(quotes.origin, column, has_date)
    if len(symbols) <= 1:
        quotes = replace(quotes, currency=_read_currency(currencies))
        return [replace(quotes, symbol=symbols[0], label=quotes.symbol) if symbols else quotes]
    if "close" in map(str.lower, symbols):
        raise DataError(f"{quotes.origin} gives Close a row of its own. Save it with one column for each price.")
    if unnamed_count := np.count_nonzero((groups < 0) & has_date):
        quotes = quotes.add_finding(
            "unreadable_rows", f"Left out {format_count(int(unnamed_count), 'row')} with no symbol."
        )
    order = np.argsort(groups, kind="stable")
    bounds = groups[order].searchsorted(np.arange(len(symbols) + 1))
    row_groups = (order[first:last] for first, last in pairwise(bounds))
    parts = (replace(quotes[rows], currency=_read_currency(currencies, rows)) for rows in row_groups)
    # Report file-level findings once.
    return [
        replace(part, symbol=symbol, label=quotes.symbol, findings=quotes.findings if symbol == symbols[0] else ())
        for symbol, part in zip(symbols, parts, strict=True)
    ]


def _normalize_symbol(cell: str) -> str:
    """Remove the leading apostrophe or ="..." that forces a spreadsheet cell to be text."""
    cell = re.sub(r'^="(.*)"$', r"\1", unicodedata.normalize("NFKC", cell).strip())
    return sanitize_text(re.sub(rf"^'(?={FORMULA_PATTERN}|\d)", "", cell)).strip()
