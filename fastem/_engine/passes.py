"""Summing over all the rows: one read, for any number of stacks of models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from fastem._engine.group import Cost
from fastem._engine.packed import Packed
from fastem._engine.rows import Rows, power_of_two
from fastem._kernels.driver import BlockSums
from fastem._kernels.merging import SumTree
from fastem._kernels.runtime.threads import CALL_OPERATIONS
from fastem._kernels.target import round_up
from fastem._sources.batch import Batch, in_multiples
from fastem._types import Array

_CALL_BYTES = 8 << 20  # of sums, for each thread
_BLOCK_BYTES = 16 << 20  # of rows, since a block for each thread may have to be copied
_BLOCKS = 48  # at least, if there are rows enough: a million then keep 64 cores busy


def block_rows(cost: Cost, n_rows: int = 1 << 40) -> int:
    """Enough to outweigh merging the block's sums, and few enough to share among threads.

    It depends on the shapes of the model and the data alone, so the bits do too.
    """
    rows = power_of_two((1600 * cost.n_sums + 2e6) / cost.operations, 2048, 1 << 15)
    least = max(300 * cost.n_sums, 4e6) / cost.operations  # or sharing costs more than it saves
    shared = max(n_rows / _BLOCKS, min(n_rows / 8, 2048), least)
    rows = power_of_two(shared, 512, rows)
    most = min(2 * CALL_OPERATIONS / cost.operations, _BLOCK_BYTES / cost.row_bytes)
    return power_of_two(most, 256, rows)


class Quantities(NamedTuple):
    """What a pass finds out, besides the likelihood."""

    statistics: bool = True
    hard: bool = False  # whether each row goes wholly to its likeliest component
    entropy: bool = False


class Task(NamedTuple):
    """What to sum."""

    packed: Packed
    quantities: Quantities
    n_sums: int
    block_rows: int
    weight_scale: float

    @classmethod
    def of(cls, packed: Packed, rows: Rows, quantities: Quantities) -> Task:
        n_sums = round_up(packed.offsets[-1 if quantities.statistics else 0], 8)  # cache lines
        block = block_rows(packed.cost, rows.size)
        return cls(packed, quantities, n_sums, block, rows.size / rows.weight)

    def bind(self, batch: Batch, n_threads: int, pool: dict[Any, Array]) -> BlockSums:
        """Batches in turn share a `pool` of scratch, which then stays in its workers' caches."""
        packed, n_models = self.packed, len(self.packed.live)
        by_time = CALL_OPERATIONS / (packed.cost.operations * self.block_rows)
        each = power_of_two(min(by_time, _CALL_BYTES / (8 * self.n_sums)) / n_models, 1, 1 << 12)
        space = packed.workspace(batch, self.block_rows, n_threads)._replace(scratch_pool=pool)
        return BlockSums(
            space,
            packed.steps(batch, space, self.quantities.statistics),
            packed.constants,
            packed.live,
            n_rows=batch.size,
            block_rows=self.block_rows,
            call_blocks=each * n_threads,
            n_sums=self.n_sums,
            weights=batch.weights,
            weight_scale=self.weight_scale,
            labels=batch.labels,
            hard=self.quantities.hard,
            entropy=self.quantities.entropy,
            far=packed.far,
        )


def sum_held(rows: Rows, bound: BlockSums) -> Any:
    """A task's (models, sums), once it is bound to the batch that holds all the rows."""
    tree, on_rows = SumTree(), rows.meter.on_rows
    for blocks, n_rows in bound:
        tree.add(blocks, rows.n_threads)
        if on_rows:
            on_rows(n_rows)
    return tree.total()


def sum_streamed(rows: Rows, tasks: Sequence[Task]) -> list[Any]:
    """Each task's (models, sums), from one read."""
    n_threads, on_rows = rows.n_threads, rows.meter.on_rows
    trees, pool = [SumTree() for _ in tasks], dict[Any, Array]()
    unit = n_threads * max(task.block_rows for task in tasks)  # however short the batches are
    for batch in in_multiples(rows.stream, unit, unit * -(-(1 << 21) // unit)):
        for task, tree in zip(tasks, trees):
            for blocks, _ in task.bind(batch, n_threads, pool):
                tree.add(blocks, n_threads)
            if len(tasks) > 1:  # or many candidates' scratch would outgrow the memory limit
                pool.clear()
        if on_rows:
            on_rows(batch.size)
    return [tree.total() for tree in trees]
