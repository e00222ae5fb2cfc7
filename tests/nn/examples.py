"""Small networks, learnable windows and helpers for the tests of `candlecast.nn`."""

from dataclasses import replace

import numpy as np

from candlecast.nn.heads import PointHead
from candlecast.nn.inference import predict
from candlecast.nn.network import build_network
from candlecast.nn.training import train
from candlecast.nn.windows import Windows
from candlecast.specs.network import BackboneSpec, TrainingSpec

WINDOW, INPUT_COUNT = 6, 2
KINDS = "mlp", "rnn", "lstm", "gru", "tcn", "transformer"
FAST_SPEC = TrainingSpec(epochs=15, batch_size=32, learning_rate=0.02)


def make_windows(window_count=200, seed=0, length=WINDOW):
    """Return windows whose target is the first input's last value minus the second input's previous value."""
    values = np.random.default_rng(seed).normal(size=(window_count + length, INPUT_COUNT)).astype(np.float32)
    ends = np.arange(length, length + window_count)
    return Windows(values, ends, length, values[ends, :1] - values[ends - 1, 1:])


def make_network(kind="mlp", seed=0, head=lambda width: PointHead(width, 1), window=WINDOW, **settings):
    return build_network(BackboneSpec(kind=kind, **{"widths": (16,), **settings}), window, INPUT_COUNT, head, seed)


def flatten_weights(module):
    return np.concatenate([tensor.numpy().ravel() for tensor in module.state_dict().values()])


def compute_mse(model, examples):
    return np.mean((predict(model, examples) - examples.targets) ** 2)


def negate_targets(examples):
    return replace(examples, targets=-examples.targets)


def fit_weights(kind, seed=0):
    dense = (8,) if kind == "gru" else ()  # A dense layer makes the GRU use the autograd backend.
    model = make_network(kind, widths=(40, 40), dropout=0.2, dense=dense, window=30)
    train(model, make_windows(150, length=30), None, TrainingSpec(epochs=2, batch_size=64), seed)
    return flatten_weights(model)
