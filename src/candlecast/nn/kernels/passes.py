"""The training kernels' forward and backward passes: the loops over shards, layers and bars."""

from typing import Any

import numba

from candlecast.arrays import Floats, Ints
from candlecast.nn.kernels.compiler import KERNELS, compile_inline, compile_internal
from candlecast.nn.kernels.matrices import apply_dropout, fill_zeros, multiply, transpose
from candlecast.nn.kernels.steps import step_backward, step_forward
from candlecast.nn.kernels.workspace import LAYER, get_matrix

TABLE = numba.from_dtype(LAYER)[::1]
_FLAT, _BATCH, _INT = numba.float32[::1], numba.float32[:, :, ::1], numba.intp


@KERNELS.add(TABLE, _FLAT)
def unpack_weights(layers: Any, flat: Floats) -> None:
    """Copy the weights in `flat` into each layer's padded matrices."""
    for layer in layers:
        weights = get_matrix(layer.weights, 0)
        for row in range(len(weights)):
            stored, first = _get_stored_row(layer, flat, row)
            padded = weights[row, first:]
            for index in range(len(stored)):
                padded[index] = stored[index]
        flat = flat[layer.size :]
        input_count = get_matrix(layer.inputs, 0).shape[1]
        transpose(get_matrix(layer.input_weights_back, 0), weights[:input_count])
        transpose(get_matrix(layer.state_weights_back, 0), weights[input_count:-2])


@KERNELS.add(TABLE, _FLAT, _INT)
def sum_gradients(layers: Any, flat: Floats, shard_count: int) -> None:
    """Write the sum of the shards' gradients to `flat`, in a fixed order."""
    for layer in layers:
        for shard in range(shard_count):
            gradient = get_matrix(layer.gradient, shard)
            for row in range(len(gradient)):
                stored, first = _get_stored_row(layer, flat, row)
                padded = gradient[row, first:]
                for index in range(len(stored)):
                    stored[index] = padded[index] + (stored[index] if shard else numba.float32(0))
        flat = flat[layer.size :]


@compile_internal
def _get_stored_row(layer: Any, flat: Floats, row: int) -> tuple[Floats, int]:
    """Return a row's stored weights and first column. Only a GRU stores a state bias, for its last gate."""
    units = get_matrix(layer.weights, 0).shape[1]
    stored = flat[row * units : min((row + 1) * units, layer.size)]
    return stored, units - len(stored)


@KERNELS.add(TABLE, _BATCH, _BATCH, _INT, _INT, _INT)
def forward(layers: Any, inputs: Floats, outputs: Floats, seed: int, worker: int, worker_count: int) -> None:
    """Compute one worker's shards of `outputs`, (batch, bar, unit), which holds the last bar or all bars."""
    rows = layers[0].rows
    for shard in range(worker, (len(inputs) + rows - 1) // rows, worker_count):
        _load_windows(layers[0].inputs, shard, inputs[shard * rows : (shard + 1) * rows], rows)
        run_shard_forward(layers, shard, shard, worker, seed)
        _store_windows(layers[-1].outputs, shard, outputs[shard * rows : (shard + 1) * rows], rows)


@KERNELS.add(TABLE, _BATCH, _BATCH, _INT, _INT, _INT)
def backward(layers: Any, d_outputs: Floats, d_inputs: Floats, seed: int, worker: int, worker_count: int) -> None:
    """Compute the gradients of one worker's shards. `d_inputs` is empty if the input gradient is not required."""
    rows, output_gradient = layers[0].rows, layers[0].output_gradient
    for shard in range(worker, (len(d_outputs) + rows - 1) // rows, worker_count):
        fill_zeros(get_matrix(output_gradient, worker))
        _load_windows(output_gradient, worker, d_outputs[shard * rows : (shard + 1) * rows], rows)
        run_shard_backward(layers, shard, shard, worker, seed, len(d_inputs) > 0)
        _store_windows(output_gradient, worker, d_inputs[shard * rows : (shard + 1) * rows], rows)


@compile_inline
def run_shard_forward(layers: Any, shard: int, slot: int, worker: int, seed: int) -> None:
    """Run a shard through all layers. `slot` indexes the buffers that hold its inputs and activations."""
    for depth in range(len(layers)):
        _run_layer_forward(layers[depth], slot, worker, _compute_dropout_key(seed, shard, depth))


@compile_inline
def run_shard_backward(layers: Any, shard: int, slot: int, worker: int, seed: int, needs_input_gradient: bool) -> None:
    for depth in range(len(layers) - 1, -1, -1):
        _run_layer_backward(
            layers[depth],
            shard,
            slot,
            worker,
            _compute_dropout_key(seed, shard, depth),
            depth > 0 or needs_input_gradient,
        )


@compile_internal
def _run_layer_forward(layer: Any, slot: int, worker: int, key: int) -> None:
    rows, weights = layer.rows, get_matrix(layer.weights, 0)
    inputs = get_matrix(layer.inputs, slot)
    states = get_matrix(layer.states, slot)
    saved = get_matrix(layer.saved, slot)
    input_count, units = inputs.shape[1], weights.shape[1]
    input_weights, state_weights = weights[:input_count], weights[input_count:-2]
    input_bias, state_bias = weights[-2:-1], weights[-1:]
    recurrent_proj = get_matrix(layer.recurrent_proj, worker)[:rows, :units]
    for first in range(0, len(inputs), layer.chunk * rows):
        chunk = inputs[first : first + layer.chunk * rows]
        input_proj = get_matrix(layer.input_proj, worker)[: len(chunk), :units]
        multiply(input_proj, input_bias, chunk, input_weights)
        for bar_row in range(first, first + len(chunk), rows):
            direction = _get_direction(rows, bar_row)
            multiply(
                recurrent_proj, state_bias, states[bar_row : bar_row + rows, ::direction], state_weights[::direction]
            )
            two_bars = slice(bar_row, bar_row + 2 * rows)
            step_forward(
                layer.variant, input_proj[bar_row - first :], recurrent_proj, states[two_bars], saved[two_bars]
            )
    if layer.dropout:
        apply_dropout(get_matrix(layer.outputs, slot), states[rows:], layer.dropout, key)


@compile_internal
def _run_layer_backward(layer: Any, shard: int, slot: int, worker: int, key: int, needs_input_gradient: bool) -> None:
    rows, gradient = layer.rows, get_matrix(layer.gradient, shard)
    inputs = get_matrix(layer.inputs, slot)
    states = get_matrix(layer.states, slot)
    saved = get_matrix(layer.saved, slot)
    input_count, width, units = inputs.shape[1], states.shape[1], gradient.shape[1]
    output_gradient = get_matrix(layer.output_gradient, worker)
    carry_gradient = get_matrix(layer.carry_gradient, worker)
    d_states, state_weights = output_gradient[:, :width], get_matrix(layer.state_weights_back, 0)
    has_state_bias = layer.size > (len(gradient) - 1) * units  # Otherwise both projections have the same gradient.
    if layer.dropout:
        apply_dropout(d_states, d_states, layer.dropout, key)
    fill_zeros(carry_gradient)
    fill_zeros(gradient)
    for stop in range(len(inputs), 0, -layer.chunk * rows):
        first = max(stop - layer.chunk * rows, 0)
        d_input_proj = get_matrix(layer.input_proj, worker)[: stop - first, :units]
        d_recurrent_proj = (
            get_matrix(layer.recurrent_proj, worker)[: stop - first, :units] if has_state_bias else d_input_proj
        )
        for bar_row in range(stop - rows, first - 1, -rows):
            d_gates = d_recurrent_proj[bar_row - first :]
            step_backward(
                layer.variant,
                d_input_proj[bar_row - first :],
                d_gates,
                d_states[bar_row : bar_row + rows],
                carry_gradient,
                states[bar_row:],
                saved[bar_row:],
            )
            if bar_row:
                direction = _get_direction(rows, bar_row)
                _add_product(d_states[bar_row - rows : bar_row], d_gates[:, ::direction], state_weights[::direction])
        ones = get_matrix(layer.ones, 0)[:, : stop - first]
        _add_product(gradient[:input_count], inputs[first:stop].T, d_input_proj)
        _add_product(gradient[input_count:-2], states[first:stop].T, d_recurrent_proj)
        _add_product(gradient[-2:-1], ones, d_input_proj)
        if has_state_bias:
            _add_product(gradient[-1:], ones, d_recurrent_proj)
        if needs_input_gradient:
            fill_zeros(output_gradient[first:stop, :input_count])
            _add_product(
                output_gradient[first:stop, :input_count], d_input_proj, get_matrix(layer.input_weights_back, 0)
            )


@compile_internal
def _get_direction(rows: int, bar_row: int) -> int:
    """Alternate the traversal for a single window, which is memory-bound, so that a bar starts on cached weights."""
    return -1 if rows == 1 and bar_row % 2 else 1


@compile_inline
def _add_product(total: Floats, left: Floats, right: Floats) -> None:
    multiply(total, total, left, right)


@compile_internal
def _compute_dropout_key(seed: int, shard: int, depth: int) -> int:
    """Return the offset of a layer's dropout counter. Multiples of 2^32 / phi are well separated."""
    return seed + (shard * 64 + depth) * 0x9E3779B9


@compile_internal
def _load_windows(entry: Ints, slot: int, windows: Floats, rows: int) -> None:
    """Copy (window, bar, column) into the last bars of a shard's matrix."""
    buffer = get_matrix(entry, slot)
    first = len(buffer) - windows.shape[1] * rows
    for window in range(len(windows)):
        for bar in range(windows.shape[1]):
            for column in range(windows.shape[2]):
                buffer[first + bar * rows + window, column] = windows[window, bar, column]


@compile_internal
def _store_windows(entry: Ints, slot: int, windows: Floats, rows: int) -> None:
    """Copy the last bars of a shard's matrix into `windows`; the inverse of `_load_windows`."""
    buffer = get_matrix(entry, slot)
    first = len(buffer) - windows.shape[1] * rows
    for window in range(len(windows)):
        for bar in range(windows.shape[1]):
            for column in range(windows.shape[2]):
                windows[window, bar, column] = buffer[first + bar * rows + window, column]
