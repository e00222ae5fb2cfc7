"""CSV text for the download buttons of the page."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from candlecast.evaluation.walkforward.run import Run
from candlecast.report.common.downloads import format_csv
from candlecast.report.forecast.steps import SymbolForecast

_MAX_ROWS = 6_000
"""Larger forecasts are downsampled so that the page opens quickly. `--out` writes every row."""


def build_downloads(
    run: Run, forecasts: Mapping[str, SymbolForecast], watchlist: pd.DataFrame | None
) -> dict[str, Any]:
    """Return the CSV text of the `forecast`, `watchlist` and `scores` tables that `run` has.

    `row_spans` holds the slice of each symbol's rows in `forecast`.
    """
    tables = {"forecast": _concatenate_forecasts(forecasts)}
    if watchlist is not None:
        tables["watchlist"] = watchlist
    if len(scores := run.scores):
        tables["scores"] = scores if len(run.symbols) == 1 else scores[scores["step"] == run.settings.horizon]
    rows = tables["forecast"].groupby("symbol", sort=False).groups
    row_spans = {symbol: (int(index[0]), int(index[-1]) + 1) for symbol, index in rows.items()}
    return {name: format_csv(table) for name, table in tables.items()} | {"row_spans": row_spans}


def _concatenate_forecasts(forecasts: Mapping[str, SymbolForecast]) -> pd.DataFrame:
    parts = [forecast.downsample(max(_MAX_ROWS // len(forecasts), 2)) for forecast in forecasts.values()]
    names = [name for name in parts[0].cells if all(name in part.cells for part in parts)]
    return pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in names})
