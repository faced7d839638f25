"""Counting and recoding one categorical column. A code of -1 indexes the last entry."""

import numpy as np

from fastem._kernels.runtime.jit import kernel
from fastem._kernels.tile import frozen
from fastem._types import Array


@kernel
def _tally(codes: Array, counts: Array) -> None:
    for row in range(len(codes)):
        counts[row % 4, codes[row]] += 1  # four tallies, or runs of one level would stall


@kernel
def _add_digits(codes: Array, digits: Array, out: Array) -> None:
    for row in range(len(codes)):
        out[row] += digits[codes[row]]


def tally(codes: Array, n_levels: int) -> Array:
    """How many rows have each level, and then how many are missing."""
    counts = np.zeros((4, n_levels + 1), np.int64)
    _tally(frozen(np.ascontiguousarray(codes)), counts)
    return counts.sum(axis=0)


def add_digits(codes: Array, digits: Array, out: Array) -> None:
    """out += digits[codes], in uint16."""
    _add_digits(frozen(np.ascontiguousarray(codes)), digits.astype(np.uint16), out)
