"""The backend of a plain recurrent stack under a linear head: one fused kernel a batch, without autograd."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from candlecast.arrays import Ints
from candlecast.nn.backbones import Stack
from candlecast.nn.backends.autograd import AutogradBackend, to_tensor
from candlecast.nn.backends.optimizer import AdamW
from candlecast.nn.backends.protocol import Metrics
from candlecast.nn.heads import DirectionHead, PointHead
from candlecast.nn.network import Network
from candlecast.nn.recurrent import RecurrentLayers
from candlecast.nn.runtime import CPU
from candlecast.nn.windows import Windows
lazy from candlecast.nn.kernels.direct import DirectGradient


def build_direct_gradient(network: Network, windows: Windows, optimizer: AdamW) -> DirectGradient | None:
    """Return the fused gradient kernel of `network`, or None if the kernels do not support it or `windows`."""
    stack, head = network.backbone, network.head
    if not (isinstance(stack, Stack) and isinstance(stack.layers, RecurrentLayers)) or stack.norms or stack.dense:
        return None
    if not (type(head) is PointHead or type(head) is DirectionHead):  # A subclass may have another loss.
        return None
    if not network.is_trainable_on_cpu():
        return None
    layout, step_count = stack.layers.get_layout(stack.dropouts), head.output.out_features
    in_bounds = windows.length - 1 <= windows.ends.min() and windows.ends.max() < len(windows.values)
    if (
        not in_bounds
        or windows.values.shape[1] != layout.inputs
        or windows.targets is None
        or windows.targets.shape[1:] != (step_count,)
    ):
        return None  # The kernels check no bounds, so PyTorch is left to report a shape mismatch.
    return DirectGradient(layout, head.loss_name, windows, optimizer.weights.numpy(), optimizer.gradient.numpy())


class FusedBackend(AutogradBackend):
    """Replaces autograd by `compute_gradient` in training. `rng` seeds each batch's dropout."""

    def __init__(
        self,
        network: Network,
        windows: Windows,
        optimizer: AdamW,
        compute_gradient: DirectGradient,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(network, windows, optimizer, 0, CPU)
        self._compute_gradient, self._update, self._rng = compute_gradient, optimizer.compile_update(), rng

    def train_epoch(
        self, batches: Sequence[Ints], learning_rates: Sequence[float], on_batch: Callable[[], None]
    ) -> Metrics:
        """The loss is computed once, over the epoch's outputs."""
        outputs, seeds = [], self._rng.integers(2**32, size=len(batches)).tolist()
        for rows, seed, learning_rate in zip(batches, seeds, learning_rates, strict=True):
            outputs.append(self._compute_gradient(rows, seed))
            self._update(learning_rate)
            on_batch()
        targets = self._windows.select_targets(torch.from_numpy(np.concatenate(batches)))
        self._metrics.add_batch(to_tensor(np.concatenate(outputs), CPU), targets)
        return self._metrics.pop_means(len(targets))
