"""The ways to compile a function, and the one home of the compiler's options.

Kernels allocate nothing, so reference counting is off: callers hand in all scratch space.
`fastmath` stays off because it deletes NaN checks; the SIMD layer allows contraction alone.
"""

from collections.abc import Callable
from typing import Any

from numba import njit

from fastem._kernels.runtime.cache import KernelCache

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def _compiler(*, cached: bool, **options: bool) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        dispatcher = njit(**(_OPTIONS | options))(function)
        if cached:
            dispatcher._cache = KernelCache(function)
        return dispatcher

    return decorate


kernel = _compiler(cached=True)
"""Called from Python."""

step = _compiler(cached=True, no_cpython_wrapper=True)
"""Called through a `Closure`."""

leaf = _compiler(cached=False, no_cpython_wrapper=True, forceinline=True)
"""Called by other compiled code, and cached as part of it."""

subroutine = _compiler(cached=False, no_cpython_wrapper=True)
"""A leaf that is used in too many places to be worth compiling into each."""

parallel = _compiler(cached=True, parallel=True)
