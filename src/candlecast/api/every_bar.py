"""Forecasts of a saved model from many bars in one pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from candlecast.api.resolution import Resolver
from candlecast.api.result import Result
from candlecast.data.prices import Prices
from candlecast.data.writing import write_csv
from candlecast.errors import DataError, SettingsError
from candlecast.evaluation.forecast_table import build_forecast_table, iterate_table_chunks
from candlecast.evaluation.walkforward.loading import plan_saved_model
from candlecast.messages import Option
from candlecast.models.protocol import MIN_BAR_COUNT
from candlecast.models.storage.store import SavedModel
from candlecast.models.tracks import Track


@dataclass(frozen=True, eq=False, repr=False)
class EveryBarResult(Result):
    """A result whose table has many cutoffs. Its summary, page and paths are those of the last bar."""

    tracks: Sequence[Track]

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows of forecast.csv, for every cutoff."""
        return build_forecast_table(self.tracks, self.run.settings, tested=False)

    def _write_tables(self, directory: Path) -> None:
        chunks = iterate_table_chunks(self.tracks, self.run.settings, tested=False, as_text=True)
        write_csv(chunks, directory / "forecast.csv")


def predict_every_bar(
    saved: SavedModel,
    prices: Prices,
    first_rows: Mapping[str, int],
    resolver: Resolver,
    history_limit: int,
    *,
    backtest: bool,
) -> EveryBarResult:
    """Forecast from each bar of the source that ends after the fit.

    Args:
        saved: The model.
        prices: The source's bars, after any earlier bars of the model's history.
        first_rows: By symbol, the index in `prices` of the source's first bar; 0 by default.
        resolver: The call's options.
        history_limit: The maximum bar count up to the first cutoff.
        backtest: Whether to score the bars since the fit.

    Raises:
        DataError: If no bar ends after the fit.
        SettingsError: If the horizon is a date.
    """
    if resolver.horizon_date:
        raise SettingsError(t"With {Option('every_bar')}, {Option('horizon')} cannot be a date.")
    counts = {}
    for symbol, bars in prices.items():
        first_unseen = int(bars.ends.searchsorted(saved.trained_until, side="right"))
        counts[symbol] = max(len(bars) - max(first_unseen, first_rows.get(symbol, 0), MIN_BAR_COUNT - 1), 0)
    if not any(counts.values()):
        raise DataError(t"{Option('every_bar')} forecasts from the bars after the fit, and the source has none.")
    later_counts = {symbol: max(count - 1, 0) for symbol, count in counts.items()}
    prices = Prices((bars[-history_limit - later_counts[name] :] for name, bars in prices.items()), prices.findings)
    cutoffs = {name: np.arange(len(bars) - 1 - later_counts[name], len(bars)) for name, bars in prices.items()}
    first_prices = Prices(bars.take_first(cutoffs[symbol][0] + 1) for symbol, bars in prices.items())
    prices, settings = resolver.resolve(prices, resolver.resolve_trades(first_prices, saved.settings, saved.history))
    settings = settings.copy_with(last_bars=None)
    run = resolver.run(
        plan_saved_model(saved, prices, settings, resolver.custom_models, backtest=backtest, live_cutoffs=cutoffs)
    )
    return EveryBarResult(
        replace(run, live=list(map(_select_last_cutoff, run.live))),
        [track for track in run.live if counts[track.symbol]],
        inputs=resolver.input_paths,
    )


def _select_last_cutoff(track: Track) -> Track:
    quantiles, p_flat = (None if part is None else part[-1:] for part in (track.quantiles, track.p_flat))
    return replace(track, cutoffs=track.cutoffs[-1:], quantiles=quantiles, p_up=track.p_up[-1:], p_flat=p_flat)
