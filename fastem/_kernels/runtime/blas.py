"""Keeping BLAS and LAPACK within a number of threads, and out of the way of Ctrl-C."""

import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from threadpoolctl import ThreadpoolController

WIDE = 600
"""From this many rows in a matrix, BLAS shares out its work well, and takes a noticeable time."""

_NEVER_SHARED = 24  # BLAS works on smaller matrices alone, and setting a limit takes longer


class _Limits:
    """The limit is the process's. While threads overlap, the least that any asked for holds."""

    def __init__(self) -> None:
        self._blas = ThreadpoolController().select(user_api="blas")
        self._asked: list[int] = []
        self._lock, self._hosts = threading.Lock(), self._blas.limit()

    @contextmanager
    def at_most(self, n_threads: int) -> Iterator[None]:
        with self._lock:
            limiter = self._blas.limit(limits=min([n_threads, *self._asked]))
            self._hosts = self._hosts if self._asked else limiter
            self._asked.append(n_threads)
        try:
            yield
        finally:
            with self._lock:
                self._asked.remove(n_threads)
                if self._asked:
                    self._blas.limit(limits=min(self._asked))
                else:
                    self._hosts.restore_original_limits()


_limits, _finding = functools.cache(_Limits), threading.Lock()


def blas_threads(n_threads: int, size: int) -> AbstractContextManager[None]:
    with _finding:
        return _limits().at_most(n_threads if size >= WIDE else 1)


def one_blas_thread(size: int) -> AbstractContextManager[None]:
    """For results that are part of a fit, whose bits must not depend on BLAS's thread count."""
    return blas_threads(1, size) if size >= _NEVER_SHARED else nullcontext()


def patiently(function: Callable[..., Any], *matrices: Any) -> Any:
    """LAPACK cannot be interrupted, but waiting for it on another thread can."""
    if max(matrices[0].shape) < WIDE:
        return function(*matrices)
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(function, *matrices).result()
    finally:
        pool.shutdown(wait=False)
