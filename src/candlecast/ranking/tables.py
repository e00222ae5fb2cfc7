"""The tables of a ranking: the list at the last bar, and every tested score."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from candlecast.arrays import Floats
from candlecast.evaluation.forecast_table import format_quantile_column
from candlecast.models.distribution import interpolate_quantiles
from candlecast.ranking.assessment import Assessment
from candlecast.ranking.cross_section import compute_ranks
from candlecast.ranking.walkforward import Scores

RANGE_LEVELS = (0.05, 0.5, 0.95)


def build_live_table(scores: Scores, labels: pd.Index) -> pd.DataFrame:
    """Return each model's list at the last bar, with each symbol's price range. `labels` names the panel's bars.

    `change` is the number of ranks gained since the previous bar, by the same fit.
    """
    parts = []
    for model, values in scores.live.items():
        change = -np.diff(compute_ranks(values), axis=1)
        parts.append(_build_rows(scores, model, values[:, 1:], labels[-1:], change=change))
    ranges = pd.DataFrame(
        [
            track.last[0] * np.exp([0, *interpolate_quantiles(track.quantiles[0, -1], RANGE_LEVELS)])
            for track in scores.run.live
            if track.quantiles is not None
        ],
        [track.symbol for track in scores.run.live],
        ["last", *map(format_quantile_column, RANGE_LEVELS)],
    )
    return pd.concat(parts, ignore_index=True).astype({"change": "Int64"}).join(ranges, on="symbol")


def iterate_predictions(assessment: Assessment, labels: pd.Index) -> Iterator[pd.DataFrame]:
    """Yield each model's tested scores. `actual` is the outcome, or NaN if it is unknown or could not be traded."""
    scores, outcomes = assessment.scores, assessment.outcomes
    for model, values in (scores.tested or {assessment.model: outcomes}).items():  # without a backtest, no rows
        yield _build_rows(scores, model, values, labels[scores.first_cutoff :], actual=outcomes)


def _build_rows(scores: Scores, model: str, values: Floats, labels: pd.Index, **columns: Floats) -> pd.DataFrame:
    """Return a row for each finite score in `values`, ordered by cutoff and rank."""
    ranks = compute_ranks(values)
    symbols, cutoffs = np.nonzero(np.isfinite(values))
    order = np.lexsort((ranks[symbols, cutoffs], cutoffs))
    cells = symbols[order], cutoffs[order]
    table = {"model": model, "symbol": pd.Index(scores.panel.symbols)[cells[0]], "cutoff": labels[cells[1]]}
    table |= {"score": values[cells], "rank": ranks[cells].astype(int)}
    return pd.DataFrame(table | {name: column[cells] for name, column in columns.items()})
