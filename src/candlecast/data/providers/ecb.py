"""The European Central Bank's history of euro reference rates, which needs no key."""

import time
from http.client import HTTPException
from io import BytesIO
from pathlib import Path
from urllib.request import urlopen
from zipfile import is_zipfile

from candlecast.atomic import replace_file
from candlecast.data.providers import base
from candlecast.data.providers.cache import get_cache_path
from candlecast.messages import Message, Option

URL = "https://www.ecb.europa.eu/stats/eurofxref/eurofxref-hist.zip"
_TIMEOUT_SECONDS, _CACHE_SECONDS = 30, 3600
_MAX_RESPONSE_BYTES = 2**25  # the archive has under 1 MB


def fetch_reference_rates() -> Path:
    """Return the path of the history archive in the cache. It is downloaded unless the cached copy is recent.

    Raises:
        ProviderError: The download fails, or the response is not an archive.
    """
    path = get_cache_path("ecb", "eurofxref-hist", "1d").with_suffix(".zip")
    if not path.exists() or time.time() - path.stat().st_mtime > _CACHE_SECONDS:
        content = base.retrying(_download_archive)
        with replace_file(path) as temporary_path:
            temporary_path.write_bytes(content)
    return path


def _download_archive() -> bytes:
    remedy = t"Try again later, or download eurofxref-hist.zip and give it as {Option('fx')}."
    try:
        with urlopen(URL, timeout=_TIMEOUT_SECONDS) as response:
            content: bytes = response.read(_MAX_RESPONSE_BYTES)
    except (OSError, HTTPException) as error:
        raise base.TransientError(Message(t"Cannot download the ECB's exchange rates ({error}). {remedy}")) from None
    if not is_zipfile(BytesIO(content)):
        raise base.TransientError(Message(t"The ECB's response is not a ZIP archive. {remedy}"))
    return content
