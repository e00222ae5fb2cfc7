"""Fused forward and backward passes of recurrent layers on the CPU. Numba is imported on first use."""

from typing import NamedTuple

GATES = {"rnn": 1, "lstm": 4, "gru": 3}


class Layout(NamedTuple):
    """The sizes and settings of a stack of recurrent layers of one kind."""

    kind: str
    activation: str
    inputs: int
    widths: tuple[int, ...]
    dropouts: tuple[float, ...]
