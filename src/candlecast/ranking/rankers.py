"""The interface of a ranker, and the baselines: momentum, short-term reversal and ridge regression."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from candlecast.arrays import Floats
from candlecast.data.prices import Prices
from candlecast.features.smoothing import fill_non_finite
from candlecast.models.protocol import Fit, Task
from candlecast.ranking.cross_section import standardize_values
from candlecast.ranking.inputs import Inputs, get_inputs
from candlecast.ranking.moves import lag_values
from candlecast.ranking.panel import Panel, get_panel
from candlecast.specs.network import FeatureSpec

_MAX_TARGET = 3  # standard deviations
_RIDGE_PENALTY = 0.1  # per example; inputs have about unit variance


class Ranker(ABC):
    """A model that scores the members of a panel at each bar."""

    name: str

    @abstractmethod
    def fit(self, prices: Prices, task: Task, bar_count: int) -> Fit:
        """Fit to the outcomes that end within the first `bar_count` bars of the panel of `prices`."""

    @abstractmethod
    def compute_scores(self, fit: Fit, prices: Prices, bars: slice) -> Floats:
        """Return the scores at `bars` of the panel, with shape (symbol, bar). Higher is better."""


@dataclass(frozen=True)
class PastReturn(Ranker):
    """Scores `sign` times the return from `start_lag` to `end_lag` bars ago, or from the listing if that is later."""

    name: str
    start_lag: int
    end_lag: int
    sign: int

    def fit(self, prices: Prices, task: Task, bar_count: int) -> Fit:
        return Fit(task)

    def compute_scores(self, fit: Fit, prices: Prices, bars: slice) -> Floats:
        close = get_panel(prices).close
        start, end = (fill_non_finite(lag_values(close, lag)[:, bars], 1) for lag in (self.start_lag, self.end_lag))
        scores: Floats = self.sign * np.log(end / start)
        return scores


@dataclass(frozen=True)
class Ridge(Ranker):
    """A ridge regression of the target on the factors."""

    spec: FeatureSpec = field(default_factory=FeatureSpec)
    name: str = "ridge"

    def fit(self, prices: Prices, task: Task, bar_count: int) -> Fit:
        inputs = get_inputs(prices, self.spec)
        targets = build_targets(get_panel(prices), inputs, [task.horizon], bar_count)[:, 0]
        design = inputs.factors[: len(targets)]
        gram = design.T @ design + _RIDGE_PENALTY * len(targets) * np.eye(design.shape[1])
        return Fit(task, {"ridge": np.linalg.solve(gram, targets @ design).astype(np.float32)}, inputs.names)

    def compute_scores(self, fit: Fit, prices: Prices, bars: slice) -> Floats:
        inputs, examples = select_examples(fit, get_inputs(prices, self.spec), bars)
        return scatter_scores(inputs.factors[examples] @ fit.arrays["ridge"], inputs, examples, bars)


def build_targets(panel: Panel, inputs: Inputs, horizons: Sequence[int], bar_count: int) -> Floats:
    """Return the targets, (example, horizon), of the first examples, whose outcomes end within `bar_count` bars.

    A target is the outcome's z-score across symbols, less the part that the peers' outcomes explain. That part is noise
    that many symbols share, so it does not average out. A missing outcome gets the mean, 0. Ranks are not used: they
    reward low volatility, which raises the median return but not the mean.
    """
    example_count = inputs.bar_indices.searchsorted(bar_count - max(horizons) - 1)
    cells = inputs.symbol_indices[:example_count], inputs.bar_indices[:example_count]
    targets = np.empty((example_count, len(horizons)), np.float32)
    for index, horizon in enumerate(horizons):
        z_scores = standardize_values(panel.compute_outcomes(horizon, bar_count)).clip(-_MAX_TARGET, _MAX_TARGET)
        own, peers = z_scores[cells], inputs.peers.compute_means(z_scores)[cells]
        slope = fill_non_finite(own) @ peers / (peers @ peers + 1)
        targets[:, index] = fill_non_finite(own - slope * peers)
    return targets


def select_examples(fit: Fit, inputs: Inputs, bars: slice) -> tuple[Inputs, slice]:
    """Return the inputs that `fit` was trained on, and their examples at `bars`."""
    examples = slice(*inputs.bar_indices.searchsorted([bars.start, bars.stop]))
    return inputs.select_names(fit.metadata), examples


def scatter_scores(values: Floats, inputs: Inputs, examples: slice, bars: slice) -> Floats:
    """Arrange the `values` of `examples` as (symbol, bar), and standardise them across symbols."""
    scores = np.full((len(inputs.sequence), bars.stop - bars.start), np.nan)
    scores[inputs.symbol_indices[examples], inputs.bar_indices[examples] - bars.start] = values
    return standardize_values(scores)
