"""The `RiskModel` protocol, its implementations, and the table in which they are looked up."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.models.tracks import Track
from candlecast.portfolio.risk import calibration, historical, measures, monte_carlo
from candlecast.portfolio.valuation import Portfolio


class ModelTracks(NamedTuple):
    """One price model's tracks, in the order of the risk factors."""

    tested: list[Track]
    """Empty unless every symbol has a backtest."""
    live: list[Track]


class RiskInputs(NamedTuple):
    """The portfolio and the price forecasts from which risk is estimated."""

    portfolio: Portfolio
    cutoffs: Ints
    """The portfolio's tested bars, then its last bar."""
    steps: Ints
    """Ascending; the last is the horizon."""
    seed: int
    factor_tracks: Mapping[str, ModelTracks]
    index_quantiles: Mapping[str, Floats]
    """By price model: forecasts of `portfolio.index` at every step, of shape (cutoff, step, quantile level)."""


class RiskEstimate(NamedTuple):
    """The output of a risk model."""

    risk: Floats
    """(cutoff, step, level, 2): VaR and ES."""
    draws: Floats | None = None
    """(step, factor, path): sampled log returns from the last bar, if the model samples paths."""


class RiskModel(Protocol):
    """A method of estimating VaR and ES. It fits nothing itself, so that all fits run on the caller's engine."""

    def get_index_models(self, portfolio: Portfolio) -> Sequence[str]:
        """Return the price models whose forecasts of `portfolio.index` are required."""
        return ()

    def estimate_risk(self, inputs: RiskInputs) -> RiskEstimate:
        """Estimate VaR and ES at `inputs.cutoffs` and `inputs.steps`."""


@dataclass(frozen=True)
class HistoricalSimulation(RiskModel):
    """One-bar risk from past losses, scaled by the square root of time as the Basel rules allow."""

    estimate_one_bar: Callable[[Floats, Ints], Floats]

    def estimate_risk(self, inputs: RiskInputs) -> RiskEstimate:
        risk = self.estimate_one_bar(inputs.portfolio.bar_losses, inputs.cutoffs)
        scaled = np.stack([risk * np.sqrt(step) for step in inputs.steps], axis=1)
        return RiskEstimate(np.minimum(scaled, inputs.portfolio.max_loss))


@dataclass(frozen=True)
class IndexForecast(RiskModel):
    """Risk from a price model's forecast of the portfolio's value."""

    price_model: str

    def get_index_models(self, portfolio: Portfolio) -> Sequence[str]:
        return (self.price_model,)

    def estimate_risk(self, inputs: RiskInputs) -> RiskEstimate:
        quantiles = inputs.index_quantiles[self.price_model][:, inputs.steps - 1]
        return RiskEstimate(inputs.portfolio.gross * measures.compute_quantile_risk(quantiles))


@dataclass(frozen=True)
class MonteCarlo(RiskModel):
    """Risk from joint samples of a price model's forecasts of the risk factors."""

    price_model: str

    def estimate_risk(self, inputs: RiskInputs) -> RiskEstimate:
        portfolio, steps, tracks = inputs.portfolio, inputs.steps, inputs.factor_tracks[self.price_model]
        spreads = self._compute_target_spreads(inputs)
        tested_spreads, live_spreads = (None, None) if spreads is None else (spreads[:-1, steps - 1], spreads[-1])
        tested = monte_carlo.estimate_backtest_risk(
            portfolio, tracks.tested, inputs.cutoffs[:-1], steps, inputs.seed, tested_spreads
        )
        draws = monte_carlo.sample_live_returns(portfolio, tracks.live, int(steps[-1]), inputs.seed, live_spreads)
        live = measures.estimate_sample_risk(portfolio.compute_path_losses(draws[steps - 1]))
        return RiskEstimate(np.concatenate([tested, live[None]]), draws)

    def _compute_target_spreads(self, inputs: RiskInputs) -> Floats | None:
        """Return the mean spread of the index models' forecasts, of shape (cutoff, step), if there are any."""
        quantiles = [inputs.index_quantiles[name] for name in self.get_index_models(inputs.portfolio)]
        return calibration.compute_spreads(np.mean(quantiles, axis=0)) if quantiles else None


@dataclass(frozen=True)
class CalibratedMonteCarlo(MonteCarlo):
    """Monte Carlo, rescaled to the mean of two forecasts of the portfolio's value if there are several factors."""

    reference_model: str

    def get_index_models(self, portfolio: Portfolio) -> Sequence[str]:
        return (self.reference_model, self.price_model) if len(portfolio.prices) > 1 else ()


RISK_MODELS: Mapping[str, RiskModel] = {
    "historical": HistoricalSimulation(historical.estimate_historical_risk),
    "filtered": HistoricalSimulation(historical.estimate_filtered_risk),
    "garch": IndexForecast("garch"),
    "auto": CalibratedMonteCarlo("auto", reference_model="garch"),
}
BASELINES = tuple(name for name, model in RISK_MODELS.items() if not isinstance(model, MonteCarlo))


def select_risk_models(price_models: Sequence[str]) -> dict[str, RiskModel]:
    """Return a Monte Carlo model for each of `price_models`, then each baseline whose name is not among them."""
    selected: dict[str, RiskModel] = {
        name: model if isinstance(model := RISK_MODELS.get(name), MonteCarlo) else MonteCarlo(name)
        for name in price_models
    }
    return selected | {name: RISK_MODELS[name] for name in BASELINES if name not in selected}
