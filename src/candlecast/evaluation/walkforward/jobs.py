"""Creation of the jobs of a fold."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import sha256

from candlecast.data.prices import Prices
from candlecast.evaluation.walkforward.folds import Fold
from candlecast.execution.jobs import Job
from candlecast.models.protocol import MIN_BAR_COUNT, Model, Task
from candlecast.specs.run import RunSpec


def create_jobs(model: Model, fold: Fold, group: Sequence[str], prices: Prices, settings: RunSpec) -> Iterator[Job]:
    """Yield one job per symbol of `fold`, or if `model` is pooled, a single job that trains on `group`."""

    def select_listed(symbols: Sequence[str]) -> tuple[str, ...]:
        # Sorting makes the result independent of the order of the sources.
        return tuple(sorted(symbol for symbol in symbols if prices[symbol].ends[MIN_BAR_COUNT - 1] <= fold.timestamp))

    inputs = select_listed([symbol for symbol in prices if symbol != settings.target]) if settings.target else ()
    for symbols in [select_listed(group)] if model.pooled else [(symbol,) for symbol in fold.cutoffs]:
        task = Task(symbols, settings.horizon, settings.column, inputs, settings.seed, settings.device)
        cutoffs = {symbol: fold.cutoffs[symbol] for symbol in symbols if symbol in fold.cutoffs}
        yield Job(model, _derive_task_seed(task, model.name, prices, fold.timestamp), fold.timestamp, cutoffs)


def _derive_task_seed(task: Task, model_name: str, prices: Prices, timestamp: int) -> Task:
    """Return `task` seeded from its model, symbols and bar counts, independently of scheduling and fold order."""
    bar_counts = [int(prices[symbol].ends.searchsorted(timestamp, side="right")) for symbol in task.symbols]
    digest = sha256(json.dumps([task.seed, model_name, task.symbols, bar_counts]).encode()).digest()
    return replace(task, seed=int.from_bytes(digest[:4]))
