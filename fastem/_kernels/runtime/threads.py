"""Spreading a step over threads, without harming the program that hosts us.

Workers run under Numba's `prange` where a launch is safe, and on Python threads where it is not.
Steps claim their tasks from a shared counter, so the two give the same bits.
"""

import functools
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import joblib
import numba
import numpy as np
from numba import prange, types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from fastem._kernels.runtime.closure import Closure, fails
from fastem._kernels.runtime.jit import kernel, parallel
from fastem._types import Array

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
def claim(_: Any, counter: Any) -> Any:
    """Take the next task's number from a counter that all workers share."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        cell = context.make_array(counter)(context, builder, args[0]).data
        return builder.atomic_rmw("add", cell, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(counter), codegen


@kernel
def _run_one(address: int, worker: int) -> bool:
    return fails(address, (worker,))


@parallel
def _run_all(address: int, failed: Array) -> None:
    for worker in prange(len(failed)):
        failed[worker] = fails(address, (np.int64(worker),))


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
    """Each call runs the step `function(*arguments, counter, worker)` once on each worker.

    `callees` holds the closures that the step calls by address, to keep them alive.
    """

    def __init__(
        self, function: Any, arguments: tuple[Any, ...], n_workers: int, callees: Any = None
    ) -> None:
        self._callees = callees
        self._counter, self._n_workers = np.zeros(1, np.int64), n_workers
        self._closure = Closure(function, (*arguments, self._counter), (0,))

    def __call__(self) -> None:
        address, workers = self._closure.address, self._n_workers
        self._counter[0] = 0
        if workers == 1:
            failed = _run_one(address, 0)
        elif _may_launch():
            _run_all(address, flags := np.zeros(workers, bool))
            failed = flags.any()
        else:
            failed = _on_python_threads(address, workers)
        if failed:
            raise IndexError("A kernel went out of bounds.")


def _on_python_threads(address: int, n_workers: int) -> bool:
    with ThreadPoolExecutor(n_workers - 1) as pool:
        others = pool.map(functools.partial(_run_one, address), range(1, n_workers))
        return any([_run_one(address, 0), *others])


def launch(function: Any, arguments: tuple[Any, ...], n_workers: int) -> None:
    Launch(function, arguments, n_workers)()
