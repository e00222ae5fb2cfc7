"""Formatters for numbers and times. Their output is ASCII except for ±, which `Screen` replaces if necessary."""

import math
import re
from collections.abc import Callable

from candlecast.data.calendars.kinds import EVERY_DAY, Calendar
from candlecast.text import format_count, sanitize_text

NumberFormatter = Callable[[float], str]
MISSING = "-"
_BAR_SIZES = {"1d": "daily", "1w": "weekly", "1mo": "monthly", "1h": "hourly", "1m": "one-minute"}
_UNITS = {"1s": "second", "1m": "minute", "1h": "hour", "1d": "day", "1w": "week", "1mo": "month"}


def choose_decimals(price: float, spread: float = math.nan) -> int:
    """Return the conventional decimal count for `price`, raised by up to 3 to resolve `spread`."""
    default_decimals = (
        0 if price >= 10_000 else 2 if price >= 10 else 4 if price >= 0.1 else 3 - _compute_exponent(price)
    )
    return (
        max(default_decimals, min(1 - _compute_exponent(spread), default_decimals + 3))
        if spread > 0
        else default_decimals
    )


def create_formatter(spec: str) -> NumberFormatter:
    """Return a formatter that applies the format `spec`, and gives `MISSING` for None and NaN."""

    def format_value(value: float | None) -> str:
        return MISSING if value is None or math.isnan(value) else format(value, spec)

    return format_value


def format_price(value: float) -> str:
    """Format a price with the conventional decimal count for its magnitude."""
    return create_formatter(f",.{choose_decimals(value) if value > 0 else 0}f")(value)


def format_error(value: float) -> str:
    """Format a forecast error with five significant digits, since models differ only slightly."""
    return create_formatter(f",.{max(0, 4 - _compute_exponent(value)) if value > 0 else 0}f")(value)


def format_probability(value: float) -> str:
    """Format a probability as a percentage, using `<1%` and `>99%` instead of 0% and 100%."""
    return "<1%" if value < 0.005 else ">99%" if value >= 0.995 else create_formatter(".0%")(value)


format_percent = create_formatter(".1%")
format_signed_percent = create_formatter("+z,.1%")
format_precise_percent = create_formatter("+z,.2%")
format_ratio = create_formatter(".3f")
format_integer = create_formatter(",.0f")


def format_volatility(value: float) -> str:
    """Format an annualised volatility, with one decimal below 10%."""
    return create_formatter(".0%" if value >= 0.1 else ".1%")(value)


def format_plus_minus(value: float) -> str:
    """Format a fraction as a symmetric percentage, such as `±2.5%`."""
    return MISSING if math.isnan(value) else f"±{value:,.{1 if value >= 0.005 else 2}%}"


def format_multiple(value: float) -> str:
    """Format a ratio, such as `1.5x`."""
    return MISSING if math.isnan(value) else f"{value:.1f}x"


def is_date(label: str) -> bool:
    """Return whether the ISO 8601 `label` has no time of day."""
    return len(label) == len("2024-07-05")


def format_time(label: str) -> str:
    """Format an ISO 8601 `label` without its UTC offset, and without seconds if they are zero."""
    return label[:19].replace("T", " ").removesuffix(":00")


def format_interval(interval: str) -> str:
    """Format an interval name as an adjective, such as `daily` for `1d` or `5-minute` for `5m`."""
    return _BAR_SIZES.get(interval) or re.sub(r"\D+", lambda unit: f"-{_UNITS.get(f'1{unit[0]}', unit[0])}", interval)


def format_bar_unit(calendar: Calendar) -> str:
    """Return the noun for one bar, prefixed with `trading` if `calendar` has closed periods."""
    name = calendar.interval_name
    if name in ("1w", "1mo"):
        return _UNITS[name]
    if name not in _UNITS:
        return f"{format_interval(name)} period"
    has_closed_periods = calendar.weekmask != EVERY_DAY or getattr(calendar, "slots", None)
    return f"trading {_UNITS[name]}" if has_closed_periods else _UNITS[name]


def format_duration(count: int, calendar: Calendar) -> str:
    """Format `count` bars, such as `10 trading days`, or `50 minutes` for ten 5-minute bars."""
    if calendar.is_intraday and (size := re.fullmatch(r"(\d+)([smh])", calendar.interval_name)):
        trading = "trading " if getattr(calendar, "slots", None) else ""
        return format_count(count * int(size[1]), trading + _UNITS[f"1{size[2]}"])
    return format_count(count, format_bar_unit(calendar))


def truncate_name(name: str, max_length: int = 30) -> str:
    """Truncate `name` to `max_length` characters and remove its control characters."""
    return sanitize_text(name if len(name) <= max_length else name[: max_length - 3] + "...")


def _compute_exponent(value: float) -> int:
    return math.floor(math.log10(value))
