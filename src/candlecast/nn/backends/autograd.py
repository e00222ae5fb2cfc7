"""The general backend: any PyTorch network on any device, differentiated by autograd."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from candlecast.arrays import Floats, Ints
from candlecast.nn.backends.optimizer import AdamW
from candlecast.nn.backends.protocol import Metrics
from candlecast.nn.heads import Head
from candlecast.nn.network import Network
from candlecast.nn.runtime import RandomStream
from candlecast.nn.windows import Windows

# These bound the memory of a prediction batch.
_MAX_BATCH_BARS = 2**15  # windows x bars
_MAX_BATCH_STEPS = 2**17  # windows x steps
_MAX_BATCH_WINDOWS = 2048


class DeviceWindows:
    """`Windows` as tensors on `device`, so that a batch needs no copy from the host. The CPU shares their memory."""

    def __init__(self, windows: Windows, device: torch.device) -> None:
        (bar_count, input_count), self.length = windows.values.shape, windows.length
        shape = max(bar_count + 1 - self.length, 0), self.length, input_count
        self._inputs = to_tensor(windows.values, device).as_strided(shape, (input_count, input_count, 1))
        self._starts = torch.from_numpy(windows.ends + (1 - self.length)).to(device)
        self.targets, self.covariates = (
            None if part is None else to_tensor(part, device) for part in (windows.targets, windows.covariates)
        )

    def __len__(self) -> int:
        return len(self._starts)

    def run_forward(self, network: Network, rows: Tensor | slice) -> Tensor:
        """Return the outputs of `network` for the windows `rows`."""
        starts = self._starts[rows]
        inputs = self._inputs.flatten(1).index_select(0, starts).view(len(starts), *self._inputs.shape[1:])
        return network.forward(inputs, None if self.covariates is None else self.covariates[rows])

    def select_targets(self, rows: Tensor | slice) -> Tensor:
        assert self.targets is not None
        return self.targets[rows]


class AutogradBackend:
    """See `Backend`. The network must be on `device`, and `optimizer` must hold its parameters."""

    def __init__(self, network: Network, windows: Windows, optimizer: AdamW, seed: int, device: torch.device) -> None:
        self._network, self._optimizer, self._device = network, optimizer, device
        self._windows, self._metrics = DeviceWindows(windows, device), RunningMetrics(network.head, device)
        self._random_stream = RandomStream(seed, device)

    @torch.enable_grad()
    def train_epoch(
        self, batches: Sequence[Ints], learning_rates: Sequence[float], on_batch: Callable[[], None]
    ) -> Metrics:
        self._network.train()
        order = torch.from_numpy(np.concatenate(batches)).to(self._device)
        for rows, learning_rate in zip(order.split_with_sizes([*map(len, batches)]), learning_rates, strict=True):
            with self._random_stream:
                outputs = self._windows.run_forward(self._network, rows)
            self._optimizer.compute_gradient(self._metrics.add_batch(outputs, self._windows.select_targets(rows)))
            self._optimizer.update(learning_rate)
            on_batch()
        return self._metrics.pop_means(len(order))

    @torch.no_grad()
    def evaluate(self, windows: Windows) -> Metrics:
        device_windows = DeviceWindows(windows, self._device)
        for rows, outputs in iterate_outputs(self._network, device_windows):
            self._metrics.add_batch(outputs, device_windows.select_targets(rows))
        return self._metrics.pop_means(len(windows))

    def copy_weights(self) -> dict[str, Tensor]:
        return {name: tensor.clone() for name, tensor in self._network.state_dict().items()}

    def load_weights(self, checkpoint: dict[str, Tensor]) -> None:
        self._network.load_state_dict(checkpoint)


class RunningMetrics:
    """Accumulates a head's loss on `device`, and its accuracy if it is a classifier. Only `pop_means` synchronises."""

    def __init__(self, head: Head, device: torch.device) -> None:
        self._head, self._totals, self._is_classifier = head, torch.zeros(2, device=device), False
        self._total_loss, self._total_accuracy = self._totals

    def add_batch(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the batch's mean loss."""
        loss = self._head.compute_loss(outputs, targets)
        self._total_loss.add_(loss.detach(), alpha=len(outputs))
        if (accuracy := self._head.compute_accuracy(outputs.detach(), targets)) is not None:
            self._is_classifier = True
            self._total_accuracy.add_(accuracy, alpha=len(outputs))
        return loss

    def pop_means(self, row_count: int) -> Metrics:
        """Return the means over the `row_count` rows added since the last call."""
        loss, accuracy = (total / row_count for total in self._totals.tolist())
        self._totals.zero_()
        return Metrics(loss, accuracy if self._is_classifier else None)


@torch.no_grad()
def iterate_outputs(network: Network, windows: DeviceWindows) -> Iterator[tuple[slice, Tensor]]:
    """Yield the rows and the outputs of each batch of `windows`, in evaluation mode."""
    if network.training:
        network.eval()
    step_count = 1 if windows.covariates is None else windows.covariates.shape[1]
    max_size = min(_MAX_BATCH_BARS // windows.length, _MAX_BATCH_STEPS // step_count, _MAX_BATCH_WINDOWS)
    batch_size = max(max_size // 32, 1) * 32  # Full SIMD vectors for two threads.
    for start in range(0, len(windows) or 1, batch_size):  # An empty batch still gives the output's shape.
        rows = slice(start, start + batch_size)
        yield rows, windows.run_forward(network, rows)


def to_tensor(values: Floats, device: torch.device) -> Tensor:
    return torch.from_numpy(np.require(values, np.float32, ["C", "W"])).to(device)
