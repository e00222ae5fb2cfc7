"""Layers shared by backbones and heads. They use Keras' initialisation, to reproduce Keras tutorials."""

from collections.abc import Callable, Sequence
from itertools import islice, pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda values: values,
    "tanh": torch.tanh,
    "softsign": functional.softsign,
    "relu": torch.relu,
    "silu": functional.silu,
}


class Dense(nn.Linear):
    def __init__(self, input_count: int, width: int, activation: str = "linear") -> None:
        super().__init__(input_count, width)
        self.activation = activation

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation](functional.linear(input, self.weight, self.bias))


class DenseLayers(nn.ModuleList):
    """Dense layers on the flattened window."""

    def __init__(self, input_count: int, widths: Sequence[int], activation: str) -> None:
        super().__init__(
            Dense(input_width, width, activation) for input_width, width in pairwise((input_count, *widths))
        )

    def forward(self, values: Tensor, dropouts: Sequence[float], first_layer: int = 0) -> Tensor:
        """Run one layer per dropout rate, starting at `first_layer`."""
        values = values.flatten(1)
        for layer, rate in zip(islice(self, first_layer, None), dropouts, strict=False):
            values = layer.forward(values)
            if rate:
                values = functional.dropout(values, rate)
        return values

    def summarize_layers(self) -> list[tuple[str, int]]:
        return [(f"Dense {layer.out_features}, {layer.activation}", count_parameters(layer)) for layer in self]


class BatchNorm(nn.Module):
    """Batch normalisation of the last axis over all others, so each feature has one mean and variance for all bars."""

    MOMENTUM = 0.1  # With Keras' 0.01, the running statistics do not converge in a short fit.
    EPSILON = 1e-3

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_var", torch.ones(width))

    def forward(self, values: Tensor) -> Tensor:
        rows = values.reshape(-1, values.shape[-1])
        use_batch_statistics = self.training and len(rows) > 1  # The variance of one row is undefined.
        running_statistics = self.running_mean, self.running_var
        normalised = functional.batch_norm(
            rows, *running_statistics, self.weight, self.bias, use_batch_statistics, self.MOMENTUM, self.EPSILON
        )
        return normalised.view(values.shape)


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters() if parameter.requires_grad)
