"""The start search: many cheap starts on a small sample, moves, and then growing samples."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np

from fastem._families.model import Model, Params
from fastem._families.trees import join, take
from fastem._fitting.acceleration import Accelerated
from fastem._fitting.em import Fits, run_em
from fastem._fitting.moves import PROBE_STEPS, Neighbourhood
from fastem._fitting.preparation import Prepared
from fastem._fitting.starts import Sample, draw_starts
from fastem._types import Array

K = lambda name, default: float(os.environ.get(name, default))
_GROWTH = 4
_MIX = ("kmeans", "random_from_data", "k-means++", "random_from_data", "k-means++", "random")


def start_kinds(init_params: str, n: int) -> list[str]:
    return [_MIX[i % len(_MIX)] if init_params == "auto" else init_params for i in range(n)]


def ranking(model: Model, fits: Fits, count: float) -> Array:
    """Best first: healthy fits by their objective, and then by how few components have
    collapsed."""
    objective = np.nan_to_num(fits.objective, nan=-np.inf)
    return np.lexsort(
        (-objective, model.collapsed(fits.params, count).sum(axis=1), np.isneginf(objective))
    )


class Search:
    """The work is budgeted in operations, not seconds, so that a seed fixes the result."""

    def __init__(
        self, model: Model, data: Prepared, rng: np.random.Generator, effort: float = 1.0
    ) -> None:
        self._model, self._data, self._rng = model, data, rng
        n, operations = data.rows.size, model.cost.operations
        passes = min(K("PASSES", 20) * n, K("CAP", 6e10) / operations + 2 * n)
        self._budget = effort * max(
            passes, min(K("FLOOR", 2e9) / operations, 3000 * n)
        )  # in rows evaluated
        self._spent, self._agreed = 0, False  # whether many runs of the last race tied for first
        size = max(K("N0", 2048), K("PERP", 8) * model.n_parameters, 32 * model.n_components)
        self.sample = self._sample(int(size))
        self.explored = self.sample.rows.size

    def _sample(self, size: int) -> Sample:
        rows, batch = self._data.rows, self._data.sample
        if size < batch.size / 2:
            batch = batch.pick(slice(size))
        return Sample.of(self._model, batch, rows)

    def _climb(self, sample: Sample, start: Params | Fits, steps: int) -> Fits:
        """Up to `steps` for each model, best first. A sample's own noise sets the tolerance."""
        params, memory = (start.params, start.memory) if isinstance(start, Fits) else (start, None)
        noise = self._model.n_parameters * (1 / sample.rows.size - 1 / self._data.rows.size)
        tol = max(K("TOLN", 0.02) * noise, K("TOLA", 0.02) / sample.rows.count, 1e-5)
        run = Accelerated(sample.model, params, sample.rows, tol, steps, memory)
        run_em(sample.rows, [run])
        self._spent += run.n_evaluations * sample.rows.size
        fits = run.result()
        return take(fits, ranking(sample.model, fits, sample.rows.count))

    def _race(self, starts: Params, keep: int) -> Fits:
        """Climb a little, drop the worse half, and repeat."""
        steps = int(K("STEPS", 8))
        fits = self._climb(self.sample, starts, steps)
        self._agreed = (
            len(fits.objective) > 8 and abs(fits.objective[8] - fits.objective[0]) < self._tie
        )
        while len(fits.objective) > keep and not fits.converged.all():
            n = max(keep, len(fits.objective) // int(K("DROP", 3)))
            fits = self._climb(self.sample, take(fits, slice(n)), steps)
        return (
            self._climb(self.sample, fits, int(K("LAST", 30))) if not fits.converged.all() else fits
        )

    def _affordable(self, share: float, least: int, most: int) -> int:
        return int(np.clip(share * self._budget / (20 * self.sample.rows.size), least, most))

    def _best(self, pool: Fits, keep: int) -> Fits:
        """The best few distinct optima."""
        pool = take(pool, ranking(self._model, pool, self.sample.rows.count))
        distinct = np.abs(np.diff(pool.objective, prepend=np.inf)) > self._tie
        distinct[0] = True
        return take(pool, np.flatnonzero(distinct)[:keep])

    def explore(self, init_params: str, borrowed: Sequence[Params] = ()) -> Fits:
        """The best few optima on the first sample."""
        k = self._model.n_components
        n = self._affordable(K("SHARE", 0.25), 2, int(K("STARTS", 36))) if k > 1 else 1
        starts = join([draw_starts(self.sample, start_kinds(init_params, n), self._rng), *borrowed])
        keep = self._affordable(0.02, 1, 3)
        pool = self._repaired(self._best(self._race(starts, keep), 3))
        idle, gain = int(self._agreed), np.inf
        # A gain beyond what one component could win from noise means a poor optimum: press on.
        noise = self._model.n_parameters / k / self.sample.rows.size
        while (
            k > 1
            and idle < K("PATIENCE", 2)
            and self._spent
            < (K("OVER", 3) if gain > K("SIG", 2) * noise else K("USE", 0.7)) * self._budget
        ):
            before = pool.objective[0]
            pool = self._best(join([pool, self._race(self._moves(pool), 1)]), 3)
            gain = pool.objective[0] - before
            idle = 0 if abs(gain) > self._tie else idle + 1
        return pool

    def _moves(self, pool: Fits) -> Params:
        neighbours, n = (
            self._neighbours(pool),
            self._affordable(K("MSHARE", 0.06), 2, int(K("MOVES", 18))),
        )
        if self._model.n_components < K("GUIDE", 6):
            return neighbours.moved(n)
        self._spent += 2 * PROBE_STEPS * self.sample.rows.size
        return join([neighbours.guided(n - n // 3), *([neighbours.moved(n // 3)] if n > 2 else [])])

    def _neighbours(self, pool: Fits) -> Neighbourhood:
        return Neighbourhood(self.sample, take(pool.params, slice(1)), self._rng)

    def _repaired(self, pool: Fits) -> Fits:
        """Even over budget, try to replace the best fit's collapsed components."""
        for _ in range(2):
            collapsed = self._model.collapsed(take(pool.params, slice(1)), self.sample.rows.count)[
                0
            ]
            if collapsed.all() or not collapsed.any():
                break
            starts = self._neighbours(pool).repaired(
                self._affordable(0.06, 1, 6), np.flatnonzero(collapsed)
            )
            pool = self._best(join([pool, self._race(starts, 1)]), 3)
        return pool

    @property
    def _tie(self) -> float:
        """Objectives this close are taken for the same optimum."""
        return 0.05 / self.sample.rows.count

    def refine(self, pool: Fits) -> Fits:
        """Carry the optima to ever larger samples, dropping them as the rows tell them apart."""
        while self.sample.rows.size < self._data.sample.size:
            self.sample = self._sample(self.sample.rows.size * _GROWTH)
            keep = int(np.clip((self._budget - self._spent) / (20 * self.sample.rows.size), 1, 3))
            pool = self._climb(self.sample, take(pool, slice(keep)), int(K("REFINE", 40)))
        return take(pool, slice(1))
