"""Exchange holidays and trading hours, from the lazily imported exchange_calendars package."""

import datetime
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy import exchange_calendars

from candlecast.arrays import Flags, Ints
from candlecast.data.timestamps import DAY, HOUR, MINUTE, is_on_weekmask, to_nanoseconds, to_utc, to_wall
from candlecast.errors import SettingsError
from candlecast.messages import Option


class _Market(NamedTuple):
    name: str
    currency: str
    """The unit in which most shares are quoted."""
    suffixes: str
    """The symbol suffixes that vendors use."""


# The automatically detected exchanges, most common first.
MARKETS = {
    "XNYS": _Market("NYSE", "USD", "US N O OQ"),
    "XLON": _Market("LSE", "GBp", "L LSE UK"),
    "XETR": _Market("Xetra", "EUR", "DE F XETRA"),
    "XPAR": _Market("Euronext", "EUR", "PA AS BR LS"),
    "XBOM": _Market("NSE/BSE", "INR", "NS BO NSE BSE"),
    "XSHG": _Market("Shanghai", "CNY", "SS SZ SH SHG SHE"),
    "XTKS": _Market("Tokyo", "JPY", "T JP"),
    "XHKG": _Market("HKEX", "HKD", "HK"),
    "XTSE": _Market("TSX", "CAD", "TO V"),
    "XASX": _Market("ASX", "AUD", "AX AU"),
    "XSWX": _Market("SIX", "CHF", "SW"),
    "BVMF": _Market("B3", "BRL", "SA"),
    "XMIL": _Market("Milan", "EUR", "MI"),
    "XMAD": _Market("Madrid", "EUR", "MC"),
    "XSTO": _Market("Stockholm", "SEK", "ST"),
    "XCSE": _Market("Copenhagen", "DKK", "CO"),
    "XOSL": _Market("Oslo", "NOK", "OL"),
    "XHEL": _Market("Helsinki", "EUR", "HE"),
    "XTAI": _Market("TWSE", "TWD", "TW TWO"),
    "XSES": _Market("SGX", "SGD", "SI"),
    "XIDX": _Market("IDX", "IDR", "JK"),
    "XIST": _Market("Borsa Istanbul", "TRY", "IS"),
    "XWAR": _Market("Warsaw", "PLN", "WA WAR"),
    "XMOS": _Market("MOEX", "RUB", "ME MCX"),
    "XJSE": _Market("JSE", "ZAc", "JO JSE"),
    "XMEX": _Market("BMV", "MXN", "MX"),
    "XBKK": _Market("SET", "THB", "BK"),
    "XKLS": _Market("Bursa Malaysia", "MYR", "KL KLSE"),
    "XNZE": _Market("NZX", "NZD", "NZ"),
    "XWBO": _Market("Vienna", "EUR", "VI"),
    "XDUB": _Market("Dublin", "EUR", "IR"),
    "XTAE": _Market("TASE", "ILA", "TA"),
    "XSAU": _Market("Tadawul", "SAR", "SR"),
    "XKAR": _Market("PSX", "PKR", "KAR"),
    "XPHS": _Market("PSE", "PHP", "PS PSE"),
    "XBUE": _Market("BYMA", "ARS", "BA"),
    "XSGO": _Market("Santiago", "CLP", "SN"),
    "XBOG": _Market("BVC", "COP", "CL"),
    "XLIM": _Market("Lima", "PEN", "LIM"),
    "ASEX": _Market("Athens", "EUR", "AT"),
    "XPRA": _Market("Prague", "CZK", "PR"),
    "XBUD": _Market("Budapest", "HUF", "BD BUD"),
    "XBSE": _Market("Bucharest", "RON", "RO"),
    "XKRX": _Market("KRX", "KRW", "KS KQ KO"),
}
_INDIAN_ALIASES = {"NSE": "XBOM", "XNSE": "XBOM"}  # The two Indian exchanges share hours and holidays.
# The module and class of each calendar that does not follow the library's naming convention.
_IRREGULAR_CLASSES = {
    "24/7": ("always_open", "AlwaysOpenCalendar"),
    "24/5": ("weekday_calendar", "WeekdayCalendar"),
    "us_futures": ("us_futures_calendar", "QuantopianUSFuturesCalendar"),
}


@dataclass(frozen=True)
class Exchange:
    """An exchange's trading schedule. Days count from 1970-01-01; times of day are nanoseconds in local time."""

    code: str

    @classmethod
    def from_name(cls, name: str) -> Exchange:
        """Look up an exchange by case-insensitive code or alias. Raise `SettingsError` if `name` is unknown."""
        codes = {code.upper(): code for code in exchange_calendars.get_calendar_names()} | _INDIAN_ALIASES
        if name.upper() not in codes:
            suggestions = get_close_matches(name.upper(), codes, n=1)
            hint = f" Did you mean {suggestions[0]}?" if suggestions else ""
            raise SettingsError(
                t"Unknown {Option('calendar', name)}.{hint} "
                t"Use 24/7, weekdays or an exchange's name or code, such as NYSE, LSE or XTKS."
            )
        return cls(exchange_calendars.resolve_alias(codes[name.upper()]))

    @classmethod
    def from_symbol(cls, symbol: str) -> Exchange | None:
        """Return the exchange that the suffix of `symbol` indicates, or None."""
        stem, _, suffix = symbol.upper().rpartition(".")
        return next((cls(code) for code, market in MARKETS.items() if stem and suffix in market.suffixes.split()), None)

    @property
    def display_name(self) -> str:
        """The name by which traders know the exchange, such as NYSE."""
        return MARKETS[self.code].name if self.code in MARKETS else self.code

    @property
    def currency(self) -> str | None:
        """The unit in which most of its shares are quoted, such as `GBp`."""
        return MARKETS[self.code].currency if self.code in MARKETS else None

    @property
    def zone(self) -> str:
        return str(_load_rules(self.code).tz)

    @property
    def weekmask(self) -> str:
        return str(_load_rules(self.code).weekmask)

    @property
    def last_published_day(self) -> int | None:
        """The last day covered by annually published holidays, or None if the rules are open-ended."""
        return _find_last_published_day(self.code)

    def is_in_trading_week(self, days: Ints) -> Flags:
        """Return a mask of the `days` in the trading week then in effect. Tel Aviv's changed in 2026."""
        mask = is_on_weekmask(days, self.weekmask)
        for first, last, weekmask in getattr(_load_rules(self.code), "special_weekmasks", None) or ():
            rows = (first is None or days >= first.value // DAY) & (last is None or days <= last.value // DAY)
            mask = np.where(rows, is_on_weekmask(days, weekmask), mask)
        return mask

    def is_session(self, days: Ints) -> Flags:
        """Return a mask of the `days` on which the exchange is open."""
        return self.is_in_trading_week(days) & ~np.isin(days, self.get_holidays(int(days.min()), int(days.max())))

    def get_holidays(self, first_day: int, last_day: int) -> Ints:
        """Return the sorted holidays of a range that contains `first_day` to `last_day`."""
        # Evaluating one year costs nearly as much as thirty, so a single cached range serves most calls.
        return _compute_holidays(
            self.code, min(_to_year(first_day), 2000), max(_to_year(last_day), datetime.date.today().year + 2)
        )

    def get_hours(self, day: int) -> tuple[int, int]:
        """Return the regular opening and closing times of day in effect on `day`."""
        rules, days = _load_rules(self.code), np.array([day])
        return int(_get_effective_times(rules.open_times, days)[0]), int(
            _get_effective_times(rules.close_times, days)[0]
        )

    def get_closes(self, days: Ints) -> Ints:
        """Return the regular close of each of the sorted `days`, in UTC nanoseconds. It bounds any early close."""
        first_day, closes = _compute_closes(self.code, _to_year(days[0]) // 10 * 10, _to_year(days[-1]))
        return closes[days - first_day]

    def get_actual_close(self, day: int) -> int:
        """Return the close of `day` in UTC nanoseconds, accounting for early closes."""
        if (early_close := self.get_early_closes(day, day).get(day)) is None:
            return int(self.get_closes(np.array([day]))[0])
        return int(to_utc(np.array([day * DAY + early_close]), self.zone)[0])

    def get_early_closes(self, first_day: int, last_day: int) -> dict[int, int]:
        """Map each early-close day in the years of `first_day` to `last_day` to its closing time of day."""
        return _compute_early_closes(self.code, _to_year(first_day), _to_year(last_day))


def _to_year(day: int) -> int:
    return (datetime.date(1970, 1, 1) + datetime.timedelta(int(day))).year


def _to_days(dates: Any) -> Ints:
    return to_nanoseconds(pd.DatetimeIndex(dates)) // DAY


@cache
def _load_rules(code: str) -> Any:
    """Return an uninitialized calendar: `__init__` builds a schedule, at 20 times the cost of reading the rules."""
    module_name, class_name = _IRREGULAR_CLASSES.get(code) or (
        f"exchange_calendar_{code.lower()}",
        f"{code}ExchangeCalendar",
    )
    calendar_class = getattr(import_module(f"exchange_calendars.{module_name}"), class_name)
    return calendar_class.__new__(calendar_class)


@cache
def _find_last_published_day(code: str) -> int | None:
    rules = _load_rules(code)
    last_years = [] if rules.bound_max() is None else [rules.bound_max().year]
    # Several ad hoc holidays in each recent year imply annual publication, even if no bound is declared.
    years, counts = np.unique(pd.DatetimeIndex(list(rules.adhoc_holidays)).year, return_counts=True)
    if len(years) >= 5 and years[-1] - years[-5] == 4 and counts[-5:].sum() >= 15:
        last_years.append(int(years[-1]))
    return int(_to_days([f"{min(last_years)}-12-31"])[0]) if last_years else None


@lru_cache(maxsize=2048)
def _compute_holidays(code: str, first_year: int, last_year: int) -> Ints:
    rules = _load_rules(code)
    first, last = pd.Timestamp(first_year, 1, 1), pd.Timestamp(last_year, 12, 31)
    regular_holidays = rules.regular_holidays
    days = _to_days(list(rules.adhoc_holidays))
    if regular_holidays is not None:
        days = np.r_[days, _to_days(regular_holidays.holidays(first, last))]
    return np.unique(days[(days >= first.value // DAY) & (days <= last.value // DAY)])


def _get_effective_times(schedule: Any, days: Ints) -> Ints:
    """Look up `days` in `schedule`, an ascending sequence of (effective date, time of day)."""
    change_days = _to_days([start_date for start_date, _ in schedule[1:]])
    times = np.array([time.hour * HOUR + time.minute * MINUTE for _, time in schedule])
    return times[change_days.searchsorted(days, side="right")]


@lru_cache(maxsize=64)
def _compute_closes(code: str, first_year: int, last_year: int) -> tuple[int, Ints]:
    rules = _load_rules(code)
    days = np.arange(*_to_days([f"{first_year}-01-01", f"{last_year + 1}-01-01"]))
    wall = (days + rules.close_offset) * DAY + _get_effective_times(rules.close_times, days)
    return int(days[0]), to_utc(wall, str(rules.tz))


@lru_cache(maxsize=64)
def _compute_early_closes(code: str, first_year: int, last_year: int) -> dict[int, int]:
    try:
        calendar = type(_load_rules(code))(start=f"{first_year}-01-01", end=f"{last_year}-12-31")
    except ValueError:  # The library does not cover these years.
        return {}
    closes = to_wall(to_nanoseconds(pd.DatetimeIndex(calendar.closes[calendar.early_closes])), str(calendar.tz))
    return {int(close // DAY): int(close % DAY) for close in closes}
