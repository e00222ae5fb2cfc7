"""A stack of recurrent layers, run by the fused kernels on the CPU and by PyTorch's layers on a GPU."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from candlecast.nn.kernels import GATES, Layout
lazy from candlecast.nn.kernels.function import run_stack


class RecurrentLayers(nn.Module):
    """Recurrent layers whose weights form one flat parameter, to avoid PyTorch's per-tensor overhead.

    The state dict holds them per layer, in PyTorch's shapes and gate order, as `N.input_weight`, `N.state_weight` and
    `N.bias`. There is one bias per gate, as in Keras. A GRU has one more at the end, which is multiplied by the reset
    gate.
    """

    def __init__(self, kind: str, activation: str, input_count: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.kind, self.activation, self.sizes = kind, activation, (input_count, *widths)
        counts = [sum(self._count_parameters(index)) for index in range(len(widths))]
        self._offsets = [0, *accumulate(counts)]
        self.weights = nn.Parameter(torch.zeros(sum(counts)))
        for index, width in enumerate(widths):
            input_weight, state_weight, bias = self._split(self.weights.detach(), index)
            input_weight.copy_(nn.init.xavier_uniform_(torch.empty(input_weight.shape)))
            state_weight.copy_(nn.init.orthogonal_(torch.empty(state_weight.shape)))
            if kind == "lstm":
                bias[width : 2 * width] = 1  # The forget gate's bias, as in Keras.

    @property
    def has_pytorch_equivalent(self) -> bool:
        """Whether PyTorch has a layer with this cell and activation."""
        return self.activation == "tanh" or (self.kind, self.activation) == ("rnn", "relu")

    def summarize_layers(self) -> list[tuple[str, int]]:
        spans = zip(self.sizes[1:], pairwise(self._offsets), strict=True)
        return [(f"{self.kind.upper()} {width}, {self.activation}", stop - start) for width, (start, stop) in spans]

    def forward(self, inputs: Tensor, dropouts: Sequence[float], first_layer: int = 0) -> Tensor:
        """Run one layer per dropout rate, starting at `first_layer`. The top layer returns only its last bar."""
        if not inputs.is_cpu:
            return self.run_in_pytorch(inputs, dropouts, first_layer)
        stop = first_layer + len(dropouts)
        includes_top = stop == len(self.sizes) - 1
        weights = (
            self.weights
            if includes_top and not first_layer
            else self.weights[self._offsets[first_layer] : self._offsets[stop]]
        )
        return run_stack(self.get_layout(dropouts, first_layer), weights, inputs, last_only=includes_top)

    def get_layout(self, dropouts: Sequence[float], first_layer: int = 0) -> Layout:
        """Return the kernels' description of one layer per dropout rate, starting at `first_layer`."""
        input_count, *widths = self.sizes[first_layer : first_layer + len(dropouts) + 1]
        return Layout(self.kind, self.activation, input_count, tuple(widths), tuple(dropouts))

    def run_in_pytorch(self, values: Tensor, dropouts: Sequence[float], first_layer: int = 0) -> Tensor:
        """Compute `forward` with PyTorch's recurrent operations, on any device."""
        run_layer = getattr(torch, f"rnn_{self.activation}" if self.kind == "rnn" else self.kind)
        for index, rate in enumerate(dropouts, first_layer):
            parts = self.get_pytorch_weights(index)
            block = torch.cat([part.flatten() for part in parts])  # cuDNN requires contiguous weights.
            pieces = block.split_with_sizes([part.numel() for part in parts])
            weights = [piece.view(part.shape) for piece, part in zip(pieces, parts, strict=True)]
            state = values.new_zeros(1, len(values), self.sizes[index + 1])
            initial_state = (state, state) if self.kind == "lstm" else state
            # has_biases, num_layers, dropout, train, bidirectional, batch_first
            values = run_layer(values, initial_state, weights, True, 1, 0.0, torch.is_grad_enabled(), False, True)[0]
            values = functional.dropout(values[:, -1] if index == len(self.sizes) - 2 else values, rate)
        return values

    def get_pytorch_weights(self, index: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return one layer's `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh`, as PyTorch's layers define them."""
        input_weight, state_weight, bias = self._split(self.weights, index)
        units = len(input_weight)
        return input_weight, state_weight, bias[:units], functional.pad(bias[units:], (2 * units - len(bias), 0))

    def _count_parameters(self, index: int) -> list[int]:
        input_count, width = self.sizes[index : index + 2]
        units = GATES[self.kind] * width
        return [input_count * units, width * units, units + width if self.kind == "gru" else units]

    def _split(self, weights: Tensor, index: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return views of one layer's weights. Both matrices are stored transposed, as the kernels read them."""
        input_weight, state_weight, bias = weights[self._offsets[index] : self._offsets[index + 1]].split_with_sizes(
            self._count_parameters(index)
        )
        return input_weight.view(self.sizes[index], -1).T, state_weight.view(self.sizes[index + 1], -1).T, bias

    def _iterate_state_views(self, prefix: str) -> Iterator[tuple[str, Tensor]]:
        for index in range(len(self.sizes) - 1):
            names = (f"{prefix}{index}.{name}" for name in ("input_weight", "state_weight", "bias"))
            yield from zip(names, self._split(self.weights.detach(), index), strict=True)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, view in self._iterate_state_views(prefix):
            destination[name] = view.clone(memory_format=torch.contiguous_format)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: object,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        views = dict(self._iterate_state_views(prefix))
        unexpected_keys.extend(name for name in state_dict if name.startswith(prefix) and name not in views)
        for name, view in views.items():
            if name not in state_dict:
                missing_keys.append(name)
            elif state_dict[name].shape != view.shape:
                error_msgs.append(f"{name} has the shape {tuple(state_dict[name].shape)}, not {tuple(view.shape)}.")
            else:
                view.copy_(state_dict[name].detach())
