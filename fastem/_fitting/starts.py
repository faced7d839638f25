"""Starting points: components around seeds that are drawn from a sample."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastem._engine.expectation import evaluate
from fastem._engine.group import SEED_SHARE
from fastem._engine.model import Model, Params, Stats
from fastem._engine.rows import Rows
from fastem._fitting import tuning
from fastem._sources.batch import Batch
from fastem._trees import average, take, tree_map, where
from fastem._types import Array

KINDS = ("kmeans", "k-means++", "random_from_data", "random")
_NONE: Mapping[int, Any] = {}


def is_sparse(model: Model, size: int, rows: Rows) -> bool:
    """Whether a sample of this size may hold false zeros."""
    return size < rows.size or model.n_parameters > tuning.SPARSE * rows.count


class Sample(NamedTuple):
    """Rows in memory, and the model as it is fitted to them."""

    model: Model
    batch: Batch  # in random order
    rows: Rows

    @classmethod
    def of(cls, model: Model, batch: Batch, rows: Rows) -> Sample:
        if is_sparse(model, batch.size, rows):
            model, batch = model.for_sample(batch, batch.size)
        arrange = model.rearranger(batch, batch.size, model.continuous)
        return cls(model, batch, rows.holding(arrange(batch) if arrange else batch))

    def statistics(self, params: Params, hard: bool = False) -> Stats:
        return evaluate(self.rows, self.model, params, hard=hard).statistics()

    def around(self, seeds: Array, ready: Mapping[int, Any] = _NONE) -> Stats:
        """Broad components of one row's weight, around the (models, components) rows `seeds`.
        Some groups' statistics may be `ready`."""
        around = tuple(
            ready.get(i) or group.around(part[seeds.ravel()], seeds.shape)
            for i, (group, part) in enumerate(zip(self.model.groups, self.batch.parts))
        )
        return Stats(np.full(seeds.shape, self.row_count), around)

    def steadied(self, params: Params, n_rows: float, hard: bool = False) -> Params:
        """One EM step, in which each component gains `n_rows` that are like it, but have the spread
        that is usual within a component."""
        model, stats = self.model, self.statistics(params, hard)
        parts = list(stats.parts)
        for i in model.continuous:
            usual = tree_map(lambda array: average(array, stats.counts), parts[i])
            parts[i] = model.groups[i].narrowed(parts[i], usual, np.ones(stats.counts.shape))
        extra = Stats(np.full(stats.counts.shape, n_rows * self.row_count), tuple(parts))
        return model.maximise(model.merge(stats, extra), params, self.rows.n_threads)

    @property
    def row_count(self) -> float:
        """What one row counts for, if that is under 1."""
        return min(1.0, self.rows.count / self.rows.size)


def draw_starts(sample: Sample, kind: str, n: int, rng: np.random.Generator) -> Params:
    model, size = sample.model, sample.batch.size
    k, (lead, *_) = model.n_components, (*model.continuous, 0)
    keys = rng.exponential(size=(n, size)) / sample.batch.row_weights()
    seeds = np.argpartition(keys, min(k, size) - 1, axis=1)[:, np.arange(k) % size]  # by weight
    own = sample.batch._replace(parts=(sample.batch.parts[lead],))
    seeds, first = model.groups[lead].seeded(own, seeds, kind, rng, sample.rows.n_threads)
    params = model.maximise(_labelled(sample, sample.around(seeds, {lead: first})))
    # With few rows for each parameter, a component would at once fit its own too well to let go.
    n_parameters = sum(model.groups[i].n_parameters(k) for i in model.continuous)
    extra = tuning.ANNEALING_ROWS * n_parameters / size if k > 1 else 0.0
    while (extra := extra * tuning.COOLING) > tuning.LEAST_ANNEALING_ROWS:
        params = sample.steadied(params, extra)
    return params


def _labelled(sample: Sample, seeded: Stats) -> Stats:
    """Move each component that has labelled rows onto them."""
    model, labels = sample.model, sample.batch.labels
    if labels is None or labels.max() < 0:
        return seeded
    known = Sample.of(model, sample.batch.pick(np.flatnonzero(labels >= 0)), sample.rows)
    stats = known.statistics(known.model.maximise(take(seeded, slice(1))))
    stats = take(stats, np.zeros(len(seeded.counts), int))
    pairs, ones = zip(model.groups, stats.parts, seeded.parts), np.ones(stats.counts.shape)
    parts = tuple(
        group.narrowed(own, seed, ones)
        if group.continuous
        else group.merge(own, seed, ones * SEED_SHARE)
        for group, own, seed in pairs
    )
    return Stats(seeded.counts, where(stats.counts > 0, parts, seeded.parts))
