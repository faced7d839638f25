"""Spreading a step over threads, without harming the program that hosts us."""

import functools
import math
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import joblib
import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from fastem._kernels.runtime import tbb
from fastem._kernels.runtime.closure import Closure, call
from fastem._kernels.runtime.helpers import Helpers
from fastem._kernels.runtime.jit import kernel
from fastem._kernels.runtime.tasks import FAILED, queue_of
from fastem._types import Array

CALL_OPERATIONS = 4e9
"""For each thread in one kernel call, which Ctrl-C cannot interrupt: about 0.1 s."""

Stage = Callable[[], object]
"""Work on arrays that last, which each call does afresh."""

_ALL = np.ones(1, bool)
_WORTH_A_THREAD = 1e6  # operations; at a fifth of this, fits of a few thousand rows were slower
_forked = False


def _after_fork() -> None:
    global _forked
    _forked = True
    _helpers.cache_clear()  # a child has none of its parent's threads
    global_compiler_lock.release()


if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=lambda: _after_fork(),
    )


@functools.cache
def usable_cores() -> int:
    """The cores we may use, within CPU quotas and `NUMBA_NUM_THREADS`."""
    return int(min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS))


def workers_for(n_tasks: int, operations: float, n_threads: int) -> int:
    return max(1, min(n_threads, n_tasks, int(operations / _WORTH_A_THREAD)))


@functools.cache
def _helpers() -> Helpers:
    return Helpers(usable_cores() - 1)


def _prange_is_safe() -> bool:
    """TBB survives a fork only if the main thread alone has used it, and has made the fork."""
    return not _forked and threading.current_thread() is threading.main_thread() and tbb.started()


@kernel
def _run_alone(address: int, live: Array, start: int, stop: int) -> None:
    for task in range(start, stop):
        if live[task % len(live)]:
            call(address, (task, np.int64(0)))


class Launch:
    """Each call runs the step `function(*arguments, task, worker)` for every task.

    Task t belongs to model `t % len(live)`, and is skipped while that is not `live`. Tasks that
    cost many `operations` each are run a few at a time. `callees` holds the closures that the step
    calls by address, to keep them alive, and `errors` is where any that call Python leave theirs.
    """

    def __init__(
        self,
        function: Any,
        arguments: tuple[Any, ...],
        n_tasks: int,
        n_workers: int = 1,
        *,
        live: Array = _ALL,
        operations: float = 1.0,
        callees: Any = None,
        errors: Sequence[BaseException] = (),
    ) -> None:
        self._closure, self._callees = Closure(function, arguments, (0, 0)), callees
        self._live, self._n_tasks, self._n_workers = live, n_tasks, n_workers
        self._call_tasks = n_workers * math.ceil(CALL_OPERATIONS / operations)
        self._brief = n_workers == 1 and n_tasks <= self._call_tasks
        self._errors = errors

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("A Launch holds addresses, which mean nothing in another process.")

    def __call__(self) -> None:
        try:
            if self._brief:
                _run_alone(self._closure.address, self._live, 0, self._n_tasks)
                return
        except IndexError as error:
            self._fail(error)
        for start in range(0, self._n_tasks, self._call_tasks):
            self.run(start, min(start + self._call_tasks, self._n_tasks))

    def _fail(self, bounds: IndexError) -> NoReturn:
        error = self._errors[0] if self._errors else bounds
        raise error from error.__cause__

    def run(self, start: int, stop: int) -> None:
        """Only these tasks."""
        address, workers = self._closure.address, min(self._n_workers, stop - start)
        try:
            if workers <= 1:
                _run_alone(address, self._live, start, stop)
                return
        except IndexError as error:
            self._fail(error)
        share, queue = tbb.run if _prange_is_safe() else _helpers().run, queue_of(start, stop)
        share(address, self._live, queue, workers)
        if queue[FAILED]:
            self._fail(IndexError("A kernel went out of bounds."))


def for_models(
    function: Any, arguments: tuple[Any, ...], live: Array, operations: float, n_threads: int
) -> Launch:
    """One task of so many `operations` for each model."""
    n = len(live)
    return Launch(function, arguments, n, workers_for(n, n * operations, n_threads), live=live)


def in_turn(stages: Iterable[Stage]) -> Stage:
    """The stages as one."""
    stages = list(stages)

    def run_all() -> None:
        for stage in stages:
            stage()

    return stages[0] if len(stages) == 1 else run_all
