"""The forward test: conversion of live forecasts to ledger entries, and of entries to tracks for scoring."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from candlecast.arrays import Floats
from candlecast.data.calendars.kinds import format_time_labels
from candlecast.data.prices import Bars, Prices
from candlecast.data.timestamps import DAY, to_datetime_index, to_nanoseconds
from candlecast.evaluation.ledger.database import Entry
from candlecast.evaluation.walkforward.run import Run
from candlecast.features.returns import log_returns
from candlecast.models.distribution import LEVELS
from candlecast.models.tracks import Track
from candlecast.specs.run import RunSpec
from candlecast.version import __version__

_FINGERPRINT_LENGTH = 5
_RELATIVE_TOLERANCE = 0.4  # of the mean absolute return: above rounding error, below the difference between assets
_ABSOLUTE_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class ForwardTest:
    """The ledger entries that share a model list, a task and the same value of `late`."""

    interval: str
    late: bool
    """Whether the entries were recorded after their deadline, and so are not out-of-sample evidence."""
    counts: dict[str, int]
    """The entry count by state: `matured`, `waiting`, `no_prices` (cutoff missing) or `other_prices` (mismatch)."""
    run: Run


def build_entries(run: Run, now: pd.Timestamp) -> list[Entry]:
    """Return one ledger entry per symbol for the live forecasts of `run`, with `now` as the recording time."""
    settings, entries = run.settings, []
    live = {(track.model, track.symbol): track for track in run.live}
    for symbol, horizon in {track.symbol: track.horizon for track in run.live}.items():
        bars = run.prices[symbol]
        forecasts = np.full((len(settings.models), horizon, 1 + len(LEVELS)), np.nan, "<f4")
        for block, model in zip(forecasts, settings.models, strict=True):
            if track := live.get((model, symbol)):
                block[:, 0] = track.p_up[0]
                block[:, 1:] = np.nan if track.quantiles is None else track.quantiles[0]
        entry = Entry(
            models=json.dumps(settings.models),
            interval=bars.calendar.interval_name,
            price_column=settings.column,
            horizon=horizon,
            symbol=symbol,
            cutoff=format_time_labels(to_datetime_index(to_nanoseconds(bars.times[-1:])), bars.calendar)[0],
            made_at=_format_timestamp(now.value),
            deadline=_compute_deadline(bars, bars.times[-1]),
            last=float(bars.close[-1]),
            moves=json.dumps(log_returns(bars[-_FINGERPRINT_LENGTH - 1 :])[1:].round(7).tolist()),
            version=__version__,
            forecasts=forecasts.tobytes(),
        )
        entries.append(entry)
    return entries


def is_late(entry: Entry) -> bool:
    """Return whether `entry` was recorded at or after the first step's outcome, which is part of all later ones."""
    return entry.made_at >= entry.deadline


def build_forward_tests(entries: Sequence[Entry], prices: Prices) -> list[ForwardTest]:
    """Group `entries` into forward tests on `prices`: on-time tests first, then in order of their first entry."""
    unfinished = {finding.symbol for finding in prices.findings if finding.code == "unfinished"}
    finished_prices = Prices(bars[:-1] if symbol in unfinished else bars for symbol, bars in prices.items())
    groups: dict[tuple[bool, str, str, str, int], list[Entry]] = defaultdict(list)
    for entry in (_correct_deadline(entry, prices) for entry in entries):
        groups[is_late(entry), entry.models, entry.interval, entry.price_column, entry.horizon].append(entry)
    return [
        _build_forward_test(group, finished_prices)
        for group in sorted(groups.values(), key=lambda group: is_late(group[0]))
    ]


def _compute_deadline(bars: Bars, cutoff: pd.Timestamp) -> str:
    """Return the earliest time at which the first outcome after `cutoff` can be observed."""
    return _format_timestamp(
        bars.calendar.compute_earliest_end(bars.calendar.compute_next_times(cutoff, 1)[0], bars.end_known)
    )


def _correct_deadline(entry: Entry, prices: Prices) -> Entry:
    """Correct a stored deadline at the end of a calendar week or month, which is later than the last session."""
    bars = prices.get(entry.symbol)
    if not bars or bars.calendar.size <= DAY or bars.calendar.interval_name != entry.interval:
        return entry
    return entry._replace(deadline=min(entry.deadline, _compute_deadline(bars, pd.Timestamp(entry.cutoff))))


def _format_timestamp(timestamp: int) -> str:
    """Format UTC nanoseconds at a fixed width, so that string order equals time order."""
    return f"{pd.Timestamp(timestamp):%Y-%m-%dT%H:%M:%S.%f}Z"


def _build_forward_test(entries: Sequence[Entry], prices: Prices) -> ForwardTest:
    first_entry = entries[0]
    settings = RunSpec.parse(
        {"models": json.loads(first_entry.models), "column": first_entry.price_column, "horizon": first_entry.horizon}
    )
    by_symbol: dict[str, list[Entry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.cutoff):
        by_symbol[entry.symbol].append(entry)
    counts = Counter(dict.fromkeys(("matured", "waiting", "no_prices", "other_prices"), 0))
    tracks: list[Track] = []
    for symbol, recorded in by_symbol.items():
        bars = prices.get(symbol)
        if not bars or bars.calendar.interval_name != first_entry.interval:
            counts["no_prices"] += len(recorded)
            continue
        located = list(_locate_entries(recorded, bars))
        counts.update(state for state, _, _ in located)
        scored = {
            row: entry for state, row, entry in located if state in ("matured", "waiting") and row < len(bars) - 1
        }
        tracks += _build_tracks(scored, bars, settings)
    tracks.sort(key=lambda track: settings.models.index(track.model))
    run = Run(settings, prices, tracks)
    return ForwardTest(first_entry.interval, is_late(first_entry), dict(counts), run)


def _locate_entries(entries: Sequence[Entry], bars: Bars) -> Iterator[tuple[str, int, Entry]]:
    """Yield (state, cutoff row, entry) for each entry."""
    times, returns = to_nanoseconds(bars.times), log_returns(bars)
    cutoffs = np.array([entry.cutoff for entry in entries], "M8[ns]").astype(np.int64)
    for entry, cutoff, row in zip(entries, cutoffs, times.searchsorted(cutoffs).tolist(), strict=True):
        if row == len(bars):
            state = "waiting"
        elif times[row] != cutoff:
            state = "no_prices"
        elif _has_price_mismatch(entry, returns[max(1, row + 1 - _FINGERPRINT_LENGTH) : row + 1], int(bars.ends[row])):
            state = "other_prices"
        else:
            state = "matured" if row + entry.horizon < len(bars) else "waiting"
        yield state, row, entry


def _has_price_mismatch(entry: Entry, returns: Floats, cutoff_end: int) -> bool:
    """Return whether the entry's recorded returns differ from `returns`.

    Returns are invariant to price adjustment, and the majority rule tolerates one revised bar.
    """
    if not len(returns):
        return False
    recorded_returns = np.array(json.loads(entry.moves))
    mismatches = (
        np.abs(recorded_returns[-len(returns) :] - returns)
        > _RELATIVE_TOLERANCE * np.abs(recorded_returns).mean() + _ABSOLUTE_TOLERANCE
    )
    was_unfinished = entry.made_at < _format_timestamp(cutoff_end)
    return bool(mismatches.mean() > 0.5 or (was_unfinished and mismatches[-1]))


def _build_tracks(entries: dict[int, Entry], bars: Bars, settings: RunSpec) -> Iterator[Track]:
    if not entries:
        return
    rows = np.array(list(entries), np.int64)
    forecasts = np.stack([entry.forecast_array for entry in entries.values()])
    # For `naive`, p_up = (1 - p_flat) / 2, which recovers the probability of no trade.
    p_flat = np.nan_to_num(1 - 2 * forecasts[:, settings.models.index("naive"), :, 0])
    for model, block in zip(settings.models, forecasts.swapaxes(0, 1), strict=True):
        has_quantiles = np.isfinite(block[:, 0, 1])
        mask = has_quantiles if has_quantiles.any() else np.isfinite(block[:, 0, 0])
        if mask.any():
            quantiles = block[mask, :, 1:] if has_quantiles.any() else None
            yield Track(model, bars, settings.column, rows[mask], quantiles, block[mask, :, 0], p_flat[mask])
