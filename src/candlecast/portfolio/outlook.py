"""The distribution of a portfolio's future value."""

import numpy as np
import pandas as pd

from candlecast.data.calendars.kinds import format_time_labels
from candlecast.models.distribution import TABLE_LEVELS
from candlecast.portfolio.risk.assessment import Assessment

QUANTILE_COLUMNS = {level: f"q{level:g}" for level in TABLE_LEVELS}


def build_outlook(assessment: Assessment, *, as_text: bool) -> pd.DataFrame:
    """Return one row per step: the probability of a loss, and quantiles of the value, which is 1 today for weights.

    If `as_text` is true, the times are ISO 8601 labels.
    """
    portfolio, losses = assessment.portfolio, assessment.path_losses
    times: pd.Index = portfolio.index.times[-1:].append(portfolio.compute_future_times(assessment.horizon))
    times = format_time_labels(pd.DatetimeIndex(times), portfolio.index.calendar) if as_text else times
    last = portfolio.account.value or 1.0
    columns = {
        "model": assessment.primary_model,
        "cutoff": times[0],
        "step": np.arange(1, len(times)),
        "time": times[1:],
        "p_loss": (losses > 0).mean(axis=1),
        "currency": portfolio.account.currency,
        "last": last,
    }
    values = last * (1 + np.quantile(-losses, TABLE_LEVELS, axis=1))
    return pd.DataFrame(columns | dict(zip(QUANTILE_COLUMNS.values(), values, strict=True)))
