from contextlib import ExitStack

import numpy as np  # noqa: F401  It loads BLAS.
from threadpoolctl import threadpool_info, threadpool_limits

from candlecast import threads


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_blas_limit_is_restored_after_overlapping_calls():
    with threadpool_limits(2, user_api="blas"), ExitStack() as first, ExitStack() as second:
        before = get_blas_thread_counts()
        first.enter_context(threads.limit_blas_threads())
        second.enter_context(threads.limit_blas_threads())
        first.close()
        assert get_blas_thread_counts() == {1}
        second.close()
        assert get_blas_thread_counts() == before
