"""Keeping BLAS and LAPACK within `n_threads`, and out of the way of Ctrl-C."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController

WIDE = 600
"""From this many rows in a matrix, BLAS shares out its work well, and takes a noticeable time."""

_controller = functools.cache(ThreadpoolController)
_turn = threading.RLock()  # the limit is the process's, so overlapping uses would leave it changed


@contextmanager
def blas_threads(n_threads: int, size: int) -> Iterator[None]:
    with _turn, _controller().limit(limits=n_threads if size >= WIDE else 1, user_api="blas"):
        yield


def patiently(function: Callable[..., Any], *matrices: Any) -> Any:
    """LAPACK cannot be interrupted, but waiting for it on another thread can."""
    if max(matrices[0].shape) < WIDE:
        return function(*matrices)
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(function, *matrices).result()
    finally:
        pool.shutdown(wait=False)
