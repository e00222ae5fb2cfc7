"""The settings of a forecast or backtest, by topic. A recipe is a `RunSpec` in a TOML file."""

from datetime import date, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from candlecast.errors import SettingsError
from candlecast.messages import Option
from candlecast.specs.base import Converted, Flag, NameList, Spec, as_list, declare_option
from candlecast.specs.network import NetworkSpec
from candlecast.specs.questions import QuestionSpec

MAX_HORIZON = 500
MAX_NAME_COUNT = 64

type Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]


def _normalize_case(value: str | None) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _parse_timestamp(value: str | date | None) -> date | None:
    """Pydantic alone would read "2020" as seconds since 1970."""
    if value is None or isinstance(value, date):
        return value
    try:
        return datetime.fromisoformat(str(value))
    except ValueError:
        raise ValueError("write it year first, as in 2022-02-01") from None


class CostSpec(Spec):
    """Trading costs, in basis points of the amount traded."""

    help_heading = "Simulated trading"

    fee: float = declare_option(
        Flag("BP", "The fee each way, in basis points; 5 by default."), default=5.0, ge=0, le=1000
    )
    slippage: float = declare_option(Flag("BP", "Slippage, in basis points; 2 by default."), default=2.0, ge=0, le=1000)


class TradingSpec(CostSpec):
    """The simulated rule: long while `p_up` > `threshold` and, with `short`, short while `p_up` < 1 - `threshold`."""

    threshold: float = declare_option(
        Flag("P", "Be long above this probability of a rise; 0.5 by default."), default=0.5, ge=0.5, lt=1
    )
    short: bool = declare_option(Flag(None, "Simulate shorts too."), default=False)


class TargetSpec(Spec):
    """The series to forecast."""

    help_heading = "Task"

    column: Converted[str, Literal["open", "high", "low", "close"]] = declare_option(
        Flag("NAME", "The price to forecast: close (default), open, high, low."),
        default="close",
        converter=_normalize_case,
    )
    target: str | None = declare_option(
        Flag("SYMBOL", "Forecast this symbol; the others are its inputs."), default=None
    )


class PoolingSpec(Spec):
    help_heading = "Task"

    separate: bool = declare_option(Flag(None, "Fit one model a symbol, not one for all."), default=False)


class SplitSpec(Spec):
    """The bars to use, and their walk-forward split."""

    help_heading = "Test period"

    last_bars: int | None = declare_option(Flag("N", "Use only the last N bars."), default=None, ge=1)
    test_start: Converted[str | date, datetime | None] = declare_option(
        Flag("DATE", "The first outcome that is tested."), default=None, converter=_parse_timestamp
    )
    test_size: float | None = declare_option(
        Flag("N_OR_FRACTION", "How many of the last bars are tested."), default=None, gt=0
    )
    refit_every: int | None = declare_option(Flag("N", "Bars between fits; 0 fits once."), default=None, ge=0)

    @field_validator("test_size")
    @classmethod
    def _validate_test_size(cls, value: float | None) -> float | None:
        if value and value > 1 and not value.is_integer():
            raise ValueError("give a whole number of bars, or a fraction below 1")
        return value

    @model_validator(mode="after")
    def _validate_test_period(self) -> Self:
        if self.test_start and self.test_size:
            raise SettingsError(t"Give {Option('test_start')} or {Option('test_size')}, not both.")
        return self


class NetworkOverrideSpec(Spec):
    """Named networks, and values that override the `NetworkSpec` of every network in the run."""

    help_heading = "Networks"

    network: dict[str, NetworkSpec] = Field(default_factory=dict)
    """Networks that `models` may name."""
    window: int | None = declare_option(Flag("N", "Bars that a network sees at once."), default=None, ge=1, le=2000)
    epochs: int | None = declare_option(Flag("N", "Passes over the training windows."), default=None, ge=1, le=100_000)
    batch_size: int | None = declare_option(Flag("N", "Windows in each update."), default=None, ge=1, le=65_536)
    indicators: NameList = declare_option(
        Flag("A,B", "TA-Lib indicators as inputs, such as rsi,macd."),
        default=(),
        converter=as_list,
        max_length=MAX_NAME_COUNT,
    )


class ExecutionSpec(Spec):
    help_heading = "Execution"

    seed: int = declare_option(Flag("N", "The same seed gives the same result."), default=0, ge=0)
    jobs: int | None = declare_option(
        Flag("N", "Cores to use; by default all, when that is faster."), default=None, ge=1, le=1024
    )
    device: str = declare_option(
        Flag("NAME", "cpu (default), cuda, mps or auto."), default="cpu", pattern=r"^(cpu|auto|mps|cuda(:\d+)?)$"
    )


class _ResolvedSpec(Spec):
    """The resolved values of options that may be given as a date or as model objects."""

    description: str = ""
    horizon: int = Field(default=10, ge=1, le=MAX_HORIZON)
    models: Names = Field(default=("auto",), min_length=1, max_length=MAX_NAME_COUNT)
    """The first is the primary model, which the verdict is about."""


class _ResolvedInputSpec(Spec):
    inputs: Names = Field(default=(), max_length=MAX_NAME_COUNT)
    """Columns of the prices. They override the `inputs` of every network."""


class RunSpec(
    ExecutionSpec,
    _ResolvedInputSpec,
    NetworkOverrideSpec,
    SplitSpec,
    PoolingSpec,
    TargetSpec,
    _ResolvedSpec,
    TradingSpec,
    QuestionSpec,
):
    """All that determines a run's result. It is stored in saved models and in summary.json."""

    def apply_overrides(self, overrides: dict[str, Any]) -> Self:
        """Return a copy with `overrides`. Either of `test_start` and `test_size` replaces both."""
        period = dict.fromkeys(["test_start", "test_size"])
        return self.copy_with(**period | overrides if period.keys() & overrides.keys() else overrides)

    def override_network(self, spec: NetworkSpec, *, is_resizable: bool = True) -> NetworkSpec:
        """Return `spec` with `indicators` and `inputs` and, if `is_resizable`, `window`, `epochs` and `batch_size`."""
        features = _drop_unset(indicators=self.indicators, inputs=self.inputs, window=is_resizable and self.window)
        training = _drop_unset(epochs=self.epochs, batch_size=self.batch_size) if is_resizable else {}
        return spec.copy_with(
            features=spec.features.copy_with(**features), training=spec.training.copy_with(**training)
        )


def _drop_unset(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}
