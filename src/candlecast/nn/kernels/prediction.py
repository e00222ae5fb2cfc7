"""The inference forward pass, which saves no activations.

A SIMD vector holds one unit of several windows, whereas in training it holds several units of one window. Layer widths
therefore need no padding, and each bar passes through all layers while it is in the cache.
"""

import math
from itertools import pairwise

import numba
import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.nn.kernels import GATES, Layout
from candlecast.nn.kernels.cells import VARIANTS
from candlecast.nn.kernels.compiler import KERNELS, compile_inline, compile_internal
from candlecast.nn.kernels.matrices import fill_zeros, multiply
from candlecast.nn.kernels.steps import step_inplace
from candlecast.nn.kernels.thread_pool import ThreadPool
from candlecast.nn.kernels.vectors import LANES
from candlecast.nn.kernels.workspace import allocate_aligned, choose_worker_count, reshape_flat

_SHARD_WINDOWS = 3 * LANES  # The width of the largest matrix multiplication tile.
_FLAT, _BATCH, _INT = numba.float32[::1], numba.float32[:, :, ::1], numba.intp


def predict(layout: Layout, weights: Floats, inputs: Floats, outputs: Floats) -> None:
    """Compute `outputs`, (batch, bar, unit), which holds the last bar or all bars."""
    KERNELS.load()
    pool, (batch_size, window, _) = ThreadPool.get_current(), inputs.shape
    worker_count = choose_worker_count(layout, batch_size * window, min(pool.size, math.ceil(batch_size / LANES)))
    sizes, gate_count = np.array([layout.inputs, *layout.widths], np.intp), GATES[layout.kind]
    projection_count = gate_count + (layout.kind == "gru")
    buffers = allocate_aligned(
        (worker_count, int((2 + projection_count) * sizes.sum() + projection_count * sizes.max()), _SHARD_WINDOWS)
    )
    variant = VARIANTS.index((layout.kind, layout.activation))
    packed, offset = weights.copy(), 0
    # Transposed so that each row of a tile is read sequentially.
    for input_count, width in pairwise((layout.inputs, *layout.widths)):
        stop = offset + gate_count * width * (input_count + width)
        packed[offset:stop].reshape(gate_count * width, -1)[:] = weights[offset:stop].reshape(input_count + width, -1).T
        offset = stop + projection_count * width
    pool.run_parallel(
        worker_count, _predict, variant, gate_count, projection_count, sizes, packed, inputs, outputs, buffers
    )


@KERNELS.add(_INT, _INT, _INT, _INT[::1], _FLAT, _BATCH, _BATCH, _BATCH, _INT, _INT)
def _predict(
    variant: int,
    gate_count: int,
    projection_count: int,
    sizes: Ints,
    weights: Floats,
    inputs: Floats,
    outputs: Floats,
    buffers: Floats,
    worker: int,
    worker_count: int,
) -> None:
    """Compute one worker's windows. A layer has one projection per gate; a GRU adds its last gate's recurrent one."""
    total_size = 0
    for size in sizes:
        total_size += size
    _fill_biases(buffers[worker, 2 * total_size :], gate_count, projection_count, sizes, weights)
    vector_count, skipped_bars = (len(inputs) + LANES - 1) // LANES, inputs.shape[1] - outputs.shape[1]
    stop = min(vector_count * (worker + 1) // worker_count * LANES, len(inputs))
    for first_window in range(vector_count * worker // worker_count * LANES, stop, _SHARD_WINDOWS):
        window_count = min(_SHARD_WINDOWS, stop - first_window)
        shard = buffers[worker, :, :window_count]
        fill_zeros(shard[: 2 * total_size])
        for bar in range(inputs.shape[1]):
            for window in range(window_count):
                for column in range(sizes[0]):
                    shard[column, window] = inputs[first_window + window, bar, column]
            _advance_bar(variant, gate_count, projection_count, sizes, weights, shard, total_size)
            for window in range(window_count if bar >= skipped_bars else 0):
                for unit in range(sizes[-1]):
                    outputs[first_window + window, bar - skipped_bars, unit] = shard[
                        total_size - sizes[-1] + unit, window
                    ]


@compile_inline
def _advance_bar(
    variant: int, gate_count: int, projection_count: int, sizes: Ints, flat: Floats, shard: Floats, total_size: int
) -> None:
    """Advance one bar. The rows of `shard` hold the inputs and states, cell memories, biases and one layer's sums."""
    states, memories = shard[:total_size], shard[total_size : 2 * total_size]
    biases, sums = shard[2 * total_size :], shard[(2 + projection_count) * total_size :]
    for depth in range(1, len(sizes)):
        input_count, width = sizes[depth - 1], sizes[depth]
        units, rows, combined_size = gate_count * width, projection_count * width, input_count + width
        weights = reshape_flat(flat, units, combined_size)
        joint_rows = 2 * units - rows  # Rows that multiply the inputs and the state in one product.
        multiply(sums[:joint_rows], biases[:joint_rows], weights[:joint_rows], states[:combined_size])
        if joint_rows < units:
            multiply(
                sums[joint_rows:units],
                biases[joint_rows:units],
                weights[joint_rows:, :input_count],
                states[:input_count],
            )
            multiply(
                sums[units:rows],
                biases[units:rows],
                weights[joint_rows:, input_count:],
                states[input_count:combined_size],
            )
        step_inplace(variant, sums, states[input_count:combined_size], memories[input_count:combined_size])
        flat = flat[combined_size * units + rows :]
        biases = biases[rows:]
        states = states[input_count:]
        memories = memories[input_count:]


@compile_internal
def _fill_biases(biases: Floats, gate_count: int, projection_count: int, sizes: Ints, flat: Floats) -> None:
    row = offset = 0
    for depth in range(1, len(sizes)):
        offset += gate_count * sizes[depth] * (sizes[depth - 1] + sizes[depth])
        for _ in range(projection_count * sizes[depth]):
            for window in range(_SHARD_WINDOWS):
                biases[row, window] = flat[offset]
            row, offset = row + 1, offset + 1
