"""The arithmetic of each cell and activation, for one SIMD vector of units at one bar."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

from candlecast.nn.kernels.vectors import Vector

Vectors = Sequence[Vector]

# tanh and sigmoid are constant beyond this in float32, and no power of two overflows within it.
_SATURATION_LIMIT = 30.0


def _split_exponential(x: Vector, rate: float) -> tuple[Vector, Vector, Vector]:
    """Return (power, even, odd) with `exp(rate * x) = power * (even + odd) / (even - odd)` to within 5e-7.

    The division is left to the caller, which merges it with its own.
    """
    power, odd = x.clamp_min(-_SATURATION_LIMIT).clamp_max(_SATURATION_LIMIT).split_power(rate / math.log(2))
    return power, odd * odd * 0.11523607 + 2.88540812, odd  # A minimax fit to the Padé form of 2^odd.


def _compute_tanh(x: Vector) -> Vector:
    power, even, odd = _split_exponential(x, 2)
    power_minus_one, power_plus_one = power - 1, power + 1  # This expansion preserves the precision of small values.
    return (even * power_minus_one + odd * power_plus_one) / (even * power_plus_one + odd * power_minus_one)


def _compute_sigmoid(x: Vector) -> Vector:
    power, even, odd = _split_exponential(x, -1)
    denominator = even - odd
    return denominator / (power * (even + odd) + denominator)


def _differentiate_sigmoid(y: Vector) -> Vector:
    return y - y * y


class Activation(NamedTuple):
    apply: Callable[[Vector], Vector]
    derivative: Callable[[Vector], Vector]
    """The derivative as a function of the activation's output."""


class CellState(NamedTuple):
    """A cell after one bar. `saved` holds any additional state and the activations that the backward pass needs."""

    state: Vector
    saved: Vectors


class Gradients(NamedTuple):
    input_proj: Vectors
    recurrent_proj: Vectors
    carry_gradient: Vector
    """The gradient that reaches the previous bar other than through the recurrent weights."""


class Cell(NamedTuple):
    """A cell's functions. Per gate, `input_proj` is the biased input projection and `recurrent_proj` the state's.

    `compute_gates` returns the first saved activations, from which `forward` computes the state and the rest. They run
    as separate loops, because a processor cannot overlap the iterations of a single loop of that length.
    """

    compute_gates: Callable[[Activation, Vectors, Vectors], Vectors]
    forward: Callable[[Activation, Vectors, Vectors, Vectors, CellState], CellState]
    backward: Callable[[Activation, CellState, CellState, Vector, Vector], Gradients]
    saved_count: int


def _run_rnn_forward(
    activation: Activation, input_proj: Vectors, recurrent_proj: Vectors, gates: Vectors, previous: CellState
) -> CellState:
    return CellState(activation.apply(input_proj[0] + recurrent_proj[0]), ())


def _run_rnn_backward(
    activation: Activation, previous: CellState, current: CellState, d_state: Vector, carry_gradient: Vector
) -> Gradients:
    gates = [d_state * activation.derivative(current.state)]
    return Gradients(gates, gates, carry_gradient)


def _compute_lstm_gates(activation: Activation, input_proj: Vectors, recurrent_proj: Vectors) -> Vectors:
    return [
        activate(input_proj[gate] + recurrent_proj[gate])
        for gate, activate in enumerate((_compute_sigmoid, _compute_sigmoid, activation.apply, _compute_sigmoid))
    ]


def _run_lstm_forward(
    activation: Activation, input_proj: Vectors, recurrent_proj: Vectors, gates: Vectors, previous: CellState
) -> CellState:
    input_gate, forget_gate, candidate, output_gate = gates
    memory = forget_gate * previous.saved[-1] + input_gate * candidate
    return CellState(output_gate * activation.apply(memory), [memory])


def _run_lstm_backward(
    activation: Activation, previous: CellState, current: CellState, d_state: Vector, carry_gradient: Vector
) -> Gradients:
    input_gate, forget_gate, candidate, output_gate, _ = current.saved
    activated = current.state / output_gate  # Faster than recomputing the activation; the sigmoid is never zero.
    d_memory = carry_gradient + d_state * output_gate * activation.derivative(activated)
    gates = [
        d_memory * candidate * _differentiate_sigmoid(input_gate),
        d_memory * previous.saved[-1] * _differentiate_sigmoid(forget_gate),
        d_memory * input_gate * activation.derivative(candidate),
        d_state * activated * _differentiate_sigmoid(output_gate),
    ]
    return Gradients(gates, gates, d_memory * forget_gate)


def _compute_gru_gates(activation: Activation, input_proj: Vectors, recurrent_proj: Vectors) -> Vectors:
    return [_compute_sigmoid(input_proj[gate] + recurrent_proj[gate]) for gate in (0, 1)]


def _run_gru_forward(
    activation: Activation, input_proj: Vectors, recurrent_proj: Vectors, gates: Vectors, previous: CellState
) -> CellState:
    reset, update = gates
    candidate = activation.apply(input_proj[2] + reset * recurrent_proj[2])
    return CellState(candidate + update * (previous.state - candidate), [candidate, recurrent_proj[2]])


def _run_gru_backward(
    activation: Activation, previous: CellState, current: CellState, d_state: Vector, carry_gradient: Vector
) -> Gradients:
    reset, update, candidate, recurrent_proj = current.saved
    d_state += carry_gradient
    d_candidate = d_state * (1 - update) * activation.derivative(candidate)
    d_reset = d_candidate * recurrent_proj * _differentiate_sigmoid(reset)
    d_update = d_state * (previous.state - candidate) * _differentiate_sigmoid(update)
    return Gradients((d_reset, d_update, d_candidate), (d_reset, d_update, d_candidate * reset), d_state * update)


ACTIVATIONS = {
    "tanh": Activation(_compute_tanh, lambda y: 1 - y * y),
    "softsign": Activation(lambda x: x / (abs(x) + 1), lambda y: (1 - abs(y)) * (1 - abs(y))),
    "relu": Activation(lambda x: x.clamp_min(0), lambda y: y.select_where(">", 0, 1, 0)),
}
CELLS = {
    "rnn": Cell(lambda *_: [], _run_rnn_forward, _run_rnn_backward, 0),
    "lstm": Cell(_compute_lstm_gates, _run_lstm_forward, _run_lstm_backward, 5),
    "gru": Cell(_compute_gru_gates, _run_gru_forward, _run_gru_backward, 4),
}
VARIANTS = list(product(CELLS, ACTIVATIONS))
"""Kernels identify a (cell, activation) pair by its index in this list."""
