"""Accuracy metrics of a track, by step."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pandas as pd

from candlecast.arrays import Flags, Floats
from candlecast.evaluation.scoring.coverage import find_covered
from candlecast.features.returns import compute_adjusted_prices
from candlecast.models.distribution import LEVELS, TABLE_LEVELS, interpolate_quantiles
from candlecast.models.tracks import Track
from candlecast.stats.losses import compute_brier_score, compute_pinball_loss

_TABLE_INDICES = LEVELS.searchsorted(TABLE_LEVELS).tolist()
_NOMINAL_COVERAGES = {"cover50": 0.5, "cover80": 0.8, "cover90": 0.9}
_PROBABILITY_TICKS = 10**6  # closer probabilities are tied
COLUMNS = (
    *("model", "symbol", "step", "outcomes", "mae", "mse", "rmse", "mape", "mase", "mae_vs_naive", "mae_vs_own_last"),
    *("pinball", *_NOMINAL_COVERAGES, "direction_accuracy", "auc", "brier", "unchanged"),
)


def compute_mean_pinball_loss(outcomes: Floats, quantiles: Floats) -> Floats:
    """Return the pinball loss of log returns, averaged over `TABLE_LEVELS`, in the shape of `outcomes`."""
    # A loop over the levels is several times faster than broadcasting over a short last axis.
    losses = (compute_pinball_loss(outcomes, quantiles[..., index], LEVELS[index]) for index in _TABLE_INDICES)
    loss: Floats = reduce(np.add, losses) / len(TABLE_LEVELS)
    return loss


def sum_by_step(values: Floats | Flags) -> Floats:
    """Sum `values`, shape (cutoff, step), over cutoffs. `einsum` is several times faster than `sum` on short rows."""
    sums: Floats = np.einsum("ij->j", values.astype(float, copy=False))
    return sums


def compute_auc(p_up: Floats, is_rise: Flags, mask: Flags) -> Floats:
    """Return the ROC AUC of `p_up` by step, from the Mann-Whitney ranks of the elements that `mask` selects."""
    # Each sort key holds the probability and, in its lowest bit, the class. Unselected elements sort last.
    ticks = np.where(mask, np.rint(p_up * _PROBABILITY_TICKS), _PROBABILITY_TICKS + 1).astype(np.int32)
    classes = is_rise & mask, ~is_rise & mask
    counts = rise_count, fall_count = [sum_by_step(is_member) for is_member in classes]
    # The number of pairs in which a class ranks higher or ties. The ties cancel in the difference.
    rise_wins, fall_wins = (
        (np.sort((2 * ticks + is_member).T.copy()) & 1) @ np.arange(len(ticks)) - count * (count - 1) / 2
        for is_member, count in zip(classes, counts, strict=True)
    )
    area: Floats = 0.5 + (rise_wins - fall_wins) / (2 * rise_count * fall_count)
    return area


def build_score_table(tracks: Sequence[Track], extra_levels: Sequence[float] = ()) -> pd.DataFrame:
    """Return one row per model, symbol and step with an outcome, and a `below_q*` column per extra level."""
    columns = [*COLUMNS, *(f"below_q{level:g}" for level in extra_levels)]
    with np.errstate(invalid="ignore", divide="ignore"):
        parts = [_compute_track_scores(track, extra_levels) for track in tracks]
    if not parts:
        return pd.DataFrame(columns=columns)
    table = pd.DataFrame(
        {
            name: np.concatenate([np.broadcast_to(part.get(name, np.nan), len(part["step"])) for part in parts])
            for name in columns
        }
    )
    return table[table["outcomes"] > 0].replace([np.inf, -np.inf], np.nan).reset_index(drop=True)


def _compute_track_scores(track: Track, extra_levels: Sequence[float]) -> dict[str, np.ndarray]:
    outcomes, p_up = track.compute_scored_outcomes(), track.p_up_given_move
    is_observed = np.isfinite(outcomes)
    has_moved, is_rise = is_observed & (outcomes != 0), outcomes > 0

    outcome_counts = sum_by_step(is_observed)

    def average_by_step(values: Floats | Flags, mask: Flags = is_observed) -> Floats:
        return sum_by_step(np.where(mask, values, 0.0)) / (outcome_counts if mask is is_observed else sum_by_step(mask))

    # A probability of 0.5 predicts neither direction and scores half a hit.
    hits = np.where(np.abs(p_up - 0.5) < 1e-6, 0.5, (p_up > 0.5) == is_rise)
    scores: dict[str, np.ndarray] = {
        "model": np.array([track.model], object),
        "symbol": np.array([track.symbol], object),
        "step": np.arange(1, track.horizon + 1),
        "outcomes": outcome_counts.astype(int),
        "direction_accuracy": average_by_step(hits, has_moved),
        "auc": compute_auc(p_up, is_rise, has_moved),
        "brier": average_by_step(compute_brier_score(outcomes, track.p_up)),
        "unchanged": average_by_step(~has_moved),
    }
    if track.quantiles is None or track.medians is None:
        return scores
    last = track.last[:, None]
    actual = last * np.exp(outcomes)
    error = np.abs(actual - last * np.exp(track.medians.astype(float)))
    column_last = getattr(track.bars, track.column)[track.cutoffs, None]
    comparable = is_observed & np.isfinite(column_last)
    mae, mse = average_by_step(error), average_by_step(error**2)
    scores |= {
        "mae": mae,
        "mse": mse,
        "rmse": np.sqrt(mse),
        "mape": 100 * average_by_step(error / actual),
        "mase": mae / _compute_mase_scale(track),
        "mae_vs_naive": mae / average_by_step(np.abs(actual - last)),
        "mae_vs_own_last": average_by_step(error, comparable)
        / average_by_step(np.abs(actual - column_last), comparable),
        "pinball": average_by_step(compute_mean_pinball_loss(outcomes, track.quantiles)),
    }
    for name, nominal in _NOMINAL_COVERAGES.items():
        scores[name] = sum_by_step(find_covered(outcomes, track.quantiles, nominal)) / outcome_counts
    for level in extra_levels:
        scores[f"below_q{level:g}"] = average_by_step(
            outcomes < interpolate_quantiles(track.quantiles, [level])[..., 0]
        )
    return scores


def _compute_mase_scale(track: Track) -> float:
    """Return the mean absolute one-bar change before the test period (Hyndman and Koehler, 2006)."""
    first_cutoff = int(track.cutoffs[0])
    changes = (
        np.abs(np.diff(compute_adjusted_prices(track.bars, track.column)[: first_cutoff + 1]))
        / track.bars.factor[first_cutoff]
    )
    return float(np.nansum(changes) / np.isfinite(changes).sum())
