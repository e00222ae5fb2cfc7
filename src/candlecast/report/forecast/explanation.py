"""Explanations of a forecast: its range relative to the symbol's typical range, and the gain from its inputs."""

import math
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from candlecast.arrays import Floats
from candlecast.data.events import EARNINGS
from candlecast.data.prices import Bars
from candlecast.evaluation.importance import compute_group_importance, compute_input_importance
from candlecast.evaluation.walkforward.run import Run
from candlecast.execution.jobs import select_traded_bars
from candlecast.features.effects.events import estimate_event_effects
from candlecast.features.effects.seasonality import MAX_TRADING_PAUSE
from candlecast.features.inputs import get_features
from candlecast.features.returns import compute_clipped_returns, estimate_typical_move
from candlecast.features.smoothing import fill_non_finite
from candlecast.models.distribution import interpolate_quantiles
from candlecast.models.registry import NAMES
from candlecast.report.common import formats, phrases

_REFERENCE_BARS, _REFERENCE_STEPS = 1250, 10
_MIN_NOTABLE_RATIO = 1.12
_MIN_EARNINGS_VARIANCE_RATIO = 1.7  # one step's variance divided by the median
_LATEST_MOVE_COUNT = 3
_RATIO_CACHE: WeakKeyDictionary[Run, dict[str, _Ratios]] = WeakKeyDictionary()
_GROUP_LABELS = {
    "volatility": "Size of recent moves",
    "returns": "Direction of recent moves",
    "volume": "Volume",
    "shape": "Long-run habits",
    "earnings": "Earnings",
    "season": "Time of day, week and year",
    "calendar": "Holidays and the day of the month",
    "market": "The other symbols",
}


class _Ratios(NamedTuple):
    """The width of the live 90% range, the recent moves and the last few moves, each divided by its usual value."""

    width: float = math.nan
    recent_moves: float = math.nan
    latest_moves: float = math.nan


def compute_range_ratio(run: Run, symbol: str) -> float:
    """Return the live 90% range divided by the symbol's historical range at median volatility, or NaN."""
    return _get_ratios(run, symbol).width


def find_inferred_earnings_step(run: Run, symbol: str) -> int | None:
    """Return the step at which the forecast includes an inferred earnings date, or None."""
    bars, widths = run.prices[symbol], _compute_range_widths(run, symbol)
    is_share = bars.calendar.interval_name == "1d" and bars.calendar.exchange and bars.volume[-1] > 0
    if len(widths) < 3 or EARNINGS in bars.events or bars.idle_mask[-6:].any() or not is_share:
        return None
    if not reads_schedule(run, run.primary_forecasts[symbol].model):
        return None
    step_variances = np.diff(widths[:45] ** 2, prepend=0)
    jump_steps = 1 + np.flatnonzero(step_variances > _MIN_EARNINGS_VARIANCE_RATIO * np.median(step_variances))
    if not len(jump_steps):
        return None
    traded = select_traded_bars(bars)[0]
    step = get_features(traded).inferred_earnings.find_report_step(len(traded) - 1, len(widths))
    return step if step and np.abs(jump_steps - step).min() <= 1 else None


def explain_range(run: Run, symbol: str) -> str:
    """Compare the live range with the usual one, naming only causes that its model responds to. "" if there is none."""
    ratio = compute_range_ratio(run, symbol)
    if math.isnan(ratio):
        return ""
    effects = [(cause, size > 1) for cause, size in _iterate_causes(run, symbol) if _is_notable(size)]
    if not _is_notable(ratio):
        sentence, opposing = "The range is about as wide as usual", [cause for cause, _ in effects]
    else:
        causes = [cause for cause, widens in effects if widens == (ratio > 1)]
        causes += _find_residual_causes(run, symbol, is_explained=bool(causes))
        opposing = [cause for cause, widens in effects if widens != (ratio > 1)]
        sentence = f"The range is {_format_ratio(ratio, 'wider', 'narrower')} than usual"
        sentence += f": {', and '.join(causes)}" if causes else ""
    return sentence + (f", though {' and '.join(opposing)}." if opposing else ".")


def _is_notable(ratio: float) -> bool:
    return not 1 / _MIN_NOTABLE_RATIO <= ratio <= _MIN_NOTABLE_RATIO


def reads_schedule(run: Run, model: str) -> bool:
    """Return whether the range of `model` responds to events and sessions: only a quantile network's does."""
    return model in run.network_specs and run.network_specs[model].head.kind == "quantile"


def _is_built_in(run: Run, symbol: str) -> bool:
    """Return whether the live forecast of `symbol` comes from a model whose response to past moves is known."""
    return run.primary_forecasts[symbol].model in (*NAMES, *run.network_specs)


def _iterate_causes(run: Run, symbol: str) -> Iterator[tuple[str, float]]:
    """Yield each condition that the live model responds to, with its ratio to usual; infinite if it only widens."""
    bars, horizon = run.prices[symbol], run.primary_forecasts[symbol].horizon
    if reads_schedule(run, run.primary_forecasts[symbol].model):
        for kind, effect in estimate_event_effects(bars).items():
            if effect.forecast_factors(np.array([len(bars) - 1]), horizon).max() > _MIN_NOTABLE_RATIO:
                yield f"it spans a given {formats.truncate_name(kind)} date", math.inf
        if find_inferred_earnings_step(run, symbol):
            yield "it spans an earnings date inferred from past quarters", math.inf
        if _has_session_gap(bars, horizon):
            yield "it spans the gap to the next session", math.inf
    if bars.idle_mask[-6:].sum() > 4:
        yield "trading has been halted or thin", math.inf
    if _is_built_in(run, symbol):
        ratio = _get_ratios(run, symbol).recent_moves
        yield f"recent moves are {_format_ratio(ratio, 'larger', 'smaller')} than usual", ratio


def _find_residual_causes(run: Run, symbol: str, *, is_explained: bool) -> list[str]:
    """Return the measured causes of an unusual range other than those of `_iterate_causes`, which may explain it."""
    ratios, track = _get_ratios(run, symbol), run.primary_forecasts[symbol]
    is_wider, has_schedule = ratios.width > 1, reads_schedule(run, track.model)
    size = "large" if is_wider else "small"
    candidates: dict[str, float] = {}
    if has_schedule and track.bars.calendar.is_intraday:
        traded = select_traded_bars(run.prices[symbol])[0]
        seasonality = get_features(traded).volatility.seasonality
        factors = seasonality.forecast_factors(np.array([len(traded) - 1]), track.horizon)
        activity = math.sqrt(np.mean(factors**2))
        candidates[f"the coming hours are usually {'more' if is_wider else 'less'} active"] = activity
    if has_schedule or track.model == "garch":
        candidates = {} if is_explained else candidates | {f"the last few moves were {size}": ratios.latest_moves}
    elif _is_built_in(run, symbol):  # A point model's range is its past error, scaled by recent moves.
        candidates[f"this model's past errors were {size}"] = ratios.width / ratios.recent_moves
    return [cause for cause, ratio in candidates.items() if _is_notable(ratio) and (ratio > 1) == is_wider]


def describe_inputs(run: Run) -> list[str]:
    """Return a sentence for each user input: whether the model uses it, and its backtest gain."""
    if not (run.inputs or run.settings.indicators):
        return []
    lines = []
    for name, use in compute_input_importance(run).items():
        sentence = f"{formats.truncate_name(name)} " + (
            "is used" if use.used else "is not used, as it showed no clear signal"
        )
        if use.gain is None:
            lines.append(f"{sentence}.")
        elif abs(use.gain) < 5e-4:
            lines.append(f"{sentence}; it gained nothing on the test.")
        else:
            lines.append(f"{sentence}; on the test it gave {phrases.format_gain(use.gain)}.")
    return lines or [f"{run.primary_model} reads no inputs, so they were not used."]


def compute_importances(run: Run) -> dict[str, dict[str, float]]:
    """Return the increase in backtest loss when a group of inputs is permuted, by network and group."""
    importances = {model: compute_group_importance(run, model) for model in run.networks}
    return {
        model: {_GROUP_LABELS.get(group, group): increase for group, increase in loss_increases.items() if increase}
        for model, loss_increases in importances.items()
        if any(loss_increases.values())
    }


def _has_session_gap(bars: Bars, horizon: int) -> bool:
    calendar, last = bars.calendar, bars.times[-1]
    return (
        calendar.is_intraday
        and (calendar.compute_next_times(last, horizon)[-1] - last).value > horizon * calendar.size + MAX_TRADING_PAUSE
    )


def _compute_range_widths(run: Run, symbol: str) -> Floats:
    """Return the width of the live 90% range at each step, in log returns."""
    track = run.primary_forecasts.get(symbol)
    if track is None or track.quantiles is None:
        return np.empty(0)
    return np.diff(interpolate_quantiles(track.quantiles[0], (0.05, 0.95)))[:, 0]


def _get_ratios(run: Run, symbol: str) -> _Ratios:
    cache = _RATIO_CACHE.setdefault(run, {})
    return cache.get(symbol) or cache.setdefault(symbol, _compute_ratios(run, symbol))


def _compute_ratios(run: Run, symbol: str) -> _Ratios:
    if not len(widths := _compute_range_widths(run, symbol)):
        return _Ratios()
    bars = select_traded_bars(run.prices[symbol])[0][-_REFERENCE_BARS:]
    returns = compute_clipped_returns(bars)
    typical, steps = estimate_typical_move(returns)[1:], min(len(widths), _REFERENCE_STEPS)
    path = np.cumsum(returns[1:])
    column_path = path + fill_non_finite(np.log(getattr(bars, run.settings.column) / bars.close))[1:]
    scaled = (column_path[steps:] - path[:-steps]) / typical[:-steps] / steps**0.5
    low, high = np.quantile(scaled[len(scaled) // 20 :], (0.05, 0.95))
    usual_move = float(np.median(typical))
    if not (usual_width := usual_move * (high - low) * len(widths) ** 0.5) > 0:
        return _Ratios()
    latest_move = np.abs(returns[-_LATEST_MOVE_COUNT:]).mean()
    return _Ratios(float(widths[-1] / usual_width), float(typical[-1] / usual_move), float(latest_move / usual_move))


def _format_ratio(ratio: float, larger_word: str, smaller_word: str) -> str:
    return f"{abs(ratio - 1):,.0%} {larger_word if ratio > 1 else smaller_word}"
