"""Optional capabilities of a model. A model has one by defining its members, and needs no base class."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from candlecast.arrays import Floats, Ints
from candlecast.data.prices import Prices
from candlecast.models.costs import Cost
from candlecast.models.protocol import DEFAULT_FALLBACK, Cutoffs, Fit, Model, Prediction, Task
from candlecast.nn.windows import Windows
from candlecast.specs.network import NetworkSpec
lazy from candlecast.nn.backends.selection import AnyNetwork

type Ablations = Iterator[tuple[str, str, Prediction]]
"""Tuples of (input or group name, symbol, prediction without that input or group)."""


@runtime_checkable
class SupportsCost(Protocol):
    """A model whose time and memory depend on the task. This takes precedence over `HasFitSeconds`."""

    def cost(self, task: Task, bar_counts: Sequence[int], cutoff_count: int, /) -> Cost:
        """Estimate the cost of one job.

        Args:
            task: The symbols and horizon of the job.
            bar_counts: The number of training bars of each symbol, or zeros if the job reuses a fit.
            cutoff_count: The largest number of cutoffs of any symbol.
        """


@runtime_checkable
class HasFitSeconds(Protocol):
    """A model with a roughly constant fit time."""

    @property
    def fit_seconds(self) -> float:
        """The single-core seconds per fit, which the scheduler uses to batch jobs."""


@runtime_checkable
class HasFallback(Protocol):
    """A model that overrides `DEFAULT_FALLBACK`."""

    @property
    def fallback(self) -> str:
        """The name of the baseline that forecasts the symbols on which this model fails."""


@runtime_checkable
class HasSpec(Protocol):
    """A model that exposes its settings."""

    @property
    def spec(self) -> object:
        """The settings, which are part of a cache key. If they are a `NetworkSpec`, the run's options override them."""


@runtime_checkable
class HasBenchmarkFlag(Protocol):
    """A network that can serve as the benchmark for other networks."""

    @property
    def is_benchmark(self) -> bool:
        """Whether to ignore the `window`, `epochs` and `batch_size` options, unless this is the primary model."""


@runtime_checkable
class SupportsAblation(Protocol):
    """A model that can predict without some of its inputs, so that their importance can be measured."""

    def predict_ablations(self, fit: Fit, prices: Prices, cutoffs: Cutoffs, *, groups: bool) -> Ablations:
        """Yield one prediction for each symbol and ablated input.

        If `groups` is true, permute each group of named inputs across `cutoffs`. Otherwise omit each user input.
        """


@runtime_checkable
class SupportsUpgrade(Protocol):
    """A model whose stored fits may need the training prices in order to be migrated."""

    def upgrade_fit(self, fit: Fit, training_prices: Prices, /) -> Fit:
        """Return `fit` with the arrays that earlier versions did not store. `training_prices` end at the fit."""


class Examples(NamedTuple):
    """The windows of one symbol at some cutoffs. A target is NaN where it is not yet observed."""

    windows: Windows
    decode_outputs: Callable[[Floats], Prediction]
    """Converts the networks' mean output for `windows` to the model's prediction."""


@runtime_checkable
class SupportsExport(Protocol):
    """A model that predicts from the mean output of its networks, which can therefore run in other programs."""

    @property
    def spec(self) -> NetworkSpec:
        """The networks' settings."""

    def restore_networks(self, fit: Fit, /) -> Sequence[AnyNetwork]:
        """Return new networks with the weights of `fit`."""

    def build_examples(self, fit: Fit, prices: Prices, symbol: str, rows: Ints, /) -> Examples:
        """Encode the cutoffs `rows` of `symbol` as in training."""


def get_fallback(model: Model) -> str:
    """Return the name of the baseline that replaces `model` where it fails."""
    return model.fallback if isinstance(model, HasFallback) else DEFAULT_FALLBACK


def get_network_spec(model: Model) -> NetworkSpec | None:
    """Return `model.spec` if it is a `NetworkSpec`. A custom model may use that attribute for another type."""
    return model.spec if isinstance(model, HasSpec) and isinstance(model.spec, NetworkSpec) else None
