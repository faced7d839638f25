"""Tile steps for missing values, wrapped around the steps for complete rows.

For each component, the missing cells m are filled with their conditional means. With precision P,
the completed row's density differs from the observed cells' by (2 pi)^(|m|/2) / sqrt(det P_mm), and
its moments lack the conditional covariance, P_mm^-1. Both depend on the pattern alone, so they are
worked out once for each run of rows that share one: sorted rows are faster, but any order is right.
"""

import math
from typing import NamedTuple

import numpy as np

from fastem._kernels.gaussian.linalg import elimination_scratch, invert_cholesky
from fastem._kernels.gaussian.loading import load_columns
from fastem._kernels.runtime.blas import one_blas_thread
from fastem._kernels.runtime.closure import call
from fastem._kernels.runtime.jit import kernel, leaf, step
from fastem._kernels.simd import accumulate, if_equal, load, store, total, width, zeros
from fastem._kernels.target import lanes_of
from fastem._kernels.tile import BITS, Steps, Tile, Workspace, narrowed
from fastem._types import Array

_HALF_LOG_2PI = math.log(2 * math.pi) / 2


class Gaps(NamedTuple):
    at: int  # where the sums of conditional covariances start, in the shape of `precisions`
    means: Array  # (models, k, d)
    precisions: Array  # (models, k, d, d), or (models, k, 1, d) if diagonal
    raw: Array  # the rest is scratch: the tile's columns, with NaN
    x: Array  # the same, completed for one component
    runs: Array  # how many there are, then where each starts, then where the last ends
    missing: Array  # for each run: how many columns are missing, then which
    pull: Array  # one register for each missing column
    work: Array  # for `invert_cholesky`
    spread: Array  # (d, d)


@step
def find_runs(g: Gaps, tile: Tile) -> None:
    raw, x, runs, missing = (
        g.raw[tile.worker],
        g.x[tile.worker],
        g.runs[tile.worker],
        g.missing[tile.worker],
    )
    d, n_runs, changes = g.means.shape[2], 0, tile.weights[0]  # weights are not yet in use
    for t in range(tile.size):
        changes[t] = t == 0
    for j in range(d):
        column, copy = raw[j], x[j]
        for t in range(len(tile.rows)):
            copy[t] = 0.0 if math.isnan(column[t]) else column[t]
        for t in range(tile.size - 1):
            changes[t + 1] += math.isnan(column[t]) != math.isnan(column[t + 1])
    for t in range(tile.size):
        if changes[t]:
            runs[n_runs + 1], m = t, 0
            for j in range(d):
                missing[n_runs, m + 1] = j
                m += math.isnan(raw[j, t])
            missing[n_runs, 0] = m
            n_runs += 1
    runs[0], runs[n_runs + 1] = n_runs, tile.size


@leaf
def _condition(precision: Array, missing: Array, work: Array, out: Array) -> float:
    """Put P_mm^-1 in `out`, and return half its log determinant."""
    m = len(missing)
    for a in range(m):
        for b in range(m):
            work[a, b] = precision[missing[a], missing[b]]
    half_log_det = invert_cholesky(work, m)
    for a in range(m):
        for b in range(a + 1):
            cell = 0.0
            for c in range(a, m):
                cell += work[c, m + a] * work[c, m + b]
            out[a, b] = out[b, a] = cell
    return half_log_det


@leaf
def _fill(
    g: Gaps, tile: Tile, k: int, start: int, stop: int, missing: Array, spread: Array
) -> None:
    """x_m = mean_m - P_mm^-1 P_mo (x_o - mean_o). Lanes past `stop` are mended by their own run."""
    raw, x, pull = g.raw[tile.worker], g.x[tile.worker], g.pull[tile.worker]
    mean, precision, zero = g.means[tile.model, k], g.precisions[tile.model, k], zeros(x, 1, 2)
    for t in range(start, stop, width(zero)):
        for a in range(len(missing)):
            force, row = zero, precision[missing[a]]
            for j in range(len(mean)):
                value = load(raw, j, t, 1, 2)
                force += if_equal(value, value, value - mean[j], 0.0) * row[j]
            store(pull, a, 0, force)
        for a in range(len(missing)):
            filled, value = zero + mean[missing[a]], load(raw, missing[a], t, 1, 2)
            for b in range(len(missing)):
                filled = filled - load(pull, b, 0, 1, 2) * spread[a, b]
            store(x, missing[a], t, if_equal(value, value, value, filled))


@step
def around_full(g: Gaps, inner: int, summing: bool, tile: Tile) -> None:
    """Run the step at `inner`, for densities or, if `summing`, for statistics."""
    runs, d = g.runs[tile.worker], g.means.shape[2]
    work, spread = g.work[tile.worker], g.spread[tile.worker]
    for own, k in enumerate(tile.components):
        for run in range(runs[0]):
            pattern = g.missing[tile.worker, run]
            missing, joint = (
                pattern[1 : pattern[0] + 1],
                tile.joint[own][runs[run + 1] : runs[run + 2]],
            )
            if not len(missing):
                continue
            half_log_det = _condition(g.precisions[tile.model, k], missing, work, spread)
            _fill(g, tile, k, runs[run + 1], runs[run + 2], missing, spread)
            if summing:
                mass = _sum(tile.joint, own, runs[run + 1], runs[run + 2])
                for a in range(len(missing)):
                    for b in range(len(missing)):
                        tile.sums[g.at + (k * d + missing[a]) * d + missing[b]] += (
                            mass * spread[a, b]
                        )
            else:
                for t in range(len(joint)):
                    joint[t] += BITS * (half_log_det + len(missing) * _HALF_LOG_2PI)
        call(inner, (narrowed(tile, own, tile.size, tile.rows, tile.joint[own:]),))


@leaf
def _sum(joint: Array, k: int, start: int, stop: int) -> float:
    whole, rest = zeros(joint, 1, 1), 0.0
    edge = stop - (stop - start) % width(whole)
    for t in range(start, edge, width(whole)):
        whole += load(joint, k, t, 1, 1)
    for t in range(edge, stop):
        rest += joint[k, t]
    return total(whole) + rest


@step
def around_diagonal(g: Gaps, inner: int, summing: bool, tile: Tile) -> None:
    """Like `around_full`. Columns are independent, so there is no need for runs."""
    raw, x, d = g.raw[tile.worker], g.x[tile.worker], g.means.shape[2]
    for own, k in enumerate(tile.components):
        for j in range(d):
            mean, variance = g.means[tile.model, k, j], 1 / g.precisions[tile.model, k, 0, j]
            mass, bonus = zeros(x, 1, 1), BITS * (math.log(variance) / 2 + _HALF_LOG_2PI)
            for t in range(0, len(tile.rows), width(mass)):
                value = load(raw, j, t, 1, 1)
                store(x, j, t, if_equal(value, value, value, mean))
                if summing:
                    mass += if_equal(value, value, 0.0, load(tile.joint, own, t, 1, 1))
                else:
                    accumulate(tile.joint, own, t, if_equal(value, value, 0.0, bonus))
            if summing:
                tile.sums[g.at + k * d + j] += total(mass) * variance
        call(inner, (narrowed(tile, own, tile.size, tile.rows, tile.joint[own:]),))


class Patterns:
    """What the steps above need of a stack of models."""

    def __init__(self, means: Array, factors: Array, live: Array) -> None:
        self._means, self._factors, self._live = means, factors, live
        self._precisions = np.zeros((*means.shape[:2], *factors.shape[2:]))

    def pack(self) -> None:
        factors = self._factors[self._live]
        diagonal = factors.shape[2] == 1
        with one_blas_thread(factors.shape[2]):
            products = factors**2 if diagonal else factors @ factors.swapaxes(2, 3)
        self._precisions[self._live] = products

    def around(self, inner: Steps, numbers: Array, space: Workspace, x: Array, at: int) -> Steps:
        """Wrap steps that read complete columns from `x`."""
        (height, d), workers = self._precisions.shape[2:], space.n_workers
        side = d if height > 1 else 0
        g = Gaps(
            at,
            self._means,
            self._precisions,
            space.scratch(d),
            x,
            space.indices(),
            space.private(space.lanes, side + 2, np.int64),
            space.private(d, 2 * lanes_of(space.dtype)),
            elimination_scratch(workers, side),
            space.private(side + 1, side + 8),
        )
        wrapper, steps = (
            around_full if side else around_diagonal,
            inner.densities + inner.statistics,
        )
        outer = [space.bind(wrapper, g, step.address, i > 0) for i, step in enumerate(steps)]
        start = [space.bind(load_columns, numbers, d, g.raw)]
        if side:
            start.append(space.bind(find_runs, g))
        return Steps(outer[:1], outer[1:], (*steps, *inner.support), numbers, tuple(start))


@step
def add_completed(columns: Array, out: Array, tile: Tile) -> None:
    x = columns[tile.worker]
    for t in range(tile.size):
        for j in range(out.shape[1]):
            out[tile.rows[t], j] += tile.joint[0, t] * x[j, t]


@kernel
def pattern_keys(numbers: Array, keys: Array) -> None:
    """A key for each row's pattern of NaN, exact up to 16 columns and a hash beyond."""
    for row in range(len(numbers)):
        key = np.uint64(0)
        for j in range(numbers.shape[1]):
            key = np.uint64(2) * key + np.uint64(math.isnan(numbers[row, j]))
            key = key - np.uint64(65521) if key >= np.uint64(65536) else key
        keys[row] = key
