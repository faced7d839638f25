"""The categorical family: independent items, each with its own levels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import numpy as np

from fastem._families.family import Cost
from fastem._families.levels import Inventory, Matcher, too_many_levels
from fastem._families.packing import MOST_LEVELS, Packing
from fastem._families.tabular import TableFamily, TableMeans, TableParams
from fastem._kernels.levels import UNKNOWN_DIGIT, pack
from fastem._kernels.tables import padded_components
from fastem._sources import Categories, Chunk, Table
from fastem._sources.batch import Batch
from fastem._types import Array

_COLLAPSE_FROM = 2048  # rows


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


@dataclass(frozen=True, kw_only=True, eq=False)
class CategoricalFamily(TableFamily):
    """Its cells are every column's levels, side by side."""

    unknown_is_missing: bool = False
    levels: tuple[Array, ...] = ()
    packing: Packing = None  # type: ignore[assignment]  # set by `with_levels`

    reads: ClassVar[str] = "categories"
    learnt: ClassVar = ("marginal", "levels", "packing")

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

    def widened(self, found: Inventory) -> tuple[Self, Callable[[Array, float], Array]]:
        """The family with the `found` levels too, and a function that fills in the new cells."""
        levels = tuple(
            _widened(old, found, j, name)
            for j, (old, name) in enumerate(zip(self.levels, self.names))
        )
        wider = self.with_levels(levels, True, found.n_rows)
        kept = np.concatenate([Matcher(new)(old) for new, old in zip(levels, self.levels)])
        kept += wider.starts.repeat(self.packing.n_levels)

        def widen(cells: Array, fill: float) -> Array:
            out = np.full((*cells.shape[:-1], wider.n_coordinates), fill)
            out[..., kept] = cells
            return out

        return wider if self.marginal is None else replace(
            wider, marginal=widen(self.marginal, 1e-12)
        ), widen

    @cached_property
    def _matchers(self) -> list[Matcher]:
        return [Matcher(levels) for levels in self.levels]

    @cached_property
    def starts(self) -> Array:
        """Where each column's cells start."""
        return self.packing.n_levels.cumsum() - self.packing.n_levels

    def by_column(self, cells: Array) -> list[Array]:
        return np.split(cells, self.starts[1:], axis=-1)

    def encode(
        self, chunk: Chunk, table: Table, columns: tuple[int, ...], n_threads: int
    ) -> tuple[Array, None]:
        found = cast(Categories, chunk.categories)
        tables = found.starts, self._digits(found), self.packing.groups
        codes = pack(found.codes, *tables, n_threads)
        if codes is None:
            self._check_known(chunk, table, columns)  # they may be in rows of weight 0
            lenient = replace(self, unknown_is_missing=True)
            return lenient.encode(chunk, table, columns, n_threads)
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
            sizes = np.diff(found.starts)
            digits = np.where(places < 0, (self.packing.radices - 1).repeat(sizes), places)
            digits *= self.packing.strides.repeat(sizes)
            digits[(places == -1) & (not self.unknown_is_missing)] = UNKNOWN_DIGIT
            self._last_digits.clear()
            self._last_digits[found.key] = digits
        return digits

    def _check_known(self, chunk: Chunk, table: Table, columns: tuple[int, ...]) -> None:
        counted = True if chunk.weights is None else chunk.weights > 0
        for match, column, (codes, levels, _) in zip(
            self._matchers, columns, chunk.categories or ()
        ):
            for row in np.flatnonzero((np.array([*match(levels), 0])[codes] < 0) & counted)[:1]:
                raise ValueError(
                    f"{table.place(chunk.start + row, column)}: the level "
                    f"{levels.tolist()[codes[row]]!r} was not seen in fitting. To treat it as a "
                    'missing answer, set handle_unknown="missing".'
                )

    def survey(self, part: Array, n_threads: int) -> Array:
        return np.zeros(0)

    def for_sample(self, part: Array, n_rows: int) -> tuple[Self, Array]:
        smoothed, _ = super().for_sample(part, n_rows)
        family = smoothed.with_levels(self.levels, self.packing.missing, n_rows)
        return family, self.packing.repacked(part, family.packing)

    def rearranger(self, sample: Batch, n_rows: int) -> Any:
        alone = len(sample.parts) == 1 and sample.labels is None
        if not alone or n_rows < _COLLAPSE_FROM or not self.packing.exact_keys:
            return None
        distinct = len(np.unique(self.packing.keys(sample.parts[0])))
        few = np.log2(self.packing.sizes).sum() <= np.log2(min(n_rows, 1 << 18) / 4)
        return self._collapse if few or distinct < sample.size / 2 else None

    def _collapse(self, batch: Batch) -> Batch:
        """Replace repeated rows by one with their total weight."""
        (codes,) = batch.parts
        keys, groups = np.unique(self.packing.keys(codes), return_inverse=True)
        examples = np.empty(len(keys), np.intp)
        examples[groups] = np.arange(batch.size)
        return Batch(len(keys), (codes[examples],), np.bincount(groups, batch.row_weights()))

    def n_observed(self, part: Array) -> Array:
        answers = np.diff(self.packing.levels_of_cells.indptr)
        return answers[part + self.packing.offsets].sum(axis=1)

    def _mean_counts(self, part: Array, shares: Array) -> Array:
        cells, n_cells = (part + self.packing.offsets).ravel(), self.packing.sizes.sum()
        totals = np.bincount(cells, shares.repeat(part.shape[1]), n_cells)
        return self.packing.cells_of_levels @ totals

    def _by_cell(self, part: Array) -> Any:
        from scipy.sparse import csr_array

        cells, matrix = (part + self.packing.offsets).ravel(), self.packing.levels_of_cells
        starts = np.arange(0, len(cells) + 1, part.shape[1])
        return (
            csr_array((np.ones(len(cells)), cells, starts), (len(part), matrix.shape[0])) @ matrix
        )

    def cost(self, k: int) -> Cost:
        groups, width = len(self.packing.sizes), padded_components(k)
        return Cost((10 * groups + 20) * width, int(self.packing.sizes.sum()) * width, 2 * groups)

    @cached_property
    def n_coordinates(self) -> int:
        return int(self.packing.n_levels.sum())

    @property
    def table_shape(self) -> tuple[int, Array]:
        return int(self.packing.sizes.sum()), self.packing.offsets

    def table(self, values: Array) -> tuple[Array, float]:
        return _apply(self.packing.levels_of_cells, super().table(values)[0]), 0.0

    def _from_table(self, totals: Array) -> Array:
        return _apply(self.packing.cells_of_levels, totals)

    def _totals(self, cells: Array) -> Array:
        return np.add.reduceat(cells, self.starts, axis=2).repeat(self.packing.n_levels, axis=2)

    def expected(self, params: TableParams) -> TableMeans:
        return TableMeans(params.values)

    def n_parameters(self, k: int) -> int:
        return 0 if self.parameter in self.fixed else k * int((self.packing.n_levels - 1).sum())

    def sample(self, params: TableParams, labels: Array, rng: np.random.Generator) -> list[Array]:
        columns = []
        for levels, probabilities in zip(self.levels, self.by_column(params.values[0])):
            # Component k's distribution function, lifted by k: one search serves all rows.
            edges = probabilities.cumsum(axis=1)
            edges = edges / edges[:, -1:] + np.arange(len(edges))[:, None]
            cells = np.searchsorted(edges.ravel(), labels + rng.random(len(labels)), side="right")
            columns.append(levels[np.minimum(cells - labels * len(levels), len(levels) - 1)])
        return columns
