"""A pre-norm Transformer encoder over a window's bars, with learned positional embeddings."""

import math
from collections.abc import Sequence
from itertools import islice, pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from candlecast.nn.layers import Dense, count_parameters

_MAX_HEAD_COUNT = 4  # A block uses the greatest common divisor of this and its width.


class Embedding(nn.Linear):
    def __init__(self, window: int, input_count: int, width: int) -> None:
        super().__init__(input_count, width)
        self.positions = nn.Parameter(0.1 * torch.randn(window, width))

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) + self.positions


class AttentionBlock(nn.Module):
    """Self-attention and a feed-forward layer. No causal mask is needed, since no bar follows the cutoff."""

    def __init__(self, entry: nn.Module, width: int, activation: str) -> None:
        super().__init__()
        self.entry, self.width, self.heads = entry, width, math.gcd(width, _MAX_HEAD_COUNT)
        self.attention_norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, self.heads, batch_first=True)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), Dense(width, 2 * width, activation), nn.Linear(2 * width, width)
        )

    def forward(self, values: Tensor, queries: slice) -> Tensor:
        """Map (batch, bar, input) to (batch, bar, width) for the bars in `queries`."""
        values = self.entry(values)
        keys = self.attention_norm(values)
        values = values[:, queries] + self.attention(keys[:, queries], keys, keys, need_weights=False)[0]
        output: Tensor = values + self.feed_forward(values)
        return output


class AttentionLayers(nn.ModuleList):
    def __init__(self, window: int, input_count: int, widths: Sequence[int], activation: str) -> None:
        projections: list[nn.Module] = [Embedding(window, input_count, widths[0])]
        projections += [
            nn.Identity() if input_width == width else nn.Linear(input_width, width)
            for input_width, width in pairwise(widths)
        ]
        super().__init__(AttentionBlock(*parts, activation) for parts in zip(projections, widths, strict=True))

    def forward(self, values: Tensor, dropouts: Sequence[float], first_layer: int = 0) -> Tensor:
        """Run one layer per dropout rate, starting at `first_layer`. The top layer returns only its last bar."""
        for block, rate in zip(islice(self, first_layer, None), dropouts, strict=False):
            values = functional.dropout(block(values, slice(-1 if block is self[-1] else 0, None)), rate)
        return values[:, -1] if first_layer + len(dropouts) == len(self) else values

    def summarize_layers(self) -> list[tuple[str, int]]:
        return [(f"Transformer {block.width}, {block.heads}-head", count_parameters(block)) for block in self]
