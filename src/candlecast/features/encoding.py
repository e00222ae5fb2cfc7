"""Encodes one symbol's bars as a network's inputs and targets, and decodes its outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.data.prices import Bars
from candlecast.features.indicators import compute_optional_inputs
from candlecast.features.inputs import Features, InputNames, get_features
from candlecast.features.market import align_as_of, find_as_of_rows
from candlecast.features.microstructure import compute_bar_features
from candlecast.features.returns import compute_adjusted_prices, compute_clipped_returns, compute_outcomes
from candlecast.features.smoothing import fill_non_finite, shift_rows
from candlecast.specs.network import FeatureSpec

_MAX_Z_SCORE = 10  # clips standardised changes, since volume can grow 1000-fold in one bar


@dataclass(frozen=True, eq=False)
class Encoding:
    """The encoding of `bars` and of the input symbols `others` under `spec`, for forecasts of `column`."""

    bars: Bars
    others: Sequence[Bars]
    spec: FeatureSpec
    column: str
    stored_names: InputNames | None = None
    """The inputs that a fit was trained on. None selects all available inputs."""
    permuted_group: str | None = None
    ablated_input: str | None = None
    """For feature importance: an input group to permute, and an optional input to set to zero."""

    @cached_property
    def features(self) -> Features:
        return replace(get_features(self.bars), permuted_group=self.permuted_group)

    @cached_property
    def names(self) -> InputNames:
        return self.stored_names or self.features.names

    def fit_scaler(self, bar_count: int) -> Floats:
        """Return each input's offset and divisor, with shape (2, input), from the first `bar_count` bars."""
        values = self._unscaled[:bar_count]
        values = fill_non_finite(values, np.nansum(values, axis=0) / np.maximum(np.isfinite(values).sum(axis=0), 1))
        if self.spec.kind == "returns" or self.spec.scaling == "none":
            return np.stack([np.zeros(values.shape[1]), np.ones(values.shape[1])])
        is_minmax = self.spec.scaling == "minmax"
        offset, spread = (
            (values.min(axis=0), np.ptp(values, axis=0)) if is_minmax else (values.mean(axis=0), values.std(axis=0))
        )
        return np.stack([offset, np.where(spread > 1e-12, spread, 1)]).astype(float)

    def encode_inputs(self, scaler: Floats) -> Floats:
        """Return the scaled inputs and the optional inputs, as float32 with shape (bar, input)."""
        offset, divisor = scaler.astype(self._unscaled.dtype)
        scaled = fill_non_finite((self._unscaled - offset) / divisor)
        if self.spec.kind == "changes":
            scaled = np.clip(scaled, -_MAX_Z_SCORE, _MAX_Z_SCORE)
        return np.concatenate(
            [scaled, compute_optional_inputs(self.bars, self.spec, self.ablated_input)], axis=1, dtype=np.float32
        )

    def compute_outcomes(self, cutoffs: Ints, horizon: int) -> Floats:
        """Return the realised log returns of `column`, with shape (cutoff, step)."""
        return compute_outcomes(self.bars, self.column, cutoffs, horizon)

    def to_level(self, returns: Floats, cutoffs: Ints, scaler: Floats) -> Floats:
        """Convert log returns to price levels on the scale of the first input."""
        level: Floats = (compute_adjusted_prices(self.bars)[cutoffs, None] * np.exp(returns) - scaler[0, 0]) / scaler[
            1, 0
        ]
        return level

    def from_level(self, levels: Floats, cutoffs: Ints, scaler: Floats) -> Floats:
        """Convert scaled price levels to log returns. This is the inverse of `to_level`."""
        ratio = (levels * scaler[1, 0] + scaler[0, 0]) / compute_adjusted_prices(self.bars)[cutoffs, None]
        returns: Floats = np.log(np.maximum(ratio, 1e-3))  # The network's output may be a negative price.
        return returns

    @cached_property
    def _unscaled(self) -> Floats:
        encode = {"returns": compute_bar_features, "levels": self._compute_levels, "changes": _compute_changes}[
            self.spec.kind
        ]
        hold = self.spec.kind == "levels"
        columns = [encode(self.bars)]
        columns += [align_as_of(encode(other), find_as_of_rows(self.bars, other), hold=hold) for other in self.others]
        if self.spec.kind == "returns":
            named_inputs = self.features.stack_inputs(self.names["inputs"])
            return np.concatenate([named_inputs, *columns], axis=1, dtype=np.float32)
        return np.concatenate(columns, axis=1)

    def _compute_levels(self, bars: Bars) -> Floats:
        level = fill_non_finite(compute_adjusted_prices(bars, self.column), compute_adjusted_prices(bars))
        return np.where(bars.range_leaks, compute_adjusted_prices(bars), level)[:, None]


def _compute_changes(bars: Bars) -> Floats:
    volume = np.where(bars.volume > 0, bars.volume, np.nan)
    return np.stack(
        [np.expm1(compute_clipped_returns(bars)), fill_non_finite(bars.volume / shift_rows(volume) - 1)], axis=1
    )
