"""Packing Gaussian parameters for the tile steps, and unpacking the moments that they sum."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from fastem._kernels.gaussian import diagonal, full, gaps, pooled, screening
from fastem._kernels.gaussian.linalg import elimination_scratch
from fastem._kernels.gaussian.loading import load_columns
from fastem._kernels.runtime.closure import Closure
from fastem._kernels.target import aligned_zeros, lanes_of, round_up
from fastem._kernels.tile import BITS, Steps, Workspace, frozen
from fastem._types import Array

_SCALE = math.sqrt(BITS / 2)  # turns a whitened value's square into bits of log density
_POOLED_REACH = {4: 300.0, 8: 1e4}  # the squared whitened distance over which pooling is accurate


class Moments(NamedTuple):
    """Weighted sums of z = x - centre, and of z z' or z**2."""

    centres: Array  # (models, k, d)
    first: Array  # (models, k, d)
    second: Array  # (models, k, d, d) or (models, k, d)
    pool: Array | None = None  # if set, `second` is (models, 1, d, d), of all rows about this point


@functools.cache
def _trapezoids(d: int) -> tuple[Array, Array, Array]:
    """Row and column indices that stack an upper triangle's panels, and which cells are real."""
    panel = len(full.blocking(d).panel)
    heights = np.arange(panel, d + panel, panel)
    rows = np.concatenate([np.arange(height) for height in heights])[:, None]
    columns = np.repeat(heights - panel, heights)[:, None] + np.arange(panel)
    real = (rows <= columns) & (columns < d)
    return rows * real, columns * real, real * _SCALE


def _gathering_pays_below(d: int, dtype: np.dtype[Any]) -> float:
    """From rough cycle counts for each row: to sum it, to gather it, and to look at its share."""
    summing, gathering, looking = (d * d / 2 + 3 * d) / (2 * lanes_of(dtype)), d / 2 + 2, 2.5
    return max(0.0, (summing - looking) / (summing + gathering))


class GaussianPlan:
    """Parameters in the form that the steps read.

    `means` is (models, k, d). `factors` are upper Cholesky factors of the precisions,
    (models, k or 1, d, d), or reciprocal standard deviations, (models, k, d). Moments are taken
    about `centres` if they are given, and otherwise about the means.
    """

    def __init__(
        self,
        means: Array,
        factors: Array,
        dtype: np.dtype[Any],
        *,
        missing: bool = False,
        centres: Array | None = None,
    ) -> None:
        _, self._k, self._d = means.shape
        self._means, self._factors, self._dtype, self._missing = means, factors, dtype, missing
        self._diagonal = factors.ndim == 3
        self.pool = None if missing or centres is not None else self._find_pool()
        scales = factors if self._diagonal else factors.diagonal(axis1=2, axis2=3)
        self.constants = np.log(scales).sum(axis=2) - self._d / 2 * math.log(2 * math.pi)
        self._pauses: dict[int, Array] = {}  # so that screening need not relearn on each call
        self._about = means if centres is None else centres
        self._height = self._d + 3  # room for the last panel
        if self._diagonal:
            self._terms = self._diagonal_terms(means, factors * _SCALE)
        else:
            self._pack_factors()

    def _find_pool(self) -> Array | None:
        if self._diagonal or self._factors.shape[1] > 1 or self._k == 1:
            return None
        pool = self._means.mean(axis=1, keepdims=True).astype(self._dtype).astype(np.float64)
        self._whitened = np.einsum("mki,mij->mkj", self._means - pool, self._factors[:, 0])
        reach = np.square(self._whitened).sum(axis=2).max()
        return pool if reach < _POOLED_REACH[self._dtype.itemsize] else None

    def _diagonal_terms(self, means: Array, scales: Array | float) -> Array:
        terms = np.empty((*means.shape[:2], 3, self._d), self._dtype)
        terms[:, :, 0], terms[:, :, 1] = means, scales
        terms[:, :, 2] = (terms[:, :, 0] - means) * scales
        return terms

    def _centres(self, points: Array, height: int) -> Array:
        centres = np.zeros((*points.shape[:2], 2, height), self._dtype)
        centres[:, :, 0, : self._d] = points
        return centres

    def _pack_factors(self) -> None:
        points = self._means if self.pool is None else self.pool
        rows, columns, scale = _trapezoids(self._d)
        self._panels = np.empty((*points.shape[:2], *scale.shape), self._dtype)
        np.multiply(
            self._factors[:, :, rows, columns], scale, out=self._panels, casting="same_kind"
        )
        self._rounded = self._centres(points, self._height)
        if self._dtype != np.float64:
            error = (self._rounded[:, :, 0, : self._d] - points) * _SCALE
            self._rounded[:, :, 1, : self._d] = np.einsum("...i,...ij->...j", error, self._factors)
        if self.pool is not None:
            self._terms = self._diagonal_terms(self._whitened * _SCALE, 1.0)

    @functools.cached_property
    def _sizes(self) -> tuple[int, int, int]:
        """Cells of sums for diagonal moments, full moments, and conditional covariances."""
        k, d = self._k, self._d
        if self._diagonal:
            return 2 * k * d, 0, k * d * self._missing
        if self.pool is not None:
            return 2 * k * d, full.layout(d)[2], 0
        return 0, k * full.layout(d)[2], k * d * d * self._missing

    @property
    def n_sums(self) -> int:
        return sum(self._sizes)

    def steps(
        self, numbers: Array, space: Workspace, at: int | None, completed: Array | None = None
    ) -> Steps:
        """Steps on the rows of `numbers`. They add to sums from cell `at`, unless it is None.

        If `completed` is given, they add the rows' expected values to it instead of moments to
        sums.
        """
        numbers, x = frozen(numbers), space.scratch(self._height)
        densities = self._densities(numbers, space, x)
        if completed is not None:
            sums = Steps([], [space.bind(gaps.add_completed, x, completed)])
        else:
            sums = Steps([], []) if at is None else self._statistics(numbers, space, x, at)
        if self._missing:
            return self._around_gaps(
                numbers, space, x, at, densities.densities + sums.statistics, sums
            )
        load = space.bind(load_columns, numbers, x)
        return Steps(
            [load, *densities.densities], sums.statistics, densities.support + sums.support
        )

    def _whitener(self, space: Workspace, x: Array, stop: int, start: int = 0) -> full.Whitener:
        """For the whitened columns from `start` to `stop`."""
        shape = full.blocking(self._d)
        strip = round_up(stop, len(shape.panel)), len(shape.strip) * lanes_of(space.dtype)
        centred = aligned_zeros((space.n_workers, *strip), space.dtype)
        return full.Whitener(shape, start, self._rounded, self._panels, x, centred)

    def _densities(self, numbers: Array, space: Workspace, x: Array) -> Steps:
        if self._diagonal:
            return Steps([space.bind(diagonal.densities, self._terms, x)], [])
        whitener = self._whitener(space, x, self._d)
        if self.pool is not None:
            y = space.scratch(self._height)
            return Steps(
                [
                    space.bind(pooled.whiten, whitener, y),
                    space.bind(diagonal.densities, self._terms, y),
                ],
                [],
            )
        plain = space.bind(full.densities, whitener)
        if not space.may_screen or self._missing or self._d < 32 or self._k < 8:
            return Steps([plain], [])
        edges = [round_up(self._d * quarter // 4, 4) for quarter in range(5)]
        steps = [plain, space.bind(full.densities, self._whitener(space, x, edges[1]))]
        for start, stop in itertools.pairwise(edges[1:]):
            strip = aligned_zeros(
                (space.n_workers, stop, screening.PIECE * whitener.centred.shape[2]), space.dtype
            )
            steps.append(space.bind(load_columns, numbers, strip))
            steps.append(space.bind(full.densities, self._whitener(space, strip, stop, start)))
        rest = np.log2(self._factors.diagonal(0, 2, 3)[..., edges[1] :]).sum(axis=2)
        bias = np.zeros(self._means.shape[:2]) - rest
        pauses = self._pauses.setdefault(space.n_workers, np.zeros((space.n_workers, 8), np.int64))
        return Steps(
            [screening.bind(space, whitener.shape.strip, bias, pauses, steps)], [], tuple(steps)
        )

    def _statistics(self, numbers: Array, space: Workspace, x: Array, at: int) -> Steps:
        steps = []
        if self._sizes[0]:
            steps.append(
                space.bind(diagonal.statistics, self._centres(self._about, self._d), at, x)
            )
        if self._diagonal:
            return Steps([], steps)
        panel = full.square(self._d)
        centres = self._centres(self._about if self.pool is None else self.pool, self._height)
        scratch = space.scratch(round_up(self._d, len(panel))), space.scratch(len(panel))
        scatter = full.Scatter(
            panel, at + self._sizes[0], full.layout(self._d)[2], centres, x, *scratch
        )
        if self.pool is not None:
            return Steps([], [*steps, space.bind(pooled.scatter, scatter)])
        below = 0.0 if self._missing else _gathering_pays_below(self._d, space.dtype)
        gathered = space.scratch(self._height) if below else x
        load = space.bind(load_columns, numbers, gathered)
        compactor = full.Compactor(below, load.address, space.indices(), space.scratch(1), gathered)
        return Steps([], [space.bind(full.statistics, scatter, compactor)], (load,))

    def _around_gaps(
        self,
        numbers: Array,
        space: Workspace,
        x: Array,
        at: int | None,
        inner: list[Closure],
        sums: Steps,
    ) -> Steps:
        d, workers = self._d, space.n_workers
        side = 0 if self._diagonal else d
        g = gaps.Gaps(
            (at or 0) + self._sizes[0] + self._sizes[1],
            np.array(self._means, order="C"),
            self._precisions,
            space.scratch(d),
            x,
            space.indices(),
            np.empty((workers, space.lanes, side + 2), np.int64),
            aligned_zeros((workers, d, 2 * lanes_of(space.dtype))),
            elimination_scratch(workers, side),
            np.zeros((workers, side + 1, side + 8)),
        )
        wrapper = gaps.around_diagonal if self._diagonal else gaps.around_full
        outer = [space.bind(wrapper, g, step.address, i > 0) for i, step in enumerate(inner)]
        start = [space.bind(load_columns, numbers, g.raw)]
        if not self._diagonal:
            start.append(space.bind(gaps.find_runs, g))
        return Steps(start + outer[:1], outer[1:], (*inner, *sums.support))

    @functools.cached_property
    def _precisions(self) -> Array:
        if self._diagonal:
            return np.array(np.square(self._factors)[:, :, None], order="C")
        precisions = self._factors @ self._factors.swapaxes(2, 3)
        return np.array(np.broadcast_to(precisions, (*self._means.shape, self._d)), order="C")

    def moments(self, sums: Array) -> Moments:
        """Unpack this family's (models, n_sums) cells."""
        (n_models, k, d), (n_diagonal, n_full, _) = self._means.shape, self._sizes
        if n_diagonal:
            first, second = sums[:, :n_diagonal].reshape(n_models, k, 2, d).transpose(2, 0, 1, 3)
        if n_full:
            first_cells, second_cells, stride = full.layout(d)
            packed = sums[:, n_diagonal : n_diagonal + n_full].reshape(n_models, -1, stride)
            first = first if n_diagonal else packed.take(first_cells, axis=2)
            second = packed.take(second_cells, axis=2)
        if self._missing:
            second = second + sums[:, n_diagonal + n_full :].reshape(second.shape)
        return Moments(self._about.astype(self._dtype).astype(np.float64), first, second, self.pool)
