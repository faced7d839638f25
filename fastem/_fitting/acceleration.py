"""EM accelerated by a guarded quasi-Newton method, written once for all families.

The unknowns are the statistics, not the parameters. Every extrapolated point then passes through
the M step, so floors, priors, fixed values and covariance structures hold without further thought.
The decisions are made in `_kernels/acceleration.py`.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastem._engine.group import Extrapolation, Vectors
from fastem._engine.model import Model, Params, Stats
from fastem._engine.rows import Rows
from fastem._engine.trial import Evaluation
from fastem._fitting.optimisers import FLOAT32_RESOLUTION, Fits, Optimiser
from fastem._kernels.acceleration import BEST, IMAGE, N_VECTORS, STATUS, Ascent, judge, propose
from fastem._kernels.runtime.threads import for_models, in_turn
from fastem._kernels.secants import POSITION
from fastem._trees import take
from fastem._types import Array


class Memory(NamedTuple):
    """What carries over to a larger sample, whose objective curves in much the same way."""

    position: Array  # (models, P)
    secants: Array  # (models, memory, 3, P)
    n_secants: Array


class Accelerated(Optimiser):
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
        status, out, live = ascent.status, self.trial.out, self.live
        self.objective, self.log_likelihood = status["objective"], status["log_likelihood"]
        self.converged = status["converged"]
        self._limits, self._counts = np.empty(4), self.trial.params.weights * rows.count
        self._extrapolations = list(self._extrapolate())
        judging = ascent, out.shares, out.measures, self._limits, self._accepted, live
        sharing = live, 8.0 * ascent.secants[0].size, rows.n_threads
        locating, adjusting, _ = zip(*self._extrapolations)
        self._judge = in_turn([*locating, for_models(judge, judging, *sharing)])
        moving = ascent, float(rows.count), self._counts
        self._move = in_turn([*adjusting, for_models(propose, moving, *sharing)])
        if memory is not None:
            ascent.vectors[:, BEST + IMAGE], ascent.secants[:], status["n_secants"] = memory
            status["located"] = True
            self._propose()

    def _extrapolate(self) -> Iterator[Extrapolation]:
        out, ascent, at = self.trial.out, self._ascent, 1
        vectors = ascent.vectors.reshape(len(self.live), N_VECTORS, self.model.n_components, -1)
        parts = zip(self.model.groups, out.stats.parts, self.trial.params.parts, self.best.parts)
        for group, stats, trial, best in parts:
            places = Vectors(
                vectors, at, ascent.status, out.shares, self.rows.count, ascent.allowed
            )
            yield group.extrapolation(places, stats, trial, best, self.live, self.rows.n_threads)
            at += group.n_coordinates

    @property
    def _extrapolated(self) -> Array:
        return self._ascent.status["bold"]

    def _step(self, evaluation: Evaluation) -> bool:
        rounding = 0.0 if evaluation.float32 or not self.tol else 4e-16
        self._limits[:] = self.tol * self._strictness, self.tol, self.max_iter, rounding
        self._accepted[:] = False
        self._judge()
        self._keep_accepted()
        self._propose()
        foreseen = self._ascent.status["foreseen"]
        return evaluation.float32 and not (foreseen[self.live] < FLOAT32_RESOLUTION / 4).any()

    def _propose(self) -> None:
        if self.done:
            return
        self._move()
        self._m_step(Stats(self._counts, tuple([e.statistics() for e in self._extrapolations])))

    def _evaluate_again(self) -> None:
        """Make the best point the next trial, since the objective is about to change a little."""
        status, vectors, *_ = self._ascent
        self._try_best(slice(None))
        vectors[:, POSITION] = vectors[:, BEST + POSITION]
        status["again"], status["bold"], status["length"] = True, False, 0
        self.live[:], self.converged[:] = True, False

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
        memory = Memory(vectors[:, BEST + POSITION], secants, status["n_secants"])
        return super().result(models)._replace(memory=take(memory, models))

    def _arrays(self) -> list[Array]:
        return [*super()._arrays(), *self._ascent[:4]]

    def _restart(self) -> None:
        super()._restart()
        status = self._ascent.status
        status["located"], status["length"], status["n_secants"] = False, 0, 0


def _blank_ascent(model: Model, n: int) -> Ascent:
    size = model.n_components * (1 + sum(group.n_coordinates for group in model.groups))
    depth = min(max(1_000_000 // size, 3), 6)
    status = np.zeros(n, STATUS)
    status["objective"], status["n_steps"], status["outlook"] = -np.inf, -1, np.inf
    status["log_likelihood"] = np.nan
    vectors, secants = np.zeros((n, N_VECTORS, size)), np.zeros((n, depth, 3, size))
    return Ascent(status, vectors, secants, np.zeros((n, model.n_components)), np.empty((n, 2, 8)))
