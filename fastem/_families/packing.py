"""Packing several categorical columns into one code, so that one look-up serves them all."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from fastem._types import Array

MOST_LEVELS = 65_535
"""In one column: a code is 16 bits, and one value is kept for a missing answer."""


class Packing:
    """Neighbouring columns as the digits of a code. A missing answer is the last digit."""

    def __init__(self, n_levels: Array, missing: Array, n_rows: int) -> None:
        self.n_levels, self.missing, self.radices = n_levels, missing, n_levels + missing
        most = min(256, math.isqrt(n_rows) // 3)  # tables are rebuilt for each pass and block
        sizes, groups, strides = [1], list[int](), list[int]()
        for radix in self.radices.tolist():
            if groups and sizes[-1] * radix > most:
                sizes.append(1)
            groups.append(len(sizes) - 1)
            strides.append(sizes[-1])
            sizes[-1] *= radix
        self.sizes, self.groups, self.strides = np.array(sizes), np.array(groups), np.array(strides)
        self.offsets = np.cumsum(sizes) - sizes

    @cached_property
    def levels_of_cells(self) -> Any:
        """A sparse (cells, levels) matrix with a 1 for each answer that a cell stands for."""
        from scipy.sparse import csr_array

        repeats = self.sizes[self.groups]
        column = np.repeat(np.arange(len(repeats)), repeats)
        code = np.arange(len(column)) - (repeats.cumsum() - repeats)[column]
        digit = code // self.strides[column] % self.radices[column]
        seen = digit < self.n_levels[column]
        cells = self.offsets[self.groups[column]] + code
        levels = (self.n_levels.cumsum() - self.n_levels)[column] + digit
        shape = self.sizes.sum(), self.n_levels.sum()
        return csr_array((np.ones(seen.sum()), (cells[seen], levels[seen])), shape=shape)

    @cached_property
    def cells_of_levels(self) -> Any:
        return self.levels_of_cells.T.tocsr()

    def digits(self, codes: Array) -> Array:
        """(rows, columns), from (rows, groups)."""
        strides, radices = self.strides.astype(np.uint32), self.radices.astype(np.uint32)
        return codes[:, self.groups] // strides % radices

    def codes(self, digits: Array) -> Array:
        firsts = np.searchsorted(self.groups, np.arange(len(self.sizes)))
        return np.array(
            np.add.reduceat(digits * self.strides, firsts, axis=1), np.uint16, order="C"
        )

    def keys(self, codes: Array) -> Array:
        """One integer for each row: exact if `exact_keys`, and otherwise a 64-bit hash."""
        keys = np.zeros(len(codes), np.uint64)
        for size, column in zip(self.sizes, codes.T):
            keys *= np.uint64(size if self.exact_keys else 0x9E3779B97F4A7C15)
            keys += column
            if not self.exact_keys:
                keys ^= keys >> np.uint64(29)
        return keys

    @cached_property
    def exact_keys(self) -> bool:
        return bool(np.log2(self.sizes).sum() < 63)
