"""The AdamW update (Loshchilov and Hutter, 2019). NumPy runs it on arrays, and a kernel on scalars."""

from typing import Any

import numpy as np

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


def compute_adamw_factors(learning_rate: float, weight_decay: float, update_count: float) -> tuple[Any, Any, Any]:
    """Return the float32 weight decay factor, step size and second-moment bias correction of one update."""
    return (
        np.float32(1 - learning_rate * weight_decay),
        np.float32(learning_rate / (1 - BETA1**update_count)),
        np.float32(1 / (1 - BETA2**update_count)),
    )


def apply_adamw(
    weight: Any, gradient: Any, mean: Any, square: Any, factors: tuple[Any, Any, Any]
) -> tuple[Any, Any, Any]:
    """Return the updated weight, first moment and second moment."""
    decay_factor, step_size, bias_correction = factors
    mean = mean + np.float32(1 - BETA1) * (gradient - mean)
    square = np.float32(BETA2) * square + np.float32(1 - BETA2) * gradient * gradient
    step = step_size * mean / (np.sqrt(square * bias_correction) + np.float32(EPSILON))
    return decay_factor * weight - step, mean, square
