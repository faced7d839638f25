"""The EM loop, and the textbook algorithms that run in it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fastem._families.model import Model, Params
from fastem._families.trees import leaves, owned, take
from fastem._fitting.expectation import Stack, expectation
from fastem._fitting.passes import Question
from fastem._fitting.rows import Rows
from fastem._kernels.mixing import LOG_LIKELIHOOD, OBJECTIVE, copy_model
from fastem._kernels.runtime.threads import Launch
from fastem._types import Array

_SLOWEST_RATE = 0.9999  # at which EM's gains are assumed to shrink
FLOAT32_RESOLUTION = 5e-7
"""Changes in the objective below this, for each row, are lost in float32 tiles."""


def run_em(rows: Rows, runs: Sequence[Run], watch: Callable[[Run], None] | None = None) -> None:
    """`watch` is told of every iteration of every run."""
    while runs := [run for run in runs if not run.done]:
        step_together(rows, runs, watch)


def step_together(rows: Rows, runs: Sequence[Run], watch: Callable[[Run], None] | None) -> None:
    """One iteration of each run, from one read of the rows."""
    expectation(rows, [run.stack for run in runs])
    for run in runs:
        run.advance()
        if watch:
            watch(run)


class Fits(NamedTuple):
    """Where a stack of models ended."""

    params: Params
    objective: Array
    converged: Array
    log_likelihood: Array  # the mean for `params`; NaN if that was never evaluated
    memory: Any = None  # what acceleration has learnt of the objective's curvature


class Run(ABC):
    """A stack of models on their way uphill. Its `params` are each one's trial, `kept` are the
    best so far, and a model is `live` until it stops."""

    hard = False
    estimates_gain = False  # whether `tol` bounds what is still to be gained
    scores_start = False  # whether the first pass is no iteration, but only evaluates the start

    def __init__(self, model: Model, start: Params, rows: Rows, tol: float, max_iter: int) -> None:
        self.model, self.rows, self.tol, self.max_iter = model, rows, tol, max_iter
        self.stack, self.kept = Stack(model, start, rows, Question(hard=self.hard)), owned(start)
        trial, self.live, n = self.stack.params, self.stack.live, len(start.weights)
        self.live[:] = max_iter > 0
        self.objective, self.log_likelihood = np.full(n, -np.inf), np.full(n, np.nan)
        self.converged, self.n_evaluations = np.zeros(n, bool), 0
        self._maximise = model.maximiser(trial, self.kept, self.live, rows.n_threads)
        self._accepted = np.zeros(n, bool)
        arguments = _as_bytes(trial), _as_bytes(self.kept)
        self._keep_accepted = Launch(copy_model, arguments, n, live=self._accepted)
        self._trace: list[tuple[Array, Array]] = []
        self._earlier: list[list[float]] = [[]] * n

    @property
    def done(self) -> bool:
        return not np.count_nonzero(self.live)

    @property
    def n_iterations(self) -> int:
        return max(len(self.history(model)) for model in range(len(self.live)))

    @property
    def collapsed(self) -> bool:
        return bool(self.model.collapsed(self.kept, self.rows.least_count).any())

    def resume_from(self, objective: float) -> None:
        """Count the first change from where an earlier fit left off, as scikit-learn does."""
        if not self.estimates_gain:
            self.objective[:] = objective

    def go_on_from_kept(self, histories: list[list[float]]) -> None:
        """Before the first iteration, take `kept` as the start, reached by way of `histories`."""
        self._try_kept(slice(None))
        self._earlier, longest = histories, max(histories, key=len)
        self.max_iter -= len(longest)
        if not self.estimates_gain or self.max_iter <= 0:
            self.objective[:] = [history[-1] if history else -np.inf for history in histories]
        self.live[:] = self.max_iter > 0

    def _try_kept(self, models: int | slice) -> None:
        for trial, kept in zip(leaves(self.stack.params), leaves(self.kept)):
            trial[models] = kept[models]

    def advance(self) -> None:
        """Take in the evaluation of the trial, and choose the next."""
        if not self._trace and not np.isfinite(self.stack.measures[OBJECTIVE]).any():
            check_finite(self.stack.params)
            raise ValueError(
                "At the start, some row has probability 0 in every component that it may belong "
                "to. Use starting values that are less extreme, or remove the most extreme values."
            )
        self.n_evaluations += int(np.count_nonzero(self.live))
        self._step()
        self._trace.append((self._accepted.copy(), self.objective.copy()))

    @abstractmethod
    def _step(self) -> None: ...

    def result(self, models: Any) -> Fits:
        return take(Fits(self.kept, self.objective, self.converged, self.log_likelihood), models)

    def history(self, model: int) -> list[float]:
        """One model's objective at each iteration."""
        own = [float(values[model]) for accepted, values in self._trace if accepted[model]]
        return self._earlier[model] + own[self.scores_start :]


def _as_bytes(params: Params) -> tuple[Array, ...]:
    return tuple(array.reshape(len(array), -1).view(np.uint8) for array in leaves(params))


class Textbook(Run):
    """One E step and one M step for each iteration, until the objective changes by under `tol`."""

    def _step(self) -> None:
        stack, live = self.stack, self.live
        change = np.abs(stack.measures[OBJECTIVE] - self.objective)
        self.objective[:], self._accepted[:] = stack.measures[OBJECTIVE], live
        self._maximise(stack.stats)
        self._keep_accepted()
        if stack.float32 and 0 < self._resolution < FLOAT32_RESOLUTION > change[live].min():
            stack.float32 = False
        else:
            self.converged |= live & (self._remaining(change) < self._resolution)
        live &= ~(self.converged | np.isnan(change)) & (len(self._trace) + 1 < self.max_iter)

    def _remaining(self, change: Array) -> Array:
        return change

    def score_kept(self, model: int) -> None:
        """Find one finished model's log-likelihood, with the pass that is already set up."""
        self._try_kept(model)
        self.live[model] = True
        expectation(self.rows, [self.stack])
        self.live[model] = False
        self.log_likelihood[model] = self.stack.measures[LOG_LIKELIHOOD, model]

    @property
    def _resolution(self) -> float:
        return self.tol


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


class Unaccelerated(Textbook):
    """Plain EM that stops on the remaining gain, which it estimates by Aitken's method."""

    estimates_gain = True
    _last_change: Any = np.inf

    def _remaining(self, change: Array) -> Array:
        rate, self._last_change = change / self._last_change, change
        return change / (1 - np.where((rate > 0) & (rate < _SLOWEST_RATE), rate, _SLOWEST_RATE))
