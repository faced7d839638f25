"""Tile steps for full covariance matrices. Both work on a triangle, a panel of columns at a time.

Columns are padded with zeros to a whole number of panels.
"""

import functools
from typing import NamedTuple

import numpy as np

from fastem._kernels.runtime.closure import call
from fastem._kernels.runtime.jit import leaf, step
from fastem._kernels.simd import (
    add_totals,
    add_triangular,
    flip,
    if_greater,
    load,
    lower,
    spread,
    store,
    sum_rows,
    total,
    width,
    zeros,
)
from fastem._kernels.target import REGISTERS, extent, round_up
from fastem._kernels.tile import Tile, narrowed
from fastem._types import Array


class Blocking(NamedTuple):
    """The shapes of the register blocks, as extents."""

    panel: tuple[int, ...]  # columns whitened together
    strip: tuple[int, ...]  # registers of rows whitened together


@functools.cache
def blocking(d: int) -> Blocking:
    """Eight accumulators hide the latency of FMA; more than half the registers would spill."""
    panel = min(d, 4)
    return Blocking(extent(panel), extent(4 if 8 * panel <= REGISTERS else 2))


@functools.cache
def square(d: int) -> tuple[int, ...]:
    """The side of the blocks in which second moments are summed, as an extent."""
    return extent(d if d <= 4 else 4 if REGISTERS >= 32 else 3)


class Whitener(NamedTuple):
    shape: Blocking
    start: int  # the first whitened column; the last is set by the height of `centred`
    centres: Array  # (models, k, 2, d): rounded means, and the whitened error of that rounding
    factors: Array  # (models, k, rows, panel): each panel's trapezoid, one under another
    x: Array  # scratch: the tile's columns
    centred: Array  # scratch: (workers, d, lanes of a strip)


@leaf
def whiten_panel(
    shape: Blocking, x: Array, t: int, i: int, centre: Array, factor: Array, centred: Array
) -> Array:
    """Panel `i` of the whitened strip at lane `t`. Earlier panels have filled `centred`."""
    size = len(shape.panel)
    at = i * (i + size) // (2 * size)
    y = spread(centre, 1, i, shape.panel) - zeros(x, shape.panel, shape.strip)
    for j in range(i):
        y += spread(factor, at + j, 0, shape.panel) * load(centred, j, 0, 1, shape.strip)
    z = load(x, i, t, shape.panel, shape.strip) - spread(centre, 0, i, shape.panel)
    if i + size < len(centred):
        store(centred, i, 0, z)
    return add_triangular(y, factor, at + i, z)


@step
def densities(w: Whitener, tile: Tile) -> None:
    """Subtract squared Mahalanobis distances, halved and in bits, from `joint`."""
    shape, x, centred = w.shape, w.x[tile.worker], w.centred[tile.worker]
    lanes = range(0, len(tile.rows), width(zeros(x, 1, shape.strip)))
    for k in range(tile.first, tile.last):
        centre, factor = w.centres[tile.model, k], w.factors[tile.model, k]
        for t in lanes:
            if w.start:
                joint = load(tile.joint, k, t, 1, shape.strip)
                for j in range(w.start):
                    store(centred, j, 0, load(x, j, t, 1, shape.strip) - spread(centre, 0, j, 1))
            else:  # the first panel needs no loop, and for few columns it is the only one
                y = whiten_panel(shape, x, t, np.int64(0), centre, factor, centred)
                joint = load(tile.joint, k, t, 1, shape.strip) - sum_rows(y * y)
            for i in range(max(w.start, len(shape.panel)), len(centred), len(shape.panel)):
                y = whiten_panel(shape, x, t, i, centre, factor, centred)
                joint = joint - sum_rows(y * y)
            store(tile.joint, k, t, joint)


class Scatter(NamedTuple):
    panel: tuple[int, ...]
    at: int  # where the first component's sums start
    stride: int  # cells of sums for each component
    centres: Array  # (models, k, 2, d), of which [..., 0, :] is read
    x: Array  # the rest is scratch
    centred: Array
    weighted: Array  # one panel


@leaf
def add_moments(s: Scatter, tile: Tile, x: Array, n: int, k: int, shares: Array) -> None:
    """Add the first `n` lanes' moments about centre `k`, weighted by the one row of `shares`."""
    panel, centre = s.panel, s.centres[tile.model, k]
    centred, weighted = s.centred[tile.worker], s.weighted[tile.worker]
    at, lanes = s.at + k * s.stride, range(0, n, width(zeros(x, 1, 1)))
    for i in range(0, len(centred), len(panel)):
        first, second = zeros(x, panel, 1), zeros(x, panel, panel)
        for t in lanes:
            z = load(x, i, t, panel, 1) - spread(centre, 0, i, panel)
            share = z * load(shares, 0, t, 1, 1)
            if len(centred) > len(panel):
                store(centred, i, t, z)
                store(weighted, 0, t, share)
            first += share
            second += share * flip(z)
        at = add_totals(tile.sums, add_totals(tile.sums, at, first), lower(second))
        for j in range(0, i, len(panel)):
            block = zeros(x, panel, panel)
            for t in lanes:
                block += load(weighted, 0, t, panel, 1) * flip(load(centred, j, t, panel, 1))
            at = add_totals(tile.sums, at, block)


@functools.cache
def layout(d: int) -> tuple[Array, Array, int]:
    """Where `add_moments` puts the (d,) first and (d, d) second moments, and how many cells."""
    panel = len(square(d))
    size = round_up(d, panel)
    first, second = np.zeros(size, np.intp), np.zeros((size, size), np.intp)
    triangle, at = np.tril_indices(panel), 0
    for i in range(0, size, panel):
        cells = at + np.arange(panel + len(triangle[0]) + panel * i)
        first[i : i + panel], diagonal, blocks = np.split(cells, [panel, len(cells) - panel * i])
        second[i + triangle[0], i + triangle[1]] = diagonal
        second[i : i + panel, :i] = (
            blocks.reshape(-1, panel, panel).swapaxes(0, 1).reshape(panel, i)
        )
        at += len(cells)
    return first[:d], np.maximum(second, second.T)[:d, :d], at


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
def _gather(c: Compactor, tile: Tile, k: int) -> int:
    rows, shares, n = c.rows[tile.worker], c.shares[tile.worker], np.uint64(0)
    for t in range(tile.size):
        share = tile.joint[k][t]
        rows[n], shares[0, n] = tile.rows[t], share
        n += np.uint64(share > 0)
    size, lanes = np.int64(n), width(zeros(shares, 1, 1))
    rows = rows[: -(-size // lanes) * lanes]
    for t in range(size, len(rows)):
        rows[t], shares[0, t] = rows[0], 0.0
    call(c.load, (narrowed(tile, k, size, rows),))
    return len(rows)


@step
def statistics(s: Scatter, c: Compactor, tile: Tile) -> None:
    for k in range(tile.first, tile.last):
        x, n, shares = s.x[tile.worker], tile.size, tile.joint[k : k + 1]
        if c.below and _count_positive(shares, len(tile.rows)) < c.below * n:
            x, n, shares = c.x[tile.worker], _gather(c, tile, k), c.shares[tile.worker]
        if n:
            add_moments(s, tile, x, n, k, shares)
