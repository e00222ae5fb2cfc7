"""Simulation of a portfolio of the best-ranked symbols, compared with the equal-weighted universe."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from candlecast.arrays import Flags, Floats
from candlecast.data.prices import Bars
from candlecast.features.returns import log_returns
from candlecast.specs.run import CostSpec
from candlecast.trading.performance import (
    compute_cost_fraction,
    compute_performance,
    estimate_sharpe_ratio,
    solve_break_even_cost,
)

_PRICE_LIMITS = np.array([0.05, 0.1, 0.2, 0.3])  # the daily limits of the exchanges in China, India, Taiwan and Korea
_LIMIT_TOLERANCE = 0.004  # a limit price is rounded to the tick size


def find_suspended_bars(bars: Bars) -> Flags:
    """Return a mask of the bars without a trade. If a bar has only a close, one unchanged close is not evidence."""
    has_evidence = np.isfinite(bars.volume) | np.isfinite(bars.high) | np.r_[False, bars.idle_mask[:-1]]
    is_suspended: Flags = bars.idle_mask & has_evidence
    return is_suspended


def find_locked_bars(bars: Bars) -> Flags:
    """Return a mask of the bars that moved without any range, or closed at their extreme on a common price limit."""
    returns = np.expm1(log_returns(bars))
    is_at_extreme = ~np.where(returns > 0, bars.high > bars.close, bars.low < bars.close)
    is_at_limit = (np.abs(np.abs(returns)[:, None] - _PRICE_LIMITS) < _LIMIT_TOLERANCE).any(axis=1)
    has_had_range = np.logical_or.accumulate(bars.high > bars.low)
    is_locked: Flags = (is_at_extreme & is_at_limit) | ((bars.high == bars.low) & (returns != 0) & has_had_range)
    return is_locked


@dataclass(frozen=True, eq=False)
class TopPortfolio:
    """Holds `top` symbols. The ranks of one bar are traded at the next close. Arrays have the shape (bar, symbol).

    A holding is sold when its rank exceeds `top` + `buffer` or it leaves the universe. The proceeds buy equal amounts
    of the best-ranked tradable symbols. A holding whose prices end is sold at its last close.
    """

    ranks: Floats
    """1 is the best, and NaN is unranked. It has no row for the last bar."""
    close: Floats
    """Adjusted. NaN where the symbol has no trade."""
    is_locked: Flags
    top: int
    buffer: int
    costs: CostSpec
    bars_per_year: float

    @cached_property
    def _returns(self) -> Floats:
        """The return into each bar. That of a suspension is realised when trading resumes."""
        return pd.DataFrame(self.close).ffill().pct_change().fillna(0).to_numpy()

    @cached_property
    def _is_listed(self) -> Flags:
        return np.logical_or.accumulate(np.isfinite(self.close)[::-1])[::-1]

    @cached_property
    def _last_ranks(self) -> Floats:
        """`ranks`, held through a suspension. Infinity is unranked."""
        ranks = np.where(np.isfinite(self.close[:-1]), np.nan_to_num(self.ranks, nan=np.inf), np.nan)
        return np.where(self._is_listed[:-1], pd.DataFrame(ranks).ffill().fillna(np.inf), np.inf)

    @cached_property
    def trades(self) -> tuple[Floats, Floats]:
        """The weights after each close's trades, (bar, symbol), and the fraction of equity traded at it, (bar,)."""
        weights, traded = np.zeros(self.close.shape), np.zeros(len(self.close))
        is_tradable = np.isfinite(self.close) & ~self.is_locked
        for bar in range(1, len(weights)):
            held = weights[bar - 1] * (1 + self._returns[bar]) / (1 + weights[bar - 1] @ self._returns[bar])
            ranks = self._last_ranks[bar - 1]
            is_sold = ~self._is_listed[bar] | (is_tradable[bar] & (ranks > self.top + self.buffer))
            weights[bar] = np.where(is_sold, 0, held)
            if vacancy_count := self.top - np.count_nonzero(weights[bar]):
                candidates = np.flatnonzero(is_tradable[bar] & (weights[bar] == 0) & np.isfinite(self.ranks[bar - 1]))
                bought = candidates[np.argsort(ranks[candidates])[:vacancy_count]]
                weights[bar, bought] = max(1 - weights[bar].sum(), 0) / vacancy_count
            traded[bar] = np.abs(weights[bar] - held).sum()
        return weights, traded

    @cached_property
    def benchmark_returns(self) -> Floats:
        """The mean return of the symbols that the portfolio could hold, without costs, from the first trade on."""
        is_held = np.isfinite(self._last_ranks[:-1])
        returns: Floats = np.r_[0, (self._returns[2:] * is_held).sum(axis=1) / np.maximum(is_held.sum(axis=1), 1)]
        return returns

    def compute_returns(self, cost: float) -> Floats:
        """Return the portfolio's return at each bar from the first trade on. `cost` is a fraction of each trade."""
        weights, traded = self.trades
        growth = 1 + np.einsum("bs,bs->b", weights[:-1], self._returns[1:])
        returns: Floats = growth * np.maximum(1 - cost * traded[1:], 0) - 1
        return returns

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The equity curves `after_costs`, `before_costs` and `equal_weight`, from the first trade on."""
        returns = {
            "after_costs": self.compute_returns(compute_cost_fraction(self.costs)),
            "before_costs": self.compute_returns(0),
            "equal_weight": self.benchmark_returns,
        }
        return (1 + pd.DataFrame(returns)).cumprod()

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The trading section of summary.json. `excess_return` and `turnover` are per year; turnover is one-way."""
        excess = self.compute_returns(compute_cost_fraction(self.costs)) - self.benchmark_returns
        ratio, low, high = estimate_sharpe_ratio(excess, self.bars_per_year)
        metrics = {
            str(name): compute_performance(self.curves[name].to_numpy(), self.bars_per_year) for name in self.curves
        }
        return {
            "top": self.top,
            "buffer": self.buffer,
            **self.costs.model_dump(include=set(CostSpec.model_fields)),
            **metrics.pop("after_costs"),
            "excess_return": float(excess.mean() * self.bars_per_year),
            "information_ratio": ratio,
            "information_ratio_low": low,
            "information_ratio_high": high,
            "excess_drawdown": compute_performance(np.cumprod(1 + excess), self.bars_per_year)["max_drawdown"],
            "turnover": float(self.trades[1][1:].mean() / 2 * self.bars_per_year),
            "break_even_cost": solve_break_even_cost(
                lambda cost: float(np.mean(self.compute_returns(cost) - self.benchmark_returns))
            ),
            **metrics,
        }
