"""One call of the public API, together with the command that repeats it."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from candlecast import api
from candlecast.app.forms import remove_directory
from candlecast.app.sources import Reading, Selection
from candlecast.data.prices import Prices
from candlecast.data.writing import write_csv
from candlecast.errors import CandlecastError

_PRICES_FILE = "prices-as-read.csv"
_TABLE_FILES = {"forecast": "forecast.csv", "backtest": "predictions.csv", "risk": "risk.csv", "rank": "ranking.csv"}


@dataclass(frozen=True)
class Invocation:
    """Equal invocations give equal results."""

    command: str
    """The name of the subcommand, which is also that of the function."""
    selection: Selection
    options: Mapping[str, Any]
    files: Mapping[str, tuple[str, bytes]] = field(default_factory=dict)
    """The name and content of each further input, by option."""

    def run(self) -> Any:
        """Return the function's result. Fits stay in this process, where they can be followed and cancelled."""
        with TemporaryDirectory(prefix="candlecast-") as directory:
            paths = {option: Path(directory, name) for option, (name, _) in self.files.items()}
            for option, (_, content) in self.files.items():
                paths[option].write_bytes(content)
            try:
                return getattr(api, self.command)(self.selection.prices, jobs=1, **{**self.options, **paths})
            except CandlecastError as error:
                raise type(error)(remove_directory(error.message, Path(directory)), remedies=error.remedies) from error

    def format_command(self) -> str:
        """Return the equivalent command line, to be run beside the user's files and the downloaded inputs."""
        rewritten = self._list_rewritten_readings()
        names = [reading.name for reading in self.selection.readings if reading not in rewritten]
        arguments = [f"./{name}" if name[0] in "-~" else name for name in names] + [_PRICES_FILE] * bool(rewritten)
        reading_options = {} if rewritten else self.selection.shared_options or {}
        file_options = {option: name for option, (name, _) in self.files.items()}
        flags = _format_flags({**reading_options, **self.options, **file_options, "out": "results"})
        words = ["candlecast", self.command, *arguments, *flags]
        return " ".join(map(_quote_powershell, words)) if os.name == "nt" else shlex.join(words)

    def list_downloads(self) -> list[str]:
        """Return the names of the result's files, followed by those that only the command needs."""
        inputs = [name for name, _ in self.files.values()] + [_PRICES_FILE] * bool(self._list_rewritten_readings())
        return [_TABLE_FILES[self.command], "report.html", "summary.json", *inputs, "command.txt"]

    def read_download(self, name: str, result: Any) -> bytes:
        """Return the content of `name`, one of `list_downloads`, for the `Report` that `run` returned."""
        if name == "command.txt":
            return f"{self.format_command()}\n".encode()
        if name in (inputs := dict(self.files.values())):
            return inputs[name]
        with TemporaryDirectory(prefix="candlecast-") as directory:
            if name == _PRICES_FILE:
                rewritten = [bars for reading in self._list_rewritten_readings() for bars in reading.prices.values()]
                write_csv(Prices(rewritten).iter_frames(), Path(directory, name))
            else:
                result.save(directory)
            return Path(directory, name).read_bytes()

    def _list_rewritten_readings(self) -> list[Reading]:
        """Return the sources whose options the command cannot express, since it applies each to all sources."""
        shared = self.selection.shared_options
        if shared is not None and not shared.keys() & self.options.keys():
            return []
        return [reading for reading in self.selection.readings if reading.form.values]


def _format_flags(options: Mapping[str, Any]) -> Iterator[str]:
    """Join each value to its flag, so that a level such as -5% is not taken for one."""
    for option, values in options.items():
        flag = option.replace("_", "-")
        for value in values if isinstance(values, list) else [values]:
            yield f"--no-{flag}" if value is False else f"--{flag}={value}"


def _quote_powershell(word: str) -> str:
    return word if re.fullmatch(r"[\w:/=-]+", word) else "'" + re.sub("(['\u2018-\u201b])", r"\1\1", word) + "'"
