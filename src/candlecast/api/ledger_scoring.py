"""`ledger`: scores the forecasts that `forecast(..., ledger=FILE)` recorded."""

import json
import logging
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console

from candlecast import progress
from candlecast.data import Source, read
from candlecast.errors import DataError
from candlecast.evaluation.forecast_table import build_forecast_table
from candlecast.evaluation.ledger import database
from candlecast.evaluation.ledger.forward_test import ForwardTest, build_entries, build_forward_tests, is_late
from candlecast.evaluation.walkforward.run import Run
from candlecast.messages import Option
from candlecast.report import ledger as report
from candlecast.report.common.console import capture_output
from candlecast.report.common.phrases import format_name_list
from candlecast.report.forecast.summary import build_forward_test_summary
from candlecast.report.forecast.verdict import Verdict, build_verdict
from candlecast.specs.base import copy_signature
from candlecast.specs.options import LedgerOptions
from candlecast.specs.source import SourceSpec
from candlecast.text import format_count, sanitize_text

_log = logging.getLogger("candlecast")


@dataclass(frozen=True, eq=False, repr=False)
class Ledger:
    """The scores of recorded forecasts."""

    trials: list[ForwardTest]
    """One for each list of models and task. Late entries have trials of their own, which come last."""

    @property
    def verdict(self) -> Verdict | None:
        """Of the first trial that was recorded in time, if there is one."""
        return next((build_verdict(trial.run) for trial in self.trials if not trial.late), None)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """By trial, model, symbol and step."""
        return self._concatenate_trials([trial.run.scores for trial in self.trials])

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """Every recorded forecast whose outcome is known, on the basis of the prices."""
        return self._concatenate_trials(
            [build_forecast_table(trial.run.tested, trial.run.settings, tested=True) for trial in self.trials]
        )

    @cached_property
    def summary(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "trials": [build_forward_test_summary(trial) for trial in self.trials]}

    def to_json(self) -> str:
        return json.dumps(self.summary, indent=1, allow_nan=False)

    def _concatenate_trials(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        labelled = [table.assign(trial=number, late=self.trials[number].late) for number, table in enumerate(tables)]
        return pd.concat([table for table in labelled if len(table)] or labelled[:1], ignore_index=True)

    def show(self, console: Console) -> None:
        report.print_ledger(self.trials, console)

    def __repr__(self) -> str:
        return capture_output(self.show)


@copy_signature(LedgerOptions)
def ledger(file: str | PathLike[str], source: Source, **keywords: Any) -> Ledger:
    """Score the matured forecasts of a ledger.

    Args:
        file: A ledger that `forecast` wrote.
        source: The prices since, in any form that `read` takes.
        **keywords: The options of `read`, and `progress`.

    Raises:
        DataError: If the ledger is empty or has none of the symbols of `source`.
    """
    options, path = LedgerOptions.from_keywords(keywords, file=file, source=source), Path(file).expanduser()
    entries = database.read_entries(path)
    if not entries:
        raise DataError(t"The ledger {path} is empty. Add to it by a forecast with {Option('ledger')}.")
    with progress.show_bars(options.progress):
        prices = read(source, **options.get_explicit_values(SourceSpec))
    recorded = dict.fromkeys(f"{entry.symbol} ({entry.interval})" for entry in entries)
    provided = [f"{symbol} ({bars.calendar.interval_name})" for symbol, bars in prices.items()]
    if recorded.keys().isdisjoint(provided):
        raise DataError(
            f"The ledger {path} holds forecasts of {format_name_list(list(recorded))}, but these are prices of "
            f"{format_name_list(provided)}. Give the same symbols and bar size; a file's name can be its symbol."
        )
    return Ledger(build_forward_tests(entries, prices))


def record_forecasts(path: Path, run: Run) -> None:
    """Append the live forecasts of `run` to the ledger at `path`, and log how many were added."""
    entries = build_entries(run, pd.Timestamp.now("UTC"))
    added = database.append_entries(path, entries)
    messages = [f"Recorded {format_count(len(added), 'forecast')} in {sanitize_text(str(path))}."]
    if duplicate_count := len(entries) - len(added):
        messages.append(f"Already there, and kept as first made: {duplicate_count:,}.")
    if late := [run.prices[entry.symbol] for entry in added if is_late(entry)]:
        messages.append(f"Late, as the next bar may have closed already, and so kept apart: {len(late):,}.")
        if any(bars.calendar.is_intraday and not bars.end_known for bars in late):
            messages.append("Give --timezone, so that the time of a bar is known.")
    _log.info(" ".join(messages))
