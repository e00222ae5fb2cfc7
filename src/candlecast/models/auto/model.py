"""The default model: pretrained networks, fine-tuned on the user's prices, around a shrunk location."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import ClassVar

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.data.prices import Prices
from candlecast.errors import ModelError
from candlecast.features.inputs import Features, InputNames, get_features, list_input_groups
from candlecast.features.market import Market
from candlecast.features.microstructure import BLOCKS
from candlecast.features.returns import MAX_ANNUAL_DRIFT, estimate_unchanged_probability, remove_carry
from candlecast.messages import Message, Option
from candlecast.models.auto import pretrained
from candlecast.models.auto.calibration import SIMULATED_NARROWING, Calibration
from candlecast.models.auto.input_scale import build_terms, fit_input_scale
from candlecast.models.auto.location import MAX_TRAINED_STEPS, Location
from candlecast.models.capabilities import Ablations, Examples
from candlecast.models.costs import Cost, MemoryRequirement
from candlecast.models.distribution import (
    KNOTS,
    estimate_empirical_quantiles,
    interpolate_steps,
    prediction_of,
    select_sparse_steps,
    widen_for_uncertain_drop,
)
from candlecast.models.protocol import Cutoffs, Fit, Prediction, Task
from candlecast.nn import inference
from candlecast.nn.backends.dense import DenseQuantileNetwork
from candlecast.nn.history import History
from candlecast.nn.training import train
from candlecast.nn.windows import Windows, concatenate_windows
from candlecast.specs.network import FeatureSpec, NetworkSpec, TrainingSpec

_MAX_BARS = 250_000  # per symbol; older bars have no effect on any input
_MIN_WINDOWS, _MAX_WINDOWS = 200, 120_000
_FULL_RATE_WINDOW_COUNT = 60_000  # the learning rate is reduced below this, to limit overfitting
_SHAPE_BARS = 1500


def _build_default_spec() -> NetworkSpec:
    training = TrainingSpec(epochs=4, batch_size=256, learning_rate=9e-4, schedule="cosine", validation=0)
    return NetworkSpec(features=FeatureSpec(window=3), backbone=pretrained.BACKBONE, training=training)


@dataclass(frozen=True)
class Auto:
    """An ensemble of pretrained quantile networks for the residuals around a `Location`."""

    spec: NetworkSpec = field(default_factory=_build_default_spec)
    """`features` configures the location, and `training` configures fine-tuning."""
    name: ClassVar[str] = "auto"
    pooled: ClassVar[bool] = True
    is_benchmark: ClassVar[bool] = True

    def cost(self, task: Task, bar_counts: Sequence[int], cutoff_count: int) -> Cost:
        """Estimate the cost. Memory is dominated by the ridge regression, which runs on one symbol at a time."""
        input_count = (3 * self.spec.features.window + 50) * (2 if task.inputs else 1)
        size = 24 * max(cutoff_count, min(max(bar_counts), 100_000)) * input_count + 150 * input_count**2 * any(
            bar_counts
        )
        return Cost(0.15, [MemoryRequirement(size, "auto's window", Message(t"lower {Option('window')}"))])

    def fit(self, prices: Prices, task: Task) -> Fit:
        since = {symbol: int(bars.ends[-_MAX_BARS]) for symbol, bars in prices.items() if len(bars) > _MAX_BARS}
        locations = self.build_locations(prices, task, since)
        weights_name = pretrained.select_weights(max(int(location.bars.ends[-1]) for location in locations.values()))
        calibration = Calibration(narrowing=SIMULATED_NARROWING if weights_name == "simulated" else 0.0)
        locations = {symbol: replace(location, calibration=calibration) for symbol, location in locations.items()}
        names, history = pretrained.load_weights(weights_name).names, None
        members = pretrained.build_members(pretrained.load_weights(weights_name).arrays)
        arrays = {}
        for symbol, location in locations.items() if self.spec.features.inputs or self.spec.features.indicators else ():
            if (weights := _estimate_input_scale(members, names, location)).any():
                arrays[f"scale/{symbol}"], locations[symbol] = weights, location.apply_input_scale(weights)
        arrays |= {f"location/{symbol}": location.fit() for symbol, location in locations.items()}
        if task.column == "close":
            history = self._fine_tune(members, _build_training_set(locations, names, arrays, task), task)
        else:
            # The networks model only closes. They provide the scale, and the column's history provides the shape.
            for symbol, location in locations.items():
                rows = location.select_training_rows()[-_SHAPE_BARS:]
                scale = _compute_scale(_predict_residual_quantiles(members, names, location, rows))
                residuals = location.compute_network_targets(rows, arrays[f"location/{symbol}"]) / scale
                arrays[f"shape/{symbol}"] = estimate_empirical_quantiles(residuals, KNOTS / _compute_scale(KNOTS))
        arrays |= pretrained.export_weights(members)
        layers = [(f"{len(members)} x {layer}", len(members) * size) for layer, size in members[0].summarize_layers()]
        metadata: dict[str, object] = {
            "pretrained": weights_name,
            "names": names,
            "signal_names": [*BLOCKS],
            "since": since,
        }
        metadata |= {"largest_drift": MAX_ANNUAL_DRIFT, "calibration": asdict(calibration), "layers": layers}
        return Fit(task, arrays, metadata, history)

    def predict(self, fit: Fit, prices: Prices, cutoffs: Cutoffs) -> dict[str, Prediction]:
        members = pretrained.build_members(fit.arrays)
        return {
            location.bars.symbol: _predict_symbol(fit, members, location, rows)
            for location, rows in self._restore_locations(fit, prices, cutoffs)
        }

    def predict_ablations(self, fit: Fit, prices: Prices, cutoffs: Cutoffs, *, groups: bool) -> Ablations:
        members, features = pretrained.build_members(fit.arrays), self.spec.features
        for location, rows in self._restore_locations(fit, prices, cutoffs):
            symbol = location.bars.symbol
            for name in (
                list_input_groups(fit.metadata["names"]) if groups else (*features.inputs, *features.indicators)
            ):
                permuted = replace(location.features, permuted_group=name)
                ablated = replace(location, features=permuted) if groups else replace(location, ablated_input=name)
                if not groups and f"scale/{symbol}" in fit.arrays:
                    ablated = ablated.apply_input_scale(fit.arrays[f"scale/{symbol}"])
                yield name, symbol, _predict_symbol(fit, members, ablated, rows)

    def restore_networks(self, fit: Fit) -> list[DenseQuantileNetwork]:
        return pretrained.build_members(fit.arrays)

    def build_examples(self, fit: Fit, prices: Prices, symbol: str, rows: Ints) -> Examples:
        """The targets are residuals of the close, which the networks model whatever the task's column."""
        ((location, rows),) = self._restore_locations(fit, prices, {symbol: rows})
        steps = select_sparse_steps(fit.task.horizon)
        weights = fit.arrays.get(f"location/{symbol}") if fit.task.column == "close" else None
        targets = replace(location, task=replace(fit.task, column="close")).compute_network_targets(rows, weights)
        return Examples(
            _build_windows(location.features, fit.metadata["names"], rows, steps, targets[:, steps - 1]),
            lambda outputs: _decode_residuals(fit, location, rows, interpolate_steps(outputs, steps)),
        )

    def _restore_locations(self, fit: Fit, prices: Prices, cutoffs: Cutoffs) -> Iterator[tuple[Location, Ints]]:
        locations = self.build_locations(prices, fit.task, fit.metadata["since"])
        stored = {"max_drift": fit.metadata["largest_drift"] or np.inf, "signal_names": fit.metadata["signal_names"]}
        for symbol, rows in cutoffs.items():
            location = replace(locations[symbol], calibration=Calibration(**fit.metadata["calibration"]), **stored)
            if f"scale/{symbol}" in fit.arrays:
                location = location.apply_input_scale(fit.arrays[f"scale/{symbol}"])
            yield location, rows - (len(prices[symbol]) - len(location.bars))

    def build_locations(
        self, prices: Prices, task: Task, since: Mapping[str, int] | None = None
    ) -> dict[str, Location]:
        """Build the `Location` of each symbol in `task.symbols`. Bars that end before `since[symbol]` are dropped."""
        featurized, carries = {}, {}
        for symbol in (*task.symbols, *task.inputs):
            bars = prices[symbol]
            if since and symbol in since and bars.ends[-1] > since[symbol]:
                bars = bars[int(bars.ends.searchsorted(since[symbol])) :]
            bars, carries[symbol] = remove_carry(bars)
            featurized[symbol] = bars, get_features(bars)
        others, market, locations = (
            [featurized[symbol][0] for symbol in task.inputs],
            Market([*featurized.values()]),
            {},
        )
        for symbol in task.symbols:
            bars, features = featurized[symbol]
            features = replace(features, columns={**features.columns, **market.compute_columns(bars)})
            locations[symbol] = Location(bars, features, carries[symbol], others, self.spec.features, task)
        return locations

    def _fine_tune(self, members: Sequence[DenseQuantileNetwork], windows: Windows, task: Task) -> History | None:
        """Fine-tune `members` in place. The epoch size and learning rate grow with `len(windows)`."""
        if len(windows) < _MIN_WINDOWS:
            return None
        rate = self.spec.training.learning_rate * min(1, len(windows) / _FULL_RATE_WINDOW_COUNT)
        training = self.spec.training.copy_with(epoch_size=int(60 * math.sqrt(len(windows))), learning_rate=rate)
        for index, member in enumerate(members):
            history = train(member, windows, None, training, task.seed + index)
        return history


def build_training_windows(
    location: Location, names: InputNames, weights: Floats | None, rows: Ints, steps: Ints
) -> Windows:
    """Build windows at `rows` whose targets are residuals from the location. A few `steps` are nearly as informative
    as all.
    """
    targets = location.compute_network_targets(rows, weights)[:, steps - 1].astype(np.float32)
    is_finite = np.isfinite(targets).all(axis=1)
    return _build_windows(location.features, names, rows[is_finite], steps, targets[is_finite])


def _build_training_set(
    locations: Mapping[str, Location], names: InputNames, arrays: Mapping[str, Floats], task: Task
) -> Windows:
    rng, parts = np.random.default_rng(task.seed), []
    steps = np.unique(np.geomspace(1, min(task.horizon, MAX_TRAINED_STEPS), 4).round().astype(int))
    for symbol, full_location in locations.items():
        location = full_location.limit_horizon(MAX_TRAINED_STEPS)
        rows = np.sort(rng.permutation(location.select_training_rows())[: _MAX_WINDOWS // len(locations)])
        parts.append(
            build_training_windows(location, names, arrays[f"location/{symbol}"][:, :MAX_TRAINED_STEPS], rows, steps)
        )
    return concatenate_windows(parts)


def _build_windows(
    features: Features, names: InputNames, rows: Ints, steps: Ints, targets: Floats | None = None
) -> Windows:
    covariates = features.stack_covariates(names["covariates"], rows, steps)
    return Windows(features.stack_inputs(names["inputs"], rows), np.arange(len(rows)), 1, targets, covariates)


def _predict_symbol(fit: Fit, members: Sequence[DenseQuantileNetwork], location: Location, rows: Ints) -> Prediction:
    residuals = _predict_residual_quantiles(members, fit.metadata["names"], location, rows)
    return _decode_residuals(fit, location, rows, residuals)


def _decode_residuals(fit: Fit, location: Location, rows: Ints, residuals: Floats) -> Prediction:
    task, symbol = fit.task, location.bars.symbol
    if task.column != "close":
        residuals = _compute_scale(residuals)[..., None] * _get_shape(symbol, fit)
    unit = location.features.volatility.compute_scale(rows, task.horizon)
    medians = location.predict(rows, fit.arrays.get(f"location/{symbol}")) * unit
    medians += location.carry[rows, None] * np.arange(1, task.horizon + 1)
    spreads, shrunk = unit[..., None] * location.compute_spread_factors(rows), location.shrink_residuals(residuals)
    quantiles = medians[..., None] + shrunk * np.where(shrunk < 0, spreads[..., :1], spreads[..., 1:])
    # Crashes are no rarer than the networks expect, so the lowest level is never narrowed.
    quantiles[..., 0] = np.minimum(quantiles[..., 0], medians + residuals[..., 0] * unit)
    widen_for_uncertain_drop(quantiles, location.forecast_dividends(rows))
    return prediction_of(quantiles, estimate_unchanged_probability(location.bars, task.column, rows, task.horizon))


def _predict_residual_quantiles(
    members: Sequence[DenseQuantileNetwork], names: InputNames, location: Location, rows: Ints
) -> Floats:
    """Return the close's quantiles around its median in volatility units, with shape (cutoff, step, level)."""
    steps = select_sparse_steps(location.task.horizon)
    windows = _build_windows(location.features, names, rows, steps)
    quantiles = np.mean([inference.predict(member, windows) for member in members], axis=0)
    return interpolate_steps(quantiles, steps)


def _estimate_input_scale(
    members: Sequence[DenseQuantileNetwork], names: InputNames, full_location: Location
) -> Floats:
    location = full_location.limit_horizon(MAX_TRAINED_STEPS)
    rows, volatility, leads = (
        location.select_training_rows(),
        location.features.volatility,
        np.arange(location.task.horizon),
    )
    scale = _compute_scale(_predict_residual_quantiles(members, names, location.limit_horizon(1), rows))
    sizes = np.abs(volatility.returns[rows[:, None] + leads + 1]) / volatility.typical[rows, None] / scale
    controls = np.column_stack([np.log(scale), location.features.stack_inputs(["volatility.ranges_200"], rows)])
    return fit_input_scale(build_terms(location.optional_inputs[rows]), sizes, controls)


def _compute_scale(quantiles: Floats) -> Floats:
    scale: Floats = np.abs(quantiles[..., 1:-1]).mean(axis=-1)
    return scale


def _get_shape(symbol: str, fit: Fit) -> Floats:
    if (shape := fit.arrays.get(f"shape/{symbol}")) is None:
        raise ModelError(
            f"The model has no residual quantiles for symbol {symbol!r}, column {fit.task.column!r}. "
            "Refit it with this symbol."
        )
    return shape
