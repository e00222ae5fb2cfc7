"""The arguments of each entry point, composed from the specs.

Each class validates a call, gives the function its signature and gives the command its flags. The options declared here
name files or objects, or need the prices to be resolved, so they are not stored with a run.
"""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import Field

from candlecast.specs.base import Converted, Flag, Spec, Unvalidated, declare_option
from candlecast.specs.questions import LevelSpec
from candlecast.specs.run import ExecutionSpec, NetworkOverrideSpec, PoolingSpec, SplitSpec, TargetSpec, TradingSpec
from candlecast.specs.source import SourceSpec, TableSource
from candlecast.specs.tuning import TuningSpec
lazy from candlecast.data.reading import Source
lazy from candlecast.models.protocol import Model

type PathArgument = str | PathLike[str]
type _Path = Converted[PathArgument, Path | None]
type SourceArgument = Source
type ModelsArgument = str | Model | Sequence[str | Model]


def _expand_path(value: PathArgument | None) -> Any:
    return Path(value).expanduser() if isinstance(value, str | PathLike) else value


def _parse_horizon(value: int | str | date | None) -> Any:
    """Return a date for a date or its text. A bar count is left for `RunSpec` to validate."""
    if isinstance(value, date):
        return date(value.year, value.month, value.day)
    if not isinstance(value, str) or re.fullmatch(r"\s*[-+]?\d{1,7}(\.\d*)?\s*", value):
        return value
    try:
        return date.fromisoformat(value.strip().replace("/", "-"))
    except ValueError:
        raise ValueError("it should be a number of bars, or a date such as 2027-03-19") from None


class ProgressOptions(Spec):
    progress: bool = True
    """Whether to draw progress bars on a terminal or in a notebook."""


class SourceArguments(Spec):
    source: Unvalidated[SourceArgument] = Field(kw_only=False)


class TaskOptions(ExecutionSpec, SourceSpec, NetworkOverrideSpec, SplitSpec):
    """The options of every entry point that runs models."""

    help_heading = "Task"

    horizon: Unvalidated[int | str | date | None] = declare_option(
        Flag("N_OR_DATE", "Bars ahead, 10 by default; or the last day to forecast."),
        default=None,
        converter=_parse_horizon,
    )
    inputs: Any = declare_option(
        Flag("A,B", "Further columns of the file, or other price files, as inputs."), default=None
    )


class ModelOptions(Spec):
    help_heading = "Task"

    models: Unvalidated[ModelsArgument | None] = declare_option(
        Flag("A,B", "auto (default), mlp, rnn, lstm, gru, tcn, transformer, sarimax, prophet. The first is judged."),
        default=None,
    )


class RecipeOptions(Spec):
    help_heading = "Task"

    recipe: Unvalidated[PathArgument | None] = declare_option(
        Flag("NAME_OR_FILE", "Options and networks from a TOML file."), default=None
    )


class LevelOptions(LevelSpec):
    levels: Unvalidated[TableSource | Mapping[str, Any] | None] = declare_option(
        Flag("FILE", "Levels by symbol: columns symbol, and stop, take, touch, above or below."), default=None
    )


class ClusterOptions(Spec):
    help_heading = "Execution"

    cluster: Any = declare_option(Flag("ADDRESS", "Run the fits on this Dask scheduler."), default=None)


class OutputOptions(Spec):
    help_heading = "Output"

    out: _Path = declare_option(
        Flag("DIR", "Write the tables, summary.json and report.html here."), default=None, converter=_expand_path
    )


class ParquetOptions(OutputOptions):
    parquet: bool = declare_option(
        Flag(None, "Write every tested forecast to predictions.parquet, not to a CSV."), default=False
    )


class StorageOptions(ParquetOptions):
    predictions: bool = declare_option(
        Flag(None, "With --out, write every tested forecast too. It can be large."), default=False
    )
    save: _Path = declare_option(Flag("DIR", "Store the fitted model here."), default=None, converter=_expand_path)
    load: _Path = declare_option(Flag("DIR", "Use a stored model; do not train."), default=None, converter=_expand_path)


class RunOptions(SourceArguments, ProgressOptions, RecipeOptions, ClusterOptions, OutputOptions, TaskOptions):
    """The options of every entry point that trains models and writes a report."""


class SeriesOptions(TradingSpec, LevelOptions, PoolingSpec, TargetSpec):
    """The options that concern the forecasts of single series."""


class BacktestOptions(ParquetOptions, SeriesOptions, ModelOptions, RunOptions):
    """The arguments of `backtest`."""


class ForecastOptions(StorageOptions, BacktestOptions):
    """The arguments of `forecast` and `fit`."""

    ledger: _Path = declare_option(
        Flag("FILE", "Record the forecast, to score later."), default=None, converter=_expand_path
    )
    backtest: bool = declare_option(Flag(None, "Skip the backtest, and so the verdict."), default=True)


class TuneOptions(TuningSpec, ParquetOptions, SeriesOptions, RunOptions):
    """The arguments of `tune`."""


class ReadOptions(SourceArguments, SourceSpec):
    """The arguments of `read`."""


class LedgerOptions(ProgressOptions, SourceSpec):
    """The arguments of `ledger`."""

    file: Unvalidated[PathArgument] = Field(kw_only=False)
    source: Unvalidated[SourceArgument] = Field(kw_only=False)
