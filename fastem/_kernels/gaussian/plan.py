"""Gaussian parameters in the forms that the tile steps read, and the steps bound to them.

`means` is (models, k, d). `covariances` and `factors` are (models, k or 1, rows, d), with one row
if they are diagonal. The factors are upper Cholesky factors of the precisions.
"""

import itertools
import math

import numpy as np

from fastem._kernels.gaussian import diagonal, full, gaps, pooled, rowwise, scatter, screening
from fastem._kernels.gaussian.loading import load_columns
from fastem._kernels.gaussian.moments import MomentCells
from fastem._kernels.gaussian.scatter import ACROSS, DOWN
from fastem._kernels.runtime.closure import Closure
from fastem._kernels.runtime.jit import small_step
from fastem._kernels.runtime.threads import Launch, Stage
from fastem._kernels.target import lanes_of, round_up
from fastem._kernels.tile import WHITE_BITS, Steps, Workspace, frozen
from fastem._types import Array

_POOLED_REACH = {4: 300.0, 8: 1e4}  # log densities are off by about this many roundings
_LOG_ROOT_2PI = math.log(2 * math.pi) / 2


@small_step
def _pack_common(
    means: Array, factors: Array, constants: Array, about: Array, m: int, worker: int
) -> None:
    """Fill the log normalising `constants`, and round the means into `about`."""
    for k in range(constants.shape[1]):
        factor, constant = factors[m, k % factors.shape[1]], 0.0
        for j in range(means.shape[2]):
            constant += math.log(factor[j * (len(factor) > 1), j]) - _LOG_ROOT_2PI
        constants[m, k] = constant
    for k in range(about.shape[1]):
        for j in range(means.shape[2]):
            about[m, k, j] = means[m, k, j]


def _gathering_pays_below(d: int, dtype: np.dtype[np.floating]) -> float:
    """From rough cycle counts for each row: to sum it, to gather it, and to look at its share."""
    summing, gathering, looking = (d * d / 2 + 3 * d) / (2 * lanes_of(dtype)), d / 2 + 2, 2.5
    return max(0.0, (summing - looking) / (summing + gathering))


def pooling_pays(d: int, k: int, diagonal: bool) -> bool:
    """Making the features costs as much as a few components, and they must stay in the cache."""
    padded = round_up(k, DOWN)
    if diagonal:
        return d <= 128 and padded + 2 < 1.2 * k
    return 4 <= d <= 16 and padded + 1 + d / 4 < 1.7 * k


class CentredPlan:
    """Each component works about its own mean, which is accurate wherever that lies."""

    def __init__(
        self,
        means: Array,
        factors: Array,
        live: Array,
        dtype: np.dtype[np.floating],
        missing: bool = False,
        gathered: bool = False,
    ) -> None:
        """If rows are `gathered` for each component, there are none to skip."""
        n, k, d = means.shape
        self._means, self._factors, self._k, self._d = means, factors, k, d
        self._diagonal, self._skips = factors.shape[2] == 1, not (missing or gathered) and k > 1
        self.constants, self.about = np.zeros((n, k)), np.zeros((n, k, d), dtype)
        self._gaps = gaps.Patterns(means, factors, live) if missing else None
        self._screen: screening.Stages | None = None
        arrays: tuple[Array, ...]
        if self._diagonal:
            self._terms = np.zeros((n, k, 3, d), dtype)
            self._cells, self._stride = np.arange(2 * d).reshape(2, d), 2 * d
            packer, arrays = diagonal.pack, (means, factors, self._terms)
        else:
            self._centres = np.zeros((n, k, 2, d + 3), dtype)  # room for the last panel
            self._panels = np.zeros((n, k, *full.panels_shape(d)), dtype)
            self._cells, self._stride = scatter.layout(d)
            packer, arrays = full.pack, (means, factors, self._centres, self._panels)
            if self._skips and d >= 32 and k >= 8:
                self._screen = screening.Stages(factors, k, live)
        self.packers: list[Stage] = [
            Launch(_pack_common, (means, factors, self.constants, self.about), n, live=live),
            Launch(packer, arrays, n, live=live),
            *(extra.pack for extra in (self._gaps, self._screen) if extra),
        ]
        self.n_sums = k * (self._stride + missing * factors[0, 0].size)

    def suits(self) -> bool:
        return True

    def moment_cells(self, at: int) -> MomentCells:
        starts = at + self._stride * np.arange(self._k)
        conditional = at + self._stride * self._k if self._gaps else 0
        return MomentCells(self.about, starts, self._cells, starts, self._cells, conditional)

    def steps(
        self, numbers: Array, space: Workspace, at: int | None, completed: Array | None = None
    ) -> Steps:
        """Steps on the rows of `numbers`. They add to sums from cell `at`, unless it is None.

        If `completed` is given, they add the rows' expected values to it instead of moments to
        sums.
        """
        numbers, x = frozen(numbers), space.scratch(self._d + 3)
        steps = self.on_columns(numbers, space, x, at)
        if completed is not None:
            steps = steps._replace(statistics=[space.bind(gaps.add_completed, x, completed)])
        if self._gaps:
            return self._gaps.around(steps, numbers, space, x, self.moment_cells(at or 0).gaps)
        load = space.bind(load_columns, numbers, numbers.shape[1], x)
        return steps._replace(loads=(load,), source=numbers)

    def on_columns(self, numbers: Array, space: Workspace, x: Array, at: int | None) -> Steps:
        """One step of each kind, for when `x` holds the tile's columns."""
        densities, *support = self._densities(numbers, space, x)
        if at is None:
            return Steps([densities], [], tuple(support))
        statistics, *more = self._statistics(numbers, space, x, at)
        return Steps([densities], [statistics], (*support, *more))

    def _whiten(self, space: Workspace, x: Array, stop: int, start: int = 0) -> Closure:
        """For the whitened columns from `start` to `stop`."""
        shape = full.blocking(self._d)
        stop = round_up(stop, len(shape.panel))
        centred = space.private(stop, len(shape.strip) * lanes_of(space.dtype))
        whitener = full.Whitener(shape, start, stop, self._centres, self._panels, x, centred)
        return space.bind(full.densities, whitener)

    def _densities(self, numbers: Array, space: Workspace, x: Array) -> list[Closure]:
        """The step, and then any that it calls."""
        if self._diagonal:
            return [space.bind(diagonal.densities, self._terms, x)]
        steps = [self._whiten(space, x, self._d)]
        if not (self._screen and space.may_screen):
            return steps
        edges, strip = self._screen.edges, full.blocking(self._d).strip
        steps.append(self._whiten(space, x, edges[0]))
        for start, stop in itertools.pairwise(edges):
            lanes = screening.PIECE * len(strip) * lanes_of(space.dtype)
            piece = space.private(stop, lanes)
            steps.append(space.bind(load_columns, numbers, min(stop, self._d), piece))
            steps.append(self._whiten(space, piece, stop, start))
        return [self._screen.bind(space, strip, steps), *steps]

    def _statistics(self, numbers: Array, space: Workspace, x: Array, at: int) -> list[Closure]:
        """The step, and then any that it calls."""
        if self._diagonal:
            return [space.bind(diagonal.statistics, self.about, at, x)]
        d, few = self._d, scatter.few(self._d)
        scaled = x if few else space.scratch(d + ACROSS)
        below = _gathering_pays_below(d, space.dtype) if self._skips else 0.0
        compactor, loaders = scatter.Compactor(0.0, 0, np.empty((0, 0), np.int64), x, x), []
        if below:
            gathered, scratch = space.scratch(d), (space.indices(), space.scratch(1))
            loaders.append(space.bind(load_columns, numbers, d, gathered))
            compactor = scatter.Compactor(below, loaders[0].address, *scratch, gathered)
        sums = scatter.Scatter(at, self._stride, self.about, x, scaled)
        return [space.bind(scatter.statistics, few, sums, compactor), *loaders]


class RowwisePlan(CentredPlan):
    """Diagonal components, for each of which whole rows are gathered."""

    def __init__(
        self, means: Array, factors: Array, live: Array, dtype: np.dtype[np.floating]
    ) -> None:
        super().__init__(means, factors, live, dtype)
        self._cells, self._fresh = rowwise.layout(self._d, dtype)
        self._stride = 2 * self._fresh.size
        self.n_sums = self._k * self._stride

    def steps(self, numbers: Array, space: Workspace, at: int | None, *_: object) -> Steps:
        numbers = frozen(numbers)
        summing = self.about, at, self._fresh.size, numbers
        statistics = [] if at is None else [space.bind(rowwise.statistics, *summing)]
        return Steps([space.bind(rowwise.densities, self._terms, self._fresh, numbers)], statistics)


class PooledPlan:
    """All components work about one point, which is quicker but suits only those near it."""

    def __init__(
        self,
        means: Array,
        covariances: Array,
        factors: Array,
        live: Array,
        dtype: np.dtype[np.floating],
    ) -> None:
        (n, k, d), tied = means.shape, factors.shape[1] == 1
        self._pairs, self._cells = pooled.layout(d, factors.shape[2] == 1 and not tied, tied)
        self._n_features, self._live = d + len(self._pairs), live
        self._starts = pooled.starts(k, self._n_features)
        self._terms = np.zeros((n, -(-k // DOWN), self._n_features + tied + 1, DOWN), dtype)
        pool = pooled.Pool(self._pairs, np.zeros((n, 1, d)), self._terms)
        self._tied = CentredPlan(pool.points, factors, live, dtype) if tied else None
        self.constants, self.about = np.zeros((n, k)), np.zeros((n, 1, d), dtype)
        self._reach, self._limit = np.zeros(n), _POOLED_REACH[dtype.itemsize]
        self._factors, self._felt = factors, factors.copy() if tied else factors
        outputs = pool, self.about, self._reach, self.constants, np.empty((n, 2, d))
        common = means, factors, self.constants, np.empty((n, 0, d), dtype)
        self.packers: list[Stage] = [
            Launch(_pack_common, common, n, live=live),
            Launch(pooled.pack, (means, covariances, self._felt, *outputs), n, live=live),
        ]
        self.n_sums = int(self._starts[-1])
        if self._tied:
            self.packers = [self._round_factors, *self.packers, *self._tied.packers]
            self.n_sums += self._tied.n_sums

    def _round_factors(self) -> None:
        """A tied model's terms cancel against z' P z, so they must share its rounding."""
        self._felt[:] = (self._factors * WHITE_BITS).astype(self.about.dtype)
        self._felt /= WHITE_BITS

    def suits(self) -> bool:
        """Whether every live model is near enough to its pool."""
        return bool(self._reach[self._live].max() < self._limit)

    def moment_cells(self, at: int) -> MomentCells:
        starts = at + self._starts
        second = (
            self._tied.moment_cells(starts[-1])[3:5] if self._tied else (starts[:-1], self._cells)
        )
        return MomentCells(self.about, starts[:-1], self._cells, *second, 0)

    def steps(self, numbers: Array, space: Workspace, at: int | None) -> Steps:
        numbers, x = frozen(numbers), space.scratch(self.about.shape[2] + 3)
        features, inner = space.scratch(self._n_features + ACROSS), Steps([], [])
        if self._tied:
            end = None if at is None else at + int(self._starts[-1])
            inner = self._tied.on_columns(numbers, space, x, end)
        whiten, add = (steps[0].address if steps else 0 for steps in inner[:2])
        densities = [
            space.bind(load_columns, numbers, numbers.shape[1], x),
            space.bind(pooled.expand, self._pairs, self.about, whiten, x, features),
            space.bind(pooled.densities, self._terms, features),
        ]
        arguments = self._n_features, at, add, features
        statistics = [] if at is None else [space.bind(pooled.statistics, *arguments)]
        return Steps(
            densities, statistics, (*inner.densities, *inner.statistics, *inner.support), numbers
        )
