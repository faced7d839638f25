"""Counting and packing the codes of categorical columns.

`codes` is (columns, rows). Column j's entry for a code is `starts[j] + 1 + code`, so a missing
answer, whose code is -1, comes first.
"""

import numpy as np

from fastem._kernels.runtime.jit import step
from fastem._kernels.runtime.threads import Launch, workers_for
from fastem._kernels.target import for_workers
from fastem._kernels.tile import frozen
from fastem._types import Array

UNKNOWN_DIGIT = 1 << 16
"""A digit that no packed code can hold."""

_TILE_ROWS = 512
_CELL_OPERATIONS = 30  # a look-up takes as long as this much vector arithmetic
_FEW_ENTRIES = 12  # are counted one after another, which is done in vectors
_TALLIES = 4  # of each column, or a run of one level would stall


@step
def _tally(codes: Array, starts: Array, out: Array, j: int, worker: int) -> None:
    column, counts = codes[j], out[_TALLIES * starts[j] :]
    n_entries = starts[j + 1] - starts[j]
    if n_entries <= _FEW_ENTRIES:
        for first in range(0, len(column), _TILE_ROWS):
            tile = column[first : first + _TILE_ROWS]
            for entry in range(n_entries):
                n, code = np.uint16(0), np.int8(entry - 1)
                for t in range(len(tile)):
                    n = np.uint16(n + (tile[t] == code))
                counts[_TALLIES * entry] += n
        return
    for row in range(len(column)):
        counts[np.uint64(_TALLIES * (column[row] + 1) + (row & (_TALLIES - 1)))] += 1


def tally(codes: Array, starts: Array, n_threads: int) -> Array:
    """How many rows have each entry."""
    counts = np.zeros(_TALLIES * starts[-1], np.int64)
    workers = workers_for(len(codes), _CELL_OPERATIONS * codes.size, n_threads)
    Launch(_tally, (frozen(np.ascontiguousarray(codes)), starts, counts), len(codes), workers)()
    return counts.reshape(-1, _TALLIES).sum(axis=1)


@step
def _pack(
    codes: Array, starts: Array, digits: Array, groups: Array, scratch: Array, out: Array,
    unknown: Array, tile: int, worker: int,
) -> None:  # fmt: skip
    packed, total = out[tile * _TILE_ROWS : (tile + 1) * _TILE_ROWS], scratch[worker, 0]
    for j in range(len(codes)):
        column, table = codes[j][tile * _TILE_ROWS :], digits[starts[j] :]
        for t in range(len(packed)):
            total[t] += table[np.uint64(column[t] + 1)]
        if j + 1 == len(codes) or groups[j + 1] != groups[j]:
            group, all_bits = np.uint64(groups[j]), 0
            for t in range(len(packed)):
                all_bits |= total[t]
                packed[t, group], total[t] = total[t], 0
            if all_bits >= UNKNOWN_DIGIT:
                unknown[0] = True


def pack(codes: Array, starts: Array, digits: Array, groups: Array, n_threads: int) -> Array | None:
    """(rows, groups): the sum of the int64 `digits` of each group's columns. None if any row has
    the `UNKNOWN_DIGIT`."""
    out, unknown = np.empty((codes.shape[1], groups[-1] + 1), np.uint16), np.zeros(1, bool)
    n_tiles = -(-len(out) // _TILE_ROWS)
    workers = workers_for(n_tiles, _CELL_OPERATIONS * codes.size, n_threads)
    tables = starts, digits, groups, for_workers(workers, 1, _TILE_ROWS, np.int32)
    Launch(_pack, (frozen(np.ascontiguousarray(codes)), *tables, out, unknown), n_tiles, workers)()
    return None if unknown[0] else out
