"""Densities under full covariance matrices: whitening by a triangle, a panel of columns at a time.

Columns are padded with zeros to a whole number of panels.
"""

import functools
from typing import Any, NamedTuple

from fastem._kernels.runtime.jit import leaf, small_step, step
from fastem._kernels.simd import add_triangular, load, spread, store, sum_rows, width, zeros
from fastem._kernels.target import REGISTERS, extent
from fastem._kernels.tile import WHITE_BITS, Tile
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


class Whitener(NamedTuple):
    shape: Blocking
    start: int  # the columns to whiten, in whole panels
    stop: int
    centres: Array  # (models, k, 2, d): rounded means, and the whitened error of that rounding
    factors: Array  # (models, k, rows, panel): each panel's trapezoid, one under another
    x: Array  # scratch: the tile's columns
    centred: Array  # scratch: (workers, d, lanes of a strip)


def panels_shape(d: int) -> tuple[int, int]:
    size = len(blocking(d).panel)
    n = -(-d // size)
    return size * n * (n + 1) // 2, size


@small_step
def pack(points: Array, factors: Array, centres: Array, panels: Array, m: int, worker: int) -> None:
    """Fill a `Whitener`'s centres and panels. One of `factors` may serve all the `points`."""
    d, size = points.shape[2], panels.shape[3]
    for k in range(points.shape[1]):
        factor, centre, at = factors[m, k % factors.shape[1]], centres[m, k], 0
        for i in range(d):
            centre[0, i] = points[m, k, i]
        for first in range(0, d, size):
            for j in range(first, min(first + size, d)):
                error = 0.0
                for i in range(j + 1):
                    panels[m, k, at + i, j - first] = factor[i, j] * WHITE_BITS
                    error += (centre[0, i] - points[m, k, i]) * factor[i, j]
                centre[1, j] = error * WHITE_BITS
            at += first + size


@leaf
def _one_panel(shape: Blocking, x: Array, t: int, centre: Array, factor: Array) -> Any:
    """The squared length of the whitened strip at lane `t`, if its columns fit the registers."""
    z = load(x, 0, t, shape.panel, shape.strip) - spread(centre, 0, 0, shape.panel)
    y = spread(centre, 1, 0, shape.panel) - zeros(x, shape.panel, shape.strip)
    y = add_triangular(y, factor, 0, z)
    return sum_rows(y * y)


@leaf
def _panel(shape: Blocking, i: int, centre: Array, factor: Array, centred: Array) -> Any:
    """The squared length of the whitened strip, in the panel of columns that starts at `i`."""
    at = i * (i + len(shape.panel)) // (2 * len(shape.panel))
    y = spread(centre, 1, i, shape.panel) - zeros(centred, shape.panel, shape.strip)
    for j in range(i):
        y += spread(factor, at + j, 0, shape.panel) * load(centred, j, 0, 1, shape.strip)
    y = add_triangular(y, factor, at + i, load(centred, i, 0, shape.panel, shape.strip))
    return sum_rows(y * y)


@step
def densities(w: Whitener, tile: Tile) -> None:
    """Subtract squared Mahalanobis distances, halved and in bits, from `joint`."""
    shape, x, centred, size = w.shape, w.x[tile.worker], w.centred[tile.worker], len(w.shape.panel)
    lanes = range(0, tile.size, width(zeros(x, 1, shape.strip)))
    for own, k in enumerate(tile.components):
        centre, factor = w.centres[tile.model, k], w.factors[tile.model, k]
        if w.stop == size:
            for t in lanes:
                joint = load(tile.joint, own, t, 1, shape.strip)
                store(tile.joint, own, t, joint - _one_panel(shape, x, t, centre, factor))
            continue
        for t in lanes:
            for i in range(0, w.stop, size):
                z = load(x, i, t, shape.panel, shape.strip) - spread(centre, 0, i, shape.panel)
                store(centred, i, 0, z)
            joint = load(tile.joint, own, t, 1, shape.strip)
            for i in range(w.start, w.stop, size):
                joint = joint - _panel(shape, i, centre, factor, centred)
            store(tile.joint, own, t, joint)
