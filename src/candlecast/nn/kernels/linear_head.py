"""A linear head and its loss derivative, so that a full update can run without autograd."""

import math

import numba

from candlecast.arrays import Floats
from candlecast.nn.kernels.compiler import KERNELS, compile_internal

LOSSES = "mse", "mae", "log_loss"
"""Kernels identify a loss by its index in this tuple."""

_FLAT, _MATRIX = numba.float32[::1], numba.float32[:, ::1]


@compile_internal
def run_head_row(
    flat: Floats,
    loss_index: int,
    hidden: Floats,
    targets: Floats,
    outputs: Floats,
    d_outputs: Floats,
    row: int,
    output_gradient: Floats,
) -> None:
    """Fill `row` of `outputs` and `d_outputs`, and add the hidden gradient to `output_gradient`.

    `flat` holds the (step, unit) weights, followed by the biases.
    """
    unit_count, step_count = hidden.shape[1], targets.shape[1]
    for step in range(step_count):
        weights, output = flat[step * unit_count :], flat[step_count * unit_count + step]
        for unit in range(unit_count):
            output += weights[unit] * hidden[row, unit]
        derivative = numba.float32(_differentiate_loss(loss_index, output, targets[row, step]) / targets.size)
        outputs[row, step], d_outputs[row, step] = output, derivative
        for unit in range(unit_count):
            output_gradient[unit] += derivative * weights[unit]


@KERNELS.add(_FLAT, _MATRIX, _MATRIX)
def compute_head_gradient(flat: Floats, hidden: Floats, d_outputs: Floats) -> None:
    """Overwrite `flat` with the gradient of the head's weights and biases."""
    (batch_size, unit_count), step_count = hidden.shape, d_outputs.shape[1]
    for index in range(len(flat)):
        flat[index] = 0
    for row in range(batch_size):
        for step in range(step_count):
            weights, derivative = flat[step * unit_count :], d_outputs[row, step]
            flat[step_count * unit_count + step] += derivative
            for unit in range(unit_count):
                weights[unit] += derivative * hidden[row, unit]


@compile_internal
def _differentiate_loss(loss_index: int, output: float, target: float) -> float:
    if loss_index == 0:
        return 2 * (output - target)
    if loss_index == 1:
        return (output > target) - (output < target)
    return 1 / (1 + math.exp(-output)) - target
