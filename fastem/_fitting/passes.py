"""The E step: one read of the rows, for any number of models."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastem._families.family import Cost
from fastem._families.model import Model, Params, Stats
from fastem._families.tabular import logarithm
from fastem._fitting.rows import Rows, power_of_two
from fastem._kernels import driver
from fastem._kernels.merging import SumTree
from fastem._kernels.runtime.threads import workers_for
from fastem._kernels.target import round_up
from fastem._kernels.tile import BITS, Steps, Workspace
from fastem._sources.batch import Batch, in_multiples
from fastem._types import Array

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
FLOAT32_ROWS = 16_384
"""Fewer rows than this gain nothing from float32."""

CALL_OPERATIONS = 4e9
"""For each thread in one kernel call, which Ctrl-C cannot interrupt: about 0.1 s."""

_CALL_BYTES = 16 << 20
_REPEATS = 5  # each repeat about a better centre gains as many digits as float64 holds


class Query(NamedTuple):
    model: Model
    params: Params
    hard: bool = False
    float32: bool = True  # whether float32 tiles are allowed
    statistics: bool = True


class Evaluation(NamedTuple):
    """For each model. All but the statistics are means over the rows."""

    objective: Array  # the log-likelihood plus the log prior
    log_likelihood: Array
    classification: Array  # the log-likelihood with each row in its likeliest component
    entropy: Array  # of the posterior; only if there are no `stats`
    stats: Stats | None
    float32: bool  # whether float32 tiles sufficed


def block_rows(cost: Cost) -> int:
    """Enough to outweigh merging the block's sums. It depends on the model's shape alone."""
    rows = power_of_two(1600 * cost.n_sums / cost.operations, 2048, 1 << 15)
    return power_of_two(2 * CALL_OPERATIONS / cost.operations, 256, rows)


class Packed:
    """A stack of models, ready for the tile driver."""

    def __init__(
        self, model: Model, params: Params, dtype: np.dtype[Any], inexact: Stats | None = None
    ) -> None:
        earlier = inexact.parts if inexact else [None] * len(params.parts)
        self.plans = [f.plan(p, dtype, e) for f, p, e in zip(model.families, params.parts, earlier)]
        self.dtype, self.cost = dtype, model.cost
        constants = logarithm(params.weights) + sum(plan.constants for plan in self.plans)
        self.base = constants.max(axis=1)  # kept out of the tile, where it would cost digits
        self.constants = np.array((constants - self.base[:, None]) * BITS, order="C")
        self.starts = [driver.COUNTS + model.n_components]
        for plan in self.plans:
            self.starts.append(self.starts[-1] + plan.n_sums)
        # In float32, densities this far below the peak are too coarse to tell components apart.
        self.far = -(2000.0 + 4 * sum(len(family.names) for family in model.families))

    def workspace(
        self, batch: Batch, task_rows: int, n_threads: int, faint: bool = False
    ) -> Workspace:
        n_models = len(self.constants)
        n_tasks, operations = (
            -(-batch.size // task_rows) * n_models,
            self.cost.operations * batch.size * n_models,
        )
        alone = len(self.plans) == 1 and batch.labels is None
        return Workspace.holding(
            min(batch.size, self.cost.tile_bytes // self.dtype.itemsize),
            self.dtype,
            workers_for(n_tasks, operations, n_threads),
            faint=faint,
            may_screen=alone and not faint and batch.size >= 128,
        )

    def steps(self, batch: Batch, space: Workspace, statistics: bool) -> list[Steps]:
        return [
            plan.steps(part, space, at if statistics else None)
            for plan, part, at in zip(self.plans, batch.parts, self.starts)
        ]


def tile_dtype(model: Model, params: Params, float32: bool) -> np.dtype[Any]:
    suits = float32 and all(f.suits_float32(p) for f, p in zip(model.families, params.parts))
    return FLOAT32 if suits else FLOAT64


class _Task(NamedTuple):
    query: Query
    packed: Packed
    inexact: Stats | None = None
    repeats: int = 0

    def add(self, tree: SumTree, batch: Batch, weight_scale: float, n_threads: int) -> None:
        packed, block = self.packed, block_rows(self.packed.cost)
        n_models = len(packed.constants)
        # Threads work on neighbouring blocks, whose sums must share no cache line.
        n_sums = round_up(packed.starts[-1 if self.query.statistics else 0], 16)
        by_time = CALL_OPERATIONS * n_threads / (packed.cost.operations * block * n_models)
        n_blocks = power_of_two(min(by_time, _CALL_BYTES / (8 * n_sums * n_models)), 1, 1 << 16)
        call_rows = block * n_threads * -(-n_blocks // n_threads)
        for start in range(0, batch.size, call_rows):
            part = batch.pick(slice(start, start + call_rows)) if batch.size > call_rows else batch
            space = packed.workspace(part, block, n_threads)
            blocks = driver.block_sums(
                space,
                packed.steps(part, space, self.query.statistics),
                packed.constants,
                n_rows=part.size,
                weights=part.weights,
                weight_scale=weight_scale,
                labels=part.labels,
                block_rows=block,
                n_sums=n_sums,
                hard=self.query.hard,
                far=packed.far,
            )
            tree.add(blocks, n_threads)

    def unpack(self, sums: Array, rows: Rows) -> Evaluation | _Task:
        """The answer, or the task again in a form that rounding will not spoil."""
        (model, params, *_), packed = self.query, self.packed
        if packed.dtype == FLOAT32 and (sums[:, driver.FAR].any() or not np.isfinite(sums).all()):
            return _Task(self.query, Packed(model, params, FLOAT64))
        stats = None
        if self.query.statistics:
            counts = sums[:, driver.COUNTS : packed.starts[0]]
            spans = zip(model.families, packed.plans, packed.starts, packed.starts[1:])
            parts = tuple(f.statistics(plan, sums[:, a:b], counts) for f, plan, a, b in spans)
            stats = Stats(counts * (rows.count / rows.size), parts)
            checks = zip(model.families, packed.plans, parts)
            if self.repeats < _REPEATS and any(f.inexact(p, s, packed.dtype) for f, p, s in checks):
                return _Task(
                    self.query, Packed(model, params, FLOAT64, stats), stats, self.repeats + 1
                )
        top, score, entropy = sums[:, : driver.FAR].T / (BITS * rows.size)
        base = packed.base + rows.constant
        objective = score + base + model.log_prior(params) / rows.count
        return Evaluation(
            objective, score + base, top + base, entropy, stats, packed.dtype == FLOAT32
        )


def _sum_partition(
    tasks: Sequence[_Task],
    weight_scale: float,
    n_threads: int,
    on_rows: Callable[[int], None] | None,
    batches: Iterable[Batch],
    partition: int,
) -> list[Any]:
    trees, unit = [SumTree() for _ in tasks], max(block_rows(task.packed.cost) for task in tasks)
    unit *= n_threads  # a block for each thread, however short the batches are
    for batch in in_multiples(batches, unit, unit * -(-(1 << 21) // unit)):
        for task, tree in zip(tasks, trees):
            task.add(tree, batch, weight_scale, n_threads)
        if on_rows:
            on_rows(batch.size)
    return [tree.total() for tree in trees]


def _sums(rows: Rows, tasks: Sequence[_Task]) -> list[Array]:
    on_rows = rows.meter.on_rows if rows.stream.local else None
    job = partial(_sum_partition, tasks, rows.size / rows.weight, rows.job_threads, on_rows)
    read = partial(rows.stream.fold, job, lambda a, b: list(map(operator.add, a, b)))
    rows.meter.passes += 1
    if rows.journal is None:
        return read()
    asked = [
        (q.params, q.hard, q.statistics, p.dtype.name, p.starts, inexact)
        for q, p, inexact, _ in tasks
    ]
    return rows.journal.remembered(asked, read)


def expectation(rows: Rows, queries: Sequence[Query]) -> list[Evaluation]:
    """Answer every query from one read of the rows, or from more where rounding demands it."""
    float32 = rows.float32 and rows.size >= FLOAT32_ROWS
    answers: list[Any] = [
        _Task(q, Packed(q.model, q.params, tile_dtype(q.model, q.params, float32 and q.float32)))
        for q in queries
    ]
    while pending := [i for i, answer in enumerate(answers) if isinstance(answer, _Task)]:
        for i, sums in zip(pending, _sums(rows, [answers[i] for i in pending])):
            answers[i] = answers[i].unpack(sums, rows)
    return answers


def statistics(rows: Rows, model: Model, params: Params, hard: bool = False) -> Stats:
    stats = expectation(rows, [Query(model, params, hard)])[0].stats
    assert stats is not None
    return stats
