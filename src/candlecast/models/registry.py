"""Resolves model names. Model modules are imported on first use, because some import large libraries."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from candlecast.data.prices import Finding
from candlecast.errors import MissingExtraError, SettingsError
from candlecast.messages import Option
from candlecast.models.capabilities import HasBenchmarkFlag, get_network_spec
from candlecast.models.protocol import Model
from candlecast.specs.network import NetworkSpec
from candlecast.specs.run import RunSpec
lazy from candlecast.models.neural import NeuralModel

BASELINES = ("naive", "drift", "garch")

_CLASSES = {
    "auto": "auto.model.Auto",
    "naive": "baselines.Naive",
    "drift": "baselines.Drift",
    "garch": "classical.garch.Garch",
    "sarimax": "classical.statistical.Sarimax",
    "prophet": "classical.statistical.Prophet",
}
_TRAINING = {"epochs": 30, "epoch_size": 20_000, "patience": 4, "weight_decay": 0.1, "batch_size": 128}
# Without strong weight decay, deeper networks memorize a drift from the dates.
_REGULARIZED_TRAINING = _TRAINING | {"weight_decay": 3.0}
_NETWORKS: dict[str, dict[str, Any]] = {
    "mlp": {"features": {"window": 2}, "backbone": {"kind": "mlp", "activation": "silu"}, "training": _TRAINING},
    **{kind: {"backbone": {"kind": kind, "widths": [32]}, "training": _TRAINING} for kind in ("rnn", "lstm", "gru")},
    "tcn": {"backbone": {"kind": "tcn", "widths": [32, 32, 32]}, "training": _REGULARIZED_TRAINING},
    "transformer": {"backbone": {"kind": "transformer", "widths": [16, 16]}, "training": _REGULARIZED_TRAINING},
}
NAMES = (*_CLASSES, *_NETWORKS)


def get_default_network(name: str) -> NetworkSpec:
    """Return the default spec of the built-in network `name`."""
    return NetworkSpec.parse(_NETWORKS[name])


def build_models(
    settings: RunSpec, custom: Sequence[Model] = (), baselines: Sequence[str] = BASELINES
) -> tuple[list[Model], list[Finding]]:
    """Build the models in `settings.models`, followed by `baselines`.

    Args:
        settings: The model names, network specs and options that override them.
        custom: Model objects that `settings.models` refers to by name.
        baselines: The names of the baselines to append.

    Returns:
        The models in order, and a finding for each model that was skipped because its library is missing.

    Raises:
        SettingsError: A name is unknown, or a custom name is reserved.
        MissingExtraError: The library of the first model is not installed.
    """
    custom_by_name = {model.name: model for model in custom}
    if reserved_names := [name for name in (*custom_by_name, *settings.network) if name in _CLASSES]:
        raise SettingsError(
            f"The model name {reserved_names[0]!r} is reserved for a built-in model. Choose another name."
        )
    models: dict[str, Model] = {}
    findings = []
    for name in (*settings.models, *baselines):
        try:
            model = custom_by_name.get(name) or _build_model(
                name if name in settings.network else name.lower(), settings
            )
        except MissingExtraError as error:
            if not models:
                raise
            findings.append(Finding("", "missing_extra", f"{name} was left out. {error}"))
        else:
            models.setdefault(model.name, model)
    return _apply_overrides(list(models.values()), settings), findings


def _build_model(name: str, settings: RunSpec) -> Model:
    model: Model
    if name in _CLASSES:
        module_name, class_name = _CLASSES[name].rsplit(".", 1)
        model = getattr(import_module(f"candlecast.models.{module_name}"), class_name)()
    elif name in settings.network or name in _NETWORKS:
        if not find_spec("torch"):
            raise MissingExtraError(f"The model {name!r} needs PyTorch, which is not installed. Run: pip install torch")
        model = NeuralModel(name, settings.network.get(name) or get_default_network(name))
    else:
        choices = ", ".join((*settings.network, *NAMES))
        raise SettingsError(t"Unknown model {name!r} in {Option('models')}. Choose from {choices}.")
    return model


def _apply_overrides(models: list[Model], settings: RunSpec) -> list[Model]:
    """Apply the options in `settings` to every model that has a `NetworkSpec`."""

    def override_spec(model: Any) -> Any:
        if (spec := get_network_spec(model)) is None:
            return model
        # Options that resize another network must not alter the benchmark, unless it is the primary model.
        is_resizable = not (isinstance(model, HasBenchmarkFlag) and model.is_benchmark) or model is models[0]
        return replace(model, spec=settings.override_network(spec, is_resizable=is_resizable))

    return [override_spec(model) for model in models]
