"""Transposing rows into a tile."""

from fastem._kernels.runtime.jit import step
from fastem._kernels.simd import load_down, load_turned, picks, store, width, zeros
from fastem._kernels.tile import Tile
from fastem._types import Array


@step
def load_columns(numbers: Array, d: int, columns: Array, tile: Tile) -> None:
    """columns[worker, j, t] = numbers[tile.rows[t], j] for j < d, in the tile's dtype."""
    x, rows = columns[tile.worker], tile.rows
    n = width(zeros(x, 1, 1))
    for t in range(0, len(rows), n):
        chosen = picks(rows, t, x)
        if d >= n:
            for j in range(0, d - n, n):
                store(x, j, t, load_turned(numbers, chosen, j, x))
            store(x, d - n, t, load_turned(numbers, chosen, d - n, x))  # may overlap its neighbour
        else:
            for j in range(d):
                store(x, j, t, load_down(numbers, chosen, j, x))
