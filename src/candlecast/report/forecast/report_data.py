"""Statistics of a run for the tables and charts of the report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from candlecast.arrays import Floats, Ints
from candlecast.data.calendars.kinds import format_time_labels
from candlecast.data.prices import Bars
from candlecast.data.timestamps import to_nanoseconds
from candlecast.evaluation.scoring import coverage
from candlecast.evaluation.scoring.comparison import find_comparison
from candlecast.evaluation.walkforward.run import Run
from candlecast.models.distribution import LEVELS, MEDIAN_INDEX
from candlecast.models.tracks import Track, compute_bar_labels

_MAX_BINS, _OUTCOMES_PER_BIN = 10, 50
_GAIN_COLUMNS = {"price_gain": ("price", "naive"), "range_gain": ("range", "garch")}
_SPAN_CACHE: WeakKeyDictionary[Run, tuple[int, str, str] | None] = WeakKeyDictionary()


def compute_model_scores(run: Run) -> pd.DataFrame:
    """Return mean scores at the last step, by model. May be empty.

    `price_gain`, `range_gain` and `cover90` are the verdict's figures, so the last two cover all steps.
    """
    scores = run.scores[run.scores["step"] == run.settings.horizon]
    table = scores.drop(columns="symbol").groupby("model", sort=False).mean().astype(float)
    for name, question_and_baseline in _GAIN_COLUMNS.items():
        comparisons = (find_comparison(run.comparisons, model, *question_and_baseline) for model in table.index)
        table[name] = [comparison.gain if comparison else np.nan for comparison in comparisons]
    return table.assign(cover90=[_get_share(run.coverages[model]) for model in table.index])


def _get_share(result: coverage.Coverage | None) -> float:
    return result.share if result else np.nan


def get_backtest_span(run: Run) -> tuple[int, str, str] | None:
    """Return the primary model's count of fully observed forecasts and the first and last outcome times.

    Return None if no forecast has an outcome at its last step.
    """
    if run not in _SPAN_CACHE:
        count, spans = 0, []
        for track in run.get_tracks(run.primary_model):
            if len(cutoffs := track.cutoffs[np.isfinite(track.compute_scored_outcomes()[:, -1])]):
                count += len(cutoffs)
                spans.append((track.bars, cutoffs[0] + 1, cutoffs[-1] + track.horizon))
        _SPAN_CACHE[run] = (count, *format_outer_times(spans)) if count else None
    return _SPAN_CACHE[run]


def format_outer_times(spans: Sequence[tuple[Bars, int, int]]) -> tuple[str, str]:
    """Return the earliest start time and the latest end time of (bars, first row, last row) `spans`."""
    first, start, _ = min(spans, key=lambda span: span[0].ends[span[1]])
    last, _, end = max(spans, key=lambda span: span[0].ends[span[2]])
    return format_time_labels(first.times[[start]], first.calendar)[0], format_time_labels(
        last.times[[end]], last.calendar
    )[0]


def count_unchanged_outcomes(run: Run) -> tuple[int, int]:
    """Return the primary model's count of last-step outcomes equal to the cutoff's close, and the total."""
    scores = run.scores
    primary_scores = scores[(scores["model"] == run.primary_model) & (scores["step"] == run.settings.horizon)]
    return round((primary_scores["unchanged"] * primary_scores["outcomes"]).sum()), int(
        primary_scores["outcomes"].sum()
    )


def compute_symbol_scores(run: Run) -> pd.DataFrame:
    """Return the primary model's scores, as in `compute_model_scores`, and its trading returns, by symbol."""
    scores = run.scores[run.scores["step"] == run.settings.horizon]
    table = scores[scores["model"] == run.primary_model].set_index("symbol").drop(columns=["model", "step"])
    table = table.reindex(run.symbols).astype(float)
    for name, question_and_baseline in _GAIN_COLUMNS.items():
        table[name] = (
            comparison.by_symbol
            if (comparison := find_comparison(run.comparisons, run.primary_model, *question_and_baseline))
            else np.nan
        )
    shares = {
        track.symbol: _get_share(coverage.compute_coverage([track])) for track in run.get_tracks(run.primary_model)
    }
    table["cover90"] = pd.Series(shares, dtype=float)
    trading = run.trading.summary["symbols"] if run.trading else []
    return table.join(pd.DataFrame(trading, columns=["symbol", "return", "buy_and_hold"]).set_index("symbol"))


def compute_adjusted_prices(bars: Bars, column: str, rows: Ints) -> Floats:
    """Return `column` at `rows`, adjusted for splits to the basis of the last close."""
    prices: Floats = getattr(bars, column)[rows] * bars.factor[rows] / bars.factor[-1]
    return prices


def compute_latest_changes(track: Track, count: int) -> tuple[Ints, Floats, Floats]:
    """Return cutoffs, actual changes and predicted changes of the latest `count` observed forecasts."""
    assert track.medians is not None
    latest = slice(-count - track.horizon, None)
    cutoffs, medians = track.cutoffs[latest], track.medians[latest, -1].astype(float)
    outcomes = replace(track, cutoffs=cutoffs).compute_outcomes()[:, -1]
    rows = np.flatnonzero(np.isfinite(outcomes))[-count:]
    return cutoffs[rows], np.expm1(outcomes[rows]), np.expm1(medians[rows])


def compute_coverage(tracks: Sequence[Track]) -> pd.Series[float]:
    """Return the observed coverage over all steps, indexed by the nominal coverage of each central range."""
    nominals = (1 - 2 * LEVELS[:MEDIAN_INDEX])[::-1]
    shares = [_get_share(coverage.compute_coverage(tracks, nominal)) for nominal in nominals]
    return pd.Series(shares, nominals).dropna()


def compute_reliability(tracks: Sequence[Track]) -> pd.DataFrame:
    """Bin last-step forecasts by quantile of `p_up`; return each bin's mean `chance`, `rose` and `count`."""
    probabilities = np.concatenate([track.p_up[:, -1] for track in tracks])
    outcomes = np.concatenate([track.compute_scored_outcomes()[:, -1] for track in tracks])
    table = pd.DataFrame({"chance": probabilities.astype(float), "rose": outcomes > 0})[np.isfinite(outcomes)]
    bins = int(np.clip(len(table) // _OUTCOMES_PER_BIN, 2, _MAX_BINS))
    groups = table.groupby((table["chance"].round(6).rank(method="min") - 1) * bins // len(table))
    means: pd.DataFrame = groups.mean()
    return means.assign(count=groups.size()).reset_index(drop=True)


def compute_cumulative_gain(gains: pd.Series[float]) -> pd.Series[float]:
    """Return the cumulative sum of `gains` over their count, which ends at the verdict's gain."""
    return gains.cumsum() / len(gains)


def decimate_series(series: pd.Series[float], max_points: int) -> pd.Series[float]:
    """Reduce `series` to about `max_points`: its endpoints, and the minimum and maximum of each segment."""
    if len(series) <= max_points:
        return series
    segments = series.reset_index(drop=True).groupby(np.arange(len(series)) * (max_points // 2) // len(series))
    return series.iloc[np.unique(np.concatenate([[0, len(series) - 1], segments.idxmin(), segments.idxmax()]))]


def convert_clock_to_times(clock: Ints | pd.Index[Any], bars: Bars) -> pd.DatetimeIndex:
    """Convert values of `compute_bar_labels` to naive local times in the time zone of `bars`."""
    ticks, requested = compute_bar_labels(bars), np.asarray(clock)
    rows = np.minimum(ticks.searchsorted(requested), len(ticks) - 1)
    offsets = requested - ticks[rows]
    return pd.DatetimeIndex((to_nanoseconds(bars.times[rows].tz_localize(None)) + offsets).view("M8[ns]"))
