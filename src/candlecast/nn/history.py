"""The per-epoch metrics of a fit."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class History:
    """One value per epoch. Validation lists are empty without validation data, and accuracies without a classifier."""

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    accuracy: list[float] = field(default_factory=list)
    validation_accuracy: list[float] = field(default_factory=list)
    best_epoch: int = 0
    """The 1-based epoch whose weights the network holds after training, or 0 for the initial weights."""
