"""A model for any combination of features, backbone and head."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
from scipy.special import expit, logit
from torch import nn

from candlecast.arrays import Floats, Ints
from candlecast.data.prices import Prices
from candlecast.errors import ModelError
from candlecast.features.encoding import Encoding
from candlecast.features.inputs import InputNames, list_input_groups
from candlecast.features.returns import estimate_unchanged_probability
from candlecast.models.baselines import build_quantiles, compute_scaled_errors, estimate_error_scale
from candlecast.models.capabilities import Ablations, Examples
from candlecast.models.costs import Cost, estimate_network_cost
from candlecast.models.distribution import KNOTS, LEVELS, prediction_of
from candlecast.models.price_basis import (
    build_basis_error,
    check_same_basis,
    compute_basis_ratio,
    sample_reference_prices,
)
from candlecast.models.protocol import Cutoffs, Fit, InsufficientHistoryError, Prediction, Task
from candlecast.nn import inference
from candlecast.nn.backbones import Factory, register_backbone
from candlecast.nn.heads import DirectionHead, PointHead, QuantileHead
from candlecast.nn.network import Network, build_network, export_weights, load_weights, summarize_network
from candlecast.nn.training import train
from candlecast.nn.windows import Windows, concatenate_windows
from candlecast.specs.network import NetworkSpec

_NO_ROWS = np.empty(0, np.int64)


_MIN_WINDOWS = 50
_MAX_OUTCOMES = 5_000_000  # windows x steps held in memory for training
_MAX_VALIDATION_WINDOWS = 20_000


@dataclass(frozen=True)
class Split:
    """Cutoffs by symbol. The split is purged: every training outcome is observed by the first validation cutoff."""

    training: Mapping[str, Ints]
    validation: Mapping[str, Ints]


def build_quantile_head(width: int, covariates: int, *, centred: bool = False) -> QuantileHead:
    """Build a head that maps `width` features and `covariates` per-step inputs to quantiles at `LEVELS`."""
    return QuantileHead(width, covariates, LEVELS.tolist(), KNOTS.tolist(), centred=centred)


@dataclass(frozen=True)
class NeuralModel:
    """A network defined by `spec`, fitted to all symbols of a task together."""

    name: str
    spec: NetworkSpec
    factory: Factory | None = None
    """A custom backbone. It is pickled with the model, because each worker process has a separate registry."""
    pooled: ClassVar[bool] = True

    def cost(self, task: Task, bar_counts: Sequence[int], _cutoff_count: int) -> Cost:
        return estimate_network_cost(self.name, self.spec, task, bar_counts)

    def fit(self, prices: Prices, task: Task) -> Fit:
        head, rng = self.spec.head.kind, np.random.default_rng(task.seed)
        split = self._split_cutoffs(prices, task)
        if (window_count := _count_cutoffs(split.training)) < _MIN_WINDOWS:
            raise InsufficientHistoryError(f"it needs {_MIN_WINDOWS} windows to train on and has {window_count}")
        encodings = {symbol: self._build_encoding(prices, symbol, task) for symbol in task.symbols}
        scalers = {symbol: _fit_scaler(encodings[symbol], split.training[symbol], task) for symbol in encodings}
        arrays = {f"scaler/{symbol}": scaler for symbol, scaler in scalers.items()} | self._sample_references(
            prices, task
        )

        names = next(iter(encodings.values())).names
        validation_cutoffs = _subsample_cutoffs(split.validation, _MAX_VALIDATION_WINDOWS, rng)
        training_cutoffs = _subsample_cutoffs(split.training, _MAX_OUTCOMES // task.horizon, rng)
        all_cutoffs = {
            symbol: np.concatenate([training_cutoffs[symbol], validation_cutoffs[symbol]]) for symbol in encodings
        }
        windows = concatenate_windows(
            [
                self._build_training_windows(encoding, scalers[symbol], all_cutoffs[symbol], task)
                for symbol, encoding in encodings.items()
            ]
        )
        is_validation = np.concatenate(
            [np.arange(len(all_cutoffs[symbol])) >= len(training_cutoffs[symbol]) for symbol in encodings]
        )
        assert windows.targets is not None
        is_finite = np.isfinite(windows.targets).all(axis=1)
        training_rows: Ints = np.flatnonzero(is_finite & ~is_validation)
        validation_rows: Ints = np.flatnonzero(is_finite & is_validation)
        if len(training_rows) < _MIN_WINDOWS:
            raise InsufficientHistoryError(f"the {task.column} is missing from too many bars")
        if head == "direction" and self.spec.training.balance:
            balanced = _balance_classes(training_rows, windows.targets, rng)
            arrays["log_odds"] = _compute_log_odds(windows.targets[training_rows]) - _compute_log_odds(
                windows.targets[balanced]
            )
            training_rows, validation_rows = balanced, _balance_classes(validation_rows, windows.targets, rng)

        network = self._build_network(windows.values.shape[1], task, names)
        history = train(
            network,
            windows.select_rows(training_rows),
            windows.select_rows(validation_rows) if len(validation_rows) else None,
            self.spec.training,
            task.seed,
            task.device,
            validate_initial_weights=head == "quantile",
        )
        if head == "point":
            arrays["error_size"] = self._estimate_error_scale(network, encodings, scalers, validation_cutoffs, task)
        metadata = {"inputs": windows.values.shape[1], "names": names, "layers": summarize_network(network)}
        return Fit(task, arrays | export_weights(network, "network"), metadata, history)

    def predict(self, fit: Fit, prices: Prices, cutoffs: Cutoffs) -> dict[str, Prediction]:
        network, names = self._restore_network(fit), fit.metadata["names"]
        return {
            symbol: self._predict_symbol(
                fit, network, prices, self._build_encoding(prices, symbol, fit.task, names), rows
            )
            for symbol, rows in cutoffs.items()
        }

    def predict_ablations(self, fit: Fit, prices: Prices, cutoffs: Cutoffs, *, groups: bool) -> Ablations:
        network, names, spec = self._restore_network(fit), fit.metadata["names"], self.spec.features
        group_names = list_input_groups(names) if spec.kind == "returns" else []
        for symbol, rows in cutoffs.items():
            for name in group_names if groups else (*spec.inputs, *spec.indicators):
                encoding = self._build_encoding(prices, symbol, fit.task, names)
                ablated = replace(encoding, permuted_group=name) if groups else replace(encoding, ablated_input=name)
                yield name, symbol, self._predict_symbol(fit, network, prices, ablated, rows)

    def restore_networks(self, fit: Fit) -> list[Network]:
        return [self._restore_network(fit)]

    def build_examples(self, fit: Fit, prices: Prices, symbol: str, rows: Ints) -> Examples:
        encoding = self._build_encoding(prices, symbol, fit.task, fit.metadata["names"])
        scaler = self._resolve_scaler(fit, prices, symbol)
        windows = self._build_training_windows(encoding, scaler, rows, fit.task)
        return Examples(windows, partial(self._decode_outputs, fit, encoding, scaler, rows))

    def _predict_symbol(self, fit: Fit, network: Network, prices: Prices, encoding: Encoding, rows: Ints) -> Prediction:
        scaler = self._resolve_scaler(fit, prices, encoding.bars.symbol)
        outputs = self._compute_outputs(network, encoding, scaler, rows, fit.task)
        return self._decode_outputs(fit, encoding, scaler, rows, outputs)

    def _decode_outputs(self, fit: Fit, encoding: Encoding, scaler: Floats, rows: Ints, outputs: Floats) -> Prediction:
        bars, task = encoding.bars, fit.task
        if self.spec.head.kind == "direction":
            return Prediction(None, expit(outputs + fit.arrays.get("log_odds", 0)).astype(np.float32))
        returns = self._convert_to_returns(outputs, encoding, scaler, rows)
        if self.spec.head.kind == "point":
            return prediction_of(build_quantiles(bars, rows, returns, fit.arrays["error_size"]))
        return prediction_of(returns, estimate_unchanged_probability(bars, task.column, rows, task.horizon))

    def upgrade_fit(self, fit: Fit, training_prices: Prices) -> Fit:
        """Add reference prices to a 0.1.0 fit on levels, by matching its scalers to those of `training_prices`."""
        if self.spec.features.kind != "levels" or any(name.startswith("reference/") for name in fit.arrays):
            return fit
        task = fit.task
        if short_symbols := [
            symbol for symbol in (*task.symbols, *task.inputs) if len(training_prices[symbol]) < _MIN_WINDOWS
        ]:
            raise build_basis_error(short_symbols[0])
        split = self._split_cutoffs(training_prices, task)
        arrays = {name: array for name, array in fit.arrays.items() if not name.startswith("scaler/")}
        encodings = {
            symbol: self._build_encoding(training_prices, symbol, task, fit.metadata["names"])
            for symbol in task.symbols
        }
        scalers = {symbol: fit.arrays[f"scaler/{self._find_scaler_symbol(fit, symbol)}"] for symbol in task.symbols}
        if self.spec.features.scaling != "none":
            for symbol, encoding in encodings.items():
                refitted = _fit_scaler(encoding, split.training[symbol], task)
                scalers[symbol] = _rebase_scaler(symbol, scalers[symbol], refitted)
        elif "error_size" in arrays:  # On an unchanged basis, the validation errors equal the stored ones.
            size = self._estimate_error_scale(self._restore_network(fit), encodings, scalers, split.validation, task)
            check_same_basis(task.symbols[0], float(size[0] / arrays["error_size"][0]))
        else:
            raise build_basis_error(task.symbols[0])
        arrays |= {f"scaler/{symbol}": scaler for symbol, scaler in scalers.items()}
        return replace(fit, arrays=arrays | self._sample_references(training_prices, task))

    def _estimate_error_scale(
        self,
        network: Network,
        encodings: Mapping[str, Encoding],
        scalers: Mapping[str, Floats],
        validation_cutoffs: Cutoffs,
        task: Task,
    ) -> Floats:
        errors: list[Floats] = [np.empty((0, task.horizon))]
        for symbol, encoding in encodings.items():
            if len(rows := validation_cutoffs[symbol]):
                outputs = self._compute_outputs(network, encoding, scalers[symbol], rows, task)
                medians = self._convert_to_returns(outputs, encoding, scalers[symbol], rows)
                errors.append(compute_scaled_errors(encoding.bars, task.column, rows, medians))
        return estimate_error_scale(np.concatenate(errors))

    def _split_cutoffs(self, prices: Prices, task: Task) -> Split:
        # A point head derives its quantiles from validation errors, so it always needs a validation set.
        validation_fraction = self.spec.training.validation or (0.1 if self.spec.head.kind == "point" else 0)
        return split_in_time(prices, task, self.spec.features.window - 1, validation_fraction)

    def _sample_references(self, prices: Prices, task: Task) -> dict[str, Floats]:
        symbols = (*task.symbols, *task.inputs) if self.spec.features.kind == "levels" else ()
        return {f"reference/{symbol}": sample_reference_prices(prices[symbol]) for symbol in symbols}

    def _restore_network(self, fit: Fit) -> Network:
        network = self._build_network(fit.metadata["inputs"], fit.task, fit.metadata["names"])
        load_weights(network, fit.arrays, "network")
        return network

    @property
    def _outputs_levels(self) -> bool:
        """Whether the network outputs a price level like its inputs, instead of a scaled return."""
        return self.spec.features.kind == "levels" and self.spec.head.kind == "point"

    def _build_encoding(self, prices: Prices, symbol: str, task: Task, names: InputNames | None = None) -> Encoding:
        return Encoding(
            prices[symbol], [prices[other] for other in task.inputs], self.spec.features, task.column, names
        )

    def _resolve_scaler(self, fit: Fit, prices: Prices, symbol: str) -> Floats:
        """Return the scaler of `symbol`. For levels, convert it to the basis of `prices`, which may be readjusted."""
        scaler_symbol = self._find_scaler_symbol(fit, symbol)
        scaler = fit.arrays[f"scaler/{scaler_symbol}"]
        if self.spec.features.kind != "levels":
            return scaler
        pairs = [(scaler_symbol, symbol), *((other, other) for other in fit.task.inputs)]
        ratios = [
            compute_basis_ratio(fit.arrays[f"reference/{trained_symbol}"], prices[current_symbol])
            for trained_symbol, current_symbol in pairs
        ]
        rescaled: Floats = scaler * np.array(ratios)
        return rescaled

    def _find_scaler_symbol(self, fit: Fit, symbol: str) -> str:
        """Return the training symbol whose scaler applies to `symbol`."""
        if f"scaler/{symbol}" in fit.arrays:
            return symbol
        trained_symbols = [name.removeprefix("scaler/") for name in fit.arrays if name.startswith("scaler/")]
        if len(trained_symbols) > 1 and self.spec.features.kind != "returns":
            raise ModelError(
                f"Model {self.name!r} has scalers for {', '.join(trained_symbols)}, but none for {symbol!r}. "
                "Refit it with this symbol."
            )
        return trained_symbols[0]

    def _build_network(self, input_count: int, task: Task, names: InputNames) -> Network:
        def build_head(width: int) -> nn.Module:
            if self.spec.head.kind == "point":
                return PointHead(width, task.horizon, self.spec.head.loss)
            if self.spec.head.kind == "direction":
                return DirectionHead(width, task.horizon)
            return build_quantile_head(width, len(names["covariates"]))

        if self.factory:
            register_backbone(self.spec.backbone.kind, self.factory)
        return build_network(self.spec.backbone, self.spec.features.window, input_count, build_head, task.seed)

    def _build_windows(
        self, encoding: Encoding, scaler: Floats, rows: Ints, task: Task, targets: Floats | None = None
    ) -> Windows:
        covariates = (
            encoding.features.stack_covariates(encoding.names["covariates"], rows, np.arange(1, task.horizon + 1))
            if self.spec.head.kind == "quantile"
            else None
        )
        return Windows.from_end_rows(
            encoding.encode_inputs(scaler), rows, self.spec.features.window, targets, covariates
        )

    def _build_training_windows(self, encoding: Encoding, scaler: Floats, rows: Ints, task: Task) -> Windows:
        returns = encoding.compute_outcomes(rows, task.horizon)
        if self.spec.head.kind == "direction":
            targets = np.where(np.isfinite(returns), returns > 0, np.nan)
        elif self._outputs_levels:
            targets = encoding.to_level(returns, rows, scaler)
        else:
            targets = encoding.features.volatility.scale_targets(returns, rows)
        return self._build_windows(encoding, scaler, rows, task, targets)

    def _compute_outputs(self, network: Network, encoding: Encoding, scaler: Floats, rows: Ints, task: Task) -> Floats:
        return inference.predict(network, self._build_windows(encoding, scaler, rows, task), task.device)

    def _convert_to_returns(self, outputs: Floats, encoding: Encoding, scaler: Floats, rows: Ints) -> Floats:
        """Convert the outputs of a point or quantile head to log returns."""
        if self._outputs_levels:
            return encoding.from_level(outputs, rows, scaler)
        unit = encoding.features.volatility.compute_scale(rows, outputs.shape[1])
        return outputs * (unit[..., None] if outputs.ndim == 3 else unit)


def _fit_scaler(encoding: Encoding, training: Ints, task: Task) -> Floats:
    # A symbol that starts inside the validation period has no training rows, so all of its bars are used.
    return encoding.fit_scaler(training[-1] + task.horizon + 1 if len(training) else len(encoding.bars))


def _rebase_scaler(symbol: str, stored: Floats, refitted: Floats) -> Floats:
    """Convert the `stored` scaler to the current basis. An equal change in offset and divisor implies readjustment."""
    offsets, divisors = refitted / stored
    is_uniform = np.isclose(offsets, divisors, rtol=0.002)
    for ratio in (refitted.sum(axis=0) / stored.sum(axis=0))[~is_uniform]:
        check_same_basis(symbol, ratio)
    return stored * np.where(is_uniform, offsets, 1)


def _balance_classes(rows: Ints, targets: Floats, rng: np.random.Generator) -> Ints:
    """Subsample `rows` to equal counts of rises and falls at the last step, unless one class is empty."""
    classes = [rng.permutation(rows[targets[rows, -1] == label]) for label in (0, 1)]
    min_count = min(map(len, classes))
    return np.sort(np.concatenate([class_rows[:min_count] for class_rows in classes])) if min_count else rows


def _compute_log_odds(rises: Floats) -> Floats:
    odds: Floats = logit((rises.sum(axis=0) + 0.5) / (len(rises) + 1))
    return odds


def split_in_time(prices: Prices, task: Task, first_row: int, validation_fraction: float) -> Split:
    """Split the cutoffs that have observed outcomes at one timestamp for all symbols.

    Args:
        prices: The training prices.
        task: The symbols and horizon.
        first_row: The first row that can be a cutoff.
        validation_fraction: The fraction of cutoffs to hold out.
    """
    rows = {symbol: np.arange(first_row, len(prices[symbol]) - task.horizon) for symbol in task.symbols}
    if not validation_fraction or not _count_cutoffs(rows):
        return Split(rows, dict.fromkeys(rows, _NO_ROWS))
    ends = {symbol: prices[symbol].ends for symbol in rows}
    split_timestamp = np.quantile(
        np.concatenate([ends[symbol][symbol_rows] for symbol, symbol_rows in rows.items()]),
        1 - validation_fraction,
        method="lower",
    )
    return Split(
        {
            symbol: symbol_rows[ends[symbol][symbol_rows + task.horizon] <= split_timestamp]
            for symbol, symbol_rows in rows.items()
        },
        {symbol: symbol_rows[ends[symbol][symbol_rows] >= split_timestamp] for symbol, symbol_rows in rows.items()},
    )


def _count_cutoffs(cutoffs: Mapping[str, Ints]) -> int:
    return sum(map(len, cutoffs.values()))


def _subsample_cutoffs(cutoffs: Mapping[str, Ints], max_count: int, rng: np.random.Generator) -> dict[str, Ints]:
    """Sample about `max_count` of `cutoffs` uniformly, to bound the memory of a fit."""
    fraction = max_count / max(_count_cutoffs(cutoffs), 1)
    return {
        symbol: symbol_rows if fraction >= 1 else symbol_rows[rng.random(len(symbol_rows)) < fraction]
        for symbol, symbol_rows in cutoffs.items()
    }
