"""k-means, and its greedy seeding: each seed is the best of a few rows drawn by squared distance.

`x` is (d, rows). Each start has a metric of its own, which is a factor for each column.
"""

from typing import Any

import numpy as np

from fastem._kernels.runtime.jit import leaf, step
from fastem._kernels.runtime.threads import Launch, workers_for
from fastem._kernels.simd import flip, if_greater, load, sqrt, store, sum_rows, total, width, zeros
from fastem._kernels.target import aligned_zeros, lanes_of, round_up
from fastem._types import Array

_WEIGHTS, _NEAREST, _TRIAL = range(3)
_WIDE = 4
_FAR = 1e100  # whose square can still be summed
_NUDGE = 0.01  # of the way from a centre to a row, which cuts the cluster about in half
_CALL_CELLS = 200_000_000  # read in one kernel call, so that Ctrl-C gets its turn


@leaf
def _distances(x: Array, t: int, point: Array, metric: Array) -> Any:
    """Squared, from a strip of rows."""
    distance = zeros(x, 1, _WIDE)
    for j in range(len(x)):
        z = (load(x, j, t, 1, _WIDE) - point[j]) * metric[j]
        distance += z * z
    return distance


@leaf
def _potential(x: Array, metric: Array, seed: int, work: Array, target: int) -> float:
    """Put in `work[target]` each row's weighted squared distance, once `seed` is a seed too."""
    potential = zeros(x, 1, _WIDE)
    for t in range(0, x.shape[1], width(potential)):
        distance = _distances(x, t, x[:, seed], metric) * load(work, _WEIGHTS, t, 1, _WIDE)
        nearest = load(work, _NEAREST, t, 1, _WIDE)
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
    x: Array, metrics: Array, draws: Array, seeds: Array, first: int, last: int, scratch: Array,
    start: int, worker: int,
) -> None:  # fmt: skip
    work, metric = scratch[start], metrics[start]
    for k in range(first, last):
        mass, least = _potential(x, metric, seeds[start, k - 1], work, np.int64(_NEAREST)), np.inf
        for quantile in draws[start, k]:
            row = _draw(work[_NEAREST], quantile * mass)
            potential = _potential(x, metric, row, work, np.int64(_TRIAL))
            if potential < least:
                seeds[start, k], least = row, potential


@leaf
def _assign(x: Array, metric: Array, centres: Array, work: Array) -> float:
    """Put each row's nearest centre in `work[_NEAREST]`, and sum their weighted distances."""
    zero = sums = zeros(x, 1, _WIDE)
    for t in range(0, x.shape[1], width(zero)):
        least, nearest = zero + np.inf, zero
        for k in range(len(centres)):
            distance = _distances(x, t, centres[k], metric)
            nearest = if_greater(least, distance, k, nearest)
            least = if_greater(least, distance, distance, least)
        store(work, _NEAREST, t, nearest)
        sums += sqrt(least) * load(work, _WEIGHTS, t, 1, _WIDE)
    return total(sum_rows(flip(sums)))


@leaf
def _recentre(x: Array, work: Array, centres: Array, sums: Array) -> bool:
    """Move the centres to the means of their rows, and say whether any moved. `sums` end in each
    one's weight, and how many rows it has."""
    for k in range(len(sums)):
        for cell in range(sums.shape[1]):
            sums[k, cell] = 0.0
    for row in range(x.shape[1]):
        own, weight = np.uint64(work[_NEAREST, row]), work[_WEIGHTS, row]
        for j in range(len(x)):
            sums[own, j] += weight * x[j, row]
        sums[own, len(x)] += weight
        sums[own, len(x) + 1] += weight > 0
    moved = False
    for k in range(len(sums)):
        for j in range(len(x) if sums[k, -1] else 0):
            moved |= sums[k, j] / sums[k, -2] != centres[k, j]
            centres[k, j] = sums[k, j] / sums[k, -2]
    return moved


@step
def _move(
    x: Array, metrics: Array, centres: Array, least: float, spares: Array, moving: Array,
    distances: Array, scratch: Array, all_sums: Array, start: int, worker: int,
) -> None:  # fmt: skip
    """Lloyd's steps, while a start is `moving`. A centre with at most `least` rows leaves them,
    and splits the cluster of a spare row."""
    own, work, sums = centres[start], scratch[start], all_sums[start]
    for spare in spares:
        if distances[start] >= 0 and not moving[start]:
            return
        distances[start] = _assign(x, metrics[start], own, work)
        if not moving[start]:
            return
        moving[start] = _recentre(x, work, own, sums)
        for k in range(len(own)):
            row = spare[k]
            host = np.int64(work[_NEAREST, row])
            for j in range(len(x) if sums[k, -1] <= least else 0):
                own[k, j], moving[start] = own[host, j] + _NUDGE * (x[j, row] - own[host, j]), True


class Cloud:
    """Weighted points, in units of `scales` from the first of them."""

    def __init__(self, points: Array, scales: Array, weights: Array, n_threads: int) -> None:
        n, d = points.shape
        self._origin, self._scales = points[0].astype(np.float64), scales
        self._weights, self._n_threads = weights / weights.max(), n_threads
        self._x = x = aligned_zeros((d, round_up(n, _WIDE * lanes_of(np.float64))))
        np.subtract(points.T, self._origin[:, None], out=x[:, :n])
        x /= scales[:, None]
        x.clip(-_FAR, _FAR, out=x)

    def _scratch(self, n_starts: int) -> Array:
        scratch = aligned_zeros((n_starts, 3, self._x.shape[1]))
        scratch[:, _WEIGHTS, : len(self._weights)], scratch[:, _NEAREST] = self._weights, np.inf
        return scratch

    def spread(self, seeds: Array, metrics: Array, draws: Array) -> Array:
        """Choose rows for `seeds[:, 1:]` in place, using uniform `draws` of (starts, k, trials)."""
        (n, k), x, scratch = seeds.shape, self._x, self._scratch(len(seeds))
        workers = workers_for(n, draws.size * x.size, self._n_threads)
        per_call = max(1, _CALL_CELLS // (draws[:, 0].size * x.size))
        for first in range(1, k, per_call):
            arguments = x, metrics, draws, seeds, first, min(first + per_call, k), scratch
            Launch(_choose, arguments, n, workers)()
        return seeds

    def settle(
        self, points: Array, metrics: Array, moving: Array, least: float, spares: Array
    ) -> tuple[Array, Array]:
        """Take the (starts, k, d) `points` that are `moving` through k-means, with (steps, k)
        `spares`. Also returns each start's mean distance from a row to its nearest point."""
        (n, k, d), x = points.shape, self._x
        centres = np.clip((points - self._origin) / self._scales, -_FAR, _FAR)
        distances = np.full(n, -1.0)
        work = moving.copy(), distances, self._scratch(n), np.empty((n, k, d + 2))
        workers = workers_for(n, (n + moving.sum() * len(spares)) * k * x.size, self._n_threads)
        per_call = max(1, _CALL_CELLS // (n * k * x.size))
        for done in range(0, len(spares), per_call):
            arguments = x, metrics, centres, least, spares[done : done + per_call], *work
            Launch(_move, arguments, n, workers)()
        points[moving] = self._origin + centres[moving] * self._scales
        return points, distances / self._weights.sum()
