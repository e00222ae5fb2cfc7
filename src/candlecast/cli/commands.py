"""The commands. The API is imported lazily, so that --help is fast."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any
lazy import json

import typer
lazy from rich.console import Console

from candlecast.cli.options import AsJson, Sources, add_flags
from candlecast.errors import DataError, ProviderError
from candlecast.specs.options import BacktestOptions, ForecastOptions, TuneOptions
from candlecast.specs.portfolio import RiskOptions
from candlecast.specs.source import SourceSpec, SpanSpec
lazy from candlecast import api, progress
lazy from candlecast.api.report import Report
lazy from candlecast.data.reading import list_source_files
lazy from candlecast.data.tables.inspection import READERS, identify_table
lazy from candlecast.data.writing import check_prices_file, write_csv
lazy from candlecast.recipes import list_recipe_names, load_recipe, read_recipe_text
lazy from candlecast.report.data_summary import print_summary, summarize_prices

_OPEN_REPORT = "Open {out}/report.html for the charts."


@add_flags(ForecastOptions)
def forecast(sources: Sources, as_json: AsJson = False, **keywords: Any) -> None:
    """Backtest, then fit on everything and forecast the next bars."""
    run_and_print(partial(api.forecast, sources, **keywords), as_json, keywords["out"])


@add_flags(BacktestOptions)
def backtest(sources: Sources, as_json: AsJson = False, **keywords: Any) -> None:
    """Compare models with the baselines on bars that they have not seen."""
    run_and_print(partial(api.backtest, sources, **keywords), as_json, keywords["out"])


@add_flags(RiskOptions)
def measure_risk(sources: Sources, as_json: AsJson = False, **keywords: Any) -> None:
    """Give a portfolio's value at risk and expected shortfall, and backtest them."""
    run_and_print(partial(api.risk, sources, **keywords), as_json, keywords["out"])


@add_flags(TuneOptions)
def tune(sources: Sources, as_json: AsJson = False, **keywords: Any) -> None:
    """Search for a network, then test it once on bars that the search never saw."""

    def print_recipe(result: api.Tuning) -> None:
        if not as_json:
            typer.echo(f"\n# The winner, as a recipe. --out DIR saves it as recipe.toml.\n{result.recipe}", nl=False)

    next_step = "To use the winner, run forecast with --recipe {out}/recipe.toml"
    run_and_print(partial(api.tune, sources, **keywords), as_json, keywords["out"], next_step, print_recipe)


def run_and_print(
    run: Callable[[], Report],
    as_json: bool,
    out: str | None,
    next_step: str = _OPEN_REPORT,
    on_unsaved: Callable[[Any], None] = lambda _: None,
) -> None:
    """Print the result of `run`, even if writing it failed. `on_unsaved` receives a result that is not in `out`."""
    save_error = None
    try:
        result = run()
    except api.NotSavedError as error:
        result, save_error = error.result, error
    _print_result(result, as_json)
    if out and not save_error:
        typer.echo(f"Saved to {Path(out)}. {next_step.format(out=Path(out))}", err=True)
    else:
        on_unsaved(result)
    if save_error:
        raise save_error


def _print_result(result: Report | api.Ledger, as_json: bool) -> None:
    if as_json:
        typer.echo(result.to_json())
    else:
        result.show(Console(highlight=False))


@add_flags(SourceSpec)
def score_ledger(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Written by forecast --ledger.", show_default=False)],
    sources: Sources,
    as_json: AsJson = False,
    **keywords: Any,
) -> None:
    """Score recorded forecasts against what happened since."""
    _print_result(api.ledger(file, sources, **keywords), as_json)


def _declare_table_flag(help_text: str) -> Any:
    return typer.Option(metavar="FILE", help=help_text, rich_help_panel="Tables")


@add_flags(SourceSpec)
def check(
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="SOURCE...", help="Prices, or one table.", show_default=False)
    ] = None,
    holdings: Annotated[str | None, _declare_table_flag("A table of holdings, or a broker's export.")] = None,
    levels: Annotated[str | None, _declare_table_flag("A table of sides and levels.")] = None,
    universe: Annotated[str | None, _declare_table_flag("A table of periods of membership.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="CLEAN.csv", help="Save the prices as read, oldest first.", rich_help_panel="Output"),
    ] = None,
    as_json: AsJson = False,
    **keywords: Any,
) -> None:
    """Say what was read and what is wrong with it."""
    spec, sources, prices = SourceSpec.from_keywords(keywords), sources or [], None
    events = None if spec.without_events else spec.events
    paths: dict[str, Any] = {"holdings": holdings, "levels": levels, "events": events, "universe": universe}
    if out:
        check_prices_file(out, list_source_files([*sources, *filter(None, paths.values())]))
    try:
        with progress.show_bars():
            prices = api.read(sources, **keywords) if sources or out or not any(paths.values()) else None
    except DataError:
        if out or len(sources) != 1 or not (name := identify_table(sources[0])) or paths[name]:
            raise
        paths[name] = sources[0]
    tables = {name: READERS[name](path, spec, prices) for name, path in paths.items() if path}
    if out and prices:
        write_csv(prices.iter_frames(), out)
    if as_json:
        typer.echo(json.dumps(summarize_prices(prices, tables), indent=2))
    else:
        print_summary(prices, tables, output_path=out)


@add_flags(SpanSpec)
def download(
    sources: Sources,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The CSV file to write.", show_default=False, rich_help_panel="Output")
    ],
    **keywords: Any,
) -> None:
    """Fetch prices from a provider and save them as CSV."""
    check_prices_file(out, list_source_files(sources))
    with progress.show_bars():
        prices = api.read(sources, events="none", **keywords)
    failures = [finding for finding in prices.findings if finding.code == "unreadable"]
    if failures and out.exists():
        raise ProviderError(t"{failures[0].cause} {out} is unchanged, so that it loses no symbol.")
    write_csv(prices.iter_frames(), out)
    print_summary(prices, {}, output_path=out, show_all_findings=False)


def print_recipes(
    name: Annotated[str | None, typer.Argument(help="Print this recipe, to copy and edit.")] = None,
) -> None:
    """List the tutorials that run as recipes, or print one."""
    if name:
        typer.echo(read_recipe_text(name), nl=False)
        return
    for recipe_name in list_recipe_names():
        typer.echo(f"{recipe_name:17} {load_recipe(recipe_name).description}")
    typer.echo("\nRun one: candlecast backtest FILE --recipe NAME\nPrint one: candlecast recipes NAME")
