"""Shortlists for whole tiles, which suit pairs that are too cheap to be worth gathering.

Rows are sorted so that those in a tile need much the same components. The driver does the rest.
"""

from typing import NamedTuple

import numpy as np

from fastem._kernels import driver
from fastem._kernels import logsumexp as lse
from fastem._kernels.driver import Job
from fastem._kernels.runtime.jit import leaf, step
from fastem._kernels.runtime.threads import Launch
from fastem._kernels.simd import greater_lanes, load, width, zeros
from fastem._kernels.tile import Steps, Tile, Workspace
from fastem._types import Array

TILE_ROWS = 128
"""A whole number of grains on any processor, so that lists can travel."""

_RANKS = 3  # likeliest components that rows are sorted by
_TASK_TILES = 8
_WIDE = 4


class TileLists(NamedTuple):
    components: Array
    starts: Array  # of each tile's, and then their end


@leaf
def _rank(tile: Tile, notes: Array, keys: Array) -> None:
    for _ in range(_RANKS):
        lse.find_best(tile, notes)
        for t in range(tile.size):
            best = np.int64(notes[lse.BEST, t])
            keys[t], tile.joint[best, t] = keys[t] * len(tile.components) + best, -np.inf


@leaf
def _flag(tile: Tile, notes: Array, bits: float, flags: Array) -> None:
    lse.find_top(tile, notes)
    span = width(zeros(notes, 1, _WIDE))
    every = ~np.uint64(0) >> np.uint64(64 - span)
    for t in range(0, tile.size, span):
        least = load(notes, lse.TOP, t, 1, _WIDE) - bits
        for k in range(len(flags)):
            flags[k] |= greater_lanes(least, load(tile.joint, k, t, 1, _WIDE)) != every


@step
def _visit(job: Job, bits: float, keys: Array, flags: Array, task: int, worker: int) -> None:
    stop = min((task + 1) * _TASK_TILES * TILE_ROWS, job.n_rows)
    for start in range(task * _TASK_TILES * TILE_ROWS, stop, job.lanes):
        tile = driver.tile_at(job, worker, np.int64(0), start, stop, job.constants[0])
        driver.find_densities(job, tile)
        driver.apply_labels(job, tile)
        if len(keys):
            _rank(tile, job.notes[worker], keys[start:])
        else:
            _flag(tile, job.notes[worker], bits, flags[start // TILE_ROWS])


def _run(space: Workspace, steps: list[Steps], job: Job, *arguments: object) -> None:
    n_tasks, size = -(-job.n_rows // (_TASK_TILES * TILE_ROWS)), _TASK_TILES * TILE_ROWS
    operations = 100.0 * size * job.constants.shape[1]
    Launch(
        _visit, (job, *arguments), n_tasks, space.n_workers, operations=operations, callees=steps
    )()


def sorting_order(space: Workspace, steps: list[Steps], job: Job) -> Array:
    """Of the rows, by their likeliest components."""
    keys = np.zeros(job.n_rows, np.int64)
    _run(space, steps, job, 0.0, keys, np.empty((0, 0), bool))
    return keys.argsort()


def find_tile_lists(space: Workspace, steps: list[Steps], job: Job, bits: float) -> TileLists:
    flags = np.zeros((-(-job.n_rows // TILE_ROWS), job.constants.shape[1]), bool)
    _run(space, steps, job, bits, np.empty(0, np.int64), flags)
    return TileLists(
        np.flatnonzero(flags) % flags.shape[1], np.append(0, flags.sum(axis=1).cumsum())
    )
