"""Date parsing. The order of day, month and year is inferred once for each column."""

import re
from collections.abc import Callable, Sequence
from datetime import date
from functools import lru_cache

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.data.parsing.lexicon import ASIAN_FILLERS, DATE_FILLERS, ERAS, MONTHS, WEEKDAYS, tokenize
from candlecast.data.timestamps import compute_weekday
from candlecast.errors import DataError
from candlecast.messages import Option
from candlecast.text import quote_cell

DATE_ORDERS = ("dmy", "mdy", "ymd")
MIN_YEAR, MAX_YEAR = 1700, 2200
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_EPOCH = date(1970, 1, 1).toordinal()
_NOT_A_DATE = (np.nan,) * 3
_WEEKDAYS = {name[:length] for name in tokenize(WEEKDAYS) for length in range(2, len(name) + 1)}
_FILLERS = set(tokenize(DATE_FILLERS)) | _WEEKDAYS
_BUDDHIST_YEARS = range(2443, 2643)


def _build_month_lookup() -> dict[str, int]:
    """Map each month name, and each unambiguous prefix of at least three letters, to its month number."""
    names = {name: month for month, aliases in enumerate(MONTHS, 1) for name in tokenize(aliases)}
    months_by_prefix: dict[str, set[int]] = {}
    for name, month in names.items():
        for length in range(3, len(name)):
            months_by_prefix.setdefault(name[:length], set()).add(month)
    return {prefix: min(months) for prefix, months in months_by_prefix.items() if len(months) == 1} | names


_MONTHS = _build_month_lookup()


@lru_cache(maxsize=32_768)
def parse_date_candidates(text: str) -> tuple[float, float, float]:
    """Return days since 1970 under each of `DATE_ORDERS`, with NaN where `text` is invalid in that order."""
    if len(text) > 48 or re.search(r"[%$:]|^[-+]", text):
        return _NOT_A_DATE
    parts = re.findall(r"[0-9]+|[^0-9 ]+", " ".join(tokenize(text)))
    if quarter := re.fullmatch(r"(\d{4})q([1-4])|q([1-4])(\d{4})", "".join(parts)):
        return (_to_epoch_day(quarter[1] or quarter[4], 3 * int(quarter[2] or quarter[3]) - 2, "1"),) * 3
    numbers = [part for part in parts if part.isascii() and part.isdigit()]
    names = [part for part in parts if part not in numbers and (part in _MONTHS or not _is_filler(part))]
    if names and names[0] in _WEEKDAYS and len(names) + len(numbers) > 3:  # "Mar" also abbreviates Tuesday.
        del names[0]
    if len(names) == 1 and names[0] in _MONTHS:
        return _parse_named_month_date(numbers, _MONTHS[names[0]])
    if len(names) == 1 and names[0] == parts[0] and names[0] in ERAS and len(numbers) == 3:
        return (_to_epoch_day(str(ERAS[names[0]] + int(numbers[0])), int(numbers[1]), numbers[2]),) * 3
    return _NOT_A_DATE if names else _parse_numeric_date(numbers, text)


def _is_filler(word: str) -> bool:
    return word in _FILLERS or bool(re.fullmatch(ASIAN_FILLERS, word))


def _parse_numeric_date(numbers: Sequence[str], text: str) -> tuple[float, float, float]:
    if len(numbers) == 1 and len(digits := numbers[0]) in (6, 8):
        tail, head = (digits[:2], digits[2:4], digits[4:]), (digits[:-4], digits[-4:-2], digits[-2:])
        return (
            _to_epoch_day(tail[2], int(tail[1]), tail[0]),
            _to_epoch_day(tail[2], int(tail[0]), tail[1]),
            _to_epoch_day(head[0], int(head[1]), head[2]),
        )
    if len(numbers) == 2 and not re.search("[.,]", text):
        month, year = sorted(numbers, key=len)
        return (_to_epoch_day(year, int(month), "1"),) * 3 if len(year) == 4 and len(month) < 3 else _NOT_A_DATE
    if len(numbers) != 3:
        return _NOT_A_DATE
    first, second, third = numbers
    if len(first) > 2:
        return (_to_epoch_day(first, int(second), third),) * 3
    return (
        _to_epoch_day(third, int(second), first),
        _to_epoch_day(third, int(first), second),
        _to_epoch_day(first, int(second), third),
    )


def _parse_named_month_date(numbers: Sequence[str], month: int) -> tuple[float, float, float]:
    if len(numbers) == 1:
        return (_to_epoch_day(numbers[0], month, "1"),) * 3
    if len(numbers) != 2:
        return _NOT_A_DATE
    first, second = numbers
    if len(first) == 4 or len(second) == 4:
        return (_to_epoch_day(max(numbers, key=len), month, min(numbers, key=len)),) * 3
    return _to_epoch_day(second, month, first), _to_epoch_day(second, month, first), _to_epoch_day(first, month, second)


def _to_epoch_day(year: str, month: int, day: str) -> float:
    full_year = int(year)
    if len(year) == 2:
        full_year += 2000 if 2000 + full_year <= date.today().year + 1 else 1900
    elif len(year) == 3 and year.startswith("1"):  # Taiwan counts years from 1912.
        full_year += 1911
    elif full_year in _BUDDHIST_YEARS:  # Used in Thailand.
        full_year -= 543
    try:
        return date(full_year, month, int(day)).toordinal() - _EPOCH if MIN_YEAR <= full_year <= MAX_YEAR else np.nan
    except ValueError, OverflowError:
        return np.nan


def parse_days(texts: Sequence[str], order: str | None, locate: Callable[[int], str]) -> Floats:
    """Parse distinct date strings in one common order.

    Args:
        texts: The distinct cells of a column.
        order: One of `DATE_ORDERS`, or None to infer it.
        locate: Returns the source location of an index into `texts`, for error messages.

    Returns:
        Days since 1970, with NaN where a text is not a date.

    Raises:
        DataError: If the order is ambiguous or inconsistent, or the dates have no year.
    """
    candidates = np.array([parse_date_candidates(text) for text in texts]).reshape(-1, 3).T
    valid = ~np.isnan(candidates)
    counts = valid.sum(axis=1)
    order_index = (
        DATE_ORDERS.index(order)
        if order
        else _infer_order(candidates, np.flatnonzero(counts == counts.max()), texts, locate)
    )
    # A typo such as 30/02/24 is valid year first by coincidence, so only day-month swaps are conflicts.
    valid_in_other_order = valid.any(axis=0) if order else valid[:2].any(axis=0) & (order_index < 2)
    if (conflicts := np.flatnonzero(valid_in_other_order & ~valid[order_index])).size:
        reason = t"{Option('date_order', order)} specifies" if order else "the other dates are"
        raise DataError(
            t"{locate(conflicts[0])}: {quote_cell(texts[conflicts[0]])} is not a date with the "
            t"{_ORDER_NAMES[DATE_ORDERS[order_index]]}, as {reason}. Write all dates as YYYY-MM-DD."
        )
    if _are_years_missing(candidates[order_index]) and not re.search(
        r"\d{4}", texts[first := int(valid[order_index].argmax())]
    ):
        raise DataError(f"{locate(first)}: {quote_cell(texts[first])} has no year. Write all dates as YYYY-MM-DD.")
    return np.asarray(candidates[order_index])


def infer_record_order(texts: Sequence[str], preferred: str | None, locate: Callable[[int], str]) -> str:
    """Return the order in which most `texts` are valid, for dates that are not a series. `preferred` resolves a tie.

    Raises:
        DataError: If the order is ambiguous.
    """
    candidates = np.array([parse_date_candidates(text) for text in texts]).reshape(-1, 3).T
    counts = (~np.isnan(candidates)).sum(axis=1)
    tied_orders = np.flatnonzero(counts == counts.max()).tolist()
    if preferred and DATE_ORDERS.index(preferred) in tied_orders:
        return preferred
    if not any("-" in text for text in texts):  # A two-digit year is first only with dashes.
        tied_orders = [index for index in tied_orders if index < 2] or tied_orders
    first, *others = tied_orders
    rivals = [index for index in others if np.nan_to_num(candidates[first] - candidates[index]).any()]
    return DATE_ORDERS[_resolve_tie(candidates, [first, *rivals], texts, locate) if rivals else first]


def _are_years_missing(days: Floats) -> bool:
    """Detect days parsed as years: "Mar 25" and "Mar 26" are then a year apart, with longer gaps at weekends."""
    yearly = np.abs(np.abs(np.diff(days[~np.isnan(days)])) - 365) < 8
    return bool(yearly.sum() > len(yearly) / 2 and not yearly.all())


def _infer_order(candidates: Floats, valid_orders: Ints, texts: Sequence[str], locate: Callable[[int], str]) -> int:
    """Return the index of the valid order that gives the most regularly spaced dates."""
    distinct = [
        index
        for index in valid_orders
        if not any(
            np.array_equal(candidates[index], candidates[earlier], True)
            for earlier in valid_orders[valid_orders < index]
        )
    ]
    if len(distinct) == 1:
        return int(distinct[0])
    coverages = {int(index): _compute_coverage(candidates[index]) for index in distinct}
    best = max(coverages, key=coverages.__getitem__)
    tied_orders = [index for index in coverages if coverages[index] > 0.85 * coverages[best] or coverages[best] < 0.6]
    return best if len(tied_orders) == 1 else _resolve_tie(candidates, tied_orders, texts, locate)


def _resolve_tie(
    candidates: Floats, tied_orders: Sequence[int], texts: Sequence[str], locate: Callable[[int], str]
) -> int:
    example = int(np.flatnonzero(np.nan_to_num(candidates[tied_orders[0]] - candidates[tied_orders[1]]))[0])
    # Dotted dates are never month first, and 17-Mar-26 is in 2026.
    if 0 in tied_orders and re.search(r"^\d\d?\.\d\d?\.\d{4}|[^\W\d_]{3}", texts[example]):
        return 0
    first, second = (np.datetime64(int(candidates[index][example]), "D") for index in tied_orders[:2])
    remedies = [Option("date_order", DATE_ORDERS[index]) for index in tied_orders[:2]]
    raise DataError(
        t"{locate(example)}: {quote_cell(texts[example])} may be {first} or {second}, and no other date resolves it. "
        t"Give {remedies[0]} or {remedies[1]}.",
        remedies=remedies,
    )


def _compute_coverage(days: Floats) -> float:
    """Return the fraction of the expected bars between the first and last day that are present."""
    unique_days = np.unique(days[~np.isnan(days)]).astype(np.int64)
    if len(unique_days) < 2:
        return 1.0
    step, span = np.median(np.diff(unique_days)), unique_days[-1] - unique_days[0]
    if step > 45 and not 85 <= step <= 95:  # Bars longer than a quarter are less likely than a wrong order.
        return 0.7 * min(1.0, float(len(unique_days) / (span / step + 1)))
    if step <= 3:
        all_days = np.arange(unique_days[0], unique_days[-1] + 1)
        return len(unique_days) / (
            len(all_days)
            if (compute_weekday(unique_days) > 4).any()
            else np.count_nonzero(compute_weekday(all_days) < 5)
        )
    return min(1.0, float(len(unique_days) / (span / step + 1)))
