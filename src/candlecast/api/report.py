"""The base class of results that write an output directory."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from rich.console import Console

from candlecast.api import output_files
from candlecast.atomic import replace_files
from candlecast.errors import SettingsError
from candlecast.execution import checkpoints
from candlecast.report.common.console import capture_output


class NotSavedError(SettingsError):
    """The run finished, but its files could not be written. `result` holds what it would have returned."""

    result: Any


@dataclass(frozen=True, eq=False, repr=False)
class Report(ABC):
    """A result with a terminal display, summary.json and report.html."""

    inputs: Sequence[Path] = field(default=(), kw_only=True)
    """The files that the run read, which saving never replaces."""

    @property
    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""

    @abstractmethod
    def to_html(self) -> str:
        """Return the content of report.html."""

    @abstractmethod
    def show(self, console: Console) -> None:
        """Print the result as the command does."""

    def to_json(self) -> str:
        """Return the content of summary.json."""
        return json.dumps(self.summary, indent=1, allow_nan=False)

    def __repr__(self) -> str:
        return capture_output(self.show)

    @contextmanager
    def _write_outputs(self, directory: str | PathLike[str], file_names: Sequence[str]) -> Iterator[Path]:
        """Yield a temporary directory for the tables, add the summary and the page, and replace the old files."""
        path = Path(directory).expanduser()
        output_files.check_replaceable(path, file_names, self.inputs)
        with replace_files(path, output_files.find_stale_files(path, file_names, self.inputs)) as staging_directory:
            yield staging_directory
            (staging_directory / "summary.json").write_text(self.to_json(), encoding="utf-8")
            (staging_directory / "report.html").write_text(self.to_html(), encoding="utf-8")


@contextmanager
def handle_save_errors(result: Report, out: Path | None) -> Iterator[None]:
    """Wrap the writing of `result`. On success, delete the checkpoints in `out`.

    Raises:
        NotSavedError: If the block raises `SettingsError`. It carries `result`.
    """
    try:
        yield
    except SettingsError as error:
        failure = NotSavedError(error.message)
        failure.result = result
        raise failure from error
    if out:
        checkpoints.discard_checkpoints(out)
