"""Lookup of the previous forecasts in a ledger, from which the watchlist reports changes."""

import json
from pathlib import Path

import numpy as np

from candlecast.data.prices import Bars
from candlecast.data.timestamps import to_nanoseconds
from candlecast.evaluation.ledger import database
from candlecast.evaluation.ledger.database import Entry
from candlecast.evaluation.walkforward.run import Run
from candlecast.models.tracks import Track


def read_previous_forecasts(path: Path, run: Run) -> dict[str, Track]:
    """Return, by symbol, the displayed model's latest recorded forecast from a cutoff before the last bar.

    Excluding the last bar makes a rerun on the same prices return the same result.
    """
    entries = database.read_entries(path) if path.exists() else []
    tracks: dict[str, Track] = {}
    for entry in sorted(entries, key=lambda entry: (entry.cutoff, entry.made_at), reverse=True):
        if (
            entry.symbol not in tracks
            and (current := run.primary_forecasts.get(entry.symbol))
            and (track := _build_previous_track(entry, current))
        ):
            tracks[entry.symbol] = track
    return tracks


def _build_previous_track(entry: Entry, current: Track) -> Track | None:
    models, bars = json.loads(entry.models), current.bars
    if current.model not in models or (entry.interval, entry.price_column) != (
        bars.calendar.interval_name,
        current.column,
    ):
        return None
    forecast = entry.forecast_array[None, models.index(current.model)]
    rows = _find_earlier_cutoff_rows(bars, entry.cutoff)
    if not len(rows) or np.isnan(forecast[..., 0]).any():
        return None
    quantiles = forecast[..., 1:] if np.isfinite(forecast).all() else None
    return Track(current.model, bars, current.column, rows, quantiles, forecast[..., 0])


def _find_earlier_cutoff_rows(bars: Bars, cutoff: str) -> np.ndarray:
    return np.flatnonzero(to_nanoseconds(bars.times[:-1]) == np.datetime64(cutoff, "ns").astype(np.int64))
