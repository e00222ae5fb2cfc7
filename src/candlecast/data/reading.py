"""The entry point that reads one or more sources into validated `Prices`."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from string.templatelib import Interpolation, Template
from typing import Any

import numpy as np
import pandas as pd

from candlecast import progress
from candlecast.data.calendars.recognition import resolve_exchange
from candlecast.data.formats import files
from candlecast.data.formats.files import ArrowStream, read_frame
from candlecast.data.parsing.table import Table
from candlecast.data.prices import Bars, Finding, Prices
from candlecast.data.quality.cleaning import clean_quotes
from candlecast.data.quality.merging import merge_sources
from candlecast.data.quotes import Quotes
from candlecast.data.schema.layout import read_quotes
from candlecast.data.schema.names import match_heading
from candlecast.data.tables.events import add_events
from candlecast.errors import DataError
from candlecast.messages import Message, Option
from candlecast.specs.base import copy_signature
from candlecast.specs.options import ReadOptions
from candlecast.specs.source import SourceSpec
from candlecast.text import sanitize_text
lazy from candlecast.data.providers import fetch_quotes

VALUE_COLUMN = "value"
_TABLE_OPTIONS = {"events", "earnings", "symbol_map"}
_SAMPLE_NAMES = ("sp500", "nasdaq")


type SingleSource = str | os.PathLike[str] | pd.DataFrame | pd.Series | ArrowStream | Prices
type Source = SingleSource | Sequence[SingleSource] | Mapping[str, SingleSource]
type Cleaner = Callable[[Quotes, SourceSpec], tuple[Bars, list[Finding]]]

_PROVIDER_PATTERN = re.compile(r"([A-Za-z][A-Za-z0-9]+):(.*)")  # A one-letter prefix is a Windows drive.
_Failure = tuple[str, DataError]
_Results = Sequence[Quotes | _Failure]
_Job = tuple[str, Callable[[], _Results]]


@copy_signature(ReadOptions)
def read(source: Source, **options: Any) -> Prices:
    """Read and validate prices.

    A file or symbol that cannot be read becomes a finding if any other can be read.

    Args:
        source: A file, a directory, `sample:sp500`, `yahoo:AAPL`, `binance:BTC/USDT`, `eodhd:AAPL.US`, a pandas,
            Polars or Arrow table, or a pandas Series; a list of these; or a dict of them by symbol.
        **options: The fields of `SourceSpec`.

    Returns:
        The bars of each symbol, with the findings.

    Raises:
        DataError: If no symbol can be read.
        SettingsError: If an option is invalid.
    """
    spec = SourceSpec.from_keywords(options)
    return add_events(read_prices(source, spec), spec)


def read_series(source: Source, spec: SourceSpec) -> list[Bars]:
    """Read series that need not be prices, such as a spread or a flag.

    Returns:
        One `Bars` for each series, with the values in `extras[VALUE_COLUMN]`.

    Raises:
        DataError: If any series cannot be read.
    """
    inherited_options = (
        "end",
        "timezone",
        "date_order",
        "decimal",
        *(["interval", "start"] if _is_provider(source) else []),
    )
    spec = SourceSpec(events="none", **{name: getattr(spec, name) for name in inherited_options})
    headings = list(map(str, source.select_dtypes("number"))) if isinstance(source, pd.DataFrame) else []
    label = headings[0] if len(headings) == 1 and not match_heading(headings[0]) else "input"
    results = _run_jobs(list(_create_jobs(source, spec, label)))
    failures = [result for result in results if not isinstance(result, Quotes)]
    series = merge_sources([_to_series_quotes(result) for result in results if isinstance(result, Quotes)])
    bars = _clean_quotes(series, spec, failures, clean_quotes)[0]
    if failures or not bars:
        raise _create_read_error(failures[:1])
    return bars


def _to_series_quotes(quotes: Quotes) -> Quotes:
    """Replace the close by a near-constant placeholder, so that calendar inference runs but no price repair applies."""
    values = quotes.values["close"]
    placeholder = np.where(np.isfinite(values), 2 + quotes.stamps.sort_key / 2**63, np.nan)
    return replace(quotes, values={"close": placeholder, VALUE_COLUMN: values})


def is_source_name(name: str) -> bool:
    """Return whether `name` refers to a file or a provider symbol rather than a column."""
    return bool(_expand_paths(name) or _PROVIDER_PATTERN.fullmatch(name) or files.is_price_file(Path(name).name))


def _is_provider(source: Any) -> bool:
    if isinstance(source, Mapping):
        return all(map(_is_provider, source.values()))
    return (
        isinstance(source, str)
        and bool(_PROVIDER_PATTERN.fullmatch(source))
        and not source.lower().startswith("sample:")
    )


def _run_jobs(jobs: Sequence[_Job]) -> _Results:
    results: list[Quotes | _Failure] = []
    with progress.open_bar("Reading", len(jobs)) as advance:
        for label, job in jobs:
            try:
                results += job()
            except DataError as error:
                results.append((label, error))
            advance()
    return results


def read_prices(source: Source, spec: SourceSpec, cleaner: Cleaner = clean_quotes) -> Prices:
    """Read `source` as `read` does, with a parsed `spec`, but without applying its `events` and `earnings`."""
    resolve_exchange(spec.calendar)  # Validate the calendar name before reading.
    is_unchanged = cleaner is clean_quotes and not spec.model_dump(exclude_none=True, exclude=_TABLE_OPTIONS)
    if isinstance(source, Prices) and is_unchanged:
        return source
    results = _run_jobs(list(_create_jobs(source, spec)))
    failures = [result for result in results if not isinstance(result, Quotes)]
    quotes = merge_sources([result for result in results if isinstance(result, Quotes)])
    bars, findings = _clean_quotes(quotes, spec, failures, cleaner)
    if not bars:
        raise _create_read_error(failures)
    skipped = [
        Finding(
            sanitize_text(label),
            "unreadable",
            _to_printable(t"Left out. {error.message}"),
            cause=_to_printable(error.message),
            remedies=error.remedies,
        )
        for label, error in failures
    ]
    return Prices(bars, skipped + findings)


def list_source_files(source: Source) -> list[Path]:
    """List the files that `read(source)` would open as prices, without parsing them."""
    if isinstance(source, str | os.PathLike):
        paths: list[Path] = []
        for path in _expand_paths(os.fspath(source)):
            with suppress(OSError):  # `read` reports the error.
                paths += files.list_price_files(path) if path.is_dir() else [] if files.is_output(path) else [path]
        return paths
    if isinstance(source, Mapping) and not isinstance(source, Prices):
        source = list(source.values())
    return [path for item in source for path in list_source_files(item)] if isinstance(source, list | tuple) else []


def _expand_paths(name: str) -> list[Path]:
    """Return the files and directories that match a path or glob pattern."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    if name and os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        return [path]
    if "*" not in name or _PROVIDER_PATTERN.fullmatch(name):
        return []
    # Windows shells do not expand wildcards.
    return [match for match in map(Path, sorted(glob.glob(str(path)))) if not files.is_output(match)]  # noqa: PTH207


def _clean_quotes(
    quotes: list[Quotes], spec: SourceSpec, failures: list[_Failure], cleaner: Cleaner
) -> tuple[list[Bars], list[Finding]]:
    """Apply `cleaner` to each symbol, and append errors to `failures`."""
    bars, findings = [], []
    for raw_quotes in quotes:
        try:
            with np.errstate(over="ignore", under="ignore"):
                result = cleaner(raw_quotes, spec)
        except DataError as error:
            failures.append((raw_quotes.symbol, error))
        else:
            bars.append(result[0])
            findings += result[1]
    return bars, findings


def _to_printable(content: str | Template) -> Message:
    """Apply `printable` to the text of a message, and preserve its option references."""
    parts = Message(content).parts
    return Message(
        Template(*(Interpolation(part) if isinstance(part, Option) else sanitize_text(part) for part in parts))
    )


def _create_read_error(failures: list[_Failure]) -> DataError:
    if not failures:
        return DataError("No source was provided. Specify a price file, or try sample:sp500.")
    first_error = failures[0][1]
    suffix = f" None of the other {len(failures) - 1:,} could be read either." if len(failures) > 1 else ""
    error = type(first_error)(
        _to_printable(t"{first_error.message}{suffix}")
    )  # Not `first_error`: its context may hold a token.
    error.remedies = first_error.remedies
    return error


def _create_jobs(source: Any, spec: SourceSpec, label: str = "prices") -> Iterator[_Job]:
    if isinstance(source, Prices):
        for symbol, bars in source.items():
            yield symbol, partial(lambda clean_bars: [Quotes.from_bars(clean_bars)], bars)
    elif isinstance(source, pd.DataFrame | pd.Series | ArrowStream):
        origin = f"The {type(source).__name__}" + ("" if label == "prices" else f" of {label}")
        yield label, partial(_load_quotes, lambda: [read_frame(source, origin, label)], spec)
    elif isinstance(source, str | os.PathLike):
        yield from _create_name_jobs(os.fspath(source), spec)
    elif isinstance(source, Mapping):
        if any(
            isinstance(item, np.ndarray) or (isinstance(item, list) and any(map(pd.api.types.is_number, item)))
            for item in source.values()
        ):
            raise DataError(
                "A dict gives one source for each symbol. For a dict of columns, give pd.DataFrame(columns)."
            )
        for symbol, part in source.items():
            for _, job in _create_jobs(part, spec, str(symbol)):
                yield str(symbol), partial(_run_renamed_job, job, str(symbol))
    elif isinstance(source, list | tuple):
        for part in source:
            yield from _create_jobs(part, spec)
    else:
        remedy = (
            "Call its collect() first."
            if hasattr(source, "collect")
            else "Give a path, a pandas, Polars or Arrow table with dates, or a list of them."
        )
        raise DataError(f"Cannot read prices from type {type(source).__name__}. {remedy}")


def _create_name_jobs(name: str, spec: SourceSpec) -> list[_Job]:
    if paths := _expand_paths(name):
        return [job for path in paths for job in _create_path_jobs(path, spec)]
    try:
        if "://" in name:
            raise DataError(
                "A URL is not a supported source. Download the file first, or name a provider, as in yahoo:AAPL."
            )
        if name.lower().startswith("sample:"):
            return _create_path_jobs(get_sample_path(name.partition(":")[2]), spec)
        if provider := _PROVIDER_PATTERN.fullmatch(name):
            return [(provider[2], lambda: [fetch_quotes(provider[1].lower(), provider[2].strip(), spec)])]
        if "*" in name:
            raise DataError(f"No price file matches {name!r}. Check the pattern.")
        hint = f" For a ticker, name its provider, as in yahoo:{name}." if re.fullmatch(r"[A-Z0-9^=.-]+", name) else ""
        raise DataError(f"There is no file or directory {name!r}. Check the path.{hint}")
    except DataError as error:
        return [(files.strip_extensions(Path(name).name), partial(_raise_error, error))]


def _create_path_jobs(path: Path, spec: SourceSpec) -> list[_Job]:
    try:
        return [(label, partial(_load_quotes, load, spec)) for label, load in files.create_loaders(path)]
    except DataError as error:
        return [(files.strip_extensions(path.name), partial(_raise_error, error))]


def _raise_error(error: DataError) -> list[Quotes]:
    raise error


def _load_quotes(load: Callable[[], list[Table]], spec: SourceSpec) -> _Results:
    results: list[Quotes | _Failure] = []
    for table in load():
        try:
            results += read_quotes(table, spec)
        except DataError as error:  # An invalid sheet does not affect the others.
            results.append((table.label, error))
    return results


def _run_renamed_job(job: Callable[[], _Results], symbol: str) -> _Results:
    results = job()
    return (
        [replace(results[0], symbol=symbol, label=None)]
        if len(results) == 1 and isinstance(results[0], Quotes)
        else results
    )


def get_sample_path(name: str) -> Path:
    """Return the path of a sample file in `arch`, without the slow import of that package."""
    package = find_spec("arch")
    if name.lower() not in _SAMPLE_NAMES or package is None or package.origin is None:
        raise DataError(
            f"There is no sample {name!r}. Use {' or '.join(f'sample:{sample}' for sample in _SAMPLE_NAMES)}."
        )
    return Path(package.origin).parent / "data" / name.lower() / f"{name.lower()}.csv.gz"
