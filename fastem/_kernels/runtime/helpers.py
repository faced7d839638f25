"""Lasting threads of our own, for wherever `prange` is not safe.

A helper lives inside one kernel call, so it never needs the GIL. A caller invites it by releasing a
lock, and withdraws the invitation if it has finished all the tasks before the helper has woken. So
on a busy machine nobody waits for a thread that has no core. All callers share the helpers.
"""

import threading

import numpy as np
from numba import typeof, types

from fastem._kernels.runtime.closure import Closure, call
from fastem._kernels.runtime.jit import kernel, leaf, step
from fastem._kernels.runtime.tasks import work
from fastem._types import Array

# A helper's row of the roster: three locks, and what it has been invited to do.
_FREE, _INVITED, _FINISHED, _JOB, _WORKER = range(_N_CELLS := 5)

_POLLS = 4000
"""Of a lock, before sleeping on it: about 0.1 ms, which bridges the gaps in a small iteration."""

# CPython's own locks exist on every platform, and may be used without the GIL.
_new_lock = types.ExternalFunction("PyThread_allocate_lock", types.intp())
_acquire = types.ExternalFunction("PyThread_acquire_lock", types.intc(types.intp, types.intc))
_release = types.ExternalFunction("PyThread_release_lock", types.void(types.intp))


@leaf
def _wait_for(lock: int) -> None:
    for _ in range(_POLLS):
        if _acquire(lock, False):
            return
    _acquire(lock, True)


@kernel
def _enrol(helper: Array) -> None:
    for cell in range(_JOB):
        helper[cell] = _new_lock()
        if cell != _FREE:
            _acquire(helper[cell], False)


@kernel
def _serve(helper: Array) -> None:
    while True:
        _wait_for(helper[_INVITED])
        call(helper[_JOB], (helper[_WORKER],))
        _release(helper[_FINISHED])


@kernel
def _share(job: int, roster: Array, hired: Array) -> None:
    """Call the closure `job` as worker 0, and as the other workers on the helpers that are free."""
    n_hired = 0
    for h in range(len(roster)):
        if n_hired < len(hired) and _acquire(roster[h, _FREE], False):
            hired[n_hired] = h
            n_hired += 1
            roster[h, _JOB], roster[h, _WORKER] = job, n_hired
            _release(roster[h, _INVITED])
    call(job, (np.int64(0),))
    for h in hired[:n_hired]:
        if not _acquire(roster[h, _INVITED], False):
            _wait_for(roster[h, _FINISHED])
        _release(roster[h, _FREE])


_work = step(work.py_func)


class Helpers:
    """Threads are started as they are first needed, up to `most` of them."""

    def __init__(self, most: int) -> None:
        self._roster = np.zeros((most, _N_CELLS), np.int64)
        self._n_started, self._starting = 0, threading.Lock()

    def run(self, address: int, live: Array, queue: Array, n_workers: int) -> None:
        if self._n_started < n_workers - 1:
            self._start(min(n_workers - 1, len(self._roster)))
        job = Closure(_work, (address, live, queue), (0,))
        _share(job.address, self._roster[: self._n_started], np.empty(n_workers - 1, np.int64))

    def _start(self, n: int) -> None:
        with self._starting:
            for helper in self._roster[self._n_started : n]:
                _enrol(helper)
                _serve.compile((typeof(helper),))
                self._n_started += 1
                threading.Thread(target=_serve, args=(helper,), name="fastem", daemon=True).start()
