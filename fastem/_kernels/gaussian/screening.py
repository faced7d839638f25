"""Skipping the densities that cannot matter, for many columns and components.

Whitened columns only ever lower a density, and the first ones are the cheapest. So columns are
taken in stages, and after each, a pair of row and component goes on only if it is still within the
cutoff of a density that the row is known to reach. The rest would have had a responsibility of
exactly zero, so results are the same to the bit with or without this.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastem._kernels.runtime.closure import Closure, call
from fastem._kernels.runtime.jit import leaf, step
from fastem._kernels.simd import if_greater, load, store, width, zeros
from fastem._kernels.tile import Tile, Workspace
from fastem._types import Array

_WORTHWHILE = 0.6  # the share of pairs that may pass a stage before screening stops paying
_LONGEST_PAUSE = 200  # tiles done plainly; pauses lengthen while screening fails to pay
PIECE = 4  # strips
GUESS, KNOWN, N_NOTES = range(3)


class Screen(NamedTuple):
    cutoff: float
    strip: tuple[int, ...]
    bias: Array  # (models, k): turns a bound into the first stage's own log density
    stages: Array  # addresses of pairs of steps: see `bind`
    pauses: Array  # for each worker: tiles still to do plainly, and failures in a row
    notes: Array  # the rest is scratch
    lanes: Array
    rows: Array
    joint: Array


@leaf
def _advance(s: Screen, tile: Tile, k: int, stage: int, n: int, values: Array) -> None:
    """Take component k's `values` through a stage, in the first `n` of `s.lanes`.

    Rows go a few at a time, so that they are still in the nearest cache when they are read.
    """
    lanes, joint = s.lanes[tile.worker], s.joint[tile.worker]
    span = width(zeros(joint, 1, s.strip))
    for start in range(0, n, PIECE * span):
        size = min(n - start, PIECE * span)
        rows = s.rows[tile.worker][: -(-size // span) * span]
        piece = Tile(tile.worker, tile.model, k, k + 1, size, rows, joint, tile.weights, tile.sums)
        for i in range(len(rows)):
            lane = np.uint64(lanes[np.uint64(min(start + i, n - 1))])
            rows[i], joint[k, i] = tile.rows[lane], values[lane]
        call(s.stages[stage, 0], (piece,))
        call(s.stages[stage, 1], (piece,))
        for i in range(size):
            values[np.uint64(lanes[np.uint64(start + i)])] = joint[k, i]


@leaf
def _note_known_densities(s: Screen, tile: Tile) -> None:
    """Finish each row's density at the component that looks likeliest after the first stage."""
    notes, lanes, zero = s.notes[tile.worker], s.lanes[tile.worker], zeros(s.notes, 1, 4)
    for t in range(0, len(tile.rows), width(zero)):
        top, guess, bound = zero - np.inf, zero, zero - np.inf
        for k in range(tile.last):
            value = load(tile.joint, k, t, 1, 4)
            look = value + s.bias[tile.model, k]
            guess, bound = if_greater(look, top, k, guess), if_greater(look, top, value, bound)
            top = if_greater(look, top, look, top)
        store(notes, GUESS, t, guess)
        store(notes, KNOWN, t, bound)
    for k in range(tile.last):
        n = 0
        for t in range(len(tile.rows)):
            lanes[np.uint64(n)] = t
            n += notes[GUESS, t] == k
        for stage in range(1, len(s.stages)):
            _advance(s, tile, k, stage, n, notes[KNOWN])


@leaf
def _sift(s: Screen, tile: Tile, k: int) -> int:
    """Finish component k's densities, or rule them out. Returns how many stages rows went on to."""
    known, lanes, values = s.notes[tile.worker, KNOWN], s.lanes[tile.worker], tile.joint[k]
    n, work = len(tile.rows), 0
    for t in range(n):
        lanes[t] = t
    for stage in range(1, len(s.stages)):
        kept = 0
        for i in range(n):
            lane = np.uint64(lanes[i])
            lanes[np.uint64(kept)] = lane
            kept += not values[lane] - known[lane] < s.cutoff
        n, work = kept, work + kept
        _advance(s, tile, k, stage, n, values)  # a bound that stays behind is as good as -inf
    return work


@step
def densities(s: Screen, tile: Tile) -> None:
    pause = s.pauses[tile.worker]
    if pause[0]:
        pause[0] -= 1
        call(s.stages[0, 0], (tile,))
        return
    call(s.stages[0, 1], (tile,))
    _note_known_densities(s, tile)
    work = 0
    for k in range(tile.last):
        work += _sift(s, tile, k)
    wasted = work > _WORTHWHILE * tile.last * len(tile.rows) * (len(s.stages) - 1)
    pause[1] = pause[1] + 1 if wasted else 0
    pause[0] = min(6 * pause[1] ** 2, _LONGEST_PAUSE)


def bind(
    space: Workspace, strip: tuple[int, ...], bias: Array, pauses: Array, steps: Sequence[Closure]
) -> Closure:
    """The first two `steps` work on a whole tile: on all its columns, and on the first stage's.
    Each later pair loads a piece of chosen rows, and works on one more stage of their columns."""
    stages = np.array([closure.address for closure in steps]).reshape(-1, 2)
    notes, joint = space.scratch(N_NOTES), space.scratch(bias.shape[1])
    lanes, rows = space.indices(), space.indices()
    return space.bind(
        densities, Screen(space.cutoff, strip, bias, stages, pauses, notes, lanes, rows, joint)
    )
