"""Backbones, which map (batch, window, input) to (batch, width), and their registry."""

from collections.abc import Callable, Iterator

from torch import Tensor, nn

from candlecast.errors import SettingsError
from candlecast.nn.attention import AttentionLayers
from candlecast.nn.convolution import ConvolutionLayers
from candlecast.nn.layers import BatchNorm, DenseLayers, count_parameters
from candlecast.nn.recurrent import RecurrentLayers
from candlecast.specs.network import BackboneSpec

Factory = Callable[[BackboneSpec, int, int], nn.Module]
Layers = DenseLayers | RecurrentLayers | ConvolutionLayers | AttentionLayers


class Stack(nn.Module):
    """A built-in backbone: `layers`, each followed by dropout and batch norm, and then the layers of `spec.dense`."""

    def __init__(self, spec: BackboneSpec, input_count: int, layers: Layers) -> None:
        super().__init__()
        sizes = (input_count, *spec.widths, *spec.dense)
        depth = len(spec.widths)
        self.width = sizes[-1]
        self.dropouts = [spec.dropout if (index + 1) % spec.dropout_every == 0 else 0.0 for index in range(depth)]
        self.layers = layers
        self.norms = nn.ModuleList(map(BatchNorm, spec.widths if spec.batch_norm else ()))
        self.dense = DenseLayers(sizes[depth], spec.dense, "relu")
        self._has_batch_norm, self._dense_dropouts = bool(self.norms), [spec.dropout] * len(spec.dense)

    def forward(self, values: Tensor) -> Tensor:
        dropouts = self.dropouts if self.training else [0.0] * len(self.dropouts)
        if self._has_batch_norm:  # Batch norm needs the full batch, so the layers run one at a time.
            for index, norm in enumerate(self.norms):
                values = norm(self.layers.forward(values, dropouts[index : index + 1], index))
        else:
            values = self.layers.forward(values, dropouts)
        if self._dense_dropouts:
            values = self.dense.forward(values, self._dense_dropouts if self.training else [0.0] * len(self.dense))
        return values

    def summarize_layers(self) -> Iterator[tuple[str, int]]:
        """Yield each layer's description and trainable parameter count."""
        rates = self.dropouts + self._dense_dropouts
        for index, (row, rate) in enumerate(
            zip(self.layers.summarize_layers() + self.dense.summarize_layers(), rates, strict=True)
        ):
            yield row
            if rate:
                yield f"Dropout {rate:g}", 0
            if index < len(self.norms):
                yield "Batch norm", count_parameters(self.norms[index])


def _build_mlp(spec: BackboneSpec, window: int, input_count: int) -> Stack:
    return Stack(spec, window * input_count, DenseLayers(window * input_count, spec.widths, spec.activation or "relu"))


def _build_recurrent(spec: BackboneSpec, window: int, input_count: int) -> Stack:
    if spec.activation == "silu":
        raise SettingsError(f"A backbone of kind {spec.kind} takes the activation tanh, softsign or relu, not silu.")
    return Stack(
        spec, input_count, RecurrentLayers(spec.kind, spec.activation or "tanh", input_count, _require_widths(spec))
    )


def _build_tcn(spec: BackboneSpec, window: int, input_count: int) -> Stack:
    return Stack(
        spec, input_count, ConvolutionLayers(window, input_count, _require_widths(spec), spec.activation or "relu")
    )


def _build_transformer(spec: BackboneSpec, window: int, input_count: int) -> Stack:
    return Stack(
        spec, input_count, AttentionLayers(window, input_count, _require_widths(spec), spec.activation or "relu")
    )


def _require_widths(spec: BackboneSpec) -> tuple[int, ...]:
    if not spec.widths:
        raise SettingsError(f"A backbone of kind {spec.kind} needs at least one width, such as widths = [32].")
    return spec.widths


_BUILT_IN: dict[str, Factory] = {
    "mlp": _build_mlp,
    "rnn": _build_recurrent,
    "lstm": _build_recurrent,
    "gru": _build_recurrent,
    "tcn": _build_tcn,
    "transformer": _build_transformer,
}
_registry = dict(_BUILT_IN)


def register_backbone(name: str, factory: Factory) -> None:
    """Register a backbone for specs whose `kind` is `name`.

    Args:
        name: The backbone's kind.
        factory: Called as `factory(spec, window, input_count)`. It returns a module that maps (batch, window,
            input_count) to (batch, width).

    Raises:
        SettingsError: If `name` is a built-in kind.
    """
    if name in _BUILT_IN:
        raise SettingsError(f"The backbone {name} is built in. Register yours under another name.")
    _registry[name] = factory


def build_backbone(spec: BackboneSpec, window: int, input_count: int) -> nn.Module:
    """Build the backbone of `spec.kind`. Raise `SettingsError` if it is not registered or `spec` is invalid for it."""
    if spec.kind not in _registry:
        raise SettingsError(
            f"There is no backbone {spec.kind!r}. Choose from {', '.join(_registry)}, or register your own first."
        )
    return _registry[spec.kind](spec, window, input_count)
