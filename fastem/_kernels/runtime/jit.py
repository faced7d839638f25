"""The ways to compile a function, and the one home of the compiler's options.

Kernels allocate nothing, so reference counting is off: callers hand in all scratch space.
`fastmath` stays off because it deletes NaN checks; the SIMD layer allows contraction alone.
"""

from collections.abc import Callable
from typing import Any

from numba import njit
from numba.core import compiler, compiler_machinery, lowering, typed_passes

from fastem._kernels.runtime.cache import KernelCache

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


class _SmallFunction(lowering.Lower):
    def setup_function(self, description: Any) -> None:
        super().setup_function(description)
        self.function.attributes.add("optsize")


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _LowerSmall(typed_passes.NativeLowering):
    _name, lowering_class = "fastem_lower_small", _SmallFunction


class _Small(compiler.Compiler):
    """Keeps loops as they are written. Unrolling them all would add a third to the first wait."""

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        swaps = {typed_passes.NativeLowering: _LowerSmall}
        pipeline.passes = [(swaps.get(kind, kind), label) for kind, label in pipeline.passes]
        pipeline.finalize()
        return [pipeline]


def _compiler(*, cached: bool, **options: Any) -> Callable[[Any], Any]:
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

small_step = _compiler(cached=True, no_cpython_wrapper=True, pipeline_class=_Small)
"""A step that reads parameters and not rows, so that its loops are short."""

leaf = _compiler(cached=False, no_cpython_wrapper=True, pipeline_class=_Small, forceinline=True)
"""Called by other compiled code, and optimised and cached as part of it."""

subroutine = _compiler(
    cached=False, no_cpython_wrapper=True, pipeline_class=_Small, forceinline=False
)
"""A leaf that is used in too many places to be worth compiling into each."""

parallel = _compiler(cached=True, parallel=True)
