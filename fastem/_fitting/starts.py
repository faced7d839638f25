"""Starting points: seeds drawn from a sample, grown into components by one hard assignment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastem._engine.expectation import evaluate
from fastem._engine.model import Model, Params, Stats
from fastem._engine.rows import Rows
from fastem._sources.batch import Batch
from fastem._trees import take, where
from fastem._types import Array

KINDS = ("kmeans", "k-means++", "random_from_data", "random")
_NONE: Mapping[int, Any] = {}


class Sample(NamedTuple):
    """Rows in memory, and the model as it is fitted to them."""

    model: Model
    batch: Batch  # in random order
    rows: Rows

    @classmethod
    def of(cls, model: Model, batch: Batch, rows: Rows) -> Sample:
        if batch.size < rows.size or model.cost.n_sums > 100 * batch.size:
            model, batch = model.for_sample(batch)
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
        return Stats(np.full(seeds.shape, min(1.0, self.rows.count / self.rows.size)), around)

    def grow(self, broad: Stats, hard: bool = True) -> Params:
        """Assign the rows to `broad` components, which stay in as a prior so that none is empty."""
        stats = self.statistics(self.model.maximise(broad), hard)
        return self.model.maximise(self.model.merge(stats, broad), None, self.rows.n_threads)


def draw_starts(sample: Sample, kinds: Sequence[str], rng: np.random.Generator) -> Params:
    """One start of each of `kinds`."""
    k, size, kind = sample.model.n_components, sample.batch.size, np.array(kinds)
    weights = sample.batch.row_weights()
    keys = rng.exponential(size=(len(kinds), size)) / weights  # the least k are a weighted draw
    seeds = np.argpartition(keys, min(k, size) - 1, axis=1)[:, np.arange(k) % size]
    model, (lead, *_) = sample.model, (*sample.model.continuous, 0)
    own = sample.batch._replace(parts=(sample.batch.parts[lead],))
    seeds, first = model.groups[lead].seeded(own, sample.rows, seeds, kind, rng)
    broad = sample.around(seeds, {lead: first})
    return sample.grow(_labelled(sample, broad), hard=bool(model.continuous))


def _labelled(sample: Sample, broad: Stats) -> Stats:
    """Move each component that has labelled rows onto them."""
    labels = sample.batch.labels
    if labels is None or labels.max() < 0:
        return broad
    known = Sample.of(sample.model, sample.batch.pick(np.flatnonzero(labels >= 0)), sample.rows)
    stats = known.statistics(known.model.maximise(take(broad, slice(1))))
    merged = sample.model.merge(take(stats, np.zeros(len(broad.counts), int)), broad)
    return Stats(broad.counts, where(merged.counts > broad.counts, merged.parts, broad.parts))
