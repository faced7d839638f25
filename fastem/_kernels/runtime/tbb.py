"""Running workers under `prange`, which is safe only on Numba's TBB layer.

OpenMP's threads spin at a barrier, so they stall a busy machine, and GNU's hang a forked child.
`workqueue` aborts when two threads use it. Numba starts one layer for the whole process, so we
start it only if it will be TBB.
"""

import contextlib
import ctypes
import functools
import importlib
import importlib.metadata
import multiprocessing

import numba
import numpy as np
from numba import prange, types
from numba.np.ufunc.parallel import _check_tbb_version_compatible

from fastem._kernels.runtime.jit import parallel
from fastem._kernels.runtime.tasks import work
from fastem._types import Array

_LIBRARY_NAMES = ("libtbb.so.12", "tbb12.dll")

# Numba's own functions of these names cannot be cached, so call what they call.
_get_num_threads = types.ExternalFunction("get_num_threads", types.intp())
_set_num_threads = types.ExternalFunction("set_num_threads", types.void(types.intp))


@parallel
def run(address: int, live: Array, queue: Array, n_workers: int) -> None:
    """The team is no larger than `n_workers`, or than the host has set for this thread."""
    hosts = np.int32(_get_num_threads())  # Numba declares it wider than it is
    _set_num_threads(min(n_workers, hosts))
    for worker in prange(n_workers):
        work(address, live, queue, np.int64(worker))
    _set_num_threads(hosts)


def _load_library() -> None:
    """The wheel puts it where the loader does not look. Once it is loaded, Numba finds it too."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError, OSError):
        for file in importlib.metadata.files("tbb") or ():
            if file.name in _LIBRARY_NAMES:
                ctypes.CDLL(str(file.locate()))


def _would_be_chosen() -> bool:
    asked, priority = (
        str(numba.config.THREADING_LAYER).lower(),
        numba.config.THREADING_LAYER_PRIORITY,
    )
    if asked in ("omp", "workqueue") or (asked == "default" and priority[0] != "tbb"):
        return False
    _load_library()
    try:
        _check_tbb_version_compatible()
        importlib.import_module("numba.np.ufunc.tbbpool")
    except ImportError:
        return False
    return True


@functools.cache
def started() -> bool:
    """Whether Numba's layer is TBB, after starting it if it would be."""
    with contextlib.suppress(ValueError):
        return bool(numba.threading_layer() == "tbb")
    if not _would_be_chosen():
        return False
    method = multiprocessing.get_start_method(allow_none=True)
    numba.get_num_threads()
    multiprocessing.set_start_method(method, force=True)  # which starting a layer has fixed
    return True
