"""Valuation of the current holdings on a common clock: the bars in which all their markets are open."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, reduce
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from candlecast.arrays import Flags, Floats, Ints
from candlecast.data.calendars import Calendar
from candlecast.data.prices import Bars, Finding, Prices
from candlecast.data.timestamps import DAY, to_datetime_index
from candlecast.errors import DataError
from candlecast.evaluation.walkforward.horizon import resolve_horizon_date
from candlecast.features.returns import compute_adjusted_prices
from candlecast.messages import Option
from candlecast.models.protocol import MIN_BAR_COUNT
from candlecast.models.tracks import compute_bar_labels, compute_period_labels
from candlecast.portfolio.currencies import build_close_bars, format_rate_symbol, get_major_currency
from candlecast.portfolio.holdings import Account
from candlecast.portfolio.proxies import Proxy
from candlecast.text import format_count

_MIN_COMMON_BARS = 2 * MIN_BAR_COUNT
_MIN_BAR_RETURN = -0.99  # of the gross value; a short position can lose more, but the index must stay positive


@dataclass(frozen=True, eq=False)
class Portfolio:
    """The holdings and their risk factors, aligned by date. A factor is a security's price or an exchange rate."""

    account: Account
    prices: Prices
    """The factors' prices, up to their last common bar."""
    loadings: csr_array
    """(holding, factor): the holdings' log returns in the base currency are `loadings` times those of the factors."""
    rate_symbols: dict[str, str]
    """The factor of each foreign currency."""
    proxies: Mapping[str, Proxy]
    clock: Ints
    """(bar,): the period label of each portfolio bar."""
    rows: Ints
    """(bar, factor): the factor's latest row. A missing bar on a trading day is forward-filled."""

    @classmethod
    def from_account(cls, account: Account, prices: Prices, proxies: Mapping[str, Proxy]) -> Self:
        """Select the factors of `account` from `prices`, which end at a common bar, and align them.

        Raises:
            DataError: The factors have too few bars in common.
        """
        rate_symbols, entries = {}, []
        for index, holding in enumerate(account.holdings):
            if holding.symbol:
                entries.append((index, *proxies.get(holding.symbol, (holding.symbol, 1.0))))
            if (currency := get_major_currency(holding.currency)) and currency != account.currency:
                rate_symbols[currency] = format_rate_symbol(currency, account.currency)
                entries.append((index, rate_symbols[currency], 1.0))
        indices, symbols, multiples = zip(*entries, strict=True)
        factor_symbols, columns = np.unique(symbols, return_inverse=True)
        loadings = csr_array((np.array(multiples, np.float32), (indices, columns)))
        factors = [prices[symbol] for symbol in factor_symbols.tolist()]
        clock = _compute_common_clock(factors)
        _validate_overlap(factors, clock)
        rows = np.stack([compute_bar_labels(bars).searchsorted(clock, side="right") - 1 for bars in factors], axis=1)
        factors = [bars[: last + 1] for bars, last in zip(factors, rows[-1], strict=True)]
        return cls(account, Prices(factors, prices.findings), loadings, rate_symbols, proxies, clock, rows)

    def __len__(self) -> int:
        return len(self.clock)

    @cached_property
    def gross(self) -> float:
        return float(np.abs(self.account.weights).sum())

    @property
    def max_loss(self) -> float:
        """The loss if every price falls to zero, or infinity if a holding is short."""
        return self.gross if (self.account.weights > 0).all() else np.inf

    @cached_property
    def factor_weights(self) -> Floats:
        """(factor,): the portfolio's exposure to each factor."""
        weights: Floats = self.account.weights @ self.loadings
        return weights

    def convert_returns(self, factor_returns: Floats) -> Floats:
        """Convert the factors' log returns, (factor, ...), to the holdings' simple returns, (holding, ...)."""
        returns: Floats = self.loadings @ factor_returns
        np.exp(returns, out=returns)  # several times as fast as `expm1`
        returns -= 1
        return returns

    def compute_path_losses(self, factor_returns: Floats) -> Floats:
        """Return the losses, of shape (step, path), for log returns of shape (step, factor, path)."""
        weights = -self.account.weights.astype(factor_returns.dtype)
        return np.stack([weights @ self.convert_returns(returns) for returns in factor_returns], dtype=float)

    def compute_returns(self, cutoffs: Ints, step: int) -> Floats:
        """Return simple total returns over `step` bars, of shape (cutoff, holding); NaN where unobserved."""
        closes, breaks = self._adjusted_closes
        future = np.minimum(cutoffs + step, len(self) - 1)
        valid_mask = (cutoffs + step < len(self))[:, None] & (breaks[future] == breaks[cutoffs])
        return self.convert_returns(np.where(valid_mask, np.log(closes[future] / closes[cutoffs]), np.nan).T).T

    def compute_losses(self, cutoffs: Ints, step: int) -> Floats:
        """Return the loss of buying the current weights at each cutoff and holding them for `step` bars."""
        losses: Floats = 0.0 - self.compute_returns(cutoffs, step) @ self.account.weights
        return losses

    @cached_property
    def bar_losses(self) -> Floats:
        """One-bar losses, indexed by the bar at which they end."""
        losses: Floats = np.r_[np.nan, self.compute_losses(np.arange(len(self) - 1), 1)]
        return losses

    @cached_property
    def index(self) -> Bars:
        """The value series of the current weights, rebalanced every bar and scaled to a gross exposure of 1."""
        column, sparsest = min(enumerate(self.prices.values()), key=lambda item: item[1].calendar.bars_per_year)
        times = to_datetime_index(self.clock) if sparsest.calendar.size == DAY else sparsest.times[self.rows[:, column]]
        close = np.cumprod(1 + np.maximum(np.nan_to_num(-self.bar_losses / self.gross), _MIN_BAR_RETURN))
        ends = np.max([bars.ends[rows] for bars, rows in zip(self.prices.values(), self.rows.T, strict=True)], axis=0)
        index = build_close_bars("the portfolio", sparsest.calendar, times, ends, close)
        return replace(index, breaks=np.r_[False, np.isnan(self.bar_losses[1:])])

    def count_factor_steps(self, cutoffs: Ints, step: int) -> Ints:
        """Return each factor's bar count in `step` portfolio bars, of shape (cutoff, factor).

        From Friday to Monday, a share has 1 bar and a coin has 3.
        """
        if len({bars.calendar for bars in self.prices.values()}) == 1 or self.index.calendar.size > DAY:
            return np.full((len(cutoffs), len(self.prices)), step)
        future_labels, counts = self._compute_factor_future_labels(step), []
        clock = np.r_[self.clock, reduce(np.intersect1d, future_labels)[:step]]
        for bars, future in zip(self.prices.values(), future_labels, strict=True):
            rows = np.r_[compute_bar_labels(bars), future].searchsorted(clock, side="right")
            counts.append(rows[cutoffs + step] - rows[cutoffs])
        steps: Ints = np.maximum(np.stack(counts, axis=1), 1)
        return steps

    def count_steps_until(self, day: date) -> int:
        """Return the number of future portfolio bars that close by the end of `day`."""
        _, steps = resolve_horizon_date(Prices([self.index]), day, None, None)
        last_label = _compute_future_labels(self.index.calendar, self.index.times[-1], steps)[-1]
        labels = compute_period_labels(self.index.calendar, self.compute_future_times(steps))
        return max(int((labels <= last_label).sum()), 1)

    def compute_future_times(self, count: int) -> pd.DatetimeIndex:
        """Return the times of the next `count` portfolio bars."""
        calendar, last_time = self.index.calendar, self.index.times[-1]
        if calendar.size > DAY:
            return calendar.compute_next_times(last_time, count)
        future_labels = self._compute_factor_future_labels(count)
        times = calendar.compute_next_times(last_time, max(map(len, future_labels)))
        return times[np.isin(compute_period_labels(calendar, times), reduce(np.intersect1d, future_labels))][:count]

    def _compute_factor_future_labels(self, step: int) -> list[Ints]:
        """Return each factor's future period labels, of which at least `step` are common to all."""
        starts = [(bars.calendar, bars.times[-1]) for bars in self.prices.values()]
        for count in ((4 * step + 20) * 4**power for power in range(5)):
            labels = {start: _compute_future_labels(*start, count) for start in set(starts)}
            future_labels = [labels[start][labels[start] > self.clock[-1]] for start in starts]
            if len(reduce(np.intersect1d, future_labels)) >= step:
                return future_labels
        raise DataError(t"The holdings' trading hours overlap too little. Use daily bars: {Option('interval', '1d')}.")

    @cached_property
    def _adjusted_closes(self) -> tuple[Floats, Ints]:
        """Adjusted closes and cumulative break counts, each of shape (bar, factor)."""
        pairs = list(zip(self.prices.values(), self.rows.T, strict=True))
        return (
            np.stack([compute_adjusted_prices(bars)[rows] for bars, rows in pairs], axis=1),
            np.stack([np.cumsum(bars.breaks)[rows] for bars, rows in pairs], axis=1),
        )


def truncate_at_common_bar(series: Sequence[Bars]) -> tuple[dict[str, Bars], list[Finding]]:
    """Truncate `series` at their last common bar. Return them by symbol, and a finding if any had later bars.

    Raises:
        DataError: They have no bar in common.
    """
    if not len(clock := _compute_common_clock(series)):
        _validate_overlap(series, clock)
    truncated = {bars.symbol: bars[: compute_bar_labels(bars).searchsorted(clock[-1], side="right")] for bars in series}
    first, last = (extreme(series, key=lambda bars: compute_bar_labels(bars)[-1]) for extreme in (min, max))
    if len(truncated[last.symbol]) == len(last):
        return truncated, []
    cutoff, first_end, last_end = (
        f"{bars.times[-1]:%Y-%m-%d{' %H:%M' * bars.calendar.is_intraday}}"
        for bars in (truncated[first.symbol], first, last)
    )
    message = (
        f"The risk is as of {cutoff}, the last date that all prices have in common. Those of {first.symbol} end on "
        f"{first_end}, and those of {last.symbol} on {last_end}."
    )
    return truncated, [Finding(first.symbol, "ends_early", message)]


def _compute_future_labels(calendar: Calendar, last_time: pd.Timestamp, count: int) -> Ints:
    return compute_period_labels(calendar, calendar.compute_next_times(last_time, count))


def _compute_common_clock(series: Sequence[Bars]) -> Ints:
    labels = [compute_bar_labels(bars) for bars in series]
    clock = np.unique(np.concatenate(labels))
    is_common: Flags = (clock >= max(bar_labels[0] for bar_labels in labels)) & (
        clock <= min(bar_labels[-1] for bar_labels in labels)
    )
    for bars, bar_labels in zip(series, labels, strict=True):
        is_session = bars.calendar.size == DAY and bars.calendar.is_session(clock // DAY)
        is_common &= np.isin(clock, bar_labels) | is_session
    return clock[is_common]


def _validate_overlap(series: Sequence[Bars], clock: Ints) -> None:
    if len(clock) < _MIN_COMMON_BARS:
        newest = max(series, key=lambda bars: compute_bar_labels(bars)[0])
        remedy = t", or use {Option('interval', '1d')}" if newest.calendar.is_intraday else t""
        raise DataError(
            t"The holdings share only {format_count(len(clock), 'bar')}, but risk requires at least "
            t"{_MIN_COMMON_BARS}. "
            t"{newest.symbol} starts last, on {newest.times[0]:%Y-%m-%d}. Get a longer history{remedy}, or give "
            t"{Option('exclude', newest.symbol)}."
        )
