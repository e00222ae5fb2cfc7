"""The training loop. It runs on any backend and does not import PyTorch."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from candlecast import progress
from candlecast.arrays import Floats
from candlecast.errors import ModelError
from candlecast.nn.backends.protocol import Backend, Metrics
from candlecast.nn.backends.selection import AnyNetwork, open_backend
from candlecast.nn.history import History
from candlecast.nn.windows import Windows
from candlecast.specs.network import TrainingSpec


def train(
    network: AnyNetwork,
    training: Windows,
    validation: Windows | None,
    spec: TrainingSpec,
    seed: int,
    device: str = "cpu",
    on_epoch: Callable[[int, float], None] | None = None,
    *,
    validate_initial_weights: bool = False,
) -> History:
    """Train `network` in place from its current weights, and leave it on the CPU in evaluation mode.

    Args:
        network: A PyTorch `Network` or a NumPy `DenseQuantileNetwork`.
        training: The windows to train on, with targets.
        validation: The windows for early stopping and `spec.keep_best`, or None.
        spec: The optimizer's settings and the schedule.
        seed: Seeds the batch order and dropout.
        device: `cpu`, `cuda`, `cuda:N`, `mps` or `auto`. A NumPy network always runs on the CPU.
        on_epoch: Called with the 1-based epoch and its validation loss, or its training loss if `validation` is None.
            It may raise to abort training.
        validate_initial_weights: Whether the initial weights are a candidate for `spec.keep_best`, as epoch 0.

    Returns:
        The metrics of each epoch, and the epoch whose weights the network holds.

    Raises:
        ModelError: If `training` is empty or the loss is not finite.
    """
    if not len(training):
        raise ModelError("The training set has no windows. Provide more bars or a shorter window.")
    history, rng = History(), np.random.default_rng(seed % 2**64)
    epoch_size = min(len(training), spec.epoch_size or len(training))
    batch_starts = range(0, epoch_size, spec.batch_size)
    with (
        open_backend(network, training, spec, rng, device) as backend,
        progress.open_bar("Training", spec.epochs * len(batch_starts)) as advance,
    ):
        best = _BestCheckpoint(backend, spec.keep_best)
        if validation and validate_initial_weights:
            best.update(0, backend.evaluate(validation).loss)
        for epoch in range(1, spec.epochs + 1):
            order = rng.choice(len(training), epoch_size, replace=False)
            batches = [order[start : start + spec.batch_size] for start in batch_starts]
            metrics = backend.train_epoch(batches, _compute_learning_rates(spec, epoch, len(batches)).tolist(), advance)
            _record_metrics(metrics, epoch, history.loss, history.accuracy)
            if validation:
                metrics = backend.evaluate(validation)
                _record_metrics(metrics, epoch, history.validation_loss, history.validation_accuracy)
                best.update(epoch, metrics.loss)
            progress.report_epoch(history)
            if on_epoch:
                on_epoch(epoch, metrics.loss)
            if validation and spec.patience and epoch - best.epoch >= spec.patience:
                break
        if not validation:  # No loss has been computed with the weights of the last update.
            _check_finite_loss(backend.evaluate(training.select_rows(slice(-1, None))).loss, epoch)
        return replace(history, best_epoch=best.epoch if best.restore() else epoch)


class _BestCheckpoint:
    """The epoch with the lowest validation loss so far and, with `stores_weights`, its weights."""

    def __init__(self, backend: Backend, stores_weights: bool) -> None:
        self._backend, self._stores_weights = backend, stores_weights
        self._weights: Any = None
        self._loss = math.inf
        self.epoch = 0

    def update(self, epoch: int, loss: float) -> None:
        if loss < self._loss:
            self._loss, self.epoch = loss, epoch
            if self._stores_weights:
                self._weights = self._backend.copy_weights()

    def restore(self) -> bool:
        """Load the stored weights, and return whether there were any."""
        if self._weights is not None:
            self._backend.load_weights(self._weights)
        return self._weights is not None


def _compute_learning_rates(spec: TrainingSpec, epoch: int, batch_count: int) -> Floats:
    """Return the learning rate of each batch of the 1-based `epoch`."""
    if spec.schedule == "constant":
        return np.full(batch_count, spec.learning_rate)
    updates = np.arange((epoch - 1) * batch_count, epoch * batch_count)
    rates: Floats = spec.learning_rate * (1 + np.cos(np.pi * updates / (spec.epochs * batch_count))) / 2
    return rates


def _record_metrics(metrics: Metrics, epoch: int, losses: list[float], accuracies: list[float]) -> None:
    _check_finite_loss(metrics.loss, epoch)
    losses.append(metrics.loss)
    if metrics.accuracy is not None:
        accuracies.append(metrics.accuracy)


def _check_finite_loss(loss: float, epoch: int) -> None:
    if not math.isfinite(loss):
        raise ModelError(
            f"Training diverged in epoch {epoch}: the loss is {loss}. "
            "Lower the learning_rate, scale the inputs, or use the activation tanh."
        )
