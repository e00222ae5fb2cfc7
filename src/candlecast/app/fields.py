"""The app's form fields: the label of each option, and the parser of its text."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from candlecast.data.parsing.numbers import parse_typed_number
from candlecast.data.parsing.times import parse_typed_date
from candlecast.errors import DataError
from candlecast.specs.network import BackboneSpec
from candlecast.specs.tuning import KINDS

type Parser = Callable[[str], Any]

_LEVEL_SEPARATOR = re.compile(r"[,;]?\s+(?!%|atr)|;|,(?=[+-])", re.I)  # and not the comma of 22,50
_AMBIGUOUS_NUMBER = re.compile(r"\D*[1-9]\d{0,2}\.\d{3}\D*")


class AmbiguousTextError(ValueError):
    """Text that has several meanings. `choices` maps the label of each to text that has only that meaning."""

    def __init__(self, choices: Mapping[str, str]) -> None:
        super().__init__(f"it may mean {' or '.join(choices)}")
        self.choices = choices


def format_number(number: float) -> str:
    """Return `number` as text that `parse_amount` reads back without a question."""
    text = np.format_float_positional(number, trim="-")
    return f"{text}0" if _AMBIGUOUS_NUMBER.fullmatch(text) else text


def parse_amount(text: str) -> str:
    """Normalize a number written as in a table. A point before three digits may separate thousands."""
    if "%" in text:
        raise ValueError("give an amount, not a percentage")
    number = parse_typed_number(text)
    if _AMBIGUOUS_NUMBER.fullmatch(text):
        raise AmbiguousTextError({f"{value:,g}": format_number(value) for value in (number, round(1000 * number))})
    return format_number(number)


def parse_percentage(text: str) -> str:
    """Normalize a percentage, whose sign `%` is optional."""
    return format_number(parse_typed_number(text.replace("%", ""))) + "%"


def _parse_date(text: str) -> str:
    try:
        return parse_typed_date(text).isoformat()
    except DataError as error:
        if days := [parse_typed_date(text, remedy.value) for remedy in error.remedies]:
            raise AmbiguousTextError({f"{day.day} {day:%B %Y}": day.isoformat() for day in days}) from error
        raise ValueError("give a date such as 2024-01-31") from error


def _parse_horizon(text: str) -> str:
    if not re.search(r"\d\D+\d", text) and not re.fullmatch(r"\d{8}", text):
        if not text.isdecimal():
            raise ValueError("give a number of bars, or a date")
        return text
    return _parse_date(text)


def _parse_width(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 2048):
        raise ValueError("give a whole number from 1 to 2048")
    return int(text)


def _parse_dropout(text: str) -> float:
    return BackboneSpec.parse({"dropout": parse_typed_number(text) / (100 if "%" in text else 1)}).dropout


class Field(NamedTuple):
    """A form field. `parse` returns the option's value as the command takes it, or raises `ValueError`."""

    label: str
    placeholder: str = ""
    parse: Parser = str
    choices: Mapping[str, str] | None = None
    """The label of each value of a drop-down list."""


FIELDS = {
    "horizon": Field("Horizon", "Bars or a date", _parse_horizon),
    "models": Field("Model", choices={"": "Auto (neural)", "garch": "GARCH", "naive": "No change"}),
    "side": Field("Side", choices={"": "From the stop", "long": "Long", "short": "Short"}),
    "stop": Field("Stop-loss", "Price, -4%, -2atr"),
    "take": Field("Take-profit", "Price or +8%"),
    "risk_per_trade": Field("Amount to risk", "Such as 200", parse_amount),
    "above": Field("Ends above", "Price or +5%", _LEVEL_SEPARATOR.split),
    "below": Field("Ends below", "Price or -5%", _LEVEL_SEPARATOR.split),
    "touch": Field("Touches", "-5% +5%", _LEVEL_SEPARATOR.split),
    "earnings": Field("Next earnings", "YYYY-MM-DD", _parse_date),
    "date_order": Field(
        "Date order", choices={"": "Detect", "dmy": "Day first", "mdy": "Month first", "ymd": "Year first"}
    ),
    "decimal": Field("Decimal mark", choices={"": "Detect", "point": "Decimal point", "comma": "Decimal comma"}),
    "start": Field("Start date", "YYYY-MM-DD", _parse_date),
    "end": Field("End date", "YYYY-MM-DD", _parse_date),
    "interval": Field("Bar size", "5m, 1h, 1d, 1w"),
    "timezone": Field("Time zone", "America/New_York"),
    "calendar": Field("Calendar", "NYSE or 24/7"),
    "fields": Field("Columns", "date,skip,close"),
    "jumps": Field("Splits", "2020-08-31=4:1"),
    "holdings": Field("Holdings"),
    "measure": Field("Positions by", choices={"": "Value", "quantity": "Quantity", "weight": "Weight (%)"}),
    "symbol": Field("Symbol", "Symbol or CASH"),
    "direction": Field("Side", choices={"": "Long", "short": "Short"}),
    "amount": Field("Amount", "", parse_amount),
    "denomination": Field("Currency", "Currency"),
    "currency": Field("Base currency", "Such as EUR", str.upper),
    "fx": Field("Exchange rates", choices={"": "None, or a file", "ecb": "Fetch from the ECB"}),
    "exclude": Field("Exclude", "AAA, BBB"),
    "ranker": Field(
        "Model", choices={"": "GRU", "lstm": "LSTM", "mlp": "Dense", "ridge": "Ridge", "momentum": "Momentum"}
    ),
    "universe": Field("Universe"),
    "source": Field("Prices"),
    "target": Field("Symbol to forecast"),
    "kind": Field(
        "Layer type",
        choices={kind: {"mlp": "Dense", "transformer": "Transformer"}.get(kind, kind.upper()) for kind in KINDS},
    ),
    "widths": Field("Units", "", _parse_width),
    "dropout": Field("Dropout", "0", _parse_dropout),
    "window": Field("Window"),
    "epochs": Field("Epochs"),
}
"""By the option's Python name. No text of these is ever opened as a file."""

LEVEL_FIELDS = ("side", "stop", "take", "risk_per_trade", "above", "below", "touch")
READING_FIELDS = ("date_order", "decimal", "start", "end", "interval", "timezone", "calendar", "fields", "jumps")


def get_field(name: str) -> Field:
    """Return the field called `name`. The fields of a repeated row are called `NAME.INDEX`."""
    option = name.partition(".")[0]
    return FIELDS.get(option) or Field(option.replace("_", " ").capitalize())
