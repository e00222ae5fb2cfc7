"""A temporal convolutional network: causal, dilated, residual layers (Bai, Kolter and Koltun, 2018)."""

from collections.abc import Sequence
from itertools import count, islice, pairwise

from torch import Tensor, nn
from torch.nn import functional

from candlecast.nn.layers import ACTIVATIONS, count_parameters


class ConvolutionBlock(nn.Module):
    """A residual causal convolution. Only the last bar's output is used, so a stride replaces the dilation."""

    def __init__(self, input_count: int, width: int, kernel: int, activation: str) -> None:
        super().__init__()
        self.width, self.kernel, self.activation = width, kernel, activation
        self.filters = nn.Conv1d(input_count, width, kernel, stride=kernel)
        self.residual = nn.Identity() if input_count == width else nn.Linear(input_count, width, bias=False)

    def forward(self, values: Tensor) -> Tensor:
        """Map (batch, bar, input) to (batch, bar, width), for every `kernel`-th bar counted back from the last."""
        values = functional.pad(values, (0, 0, -values.shape[1] % self.kernel, 0))
        filtered = ACTIVATIONS[self.activation](self.filters(values.mT).mT)
        output: Tensor = filtered + self.residual(values[:, self.kernel - 1 :: self.kernel])
        return output


class ConvolutionLayers(nn.ModuleList):
    """Uses the smallest kernel whose receptive field covers the window. Layer n's dilation is `kernel**n`."""

    def __init__(self, window: int, input_count: int, widths: Sequence[int], activation: str) -> None:
        kernel = next(size for size in count(1) if size ** len(widths) >= window)
        super().__init__(ConvolutionBlock(*sizes, kernel, activation) for sizes in pairwise((input_count, *widths)))

    def forward(self, values: Tensor, dropouts: Sequence[float], first_layer: int = 0) -> Tensor:
        """Run one layer per dropout rate, starting at `first_layer`. The top layer returns only its last bar."""
        for block, rate in zip(islice(self, first_layer, None), dropouts, strict=False):
            values = functional.dropout(block(values), rate)
        return values[:, -1] if first_layer + len(dropouts) == len(self) else values

    def summarize_layers(self) -> list[tuple[str, int]]:
        return [
            (f"Convolution {block.width}, kernel {block.kernel}, {block.activation}", count_parameters(block))
            for block in self
        ]
