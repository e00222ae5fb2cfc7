"""The `rank` command."""

from functools import partial
from typing import Any

from candlecast.cli.commands import run_and_print
from candlecast.cli.options import AsJson, Sources, add_flags
from candlecast.specs.ranking import RankOptions
lazy from candlecast import api


@add_flags(RankOptions)
def rank(sources: Sources, as_json: AsJson = False, **keywords: Any) -> None:
    """Say which symbols will do best, and backtest that ranking."""
    run_and_print(partial(api.rank, sources, **keywords), as_json, keywords["out"])
