"""The causal inputs of a ranker: a sequence of bars, and factors that summarise the history at the cutoff."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.data.prices import Prices
from candlecast.features.indicators import compute_optional_inputs, get_input_column
from candlecast.features.inputs import select_inputs
from candlecast.features.smoothing import compute_expanding_mean, fill_non_finite
from candlecast.ranking.cross_section import compute_mean
from candlecast.ranking.factors import compute_factors
from candlecast.ranking.moves import MAX_INPUT, Moves, MovingMean, NamedValues, lag_values
from candlecast.ranking.panel import Panel, get_cached, get_panel
from candlecast.ranking.peers import Peers
from candlecast.specs.network import FeatureSpec


@dataclass(frozen=True, eq=False)
class Inputs:
    """The inputs of every example, which is one member at one bar. Examples are ordered by bar, then by symbol."""

    sequence: Floats
    """(symbol, bar, input)"""
    factors: Floats
    """(example, factor)"""
    sequence_names: Sequence[str]
    factor_names: Sequence[str]
    symbol_indices: Ints
    bar_indices: Ints
    peers: Peers

    @property
    def names(self) -> dict[str, Any]:
        """The names that a fit stores in its metadata."""
        return {"sequence": self.sequence_names, "factors": self.factor_names}

    def select_names(self, metadata: Mapping[str, Any]) -> Inputs:
        """Return the inputs that the fit with `metadata` was trained on. Raise `ModelError` if one is unknown."""
        sequence_names, factor_names = metadata["sequence"], metadata["factors"]
        if (sequence_names, factor_names) == (self.sequence_names, self.factor_names):
            return self
        return replace(
            self,
            sequence=_select_columns(self.sequence, self.sequence_names, sequence_names),
            factors=_select_columns(self.factors, self.factor_names, factor_names),
            sequence_names=sequence_names,
            factor_names=factor_names,
        )


def _select_columns(values: Floats, available: Sequence[str], names: Sequence[str]) -> Floats:
    indices = {name: index for index, name in enumerate(available)}
    return values.take([index for _, index in select_inputs(indices, names)], axis=-1)


def get_inputs(prices: Prices, spec: FeatureSpec) -> Inputs:
    """Return the cached inputs of `prices`, including `spec.indicators` and `spec.inputs`."""
    return get_cached(prices, (Inputs, spec.indicators, spec.inputs), lambda: _compute_inputs(prices, spec))


@np.errstate(divide="ignore", invalid="ignore")
def _compute_inputs(prices: Prices, spec: FeatureSpec) -> Inputs:
    panel = get_panel(prices)
    moves = Moves.from_prices(prices, panel)
    peers = Peers(moves.standardize_values(moves.shapes["return"]), panel.is_member)
    bar_indices, symbol_indices = np.nonzero(panel.is_member.T)
    columns = {
        name: fill_non_finite(values).clip(-MAX_INPUT, MAX_INPUT).astype(np.float32)
        for name, values in chain(_iterate_sequence(moves), _iterate_optional_inputs(prices, panel, spec))
    }
    sequence_names, sequence = list(columns), np.stack([*columns.values()], axis=-1)
    del columns
    optional_factors = _iterate_optional_factors(prices, panel, spec)
    factor_names, factors = compute_factors(moves, peers, optional_factors, symbol_indices, bar_indices)
    return Inputs(sequence, factors, sequence_names, factor_names, symbol_indices, bar_indices, peers)


def _iterate_sequence(moves: Moves) -> NamedValues:
    """Yield each move on three scales: the symbol's volatility, the members' at that bar, and the market's history."""
    returns, volume = moves.shapes["return"], moves.volume - lag_values(MovingMean(moves.volume)(20))
    volatility = np.sqrt(MovingMean(returns**2)(60)) + 1e-6
    for name, values in moves.shapes.items():
        yield f"relative_{name}", moves.standardize_values(values)
        if name != "body":  # It is the return minus the gap.
            yield name, values / volatility
            typical_size = compute_expanding_mean(compute_mean(np.abs(values), moves.is_member))
            yield f"absolute_{name}", 0.8 * values / typical_size
    yield "excess_return", moves.excess_returns / volatility
    yield "volume", 2 * volume
    yield "relative_volume", moves.standardize_values(volume)
    yield "close_location", 1.5 * moves.location
    compute_level = MovingMean(moves.close)
    for window in (5, 20):
        yield f"above_mean_{window}", 2 * (moves.close - compute_level(window)) / (volatility * window**0.5)
    is_large = np.abs(returns) > 2 * lag_values(volatility)
    yield "closed_at_high", np.float32(3) * (is_large & (returns > 0) & (moves.location == 1))
    yield "closed_at_low", np.float32(3) * (is_large & (returns < 0) & (moves.location == -1))
    yield "locked", 4 * np.sign(returns) * (moves.shapes["range"] == 0)
    yield "suspended", np.float32(2) * np.isnan(moves.close)


def _iterate_optional_inputs(prices: Prices, panel: Panel, spec: FeatureSpec) -> NamedValues:
    """Yield each indicator's and input's z-score over the symbol's own history."""
    columns = {symbol: compute_optional_inputs(bars, spec) for symbol, bars in prices.items()}
    for index in range(columns[panel.symbols[0]].shape[1]):
        yield f"optional_{index}", 2 * panel.align_values(prices, lambda bars: columns[bars.symbol][:, index])  # noqa: B023


def _iterate_optional_factors(prices: Prices, panel: Panel, spec: FeatureSpec) -> NamedValues:
    """Yield each input's own value, which retains a lasting difference such as a valuation ratio."""
    for name in map(str.lower, spec.inputs):
        yield f"input_{name}", panel.align_values(prices, partial(get_input_column, name=name))
