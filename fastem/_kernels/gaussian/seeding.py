"""Greedy k-means++: each seed is the best of a few rows drawn by squared distance."""

import numpy as np

from fastem._kernels.runtime.jit import leaf, step
from fastem._kernels.runtime.threads import Launch, workers_for
from fastem._kernels.simd import flip, if_greater, load, store, sum_rows, total, width, zeros
from fastem._kernels.target import aligned_zeros, lanes_of, round_up
from fastem._types import Array

_WEIGHTS, _NEAREST, _TRIAL = range(3)
_WIDE = 4
_CALL_CELLS = 200_000_000  # read in one kernel call, so that Ctrl-C gets its turn


@leaf
def _potential(x: Array, seed: int, work: Array, target: int) -> float:
    """Put in `work[target]` each row's weighted squared distance, once `seed` is a seed too."""
    potential = zeros(x, 1, _WIDE)
    for t in range(0, x.shape[1], width(potential)):
        distance = zeros(x, 1, _WIDE)
        for j in range(len(x)):
            z = load(x, j, t, 1, _WIDE) - x[j, seed]
            distance += z * z
        distance, nearest = (
            distance * load(work, _WEIGHTS, t, 1, _WIDE),
            load(work, _NEAREST, t, 1, _WIDE),
        )
        distance = if_greater(nearest, distance, distance, nearest)
        store(work, target, t, distance)
        potential += distance
    return total(sum_rows(flip(potential)))


@leaf
def _draw(masses: Array, quantile: float) -> int:
    for row in range(len(masses)):
        quantile -= masses[row]
        if quantile < 0:
            return row
    return 0


@step
def _choose(
    x: Array, draws: Array, seeds: Array, first: int, last: int, scratch: Array,
    start: int, worker: int,
) -> None:  # fmt: skip
    work = scratch[start]
    for k in range(first, last):
        mass, least = _potential(x, seeds[start, k - 1], work, np.int64(_NEAREST)), np.inf
        for quantile in draws[start, k]:
            row = _draw(work[_NEAREST], quantile * mass)
            potential = _potential(x, row, work, np.int64(_TRIAL))
            if potential < least:
                seeds[start, k], least = row, potential


def spread_seeds(
    points: Array, scales: Array, weights: Array, seeds: Array, draws: Array, n_threads: int
) -> None:
    """Choose rows of `points` for `seeds[:, 1:]`, using uniform `draws` of (starts, k, trials).

    Distances are in units of `scales`.
    """
    n, d = points.shape
    workers = workers_for(len(seeds), draws.size * points.size, n_threads)
    x = aligned_zeros((d, round_up(n, _WIDE * lanes_of(np.float64))))
    scratch = aligned_zeros((len(seeds), 3, x.shape[1]))
    scratch[:, _WEIGHTS, :n], scratch[:, _NEAREST] = weights, np.inf
    np.subtract(points.T, points[:1].T, out=x[:, :n], dtype=np.float64)
    x /= scales[:, None]
    x.clip(-1e100, 1e100, out=x)
    k, per_call = seeds.shape[1], max(1, _CALL_CELLS // (draws[:, 0].size * points.size))
    for first in range(1, k, per_call):
        arguments = x, draws, seeds, first, min(first + per_call, k), scratch
        Launch(_choose, arguments, len(seeds), workers)()
