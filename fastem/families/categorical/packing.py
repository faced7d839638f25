"""Packing several categorical columns into one code, so that one look-up serves them all."""

import math
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from fastem._kernels.levels import pack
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

    def repacked(self, codes: Array, other: Packing) -> Array:
        """The same rows as `other` packs them: each column's digit is looked up from its code."""
        sizes = self.sizes[self.groups] + 1
        starts, column = np.append(0, sizes.cumsum()), np.arange(len(sizes)).repeat(sizes)
        code = np.arange(starts[-1]) - starts[column] - 1
        digits = code // self.strides[column] % self.radices[column] * other.strides[column]
        return pack(codes.T.astype(np.int32)[self.groups], starts, digits, other.groups, 1)  # type: ignore[return-value]

    def keys(self, codes: Array) -> Array:
        """One integer for each row: exact if `exact_keys`, and otherwise a 64-bit hash."""
        if self.exact_keys:
            factors = np.append(np.cumprod(self.sizes[:0:-1])[::-1], 1).astype(np.uint64)
        else:
            factors = np.random.default_rng(0).integers(
                1 << 64, size=len(self.sizes), dtype=np.uint64
            )
        return np.einsum("ig,g->i", codes, factors)

    @cached_property
    def exact_keys(self) -> bool:
        return bool(np.log2(self.sizes).sum() < 63)
