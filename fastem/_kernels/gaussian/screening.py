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
from fastem._kernels.target import round_up
from fastem._kernels.tile import Tile, Workspace, narrowed
from fastem._types import Array

_WORTHWHILE = 0.6  # the share of pairs that may pass a stage before screening stops paying
_LONGEST_PAUSE = 200  # tiles done plainly; pauses lengthen while screening fails to pay
_EIGHTHS = (1, 4, 8)  # of the columns, at the end of each stage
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
        piece = narrowed(tile, k, size, rows, joint)
        for i in range(len(rows)):
            lane = np.uint64(lanes[np.uint64(min(start + i, n - 1))])
            rows[i], joint[0, i] = tile.rows[lane], values[lane]
        call(s.stages[stage, 0], (piece,))
        call(s.stages[stage, 1], (piece,))
        for i in range(size):
            values[np.uint64(lanes[np.uint64(start + i)])] = joint[0, i]


@leaf
def _guess(s: Screen, tile: Tile) -> None:
    """Note the component that looks likeliest for each row, after the first stage."""
    notes, zero = s.notes[tile.worker], zeros(s.notes, 1, 4)
    for t in range(0, len(tile.rows), width(zero)):
        top, guess = zero - np.inf, zero
        for k in range(len(tile.components)):
            look = load(tile.joint, k, t, 1, 4) + s.bias[tile.model, k]
            guess, top = if_greater(look, top, k, guess), if_greater(look, top, look, top)
        store(notes, GUESS, t, guess)
        store(notes, KNOWN, t, zero - np.inf)


@leaf
def _finish(s: Screen, tile: Tile, k: int, guessed: bool) -> int:
    """Finish component k's densities, or rule them out, in the rows for which it is the guess or
    else in the others. Returns how many stages rows went on to."""
    notes, lanes, values = s.notes[tile.worker], s.lanes[tile.worker], tile.joint[k]
    known, guesses, n, work = notes[KNOWN], notes[GUESS], 0, 0
    for t in range(tile.size):
        lanes[np.uint64(n)] = t
        n += ((guesses[t] == k) == guessed) & (not values[t] - known[t] < s.cutoff)
    for stage in range(1, len(s.stages)):
        _advance(s, tile, k, stage, n, values)
        kept, work = 0, work + n
        for i in range(n):  # a bound that stays behind is as good as -inf
            lane = np.uint64(lanes[i])
            lanes[np.uint64(kept)] = lane
            kept += not values[lane] - known[lane] < s.cutoff
        n = kept
    for i in range(n):
        lane = np.uint64(lanes[i])
        known[lane] = max(known[lane], values[lane])
    return work


@step
def densities(s: Screen, tile: Tile) -> None:
    pause = s.pauses[tile.worker, 0]
    if pause[0]:
        pause[0] -= 1
        call(s.stages[0, 0], (tile,))
        return
    call(s.stages[0, 1], (tile,))
    _guess(s, tile)
    work = 0
    for guessed in True, False:
        for k in range(len(tile.components)):
            work += _finish(s, tile, k, guessed)
    wasted = work > _WORTHWHILE * len(tile.components) * tile.size * (len(s.stages) - 1)
    pause[1] = pause[1] + 1 if wasted else 0
    pause[0] = min(6 * pause[1] ** 2, _LONGEST_PAUSE)


class Stages:
    """How a stack of models is screened."""

    def __init__(self, factors: Array, k: int, live: Array) -> None:
        self._factors, self._live, self._bias = factors, live, np.zeros((len(factors), k))
        self.edges = [round_up(factors.shape[3] * eighths // 8, 4) for eighths in _EIGHTHS]

    def pack(self) -> None:
        later = self._factors.diagonal(0, 2, 3)[self._live, :, self.edges[0] :]
        self._bias[self._live] = -np.log2(later).sum(axis=2)

    def bind(self, space: Workspace, strip: tuple[int, ...], steps: Sequence[Closure]) -> Closure:
        """The first two `steps` work on a whole tile: on all its columns, and on the first stage's.
        Each later pair loads a piece of chosen rows, and works on one more stage of them."""
        stages = np.array([closure.address for closure in steps]).reshape(-1, 2)
        pauses = space.private(1, 2, np.int64)
        notes, joint = space.scratch(N_NOTES), space.scratch(1)
        scratch = notes, space.indices(), space.indices(), joint
        return space.bind(
            densities, Screen(space.cutoff, strip, self._bias, stages, pauses, *scratch)
        )
