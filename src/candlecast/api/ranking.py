"""`rank`, and what it returns."""

from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
lazy from plotly.graph_objects import Figure
lazy from rich.console import Console

from candlecast import progress
from candlecast.api import output_files
from candlecast.api.report import Report, handle_save_errors
from candlecast.api.resolution import Resolver
from candlecast.data import Source
from candlecast.data.history import prepend_history
from candlecast.data.prices import Finding, Prices
from candlecast.data.reading import read_prices
from candlecast.data.tables.universe import read_universe
from candlecast.data.writing import write_csv, write_parquet
from candlecast.errors import ModelError, SettingsError
from candlecast.messages import Option
from candlecast.models.storage import store
from candlecast.ranking.assessment import Assessment
from candlecast.ranking.tables import build_live_table, iterate_predictions
from candlecast.ranking.universe import apply_universe
from candlecast.ranking.walkforward import compute_scores
from candlecast.report.ranking.formatter import RankingFormatter
from candlecast.report.ranking.summary import build_summary, format_bar_labels
from candlecast.report.ranking.terminal import print_ranking
from candlecast.specs.base import copy_signature
from candlecast.specs.ranking import RankOptions
from candlecast.specs.source import PanelSourceSpec
lazy from candlecast.report.ranking.charts import build_ranking_charts
lazy from candlecast.report.ranking.page import render_page

_DEFAULT_SETTINGS = {"horizon": 5, "models": "gru"}


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Report):
    """The symbols in order of their expected return, and the backtest of that order."""

    assessment: Assessment
    history: Prices
    """The prices as read, which a saved model retains."""

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows of ranking.csv: each model's list at the last bar, with the judged model first."""
        return build_live_table(self.assessment.scores, self.assessment.scores.panel.clock.times)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """Each model's score and rank at every tested cutoff, with the `actual` return."""
        parts = iterate_predictions(self.assessment, self.assessment.scores.panel.clock.times)
        return pd.concat(parts, ignore_index=True)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return build_summary(self.assessment)

    @property
    def verdict(self) -> dict[str, Any]:
        """Under `ranking`: the `result`, which is `better`, `worse` or `unclear`, and its evidence."""
        return dict(self.summary["verdict"])

    @property
    def scores(self) -> pd.DataFrame:
        """The backtest's metrics, by model."""
        return pd.DataFrame(self.summary["scores"])

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(self.assessment.scores.run.findings)

    @property
    def formatter(self) -> RankingFormatter:
        return RankingFormatter(self.assessment, self.summary)

    def plot(self, chart: str = "quintiles") -> Figure:
        """Return a Plotly figure of report.html: `quintiles`, `ic`, `decay` or `portfolio`."""
        if chart not in (charts := build_ranking_charts(self.formatter)):
            choices = f"Choose from {', '.join(charts)}." if charts else "Charts need a backtest."
            raise SettingsError(f"This result has no chart {chart!r}. {choices}")
        return charts[chart].to_figure()

    def to_html(self) -> str:
        return render_page(self.formatter)

    def show(self, console: Console) -> None:
        print_ranking(self.formatter, console)

    def save(self, directory: str | PathLike[str], *, predictions: bool = False, parquet: bool = False) -> None:
        """Write ranking.csv, summary.json and report.html, and with either flag `predictions` as CSV or Parquet."""
        names = output_files.select_file_names(output_files.RANKING, predictions=predictions, parquet=parquet)
        labels = format_bar_labels(self.assessment)
        with self._write_outputs(directory, names) as staging_directory:
            write_csv([build_live_table(self.assessment.scores, labels)], staging_directory / "ranking.csv")
            if parquet:
                write_parquet([self.predictions], staging_directory / "predictions.parquet")
            elif predictions:
                write_csv(iterate_predictions(self.assessment, labels), staging_directory / "predictions.csv")

    def save_model(self, directory: str | PathLike[str]) -> None:
        """Store the latest fits, the verdict and the price history, for `rank(load=directory)`."""
        scores = self.assessment.scores
        interval = scores.panel.clock.calendar.interval_name
        saved = store.SavedModel(scores.run.settings, interval, scores.run.fits, self.verdict, self.history)
        store.save_model(saved, Path(directory).expanduser())


@copy_signature(RankOptions)
def rank(source: Source, **keywords: Any) -> Ranking:
    """Rank symbols by their return from the next close to `horizon` closes later, and backtest the ranking.

    Args:
        source: Prices of at least 10 symbols, in any form that `read` takes.
        **keywords: The options of `candlecast rank`. `universe` is a file or DataFrame with `symbol, start, end`.

    Raises:
        CandlecastError: If an option, the universe or the prices are invalid.
        NotSavedError: If the run finished but `out` or `save` could not be written.
    """
    options = RankOptions.from_keywords(keywords, source=source)
    resolver, saved = Resolver(source, options, PanelSourceSpec), _load_ranking_model(options)
    file_flags = {"predictions": options.predictions, "parquet": options.parquet}
    output_files.validate_output_directory(options.out, output_files.RANKING, resolver.input_paths, **file_flags)
    output_files.validate_model_directory(options.save, resolver.input_paths)
    with progress.show_bars(options.progress):
        prices = _read_with_history(source, resolver, saved.history if saved else None)
        history, settings = resolver.resolve(prices, saved.settings if saved else None)
        settings = settings.parse(_DEFAULT_SETTINGS | settings.get_explicit_values())
        universe = None if options.universe is None else read_universe(options.universe, resolver.source_spec, history)
        prices = apply_universe(history, universe)
        scores = compute_scores(prices, settings, resolver.custom_models, resolver.engine, saved, options.backtest)
        result = Ranking(Assessment.from_scores(scores, options), history, inputs=resolver.input_paths)
        with handle_save_errors(result, options.out):
            if options.save:
                result.save_model(options.save)
            if options.out:
                result.save(options.out, **file_flags)
    return result


def _read_with_history(source: Source, resolver: Resolver, history: Prices | None) -> Prices:
    """Read `source` after `history`. Symbols that have ended are retained, since they shaped the others' inputs."""
    if not history or resolver.source_spec.start:
        return resolver.read(source)
    prices = read_prices(source, resolver.source_spec, partial(prepend_history, history))
    last_end = max(bars.ends[-1] for bars in prices.values())
    ended = {symbol: bars for symbol, bars in history.items() if bars.ends[-1] < last_end}
    return Prices({**ended, **prices}.values(), prices.findings)


def _load_ranking_model(options: RankOptions) -> store.SavedModel | None:
    if not options.load:
        return None
    if options.recipe:
        raise SettingsError(t"{Option('recipe')} cannot be used with {Option('load')}, which has its own settings.")
    if "ranking" not in (saved := store.load_model(options.load)).verdict:
        raise ModelError(t"{Option('load', options.load)} holds a forecast model. Run rank with {Option('save')}.")
    return saved
