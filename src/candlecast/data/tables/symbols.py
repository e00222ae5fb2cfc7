"""Matching of the symbols in a table to the symbols of the prices."""

import re
from collections.abc import Iterable, Mapping

from candlecast.data.calendars.exchanges import MARKETS, Exchange
from candlecast.data.parsing.lexicon import tokenize

# Bloomberg's exchange codes, by the suffix that price vendors use.
_BLOOMBERG_CODES = {
    "": "US UN UW UQ UR UA UP UF UV", ".L": "LN", ".DE": "GY GR", ".PA": "FP", ".AS": "NA", ".BR": "BB", ".MI": "IM",
    ".MC": "SM SQ", ".SW": "SW SE VX", ".ST": "SS", ".CO": "DC", ".OL": "NO", ".HE": "FH", ".T": "JP JT", ".HK": "HK",
    ".TO": "CN CT", ".AX": "AU AT", ".NS": "IN IS", ".KS": "KS", ".TW": "TT", ".SA": "BZ", ".SI": "SP", ".JO": "SJ",
    ".TA": "IT", ".MX": "MM",
}  # fmt: skip
_SUFFIXES = {code: suffix for suffix, codes in _BLOOMBERG_CODES.items() for code in codes.split()}
_US_VENUES = "xnas|xnys|arcx|xase|bats|nasdaq|nyse|nysearca|amex"


def normalize_ticker(text: str) -> str:
    """Remove a vendor's marks from a ticker: `TREE UW` and `NASDAQ:TREE` become `TREE`, and `VOD LN` is `VOD.L`."""
    ticker = re.sub(rf"(?i)^(?:{_US_VENUES}):|:(?:{_US_VENUES})$|_US_EQ$|(?<=\w) ?\*+$|^\$(?=[A-Z]+$)", "", text)
    if (match := re.fullmatch(r"([A-Z0-9/.]{1,10}) ([A-Z]{2})(?i: equity)?", ticker)) and match[2] in _SUFFIXES:
        return match[1].rstrip("/") + _SUFFIXES[match[2]]
    if (match := re.fullmatch(r"([\w.]+):([A-Za-z]{4})", ticker)) and match[2].upper() in MARKETS:  # VOD:xlon
        return f"{match[1]}.{MARKETS[match[2].upper()].suffixes.split()[0]}"
    return ticker


def is_isin(text: str) -> bool:
    """Return whether `text` has the form of an ISIN."""
    return bool(re.fullmatch(r"[A-Z]{2}[A-Z0-9]{9}[0-9]", text))


def match_symbols(names: Iterable[str], available_symbols: Iterable[str]) -> dict[str, str | None]:
    """Map each of `names` to an equal known symbol, or else to the only one that matches after normalization.

    Normalization ignores case, punctuation, exchange suffixes and leading zeros: `brk.b` matches `BRK-B`, `SAP`
    matches `SAP.DE`, and `5930` matches `005930`. A name without a match maps to None.
    """
    exact = set(available_symbols)
    stems = {symbol: symbol.rpartition(".")[0] for symbol in exact if Exchange.from_symbol(symbol)}
    by_key = _build_symbol_lookup(stems) | _build_symbol_lookup({symbol: symbol for symbol in exact})
    return {name: name if name in exact else by_key.get(_normalize_symbol(name)) if name else None for name in names}


def _build_symbol_lookup(aliases: Mapping[str, str]) -> dict[str, str | None]:
    """Map normalized aliases to symbols. A key that several symbols share maps to None."""
    lookup: dict[str, str | None] = {}
    for symbol, alias in aliases.items():
        key = _normalize_symbol(alias)
        lookup[key] = None if key in lookup else symbol
    return lookup


def _normalize_symbol(symbol: str) -> str:
    return "".join(tokenize(symbol.upper().removesuffix(".US"))).lstrip("0") or symbol
