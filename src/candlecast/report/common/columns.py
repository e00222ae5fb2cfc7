"""Tables as columns of formatted cells, independent of the output medium."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from candlecast.report.common.formats import NumberFormatter


@dataclass(frozen=True)
class Column:
    """One column of a `TextTable`."""

    heading: str
    """A newline marks where the heading may wrap."""
    cells: Sequence[str]
    values: Sequence[float] | None = None
    """The numeric sort keys, or None for a text column."""
    drop_priority: int = 0
    """If the table is too wide, columns with the highest value are dropped first. 0 is never dropped."""


TextTable = list[Column]


def build_numeric_column(heading: str, values: ArrayLike, formatter: NumberFormatter, drop_priority: int = 0) -> Column:
    """Return a sortable column of `values`, each formatted with `formatter`."""
    floats = np.asarray(values, float).tolist()
    return Column(heading, [formatter(value) for value in floats], floats, drop_priority)
