"""The result of a run: its forecasts and the statistics derived from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from candlecast.barriers.backtest import LevelBacktest, backtest_levels
from candlecast.barriers.levels import Position, build_position
from candlecast.data.prices import Finding, Prices
from candlecast.evaluation.forecast_table import iterate_table_chunks, list_extra_quantile_levels
from candlecast.evaluation.scoring.comparison import Comparison, compare_models
from candlecast.evaluation.scoring.coverage import Coverage, compute_coverage
from candlecast.evaluation.scoring.leakage import INPUT_LEAK
from candlecast.evaluation.scoring.scores import build_score_table
from candlecast.execution.jobs import Job
from candlecast.models.protocol import DEFAULT_FALLBACK, Fit
from candlecast.models.storage.store import FitRecord
from candlecast.models.tracks import Track
from candlecast.specs.network import NetworkSpec
from candlecast.specs.run import RunSpec
from candlecast.trading.simulation import Simulation


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The forecasts and fits of a completed run. Derived statistics are computed on first access."""

    settings: RunSpec
    """`settings.models` lists every model that ran: the primary model first, and the baselines included."""
    prices: Prices
    tested: Sequence[Track]
    """The backtest forecasts; empty if there was no backtest."""
    live: Sequence[Track] = ()
    """The forecasts from each symbol's last bar; empty in a backtest-only run."""
    fits: Sequence[FitRecord] = ()
    """Each model's latest fits."""
    findings: Sequence[Finding] = ()
    backtest: bool = True
    """Whether a backtest was requested."""
    saved_verdict: Mapping[str, Any] | None = None
    """The verdict that was stored with a loaded model at training time."""
    fallback: str = DEFAULT_FALLBACK
    previous: Mapping[str, Track] | None = None
    """The previous forecast in the ledger, by symbol; None without a ledger."""
    jobs: Sequence[Job] = ()
    """The network jobs with their fits attached, for computing input importance."""
    network_specs: Mapping[str, NetworkSpec] = field(default_factory=dict)
    """The spec of each model that is a network."""

    @property
    def primary_model(self) -> str:
        """The name of the model that the verdict evaluates."""
        return self.settings.models[0]

    @property
    def model_priority(self) -> tuple[str, ...]:
        """Model names in display priority: a baseline substitutes where the primary model has no forecast."""
        return self.primary_model, self.fallback, "naive"

    @cached_property
    def symbols(self) -> list[str]:
        """The symbols that have forecasts, in source order. With a target, the other symbols are only inputs."""
        forecast_symbols = {track.symbol for track in (*self.tested, *self.live)}
        return [symbol for symbol in self.prices if symbol in forecast_symbols]

    def get_tracks(self, model: str) -> list[Track]:
        """Return the backtest tracks of `model`, one per symbol."""
        return [track for track in self.tested if track.model == model]

    def get_track(self, model: str, symbol: str) -> Track | None:
        """Return the backtest track of `model` for `symbol`, or None."""
        return self._tracks.get((model, symbol))

    @cached_property
    def _tracks(self) -> dict[tuple[str, str], Track]:
        return {(track.model, track.symbol): track for track in self.tested}

    @cached_property
    def networks(self) -> dict[str, Fit]:
        """One of the latest fits of each neural model, in the order of `settings.models`."""
        fits = {trained.model: trained.fit for trained in self.fits if "layers" in trained.fit.metadata}
        return {model: fits[model] for model in self.settings.models if model in fits}

    @cached_property
    def primary_forecasts(self) -> dict[str, Track]:
        """The live forecast to display for each symbol: that of the first model in `model_priority` with one."""
        return {
            track.symbol: track for model in self.model_priority[::-1] for track in self.live if track.model == model
        }

    @cached_property
    def primary_table(self) -> pd.DataFrame:
        """`primary_forecasts` as rows of forecast.csv."""
        parts = iterate_table_chunks(list(self.primary_forecasts.values()), self.settings, tested=False, as_text=True)
        return pd.concat(parts, ignore_index=True)

    @cached_property
    def last_step_rows(self) -> dict[str, dict[Any, Any]]:
        """The last row of `primary_table` for each symbol."""
        return {
            row["symbol"]: row for row in self.primary_table.drop_duplicates("symbol", keep="last").to_dict("records")
        }

    @cached_property
    def positions(self) -> dict[str, Position]:
        """The position risk by symbol; empty unless a touch or stop level is set."""
        tracks = [self.primary_forecasts[symbol] for symbol in self.symbols if symbol in self.primary_forecasts]
        requested = tracks if self.settings.needs_paths else []
        return {track.symbol: position for track in requested if (position := build_position(track, self.settings))}

    @cached_property
    def level_backtest(self) -> LevelBacktest | None:
        """The backtest of the primary model's touch and stop probabilities."""
        return (
            backtest_levels(self.get_tracks(self.primary_model), self.settings) if self.settings.needs_paths else None
        )

    @cached_property
    def scores(self) -> pd.DataFrame:
        return build_score_table(self.tested, list_extra_quantile_levels(self.settings))

    @cached_property
    def comparisons(self) -> list[Comparison]:
        leaking_models = {finding.model for finding in self.findings if finding.code == INPUT_LEAK and finding.model}
        return compare_models(self.tested, with_inputs=bool(self.inputs), leaking_models=leaking_models)

    @cached_property
    def coverages(self) -> dict[str, Coverage | None]:
        """The empirical coverage of the 90% intervals of each model that has backtest tracks."""
        return {model: compute_coverage(self.get_tracks(model)) for model in {track.model for track in self.tested}}

    @property
    def coverage(self) -> Coverage | None:
        """The empirical coverage of the primary model's 90% intervals."""
        return self.coverages.get(self.primary_model)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The user-supplied columns that the primary model reads."""
        network = self.settings.network.get(self.primary_model)
        return self.settings.inputs or (network.features.inputs if network else ())

    @property
    def leaks(self) -> bool:
        """Whether the primary model's gain or one of its inputs indicates a leak."""
        return any(comparison.leaks for comparison in self.comparisons if comparison.model == self.primary_model)

    @cached_property
    def trading(self) -> Simulation | None:
        """The trading simulation of the primary model's backtest forecasts, or None if it has none."""
        tracks = self.get_tracks(self.primary_model)
        return Simulation(tracks, self.settings) if tracks else None
