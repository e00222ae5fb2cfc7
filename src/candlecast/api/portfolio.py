"""`risk`, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from os import PathLike
from typing import Any

import pandas as pd
lazy from plotly.graph_objects import Figure
lazy from rich.console import Console

from candlecast import progress
from candlecast.api import output_files
from candlecast.api.report import Report, handle_save_errors
from candlecast.api.resolution import Resolver
from candlecast.data import Source
from candlecast.data.prices import Finding
from candlecast.data.tables.holdings import read_holdings
from candlecast.data.writing import write_csv
from candlecast.errors import SettingsError
from candlecast.messages import Option
from candlecast.portfolio.construction import build_portfolio
from candlecast.portfolio.outlook import build_outlook
from candlecast.portfolio.risk.assessment import Assessment
from candlecast.portfolio.risk.walkforward import assess_risk
from candlecast.portfolio.stress import Scenario, apply_shocks, replay_period
from candlecast.report.portfolio import terminal
from candlecast.report.portfolio.formatter import RiskFormatter
from candlecast.report.portfolio.summary import build_summary, format_bar_labels
from candlecast.specs.base import copy_signature
from candlecast.specs.portfolio import RiskOptions
from candlecast.specs.run import MAX_HORIZON
lazy from candlecast.report.portfolio.charts import build_portfolio_charts
lazy from candlecast.report.portfolio.page import render_page


@dataclass(frozen=True, eq=False, repr=False)
class Risk(Report):
    """A portfolio's outlook and risk, with their backtests."""

    assessment: Assessment
    scenarios: Sequence[Scenario] = ()

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows of risk.csv: every tested cutoff, and the last bar."""
        return self.assessment.build_table(self.assessment.portfolio.index.times)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return build_summary(self.assessment, self.scenarios)

    @cached_property
    def outlook(self) -> pd.DataFrame:
        """The rows of outlook.csv: at each step, the probability of a loss and quantiles of the value."""
        return build_outlook(self.assessment, as_text=False)

    @property
    def stress(self) -> pd.DataFrame:
        """Each holding's return and loss in each scenario of `shock` and `replay`."""
        rows = [{"scenario": row["name"]} | holding for row in self.summary["stress"] for holding in row["holdings"]]
        return pd.DataFrame(rows, columns=["scenario", "symbol", "return", "loss", "loss_money"])

    @property
    def holdings(self) -> pd.DataFrame:
        """Each holding's weight and its share of the risk."""
        return pd.DataFrame(self.summary["holdings"])

    @property
    def worst_periods(self) -> pd.DataFrame:
        return pd.DataFrame(self.summary["worst_periods"])

    @property
    def tests(self) -> pd.DataFrame:
        """The backtests, by model, step and level."""
        return pd.DataFrame(self.summary["tests"])

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(self.assessment.run.findings)

    def plot(self, chart: str = "paths") -> Figure:
        """Return a Plotly figure of report.html: `paths`, `contributions`, `breaches` or `breaches_at_horizon`."""
        if chart not in (charts := build_portfolio_charts(self._formatter)):
            raise SettingsError(f"This result has no chart {chart!r}. Choose from {', '.join(charts)}.")
        return charts[chart].to_figure()

    def to_html(self) -> str:
        return render_page(self._formatter)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write risk.csv, outlook.csv, summary.json and report.html. They replace an earlier run's together."""
        with self._write_outputs(folder, output_files.RISK) as directory:
            write_csv([self.assessment.build_table(format_bar_labels(self.assessment))], directory / "risk.csv")
            write_csv([build_outlook(self.assessment, as_text=True)], directory / "outlook.csv")

    def show(self, console: Console) -> None:
        terminal.print_risk(self._formatter, console)

    @property
    def _formatter(self) -> RiskFormatter:
        return RiskFormatter(self.assessment, self.summary)


@copy_signature(RiskOptions)
def risk(source: Source, **keywords: Any) -> Risk:
    """Forecast a portfolio's value, value at risk and expected shortfall, and backtest the standard methods too.

    Args:
        source: Prices of every holding, in any form that `read` takes.
        **keywords: The options of `candlecast risk`. `holdings` is a broker's export, or a table with `symbol` and one
            of `weight`, `value` and `quantity`, negative for a short. Holdings in several currencies require `fx`.

    Raises:
        CandlecastError: If an option, the holdings or the prices are invalid.
    """
    options = RiskOptions.from_keywords(keywords, source=source)
    if options.holdings is None:
        raise SettingsError(
            t"Give {Option('holdings')}: a table with the columns symbol, and one of weight, value and quantity."
        )
    if str(options.horizon).isdecimal() and int(str(options.horizon)) > MAX_HORIZON:
        raise SettingsError(
            t"{Option('horizon', options.horizon)} is over the limit of {MAX_HORIZON} bars. For years ahead "
            t"use monthly bars: five years are {Option('interval', '1mo')} with {Option('horizon', 60)}."
        )
    # A date as the horizon is counted on the portfolio's clock, not on each holding's.
    if horizon_date := options.horizon if isinstance(options.horizon, date) else None:
        options = RiskOptions.from_keywords(keywords, source=source, horizon=None)
    resolver = Resolver(source, options)
    table = read_holdings(options.holdings, resolver.source_spec)
    output_files.validate_output_directory(options.out, output_files.RISK, resolver.input_paths)
    with progress.show_bars(options.progress):
        prices, settings = resolver.resolve(resolver.read(source))
        portfolio = build_portfolio(table, prices, settings, options)
        if horizon_date:
            settings = settings.copy_with(horizon=portfolio.count_steps_until(horizon_date))
        scenarios = [apply_shocks(portfolio, prices, options.shock)] if options.shock else []
        scenarios += [replay_period(portfolio, period) for period in options.replay]
        assessment = assess_risk(portfolio, settings, resolver.custom_models, resolver.engine)
    result = Risk(assessment, scenarios, inputs=resolver.input_paths)
    with handle_save_errors(result, options.out):
        if options.out:
            result.save(options.out)
    return result
