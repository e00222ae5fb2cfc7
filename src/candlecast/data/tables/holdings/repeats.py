"""Detection of rows that repeat other rows: totals, lots under their summary, and earlier snapshots."""

import re

import numpy as np
import pandas as pd

from candlecast.arrays import Flags, Floats
from candlecast.data.parsing.times import is_time
from candlecast.data.tables.holdings.instruments import SECURITY, is_ticker
from candlecast.data.tables.records import Records
from candlecast.data.tables.symbols import is_isin
from candlecast.data.timestamps import NO_TIME
from candlecast.text import format_count, format_timestamp, quote_cell

_TOTAL_WORD = re.compile(r"(?i)^(sub)?totals?\b|totals?\W*$|summe|gesamt|totaal|net (account|asset|liquidation) value")
_MIN_SNAPSHOT_OVERLAP = 0.5


def find_repeats(records: Records, rows: pd.DataFrame) -> Flags:
    """Return a mask of the `rows` that must not be counted, and add a finding for each reason."""
    is_repeat = _find_earlier_snapshots(records, rows)
    if (is_lot := _find_lots(records, rows) & ~is_repeat).any():
        message = f"left out {format_count(int(is_lot.sum()), 'lot')}, which a summary row already counts."
        records.add_finding("repeated_rows", message, matters=False)
    is_sum, is_named = _find_totals(rows, is_repeat | is_lot)
    for row in np.flatnonzero(is_total := is_sum | is_named):
        label = rows["symbol"][row]  # A holding with a name and no ticker may pass either test by chance.
        message = f"left out the row {quote_cell(label)} as a total." if label else "left out a total."
        records.add_finding("repeated_rows", message, matters=bool(label and is_sum[row] != is_named[row]))
    return is_repeat | is_lot | is_total


def _get_sizes(rows: pd.DataFrame, names: tuple[str, ...]) -> Floats:
    return np.asarray(rows[max(names, key=lambda name: rows[name].count())], float)


def _is_sum(total: float, parts: Floats) -> bool:
    """Allow each part a rounding error of a cent, or of a hundredth of a percent if that is less."""
    return bool(abs(total - np.nansum(parts)) <= min(0.01 * len(parts), 1e-3 * abs(total)))


def _find_lots(records: Records, rows: pd.DataFrame) -> Flags:
    details = np.array([text.lower() for text in records.get_texts("detail")], object)
    is_lot = (details == "lot") & rows["symbol"].isin(rows["symbol"][details == "summary"]).to_numpy()
    # Without such a column, lots follow their summary, add up to it, and have a date or no symbol.
    symbols, sizes = rows["symbol"].tolist(), _get_sizes(rows, ("quantity", "value"))
    has_date = [is_time(text) for text in records.get_texts("acquired")]
    start = 0
    while start < len(rows):
        end = start + 1
        while end < len(rows) and (
            not symbols[end]
            or is_time(symbols[end])
            or (symbols[end] == symbols[start] and has_date[end] and not has_date[start])
        ):
            end += 1
        is_lot[start + 1 : end] |= _is_sum(sizes[start], sizes[start + 1 : end])
        start = end
    return np.asarray(is_lot)


def _find_totals(rows: pd.DataFrame, is_repeat: Flags) -> tuple[Flags, Flags]:
    """Return masks of the rows without a ticker or ISIN that add up adjacent rows, and that are named as totals."""
    sizes = np.where(is_repeat, np.nan, _get_sizes(rows, ("value", "weight", "quantity")))
    has_code = rows["symbol"].map(lambda text: is_isin(text) or (is_ticker(text) and not text.istitle()))
    is_holding = has_code.to_numpy(bool) | rows["quantity"].notna().to_numpy()
    has_total_word = rows["symbol"].map(_TOTAL_WORD.search).notna()
    is_label = ~is_holding & (has_total_word | (is_holding.any() & (rows["kind"] == SECURITY)))
    is_candidate = (is_label | (rows["symbol"] == "")).to_numpy() & ~is_repeat
    holdings, is_sum = np.where(is_candidate, np.nan, sizes), np.zeros(len(rows), bool)
    bounds = [-1, *np.flatnonzero(is_candidate), len(rows)]
    for previous, row, following in zip(bounds, bounds[1:], bounds[2:], strict=False):
        groups = (holdings, holdings[:row], holdings[previous + 1 : row], holdings[row + 1 : following])
        min_count = 2 if rows["symbol"][row] else 1
        is_sum[row] = any(_is_sum(sizes[row], part) and np.isfinite(part).sum() >= min_count for part in groups)
    return is_sum, is_candidate & is_holding.any() & (has_total_word & (rows["kind"] == SECURITY)).to_numpy()


def _find_earlier_snapshots(records: Records, rows: pd.DataFrame) -> Flags:
    """Dates mark snapshots if the heading says so, or if the last two dates list mostly the same symbols."""
    is_earlier = np.zeros(len(rows), bool)
    dated_symbols = {
        (symbol, day) for symbol, day in zip(rows["symbol"], records.get_texts("date"), strict=True) if day
    }
    if len(dated_symbols) == len({symbol for symbol, _ in dated_symbols}):
        return is_earlier
    times, accounts = records.parse_dates("date").wall, np.array(records.get_texts("account"), object)
    is_stated = bool(re.search(r"(?i)as.?of|snapshot|report|cob", records.get_heading("date")))
    for account in set(accounts):
        is_dated = (accounts == account) & (times != NO_TIME)
        if len(distinct_times := np.unique(times[is_dated])) > 1:
            previous, latest = (set(rows["symbol"][is_dated & (times == time)]) for time in distinct_times[-2:])
            if len(previous & latest) >= (1 if is_stated else _MIN_SNAPSHOT_OVERLAP * len(previous | latest)):
                is_earlier |= is_dated & (times < distinct_times[-1])
    if is_earlier.any():
        message = (
            f"used the latest snapshot, of {format_timestamp(int(times.max()))}, and left out "
            f"{format_count(int(is_earlier.sum()), 'earlier row')}. If the dates are purchases, head them acquired."
        )
        records.add_finding("snapshots", message)
    else:
        records.add_finding("snapshots", "added up rows of different dates as lots. For snapshots, head them as of.")
    return is_earlier
