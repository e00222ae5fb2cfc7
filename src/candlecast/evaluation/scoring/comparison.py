"""Comparison of each model with the baselines on price, range and direction; the source of all reported gains."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pandas as pd
from scipy.special import fdtri

from candlecast.arrays import Floats, Ints
from candlecast.evaluation.scoring.coverage import count_independent_outcomes
from candlecast.evaluation.scoring.scores import compute_mean_pinball_loss, sum_by_step
from candlecast.models.registry import BASELINES
from candlecast.models.tracks import Track, compute_bar_labels
from candlecast.stats.decision import Outcome, classify_gain
from candlecast.stats.losses import compute_brier_score
from candlecast.stats.significance import compute_hac_margin

REQUIRED_BASELINES = {"price": ("naive", "drift"), "range": ("garch",), "direction": ("drift",)}
_ALPHA = 0.05
# Leakage thresholds: the gains at a forecast-outcome correlation of 0.6, or of 0.45 with user inputs.
_LEAK_GAINS = {"price": 0.2, "direction": 0.24}
_INPUT_LEAK_GAINS = {"price": 0.11, "direction": 0.13}
_MIN_BASELINE_BRIER = 0.01  # the baseline's loss is near zero if the price always rises
_MIN_MARGIN = 5e-4
_MAX_SINGLE_TICK_FRACTION = 0.55
_OUTLIER_THRESHOLD = 4.5  # in median absolute deviations; about three standard deviations


@dataclass(frozen=True, eq=False)
class Gains:
    """One symbol's loss reduction as a fraction of the baseline's mean loss, at the cutoffs common to both."""

    clock: Ints
    """The time of each cutoff on the shared clock, shape (cutoff,)."""
    outcome_clock: Ints
    """The time at which the last step is observed, shape (cutoff,)."""
    values: Floats
    """Shape (cutoff, step), with NaN where there is no outcome."""
    coarse: bool = False
    """Whether most moves are one tick, so that rounding and bid-ask bounce create spurious predictability."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """The test of `model` against `baseline` on one `question`: "price", "range" or "direction"."""

    model: str
    question: str
    baseline: str
    symbols: Mapping[str, Gains]
    alpha: float = _ALPHA
    leaks: bool = False
    """Whether the model's gain exceeds the leakage threshold, or it reads an input that leaks."""

    @cached_property
    def _pooled(self) -> pd.DataFrame:
        """Gains by cutoff and step, averaged over symbols so that correlated symbols do not inflate the sample."""
        parts = self.symbols.values()
        values, clock = np.concatenate([part.values for part in parts]), np.concatenate([part.clock for part in parts])
        return pd.DataFrame(values).groupby(clock).mean().astype(float)

    @cached_property
    def gains(self) -> pd.Series[float]:
        """The pooled gain by cutoff."""
        return pd.Series(self._reduce_steps(self._pooled.to_numpy()), self._pooled.index).dropna()

    def _reduce_steps(self, values: Floats) -> Floats:
        """Return the mean over steps for range, since every step is used, and the last step for other questions."""
        reduced: Floats = values.mean(axis=1) if self.question == "range" else values[:, -1]
        return reduced

    @property
    def gain(self) -> float:
        return float(self.gains.mean())

    @property
    def by_step(self) -> Floats:
        return self._pooled.mean().to_numpy()

    @cached_property
    def by_symbol(self) -> pd.Series[float]:
        return pd.Series(
            {symbol: float(np.nanmean(self._reduce_steps(part.values))) for symbol, part in self.symbols.items()}
        )

    @cached_property
    def overlap(self) -> int:
        """The number of cutoffs that one forecast spans. It exceeds the horizon if the symbols' clocks differ."""
        clock = self.gains.index.to_numpy()
        # Most symbols share a calendar, so each distinct pair of clocks is evaluated once.
        parts = {(part.clock.tobytes(), part.outcome_clock.tobytes()): part for part in self.symbols.values()}
        spans = (clock.searchsorted(part.outcome_clock) - clock.searchsorted(part.clock) for part in parts.values())
        return max(1, *(int(np.quantile(span, 0.75)) for span in spans))

    @cached_property
    def margin(self) -> float:
        """The half-width of the gain's confidence interval, or infinity if there are too few outcomes."""
        return max(compute_hac_margin(self.gains.to_numpy(), self.overlap, self.alpha), _MIN_MARGIN)

    @property
    def coarse(self) -> bool:
        return all(part.coarse for part in self.symbols.values())

    @cached_property
    def influential_symbols(self) -> list[str]:
        """The top, outlying and coarse symbols, if a pooled gain is not significant without them; else empty."""
        if len(self.symbols) < 2 or self.gain <= self.margin:
            return []
        gains = self.by_symbol.sort_values(ascending=False)
        excess = gains - gains.median()
        excluded = list(gains.index[: max(1, int((excess > _OUTLIER_THRESHOLD * excess.abs().median()).sum()))])
        excluded += [symbol for symbol in gains.index[len(excluded) :] if self.symbols[symbol].coarse]
        remainder = replace(
            self, symbols={symbol: part for symbol, part in self.symbols.items() if symbol not in excluded}
        )
        return [] if remainder.symbols and remainder.gain > remainder.margin else excluded

    @property
    def is_gross_failure(self) -> bool:
        """Whether the outcomes are too few for `margin`, but the loss is too many times the baseline's for chance.

        The F test treats the two losses as independent exponential variables. They are in fact positively correlated,
        so it is conservative.
        """
        degrees_of_freedom = 2 * count_independent_outcomes(len(self.gains), self.overlap)
        return bool(np.isinf(self.margin) and 1 - self.gain > fdtri(degrees_of_freedom, degrees_of_freedom, 1 - _ALPHA))

    @property
    def result(self) -> Outcome:
        if self.is_gross_failure:
            return "worse"
        outcome = classify_gain(self.gain, self.margin)
        return "unclear" if outcome == "better" and (self.leaks or self.coarse or self.influential_symbols) else outcome

    def exceeds_gain(self, threshold: float) -> tuple[bool, bool]:
        """Return whether the gain clearly exceeds `threshold` at the first step, and whether `gain` does."""
        first_step = self._pooled.iloc[:, 0].dropna().to_numpy()
        return (
            bool(
                first_step.mean() > threshold and first_step.mean() - compute_hac_margin(first_step, 1) > threshold / 2
            ),
            self.gain > threshold and self.gain - self.margin > threshold / 2,
        )


def compare_models(
    tracks: Sequence[Track], *, with_inputs: bool = False, leaking_models: Collection[str] = ()
) -> list[Comparison]:
    """Compare every model in `tracks` with each applicable baseline.

    Args:
        tracks: The backtest forecasts of all models, including the baselines.
        with_inputs: Whether the model reads user-supplied columns, which lowers the leakage thresholds.
        leaking_models: The models that read an input known to leak, whatever their gain.
    """
    by_symbol: dict[str, list[Track]] = defaultdict(list)
    for track in tracks:
        by_symbol[track.symbol].append(track)
    gains: dict[tuple[str, str, str], dict[str, Gains]] = defaultdict(dict)
    for symbol, symbol_tracks in by_symbol.items():
        for key, symbol_gains in _compute_gains(symbol_tracks):
            gains[key][symbol] = symbol_gains
    models = list(dict.fromkeys(track.model for track in tracks))
    alpha = _ALPHA / max(1, len(set(models) - set(BASELINES)))  # Bonferroni
    thresholds = _INPUT_LEAK_GAINS if with_inputs else _LEAK_GAINS
    # If `drift` far outperforms `naive`, the asset is nearly riskless and a large gain does not imply leakage.
    trend = gains.get(("drift", "price", "naive"))
    is_riskless = trend and Comparison("drift", "price", "naive", trend).exceeds_gain(_LEAK_GAINS["price"])[0]
    is_riskless = is_riskless and tracks[0].column == "close"
    comparisons = []
    for model in models:
        model_comparisons = [Comparison(*key, symbols, alpha) for key, symbols in gains.items() if key[0] == model]
        leaks = model not in BASELINES and not is_riskless and _exceeds_leakage_threshold(model_comparisons, thresholds)
        leaks = leaks or model in leaking_models
        comparisons += (
            [replace(comparison, leaks=True) for comparison in model_comparisons] if leaks else model_comparisons
        )
    return comparisons


def find_comparison(comparisons: Sequence[Comparison], model: str, question: str, baseline: str) -> Comparison | None:
    """Return the comparison of `model` with `baseline` on `question`, or None."""
    key = (model, question, baseline)
    return next((item for item in comparisons if (item.model, item.question, item.baseline) == key), None)


def select_deciding_comparison(comparisons: Sequence[Comparison], model: str, question: str) -> Comparison | None:
    """Return the comparison that determines the verdict on `question`: the least favorable to `model`.

    A baseline outside `REQUIRED_BASELINES` is selected only if it contradicts a `better` result. The return value is
    None if there is no comparison with a required baseline.
    """
    candidates = [item for item in comparisons if (item.model, item.question) == (model, question)]
    worst = min(
        (item for item in candidates if item.baseline in REQUIRED_BASELINES[question]),
        key=_rank_comparison,
        default=None,
    )
    if worst and worst.result == "better":
        return next((item for item in candidates if item.result != "better"), worst)
    return worst


def _rank_comparison(comparison: Comparison) -> tuple[int, float]:
    return ("worse", "unclear", "better").index(comparison.result), comparison.gain


def _list_baselines(question: str) -> tuple[str, ...]:
    # The historical rise frequency is noisy: on random walks, a constant 50% beats it in up to 8% of tests.
    # The intervals of `naive` track recent volatility and can be as accurate as those of GARCH.
    naive = ("naive",) if question != "price" else ()
    # `garch` controls for effects that are not skill at price or direction: the high's distance from the close grows
    # with volatility, a moderate drift beats an unrepresentative historical trend, and a dividend lowers the price.
    garch = ("garch",) if question != "range" else ()
    return (*REQUIRED_BASELINES[question], *naive, *garch)


def _exceeds_leakage_threshold(comparisons: Sequence[Comparison], thresholds: Mapping[str, float]) -> bool:
    for question, threshold in thresholds.items():
        exceeded = [
            item.exceeds_gain(threshold) for item in comparisons if item.question == question and not item.coarse
        ]
        if exceeded and np.all(exceeded, axis=0).any():
            return True
    return False


def _compute_losses(track: Track) -> dict[str, Floats]:
    outcomes = track.compute_scored_outcomes()
    if not np.any(np.abs(outcomes[:, -1]) > 0):
        return {}  # a constant price cannot be scored
    losses = {"direction": compute_brier_score(np.where(outcomes == 0, np.nan, outcomes), track.p_up_given_move)}
    if track.quantiles is not None and track.medians is not None:
        losses |= {
            "price": np.abs(outcomes - track.medians),
            "range": compute_mean_pinball_loss(outcomes, track.quantiles),
        }
    return losses


def is_coarse(closes: Floats) -> bool:
    """Return whether most changes in `closes` are a single tick."""
    moves = np.abs(np.diff(closes))
    moves = moves[moves > 1e-6 * closes[1:]]
    return bool(len(moves) and np.mean(moves < 1.5 * np.quantile(moves, 0.02)) > _MAX_SINGLE_TICK_FRACTION)


def _compute_gains(symbol_tracks: Sequence[Track]) -> Iterator[tuple[tuple[str, str, str], Gains]]:
    """Yield ((model, question, baseline), gains) from the tracks of one symbol."""
    tracks = {track.model: track for track in symbol_tracks}
    losses = {track.model: _compute_losses(track) for track in symbol_tracks}
    bars = symbol_tracks[0].bars
    clock, coarse = compute_bar_labels(bars), is_coarse(bars.close[symbol_tracks[0].cutoffs[0] :])

    def get_times(rows: Ints) -> tuple[Ints, Ints]:
        return clock[rows], clock[np.minimum(rows + symbol_tracks[0].horizon, len(clock) - 1)]

    @cache
    def align_cutoffs(model: str, baseline: str) -> tuple[tuple[Ints, Ints], Ints | slice, Ints | slice]:
        model_cutoffs, baseline_cutoffs = tracks[model].cutoffs, tracks[baseline].cutoffs
        if np.array_equal(model_cutoffs, baseline_cutoffs):
            times = get_times(model_cutoffs) if model == baseline else align_cutoffs(baseline, baseline)[0]
            return times, slice(None), slice(None)
        rows, model_rows, baseline_rows = np.intersect1d(model_cutoffs, baseline_cutoffs, True, return_indices=True)
        return get_times(rows), model_rows, baseline_rows

    mean_losses: dict[tuple[str, str, bytes], Floats | None] = {}
    for track in symbol_tracks:
        for question, loss in losses[track.model].items():
            for name in _list_baselines(question):
                if question not in losses.get(name, ()):
                    continue
                (cutoff_clock, outcome_clock), model_rows, baseline_rows = align_cutoffs(track.model, name)
                baseline_loss = losses[name][question][baseline_rows]
                if (key := (name, question, cutoff_clock.tobytes())) not in mean_losses:
                    mean_losses[key] = _compute_mean_loss(baseline_loss, question)
                if (mean_loss := mean_losses[key]) is not None:
                    gains = ((baseline_loss - loss[model_rows]) / mean_loss).astype(np.float32)
                    yield (track.model, question, name), Gains(cutoff_clock, outcome_clock, gains, coarse)


def _compute_mean_loss(losses: Floats, question: str) -> Floats | None:
    """Return a baseline's mean loss by step, or None if it is zero at some step or the last step has no outcome."""
    is_observed = np.isfinite(losses)
    mean_loss = sum_by_step(np.where(is_observed, losses, 0)) / np.maximum(sum_by_step(is_observed), 1)
    mean_loss = np.maximum(mean_loss, _MIN_BASELINE_BRIER) if question == "direction" else mean_loss
    return mean_loss if mean_loss.min() > 0 and is_observed[:, -1].any() else None
