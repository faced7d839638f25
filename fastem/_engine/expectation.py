"""The E step, in the quickest form that rounding does not spoil."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np

from fastem._engine.model import Model, Params, Stats
from fastem._engine.packed import EXACT, Form, Packed, forms
from fastem._engine.passes import Quantities, Task, sum_held, sum_streamed
from fastem._engine.rows import Rows
from fastem._kernels.driver import FAR
from fastem._kernels.mixing import N_MEASURES, OBJECTIVE, tally
from fastem._kernels.runtime.threads import Launch
from fastem._sources.batch import Batch
from fastem._trees import average, leaves, owned, take, tree_map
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


class Evaluation(NamedTuple):
    """What a pass found, for each model of a trial."""

    stats: Stats
    shares: Array  # (models, components): of the rows
    measures: Array  # (the fields of `Measures`, models)
    float32: bool = False  # whether float32 tiles sufficed

    def statistics(self) -> Stats:
        """`stats`, with whatever the components share repeated for each."""

        def each(array: Array) -> Array:
            shape = (*self.shares.shape, *array.shape[2:])
            return array if array.shape == shape else np.broadcast_to(array, shape)

        return tree_map(each, self.stats)


class Trial(NamedTuple):
    """Models of one kind to evaluate. The engine only reads it, apart from `out`."""

    model: Model
    params: Params
    live: Array  # which of the models to evaluate
    quantities: Quantities
    out: Evaluation  # room for the answer, as in NumPy
    float32: bool = True  # whether float32 tiles may be tried

    @classmethod
    def of(cls, model: Model, params: Params, quantities: Quantities) -> Trial:
        """With its own copy of `params`."""
        n, shares = len(params.weights), np.zeros(params.weights.shape)
        out = Evaluation(model.blank_statistics(n), shares, np.zeros((N_MEASURES, n)))
        return cls(model, owned(params), np.ones(n, bool), quantities, out)


class Engine:
    """Evaluates trials on some rows. A trial that comes again in the same arrays finds its pass
    already set up, which is what makes the iterations of a small fit cheap."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._bindings: dict[int, _Binding] = {}

    def evaluate(self, trials: Sequence[Trial]) -> list[Evaluation]:
        """From one read of the rows, or from more where rounding demands it."""
        rows = self.rows
        read = _read_here if rows.stream.local else _read_remotely
        pending = {}
        for trial in trials:
            binding = self._bindings.get(id(trial.out)) or self._bind(trial)
            pending[binding] = binding.packed(trial.float32)
        bindings = list(pending)
        for repeat in range(_REPEATS + 2):
            rows.meter.passes += 1
            read(rows, pending.values())
            for binding, reading in list(pending.items()):
                if again := binding.review(reading, repeat > _REPEATS):
                    pending[binding] = again
                else:
                    del pending[binding]
            if not pending:
                break
        return [binding.evaluation for binding in bindings]

    def _bind(self, trial: Trial) -> _Binding:
        """It keeps `trial.out` alive, and so its `id` unique."""
        binding = self._bindings[id(trial.out)] = _Binding(trial, self.rows)
        return binding


class _Binding:
    """A trial's passes, in whichever forms it has needed so far."""

    def __init__(self, trial: Trial, rows: Rows) -> None:
        self._trial, self._rows, self.evaluation = trial, rows, trial.out
        self._suits_float32: Callable[[], bool] = lambda: False
        if rows.float32 and rows.size >= FLOAT32_ROWS:
            self._suits_float32 = trial.model.float32_check(trial.params, trial.live)
        self._forms = [forms(trial.model, float32, rows.size) for float32 in (False, True)]
        self._readings: dict[Form, _Reading] = {}

    def _reading(self, form: Form) -> _Reading:
        if form not in self._readings:
            self._readings[form] = _Reading(self._trial, self._rows, form)
        return self._readings[form]

    def packed(self, float32: bool) -> _Reading:
        for form in self._forms[float32 and self._suits_float32()]:
            if (reading := self._reading(form)).pack():
                break
        return reading

    def review(self, reading: _Reading, last_try: bool) -> _Reading | None:
        """Finish a pass or, if rounding has spoilt it, return how to repeat it."""
        model, params, live, _, out, _ = self._trial
        if reading.too_coarse:
            return self.packed(float32=False)
        if not (last_try or reading.sound()):
            (again := self._reading(EXACT)).pack(about=owned(out.stats))
            return again
        if model.has_prior:
            out.measures[OBJECTIVE, live] += model.log_prior(take(params, live)) / self._rows.count
        self.evaluation = out._replace(float32=True) if reading.float32 else out
        return None


class _Reading:
    """A trial's pass in one form, with every stage bound."""

    def __init__(self, trial: Trial, rows: Rows, form: Form) -> None:
        model, params, live, quantities, out, _ = trial
        packed = Packed(model, params, live, form)
        self.trial, self.form, self.task = trial, form, Task.of(packed, rows, quantities)
        self.bound = rows.held and self.task.bind(rows.held, rows.n_threads, {})
        self.float32, self.too_coarse = form.dtype != EXACT.dtype, False
        self.about: Stats | None = None
        self._sums = sums = np.empty((len(live), self.task.n_sums))
        totals = float(rows.size), float(rows.constant), float(rows.count)
        outputs = out.shares, out.stats.counts, out.measures
        self._stages: list[Callable[[], None]] = [
            Launch(tally, (sums, packed.base, *totals, *outputs), len(live), live=live)
        ]
        self._checks = []
        parts = model.groups, packed.plans, params.parts, packed.offsets, out.stats.parts
        for group, plan, own, at, stats in zip(*parts) if quantities.statistics else ():
            self._stages.append(group.collector(plan, own, sums, at, stats, live))
            self._checks.append(group.rounding_check(stats, form.dtype, live, rows.n_threads))

    def pack(self, about: Stats | None = None) -> bool:
        """Say whether the form suits the parameters. Moments are taken `about` these, if given."""
        self.about, packed = about, self.task.packed
        suits = packed.pack()
        for group, *own in zip(self.trial.model.groups, packed.plans, about.parts) if about else ():
            group.recentre(*own)
        return suits

    def collect(self, sums: Array) -> None:
        self._sums[:] = sums
        for stage in self._stages:
            stage()
        self.too_coarse = self.float32 and bool(
            np.count_nonzero(sums[:, FAR]) or np.count_nonzero(~np.isfinite(sums))
        )

    def adopt(self, report: _Report) -> None:
        """Take in what the workers found."""
        live, out = self.trial.live, self.trial.out
        counts = out.stats.counts[live] = report.stats.counts[live]
        for own, merged in zip(leaves(out.stats.parts), leaves(take(report.stats.parts, live))):
            own[live] = merged if merged.shape[1] == own.shape[1] else average(merged, counts)
        out.shares[live] = counts / report.weight
        out.measures[:, live], self.too_coarse = report.measures[:, live], report.too_coarse

    def sound(self) -> bool:
        return all(map(call, self._checks))


def _read_here(rows: Rows, readings: Collection[_Reading]) -> None:
    if rows.held:
        for reading in readings:
            reading.collect(sum_held(rows, reading.bound))  # type: ignore[arg-type]
        return
    for reading, sums in zip(readings, sum_streamed(rows, [reading.task for reading in readings])):
        reading.collect(sums)


class _Order(NamedTuple):
    """A pass, as it is asked of a Dask worker. Packed tables and sums are laid out for one kind of
    processor, so only plain values travel."""

    model: Model
    params: Params
    live: Array
    quantities: Quantities
    form: Form
    about: Stats | None


class _Report(NamedTuple):
    """What one or more partitions gave."""

    weight: float  # in observations
    stats: Stats
    measures: Array
    too_coarse: bool


def _read_remotely(rows: Rows, readings: Collection[_Reading]) -> None:
    orders = [_Order(*reading.trial[:4], reading.form, reading.about) for reading in readings]
    job = partial(_fulfil, orders, rows.described())
    for reading, report in zip(readings, rows.stream.fold(job, partial(_merge_reports, orders))):
        reading.adopt(report)


def _fulfil(
    orders: Sequence[_Order], whole: Rows, batches: Iterable[Batch], partition: int
) -> list[_Report]:
    held = list(batches)
    return [_report(order, whole.part(held)) for order in orders] if held else []


@np.errstate(all="ignore")
def _report(order: _Order, rows: Rows) -> _Report:
    trial = Trial.of(order.model, order.params, order.quantities)._replace(live=order.live.copy())
    reading = _Reading(trial, rows, order.form)
    reading.pack(order.about)
    _read_here(rows, [reading])
    return _Report(rows.count, trial.out.statistics(), trial.out.measures, reading.too_coarse)


@np.errstate(all="ignore")
def _merge_reports(orders: Sequence[_Order], a: list[_Report], b: list[_Report]) -> list[_Report]:
    def merge(order: _Order, a: _Report, b: _Report) -> _Report:
        count = a.weight + b.weight
        measures = a.measures * (a.weight / count) + b.measures * (b.weight / count)
        stats = order.model.merge(a.stats, b.stats)
        return _Report(count, stats, measures, a.too_coarse or b.too_coarse)

    return list(map(merge, orders, a, b)) if a and b else a or b


def evaluate(rows: Rows, model: Model, params: Params, hard: bool = False) -> Evaluation:
    """One E step."""
    return Engine(rows).evaluate([Trial.of(model, params, Quantities(hard=hard))])[0]


def measures(rows: Rows, models: Sequence[tuple[Model, Params]], entropy: bool) -> list[Measures]:
    quantities = Quantities(statistics=False, entropy=entropy)
    trials = [Trial.of(model, params, quantities) for model, params in models]
    return [Measures(*evaluation.measures) for evaluation in Engine(rows).evaluate(trials)]
