"""The model interface: `fit(prices, task)`, then `predict(fit, prices, cutoffs)`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from candlecast.arrays import Floats, Ints
from candlecast.data.prices import Bars, Prices
from candlecast.errors import DataError
from candlecast.nn.history import History

MIN_BAR_COUNT = 30
"""The minimum number of bars for a fit or a prediction."""

Cutoffs = Mapping[str, Ints]
"""The row indices to forecast from, by symbol."""


DEFAULT_FALLBACK = "garch"
"""The baseline that replaces a failed model, unless that model defines `fallback`."""


class InsufficientHistoryError(DataError):
    """The model needs more bars. The run continues with the baselines."""


@dataclass(frozen=True)
class Task:
    """The parameters of one fit."""

    symbols: tuple[str, ...]
    """The symbols to forecast."""
    horizon: int
    column: str = "close"
    inputs: tuple[str, ...] = ()
    """Other symbols whose prices are inputs."""
    seed: int = 0
    device: str = "cpu"


@dataclass(frozen=True, eq=False)
class Prediction:
    """The forecast distributions of one symbol."""

    quantiles: Floats | None
    """(cutoff, step, level): log returns from the last close, at `distribution.LEVELS`."""
    p_up: Floats
    """(cutoff, step): the probability of a price above the last close."""
    p_flat: Floats | None = None
    """(cutoff, step): the probability of an unchanged price, if `p_up` accounts for it."""


@dataclass(frozen=True, eq=False)
class Fit:
    """The fitted state of a model. It holds only arrays and JSON values, so it can be stored without pickle."""

    task: Task
    arrays: Mapping[str, Floats] = field(default_factory=dict)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """JSON-serializable metadata."""
    history: History | None = None


@runtime_checkable
class Model(Protocol):
    """The required members of a model. `candlecast.models.capabilities` declares the optional ones."""

    @property
    def name(self) -> str: ...

    @property
    def pooled(self) -> bool:
        """Whether one fit covers several symbols. If false, each task has exactly one symbol."""

    def fit(self, prices: Prices, task: Task) -> Fit:
        """Fit the model to `prices`, which end at the fit timestamp."""

    def predict(self, fit: Fit, prices: Prices, cutoffs: Cutoffs) -> dict[str, Prediction]:
        """Return a prediction for each symbol in `cutoffs`, using no bar after each cutoff."""


class SingleSymbolModel(ABC):
    """Base class for models that are fitted to one symbol at a time."""

    name: str
    pooled = False
    fit_seconds = 0.02
    """The approximate single-core seconds per fit, which the scheduler uses to batch jobs."""

    @abstractmethod
    def fit_symbol(self, bars: Bars, task: Task) -> Mapping[str, Floats]:
        """Return the fitted arrays, which are stored in `Fit.arrays`."""

    @abstractmethod
    def predict_symbol(self, fit: Fit, bars: Bars, cutoffs: Ints) -> Prediction:
        """Return the prediction from each row in `cutoffs`, using no bar after that row."""

    def fit(self, prices: Prices, task: Task) -> Fit:
        (symbol,) = task.symbols
        return Fit(task, self.fit_symbol(prices[symbol], task))

    def predict(self, fit: Fit, prices: Prices, cutoffs: Cutoffs) -> dict[str, Prediction]:
        return {symbol: self.predict_symbol(fit, prices[symbol], rows) for symbol, rows in cutoffs.items()}
