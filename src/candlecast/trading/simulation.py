"""Simulation of one fixed trading rule on a backtest's forecasts, compared with buy-and-hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from candlecast.arrays import Flags, Floats, Ints
from candlecast.data.prices import Bars
from candlecast.data.timestamps import DAY
from candlecast.features.returns import compute_adjusted_prices
from candlecast.models.tracks import Track, compute_bar_labels
from candlecast.specs.run import TradingSpec
from candlecast.trading.performance import compute_cost_fraction, compute_performance, solve_break_even_cost

_PRICE_TOLERANCE = 1e-5
_THRESHOLD_TOLERANCE = 1e-6  # a probability within rounding error of the threshold does not exceed it
_YEAR_NANOSECONDS = 365.25 * DAY


def find_tradable_opens(bars: Bars) -> Flags:
    """Return a mask of the bars whose open is a valid fill price. It is all False if any bar's range leaks."""
    outside = (bars.open < bars.low * (1 - _PRICE_TOLERANCE)) | (bars.open > bars.high * (1 + _PRICE_TOLERANCE))
    is_tradable: Flags = (bars.open > 0) & ~outside & ~bars.range_leaks.any()
    return is_tradable


@dataclass(frozen=True, eq=False)
class Account:
    """One symbol's positions. Each commits all equity and keeps its size until closed; cash is side 0."""

    bars: Bars
    """The bars from the first one in which an order can fill."""
    position_ids: Ints
    """The index of the position that is open at each close, shape (bar,)."""
    sides: Ints
    """1 for long, -1 for short and 0 for flat, shape (position,)."""
    fills: Floats
    """The adjusted entry price of each position, followed by the last close, shape (position + 1,)."""

    @classmethod
    def from_positions(cls, bars: Bars, positions: Ints) -> Account:
        """Build an account in which `positions[i]` fills at the open of bar i, or at its close if that is invalid."""
        # An order is deferred to the next bar that is not idle.
        last_trade = np.maximum.accumulate(np.where(bars.idle_mask, 0, np.arange(len(bars))))
        positions = positions[last_trade]
        changes = np.diff(positions, prepend=2) != 0
        prices = np.where(find_tradable_opens(bars), bars.open, bars.close) * bars.factor
        return cls(
            bars,
            np.cumsum(changes) - 1,
            positions[changes],
            np.append(prices[changes], compute_adjusted_prices(bars)[-1]),
        )

    @property
    def trade_count(self) -> int:
        return int(np.count_nonzero(self.sides))

    @property
    def exposure(self) -> float:
        """The fraction of bars that close with an open position."""
        return float(np.mean(self.sides[self.position_ids] != 0))

    def compute_equity(self, cost: float) -> Floats:
        """Return the equity at each close, shape (bar,), starting from 1.

        `cost` is a fraction of each amount traded. The last position is liquidated at the last close.
        """
        entries = self.fills[:-1]
        closed = np.cumprod(np.maximum(_compute_growth(self.sides, self.fills[1:] / entries, cost, cost), 0))
        marks = _compute_growth(
            self.sides[self.position_ids], compute_adjusted_prices(self.bars) / entries[self.position_ids], cost, 0
        )
        equity: Floats = np.append(1, closed)[self.position_ids] * marks
        equity[-1] = closed[-1]
        equity[np.logical_or.accumulate(equity <= 0)] = 0  # equity stays at zero after a short exhausts it
        return equity


def _compute_growth(sides: Ints, ratios: Floats, entry_cost: float, exit_cost: float) -> Floats:
    """Return the equity multiple for price `ratios`. The position is sized so that equity covers `entry_cost`."""
    profit = sides * (ratios - 1) - np.abs(sides) * (entry_cost + exit_cost * ratios)
    growth: Floats = 1 + profit / (1 + entry_cost)
    return growth


def compute_positions(track: Track, spec: TradingSpec) -> Ints:
    """Return the side for each bar after the first cutoff, decided at the previous close; 0 without a forecast."""
    p_up = track.p_up_given_move[:, -1]
    is_long = p_up > spec.threshold + _THRESHOLD_TOLERANCE
    is_short = spec.short & (p_up < 1 - spec.threshold - _THRESHOLD_TOLERANCE)
    positions = np.zeros(track.cutoffs[-1] - track.cutoffs[0] + 1, np.int64)
    positions[track.cutoffs - track.cutoffs[0]] = is_long.astype(int) - is_short
    return positions


@dataclass(frozen=True, eq=False)
class Simulation:
    """The trading rule applied to each symbol, with equal initial capital and no rebalancing."""

    tracks: Sequence[Track]
    """One model's backtest forecasts."""
    spec: TradingSpec

    @property
    def cost(self) -> float:
        return compute_cost_fraction(self.spec)

    @cached_property
    def accounts(self) -> list[Account]:
        spans = (track.bars[track.cutoffs[0] + 1 : track.cutoffs[-1] + 2] for track in self.tracks)
        return [
            Account.from_positions(bars, compute_positions(track, self.spec))
            for bars, track in zip(spans, self.tracks, strict=True)
        ]

    @cached_property
    def buy_and_hold_accounts(self) -> list[Account]:
        return [Account.from_positions(account.bars, np.ones(len(account.bars), np.int64)) for account in self.accounts]

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The equity curves `after_costs`, `before_costs` and `buy_and_hold`, indexed by the shared clock."""
        clocks = [compute_bar_labels(account.bars) for account in self.accounts]
        clock = np.unique(np.concatenate(clocks))
        total = np.zeros((len(clock), 3))
        for account, benchmark, ticks in zip(self.accounts, self.buy_and_hold_accounts, clocks, strict=True):
            equity = np.column_stack(
                [account.compute_equity(self.cost), account.compute_equity(0), benchmark.compute_equity(self.cost)]
            )
            total += np.vstack([np.ones(3), equity])[ticks.searchsorted(clock, side="right")]
        return pd.DataFrame(total / len(clocks), clock, ["after_costs", "before_costs", "buy_and_hold"])

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The trading section of summary.json. Returns and drawdowns are fractions."""
        bars_per_year = self._estimate_bars_per_year()
        trade_count = sum(account.trade_count for account in self.accounts)
        metrics = {name: compute_performance(self.curves[name].to_numpy(), bars_per_year) for name in self.curves}
        tradable_opens = np.concatenate([find_tradable_opens(account.bars) for account in self.accounts])
        return {
            "model": self.tracks[0].model,
            **{name: getattr(self.spec, name) for name in TradingSpec.model_fields},
            **metrics["after_costs"],
            "trades": trade_count,
            "turnover": 2 * trade_count / len(self.accounts) / (len(self.curves) / bars_per_year),
            "exposure": float(np.mean([account.exposure for account in self.accounts])),
            "break_even_cost": solve_break_even_cost(self._compute_profit),
            "bars_without_open": int(np.count_nonzero(~tradable_opens)),
            "before_costs": metrics["before_costs"],
            "buy_and_hold": metrics["buy_and_hold"],
            "symbols": [
                self._summarize_symbol(*pair) for pair in zip(self.accounts, self.buy_and_hold_accounts, strict=True)
            ],
        }

    def _summarize_symbol(self, account: Account, benchmark: Account) -> dict[str, Any]:
        rule_return, benchmark_return = (float(item.compute_equity(self.cost)[-1] - 1) for item in (account, benchmark))
        return {
            "symbol": account.bars.symbol,
            "return": rule_return,
            "buy_and_hold": benchmark_return,
            "trades": account.trade_count,
        }

    def _estimate_bars_per_year(self) -> float:
        calendars, clock = [account.bars.calendar for account in self.accounts], self.curves.index
        if len({calendar.bars_per_year for calendar in calendars}) == 1 or len(clock) == 1:
            return calendars[0].bars_per_year
        return float((len(clock) - 1) * _YEAR_NANOSECONDS / (clock[-1] - clock[0]))

    def _compute_profit(self, cost: float) -> float:
        return float(np.mean([account.compute_equity(cost)[-1] for account in self.accounts])) - 1
