"""Backtest of touch and stop probabilities against the Brownian baseline.

An absolute level is tested at its relative distance from the latest close, since past prices may be far from it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from candlecast.arrays import Floats, Ints
from candlecast.barriers.brownian import compute_passage_probability, estimate_riskmetrics_deviation
from candlecast.barriers.levels import (
    DRAWDOWN_LEVELS,
    build_barriers,
    compute_bracket,
    compute_level_returns,
    iterate_level_queries,
)
from candlecast.barriers.trades import find_exit, resolve_trade
from candlecast.data.prices import Bars
from candlecast.models.tracks import Track, compute_bar_labels
from candlecast.specs.run import RunSpec
from candlecast.stats.decision import classify_gain
from candlecast.stats.significance import compute_hac_margin

_BIN_EDGES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_MIN_BIN_OUTCOMES = 5  # non-overlapping outcomes


@dataclass(frozen=True, eq=False)
class LevelTest:
    """The backtest of one probability column at the last step, pooled over symbols."""

    rows: pd.DataFrame
    """Columns `clock`, `chance` (the model's probability), `brownian` (the baseline's) and `happened` (0 or 1)."""
    horizon: int

    @cached_property
    def _losses(self) -> pd.DataFrame:
        return self.rows[["chance", "brownian"]].sub(self.rows["happened"], axis=0) ** 2

    @property
    def brier(self) -> float:
        return float(self._losses["chance"].mean())

    @property
    def brownian_brier(self) -> float:
        return float(self._losses["brownian"].mean())

    @cached_property
    def outcome(self) -> str:
        """The result against the baseline. Gains are summed by cutoff, since symbols are correlated."""
        gains = (self._losses["brownian"] - self._losses["chance"]).groupby(self.rows["clock"]).sum().to_numpy()
        if self.rows["happened"].nunique() < 2:
            return "unclear"
        return classify_gain(gains.mean(), compute_hac_margin(gains, self.horizon))

    def compute_calibration(self, column: str = "chance") -> pd.DataFrame:
        """Return the mean probability (`chance`), observed frequency (`happened`) and `count` by bin of `column`."""
        bins = self.rows.groupby(np.digitize(self.rows[column], _BIN_EDGES))
        table = bins.agg(chance=(column, "mean"), happened=("happened", "mean"), count=(column, "size"))
        return table[table["count"] >= _MIN_BIN_OUTCOMES * self.horizon].reset_index(drop=True)


@dataclass(frozen=True, eq=False)
class LevelBacktest:
    """The backtest of all path-dependent columns and of the position's risk estimates."""

    tests: dict[str, LevelTest]
    """Keyed by column of the forecast table."""
    positions: pd.DataFrame
    """One row per non-overlapping cutoff.

    The columns are the observed `drawdown`, its predicted 95th percentile `bad_drawdown`, the observed `loss` if
    stopped, the `expected_loss`, and the `nominal_loss` of a fill at the stop price.
    """


def backtest_levels(tracks: Sequence[Track], settings: RunSpec) -> LevelBacktest | None:
    """Backtest the levels of `settings` on `tracks`. Return None if the last step has no observed outcome."""
    parts: dict[str, list[pd.DataFrame]] = defaultdict(list)
    for track in tracks:
        for column, rows in _iterate_test_rows(track, settings):
            parts[column] += [rows] if len(rows) else []
    tests = {
        column: LevelTest(pd.concat(rows, ignore_index=True), settings.horizon)
        for column, rows in parts.items()
        if rows
    }
    if not tests:
        return None
    return LevelBacktest(tests, pd.concat([_backtest_positions(track, settings) for track in tracks]))


def _compute_tested_returns(level: float | str, bars: Bars, cutoffs: Ints) -> Floats:
    return compute_level_returns(level, bars, cutoffs if isinstance(level, str) else np.full(len(cutoffs), -1))


def _compute_tested_bracket(bars: Bars, cutoffs: Ints, settings: RunSpec) -> tuple[Floats, Floats] | None:
    """Return None if there is no trade, or if it has ended."""
    if not (trade := resolve_trade(settings, bars)) or find_exit(trade, bars):
        return None
    return compute_bracket(trade, partial(_compute_tested_returns, bars=bars, cutoffs=cutoffs))


def _iterate_test_rows(track: Track, settings: RunSpec) -> Iterator[tuple[str, pd.DataFrame]]:
    if not (barriers := build_barriers(track, settings.seed)):
        return
    bars, cutoffs = track.bars, track.cutoffs
    deviation = estimate_riskmetrics_deviation(bars)[cutoffs] * np.sqrt(track.horizon)

    def build_rows(
        probability: Floats, observed: Floats, level: Floats, opposite_level: Floats | float
    ) -> pd.DataFrame:
        columns = {
            "clock": compute_bar_labels(bars)[cutoffs],
            "chance": probability[:, -1],
            "happened": observed[:, -1],
        }
        table = pd.DataFrame(columns | {"brownian": compute_passage_probability(level, opposite_level, deviation)})
        return table[~bars.idle_mask[cutoffs]].dropna()

    for query in iterate_level_queries(settings, "touch"):
        if level := query.get_level(settings, track.symbol):
            levels = _compute_tested_returns(level, bars, cutoffs)
            probability = barriers.compute_touch_probability(levels)
            yield query.column, build_rows(probability, barriers.compute_observed_touches(levels), levels, np.inf)
    if bracket := _compute_tested_bracket(bars, cutoffs, settings):
        probabilities = barriers.compute_exit_probabilities(*bracket)
        observed = barriers.compute_observed_exits(*bracket)
        stop, take = bracket
        yield "p_stop_first", build_rows(probabilities[0], observed[0], stop, take)
        if np.isfinite(take[0]):
            yield "p_take_first", build_rows(probabilities[1], observed[1], take, stop)


def _backtest_positions(track: Track, settings: RunSpec) -> pd.DataFrame:
    table = pd.DataFrame(columns=["drawdown", "bad_drawdown", "loss", "expected_loss", "nominal_loss"], dtype=float)
    if not (barriers := build_barriers(track, settings.seed, stride=track.horizon)):
        return table
    bracket = _compute_tested_bracket(track.bars, barriers.cutoffs, settings)
    short = bracket is not None and bool(bracket[0][0] > 0)
    table["drawdown"] = barriers.compute_observed_drawdowns(short=short)
    table["bad_drawdown"] = barriers.compute_drawdown_quantiles(DRAWDOWN_LEVELS[-1:], short=short)[:, 0]
    if bracket:
        table["loss"] = barriers.compute_observed_stop_losses(*bracket)
        table["expected_loss"] = barriers.compute_expected_stop_losses(*bracket)
        table["nominal_loss"] = np.abs(np.expm1(bracket[0]))
    return table.dropna(subset="drawdown")
