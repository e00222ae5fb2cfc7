"""The performance measures and costs that every trading simulation shares."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy.optimize import brentq

from candlecast.arrays import Floats
from candlecast.specs.run import CostSpec
from candlecast.stats.significance import compute_hac_margin

BASIS_POINT = 1e-4


def compute_cost_fraction(costs: CostSpec) -> float:
    """Return the one-way cost as a fraction of the amount traded."""
    return (costs.fee + costs.slippage) * BASIS_POINT


def solve_break_even_cost(compute_profit: Callable[[float], float]) -> float | None:
    """Return the one-way cost, in basis points, at which `compute_profit` is zero; None if no cost up to 100% is."""
    if not compute_profit(0) > 0 >= compute_profit(1):
        return None
    return float(brentq(compute_profit, 0, 1, xtol=1e-9)) / BASIS_POINT


def compute_performance(equity: Floats, bars_per_year: float) -> dict[str, Any]:
    """Return the total return, Sharpe ratio and maximum drawdown of `equity`, whose value before the first bar is 1."""
    path = np.append(1, equity)
    returns = np.divide(path[1:], path[:-1], out=np.ones(len(equity)), where=path[:-1] > 0) - 1
    sharpe, low, high = estimate_sharpe_ratio(returns, bars_per_year)
    return {
        "return": float(path[-1] - 1),
        "sharpe": sharpe,
        "sharpe_low": low,
        "sharpe_high": high,
        "max_drawdown": float(np.max(1 - path / np.maximum.accumulate(path))),
    }


def estimate_sharpe_ratio(returns: Floats, bars_per_year: float) -> tuple[float | None, float | None, float | None]:
    """Return the annualized Sharpe ratio, at a zero risk-free rate, and the bounds of its 95% interval."""
    if len(returns) < 2 or not (deviation := float(returns.std(ddof=1))):
        return None, None, None
    ratio = float(returns.mean()) / deviation
    scaled = (returns - returns.mean()) / deviation
    annualization = bars_per_year**0.5
    # Delta method: the ratio has the sampling error of the mean of this series, even with fat tails.
    margin = compute_hac_margin(scaled - ratio / 2 * (scaled**2 - 1), overlap=1)
    if math.isinf(margin):
        return ratio * annualization, None, None
    return ratio * annualization, (ratio - margin) * annualization, (ratio + margin) * annualization
