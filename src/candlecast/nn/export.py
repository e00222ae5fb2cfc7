"""Converts trained networks to PyTorch's stock layers, for use in other programs."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from candlecast.nn.attention import AttentionLayers, Embedding
from candlecast.nn.backbones import Stack
from candlecast.nn.backends.dense import DenseQuantileNetwork
from candlecast.nn.backends.selection import AnyNetwork
from candlecast.nn.heads import QuantileHead
from candlecast.nn.layers import BatchNorm, Dense, DenseLayers
from candlecast.nn.network import Network, build_network
from candlecast.nn.recurrent import RecurrentLayers
from candlecast.nn.runtime import RandomStream
from candlecast.specs.network import BackboneSpec, NetworkSpec

_ACTIVATION_LAYERS = {"tanh": nn.Tanh, "softsign": nn.Softsign, "relu": nn.ReLU, "silu": nn.SiLU}


def export_networks(networks: Sequence[Network], spec: NetworkSpec) -> nn.Module:
    """Return a module in evaluation mode that computes the mean output of `networks`, whose layers it takes over.

    Tracing inlines every class of this package, so the module can be unpickled without it. A custom backbone may have
    control flow that tracing rejects, so its network is not traced.
    """
    is_built_in = all(isinstance(network.backbone, Stack) for network in networks)
    with RandomStream(0):  # New layers draw their initial weights from the caller's generator otherwise.
        members = [_convert_network(network, spec) for network in networks]
    module = members[0] if len(members) == 1 else _Ensemble(members)
    return (fx.symbolic_trace(module) if is_built_in else module).eval()


def convert_to_torch(network: AnyNetwork) -> Network:
    """Return the PyTorch equivalent of a NumPy network, for windows of one bar, or a PyTorch network unchanged."""
    if not isinstance(network, DenseQuantileNetwork):
        return network
    state = {name: torch.from_numpy(array) for name, array in network.state.items()}
    shapes = [array.shape for name, array in state.items() if name.startswith("backbone.") and array.ndim == 2]
    build_head = partial(
        QuantileHead,
        covariates=state["head.step.weight"].shape[1],
        levels=network.levels.tolist(),
        start=np.cumulative_sum(network.initial_gaps, include_initial=True).tolist(),
        centred=network.centred,
    )
    spec = BackboneSpec(kind="mlp", widths=tuple(width for width, _ in shapes), activation="silu")
    converted = build_network(spec, 1, shapes[0][1], build_head, 0)
    converted.load_state_dict(state)
    return converted


def _convert_network(network: Network, spec: NetworkSpec) -> nn.Module:
    backbone, head = network.backbone, network.head
    if isinstance(backbone, Stack):
        backbone = nn.Sequential(*_iterate_stack_layers(backbone, spec))
    if isinstance(head, QuantileHead):  # The only head that reads the covariates.
        return Network(backbone, head)
    return nn.Sequential(OrderedDict(backbone=backbone, head=_convert_layer(head.get_submodule("output"))))


def _iterate_stack_layers(stack: Stack, spec: NetworkSpec) -> Iterator[nn.Module]:
    layers, is_flat = stack.layers, isinstance(stack.layers, DenseLayers)
    if is_flat:
        yield nn.Flatten()
    for index, rate in enumerate(stack.dropouts):
        is_top = index == len(stack.dropouts) - 1
        if isinstance(layers, RecurrentLayers):
            yield from _convert_recurrent_layer(layers, index, spec.features.window)
        elif isinstance(layers, AttentionLayers):
            yield _Attention(_convert_layer(layers[index]), slice(-1 if is_top else 0, None))
        else:
            yield _convert_layer(layers[index])
        if is_top and not is_flat:
            yield _Function(lambda values: values[:, -1])
        if rate:
            yield nn.Dropout(rate)
        if stack.norms:
            norm = nn.BatchNorm1d(spec.backbone.widths[index], BatchNorm.EPSILON, BatchNorm.MOMENTUM)
            norm.load_state_dict(dict(stack.norms[index].state_dict()))
            transpose = _Function(lambda values: values.transpose(1, 2))
            yield from [norm] if is_top or is_flat else [transpose, norm, transpose]
    for layer in stack.dense:
        yield _convert_layer(layer)
        if spec.backbone.dropout:
            yield nn.Dropout(spec.backbone.dropout)


def _convert_layer(layer: nn.Module) -> nn.Module:
    """Replace every subclass of `nn.Linear` among `layer` and its descendants."""
    if isinstance(layer, Dense):
        linear = _build_linear(layer.weight, layer.bias)
        return linear if layer.activation == "linear" else nn.Sequential(linear, _ACTIVATION_LAYERS[layer.activation]())
    if isinstance(layer, Embedding):
        return nn.Sequential(_build_linear(layer.weight, layer.bias), _Positions(layer.positions))
    for name, child in layer.named_children():
        setattr(layer, name, _convert_layer(child))
    return layer


def _convert_recurrent_layer(layers: RecurrentLayers, index: int, window: int) -> list[nn.Module]:
    """Return modules that, in sequence, map (batch, bar, input) to (batch, bar, width)."""
    weights = layers.get_pytorch_weights(index)
    if not layers.has_pytorch_equivalent:
        input_layer, state_layer = _build_linear(*weights[0::2]), _build_linear(*weights[1::2])
        return [input_layer, _CellLoop(layers.kind, state_layer, _ACTIVATION_LAYERS[layers.activation](), window)]
    options = {"nonlinearity": layers.activation} if layers.kind == "rnn" else {}
    layer = getattr(nn, layers.kind.upper())(*layers.sizes[index : index + 2], batch_first=True, **options)
    layer.load_state_dict(dict(zip(layer.state_dict(), weights, strict=True)))
    return [layer, _Function(lambda outputs: outputs[0])]


def _build_linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    linear = nn.Linear(weight.shape[1], weight.shape[0])
    linear.load_state_dict({"weight": weight, "bias": bias})
    return linear


class _CellLoop(nn.Module):
    """A recurrent layer with any activation. Its input is the projection of each bar onto the gates."""

    def __init__(self, kind: str, state_layer: nn.Linear, activation: nn.Module, window: int) -> None:
        super().__init__()
        self.kind, self.state_layer, self.activation, self.window = kind, state_layer, activation, window

    def forward(self, projections: Tensor) -> Tensor:
        width, states = self.state_layer.in_features, []
        state = memory = torch.zeros_like(projections[:, 0, :width])
        for bar in range(self.window):
            inputs, recurrent = projections[:, bar], self.state_layer(state)
            sums = inputs + recurrent
            if self.kind == "lstm":
                gates, candidate = sums.sigmoid().chunk(4, 1), self.activation(sums[:, 2 * width : 3 * width])
                memory = gates[1] * memory + gates[0] * candidate
                state = gates[3] * self.activation(memory)
            elif self.kind == "gru":
                gates = sums.sigmoid().chunk(3, 1)
                candidate = self.activation(inputs[:, -width:] + gates[0] * recurrent[:, -width:])
                state = candidate + gates[1] * (state - candidate)
            else:
                state = self.activation(sums)
            states.append(state)
        return torch.stack(states, 1)


class _Function(nn.Module):
    def __init__(self, function: Callable[[Any], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, values: Any) -> Tensor:
        return self.function(values)


class _Positions(nn.Module):
    def __init__(self, positions: nn.Parameter) -> None:
        super().__init__()
        self.positions = positions

    def forward(self, values: Tensor) -> Tensor:
        return values + self.positions


class _Attention(nn.Module):
    def __init__(self, block: nn.Module, queries: slice) -> None:
        super().__init__()
        self.block, self.queries = block, queries

    def forward(self, values: Tensor) -> Any:
        return self.block(values, self.queries)


class _Ensemble(nn.ModuleList):
    def forward(self, inputs: Tensor, covariates: Tensor) -> Tensor:
        return torch.stack([member(inputs, covariates) for member in self]).mean(0)
