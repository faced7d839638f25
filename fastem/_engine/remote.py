"""A pass over partitions that live elsewhere. Packed tables and sums are laid out for one kind of
processor, so only plain values travel."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fastem._engine.model import Model, Params, Stats
from fastem._engine.packed import Form
from fastem._engine.passes import Reading, read_here
from fastem._engine.rows import Rows
from fastem._engine.trial import Trial
from fastem._sources.batch import Batch
from fastem._trees import average, leaves, take
from fastem._types import Array


class _Partial(NamedTuple):
    """A trial's evaluation on one or more partitions."""

    weight: float  # in observations
    stats: Stats
    measures: Array
    too_coarse: bool


def read_remotely(rows: Rows, readings: Collection[Reading]) -> None:
    tasks = [_task(reading.trial, reading.form, reading.about) for reading in readings]
    merge = partial(_merge_all, [reading.trial.model for reading in readings])
    totals = rows.stream.fold(partial(_on_partition, tasks, rows.described()), merge)
    for reading, total in zip(readings, totals):
        _adopt(reading, total)


def _task(trial: Trial, form: Form, about: Stats | None) -> Callable[[Rows], _Partial]:
    options = {"statistics": trial.statistics, "hard": trial.hard, "entropy": trial.entropy}
    return partial(_evaluate, trial.model, trial.params, trial.live, form, about, options)


@np.errstate(all="ignore")
def _evaluate(
    model: Model,
    params: Params,
    live: Array,
    form: Form,
    about: Stats | None,
    options: dict[str, bool],
    rows: Rows,
) -> _Partial:
    trial = Trial.of(model, params, **options)._replace(live=live.copy())
    reading = Reading(trial, rows, form)
    reading.pack(about)
    read_here(rows, [reading])
    return _Partial(rows.count, trial.out.statistics(), trial.out.measures, reading.too_coarse)


def _on_partition(
    tasks: Sequence[Callable[[Rows], _Partial]], whole: Rows, batches: Iterable[Batch], _: int
) -> list[_Partial]:
    held = list(batches)
    return [task(whole.part(held)) for task in tasks] if held else []


@np.errstate(all="ignore")
def _merge(model: Model, a: _Partial, b: _Partial) -> _Partial:
    count = a.weight + b.weight
    measures = a.measures * (a.weight / count) + b.measures * (b.weight / count)
    return _Partial(count, model.merge(a.stats, b.stats), measures, a.too_coarse or b.too_coarse)


def _merge_all(models: Sequence[Model], a: list[_Partial], b: list[_Partial]) -> list[_Partial]:
    return list(map(_merge, models, a, b)) if a and b else a or b


def _adopt(reading: Reading, total: _Partial) -> None:
    live, out = reading.trial.live, reading.trial.out
    counts = out.stats.counts[live] = total.stats.counts[live]
    for own, merged in zip(leaves(out.stats.parts), leaves(take(total.stats.parts, live))):
        own[live] = merged if merged.shape[1] == own.shape[1] else average(merged, counts)
    out.shares[live] = counts / total.weight
    out.measures[:, live], reading.too_coarse = total.measures[:, live], total.too_coarse
    reading.check()
