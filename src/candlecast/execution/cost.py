"""Cost estimates of jobs, in single-core seconds and bytes. They affect scheduling, but not results."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path

import psutil

from candlecast.data.prices import Prices
from candlecast.errors import SettingsError
from candlecast.execution.jobs import Job
from candlecast.messages import Message, Option
from candlecast.models.capabilities import HasFitSeconds, SupportsCost
from candlecast.models.costs import Cost, MemoryRequirement
from candlecast.models.protocol import SingleSymbolModel

_USABLE_FRACTION = 0.9  # of the memory limit
_MEMORY_WARNING_BYTES = 2e9
_PROCESS_BYTES = 4e8  # imported libraries
_RETAINED_STEP_BYTES, _TEMPORARY_STEP_BYTES = 55, 280  # bytes per forecast step
_FORECAST_SIZE_REMEDY = Message(t"lower {Option('horizon')} or {Option('test_size')}")
_log = logging.getLogger("candlecast")


_BATCH_SECONDS = 0.3  # long enough that the overhead of sending a batch is negligible
_LONG_SECONDS = 10
_BAR_SECONDS, _MAX_BARS = 2e-5, 250_000  # feature computation of a pooled model


@dataclass(frozen=True, eq=False)
class Batch:
    """Jobs of one model that run in the same process."""

    jobs: Sequence[Job]
    seconds: float
    is_feature_bound: bool
    """Whether the batch is long and dominated by feature computation for a large pool."""


def build_batches(jobs: Sequence[Job], prices: Prices) -> list[Batch]:
    """Group short jobs into batches, sorted longest first so that the workers finish at about the same time.

    The folds of a symbol are adjacent, so that its bars are sent and its features are computed once.
    """
    ordered = sorted(jobs, key=lambda job: (job.model.name, () if job.model.pooled else job.task.symbols))
    by_model = groupby(ordered, lambda job: job.model.name)
    batches = [batch for _, group in by_model for batch in _pack_batches(list(group), prices)]
    return sorted(batches, key=lambda batch: -batch.seconds)


def estimate_seconds(job: Job, prices: Prices) -> float:
    """Return the estimated single-core seconds of `job`, including feature computation."""
    return _estimate_feature_seconds(job, prices) + (0 if job.fit else estimate_fit_cost(job, prices).seconds)


def _estimate_feature_seconds(job: Job, prices: Prices) -> float:
    bar_count = sum(int(prices[symbol].ends.searchsorted(job.timestamp)) for symbol in job.task.symbols)
    return _BAR_SECONDS * min(bar_count, _MAX_BARS * len(job.task.symbols)) if job.model.pooled else 0.001


def estimate_fit_cost(job: Job, prices: Prices) -> Cost:
    """Return the cost that `job.model` declares, or a default."""
    if not isinstance(job.model, SupportsCost):
        return Cost(job.model.fit_seconds if isinstance(job.model, HasFitSeconds) else SingleSymbolModel.fit_seconds)
    bar_counts = [0 if job.fit else int(prices[symbol].ends.searchsorted(job.timestamp)) for symbol in job.task.symbols]
    return job.model.cost(job.task, bar_counts, max(map(len, job.cutoffs.values()), default=0))


def _pack_batches(jobs: Sequence[Job], prices: Prices) -> Iterator[Batch]:
    start, seconds = 0, 0.0
    for end, job in enumerate(jobs, 1):
        seconds += estimate_seconds(job, prices)
        if seconds >= _BATCH_SECONDS or end == len(jobs):
            yield Batch(
                jobs[start:end], seconds, _estimate_feature_seconds(job, prices) > max(seconds / 2, _LONG_SECONDS)
            )
            start, seconds = end, 0.0


@dataclass(frozen=True)
class MemoryEstimate:
    """The estimated memory of a run."""

    retained: Sequence[MemoryRequirement]
    """Memory that is retained until the run ends."""
    fit: Sequence[MemoryRequirement]
    """Temporary memory of the largest job."""

    @property
    def peak(self) -> float:
        """The peak bytes without worker processes."""
        return _PROCESS_BYTES + _sum_bytes(self.retained) + _sum_bytes(self.fit)

    def check(self, *, warn: bool = False) -> None:
        """Raise `SettingsError` if `peak` exceeds the memory limit. If `warn` is true, log a large `peak`."""
        _, purpose, remedy = max([*self.retained, *self.fit])
        description = f"This run needs about {self.peak / 1e9:,.1f} GB of memory, mostly for {purpose}"
        if self.peak > _USABLE_FRACTION * (limit := get_memory_limit()):
            raise SettingsError(t"{description}, and this machine has {limit / 1e9:,.1f} GB. To use less, {remedy}.")
        if warn and self.peak > _MEMORY_WARNING_BYTES:
            _log.warning(Message(t"{description}. To use less, {remedy}."))

    def compute_max_workers(self) -> int:
        """Return the number of worker processes that fit in memory if each runs the largest job."""
        return int((_USABLE_FRACTION * get_memory_limit() - self.peak) // (_PROCESS_BYTES + _sum_bytes(self.fit)))


@cache
def get_memory_limit() -> int:
    """Return the physical memory in bytes, or the container's limit if that is lower."""
    limits = [int(psutil.virtual_memory().total)]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):  # cgroups 2 and 1
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


def estimate_memory(jobs: Sequence[Job], prices: Prices, *, is_local: bool = True) -> MemoryEstimate:
    """Estimate the memory of `jobs` in this process. If `is_local` is false, the fits run on a cluster."""
    step_count = sum(len(rows) * job.task.horizon for job in jobs for rows in job.cutoffs.values())
    costs = [estimate_fit_cost(job, prices) for job in jobs]
    weights = sum(cost.weights for cost in costs)
    retained = [
        MemoryRequirement(
            _RETAINED_STEP_BYTES * step_count,
            "its forecasts",
            Message(t"{_FORECAST_SIZE_REMEDY}, or give fewer symbols or models"),
        ),
        MemoryRequirement(
            4 * weights, "the weights of every fit", Message(t"raise {Option('refit_every')}, or use smaller widths")
        ),
    ]
    fits = ([_estimate_temporary_memory(job), *cost.memory] for job, cost in zip(jobs, costs, strict=True) if is_local)
    return MemoryEstimate(retained, max(fits, key=_sum_bytes, default=[]))


def _estimate_temporary_memory(job: Job) -> MemoryRequirement:
    size = _TEMPORARY_STEP_BYTES * max(map(len, job.cutoffs.values()), default=0) * job.task.horizon
    return MemoryRequirement(size, f"{job.model.name}'s forecasts", _FORECAST_SIZE_REMEDY)


def _sum_bytes(requirements: Sequence[MemoryRequirement]) -> float:
    return sum(requirement.size for requirement in requirements)
