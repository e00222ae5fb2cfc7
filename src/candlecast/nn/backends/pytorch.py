"""Runs a PyTorch network on its device and threads, with the fastest backend that supports it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np
import torch

from candlecast import threads
from candlecast.arrays import Floats
from candlecast.nn.backbones import Stack
from candlecast.nn.backends.autograd import AutogradBackend, DeviceWindows, iterate_outputs
from candlecast.nn.backends.dense import DenseBackend, DenseQuantileNetwork
from candlecast.nn.backends.devices import choose_training_device, select_device
from candlecast.nn.backends.fused import FusedBackend, build_direct_gradient
from candlecast.nn.backends.optimizer import AdamW
from candlecast.nn.backends.protocol import Backend
from candlecast.nn.heads import QuantileHead
from candlecast.nn.kernels.thread_pool import ThreadPool
from candlecast.nn.layers import DenseLayers, count_parameters
from candlecast.nn.network import Network
from candlecast.nn.recurrent import RecurrentLayers
from candlecast.nn.runtime import CPU, flush_denormals, limit_torch_threads
from candlecast.nn.windows import Windows
from candlecast.specs.network import TrainingSpec

_MIN_MULTITHREADED_PARAMETERS = 100_000  # Below this, PyTorch's threads cost more than they gain.


@contextmanager
def open_torch_backend(
    network: Network, windows: Windows, spec: TrainingSpec, rng: np.random.Generator, seed: int, device_name: str
) -> Iterator[Backend]:
    """Yield a backend that trains `network` in place. `seed` is for PyTorch's dropout, and `rng` for the kernels'."""
    if device_name == "auto":
        device_name = choose_training_device(network, windows.length, min(spec.batch_size, len(windows)))
    with _prepare_network(network, device_name) as device:
        if network.is_trainable_on_cpu() and (dense := convert_to_numpy(network)):
            yield DenseBackend(dense, windows, spec.weight_decay)
            network.load_state_dict({name: torch.from_numpy(array) for name, array in dense.state.items()})
            return
        with closing(AdamW(network.parameters(), spec.weight_decay)) as optimizer:
            if direct_gradient := build_direct_gradient(network, windows, optimizer):
                yield FusedBackend(network, windows, optimizer, direct_gradient, rng)
            else:
                yield AutogradBackend(network, windows, optimizer, seed, device)


def compute_torch_outputs(network: Network, windows: Windows, device_name: str) -> Floats:
    """With `auto`, this runs on the CPU: one forward pass rarely repays a GPU's initialisation."""
    with _prepare_network(network, "cpu" if device_name == "auto" else device_name) as device:
        if device == CPU and (dense := convert_to_numpy(network)):
            return dense.predict(windows)
        parts = [outputs for _, outputs in iterate_outputs(network, DeviceWindows(windows, device))]
        return torch.cat(parts).numpy(force=True)


def convert_to_numpy(network: Network) -> DenseQuantileNetwork | None:
    """Return a NumPy copy of a small SiLU network with a quantile head, or None for any other network."""
    stack, head = network.backbone, network.head
    if type(stack) is not Stack or type(head) is not QuantileHead:  # A subclass may compute something else.
        return None
    if not isinstance(stack.layers, DenseLayers) or stack.norms or stack.dense or any(stack.dropouts):
        return None
    if {layer.activation for layer in stack.layers.children()} != {"silu"} or not _is_small(stack):
        return None
    state = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    return DenseQuantileNetwork(state, head.levels.numpy(), head.gaps.numpy(), centred=head.centred)


@contextmanager
def _prepare_network(network: Network, device_name: str) -> Iterator[torch.device]:
    """Move `network` to its device and set the thread counts. On exit it is on the CPU, in evaluation mode."""
    device = select_device(network, device_name)
    torch_thread_count, kernel_thread_count = _choose_thread_counts(network)
    with limit_torch_threads(torch_thread_count), flush_denormals(), ThreadPool.open_scope(kernel_thread_count):
        try:
            # The check is faster than `to`, which matters to a forecast from one window.
            if any(weights.device != device or weights.dtype != torch.float32 for weights in network.parameters()):
                network.to(device, torch.float32)
            yield device
        finally:
            if device != CPU:
                network.to(CPU)
            if network.training:
                network.eval()


def _choose_thread_counts(network: Network) -> tuple[int, int]:
    """Return the thread counts of PyTorch and of the recurrent kernels. At most one exceeds 1, to avoid contention."""
    if any(isinstance(module, RecurrentLayers) for module in network.backbone.modules()):
        return 1, threads.get_core_limit()
    return 1 if _is_small(network.backbone) else threads.get_core_limit(), 1


def _is_small(backbone: torch.nn.Module) -> bool:
    return isinstance(backbone, Stack) and count_parameters(backbone) < _MIN_MULTITHREADED_PARAMETERS
