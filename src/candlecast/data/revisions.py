"""Classifies new bars that repeat stored timestamps: as an adjusted past, a correction, a stale message or an error."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.data.quotes import PRICE_FIELDS, Quotes
from candlecast.errors import DataError
from candlecast.messages import Message, Option
from candlecast.text import format_count, format_timestamp

MIN_LOG_SPLIT = 0.18  # Slightly below a 5-for-4 split.
# Limits on revised returns in the overlap. One revised close changes two returns.
_MAX_REVISED_COUNT, _MAX_REVISED_FRACTION = 4, 0.2
_RELATIVE_TOLERANCE, _MIN_JUMP = 0.2, 3  # In median absolute returns.
_ROUNDING_TOLERANCE = 1e-6  # As a log ratio.


class MismatchError(DataError):
    """The new bars are not a continuation of the stored history."""


def reconcile_overlap(old: Quotes, new: Quotes, *, is_zone_assumed: bool) -> tuple[Quotes, Quotes]:
    """Return `old` on the basis of `new`, and `new` without stale values.

    Args:
        old: The stored history.
        new: Sorted bars with the history's interval and zone.
        is_zone_assumed: Whether only one of the two stated a time zone.

    Raises:
        MismatchError: The repeated timestamps hold another series, other bars, or what may be a split.
    """
    _, old_rows, new_rows = np.intersect1d(
        old.stamps.sort_key, new.stamps.sort_key, assume_unique=True, return_indices=True
    )
    if not len(old_rows):
        return old, new
    overlap = _Overlap(old, new, old_rows, new_rows)
    overlap.validate(is_zone_assumed)
    overlap = replace(overlap, old=overlap.rebase_history())
    return overlap.old, overlap.merge_bars()


@dataclass(frozen=True, eq=False)
class _Overlap:
    old: Quotes
    new: Quotes
    old_rows: Ints
    new_rows: Ints

    def compute_shifts(self, name: str) -> Floats:
        """Return the log ratio of new to stored values of column `name`, with NaN where either is missing or zero."""
        old, new = (
            quotes.values.get(name, np.zeros(len(quotes)))[rows]
            for quotes, rows in ((self.old, self.old_rows), (self.new, self.new_rows))
        )
        return np.log(np.where(new > 0, new, np.nan) / np.where(old > 0, old, np.nan))

    @cached_property
    def shifts(self) -> Floats:
        return self.compute_shifts("close")

    @cached_property
    def median_move(self) -> float:
        moves = np.abs(np.diff(np.log(self.old.values["close"][-250:])))
        return float(np.median(moves[moves > 0])) if moves.any() else 0.0

    def removes_jump(self, index: int) -> bool:
        """Return whether the new close at `index` removes most of a stored jump into that bar, as a correction does."""
        row, closes = self.old_rows[index], self.old.values["close"]
        jump = np.log(closes[row] / closes[max(row - 1, 0)])
        shift = self.shifts[index]
        return bool(max(abs(jump), abs(shift)) > _MIN_JUMP * self.median_move and abs(jump + shift) < abs(jump) / 2)

    @cached_property
    def adjustment(self) -> float:
        """The log factor by which the source has adjusted its past, or 0 if the changes are corrections."""
        shifts, tolerance = self.shifts, _RELATIVE_TOLERANCE * self.median_move
        is_common = np.abs(shifts - shifts[0]) <= min(tolerance, 0.2 * abs(shifts[0]))
        if len(shifts) < 2 or not is_common[1] or abs(shifts[0]) < _ROUNDING_TOLERANCE or self.removes_jump(0):
            return 0.0
        # A dividend lowers the past and arrives with its ex-date's bar. Other small shifts of few bars are corrections.
        is_dividend = shifts[0] < 0 and self.new.stamps.sort_key[-1] > self.old.stamps.sort_key[-1]
        is_adjusted = is_dividend or abs(shifts[0]) > MIN_LOG_SPLIT or is_common.sum() > _MAX_REVISED_COUNT
        return float(shifts[0]) if is_adjusted else 0.0

    def validate(self, is_zone_assumed: bool) -> None:
        shifts, open_shifts = self.shifts, self.compute_shifts("open")
        is_explained = bool(self.adjustment) or self.removes_jump(0)
        revised_count = np.count_nonzero(np.abs(np.diff(shifts)) > _RELATIVE_TOLERANCE * self.median_move)
        if revised_count > max(_MAX_REVISED_COUNT, _MAX_REVISED_FRACTION * len(shifts)):
            raise self._create_error(int(np.abs(shifts).argmax()), "Check the symbol.")
        if not is_explained and abs(shifts[0]) > MIN_LOG_SPLIT:
            raise self._create_error(0, "Check the symbol.")
        # A revision of a bar retains its open, close, volume or body. A bar in another time zone retains none.
        differences = np.array([shifts, open_shifts, self.compute_shifts("volume"), shifts - open_shifts])
        is_same_bar = (np.abs(differences) < _ROUNDING_TOLERANCE).any() or self.adjustment
        if not is_same_bar and (is_zone_assumed or (np.isfinite(open_shifts).any() and not is_explained)):
            raise self._create_error(0, Message(t"Check the time, and state its zone or give {Option('timezone')}."))

    def _create_error(self, index: int, remedy: str) -> MismatchError:
        old, new, old_row, new_row = self.old, self.new, self.old_rows[index], self.new_rows[index]
        return MismatchError(
            t"{new.origin} does not match the history of {old.symbol}: {format_timestamp(old.stamps.wall[old_row])} "
            t"closes at {new.values['close'][new_row]:,.7g}, not {old.values['close'][old_row]:,.7g}. {remedy} "
            t"For a split or a large correction, give a few earlier bars too."
        )

    def rebase_history(self) -> Quotes:
        """Rescale `old` to the basis of `new` if the source has since adjusted for a split or dividend."""
        shift, values = self.adjustment, dict(self.old.values)
        if "adj_close" in values:
            # Measure relative to the close, so that a revised bar is not classified as a dividend.
            dividend = np.nan_to_num(self.compute_shifts("adj_close")[0] - self.shifts[0])
            values["adj_close"] = values["adj_close"] * np.exp(shift + dividend)
        if not shift:
            return replace(self.old, values=values)
        values |= {name: values[name] * np.exp(shift) for name in PRICE_FIELDS}
        values["volume"] = values["volume"] * np.exp(np.nan_to_num(self.compute_shifts("volume")[0]))
        message = f"The source has adjusted its past, so the earlier prices were multiplied by {np.exp(shift):.6g}."
        return replace(self.old, values=values).add_finding("rebased", message, matters=abs(shift) > MIN_LOG_SPLIT)

    def is_last_bar_stale(self) -> bool:
        """Return whether `new` ends with an earlier snapshot of a stored bar, which has less volume or range."""
        open_shift, high_shift, low_shift, volume_shift = (
            self.compute_shifts(name)[-1] for name in ("open", "high", "low", "volume")
        )
        if self.new_rows[-1] < len(self.new) - 1 or abs(open_shift) > _ROUNDING_TOLERANCE or self.removes_jump(-1):
            return False
        if np.isfinite(volume_shift):
            return bool(volume_shift < -_ROUNDING_TOLERANCE)
        is_narrower = high_shift <= 0 <= low_shift and low_shift - high_shift > _ROUNDING_TOLERANCE
        return bool(is_narrower and abs(self.shifts[-1]) > _ROUNDING_TOLERANCE)

    def merge_bars(self) -> Quotes:
        """Return `new`, with the stored values for a stale bar and for the missing fields of an unchanged one."""
        new, is_stale = self.new, np.zeros(len(self.new_rows), bool)
        is_stale[-1] = self.is_last_bar_stale()
        is_unchanged = np.abs(self.shifts) < _ROUNDING_TOLERANCE
        values = dict(new.values)
        for name, stored in self.old.values.items():
            values[name] = column = values.get(name, np.full(len(new), np.nan)).copy()
            is_kept = is_stale | (is_unchanged & np.isnan(column[self.new_rows]))
            column[self.new_rows[is_kept]] = stored[self.old_rows[is_kept]]
        times = new.stamps.wall[self.new_rows]
        if is_stale[-1]:
            message = (
                f"The bar of {format_timestamp(times[-1])} has less volume or range than the stored one, which was "
                "kept. If it is a correction, give a later bar with it."
            )
            new = new.add_finding("stale_bar", message)
        if len(revised := times[~is_stale & ~is_unchanged]):
            count = format_count(len(revised), "stored close")
            message = f"Replaced {count}, from {format_timestamp(revised[0])}."
            new = new.add_finding("revised", message, matters=bool(revised[0] < self.old.stamps.wall[-1]))
        return replace(new, values=values)
