"""The side of a trade, and whether its stop or take has ended it."""

from typing import Literal, NamedTuple

import numpy as np

from candlecast.data.prices import Bars
from candlecast.specs.questions import Level, QuestionSpec, Side, Trade, parse_relative_level


class Exit(NamedTuple):
    """The end of a trade."""

    kind: Literal["stop", "take"]
    row: int
    """The index of the bar that reached the level."""


def resolve_trade(settings: QuestionSpec, bars: Bars, prior_close: float | None = None) -> Trade | None:
    """Return the trade in `bars.symbol`, or None if it has no stop.

    The entry in `settings.trades` continues if its levels and side are unchanged. Otherwise a trade starts at the last
    bar. A stop that implies no side retains that entry's side, or else is compared with `prior_close`, which defaults
    to the last close.
    """
    stop, take = settings.get_bracket(bars.symbol)
    if not stop:
        return None
    previous = settings.trades.get(bars.symbol)
    side = settings.get_side(bars.symbol) or infer_side(stop, take) or (previous and previous.side)
    side = side or ("long" if float(stop) <= (prior_close or bars.close[-1]) else "short")
    stop, take = _apply_sign(stop, side == "short"), take and _apply_sign(take, side == "long")
    if previous and (previous.side, previous.stop, previous.take) == (side, stop, take):
        return previous
    return Trade(side=side, stop=stop, take=take, start=int(bars.ends[-1]))


def infer_side(stop: Level, take: Level | None) -> Side | None:
    """Return the side that the levels imply at any close, or None for a price as the stop without a take."""
    if isinstance(stop, str):
        return "long" if parse_relative_level(stop)[0] < 0 else "short"
    if isinstance(take, str):
        return "long" if parse_relative_level(take)[0] > 0 else "short"
    return None if take is None else "long" if stop < take else "short"


def _apply_sign(level: Level, is_above: bool) -> Level:
    return ("+" if is_above else "-") + level.lstrip("+-") if isinstance(level, str) else level


def find_exit(trade: Trade, bars: Bars) -> Exit | None:
    """Return the first exit of `trade`: at the close of its starting bar, or anywhere in a later bar.

    A relative level moves with each close, so only a price can end a trade. A bar that spans both levels hits the stop,
    unless it opens beyond the take.
    """
    first = min(int(bars.ends.searchsorted(trade.start)), len(bars) - 1)
    sign = 1 if trade.side == "long" else -1
    stop, take = (sign * level if isinstance(level, float) else np.nan for level in (trade.stop, trade.take))
    prices = sign * np.array([column[first:] for column in (bars.open, bars.high, bars.low, bars.close)])
    prices[1:3, bars.range_leaks[first:]] = np.nan
    prices[:3, 0] = np.nan
    is_stopped, is_taken = (prices <= stop).any(axis=0), (prices >= take).any(axis=0)
    for index in np.flatnonzero(is_stopped | is_taken)[:1].tolist():
        return Exit("stop" if is_stopped[index] and not prices[0, index] >= take else "take", first + index)
    return None
