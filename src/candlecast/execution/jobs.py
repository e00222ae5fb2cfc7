"""A job is one fit and its forecasts. The backtest and the live forecast both run through `run_job`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from candlecast import progress, threads
from candlecast.arrays import Ints
from candlecast.data.prices import Bars, Prices
from candlecast.errors import CandlecastError, MissingExtraError, ModelError, SettingsError
from candlecast.features import trade_time
from candlecast.models.distribution import convert_to_bar_time
from candlecast.models.protocol import MIN_BAR_COUNT, Cutoffs, Fit, InsufficientHistoryError, Model, Prediction, Task

_MAX_RETRIES = 60  # enough to isolate three failing symbols among a thousand


@dataclass(frozen=True, eq=False)
class Job:
    """One fit of `model` on the bars up to `timestamp`, and its predictions from `cutoffs`."""

    model: Model
    task: Task
    timestamp: int
    cutoffs: Cutoffs
    fit: Fit | None = None
    """An existing fit to use instead of training."""

    def run(self, prices: Prices) -> JobResult:
        """Run the job in this process. Executors call this method, so a subclass can replace the work."""
        return run_job(self, prices)

    def is_live(self, bars: Bars) -> bool:
        """Return whether the job forecasts from the last row of `bars`."""
        return bool(self.cutoffs[bars.symbol][-1] == len(bars) - 1)

    def select_visible_prices(self, prices: Prices) -> Prices:
        """Return the traded bars of the job's symbols, truncated at its last cutoff."""
        last_timestamp = max(
            self.timestamp, *(int(prices[symbol].ends[rows[-1]]) for symbol, rows in self.cutoffs.items())
        )
        symbols = (*self.task.symbols, *self.task.inputs)
        return Prices(select_traded_bars(prices[symbol])[0].truncate_at(last_timestamp) for symbol in symbols)


@dataclass(frozen=True, eq=False)
class JobResult:
    """The fit and predictions of a job."""

    fit: Fit | None
    predictions: dict[str, Prediction] = field(default_factory=dict)
    error: CandlecastError | None = None
    """The reason that `fit` is None, or that some symbols have no prediction."""

    @property
    def failed(self) -> bool:
        """Whether there is an error other than `InsufficientHistoryError`."""
        return self.error is not None and not isinstance(self.error, InsufficientHistoryError)


ResultCallback = Callable[[Job, JobResult], None]


def run_jobs(prices: Prices, jobs: Sequence[Job], cores: int) -> list[JobResult]:
    """Run `jobs` on at most `cores` threads. BLAS gets one thread, because matrices are small and idle threads spin."""
    with threads.limit_cores(cores), threads.limit_blas_threads():
        return [job.run(prices) for job in jobs]


def run_job(job: Job, prices: Prices) -> JobResult:
    """Fit and predict on the bars that have trades, then map the predictions back to all bars."""
    all_prices, prices = prices, job.select_visible_prices(prices)
    rows = {symbol: select_traded_bars(all_prices[symbol])[1][: len(prices[symbol])] for symbol in job.cutoffs}
    try:
        with progress.set_model_name(job.model.name):
            fit = job.fit or job.model.fit(prices.truncate_at(job.timestamp), job.task)
    except Exception as error:
        return JobResult(None, error=_wrap_error(error, job))
    last_trade_rows = {
        symbol: rows[symbol].searchsorted(cutoffs, side="right") - 1 for symbol, cutoffs in job.cutoffs.items()
    }
    result = _predict_with_bisection(
        replace(job, cutoffs={symbol: np.unique(traded_cutoffs) for symbol, traded_cutoffs in last_trade_rows.items()}),
        fit,
        prices,
    )
    for symbol, prediction in result.predictions.items():
        if last_trade_rows[symbol][-1] < job.cutoffs[symbol][-1]:
            result.predictions[symbol] = _map_to_all_bars(prediction, rows[symbol], job.cutoffs[symbol])
    return result


def select_traded_bars(bars: Bars) -> tuple[Bars, Ints]:
    """Return the bars that have trades, and their row indices in `bars`."""
    if "traded" not in bars.cache:
        rows = trade_time.find_traded_rows(bars, MIN_BAR_COUNT)
        bars.cache["traded"] = None if len(rows) == len(bars) else bars[rows], rows
    traded, rows = bars.cache["traded"]
    return traded or bars, rows


def _map_to_all_bars(prediction: Prediction, traded: Ints, cutoffs: Ints) -> Prediction:
    """Convert a prediction at each cutoff's last trade to one at the cutoff. `traded` and `cutoffs` index all bars."""
    trades, repeats = np.unique(traded.searchsorted(cutoffs, side="right") - 1, return_inverse=True)
    rate = trade_time.estimate_trade_rate(traded)[trades]
    if (rate < 1).any():
        prediction = convert_to_bar_time(prediction, *trade_time.compute_trade_counts(rate, prediction.p_up.shape[1]))
    quantiles, p_flat = (None if part is None else part[repeats] for part in (prediction.quantiles, prediction.p_flat))
    if quantiles is not None:
        quantiles *= trade_time.compute_halt_factors(traded, cutoffs, quantiles.shape[1])[..., None]
    return Prediction(quantiles, prediction.p_up[repeats], p_flat)


def _predict_with_bisection(job: Job, fit: Fit, prices: Prices) -> JobResult:
    """Predict all symbols of `job`. On failure, bisect the symbols to isolate those that fail."""
    result, groups = JobResult(fit), [list(job.cutoffs)]
    for group in groups:
        try:
            result.predictions.update(job.model.predict(fit, prices, {symbol: job.cutoffs[symbol] for symbol in group}))
        except Exception as error:
            result = replace(result, error=_wrap_error(error, job))
            if len(group) > 1 and len(groups) < _MAX_RETRIES:
                groups += [group[: len(group) // 2], group[len(group) // 2 :]]
    return result


def _wrap_error(error: Exception, job: Job) -> CandlecastError:
    """Wrap `error` in one that names the model. Re-raise errors that would affect every job."""
    if isinstance(error, SettingsError | MissingExtraError):
        raise error
    if isinstance(error, InsufficientHistoryError):
        return error
    cause = error if isinstance(error, CandlecastError) else f"{type(error).__name__}: {error}"
    failure = ModelError(f"{job.model.name} failed: {cause}")
    failure.__cause__ = error
    return failure
