"""Walk-forward estimation of a portfolio's risk, at every tested cutoff and at the last bar."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from candlecast.arrays import Floats, Ints
from candlecast.data.prices import Prices
from candlecast.errors import DataError, ModelError, SettingsError
from candlecast.evaluation.engine import Engine
from candlecast.evaluation.walkforward import folds
from candlecast.evaluation.walkforward.plan import Plan, select_usable_prices
from candlecast.evaluation.walkforward.run import Run
from candlecast.messages import Option
from candlecast.models.protocol import Model
from candlecast.models.registry import NAMES
from candlecast.models.tracks import Track
from candlecast.paths.sampler import get_close_quantiles
from candlecast.portfolio.risk import monte_carlo
from candlecast.portfolio.risk.assessment import Assessment
from candlecast.portfolio.risk.models import BASELINES, RISK_MODELS, ModelTracks, RiskInputs, select_risk_models
from candlecast.portfolio.valuation import Portfolio
from candlecast.specs.run import MAX_HORIZON, RunSpec

_DEFAULT_MAX_TEST_SIZE = 1000  # each cutoff requires a Monte Carlo sample
_MAX_REFITTED_FACTORS, _POOLED_TRAINING_BARS = 50, 1500
_INDEX_SETTINGS = {"horizon", "test_start", "test_size", "refit_every", "seed", "jobs", "device"}


def assess_risk(portfolio: Portfolio, settings: RunSpec, custom: Sequence[Model], engine: Engine) -> Assessment:
    """Estimate and backtest the risk of `portfolio` with each of `settings.models` and each baseline.

    Args:
        portfolio: The aligned holdings.
        settings: The run's settings. The horizon is in portfolio bars.
        custom: The caller's model objects, which `settings.models` names.
        engine: Runs every fit.

    Raises:
        ModelError: A model has no live forecast for a holding.
    """
    _validate_factors(portfolio, settings)
    index_tracks = _collect_tracks(engine.run(_plan_index_forecasts(portfolio, settings)))
    cutoffs = reduce(
        np.intersect1d, [tested[0].cutoffs if tested else np.arange(0) for tested, _ in index_tracks.values()]
    )
    run = engine.run(_plan_factor_forecasts(portfolio, settings, custom, cutoffs))
    tested, live = ([_restore_history(track, portfolio) for track in tracks] for tracks in (run.tested, run.live))
    run = replace(run, prices=portfolio.prices, tested=tested, live=live)
    factor_tracks = _collect_tracks(run)
    for tested, _ in factor_tracks.values():
        cutoffs = (
            np.intersect1d(cutoffs, monte_carlo.find_covered_cutoffs(portfolio, tested)) if tested else cutoffs[:0]
        )
    cutoffs = np.r_[cutoffs, len(portfolio) - 1]
    quantiles = {name: _select_quantiles([*tested, *live], cutoffs) for name, (tested, live) in index_tracks.items()}
    inputs = RiskInputs(portfolio, cutoffs, np.unique([1, settings.horizon]), settings.seed, factor_tracks, quantiles)
    models = select_risk_models(run.settings.models)
    risk, draws = models.pop(run.primary_model).estimate_risk(inputs)
    assert draws is not None  # the primary model is always a Monte Carlo model
    risks = {run.primary_model: risk} | {name: model.estimate_risk(inputs).risk for name, model in models.items()}
    return Assessment(run, portfolio, settings.horizon, cutoffs, risks, draws)


def _validate_factors(portfolio: Portfolio, settings: RunSpec) -> None:
    """Raise `DataError` if a risk factor cannot be forecast."""
    for finding in select_usable_prices(portfolio.prices, settings).findings:
        if finding.code == "left_out" and finding.symbol in portfolio.prices:
            raise DataError(t"{finding.cause}")


def _plan_index_forecasts(portfolio: Portfolio, settings: RunSpec) -> Plan:
    """Plan the forecasts of `portfolio.index`, whose cutoffs define the backtest period."""
    risk_models = [RISK_MODELS[name] for name in (*BASELINES, *map(str.lower, settings.models)) if name in RISK_MODELS]
    names = list(dict.fromkeys(name for model in risk_models for name in model.get_index_models(portfolio)))
    index, plan_settings = (
        portfolio.index,
        RunSpec.parse(settings.model_dump(include=_INDEX_SETTINGS) | {"models": names}),
    )
    if (
        not (plan_settings.test_start or plan_settings.test_size)
        and len(index) - folds.find_test_start_row(index, plan_settings, 1) > _DEFAULT_MAX_TEST_SIZE
    ):
        plan_settings = plan_settings.copy_with(test_size=_DEFAULT_MAX_TEST_SIZE)
    return Plan.from_settings(Prices([index]), plan_settings, baselines=()).add_walk_forward_jobs()


def _plan_factor_forecasts(portfolio: Portfolio, settings: RunSpec, custom: Sequence[Model], cutoffs: Ints) -> Plan:
    """Plan the risk factors' forecasts, to the largest bar count that any has in the portfolio's horizon."""
    horizon = int(portfolio.count_factor_steps(np.r_[cutoffs, len(portfolio) - 1], settings.horizon).max())
    start = portfolio.index.times[cutoffs[0]] + pd.Timedelta(microseconds=1) if len(cutoffs) else None
    if horizon > MAX_HORIZON:
        raise SettingsError(
            t"{Option('horizon', settings.horizon)} spans {horizon:,} bars of a holding with longer trading hours, but "
            t"the maximum is {MAX_HORIZON}. Reduce it, or use longer bars with {Option('interval')}."
        )
    primary_model, *other_models = settings.models
    names = [primary_model, *(name for name in other_models if name.lower() not in BASELINES)]
    plan_settings = settings.copy_with(models=names, horizon=horizon, test_start=start, test_size=None, last_bars=None)
    if len(portfolio.prices) > _MAX_REFITTED_FACTORS and settings.refit_every is None and primary_model == "auto":
        # Many symbols give the pretrained model enough windows from a short history and a single tested fit.
        tested_count = int((portfolio.rows[-1] - portfolio.rows[cutoffs[0]]).max()) if len(cutoffs) else 0
        bar_count = max(tested_count, _DEFAULT_MAX_TEST_SIZE) + _POOLED_TRAINING_BARS + 3 * horizon
        plan_settings = plan_settings.copy_with(refit_every=0, last_bars=bar_count)
    _validate_factors(portfolio, plan_settings)
    plan = Plan.from_settings(portfolio.prices, plan_settings, custom, baselines=())
    if primary_model in BASELINES and primary_model not in NAMES:
        raise SettingsError(f"The model name {primary_model!r} is reserved for a risk baseline. Rename the model.")
    return plan.add_walk_forward_jobs(backtest=bool(len(cutoffs)))


def _restore_history(track: Track, portfolio: Portfolio) -> Track:
    """Return `track` with all its symbol's bars, if it was fitted on only the latest."""
    bars = portfolio.prices[track.symbol]
    return replace(track, bars=bars, cutoffs=track.cutoffs + len(bars) - len(track.bars))


def _collect_tracks(run: Run) -> dict[str, ModelTracks]:
    """Return each model's tracks, or raise `ModelError` if a symbol has no live forecast."""
    tracks = {}
    for model in run.settings.models:
        tested, live = run.get_tracks(model), [track for track in run.live if track.model == model]
        if missing := sorted(set(run.prices) - {track.symbol for track in live}):
            causes = [
                finding.message for finding in run.findings if (finding.symbol, finding.model) == (missing[0], model)
            ]
            cause = t"{causes[0]} " if causes else t""
            raise ModelError(
                t"The model {model!r} has no forecast for {missing[0]}. "
                t"{cause}Get a longer history, or use another model."
            )
        tracks[model] = ModelTracks(tested if len(tested) == len(live) else [], live)
    return tracks


def _select_quantiles(tracks: Sequence[Track], cutoffs: Ints) -> Floats:
    """Return (cutoff, step, level) quantiles at `cutoffs`, from consecutive tracks of one symbol."""
    rows = np.concatenate([track.cutoffs for track in tracks]).searchsorted(cutoffs)
    return np.concatenate([get_close_quantiles(track) for track in tracks], dtype=float)[rows]
