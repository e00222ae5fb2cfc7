"""User-specified price levels applied to a track: their table columns and the position that a stop implies."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.barriers.first_passage import Barriers
from candlecast.barriers.trades import find_exit, resolve_trade
from candlecast.data.currencies import resolve_currency, to_major_unit
from candlecast.data.prices import Bars
from candlecast.features.returns import MIN_MOVE
from candlecast.features.smoothing import compute_ewma, fill_non_finite, shift_rows
from candlecast.models.distribution import compute_probability_above
from candlecast.models.tracks import Track
from candlecast.paths.candles import compute_log_candles
from candlecast.specs.questions import Trade, parse_relative_level
from candlecast.specs.run import RunSpec

DRAWDOWN_LEVELS = (0.5, 0.95)
_ATR_HALFLIFE = np.log(0.5) / np.log(1 - 1 / 14)  # Wilder's smoothing over 14 bars
_MIN_RELATIVE_LEVEL = -0.999  # a multiple of the ATR can exceed the price


class LevelQuery(NamedTuple):
    """A request for the probability of closing above or below a level, or of touching it."""

    kind: str
    """One of "above", "below" and "touch"."""
    level: float | str | None
    """A price or a relative level, or None if each symbol's level comes from `settings.levels`."""

    @property
    def suffix(self) -> str:
        return "" if self.level is None else f"_{format_level(self.level)}"

    @property
    def column(self) -> str:
        return f"p_{self.kind}{self.suffix}"

    def get_level(self, settings: RunSpec, symbol: str) -> float | str | None:
        """Return the level that applies to `symbol`, or None if it has none."""
        return self.level or getattr(settings.levels.get(symbol), self.kind, None)


def format_level(level: float | str) -> str:
    """Return a relative level unchanged, or a price in positional notation."""
    return level if isinstance(level, str) else np.format_float_positional(level, trim="-")


def compute_relative_atr(bars: Bars) -> Floats:
    """Return Wilder's average true range as a fraction of each close. Splits and unknown returns are excluded."""
    _, high, low, close = map(np.exp, compute_log_candles(bars))
    ranges = np.maximum(high, shift_rows(close)) - np.minimum(low, shift_rows(close))
    atr = compute_ewma(np.where(bars.breaks, np.nan, ranges), _ATR_HALFLIFE)
    return np.maximum(fill_non_finite(atr / close), MIN_MOVE)


def compute_level_returns(level: float | str, bars: Bars, cutoffs: Ints) -> Floats:
    """Return the log return from the close at each of `cutoffs` to `level`."""
    if not isinstance(level, str):
        return np.log(level / bars.close[cutoffs])
    number, unit = parse_relative_level(level)
    if unit == "%":
        return np.full(len(cutoffs), np.log1p(number / 100))
    returns: Floats = np.log1p(np.maximum(number * compute_relative_atr(bars)[cutoffs], _MIN_RELATIVE_LEVEL))
    return returns


def compute_level_price(level: float | str, bars: Bars) -> float:
    """Return `level` as a price. A percentage or a multiple of the ATR is relative to the last of `bars`."""
    if not isinstance(level, str):
        return level
    return float(bars.close[-1] * np.exp(compute_level_returns(level, bars, np.array([-1]))[0]))


def iterate_level_queries(settings: RunSpec, *kinds: str) -> Iterator[LevelQuery]:
    """Yield each distinct query of the specified `kinds`, in column order."""
    for kind in kinds:
        yield from (LevelQuery(kind, level) for level in dict.fromkeys(getattr(settings, kind)))
        if any(getattr(row, kind) for row in settings.levels.values()):
            yield LevelQuery(kind, None)


def list_exit_kinds(settings: RunSpec) -> list[str]:
    """Return whichever of "stop" and "take" is set for any symbol."""
    return [
        kind for kind in ("stop", "take") if any(getattr(row, kind) for row in (settings, *settings.levels.values()))
    ]


def iterate_path_columns(settings: RunSpec, *, tested: bool) -> Iterator[str]:
    """Yield the names of the columns that require paths, including the observed outcomes if `tested`."""
    for query in iterate_level_queries(settings, "touch"):
        yield from [query.column, *([f"touched{query.suffix}"] if tested else [])]
    for kind in list_exit_kinds(settings):
        yield from [f"p_{kind}_first", *([f"{kind}_first"] if tested else [])]
    yield from ["side"] if settings.has_stop else []


def build_barriers(track: Track, seed: int, stride: int = 1) -> Barriers | None:
    """Return the `Barriers` of every `stride`-th cutoff, or None if `track` has no quantiles."""
    if track.quantiles is None:
        return None
    return Barriers(track.bars, track.cutoffs[::stride], track.quantiles[::stride], seed)


def compute_bracket(trade: Trade, compute_returns: Callable[[float | str], Floats]) -> tuple[Floats, Floats]:
    """Return the log returns to the stop and the take. A missing take is infinite, so only the stop ends the trade."""
    stops = compute_returns(trade.stop)
    no_takes = np.full(len(stops), np.inf if trade.side == "long" else -np.inf)
    return stops, compute_returns(trade.take) if trade.take else no_takes


def compute_level_columns(track: Track, settings: RunSpec, *, tested: bool) -> Iterator[tuple[str, Any]]:
    """Yield the name and values, shape (cutoff, step), of each level column that applies to `track`."""
    if not (barriers := build_barriers(track, settings.seed)):
        return
    compute_returns = partial(compute_level_returns, bars=track.bars, cutoffs=track.cutoffs)
    for query in iterate_level_queries(settings, "above", "below", "touch"):
        if not (level := query.get_level(settings, track.symbol)):
            continue
        levels = compute_returns(level)
        if query.kind == "touch":
            yield query.column, barriers.compute_touch_probability(levels)
            yield from [(f"touched{query.suffix}", barriers.compute_observed_touches(levels))] if tested else []
        elif query.kind == "above":
            # At a level of 0%, only `p_up` accounts for the probability of an unchanged price.
            above = compute_probability_above(barriers.quantiles, levels[:, None])
            yield query.column, np.where(levels[:, None] == 0, track.p_up, above)
        else:
            yield query.column, 1 - compute_probability_above(barriers.quantiles, levels[:, None])
    if not (trade := resolve_trade(settings, track.bars)):
        return
    bracket, trade_exit = compute_bracket(trade, compute_returns), find_exit(trade, track.bars)
    has_ended = track.cutoffs[:, None] >= (trade_exit.row if trade_exit else len(track.bars))
    exits = {"p_{}_first": barriers.compute_exit_probabilities(*bracket)}
    exits |= {"{}_first": barriers.compute_observed_exits(*bracket)} if tested else {}
    for template, pair in exits.items():
        for kind, values in zip(("stop", "take") if trade.take else ("stop",), pair, strict=False):
            yield template.format(kind), np.where(has_ended, np.nan, values)
    yield "side", np.full(track.p_up.shape, trade.side, object)


@dataclass(frozen=True)
class Position:
    """The risk of holding a symbol from its last close to the horizon.

    Losses are fractions of that close. The field names are keys of summary.json.
    """

    side: str
    """Either "long" or "short"."""
    drawdown: float
    """The median maximum drawdown of the closes, ignoring the stop. For a short, the rise from a trough."""
    bad_drawdown: float
    """The 95th percentile of the same drawdown."""
    stop: float | None = None
    take: float | None = None
    stop_loss: float | None = None
    """The expected loss if stopped, including gaps through the stop."""
    quantity: float | None = None
    """The position size whose expected loss, if stopped, equals `risk_per_trade`."""
    value: float | None = None
    """`quantity` times the last close, in `currency`."""
    currency: str | None = None
    """The currency of `value` and `risk_per_trade`, if known. It is a major unit: GBP for prices in pence."""
    price_currency: str | None = None
    """The unit of the prices, such as GBp."""
    exit: str | None = None
    """Either "stop" or "take" if that level has ended the trade, which then has no levels and no size."""

    def round_size(self) -> tuple[float, float] | None:
        """Return the quantity and value of an order, rounded down to whole units or, below 10, to three digits."""
        if not (self.quantity and self.value):
            return None
        scale = 1 if self.quantity >= 10 else 10 ** (2 - math.floor(math.log10(self.quantity)))
        quantity = math.floor(self.quantity * scale) / scale
        return quantity, self.value * quantity / self.quantity


def build_position(track: Track, settings: RunSpec) -> Position | None:
    """Return the position for a live `track`, or None if it has no quantiles."""
    if not (barriers := build_barriers(track, settings.seed)):
        return None
    bars, trade = track.bars, resolve_trade(settings, track.bars)
    side = trade.side if trade else "long"
    drawdown, tail_drawdown = barriers.compute_drawdown_quantiles(DRAWDOWN_LEVELS, short=side == "short")[0].tolist()
    trade_exit = trade and find_exit(trade, bars)
    if not trade or trade_exit:
        return Position(side, drawdown, tail_drawdown, exit=trade_exit.kind if trade_exit else None)
    stop, take = (compute_level_price(level, bars) if level else None for level in (trade.stop, trade.take))
    bracket = compute_bracket(trade, partial(compute_level_returns, bars=bars, cutoffs=track.cutoffs))
    loss = float(barriers.compute_expected_stop_losses(*bracket)[0])
    price_currency = resolve_currency(bars)
    currency, unit_value = to_major_unit(price_currency) if price_currency else (None, 1.0)
    value = settings.risk_per_trade and settings.risk_per_trade / loss
    quantity = value and value / (float(track.last[0]) * unit_value)
    return Position(side, drawdown, tail_drawdown, stop, take, loss, quantity, value, currency, price_currency)
