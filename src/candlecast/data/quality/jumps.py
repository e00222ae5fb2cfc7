"""Causal classification of price jumps as corporate actions, unit changes or real moves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from candlecast.arrays import Floats, Ints
from candlecast.data.quotes import PRICE_FIELDS, SPLIT
from candlecast.data.timestamps import DAY

JumpKind = Literal["stated_split", "split", "level_break", "bad_adjustment", "doubtful_jump", "large_move", "reversal"]

_COMMON_SPLIT_RATIOS = np.array([1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50])
_MIN_JUMP_RATIO = 1.4
_MIN_JUMP_SIGMAS = 6
_LOOKBACK_BARS, _NEIGHBOR_BARS = 30, 5
# The maximum plausible price ratios. A larger move is classified as real only on heavy volume.
_MAX_GAP_RATIO, _MAX_CRYPTO_GAP_RATIO = 3.3, 8
_MIN_UNIT_CHANGE_RATIO = 60  # Never real, regardless of volume: pence versus pounds, or a redenomination.
_MIN_BAD_ADJUSTMENT = 0.1
_AMBIGUOUS_SPLIT_SIGMA = 0.035  # Above this volatility, adjacent split ratios are indistinguishable.
_MIN_HALT_DURATION = 14 * DAY


@dataclass(frozen=True)
class Jump:
    """A close-to-close move that is an outlier among recent returns, or that a split explains."""

    bar_index: int
    ratio: float
    """The close divided by the previous close."""
    kind: JumpKind
    """A `reversal` cancels the preceding jump, which identifies that jump as a bad tick."""
    removed_ratio: float = 1.0
    """The component of `ratio` that is excluded from returns."""
    is_return_unknown: bool = False
    """Whether the true return is indeterminate."""


@dataclass(frozen=True, eq=False)
class TradedSeries:
    """The subset of a symbol's bars that contain a trade."""

    times: Ints
    values: Mapping[str, Floats]
    level: Floats
    """The close, multiplied by the source's adjustment factor."""
    is_crypto: bool

    def estimate_sigma(self, bar_index: int) -> float:
        """Robustly estimate the volatility of the returns before `bar_index`; 0.03 if fewer than 3 are nonzero."""
        abs_returns = np.abs(np.diff(np.log(self.level[max(0, bar_index - _LOOKBACK_BARS - 1) : bar_index])))
        abs_returns = abs_returns[abs_returns > 0]
        return max(float(np.quantile(abs_returns, 0.68)), 0.005) if len(abs_returns) >= 3 else 0.03

    def get_value(self, name: str, bar_index: int) -> float:
        """Return column `name` at `bar_index`, or NaN if the column is absent."""
        return float(self.values[name][bar_index]) if name in self.values else np.nan

    def measure_candle(self, bar_index: int) -> tuple[float, float] | None:
        """Return the bar's log range and log(close / open), or None if all its prices are equal."""
        prices = [self.get_value(name, bar_index) for name in PRICE_FIELDS]
        log_range = float(np.log(np.nanmax(prices) / np.nanmin(prices)))
        return (log_range, float(np.nan_to_num(np.log(prices[-1] / prices[0])))) if log_range > 0 else None

    def compute_relative_volume(self, bar_index: int) -> float | None:
        """Return the bar's volume divided by the recent median, or None if either is unavailable."""
        if not self.get_value("volume", bar_index) >= 0:
            return None
        recent = self.values["volume"][max(0, bar_index - _LOOKBACK_BARS) : bar_index]
        return (
            self.get_value("volume", bar_index) / float(np.median(recent[recent > 0])) if (recent > 0).any() else None
        )

    def follows_halt(self, bar_index: int) -> bool:
        """Return whether an unusually long time gap precedes the bar."""
        steps = np.diff(self.times[max(0, bar_index - _LOOKBACK_BARS) : bar_index + 1])
        return bool(steps[-1] > max(_MIN_HALT_DURATION, 3 * np.median(steps)))


def find_jumps(series: TradedSeries, overrides: Mapping[int, float | str], default: float | str | None) -> list[Jump]:
    """Detect and classify jumps. Each classification uses only the current and earlier bars.

    Args:
        series: The bars to scan.
        overrides: User classifications by bar index: `real`, `split` or a split ratio.
        default: The override for jumps that would otherwise be a `doubtful_jump`.
    """
    level = series.level
    split_indices = np.flatnonzero(np.nan_to_num(series.values.get(SPLIT, np.ones(0)), nan=1) != 1)
    adjustment_indices = find_large_moves(level / series.values["close"], np.exp(_MIN_BAD_ADJUSTMENT))
    jumps: list[Jump] = []
    for bar_index in sorted(
        {
            *find_large_moves(level, _MIN_JUMP_RATIO).tolist(),
            *split_indices.tolist(),
            *adjustment_indices.tolist(),
            *overrides,
        }
    ):
        if bar_index == 0:
            continue
        ratio = float(level[bar_index] / level[bar_index - 1])
        jump = (
            _apply_override(bar_index, ratio, overrides[bar_index])
            if bar_index in overrides
            else _classify_jump(series, bar_index, ratio, jumps)
        )
        if jump:
            jumps.append(
                _apply_override(bar_index, ratio, default) if default and jump.kind == "doubtful_jump" else jump
            )
    return jumps


def find_large_moves(close: Floats, ratio: float) -> Ints:
    """Return the indices at which `close` changes by a factor above `ratio` or below its reciprocal."""
    ratios = close[1:] / close[:-1]
    return np.flatnonzero((ratios > ratio) | (ratios < 1 / ratio)) + 1


def _apply_override(bar_index: int, ratio: float, override: float | str) -> Jump:
    if override == "real":
        return Jump(bar_index, ratio, "large_move")
    if not isinstance(override, str):
        return Jump(bar_index, ratio, "stated_split", 1 / override)
    if split := _match_common_split(np.log(ratio), sigma=0.05):
        return Jump(bar_index, ratio, "stated_split", split)
    return Jump(bar_index, ratio, "stated_split", ratio, is_return_unknown=True)


def _classify_jump(series: TradedSeries, bar_index: int, ratio: float, previous_jumps: list[Jump]) -> Jump | None:
    log_return, sigma = np.log(ratio), series.estimate_sigma(bar_index)
    recent_jump = (
        previous_jumps[-1] if previous_jumps and bar_index - previous_jumps[-1].bar_index <= _NEIGHBOR_BARS else None
    )
    if split := _match_stated_split(series, bar_index, log_return, sigma, recent_jump):
        return Jump(bar_index, ratio, "stated_split", 1 / split)
    raw_ratio = series.get_value("close", bar_index) / series.get_value("close", bar_index - 1)
    if abs(log_return) - abs(np.log(raw_ratio)) > max(_MIN_BAD_ADJUSTMENT, 3 * sigma):
        return Jump(bar_index, ratio, "bad_adjustment", ratio / raw_ratio, is_return_unknown=True)
    if abs(log_return) < np.log(_MIN_JUMP_RATIO):
        return None
    if (
        recent_jump
        and recent_jump.kind != "reversal"
        and abs(log_return + np.log(recent_jump.ratio)) < 0.15 * abs(np.log(recent_jump.ratio))
    ):
        return Jump(bar_index, ratio, "reversal", 1 / recent_jump.removed_ratio, recent_jump.is_return_unknown)
    if abs(log_return) >= np.log(_MIN_UNIT_CHANGE_RATIO):
        return _classify_extreme_jump(series, bar_index, ratio, sigma)
    return (
        _classify_large_jump(series, bar_index, ratio, sigma)
        if abs(log_return) >= min(_MIN_JUMP_SIGMAS * sigma, np.log(_MAX_CRYPTO_GAP_RATIO))
        else None
    )


def _match_stated_split(
    series: TradedSeries, bar_index: int, log_return: float, sigma: float, recent_jump: Jump | None
) -> float | None:
    """Return new shares per old share, or None if already adjusted. Vendors may date a split a few bars early."""
    if SPLIT not in series.values:
        return None
    start = (
        recent_jump.bar_index + 1
        if recent_jump and recent_jump.kind == "stated_split"
        else max(0, bar_index - _NEIGHBOR_BARS)
    )
    split = float(np.nanprod(series.values[SPLIT][start : bar_index + 1]))
    # With an adjusted close, an ordinary decline must not be attributed to a small stock dividend.
    is_significant = abs(log_return) > 3 * sigma or "adj_close" not in series.values
    return split if is_significant and abs(log_return + np.log(split)) < abs(log_return) else None


def _classify_extreme_jump(series: TradedSeries, bar_index: int, ratio: float, sigma: float) -> Jump:
    unit = 10.0 ** round(np.log10(ratio))
    if abs(np.log(ratio / unit)) < min(max(3 * sigma, 0.15), 0.5):
        return Jump(bar_index, ratio, "level_break", unit)
    _, body = series.measure_candle(bar_index) or (0.0, 0.0)
    if series.is_crypto and body < 0.9 * np.log(ratio) < 0:  # A crypto asset can fall to near zero within one bar.
        return Jump(bar_index, ratio, "large_move")
    return Jump(bar_index, ratio, "doubtful_jump", ratio, is_return_unknown=True)


def _classify_large_jump(series: TradedSeries, bar_index: int, ratio: float, sigma: float) -> Jump:
    """Distinguish a real move (wide range or heavy volume) from a split (a normal bar at a common split ratio)."""
    candle, volume = series.measure_candle(bar_index), series.compute_relative_volume(bar_index)
    log_range, body = candle or (0.0, 0.0)
    gap = np.log(ratio) - body
    gap_ratio = np.exp(abs(gap))
    real_move, ambiguous_jump = (
        Jump(bar_index, ratio, "large_move"),
        Jump(bar_index, ratio, "doubtful_jump", ratio, is_return_unknown=True),
    )
    # A split multiplies the number of shares traded; a reverse split divides it.
    is_heavy_volume = volume is not None and volume > (2 * gap_ratio if gap < 0 else 3)
    if log_range > 0.3 * abs(gap) or (is_heavy_volume and (candle or gap_ratio < _MAX_CRYPTO_GAP_RATIO)):
        return real_move
    is_confirmed = series.get_value("adj_close", bar_index) > 0 or series.get_value(SPLIT, bar_index) == 1
    if gap_ratio < (_MAX_CRYPTO_GAP_RATIO if series.is_crypto else _MAX_GAP_RATIO if is_confirmed else _MIN_JUMP_RATIO):
        return real_move
    has_normal_range = log_range <= max(_MIN_JUMP_SIGMAS * sigma, 0.05 * abs(gap), 0.15 if gap_ratio >= 3 else 0)
    is_normal_bar = (
        bool(candle or volume) and has_normal_range and not is_heavy_volume and not series.follows_halt(bar_index)
    )
    if split := _match_common_split(gap, sigma):
        is_clear_split = is_normal_bar and not series.is_crypto and (gap_ratio > 1.75 or bool(candle and volume))
        is_ratio_ambiguous = gap_ratio > _MAX_GAP_RATIO and sigma > _AMBIGUOUS_SPLIT_SIGMA
        return (
            Jump(bar_index, ratio, "split", split, is_return_unknown=bool(is_ratio_ambiguous))
            if is_clear_split and (candle or not is_confirmed)
            else ambiguous_jump
        )
    if gap_ratio < _MAX_GAP_RATIO:
        return real_move
    return (
        Jump(bar_index, ratio, "level_break", float(np.exp(gap)), is_return_unknown=True)
        if is_normal_bar and candle
        else ambiguous_jump
    )


def _match_common_split(log_return: float, sigma: float) -> float | None:
    """Return the price ratio of the common split that leaves a normal residual return, or None."""
    distances = np.abs(np.log(_COMMON_SPLIT_RATIOS) - abs(log_return))
    split = float(_COMMON_SPLIT_RATIOS[distances.argmin()])
    # Real moves of 33% or 50% are frequent, so small split ratios have a tighter tolerance.
    min_tolerance, max_tolerance = (0.02, 0.03) if split < 2 else (0.03, 0.06) if split < 3 else (0.05, 0.1)
    return split ** np.sign(log_return) if distances.min() <= np.clip(3 * sigma, min_tolerance, max_tolerance) else None
