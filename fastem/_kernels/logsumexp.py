"""From a tile's log joint densities to its responsibilities.

Each function fills rows of `notes`, which has one lane for each row of the tile.
"""

import numpy as np

from fastem._kernels.runtime.jit import leaf
from fastem._kernels.simd import (
    accumulate,
    add_totals,
    exp2,
    flip,
    if_equal,
    if_greater,
    load,
    log2,
    prefetch,
    store,
    sum_rows,
    total,
    width,
    zeros,
)
from fastem._kernels.target import CACHE_LINE
from fastem._kernels.tile import Tile
from fastem._types import Array

TOP, SCORE, SHARE, BEST = range(N_NOTES := 4)
_WIDE = 4
_FETCHES = 3  # for each step of the loop


@leaf
def find_top(tile: Tile, notes: Array) -> None:
    """Note the density of the likeliest component, as TOP, and clear SHARE."""
    zero = zeros(tile.joint, 1, _WIDE)
    for t in range(0, len(tile.rows), width(zero)):
        top = zero - np.inf
        for k in range(len(tile.components)):
            value = load(tile.joint, k, t, 1, _WIDE)
            top = if_greater(value, top, value, top)
        store(notes, TOP, t, top)
        store(notes, SHARE, t, zero)


@leaf
def soften(tile: Tile, notes: Array, cutoff: float, ahead: int, n_bytes: int) -> None:
    """Leave 2**(joint - TOP) in `joint`, or 0 below 2**cutoff; times SHARE, it sums to 1.

    Memory is idle during this arithmetic, so fetch the `n_bytes` at the address `ahead`.
    """
    joint = tile.joint
    lanes = range(0, len(tile.rows), width(zeros(joint, 1, _WIDE)))
    find_top(tile, notes)
    stride = min(n_bytes // (_FETCHES * len(tile.components) * len(lanes)), CACHE_LINE)
    for k in range(len(tile.components)):
        for t in lanes:
            for _ in range(_FETCHES):
                prefetch(ahead)
                ahead += stride
            gap = load(joint, k, t, 1, _WIDE) - load(notes, TOP, t, 1, _WIDE)
            odds = if_greater(gap, cutoff, exp2(gap), 0.0)
            store(joint, k, t, odds)
            accumulate(notes, SHARE, t, odds)
    normalise(tile, notes)


@leaf
def normalise(tile: Tile, notes: Array) -> None:
    """From the sum of each row's odds, in SHARE, find its SHARE and SCORE."""
    for t in range(0, len(tile.rows), width(zeros(notes, 1, _WIDE))):
        norm = load(notes, SHARE, t, 1, _WIDE)
        norm = if_greater(norm, 1.0, norm, 1.0)  # an impossible row has no odds at all
        store(notes, SHARE, t, 1.0 / norm)
        store(notes, SCORE, t, load(notes, TOP, t, 1, _WIDE) + log2(norm))


@leaf
def entropy(tile: Tile, notes: Array) -> float:
    """The weighted sum of the rows' posterior entropies, in bits. Call it before `weigh`."""
    bits = zeros(notes, 1, 1)
    for k in range(len(tile.components)):
        for t in range(0, len(tile.rows), width(bits)):
            share = load(tile.joint, k, t, 1, 1) * load(notes, SHARE, t, 1, 1)
            surprise = if_greater(share, 0.0, log2(1.0 / share), 0.0)
            bits += share * surprise * load(tile.weights, 0, t, 1, 1)
    return total(bits)


@leaf
def find_best(tile: Tile, notes: Array) -> None:
    """Note the first likeliest component, as BEST, and its density, as both TOP and SCORE."""
    zero = zeros(tile.joint, 1, _WIDE)
    for t in range(0, len(tile.rows), width(zero)):
        top, best = zero - np.inf, zero
        for k in range(len(tile.components)):
            value = load(tile.joint, k, t, 1, _WIDE)
            best = if_greater(value, top, k, best)
            top = if_greater(value, top, value, top)
        store(notes, TOP, t, top)
        store(notes, SCORE, t, top)
        store(notes, BEST, t, best)
        store(notes, SHARE, t, zero + 1.0)


@leaf
def harden(tile: Tile, notes: Array) -> None:
    """Give each row wholly to its likeliest component."""
    find_best(tile, notes)
    for k in range(len(tile.components)):
        for t in range(0, len(tile.rows), width(zeros(notes, 1, _WIDE))):
            store(tile.joint, k, t, if_equal(load(notes, BEST, t, 1, _WIDE), k, 1.0, 0.0))


@leaf
def weigh(tile: Tile, notes: Array, at: int) -> None:
    """Finish the weighted responsibilities, and add each component's to `sums` from `at`."""
    zero = zeros(notes, 1, _WIDE)
    lanes = range(0, len(tile.rows), width(zero))
    for t in lanes:
        store(notes, SHARE, t, load(notes, SHARE, t, 1, _WIDE) * load(tile.weights, 0, t, 1, _WIDE))
    for k in range(len(tile.components)):
        mass = zero
        for t in lanes:
            share = load(tile.joint, k, t, 1, _WIDE) * load(notes, SHARE, t, 1, _WIDE)
            store(tile.joint, k, t, share)
            mass += share
        add_totals(tile.sums, at + tile.components[k], sum_rows(flip(mass)))
