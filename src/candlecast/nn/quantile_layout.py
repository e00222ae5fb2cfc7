"""The constants of a quantile head, shared by its PyTorch and NumPy implementations."""

import numpy as np

from candlecast.arrays import Floats

HIDDEN_WIDTH = 32
LOG_GAP_RANGE = -8.0, 4.0


def build_cumulation_matrix(level_count: int) -> Floats:
    """Return the (gap, level) matrix that sums the gaps from the median out to each level.

    Gap g lies between levels g and g + 1.
    """
    median = level_count // 2
    gap, level = np.arange(level_count - 1)[:, None], np.arange(level_count)
    return ((median <= gap) & (gap < level)).astype(np.float32) - ((level <= gap) & (gap < median))
