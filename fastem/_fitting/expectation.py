"""The E step, in the quickest form that rounding does not spoil."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from fastem._families.family import EXACT, Form
from fastem._families.gaussian.values import average
from fastem._families.model import Model, Params, Stats
from fastem._families.trees import leaves, owned, take, tree_map
from fastem._fitting.packed import Packed, forms
from fastem._fitting.passes import Question, Task, sum_held, sum_streamed
from fastem._fitting.rows import Rows
from fastem._kernels.driver import FAR
from fastem._kernels.mixing import N_MEASURES, OBJECTIVE, tally
from fastem._kernels.runtime.threads import Launch
from fastem._sources.batch import Batch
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
            if (reading := self._reading(form)).pack():
                break
        return reading

    def review(self, reading: _Reading, last_try: bool) -> _Reading | None:
        """Finish a pass or, if rounding has spoilt it, return how to repeat it."""
        if reading.too_coarse:
            self.float32 = False
            return self.packed()
        if reading.sound() or last_try:
            if self.model.has_prior:
                prior = self.model.log_prior(take(self.params, self.live))
                self.measures[OBJECTIVE, self.live] += prior / self.rows.count
            return None
        self.float32, again = False, self._reading(EXACT)
        again.pack(about=owned(self.stats))
        return again


class _Order(NamedTuple):
    """A pass, as it is asked of a Dask worker. Packed tables and sums are laid out for one kind of
    processor, so only plain values travel."""

    model: Model
    params: Params
    live: Array
    question: Question
    form: Form
    about: Stats | None


class _Report(NamedTuple):
    """What one or more partitions gave."""

    weight: Array  # in observations
    stats: Stats
    measures: Array
    too_coarse: Array


class _Reading:
    """A stack's pass in one form, with every stage bound."""

    def __init__(self, stack: Stack, form: Form) -> None:
        model, rows, live = stack.model, stack.rows, stack.live
        packed = Packed(model, stack.params, live, form)
        self.form, self.task = form, Task.of(packed, rows, stack.question)
        self.bound = rows.held and self.task.bind(rows.held, rows.n_threads, {})
        self.too_coarse, self.about = False, cast(Stats | None, None)
        self._families, self._sums = model.families, np.empty((len(live), self.task.n_sums))
        totals = float(rows.size), float(rows.constant), float(rows.count)
        outputs = stack.shares, stack.stats.counts, stack.measures
        self._stages: list[Callable[[], None]] = [
            Launch(tally, (self._sums, packed.base, *totals, *outputs), len(live), live=live)
        ]
        self._checks = []
        parts = model.families, packed.plans, stack.params.parts, packed.starts, stack.stats.parts
        for family, plan, params, at, stats in zip(*parts) if stack.question.statistics else ():
            self._stages.append(family.collector(plan, params, self._sums, at, stats, live))
            self._checks.append(family.rounding_check(stats, form, live, rows.n_threads))

    def pack(self, about: Stats | None = None) -> bool:
        """Say whether the form suits the parameters. Moments are taken `about` these, if given."""
        self.about, packed = about, self.task.packed
        suits = packed.pack()
        for family, plan, part in zip(self._families, packed.plans, about.parts if about else ()):
            family.recentre(plan, part)
        return suits

    def collect(self, sums: Array) -> None:
        self._sums[:] = sums
        for stage in self._stages:
            stage()
        self.too_coarse = self.form.dtype != EXACT.dtype and bool(
            np.count_nonzero(sums[:, FAR]) or np.count_nonzero(~np.isfinite(sums))
        )

    def sound(self) -> bool:
        return all(check() for check in self._checks)


def _sums(rows: Rows, readings: Iterable[_Reading]) -> list[Array]:
    if rows.held:
        return [sum_held(rows, reading.bound) for reading in readings]  # type: ignore[arg-type]
    return sum_streamed(rows, [reading.task for reading in readings])


def _fulfil(
    orders: Sequence[_Order], whole: Rows, batches: Iterable[Batch], partition: int
) -> list[_Report]:
    return _reports(orders, whole.part(held)) if (held := list(batches)) else []


@np.errstate(all="ignore")
def _reports(orders: Sequence[_Order], rows: Rows) -> list[_Report]:
    reports = []
    for model, params, live, question, form, about in orders:
        stack = Stack(model, params, rows, question)
        stack.live[:] = live
        if not (reading := stack._reading(form)).pack(about):  # it only just suited the client
            (reading := stack._reading(form._replace(pooled=False))).pack(about)
        reading.collect(*_sums(rows, [reading]))
        outcome = stack.statistics(), stack.measures, np.array(reading.too_coarse)
        reports.append(_Report(np.array(rows.count), *outcome))
    return reports


@np.errstate(all="ignore")
def _merge_reports(orders: Sequence[_Order], a: list[_Report], b: list[_Report]) -> list[_Report]:
    def merge(order: _Order, a: _Report, b: _Report) -> _Report:
        count = a.weight + b.weight
        measures = a.measures * (a.weight / count) + b.measures * (b.weight / count)
        stats = order.model.merge(a.stats, b.stats)
        return _Report(count, stats, measures, a.too_coarse | b.too_coarse)

    return list(map(merge, orders, a, b)) if a and b else a or b


def _read_remotely(rows: Rows, pending: Mapping[Stack, _Reading]) -> list[Array]:
    orders = [
        _Order(s.model, s.params, s.live, s.question, r.form, r.about) for s, r in pending.items()
    ]
    job = partial(_fulfil, orders, rows.described())
    return leaves(tuple(rows.stream.fold(job, partial(_merge_reports, orders))))


def _adopt(stack: Stack, reading: _Reading, arrays: Iterator[Array]) -> None:
    """Take in the `leaves` of a report."""
    count, live = next(arrays), stack.live
    counts = stack.stats.counts[live] = next(arrays)[live]
    for own in leaves(stack.stats.parts):
        merged = next(arrays)[live]
        own[live] = merged if merged.shape[1] == own.shape[1] else average(merged, counts)
    stack.shares[live] = counts / count
    stack.measures[:, live], reading.too_coarse = next(arrays)[:, live], bool(next(arrays))


def expectation(rows: Rows, stacks: Sequence[Stack]) -> None:
    """Evaluate every stack from one read of the rows, or from more where rounding demands it."""
    pending, local = {stack: stack.packed() for stack in stacks}, rows.stream.local
    for repeat in range(_REPEATS + 2):
        rows.meter.passes += 1
        read = (
            partial(_sums, rows, pending.values())
            if local
            else partial(_read_remotely, rows, pending)
        )
        if rows.journal is None:
            arrays = iter(read())
        else:
            asked = [(s.params, s.live, r.form, r.task[1:]) for s, r in pending.items()]
            arrays = iter(rows.journal.remembered((asked, repeat, local), read))
        for stack, reading in pending.items():
            reading.collect(next(arrays)) if local else _adopt(stack, reading, arrays)
        pending = {
            stack: again
            for stack, reading in pending.items()
            if (again := stack.review(reading, repeat > _REPEATS))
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
