"""Diagonal steps for one component and scattered rows, with SIMD along each row.

Turning such rows into a tile would cost thrice their arithmetic. A row is read in whole registers,
the last of which overlaps its neighbour, so it must be at least one register long.
"""

import numpy as np

from fastem._kernels.runtime.jit import step
from fastem._kernels.simd import (
    accumulate,
    load,
    load_rows,
    picks,
    row_totals,
    spread,
    store,
    sum_rows,
    width,
    zeros,
)
from fastem._kernels.target import lanes_of, round_up
from fastem._kernels.tile import Tile
from fastem._types import Array


def layout(d: int, dtype: np.dtype[np.floating]) -> tuple[Array, Array]:
    """The cells of a component's first and second moments, and a 1 for each lane that is read for
    the first time."""
    lanes, places = lanes_of(dtype), np.arange(d)
    fresh = np.zeros((1, round_up(d, lanes)), dtype)
    places[d - d % lanes :] += fresh.size - d
    fresh[0, places] = 1
    return np.array([places, places + fresh.size]), fresh


@step
def densities(terms: Array, fresh: Array, numbers: Array, tile: Tile) -> None:
    """`terms` are those of `diagonal.pack`."""
    term, n = terms[tile.model, tile.components[0]], width(zeros(terms, 1, 1))
    for t in range(0, len(tile.rows), n):
        rows = picks(tile.rows, t, terms)
        squares = zeros(terms, rows, 1)
        for at in range(0, fresh.shape[1], n):
            j, once = min(at, numbers.shape[1] - n), load(fresh, 0, at, 1, 1)
            z = load_rows(numbers, rows, j, terms) - load(term, 0, j, 1, 1)
            y = z * (load(term, 1, j, 1, 1) * once) + load(term, 2, j, 1, 1) * once
            squares += y * y
        store(tile.joint, 0, t, load(tile.joint, 0, t, 1, 1) - row_totals(squares))


@step
def statistics(centres: Array, start: int, length: int, numbers: Array, tile: Tile) -> None:
    """Add (k, 2, `length`) moments about `centres[model, k]`, from cell `start`."""
    k, n = tile.components[0], width(zeros(centres, 1, 1))
    sums = tile.sums[start + 2 * length * k :][None, :]
    for at in range(0, length, n):
        j = min(at, numbers.shape[1] - n)
        centre = load(centres[tile.model], k, j, 1, 1)
        first = second = zeros(centres, 1, 1)
        for t in range(0, len(tile.rows), n):
            rows = picks(tile.rows, t, centres)
            z = load_rows(numbers, rows, j, centres) - centre
            share = z * spread(tile.joint, 0, t, rows)
            first += sum_rows(share)
            second += sum_rows(share * z)
        accumulate(sums, 0, at, first)
        accumulate(sums, 0, length + at, second)
