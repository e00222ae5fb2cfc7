"""The interface between the training loop and a backend."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from candlecast.arrays import Ints
from candlecast.nn.windows import Windows


class Metrics(NamedTuple):
    """Means over windows."""

    loss: float
    accuracy: float | None = None
    """None unless the head is a classifier."""


class Backend(Protocol):
    """Holds one network, its training windows and its optimizer state."""

    def train_epoch(
        self, batches: Sequence[Ints], learning_rates: Sequence[float], on_batch: Callable[[], None]
    ) -> Metrics:
        """Apply one update for each batch of training window indices, and call `on_batch` after each."""

    def evaluate(self, windows: Windows) -> Metrics:
        """Score `windows` in evaluation mode."""

    def copy_weights(self) -> Any:
        """Return a checkpoint for `load_weights`."""

    def load_weights(self, checkpoint: Any) -> None: ...
