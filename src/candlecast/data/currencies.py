"""Currency codes of prices: minor units, and the currency that an exchange suffix implies."""

import re
from collections.abc import Iterable

from candlecast.data.calendars.exchanges import Exchange
from candlecast.data.prices import Bars

_UNITS = {
    **dict.fromkeys(("GBp", "GBX"), ("GBP", 0.01)),
    **dict.fromkeys(("ZAc", "ZAC", "ZAX"), ("ZAR", 0.01)),
    **dict.fromkeys(("ILA", "ILX"), ("ILS", 0.01)),
    **dict.fromkeys(("USd", "USX"), ("USD", 0.01)),
    "KWF": ("KWD", 0.001),
    **dict.fromkeys(("USDT", "USDC", "FDUSD"), ("USD", 1.0)),  # Stablecoins are valued at their peg.
}
# The suffixes of exchanges that have no calendar in `Exchange`.
_OTHER_SUFFIXES = {
    "EUR": "BE DU HA HM MU SG STU LU TL RG VS ZSE", "CAD": "CN NE NEO", "ISK": "IC", "VND": "VN", "QAR": "QA",
    "AED": "AE", "KWF": "KW", "EGP": "CA EGX", "LKR": "CM",
}  # fmt: skip


def to_major_unit(code: str) -> tuple[str, float]:
    """Return the ISO 4217 currency of `code`, and the value of one unit of `code` in it.

    Args:
        code: A currency or minor unit. Case matters only where it distinguishes the two: `GBp` gives `("GBP", 0.01)`,
            but `GBP` and `gbp` give `("GBP", 1.0)`.
    """
    return _UNITS.get(code) or _UNITS.get(code.upper(), (code.upper(), 1.0))


def get_suffix_currency(symbol: str) -> str | None:
    """Return the usual quotation unit on the exchange that the suffix of `symbol` indicates: `GBp` for `BP.L`."""
    if exchange := Exchange.from_symbol(symbol):
        return exchange.currency
    stem, _, suffix = symbol.upper().rpartition(".")
    return next((code for code, suffixes in _OTHER_SUFFIXES.items() if stem and suffix in suffixes.split()), None)


def resolve_currency(bars: Bars) -> str | None:
    """Return the unit of the prices in `bars`: as their source states it, or else as the symbol's suffix implies."""
    return bars.currency or get_suffix_currency(bars.symbol)


def parse_currency_column(cells: Iterable[object]) -> str | None:
    """Return the currency code that all non-empty `cells` state, or None if they differ or are not codes."""
    codes = {cell.strip() for cell in cells if isinstance(cell, str)} - {""}
    return next((code for code in codes if len(codes) == 1 and re.fullmatch("[A-Z]{2,4}[A-Za-z]", code)), None)
