"""Coordinates of the small charts in a watchlist row."""

from collections.abc import Mapping, Sequence

import numpy as np

from candlecast.data.prices import Bars
from candlecast.report.forecast.report_data import compute_adjusted_prices

RANGE_QUANTILES = {"q05": "q0.05", "q25": "q0.25", "q75": "q0.75", "q95": "q0.95"}
"""The column of each CSS variable."""
_SPARKLINE_BARS = 60
_WIDTH, _HEIGHT = 120, 30


def compute_recent_closes(bars: Bars) -> list[float]:
    """Return the closes of a sparkline, adjusted to the basis of the last."""
    closes: list[float] = compute_adjusted_prices(bars, "close", np.arange(len(bars))[-_SPARKLINE_BARS:]).tolist()
    return closes


def format_sparkline(closes: list[float]) -> str:
    """Return the `points` of an SVG polyline in a 120 x 30 box."""
    low, span = min(closes), max(closes) - min(closes) or 1
    step = _WIDTH / max(len(closes) - 1, 1)
    return " ".join(
        f"{step * index:.0f},{_HEIGHT * (1 - (close - low) / span):.1f}" for index, close in enumerate(closes)
    )


def format_range_styles(changes: Mapping[str, Sequence[float]]) -> dict[str, str]:
    """Return CSS variables that position each symbol's `RANGE_QUANTILES` on a bar whose centre is no change.

    All bars share one scale, so that they can be compared. An outlier is clipped.
    """
    if not changes:
        return {}
    values = np.array(list(changes.values()))
    extents = np.abs(values).max(axis=1)
    positions = 50 + 50 * np.clip(values / (min(extents.max(), 3 * np.median(extents)) or 1), -1, 1)
    return {
        symbol: "; ".join(f"--{name}: {position:.1f}%" for name, position in zip(RANGE_QUANTILES, row, strict=True))
        for symbol, row in zip(changes, positions.tolist(), strict=True)
    }
