"""The content of a portfolio's summary.json, from which every displayed figure is read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from candlecast.data.calendars.kinds import format_time_labels
from candlecast.portfolio.outlook import build_outlook
from candlecast.portfolio.risk.assessment import ES_LEVEL, Assessment
from candlecast.portfolio.risk.measures import LEVELS
from candlecast.portfolio.stress import Scenario
from candlecast.report.common.provenance import build_provenance

Summary = dict[str, Any]
_UNKNOWN_CURRENCY = "All prices are taken to be in one currency."


def format_bar_labels(assessment: Assessment) -> pd.Index:
    """Return the formatted timestamp of each portfolio bar."""
    index = assessment.portfolio.index
    return format_time_labels(index.times, index.calendar)


def build_summary(assessment: Assessment, scenarios: Sequence[Scenario]) -> Summary:
    """Return the JSON-serializable content of summary.json."""
    account, labels = assessment.portfolio.account, format_bar_labels(assessment)
    weights, tested = account.weights, labels[assessment.cutoffs[:-1]]
    metadata = build_provenance(assessment.run)
    return {
        "versions": metadata["versions"],  # the first key identifies the file as an output, not a source
        "portfolio": {
            "cutoff": labels[-1],
            "first": labels[0],
            "holdings_by": account.kind,
            "basis": account.basis,
            "value": account.value,
            "long": float(weights[weights > 0].sum()),
            "short": abs(float(weights[weights < 0].sum())),
            **_build_amount_fields("cash", account.cash, assessment),
            "currency": f"Amounts are in {account.currency}." if account.currency else _UNKNOWN_CURRENCY,
            "base_currency": account.currency,
            "covered": account.coverage,
            "uncovered": [
                {"symbol": name} | _build_amount_fields("weight", weight, assessment)
                for name, weight in account.uncovered.items()
            ],
        },
        "model": assessment.primary_model,
        "horizon": assessment.horizon,
        "outlook": build_outlook(assessment, as_text=True).to_dict("records"),
        "risk": _summarize_risk(assessment),
        "holdings": _summarize_holdings(assessment),
        "currencies": _summarize_currencies(assessment),
        "stress": [_summarize_scenario(assessment, scenario) for scenario in scenarios],
        "worst_periods": _summarize_worst_periods(assessment, labels),
        "tested": {"forecasts": len(tested), "first": tested[0], "last": tested[-1]} if assessment.tests else None,
        "tests": assessment.tests,
        "comparisons": assessment.comparisons,
        "findings": [
            {"symbol": finding.symbol, "code": finding.code, "message": finding.message}
            for finding in assessment.run.findings
        ],
        **metadata,
    }


def _to_optional_float(number: float) -> float | None:
    return float(number) if np.isfinite(number) else None


def _build_amount_fields(name: str, fraction: float, assessment: Assessment) -> dict[str, float | None]:
    amount = float(fraction) * (assessment.portfolio.account.value or np.nan)
    return {name: _to_optional_float(fraction), f"{name}_money": _to_optional_float(amount)}


def _summarize_risk(assessment: Assessment) -> list[Summary]:
    return [
        {"model": model, "step": step, "level": level}
        | _build_amount_fields("var", var, assessment)
        | _build_amount_fields("es", es, assessment)
        for model, risks in assessment.risks.items()
        for step, by_level in zip(assessment.steps, risks[-1], strict=True)
        for level, (var, es) in zip(LEVELS.tolist(), by_level, strict=True)
    ]


def _summarize_holdings(assessment: Assessment) -> list[Summary]:
    """Return one row per holding, in descending order of `es`, its ES contribution at the horizon."""
    account, (contributions, shares) = assessment.portfolio.account, assessment.allocate_shortfall(assessment.horizon)
    _, one_bar_shares = assessment.allocate_shortfall(1)
    rows = [
        {"symbol": holding.name, "last": holding.last, "currency": holding.currency}
        | _build_amount_fields("weight", account.weights[index], assessment)
        | {"level": ES_LEVEL}
        | _build_amount_fields("es", contributions[index], assessment)
        | {"share": _to_optional_float(shares[index]), "share_one_bar": _to_optional_float(one_bar_shares[index])}
        for index, holding in enumerate(account.holdings)
    ]
    return [rows[index] for index in np.argsort(-contributions, kind="stable")]


def _summarize_currencies(assessment: Assessment) -> list[Summary]:
    """Return one row per foreign currency: its rate, the exposure, and the part of the ES that the rate causes."""
    portfolio = assessment.portfolio
    weights = dict(zip(portfolio.prices, portfolio.factor_weights, strict=True))
    return [
        {"currency": currency, "rate": float(portfolio.prices[symbol].close[-1])}
        | _build_amount_fields("weight", weights[symbol], assessment)
        | _build_amount_fields("es", assessment.allocate_to_currency(currency), assessment)
        for currency, symbol in sorted(portfolio.rate_symbols.items())
    ]


def _summarize_scenario(assessment: Assessment, scenario: Scenario) -> Summary:
    account = assessment.portfolio.account
    losses = 0.0 - account.weights * scenario.returns
    holdings = [
        {"symbol": holding.name, "return": float(move)} | _build_amount_fields("loss", loss, assessment)
        for holding, move, loss in zip(account.holdings, scenario.returns, losses, strict=True)
    ]
    total = _build_amount_fields("loss", losses.sum(), assessment)
    return {
        "kind": scenario.kind,
        "name": scenario.name,
        **total,
        "estimated": scenario.estimated,
        "holdings": holdings,
    }


def _summarize_worst_periods(assessment: Assessment, labels: pd.Index) -> list[Summary]:
    symbols = [holding.name for holding in assessment.portfolio.account.holdings]
    return [
        {
            "kind": kind,
            "from": labels[episode.start],
            "to": labels[episode.start + episode.bar_count],
            "bars": episode.bar_count,
        }
        | _build_amount_fields("loss", float(episode.losses.sum()), assessment)
        | {"worst_holding": symbols[episode.losses.argmax()]}
        for kind, episodes in assessment.episodes.items()
        for episode in episodes
    ]
