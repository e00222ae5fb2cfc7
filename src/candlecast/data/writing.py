"""Atomic CSV and Parquet output. CSV cells are escaped against spreadsheet formula injection."""

import os
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv
lazy from pyarrow.parquet import ParquetWriter

from candlecast.atomic import replace_file
from candlecast.errors import SettingsError
from candlecast.messages import Option

_THREAD_COUNT = min(pa.cpu_count(), 4)
_BATCH_ROWS = 65_536
_DICTIONARY_COLUMNS = ["model", "symbol", "cutoff", "step", "time", "last"]  # low cardinality
_PRICES_HEADER = b"symbol,time,open,high,low,close,volume"

PARQUET_METADATA_KEY = b"written_by_candlecast"
"""The Parquet metadata key that identifies files written by this module."""
FORMULA_PATTERN = r"'*\s*[=+\-@]|'*[\t\r]"
"""The prefix of text that a spreadsheet would evaluate. The writer prepends an apostrophe; the reader strips it."""


def write_csv(frames: Iterable[pd.DataFrame], path: str | Path) -> None:
    """Concatenate `frames`, which share their columns, into the CSV file `path`. Omit the index; write NaN as empty."""
    pending: deque[Future[pa.Buffer]] = deque()
    with (
        replace_file(Path(path)) as temporary_path,
        pa.output_stream(str(temporary_path), compression="detect") as file,
        ThreadPoolExecutor(_THREAD_COUNT) as pool,  # Arrow formats numbers without holding the GIL.
    ):
        for frame_index, frame in enumerate(frames):
            if frame_index == 0:
                names, _ = _escape_formulas(pa.array([str(name) for name in frame.columns]))
                file.write(pd.DataFrame(columns=names.to_pylist()).to_csv(index=False, lineterminator="\n").encode())
            for batch in pa.Table.from_pandas(frame, preserve_index=False, nthreads=1).to_batches(_BATCH_ROWS):
                pending.append(pool.submit(_serialize_batch, batch))
                if len(pending) > 2 * _THREAD_COUNT:
                    file.write(pending.popleft().result())
        for future in pending:
            file.write(future.result())


def write_parquet(frames: Iterable[pd.DataFrame], path: Path) -> None:
    """Write one row group per frame to `path`. Each frame is cast to the first one's schema, including its zone."""
    with replace_file(path) as temporary_path, ExitStack() as stack:
        writer = None
        for frame in frames:
            table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
            writer = writer or stack.enter_context(
                ParquetWriter(
                    temporary_path,
                    table.schema.with_metadata({PARQUET_METADATA_KEY: b""}),
                    use_dictionary=_DICTIONARY_COLUMNS,
                )
            )
            writer.write_table(table.cast(writer.schema))


def _serialize_batch(batch: pa.RecordBatch) -> pa.Buffer:
    columns = [_escape_formulas(column) for column in batch.columns]
    # Arrow's "needed" style quotes every string cell, so use it only for batches that require quoting.
    quoting_style = "needed" if any(needs_quotes for _, needs_quotes in columns) else "none"
    table = pa.table([column for column, _ in columns], names=[str(index) for index in range(len(columns))])
    buffer = pa.BufferOutputStream()
    csv.write_csv(table, buffer, csv.WriteOptions(include_header=False, quoting_style=quoting_style))
    return buffer.getvalue()


def check_prices_file(path: Path, inputs: Iterable[Path]) -> None:
    """Check that prices can be saved to `path`, overwriting at most a previously saved price table.

    Raises:
        SettingsError: `path` has a non-CSV extension, is one of `inputs`, or is an existing file of another kind.
    """
    if path.suffix.lower() in (".xlsx", ".xls", ".parquet", ".json", ".zip", ".xz") or not path.name:
        raise SettingsError(
            t"Prices are saved as CSV, but {Option('out', path)} is not a CSV path. Use the extension .csv or .csv.gz."
        )
    check_not_input(path, inputs)
    if os.path.exists(path) and not _is_prices_file(path):  # noqa: PTH110 (Path.exists can raise)
        raise SettingsError(
            t"{Option('out', path)} exists and was not saved by candlecast. Move the file, or choose another path."
        )


def _is_prices_file(path: Path) -> bool:
    """Return whether `path` is an empty file or starts with the header of a saved price table."""
    try:
        if not path.is_file():
            return False
        with pa.input_stream(str(path), compression="detect") as file:
            return file.read(len(_PRICES_HEADER)) in (b"", _PRICES_HEADER)
    except OSError:
        return False


def check_not_input(path: Path, inputs: Iterable[Path]) -> None:
    """Raise `SettingsError` if the output `path` is one of `inputs`."""
    if is_any_same_file(path, inputs):
        raise SettingsError(f"Output path {path} is also a source of this run. Choose another output path.")


def is_any_same_file(path: Path, files: Iterable[Path]) -> bool:
    """Return whether `path` is one of `files`. Compares file identity, since links and letter case alias names."""
    for file in files:
        with suppress(OSError):
            if path.samefile(file):
                return True
    return False


def _escape_formulas(column: pa.Array) -> tuple[pa.Array, bool]:
    """Return `column` with formula prefixes escaped, and whether it requires quoting."""
    if pa.types.is_dictionary(column.type):
        labels, needs_quotes = _escape_formulas(column.dictionary)
        return labels.take(column.indices), needs_quotes
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column, False
    if not pc.any(pc.match_substring_regex(column, f'^(?:{FORMULA_PATTERN})|[,"\r\n]')).as_py():
        return column, False
    return pc.replace_substring_regex(column, f"^({FORMULA_PATTERN})", r"'\1", max_replacements=1), True
