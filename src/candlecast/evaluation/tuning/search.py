"""Hyperparameter search over networks, with Optuna.

Trials are sampled in fixed-size rounds and reported in sampling order, so the result is independent of the worker
count. A study therefore needs no storage: a rerun on the cached scores samples the same trials.
"""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

import numpy as np
import pandas as pd

from candlecast import progress
from candlecast.data.prices import Prices
from candlecast.errors import DataError, ModelError
from candlecast.evaluation.engine import Engine
from candlecast.evaluation.scoring.comparison import Comparison, Gains, find_comparison
from candlecast.evaluation.tuning.scorer import TUNED_MODEL_NAME, Scorer, resolve_test_start, select_search_prices
from candlecast.evaluation.walkforward.plan import Plan
from candlecast.evaluation.walkforward.run import Run
from candlecast.extras import import_extra
from candlecast.nn.kernels import GATES
from candlecast.specs.network import NetworkSpec
from candlecast.specs.run import RunSpec
from candlecast.specs.tuning import TuningSpec

_TRAINING = {"epochs": 30, "epoch_size": 10_000, "batch_size": 128, "patience": 4}
_DEFAULT_PARAMETERS = {"head": "quantile", "dropout": 0.0, "learning_rate": 3e-3, "weight_decay": 0.1}
# A weak signal in a long window needs few features per bar, strong weight decay and no scale output to overfit.
_REGULARIZED_PARAMETERS = {"head": "point", "dropout": 0.3, "learning_rate": 1e-2, "weight_decay": 3.0}
_INITIAL_TRIALS: tuple[dict[str, Any], ...] = (
    {"kind": "mlp", "features": "returns", "window": 2, **_DEFAULT_PARAMETERS},
    {"kind": "mlp", "features": "changes", "window": math.inf, **_REGULARIZED_PARAMETERS},
    {"kind": "gru", "features": "returns", "window": 20, **_DEFAULT_PARAMETERS},
    {"kind": "mlp", "features": "changes", "window": 64, **_REGULARIZED_PARAMETERS},
    {"kind": "lstm", "features": "changes", "window": 60, **_DEFAULT_PARAMETERS},
    {"kind": "mlp", "features": "changes", "window": 32, **_DEFAULT_PARAMETERS},
)


_ROUND_SIZE = 6
_log = logging.getLogger("candlecast")


@dataclass(frozen=True)
class SearchSpace:
    """The hyperparameter ranges of a search."""

    search: TuningSpec
    windows: tuple[int, int]
    """The minimum and maximum window length."""

    def iterate_initial_trials(self) -> Iterator[dict[str, Any]]:
        """Yield diverse parameter sets to evaluate first, since a few random samples could omit long windows."""
        (min_window, max_window), kinds = self.windows, self.search.kinds
        shape = {"layers": 1, "width": min(32, self.search.widest), "narrowing": 1.0}
        for index, parameters in enumerate(_INITIAL_TRIALS):
            kind = parameters["kind"] if parameters["kind"] in kinds else kinds[index % len(kinds)]
            yield parameters | shape | {"kind": kind, "window": max(min_window, min(parameters["window"], max_window))}

    def suggest_network(self, trial: Any) -> NetworkSpec:
        """Sample a network from the Optuna `trial`."""
        kind = trial.suggest_categorical("kind", self.search.kinds)
        features = {
            "kind": trial.suggest_categorical("features", ("returns", "changes")),
            "window": trial.suggest_int("window", *self.windows, log=True),
        }
        width = trial.suggest_int("width", 4, self.search.widest, log=True)
        narrowing = trial.suggest_categorical("narrowing", (1.0, 0.5))
        backbone = {
            "kind": kind,
            "widths": [max(4, round(width * narrowing**layer)) for layer in range(trial.suggest_int("layers", 1, 3))],
            "activation": "tanh" if kind in GATES else "silu",
            "dropout": _round_significant(trial.suggest_float("dropout", 0, 0.5, step=0.1)),
        }
        head = {"kind": trial.suggest_categorical("head", ("quantile", "point"))}
        training = _TRAINING | {
            "learning_rate": _round_significant(trial.suggest_float("learning_rate", 5e-4, 2e-2, log=True)),
            "weight_decay": _round_significant(trial.suggest_float("weight_decay", 0.01, 10, log=True)),
        }
        return NetworkSpec.parse({"features": features, "backbone": backbone, "head": head, "training": training})


@dataclass
class Trial:
    """One candidate network and its scores."""

    number: int
    """One-based."""
    network: NetworkSpec
    scores: list[float] = field(default_factory=list)
    """One score per evaluated fold."""
    state: Literal["complete", "pruned", "failed"] = "complete"

    @property
    def score(self) -> float:
        return fmean(self.scores) if self.scores else math.nan


@dataclass(frozen=True, eq=False)
class Study:
    """The trials of a completed search."""

    trials: Sequence[Trial]
    search_prices: Prices
    """The bars that were available to the search."""
    base_settings: RunSpec
    """The caller's settings, with the final period resolved to `test_start`."""

    @property
    def finalists(self) -> list[Trial]:
        """The trials that were scored on every fold, best first."""
        return sorted((trial for trial in self.trials if trial.state == "complete"), key=lambda trial: trial.score)

    @property
    def settings(self) -> RunSpec:
        """The settings of the final backtest and recipe. `test_start` is fixed, so no searched bar is tested."""
        base_settings = self.base_settings
        return base_settings.copy_with(
            description=f"The best of {len(self.trials)} networks, searched on the bars before test_start",
            horizon=base_settings.horizon,
            models=list(dict.fromkeys([TUNED_MODEL_NAME, *base_settings.models, "auto"])),
            network=base_settings.network | {TUNED_MODEL_NAME: self.finalists[0].network},
        )

    def to_frame(self) -> pd.DataFrame:
        """Return one row per trial, as in trials.csv."""
        return pd.DataFrame(map(_build_trial_row, self.trials))


def run_search(engine: Engine, prices: Prices, settings: RunSpec, limits: TuningSpec) -> Study:
    """Search for the best network on the bars before the final test period.

    Raises:
        DataError: The history is too short, or the price is constant so that no trial can be scored.
        ModelError: No network could be trained.
        SettingsError: The final period is empty.
    """
    plan = Plan.from_settings(prices, settings)
    prices, settings = plan.prices, resolve_test_start(plan.prices, plan.settings.copy_with(models=settings.models))
    search_prices = select_search_prices(prices, settings)
    # One thread per fit: PyTorch's rounding can depend on the thread count, which would alter later samples.
    with _import_optuna() as optuna, engine.open_executor(search_prices, settings, split_fits=False) as executor:
        scorer = Scorer(search_prices, settings, executor, engine.output_directory)
        max_window = min(limits.longest_window, max(2, scorer.min_training_bars // 3))
        space = SearchSpace(limits, (settings.window or 2, settings.window or max_window))
        study = Study(_SearchLoop(optuna, scorer, space, settings.seed).run(), search_prices, settings)
    if scorer.cache_hit_count:
        _log.info("Resumed: %d fits of the search were already done.", scorer.cache_hit_count)
    if not study.finalists:
        if scorer.error:
            cause = scorer.error.message
            raise ModelError(t"No network could be trained for the search: {cause}{'' if cause.endswith('.') else '.'}")
        raise DataError("No trial can be scored: the price is constant over a fold before the final period.")
    return study


def compare_with_auto(run: Run) -> Comparison | None:
    """Compare the tuned model with `auto` on range, in fractions of GARCH's loss. Return None if either is missing."""
    tuned, auto = (find_comparison(run.comparisons, model, "range", "garch") for model in (TUNED_MODEL_NAME, "auto"))
    if not tuned or not auto:
        return None
    differences = {}
    for symbol in (symbol for symbol in tuned.symbols if symbol in auto.symbols):
        tuned_gains, auto_gains = tuned.symbols[symbol], auto.symbols[symbol]
        clock, tuned_rows, auto_rows = np.intersect1d(tuned_gains.clock, auto_gains.clock, return_indices=True)
        differences[symbol] = Gains(
            clock, tuned_gains.outcome_clock[tuned_rows], tuned_gains.values[tuned_rows] - auto_gains.values[auto_rows]
        )
    return Comparison(TUNED_MODEL_NAME, "range", "auto", differences, leaks=tuned.leaks)


class _SearchLoop:
    def __init__(self, optuna: Any, scorer: Scorer, space: SearchSpace, seed: int) -> None:
        self._scorer, self._space, self._limits = scorer, space, space.search
        self._start_time = time.monotonic()
        self._pruned_state = optuna.trial.TrialState.PRUNED
        self._study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=2 * _ROUND_SIZE, constant_liar=True),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=1),
        )
        for parameters in space.iterate_initial_trials():
            self._study.enqueue_trial(parameters)

    def run(self) -> list[Trial]:
        trials: list[Trial] = []
        reported_percent = 0
        with progress.open_bar("Searching", 100) as advance:
            while not trials or self._compute_budget_fraction(len(trials)) < 1:
                trials += self._run_round(min(_ROUND_SIZE, self._limits.max_trial_count - len(trials)))
                while reported_percent < min(100 * self._compute_budget_fraction(len(trials)), 100):
                    reported_percent += 1
                    advance()
        return trials

    def _run_round(self, size: int) -> list[Trial]:
        suggestions = [self._study.ask() for _ in range(size)]
        candidates = [
            (suggestion, Trial(suggestion.number + 1, self._space.suggest_network(suggestion)))
            for suggestion in suggestions
        ]
        for fold in range(len(self._scorer.folds)):
            if running := [(suggestion, trial) for suggestion, trial in candidates if trial.state == "complete"]:
                self._score_fold(running, fold)
        for suggestion, trial in candidates:
            if trial.state == "complete":
                self._study.tell(suggestion, trial.score)
            else:
                # Failed trials are also reported as pruned, since the sampler ignores the FAIL state.
                self._study.tell(suggestion, state=self._pruned_state)
        return [trial for _, trial in candidates]

    def _score_fold(self, running: Sequence[tuple[Any, Trial]], fold: int) -> None:
        scores = self._scorer.score_networks([trial.network for _, trial in running], fold)
        for (suggestion, trial), score in zip(running, scores, strict=True):
            if score is None:
                trial.state = "failed"
                continue
            trial.scores.append(score)
            suggestion.report(trial.score, fold)
            if fold + 1 < len(self._scorer.folds) and suggestion.should_prune():
                trial.state = "pruned"
        if fold + 1 < len(self._scorer.folds) and self._compute_budget_fraction() >= 1:  # timed out: keep only the best
            remaining = sorted(
                (trial for _, trial in running if trial.state == "complete"), key=lambda trial: trial.score
            )
            for trial in remaining[1:]:
                trial.state = "pruned"

    def _compute_budget_fraction(self, trial_count: int = 0) -> float:
        """Return the consumed fraction of the trial budget or of the time budget, whichever is larger."""
        minutes = (time.monotonic() - self._start_time) / 60
        return max(trial_count / self._limits.max_trial_count, minutes / (self._limits.minutes or math.inf))


@contextmanager
def _import_optuna() -> Iterator[Any]:
    """Yield the `optuna` module with its log level temporarily set to WARNING."""
    optuna = import_extra("optuna", "tune", "Tuning")
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield optuna
    finally:
        optuna.logging.set_verbosity(verbosity)


def _build_trial_row(trial: Trial) -> dict[str, Any]:
    network = trial.network
    return {
        "trial": trial.number,
        "state": trial.state,
        "score": trial.score,
        "folds": len(trial.scores),
        "kind": network.backbone.kind,
        "widths": " ".join(map(str, network.backbone.widths)),
        "dropout": network.backbone.dropout,
        "features": network.features.kind,
        "window": network.features.window,
        "head": network.head.kind,
        "learning_rate": network.training.learning_rate,
        "weight_decay": network.training.weight_decay,
    }


def _round_significant(value: float) -> float:
    """Round to two significant digits, to keep the recipe readable."""
    return float(f"{value:.2g}")
