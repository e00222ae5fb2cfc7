"""Wraps the kernels as one differentiable PyTorch operation."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from candlecast.arrays import Floats
from candlecast.nn.kernels import Layout, direct, passes, prediction  # noqa: F401  All kernels compile together.
from candlecast.nn.kernels.compiler import KERNELS
from candlecast.nn.kernels.thread_pool import ThreadPool
from candlecast.nn.kernels.workspace import Workspace


def run_stack(layout: Layout, weights: Tensor, inputs: Tensor, last_only: bool) -> Tensor:
    """Map (batch, bar, input) to the last layer's (batch, bar, unit), or to (batch, unit) if `last_only`."""
    if inputs.ndim != 3 or inputs.shape[1] == 0 or inputs.shape[2] != layout.inputs:
        raise ValueError(f"The inputs must have the shape (batch, bar, {layout.inputs}), not {tuple(inputs.shape)}.")
    outputs = np.empty((len(inputs), 1 if last_only else inputs.shape[1], layout.widths[-1]), np.float32)
    result = outputs[:, 0] if last_only else outputs
    needs_gradient = torch.is_grad_enabled() and (weights.requires_grad or inputs.requires_grad)
    if len(inputs) and (needs_gradient or any(layout.dropouts)):
        tensor: Tensor = _StackFunction.apply(weights, inputs, layout, outputs, result)
        return tensor
    prediction.predict(layout, _to_array(weights), _to_array(inputs), outputs)
    return torch.from_numpy(result)


class _StackFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, inputs: Tensor, layout: Layout, outputs: Floats, result: Floats) -> Tensor:
        batch_size, window, _ = ctx.shape = inputs.shape
        pool, ctx.size = ThreadPool.get_current(), weights.shape[0]
        ctx.pool, ctx.idle_workspaces = pool, pool.get_idle_workspaces(layout, (window, batch_size))
        if not ctx.idle_workspaces:
            KERNELS.load()
        workspace = ctx.workspace = (
            ctx.idle_workspaces.pop() if ctx.idle_workspaces else Workspace(layout, batch_size, window, pool.size)
        )
        ctx.seed = int(torch.randint(2**32, ())) if any(layout.dropouts) else 0
        passes.unpack_weights(workspace.table, _to_array(weights))
        pool.run_parallel(workspace.worker_count, workspace.run, passes.forward, _to_array(inputs), outputs, ctx.seed)
        return torch.from_numpy(result)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        workspace, ctx.workspace = ctx.workspace, None
        if workspace is None:
            raise RuntimeError("The recurrent kernels support only one backward pass per forward pass.")
        output_gradient = _to_array(d_outputs)
        output_gradient = output_gradient.reshape(len(output_gradient), -1, output_gradient.shape[-1])
        d_inputs = np.empty(ctx.shape if ctx.needs_input_grad[1] else (0, 0, 0), np.float32)
        d_weights = np.empty(ctx.size, np.float32)
        ctx.pool.run_parallel(
            workspace.worker_count, workspace.run, passes.backward, output_gradient, d_inputs, ctx.seed
        )
        passes.sum_gradients(workspace.table, d_weights, workspace.shard_count)
        ctx.idle_workspaces.append(workspace)
        return torch.from_numpy(d_weights), torch.from_numpy(d_inputs) if len(d_inputs) else None, None, None, None


def _to_array(values: Tensor) -> Floats:
    return np.ascontiguousarray(values.numpy(force=True), np.float32)
