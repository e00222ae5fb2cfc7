"""The content of summary.json, as JSON-serialisable data."""

import json
from typing import Any

from candlecast.evaluation.ledger.forward_test import ForwardTest
from candlecast.evaluation.scoring.comparison import REQUIRED_BASELINES, select_deciding_comparison
from candlecast.evaluation.scoring.verdict import decide_comparison
from candlecast.evaluation.walkforward.run import Run
from candlecast.report.common.provenance import build_provenance
from candlecast.report.forecast.verdict import build_question_verdict, build_trading_summary, build_verdict


def build_summary(run: Run) -> dict[str, Any]:
    """Return the content of summary.json for `run`."""
    return {
        "verdict": dict(build_verdict(run)),
        **({"saved_verdict": run.saved_verdict} if run.saved_verdict else {}),
        "forecast": convert_to_records(run.primary_table),
        **({"levels": _summarize_barriers(run)} if run.settings.needs_paths else {}),
        "trading": build_trading_summary(run),
        "ranking": _rank_models(run),
        "scores": convert_to_records(run.scores),
        "findings": [
            {"symbol": finding.symbol, "code": finding.code, "message": finding.message} for finding in run.findings
        ],
        "networks": summarize_networks(run),
        **build_provenance(run),
    }


def build_forward_test_summary(trial: ForwardTest) -> dict[str, Any]:
    """Return the settings, counts, verdict and scores of one forward test."""
    run = trial.run
    return {
        **run.settings.model_dump(mode="json", include={"models", "column", "horizon"}),
        "interval": trial.interval,
        "late": trial.late,
        **trial.counts,
        "verdict": dict(build_verdict(run)),
        "ranking": _rank_models(run),
        "scores": convert_to_records(run.scores),
    }


def convert_to_records(table: Any) -> list[dict[str, Any]]:
    """Return the rows of `table` as dictionaries, with None for NaN."""
    rows: list[dict[str, Any]] = json.loads(table.to_json(orient="records", double_precision=15))
    return rows


def _summarize_barriers(run: Run) -> dict[str, Any]:
    """Return each symbol's position, and the barrier backtest. The probabilities are under `forecast`."""
    positions = [{"symbol": symbol, **vars(position)} for symbol, position in run.positions.items()]
    if not (backtest := run.level_backtest):
        return {"positions": positions, "tests": [], "drawdowns": None, "stops": None}
    tests = [
        {
            "column": column,
            "outcomes": len(test.rows),
            **{name: float(test.rows[name].mean()) for name in ("chance", "brownian", "happened")},
            "brier": test.brier,
            "brownian_brier": test.brownian_brier,
            "outcome": test.outcome,
            "calibration": convert_to_records(test.compute_calibration()),
        }
        for column, test in backtest.tests.items()
    ]
    exceeded = backtest.positions["drawdown"] > backtest.positions["bad_drawdown"]
    stopped = backtest.positions[["loss", "expected_loss", "nominal_loss"]].dropna()
    return {
        "positions": positions,
        "tests": tests,
        "drawdowns": {"periods": len(exceeded), "exceeded": int(exceeded.sum())},
        "stops": {"stopped": len(stopped), **stopped.mean().to_dict()} if len(stopped) else None,
    }


def _rank_models(run: Run) -> list[dict[str, Any]]:
    """Return the verdict of every model on every question for which it has an output."""
    return [
        {"question": question, **build_question_verdict(run, decide_comparison(comparison))}
        for model in run.settings.models
        for question in REQUIRED_BASELINES
        if (comparison := select_deciding_comparison(run.comparisons, model, question))
    ]


def summarize_networks(run: Run) -> dict[str, Any]:
    """Return each network's layers and parameter counts, and the training history of its latest fit."""
    return {
        model: {
            "layers": [{"layer": layer, "parameters": count} for layer, count in fit.metadata["layers"]],
            "parameters": sum(count for _, count in fit.metadata["layers"]),
            "history": fit.history and vars(fit.history),
        }
        for model, fit in run.networks.items()
    }
