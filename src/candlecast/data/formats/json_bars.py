"""JSON reader that extracts the largest list of bars at any nesting level."""

import json
from collections.abc import Iterator
from typing import Any

from candlecast.data import limits
from candlecast.data.formats.grid import (
    PRICE_SCHEMA,
    find_first_price_row,
    format_cell,
    normalize_header,
    to_text_columns,
)
from candlecast.data.parsing.table import Table
from candlecast.data.parsing.times import is_time
from candlecast.data.quotes import PRICE_FIELDS
from candlecast.data.schema.names import AMBIGUOUS_RANK, match_heading
from candlecast.errors import DataError

_MAX_DEPTH = 8
_QUOTE_SIDES = ("bid", "ask", "mid")
_Grid = tuple[list[str], list[list[Any]]]


def read_json(data: bytes, origin: str, label: str) -> list[Table]:
    """Return the largest price table in the document, or one table for each symbol key."""
    limits.check_bytes(origin, len(data), limits.MAX_PYTHON_PARSE_BYTES, "JSON")
    document = _parse_document(data, origin)
    grids = [(key, grid) for key, grid in _find_grids(origin, document, label, _MAX_DEPTH) if _has_dated_rows(grid)]
    if not grids:
        raise PRICE_SCHEMA.create_not_found_error(origin)
    _, largest = max(
        grids,
        key=lambda candidate: (
            _has_close_heading(candidate[0], candidate[1]),
            len(candidate[1][1]) * len(candidate[1][1][0]),
        ),
    )
    # Lists with equal headings under upper-case keys are separate symbols.
    siblings = [(key, grid) for key, grid in grids if key.isupper() and grid[0] == largest[0]]
    selected = siblings if len({key for key, _ in siblings}) == len(siblings) > 1 else [(label, largest)]
    return [_build_table(grid, origin, key) for key, grid in selected]


def _parse_document(data: bytes, origin: str) -> Any:
    try:
        try:
            return json.loads(data)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
            return json.loads(b"[" + b",".join(line for line in data.splitlines() if line.strip()) + b"]")  # JSON Lines
    except (ValueError, RecursionError) as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise DataError(f"{origin} is not valid JSON: {reason}. Download it again.") from error


def _find_grids(origin: str, node: Any, key: str, depth: int) -> Iterator[tuple[str, _Grid]]:
    """Yield each part of `node` that can be interpreted as a table, with its key."""
    if not depth or not isinstance(node, list | dict) or not node:
        return
    if isinstance(node, list):
        if all(isinstance(row, list) for row in node):
            yield key, ([], node)
        elif all(isinstance(row, dict) for row in node):
            yield key, _convert_records(origin, node)
        elif all(isinstance(row, str) and "," in row for row in node):
            yield key, ([], [row.split(",") for row in node])
        children = [(key, child) for child in node] if len(node) < 5 else []
    elif all(is_time(name) for name in list(node)[:5]):
        rows = [{"date": name} | (row if isinstance(row, dict) else {"close": row}) for name, row in node.items()]
        yield key, _convert_records(origin, rows)
        children = []
    else:
        if (grid := _convert_columns(node)) and _has_dated_rows(grid):
            yield key, grid
            return
        children = list(node.items())
    for name, child in children:
        yield from _find_grids(origin, child, name, depth - 1)


def _convert_records(origin: str, rows: list[dict[str, Any]]) -> _Grid:
    flat_rows = [dict(_flatten_object(row, 3)) for row in rows]
    names = list(dict.fromkeys(name for row in flat_rows for name in row))
    limits.check_shape(origin, len(flat_rows), len(names))
    return names, [[row.get(name) for name in names] for row in flat_rows]


def _flatten_object(node: dict[str, Any], depth: int) -> Iterator[tuple[str, Any]]:
    for name, value in node.items():
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
            value = value[0]
        if isinstance(value, dict) and depth:
            # In {"close": {"bid": 1, "ask": 2}} the outer key names the field.
            is_price_key = (role := match_heading(name)) and role.field in PRICE_FIELDS and role.rank < AMBIGUOUS_RANK
            for inner_name, leaf in _flatten_object(value, depth - 1):
                yield (
                    name
                    if inner_name.startswith("$")
                    else f"{name} {inner_name}"
                    if is_price_key or name in _QUOTE_SIDES
                    else inner_name,
                    leaf,
                )
        else:
            yield name, value


def _convert_columns(node: dict[str, Any]) -> _Grid | None:
    """Convert an object that has column names and rows, or one list or mapping for each column."""
    names, rows = node.get("columns", node.get("column_names", node.get("fields"))), node.get("data", node.get("items"))
    if isinstance(names, list) and isinstance(rows, list) and rows and all(isinstance(row, list) for row in rows):
        index = node.get("index")
        if isinstance(index, list) and len(index) == len(rows):
            return ["", *map(str, names)], [[key, *row] for key, row in zip(index, rows, strict=True)]
        return list(map(str, names)), rows
    if all(isinstance(child, dict) and child and _is_scalar(next(iter(child.values()))) for child in node.values()):
        keys = list(next(iter(node.values())))
        if all(child.keys() == set(keys) for child in node.values()):
            return ["", *node], [[key, *(child[key] for child in node.values())] for key in keys]
    lists = {
        name: values
        for name, values in _flatten_object(node, 3)
        if isinstance(values, list) and values and _is_scalar(values[0])
    }
    length = max(map(len, lists.values()), default=0)
    lists = {name: values for name, values in lists.items() if len(values) == length}
    return (list(lists), [list(row) for row in zip(*lists.values(), strict=True)]) if len(lists) > 1 else None


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, list | dict)


def _format_rows(rows: list[list[Any]]) -> list[list[str]]:
    return [[_format_value(cell) for cell in row] for row in rows]


def _format_value(value: Any) -> str:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON may contain a lone surrogate.
    return format_cell(value) if value is not None and _is_scalar(value) else ""


def _has_dated_rows(grid: _Grid) -> bool:
    return find_first_price_row([grid[0], *_format_rows(grid[1][:20])]) is not None


def _has_close_heading(key: str, grid: _Grid) -> bool:
    return any((role := match_heading(name)) and role.field == "close" for name in (key, *grid[0]))


def _build_table(grid: _Grid, origin: str, label: str) -> Table:
    rows = [grid[0], *_format_rows(grid[1])]
    start = find_first_price_row(rows) or 1
    columns = to_text_columns(origin, rows[start:])
    return Table(origin, label, normalize_header(rows[:start], len(columns)), columns, start, "item", "point")
