"""Explicit SIMD for Numba, on LLVM's portable vector types."""

from fastem._kernels.simd.functions import exp2, log2, sqrt
from fastem._kernels.simd.memory import (
    accumulate,
    add_totals,
    add_triangular,
    load,
    load_down,
    load_rows,
    load_turned,
    picks,
    prefetch,
    row_totals,
    spread,
    store,
    total,
    zeros,
)
from fastem._kernels.simd.vectors import flip, greater_lanes, if_equal, if_greater, lower, sum_rows, width

__all__ = [
    "accumulate",
    "add_totals",
    "add_triangular",
    "exp2",
    "flip",
    "greater_lanes",
    "if_equal",
    "if_greater",
    "load",
    "load_down",
    "load_rows",
    "load_turned",
    "log2",
    "lower",
    "picks",
    "prefetch",
    "row_totals",
    "spread",
    "sqrt",
    "store",
    "sum_rows",
    "total",
    "width",
    "zeros",
]
