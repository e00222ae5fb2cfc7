"""The forecast table, which has the same columns for every model, in live forecasts and backtests."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from candlecast.arrays import Floats, Ints
from candlecast.barriers.levels import compute_level_columns, iterate_level_queries, iterate_path_columns
from candlecast.data.calendars.kinds import format_time_labels
from candlecast.data.events import find_event_steps
from candlecast.data.timestamps import to_nanoseconds
from candlecast.models.distribution import LEVELS, TABLE_LEVELS, interpolate_quantiles
from candlecast.models.tracks import Track
from candlecast.paths.marginals import compute_annual_volatility
from candlecast.specs.run import RunSpec

_CHUNK_ROW_COUNT = 50_000
_SCHEDULE_CUTOFF_COUNT = 250


class _Schedule(NamedTuple):
    """The labels of a sequence of bars in which each cutoff of a track is followed by its steps."""

    labels: np.ndarray | pd.DatetimeIndex
    end_labels: np.ndarray | pd.DatetimeIndex
    """The closing date of a multi-day bar, and otherwise the same as `labels`."""
    cutoff_rows: Ints


def format_quantile_column(level: float) -> str:
    """Return the column name of the quantile at `level`, such as "q0.05"."""
    return f"q{level:g}"


def list_extra_quantile_levels(settings: RunSpec) -> list[float]:
    """Return the requested quantile levels that are not in `TABLE_LEVELS`, in ascending order."""
    return sorted(set(settings.quantiles) - set(TABLE_LEVELS))


def list_table_columns(settings: RunSpec, *, tested: bool, events: bool) -> list[str]:
    """Return the column names in order. `tested` adds the observed outcomes and `events` the event column."""
    return [
        *("model", "symbol", "cutoff", "step", "time", "last", *map(format_quantile_column, TABLE_LEVELS), "p_up"),
        *(["actual"] if tested else []),
        *map(format_quantile_column, list_extra_quantile_levels(settings)),
        *(query.column for query in iterate_level_queries(settings, "above", "below")),
        "volatility",
        *(["event"] if events else []),
        *iterate_path_columns(settings, tested=tested),
    ]


def build_forecast_table(tracks: Sequence[Track], settings: RunSpec, *, tested: bool) -> pd.DataFrame:
    """Return one row per track, cutoff and step. If `tested`, only steps with an observed outcome are included."""
    return pd.concat(iterate_table_chunks(tracks, settings, tested=tested, as_text=False), ignore_index=True)


def iterate_table_chunks(
    tracks: Sequence[Track], settings: RunSpec, *, tested: bool, as_text: bool
) -> Iterator[pd.DataFrame]:
    """Yield the forecast table in chunks of complete tracks, to bound memory use. `as_text` formats timestamps."""
    columns = list_table_columns(
        settings, tested=tested, events=not tested and any(track.bars.events for track in tracks)
    )
    if not tracks:
        yield pd.DataFrame(columns=columns).astype({"model": str, "symbol": str})
    tracks_per_chunk = 1 + _CHUNK_ROW_COUNT // max((track.p_up.size for track in tracks), default=1)
    for start in range(0, len(tracks), tracks_per_chunk):
        schedules: dict[Hashable, _Schedule] = {}
        parts = []
        for track in tracks[start : start + tracks_per_chunk]:
            if (key := _get_schedule_key(track, tested)) not in schedules:
                schedules[key] = _build_schedule(track, tested, as_text)
            parts.append(_compute_track_columns(track, schedules[key], settings, tested))
        yield pd.DataFrame({column: _concatenate_column(parts, column) for column in columns}, copy=False)


def _concatenate_column(parts: Sequence[dict[str, Any]], column: str) -> Any:
    arrays: list[Any] = [part[column] if column in part else np.full(len(part["step"]), np.nan) for part in parts]
    return arrays[0].append(arrays[1:]) if isinstance(arrays[0], pd.Index) else np.concatenate(arrays)


def _get_schedule_key(track: Track, tested: bool) -> Hashable:
    """Return a key that tracks with equal schedules share. A backtest's schedule depends on the symbol's own bars."""
    if tested:
        return track
    times = track.bars.times
    return track.bars.calendar, track.horizon, times.dtype, to_nanoseconds(times[track.cutoffs]).tobytes()


def _build_schedule(track: Track, tested: bool, as_text: bool) -> _Schedule:
    calendar, cutoffs = track.bars.calendar, track.cutoffs
    if tested:
        times, cutoff_rows = track.bars.times[cutoffs[0] : cutoffs[-1] + track.horizon + 1], cutoffs - cutoffs[0]
    else:
        times, cutoff_rows = _build_live_times(track)
    closing_dates = calendar.compute_closing_dates(times)
    if not as_text:
        return _Schedule(times, closing_dates, cutoff_rows)
    labels = format_time_labels(times, calendar).to_numpy()
    end_labels = labels if closing_dates is times else format_time_labels(closing_dates, calendar).to_numpy()
    return _Schedule(labels, end_labels, cutoff_rows)


def _compute_track_columns(track: Track, schedule: _Schedule, settings: RunSpec, tested: bool) -> dict[str, Any]:
    bars, outcomes = track.bars, track.compute_outcomes() if tested else np.zeros(track.p_up.shape)
    cutoff, step = np.nonzero(np.isfinite(outcomes))
    rows, time_rows = track.cutoffs[cutoff], schedule.cutoff_rows[cutoff]
    last = bars.close[rows]
    quantiles = np.full((len(rows), len(LEVELS)), np.nan) if track.quantiles is None else track.quantiles[cutoff, step]
    columns: dict[str, Any] = {
        "model": np.array([track.model], object).repeat(len(rows)),
        "symbol": np.array([track.symbol], object).repeat(len(rows)),
        "cutoff": schedule.labels[time_rows],
        "step": step + 1,
        "time": schedule.end_labels[time_rows + step + 1],
        "last": last,
        "p_up": track.p_up[cutoff, step],
        "volatility": compute_annual_volatility(quantiles, step + 1.0, bars.calendar.bars_per_year),
        "actual": _compute_actual_prices(track, rows, step, outcomes[cutoff, step]) if tested else None,
    }
    if not tested and bars.events:
        events = [find_event_steps(bars.take_first(row + 1), track.horizon) for row in track.cutoffs.tolist()]
        kinds = ["; ".join(events[index].get(int(offset) + 1, ())) for index, offset in zip(cutoff, step, strict=True)]
        columns["event"] = np.array(kinds, object)
    elif not tested:
        columns["event"] = np.full(len(rows), "", object)
    levels = [*TABLE_LEVELS, *list_extra_quantile_levels(settings)]
    prices = last * np.exp(interpolate_quantiles(quantiles, levels).T)
    columns |= dict(zip(map(format_quantile_column, levels), prices, strict=True))
    columns |= {name: values[cutoff, step] for name, values in compute_level_columns(track, settings, tested=tested)}
    return columns


def _build_live_times(track: Track) -> tuple[pd.DatetimeIndex, Ints]:
    """Return times in which each cutoff is followed by the steps that its calendar expects, and each cutoff's index.

    Cutoffs share a schedule until one departs from it, as after an unknown holiday.
    """
    times, schedules, offset = track.bars.times[track.cutoffs], [], 0
    indices: list[int] = []
    while len(block := times[len(indices) : len(indices) + _SCHEDULE_CUTOFF_COUNT]):
        schedule = block[:1].append(track.bars.calendar.compute_next_times(block[0], len(block) + track.horizon - 1))
        count = int(np.append(schedule[: len(block)] == block, False).argmin())
        schedules.append(schedule[: count + track.horizon])
        indices += range(offset, offset + count)
        offset += count + track.horizon
    return pd.DatetimeIndex(schedules[0].append(schedules[1:])), np.array(indices)


def _compute_actual_prices(track: Track, rows: np.ndarray, step: np.ndarray, outcomes: Floats) -> Floats:
    """Return observed prices on the cutoff's adjustment basis: the source's exact value if the basis is unchanged."""
    bars, outcome_rows = track.bars, rows + step + 1
    same_basis = bars.factor[outcome_rows] == bars.factor[rows]
    actual: Floats = np.where(
        same_basis, getattr(bars, track.column)[outcome_rows], bars.close[rows] * np.exp(outcomes)
    )
    return actual
