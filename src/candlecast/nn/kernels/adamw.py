"""AdamW as a kernel. With a cold cache, dispatching to PyTorch's optimizer costs 10% of a small update."""

import numba

from candlecast.arrays import Floats
from candlecast.nn.kernels import adamw_rule
from candlecast.nn.kernels.compiler import KERNELS, compile_inline

_compute_factors, _apply_rule = compile_inline(adamw_rule.compute_adamw_factors), compile_inline(adamw_rule.apply_adamw)


@KERNELS.add(*[numba.float32[::1]] * 5, *[numba.float64] * 2)
def update_weights(
    weights: Floats,
    gradient: Floats,
    mean: Floats,
    square: Floats,
    update_count: Floats,
    weight_decay: float,
    learning_rate: float,
) -> None:
    """Apply one update in place. `update_count` has one element, which is incremented."""
    update_count[0] += 1
    factors = _compute_factors(learning_rate, weight_decay, numba.float64(update_count[0]))
    for index in range(len(weights)):
        weights[index], mean[index], square[index] = _apply_rule(
            weights[index], gradient[index], mean[index], square[index], factors
        )
