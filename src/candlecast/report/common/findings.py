"""Selection and grouping of data findings for display."""

from collections import defaultdict
from collections.abc import Sequence

from candlecast.data.prices import Finding
from candlecast.evaluation.walkforward.run import Run
from candlecast.messages import Message
from candlecast.report.common import formats, phrases

_MAX_NOTES = 2
_ALERT_CODES = ("doubtful_close", "doubtful_jump", "locked")
_CODES_BY_PRIORITY = (
    *_ALERT_CODES,
    "input_leak",
    "hindsight",
    "survivors",
    "members_missing",
    "fit_failed",
    "unreadable",
    "left_out",
    "too_little_history",
    "untested",
    "missing_extra",
    "new_series",
    "split",
    "level_break",
    "level_passed",
    "unknown_levels",
    "events_past",
    "events_unmatched",
    "events_unused",
    "input_stale",
    "old_data",
)


def select_alerts(run: Run) -> list[str]:
    """Return warnings that the prices themselves may be wrong. They precede all other output."""
    return _summarize_groups(run, group_findings([finding for finding in run.findings if finding.code in _ALERT_CODES]))


def select_notes(run: Run) -> tuple[list[str], int]:
    """Return a message for each of the highest-priority codes, and the count of other findings that affect `run`.

    A finding about a model is never omitted, since that model's scores are displayed.
    """
    relevant = [finding for finding in run.findings if finding.matters and finding.code not in _ALERT_CODES]
    groups = group_findings(sorted(relevant, key=lambda finding: finding.symbol != run.settings.target))
    shown = [group for index, group in enumerate(groups) if index < _MAX_NOTES or group[0].model]
    return _summarize_groups(run, shown), len(relevant) - sum(map(len, shown))


def group_findings(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Group `findings` by code, in order of priority and then of first occurrence."""
    groups = defaultdict(list)
    for finding in findings:
        groups[finding.code].append(finding)
    return [groups[code] for code in dict.fromkeys([*_CODES_BY_PRIORITY, *groups]) if code in groups]


def _summarize_groups(run: Run, groups: Sequence[Sequence[Finding]]) -> list[str]:
    messages: list[str] = []
    for first, *others in groups:
        symbols = list(dict.fromkeys(other.symbol for other in others if other.symbol not in ("", first.symbol)))
        models = list(dict.fromkeys(other.model for other in others if other.model and other.model != first.model))
        similar = [*models, phrases.format_name_list(symbols)] if symbols else models
        prefix = (
            f"{formats.truncate_name(first.symbol)}: " if first.symbol and list(run.prices) != [first.symbol] else ""
        )
        suffix = f" Similar for {', '.join(similar)}." if similar else ""
        messages.append(Message(t"{prefix}{first.message}{suffix}"))
    return messages
