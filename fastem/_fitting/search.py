"""The start search: many cheap starts on a small sample, moves, and then growing samples."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastem._engine.expectation import Engine
from fastem._engine.model import Model, Params
from fastem._fitting.acceleration import Accelerated
from fastem._fitting.climb import climb
from fastem._fitting.moves import PROBE_STEPS, Neighbourhood
from fastem._fitting.optimisers import Fits
from fastem._fitting.preparation import Prepared
from fastem._fitting.starts import Sample, draw_starts
from fastem._trees import join, take
from fastem._types import Array

_GROWTH = 4  # from one sample to the next
_LEG, _LONG_LEG = 6, 40  # steps between eliminations, and for the survivors
_RUN = 20  # evaluations that a typical entrant in a race costs
_POOL = 3  # distinct optima carried forward
_LOST = -1e300  # the objective of a model under which some row is impossible
_FEW, _STARTS_EACH = 3, 12  # components, and starts for each of up to that many
_STACK_CELLS = 3 << 20  # in all the entrants of a race, each of which holds some 30 copies
_GUIDED_FROM = 6  # components
_MIX = ("kmeans", "random_from_data", "k-means++", "random_from_data", "k-means++", "random")


def start_kinds(init_params: str, n: int, mix: Sequence[str] = _MIX) -> list[str]:
    return [mix[i % len(mix)] if init_params == "auto" else init_params for i in range(n)]


def _finite(objective: Array) -> Array:
    return np.fmax(objective, _LOST)


def ranking(model: Model, params: Params, objective: Array, count: float) -> Array:
    """Best first: healthy fits by their objective, and then by how few components have
    collapsed."""
    if len(objective) == 1:
        return np.zeros(1, np.intp)
    objective = _finite(objective)
    return np.lexsort((-objective, model.collapsed(params, count).sum(axis=1), objective == _LOST))


def _budget(model: Model, n_rows: int, n_rivals: int) -> float:
    """In rows evaluated: 30 passes, but about 0.05 s at least and, on huge data, a few seconds.

    Candidates in a selection split the passes, and help each other with starts.
    """
    operations = model.cost.operations
    passes = min(30 * n_rows, 6e10 / operations + 2 * n_rows) * min(1, 1.5 / n_rivals)
    return max(passes, min(2e9 / operations, 3000 * n_rows) * min(1, 3 / n_rivals**0.75))


class Search:
    """The work is budgeted in operations, not seconds, so that a seed fixes the result."""

    def __init__(
        self, model: Model, data: Prepared, rng: np.random.Generator, n_rivals: int = 1
    ) -> None:
        self.model, self._data, self._rng = model, data, rng
        self._budget, self._spent = _budget(model, data.rows.size, n_rivals), 0
        self._unanimous = False  # whether all or many entrants in the last race tied for first
        size = max(
            min(max(self._budget / 2500, 2048), 4096),
            3 * model.n_parameters,
            32 * model.n_components,
        )
        self.sample = self._sample(int(size))
        self.explored = self.sample.rows.size

    def explore(self, init_params: str, borrowed: Sequence[Params] = ()) -> Fits:
        """The best few optima on the first sample."""
        k = self.model.n_components
        n = self._affordable(0.3, 2, _STARTS_EACH * min(k, _FEW)) if k > 1 else 1
        # With few components and every row in view, enough plain starts seldom miss the best.
        simple = k <= _FEW and n == _STARTS_EACH * k and self.explored == self._data.rows.size
        kinds = start_kinds(init_params, n, _MIX[1:] if simple else _MIX)
        starts = join([draw_starts(self.sample, kinds, self._rng), *borrowed])
        pool = self._best(self._race(starts, 1 if simple else self._affordable(0.02, 1, _POOL)))
        if k == 1:
            return pool
        return self._repaired(pool) if simple else self._improved(self._repaired(pool))

    def refine(self, pool: Fits) -> Fits:
        """Carry the optima to ever larger samples, dropping them as the rows tell them apart."""
        while self.sample.rows.size < self._data.sample.size:
            self.sample = self._sample(self.sample.rows.size * _GROWTH)
            keep = self._affordable(1 - self._spent / self._budget, 1, _POOL)
            run = self._run(take(pool, slice(keep)), _LONG_LEG)
            pool = self._finish(run, self._climb(run))
        return take(pool, slice(1))

    def _repaired(self, pool: Fits) -> Fits:
        """Even over budget, replace the best fit's collapsed components, for as long as that helps.

        Those that are hardly larger are on their way to collapse, so they go too.
        """
        for _ in range(4):
            best, before = take(pool.params, slice(1)), pool.objective[0]
            (collapsed,), (weights,) = (
                self.model.collapsed(best, self.sample.rows.least_count),
                best.weights,
            )
            frail = weights <= 3 * weights.max(where=collapsed, initial=0)
            frail = frail if 2 * frail.sum() <= len(frail) else collapsed
            if frail.all() or not collapsed.any():
                break
            starts = self._neighbours(pool).repaired(
                self._affordable(0.06, 1, 6), np.flatnonzero(frail)
            )
            pool = self._challenged(pool, starts)
            if pool.objective[0] == before:
                break
        return pool

    def _improved(self, pool: Fits) -> Fits:
        """Rounds of moves, until two gain nothing or the budget is gone.

        A gain beyond what one component could win from noise shows that the optimum was a poor
        one, and then the search goes on well past its budget.
        """
        # Starts that agree have probably found the best, so look further only if that is cheap.
        idle = self._unanimous * (1 if self._affordable(0.3, 0, 9) > 8 else 2)
        gain = np.inf if self.model.n_components > _FEW else 0.0
        while idle < 2 and self._spent < (6 if gain > self._luck else 0.7) * self._budget:
            before = pool.objective[0]
            pool = self._challenged(pool, self._moves(pool))
            gain = pool.objective[0] - before
            idle = 0 if abs(gain) > self._tie else idle + 1
        return pool

    def _moves(self, pool: Fits) -> Params:
        neighbours, n = self._neighbours(pool), self._affordable(0.06, 2, 18)
        if self.model.n_components < _GUIDED_FROM:
            return neighbours.moved(n)
        self._spent += 2 * PROBE_STEPS * self.sample.rows.size
        guided = neighbours.guided(n - n // 3)
        return join([guided, neighbours.moved(n // 3)]) if n > 2 else guided

    def _neighbours(self, pool: Fits) -> Neighbourhood:
        return Neighbourhood(self.sample, take(pool.params, slice(1)), self._rng)

    def _challenged(self, pool: Fits, starts: Params) -> Fits:
        return self._best(join([pool, self._race(starts, 1)]))

    def _race(self, starts: Params, keep: int) -> Fits:
        """Climb a little, drop the worse two thirds, and repeat."""
        run = self._run(starts, _LEG)
        order = self._climb(run)
        tied = np.abs(_finite(run.objective) - _finite(run.objective[order[0]])) < self._tie
        self._unanimous = bool(np.count_nonzero(tied) >= min(9, len(tied)))
        while len(order) > keep and not run.converged[order].all():
            order = order[: max(keep, len(order) // 3)]
            run.extend(order, _LEG if len(order) > keep else _LONG_LEG)
            order = self._climb(run, order)
        return self._finish(run, order)

    def _run(self, start: Params | Fits, steps: int) -> Accelerated:
        """A sample's own noise sets the tolerance."""
        model, _, rows = self.sample
        noise = model.n_parameters * (1 / rows.size - 1 / self._data.rows.size)
        run = Accelerated(model, start, rows, max(0.05 * noise, self._tie, 3e-5), steps)
        self._engine, run.expendable = Engine(rows), self._spent > 0
        return run

    def _climb(self, run: Accelerated, among: Array | None = None) -> Array:
        """Run until every model stops. Returns them, or those that are `among`, best first."""
        climb(self._engine, [run])
        order = ranking(run.model, run.best, run.objective, run.rows.least_count)
        return order if among is None else order[np.sort(order.argsort()[among])]

    def _finish(self, run: Accelerated, order: Array) -> Fits:
        self._spent += run.n_evaluations * run.rows.size
        fits = run.result(order)
        return fits._replace(objective=_finite(fits.objective))

    def _best(self, pool: Fits) -> Fits:
        order = ranking(self.model, pool.params, pool.objective, self.sample.rows.least_count)
        objective = pool.objective[order]
        distinct = order[1:][np.abs(objective[1:] - objective[:-1]) > self._tie]
        return take(pool, np.array([order[0], *distinct[: _POOL - 1]]))

    def _sample(self, size: int) -> Sample:
        batch = self._data.sample
        batch = batch.pick(slice(size)) if size < batch.size / 2 else batch
        return Sample.of(self.model, batch, self._data.rows)

    def _affordable(self, share: float, least: int, most: int) -> int:
        """How many entrants a `share` of the budget pays for."""
        most = min(most, max(_STACK_CELLS // self.model.cost.n_sums, least))
        return int(min(max(share * self._budget / (_RUN * self.sample.rows.size), least), most))

    @property
    def _luck(self) -> float:
        """What one more component could gain, for each row, by fitting noise."""
        return self.model.n_parameters / self.model.n_components / self.sample.rows.size

    @property
    def _tie(self) -> float:
        """Objectives this close are taken for the same optimum."""
        return 0.05 / self.sample.rows.size
