"""What follows an E step: the textbook algorithms, and what they share with acceleration."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fastem._engine.expectation import Engine
from fastem._engine.model import Model, Params
from fastem._engine.rows import Rows
from fastem._engine.trial import Evaluation, Trial
from fastem._fitting.audit import audit
from fastem._fitting.merit import faulty
from fastem._kernels.mixing import copy_model
from fastem._kernels.runtime.threads import Launch, in_turn
from fastem._trees import leaves, owned, take
from fastem._types import Array

_COPIED = 7  # arrays in one kernel call: as many as a closure's frame holds
_SLOWEST_RATE = 0.9999  # at which EM's gains are assumed to shrink
FLOAT32_RESOLUTION = 5e-7
"""Changes in the objective below this, for each row, are lost in float32 tiles."""


class Fits(NamedTuple):
    """Where a stack of models ended."""

    params: Params
    objective: Array
    converged: Array
    log_likelihood: Array  # the mean for `params`; NaN if that was never evaluated
    memory: Any = None  # what acceleration has learnt of the objective's curvature


class Optimiser(ABC):
    """A stack of models on their way uphill. Each has a `trial` point and a `best` one so far, and
    is `live` until it stops."""

    hard = False
    estimates_gain = False  # whether `tol` bounds what is still to be gained
    scores_start = False  # whether the first pass is no iteration, but only evaluates the start

    def __init__(self, model: Model, start: Params, rows: Rows, tol: float, max_iter: int) -> None:
        self.model, self.rows, self.tol, self.max_iter = model, rows, tol, max_iter
        self.trial, self.best = Trial.of(model, start, hard=self.hard), owned(start)
        self.searched: Params | None = None
        """Its start, if the search chose that."""
        self.expendable = False
        """Whether it is no error if every one of its models fails."""
        trial, n = self.trial.params, len(start.weights)
        self.live[:] = max_iter > 0
        self.objective, self.log_likelihood = np.full(n, -np.inf), np.full(n, np.nan)
        self.converged, self.n_evaluations, self.n_passes = np.zeros(n, bool), 0, 0
        self._m_step = model.maximiser(trial, self.best, self.live, rows.n_threads)
        self._accepted = np.zeros(n, bool)
        trials, bests = _as_bytes(trial), _as_bytes(self.best)
        cuts = (slice(at, at + _COPIED) for at in range(0, len(trials), _COPIED))
        self._keep_accepted = in_turn(
            Launch(copy_model, (trials[c], bests[c]), n, live=self._accepted) for c in cuts
        )
        self._audited = any(group.audited for group in model.groups)
        self._trace: list[tuple[Array, Array]] = []
        self._earlier: list[list[float]] = [[]] * n
        self._unlisted = int(self.scores_start)  # entries at the start of the trace

    @property
    def live(self) -> Array:
        """Every stage is bound to this one array, so it can be changed but not replaced."""
        return self.trial.live

    @property
    def done(self) -> bool:
        return not np.count_nonzero(self.live)

    @property
    def n_iterations(self) -> int:
        return max(len(self.history(model)) for model in range(len(self.live)))

    @property
    def faulty(self) -> bool:
        return bool(faulty(self.model, self.best, self.rows).any())

    def step(self, evaluation: Evaluation) -> None:
        """Take in the evaluation of the trial, and choose the next."""
        if self._audited:
            before = self.objective if self.n_passes else None
            audit(self.trial, evaluation, before, self._extrapolated, self.rows, self.expendable)
        if not (self.n_passes or self.expendable or np.isfinite(evaluation.objective).any()):
            check_finite(self.trial.params)
            raise ValueError(
                "At the start, some row has probability 0 in every component that it may belong "
                "to. Use starting values that are less extreme, or remove the most extreme values."
            )
        self.n_evaluations += int(np.count_nonzero(self.live))
        self.n_passes += 1
        if not self._step(evaluation) and self.trial.float32:
            self.trial = self.trial._replace(float32=False)
        self._trace.append((self._accepted.copy(), self.objective.copy()))

    @abstractmethod
    def _step(self, evaluation: Evaluation) -> bool:
        """Returns whether float32 still resolves the gains."""

    @property
    def _extrapolated(self) -> Array | bool:
        """Which trials are not a plain EM step from `best`."""
        return False

    def result(self, models: Any) -> Fits:
        return take(Fits(self.best, self.objective, self.converged, self.log_likelihood), models)

    def history(self, model: int) -> list[float]:
        """One model's objective at each iteration."""
        own = [float(values[model]) for accepted, values in self._trace if accepted[model]]
        return self._earlier[model] + own[self._unlisted :]

    def resume_from(self, objective: float) -> None:
        """Count the first change from where an earlier fit left off, as scikit-learn does."""
        if not self.estimates_gain:
            self.objective[:] = objective

    def _arrays(self) -> list[Array]:
        own = self.live, self.objective, self.log_likelihood, self.converged
        return [*leaves(self.trial.params), *own]

    def state(self) -> dict[str, Array]:
        """All that decides its further path, besides `best`."""
        numbers = np.array([self.tol, self.max_iter, self.n_passes, self.trial.float32], float)
        return {str(i): array for i, array in enumerate([numbers, *self._arrays()])}

    def go_on(self, histories: list[list[float]], state: Mapping[str, Array] | None) -> None:
        """Before the first iteration, go on from `best`, which was reached by way of `histories`.
        Without the `state` that went with it, the path from there may differ."""
        self._earlier = histories
        if state is None:
            return self._restart()
        self.tol, max_iter, n_passes, float32 = state["0"].tolist()
        self.max_iter, self.n_passes, self._unlisted = int(max_iter), int(n_passes), 0
        self.trial = self.trial._replace(float32=bool(float32))
        for i, array in enumerate(self._arrays(), 1):
            array[:] = state[str(i)]
        return None

    def _restart(self) -> None:
        self._try_best(slice(None))
        self.max_iter -= max(map(len, self._earlier))
        if not self.estimates_gain or self.max_iter <= 0:
            self.objective[:] = [history[-1] if history else -np.inf for history in self._earlier]
        self.live[:] = self.max_iter > 0

    def _try_best(self, models: int | slice) -> None:
        for trial, best in zip(leaves(self.trial.params), leaves(self.best)):
            trial[models] = best[models]


def _as_bytes(params: Params) -> tuple[Array, ...]:
    return tuple(array.reshape(len(array), -1).view(np.uint8) for array in leaves(params))


class Textbook(Optimiser):
    """One E step and one M step for each iteration, until the objective changes by under `tol`."""

    def _step(self, evaluation: Evaluation) -> bool:
        objective, live = evaluation.objective, self.live
        change = np.abs(objective - self.objective)
        self.objective[:], self._accepted[:] = objective, live
        self._m_step(evaluation.stats)
        self._keep_accepted()
        blurred = (
            evaluation.float32 and 0 < self._resolution < FLOAT32_RESOLUTION > change[live].min()
        )
        if not blurred:
            self.converged |= live & (self._remaining(change) < self._resolution)
        live &= ~(self.converged | np.isnan(change)) & (self.n_passes < self.max_iter)
        return evaluation.float32 and not blurred

    def _remaining(self, change: Array) -> Array:
        return change

    def score_best(self, engine: Engine, model: int) -> None:
        """Find one finished model's log-likelihood, with the pass that is already set up."""
        self._try_best(model)
        self.live[model] = True
        (evaluation,) = engine.evaluate([self.trial])
        self.live[model] = False
        self.log_likelihood[model] = evaluation.log_likelihood[model]

    @property
    def _resolution(self) -> float:
        return self.tol


class Unaccelerated(Textbook):
    """Plain EM that stops on the remaining gain, which it estimates by Aitken's method."""

    estimates_gain = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._last_change = np.full(len(self.live), np.inf)

    def _arrays(self) -> list[Array]:
        return [*super()._arrays(), self._last_change]

    def _remaining(self, change: Array) -> Array:
        rate, self._last_change[:] = change / self._last_change, change
        return change / (1 - np.where((rate > 0) & (rate < _SLOWEST_RATE), rate, _SLOWEST_RATE))


class Hard(Textbook):
    """Classification EM. Once no row changes component, only rounding moves the objective."""

    hard = True

    @property
    def _resolution(self) -> float:
        return 1e-14 * (1 + np.abs(self.objective[self.live]).max())


def check_finite(params: Params, *scores: float) -> None:
    if not all(np.isfinite(values).all() for values in [*leaves(params), np.array(scores)]):
        raise FloatingPointError("the fit is not finite")


@contextmanager
def within_range() -> Iterator[None]:
    """Refuse a fit whose results overflow, as `check_finite` finds.

    Floating-point flags say nothing: a wild trial may set them, and so does some processors' BLAS.
    """
    try:
        with np.errstate(all="ignore"):
            yield
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        raise ValueError(
            "The values or the weights span so many orders of magnitude that float64 cannot hold "
            "this model's fit. Remove the most extreme, or bring the columns to similar units."
        ) from error
