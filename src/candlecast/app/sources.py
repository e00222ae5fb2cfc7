"""The reading of the watchlist's sources, each with its own options and its own status."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from candlecast import api
from candlecast.app.fields import READING_FIELDS
from candlecast.app.forms import Form, remove_finding_directories
from candlecast.app.state import Source
from candlecast.data.prices import Prices
from candlecast.data.reading import list_source_files
from candlecast.errors import DataError
from candlecast.text import quote_cell

_TICKER = re.compile(r"(?:([a-z][a-z0-9]{1,30}):)?(\^?\w[\w=&-]*(?:\.[\w-]+)*(/\w+(?::\w+)?)?)", re.ASCII | re.I)
_MAX_TICKER_LENGTH = 60


def parse_tickers(text: str) -> list[Source]:
    """Parse tickers separated by spaces or commas. A bare ticker is Yahoo's, and a bare pair Binance's.

    Raises:
        DataError: If a word is not a ticker, or would be opened as a file.
    """
    return [Source(name=_parse_ticker(word)) for word in text.replace(",", " ").split()]


def _parse_ticker(text: str) -> str:
    if len(text) <= _MAX_TICKER_LENGTH and (match := _TICKER.fullmatch(text)):
        provider = (match[1] or ("binance" if match[3] else "yahoo")).lower()
        name = f"{provider}:{match[2].lower() if provider == 'sample' else match[2].upper()}"
        if not list_source_files(name):
            return name
    raise DataError(f"{quote_cell(text)} is not a ticker. Type one such as AAPL or BTC/USDT; for a file, drop it in.")


@dataclass(frozen=True, eq=False)
class Reading:
    """The outcome of reading one source."""

    name: str
    location: Path | str
    """The path of an upload, or a ticker."""
    form: Form
    """Its reading options. Their errors include the reason why it cannot be read."""
    prices: Prices
    """Empty if it cannot be read."""


def read_source(name: str, location: Path | str, texts: Mapping[str, str]) -> Reading:
    """Read `location` with the reading options in `texts`."""
    form, prices = Form(f"source:{name}", READING_FIELDS, texts), Prices([])
    directory = location.parent if isinstance(location, Path) else None
    if not form.errors:
        with form.catch_errors(directory):
            prices = api.read(location, **form.values)
    return Reading(name, location, form, _remove_directories(prices, [directory]))


def _remove_directories(prices: Prices, directories: Iterable[Path | None]) -> Prices:
    findings = list(prices.findings)
    for directory in filter(None, directories):
        findings = remove_finding_directories(findings, directory)
    return Prices(prices.values(), findings)


class Selection(NamedTuple):
    """Prices, and the readings that they are from."""

    readings: tuple[Reading, ...]
    prices: Prices

    @property
    def shared_options(self) -> dict[str, Any] | None:
        """The reading options, or None if they differ between the sources."""
        options = [reading.form.values for reading in self.readings]
        return options[0] if all(other == options[0] for other in options) else None


def select_readings(readings: Sequence[Reading]) -> Selection:
    """Join the prices of the readable `readings`. Parts of one symbol are merged as the command merges them."""
    readings = tuple(reading for reading in readings if reading.prices)
    counts = Counter(symbol for reading in readings for symbol in reading.prices)
    overlapping = tuple(reading for reading in readings if any(counts[symbol] > 1 for symbol in reading.prices))
    parts = [reading.prices for reading in readings if reading not in overlapping]
    if overlapping:
        options = Selection(overlapping, Prices([])).shared_options
        locations = [reading.prices if options is None else reading.location for reading in overlapping]
        directories = [location.parent for location in locations if isinstance(location, Path)]
        parts.append(_remove_directories(api.read(locations, **options or {}), directories))
    findings = [finding for part in parts for finding in part.findings]
    return Selection(readings, Prices((bars for part in parts for bars in part.values()), findings))


@dataclass(frozen=True, eq=False)
class Library:
    """The readings of all sources."""

    readings: Mapping[str, Reading]

    @cached_property
    def selection(self) -> Selection:
        return select_readings(list(self.readings.values()))

    @cached_property
    def groups(self) -> dict[str, Selection]:
        """The prices by bar size, since a run takes only one. The group with the most symbols is first."""
        readings, prices = self.selection
        intervals = {symbol: bars.calendar.interval_name for symbol, bars in prices.items()}
        return {
            interval: Selection(
                tuple(
                    reading
                    for reading in readings
                    if any(bars.calendar.interval_name == interval for bars in reading.prices.values())
                ),
                Prices(
                    (bars for symbol, bars in prices.items() if intervals[symbol] == interval),
                    (finding for finding in prices.findings if intervals.get(finding.symbol, interval) == interval),
                ),
            )
            for interval, _ in Counter(intervals.values()).most_common()
        }
