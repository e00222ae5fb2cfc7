"""Builds a network's input windows. They index a shared array, so memory is O(bars), not O(bars x window)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from candlecast.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Windows:
    """A set of examples for a network. All values are float32."""

    values: Floats
    """(bar, input), C-contiguous: the concatenated inputs of all symbols."""
    ends: Ints
    """(window,): the row of `values` at which each window ends, inclusive."""
    length: int
    targets: Floats | None = None
    """(window, step), or None for prediction."""
    covariates: Floats | None = None
    """(window, step, covariate): the known-future covariates. Only quantile heads use them."""

    @classmethod
    def from_end_rows(
        cls, values: Floats, rows: Ints, length: int, targets: Floats | None = None, covariates: Floats | None = None
    ) -> Self:
        """Build one symbol's windows of `length` bars that end at `rows`. The first bar is repeated as padding."""
        start = int(rows.min(initial=len(values))) + 1 - length
        span = values[max(start, 0) : rows.max(initial=-1) + 1]
        span = np.pad(span, ((-start, 0), (0, 0)), mode="edge") if start < 0 and len(span) else span
        targets = None if targets is None else targets.astype(np.float32)
        return cls(np.ascontiguousarray(span, np.float32), rows - start, length, targets, covariates)

    def __len__(self) -> int:
        return len(self.ends)

    def gather_inputs(self, rows: Ints | slice) -> Floats:
        """Return a copy of the windows `rows`, with shape (window, bar, input)."""
        return self.values.take(self.ends[rows, None] + np.arange(1 - self.length, 1), axis=0)

    def select_rows(self, rows: Ints | slice) -> Self:
        """Return the windows `rows`, which share `values` with this set."""
        targets, covariates = (None if part is None else part[rows] for part in (self.targets, self.covariates))
        return replace(self, ends=self.ends[rows], targets=targets, covariates=covariates)


def concatenate_windows(parts: Sequence[Windows]) -> Windows:
    """Concatenate the windows of several symbols."""

    def concatenate_optional(arrays: list[Floats | None]) -> Floats | None:
        present = [array for array in arrays if array is not None]
        return np.concatenate(present) if present else None

    starts = np.cumsum([0, *(len(part.values) for part in parts[:-1])])
    return Windows(
        np.concatenate([part.values for part in parts]),
        np.concatenate([part.ends + start for part, start in zip(parts, starts, strict=True)]),
        parts[0].length,
        concatenate_optional([part.targets for part in parts]),
        concatenate_optional([part.covariates for part in parts]),
    )
