"""Selects the backend of a network. PyTorch is imported only for a PyTorch network."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from candlecast.arrays import Floats
from candlecast.nn.backends.dense import DenseBackend, DenseQuantileNetwork
from candlecast.nn.backends.protocol import Backend
from candlecast.nn.windows import Windows
from candlecast.specs.network import TrainingSpec
lazy from candlecast.nn.backends.pytorch import compute_torch_outputs, open_torch_backend
lazy from candlecast.nn.network import Network

type AnyNetwork = DenseQuantileNetwork | Network


def open_backend(
    network: AnyNetwork, windows: Windows, spec: TrainingSpec, rng: np.random.Generator, device: str
) -> AbstractContextManager[Backend]:
    """Return a context that trains `network` on `windows`. `rng` seeds dropout."""
    torch_seed = int(rng.integers(2**63))  # Drawn for every backend, so that all see the same batches.
    if isinstance(network, DenseQuantileNetwork):
        return nullcontext(DenseBackend(network, windows, spec.weight_decay))
    return open_torch_backend(network, windows, spec, rng, torch_seed, device)


def compute_outputs(network: AnyNetwork, windows: Windows, device: str) -> Floats:
    if isinstance(network, DenseQuantileNetwork):
        return network.predict(windows)
    return compute_torch_outputs(network, windows, device)
