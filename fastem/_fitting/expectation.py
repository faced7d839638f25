"""The E step, in the quickest form that rounding does not spoil."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fastem._families.family import EXACT, Form
from fastem._families.model import Model, Params, Stats
from fastem._families.trees import owned, take, tree_map
from fastem._fitting.packed import Packed, forms
from fastem._fitting.passes import Question, Task, sum_held, sum_streamed
from fastem._fitting.rows import Rows
from fastem._kernels.driver import FAR
from fastem._kernels.mixing import N_MEASURES, OBJECTIVE, tally
from fastem._kernels.runtime.threads import Launch
from fastem._types import Array

FLOAT32_ROWS = 16_384
"""Fewer rows than this gain nothing from float32."""

_REPEATS = 5  # each repeat about a better centre gains as many digits as float64 holds


class Measures(NamedTuple):
    """For each model, means over the rows."""

    objective: Array  # the log-likelihood plus the log prior
    log_likelihood: Array
    classification: Array  # the log-likelihood with each row in its likeliest component
    entropy: Array  # of the posterior; only if it is asked for


class Stack:
    """Models of one kind, in arrays that last from one pass to the next.

    `expectation` reads `params` and fills `stats` and `measures`, for the models that are `live`.
    """

    def __init__(self, model: Model, params: Params, rows: Rows, question: Question) -> None:
        self.model, self.rows, self.question = model, rows, question
        n_models = len(params.weights)
        self.params, self.live = owned(params), np.ones(n_models, bool)
        self.stats, self.shares = model.blank_statistics(n_models), np.zeros(params.weights.shape)
        self.measures = np.zeros((N_MEASURES, n_models))
        self.float32 = rows.float32 and rows.size >= FLOAT32_ROWS
        """Whether float32 tiles may be tried. It is cleared once they have not sufficed."""
        self._suits_float32 = model.float32_check(self.params, self.live) if self.float32 else None
        self._forms = [forms(model, float32, rows.size) for float32 in (False, True)]
        self._readings: dict[Form, _Reading] = {}

    def statistics(self) -> Stats:
        """`stats`, with whatever the components share repeated for each."""

        def each(array: Array) -> Array:
            shape = (*self.shares.shape, *array.shape[2:])
            return array if array.shape == shape else np.broadcast_to(array, shape)

        return tree_map(each, self.stats)

    def _reading(self, form: Form) -> _Reading:
        if form not in self._readings:
            self._readings[form] = _Reading(self, form)
        return self._readings[form]

    def packed(self) -> _Reading:
        self.float32 = bool(self.float32 and self._suits_float32 and self._suits_float32())
        for form in self._forms[self.float32]:
            if (reading := self._reading(form)).task.packed.pack():
                break
        return reading

    def collect(self, reading: _Reading, sums: Array, last_try: bool) -> _Reading | None:
        """Take in a pass's sums. If rounding has spoilt them, return how to repeat it."""
        if self.float32 and (
            np.count_nonzero(sums[:, FAR]) or np.count_nonzero(~np.isfinite(sums))
        ):
            self.float32 = False
            return self.packed()
        if reading.collect(sums) or last_try:
            if self.model.has_prior:
                prior = self.model.log_prior(take(self.params, self.live))
                self.measures[OBJECTIVE, self.live] += prior / self.rows.count
            return None
        self.float32, again = False, self._reading(EXACT)
        again.task.packed.pack()
        for family, plan, part in zip(
            self.model.families, again.task.packed.plans, self.stats.parts
        ):
            family.recentre(plan, part)
        return again


class _Reading:
    """A stack's pass in one form, with every stage bound."""

    def __init__(self, stack: Stack, form: Form) -> None:
        model, rows, live = stack.model, stack.rows, stack.live
        packed = Packed(model, stack.params, live, form)
        self.form, self.task = form, Task.of(packed, rows, stack.question)
        self.bound = rows.held and self.task.bind(rows.held, rows.n_threads, {})
        self._sums = sums = np.empty((len(live), self.task.n_sums))
        totals = float(rows.size), float(rows.constant), float(rows.count)
        arguments = sums, packed.base, *totals, stack.shares, stack.stats.counts, stack.measures
        self._tally = Launch(tally, arguments, len(live), live=live)
        parts = model.families, packed.plans, stack.params.parts, packed.starts, stack.stats.parts
        self._collectors = [
            family.collector(plan, params, sums, at, stats, live, rows.n_threads)
            for family, plan, params, at, stats in zip(*parts)
            if stack.question.statistics
        ]

    def collect(self, sums: Array) -> bool:
        self._sums[:] = sums
        self._tally()
        sound = True
        for collector in self._collectors:
            sound &= collector()
        return sound


def _sums(rows: Rows, readings: Sequence[_Reading]) -> list[Array]:
    if rows.held:
        return [sum_held(rows, reading.bound) for reading in readings]  # type: ignore[arg-type]
    return sum_streamed(rows, [reading.task for reading in readings])


def expectation(rows: Rows, stacks: Sequence[Stack]) -> None:
    """Evaluate every stack from one read of the rows, or from more where rounding demands it."""
    pending = {stack: stack.packed() for stack in stacks}
    for repeat in range(_REPEATS + 2):
        rows.meter.passes += 1
        read = partial(_sums, rows, list(pending.values()))
        if rows.journal is None:
            sums = read()
        else:
            asked = [(s.params, s.live, r.form, r.task[1:]) for s, r in pending.items()]
            sums = rows.journal.remembered((asked, repeat), read)
        pending = {
            stack: again
            for (stack, reading), total in zip(pending.items(), sums)
            if (again := stack.collect(reading, total, repeat > _REPEATS))
        }
        if not pending:
            return


def statistics(rows: Rows, model: Model, params: Params, hard: bool = False) -> Stats:
    stack = Stack(model, params, rows, Question(hard=hard))
    expectation(rows, [stack])
    return stack.statistics()


def measures(rows: Rows, models: Sequence[tuple[Model, Params]], entropy: bool) -> list[Measures]:
    question = Question(statistics=False, entropy=entropy)
    stacks = [Stack(model, params, rows, question) for model, params in models]
    expectation(rows, stacks)
    return [Measures(*stack.measures) for stack in stacks]
