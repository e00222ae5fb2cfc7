"""Classification of a holding as a security, cash or another instrument, from the cells of its row."""

import math
import re
from typing import NamedTuple

from candlecast.data.parsing.lexicon import FIAT_CURRENCIES, tokenize
from candlecast.data.tables.symbols import is_isin

SECURITY, CASH, OTHER = "security", "cash", "other"

# These patterns apply to lower-case words without accents.
_CASH_TYPE = re.compile(r"\b(cash|money market|mmf|currency|forex|fx|geldmarkt|liquidit\w+)\b")
_CASH_NAME = re.compile(
    r"^(\w{3} |(total|net|core|free|settled|uninvested|available|ending) )?cash\b|\bcash( balance| \w{3})?$"
    r"|\b(money (market|mkt|funds?|accounts?)|mmkt|mmf|sweep|pending activity|bank deposits?|deposit program)\b"
    r"|^(u ?s|canadian|australian|hong kong) dollars?$|^(euro|pound sterling|british pound|japanese yen|swiss franc)$"
    r"|^(net )?(other|current) (assets|payable|receivable)"
    r"|^(bargeld|barbestand|guthaben|kontostand|verrechnungskonto|especes|solde"
    r"|liquidit\w+|efectivo|contanti|现金|現金)\b"
)
_DERIVATIVE_TYPE = re.compile(
    r"\b(options?|opt|fop|calls?|puts?|futures?|fut|swaps?|forwards?|fwd|warrants?|war|cfds?|optionsschein\w*|other)\b"
)
_BOND_TYPE = re.compile(r"\b(bonds?|fixed income|bills?|notes?|treasur\w+|cds?|anleihen?|renten|obligations?)\b")
_FUND = re.compile(r"(?i)\b(etfs?|etn|etc|funds?|fonds|fd|ucits|index|idx|trust)\b")
# These apply to the text as written.
_OPTION = re.compile(
    r"(?i)\d{6}[CP]\d|\d\d ?[a-z]{3} ?'?\d\d.* [CP]$|\d/\d+/\d+ [\d.$]+ [CP]$|[\d.]+ (call|put|CE|PE)\b"
    r"|^(call|put)\b.*\d|\d\d[a-z]{3}\d+[CP]E$"
)
_FUTURE = re.compile(r"^/[A-Z0-9]+|\d\d[A-Z]{3}FUT$|(?i:\b(futures?|fut|e-?mini)\b.*\d\d)")
# The CUSIP of a debt issue has a letter in its issue number.
_BOND = re.compile(
    r"(?i)^\d{3}\w{3}([A-Z]\w|\d[A-Z])\d$"
    r"|\d ?%.*(\d/\d|20\d\d|\bdue\b)|\d[\d./ ]* \d\d/\d\d/\d\d|\b(t-?bills?|treas(ury)? bills?)\b"
)
_MONEY_FUND_TICKER = re.compile(r"[A-Z]{3}XX")
_ACCOUNT_TYPES = {"cash", "margin", "short", ""}
_OPTION_MULTIPLIER, _BOND_MULTIPLIER = 100, 0.01  # A bond's price is a percentage of its face value.


class Instrument(NamedTuple):
    """The cells that describe one holding. An absent number is NaN, and absent text is empty."""

    symbol: str
    name: str
    type: str
    unit_price: float
    multiplier: float
    has_strike: bool
    has_expiry: bool


def is_ticker(symbol: str) -> bool:
    """Return whether `symbol` has the form of a ticker, rather than of a name, an ISIN, a CUSIP or a contract."""
    is_code = is_isin(symbol) or re.fullmatch(r"(?=.*\d.*\d.*\d)[A-Z0-9]{9}", symbol)
    return not is_code and bool(re.fullmatch(r"[\w^][\w.&/=:-]{0,13}( [A-Z])?", symbol))


def are_account_types(cells: list[str]) -> bool:
    """Detect a `Type` column in which `Cash` is the kind of account, not of the asset."""
    words = [cell.lower() for cell in cells]
    return set(words) <= _ACCOUNT_TYPES and ("margin" in words or 2 * words.count("cash") > len(words))


def classify_instrument(row: Instrument) -> tuple[str, float]:
    """Return the kind of holding, and the value of one unit at a price of 1 (NaN if unknown)."""
    type_words, text = " ".join(tokenize(row.type)), f"{row.symbol} {row.name}".strip()
    has_ticker, is_fund = is_ticker(row.symbol), bool(_FUND.search(f"{text} {row.type}"))
    # A listed fund or share may have "call", "future" or a coupon in its name, so a ticker overrides the name.
    labels = (
        [row.symbol]
        if has_ticker
        else []
        if is_fund and not _OPTION.search(row.symbol[-18:])
        else [row.symbol, row.name]
    )
    if row.has_strike or any(map(_OPTION.search, labels)) or re.search(r"\b(options?|opt)\b", type_words):
        return OTHER, _OPTION_MULTIPLIER if math.isnan(row.multiplier) else row.multiplier
    is_derivative_type = _DERIVATIVE_TYPE.search(type_words) and not (has_ticker and type_words == "other")
    if _is_cash(row, type_words) and not (is_derivative_type and type_words != "other" and "cash" not in type_words):
        return CASH, 1
    if is_derivative_type or any(map(_FUTURE.search, labels)) or row.multiplier > 1:
        return OTHER, row.multiplier
    is_bond_type = _BOND_TYPE.search(type_words) and not _FUND.search(row.type)
    if any(map(_BOND.search, labels)) or (is_bond_type and (row.has_expiry or not (has_ticker or is_fund))):
        return OTHER, _BOND_MULTIPLIER
    return (OTHER, row.multiplier) if row.has_expiry else (SECURITY, 1)


def _is_cash(row: Instrument, type_words: str) -> bool:
    """A cash label is not enough where a share has the same ticker or name, as CASH, NOK and USD do."""
    is_currency, has_cash_type = row.symbol in FIAT_CURRENCIES.split(), bool(_CASH_TYPE.search(type_words))
    has_cash_name, has_cash_symbol = (
        bool(_CASH_NAME.search(" ".join(tokenize(text)))) for text in (row.name, row.symbol)
    )
    is_at_par, is_unpriced = abs(row.unit_price - 1) < 0.005, not row.unit_price > 0
    if is_currency:
        return has_cash_type or has_cash_name or is_at_par or (is_unpriced and not row.name and row.symbol != "NOK")
    if _MONEY_FUND_TICKER.fullmatch(row.symbol):
        return True
    if is_ticker(row.symbol) and row.symbol.isupper() and row.symbol != "CASH":
        return (has_cash_type and (is_at_par or is_unpriced)) or (has_cash_name and is_at_par)
    is_fund = _FUND.search(row.name) and is_isin(row.symbol)
    return (has_cash_type or has_cash_name or has_cash_symbol) and (is_at_par or (is_unpriced and not is_fund))
