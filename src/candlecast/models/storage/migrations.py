"""Migrates fits from older storage formats, so that they run through the same code as new fits."""

from collections.abc import Callable
from dataclasses import replace

from candlecast.features.inputs import InputNames
from candlecast.models.protocol import Fit

_HALFLIVES = (1, 3, 8, 20, 60, 200, 800)
_FORMAT_1_INPUTS = [
    *(f"volatility.{source}_{halflife}" for halflife in _HALFLIVES for source in ("returns", "ranges")),
    *"""returns.momentum_1 returns.momentum_4 returns.momentum_15 returns.momentum_60 returns.momentum_250
    volume.surge_0.5 volume.surge_3 volume.against_200 volatility.gaps_2 volatility.gaps_60 returns.last volatility.last
    shape.mean_size shape.kurtosis shape.skewness shape.autocorrelation shape.leverage_effect shape.unchanged_60
    kind.has_range kind.has_volume kind.short_history earnings.usual_move earnings.just_came volatility.long_run
    kind.trades_weekends returns.from_high_20 returns.from_low_20 returns.from_high_250 returns.from_low_250""".split(),  # noqa: SIM905
]
_FORMAT_1_MARKET = [
    *(f"market.{_FORMAT_1_INPUTS[index]}" for index in (1, 3, 5, 7, 11, 14, 15, 16, 25)),
    "market.breadth",
]
_FORMAT_1_COVARIATES = """step.log_60 step.inverse_root_60 season.ahead season.yearly earnings.year_ago
earnings.quarterly_blurred earnings.yearly earnings.quarterly earnings.agreement earnings.yearly_jump
earnings.quarterly_jump earnings.agreement_jump""".split()  # noqa: SIM905
_FORMAT_1_SIGNAL = [
    "latest",
    "vwap_deviation",
    "last_side",
    "signs",
    "volume_interaction",
    "lags",
    "small_runs",
    "large_runs",
]
_FORMAT_2_CALIBRATION = {
    "prior_drift": 0.05,
    "prior_days": 3000,
    "extra_drift_cap": 0.14,
    "skew": 0.0,
    "shock_variance": 0.0,
    "coin_shock_variances": [0.0, 0.0],
    "narrowing": 0.0,
    "shrinkage": 0.0,
    "dividends_by_date": False,
}


def _migrate_format_1(model: str, fit: Fit) -> Fit:
    """Add input names, which format 1 implied by position. In format 1, `auto` had no drift limit."""
    if model != "auto" and "network/" not in "".join(fit.arrays):
        return fit
    inputs = _FORMAT_1_INPUTS + (_FORMAT_1_MARKET if model == "auto" else [])
    metadata = {**fit.metadata, "names": InputNames(inputs=inputs, covariates=_FORMAT_1_COVARIATES)}
    metadata |= {"largest_drift": None, "signal_names": _FORMAT_1_SIGNAL} if model == "auto" else {}
    arrays = {name.replace("centre/", "location/", name.startswith("centre/")): fit.arrays[name] for name in fit.arrays}
    return replace(fit, metadata=metadata, arrays=arrays)


def _migrate_format_2(model: str, fit: Fit) -> Fit:
    """Add the constants of `auto`, which format 2 did not store."""
    return replace(fit, metadata={**fit.metadata, "calibration": _FORMAT_2_CALIBRATION}) if model == "auto" else fit


_MIGRATIONS: list[Callable[[str, Fit], Fit]] = [_migrate_format_1, _migrate_format_2]
FORMAT = len(_MIGRATIONS) + 1


def migrate_fit(model: str, fit: Fit, stored_format: int) -> Fit:
    """Convert `fit`, which belongs to the model named `model`, from `stored_format` to `FORMAT`."""
    for migration in _MIGRATIONS[stored_format - 1 :]:
        fit = migration(model, fit)
    return fit
