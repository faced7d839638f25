"""The categorical family: independent items, each with its own levels."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self, cast

import numpy as np
lazy from scipy.sparse import csr_array

from fastem import _checks as check
from fastem._engine.group import Cost, internal
from fastem._engine.scores import Label
from fastem._engine.weighing import Weighing
from fastem._kernels.levels import UNKNOWN_DIGIT, pack
from fastem._kernels.tables import padded_components
from fastem._sources import Categories, Chunk, Source
from fastem._sources.batch import Batch
from fastem._sources.stream import Stream
from fastem._trees import tree_map
from fastem._types import Array
from fastem.families.categorical.levels import (
    Inventory,
    Matcher,
    check_spellings,
    inventory_of,
    levels_to_model,
    too_many_levels,
)
from fastem.families.categorical.packing import MOST_LEVELS, Packing
from fastem.families.tables.family import TableFamily, TableMeans, TableParams

_COLLAPSE_FROM = 2048  # rows
_UNSEEN = 1e-12  # the probability of a level before it first occurs


def _apply(matrix: Any, stack: Array) -> Array:
    """matrix @ stack[m], for every model m."""
    n_models, n, k = stack.shape
    product = matrix @ stack.swapaxes(0, 1).reshape(n, n_models * k)
    return product.reshape(-1, n_models, k).swapaxes(0, 1)


def _widened(old: Array, found: Inventory, j: int, name: str) -> Array:
    """The old levels and any new ones, without changing the order of the old."""
    if not found.counts[j].keys() - {None, *old.tolist()}:
        return old
    counts = found.counts[j] + Counter(old.tolist())
    both = found._replace(counts=(counts,), orders=found.orders[j : j + 1]).levels(0, name)
    is_old = np.array(Matcher(old)(both)) >= 0
    return both if np.array_equal(both[is_old], old) else np.concatenate([old, both[~is_old]])


@dataclass(frozen=True, eq=False)
class Categorical(TableFamily):
    """Independent columns, each with its own levels. Its cells are all of those, side by side."""

    unknown_is_missing: bool = internal(False)
    packing: Packing = internal()  # set by `with_levels`

    role: ClassVar = "categories"
    learnt: ClassVar = ("marginal", "levels", "packing")
    support: ClassVar = ("categories",)

    def bound(self, names: tuple[str, ...], fixed: frozenset[str], estimator: Any) -> Self:
        unknown = check.choice("handle_unknown", estimator.handle_unknown, ("error", "missing"))
        group = super().bound(names, fixed, estimator)
        return replace(group, unknown_is_missing=unknown == "missing")

    def _per_column(self, name: str, values: Any) -> Any:
        if not isinstance(values, list | tuple | np.ndarray) or len(values) != len(self.names):
            raise ValueError(
                f"{name} must be a list of {len(self.names)} arrays, one for each categorical "
                "column."
            )
        return values

    def _checked(self, values: Mapping[str, Any], spelling: str, k: int) -> Array:
        name = spelling.format("probabilities")
        tables = enumerate(zip(self._per_column(name, values["probabilities"]), self.levels))
        return np.hstack(
            [check.distribution(f"{name}[{j}]", p, (k, len(levels))) for j, (p, levels) in tables]
        )

    def published(self, params: TableParams) -> dict[str, Any]:
        return {"categories": [own.copy() for own in self.levels]} | super().published(params)

    def restored(self, values: Mapping[str, Any], spelling: str, k: int) -> tuple[Self, Any]:
        name = spelling.format("categories")
        levels = tuple(map(np.array, self._per_column(name, values["categories"])))
        for j, column in enumerate(levels):
            if column.ndim != 1 or not 0 < len(set(column.tolist())) == len(column) <= MOST_LEVELS:
                raise ValueError(f"{name}[{j}] must be a 1-D array of distinct levels.")
        return TableFamily.restored(self.with_levels(levels), values, spelling, k)

    def width(self, values: Mapping[str, Any]) -> int:
        return len(values["probabilities"])

    def with_found_levels(
        self, chunks: Stream[Chunk], source: Source, columns: tuple[int, ...], n_threads: int
    ) -> Self:
        found = inventory_of(chunks, self.names, n_threads)
        Weighing(found.n_rows, found.weight).check()
        if self.levels:  # a fit that goes on from another keeps its levels
            return self.with_levels(self.levels, True, found.n_rows)
        check_spellings(found, source, columns)
        missing = [None in counter for counter in found.counts]
        return self.with_levels(levels_to_model(found, self.names), missing, found.n_rows)

    def with_levels(
        self, levels: tuple[Array, ...], missing: Any = True, n_rows: int = 4096
    ) -> Self:
        """`missing` says which columns may lack answers, and `n_rows` how tightly to pack."""
        n_levels = np.array([len(column) for column in levels])
        if n_levels.max() > MOST_LEVELS:
            raise too_many_levels(
                self.names[n_levels.argmax()], Counter(levels[n_levels.argmax()].tolist())
            )
        packing = Packing(n_levels, np.broadcast_to(missing, len(levels)), n_rows)
        return replace(self, levels=levels, packing=packing)

    def with_new_levels(
        self, chunks: Stream[Chunk], source: Source, columns: tuple[int, ...], n_threads: int
    ) -> tuple[Self, Callable[[Any], Any]]:
        """New levels start as unlikely in every component."""
        found = inventory_of(chunks, self.names, n_threads)
        check_spellings(found, source, columns)
        levels = tuple(
            _widened(old, found, j, name)
            for j, (old, name) in enumerate(zip(self.levels, self.names))
        )
        wider = self.with_levels(levels, True, found.n_rows)
        old_cells = np.concatenate([Matcher(new)(old) for new, old in zip(levels, self.levels)])
        old_cells += wider.simplex_offsets.repeat(self.packing.n_levels)

        def widen(cells: Array) -> Array:
            out = np.full((*cells.shape[:-1], wider.n_coordinates), _UNSEEN)
            out[..., old_cells] = cells
            return out

        marginal = None if self.marginal is None else widen(self.marginal)
        return replace(wider, marginal=marginal), partial(tree_map, widen)

    @cached_property
    def _matchers(self) -> list[Matcher]:
        return [Matcher(levels) for levels in self.levels]

    @cached_property
    def simplex_offsets(self) -> Array:
        """Where each column's cells start."""
        return self.packing.n_levels.cumsum() - self.packing.n_levels

    def by_column(self, cells: Array) -> list[Array]:
        return np.split(cells, self.simplex_offsets[1:], axis=-1)

    def encode(
        self, chunk: Chunk, source: Source, columns: tuple[int, ...], n_threads: int
    ) -> tuple[Array, None]:
        found = cast(Categories, chunk.categories)
        tables = found.offsets, self._digits(found), self.packing.groups
        codes = pack(found.codes, *tables, n_threads)
        if codes is None:
            self._check_known(chunk, source, columns)  # they may be in rows of weight 0
            lenient = replace(self, unknown_is_missing=True)
            return lenient.encode(chunk, source, columns, n_threads)
        return codes, None

    @cached_property
    def _last_digits(self) -> dict[Any, Array]:
        return {}

    def _digits(self, found: Categories) -> Array:
        """What a missing answer and each of a chunk's levels add to their group's code."""
        if (digits := self._last_digits.get(found.key)) is None:
            places = np.array(
                [
                    p
                    for match, levels in zip(self._matchers, found.levels)
                    for p in (-2, *match(levels))
                ]
            )
            sizes = np.diff(found.offsets)
            digits = np.where(places < 0, (self.packing.radices - 1).repeat(sizes), places)
            digits *= self.packing.strides.repeat(sizes)
            digits[(places == -1) & (not self.unknown_is_missing)] = UNKNOWN_DIGIT
            self._last_digits.clear()
            self._last_digits[found.key] = digits
        return digits

    def _check_known(self, chunk: Chunk, source: Source, columns: tuple[int, ...]) -> None:
        counted = True if chunk.weights is None else chunk.weights > 0
        for match, column, (codes, levels, _) in zip(
            self._matchers, columns, chunk.categories or ()
        ):
            for row in np.flatnonzero((np.array([*match(levels), 0])[codes] < 0) & counted)[:1]:
                raise ValueError(
                    f"{source.place(chunk.start + row, column)}: the level "
                    f"{levels.tolist()[codes[row]]!r} was not seen in fitting. To treat it as a "
                    'missing answer, set handle_unknown="missing".'
                )

    def survey(self, total: Any, part: Array, weights: Array | None, n_threads: int) -> Array:
        return np.zeros(0)

    def for_sample(self, part: Array, n_rows: int) -> tuple[Self, Array]:
        smoothed, _ = super().for_sample(part, n_rows)
        family = smoothed.with_levels(self.levels, self.packing.missing, n_rows)
        return family, self.packing.repacked(part, family.packing)

    def rearranger(self, index: int, sample: Batch, n_rows: int) -> Any:
        alone = len(sample.parts) == 1 and sample.labels is None
        if not alone or n_rows < _COLLAPSE_FROM or not self.packing.exact_keys:
            return None
        distinct = len(np.unique(self.packing.keys(sample.parts[0])))
        few = np.log2(self.packing.sizes).sum() <= np.log2(min(n_rows, 1 << 18) / 4)
        return self._collapse if few or distinct < sample.size / 2 else None

    def _collapse(self, batch: Batch) -> Batch:
        return batch.collapsed(self.packing.keys(batch.parts[0]))

    def n_observed(self, part: Array) -> Array:
        answers = np.diff(self.packing.levels_of_cells.indptr)
        return answers[part + self.packing.offsets].sum(axis=1)

    def _mean_counts(self, part: Array, shares: Array) -> Array:
        cells, n_cells = (part + self.packing.offsets).ravel(), self.packing.sizes.sum()
        totals = np.bincount(cells, shares.repeat(part.shape[1]), n_cells)
        return self.packing.cells_of_levels @ totals

    def by_cell(self, part: Array) -> Any:
        cells, matrix = (part + self.packing.offsets).ravel(), self.packing.levels_of_cells
        offsets = np.arange(0, len(cells) + 1, part.shape[1])
        return (
            csr_array((np.ones(len(cells)), cells, offsets), (len(part), matrix.shape[0])) @ matrix
        )

    def cost(self, k: int) -> Cost:
        groups, width = len(self.packing.sizes), padded_components(k)
        return Cost(
            (10 * groups + 20) * width,
            int(self.packing.sizes.sum()) * width,
            2 * groups,
            pair=30 * groups,
        )

    @cached_property
    def n_coordinates(self) -> int:
        return int(self.packing.n_levels.sum())

    @property
    def table_shape(self) -> tuple[int, Array]:
        return int(self.packing.sizes.sum()), self.packing.offsets

    def table(self, values: Array) -> tuple[Array, float]:
        return _apply(self.packing.levels_of_cells, super().table(values)[0]), 0.0

    def _from_table(self, totals: Array, counts: Array) -> Array:
        return _apply(self.packing.cells_of_levels, totals)

    def _totals(self, cells: Array) -> Array:
        return np.add.reduceat(cells, self.simplex_offsets, axis=2).repeat(
            self.packing.n_levels, axis=2
        )

    def expected(self, params: TableParams) -> TableMeans:
        return TableMeans(params.values)

    def n_parameters(self, k: int) -> int:
        return 0 if self.held else k * int((self.packing.n_levels - 1).sum())

    def sample(self, params: TableParams, labels: Array, rng: np.random.Generator) -> list[Array]:
        columns = []
        for levels, probabilities in zip(self.levels, self.by_column(params.values[0])):
            # Component k's distribution function, lifted by k: one search serves all rows.
            edges = probabilities.cumsum(axis=1)
            edges = edges / edges[:, -1:] + np.arange(len(edges))[:, None]
            cells = np.searchsorted(edges.ravel(), labels + rng.random(len(labels)), side="right")
            columns.append(levels[np.minimum(cells - labels * len(levels), len(levels) - 1)])
        return columns

    def impute(
        self, predictor: Any, index: int, chunk: Chunk, batch: Batch, n_threads: int
    ) -> list[Array]:
        posterior, columns = predictor.posterior(batch, n_threads), []
        tables = self.by_column(predictor.params.parts[index].values[0])
        for levels, digits, table in zip(
            self.levels, self.packing.digits(batch.parts[index]).T, tables
        ):
            gaps = digits == len(levels)
            digits[gaps] = (posterior[gaps] @ table).argmax(axis=1)
            columns.append(levels[digits])
        return columns

    def _labels(self, columns: list[Any]) -> list[Label]:
        pairs = zip(columns, self.levels)
        return [(c, "probability", level) for c, levels in pairs for level in levels.tolist()]

    def shaped(self, key: str, errors: Array, k: int) -> list[Array]:
        return [np.array(column) for column in self.by_column(errors)]
