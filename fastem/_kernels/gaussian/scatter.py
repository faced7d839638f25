"""Tile steps that sum first moments and the lower triangle of second moments."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastem._kernels.runtime.closure import call
from fastem._kernels.runtime.jit import leaf, step
from fastem._kernels.simd import (
    add_totals,
    flip,
    if_greater,
    load,
    lower,
    spread,
    sqrt,
    store,
    sum_rows,
    total,
    width,
    zeros,
)
from fastem._kernels.target import REGISTERS, extent, round_up
from fastem._kernels.tile import Tile, narrowed
from fastem._types import Array

DOWN, ACROSS = 4, 5 if REGISTERS >= 32 else 3
"""The block of products that is summed at once. With its factors, it fills the registers."""


def few(d: int) -> tuple[int, ...] | None:
    """The columns as an extent, if all their moments fit in the registers."""
    return extent(d) if d <= 4 else None


class Scatter(NamedTuple):
    at: int  # where the first component's sums start
    stride: int  # cells of sums for each component
    centres: Array  # (models, k, d)
    x: Array  # the rest is scratch
    scaled: Array  # (workers, d + ACROSS, lanes)


@leaf
def _add_few(
    columns: tuple[int, ...], s: Scatter, tile: Tile, x: Array, n: int, k: int, shares: Array
) -> None:
    centre = spread(s.centres[tile.model], k, 0, columns)
    first, second = zeros(x, columns, 1), zeros(x, columns, columns)
    for t in range(0, n, width(first)):
        z = load(x, 0, t, columns, 1) - centre
        share = z * load(shares, 0, t, 1, 1)
        first += share
        second += share * flip(z)
    add_totals(tile.sums, add_totals(tile.sums, s.at + k * s.stride, first), lower(second))


@leaf
def _add_many(s: Scatter, tile: Tile, x: Array, n: int, k: int, shares: Array) -> None:
    """With u = sqrt(share) (1, x - centre), the products u u' are all the moments."""
    u, centres, d = s.scaled[tile.worker], s.centres[tile.model], s.centres.shape[2]
    for t in range(0, n, width(zeros(x, 1, 2))):
        store(u, 0, t, sqrt(load(shares, 0, t, 1, 2)))
    for j in range(d):
        centre = spread(centres, k, j, 1)
        for t in range(0, n, width(zeros(x, 1, 2))):
            store(u, j + 1, t, (load(x, j, t, 1, 2) - centre) * load(u, 0, t, 1, 2))
    at, lanes = s.at + k * s.stride, range(0, n, width(zeros(x, 1, 1)))
    for end in range(d + 1, 1, -DOWN):  # from the longest rows, so that the ragged panel is short
        i = max(end - DOWN, 0)
        for j in range(0, i, ACROSS):
            block = zeros(x, DOWN, ACROSS)
            for t in lanes:
                block += load(u, i, t, DOWN, 1) * flip(load(u, j, t, ACROSS, 1))
            at = add_totals(tile.sums, at, block)
        corner = zeros(x, DOWN, DOWN)  # the compiler drops the products above its diagonal
        for t in lanes:
            panel = load(u, i, t, DOWN, 1)
            corner += panel * flip(panel)
        at = add_totals(tile.sums, at, lower(corner))


@functools.lru_cache(8)
def layout(d: int) -> tuple[Array, int]:
    """The cells of one component's sums: a row of first moments above the (d, d) second. Also how
    many cells there are."""
    cells, at = np.zeros((d + 1, d + 1), np.int64), 0
    if few(d):
        cells[1:, 0], at = np.arange(d), d * (d + 3) // 2
        cells[1:, 1:][np.tril_indices(d)] = np.arange(d, at)
    for end in range(0 if few(d) else d + 1, 1, -DOWN):
        i = max(end - DOWN, 0)
        blocks = at + np.arange(round_up(i, ACROSS) * DOWN).reshape(-1, DOWN, ACROSS)
        cells[i:end, :i] = blocks.swapaxes(0, 1).reshape(DOWN, -1)[: end - i, :i]
        corner = np.tri(DOWN, dtype=np.int64).cumsum().reshape(DOWN, DOWN)
        cells[i:end, i:end] = at + blocks.size + corner[: end - i, : end - i] - 1
        at += blocks.size + int(corner.max())
    return np.array((np.tril(cells) + np.tril(cells, -1).T)[:, 1:], order="C"), at


class Compactor(NamedTuple):
    """Gathers the rows that a component has any share in, when they are few."""

    below: float  # the fraction of a tile's rows under which gathering pays; 0 is never
    load: int  # the address of a step that loads rows into `x`
    rows: Array  # the rest is scratch
    shares: Array
    x: Array


@leaf
def _count_positive(shares: Array, n: int) -> float:
    count = zeros(shares, 1, 4)
    for t in range(0, n, width(count)):
        count += if_greater(load(shares, 0, t, 1, 4), 0.0, 1.0, 0.0)
    return total(sum_rows(flip(count)))


@leaf
def _gather(c: Compactor, tile: Tile, own: int) -> int:
    rows, shares, n = c.rows[tile.worker], c.shares[tile.worker], np.uint64(0)
    for t in range(tile.size):
        share = tile.joint[own][t]
        rows[n], shares[0, n] = tile.rows[t], share
        n += np.uint64(share > 0)
    size, lanes = np.int64(n), width(zeros(shares, 1, 1))
    rows = rows[: -(-size // lanes) * lanes]
    for t in range(size, len(rows)):
        rows[t], shares[0, t] = rows[0], 0.0
    call(c.load, (narrowed(tile, own, size, rows, shares),))
    return len(rows)


@step
def statistics(columns: Any, s: Scatter, c: Compactor, tile: Tile) -> None:
    """`columns` is from `few`."""
    for own, k in enumerate(tile.components):
        x, n, shares = s.x[tile.worker], tile.size, tile.joint[own:]
        if c.below and _count_positive(shares, len(tile.rows)) < c.below * n:
            x, n, shares = c.x[tile.worker], _gather(c, tile, own), c.shares[tile.worker]
        if not n:
            continue
        if columns is None:
            _add_many(s, tile, x, n, k, shares)
        else:
            _add_few(columns, s, tile, x, n, k, shares)
