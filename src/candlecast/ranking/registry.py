"""Resolves model names to rankers."""

from collections.abc import Sequence

from candlecast.data.prices import Finding
from candlecast.errors import SettingsError
from candlecast.messages import Option
from candlecast.models.protocol import Model
from candlecast.models.registry import NAMES
from candlecast.ranking.network import DEFAULT_TRAINING, NetworkRanker
from candlecast.ranking.rankers import PastReturn, Ranker, Ridge
from candlecast.specs.network import FeatureSpec, NetworkSpec
from candlecast.specs.run import RunSpec
lazy from candlecast.models.neural import NeuralModel

BASELINES = ("ridge", "momentum", "reversal")
_WIDTHS = {"gru": [32], "lstm": [32], "rnn": [32], "mlp": [32], "tcn": [16, 16, 16], "transformer": [16]}


def build_rankers(settings: RunSpec, custom: Sequence[Model]) -> tuple[list[Ranker], list[Finding]]:
    """Build the rankers of `settings.models`, followed by the baselines.

    Returns:
        The rankers, and a finding if a recipe has settings that only a forecast uses.

    Raises:
        SettingsError: If a name is unknown or reserved, or one of `custom` is not a network.
    """
    if others := [model.name for model in custom if not isinstance(model, NeuralModel)]:
        raise SettingsError(t"{others[0]!r} in {Option('models')} cannot rank. Wrap a module in candlecast.network().")
    networks = {model.name: model for model in custom if isinstance(model, NeuralModel)}
    specs = settings.network | {name: model.spec for name, model in networks.items()}
    if reserved_names := specs.keys() & set(BASELINES):
        raise SettingsError(f"The model name {min(reserved_names)!r} is reserved for a baseline. Choose another name.")
    rankers: dict[str, Ranker] = {}
    ignored = [name for name in ("column", "target", "separate") if getattr(settings, name) != getattr(RunSpec(), name)]
    for name in (name if name in specs else name.lower() for name in (*settings.models, *BASELINES)):
        if name in specs or name in _WIDTHS:
            spec = specs.get(name) or NetworkSpec.parse({"backbone": {"kind": name, "widths": _WIDTHS[name]}})
            spec = spec if "training" in spec.model_fields_set else spec.copy_with(training=DEFAULT_TRAINING)
            factory = networks[name].factory if name in networks else None
            rankers[name] = NetworkRanker(name, settings.override_network(spec), factory)
        elif name in NAMES and rankers:
            ignored.append(name)
        else:
            rankers[name] = _build_baseline(name, settings)
    message = f"A ranking ignores {', '.join(ignored)}, which only a forecast uses."
    return list(rankers.values()), [Finding("", "left_out", message)] if ignored else []


def _build_baseline(name: str, settings: RunSpec) -> Ranker:
    match name:
        case "ridge":
            return Ridge(FeatureSpec(indicators=settings.indicators, inputs=settings.inputs))
        case "momentum":  # the last year without its last month, on daily bars (Jegadeesh and Titman, 1993)
            return PastReturn(name, start_lag=250, end_lag=20, sign=1)
        case "reversal":
            return PastReturn(name, start_lag=5, end_lag=0, sign=-1)
    choices = ", ".join((*settings.network, *_WIDTHS, *BASELINES))
    raise SettingsError(t"Unknown ranking model {name!r} in {Option('models')}. Choose from {choices}.")
