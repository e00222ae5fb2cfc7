"""Readers for files, archives and in-memory tables. The format is detected from content, not from the file name."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, Protocol, runtime_checkable
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd
import pyarrow as pa
lazy from charset_normalizer import from_bytes
lazy from pyarrow import ipc, parquet

from candlecast.data import limits
from candlecast.data.formats.delimited import read_delimited
from candlecast.data.formats.grid import PRICE_SCHEMA, TableSchema
from candlecast.data.formats.json_bars import read_json
from candlecast.data.formats.workbook import is_workbook, read_workbook
from candlecast.data.parsing.table import Table
from candlecast.data.schema.names import match_heading
from candlecast.errors import DataError

# A price file has too little text for general detection, so only common code pages are candidates.
_ENCODINGS = "utf_16 utf_16_le utf_16_be utf_32 cp1252 cp1250 cp1251 cp1254 gb18030 cp932 cp949 cp950 cp874"
_INVISIBLE_CHARACTERS = re.compile("[\ufeff\u061c\u200b\u200e\u200f\u202a-\u202e]")


_SUFFIXES = re.compile(
    r"(\.(csv|tsv|txt|dat|prn|json|jsonl|ndjson|xlsx|xlsm|xls|ods|parquet|pq|feather|gz|bz2|xz|zst|zip))+$", re.I
)
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
}
_CORRUPTION_ERRORS = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
    pa.ArrowException,
    UnicodeError,
)
_WORKBOOK_SIGNATURES, _COLUMNAR_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"), (b"PAR1", b"ARROW1")
"""Leading bytes of each format."""
_CHUNK_BYTES = 2**22
_OUTPUT_HEADINGS = ({b"model", b"cutoff", b"step"}, {b"trial", b"state", b"score"})
_OUTPUT_DOCUMENT = re.compile(
    rb'(?s)\{.*"(?:verdict": \{|candlecast": ")'  # summary.json and model.json
    rb"|(?i:<!doctype html>).*candlecast"
    rb"|.*^\[(?:\w+\.)*backbone\]",  # recipe.toml
    re.MULTILINE,
)

FileLoader = tuple[str, Callable[[], list[Table]]]
"""The label of a file, and a function that reads its tables."""


def strip_extensions(name: str) -> str:
    """Remove data file extensions from `name`: `MC.PA.csv` becomes `MC.PA`."""
    return _SUFFIXES.sub("", name) or name


def is_price_file(name: str) -> bool:
    """Return whether `name` has a supported extension and is not a hidden or lock file."""
    return bool(_SUFFIXES.search(name)) and not name.startswith((".", "~$"))


def is_output(path: Path) -> bool:
    """Return whether the file is a candlecast output. Content decides, since a price file may be named forecast.csv."""
    if re.fullmatch(r"weights-[0-9a-f]+\.safetensors", path.name):
        return True
    try:
        if not path.is_file():  # A pipe can be read only once.
            return False
        with path.open("rb") as file:
            head = file.read(4096)
        if head.startswith(b"PAR1"):
            head = ",".join(parquet.read_schema(path).names).encode()
    except _CORRUPTION_ERRORS:
        return False  # The reader reports the error.
    headings = set(re.findall(rb"\w+", head.partition(b"\n")[0]))
    return any(names <= headings for names in _OUTPUT_HEADINGS) or bool(_OUTPUT_DOCUMENT.match(head))


def list_price_files(directory: Path) -> list[Path]:
    """Return the price files at the top level of `directory`, sorted by path."""
    return sorted(
        path for path in directory.iterdir() if is_price_file(path.name) and path.is_file() and not is_output(path)
    )


def create_loaders(path: Path) -> Iterator[FileLoader]:
    """Yield a loader for each file in a directory or archive, or for `path` itself, so that failures are isolated."""
    if is_output(path):
        raise DataError(f"{path} is a result that candlecast wrote, not prices. Name the price file instead.")
    if not path.is_dir():
        yield from _translate_errors(str(path), partial(_create_file_loaders, path))
        return
    files = _translate_errors(str(path), partial(list_price_files, path))
    _check_file_count(str(path), len(files))
    for file in files:
        yield strip_extensions(file.name), partial(_load_file, file)


def _load_file(path: Path) -> list[Table]:
    return [table for _, load in create_loaders(path) for table in load()]


def _translate_errors(origin: str, action: Callable[[], list[Any]]) -> list[Any]:
    """Run `action`, and convert I/O, memory and decoding errors to `DataError`."""
    try:
        return action()
    except DataError:
        raise
    except MemoryError as error:
        raise DataError(f"{origin} does not fit in memory. Split it, or save fewer or longer bars.") from error
    except (
        *_CORRUPTION_ERRORS,
        NotImplementedError,
        RuntimeError,
        ValueError,
        ParseError,
    ) as error:  # zipfile raises the three built-in types.
        if isinstance(error, OSError) and error.strerror:
            raise DataError(f"Cannot read {origin}: {error.strerror}. Check the path and its permissions.") from error
        raise DataError(f"{origin} is damaged, truncated or encrypted ({error}). Download or save it again.") from error


def _check_file_count(origin: str, count: int) -> None:
    if not count:
        raise DataError(f"{origin} holds no price file (CSV, text, JSON, Excel or Parquet) at its top level.")
    limits.check_count(origin, count, limits.MAX_SYMBOLS, "files")


def _create_file_loaders(path: Path) -> list[FileLoader]:
    origin, label = str(path), strip_extensions(path.name)
    limits.check_bytes(origin, path.stat().st_size, limits.MAX_FILE_BYTES)
    data = path.read_bytes() if path.is_file() else _read_stream(lambda: path.open("rb"), origin, rereadable=False)
    if not data.startswith(b"PK") or is_workbook(archive := zipfile.ZipFile(io.BytesIO(data))):
        return [(label, partial(_translate_errors, origin, partial(_parse_tables, data, origin, label)))]
    members = [
        member
        for member in archive.infolist()
        if is_price_file(PurePosixPath(member.filename).name) and not member.is_dir()
    ]
    _check_file_count(origin, len(members))
    limits.check_bytes(origin, sum(member.file_size for member in members), limits.MAX_FILE_BYTES)
    return [_create_member_loader(archive, member, origin) for member in members]


def _create_member_loader(archive: zipfile.ZipFile, member: zipfile.ZipInfo, origin: str) -> FileLoader:
    label, origin = strip_extensions(PurePosixPath(member.filename).name), f"{member.filename} in {origin}"
    return label, partial(
        _translate_errors,
        origin,
        lambda: _parse_tables(_read_stream(lambda: archive.open(member), origin), origin, label),
    )


def _read_stream(opener: Callable[[], IO[bytes]], origin: str, rereadable: bool = True) -> bytes:
    """Read a stream within the limits. A large `rereadable` stream is measured first, to reject it in little memory."""
    chunks: list[bytes] | None = []
    size = line_count = cell_count = 0
    with opener() as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            size, line_count = size + len(chunk), line_count + limits.count_occurrences(chunk, "\n")
            cell_count += max(limits.count_occurrences(chunk, delimiter) for delimiter in ",;\t")
            limits.check_count(origin, line_count - 1, limits.MAX_ROWS, "rows")
            limits.check_count(origin, cell_count, limits.MAX_CELLS, "cells")
            limits.check_bytes(origin, size, limits.MAX_FILE_BYTES)
            if not line_count and b"\r" not in chunk:
                limits.check_bytes(origin, size, limits.MAX_PYTHON_PARSE_BYTES, "a file of one line")
            if chunks is not None:
                chunks.append(chunk)
                chunks = None if rereadable and size > limits.MAX_PYTHON_PARSE_BYTES else chunks
    if chunks is not None:
        return b"".join(chunks)
    with opener() as stream:
        return stream.read(size)


def _decompress(data: bytes, origin: str) -> bytes:
    opener = next(
        (decompressor for signature, decompressor in _DECOMPRESSORS.items() if data.startswith(signature)), None
    )
    return _read_stream(lambda: opener(io.BytesIO(data)), origin) if opener else data


def read_record_file(path: Path, schema: TableSchema) -> list[Table]:
    """Read a file of holdings, levels or events, of at most `limits.MAX_RECORD_BYTES` after decompression."""

    def load() -> list[Table]:
        with path.open("rb") as file:
            data = _decompress(file.read(limits.MAX_RECORD_BYTES + 1), str(path))
        if len(data) > limits.MAX_RECORD_BYTES:
            raise DataError(f"{path} exceeds the limit of {limits.MAX_RECORD_BYTES >> 20} MB. Remove some rows.")
        return _parse_tables(data, str(path), strip_extensions(path.name), schema)

    return _translate_errors(str(path), load)


def _parse_tables(data: bytes, origin: str, label: str, schema: TableSchema = PRICE_SCHEMA) -> list[Table]:
    data = _decompress(data, origin)
    if data.startswith(_WORKBOOK_SIGNATURES):
        return read_workbook(data, origin, label, schema)
    if data.startswith(_COLUMNAR_SIGNATURES):
        return [read_frame(_read_columnar(data, origin).to_pandas(), origin, label)]
    data, code_page = _convert_to_utf8(data, origin)
    head = data[:1000].lstrip().lower()
    if head.startswith((b"<!doctype", b"<html", b"<?xml")):
        raise DataError(f"{origin} is a web page or XML, not a table. Download it again, as CSV.")
    if schema.is_time_series and re.match(rb'\{\s*["}]|\[\s*[\[\]{]', head):
        return read_json(data, origin, label)
    return [replace(read_delimited(data, origin, label, schema), code_page=code_page)]


def _read_columnar(data: bytes, origin: str) -> pa.Table:
    """Read Parquet or Feather in batches, because a small compressed file can expand to gigabytes."""
    if data.startswith(b"PAR1"):
        file = parquet.ParquetFile(pa.BufferReader(data))
        limits.check_shape(origin, file.metadata.num_rows, file.metadata.num_columns)
        schema, batches = file.schema_arrow, file.iter_batches()
    else:
        file = ipc.open_file(pa.BufferReader(data))
        schema, batches = file.schema, map(file.get_batch, range(file.num_record_batches))
    read_batches, size = [], 0
    for batch in batches:
        read_batches.append(batch)
        size += batch.nbytes
        limits.check_bytes(origin, size, limits.MAX_FILE_BYTES)
    return pa.Table.from_batches(read_batches, schema)


def _convert_to_utf8(data: bytes, origin: str) -> tuple[bytes, str | None]:
    """Return `data` as UTF-8, and the code page if it had to be inferred."""
    if data.isascii() and b"\0" not in data[:100]:
        return data, None
    text, detected = data.decode(errors="replace"), None
    if "\ufffd" in text or "\0" in text[:100]:
        detected = from_bytes(data, steps=1, threshold=100, cp_isolation=_ENCODINGS.split()).best()
        text = str(detected or "\0")
    if "\0" in text[:4000]:
        raise DataError(f"{origin} is not text, a workbook, Parquet or JSON. Save it as CSV in UTF-8.")
    return _INVISIBLE_CHARACTERS.sub(
        "", text
    ).encode(), detected.encoding if detected and "utf" not in detected.encoding else None


@runtime_checkable
class ArrowStream(Protocol):
    """The Arrow stream interface of Polars, Arrow and DuckDB tables."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def read_frame(frame: pd.DataFrame | pd.Series | ArrowStream, origin: str, label: str) -> Table:
    """Convert an in-memory table. Index levels become leading columns, and column levels become header rows."""
    if not isinstance(frame, pd.DataFrame | pd.Series):
        try:
            frame = pd.DataFrame(pa.table(frame).to_pandas())
        except pa.ArrowException as error:
            raise DataError(f"{origin} is not a table. Give one with a column of dates and one of prices.") from error
    if isinstance(frame, pd.Series):
        if isinstance(frame.name, str) and not match_heading(frame.name):
            label = frame.name
        frame = frame.to_frame("close")
    limits.check_shape(origin, *frame.shape)
    levels = [] if isinstance(frame.index, pd.RangeIndex) else range(frame.index.nlevels)
    index = [frame.index.get_level_values(level) for level in levels]
    header = [[str(name) for name in frame.columns.get_level_values(level)] for level in range(frame.columns.nlevels)]
    if isinstance(frame.columns, pd.RangeIndex):
        header = [[""] * frame.shape[1]]
    names = [str(level.name or "") for level in index]
    header = [(names if row_index == 0 else [""] * len(names)) + row for row_index, row in enumerate(header)]
    columns = [pd.Series(level) for level in index] + [frame.iloc[:, position] for position in range(frame.shape[1])]
    return Table(origin, label, header, [_to_arrow(column) for column in columns], decimal="point")


def _to_arrow(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.SparseDtype):
        column = pd.Series(np.asarray(column))
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object).infer_objects()
    inferred_type = pd.api.types.infer_dtype(column) if column.dtype == object else None
    if inferred_type in ("decimal", "floating", "integer", "mixed-integer-float"):
        column = pd.to_numeric(column).astype(float)
    elif inferred_type or column.dtype.kind not in "iufM":
        column = column.astype("str")  # For example, times with mixed UTC offsets.
    return pa.array(column, from_pandas=True)
