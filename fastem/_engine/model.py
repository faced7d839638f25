"""A mixture: weights over components, each a product of one distribution from every group."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastem._engine.group import TILE_BYTES, Cost, Group
from fastem._mixing import Proportions
from fastem._sources.batch import Batch
from fastem._trees import ratio, tree_map
from fastem._types import Array

_FREE_WEIGHTS = Proportions()


class Params(NamedTuple):
    weights: Array  # (models, components)
    parts: tuple[Any, ...]  # one for each group


class Stats(NamedTuple):
    counts: Array  # (models, components): the sum of weighted responsibilities
    parts: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Model:
    groups: tuple[Group, ...]
    n_components: int
    mixing: Proportions = _FREE_WEIGHTS

    @cached_property
    def cost(self) -> Cost:
        k = self.n_components
        operations, n_sums, row_bytes, tile_bytes, pair = zip(*(g.cost(k) for g in self.groups))
        tile = max(tile_bytes) if max(tile_bytes) > TILE_BYTES else min(tile_bytes)
        totals = sum(operations) + 40 * k + 100, sum(n_sums), sum(row_bytes)
        return Cost(*totals, tile, sum(pair) + 250)

    @property
    def n_parameters(self) -> int:
        k = self.n_components
        return self.mixing.n_parameters(k) + sum(group.n_parameters(k) for group in self.groups)

    @cached_property
    def continuous(self) -> tuple[int, ...]:
        """The places of the groups that are."""
        return tuple(i for i, group in enumerate(self.groups) if group.continuous)

    @property
    def accelerates(self) -> bool:
        return all(group.accelerates(self.n_components) for group in self.groups)

    def with_gaps(self, gaps: bool) -> Model:
        return replace(self, groups=tuple(group.with_gaps(gaps) for group in self.groups))

    def rearranger(self, sample: Batch, n_rows: int, among: Iterable[int]) -> Any:
        """That of the first of these groups that has one."""
        changes = (self.groups[i].rearranger(i, sample, n_rows) for i in among)
        return next(filter(None, changes), None)

    def for_sample(self, batch: Batch, n_rows: int) -> tuple[Model, Batch]:
        """The model to use on a sample of `n_rows`, and some of those rows as it reads them."""
        groups, parts = zip(*(g.for_sample(p, n_rows) for g, p in zip(self.groups, batch.parts)))
        return replace(self, groups=groups), batch._replace(parts=parts)

    def blank_statistics(self, n_models: int) -> Stats:
        shape = n_models, self.n_components
        return Stats(np.ones(shape), tuple(group.blank_statistics(*shape) for group in self.groups))

    def float32_check(self, params: Params, live: Array) -> Callable[[], bool]:
        checks = [group.float32_check(part, live) for group, part in zip(self.groups, params.parts)]
        return lambda: all(check() for check in checks)

    def bears_rounding(self, params: Params) -> bool:
        return all(group.bears_rounding(part) for group, part in zip(self.groups, params.parts))

    def maximiser(
        self, out: Params, previous: Params | None, live: Array, n_threads: int
    ) -> Callable[[Stats], None]:
        """The M step, into `out`."""
        olds = previous.parts if previous else [None] * len(self.groups)
        groups = zip(self.groups, out.parts, olds)
        stages = [group.maximiser(part, old, live, n_threads) for group, part, old in groups]

        def maximise(stats: Stats) -> None:
            for stage, part in zip(stages, stats.parts):
                stage(part, stats.counts)
            self.mixing.maximise(stats.counts, previous and previous.weights, out.weights)

        return maximise

    def maximise(self, stats: Stats, previous: Params | None = None, n_threads: int = 1) -> Params:
        shape = stats.counts.shape
        out = Params(np.empty(shape), tuple(group.blank(*shape) for group in self.groups))
        self.maximiser(out, previous, np.ones(shape[0], bool), n_threads)(stats)
        return out

    @cached_property
    def has_prior(self) -> bool:
        return any(group.has_prior for group in self.groups)

    def log_prior(self, params: Params) -> Any:
        pairs = zip(self.groups, params.parts)
        return sum(group.log_prior(part) for group, part in pairs if group.has_prior)

    def merge(self, a: Stats, b: Stats) -> Stats:
        """The statistics of two sets of rows together."""
        counts = a.counts + b.counts
        share = ratio(b.counts, counts)
        pairs = zip(self.groups, a.parts, b.parts)
        return Stats(counts, tuple(group.merge(x, y, share) for group, x, y in pairs))

    def expected(self, params: Params, weight: float) -> Stats:
        parts = tuple(group.expected(part) for group, part in zip(self.groups, params.parts))
        return Stats(params.weights * weight, parts)

    def sample(self, params: Params, n: int, rng: np.random.Generator) -> tuple[list[Any], Array]:
        """Each group's columns of `n` rows from the first model, and the rows' components."""
        labels = self.mixing.draw(params.weights[0], n, rng)
        return [group.sample(p, labels, rng) for group, p in zip(self.groups, params.parts)], labels

    def degenerate(self, params: Params) -> Array:
        flags = np.zeros(params.weights.shape, bool)
        for group, part in zip(self.groups, params.parts):
            flags |= group.floored(part)
        return flags

    def collapsed(self, params: Params, n_rows: float) -> Array:
        """The components that have collapsed onto a handful of `n_rows`."""
        sizes, flags = params.weights * n_rows, np.zeros(params.weights.shape, bool)
        for group, part in zip(self.groups, params.parts):
            flags |= group.collapsed(part, sizes)
        return flags

    def without_spikes(self, params: Params, fallen: Array | None = None) -> tuple[Params, Array]:
        """The parameters by which fits are compared, and the components that they change. The
        search also distrusts the shapes of those that have `fallen` onto a few rows."""
        flags, parts = np.zeros(params.weights.shape, bool), []
        fallen = flags.copy() if fallen is None else fallen
        for group, part in zip(self.groups, params.parts):
            part, spikes = group.without_spikes(part, params.weights, fallen)
            parts.append(part)
            flags |= spikes
        return Params(params.weights, tuple(parts)), flags


def with_components(params: Params, components: Array) -> Params:
    """These, in this order. An array that all components share stays as it is."""
    return tree_map(lambda array: array[:, components] if array.shape[1] > 1 else array, params)


def heaviest_first(params: Params) -> Params:
    """Sort one model's components."""
    return with_components(params, np.argsort(-params.weights[0], kind="stable"))
