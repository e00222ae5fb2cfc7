"""Validation of price levels against the prices and the model, before any fit runs."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from candlecast.barriers.levels import format_level
from candlecast.barriers.trades import find_exit, infer_side, resolve_trade
from candlecast.data.prices import Bars, Finding, Prices
from candlecast.data.tables.symbols import match_symbols
from candlecast.errors import DataError, SettingsError
from candlecast.messages import Message, Option
from candlecast.specs.questions import Trade
from candlecast.specs.run import RunSpec
from candlecast.text import format_timestamp, quote_cell

_MAX_PRICE_RATIO = 20  # between a level and the last close, in either direction
_MAX_STOP_RATIO = 5  # of the last close to a lower stop
_EXIT_KINDS = "stop", "take"


def resolve_levels(settings: RunSpec, prices: Prices, history: Prices | None = None) -> tuple[RunSpec, list[Finding]]:
    """Validate the levels in `settings`, match their symbols to those of `prices`, and resolve `settings.trades`.

    Args:
        settings: With the trades of a live or saved model, if any.
        prices: The bars to forecast from.
        history: A live model's bars before an update. A new trade's side is inferred from their last close, so that
            the bar that hits a stop cannot reverse it.

    Returns:
        The updated settings, and findings for unmatched symbols, ended trades and inferred shorts.

    Raises:
        SettingsError: The column or model cannot produce paths, or an option is an implausible price.
        DataError: The table of levels matches no symbol, repeats one, or contains an implausible price.
    """
    network = settings.network.get(settings.models[0])
    if settings.needs_paths and settings.column != "close":
        raise SettingsError(
            t"{Option('column', settings.column)} cannot be combined with {Option('touch')} or {Option('stop')}, "
            t"which simulate paths of the close. Omit {Option('column')}."
        )
    if settings.needs_paths and network and network.head.kind == "direction":
        raise SettingsError(
            t"{Option('touch')} and {Option('stop')} require paths, but model {settings.models[0]} predicts only "
            t"the probability of a rise. Use a model with quantiles, such as auto."
        )
    symbols = [settings.target] if settings.target else list(prices)
    findings: list[Finding] = []
    if settings.levels:
        settings, findings = _match_level_symbols(settings, prices, symbols)
    trades = {}
    for bars in (prices[symbol] for symbol in symbols):
        prior_close = history[bars.symbol].close[-1] if history and bars.symbol in history else None
        if trade := resolve_trade(settings, bars, prior_close):
            trades[bars.symbol] = trade
            findings += _check_trade(trade, bars, settings)
    # An update must accept any close, so it validates only the levels of new trades.
    closes = {symbol: prices[symbol].close[-1] for symbol in symbols}
    new_closes = {symbol: closes[symbol] for symbol, trade in trades.items() if trade != settings.trades.get(symbol)}
    _validate_prices(settings, _EXIT_KINDS, new_closes)
    _validate_prices(settings, () if history else ("touch", "above", "below"), closes)
    return settings.copy_with(trades=settings.trades | trades), findings


def _match_level_symbols(settings: RunSpec, prices: Prices, symbols: list[str]) -> tuple[RunSpec, list[Finding]]:
    rows, unmatched = {}, []
    for name, symbol in match_symbols(settings.levels, symbols).items():
        if symbol is None:
            unmatched.append(name)
            continue
        if symbol in rows:
            raise DataError(f"The table of levels has two rows for {symbol}. Provide exactly one row per symbol.")
        rows[symbol] = settings.levels[name]
    names = ", ".join(map(quote_cell, unmatched[:10])) + (", ..." if len(unmatched) > 10 else "")
    if not rows:
        raise DataError(
            f"The table of levels lists {names}, but the prices are of {', '.join(symbols[:10])}. Use those symbols."
        )
    findings = [Finding("", "unknown_levels", f"The levels of {names} were not used: no such symbol was forecast.")]
    return settings.copy_with(levels=rows), findings if unmatched else []


def _check_trade(trade: Trade, bars: Bars, settings: RunSpec) -> Iterator[Finding]:
    """Report an exit. Also report an inferred short that may be a stopped long, or a long whose stop lacks its sign."""
    is_stated, (stop, take) = settings.get_side(bars.symbol), settings.get_bracket(bars.symbol)
    if trade_exit := find_exit(trade, bars):
        time = format_timestamp(bars.times[trade_exit.row].tz_localize(None).value)
        level = f"{trade_exit.kind} ({format_level(getattr(trade, trade_exit.kind))})"
        event = f"hit its {level} on" if bars.ends[trade_exit.row] > trade.start else f"was at or past its {level} on"
        message = Message(f"The {trade.side} trade {event} {time}, so it has ended and has no position.")
        if not (is_stated or infer_side(trade.stop, trade.take)):
            message = Message(t"{message} For a trade on the other side, give {Option('side')}.")
        yield Finding(bars.symbol, "level_passed", message)
    elif trade.side == "short" and not (is_stated or take or str(stop).startswith("+")):
        message = Message(t"Its stop implies a short trade. For a long, give {Option('side', 'long')}.")
        yield Finding(bars.symbol, "side_inferred", message, matters=trade != settings.trades.get(bars.symbol))


def _validate_prices(settings: RunSpec, kinds: Sequence[str], closes: Mapping[str, float]) -> None:
    """Reject a level of `kinds` that is a price far from all of the `closes` that it applies to."""
    for kind in kinds if closes else ():
        for symbol in (symbol for symbol in closes if symbol in settings.levels):
            if not _is_plausible(kind, level := getattr(settings.levels[symbol], kind), closes[symbol]):
                raise DataError(
                    f"The {kind} level of {symbol} is {format_level(level)}, but its last close is "
                    f"{closes[symbol]:g}. {_suggest_levels(kind, level, closes[symbol])[0]}"
                )
        option = getattr(settings, kind)
        for level in option if isinstance(option, tuple) else [option]:
            if not any(_is_plausible(kind, level, close) for close in closes.values()):
                close = min(closes.values(), key=lambda close: abs(np.log(level / close)))
                advice, texts = _suggest_levels(kind, level, close)
                raise SettingsError(
                    t"{Option(kind, format_level(level))} is read as a price, but the last close is {close:g}. "
                    t"{advice}",
                    remedies=[Option(kind, text) for text in texts],
                )


def _is_plausible(kind: str, level: float | str | None, close: float) -> bool:
    min_ratio = 1 / (_MAX_STOP_RATIO if kind == "stop" else _MAX_PRICE_RATIO)
    return not isinstance(level, float) or min_ratio < level / close < _MAX_PRICE_RATIO


def _suggest_levels(kind: str, level: float, close: float) -> tuple[str, list[str]]:
    """Return advice on an implausible price, and the levels that it offers instead."""
    causes = {
        f"{level * factor:.10g}": cause
        for factor, cause in ((1000, "If the point separates thousands"), (0.001, "If the comma is a decimal mark"))
        if level >= 1 and 0.5 < level * factor / close < 2
    }
    if level < min(close, 100):
        percentage = level * 100 if level < 1 else level
        causes[f"{'-' if kind in ('stop', 'below') else '+'}{percentage:g}%"] = "For a percentage"
    sentences = [f"{cause}, write {text}." for text, cause in causes.items()]
    if level > close and kind not in _EXIT_KINDS:
        sentences.append("To separate two levels, put a space after the comma.")
    return " ".join(sentences) or "Check its unit.", list(causes)
