"""The EM loop, and the textbook algorithms that run in it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fastem._families.model import Model, Params
from fastem._families.trees import join, take
from fastem._fitting.passes import Evaluation, Query, expectation
from fastem._fitting.rows import Rows
from fastem._types import Array

FLOAT32_RESOLUTION = 5e-7
"""Changes in the objective below this, for each row, are lost in float32 tiles."""


def run_em(rows: Rows, runs: Sequence[Run], watch: Callable[[Run], None] | None = None) -> None:
    while not all(run.done for run in runs):
        step_together(rows, runs, watch)


def step_together(rows: Rows, runs: Sequence[Run], watch: Callable[[Run], None] | None) -> None:
    """One iteration of every unfinished run, from one read of the rows."""
    active = [run for run in runs if not run.done]
    for run, evaluation in zip(active, expectation(rows, [run.query() for run in active])):
        run.advance(evaluation)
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
    """A stack of models on their way uphill. Each leaves the stack as it stops."""

    hard = False
    estimates_gain = False  # whether `tol` bounds what is still to be gained

    def __init__(self, model: Model, start: Params, rows: Rows, tol: float, max_iter: int) -> None:
        self.model, self.trial, self.tol, self.max_iter = model, start, tol, max_iter
        self.rows, self._float32 = rows, True
        self._ids = np.arange(len(start.weights))
        self.objective = np.full(len(self._ids), -np.inf)
        self.n_evaluations = 0
        self._ended: list[tuple[Array, Fits]] = []
        self._trace: list[tuple[Array, Array]] = []
        if not max_iter:
            unknown = np.full(len(self._ids), np.nan)
            self._retire(self._ids >= 0, Fits(start, self.objective, self._ids < 0, unknown))

    @property
    def n_iterations(self) -> int:
        return sum(len(ids) > 0 for ids, _ in self._trace)

    @property
    def best_objective(self) -> float:
        return float(
            np.concatenate([self.objective, *(fits.objective for _, fits in self._ended)]).max()
        )

    @property
    def collapsed(self) -> bool:
        params = self.result().params if self.done else self.trial
        return bool(self.model.collapsed(params, self.rows.count).any())

    def resume_from(self, objective: float) -> None:
        """Count the first change from where an earlier fit left off, as scikit-learn does."""
        if not self.estimates_gain:
            self.objective = np.full(len(self._ids), objective)

    @property
    def done(self) -> bool:
        return not len(self._ids)

    def query(self) -> Query:
        self.n_evaluations += len(self._ids)
        return Query(self.model, self.trial, self.hard, self._float32)

    @abstractmethod
    def advance(self, evaluation: Evaluation) -> None:
        """Take in the evaluation of `trial`, and choose the next."""

    def _retire(self, ended: Array, fits: Fits) -> Array:
        """Set aside the models that have `ended`, and return the positions of the rest."""
        self._ended.append((self._ids[ended], take(fits, ended)))
        going = np.flatnonzero(~ended)
        self._ids, self.objective = self._ids[going], self.objective[going]
        return going

    def result(self) -> Fits:
        ids, fits = join(self._ended)
        return take(fits, np.argsort(ids))

    def history(self, model: int) -> list[float]:
        """One model's objective at each iteration."""
        return [float(value) for ids, values in self._trace for value in values[ids == model]]


class Textbook(Run):
    """One E step and one M step for each iteration, until the objective changes by under `tol`."""

    def advance(self, evaluation: Evaluation) -> None:
        assert evaluation.stats is not None
        check_possible(evaluation, self._trace)
        change, self.objective = np.abs(evaluation.objective - self.objective), evaluation.objective
        self._trace.append((self._ids, self.objective))
        self.trial = self.model.maximise(evaluation.stats, self.trial, self.rows.n_threads)
        converged = change < self._resolution
        if evaluation.float32 and 0 < self._resolution < FLOAT32_RESOLUTION > change.min():
            self._float32, converged = False, np.zeros_like(converged)
        self._float32 &= evaluation.float32
        ended = converged | (len(self._trace) >= self.max_iter)
        if ended.any():
            fits = Fits(self.trial, self.objective, converged, np.full(len(ended), np.nan))
            self.trial = take(self.trial, self._retire(ended, fits))

    @property
    def _resolution(self) -> float:
        return self.tol


class Hard(Textbook):
    """Classification EM. Once no row changes component, only rounding moves the objective."""

    hard = True

    @property
    def _resolution(self) -> float:
        return 1e-14 * (1 + np.abs(self.objective).max())


def check_possible(evaluation: Evaluation, trace: list[Any]) -> None:
    if not trace and not np.isfinite(evaluation.objective).any():
        raise ValueError(
            "At the start, some row has probability 0 in every component that it may belong to. "
            "Use starting values that are less extreme, or remove the most extreme values."
        )


@contextmanager
def within_range() -> Iterator[None]:
    """Refuse a fit whose arithmetic overflows, instead of letting NaN into it."""
    try:
        with np.errstate(all="raise", under="ignore"):
            yield
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        raise ValueError(
            "The values or the weights span so many orders of magnitude that float64 cannot hold "
            "this model's fit. Remove the most extreme, or bring the columns to similar units."
        ) from error
