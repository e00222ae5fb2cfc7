"""Input importance: the increase in a network's test loss when a group is permuted or an input is omitted."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from candlecast import threads
from candlecast.arrays import Floats
from candlecast.data.prices import Prices
from candlecast.evaluation.scoring.scores import compute_mean_pinball_loss
from candlecast.evaluation.walkforward.run import Run
from candlecast.execution.jobs import Job, select_traded_bars
from candlecast.features.returns import compute_outcomes
from candlecast.models.capabilities import SupportsAblation
from candlecast.models.protocol import Prediction
from candlecast.stats.losses import compute_brier_score

_MAX_SYMBOLS = 8
_GROUP_FORECASTS, _INPUT_FORECASTS = 6_000, 200_000  # cutoffs x steps; a rare input needs nearly all of them


@dataclass(frozen=True)
class InputImportance:
    """The effect of one user input on the primary model."""

    used: bool
    """Whether the input changes the latest forecasts."""
    gain: float | None
    """The relative reduction in test loss due to the input, or None without a backtest."""


def compute_group_importance(run: Run, model: str) -> dict[str, float]:
    """Return the permutation importance (Breiman, 2001) of each input group of `model`, as a fraction of its loss."""
    losses = _compute_test_losses(run, model, groups=True)
    return {group: ablated / full - 1 for group, (full, ablated) in losses.items() if full > 0}


def compute_input_importance(run: Run) -> dict[str, InputImportance]:
    """Return the effect of each user input and indicator that the primary model reads."""
    jobs = [job for job in run.jobs if job.model.name == run.primary_model]
    used: dict[str, bool] = defaultdict(bool)
    for job in (job for job in jobs if job.timestamp == max(other.timestamp for other in jobs)):
        for name, _, full, ablated in _iterate_ablations(job, run.prices, _INPUT_FORECASTS // 100, groups=False):
            used[name] |= _is_different(full, ablated)
    losses = _compute_test_losses(run, run.primary_model, groups=False)
    gains = {name: 1 - full / ablated for name, (full, ablated) in losses.items() if ablated > 0}
    return {name: InputImportance(is_used, gains.get(name)) for name, is_used in used.items()}


def _compute_test_losses(run: Run, model: str, *, groups: bool) -> dict[str, tuple[float, float]]:
    symbols = set(run.symbols[:_MAX_SYMBOLS])
    jobs = [
        job
        for job in run.jobs
        if job.model.name == model
        and symbols & job.cutoffs.keys()
        and not job.is_live(run.prices[next(iter(job.cutoffs))])
    ]
    sums: dict[str, Floats] = defaultdict(lambda: np.zeros(2))
    for job in jobs:
        max_forecasts = (_GROUP_FORECASTS if groups else _INPUT_FORECASTS) // len(jobs)
        for name, actual, *pair in _iterate_ablations(job, run.prices, max_forecasts, groups=groups):
            sums[name] += [_compute_loss(actual, prediction) for prediction in pair]
    return {name: (float(full), float(ablated)) for name, (full, ablated) in sums.items()}


def _iterate_ablations(
    job: Job, prices: Prices, max_forecasts: int, *, groups: bool
) -> Iterator[tuple[str, Floats, Prediction, Prediction]]:
    """Yield (name, outcomes, full prediction, ablated prediction) per symbol, with about `max_forecasts` per name."""
    assert job.fit
    model = job.model
    assert isinstance(model, SupportsAblation)
    symbols, task = sorted(job.cutoffs, key=list(prices).index)[:_MAX_SYMBOLS], job.task
    traded_by_symbol = {name: select_traded_bars(prices[name]) for name in (*symbols, *task.inputs)}
    cutoffs = {}
    for symbol in symbols:
        rows = np.unique(traded_by_symbol[symbol][1].searchsorted(job.cutoffs[symbol], side="right") - 1)
        cutoffs[symbol] = rows[:: max(1, len(rows) * len(symbols) * task.horizon // max_forecasts)]
    fit, traded = (
        replace(job.fit, task=replace(task, symbols=tuple(symbols))),
        Prices(bars for bars, _ in traded_by_symbol.values()),
    )
    with threads.limit_blas_threads():
        full = model.predict(fit, traded, cutoffs)
        for name, symbol, ablated in model.predict_ablations(fit, traded, cutoffs, groups=groups):
            yield (
                name,
                compute_outcomes(traded[symbol], task.column, cutoffs[symbol], task.horizon),
                full[symbol],
                ablated,
            )


def _compute_loss(actual: Floats, prediction: Prediction) -> float:
    """Return the total loss. Pinball losses are divided by sqrt(step), so that all steps have similar weight."""
    if prediction.quantiles is None:
        return float(np.nansum(compute_brier_score(actual, prediction.p_up)))
    return float(
        np.nansum(compute_mean_pinball_loss(actual, prediction.quantiles) / np.sqrt(np.arange(1, actual.shape[1] + 1)))
    )


def _is_different(first: Prediction, second: Prediction) -> bool:
    if first.quantiles is None or second.quantiles is None:
        return not np.array_equal(first.p_up, second.p_up)
    return not np.array_equal(first.quantiles, second.quantiles)
