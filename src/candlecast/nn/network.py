"""A network, which is a backbone and a head: its construction, layer summary and weight serialisation."""

from collections.abc import Callable, Mapping
from typing import cast

import torch
from torch import Tensor, nn

from candlecast.arrays import Floats
from candlecast.errors import ModelError, SettingsError
from candlecast.nn.backbones import Stack, build_backbone
from candlecast.nn.heads import Head
from candlecast.nn.layers import count_parameters
from candlecast.nn.runtime import RandomStream, limit_torch_threads
from candlecast.specs.network import BackboneSpec


class Network(nn.Module):
    """Applies `head` to the output of `backbone` and to the covariates."""

    def __init__(self, backbone: nn.Module, head: Head) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head

    def forward(self, inputs: Tensor, covariates: Tensor | None = None) -> Tensor:
        output: Tensor = self.head(self.backbone(inputs), covariates)
        return output

    def is_trainable_on_cpu(self) -> bool:
        """Return whether every parameter is on the CPU and none is frozen."""
        return all(weights.is_cpu and weights.requires_grad for weights in self.parameters())


def build_network(
    spec: BackboneSpec, window: int, input_count: int, build_head: Callable[[int], nn.Module], seed: int
) -> Network:
    """Build a network with newly initialised weights.

    Args:
        spec: The backbone's kind and sizes.
        window: The number of bars in a window.
        input_count: The number of inputs per bar.
        build_head: Returns a `Head` for the width of the backbone's output.
        seed: Seeds the initial weights.

    Raises:
        SettingsError: If the backbone is unknown or invalid, or its output does not have shape (batch, width).
    """
    with limit_torch_threads(1), RandomStream(seed):
        backbone = build_backbone(spec, window, input_count)
        width = (
            backbone.width if isinstance(backbone, Stack) else _measure_width(backbone, spec.kind, window, input_count)
        )
        return Network(backbone, cast(Head, build_head(width)))


def summarize_network(network: Network) -> list[tuple[str, int]]:
    """Return each layer's description and trainable parameter count."""
    backbone = network.backbone
    return [
        *(backbone.summarize_layers() if isinstance(backbone, Stack) else [_summarize_module(backbone)]),
        _summarize_module(network.head),
    ]


def _summarize_module(module: nn.Module) -> tuple[str, int]:
    return type(module).__name__.replace("Head", " head").strip(), count_parameters(module)


def _measure_width(backbone: nn.Module, kind: str, window: int, input_count: int) -> int:
    requirement = (
        f"The backbone {kind} must be a torch.nn.Module that maps (batch, {window}, {input_count}) to (batch, width)"
    )
    if not isinstance(backbone, nn.Module):
        raise SettingsError(f"{requirement}, but its factory returned a {type(backbone).__name__}.")
    try:
        with torch.no_grad():
            output = backbone.eval()(torch.zeros(2, window, input_count))
    except RuntimeError as error:
        raise SettingsError(f"{requirement}, but it failed: {error}") from error
    if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != 2:
        description = f"the shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise SettingsError(f"{requirement}, but for a batch of 2 it returned {description}.")
    backbone.train()
    return output.shape[1]


def export_weights(network: nn.Module, prefix: str) -> dict[str, Floats]:
    """Return a NumPy copy of the state dict of `network`, with keys of the form `prefix/name`."""
    return {f"{prefix}/{name}": value.numpy().copy() for name, value in network.state_dict().items()}


def load_weights(network: nn.Module, arrays: Mapping[str, Floats], prefix: str) -> None:
    """Load the `arrays` under `prefix/` into `network`. Raise `ModelError` if their names or shapes do not match."""
    stored = {name.removeprefix(f"{prefix}/"): value for name, value in arrays.items() if name.startswith(f"{prefix}/")}
    try:
        network.load_state_dict({name: torch.tensor(value) for name, value in stored.items()})
    except RuntimeError as error:
        raise ModelError(
            f"The stored weights {prefix!r} do not match the network's layers and inputs. Retrain the model."
        ) from error
