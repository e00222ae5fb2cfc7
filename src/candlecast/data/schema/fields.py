"""Assignment of columns to the bar fields of each symbol, by heading or by value."""

from collections.abc import Mapping, Sequence
from itertools import permutations

import numpy as np

from candlecast.arrays import Floats
from candlecast.data.parsing import numbers
from candlecast.data.parsing.table import sample_cells
from candlecast.data.quotes import BAR_FIELDS, PRICE_FIELDS
from candlecast.data.schema.headed_table import HeadedTable
from candlecast.data.schema.names import AMBIGUOUS_RANK, is_derived
from candlecast.data.timestamps import NO_TIME
from candlecast.errors import DataError
from candlecast.messages import Option
from candlecast.text import quote_cell

Fields = dict[str, int]
"""Column index by field name."""

_MAX_PRICE_CANDIDATES = 10
_MAX_UNCHECKED_ROWS = 20


_CORPORATE_ACTIONS = ("split", "dividend")
_MAX_INFERENCE_ROWS = 3000
_MAX_INFERENCE_COLUMNS = 40


def match_fields(headed_table: HeadedTable, indices: Sequence[int]) -> Fields | None:
    """Assign the columns `indices` to fields by heading. Return None if no heading matches the close."""
    candidates = {field: headed_table.find_columns(field, indices) for field in BAR_FIELDS}
    fields = {
        field: _find_first_nonzero(headed_table, column_indices)
        for field, column_indices in candidates.items()
        if column_indices
    }
    if "adj_close" in fields and (
        "close" not in fields or _get_rank(headed_table, fields["close"]) > AMBIGUOUS_RANK + 1.5
    ):
        fields["close"] = fields.pop("adj_close")
    if "close" not in fields or (
        _get_rank(headed_table, fields["close"]) >= AMBIGUOUS_RANK and _is_turnover(headed_table, fields)
    ):
        return None
    close = fields["close"]
    for index in candidates["close"]:
        is_duplicate = index != close and headed_table.names[index].lower() == headed_table.names[close].lower()
        if is_duplicate and not headed_table.columns[index].equals(headed_table.columns[close]):
            raise DataError(
                t"{headed_table.table.origin} has several columns headed {quote_cell(headed_table.names[index])}. "
                t"Add the symbol to each heading, or select one with {Option('fields')}."
            )
    return fields


def _find_first_nonzero(headed_table: HeadedTable, indices: list[int]) -> int:
    """Skip all-zero columns, such as MetaTrader's real volume for currencies, or the close of an untraded future."""
    nonzero_indices = (
        index for index in indices if any(cell.strip("0.,") for cell in sample_cells(headed_table.columns[index], 12))
    )
    return next(nonzero_indices, indices[0]) if len(indices) > 1 else indices[0]


def _get_rank(headed_table: HeadedTable, index: int) -> float:
    role = headed_table.roles[index]
    return role.rank if role else 0


def _is_turnover(headed_table: HeadedTable, fields: Fields) -> bool:
    """Return whether the column matched as the close, such as Value, is the traded value instead."""
    if not {"high", "low"} <= fields.keys():
        return False
    mark = headed_table.get_decimal_mark([fields["high"], fields["low"]])
    close, high = (
        numbers.parse_with_fallback(headed_table.columns[fields[name]][:200], mark) for name in ("close", "high")
    )
    return bool(np.count_nonzero(close > 100 * high) > np.count_nonzero(close <= 100 * high))


def complete_fields(headed_table: HeadedTable, fields: Fields, symbol_index: int | None) -> Fields:
    """Add to `fields` any unmatched open, high and low that the values identify unambiguously."""
    named_fields = {field: index for field, index in fields.items() if field in PRICE_FIELDS}
    unknown = _find_unmatched_columns(headed_table)
    if (
        len(named_fields) == len(PRICE_FIELDS)
        or not len(PRICE_FIELDS) - len(named_fields) <= len(unknown) <= _MAX_INFERENCE_COLUMNS
    ):
        return fields
    columns = _sample_sorted_columns(
        headed_table, [*named_fields.values(), *unknown], symbol_index, list(named_fields.values())
    )
    return fields | (_infer_bar_fields(columns, named_fields) or {})


def infer_fields(headed_table: HeadedTable, symbol_index: int | None) -> Fields | None:
    """Infer the fields from the values, for a table in which no heading matches the close."""
    indices = headed_table.numeric_indices
    if not set(indices) - {index for field in _CORPORATE_ACTIONS for index in headed_table.find_columns(field)}:
        raise create_no_close_error(headed_table)
    if len(indices) > _MAX_INFERENCE_COLUMNS:
        return None
    columns = _sample_sorted_columns(headed_table, indices, symbol_index, indices[:4])
    named_fields = {
        field: column_indices[0]
        for field in BAR_FIELDS
        if field != "close" and (column_indices := headed_table.find_columns(field, indices))
    }
    prices = {field: index for field, index in named_fields.items() if field in PRICE_FIELDS}
    unknown = _find_unmatched_columns(headed_table)
    if fields := _infer_bar_fields({index: columns[index] for index in (*prices.values(), *unknown)}, prices):
        other_columns = {index: columns[index] for index in unknown if index not in fields.values()}
        return (
            _infer_other_fields(other_columns, columns[fields["close"]], min(fields.values())) | named_fields | fields
        )
    unnamed = not any(headed_table.names[index].strip("0123456789") for index in indices) and not _are_codes(
        headed_table, indices
    )
    if unnamed or len(indices) == 1 or headed_table.find_columns("volume", indices) == indices[1:]:
        fields = _infer_price_and_volume(columns)
    if fields and (is_derived(headed_table.names[fields["close"]]) or fields["close"] in named_fields.values()):
        raise create_no_close_error(headed_table)
    if fields is None and unnamed:
        raise DataError(
            t"{headed_table.table.origin} has no header, and the close column cannot be inferred from its values. "
            t"Name the columns in order, as in {Option('fields', 'date,open,high,low,close,volume')}."
        )
    return fields


def _find_unmatched_columns(headed_table: HeadedTable) -> list[int]:
    """Return the numeric columns whose heading is neither a field nor a derived value."""
    named = {index for field in (*BAR_FIELDS, *_CORPORATE_ACTIONS) for index in headed_table.find_columns(field)}
    return [
        index
        for index in headed_table.numeric_indices
        if index not in named and not is_derived(headed_table.names[index])
    ]


def _are_codes(headed_table: HeadedTable, indices: Sequence[int]) -> bool:
    """Distinguish numeric tickers such as 600519 from a DataFrame's default headings 0, 1, 2."""
    return all(len(headed_table.names[index]) > 2 for index in indices)


def _sample_sorted_columns(
    headed_table: HeadedTable, indices: list[int], symbol_index: int | None, price_indices: list[int]
) -> dict[int, Floats]:
    """Parse the last rows of one symbol in time order. `price_indices` determine the decimal mark."""
    rows = np.flatnonzero(headed_table.stamps.wall != NO_TIME)[-_MAX_INFERENCE_ROWS:]
    if symbol_index is not None and len(rows):
        symbols = np.asarray(headed_table.columns[symbol_index].take(rows).to_pylist())
        rows = rows[symbols == symbols[-1]]
    rows, mark = (
        rows[np.argsort(headed_table.stamps.sort_key[rows], kind="stable")],
        headed_table.get_decimal_mark(price_indices),
    )
    return {index: numbers.parse_with_fallback(headed_table.columns[index].take(rows), mark) for index in indices}


def assign_close_columns(headed_table: HeadedTable) -> dict[str, Fields]:
    """Return the fields by symbol for a wide table with one close column per symbol."""
    empty = [
        index
        for index, column in enumerate(headed_table.columns)
        if headed_table.names[index] and column.null_count == len(column)
    ]
    names = {
        index: headed_table.names[index] or f"column {index + 1}"
        for index in sorted({*headed_table.numeric_indices, *empty})
    }
    ambiguous_indices = {index for field in BAR_FIELDS for index in headed_table.find_columns(field)} | {
        index for index in names if is_derived(names[index])
    }
    ambiguous_indices &= names.keys()
    if not headed_table.has_ticker_headings and (
        len(ambiguous_indices) > len(names) / 2 or any(len(names[index]) > 4 for index in ambiguous_indices)
    ):
        raise create_no_close_error(headed_table)
    if len(set(names.values())) < len(names):
        raise DataError(f"{headed_table.table.origin} has duplicate column headings. Use a distinct symbol for each.")
    return {name: {"close": index} for index, name in names.items()}


def match_fields_by_symbol(headed_table: HeadedTable, symbols: Sequence[str]) -> dict[str, Fields]:
    """Return the fields by symbol for a wide table with several columns per symbol."""
    members: dict[str, list[int]] = {}
    for index in headed_table.numeric_indices:
        if index < len(symbols) and symbols[index]:
            members.setdefault(symbols[index], []).append(index)
    groups = {
        symbol: fields
        for symbol, column_indices in members.items()
        if (fields := match_fields(headed_table, column_indices))
    }
    if not groups:
        raise create_no_close_error(headed_table)
    # Retain a symbol whose closes are all empty, so that it is reported.
    closes = (
        index
        for index in headed_table.find_columns("close")
        if index != headed_table.time_index and symbols[index] and symbols[index] not in groups
    )
    return groups | {symbols[index]: {"close": index} for index in closes}


def find_extra_columns(headed_table: HeadedTable, fields: Fields) -> Fields:
    """Return the indices of the remaining numeric columns by lower-case heading."""
    extra_columns: Fields = {}
    for index in headed_table.numeric_indices:
        name = headed_table.names[index].lower()
        if name and name not in BAR_FIELDS and index not in fields.values():
            extra_columns.setdefault(name, index)
    return extra_columns


def create_no_close_error(headed_table: HeadedTable) -> DataError:
    return DataError(
        t"{headed_table.table.origin}: no column holds closing prices{headed_table.format_column_list()}. "
        t"Rename that column to Close, or name the columns in order, as in {Option('fields', 'date,skip,close')}."
    )


def _infer_bar_fields(columns: Mapping[int, Floats], named_fields: Fields) -> Fields | None:
    """Infer open, high, low and close, consistent with `named_fields`, from columns in ascending time order."""
    tried: set[int] = set()
    for anchor in named_fields.values() or columns:
        if anchor not in tried:
            candidates = [index for index in columns if _have_same_level(columns[index], columns[anchor])][
                :_MAX_PRICE_CANDIDATES
            ]
            tried.update(candidates)
            if len(candidates) >= 4 and (
                fields := _infer_ohlc({index: columns[index] for index in candidates}, named_fields)
            ):
                return fields
    return None


def _infer_other_fields(columns: Mapping[int, Floats], close: Floats, first_price_index: int) -> Fields:
    """Infer the adjusted close and the volume. Columns after `first_price_index` are preferred."""
    order = sorted(columns, key=lambda index: index < first_price_index)
    fields = {"adj_close": order[0]} if order and _is_adjusted(columns[order[0]], close) else {}
    volumes = (index for index in order if index not in fields.values() and _is_volume(columns[index], close))
    return fields if (volume := next(volumes, None)) is None else fields | {"volume": volume}


def _infer_price_and_volume(columns: Mapping[int, Floats]) -> Fields | None:
    """Assign a single price column, or a price and a column too volatile to be another price."""
    order = list(columns)
    if len(order) == 1:
        return {"close": order[0]}
    if len(order) == 2 and _compute_volatility(columns[order[1]]) > 5 * _compute_volatility(columns[order[0]]):
        return {"close": order[0], "volume": order[1]}
    return None


def _compute_log_ratios(first: Floats, second: Floats) -> Floats:
    is_valid = (first > 0) & (second > 0) & np.isfinite(first) & np.isfinite(second)
    return np.log(first[is_valid]) - np.log(second[is_valid])


def _have_same_level(first: Floats, second: Floats) -> bool:
    ratios = _compute_log_ratios(first, second)
    return bool(len(ratios) and np.median(np.abs(ratios)) < 0.25 and np.std(np.clip(ratios, -1, 1)) < 0.3)


def _compute_distance(first: Floats, second: Floats) -> float:
    magnitudes = np.abs(_compute_log_ratios(first, second))
    return float(magnitudes.mean()) if len(magnitudes) else 0.0


def _compute_volatility(values: Floats) -> float:
    return _compute_distance(values[1:], values[:-1])


def _infer_ohlc(columns: Mapping[int, Floats], named_fields: Fields) -> Fields | None:
    """Select as high and low the first pair of columns that tightly bounds two others."""
    is_valid = np.logical_and.reduce([(column > 0) & np.isfinite(column) for column in columns.values()])
    if is_valid.sum() < 2:
        return None
    columns = {index: column[is_valid] for index, column in columns.items()}
    min_distance = 4 * float(np.median([_compute_volatility(column) for column in columns.values()]))
    ranges = _list_pairs(list(columns), named_fields, "high", "low")
    for high, low in sorted(
        ranges, key=lambda pair: (max(_compute_distance(*map(columns.__getitem__, pair)), min_distance), max(pair))
    ):
        top, bottom = columns[high], columns[low]
        inside = [
            index
            for index, column in columns.items()
            if index not in (high, low) and min((column <= top).mean(), (column >= bottom).mean()) >= 0.85
        ]
        if (top > bottom).any() and (bodies := _list_pairs(inside, named_fields, "open", "close")):
            # An open is near the previous close, but a close is two candle bodies from the previous open.
            gaps = {pair: _compute_distance(columns[pair[0]][1:], columns[pair[1]][:-1]) for pair in bodies}
            open_, close = next(pair for pair, gap in gaps.items() if 0.9 * gap <= min(gaps.values()))
            if _are_bars(columns[open_], top, bottom, columns[close]):
                return {"open": open_, "high": high, "low": low, "close": close}
    return None


def _list_pairs(indices: list[int], named_fields: Fields, first: str, second: str) -> list[tuple[int, int]]:
    assigned = {index for field, index in named_fields.items() if field not in (first, second)}
    return [
        (one, other)
        for one, other in permutations((index for index in indices if index not in assigned), 2)
        if named_fields.get(first, one) == one and named_fields.get(second, other) == other
    ]


def _are_bars(open_: Floats, high: Floats, low: Floats, close: Floats) -> bool:
    """Distinguish bars from other ordered columns, such as four symbols or a price between its bands."""
    if len(close) <= _MAX_UNCHECKED_ROWS:
        return True
    volatility = _compute_volatility(close)
    rises_and_falls = min((close >= open_).mean(), (close <= open_).mean()) >= 0.1
    is_continuous = _compute_distance(open_[1:], close[:-1]) <= 1.3 * volatility
    return bool(
        rises_and_falls and is_continuous and 0.2 * volatility <= _compute_distance(high, low) <= 12 * volatility
    )


def _is_adjusted(values: Floats, close: Floats) -> bool:
    """Return whether the ratio of `values` to `close` is nearly constant between consecutive bars."""
    ratios = _compute_log_ratios(values, close)
    is_constant = len(ratios) > 2 and np.quantile(np.abs(np.diff(ratios)), 0.75) <= 0.05 * _compute_volatility(close)
    return bool(is_constant and np.median(ratios) < np.log(1000))  # The bound excludes market capitalization.


def _is_volume(values: Floats, close: Floats) -> bool:
    is_volatile = not (values > 0).any() or _compute_volatility(values) > _compute_volatility(close)
    return is_volatile and not _have_same_level(values, close) and not (values < 0).any()
