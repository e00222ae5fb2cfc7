"""The decision rule behind every verdict."""

from typing import Literal

type Outcome = Literal["better", "unclear", "worse"]


def classify_gain(gain: float, margin: float) -> Outcome:
    """Return `better` or `worse` if the interval `gain` +/- `margin` excludes zero, and else `unclear`, as for NaN."""
    return "better" if gain > margin else "worse" if gain < -margin else "unclear"
