"""One symbol's forecast by step: the rows to display and the events within its horizon."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from candlecast.arrays import Floats, Ints
from candlecast.data.events import find_reaction_days
from candlecast.evaluation.forecast_table import iterate_table_chunks
from candlecast.evaluation.walkforward.run import Run
from candlecast.features.returns import compute_split_adjusted_prices
from candlecast.models.tracks import Track
from candlecast.report.common import formats
from candlecast.report.forecast import explanation

ColumnArrays = Mapping[str, np.ndarray[Any, Any]]
"""Columns of the forecast table, as arrays because pandas is too slow for hundreds of symbols."""

_PERIODS = ("week", "month", "quarter", "year")
_STRIDES = (2, 5, 10, 20, 25, 50, 100, 250, 500, 10_000)


class StepEvent(NamedTuple):
    """An event, at the first step whose price can reflect it."""

    step: int
    kind: str
    origin: str
    """`given` or `inferred`."""
    is_modeled: bool = True
    """Whether the model's range allows for it."""

    @property
    def label(self) -> str:
        return f"{self.kind} ({self.origin})" + ("" if self.is_modeled else ", not modeled")


@dataclass(frozen=True, eq=False)
class SymbolForecast:
    """The rows of the forecast table for one symbol and cutoff."""

    symbol: str
    cells: ColumnArrays
    events: Sequence[StepEvent]
    period: str | None = None
    """The period, such as `week`, if only the last step of each period is retained."""

    def __getitem__(self, column: str) -> np.ndarray[Any, Any]:
        return self.cells[column]

    def __len__(self) -> int:
        return len(self["step"])

    @property
    def has_quantiles(self) -> bool:
        return bool(np.isfinite(self["q0.5"]).all())

    @property
    def decimals(self) -> int:
        """The decimal count for every price of this forecast."""
        return formats.choose_decimals(self["last"][0], self["q0.75"][0] - self["q0.25"][0])

    @property
    def price_format(self) -> formats.NumberFormatter:
        return formats.create_formatter(f",.{self.decimals}f")

    def format_step_time(self, step: int) -> str:
        """Format the time of `step`."""
        return formats.format_time(self["time"][self["step"].searchsorted(step)])

    def downsample(self, max_steps: int) -> SymbolForecast:
        """Retain the first, last and event steps, and about `max_steps` period ends or evenly spaced steps."""
        if len(self) <= max_steps:
            return self
        period, ends = next(
            choice for choice in self._iterate_period_ends() if len(choice[1]) <= max_steps + 3 * bool(choice[0])
        )
        event_rows = self["step"].searchsorted([event.step for event in self.events[:max_steps]])
        rows = sorted({0, *ends, *event_rows, len(self) - 1})
        return SymbolForecast(
            self.symbol, {name: cells[rows] for name, cells in self.cells.items()}, self.events[:max_steps], period
        )

    def _iterate_period_ends(self) -> Iterator[tuple[str | None, Ints]]:
        if formats.is_date(self["time"][0]):
            days = self["time"].astype("M8[D]")
            months = days.astype("M8[M]").astype(int)
            ids_by_period = ((days.astype(int) + 3) // 7, months, months // 3, months // 12)  # 1970 began on a Thursday
            yield from (
                (name, np.flatnonzero(np.diff(period_ids)))
                for name, period_ids in zip(_PERIODS, ids_by_period, strict=True)
            )
        yield from ((None, np.arange(stride - 1, len(self), stride)) for stride in _STRIDES)


def select_forecasts(run: Run, symbols: Sequence[str]) -> dict[str, SymbolForecast]:
    """Return each symbol's live forecast or, if it has none, its latest backtest forecast."""
    live = extract_columns(run.primary_table) if run.live else {}
    rows = run.primary_table.groupby("symbol", sort=False).indices if run.live else {}
    forecasts = {}
    for symbol in symbols:
        if symbol in rows:
            cells: ColumnArrays = {name: column[rows[symbol]] for name, column in live.items()}
        else:
            cells = _select_latest_backtest_forecast(
                run, next(filter(None, (run.get_track(model, symbol) for model in run.model_priority)))
            )
        forecasts[symbol] = SymbolForecast(symbol, cells, sorted(_iterate_events(run, symbol, cells)))
    return forecasts


def select_forecast(run: Run, symbol: str) -> SymbolForecast:
    """Return the result of `select_forecasts` for one symbol."""
    return select_forecasts(run, [symbol])[symbol]


def extract_columns(table: pd.DataFrame) -> ColumnArrays:
    """Return the columns of `table` as arrays."""
    return {str(name): column.to_numpy() for name, column in table.items()}


def compute_change(cells: ColumnArrays, column: str) -> Floats:
    """Return the price `column` as a fractional change from the last close."""
    return np.asarray(cells[column] / cells["last"] - 1, float)


def _iterate_events(run: Run, symbol: str, cells: ColumnArrays) -> Iterator[StepEvent]:
    bars, is_modeled = run.prices[symbol], explanation.reads_schedule(run, cells["model"][0])
    for kind, days in find_reaction_days(bars).items():
        rows = np.isin(cells["time"].astype("M8[D]").astype(int), days)
        yield from (StepEvent(int(step), kind, "given", is_modeled) for step in cells["step"][rows])
    if step := explanation.find_inferred_earnings_step(run, symbol):
        yield StepEvent(step, "earnings", "inferred")


def _select_latest_backtest_forecast(run: Run, track: Track) -> ColumnArrays:
    """Return the latest forecast with the most outcomes, adjusted to the last close's basis."""
    outcome_counts = np.isfinite(track.compute_outcomes()).sum(axis=1)
    row = int(np.flatnonzero(outcome_counts == outcome_counts.max())[-1])
    quantiles = None if track.quantiles is None else track.quantiles[row : row + 1]
    single_cutoff_track = Track(
        track.model, track.bars, track.column, track.cutoffs[row : row + 1], quantiles, track.p_up[row : row + 1]
    )
    cells = extract_columns(next(iterate_table_chunks([single_cutoff_track], run.settings, tested=True, as_text=True)))
    splits = compute_split_adjusted_prices(track.bars) / track.bars.close
    basis = splits[track.cutoffs[row]] / splits[-1]
    return {
        name: column * basis if name.startswith(("q0", "last", "actual")) else column for name, column in cells.items()
    }


def compute_expected_move(run: Run, forecast: SymbolForecast) -> Floats:
    """Return one standard deviation of the return, as quoted for options. Shape: (step,)."""
    years = forecast["step"] / run.prices[forecast.symbol].calendar.bars_per_year
    return np.asarray(forecast["volatility"] * np.sqrt(years), float)
