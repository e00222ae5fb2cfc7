"""Input size limits that prevent an invalid or malicious file from exhausting memory."""

import numpy as np

from candlecast.errors import DataError

MAX_FILE_BYTES = 1024 * 2**20
"""Size of one file after decompression."""
MAX_PYTHON_PARSE_BYTES = 64 * 2**20
"""Size of JSON, or of text with rows of unequal length. Both are parsed into Python objects."""
MAX_WORKBOOK_BYTES = 256 * 2**20
"""Size of a workbook after decompression."""
MAX_ROWS = 20_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 150_000_000
MAX_SYMBOLS = 20_000
"""Number of symbols in one file, and of files in one directory or archive."""
MAX_RECORD_BYTES = 32 * 2**20
MAX_RECORDS = 1_000_000
"""Number of rows in a table of events, holdings or levels."""


def check_bytes(origin: str, size: int, limit: int, kind: str = "a file") -> None:
    """Raise `DataError` if `size` exceeds `limit`. Both are in bytes."""
    if size > limit:
        raise DataError(
            f"{origin} holds more than {limit // 2**20:,} MB, the limit for {kind} once unpacked. "
            "Split it, or save fewer or longer bars."
        )


def check_count(origin: str, count: int, limit: int, unit: str) -> None:
    """Raise `DataError` if `count` exceeds `limit`. `unit` is the plural noun for the message."""
    if count > limit:
        raise DataError(f"{origin} has more than {limit:,} {unit}, the limit. Split it into smaller parts.")


def check_shape(origin: str, row_count: int, column_count: int) -> None:
    """Raise `DataError` if a table exceeds the row, column or cell limit."""
    check_count(origin, column_count, MAX_COLUMNS, "columns")
    check_count(origin, row_count, MAX_ROWS, "rows")
    check_count(origin, row_count * column_count, MAX_CELLS, "cells")


def count_occurrences(data: bytes, char: str) -> int:
    """Count the ASCII `char` in `data`. Several times faster than `bytes.count` on large inputs."""
    codes = np.frombuffer(data, np.uint8)
    return sum(
        int(np.count_nonzero(codes[start : start + 2**18] == ord(char))) for start in range(0, len(codes), 2**18)
    )
