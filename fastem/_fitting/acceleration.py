"""EM accelerated by a guarded quasi-Newton method, written once for all families.

The unknowns are the statistics, not the parameters. Every extrapolated point then passes through
the M step, so floors, priors, fixed values and covariance structures hold without further thought.
The decisions are made in `_kernels/acceleration.py`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastem._families.family import Chart, Navigator
from fastem._families.model import Model, Params, Stats
from fastem._families.trees import take
from fastem._fitting.em import FLOAT32_RESOLUTION, Fits, Run
from fastem._fitting.rows import Rows
from fastem._kernels.acceleration import IMAGE, KEPT, N_VECTORS, STATUS, Ascent, judge, propose
from fastem._kernels.runtime.threads import for_models
from fastem._kernels.secants import POSITION
from fastem._types import Array


class Memory(NamedTuple):
    """What carries over to a larger sample, whose objective curves in much the same way."""

    position: Array  # (models, P)
    secants: Array  # (models, memory, 3, P)
    n_secants: Array


class Accelerated(Run):
    estimates_gain = scores_start = True

    def __init__(
        self,
        model: Model,
        start: Params | Fits,
        rows: Rows,
        tol: float,
        max_iter: int,
        strictness: float = 1.0,
    ) -> None:
        """The run aims for `strictness` times `tol`, but `tol` will do if it runs out of steps."""
        self._strictness = strictness
        params, memory = (start.params, start.memory) if isinstance(start, Fits) else (start, None)
        super().__init__(model, params, rows, tol, max_iter)
        self._ascent = ascent = _blank_ascent(model, len(self.live))
        status, stack, live = ascent.status, self.stack, self.live
        self.objective, self.log_likelihood = status["objective"], status["log_likelihood"]
        self.converged = status["converged"]
        self._limits, self._counts = np.empty(4), stack.params.weights * rows.count
        self._navigators = list(self._navigate())
        judging = ascent, stack.shares, stack.measures, self._limits, self._accepted, live
        sharing = live, 8.0 * ascent.secants[0].size, rows.n_threads
        self._judge = for_models(judge, judging, *sharing)
        self._move = for_models(propose, (ascent, float(rows.count), self._counts), *sharing)
        if memory is not None:
            ascent.vectors[:, KEPT + IMAGE], ascent.secants[:], status["n_secants"] = memory
            status["located"] = True
            self._propose()

    def _navigate(self) -> Iterator[Navigator]:
        stack, ascent, at = self.stack, self._ascent, 1
        vectors = ascent.vectors.reshape(len(self.live), N_VECTORS, self.model.n_components, -1)
        parts = zip(self.model.families, stack.stats.parts, stack.params.parts, self.kept.parts)
        for family, stats, trial, kept in parts:
            chart = Chart(vectors, at, stack.shares, ascent.allowed)
            yield family.navigator(chart, stats, trial, kept, self.live, self.rows.n_threads)
            at += family.n_coordinates

    def _step(self) -> None:
        stack, status = self.stack, self._ascent.status
        rounding = 0.0 if stack.float32 or not self.tol else 4e-16
        self._limits[:] = self.tol * self._strictness, self.tol, self.max_iter, rounding
        self._accepted[:] = False
        for navigator in self._navigators:
            navigator.locate()
        self._judge()
        self._keep_accepted()
        if stack.float32 and (status["foreseen"][self.live] < FLOAT32_RESOLUTION / 4).any():
            stack.float32 = False
        self._propose()

    def _propose(self) -> None:
        if self.done:
            return
        for navigator in self._navigators:
            navigator.rein()
        self._move()
        self._maximise(Stats(self._counts, tuple([n.statistics() for n in self._navigators])))

    def extend(self, models: Array, steps: int) -> None:
        """Once the run is done, let these models take more steps if they have not converged."""
        self.max_iter += steps
        self.live[models] = ~self.converged[models]
        self._propose()

    def reopen(self) -> None:
        """Once the run is done, go on to a smaller `tol` with the steps that are left."""
        self.live[:] = self.converged & (self._ascent.status["n_steps"] < self.max_iter)
        self.converged[:] = False
        self._propose()

    def result(self, models: Any) -> Fits:
        status, vectors, secants, *_ = self._ascent
        memory = Memory(vectors[:, KEPT + POSITION], secants, status["n_secants"])
        return super().result(models)._replace(memory=take(memory, models))

    def go_on_from_kept(self, histories: list[list[float]]) -> None:
        super().go_on_from_kept(histories)
        status = self._ascent.status
        status["located"], status["length"], status["n_secants"] = False, 0, 0


def _blank_ascent(model: Model, n: int) -> Ascent:
    size = model.n_components * (1 + sum(family.n_coordinates for family in model.families))
    depth = min(max(1_000_000 // size, 3), 6)
    status = np.zeros(n, STATUS)
    status["objective"], status["n_steps"], status["outlook"] = -np.inf, -1, np.inf
    status["log_likelihood"] = np.nan
    vectors, secants = np.zeros((n, N_VECTORS, size)), np.zeros((n, depth, 3, size))
    return Ascent(status, vectors, secants, np.zeros((n, model.n_components)), np.empty((n, 2, 8)))
