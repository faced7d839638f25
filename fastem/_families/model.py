"""A mixture: weights over components, each a product of one distribution from every family."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastem._families.family import Cost, Family
from fastem._families.trees import ratio, tree_map
from fastem._kernels.drawing import draw_labels
from fastem._sources.batch import Batch
from fastem._types import Array


class Params(NamedTuple):
    weights: Array  # (models, components)
    parts: tuple[Any, ...]  # one for each family


class Stats(NamedTuple):
    counts: Array  # (models, components): the sum of weighted responsibilities
    parts: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Model:
    families: tuple[Family, ...]
    n_components: int
    fixed_weights: bool = False

    @cached_property
    def cost(self) -> Cost:
        k = self.n_components
        operations, n_sums, row_bytes, tile_bytes = zip(*(f.cost(k) for f in self.families))
        return Cost(sum(operations) + 40 * k + 100, sum(n_sums), sum(row_bytes), min(tile_bytes))

    @property
    def n_parameters(self) -> int:
        k = self.n_components
        return (0 if self.fixed_weights else k - 1) + sum(f.n_parameters(k) for f in self.families)

    def for_sample(self, batch: Batch) -> tuple[Model, Batch]:
        families, parts = zip(
            *(f.for_sample(p, batch.size) for f, p in zip(self.families, batch.parts))
        )
        return replace(self, families=families), batch._replace(parts=parts)

    def blank_statistics(self, n_models: int) -> Stats:
        shape = n_models, self.n_components
        return Stats(np.ones(shape), tuple(f.blank_statistics(*shape) for f in self.families))

    def float32_check(self, params: Params, live: Array) -> Callable[[], bool]:
        checks = [f.float32_check(part, live) for f, part in zip(self.families, params.parts)]
        return lambda: all(check() for check in checks)

    def maximiser(
        self, out: Params, previous: Params | None, live: Array, n_threads: int
    ) -> Callable[[Stats], None]:
        """The M step, into `out`."""
        olds = previous.parts if previous else [None] * len(self.families)
        groups = zip(self.families, out.parts, olds)
        stages = [family.maximiser(part, old, live, n_threads) for family, part, old in groups]

        def maximise(stats: Stats) -> None:
            for stage, part in zip(stages, stats.parts):
                stage(part, stats.counts)
            if previous and self.fixed_weights:
                out.weights[:] = previous.weights
            else:
                np.divide(stats.counts, np.add.reduce(stats.counts, 1)[:, None], out.weights)

        return maximise

    def maximise(self, stats: Stats, previous: Params | None = None, n_threads: int = 1) -> Params:
        shape = stats.counts.shape
        out = Params(np.empty(shape), tuple(f.blank(*shape) for f in self.families))
        self.maximiser(out, previous, np.ones(shape[0], bool), n_threads)(stats)
        return out

    @cached_property
    def has_prior(self) -> bool:
        return any(family.has_prior for family in self.families)

    def log_prior(self, params: Params) -> Any:
        pairs = zip(self.families, params.parts)
        return sum(family.log_prior(part) for family, part in pairs if family.has_prior)

    def merge(self, a: Stats, b: Stats) -> Stats:
        """The statistics of two sets of rows together."""
        counts = a.counts + b.counts
        share = ratio(b.counts, counts)
        pairs = zip(self.families, a.parts, b.parts)
        return Stats(counts, tuple(family.merge(x, y, share) for family, x, y in pairs))

    def expected(self, params: Params, weight: float) -> Stats:
        parts = tuple(family.expected(part) for family, part in zip(self.families, params.parts))
        return Stats(params.weights * weight, parts)

    def sample(self, params: Params, n: int, rng: np.random.Generator) -> tuple[list[Any], Array]:
        """Each family's columns of `n` rows from the first model, and the rows' components."""
        labels = draw_labels(params.weights[0], n, rng)
        return [f.sample(p, labels, rng) for f, p in zip(self.families, params.parts)], labels

    def degenerate(self, params: Params) -> Array:
        flags = np.zeros(params.weights.shape, bool)
        for family, part in zip(self.families, params.parts):
            flags |= family.floored(part)
        return flags

    def collapsed(self, params: Params, n_rows: float) -> Array:
        """The components that are empty, or collapsed onto a handful of `n_rows`."""
        sizes = params.weights * n_rows
        flags = sizes < 0.5
        for family, part in zip(self.families, params.parts):
            flags |= family.collapsed(part, sizes)
        return flags


def heaviest_first(params: Params) -> Params:
    """Sort one model's components. An array that all of them share has nothing to sort."""
    order = np.argsort(-params.weights[0], kind="stable")
    return tree_map(lambda array: array[:, order] if array.shape[1] > 1 else array, params)
