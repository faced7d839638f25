"""The search: starts race on a small sample, moves improve the best, and the sample grows."""

import math
from typing import NamedTuple

import numpy as np

from fastem._engine.expectation import Engine
from fastem._engine.model import Model, Params
from fastem._fitting import tuning
from fastem._fitting.acceleration import Accelerated
from fastem._fitting.climb import climb
from fastem._fitting.merit import luck, merits
from fastem._fitting.moves import Neighbourhood
from fastem._fitting.optimisers import Fits
from fastem._fitting.preparation import Prepared
from fastem._fitting.sampling import Draw
from fastem._fitting.starts import Sample, draw_starts
from fastem._trees import take
from fastem._types import Array


def _budget(model: Model, n_rows: int, n_rivals: int) -> float:
    """In rows evaluated. Candidates in a selection share it."""
    operations, (n_large, n_small, power) = model.cost.operations, tuning.SHARED_BUDGETS
    large = min(tuning.PASSES * n_rows, tuning.MOST_OPERATIONS / operations + 2 * n_rows)
    small = tuning.LEAST_OPERATIONS / operations
    return max(
        large * min(1, n_large / n_rivals), small * min(1, n_small * n_rivals ** (power - 1))
    )


def rare_components(weights: Array) -> Array:
    return (weights < tuning.RARE_SHARE / len(weights)) & (weights > 0)


class _Race(NamedTuple):
    winner: Fits  # with its merit for an objective
    n_agreed: int  # entrants that reached its optimum
    overlap: float  # there: the mean of minus the log of each row's greatest posterior


def _better(a: Fits, b: Fits) -> Fits:
    return b if b.objective[0] > a.objective[0] else a


class Search:
    """Work is budgeted in operations, not seconds, so that a seed fixes the result."""

    def __init__(
        self, model: Model, data: Prepared, rng: np.random.Generator, n_rivals: int = 1
    ) -> None:
        self.model, self._data, self._rng = model, data, rng
        self._budget, self._spent = _budget(model, data.rows.size, n_rivals), 0
        for_parameters = tuning.ROWS_PER_PARAMETER * model.n_parameters
        for_components = tuning.ROWS_PER_COMPONENT * model.n_components
        self._use(max(tuning.FIRST_ROWS, for_parameters, for_components))
        self.explored = self._size

    def explore(self, init_params: str) -> Fits:
        """The best fit to the first sample: from a few starts, from many, or from moves as well."""
        n = self._affordable(tuning.START_SHARE, tuning.LEAST_STARTS, tuning.MOST_STARTS)
        # Only where the search is most of a small fit's time is it worth cutting short.
        hurry = self.model.n_components <= tuning.FEW_COMPONENTS and self._size < tuning.FEW_ROWS
        n_first = min(n, tuning.FIRST_STARTS) if hurry else n
        best, n_agreed, overlap = self._race(self._starts(init_params, n_first))
        if hurry and n_agreed >= tuning.AGREED and overlap < tuning.CRISP:
            return best
        if n > n_first:
            rival, n_agreed, _ = self._race(self._starts(init_params, n - n_first))
            confirmed = abs(rival.objective[0] - best.objective[0]) < tuning.TIE / self._size
            if confirmed and n_agreed >= tuning.AGREED:
                return best
            best = _better(best, rival)
        return self._improved(best, idle=int(hurry))

    def _starts(self, init_params: str, n: int) -> Params:
        return draw_starts(self.sample, init_params, n, self._rng)

    def refine(self, best: Fits) -> Fits:
        """Carry a fit to ever larger samples."""
        while self._size < self._data.sample.size:
            self._use(self._size * tuning.GROWTH)
            best = self._race(best).winner
        return best

    def with_rare_rows(self, best: Fits, rare: Draw, at_stake: float) -> Fits:
        """Try moves on a sample that has the `rare` rows beside it, each with its due weight.

        The sample must be so large that luck could not match the gain `at_stake`. So it grows if a
        component of little weight still promises a gain that was too small to show.
        """
        size, most = 0.0, tuning.CLEARANCE * self._data.sample.size
        while at_stake and 2 * size < (size := self._size_to_show(at_stake)) < most:
            self._use(int(size), rare)
            self._spent = 0
            before = self._race(best.params).winner
            after = self._improved(before, idle=0)
            gained = after.objective[0] > before.objective[0] + self._luck
            best, params = (after, after.params) if gained else (best, before.params)
            small = rare_components(params.weights[0])
            neighbours = Neighbourhood(self.sample, params, self._rng)
            at_stake = (
                neighbours.promise(small, tuning.CLEARANCE * self._luck) if small.any() else 0
            )
        return best

    def _size_to_show(self, gain: float) -> float:
        return max(tuning.CLEARANCE * self._luck * self._size / gain, self.explored)

    def repaired(self, params: Params, components: Array) -> Fits:
        """A rival to `params`, in which `components` have been put elsewhere."""
        neighbours = Neighbourhood(self.sample, params, self._rng)
        return self.refine(self._race(neighbours.repaired(self._n_moves, components)).winner)

    def _improved(self, best: Fits, idle: int) -> Fits:
        """Rounds of moves. A gain beyond luck shows that the optimum was a poor one, and then the
        search goes on well past its budget."""
        limit: float = tuning.OVERRUN
        while idle < tuning.IDLE_ROUNDS and self._spent < limit * self._budget:
            rival = self._race(self._moves(best.params)).winner
            gained = rival.objective[0] > best.objective[0] + self._luck
            idle, limit = (0, tuning.OVERRUN) if gained else (idle + 1, tuning.SEARCH_SHARE)
            best = _better(best, rival)
        return best

    def _moves(self, params: Params) -> Params:
        neighbours = Neighbourhood(self.sample, params, self._rng)
        n, k = self._n_moves, self.model.n_components
        if k < tuning.GUIDED_FROM:
            return neighbours.moved(n, 0)
        self._spent += 2 * tuning.PROBE_STEPS * self.sample.rows.size
        n_guided = min(math.ceil(tuning.GUIDED_SHARE * n), k)
        return neighbours.moved(n - n_guided, n_guided)

    def _race(self, starts: Params | Fits) -> _Race:
        """All climb for a few steps, and then ever fewer leaders go on."""
        model, _, rows = self.sample
        noise = model.n_parameters * (1 / self._size - 1 / self._data.rows.size)
        tol = max(tuning.SAMPLE_TOL * noise, tuning.TIE / self._size, tuning.LEAST_TOL)
        run, engine = Accelerated(model, starts, rows, tol, tuning.LEG), Engine(rows)
        run.expendable, n = self._spent > 0, len(run.live)
        scores, leaders, finished = np.empty(n), np.arange(n), np.zeros(n, bool)
        while len(leaders):
            climb(engine, [run])
            scores[leaders] = merits(model, take(run.best, leaders), run.objective[leaders], rows)
            n, finished = max(n // tuning.CULL, 1), finished | run.converged
            # A leader that turns out to be a spike falls back, and another is recalled.
            leaders = np.argsort(-scores, kind="stable")[:n]
            leaders = leaders[~finished[leaders]]
            finished[leaders] = n == 1
            run.extend(leaders, tuning.LEG if n > 1 else tuning.LONG_LEG)
        self._spent += run.n_evaluations * rows.size
        best, out, behind = scores.argmax(), run.trial.out, (scores.max() - scores) * self._size
        return _Race(
            run.result([best])._replace(objective=scores[[best]]),
            int(np.count_nonzero(behind <= tuning.NEAR)),
            float((out.log_likelihood - out.classification)[best]),
        )

    def _use(self, size: int, beside: Draw | None = None) -> None:
        """Take a sample, or all of the draw if that is not twice as large."""
        draw = self._data.sample
        self._size = size if size < draw.size / 2 else draw.size
        self.sample = Sample.of(self.model, draw.first(self._size, beside), self._data.rows)

    def _affordable(self, share: float, least: int, most: int) -> int:
        """How many entrants a `share` of the budget pays for."""
        most = min(most, max(tuning.STACK_CELLS // self.model.cost.n_sums, least))
        return int(
            min(max(share * self._budget / (tuning.ENTRANT_STEPS * self._size), least), most)
        )

    @property
    def _n_moves(self) -> int:
        return self._affordable(tuning.MOVE_SHARE, tuning.LEAST_MOVES, tuning.MOST_MOVES)

    @property
    def _luck(self) -> float:
        return luck(self.model, self._size)
