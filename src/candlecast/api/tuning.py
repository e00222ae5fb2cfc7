"""`tune`, and its result."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console

from candlecast import progress
from candlecast.api import output_files
from candlecast.api.report import handle_save_errors
from candlecast.api.resolution import Resolver
from candlecast.api.result import Result
from candlecast.data import Source
from candlecast.data.writing import write_csv
from candlecast.errors import SettingsError
from candlecast.evaluation.tuning.search import Study, compare_with_auto, run_search
from candlecast.evaluation.walkforward.plan import Plan
from candlecast.messages import Option
from candlecast.recipes import format_recipe
from candlecast.report import tuning as report
from candlecast.report.forecast.summary import convert_to_records
from candlecast.specs.base import copy_signature
from candlecast.specs.options import TuneOptions


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Result):
    """The backtest of the winner, named `tuned`, on the final period, with the search that chose it."""

    study: Study

    @cached_property
    def trials(self) -> pd.DataFrame:
        """The rows of trials.csv."""
        return self.study.to_frame()

    @property
    def recipe(self) -> str:
        """The text of recipe.toml."""
        return format_recipe(self.study.settings)

    @cached_property
    def summary(self) -> dict[str, Any]:
        comparison = compare_with_auto(self.run)
        tuning = {
            "winner": self.study.finalists[0].number,
            "against_auto": comparison
            and {"result": comparison.result, "gain": comparison.gain, "sentence": report.format_advice(comparison)},
            "recipe": self.recipe,
            "trials": convert_to_records(self.trials),
        }
        return super().summary | {"tuning": tuning}

    @property
    def _file_names(self) -> Sequence[str]:
        return output_files.TUNING

    def _write_tables(self, directory: Path) -> None:
        (directory / "recipe.toml").write_text(self.recipe, encoding="utf-8")
        write_csv([self.trials], directory / "trials.csv")

    def show(self, console: Console) -> None:
        report.print_study(self.study, self.run, console)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


@copy_signature(TuneOptions)
def tune(source: Source, **keywords: Any) -> Tuning:
    """Search for a network on the bars before a final period, then test it once on that period, beside `auto`.

    Args:
        source: Prices, in any form that `read` takes.
        **keywords: The options of `candlecast tune`. The test period is the final period. With `out`, an interrupted
            search resumes.

    Raises:
        CandlecastError: If an option or the prices are invalid.
    """
    if keywords.get("models") is not None:
        raise SettingsError(
            t"tune chooses the model itself. To narrow its choice, give {Option('kinds')}, such as lstm."
        )
    options = TuneOptions.from_keywords(keywords, source=source)
    resolver, out = Resolver(source, options), options.out
    output_files.validate_output_directory(out, output_files.TUNING, resolver.input_paths, parquet=options.parquet)
    with progress.show_bars(options.progress):
        prices, settings = resolver.resolve(resolver.read(source))
        study = run_search(resolver.engine, prices, settings, options)
        run = resolver.engine.run(Plan.from_settings(prices, study.settings).add_walk_forward_jobs(live=False))
        with handle_save_errors(result := Tuning(run, study, inputs=resolver.input_paths), out):
            if out:
                result.save(out, parquet=options.parquet)
    return result
