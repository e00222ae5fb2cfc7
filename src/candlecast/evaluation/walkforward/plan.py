"""The plan of a run: its prices, models and jobs. `Engine.run` executes it and returns a `Run`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, Self

from candlecast.data.prices import Bars, Finding, Prices
from candlecast.data.quality.checks import check_holiday_coverage
from candlecast.errors import DataError, SettingsError
from candlecast.evaluation.walkforward import folds
from candlecast.evaluation.walkforward.jobs import create_jobs
from candlecast.execution.jobs import Job
from candlecast.messages import Message, Option
from candlecast.models.protocol import MIN_BAR_COUNT, Model
from candlecast.models.registry import BASELINES, build_models
from candlecast.specs.run import RunSpec

_MIN_BARS_PER_STEP = 3


@dataclass(frozen=True, eq=False)
class Plan:
    settings: RunSpec
    """`settings.models` names every one of `models`: the primary model first, and the baselines included."""
    prices: Prices
    """The usable symbols."""
    models: Sequence[Model]
    findings: Sequence[Finding]
    jobs: Sequence[Job] = ()
    backtest: bool = True
    saved_verdict: Mapping[str, Any] | None = None
    horizon_date: date | None = None
    """The last day of the live forecast, where the horizon was given as a date."""

    @classmethod
    def from_settings(
        cls, prices: Prices, settings: RunSpec, custom: Sequence[Model] = (), baselines: Sequence[str] = BASELINES
    ) -> Self:
        """Select the usable symbols and build the models. The plan has no jobs yet.

        Args:
            prices: With their events and inputs.
            settings: Resolved settings.
            custom: The caller's model objects, which `settings.models` names.
            baselines: The models to run beside those of `settings`.
        """
        prices = select_usable_prices(prices, settings)
        models, findings = build_models(settings, custom, baselines)
        with_baselines = settings.copy_with(models=[model.name for model in models])
        return cls(with_baselines, prices, models, (*prices.findings, *findings))

    def add_walk_forward_jobs(self, *, backtest: bool = True, live: bool = True) -> Self:
        """Return a copy with a job for each model and fold: those of the `backtest`, and the `live` one."""
        prices, settings = self.prices, self.settings
        jobs: list[Job] = []
        untested: list[Finding] = []
        pools = group_symbols(prices, settings)
        for group in pools:
            symbols = [prices[symbol] for symbol in group]
            plan_folds = folds.build_folds(symbols, settings, sum(map(len, pools))) if backtest else []
            tested = {symbol for fold in plan_folds for symbol in fold.cutoffs}
            untested += [_describe_untested(bars) for bars in symbols if backtest and bars.symbol not in tested]
            plan_folds += [folds.build_live_fold(symbols)] if live else []
            for model in self.models:
                jobs += [job for fold in plan_folds for job in create_jobs(model, fold, group, prices, settings)]
        requires_test = settings.test_start or settings.test_size or not live
        if requires_test and len(untested) == (1 if settings.target else len(prices)):
            raise SettingsError(t"{untested[0].symbol}: {untested[0].message}")
        return replace(self, jobs=jobs, findings=(*self.findings, *untested), backtest=backtest)


def _describe_untested(bars: Bars) -> Finding:
    message = Message(
        t"Nothing could be tested: the test period must hold some of its {len(bars)} bars ({bars.times[0]:%Y-%m-%d} to "
        t"{bars.times[-1]:%Y-%m-%d}) and leave {MIN_BAR_COUNT} before a fit. "
        t"Change {Option('test_start')}, {Option('test_size')} or {Option('refit_every')}."
    )
    return Finding(bars.symbol, "untested", message)


def select_usable_prices(prices: Prices, settings: RunSpec) -> Prices:
    """Return the symbols that can be forecast, with a finding for each of the others.

    Raises:
        DataError: If none is usable, the target is not, or their bar sizes differ.
    """
    retained, findings = [], []
    for all_bars in prices.values():
        bars = all_bars[-settings.last_bars :] if settings.last_bars else all_bars
        if not (reason := _find_exclusion_reason(bars, settings)):
            retained.append(bars)
            continue
        notes = [
            finding.message
            for finding in prices.findings
            if (finding.symbol, finding.code) == (bars.symbol, "new_series")
        ]
        reason = Message.concatenate([reason, *notes], " ")
        cause = Message(t"{bars.symbol} {reason}")
        if bars.symbol == settings.target:
            raise DataError(cause)
        findings.append(Finding(bars.symbol, "left_out", Message(t"Left out: it {reason}"), cause=cause))
    if not retained:
        raise DataError(findings[0].cause or findings[0].message)
    sizes = {bars.calendar.interval_name: bars.symbol for bars in retained}
    if len(sizes) > 1:
        examples = ", ".join(f"{symbol} has {size}" for size, symbol in sizes.items())
        raise DataError(f"The symbols have different bar sizes ({examples}). Forecast each size in a run of its own.")
    targets = [bars for bars in retained if not settings.target or bars.symbol == settings.target]
    findings += [finding for bars in targets for finding in check_holiday_coverage(bars, settings.horizon)]
    return Prices(retained, [*prices.findings, *findings])


def group_symbols(prices: Prices, settings: RunSpec) -> list[list[str]]:
    """Return the groups of symbols that share a fit."""
    if settings.target:
        return [[settings.target]]
    return [[symbol] for symbol in prices] if settings.separate else [list(prices)]


def _find_exclusion_reason(bars: Bars, settings: RunSpec) -> str:
    if len(bars) < MIN_BAR_COUNT:
        return f"has only {len(bars)} bars, and a forecast needs at least {MIN_BAR_COUNT}. Get a longer history."
    if settings.target and bars.symbol != settings.target:
        return ""
    if len(bars) < _MIN_BARS_PER_STEP * settings.horizon:
        return Message(
            t"has {len(bars)} bars, too few for a horizon of {settings.horizon}. "
            t"Use {Option('horizon', len(bars) // _MIN_BARS_PER_STEP)} or less, or get a longer history."
        )
    if (getattr(bars, settings.column) > 0).sum() < MIN_BAR_COUNT:
        return Message(t"has no {settings.column} prices to forecast. Leave out {Option('column')}.")
    return ""
