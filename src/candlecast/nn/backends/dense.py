"""SiLU layers directly under a quantile head, with forward and backward passes in NumPy.

This is the architecture of `auto` and `mlp`. At their size, autograd and the head's narrow axes cost more than the
arithmetic, and importing PyTorch costs more than a whole backtest.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.errors import ModelError
from candlecast.nn.backends.protocol import Metrics
from candlecast.nn.kernels.adamw_rule import apply_adamw, compute_adamw_factors
from candlecast.nn.quantile_layout import LOG_GAP_RANGE, build_cumulation_matrix
from candlecast.nn.windows import Windows

_CHUNK_ROW_COUNT = 2**11  # Windows x steps whose intermediate values fit in the cache.
_HEAD_PARAMETERS = "state.weight", "state.bias", "step.weight", "out.weight", "out.bias"


class _ForwardPass(NamedTuple):
    """A row is one step of one window. The head's narrow axes come first, because NumPy is slow on short rows."""

    activations: list[Floats]
    """The network's inputs, each dense layer's output, and the head's hidden layer as (row, unit)."""
    sigmoids: list[Floats]
    """Of the preactivation of each of `activations[1:]`."""
    log_gaps: Floats
    """(gap, row), before clamping."""
    gaps: Floats
    quantiles: Floats
    """(level, row)"""


class DenseQuantileNetwork:
    """The NumPy equivalent of a `Network` with an `mlp` backbone and a `QuantileHead`.

    Args:
        state: The weights, under the names of that network's state dict. They are copied.
        levels: The quantile levels.
        initial_gaps: The differences between adjacent quantiles when the head's output layer is zero.
        centred: Whether the median is fixed at zero.

    Raises:
        ModelError: If `state` lacks a parameter.
    """

    def __init__(self, state: Mapping[str, Floats], levels: Floats, initial_gaps: Floats, *, centred: bool) -> None:
        depth = (len(state) - len(_HEAD_PARAMETERS)) // 2
        names = [f"backbone.layers.{layer}.{part}" for layer in range(depth) for part in ("weight", "bias")]
        names += [f"head.{name}" for name in _HEAD_PARAMETERS]
        if missing := [name for name in names if name not in state]:
            raise ModelError(f"The stored weights have no parameter {missing[0]!r}. Refit the model.")
        self.weights: Floats = np.concatenate([state[name] for name in names], axis=None, dtype=np.float32)
        parts = np.split(self.weights, np.cumsum([state[name].size for name in names[:-1]]))
        self.state = {name: part.reshape(state[name].shape) for name, part in zip(names, parts, strict=True)}
        """Views of the flat `weights`."""
        *layer_parameters, self._step_weight, self._output_weight, self._output_bias = self.state.values()
        self._layers = list(batched(layer_parameters, 2, strict=True))
        self.levels, self.initial_gaps, self.centred = levels.astype(np.float32), initial_gaps, centred
        self._cumulation = initial_gaps.astype(np.float32)[:, None] * build_cumulation_matrix(len(levels))
        # The head's outputs are the median, the spread and the shapes. This gives the median and each spread + shape.
        self._combination = np.delete(np.eye(len(self._output_weight), dtype=np.float32), 1, axis=0)
        self._combination[1:, 1] = 1

    def summarize_layers(self) -> list[tuple[str, int]]:
        """Return each layer's description and parameter count."""
        rows = [(f"Dense {len(bias)}, silu", weight.size + bias.size) for weight, bias in self._layers[:-1]]
        return [*rows, ("Quantile head", self.weights.size - sum(count for _, count in rows))]

    @np.errstate(all="ignore")  # As in PyTorch, non-finite values are detected in the result.
    def predict(self, windows: Windows) -> Floats:
        """Return quantiles of shape (window, step, level)."""
        assert windows.covariates is not None
        window_count, step_count, _ = windows.covariates.shape
        quantiles = np.empty((window_count, step_count, len(self.levels)), np.float32)
        chunk_size = max(_CHUNK_ROW_COUNT // step_count, 1)
        for start in range(0, window_count, chunk_size):
            rows = slice(start, start + chunk_size)
            forward = self._run_forward(windows.gather_inputs(rows), windows.covariates[rows])
            quantiles[rows].reshape(-1, len(self.levels))[:] = forward.quantiles.T
        return quantiles

    @np.errstate(all="ignore")
    def compute_loss(self, windows: Windows) -> float:
        """Return the mean pinball loss of `windows`."""
        assert windows.targets is not None
        return self._differentiate_loss(self.predict(windows).reshape(-1, len(self.levels)).T, windows.targets)[0]

    @np.errstate(all="ignore")
    def compute_gradient(self, windows: Windows, rows: Ints | slice) -> tuple[float, Floats]:
        """Return the mean pinball loss of `windows[rows]`, and its gradient with respect to `weights`."""
        assert windows.covariates is not None
        assert windows.targets is not None
        covariates = windows.covariates[rows]
        forward = self._run_forward(windows.gather_inputs(rows), covariates)
        loss, d_quantiles = self._differentiate_loss(forward.quantiles, windows.targets[rows])
        d_combined = np.empty_like(d_quantiles)
        d_combined[0] = 0 if self.centred else d_quantiles.sum(axis=0)
        d_combined[1:] = self._cumulation @ d_quantiles * forward.gaps
        d_combined[1:] *= (LOG_GAP_RANGE[0] <= forward.log_gaps) & (forward.log_gaps <= LOG_GAP_RANGE[1])
        hidden = forward.activations[-1]
        d_hidden = d_combined.T @ (self._combination @ self._output_weight)
        _apply_silu_derivative(d_hidden, hidden, forward.sigmoids[-1])
        parts = [
            d_hidden.T @ covariates.reshape(len(hidden), -1),
            self._combination.T @ (d_combined @ hidden),
            self._combination.T @ d_combined.sum(axis=1),
        ]
        # A product with ones is faster than `sum`.
        d_layer = np.ones(covariates.shape[1], np.float32) @ d_hidden.reshape(*covariates.shape[:2], -1)
        for depth in reversed(range(len(self._layers))):
            parts[:0] = d_layer.T @ forward.activations[depth], np.ones(len(d_layer), np.float32) @ d_layer
            if depth:
                d_layer = d_layer @ self._layers[depth][0]
                _apply_silu_derivative(d_layer, forward.activations[depth], forward.sigmoids[depth - 1])
        return loss, np.concatenate(parts, axis=None, dtype=np.float32)

    def _differentiate_loss(self, quantiles: Floats, targets: Floats) -> tuple[float, Floats]:
        """Return the mean pinball loss of (level, row) `quantiles`, and its gradient with respect to them."""
        excess = quantiles - targets.astype(np.float32, copy=False).ravel()
        gradient = ((excess > 0) - self.levels[:, None]) / excess.size
        return float(np.vdot(excess, gradient)), gradient

    def _run_forward(self, inputs: Floats, covariates: Floats) -> _ForwardPass:
        """Weights are copied into the memory order in which OpenBLAS multiplies small matrices twice as fast."""
        window_count, step_count, _ = covariates.shape
        activations: list[Floats] = [inputs.reshape(window_count, -1).astype(np.float32, copy=False)]
        sigmoids = []
        for depth, (weight, bias) in enumerate(self._layers, 1):
            values: Floats = activations[-1] @ weight.T.copy()
            values += bias
            if depth == len(self._layers):  # The head's hidden layer adds each step's covariates.
                rows = covariates.reshape(window_count * step_count, -1).astype(np.float32, copy=False)
                values, shared = rows @ self._step_weight.T.copy(), values
                values.reshape(window_count, step_count, -1)[:] += shared[:, None]
            sigmoids.append(_apply_silu(values))
            activations.append(values)
        combined = np.asfortranarray(self._combination @ self._output_weight) @ activations[-1].T
        combined += (self._combination @ self._output_bias)[:, None]
        gaps = np.exp(combined[1:].clip(*LOG_GAP_RANGE))
        quantiles = self._cumulation.T @ gaps
        if not self.centred:
            quantiles += combined[0]
        return _ForwardPass(activations, sigmoids, combined[1:], gaps, quantiles)


def _apply_silu(values: Floats) -> Floats:
    """Apply SiLU to `values` in place, and return their sigmoid."""
    sigmoid = np.negative(values)
    np.exp(sigmoid, out=sigmoid)
    sigmoid += 1
    np.divide(1, sigmoid, out=sigmoid)
    values *= sigmoid
    return sigmoid


def _apply_silu_derivative(gradient: Floats, outputs: Floats, sigmoid: Floats) -> None:
    """Multiply `gradient` in place by SiLU's derivative, sigmoid + outputs * (1 - sigmoid)."""
    derivative = 1 - sigmoid
    derivative *= outputs
    derivative += sigmoid
    gradient *= derivative


class DenseBackend:
    """Trains a `DenseQuantileNetwork` with AdamW. See `Backend`."""

    def __init__(self, network: DenseQuantileNetwork, windows: Windows, weight_decay: float) -> None:
        self._network, self._windows, self._weight_decay = network, windows, weight_decay
        self._mean = self._square = np.zeros_like(network.weights)
        self._update_count = 0

    @np.errstate(all="ignore")
    def train_epoch(
        self, batches: Sequence[Ints], learning_rates: Sequence[float], on_batch: Callable[[], None]
    ) -> Metrics:
        weights, total_loss = self._network.weights, 0.0
        for rows, learning_rate in zip(batches, learning_rates, strict=True):
            loss, gradient = self._network.compute_gradient(self._windows, rows)
            total_loss += loss * len(rows)
            self._update_count += 1
            factors = compute_adamw_factors(learning_rate, self._weight_decay, self._update_count)
            weights[:], self._mean, self._square = apply_adamw(weights, gradient, self._mean, self._square, factors)
            on_batch()
        return Metrics(total_loss / sum(map(len, batches)))

    def evaluate(self, windows: Windows) -> Metrics:
        return Metrics(self._network.compute_loss(windows))

    def copy_weights(self) -> Floats:
        return self._network.weights.copy()

    def load_weights(self, checkpoint: Floats) -> None:
        self._network.weights[:] = checkpoint
