"""The neural ranker: networks on the sequence of bars, averaged with dense networks on all factors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.data.prices import Prices
from candlecast.errors import SettingsError
from candlecast.messages import Message, Option
from candlecast.models.costs import Cost, MemoryRequirement, estimate_network_cost
from candlecast.models.protocol import Fit, Task
from candlecast.nn import inference
from candlecast.nn.training import train
from candlecast.nn.windows import Windows
from candlecast.ranking.inputs import Inputs, get_inputs
from candlecast.ranking.panel import get_panel
from candlecast.ranking.rankers import Ranker, build_targets, scatter_scores, select_examples
from candlecast.specs.network import BackboneSpec, FeatureSpec, NetworkSpec, TrainingSpec
lazy from candlecast.nn.backbones import Factory, register_backbone
lazy from candlecast.nn.heads import RankingHead
lazy from candlecast.nn.network import Network, build_network, export_weights, load_weights
lazy from candlecast.ranking import window_statistics

DEFAULT_TRAINING = TrainingSpec(
    epochs=4, epoch_size=200_000, batch_size=1024, learning_rate=0.01, schedule="cosine", weight_decay=0.4, validation=0
)
_DENSE_SPEC = NetworkSpec(
    features=FeatureSpec(window=5),
    backbone=BackboneSpec(widths=()),  # The head's dense layer reads the flattened window.
    training=DEFAULT_TRAINING.copy_with(epochs=5, learning_rate=0.004, weight_decay=0.7),
)
_SEED_COUNT = 2
_INPUT_BYTES = 800  # the peak per symbol and bar, while the inputs are computed
_AUXILIARY_HORIZONS = (1, 5)


class _Member(NamedTuple):
    """One network of the ensemble."""

    spec: NetworkSpec
    factor_count: int
    """It reads this many of the first factors."""

    def build_windows(self, inputs: Inputs, examples: slice, targets: Floats | None = None) -> Windows:
        """Return the windows of `examples`, which must each have a full window. The factors are the covariates."""
        _, bar_count, input_count = inputs.sequence.shape
        return Windows(
            inputs.sequence.reshape(-1, input_count),
            inputs.symbol_indices[examples] * bar_count + inputs.bar_indices[examples],
            self.spec.features.window,
            None if targets is None else targets[examples],
            inputs.factors[examples, None, : self.factor_count],
        )


@dataclass(frozen=True)
class NetworkRanker(Ranker):
    """Uses all of `spec` but its head and the kind and scaling of its features."""

    name: str
    spec: NetworkSpec
    factory: Factory | None = None
    """A custom backbone, as in `NeuralModel`."""
    pooled: ClassVar[bool] = True

    def cost(self, task: Task, bar_counts: Sequence[int], _cutoff_count: int) -> Cost:
        cost = estimate_network_cost(self.name, self.spec, replace(task, horizon=1), bar_counts)
        remedy = Message(t"give fewer symbols, or lower {Option('last_bars')}")
        inputs = MemoryRequirement(_INPUT_BYTES * len(bar_counts) * max(bar_counts), f"{self.name}'s inputs", remedy)
        return Cost(_SEED_COUNT * cost.seconds, [inputs, *cost.memory[:2]], _SEED_COUNT * cost.weights)

    def fit(self, prices: Prices, task: Task, bar_count: int) -> Fit:
        inputs, horizons = get_inputs(prices, self.spec.features), sorted({task.horizon, *_AUXILIARY_HORIZONS})
        targets, members = build_targets(get_panel(prices), inputs, horizons, bar_count), self._list_members(inputs)
        arrays: dict[str, Floats] = {}
        for index, member in enumerate(members):
            split = self._split_examples(member.spec, inputs.bar_indices[: len(targets)], bar_count, max(horizons))
            training, validation = (member.build_windows(inputs, examples, targets) for examples in split)
            network = self._build_network(member, inputs, len(horizons), seed := task.seed + index)
            history = train(network, training, validation or None, member.spec.training, seed, task.device)
            arrays |= export_weights(network, f"network{index}")
        stored_members = [[member.spec.model_dump(mode="json"), member.factor_count] for member in members]
        return Fit(task, arrays, {**inputs.names, "horizons": horizons, "members": stored_members}, history)

    def compute_scores(self, fit: Fit, prices: Prices, bars: slice) -> Floats:
        inputs, examples = select_examples(fit, get_inputs(prices, self.spec.features), bars)
        horizons, scores = fit.metadata["horizons"], np.zeros(())
        for index, (spec, factor_count) in enumerate(fit.metadata["members"]):
            member = _Member(NetworkSpec.parse(spec), factor_count)
            network = self._build_network(member, inputs, len(horizons), 0)
            load_weights(network, fit.arrays, f"network{index}")
            outputs = inference.predict(network, member.build_windows(inputs, examples), fit.task.device)
            # Shorter horizons have less overlap, so their outputs reduce the noise of a longer horizon's.
            for horizon, column in zip(horizons, outputs.T, strict=True):
                if horizon <= fit.task.horizon:
                    scores = scores + horizon**0.5 * scatter_scores(column, inputs, examples, bars)
        return scores

    def _list_members(self, inputs: Inputs) -> list[_Member]:
        """Given the window statistics, a sequence network learns little else, so only the dense networks read them."""
        factor_count = len(inputs.factor_names)
        dense = _Member(_DENSE_SPEC, factor_count)
        return [dense] * _SEED_COUNT + [_Member(self.spec, factor_count - len(window_statistics.NAMES))] * _SEED_COUNT

    def _build_network(self, member: _Member, inputs: Inputs, output_count: int, seed: int) -> Network:
        if self.factory:
            register_backbone(self.spec.backbone.kind, self.factory)
        return build_network(
            member.spec.backbone,
            member.spec.features.window,
            len(inputs.sequence_names),
            lambda width: RankingHead(width, member.factor_count, output_count),
            seed,
        )

    def _split_examples(
        self, spec: NetworkSpec, bar_indices: Ints, bar_count: int, horizon: int
    ) -> tuple[slice, slice]:
        """Return the training and the validation rows. No training outcome ends after the first validation cutoff."""
        window = spec.features.window
        split = bar_count - round(spec.training.validation * (bar_count - window))
        start, stop, validation_start = bar_indices.searchsorted([window - 1, split - horizon - 1, split])
        if start >= stop:
            raise SettingsError(
                t"{self.name} has no window of {window} bars with an outcome in the {bar_count} bars before its fit. "
                t"Lower {Option('window')}, or get a longer history."
            )
        return slice(start, stop), slice(validation_start, len(bar_indices))
