"""Limits the cores that one fit may use. The default is all; concurrent workers get a share each."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController
lazy from joblib import cpu_count

_limit: ContextVar[int | None] = ContextVar("limit", default=None)
_blas_lock, _blas_limits, _blas_users = Lock(), ExitStack(), 0


@contextmanager
def limit_cores(count: int) -> Iterator[None]:
    """Let networks that this thread trains or runs use at most `count` cores. An inner limit cannot raise an outer."""
    token = _limit.set(max(1, min(count, _limit.get() or count)))
    try:
        yield
    finally:
        _limit.reset(token)


def get_core_limit() -> int:
    """Return the number of cores that this thread may use."""
    limit = _limit.get()
    return 1 if limit == 1 else min(limit or _count_cores(), _count_cores())


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The setting is process-wide, so the last concurrent user to exit restores it."""
    global _blas_users
    try:
        with _blas_lock:
            _blas_users += 1
            blas = _find_blas_libraries(len(sys.modules))
            if any(library["num_threads"] != 1 for library in blas.info()):
                _blas_limits.enter_context(blas.limit(limits=1))
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limits.close()


@lru_cache(1)
def _find_blas_libraries(_module_count: int) -> Any:
    """Cached by the count of imported modules, since an import may load another BLAS library."""
    return ThreadpoolController().select(user_api="blas")


@cache
def _count_cores() -> int:
    return int(cpu_count())  # Respects affinity and container quotas.
