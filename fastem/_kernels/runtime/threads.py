"""Spreading a step over threads, without harming the program that hosts us.

Workers run under Numba's `prange` where a launch is safe, and on Python threads where it is not.
Workers claim tasks from a shared counter, and no result depends on who claimed what.
"""

import functools
import math
import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import joblib
import numba
import numpy as np
from numba import prange, types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from fastem._kernels.runtime.closure import Closure, call, fails
from fastem._kernels.runtime.jit import kernel, leaf, parallel
from fastem._types import Array

CALL_OPERATIONS = 4e9
"""For each thread in one kernel call, which Ctrl-C cannot interrupt: about 0.1 s."""

_ALL = np.ones(1, bool)
_WORTH_A_THREAD = 2e5  # operations; waking a thread costs about as much
_forked = False


def _after_fork() -> None:
    global _forked
    _forked = True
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


@intrinsic
def _claim(_: Any, counter: Any) -> Any:
    """Take the next task's number from a counter that all workers share."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        cell = context.make_array(counter)(context, builder, args[0]).data
        return builder.atomic_rmw("add", cell, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(counter), codegen


@leaf
def _work(address: int, live: Array, counter: Array, stop: int, worker: int) -> bool:
    task = _claim(counter)
    while task < stop:
        if live[task % len(live)] and fails(address, (task, worker)):
            return True
        task = _claim(counter)
    return False


@kernel
def _run_alone(address: int, live: Array, n_tasks: int) -> None:
    for task in range(n_tasks):
        if live[task % len(live)]:
            call(address, (task, np.int64(0)))


@kernel
def _run_one(address: int, live: Array, counter: Array, stop: int, worker: int) -> bool:
    return _work(address, live, counter, stop, worker)


@parallel
def _run_all(address: int, live: Array, counter: Array, stop: int, failed: Array) -> None:
    for worker in prange(len(failed)):
        failed[worker] = _work(address, live, counter, stop, np.int64(worker))


@functools.cache
def _threading_layer() -> str:
    """Start Numba's threads. Doing so fixes the host's start method, so unfix it again."""
    method = multiprocessing.get_start_method(allow_none=True)
    numba.get_num_threads()
    multiprocessing.set_start_method(method, force=True)
    return str(numba.threading_layer())


def _may_launch() -> bool:
    """GNU OpenMP kills a forked child, and `workqueue` aborts when two threads launch at once."""
    if _forked or multiprocessing.parent_process() is not None:
        return False
    if threading.current_thread() is not threading.main_thread():
        return False
    return _threading_layer() != "workqueue" or threading.active_count() == 1


class Launch:
    """Each call runs the step `function(*arguments, task, worker)` for every task.

    Task t belongs to model `t % len(live)`, and is skipped while that is not `live`. Tasks that
    cost many `operations` each are run a few at a time. `callees` holds the closures that the step
    calls by address, to keep them alive.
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
    ) -> None:
        self._closure, self._callees = Closure(function, arguments, (0, 0)), callees
        self._live, self._n_tasks, self._n_workers = live, n_tasks, n_workers
        self._call_tasks = n_workers * math.ceil(CALL_OPERATIONS / operations)
        self._brief = n_workers == 1 and n_tasks <= self._call_tasks

    def __reduce__(self) -> tuple[Any, ...]:
        """An address means nothing in another process."""
        return type(None), ()

    def __call__(self) -> None:
        if self._brief:
            _run_alone(self._closure.address, self._live, self._n_tasks)
            return
        for start in range(0, self._n_tasks, self._call_tasks):
            self.run(start, min(start + self._call_tasks, self._n_tasks))

    def run(self, start: int, stop: int) -> None:
        """Only these tasks."""
        workers, job = self._n_workers, (self._closure.address, self._live, np.array([start]), stop)
        if workers == 1:
            failed = _run_one(*job, 0)
        elif _may_launch():
            _run_all(*job, flags := np.zeros(workers, bool))
            failed = np.count_nonzero(flags)
        else:
            failed = _on_python_threads(functools.partial(_run_one, *job), workers)
        if failed:
            raise IndexError("A kernel went out of bounds.")


def _on_python_threads(work: Callable[[int], bool], n_workers: int) -> bool:
    with ThreadPoolExecutor(n_workers - 1) as pool:
        others = pool.map(work, range(1, n_workers))
        return any([work(0), *others])


def for_models(
    function: Any, arguments: tuple[Any, ...], live: Array, operations: float, n_threads: int
) -> Launch:
    """One task of so many `operations` for each model."""
    n = len(live)
    return Launch(function, arguments, n, workers_for(n, n * operations, n_threads), live=live)
