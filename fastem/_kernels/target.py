"""The vector registers of the processor that Numba compiles for, which need not be the host."""

import ctypes
import math
import platform
from typing import Any

import numpy as np
from numba import config
from numba.core.codegen import get_host_cpu_features

from fastem._types import Array

_FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(
    ","
)

REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
_ARM = platform.machine().lower() in ("aarch64", "arm64")  # Apple Silicon reports no features
REGISTERS = 32 if _ARM or "+avx512f" in _FEATURES else 16
CACHE_LINE, PAGE = 64, 4096
_STRIDES = 48


def lanes_of(dtype: Any) -> int:
    return REGISTER_BYTES // int(np.dtype(dtype).itemsize)


def extent(size: int) -> tuple[int, ...]:
    """A size that the compiler knows: a tuple's length is part of its type."""
    return (0,) * size


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def aligned_empty(shape: tuple[int, ...], dtype: Any = np.float64, make: Any = np.empty) -> Array:
    """An array that starts on a cache line."""
    raw = make(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    start = ctypes.addressof(ctypes.c_char.from_buffer(raw))  # thrice as quick as `raw.ctypes`
    return np.ndarray(shape, dtype, raw, -start % CACHE_LINE)


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    return aligned_empty(shape, dtype, np.zeros)


def for_workers(n_workers: int, height: int, length: int, dtype: Any = np.float64) -> Array:
    """Scratch of shape (workers, `height` zeroed rows and perhaps more, `length`).

    Prefetchers run a page, or some thirty strides, past the end of an array, and would steal the
    next worker's cache lines. So spare rows, which nothing touches, keep workers apart.
    """
    if n_workers == 1:
        return aligned_zeros((1, height, length), dtype)
    spare = _STRIDES * (height > 1) + -(-PAGE // (length * np.dtype(dtype).itemsize))
    array = aligned_empty((n_workers, height + spare, length), dtype)
    array[:, :height] = 0
    return array
