"""Phrases for gains, outcomes, returns and lists, so that every report words them identically."""

from collections.abc import Sequence

from candlecast.report.common import formats

OUTCOME_RELATIONS = {"better": "better than", "unclear": "not clearly different from", "worse": "worse than"}
SHORT_OUTCOME_RELATIONS = OUTCOME_RELATIONS | {"unclear": "not clearly unlike"}
OUTCOME_VERBS = OUTCOME_RELATIONS | {"better": "beat", "worse": "lost to"}


def format_error_difference(gain: float) -> str:
    """Format the fraction of error saved, such as `1.2% less`, or `1.2% more` if `gain` is negative."""
    return f"{abs(gain):,.1%} {'less' if gain >= 0 else 'more'}"


def format_gain(gain: float) -> str:
    """Format the fraction of error saved, such as `1.2% less error`."""
    return f"{format_error_difference(gain)} error"


def format_margin(margin: float) -> str:
    """Format the half-width of a confidence interval, such as `±0.4%`."""
    return f"±{margin:.1%}"


def format_return(change: float) -> str:
    """Format a fractional return, such as `made 3.0%`. A loss below 100% is never rounded up to 100%."""
    return f"{'made' if change >= 0 else 'lost'} {'over 99.9%' if -1 < change < -0.999 else f'{abs(change):,.1%}'}"


def format_period(first: str, last: str) -> str:
    """Format two ISO 8601 labels as `first to last`."""
    return f"{formats.format_time(first)} to {formats.format_time(last)}"


def join_names(names: Sequence[str], conjunction: str) -> str:
    """Join `names` with commas, and the last two with `conjunction`."""
    return f" {conjunction} ".join(", ".join(names).rsplit(", ", 1))


def format_name_list(names: Sequence[str], max_count: int = 3) -> str:
    """Join the first `max_count` of `names` with commas, and count the remainder."""
    text = ", ".join(map(formats.truncate_name, names[:max_count]))
    return text if len(names) <= max_count else f"{text} and {len(names) - max_count:,} more"
