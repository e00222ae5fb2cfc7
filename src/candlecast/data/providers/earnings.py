"""Earnings dates from a provider, cached for one day. A fetch failure becomes a finding, not an error."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from candlecast.atomic import replace_file
from candlecast.data.events import EARNINGS
from candlecast.data.prices import Events
from candlecast.data.providers import base
from candlecast.data.quotes import Quotes
from candlecast.errors import ProviderError, SettingsError
from candlecast.messages import Message, Option


def attach_earnings(quotes: Quotes, provider: base.Provider, path: Path) -> Quotes:
    """Return `quotes` with the earnings dates of `provider`. `path` is the cache file."""
    if not provider.may_report(quotes.symbol):
        return quotes
    today, (events, fetched_on) = str(base.get_current_time().date()), _load_events(path)
    if events is None or fetched_on != today:
        try:
            fetched_events = provider.earnings(quotes.symbol)
            # Past dates are never removed.
            if events is not None and len(events.days) and not len(fetched_events.days):
                raise provider.unavailable()
        except ProviderError as error:
            remedy = (
                t"Those of {fetched_on} are used."
                if events
                else t"Give them with {Option('earnings')} or {Option('events')}."
            )
            message = Message(t"The earnings dates could not be fetched. {error.message} {remedy}")
            quotes = quotes.add_finding("no_earnings", message)
        else:
            _store_events(path, events := fetched_events, today)
    if events is None:
        return quotes
    if not len(events.days):
        return quotes.add_finding("no_earnings", f"{provider.name} gives no earnings dates for it.", matters=False)
    return replace(quotes, events={EARNINGS: events})


def _load_events(path: Path) -> tuple[Events | None, str]:
    try:
        table = pd.read_parquet(path)
        return Events(table["day"].to_numpy(np.int64), table["when"].to_numpy(np.int64)), table.attrs["fetched"]
    except OSError, ValueError, KeyError, pa.ArrowException:  # Missing or corrupt: treat as a cache miss.
        return None, ""


def _store_events(path: Path, events: Events, today: str) -> None:
    table = pd.DataFrame({"day": events.days, "when": events.when})
    table.attrs = {"fetched": today}
    with suppress(SettingsError), replace_file(path) as temporary_path:  # The price cache already logs a warning.
        table.to_parquet(temporary_path)
