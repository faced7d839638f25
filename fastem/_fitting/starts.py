"""Starting points: seeds drawn from a sample, grown into components by one hard assignment."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastem._families.gaussian import STRUCTURES, GaussianFamily
from fastem._families.model import Model, Params, Stats
from fastem._families.trees import take, where
from fastem._fitting.expectation import Stack, expectation, statistics
from fastem._fitting.passes import Question
from fastem._fitting.rows import Rows
from fastem._kernels.gaussian.seeding import spread_seeds
from fastem._sources.batch import Batch
from fastem._types import Array

KINDS = ("kmeans", "k-means++", "random_from_data", "random")
_LLOYD_STEPS = 8


class Sample(NamedTuple):
    """Rows in memory, and the model as it is fitted to them."""

    model: Model
    batch: Batch  # in random order
    rows: Rows

    @classmethod
    def of(cls, model: Model, batch: Batch, rows: Rows) -> Sample:
        if batch.size < rows.size or model.cost.n_sums > 100 * batch.size:
            model, batch = model.for_sample(batch)
        first = model.families[0]
        arrange = first.rearranger(batch, batch.size) if isinstance(first, GaussianFamily) else None
        return cls(model, batch, rows.holding(arrange(batch) if arrange else batch))

    def statistics(self, params: Params, hard: bool = False) -> Stats:
        return statistics(self.rows, self.model, params, hard)

    def around(self, seeds: Array) -> Stats:
        """Broad components of one row's weight, around the (models, components) rows `seeds`."""
        parts = self.batch.pick(seeds.ravel()).parts
        around = tuple(f.around(p, seeds.shape) for f, p in zip(self.model.families, parts))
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
    family = sample.model.families[0]
    if not isinstance(family, GaussianFamily):
        return sample.grow(_labelled(sample, sample.around(seeds)), hard=False)
    numbers = sample.batch.parts[0]
    if family.missing:
        numbers = np.where(np.isnan(numbers), family.columns.means, numbers)
    spread = (kind == "kmeans") | (kind == "k-means++")
    if k > 1 and spread.any():
        chosen, draws = seeds[spread].copy(), rng.random((spread.sum(), k, 2 + int(math.log(k))))
        spread_seeds(
            numbers,
            family.columns.scales,
            weights / weights.max(),
            chosen,
            draws,
            sample.rows.n_threads,
        )
        seeds[spread] = chosen
    broad = sample.around(seeds)
    means = broad.parts[0].centre
    scattered = kind == "random"  # each coordinate from a row of its own
    means[scattered] = numbers[rng.integers(size, size=means[scattered].shape), np.arange(family.d)]
    if k > 1 and "kmeans" in kinds:
        means[kind == "kmeans"] = _lloyd(sample, family, means[kind == "kmeans"])
    return sample.grow(_labelled(sample, broad))


def _lloyd(sample: Sample, family: GaussianFamily, means: Array) -> Array:
    """k-means in standardised units: hard EM with the weights and covariances held."""
    family = replace(family, structure=STRUCTURES["diag"], prior=None)
    model = Model((family,), means.shape[1])
    rows = sample.rows.holding(sample.batch._replace(parts=sample.batch.parts[:1], labels=None))
    broad = family.around(means.reshape(-1, family.d), means.shape[:2])
    stack = Stack(
        model, model.maximise(Stats(np.ones(means.shape[:2]), (broad,))), rows, Question(hard=True)
    )
    means, settled = stack.params.parts[0].means, family.columns.scales / 50
    for _ in range(_LLOYD_STEPS):
        expectation(rows, [stack])
        moves = stack.stats.parts[0].mean - means
        means += moves
        if (np.abs(moves) <= settled).all():
            break
    return means


def _labelled(sample: Sample, broad: Stats) -> Stats:
    """Move each component that has labelled rows onto them."""
    labels = sample.batch.labels
    if labels is None or labels.max() < 0:
        return broad
    known = Sample.of(sample.model, sample.batch.pick(np.flatnonzero(labels >= 0)), sample.rows)
    stats = known.statistics(known.model.maximise(take(broad, slice(1))))
    merged = sample.model.merge(take(stats, np.zeros(len(broad.counts), int)), broad)
    return Stats(broad.counts, where(merged.counts > broad.counts, merged.parts, broad.parts))
