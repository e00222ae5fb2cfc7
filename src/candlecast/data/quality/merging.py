"""Merging of multiple sources that provide the same symbol."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from candlecast.data.quotes import Quotes
from candlecast.data.timestamps import NO_TIME, Timestamps, infer_interval
from candlecast.text import sanitize_text


def merge_sources(quotes: Sequence[Quotes]) -> list[Quotes]:
    """Concatenate the parts of each symbol's history, such as annual files. Conflicting parts get distinct names."""
    groups: dict[str, list[Quotes]] = {}
    for part in quotes:
        groups.setdefault(sanitize_text(part.symbol).strip() or "prices", []).append(part)
    result: dict[str, Quotes] = {}
    for symbol, group in groups.items():
        if len(group) == 1 or _is_same_series(group):
            result[symbol] = replace(group[0] if len(group) == 1 else _concatenate_quotes(group), symbol=symbol)
            continue
        for part in group:
            name = base_name = sanitize_text(part.label or symbol)
            suffix = 1
            while name in result or (name != symbol and name in groups):
                suffix += 1
                name = f"{base_name} ({suffix})"
            note = f"Another source also gives {symbol}, with other bars, so the one in {part.origin} is named {name}."
            result[name] = replace(
                part if name == symbol else part.add_finding("renamed", sanitize_text(note)), symbol=name
            )
    return list(result.values())


def _is_same_series(group: Sequence[Quotes]) -> bool:
    """Return whether `group` is one series. Equal file names alone are insufficient, as they may be coincidental."""
    times = [part.stamps.sort_key[part.stamps.wall != NO_TIME] for part in group]
    closes = [part.values["close"][part.stamps.wall != NO_TIME] for part in group]
    if len({(part.stamps.utc is None, frozenset(part.values), part.currency) for part in group}) > 1:
        return False
    if len({infer_interval(np.unique(stamps)) for stamps in times if len(stamps) > 2}) > 1:
        return False
    if any(part.label is None for part in group) and len({part.origin for part in group}) > 1:
        return False
    # Trades within a source may share a timestamp, so compare only the last close of each source.
    last_closes = [pd.Series(close).groupby(time).last() for close, time in zip(closes, times, strict=True)]
    close_stats = pd.concat(last_closes).groupby(level=0).agg(["min", "max", "size"])
    overlap = close_stats[close_stats["size"] > 1]
    if not len(overlap):
        return group[0].label is not None
    return bool(np.count_nonzero(overlap["max"] > overlap["min"] * 1.001) <= 0.05 * len(overlap))


def _concatenate_quotes(group: Sequence[Quotes]) -> Quotes:
    first = group[0]
    utc = None if first.stamps.utc is None else np.concatenate([part.stamps.sort_key for part in group])
    joined = replace(
        first,
        stamps=Timestamps(np.concatenate([part.stamps.wall for part in group]), utc, first.stamps.zone),
        values={name: np.concatenate([part.values[name] for part in group]) for name in first.values},
        findings=tuple(dict.fromkeys(finding for part in group for finding in part.findings)),
    )
    joined = joined[np.argsort(joined.stamps.sort_key, kind="stable")]
    return joined.add_finding("joined", f"Joined the bars of {len(group):,} sources.", matters=False)
