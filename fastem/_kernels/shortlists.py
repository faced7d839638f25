"""Passes that visit only the pairs of row and component that matter.

A row's *shortlist* is the components within some bits of its likeliest. A block holds these the
other way round, as each component's *members*, so that a family's steps see one component and a
tile of its own rows.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from fastem._kernels import driver
from fastem._kernels import logsumexp as lse
from fastem._kernels.driver import COUNTS, BlockSums, Job
from fastem._kernels.runtime.closure import call
from fastem._kernels.runtime.jit import leaf, step
from fastem._kernels.runtime.threads import Launch
from fastem._kernels.simd import (
    add_totals,
    exp2,
    greater_lanes,
    if_greater,
    load,
    store,
    width,
    zeros,
)
from fastem._kernels.tile import GRAIN, Steps, Tile, Workspace, frozen
from fastem._types import Array

MOST_BLOCK_ROWS = 1 << 16
"""A member is its row's place in the block, in 16 bits."""

_WIDE = 4  # registers; their lanes must fit the bits of an integer
_TOP, _SHARE = range(2)


class Shortlists(NamedTuple):
    starts: Array  # (blocks, components + 1): where each component's members start
    members: Array  # in increasing order for each block and component

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + self.members.nbytes


@leaf
def _note_pairs(tile: Tile, notes: Array, bits: float, first: int, pairs: Array, n: int) -> int:
    """Append a key for each pair within `bits`, while there is room. Returns the count so far.

    A pair stays unless it is known to be lower, so that no list is empty, however far off its row.
    """
    span = width(zeros(notes, 1, _WIDE))
    for t in range(0, tile.size, span):
        least = load(notes, lse.TOP, t, 1, _WIDE) - bits
        live = ~np.uint64(0) >> np.uint64(64 - min(span, tile.size - t))
        for k in range(len(tile.components)):
            lanes = ~greater_lanes(least, load(tile.joint, k, t, 1, _WIDE)) & live
            while lanes:
                key = k * MOST_BLOCK_ROWS + first + t + np.int64(trailing_zeros(lanes))
                pairs[min(n, len(pairs) - 1)] = key
                n, lanes = n + 1, lanes & (lanes - np.uint64(1))
    return n


@step
def _list_block(
    job: Job, bits: float, block_rows: int, all_pairs: Array, all_starts: Array, out: Array,
    block: int, worker: int,
) -> None:  # fmt: skip
    """If `out` is too short, only the last of the block's starts is right."""
    notes, pairs, starts, n = job.notes[worker], all_pairs[worker], all_starts[block], 0 * block
    first, stop = block * block_rows, min((block + 1) * block_rows, job.n_rows)
    for start in range(first, stop, job.lanes):
        tile = driver.tile_at(job, worker, np.int64(0), start, stop, job.constants[0])
        driver.find_densities(job, tile)
        driver.apply_labels(job, tile)
        lse.find_top(tile, notes)
        n = _note_pairs(tile, notes, bits, start - first, pairs, n)
    members, pairs = out[block % len(out)], pairs[: n * (n <= len(pairs))]
    for k in range(len(starts)):
        starts[k] = 0
    for key in pairs:  # a counting sort, which fills each component's members from the end
        starts[np.uint64(key) >> np.uint64(16)] += 1
    for k in range(1, len(starts)):
        starts[k] += starts[k - 1]
    for key in pairs[::-1]:
        own = np.uint64(key) >> np.uint64(16)
        starts[own] -= 1
        members[np.uint64(starts[own])] = key
    starts[-1] = n


def find_shortlists(
    space: Workspace, steps: list[Steps], job: Job, bits: float, block_rows: int
) -> Shortlists:
    n_rows, constants = job.n_rows, job.constants
    n_blocks = -(-n_rows // block_rows)
    starts, found = np.empty((n_blocks, constants.shape[1] + 1), np.int64), list[Array]()
    room = min(n_rows, block_rows) * min(constants.shape[1], 128)  # untouched pages cost nothing
    while len(found) < n_blocks:
        pairs, out = (np.empty((space.n_workers, room), kind) for kind in (np.int64, np.uint16))
        arguments = job, bits, block_rows, pairs, starts, out
        launch = Launch(_list_block, arguments, n_blocks, space.n_workers, callees=steps)
        while blocks := range(len(found), min(len(found) + len(out), n_blocks)):
            launch.run(blocks.start, blocks.stop)
            if (needed := starts[blocks, -1].max()) > room:
                room = 2 * needed
                break
            found += [out[block % len(out), : starts[block, -1]].copy() for block in blocks]
    starts += (starts[:, -1].cumsum() - starts[:, -1])[:, None]
    return Shortlists(starts, np.concatenate(found))


class _Pairs(NamedTuple):
    lists: Shortlists
    loads: Array  # addresses of steps
    values: Array  # scratch: for each pair of a block, its log density and then its odds
    by_row: Array  # scratch: _TOP and _SHARE for each row of a block
    scores: Array  # if these are not empty, they get each row's, and each pair's posterior
    posterior: Array


@leaf
def _tile_of(job: Job, worker: int, k: int, first: int, members: Array, sums: Array) -> Tile:
    """Component k's next `members`, of the block that starts at row `first`."""
    joint, size = job.joint[worker], min(job.lanes, len(members))
    lanes = width(zeros(joint, 1, 1))
    rows = job.rows[worker][: -(-size // lanes) * lanes]
    for t in range(size):
        rows[t] = first + members[t]
    for t in range(size, len(rows)):
        rows[t] = rows[0]
    return Tile(
        worker, 0 * k, job.components[k : k + 1], size, rows, joint, job.tile_weights[worker], sums
    )


@leaf
def _find_odds(members: Array, values: Array, by_row: Array, cutoff: float) -> None:
    """As `logsumexp.soften` does for a whole tile."""
    odds, tops, norms = values[0], by_row[_TOP], by_row[_SHARE]
    for p in range(len(members)):
        odds[p] -= tops[members[p]]
    for p in range(0, len(members), width(zeros(values, 1, _WIDE))):
        gap = load(values, 0, p, 1, _WIDE)
        store(values, 0, p, if_greater(gap, cutoff, exp2(gap), 0.0))
    for p in range(len(members)):
        norms[members[p]] += odds[p]


@leaf
def _score_rows(job: Job, tile: Tile, tops: Array, shares: Array, far: float, out: Array) -> None:
    """Add the rows' scores to the sums, and turn their `shares` into what weighs their odds."""
    notes = job.notes[tile.worker]
    for t in range(len(tile.rows)):
        notes[lse.TOP, t], notes[lse.SHARE, t] = tops[t * (t < tile.size)], shares[t]
    driver.apply_weights(job, tile)
    lse.normalise(tile, notes)
    driver.add_notes(tile, notes, far)
    for t in range(tile.size):
        shares[t] = notes[lse.SHARE, t] * tile.weights[0, t]
    for t in range(min(tile.size, len(out))):
        out[t] = notes[lse.SCORE, t]


@leaf
def _weigh(tile: Tile, members: Array, odds: Array, shares: Array) -> None:
    joint, mass = tile.joint[0], zeros(tile.joint, 1, 1)
    store(tile.joint, 0, len(tile.rows) - width(mass), mass)
    for t in range(tile.size):
        joint[t] = odds[t] * shares[members[t]]
    for t in range(0, tile.size, width(mass)):
        mass += load(tile.joint, 0, t, 1, 1)
    add_totals(tile.sums, COUNTS + tile.components[0], mass)


@step
def _sum_block(
    pairs: _Pairs, job: Job, statistics: Array, far: float, block_rows: int, out: Array,
    block: int, worker: int,
) -> None:  # fmt: skip
    sums, starts = out[block % len(out), 0], pairs.lists.starts[block]
    values, by_row = pairs.values[worker], pairs.by_row[worker]
    first, stop = block * block_rows, min((block + 1) * block_rows, job.n_rows)
    tops, shares = by_row[_TOP], by_row[_SHARE]
    for cell in range(len(sums)):
        sums[cell] = 0.0
    for row in range(stop - first):
        tops[row], shares[row] = -np.inf, 0.0
    for k in range(len(starts) - 1):
        for p in range(starts[k], starts[k + 1], job.lanes):
            members, own = pairs.lists.members[p : starts[k + 1]], values[0][p - starts[0] :]
            tile = _tile_of(job, worker, k, first, members, sums)
            driver.find_densities(job, tile)
            for t in range(tile.size):
                own[t] = value = tile.joint[0, t]
                tops[members[t]] = max(tops[members[t]], value)
    _find_odds(pairs.lists.members[starts[0] : starts[-1]], values, by_row, job.cutoff)
    for start in range(first, stop, job.lanes):
        tile, row = driver.tile_at(job, worker, np.int64(0), start, stop, sums), start - first
        _score_rows(job, tile, tops[row:], shares[row:], far, pairs.scores[start:])
    for k in range(len(starts) - 1):
        for p in range(starts[k], starts[k + 1], job.lanes):
            members, posterior = pairs.lists.members[p : starts[k + 1]], pairs.posterior[p:]
            tile = _tile_of(job, worker, k, first, members, sums)
            for address in pairs.loads:
                call(address, (tile,))
            _weigh(tile, members, values[0][p - starts[0] :], shares)
            for t in range(min(tile.size, len(posterior))):
                posterior[t] = tile.joint[0, t]
            for address in statistics:
                call(address, (tile,))


_NOTHING = np.empty(0)


class ShortlistedSums(BlockSums):
    """Like `BlockSums`, for one model and the pairs in `lists`. Each row's score in bits, and each
    pair's weighted posterior, go to any arrays that are given for them."""

    tile_height = 1

    def __init__(
        self,
        lists: Shortlists,
        *arguments: Any,
        scores: Array = _NOTHING,
        posterior: Array = _NOTHING,
        **options: Any,
    ) -> None:
        self._lists, self._outputs = Shortlists(*map(frozen, lists)), (scores, posterior)
        super().__init__(*arguments, **options)
        self.n_pairs = len(lists.members)

    def _summer(
        self, space: Workspace, steps: list[Steps], job: Job, statistics: Array, far: float, *_: Any
    ) -> tuple[Any, tuple[Any, ...]]:
        loads = driver.addresses(step for part in steps if part.statistics for step in part.loads)
        margin = GRAIN * 16 + space.lanes
        n_pairs = int((self._lists.starts[:, -1] - self._lists.starts[:, 0]).max())
        values = np.empty((space.n_workers, 1, n_pairs + margin), space.dtype)
        by_row = np.empty((space.n_workers, 2, self._block_rows + margin), space.dtype)
        pairs = _Pairs(self._lists, loads, values, by_row, *self._outputs)
        return _sum_block, (pairs, job, statistics, far, self._block_rows, self._out)
