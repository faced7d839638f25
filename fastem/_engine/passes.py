"""Summing over all the rows: one read, for any number of stacks of models."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from fastem._engine.group import Cost
from fastem._engine.model import Stats
from fastem._engine.packed import EXACT, Form, Packed
from fastem._engine.rows import Rows, power_of_two
from fastem._engine.trial import Trial
from fastem._kernels.driver import FAR, BlockSums
from fastem._kernels.merging import SumTree
from fastem._kernels.mixing import tally
from fastem._kernels.runtime.threads import CALL_OPERATIONS, Launch, Stage, in_turn
from fastem._kernels.shortlists import ShortlistedSums, Shortlists
from fastem._kernels.target import round_up
from fastem._kernels.tile_lists import TILE_ROWS, TileLists
from fastem._sources.batch import Batch, in_multiples

_BATCH_ROWS = 1 << 21  # at most, so that progress is told often enough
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


class Reading:
    """A trial's pass over some rows in one form, with every stage bound to its buffers."""

    def __init__(self, trial: Trial, rows: Rows, form: Form) -> None:
        model, params, live, out, *_ = trial
        self.trial, self.form, self._weight_scale = trial, form, rows.size / rows.weight
        self._packed = packed = Packed(model, params, live, form)
        self.block_rows = (
            rows.listing.block_rows if rows.listing else block_rows(model.cost, rows.size)
        )
        self.float32, self.too_coarse = form.dtype != EXACT.dtype, False
        self.about: Stats | None = None
        n_sums = round_up(packed.offsets[-1 if trial.statistics else 0], 8)  # whole cache lines
        self._sums = sums = np.empty((len(live), n_sums))
        self.held = rows.held and self.bind(rows.held, rows.n_threads)
        totals = float(rows.size), float(rows.constant), float(rows.count)
        outputs = out.shares, out.stats.counts, out.measures
        stages: list[Stage] = [
            Launch(tally, (sums, packed.base, *totals, *outputs), len(live), live=live)
        ]
        self.spoilt = np.zeros(1, bool)
        """Whether rounding has spoilt the statistics, so that the pass must be repeated."""
        checks: list[Stage] = []
        parts = model.groups, packed.plans, params.parts, packed.offsets, out.stats.parts
        for group, plan, own, at, stats in zip(*parts) if trial.statistics else ():
            stages.append(group.collector(plan, own, sums, at, stats, live))
            checks += group.rounding_checks(stats, form.dtype, self.spoilt, live, rows.n_threads)
        self._collect, self.check = in_turn([*stages, *checks]), in_turn(checks)

    def pack(self, about: Stats | None = None) -> bool:
        """Say whether the form suits the parameters. Moments are taken `about` these, if given."""
        self.about, self.spoilt[0], suits = about, False, self._packed.pack()
        groups = self.trial.model.groups
        for group, plan, stats in zip(groups, self._packed.plans, about.parts) if about else ():
            group.recentre(plan, stats)
        return suits

    def bind(self, batch: Batch, n_threads: int) -> BlockSums:
        packed, (n_models, n_sums), lists = self._packed, self._sums.shape, batch.parts[-1]
        summing: Callable[..., BlockSums] = BlockSums
        operations, lanes = packed.cost.operations, 0
        if isinstance(lists, Shortlists):
            operations = packed.cost.pair * len(lists.members) / batch.size
            summing, lanes = partial(ShortlistedSums, lists), self.block_rows
        elif isinstance(lists, TileLists):
            operations = packed.cost.pair * len(lists.components) / (len(lists.starts) - 1)
            summing, lanes = partial(BlockSums, shortlists=lists), TILE_ROWS
        by_time = CALL_OPERATIONS / (operations * self.block_rows)
        each = power_of_two(min(by_time, _CALL_BYTES / (8 * n_sums)) / n_models, 1, 1 << 12)
        space = packed.workspace(batch, self.block_rows, n_threads, lanes=lanes)
        return summing(
            space,
            packed.steps(batch, space, self.trial.statistics),
            packed.constants,
            packed.live,
            n_rows=batch.size,
            block_rows=self.block_rows,
            call_blocks=each * n_threads,
            n_sums=n_sums,
            weights=batch.weights,
            weight_scale=self._weight_scale,
            labels=batch.labels,
            hard=self.trial.hard,
            entropy=self.trial.entropy,
            far=packed.far,
        )

    def collect(self, tree: SumTree) -> None:
        """Fill the trial's `out`."""
        self._sums[:] = sums = tree.total()
        self._collect()
        self.too_coarse = self.float32 and bool(
            np.count_nonzero(self._sums[:, FAR]) or np.count_nonzero(~np.isfinite(sums))
        )


def read_here(rows: Rows, readings: Collection[Reading]) -> None:
    """One read of rows that are in this process."""
    n_threads, on_rows = rows.n_threads, rows.meter.on_rows
    if rows.held is None:
        return _read_stream(rows, readings)
    for reading in readings:
        tree = SumTree()
        for blocks, n_rows in reading.held or ():
            tree.add(blocks, n_threads)
            if on_rows:
                on_rows(n_rows)
        reading.collect(tree)
    return None


def _read_stream(rows: Rows, readings: Collection[Reading]) -> None:
    trees = {reading: SumTree() for reading in readings}
    unit = rows.n_threads * max(r.block_rows for r in readings)  # however short the batches are
    batches = in_multiples(rows.stream, unit, unit * -(-_BATCH_ROWS // unit))
    for batch in rows.stream if rows.listing else batches:
        for reading, tree in trees.items():
            for blocks, _ in reading.bind(batch, rows.n_threads):
                tree.add(blocks, rows.n_threads)
        if rows.meter.on_rows:
            rows.meter.on_rows(batch.size)
    for reading, tree in trees.items():
        reading.collect(tree)
