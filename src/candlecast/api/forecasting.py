"""`forecast`, `backtest` and `fit`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from candlecast import progress
from candlecast.api import output_files
from candlecast.api.forecaster import Forecaster, load
from candlecast.api.ledger_scoring import record_forecasts
from candlecast.api.report import handle_save_errors
from candlecast.api.resolution import Resolver
from candlecast.api.result import Result
from candlecast.data import Source
from candlecast.data.writing import check_not_input
from candlecast.errors import SettingsError
from candlecast.evaluation.ledger import database
from candlecast.evaluation.ledger.changes import read_previous_forecasts
from candlecast.messages import Option
from candlecast.specs.base import copy_signature
from candlecast.specs.options import BacktestOptions, ForecastOptions, LevelOptions

# The options of `fit` that also apply to every later call of its `Forecaster`.
_PERSISTENT_OPTIONS = {
    *LevelOptions.model_fields,
    *("models", "device", "inputs", "interval", "calendar", "timezone", "date_order", "decimal"),
}


@copy_signature(ForecastOptions)
def forecast(source: Source, **keywords: Any) -> Result:
    """Backtest, then fit on all bars and forecast the next ones.

    Args:
        source: Prices, in any form that `read` takes.
        **keywords: The options of `candlecast forecast`, such as `horizon=10`. `backtest=False` skips the backtest,
            `progress=False` hides the progress bars, and `cluster` may be a Dask client.

    Raises:
        CandlecastError: If an option or the prices are invalid.
        NotSavedError: If the run finished but `out` or `save` could not be written.
    """
    options = ForecastOptions.from_keywords(keywords, source=source)
    if options.load and options.recipe:
        raise SettingsError(
            t"{Option('recipe')} cannot be used with {Option('load')}: a saved model keeps its own settings."
        )
    resolver, saved_model = Resolver(source, options), load(options.load) if options.load else None
    _validate_output_paths(options, resolver.input_paths)
    with progress.show_bars(options.progress):
        if saved_model:
            run = saved_model.run(source, resolver, backtest=options.backtest)
        else:
            run = resolver.run(resolver.create_plan(source).add_walk_forward_jobs(backtest=options.backtest))
        if options.ledger:
            run = replace(run, previous=read_previous_forecasts(options.ledger, run))
            record_forecasts(options.ledger, run)
        with handle_save_errors(result := Result(run, inputs=resolver.input_paths), options.out):
            if options.save:
                result.save_model(options.save)
            if options.out:
                result.save(options.out, predictions=options.predictions, parquet=options.parquet)
    return result


@copy_signature(BacktestOptions)
def backtest(source: Source, **keywords: Any) -> Result:
    """Compare models with the baselines, walking forward through the test period.

    The arguments and errors are those of `forecast`, without `save`, `load` and `ledger`.
    """
    options = BacktestOptions.from_keywords(keywords, source=source)
    resolver, out = Resolver(source, options), options.out
    output_files.validate_output_directory(out, output_files.BACKTEST, resolver.input_paths, parquet=options.parquet)
    with progress.show_bars(options.progress):
        run = resolver.engine.run(resolver.create_plan(source).add_walk_forward_jobs(live=False))
        with handle_save_errors(result := Result(run, inputs=resolver.input_paths), out):
            if out:
                result.save(out, parquet=options.parquet)
    return result


@copy_signature(ForecastOptions)
def fit(source: Source, **keywords: Any) -> Forecaster:
    """Run `forecast`, and return its fitted models with their verdict and price history."""
    persistent = {name: value for name, value in keywords.items() if name in _PERSISTENT_OPTIONS}
    return Forecaster.from_result(forecast(source, **keywords), **persistent)


def _validate_output_paths(options: ForecastOptions, input_paths: Sequence[Path]) -> None:
    """Check, before the run, that `out`, `save` and `ledger` can be written without destroying a file."""
    output_paths = output_files.validate_output_directory(
        options.out, output_files.FORECAST, input_paths, predictions=options.predictions, parquet=options.parquet
    )
    output_paths += output_files.validate_model_directory(options.save, input_paths)
    if ledger := options.ledger:
        option = Option("ledger", ledger)
        if os.path.realpath(ledger).casefold() in {os.path.realpath(path).casefold() for path in output_paths}:
            raise SettingsError(
                t"{option} is also written by {Option('out')} or {Option('save')}. Give the ledger a file of its own."
            )
        check_not_input(ledger, input_paths)
        output_files.check_writable(ledger.parent, option)
        database.validate_ledger(ledger)
