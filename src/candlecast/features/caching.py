"""Caches a symbol's features, so that all folds share one computation."""

from collections.abc import Callable
from functools import wraps
from typing import cast

import numpy as np

from candlecast.data.prices import Bars

_MISSING = object()


def cache_per_symbol[Value](function: Callable[[Bars], Value]) -> Callable[[Bars], Value]:
    """Cache a causal function of `Bars` whose result is a per-bar array, None, or has `truncate_to`.

    For truncated bars, `function` runs on the full series and its result is truncated to the same length. The contract
    suite verifies causality. Results are shared, so callers must not mutate them.
    """

    @wraps(function)
    def call_cached(bars: Bars) -> Value:
        full_bars = bars.cache.get("whole", bars)
        if (result := full_bars.cache.get(function, _MISSING)) is _MISSING:
            full_bars.cache[function] = result = function(full_bars)
        if full_bars is not bars and result is not None:
            result = result[: len(bars)] if isinstance(result, np.ndarray) else result.truncate_to(len(bars))
        return cast(Value, result)

    return call_cached


def clear_feature_cache(bars: Bars) -> None:
    """Release the cached features of `bars`, which take several times the memory of the bars."""
    for function in filter(callable, list(bars.cache)):
        bars.cache.pop(function, None)
