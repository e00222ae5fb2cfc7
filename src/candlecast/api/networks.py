"""Networks defined from Python."""

from collections.abc import Mapping
from typing import Any

from candlecast.errors import SettingsError
from candlecast.models.protocol import Model
from candlecast.models.registry import get_default_network
lazy from candlecast.models.neural import NeuralModel
lazy from candlecast.nn.backbones import Factory


def network(name: str, module: Factory | None = None, **parts: Mapping[str, Any]) -> Model:
    """Create a neural model to pass in `models`: the built-in `gru`, with some settings changed.

    Args:
        name: The model's name in the results.
        module: A custom backbone. `module(spec, window, inputs)` returns an `nn.Module` that maps
            (batch, window, inputs) to (batch, width).
        **parts: `features`, `backbone`, `head` and `training`, each with the keys of that table of a recipe.

    Raises:
        SettingsError: If a part, key or value is invalid.
    """
    if module is not None and not callable(module):
        raise SettingsError(
            f"A network's module is a class or function, not {module!r}. "
            "For a built-in backbone, write backbone={'kind': 'lstm'}."
        )
    spec = get_default_network("gru").model_dump()
    for part, changes in parts.items():
        if part not in spec:
            raise SettingsError(f"A network has no part {part}. {_suggest_part(part, changes, spec)}")
        if not isinstance(changes, Mapping):
            example = (
                {"kind": changes}
                if "kind" in spec[part] and isinstance(changes, str)
                else dict([*spec[part].items()][:1])
            )
            raise SettingsError(f"A network's {part} is a dict of settings, as in {part}={example}, not {changes!r}.")
        if unknown_keys := [key for key in changes if key not in spec[part]]:
            raise SettingsError(f"There is no setting {part}.{unknown_keys[0]}. That part has {', '.join(spec[part])}.")
        spec[part] |= changes
    if module:
        spec["backbone"]["kind"] = f"own:{name}"
    return NeuralModel(name, get_default_network("gru").parse(spec), module)


def _suggest_part(key: str, value: object, spec: Mapping[str, Mapping[str, Any]]) -> str:
    key = "widths" if key in ("layers", "units") else key
    for part in ("backbone", *spec):  # Three parts have a `kind`.
        if key in spec[part]:
            return f"Settings go inside a part, as in {part}={ {key: value} }."
    return f"Its parts are {', '.join(spec)}, as in backbone={{'kind': 'lstm', 'widths': [50]}}."
