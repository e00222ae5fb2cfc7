"""What `forecast` and `backtest` return."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console
lazy from plotly.graph_objects import Figure
lazy from torch import Tensor, nn

from candlecast.api import output_files
from candlecast.api.report import Report
from candlecast.data.prices import Finding, Prices
from candlecast.data.writing import write_csv, write_parquet
from candlecast.errors import ModelError, SettingsError
from candlecast.evaluation.forecast_table import build_forecast_table, iterate_table_chunks, list_table_columns
from candlecast.evaluation.walkforward.run import Run
from candlecast.execution.cost import MemoryEstimate
from candlecast.models.costs import MemoryRequirement
from candlecast.models.storage.store import SavedModel, save_model
from candlecast.paths.sampler import sample_price_paths
from candlecast.report.forecast import terminal
from candlecast.report.forecast.summary import build_summary
from candlecast.report.forecast.verdict import Verdict, build_trading_summary, build_verdict
lazy from candlecast.api.export import Tensors, export_module, export_tensors
lazy from candlecast.report.forecast import charts
lazy from candlecast.report.forecast.page import render_fragment, render_page

_CELL_BYTES, _SIZE_WARNING_BYTES = {".csv": 15, ".parquet": 5.5}, 2e8
_log = logging.getLogger("candlecast")


@dataclass(frozen=True, eq=False, repr=False)
class Result(Report):
    """The forecasts of a run, their backtest and its verdict."""

    run: Run

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows of forecast.csv or, from a backtest, of predictions.csv."""
        return (
            build_forecast_table(self.run.live, self.run.settings, tested=False) if self.run.live else self.predictions
        )

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """Every tested forecast whose outcome is known."""
        row_count, column_count = _get_predictions_shape(self.run)
        size = 2 * 8 * row_count * column_count  # The parts and their concatenation.
        MemoryEstimate(
            [MemoryRequirement(size, "the table of predictions", "write it to a file with `parquet=True`")], []
        ).check()
        return build_forecast_table(self.run.tested, self.run.settings, tested=True)

    @property
    def verdict(self) -> Verdict:
        return build_verdict(self.run)

    @property
    def scores(self) -> pd.DataFrame:
        """By model, symbol and step."""
        return self.run.scores

    @property
    def trading(self) -> dict[str, Any] | None:
        """The simulated trades on the tested forecasts, as in summary.json, or None with no backtest."""
        return build_trading_summary(self.run)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(self.run.findings)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return build_summary(self.run)

    def paths(self, n: int = 1000, *, seed: int | None = None) -> pd.DataFrame:
        """Sample joint paths of all symbols' closes, which match the table's quantiles at every step.

        Args:
            n: The path count. Paths 0 and 1, 2 and 3 and so on are antithetic pairs.
            seed: Overrides the run's seed.

        Returns:
            Prices indexed by `path, step`, with one column a symbol. A step is a symbol's own next bar, and bars of
            the same date are dependent. Values past a symbol's horizon are NaN.

        Raises:
            SettingsError: If the result is a backtest.
        """
        run = self.run
        if not run.live:
            raise SettingsError("A backtest has no paths, since it does not forecast from the last bar. Use forecast.")
        tracks = [run.primary_forecasts[symbol] for symbol in run.symbols if symbol in run.primary_forecasts]
        return sample_price_paths(
            tracks, n, run.settings.seed if seed is None else run.settings.copy_with(seed=seed).seed
        )

    def plot(self, symbol: str | None = None, *, chart: str = "forecast", model: str | None = None) -> Figure:
        """Return a chart of report.html as a Plotly figure.

        Args:
            symbol: The symbol of a `forecast`, `paths`, `prices` or `changes` chart; by default the first.
            chart: One of those; `loss` or `accuracy`; `price`, `range` or `direction`, each also with `_by_step`;
                or `gain`, `coverage`, `calibration`, `touches`, `importance` or `trading`.
            model: The network of a `loss` or `accuracy` chart.

        Raises:
            SettingsError: If the result has no such chart, symbol or model.
        """
        return charts.build_chart(self.run, chart, symbol, model).to_figure()

    def to_torch(self, name: str | None = None, symbol: str | None = None) -> tuple[nn.Module, tuple[Tensor, ...]]:
        """Return a copy of a trained network in PyTorch's stock layers, and example inputs to call it with.

        Args:
            name: The model; by default the first network.
            symbol: Selects the example inputs and, with `separate`, the network; by default the first.

        Returns:
            The module, in evaluation mode, and the last rows of `to_tensors(name, symbol).inputs`.

        Raises:
            SettingsError: If no network called `name` forecast from the last bar of `symbol`.
        """
        return export_module(self.run, name, symbol)

    def to_tensors(self, name: str | None = None, symbol: str | None = None) -> Tensors:
        """Return the inputs and targets of the module of `to_torch`, at every cutoff of `symbol`."""
        return export_tensors(self.run, name, symbol)

    def to_html(self) -> str:
        return render_page(self.run, self.summary)

    def show(self, console: Console) -> None:
        terminal.print_run(self.run, console)

    def save(self, folder: str | PathLike[str], *, predictions: bool = False, parquet: bool = False) -> None:
        """Write the table, summary.json and report.html. An earlier run's files are replaced all together.

        Args:
            folder: The output directory.
            predictions: Whether to add the tested forecasts, which a backtest always writes.
            parquet: Whether to write the tested forecasts as Parquet.

        Raises:
            SettingsError: If a write fails, or would replace a source or another program's file.
        """
        names = output_files.select_file_names(self._file_names, predictions=predictions, parquet=parquet)
        with self._write_outputs(folder, names) as directory:
            for name in {"predictions.csv", "predictions.parquet"}.intersection(names):
                _write_predictions(self.run, directory / name)
            self._write_tables(directory)

    @property
    def _file_names(self) -> Sequence[str]:
        return output_files.FORECAST if self.run.live else output_files.BACKTEST

    def _write_tables(self, directory: Path) -> None:
        if (run := self.run).live:
            write_csv(
                iterate_table_chunks(run.live, run.settings, tested=False, as_text=True), directory / "forecast.csv"
            )

    def save_model(self, folder: str | PathLike[str]) -> None:
        """Store the fitted models, for `forecast(..., load=folder)`."""
        save_model(self.saved, Path(folder).expanduser())

    @property
    def saved(self) -> SavedModel:
        """The fitted models and their price history."""
        run = self.run
        if not any(track.model == run.primary_model for track in run.live):
            reason = f"{run.primary_model} had too little history" if run.live else "a backtest has no final fit"
            raise ModelError(f"There is no model to save: {reason}. Run forecast on a long enough history.")
        interval = next(iter(run.prices.values())).calendar.interval_name
        return SavedModel(
            run.settings, interval, run.fits, run.saved_verdict or build_verdict(run), Prices(run.prices.values())
        )

    def _repr_html_(self) -> str:
        return render_fragment(self.run)


def _get_predictions_shape(run: Run) -> tuple[int, int]:
    return sum(track.p_up.size for track in run.tested), len(
        list_table_columns(run.settings, tested=True, events=False)
    )


def _write_predictions(run: Run, path: Path) -> None:
    as_text = path.suffix == ".csv"
    row_count, column_count = _get_predictions_shape(run)
    if (size := row_count * column_count * _CELL_BYTES[path.suffix]) > _SIZE_WARNING_BYTES:
        advice = " --parquet takes a third of that." * as_text
        _log.warning("Writing %s: %.1f million rows, about %.1f GB.%s", path.name, row_count / 1e6, size / 1e9, advice)
    (write_csv if as_text else write_parquet)(
        iterate_table_chunks(run.tested, run.settings, tested=True, as_text=as_text), path
    )
