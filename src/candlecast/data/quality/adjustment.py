"""Causal adjustment factors for splits and dividends, and the findings that report them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pandas as pd

from candlecast.arrays import Floats, Ints
from candlecast.data.prices import Finding, find_idle_bars
from candlecast.data.quality.jumps import Jump, TradedSeries, find_jumps, find_large_moves
from candlecast.data.quality.validity import find_series_starts
from candlecast.data.quotes import BREAKS, DIVIDENDS, FACTOR, SPLIT, Quotes
from candlecast.data.timestamps import DAY, compute_weekday
from candlecast.messages import Message, Option
from candlecast.specs.source import SourceSpec
from candlecast.text import format_timestamp

_RECENT_BARS = 250  # Older jumps have a negligible effect on the forecast.
_MAX_LISTED_JUMPS = 3
_MIN_SPIKE_RATIO, _MIN_SPIKE_SIGMAS = 1.05, 10
_MAX_LOG_DIVIDEND = 0.09  # Slightly below a 10% stock dividend.
_CRYPTO_SYMBOL = re.compile(r"(USDT|USDC|BUSD|[-/](USD|EUR|BTC))$", re.IGNORECASE)
_MESSAGES = {
    "stated_split": "Returns leave out a stated split ({}).",
    "split": "The prices look unadjusted for a split ({}). Returns leave that jump out. If it was a real move, "
    "give {}.",
    "level_break": "The price level breaks ({}), as when a unit changes. Returns leave that jump out.",
    "bad_adjustment": "The adjusted close jumps where the close does not ({}). Nothing is scored or traded across it.",
    "doubtful_jump": "The file cannot tell whether a jump ({}) is a split or a real move, so nothing is scored or "
    "traded across it. Settle it with {} or {}.",
    "bad_tick": "The close jumps and comes straight back ({}), probably a bad tick.",
    "large_move": "A very large move ({}) is taken as real. If it was a split, give {}.",
}
_SUGGESTED_OVERRIDES = {"split": ["real"], "doubtful_jump": ["split", "real"], "large_move": ["split"]}


def adjust_prices(quotes: Quotes, spec: SourceSpec) -> Quotes:
    """Add the FACTOR and BREAKS columns to `quotes`, and DIVIDENDS if there is an adjusted close."""
    factor = _compute_source_factor(quotes.values)
    rows = np.flatnonzero(~find_idle_bars(quotes.values))
    series = _build_traded_series(quotes, factor, rows)
    jumps = find_jumps(series, _resolve_overrides(series, spec), spec.jump_overrides.get(None))
    values, steps, breaks = dict(quotes.values), np.ones(len(quotes)), np.zeros(len(quotes))
    max_log_distance = np.full(len(quotes), np.inf)
    for jump in jumps:
        row = rows[jump.bar_index]
        steps[row], breaks[row] = 1 / jump.removed_ratio, jump.is_return_unknown
        if jump.kind != "large_move":  # The bar's other prices can still be at the old level.
            max_log_distance[row] = max(abs(np.log(jump.ratio)) / 2, 0.3)
    breaks[find_series_starts(quotes.stamps.wall)] = True
    for name in values.keys() & {"open", "high", "low"} if jumps else ():
        values[name] = np.where(np.abs(np.log(values[name] / values["close"])) > max_log_distance, np.nan, values[name])
    values |= {FACTOR: factor * np.cumprod(steps) if jumps else factor, BREAKS: breaks}
    if "adj_close" in values:
        values[DIVIDENDS] = _compute_dividend_factor(quotes.values, factor)
    findings = (*_check_last_close(quotes.symbol, series, jumps), *_report_jumps(quotes.symbol, series, jumps))
    return replace(quotes, values=values, findings=(*quotes.findings, *findings))


def _compute_source_factor(values: Mapping[str, Floats]) -> Floats:
    if "adj_close" not in values:
        return np.ones(len(values["close"]))
    ratio = pd.Series(values["adj_close"] / values["close"]).ffill().to_numpy()
    valid_mask = ~np.isnan(ratio)
    return np.where(valid_mask, ratio / ratio[valid_mask.argmax()], 1.0)


def _compute_dividend_factor(values: Mapping[str, Floats], factor: Floats) -> Floats:
    """Return `factor` excluding splits and large spin-offs.

    Small steps of either sign are included, so that rounding errors cancel and `factor / dividends` is constant between
    splits.
    """
    steps = np.diff(np.log(factor), prepend=0)
    log_splits = np.log(np.nan_to_num(values.get(SPLIT, np.ones(len(factor))), nan=1))
    splits = np.where(np.abs(steps - log_splits) < np.abs(steps), log_splits, 0)  # The close may be split-adjusted.
    cents = values["adj_close"] * 100
    rounding = np.where(np.abs(cents - np.round(cents)) < 1e-6, 0.5 / np.maximum(cents - 0.5, 1), 0)
    is_dividend = np.abs(steps - splits) < np.maximum(_MAX_LOG_DIVIDEND, rounding + np.r_[0, rounding[:-1]])
    dividends: Floats = factor / np.exp(np.cumsum(np.where(is_dividend, splits, steps)))
    return dividends


def _build_traded_series(quotes: Quotes, factor: Floats, rows: Ints) -> TradedSeries:
    traded = quotes if len(rows) == len(quotes) else quotes[rows]
    values = dict(traded.values)
    if SPLIT in values:  # A split on an idle bar takes effect at the next traded bar.
        splits = np.nan_to_num(quotes.values[SPLIT], nan=1)
        accumulated_splits = np.multiply.reduceat(splits[: rows[-1] + 1], np.r_[0, rows[:-1] + 1])
        values[SPLIT] = np.where(accumulated_splits == 1, values[SPLIT], accumulated_splits)
    weekday_counts = np.bincount(compute_weekday(traded.stamps.wall[:: len(rows) // 100_000 + 1] // DAY), minlength=7)
    is_crypto = (len(rows) > 20 and weekday_counts.min() > weekday_counts.max() / 2) or _CRYPTO_SYMBOL.search(
        quotes.symbol
    )
    level = values["close"] * factor[rows] if "adj_close" in values else values["close"]
    return TradedSeries(traded.stamps.wall, values, level, bool(is_crypto))


def _resolve_overrides(series: TradedSeries, spec: SourceSpec) -> dict[int, float | str]:
    """Map dated `jumps` overrides to the index of that day's largest move, if the symbol jumps on that day."""
    overrides: dict[int, float | str] = {}
    for day, override in spec.jump_overrides.items():
        if day and len(indices := np.flatnonzero(series.times[1:] // DAY == pd.Timestamp(day).value // DAY) + 1):
            log_returns = np.log(series.level[indices] / series.level[indices - 1])
            bar_index, log_return = (
                int(indices[np.abs(log_returns).argmax()]),
                log_returns[np.abs(log_returns).argmax()],
            )
            is_applicable = (
                abs(log_return) > 3 * series.estimate_sigma(bar_index)
                if isinstance(override, str)
                else log_return / np.log(override) < -0.5
            )
            overrides |= {bar_index: override} if is_applicable else {}
    return overrides


def _check_last_close(symbol: str, series: TradedSeries, jumps: Sequence[Jump]) -> Iterator[Finding]:
    """Report an outlier in the last close, which anchors every forecast and has no later bar to validate it."""
    bar_index = len(series.level) - 1
    jump = jumps[-1] if jumps and jumps[-1].bar_index == bar_index else None
    if bar_index < 1 or (jump and jump.kind in ("stated_split", "reversal")):
        return
    abs_return = abs(np.log(series.level[bar_index] / series.level[bar_index - 1]))
    confirmed = series.measure_candle(bar_index) or (series.compute_relative_volume(bar_index) or 0) > 2
    if (jump and jump.removed_ratio != 1) or (
        abs_return > _MIN_SPIKE_SIGMAS * series.estimate_sigma(bar_index) and not confirmed
    ):
        previous_close, last_close = series.values["close"][-2:]
        day = format_timestamp(series.times[bar_index])
        change = last_close / previous_close - 1
        message = f"The last close, {last_close:,.7g} on {day}, is {change:+,.0%} from the one before. "
        yield Finding(symbol, "doubtful_close", message + "Check it: every forecast starts from it.")


def _report_jumps(symbol: str, series: TradedSeries, jumps: Sequence[Jump]) -> Iterator[Finding]:
    reversed_indices = {first.bar_index for first, second in pairwise(jumps) if second.kind == "reversal"}
    jumps_by_code: dict[str, list[Jump]] = {"bad_tick": list(_find_spikes(series, jumps))}
    for jump in jumps:
        if jump.kind != "reversal":
            jumps_by_code.setdefault("bad_tick" if jump.bar_index in reversed_indices else jump.kind, []).append(jump)
    for code, group in jumps_by_code.items():
        if group:
            recent = [jump for jump in group if jump.bar_index >= len(series.level) - _RECENT_BARS]
            largest = sorted(group, key=lambda jump: -abs(np.log(jump.ratio)))[:_MAX_LISTED_JUMPS]
            largest = sorted({*largest, *recent[-1:]}, key=lambda jump: jump.bar_index)
            listed = ", ".join(
                f"{_format_jump_size(jump, code)} on {format_timestamp(series.times[jump.bar_index])}"
                for jump in largest
            )
            remainder = f" and {len(group) - len(largest):,} more" if len(group) > len(largest) else ""
            day = format_timestamp(series.times[largest[-1].bar_index])[:10]
            remedies = tuple(Option("jumps", f"{day}={override}") for override in _SUGGESTED_OVERRIDES.get(code, ()))
            prefix, *suffixes = _MESSAGES[code].split("{}")
            fields = zip((listed + remainder, *remedies), suffixes, strict=True)
            message = Message(sum((t"{value}{suffix}" for value, suffix in fields), t"{prefix}"))
            is_warning = code in ("split", "level_break", "doubtful_jump") or (bool(recent) and code != "stated_split")
            yield Finding(symbol, code, message, is_warning, remedies=remedies)


def _format_jump_size(jump: Jump, code: str) -> str:
    if jump.is_return_unknown or code not in ("split", "stated_split"):
        return f"{jump.ratio - 1:+,.0%}"
    fraction = Fraction(max(jump.removed_ratio, 1 / jump.removed_ratio)).limit_denominator(20)
    terms = fraction.as_integer_ratio()
    return "{}-for-{}".format(*(terms[::-1] if jump.removed_ratio > 1 else terms))


def _find_spikes(series: TradedSeries, jumps: Sequence[Jump]) -> Iterator[Jump]:
    """Yield bad ticks below the jump threshold. Looks one bar ahead, so it is used only for reporting."""
    close, volume, jump_indices = series.level, series.values.get("volume"), {jump.bar_index for jump in jumps}
    candidates = find_large_moves(close[:-1], _MIN_SPIKE_RATIO)
    spike_size, residual = (np.abs(np.log(close[candidates + offset] / close[candidates - 1])) for offset in (0, 1))
    for bar_index in candidates[residual < 0.2 * spike_size][-1000:].tolist():
        neighbors = np.r_[max(1, bar_index - 10) : bar_index, bar_index + 2 : min(bar_index + 12, len(close))]
        abs_returns, ratio = (
            np.abs(np.log(close[neighbors] / close[neighbors - 1])),
            float(close[bar_index] / close[bar_index - 1]),
        )
        if (
            bar_index not in jump_indices
            and abs_returns.any()
            and abs(np.log(ratio)) > _MIN_SPIKE_SIGMAS * np.median(abs_returns[abs_returns > 0])
        ):
            # A real crash and rebound have heavy volume.
            is_heavy_volume = volume is not None and volume[bar_index : bar_index + 2].sum() > 3 * np.median(
                volume[neighbors]
            )
            yield from () if is_heavy_volume else (Jump(bar_index, ratio, "large_move"),)
