"""Time and memory estimates of a fit. They affect whether and where a job runs, but not its result."""

import math
from collections.abc import Sequence
from itertools import pairwise
from operator import mul
from typing import NamedTuple

from candlecast.messages import Message, Option
from candlecast.models.protocol import Task
from candlecast.nn.kernels import GATES
from candlecast.specs.network import BackboneSpec, NetworkSpec

_UPDATE_SECONDS, _FLOPS = 1e-3, 5e10
_PADDED_FLOAT_BYTES = 5  # bytes; the kernels pad their buffers
_ACTIVATIONS = {"rnn": 1, "lstm": 6, "gru": 5, "transformer": 16}  # floats saved per output for backpropagation


class MemoryRequirement(NamedTuple):
    """One component of a memory estimate. `purpose` and `remedy` are clauses of the error or warning."""

    size: float
    """In bytes."""
    purpose: str
    remedy: str


class Cost(NamedTuple):
    """The estimated resources of one job. See `capabilities.SupportsCost`."""

    seconds: float
    """The single-core fit time."""
    memory: Sequence[MemoryRequirement] = ()
    weights: int = 0
    """The number of weights that the fit retains, or 0 if it is negligible."""


def estimate_network_cost(name: str, spec: NetworkSpec, task: Task, bar_counts: Sequence[int]) -> Cost:
    """Estimate the cost of training `spec` on `bar_counts` bars per symbol. Memory factors come from measured peaks."""
    horizon, window, backbone, training = task.horizon, spec.features.window, spec.backbone, spec.training
    input_count = (50 if spec.features.kind == "returns" else 2) + 3 * len(task.inputs)
    input_count += len(spec.features.indicators) + len(spec.features.inputs)
    is_recurrent, is_quantile = backbone.kind in GATES, spec.head.kind == "quantile"
    layers = _count_layer_sizes(backbone, window, input_count)
    dense_weights = sum(a * b for a, b in pairwise(((window * input_count, *backbone.widths)[-1], *backbone.dense)))
    weight_count = layers.weights + dense_weights
    window_count = sum(max(count - window - horizon, 0) for count in bar_counts)
    epoch_size = min(window_count, training.epoch_size or window_count)
    epochs = min(training.epochs, 3 * (training.patience or training.epochs))
    seconds = (
        epochs * epoch_size * (_UPDATE_SECONDS / training.batch_size + 6 * (layers.products + dense_weights) / _FLOPS)
    )

    batch_size = min(training.batch_size, epoch_size)
    # AdamW stores a gradient and two moments per weight, and the kernels store one gradient per shard.
    weight_copies = 7 + (2 + min(math.ceil(batch_size / 16), 8)) * is_recurrent if batch_size else 3
    saved_activations = _ACTIVATIONS.get(backbone.kind, 4) + bool(backbone.dropout) + 4 * backbone.batch_norm
    floats_per_window = 2 * window * input_count + saved_activations * layers.outputs + 4 * sum(backbone.dense)
    floats_per_window += horizon * (200 if is_quantile else 4)
    # Prediction uses batches of at least 32 windows, and stores only the states of each layer.
    prediction_floats = 32 * (2 * window * input_count + layers.outputs)
    window_remedy = "" if is_recurrent else t", or lower {Option('window')}"
    weights_remedy = Message(t"use fewer or smaller widths{window_remedy}")
    batch_remedy = Message(t"lower {Option('window')} or {Option('batch_size')}")
    memory = [
        MemoryRequirement(4 * weight_copies * weight_count, f"{name}'s weights", weights_remedy),
        MemoryRequirement(
            _PADDED_FLOAT_BYTES * max(batch_size * floats_per_window, prediction_floats),
            f"a batch of {name}",
            batch_remedy,
        ),
        MemoryRequirement(
            min(window_count * horizon, 5e6) * (230 if is_quantile else 30),
            f"{name}'s examples",
            Message(t"lower {Option('horizon')}"),
        ),
    ]
    return Cost(seconds, memory, weight_count)


class _LayerCounts(NamedTuple):
    weights: int
    products: int
    """The number of multiplications per window."""
    outputs: int
    """The number of outputs per window, summed over layers."""


def _count_layer_sizes(backbone: BackboneSpec, window: int, input_count: int) -> _LayerCounts:
    """Count the weights, multiplications and outputs of `backbone`. A custom backbone is treated as an MLP."""
    widths, pairs = backbone.widths, list(pairwise((input_count, *backbone.widths)))
    sequence_lengths, attention = [window] * len(widths), 0
    if backbone.kind in GATES:
        weights = [GATES[backbone.kind] * (a + b) * b for a, b in pairs]
    elif backbone.kind == "transformer":
        weights, attention = [(a + 8 * b) * b for a, b in pairs], 2 * window**2 * sum(widths[:-1])
    elif backbone.kind == "tcn":
        kernel = math.ceil(window ** (1 / max(len(widths), 1)))
        weights = [(kernel + 1) * a * b for a, b in pairs]
        sequence_lengths = [math.ceil(window / kernel**n) for n in range(1, len(widths) + 1)]
    else:
        weights, sequence_lengths = [a * b for a, b in pairwise((window * input_count, *widths))], [1] * len(widths)
    return _LayerCounts(
        sum(weights),
        sum(map(mul, weights, sequence_lengths, strict=True)) + attention,
        sum(map(mul, widths, sequence_lengths, strict=True)),
    )
