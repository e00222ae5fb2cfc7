"""What the user has given the app, and its storage in a directory that only that user can read."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import mkdtemp
from typing import IO, Self

from platformdirs import user_data_path
from pydantic import BaseModel

from candlecast.atomic import replace_file
from candlecast.errors import DataError, SettingsError
from candlecast.text import quote_cell, sanitize_text

FORMAT = 2
MAX_MEGABYTES, MAX_SOURCES = 100, 500
TOO_LARGE_MESSAGE = (
    f"The app takes {MAX_MEGABYTES} MB of files in all. Give fewer or smaller files, or use the command."
)

_UNSAFE_CHARACTERS = re.compile(r'[<>:"|?*]' if os.name == "nt" else "\0")
_MAX_NAME_BYTES = 200


class Source(BaseModel, frozen=True):
    """A ticker, or an uploaded file."""

    name: str
    upload_id: str | None = None
    """The directory of the app's copy. A file is alone in it, since its name can be its symbol."""


class State(BaseModel, frozen=True):
    """The content of state.json."""

    format: int = FORMAT
    sources: tuple[Source, ...] = ()
    """The watchlist's prices."""
    attachments: dict[str, Source] = {}
    """Other uploads, by the option that reads them, such as `holdings`."""
    forms: dict[str, dict[str, str]] = {}
    """The text of each field as it was typed, by form: `watchlist`, `symbol:AAPL`, `source:AAA.csv` and so on."""

    def replace_form(self, key: str, texts: Mapping[str, str]) -> Self:
        """Return a copy in which the form `key` has only `texts`."""
        return self.model_copy(update={"forms": self.forms | {key: dict(texts)}})

    def add_sources(self, sources: Iterable[Source]) -> Self:
        """Return a copy with `sources`. Each replaces a source of the same name."""
        by_name = {source.name: source for source in (*self.sources, *sources)}
        return self.model_copy(update={"sources": tuple(by_name.values())})

    @property
    def uploads(self) -> list[Source]:
        return [source for source in (*self.sources, *self.attachments.values()) if source.upload_id]


def get_data_directory() -> Path:
    """Return the directory that `CANDLECAST_DATA` names, or else the user's data directory."""
    return Path(os.environ.get("CANDLECAST_DATA") or user_data_path("candlecast", appauthor=False)).expanduser()


class Store:
    """The `workspace` subdirectory of `data_directory`, which is created with mode 0700."""

    def __init__(self, data_directory: Path) -> None:
        self.directory = data_directory / "workspace"
        self._state_path, self._uploads_directory = self.directory / "state.json", self.directory / "uploads"
        try:
            for directory in (data_directory, self.directory, self._uploads_directory):
                directory.mkdir(0o700, parents=True, exist_ok=True)
            self.directory.chmod(0o700)
        except OSError as error:
            raise SettingsError(
                f"Cannot create {self.directory}: {error.strerror}. Set CANDLECAST_DATA to a writable directory."
            ) from error

    def load_state(self) -> State | None:
        """Return the saved state, or None if there is none.

        Raises:
            SettingsError: If it is damaged or of a newer format. It is left as it is.
        """
        if not self._state_path.exists():
            return None
        try:
            content = json.loads(self._state_path.read_bytes())
            if content["format"] <= FORMAT:
                return State.model_validate(content)
        except (OSError, LookupError, TypeError, ValueError) as error:
            raise SettingsError(f"{self._state_path} cannot be read. Move it away to start again.") from error
        raise SettingsError(f"{self._state_path} is from a newer candlecast. Upgrade candlecast, or move that file.")

    def save_state(self, state: State) -> None:
        """Replace the saved state atomically.

        Raises:
            SettingsError: If `state` exceeds a limit, or cannot be written.
        """
        if len(state.sources) > MAX_SOURCES:
            raise SettingsError(f"The app takes {MAX_SOURCES} files and tickers. Remove some, or use the command.")
        paths = filter(Path.exists, map(self.get_path, state.uploads))
        if sum(path.stat().st_size for path in paths) > MAX_MEGABYTES * 2**20:
            raise SettingsError(TOO_LARGE_MESSAGE)
        with replace_file(self._state_path) as path:
            path.write_text(state.model_dump_json(indent=1), encoding="utf-8")

    def get_path(self, upload: Source) -> Path:
        """Return the path of the app's copy of `upload`."""
        return self._uploads_directory / (upload.upload_id or "") / upload.name

    def add_upload(self, name: str, content: IO[bytes]) -> Source:
        """Copy `content` to a new directory, under the last component of `name`."""
        name = _UNSAFE_CHARACTERS.sub("_", sanitize_text(re.split(r"[/\\]", name)[-1])).strip()
        if not name.strip(".") or len(name.encode()) > _MAX_NAME_BYTES:
            raise DataError(f"The file name {quote_cell(name)} is empty or too long. Rename the file, as in AAPL.csv.")
        upload = Source(name=name, upload_id=Path(mkdtemp(dir=self._uploads_directory)).name)
        with self.get_path(upload).open("wb") as copy:
            shutil.copyfileobj(content, copy)
        return upload

    def delete_unused_uploads(self, *states: State) -> None:
        """Delete the uploads that none of `states` refers to."""
        used_ids = {upload.upload_id for state in states for upload in state.uploads}
        for directory in self._uploads_directory.iterdir():
            if directory.name not in used_ids:
                shutil.rmtree(directory, ignore_errors=True)
