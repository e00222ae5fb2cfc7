"""Inference of a symbol's calendar from its bar timestamps."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from candlecast.arrays import Flags, Ints
from candlecast.data.calendars.exchanges import MARKETS, Exchange
from candlecast.data.calendars.kinds import (
    EVERY_DAY,
    WEEKDAYS,
    Calendar,
    DailyCalendar,
    IntradayCalendar,
    PeriodCalendar,
)
from candlecast.data.timestamps import (
    DAY,
    HOUR,
    MINUTE,
    MONTH,
    WEEK,
    Timestamps,
    compute_weekday,
    is_on_weekmask,
    to_datetime_index,
    to_wall,
)

_HOLIDAY_TRADE_PROBABILITY = 0.03
"""The probability of a trade on a listed holiday; both vendor data and holiday lists contain errors."""
_MAX_MISMATCH_FRACTION = 0.2
_MIN_LOG_LIKELIHOOD_RATIO = 10.0
"""Corresponds to odds of about 500 to 1 after correcting for the number of exchanges tested."""


_GENERIC_WEEKMASKS = {"24/7": EVERY_DAY, "crypto": EVERY_DAY, "weekdays": WEEKDAYS, "24/5": WEEKDAYS, "fx": WEEKDAYS}
_CURRENCY = "(USD|EUR|GBP|JPY|CHF|AUD|CAD|NZD|XAU|XAG)"
_CURRENCY_PAIR = re.compile(rf"=X$|{_CURRENCY}[/_ -]?{_CURRENCY}(?![A-Z])", re.IGNORECASE)
_CRYPTO_SYMBOL = re.compile(r"-(USD|EUR|BTC)(\.CC)?$|USD[TC]|^(BTC|ETH)[/_ -]?(USD|EUR)", re.IGNORECASE)
_NEW_YORK = "America/New_York"
_MIN_TRADES_PER_WEEKDAY = 3  # Required before a weekday without trades is classified as a weekend day.
_RECENT_PERIODS = 260
_RECENT_DAYS = 730
_TEMPLATE_DAYS = 28
_MAX_SESSION_LENGTH = 10 * HOUR


def infer_calendar(
    symbol: str, stamps: Timestamps, size: int, traded: Flags, calendar_name: str | None
) -> tuple[Calendar, bool]:
    """Infer the calendar of a series of bars.

    Args:
        symbol: Its suffix or pattern is a hint for the exchange or asset class.
        stamps: Sorted bar timestamps.
        size: The bar interval in nanoseconds.
        traded: False for bars without a trade.
        calendar_name: The `calendar` option, or None to detect the trading days.

    Returns:
        The calendar, and whether the end times of the bars are known.
    """
    exchange = resolve_exchange(calendar_name)
    weekmask = (
        None if calendar_name is None else exchange.weekmask if exchange else _GENERIC_WEEKMASKS[calendar_name.lower()]
    )
    if size > DAY:
        return _infer_period_calendar(symbol, stamps.wall // DAY, size, exchange, weekmask), False
    recent = slice(int(stamps.sort_key.searchsorted(stamps.sort_key[-1] - _RECENT_DAYS * DAY)), None)
    stamps, traded = stamps[recent], traded[recent]
    if size < DAY:
        return _infer_intraday_calendar(symbol, stamps, size, exchange, weekmask)
    days = stamps.wall // DAY
    is_confident = exchange is not None
    if weekmask is None:
        weekmask = _infer_weekmask(days[~infer_weekend(days, traded)[compute_weekday(days)]])
        exchange, is_confident = _match_date_range(symbol, days, traded, _iter_candidates(symbol, weekmask))
        weekmask = exchange.weekmask if exchange else weekmask
    if exchange or stamps.utc is None:
        return DailyCalendar(size=DAY, weekmask=weekmask, exchange=exchange), is_confident
    day_start = int((stamps.utc - stamps.wall).max())
    if weekmask == EVERY_DAY:
        return DailyCalendar(size=DAY, day_start=day_start if day_start < 23 * HOUR else 0), True
    return DailyCalendar(size=DAY, weekmask=weekmask), False


def resolve_exchange(name: str | None) -> Exchange | None:
    """Resolve the `calendar` option to an exchange, or to None if it is unset or generic, such as `24/7`.

    Raises:
        SettingsError: `name` is not a known calendar.
    """
    return None if name is None or name.lower() in _GENERIC_WEEKMASKS else Exchange.from_name(name)


def infer_weekend(days: Ints, traded: Flags) -> Flags:
    """Return a mask over weekdays, from Monday, that marks Friday, Saturday or Sunday if it has almost no trades."""
    trade_counts = np.bincount(compute_weekday(days[traded]), minlength=7)
    median_count = np.median(trade_counts[:4])
    return np.asarray(
        (np.arange(7) >= 4) & (trade_counts <= 0.05 * median_count) & (median_count >= _MIN_TRADES_PER_WEEKDAY)
    )


def _infer_weekmask(days: Ints) -> str:
    # An eight-week window detects a changed trading week quickly. Sparse data needs a longer window.
    is_dense = len(days) >= 40 and days[-1] - days[-40] <= 63
    counts = np.bincount(compute_weekday(days[-40 if is_dense else -260 :]), minlength=7)
    is_active = counts >= (0.5 if is_dense else 0.35) * counts.max()
    if len(days) < 15 or is_active[:4].sum() < 4:
        return EVERY_DAY if is_active[5:].any() else WEEKDAYS
    return "".join("1" if flag else "0" for flag in is_active) if is_active[5:].any() else WEEKDAYS


def _iter_candidates(symbol: str, weekmask: str) -> Iterator[Exchange]:
    if weekmask == EVERY_DAY or _CURRENCY_PAIR.search(symbol):
        return
    if suffix_exchange := Exchange.from_symbol(symbol):
        yield suffix_exchange
    yield from map(Exchange, MARKETS if weekmask == WEEKDAYS else ("XTAE", "XSAU"))


def _match_date_range(
    symbol: str, days: Ints, traded: Flags, candidates: Iterable[Exchange]
) -> tuple[Exchange | None, bool]:
    span = np.arange(days[0], days[-1] + 1)
    return match_holidays(symbol, span, ~np.isin(span, days), np.isin(span, days[~traded]), candidates)


def _infer_period_calendar(
    symbol: str, days: Ints, size: int, exchange: Exchange | None, weekmask: str | None
) -> PeriodCalendar:
    days = days[-_RECENT_PERIODS:]
    if size % MONTH == 0:
        median_day = int(np.median(to_datetime_index(days[-60:] * DAY).day))
        anchor = 31 if median_day >= 27 else 1 if median_day <= 4 else median_day
        is_first, is_last, on_sessions = anchor == 1, anchor == 31, not (compute_weekday(days[-60:]) > 4).any()
    else:
        anchor = int(np.bincount(compute_weekday(days[-60:])).argmax())
        is_first, is_last, on_sessions = (
            (anchor == 0, anchor == 4, False) if size % WEEK == 0 else (False, False, False)
        )
    calendar = PeriodCalendar(size=size, anchor=anchor, named_by="first" if is_first else "last" if is_last else None)
    if weekmask is None:
        exchange = Exchange.from_symbol(symbol)
        weekmask = exchange.weekmask if exchange else EVERY_DAY if _CRYPTO_SYMBOL.search(symbol) else WEEKDAYS
        if calendar.named_by and len(skipped := _find_skipped_weekdays(calendar, days[:-1])):
            evaluated_days = np.union1d(days[:-1], skipped)
            absent, candidates = np.isin(evaluated_days, skipped), _iter_candidates(symbol, WEEKDAYS)
            exchange, _ = match_holidays(
                symbol, evaluated_days, absent, np.zeros(len(evaluated_days), bool), candidates
            )
            on_sessions = on_sessions or (exchange is not None and size % WEEK == 0)
    return replace(calendar, weekmask=weekmask, exchange=exchange, on_sessions=on_sessions)


def _find_skipped_weekdays(calendar: PeriodCalendar, days: Ints) -> Ints:
    """Return the weekdays between each label and its period boundary, which are implied holidays."""
    bounds = np.sort([days, calendar.align_to_anchor(days)], axis=0)
    spanned_days = np.array([day for first, last in bounds.T for day in range(first, last + 1)], np.int64)
    return np.setdiff1d(spanned_days[is_on_weekmask(spanned_days, WEEKDAYS)], days)


def _infer_intraday_calendar(
    symbol: str, stamps: Timestamps, size: int, exchange: Exchange | None, weekmask: str | None
) -> tuple[Calendar, bool]:
    has_zone = stamps.utc is not None
    recent_stamps = stamps[int(stamps.sort_key.searchsorted(stamps.sort_key[-1] - _TEMPLATE_DAYS * DAY)) :]
    if weekmask == EVERY_DAY or (weekmask is None and _is_always_open(recent_stamps.sort_key, size)):
        return IntradayCalendar(size=size), has_zone
    calendar = IntradayCalendar(size=size, weekmask=weekmask or WEEKDAYS, exchange=exchange)
    if exchange or (weekmask is None and not _trades_overnight(recent_stamps.wall, size)):
        calendar = _attach_exchange(calendar, symbol, stamps, recent_stamps)
    if stamps.sort_key[-1] - stamps.sort_key[0] < _MAX_SESSION_LENGTH and not (
        exchange or _matches_exchange_hours(calendar, recent_stamps)
    ):
        return IntradayCalendar(size=size), has_zone  # A partial session does not determine the closing time.
    if calendar.clock is None and size <= HOUR and (clock := _infer_schedule_zone(stamps, size)):
        calendar = replace(calendar, clock=clock, zone=None if has_zone else "UTC")
    if calendar.clock:
        utc = recent_stamps.sort_key if has_zone or calendar.zone == "UTC" else None
        wall = recent_stamps.wall if utc is None else to_wall(utc, calendar.clock)
    else:
        calendar, wall = replace(calendar, clock=stamps.zone), recent_stamps.wall
    slots = _infer_slots(wall, size, calendar)
    if calendar.exchange is None and slots[5] and slots[6]:
        calendar = replace(calendar, weekmask=EVERY_DAY)
    return replace(calendar, slots=slots), has_zone or calendar.zone is not None


def _matches_exchange_hours(calendar: IntradayCalendar, recent_stamps: Timestamps) -> bool:
    return (
        calendar.exchange is not None
        and _find_matching_zone(calendar.exchange, recent_stamps, calendar.size) is not None
    )


def _infer_schedule_zone(stamps: Timestamps, size: int) -> str | None:
    """Return the zone whose DST rules the trading hours follow, if it differs from that of the timestamps."""
    steps = np.diff(stamps.sort_key)
    gap_indices = np.flatnonzero(steps >= size + HOUR)
    if not (weekend_indices := np.flatnonzero(steps > DAY)).size:
        return None
    session_bounds = stamps[np.r_[gap_indices, gap_indices + 1]]

    def score_regularity(wall: Ints) -> int:
        return int((np.unique(wall % DAY, return_counts=True)[1] ** 2).sum())

    source_score = score_regularity(session_bounds.wall)
    # Currencies and CME's futures open the week at 17:00 or 18:00 in New York.
    reopen_times = to_wall(stamps.sort_key[weekend_indices + 1], _NEW_YORK)
    reopens_in_new_york = (
        np.mean((compute_weekday(reopen_times // DAY) == 6) & np.isin(reopen_times % DAY // HOUR, (17, 18))) > 0.5
    )
    if stamps.utc is None:
        return (
            _NEW_YORK
            if reopens_in_new_york and score_regularity(to_wall(session_bounds.sort_key, _NEW_YORK)) > source_score
            else None
        )
    scores = {
        zone: score_regularity(to_wall(session_bounds.sort_key, zone))
        for zone in (_NEW_YORK, "Europe/London", "Australia/Sydney")
    }
    best_zone = max(scores, key=scores.__getitem__)
    return (
        best_zone
        if scores[best_zone] > source_score or (scores[best_zone] == source_score and reopens_in_new_york)
        else None
    )


def _is_always_open(times: Ints, size: int) -> bool:
    steps = np.diff(times)
    if times[-1] - times[0] < WEEK:
        has_saturday = (compute_weekday((times - 6 * HOUR) // DAY) == 5).any()
        is_contiguous = times[-1] - times[0] >= _MAX_SESSION_LENGTH and steps.max() <= max(size, 30 * MINUTE)
        return bool(has_saturday or (is_contiguous and compute_weekday(times[-1:] // DAY)[0] != 4))
    occupied_bins = np.unique(times % WEEK // max(size, 4 * HOUR))
    return bool(len(occupied_bins) >= 0.95 * (WEEK // max(size, 4 * HOUR)))


def _trades_overnight(wall: Ints, size: int) -> bool:
    bin_size = max(size, HOUR)
    return len(np.unique(wall % DAY // bin_size)) * bin_size > 20 * HOUR


def _attach_exchange(
    calendar: IntradayCalendar, symbol: str, stamps: Timestamps, recent_stamps: Timestamps
) -> IntradayCalendar:
    """Identify the exchange from trading hours and holidays, and infer the zone of naive timestamps."""
    weekmask = _infer_weekmask(np.unique(stamps.wall // DAY))
    requested = calendar.exchange
    candidates = (
        [requested] if requested else list(_iter_candidates(symbol, WEEKDAYS if weekmask.count("1") > 5 else weekmask))
    )
    zones = {
        candidate: zone
        for candidate in candidates
        if (zone := _find_matching_zone(candidate, recent_stamps, calendar.size))
    }
    clock = next(iter(zones)).zone if zones and (stamps.utc is not None or "UTC" in zones.values()) else None
    days = np.unique((to_wall(stamps.sort_key, clock) if clock else stamps.wall) // DAY)
    traded = np.ones(len(days), bool)
    exchange, is_confident = (
        (requested, True) if requested else _match_date_range(symbol, days, traded, zones or candidates)
    )
    if exchange in zones:
        zone = None if stamps.utc is not None else zones[exchange]
        return replace(calendar, exchange=exchange, zone=zone, clock=exchange.zone)
    if exchange is None or not (is_confident or exchange.code == "XNYS"):
        return calendar
    return replace(calendar, exchange=exchange, clock=None if stamps.utc is None else exchange.zone)


def _find_matching_zone(exchange: Exchange, recent_stamps: Timestamps, size: int) -> str | None:
    """Return the zone (the exchange's or UTC) in which the timestamps match the exchange's hours, or None."""
    recent_stamps = recent_stamps[-3000:]
    open_time, close_time = exchange.get_hours(int(recent_stamps.wall[-1] // DAY))
    interpretations = [(exchange.zone, recent_stamps.wall)] if recent_stamps.utc is None else []
    for zone, wall in [*interpretations, ("UTC", to_wall(recent_stamps.sort_key, exchange.zone))]:
        first, last = np.quantile(wall % DAY, [0.001, 0.999], method="nearest")
        margin = max(size, 15 * MINUTE)
        if abs(first - open_time) <= margin and -margin <= close_time - last <= margin + 15 * MINUTE:
            return zone
    return None


def _infer_slots(wall: Ints, size: int, calendar: Calendar) -> tuple[tuple[int, ...], ...]:
    """Return the recent bar start times of day for each weekday."""
    days, times = wall // DAY, wall % DAY // min(size, MINUTE) * min(size, MINUTE)
    # Seven sessions suffice, and exclude slots from before a DST transition.
    is_recent = days >= np.unique(days)[-7:][0]
    regular_times = _find_regular_times(days[is_recent], times[is_recent], size)
    spans_week = wall[-1] - wall[0] >= WEEK
    if spans_week and _trades_overnight(wall, size):
        weekday_masks = (compute_weekday(days) == day for day in range(7))
        return tuple(_find_regular_times(days[rows], times[rows], size) if rows.any() else () for rows in weekday_masks)
    weekmask = _infer_weekmask(np.unique(days)) if spans_week else calendar.weekmask
    return tuple(regular_times if flag == "1" else () for flag in weekmask)


def _find_regular_times(days: Ints, times: Ints, size: int) -> tuple[int, ...]:
    unique_times, counts = np.unique(times, return_counts=True)
    regular_times = unique_times[counts > len(np.unique(days)) / 3]
    # Sparse data: a bar can occur at any minute.
    if counts[np.isin(unique_times, regular_times)].sum() < 0.8 * len(times):
        regular_times = unique_times
    steps = np.diff(regular_times)
    gap_indices = np.flatnonzero((steps > size) & (steps <= 20 * MINUTE) & (steps % size == 0))
    return tuple(
        np.unique(
            np.concatenate(
                [
                    regular_times,
                    *(np.arange(regular_times[index], regular_times[index + 1], size) for index in gap_indices),
                ]
            )
        ).tolist()
    )


def match_holidays(
    symbol: str, days: Ints, absent: Flags, idle: Flags, candidates: Iterable[Exchange]
) -> tuple[Exchange | None, bool]:
    """Find the exchange whose holidays best explain the days without a bar.

    Args:
        symbol: The exchange that its suffix indicates is accepted unless the data contradicts it.
        days: Sorted days since 1970-01-01.
        absent: A mask of the `days` without a row.
        idle: A mask of the `days` with a row but no trade: forward-filled holidays or inactive sessions.
        candidates: Exchanges in order of priority.

    Returns:
        The exchange or None, and whether the match is confident.
    """
    traded = ~absent & ~idle
    suffix_exchange = Exchange.from_symbol(symbol)
    best, best_score, fallback = None, _MIN_LOG_LIKELIHOOD_RATIO, None
    for rank, exchange in enumerate(candidates):
        if exchange.code == "XKRX" and rank and _trades_on_korean_holidays(days[traded]):
            continue
        in_week = exchange.is_in_trading_week(days)
        if (traded & ~in_week).sum() > 0.02 * traded.sum():
            continue
        is_holiday = np.isin(days, exchange.get_holidays(days[0], days[-1]))[in_week]
        missing, inactive = absent[in_week], ~traded[in_week]
        mismatch_count = int((is_holiday & ~inactive).sum())
        if mismatch_count <= _MAX_MISMATCH_FRACTION * is_holiday.sum():
            if exchange == suffix_exchange:
                return exchange, True
            score = max(
                _compute_log_likelihood_ratio(is_holiday, missing), _compute_log_likelihood_ratio(is_holiday, inactive)
            )
            if score > best_score:
                best, best_score = exchange, score
            explains_gaps = not mismatch_count and (is_holiday & missing).sum() >= 0.9 * missing.sum()
            if rank == 0 and (
                explains_gaps or (not mismatch_count and exchange.code == "XNYS" and is_holiday.sum() >= 5)
            ):
                fallback = exchange
            if best == exchange and (fallback == exchange or (explains_gaps and missing.any())):
                break
        if not inactive.any():
            break
    return (best, True) if best else (fallback, False)


def _compute_log_likelihood_ratio(is_holiday: Flags, is_closed: Flags) -> float:
    """Compare the holiday list `is_holiday` with no holidays, assuming that other days are closed at random."""
    holiday_log_likelihood = is_closed[is_holiday].sum() * np.log(1 - _HOLIDAY_TRADE_PROBABILITY) + (
        ~is_closed[is_holiday]
    ).sum() * np.log(_HOLIDAY_TRADE_PROBABILITY)
    return float(
        holiday_log_likelihood
        + _compute_bernoulli_log_likelihood(is_closed[~is_holiday])
        - _compute_bernoulli_log_likelihood(is_closed)
    )


def _compute_bernoulli_log_likelihood(flags: Flags) -> float:
    """Return the log likelihood of `flags` at the maximum-likelihood rate."""
    return float(sum(count * np.log(count / len(flags)) for count in (flags.sum(), (~flags).sum()) if count))


def _trades_on_korean_holidays(days: Ints) -> bool:
    """Check fixed-date holidays only, to reject XKRX without evaluating its slow lunar rules."""
    dates = to_datetime_index(days * DAY)
    return bool(np.isin(dates.month * 100 + dates.day, (301, 505, 606, 815, 1003)).any())
