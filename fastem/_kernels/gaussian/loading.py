"""Transposing rows into a tile."""

import numpy as np

from fastem._kernels.runtime.jit import step
from fastem._kernels.simd import load_turned, store, width, zeros
from fastem._kernels.tile import Tile
from fastem._types import Array


@step
def load_columns(numbers: Array, columns: Array, tile: Tile) -> None:
    """columns[worker, j, t] = numbers[tile.rows[t], j], in the tile's dtype."""
    x, rows = columns[tile.worker], tile.rows
    d = min(len(x), numbers.shape[1])
    n = width(zeros(x, 1, 1))
    if d >= n:
        for t in range(0, len(rows), n):
            for j in range(0, d, n):
                corner = min(j, d - n)  # the last square overlaps its neighbour
                store(x, corner, t, load_turned(numbers, rows, t, corner, x))
    else:
        for j in range(d):
            for t in range(len(rows)):
                x[j, t] = numbers[np.uint64(rows[t]), j]
