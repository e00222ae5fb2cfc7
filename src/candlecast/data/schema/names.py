"""Mapping of headings to fields, and extraction of each column's heading and symbol from the header rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from candlecast.data.parsing.lexicon import FIAT_CURRENCIES, tokenize
from candlecast.data.parsing.numbers import is_number
from candlecast.data.parsing.table import DecimalMark
from candlecast.data.quotes import BAR_FIELDS, PRICE_FIELDS
from candlecast.data.schema import vocabulary

Header = Sequence[Sequence[str]]
_MAX_HEADER_ROWS = 6


AMBIGUOUS_RANK = 2
"""Headings of this rank or higher, such as Last or Value, may not be the close."""
MENTION_RANK = 0.9

_BRACKETS = re.compile(r"[(\[].*?[)\]]|^\d[a-z]?\. ")
_ASIAN_SCRIPT = re.compile(r"[\u0590-\u1dff\u3040-\ud7af]")
_MAX_HEADING_LENGTH = 80


class ColumnRole(NamedTuple):
    """The field that a heading identifies."""

    field: str
    rank: float
    """Precedence among headings for the same field. The lowest rank is selected."""


_ROLES = {
    "".join(tokenize(name)): ColumnRole(field, rank)
    for field, ranks in vocabulary.FIELD_HEADINGS.items()
    for rank, names in enumerate(ranks)
    for name in names.split()
}
_FILLERS, _DERIVED_WORDS, _NON_PRICE_WORDS, _VOLUME_WORDS, _DECIMAL_COMMA_WORDS = (
    set(tokenize(word_list))
    for word_list in (
        vocabulary.FILLERS,
        vocabulary.DERIVED_WORDS,
        vocabulary.NON_PRICE_WORDS,
        vocabulary.VOLUME_WORDS,
        vocabulary.DECIMAL_COMMA_WORDS,
    )
)
_PREFIXES, _SUFFIXES = (["", *tokenize(word_list)] for word_list in (vocabulary.PREFIXES, vocabulary.SUFFIXES))
_FIELDS_BY_KEYWORD = {name: role.field for name, role in _ROLES.items() if role.field in PRICE_FIELDS and not role.rank}
_FIELDS_BY_KEYWORD |= dict.fromkeys(_VOLUME_WORDS, "volume") | dict.fromkeys(("symbol", "ticker"), "symbol")
_UNSPACED_KEYWORDS = [
    name
    for name in (*_FIELDS_BY_KEYWORD, *_DERIVED_WORDS)
    if _ASIAN_SCRIPT.match(name) and (len(name) > 1 or name in _DERIVED_WORDS)
]


@lru_cache(maxsize=4096)
def match_heading(heading: str) -> ColumnRole | None:
    """Return the role of a heading that consists only of a field name, or None."""
    if len(heading) > _MAX_HEADING_LENGTH:
        return None
    all_tokens = tokenize(heading)
    for distance, key in enumerate(_generate_keys(heading, all_tokens)):
        if role := _ROLES.get(key) or _match_compound(key):
            # Prefer `Volume BTC`, in units of the asset, to `Volume USD`.
            is_turnover = role.field == "volume" and bool({"usd", "usdt", "eur"} & set(all_tokens))
            return ColumnRole(role.field, role.rank + min(distance, 1) / 10 + is_turnover / 2)
    return None


def _generate_keys(heading: str, all_tokens: list[str]) -> Iterator[str]:
    unbracketed_tokens = tokenize(_BRACKETS.sub(" ", unicodedata.normalize("NFKC", heading)))
    for tokens in (
        (all_tokens,)
        if _DERIVED_WORDS & (set(all_tokens) - set(unbracketed_tokens))
        else (all_tokens, unbracketed_tokens)
    ):
        yield "".join(tokens)
        yield "".join(word for word in tokens if word not in _FILLERS)
    if "price" in unbracketed_tokens and set(unbracketed_tokens) <= _FILLERS | {"market"}:
        yield "price"
    if (
        len(unbracketed_tokens) == 2
        and unbracketed_tokens[0] == "volume"
        and unbracketed_tokens[1] not in _DERIVED_WORDS
    ):  # Volume BTC
        yield "volume"


def _match_compound(word: str) -> ColumnRole | None:
    """Match a field name with an affix, such as Tageshoch, Eröffnungspreis or DlyClose."""
    for prefix in filter(word.startswith, _PREFIXES):
        for suffix in filter(word.endswith, _SUFFIXES):
            stem = word[len(prefix) : len(word) - len(suffix)]
            if (role := _ROLES.get(stem)) and role.field in BAR_FIELDS and role.rank <= AMBIGUOUS_RANK:
                return ColumnRole(role.field, role.rank + 0.05)
    return None


@lru_cache(maxsize=4096)
def _find_mentioned_field(heading: str) -> str | None:
    """Return the single field mentioned in a longer heading such as CH_TRADE_HIGH_PRICE, or None."""
    tokens = tokenize(heading[:_MAX_HEADING_LENGTH])
    joined = "".join(tokens)
    keywords = {*tokens, *(name for name in _UNSPACED_KEYWORDS if name in joined)}
    fields = {
        _FIELDS_BY_KEYWORD[name]
        for name in keywords
        if name in _FIELDS_BY_KEYWORD and (len(name) > 2 or not name.isascii())
    }
    has_period = any(re.fullmatch(r"\d+[mwy]|(lag|ma|sma|ema)\d+", part) for part in tokens)  # 12m Low, Close_lag1
    return (
        fields.pop()
        if len(fields) == 1 and not has_period and not keywords & (_DERIVED_WORDS | _NON_PRICE_WORDS)
        else None
    )


def match_headings(headings: Sequence[str]) -> list[ColumnRole | None]:
    """Apply `match_heading` to a row. Single letters match if o, h, l and c are all present."""
    letters = [re.sub(r"^(mid|bid)\W?_?(?=.$)", "", heading.strip().lower()) for heading in headings]
    abbreviated = set("ohlc") <= set(letters)
    return [
        ColumnRole(vocabulary.FIELD_LETTERS[letter], 0.5 + heading.lower().startswith("bid") / 10)
        if abbreviated and letter in vocabulary.FIELD_LETTERS
        else match_heading(heading)
        for heading, letter in zip(headings, letters, strict=True)
    ]


def infer_column_roles(headings: Sequence[str]) -> list[ColumnRole | None]:
    """Match headings, including partial matches that complete a bar. In isolation, "High Yield" is a name."""
    exact = match_headings(headings)
    mentions = [None if role else _find_mentioned_field(heading) for role, heading in zip(exact, headings, strict=True)]
    mentions = [field if field and mentions.count(field) == 1 else None for field in mentions]
    nav_indices = [index for index, heading in enumerate(headings) if _is_nav(heading)]
    if len(nav_indices) == 1:  # Several NAV columns are separate funds.
        exact[nav_indices[0]] = exact[nav_indices[0]] or _ROLES["nav"]
    completes_bar = len({*mentions, *(role.field for role in exact if role)} & set(PRICE_FIELDS)) >= 3
    return [
        ColumnRole(field, MENTION_RANK) if field and (completes_bar or field == "volume") else role
        for role, field in zip(exact, mentions, strict=True)
    ]


def _is_nav(heading: str) -> bool:
    tokens = tokenize(heading[:_MAX_HEADING_LENGTH])
    return ("nav" in tokens or "netassetvalue" in "".join(tokens)) and not (_DERIVED_WORDS | _NON_PRICE_WORDS) & set(
        tokens
    )


def infer_locale_mark(headings: Sequence[str]) -> DecimalMark | None:
    """Return the decimal mark of the headings' language. English implies none, since all locales use it."""
    text = " ".join(headings[:40])
    return "point" if _ASIAN_SCRIPT.search(text) else "comma" if _DECIMAL_COMMA_WORDS & set(tokenize(text)) else None


def is_ticker(text: str) -> bool:
    """Return whether `text` has the form of a ticker: true for BTC and ^GSPC, false for USD and Apple Inc."""
    return bool(re.fullmatch(r"\^?[A-Z][A-Z0-9./=-]{0,11}", text)) and text not in FIAT_CURRENCIES.split()


def are_tickers(headings: Sequence[str]) -> bool:
    """Return whether numeric columns' headings are all symbols. LOW, OPEN, SPOT and C are tickers as well as fields."""
    text = "".join(headings)
    have_ticker_form = all(re.fullmatch(r"(?i)(?!close$|price$)[A-Z0-9.^=-]{1,10}", heading) for heading in headings)
    roles = match_headings(headings) if have_ticker_form and (text.isupper() or text.islower()) else []
    unknown = {heading.lower() for matched_role, heading in zip(roles, headings, strict=False) if matched_role is None}
    if all(map(is_derived, unknown - set(vocabulary.TRADE_SIZES.split()))):
        return False
    if sum(map(bool, roles)) <= 0.4 * len(roles) and len(text) < 4.5 * len(roles):
        return True
    unambiguous_fields = {role.field for role in roles if role and role.rank < AMBIGUOUS_RANK}
    return text.isupper() and "close" not in unambiguous_fields and not {"high", "low"} <= unambiguous_fields


def is_derived(heading: str) -> bool:
    """Detect a derived column such as "Prev. Close". "Dow Jones Industrial Average" has too many other words."""
    tokens = set(tokenize(heading))
    other_tokens = [part for part in tokens - _DERIVED_WORDS - _FILLERS if part not in _ROLES and not part.isdigit()]
    return bool(tokens & (_DERIVED_WORDS - {"adj", "adjusted"})) and len(other_tokens) < 2


def split_heading(heading: str) -> tuple[str, str] | None:
    """Return (symbol, field heading) for `AAPL.Close`, `Close_AAPL`, `AAPL Adj Close` or `('Close', 'AAPL')`."""
    heading = re.sub(r"""[()'"]""", "", heading[:_MAX_HEADING_LENGTH]).strip()
    splits = [
        (heading[: separator.start()], heading[separator.end() :]) for separator in re.finditer(r"[ _.,:|/-]+", heading)
    ]
    candidates = [
        pair for left, right in splits for pair in ((left, right), (right, left)) if _is_symbol_and_field(*pair)
    ]
    return min(candidates, key=lambda pair: len(pair[0]), default=None)


def _is_symbol_and_field(symbol: str, name: str) -> bool:
    role = _ROLES.get("".join(tokenize(name)))
    if role is None or role.field not in (*BAR_FIELDS, "split"):
        return False
    if is_ticker(symbol):
        return True
    # Exclude "Prev Close", "Trade High Price", and one heading in two languages.
    mentioned_field = _find_mentioned_field(symbol)
    return not (_DERIVED_WORDS | _NON_PRICE_WORDS) & set(tokenize(symbol)) and not (
        mentioned_field == role.field or (mentioned_field and role.rank)
    )


def extract_headings(header: Header, width: int) -> tuple[list[str], list[str] | None]:
    """Return the heading of each column, and each column's symbol if the header has two levels, or else None."""
    header = header[-_MAX_HEADER_ROWS:]
    field_counts = [sum(bool(role and role.field in BAR_FIELDS) for role in match_headings(row)) for row in header]
    cell_counts = [sum(map(bool, row)) for row in header]
    candidates = [
        index
        for index in range(len(header))
        if cell_counts[index] >= max(cell_counts) / 2 and (cell_counts[index] > 1 or width == 2)
    ]
    if not candidates:
        return [""] * width, None
    main_index = max(
        candidates,
        key=lambda index: (
            field_counts[index] >= (cell_counts[index] - 1) / 2,
            field_counts[index] > 0,
            _has_date_heading(header[index]),
            index,
        ),
    )
    names = _join_row_above(header, main_index)
    symbols = _find_symbol_row(header, main_index) if field_counts[main_index] else None
    for row in header[main_index + 1 :]:  # pandas puts the name of the index on a row of its own.
        if sum(map(bool, row)) <= 2:
            names = [cell if match_heading(cell) else name for cell, name in zip(row, names, strict=True)]
    if symbols is None and not any(
        role and role.field in ("close", "adj_close") and role.rank < AMBIGUOUS_RANK for role in match_headings(names)
    ):
        return _split_headings(names)
    return names, symbols


def _join_row_above(header: Header, main_index: int) -> list[str]:
    """Join headings that span two rows, such as "Closing" above "Price"."""
    above = header[main_index - 1] if main_index else [""] * len(header[main_index])
    return [
        f"{top} {name}" if name.lower() == "price" and _find_mentioned_field(top) and not is_ticker(top) else name
        for top, name in zip(above, header[main_index], strict=True)
    ]


def _has_date_heading(row: Sequence[str]) -> bool:
    return any(role and role.field == "date" for role in match_headings(row))


def _find_symbol_row(header: Header, main_index: int) -> list[str] | None:
    price_indices = [
        index
        for index, role in enumerate(match_headings(header[main_index]))
        if role and role.field in BAR_FIELDS and index
    ]
    repeated = max(Counter(header[main_index][index] for index in price_indices).values(), default=0) > 1
    for row_index in sorted(range(len(header)), key=lambda line: abs(line - main_index)):
        row = header[row_index]
        first_role = match_heading(row[0])
        labelled = first_role is not None and first_role.field == "symbol"
        symbols = _fill_merged_cells(["" if labelled else row[0], *row[1:]])
        if row_index == main_index or not price_indices or not all(symbols[index] for index in price_indices):
            continue
        if (
            len({_find_mentioned_field(row[index]) for index in price_indices if not is_ticker(row[index])} - {None})
            > 1
        ):
            continue  # This row repeats the headings in other words.
        distinct = len({(symbols[index], header[main_index][index]) for index in price_indices}) == len(price_indices)
        all_equal = len({row[index] for index in price_indices}) == 1 and not row[0]
        is_single_ticker = abs(row_index - main_index) == 1 and all_equal and is_ticker(row[price_indices[0]])
        if distinct and (repeated or (labelled and all(row[index] for index in price_indices)) or is_single_ticker):
            return symbols
    return None


def _fill_merged_cells(row: Sequence[str]) -> list[str]:
    """Forward-fill the empty cells that a merged cell leaves to its right."""
    cells: list[str] = []
    for cell in row:
        cells.append(cells[-1] if cells and (not cell or cell.startswith("Unnamed: ")) else cell)
    return cells


def _split_headings(names: list[str]) -> tuple[list[str], list[str] | None]:
    pairs = [None if match_heading(name) or is_number(name) else split_heading(name) for name in names]
    symbols_with_close = {
        pair[0] for pair in pairs if pair and (role := match_heading(pair[1])) and role.field in ("close", "adj_close")
    }
    split_count = sum(pair[0] in symbols_with_close for pair in pairs if pair)
    if split_count < max((sum(map(bool, names)) - 1) / 2, 1 if any(map(is_ticker, symbols_with_close)) else 2):
        return names, None
    all_ambiguous = all(
        matched_role.rank >= AMBIGUOUS_RANK for pair in pairs if pair and (matched_role := match_heading(pair[1]))
    )
    has_close = any(matched_role and matched_role.field == "close" for matched_role in infer_column_roles(names))
    # With a NAV column, "Sale" in "Sale Price" is not a symbol.
    if all_ambiguous and has_close and not any(map(is_ticker, symbols_with_close)):
        return names, None
    return [pair[1] if pair else name for pair, name in zip(pairs, names, strict=True)], [
        pair[0] if pair and pair[0] in symbols_with_close else "" for pair in pairs
    ]
