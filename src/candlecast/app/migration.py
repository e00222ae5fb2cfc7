"""Import of a format 1 watchlist: a zip of `watchlist.json` and of each file, named by its index."""

import json
import zlib
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from pydantic import BaseModel

from candlecast.app.sources import parse_tickers
from candlecast.app.state import MAX_MEGABYTES, State, Store
from candlecast.data.formats.files import strip_extensions
from candlecast.errors import SettingsError


class _Index(BaseModel):
    files: list[str]
    tickers: list[str]
    reading: dict[str, str]
    """Options that applied to every source."""
    questions: dict[str, str]


def import_watchlist(path: Path, store: Store) -> State:
    """Return the state that the watchlist at `path` describes, with its files copied to `store`.

    Raises:
        SettingsError: If it is damaged or of another format.
    """
    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > 2 * MAX_MEGABYTES * 2**20:
                raise ValueError("it is too large")
            content = json.loads(archive.read("watchlist.json"))
            if content["format"] == 1:
                return _convert_index(_Index.model_validate(content), archive, store)
    except (OSError, EOFError, BadZipFile, zlib.error, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise SettingsError(f"The watchlist {path} cannot be read, so it was not imported.") from error
    raise SettingsError(f"The watchlist {path} is from a newer candlecast, so it was not imported.")


def _convert_index(index: _Index, archive: ZipFile, store: Store) -> State:
    sources = []
    for number, name in enumerate(index.files):
        with archive.open(str(number)) as content:
            sources.append(store.add_upload(name, content))
    sources += parse_tickers(" ".join(index.tickers))
    forms = {f"source:{source.name}": index.reading for source in sources}
    if (earnings := index.questions.pop("earnings", "")) and len(sources) == 1:  # It was valid for one symbol only.
        name = sources[0].name
        forms[f"symbol:{strip_extensions(name) if index.files else name.partition(':')[2]}"] = {"earnings": earnings}
    return State(forms=forms | {"watchlist": index.questions}).add_sources(sources)
