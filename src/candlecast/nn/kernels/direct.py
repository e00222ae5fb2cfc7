"""Computes the gradient of a recurrent stack with a linear head, without autograd.

For a small network, autograd's overhead equals the arithmetic, and separate passes synchronise the threads twice.
"""

from typing import Any

import numba
import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.nn.kernels import Layout, adamw, passes, prediction  # noqa: F401  All kernels compile together.
from candlecast.nn.kernels.compiler import KERNELS
from candlecast.nn.kernels.linear_head import LOSSES, compute_head_gradient, run_head_row
from candlecast.nn.kernels.matrices import fill_zeros
from candlecast.nn.kernels.thread_pool import ThreadPool
from candlecast.nn.kernels.workspace import Workspace, get_matrix
from candlecast.nn.windows import Windows

_FLAT, _MATRIX, _INT = numba.float32[::1], numba.float32[:, ::1], numba.intp


class DirectGradient:
    """Computes batch gradients. `weights` and `gradient` are flat: the stack, then the head's matrix and bias."""

    def __init__(self, layout: Layout, loss: str, windows: Windows, weights: Floats, gradient: Floats) -> None:
        KERNELS.load()
        self._layout, self._loss, self._pool = layout, LOSSES.index(loss), ThreadPool.get_current()
        self._window, self._ends = windows.length, windows.ends.astype(np.intp)
        self._values = np.require(windows.values, np.float32, ["C", "W"])
        self._targets = np.asarray(windows.targets, np.float32, order="C")
        split_index = [-self._targets.shape[1] * (layout.widths[-1] + 1)]
        self._stack_weights, self._head_weights = np.split(weights, split_index)
        self._d_stack, self._d_head = np.split(gradient, split_index)

    def __call__(self, rows: Ints, seed: int) -> Floats:
        """Overwrite `gradient` with that of the mean loss over the windows `rows`, and return the head's outputs."""
        batch_size, ends, targets = len(rows), self._ends.take(rows), self._targets.take(rows, axis=0)
        if not (idle := self._pool.get_idle_workspaces(self._layout, (self._window, batch_size))):
            idle.append(Workspace(self._layout, batch_size, self._window, self._pool.size))
        workspace, hidden = idle[0], np.empty((batch_size, self._layout.widths[-1]), np.float32)
        outputs, d_outputs = np.empty_like(targets), np.empty_like(targets)
        passes.unpack_weights(workspace.table, self._stack_weights)
        arguments = self._values, ends, self._head_weights, self._loss, targets, hidden, outputs, d_outputs, seed
        self._pool.run_parallel(workspace.worker_count, workspace.run, _run_forward_backward, *arguments)
        passes.sum_gradients(workspace.table, self._d_stack, workspace.shard_count)
        compute_head_gradient(self._d_head, hidden, d_outputs)
        return outputs


@KERNELS.add(passes.TABLE, _MATRIX, _INT[::1], _FLAT, _INT, *[_MATRIX] * 4, _INT, _INT, _INT)
def _run_forward_backward(
    layers: Any,
    values: Floats,
    ends: Ints,
    head_weights: Floats,
    loss_index: int,
    targets: Floats,
    hidden: Floats,
    outputs: Floats,
    d_outputs: Floats,
    seed: int,
    worker: int,
    worker_count: int,
) -> None:
    """Process one worker's shards. Each backward pass directly follows its forward pass, reusing cached buffers."""
    rows, inputs = layers[0].rows, get_matrix(layers[0].inputs, worker)
    output_gradient = get_matrix(layers[0].output_gradient, worker)
    top_outputs, bar_count = get_matrix(layers[-1].outputs, worker)[-rows:], len(inputs) // rows
    for shard in range(worker, (len(ends) + rows - 1) // rows, worker_count):
        first_window, window_count = shard * rows, min(rows, len(ends) - shard * rows)
        for window in range(window_count):
            start = ends[first_window + window] + 1 - bar_count
            for bar in range(bar_count):
                for column in range(values.shape[1]):
                    inputs[bar * rows + window, column] = values[start + bar, column]
        passes.run_shard_forward(layers, shard, worker, worker, seed)
        fill_zeros(output_gradient[:, : top_outputs.shape[1]])
        for window in range(window_count):
            for unit in range(top_outputs.shape[1]):
                hidden[first_window + window, unit] = top_outputs[window, unit]
            row, d_hidden = first_window + window, output_gradient[window - rows]
            run_head_row(head_weights, loss_index, hidden, targets, outputs, d_outputs, row, d_hidden)
        passes.run_shard_backward(layers, shard, worker, worker, seed, numba.boolean(False))
