"""Historical scenarios: the current weights applied to the worst periods of the holdings' common history."""

from typing import NamedTuple

import numpy as np

from candlecast.arrays import Floats
from candlecast.portfolio.valuation import Portfolio


class Episode(NamedTuple):
    """A buy-and-hold period and its losses."""

    start: int
    """The portfolio's bar at whose close the holdings are bought."""
    bar_count: int
    losses: Floats
    """(holding,): as fractions of the portfolio's value."""


def find_worst_periods(portfolio: Portfolio, bar_count: int, count: int) -> list[Episode]:
    """Return up to `count` non-overlapping periods of `bar_count` bars, in descending order of loss."""
    losses = np.nan_to_num(portfolio.compute_losses(np.arange(len(portfolio)), bar_count))
    episodes: list[Episode] = []
    while len(episodes) < count and losses.max() > 0:
        start = int(losses.argmax())
        episodes.append(_build_episode(portfolio, start, bar_count))
        losses[max(start - bar_count + 1, 0) : start + bar_count] = 0
    return episodes


def find_max_drawdown(portfolio: Portfolio) -> list[Episode]:
    """Return the rebalanced portfolio's maximum drawdown, or an empty list if its loss is not positive or is NaN."""
    value = portfolio.index.close
    trough = int((value / np.maximum.accumulate(value)).argmin())
    peak = int(value[: trough + 1].argmax())
    episode = _build_episode(portfolio, peak, trough - peak)
    return [episode] if episode.losses.sum() > 0 else []


def _build_episode(portfolio: Portfolio, start: int, bar_count: int) -> Episode:
    return Episode(
        start, bar_count, -portfolio.compute_returns(np.array([start]), bar_count)[0] * portfolio.account.weights
    )
