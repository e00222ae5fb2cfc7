"""Declarations of a table's columns, and their matching to headings and cells."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from candlecast.data.parsing.lexicon import FIAT_CURRENCIES, NULL_VALUES, tokenize
from candlecast.data.parsing.numbers import find_currency
from candlecast.data.parsing.times import is_time
from candlecast.data.schema.vocabulary import FIELD_HEADINGS

MAX_COLUMNS = 256
_FILLERS = {*FIAT_CURRENCIES.lower().split(), "pence", "pct", "in", "en", "em", "of", "the", "s"}
_CONTENT_RANK = 1000
_SIDE_WORDS = {"short": "short sell sold s sld verkauf vente", "long": "long buy bought l b bot kauf achat"}
_SIDE_SIGNS = {"1": "long", "+1": "long", "-1": "short"}


@dataclass(frozen=True, eq=False)
class Column:
    """How to recognize one column of a table."""

    headings: str
    """Comma-separated, in order of precedence. `*ticker` matches any heading that contains that word."""
    excluded_words: str = ""
    """Words that rule a heading out, such as `cost` for a market value."""
    accepts: Callable[[str], object] | None = None
    """A test that some non-empty cell must pass, for headings with several meanings."""
    identifies: Callable[[str], object] | None = None
    """A test that identifies the column under any heading, if every non-empty cell passes it."""
    is_sole: bool = False
    """Whether to report a further column that matches and is not used."""
    prefers_currency: bool = False
    """Whether a heading that names a currency takes precedence, as `Value in EUR` does over `Value`."""

    def excludes(self, heading: str) -> bool:
        """Return whether `heading` has one of the `excluded_words`."""
        return not set(tokenize(heading)).isdisjoint(self.excluded_words.split())


@dataclass(frozen=True, eq=False)
class Layout:
    """The declaration of one kind of table."""

    name: str
    columns: Mapping[str, Column]
    """In order of precedence: a heading that matches several columns goes to the first."""
    required: Sequence[Sequence[str]]
    """Groups of column names. A header must have one column of each group."""
    positional: Sequence[Mapping[str, Callable[[str], object]]] = ()
    """The accepted forms of a table without a header: each column in order, with a test of its cells."""

    def find_missing(self, indices: Mapping[str, int]) -> Sequence[str]:
        """Return the first required group that has no column in `indices`, or an empty sequence."""
        return next((group for group in self.required if indices.keys().isdisjoint(group)), ())


TICKER_HEADINGS = ",".join(
    [name for name in FIELD_HEADINGS["symbol"][0].split() if name != "instrument"]
    + ["*symbol,*ticker,*symbool,*symbole,*simbolo,code,epic,tidm,mnemo,kürzel"]
)
SYMBOL = Column(
    f"{TICKER_HEADINGS},instrument,{FIELD_HEADINGS['symbol'][1].replace(' ', ',')},name,company",
    excluded_words="etf fund index benchmark underlying",
    is_sole=True,
)


def has_letter(cell: str) -> bool:
    """Return whether `cell` contains a letter."""
    return any(map(str.isalpha, cell))


def is_symbol(cell: str) -> bool:
    """Return whether `cell` can be a symbol in a table without a header."""
    return bool(re.fullmatch(r"[\w^*][\w.&/=:-]{0,19}( [A-Z]{1,2})?", cell)) and not is_time(cell)


def parse_side(cell: str) -> str | None:
    """Return `long` or `short` for a cell such as `Buy`, `S` or `Sell Short`, or None."""
    words = set(tokenize(cell))
    return next((side for side, names in _SIDE_WORDS.items() if words & set(names.split())), _SIDE_SIGNS.get(cell))


SIDE = Column(
    "side,long short,l s,buy sell,b s,direction,*side,*long short,position,position type,trade,action,richtung,sens",
    excluded_words="term period gain duration horizon tax",  # Tax lots are long or short too.
    accepts=lambda cell: (parse_side(cell) and cell not in _SIDE_SIGNS) or cell == "-1",
    identifies=lambda cell: cell.lower() in ("long", "short"),
    is_sole=True,
)
CURRENCY = Column(
    "currency,ccy,currency primary,currency code,cur,curr,währung,devise,valuta,divisa,moneda,moeda,通貨,"
    "*currency,*ccy",
    excluded_words="base account cost book gain pnl result fee commission",
    accepts=lambda cell: len(cell) < 5 or find_currency(cell),
    identifies=lambda cell: len(cell) == 3 and find_currency(cell) == cell,
)


def is_null(cell: str) -> bool:
    """Return whether `cell` is empty or a placeholder such as `N/A`."""
    return cell.lower() in NULL_VALUES


@cache
def _index_headings(column: Column) -> tuple[dict[str, int], list[tuple[str, int]]]:
    """Return the rank of each exact heading and of each keyword."""
    entries = list(enumerate(entry.strip() for entry in column.headings.split(",")))
    exact = {"".join(tokenize(entry)): rank for rank, entry in reversed(entries) if not entry.startswith("*")}
    return exact, [(f" {' '.join(tokenize(entry))} ", rank) for rank, entry in entries if entry.startswith("*")]


@lru_cache(maxsize=2**14)
def _rank_heading(heading: str, layout: Layout) -> dict[str, float]:
    """Return the rank of `heading` for each column that it matches. A lower rank is a better match."""
    words, outer_words = tokenize(heading), tokenize(re.sub(r"\(.*\)|\[.*\]", " ", heading))
    keys = ["".join(words), "".join(outer_words), "".join(word for word in outer_words if word not in _FILLERS)]
    ranks: dict[str, float] = {}
    for name, column in layout.columns.items():
        exact, keywords = _index_headings(column)
        matches = [exact[key] + index / 10 for index, key in enumerate(keys) if key and key in exact]
        matches += [rank for keyword, rank in keywords if keyword in f" {' '.join(words)} " and len(words) < 8]
        if matches and not column.excludes(heading):
            ranks[name] = min(matches) - _CONTENT_RANK * bool(column.prefers_currency and find_currency(heading))
    return ranks


def find_candidates(header: Sequence[str], layout: Layout) -> Iterator[tuple[str, int, float]]:
    """Yield the column name, index and rank of each match between `header` and `layout`."""
    for index, heading in enumerate(header[:MAX_COLUMNS]):
        for name, rank in _rank_heading(heading, layout).items() if 0 < len(heading) <= 80 else ():
            yield name, index, rank


def match_columns(header: Sequence[str], layout: Layout, cells: Sequence[Sequence[str]] = ()) -> dict[str, int]:
    """Return the index in `header` of each declared column that it contains.

    Args:
        header: The headings.
        layout: The declared columns.
        cells: The distinct non-null cells under each heading. If empty, only the headings are compared.
    """
    candidates, indices = list(find_candidates(header, layout)), dict[str, int]()
    for name, column in layout.columns.items():
        ranks = {index: rank for candidate, index, rank in candidates if candidate == name}
        if cells and column.accepts:
            ranks = {i: rank for i, rank in ranks.items() if not cells[i] or any(map(column.accepts, cells[i]))}
        for index, values in enumerate(cells if column.identifies else ()):
            if values and not column.excludes(header[index]) and all(map(column.identifies or bool, values)):
                ranks.setdefault(index, _CONTENT_RANK)
        counts = {index: len(cells[index]) if cells else 1 for index in ranks if index not in indices.values()}
        if counts:  # A filled column precedes an empty one. Of equal headings, the more varied one describes the rows.
            indices[name] = min(counts, key=lambda index: (not counts[index], ranks[index], -counts[index]))
    return indices
