"""The named inputs of networks on returns. All are dimensionless, so one network serves any symbol and interval.

A name has the form `group.detail`, and a number in it is a half-life or a window length in bars. A fit stores the names
that it was trained on, so a new input leaves saved models valid. Never change a name's definition: add a new name.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self, TypedDict

import numpy as np
import pandas as pd

from candlecast.arrays import Floats, Ints
from candlecast.data.events import EARNINGS
from candlecast.data.prices import Bars
from candlecast.data.timestamps import DAY
from candlecast.errors import ModelError
from candlecast.features.caching import cache_per_symbol
from candlecast.features.effects.calendar import CalendarEffects, compute_calendar_effects
from candlecast.features.effects.earnings import InferredEarnings, infer_earnings
from candlecast.features.effects.events import EventEffect, estimate_event_effects
from candlecast.features.effects.seasonality import has_weekend_trading
from candlecast.features.returns import compute_adjusted_prices, compute_volume_surge
from candlecast.features.smoothing import (
    compute_ewma,
    compute_expanding_mean,
    fill_non_finite,
    permute_rows,
    shift_rows,
)
from candlecast.features.volatility import ScaleEffect, Volatility, estimate_volatility

_MAX_INPUT, _MAX_GAP = 5, 12
_REVERSION_DAYS = 15, 100  # decay times of a volatility burst and of a volatility regime
_NamedColumns = Iterator[tuple[str, Floats]]


class InputNames(TypedDict):
    """The ordered names of the inputs and covariates that a network was trained on."""

    inputs: list[str]
    covariates: list[str]


@dataclass(frozen=True, eq=False)
class Features:
    """One symbol's named inputs, and the estimates from which its covariates are computed."""

    volatility: Volatility
    columns: Mapping[str, Floats]
    """By name: (bar,), float32."""
    inferred_earnings: InferredEarnings
    scheduled_earnings: EventEffect | None
    calendar: CalendarEffects
    _is_intraday: bool
    _days_per_bar: float
    """Trading days per bar; 1 for intraday bars."""
    permuted_group: str | None = None
    """For feature importance: an input group to permute among the requested rows."""

    def truncate_to(self, bar_count: int) -> Self:
        """Return the features of the first `bar_count` bars."""
        columns = {name: column[:bar_count] for name, column in self.columns.items()}
        return replace(self, volatility=self.volatility.truncate_to(bar_count), columns=columns)

    def _permute_if_selected(self, name: str, values: Floats) -> Floats:
        return permute_rows(values) if get_input_group(name) == self.permuted_group else values

    def stack_inputs(self, names: Sequence[str], rows: Ints | slice = slice(None)) -> Floats:
        """Return the inputs `names` at `rows`, as float32 with shape (bar, input)."""
        return np.array(
            [self._permute_if_selected(name, column[rows]) for name, column in select_inputs(self.columns, names)]
        ).T.copy()

    def compute_covariates(self, cutoffs: Ints, steps: Ints) -> dict[str, Floats]:
        """Return the known-future covariates by name. Each broadcasts to (cutoff, step)."""
        volatility, scheduled = self.volatility, self.scheduled_earnings

        def compute_cumulative_mean(values: Floats) -> Floats:
            return np.cumsum(values, axis=1)[:, steps - 1] / steps

        def compute_reversion(level: Floats, days: float) -> Floats:
            """Return the log change in volatility up to each step, if variance decays to `level` as in GARCH."""
            persistence = -np.expm1(-steps * self._days_per_bar / days) / (steps * self._days_per_bar / days)
            return (
                np.log(persistence + (1 - persistence) * (level[cutoffs] / volatility.typical[cutoffs])[:, None] ** 2)
                / 2
            )

        horizon, zeros = int(steps[-1]), np.zeros(1)
        season = np.log(compute_cumulative_mean(volatility.seasonality.forecast_factors(cutoffs, horizon) ** 2)) / 2
        return {
            "step.log_60": np.log(np.minimum(steps, 60)) / 2,
            "step.inverse_root_60": np.minimum(steps, 60) ** -0.5,
            "season.ahead": season,
            **self.inferred_earnings.compute_covariates(cutoffs, steps),
            "step.log_years": np.log1p(steps * self._days_per_bar / 100),
            "volatility.burst_fading": np.clip(2 * compute_reversion(volatility.medium_run, _REVERSION_DAYS[0]), -3, 3),
            "volatility.regime_fading": np.clip(2 * compute_reversion(volatility.long_run, _REVERSION_DAYS[1]), -3, 3),
            "earnings.given": np.log1p(
                10 * compute_cumulative_mean(scheduled.compute_expected_counts(cutoffs, horizon))
            )
            if scheduled
            else zeros,
            "earnings.given_jump": np.log(compute_cumulative_mean(scheduled.forecast_factors(cutoffs, horizon) ** 2))
            if scheduled
            else zeros,
            "season.weekday_ahead": zeros if self._is_intraday else season,
            **self.calendar.compute_covariates(cutoffs, steps),
        }

    def stack_covariates(self, names: Sequence[str], cutoffs: Ints, steps: Ints) -> Floats:
        """Return the covariates `names`, as float32 with shape (cutoff, step, covariate)."""
        block = np.empty((len(cutoffs), len(steps), len(names)), np.float32)
        for index, (name, values) in enumerate(select_inputs(self.compute_covariates(cutoffs, steps), names)):
            block[..., index] = self._permute_if_selected(name, values) if values.ndim == 2 else values
        return block

    @property
    def names(self) -> InputNames:
        """The names of all available inputs and covariates."""
        return InputNames(
            inputs=[*self.columns], covariates=[*self.compute_covariates(np.zeros(1, int), np.ones(1, int))]
        )


def select_inputs[Value](available: Mapping[str, Value], names: Sequence[str]) -> list[tuple[str, Value]]:
    """Return (name, values) for each of `names`. Raise `ModelError` if one is not in `available`."""
    if unknown := [name for name in names if name not in available]:
        raise ModelError(
            f"The saved model requires the input {unknown[0]}, which this version does not provide. Upgrade candlecast."
        )
    return [(name, available[name]) for name in names]


def get_input_group(name: str) -> str:
    return name.partition(".")[0]


def list_input_groups(names: InputNames) -> list[str]:
    """Return the groups in `names` whose values vary between cutoffs."""
    groups = dict.fromkeys(map(get_input_group, (*names["inputs"], *names["covariates"])))
    return [group for group in groups if group not in ("step", "kind")]


@cache_per_symbol
def get_features(bars: Bars) -> Features:
    """Return the cached features of `bars`."""
    return compute_features(bars, ())


def compute_features(bars: Bars, effects: Sequence[ScaleEffect]) -> Features:
    """Compute the features of `bars`, with the volatility `effects` in addition to those of `bars.events`."""
    events = estimate_event_effects(bars)
    volatility = estimate_volatility(bars, [*events.values(), *effects])
    gap = (
        np.log(compute_adjusted_prices(bars, "open") / shift_rows(compute_adjusted_prices(bars)))
        / volatility.factor
        / volatility.expected
    )
    gap = np.abs(np.where(bars.range_leaks, np.nan, np.clip(gap, -_MAX_GAP, _MAX_GAP)))
    size = volatility.sizes / volatility.expected
    earnings = infer_earnings(bars, np.abs(volatility.standardised), size, gap, compute_volume_surge(bars, 10))
    scheduled = events.get(EARNINGS)
    columns = {
        name: np.clip(fill_non_finite(column.astype(np.float32)), -_MAX_INPUT, _MAX_INPUT)
        for name, column in chain(
            _generate_columns(bars, volatility, gap, earnings), _generate_scheduled_earnings(volatility, scheduled)
        )
    }
    return Features(
        volatility.truncate_to(len(bars)),
        columns,
        earnings,
        scheduled,
        compute_calendar_effects(bars),
        bars.calendar.is_intraday,
        _compute_days_per_bar(bars),
    )


def _generate_columns(bars: Bars, volatility: Volatility, gap: Floats, earnings: InferredEarnings) -> _NamedColumns:
    """Yield the named inputs. Multipliers scale each to about unit spread, and offsets keep logarithms finite."""
    returns, typical, surge = volatility.returns, volatility.typical, compute_volume_surge(bars)
    for halflife, (by_returns, by_ranges) in volatility.levels.items():
        yield f"volatility.returns_{halflife}", np.log(by_returns / typical + 0.05) * 2
        yield f"volatility.ranges_{halflife}", np.log(by_ranges / typical + 0.05) * 2
    for halflife in (1, 4, 15, 60, 250):
        yield f"returns.momentum_{halflife}", compute_ewma(returns, halflife) / typical * np.sqrt(halflife)
    yield "volume.surge_0.5", compute_ewma(surge, 0.5) * 2
    yield "volume.surge_3", compute_ewma(surge, 3) * 2
    yield "volume.against_200", compute_volume_surge(bars, 200)
    yield "volatility.gaps_2", compute_ewma(gap, 2) * 2
    yield "volatility.gaps_60", compute_ewma(gap, 60) * 2
    yield "returns.last", volatility.standardised / 2
    yield "volatility.last", np.log(fill_non_finite(volatility.sizes / volatility.expected, 1.0) + 0.1)
    yield from _generate_higher_moments(volatility.standardised)
    yield "shape.unchanged_60", np.sqrt(compute_ewma((returns == 0).astype(float), 60))
    yield "kind.has_range", volatility.has_range.astype(float)
    yield "kind.has_volume", np.isfinite(surge).astype(float)
    yield "kind.short_history", 10 / np.sqrt(np.arange(len(bars)) + 25)
    yield from earnings.inputs.items()
    yield "volatility.long_run", np.log(compute_expanding_mean(np.abs(returns)) / typical + 0.05)
    yield "kind.trades_weekends", has_weekend_trading(bars).astype(float)
    price, mean_move = pd.Series(np.nancumsum(returns)), volatility.levels[200][0]
    for length in (20, 250):
        window = price.rolling(length, min_periods=1)
        yield f"returns.from_high_{length}", (price - window.max()).to_numpy() / mean_move / length**0.5
        yield f"returns.from_low_{length}", (price - window.min()).to_numpy() / mean_move / length**0.5
    yield "kind.bar_size", np.full(len(bars), np.log(_compute_days_per_bar(bars)) / 2)


def _compute_days_per_bar(bars: Bars) -> float:
    return max(1.0, 252 / bars.calendar.bars_per_year) if bars.calendar.size > DAY else 1.0


def _generate_scheduled_earnings(volatility: Volatility, scheduled: EventEffect | None) -> _NamedColumns:
    share = scheduled.share if scheduled else np.zeros(len(volatility.typical))
    yield "earnings.given_last", 2 * share
    yield "earnings.given_5", 10 * compute_ewma(share, 5)
    yield "earnings.given_200", np.minimum(63 * compute_ewma(share, 200), 1.5)
    yield (
        "earnings.given_surprise_3",
        5 * compute_ewma(share * np.log(fill_non_finite(volatility.sizes / volatility.expected, 1) + 0.3), 3),
    )


def _generate_higher_moments(standardised: Floats) -> _NamedColumns:
    """Yield the long-run mean of each statistic, minus its value for a Gaussian random walk."""
    size, momentum = np.abs(standardised), shift_rows(compute_ewma(standardised, 3))
    # 250 pseudo-observations of a random walk shrink a short history's estimates towards zero.
    shrinkage = np.arange(len(size)) / (np.arange(len(size)) + 250)
    for name, values, random_walk_value, multiplier in (
        ("mean_size", size, 1, 10),
        ("kurtosis", np.minimum(size, 1), 0.65, 15),
        ("skewness", standardised * np.maximum(size - 1, 0), 0, 5),
        ("autocorrelation", standardised * momentum, 0, 15),
        ("leverage_effect", (size - 1) * momentum, 0, 15),
    ):
        yield f"shape.{name}", (fill_non_finite(compute_ewma(values, 500)) - random_walk_value) * shrinkage * multiplier
