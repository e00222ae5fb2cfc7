"""The quantiles and price levels to evaluate on a forecast's distribution. None of them affects training."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from candlecast.errors import SettingsError
from candlecast.messages import Message, Option
from candlecast.specs.base import Converted, Flag, Spec, as_list, declare_option
lazy from candlecast.data.parsing.numbers import parse_typed_number

_MAX_LEVEL_COUNT = 20
_UNIT_PATTERN = re.compile(r"(.*?)(%|[x\u00d7*]?atrs?|)$")
_SIDE_ALIASES = {"buy": "long", "sell": "short"}


def parse_level(value: Any) -> float | str:
    """Return a price as a number, or a relative level as text such as "-5%" or "-2atr", which also names its column.

    Raises:
        ValueError: If `value` is not a positive price, a percentage above -100% or a multiple of the ATR.
    """
    text, unit = _split_unit(str(value))
    number = _parse_number(text)
    if not math.isfinite(number) or (number <= 0 and not unit):
        raise ValueError("give a price greater than 0, or a distance from the last close such as -5%, +10% or -2atr")
    if not unit:
        return number
    _reject_ambiguous_separator(text, ",")
    if unit == "%" and number <= -100:
        raise ValueError("a price cannot fall by 100% or more")
    digits = text if re.fullmatch(r"[-+]?[0-9.]+", text) else f"{'+' * text.startswith('+')}{number:.12g}"
    return digits + ("%" if unit == "%" else "atr")


def parse_relative_level(level: str) -> tuple[float, str]:
    """Split a relative level from `parse_level` into its number and its unit, "%" or "atr"."""
    unit = "%" if level.endswith("%") else "atr"
    return float(level.removesuffix(unit)), unit


def _split_unit(text: str) -> tuple[str, str]:
    return _UNIT_PATTERN.findall("".join(text.lower().split()))[0]  # type: ignore[no-any-return]


def _parse_number(text: str) -> float:
    """Parse `text` as a table's cell is parsed, and return NaN if it is invalid. `float` avoids a slow import."""
    with suppress(ValueError):
        return float(text)
    with suppress(ValueError):
        return parse_typed_number(text)
    return math.nan


def _reject_ambiguous_separator(text: str, separator: str) -> None:
    """Only prices are exempt, since the last close shows whether they are wrong by a factor of 1,000."""
    if re.fullmatch(rf"\D*[1-9]\d?\d?[{separator}]\d{{3}}\D*", text):
        raise ValueError(f"'{separator}' may be a decimal mark or a thousands separator; omit it, or add a decimal")


def _parse_amount(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    _reject_ambiguous_separator(value, ".")
    if "%" in value or math.isnan(amount := _parse_number(value)):
        raise ValueError("give an amount of money, such as 500")
    return amount


def _split_levels(value: Any) -> Any:
    """Split text at each comma that is not part of a number, as that of `22,50` is. A list's items are split too."""
    if isinstance(value, list | tuple):
        return [level for item in value for level in (_split_levels(item) if isinstance(item, str) else [item])]
    if not isinstance(value, str):
        return as_list(value)
    return [
        level
        for part in re.split(r"(?<!\d),|,(?!\d)|;", value)
        for level in (as_list(part) if math.isnan(_parse_number(_split_unit(part)[0])) else [part])
    ]


def _parse_side(value: Any) -> Any:
    return _SIDE_ALIASES.get(text := value.strip().lower(), text) if isinstance(value, str) else value


type Side = Annotated[Literal["long", "short"], BeforeValidator(_parse_side)]
type Level = Annotated[float | str, BeforeValidator(parse_level)]
type _Levels = Converted[str | float | Sequence[str | float], tuple[Level, ...]]
type _Quantiles = Converted[str | float | Sequence[float], tuple[Annotated[float, Field(ge=0.001, le=0.999)], ...]]


class SymbolLevels(Spec):
    """One row of a table of levels."""

    side: Side | None = None
    stop: Level | None = None
    take: Level | None = None
    touch: Level | None = None
    above: Level | None = None
    below: Level | None = None


class Trade(Spec):
    """One symbol's stop and take, with their resolved side. A relative level has the sign that the side implies."""

    side: Side
    stop: Level
    take: Level | None
    start: int
    """The end of the bar at which these levels were first given, in UTC nanoseconds."""


class LevelSpec(Spec):
    """The levels that apply to every symbol."""

    help_heading = "Levels and probabilities"

    quantiles: _Quantiles = declare_option(
        Flag("A,B", "Further quantile levels, such as 0.01 for value at risk."),
        default=(),
        converter=as_list,
        max_length=_MAX_LEVEL_COUNT,
    )
    above: _Levels = declare_option(
        Flag(
            "LEVEL", "The probability of ending above a price, or a distance such as +5% or +2atr.", is_repeatable=True
        ),
        default=(),
        converter=_split_levels,
        max_length=_MAX_LEVEL_COUNT,
    )
    below: _Levels = declare_option(
        Flag("LEVEL", "The probability of ending below it.", is_repeatable=True),
        default=(),
        converter=_split_levels,
        max_length=_MAX_LEVEL_COUNT,
    )
    touch: _Levels = declare_option(
        Flag("LEVEL", "The probability that a High or Low reaches it.", is_repeatable=True),
        default=(),
        converter=_split_levels,
        max_length=_MAX_LEVEL_COUNT,
    )
    stop: Level | None = declare_option(
        Flag("LEVEL", "A trade's stop loss. With --take, the probability that each comes first."), default=None
    )
    take: Level | None = declare_option(Flag("LEVEL", "A trade's take-profit."), default=None)
    side: Side | None = declare_option(
        Flag("SIDE", "long or short. By default the stop and take imply it."), default=None
    )
    risk_per_trade: Converted[float | str, float | None] = declare_option(
        Flag("AMOUNT", "Size the position to lose this much at the stop."), default=None, converter=_parse_amount, gt=0
    )
    sort: Literal["risk", "move", "earnings", "levels", "change", "rise", "symbol", "given"] = declare_option(
        Flag("ORDER", "risk (default), move, earnings, levels, change, rise, symbol or given."), default="risk"
    )


class QuestionSpec(LevelSpec):
    """`LevelSpec` with each symbol's own levels."""

    levels: dict[str, SymbolLevels] = Field(default_factory=dict)
    """By symbol. A row's `side`, `stop` and `take` override the common ones."""
    trades: dict[str, Trade] = Field(default_factory=dict, exclude=True)
    """By symbol, the latest resolved trade. A live or saved model retains it, but a recipe or a report does not."""

    def get_side(self, symbol: str) -> Side | None:
        """Return the stated side of `symbol`."""
        return self.levels.get(symbol, self).side or self.side

    def get_bracket(self, symbol: str) -> tuple[float | str | None, float | str | None]:
        """Return the stop and the take of `symbol`."""
        row = self.levels.get(symbol, self)
        return row.stop or self.stop, row.take or self.take

    @property
    def has_stop(self) -> bool:
        return bool(self.stop) or any(row.stop for row in self.levels.values())

    @property
    def needs_paths(self) -> bool:
        return self.has_stop or bool(self.touch) or any(row.touch for row in self.levels.values())

    @model_validator(mode="after")
    def _validate_trades(self) -> Self:
        if self.risk_per_trade and not self.has_stop:
            raise SettingsError(t"{Option('risk_per_trade')} is the loss at a stop, so give {Option('stop')} too.")
        if self.side and not self.has_stop:
            raise SettingsError(t"{Option('side')} describes a trade, so give {Option('stop')} too.")
        if self.take and not self.has_stop:
            raise SettingsError(
                t"{Option('take')} needs {Option('stop')}. For the probability of reaching one level, use "
                t"{Option('touch')}."
            )
        for symbol in self.levels:
            stop, take = self.get_bracket(symbol)
            if self.levels[symbol].take and not stop:
                raise SettingsError(f"{symbol} has a take of {take} but no stop. Add one, or move it under touch.")
        for symbol in ("", *self.levels):
            self._validate_bracket(symbol)
        return self

    def _validate_bracket(self, symbol: str) -> None:
        (stop, take), side = self.get_bracket(symbol), self.get_side(symbol)
        owner, subject = symbol and f" of {symbol}", Message(t"{Option('stop', stop)} and {Option('take', take)}")
        distances = [parse_relative_level(level)[0] for level in (stop, take) if isinstance(level, str)]
        if 0 in distances:
            raise SettingsError(t"{Option('stop')} and {Option('take')}{owner} must differ from the last close.")
        if not side and len(distances) == 2 and distances[0] * distances[1] > 0:
            raise SettingsError(
                t"{subject}{owner} must lie on opposite sides of the last close: -5% and +10% for a long trade, "
                t"+5% and -10% for a short one. With {Option('side')}, the signs are optional."
            )
        if isinstance(stop, float) and isinstance(take, float) and side and (stop < take) != (side == "long"):
            raise SettingsError(
                t"{subject}{owner} do not fit a {side} trade, whose stop is "
                t"{'below' if side == 'long' else 'above'} its take."
            )
