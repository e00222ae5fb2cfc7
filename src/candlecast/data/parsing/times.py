"""Parsing of date and time columns, in any supported format, to timestamps."""

import re
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from functools import cache, lru_cache
from zoneinfo import available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from candlecast.arrays import Floats, Ints
from candlecast.data.parsing.days import (
    DATE_ORDERS,
    MAX_YEAR,
    MIN_YEAR,
    infer_record_order,
    parse_date_candidates,
    parse_days,
)
from candlecast.data.parsing.lexicon import AMBIGUOUS_ZONES, REGIONAL_ZONES, ZONE_OFFSET_HOURS, tokenize
from candlecast.data.parsing.table import Table, is_text, sample_cells
from candlecast.data.timestamps import DAY, HOUR, MINUTE, NO_TIME, SECOND, Timestamps
from candlecast.errors import DataError
from candlecast.text import quote_cell

# Each pattern must have the same semantics in Python's `re` and in Arrow's RE2.
_REWRITE_RULES = {
    r"^([A-Za-z].+?) (\d\d?:[:\d]+(?: [A-Z]{1,4}| [-+]\d{4})?) (\d{4})$": r"\1 \3 \2",  # Tue Mar 12 20:00:00 2024
    r"^(\d\d?:[:\d]+(?: ?[AP]M)?),? (\d.*[-/. ].*\d)$": r"\2 \1",  # 20:00 12/03/2024
    r"^(\d\d?[A-Za-z]{3}\d+):": r"\1 ",  # 12MAR2024:20:00:00
    r"([-/.]\d+,?) (\d\d?)\.(\d\d(?:\.\d\d)?)$": r"\1 \2:\3",  # 12/03/2024 20.00.00
    r"(\d)[時时시] ?(\d\d)[分분] ?(\d*)[秒초]?": r"\1:\2\3",  # 20時00分
    r"^/Date\((-?\d+)[-+\d]*\)/$": r"\1",  # .NET
    r"^((?:19|20)\d{12})\d{3}$": r"\1",  # 20240312200000000
    r"^(\d{5}),(\d+)$": r"\1.\2",  # Serial date with a decimal comma.
    r"^(?:1899-12-3[01]|12/3[01]/1899|3[01][./]12[./]1899)[ T]": "",  # Time on serial date 0.
}
_REWRITE_PATTERNS = {re.compile(pattern, re.ASCII): replacement for pattern, replacement in _REWRITE_RULES.items()}


# The time of day: 9:30..., 08-PM, or 093000 after a date.
_DATE_AND_CLOCK = (
    r"(?i)^(?P<date>.*?)(?:(?:^|(?: at)?[ T,_;-]+)"
    r"(?P<clock>(?:(?:[上下]午|오[전후]) ?)?[0-9]{1,2}(?:[:h][0-9]{2}|[- ]?[AP]\.?M).*|[0-9]{6}(?: [0-9]{3,}|Z)?))?$"
)
_DATE_AND_CLOCK_PATTERN = re.compile(_DATE_AND_CLOCK)
_CLOCK = re.compile(
    r"(?P<half>[上下]午|오[전후])? ?(?P<hour>\d\d?)(?:[:h.]?(?P<minute>\d\d)(?:[:.]?(?P<second>\d\d)"
    r"(?:[.,: ](?P<fraction>\d{1,9}))?)?)?[- ]?(?P<noon>[AP]\.? ?M\.?)? ?(?P<zone>[A-Z]{1,4})? ?"
    r"(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?(?: ?[(\[].*| [A-Z]+(?:/\w+)?)?",
    re.IGNORECASE | re.ASCII,
)
_NUMBER = r"^-?[0-9]+(?:\.[0-9]*)?(?:[eE]\+?[0-9]+)?$"
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?P<zone>Z|[-+]\d\d:?\d\d)?|[T ]\d\d:\d\d)?")
_EPOCH_UNITS = np.array([SECOND, 10**6, 10**3, 1])
_EPOCH_THRESHOLDS = (1e10, 1e13, 1e16)
_SPREADSHEET_EPOCH = 25_569
_TIMESTAMP_BOUNDS = [np.datetime64(f"{year}-01-01", "ns").astype(np.int64) for year in (MIN_YEAR, MAX_YEAR + 1)]
_list_zones = cache(available_timezones)


@lru_cache(maxsize=4096)
def is_time(cell: str) -> bool:
    """Return whether `cell` can only be a date or time. Short numbers are excluded, since they may be prices."""
    if len(cell := cell.strip()) > 80 or not (
        parts := _DATE_AND_CLOCK_PATTERN.match(cell := _normalize_cell(cell.lstrip("'")))
    ):
        return False
    if re.match(_NUMBER, cell):
        integer_part = cell.partition(".")[0]
        if (
            len(integer_part) in (8, 12, 14)
            and integer_part[:2] in ("19", "20")
            and not np.isnan(parse_date_candidates(integer_part[:8])[2])
        ):
            return True
        return any(3e8 <= float(cell) / scale < 4.2e9 for scale in (1, 1e3, 1e6, 1e9))
    return not np.isnan(parse_date_candidates(parts["date"])).all()


def has_times(column: pa.Array) -> bool:
    """Return whether `column` has a temporal type, or most of its sampled cells are dates."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return True
    cells = sample_cells(column, 12)
    return sum(map(is_time, cells)) > len(cells) / 2


def has_clocks(column: pa.Array, has_time_heading: bool) -> bool:
    """Return whether most sampled cells are times of day. With `has_time_heading`, digits such as 93000 count."""
    cells = [_normalize_cell(cell) for cell in sample_cells(column, 12)]
    pattern = r"\d\d?[:h]\d\d(?!.*\d{4}-).*" + (r"|\d{1,6}|\d\d?\.\d\d(\.\d\d)?" if has_time_heading else "")
    return sum(bool(re.fullmatch(pattern, cell)) for cell in cells) > len(cells) / 2


def has_digit_clocks(column: pa.Array) -> bool:
    """Return whether all sampled cells are times such as 0930. One mismatch suggests prices or codes instead."""
    cells = set(sample_cells(column))
    return len(cells) > 2 and all(re.fullmatch(r"0|([01]?\d|2[0-3])?([0-5]\d){1,2}", cell) for cell in cells)


def parse_times(table: Table, index: int, clock_index: int | None, order: str | None) -> Timestamps:
    """Parse the date column `index`, with the time of day from `clock_index` if set. Invalid cells are `NO_TIME`."""
    stamps = _parse_column(table.columns[index], order, table.format_location)
    if clock_index is None:
        return _mask_out_of_bounds(stamps)
    clocks = pc.utf8_trim_whitespace(_normalize_column(pc.cast(table.columns[clock_index], pa.string())))
    width = pc.max(pc.utf8_length(clocks)).as_py() or 0
    padded = pc.utf8_lpad(clocks, width + width % 2, "0")  # Spreadsheets drop the leading zero of 093000.
    days = np.where(stamps.wall == NO_TIME, np.nan, stamps.wall // DAY)
    return _add_clocks(days, pc.if_else(pc.utf8_is_digit(clocks), padded, clocks))


def parse_record_times(texts: Sequence[str], order: str | None, locate: Callable[[int], str]) -> Timestamps:
    """Parse dates that are not a series: formats may be mixed, spacing is no evidence, and each needs its day.

    Args:
        texts: The cells of a column.
        order: The date order to use if the cells are ambiguous.
        locate: Returns the source location of an index into `texts`, for error messages.

    Returns:
        The timestamps, with `NO_TIME` for invalid cells.

    Raises:
        DataError: If the date order is ambiguous and `order` is None.
    """
    cells, codes = _encode_dictionary(pa.array(texts, pa.string()))
    cells = [_normalize_cell(cell[:80].strip(" \t'\u00a0").replace("\u202f", " ")) for cell in cells]
    parts = [_DATE_AND_CLOCK_PATTERN.match(cell) for cell in cells]
    # Serial dates and Unix times have 5, 10 or more digits. Dates such as 20240131 have 6 or 8.
    is_count = np.array([bool(re.fullmatch(r"(\d{5}|\d{9,})(\.\d*)?", cell)) for cell in cells], bool)
    dates = [
        part["date"] if part and len(re.findall(r"\d+|[^\W\d_]+", part["date"])) > 2 else re.sub(r".*\D.*", "", cell)
        for part, cell in zip(parts, cells, strict=True)
    ]
    order = infer_record_order(dates, order, lambda code: locate(int((codes == code).argmax())))
    days = np.array([parse_date_candidates(text)[DATE_ORDERS.index(order)] for text in dates])
    stamps = _add_clocks(days, pa.array([part and part["clock"] for part in parts], pa.string()))
    wall, utc = stamps.wall, get_partial_utc(stamps)
    if is_count.any():
        counts = _from_numbers(np.array(cells, object)[is_count].astype(float), order, locate)
        wall[is_count], utc[is_count] = counts.wall, get_partial_utc(counts)
    wall[(wall < _TIMESTAMP_BOUNDS[0]) | (wall >= _TIMESTAMP_BOUNDS[1])] = NO_TIME
    return Timestamps(wall[codes], partial_utc=utc[codes])


def get_partial_utc(stamps: Timestamps) -> Ints:
    """Return a copy of the UTC times of `stamps`, with `NO_TIME` where the source states no zone."""
    utc = stamps.partial_utc if stamps.utc is None else stamps.utc
    return np.full(len(stamps.wall), NO_TIME) if utc is None else utc.copy()


@lru_cache(maxsize=4096)
def find_zone(text: str) -> str | None:
    """Return the time zone that a cell or heading names, as in `2 PM PT`, `Time (UTC)` or `Europe/London`."""
    for name in re.findall(r"[A-Z][a-z]+(?:/[A-Z][\w-]+)+", text):
        if name in _list_zones():
            return str(name)
    if offset := re.search(r"(?i)(?:utc|gmt) ?([-+]) ?(\d\d?)(?::?00)?(?![:\d])", text):
        hours = int(offset[1] + offset[2])
    elif regions := [zone for zone, names in REGIONAL_ZONES.items() if set(names.split()) & set(tokenize(text))]:
        return None if re.search(r"(?i)europe|asia|austral|(utc|gmt) ?[-+]", text) else regions[0]
    elif names := [word for word in re.findall(r"[A-Z]{3,4}", text) if word in ZONE_OFFSET_HOURS]:
        hours = ZONE_OFFSET_HOURS[names[0]]
    else:
        return None
    return f"Etc/GMT{-hours:+d}" if -12 <= hours <= 14 else None  # These zone names invert the sign.


def parse_typed_date(text: str, order: str | None = None) -> date:
    """Parse a date that a user typed, as a table's cell is parsed.

    Raises:
        DataError: If `text` is not a date, or is ambiguous and `order` is None.
    """
    wall = parse_record_times([text], order, lambda _: "Date").wall[0]
    if wall == NO_TIME:
        raise DataError(f"{quote_cell(text)} is not a date. Write it as YYYY-MM-DD.")
    return date(1970, 1, 1) + timedelta(int(wall // DAY))


def _mask_out_of_bounds(stamps: Timestamps) -> Timestamps:
    outside = (stamps.wall < _TIMESTAMP_BOUNDS[0]) | (stamps.wall >= _TIMESTAMP_BOUNDS[1])
    if not (outside & (stamps.wall != NO_TIME)).any():
        return stamps
    utc = None if stamps.utc is None else np.where(outside, NO_TIME, stamps.utc)
    return Timestamps(np.where(outside, NO_TIME, stamps.wall), utc, stamps.zone)


def _parse_column(column: pa.Array, order: str | None, locate: Callable[[int], str]) -> Timestamps:
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        index = pd.DatetimeIndex(column.to_pandas(date_as_object=False))
        return Timestamps.from_index(pd.DatetimeIndex(index.where((index.year >= MIN_YEAR) & (index.year <= MAX_YEAR))))
    if not is_text(column):
        return _from_numbers(pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False), order, locate)
    column = _normalize_column(column)
    cells = sample_cells(column, 12)
    if cells and (iso := _ISO.fullmatch(cells[0])) and (stamps := _from_iso(column, iso["zone"])):
        return stamps
    numeric = sum(bool(re.match(_NUMBER, cell)) for cell in cells) > len(cells) / 2
    if numeric:
        return _from_numbers(_to_numbers(column), order, locate)
    parts = pc.extract_regex(pc.utf8_trim(column, " \t'\u00a0"), _DATE_AND_CLOCK)
    return _add_clocks(
        _parse_day_column(pc.struct_field(parts, "date"), order, locate), pc.struct_field(parts, "clock")
    )


def _to_numbers(column: pa.Array) -> Floats:
    try:
        numbers = pc.cast(column, pa.float64())
    except pa.ArrowInvalid:
        column = pc.utf8_trim_whitespace(column)
        numbers = pc.cast(pc.if_else(pc.match_substring_regex(column, _NUMBER), column, None), pa.float64())
    return np.asarray(numbers.to_numpy(zero_copy_only=False))


def _from_iso(column: pa.Array, zone: str | None) -> Timestamps | None:
    """Fast path for a column that is entirely ISO 8601. Return None for any other column."""
    try:
        if zone is None:
            return Timestamps(_to_nanoseconds(pc.cast(column, pa.timestamp("ns"))))
        utc = _to_nanoseconds(pc.cast(column, pa.timestamp("ns", "UTC")))
        wall = _to_nanoseconds(pc.cast(pc.utf8_slice_codeunits(column, 0, 19), pa.timestamp("ns")))
    except pa.ArrowInvalid:
        return None
    return Timestamps(np.where(wall == NO_TIME, NO_TIME, wall + utc % SECOND), utc)


def _to_nanoseconds(times: pa.Array) -> Ints:
    return np.asarray(times.to_numpy(zero_copy_only=False)).view(np.int64)


def _encode_dictionary(column: pa.Array) -> tuple[list[str], Ints]:
    encoded = pc.dictionary_encode(column.fill_null(""))
    encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def _parse_day_column(column: pa.Array, order: str | None, locate: Callable[[int], str]) -> Floats:
    texts, codes = _encode_dictionary(column)
    return parse_days(texts, order, lambda text: locate(int((codes == text).argmax())))[codes]


def _add_clocks(days: Floats, clocks: pa.Array) -> Timestamps:
    texts, codes = _encode_dictionary(clocks)
    times, offsets = np.array([parse_clock(text) for text in texts]).reshape(-1, 2).T
    is_valid = ~np.isnan(days) & ~np.isnan(times)[codes]
    wall = np.nan_to_num(days).astype(np.int64) * DAY + np.nan_to_num(times).astype(np.int64)[codes]
    wall[~is_valid] = NO_TIME
    has_offset = is_valid & ~np.isnan(offsets)[codes]
    if not has_offset.any():
        return Timestamps(wall)
    utc = np.where(has_offset, wall - np.nan_to_num(offsets).astype(np.int64)[codes], NO_TIME)
    return Timestamps(wall, utc) if np.array_equal(has_offset, is_valid) else Timestamps(wall, partial_utc=utc)


def parse_clock(text: str) -> tuple[float, float]:
    """Return the time since midnight and the UTC offset in nanoseconds. Each is NaN if invalid or absent."""
    if not text:
        return 0, np.nan
    match = _CLOCK.fullmatch(text.replace("\u202f", " "))
    zone = (match["zone"] or "").upper() if match else ""
    if not match or (zone and zone not in ZONE_OFFSET_HOURS and zone not in AMBIGUOUS_ZONES):
        return np.nan, np.nan
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if meridiem := (match["noon"] or match["half"] or "").upper():
        hour = hour % 12 + (12 if meridiem.startswith(("P", "下", "오후")) else 0)
    if hour > 24 or minute > 59 or second > 60:
        return np.nan, np.nan
    time = hour * HOUR + minute * MINUTE + second * SECOND + int((match["fraction"] or "").ljust(9, "0"))
    if match["sign"] and int(match["hours"]) > 14:
        return np.nan, np.nan
    if match["sign"]:
        return time, int(match["sign"] + "1") * (int(match["hours"]) * HOUR + int(match["minutes"] or 0) * MINUTE)
    return time, ZONE_OFFSET_HOURS.get(zone, np.nan) * HOUR


def _from_numbers(numbers: Floats, order: str | None, locate: Callable[[int], str]) -> Timestamps:
    """Parse digits such as 20240131, spreadsheet serial dates, or Unix times in any unit."""
    is_valid = (numbers > -9e18) & (numbers < 9e18)
    numbers, sample = (numbers, numbers) if is_valid.all() else (np.where(is_valid, numbers, 0), numbers[is_valid])
    sample = sample[:: len(sample) // 200 + 1]
    median = float(np.median(sample)) if len(sample) else 0
    for date_digits, clock_digits in ((8, 0), (8, 4), (8, 6), (6, 0)):
        if _are_digit_dates(sample, date_digits, clock_digits):
            return _from_digits(numbers.astype(np.int64), date_digits, clock_digits, order, locate)
    if MIN_YEAR <= median <= MAX_YEAR:
        return _from_digits(numbers.astype(np.int64) * 10_000 + 101, 8, 0, "ymd", locate)
    if 1e4 <= median < 8e4 and sample.max() > _SPREADSHEET_EPOCH:  # Lower values may be R's days since 1970.
        seconds = np.round(np.clip(numbers - _SPREADSHEET_EPOCH, -1e5, 1e5) * 86_400).astype(np.int64)
        return Timestamps(np.where(numbers > 0, seconds * SECOND, NO_TIME))
    if abs(median) < 1e7:
        return Timestamps(np.full(len(numbers), NO_TIME))
    if sample.min() > 6.2e17 and sample.max() < 6.45e17:  # .NET ticks: units of 100 ns since year 1.
        return Timestamps(
            np.where(is_valid, np.round(numbers / 1e7 - 62_135_596_800).astype(np.int64) * SECOND, NO_TIME)
        )
    utc = _from_epoch(numbers)
    utc[~is_valid] = NO_TIME
    return Timestamps(utc, utc)


def _are_digit_dates(sample: Floats, date_digits: int, clock_digits: int) -> bool:
    dates = sample // 10**clock_digits
    # A date with the year last may have lost its leading zero.
    min_date = 10 ** (date_digits - (1 if clock_digits else 2)) * (1.9 if clock_digits else 1)
    in_range = (dates >= min_date) & (dates < 10**date_digits) & (sample % 1 == 0)
    if not len(sample) or in_range.mean() < 0.9 or (date_digits == 6 and np.median(dates) < 8e4):
        return False
    texts = [f"{date:0{date_digits}.0f}" for date in dates[in_range]]
    return _are_months(dates) or bool(
        (~np.isnan([parse_date_candidates(text) for text in texts])).mean(axis=0).max() >= 0.9
    )


def _are_months(dates: Floats | Ints) -> bool:
    """Detect YYYYMM values. They are also valid as YYMMDD, but then no day would exceed 12."""
    dates = dates[dates > 0]
    return bool(((dates >= 190_001) & (dates < 210_000) & (dates % 100 >= 1) & (dates % 100 <= 12)).all())


def _from_digits(
    numbers: Ints, date_digits: int, clock_digits: int, order: str | None, locate: Callable[[int], str]
) -> Timestamps:
    dates, clocks = np.divmod(numbers, 10**clock_digits)
    if date_digits == 6 and order is None and _are_months(dates):
        dates, date_digits = dates * 100 + 1, 8
    days = _parse_day_column(pc.utf8_lpad(pc.cast(pa.array(dates), pa.string()), date_digits, "0"), order, locate)
    return _add_clocks(days, pc.utf8_lpad(pc.cast(pa.array(clocks), pa.string()), max(clock_digits, 2), "0"))


def _from_epoch(numbers: Floats) -> Ints:
    unit = _EPOCH_UNITS[np.searchsorted(_EPOCH_THRESHOLDS, numbers.max())]
    if unit >= 10**6 and numbers.min() * unit > 3650 * DAY and numbers.max() * unit < 9e18:
        times = numbers.astype(np.int64)
        if (times == numbers).all():  # Fast path: all values are integer seconds or milliseconds.
            times *= unit
            return times
    magnitudes = np.abs(numbers)
    units = _EPOCH_UNITS[np.searchsorted(_EPOCH_THRESHOLDS, magnitudes.max())]
    near_epoch = magnitudes * units < 30 * DAY
    # If the unit changes within the column, the rows in the coarser unit fall in January 1970.
    if near_epoch.any() and not (~near_epoch & (magnitudes * units < 3650 * DAY)).any():
        units = _EPOCH_UNITS[np.searchsorted(_EPOCH_THRESHOLDS, magnitudes)]
    integer_parts = np.floor(numbers)
    times = integer_parts.astype(np.int64) * units + np.round((numbers - integer_parts) * units).astype(np.int64)
    return np.asarray(np.where(magnitudes * units < 9e18, (times + 500) // 1000 * 1000, NO_TIME))


def _normalize_cell(cell: str) -> str:
    for pattern, replacement in _REWRITE_PATTERNS.items():
        cell = pattern.sub(replacement, cell)
    return cell


def _normalize_column(column: pa.Array) -> pa.Array:
    cells = [cell[:80] for cell in sample_cells(column, 12)]
    for pattern, replacement in _REWRITE_PATTERNS.items():
        if any(map(pattern.search, cells)):
            column = pc.replace_substring_regex(pc.utf8_trim_whitespace(column), pattern.pattern, replacement)
    return column
