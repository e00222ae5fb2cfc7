"""The content of a ranking's summary.json, from which every displayed figure is read."""

import math
from typing import Any

import pandas as pd

from candlecast.data.calendars.kinds import format_time_labels
from candlecast.ranking.assessment import Assessment
from candlecast.ranking.tables import build_live_table
from candlecast.report.common.provenance import build_provenance

type Summary = dict[str, Any]


def format_bar_labels(assessment: Assessment) -> pd.Index:
    """Return the formatted timestamp of each bar of the panel."""
    clock = assessment.scores.panel.clock
    return format_time_labels(clock.times, clock.calendar)


def build_summary(assessment: Assessment) -> Summary:
    """Return the JSON-serializable content of summary.json."""
    scores, labels = assessment.scores, format_bar_labels(assessment)
    run, table = scores.run, build_live_table(scores, labels)
    provenance, tested = build_provenance(run), labels[scores.first_cutoff + assessment.cutoffs]
    period = {"cutoffs": len(tested), "first": tested[0], "last": tested[-1]} if len(tested) else None
    verdict = assessment.verdict and assessment.verdict | {"tested": period}
    summary: Summary = _replace_non_finite(
        {
            "versions": provenance["versions"],  # the first key identifies the file as an output, not a source
            "model": assessment.model,
            "horizon": assessment.horizon,
            "cutoff": labels[-1],
            "trained_until": run.fits[0].fit.metadata["trained_until"],
            "top": assessment.top,
            "verdict": run.saved_verdict or {"ranking": verdict or {"result": "unclear", "tested": None}},
            "scores": assessment.metrics,
            "decay": assessment.decay,
            "trading": assessment.portfolio.summary if period else None,
            "ranking": table[table["model"] == assessment.model].drop(columns=["model", "cutoff"]).to_dict("records"),
            "findings": [
                {"symbol": finding.symbol, "code": finding.code, "message": finding.message} for finding in run.findings
            ],
            **provenance,
        }
    )
    return summary


def _replace_non_finite(value: Any) -> Any:
    match value:
        case dict():
            return {key: _replace_non_finite(item) for key, item in value.items()}
        case list():
            return [_replace_non_finite(item) for item in value]
        case float() if not math.isfinite(value):
            return None
    return value
