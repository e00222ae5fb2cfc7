"""The arguments of `load` and of a `Forecaster`'s methods."""

from pydantic import Field

from candlecast.specs.base import Unvalidated
from candlecast.specs.options import (
    ClusterOptions,
    ModelOptions,
    PathArgument,
    SeriesOptions,
    SourceArgument,
    TaskOptions,
)


class LiveOptions(SeriesOptions, ModelOptions, ClusterOptions, TaskOptions):
    """The options of a `Forecaster`. A value that would need another fit is rejected."""


class LoadOptions(LiveOptions):
    """The arguments of `load`."""

    folder: Unvalidated[PathArgument] = Field(kw_only=False)


class PredictOptions(LiveOptions):
    """The arguments of `Forecaster.predict`."""

    source: Unvalidated[SourceArgument | None] = Field(default=None, kw_only=False)
    backtest: bool = False
    every_bar: bool = False


class UpdateOptions(LiveOptions):
    """The arguments of `Forecaster.update`."""

    new_bars: Unvalidated[SourceArgument] = Field(kw_only=False)
