"""Tile steps that call Python, so that plain NumPy can take part in a pass."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from fastem._kernels.runtime.closure import call_function
from fastem._kernels.runtime.jit import leaf, step
from fastem._kernels.tile import BITS, Steps, Tile, Workspace
from fastem._types import Array

_FUNCTION = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)


def _callback(work: Callable[[int, int, slice], None], done: Array, errors: list[Any]) -> Any:
    """`work(worker, model, rows)` as a C function. No exception can cross compiled code, so the
    step learns of one from a flag in `done` that stays unset."""

    def run(worker: int, model: int, start: int, size: int) -> None:
        try:
            with np.errstate(all="ignore"):
                work(worker, model, slice(start, start + size))
            done[worker] = True
        except BaseException as error:
            errors.append(error)

    return _FUNCTION(run)


@leaf
def _call_back(address: int, done: Array, tile: Tile) -> None:
    done[tile.worker] = False
    call_function(address, (tile.worker, tile.model, tile.rows[0], tile.size))
    if not done[tile.worker]:
        raise IndexError


@step
def _densities(address: int, done: Array, exchange: Array, tile: Tile) -> None:
    _call_back(address, done, tile)
    for k in range(len(tile.components)):
        for t in range(tile.size):
            tile.joint[k, t] += exchange[tile.worker, k, t] * BITS


@step
def _statistics(
    address: int, done: Array, exchange: Array, totals: Array, at: int, tile: Tile
) -> None:
    for k in range(len(tile.components)):
        for t in range(tile.size):
            exchange[tile.worker, k, t] = tile.joint[k, t]
    _call_back(address, done, tile)
    for cell in range(totals.shape[1]):
        tile.sums[at + cell] += totals[tile.worker, cell]


def python_steps(
    log_density: Callable[[int, slice], Array],
    statistics: Callable[[int, slice, Array], Array],
    k: int,
    n_sums: int,
    space: Workspace,
    at: int | None,
) -> Steps:
    """`log_density(model, rows)` is (rows, k), and `statistics(model, rows, resp)` is (n_sums,)."""
    exchange = np.empty((space.n_workers, k, space.lanes))
    totals = np.empty((space.n_workers, n_sums))

    def find_densities(worker: int, model: int, rows: slice) -> None:
        exchange[worker, :, : rows.stop - rows.start] = log_density(model, rows).T

    def find_totals(worker: int, model: int, rows: slice) -> None:
        totals[worker] = statistics(model, rows, exchange[worker, :, : rows.stop - rows.start].T)

    done = np.zeros(space.n_workers, bool)
    callbacks = tuple(_callback(work, done, space.errors) for work in (find_densities, find_totals))
    first, second = ((ctypes.cast(c, ctypes.c_void_p).value, done, exchange) for c in callbacks)
    summing = [] if at is None else [space.bind(_statistics, *second, totals, at)]
    return Steps([space.bind(_densities, *first)], summing, callbacks)
