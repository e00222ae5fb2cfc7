"""Scoring of candidate networks on walk-forward folds that precede the held-out final period."""

import json
import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

import numpy as np

from candlecast.data.prices import Bars, Prices
from candlecast.errors import CandlecastError, DataError, SettingsError
from candlecast.evaluation.scoring.scores import compute_mean_pinball_loss
from candlecast.evaluation.walkforward import folds
from candlecast.evaluation.walkforward.jobs import create_jobs
from candlecast.evaluation.walkforward.plan import group_symbols, select_usable_prices
from candlecast.execution.checkpoints import DiskCache
from candlecast.execution.jobs import Job, JobResult
from candlecast.execution.local import Executor
from candlecast.features.returns import compute_outcomes
from candlecast.messages import Option
from candlecast.models.protocol import Model
from candlecast.models.registry import build_models
from candlecast.models.tracks import compute_bar_labels
from candlecast.specs.network import NetworkSpec
from candlecast.specs.run import RunSpec

TUNED_MODEL_NAME = "tuned"
CACHE_DIRECTORY = ".trials"
_FOLD_COUNT, _VALIDATION_FRACTION, _MAX_VALIDATION_BARS = 3, 0.4, 20_000
_MIN_SEARCH_BARS, _MIN_BARS_PER_STEP = 250, 12

Losses = dict[str, list[float]]
"""The summed pinball loss, by symbol and step."""


def resolve_test_start(prices: Prices, settings: RunSpec) -> RunSpec:
    """Return `settings` with one `test_start` for all symbols: the median of their individual start times."""
    if settings.test_start:
        return settings
    starts = [
        (bars, min(max(folds.find_test_start_row(bars, settings), 0), len(bars) - 1))
        for bars in _select_forecast_bars(prices, settings)
    ]
    bars, row = sorted(starts, key=lambda start: start[0].ends[start[1]])[len(starts) // 2]
    start: datetime = bars.times[row].to_pydatetime()
    return settings.copy_with(test_start=start, test_size=None)


def select_search_prices(prices: Prices, settings: RunSpec) -> Prices:
    """Return the bars available to the final backtest's first fit, which are the only ones that the search uses.

    Raises:
        SettingsError: There are no bars from `settings.test_start` onward.
        DataError: Too few bars precede the final period.
    """
    test_folds = folds.build_folds(_select_forecast_bars(prices, settings), settings)
    if not test_folds:
        raise SettingsError(
            t"There are no bars from {settings.test_start:%Y-%m-%d} onward. Set an earlier {Option('test_start')}."
        )
    search_prices = prices.truncate_at(test_folds[0].timestamp)
    bar_count = max(map(len, _select_forecast_bars(search_prices, settings)))
    min_bar_count = max(_MIN_SEARCH_BARS, _MIN_BARS_PER_STEP * settings.horizon)
    if bar_count < min_bar_count:
        raise DataError(
            t"Tuning requires {min_bar_count:,} bars before the final period, but there are {bar_count:,}. Use a "
            t"longer history, lower {Option('test_size')}, or run forecast, whose default model needs no tuning."
        )
    return select_usable_prices(search_prices, settings.copy_with(last_bars=None))


class Scorer:
    """Scores networks by pinball loss relative to GARCH, averaged over steps and symbols. Lower is better."""

    def __init__(
        self, search_prices: Prices, settings: RunSpec, executor: Executor, output_directory: Path | None
    ) -> None:
        self._prices, self._settings, self._executor = search_prices, settings, executor
        self._cache = DiskCache(output_directory / CACHE_DIRECTORY, search_prices) if output_directory else None
        self._garch_losses: dict[int, Losses] = {}
        self.folds = _build_search_folds(search_prices, settings)
        """In reverse time order: the latest fold is closest to the final fit, so it is the best basis for pruning."""
        self.cache_hit_count = 0
        self.error: CandlecastError | None = None
        """The error of the most recent failed fit."""

    @property
    def min_training_bars(self) -> int:
        """The length of the longest symbol at the earliest fold."""
        return max(
            len(bars.truncate_at(self.folds[-1].timestamp))
            for bars in _select_forecast_bars(self._prices, self._settings)
        )

    def score_networks(self, networks: Sequence[NetworkSpec], fold: int) -> list[float | None]:
        """Return the score of each of `networks` on the fold at index `fold`, or None where it has no forecast."""
        models = [self._build_model(TUNED_MODEL_NAME, network) for network in networks]
        if fold not in self._garch_losses:
            models.append(self._build_model("garch", networks[0]))
        losses = self._compute_losses([list(self._create_jobs(model, self.folds[fold])) for model in models])
        garch = self._garch_losses.setdefault(fold, losses[-1])
        return [_compute_relative_loss(loss, garch, self.folds[fold]) for loss in losses[: len(networks)]]

    def _build_model(self, name: str, network: NetworkSpec) -> Model:
        return build_models(self._settings.copy_with(models=[name], network={TUNED_MODEL_NAME: network}))[0][0]

    def _create_jobs(self, model: Model, fold: folds.Fold) -> Iterator[Job]:
        for group in group_symbols(self._prices, self._settings):
            if cutoffs := {symbol: fold.cutoffs[symbol] for symbol in group if symbol in fold.cutoffs}:
                yield from create_jobs(model, folds.Fold(fold.timestamp, cutoffs), group, self._prices, self._settings)

    def _compute_losses(self, jobs: Sequence[Sequence[Job]]) -> list[Losses]:
        """Return the losses of each model's jobs, running only the jobs that are not cached."""
        all_jobs = [job for group in jobs for job in group]
        cached = {job: self._cache and self._cache.get(job, _list_cutoff_ranges(job)) for job in all_jobs}
        losses: dict[Job, Losses] = {job: json.loads(text) for job, text in cached.items() if text}
        self.cache_hit_count += sum(job.model.name == TUNED_MODEL_NAME for job in losses)

        def store_result(job: Job, result: JobResult) -> None:
            losses[job] = dict(_sum_losses(job, result, self._prices))
            self.error = result.error or self.error
            if self._cache and not result.error:
                self._cache.put(json.dumps(losses[job]).encode(), job, _list_cutoff_ranges(job))

        self._executor.run([job for job in all_jobs if job not in losses], store_result)
        return [{symbol: loss for job in group for symbol, loss in losses[job].items()} for group in jobs]


def _select_forecast_bars(prices: Prices, settings: RunSpec) -> list[Bars]:
    return [prices[symbol] for group in group_symbols(prices, settings) for symbol in group]


def _build_search_folds(search_prices: Prices, settings: RunSpec) -> list[folds.Fold]:
    symbols = _select_forecast_bars(search_prices, settings)
    fraction = min(_VALIDATION_FRACTION, _MAX_VALIDATION_BARS / max(map(len, symbols)))
    period = resolve_test_start(search_prices, settings.copy_with(test_start=None, test_size=fraction))
    clock = np.unique(
        np.concatenate([compute_bar_labels(bars)[folds.find_test_start_row(bars, period) :] for bars in symbols])
    )
    return folds.build_folds(symbols, period.copy_with(refit_every=math.ceil(len(clock) / _FOLD_COUNT) + 1))[::-1]


def _list_cutoff_ranges(job: Job) -> list[tuple[str, int, int]]:
    return [(symbol, int(rows[0]), int(rows[-1])) for symbol, rows in job.cutoffs.items()]


def _sum_losses(job: Job, result: JobResult, prices: Prices) -> Iterator[tuple[str, list[float]]]:
    for symbol, prediction in result.predictions.items():
        observed = compute_outcomes(prices[symbol], job.task.column, job.cutoffs[symbol], job.task.horizon)
        is_complete = np.isfinite(observed).all(axis=1)
        if prediction.quantiles is not None and observed[is_complete].any():  # a constant price cannot be scored
            yield (
                symbol,
                compute_mean_pinball_loss(observed[is_complete], prediction.quantiles[is_complete])
                .sum(axis=0)
                .tolist(),
            )


def _compute_relative_loss(losses: Losses, garch: Losses, fold: folds.Fold) -> float | None:
    """Return the mean loss ratio to GARCH. As in a forecast, GARCH substitutes for a symbol missing from `losses`."""
    if not losses.keys() & garch.keys():
        return None
    ratios = [np.mean(np.divide(losses.get(symbol, baseline), baseline)) for symbol, baseline in garch.items()]
    return float(np.average(ratios, weights=[len(fold.cutoffs[symbol]) for symbol in garch]))
