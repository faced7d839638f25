"""Families for counts: one multinomial over all the columns, or a Poisson in each.

Rows stay sparse. Cell j holds column j's count; for Poisson columns, cell d + j marks it missing.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from fastem._families.family import Coarsening, Cost
from fastem._families.tabular import TableFamily, TableMeans, TableParams, logarithm
from fastem._kernels.tables import padded_components
from fastem._sources import Chunk, Table
from fastem._sources.batch import Ragged
from fastem._types import Array

_LARGEST = 2.0**53
_SEARCH_CELLS, _SEARCH_COLUMNS = 1 << 20, 5000  # a search holds many models, so it keeps this few


def _log_factorials(values: Array) -> Array:
    from scipy.special import gammaln

    if values.max(initial=0) < len(values):  # counts repeat, and a look-up is far quicker
        return gammaln(np.arange(1, values.max() + 2))[values.astype(np.intp)]
    return gammaln(values + 1)


def _row_sums(rows: Ragged, values: Array) -> Array:
    """`values` has one item for each of the rows' entries, counted from their first."""
    sums = np.add.reduceat(np.append(values, 0.0), rows.starts[:-1] - rows.starts[0])
    return np.where(np.diff(rows.starts) > 0, sums, 0.0)


def _moved(places: Array, n_cells: int, rows: Ragged) -> Ragged:
    matrix = rows.matrix()
    return Ragged(matrix.indptr, places[matrix.indices], matrix.data, n_cells)


def _refuse(chunk: Chunk, table: Table, columns: tuple[int, ...], bad: Array, why: str) -> None:
    for entry in np.flatnonzero(bad)[:1]:
        row = int(np.searchsorted(chunk.counts.indptr, entry, side="right")) - 1
        place = table.place(chunk.start + row, columns[chunk.counts.indices[entry]])
        raise ValueError(f"{place}: the count is {chunk.counts.data[entry]}. {why}")


@dataclass(frozen=True, kw_only=True, eq=False)
class _CountFamily(TableFamily):
    entries: float = 1.0  # in an average row

    reads: ClassVar[str] = "counts"
    learnt: ClassVar[tuple[str, ...]] = ("marginal", "entries")

    def _rows(self, chunk: Chunk, table: Table, columns: tuple[int, ...]) -> Ragged:
        _refuse(chunk, table, columns, chunk.counts.data > _LARGEST, "Counts go up to 2**53.")
        return Ragged.of(chunk.counts)

    def survey(self, part: Ragged, n_threads: int) -> Array:
        """How many entries each cell has."""
        return np.bincount(part.cells[part.starts[0] : part.starts[-1]], minlength=part.n_cells)

    def calibrated(self, survey: Array, n_rows: int, sample: Ragged, weights: Array) -> Self:
        return replace(
            super().calibrated(survey, n_rows, sample, weights), entries=survey.sum() / n_rows
        )

    def _by_cell(self, part: Ragged) -> Any:
        return part.matrix()

    def cost(self, k: int) -> Cost:
        width = padded_components(k)
        return Cost(
            (12 * self.entries + 20) * width,
            self.n_coordinates * width,
            int(12 * self.entries) + 16,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class MultinomialFamily(_CountFamily):
    trials: int = 1  # in a row drawn by `sample`

    learnt: ClassVar = (*_CountFamily.learnt, "trials")

    def encode(
        self, chunk: Chunk, table: Table, columns: tuple[int, ...], n_threads: int
    ) -> tuple[Ragged, Array]:
        rows = self._rows(chunk, table, columns)
        why = "A multinomial row needs its total: use 0 for none, or model the columns as Poisson."
        _refuse(chunk, table, columns, np.isnan(rows.values), why)
        ways = _log_factorials(_row_sums(rows, rows.values))
        return rows, ways - _row_sums(rows, _log_factorials(rows.values))

    def calibrated(self, survey: Array, n_rows: int, sample: Ragged, weights: Array) -> Self:
        if not survey.any():
            raise ValueError("Every count is 0, so there are no proportions to estimate.")
        trials = round(np.clip(np.average(sample.matrix().sum(axis=1), weights=weights), 1, 2**62))
        return replace(super().calibrated(survey, n_rows, sample, weights), trials=trials)

    def coarser(self, k: int) -> Coarsening | None:
        """The commonest columns, and all the others as one. Those tell little about the groups."""
        n_kept = max(_SEARCH_CELLS // k, _SEARCH_COLUMNS)
        if len(self.names) <= 2 * n_kept:
            return None
        kept = np.sort(np.argsort(-self.marginal, kind="stable")[:n_kept])
        places = np.full(len(self.names), n_kept)
        places[kept] = np.arange(n_kept)
        marginal = np.bincount(places, self.marginal)
        shares = self.marginal / marginal[places]
        return Coarsening(
            replace(self, names=self.names[: n_kept + 1], marginal=marginal),
            partial(_moved, places, n_kept + 1),
            lambda params: TableParams(params.values[..., places] * shares),
        )

    def n_observed(self, part: Ragged) -> Array:
        return np.full(len(part.starts) - 1, part.n_cells)

    @property
    def n_coordinates(self) -> int:
        return len(self.names)

    def expected(self, params: TableParams) -> TableMeans:
        return TableMeans(params.values * self.trials)

    def n_parameters(self, k: int) -> int:
        return 0 if self.parameter in self.fixed else k * (len(self.names) - 1)

    def sample(self, params: TableParams, labels: Array, rng: np.random.Generator) -> Array:
        probabilities = params.values[0] / params.values[0].sum(axis=1, keepdims=True)
        return rng.multinomial(self.trials, probabilities[labels])


@dataclass(frozen=True, kw_only=True, eq=False)
class PoissonFamily(_CountFamily):
    parameter: ClassVar[str] = "rates"

    def encode(
        self, chunk: Chunk, table: Table, columns: tuple[int, ...], n_threads: int
    ) -> tuple[Ragged, Array]:
        rows, d = self._rows(chunk, table, columns), len(self.names)
        gaps = np.isnan(rows.values)
        rows = Ragged(rows.starts, rows.cells + gaps * d, np.where(gaps, 1.0, rows.values), 2 * d)
        return rows, -_row_sums(rows, _log_factorials(rows.values))

    def calibrated(self, survey: Array, n_rows: int, sample: Ragged, weights: Array) -> Self:
        for j in np.flatnonzero(survey[len(self.names) :] == n_rows):
            raise ValueError(f"Column {self.names[j]} has no observed value. Leave it out.")
        return super().calibrated(survey, n_rows, sample, weights)

    def n_observed(self, part: Ragged) -> Array:
        gaps = part.cells[part.starts[0] : part.starts[-1]] >= len(self.names)
        return len(self.names) - _row_sums(part, gaps).astype(np.int64)

    @property
    def n_values(self) -> int:
        return len(self.names)

    @property
    def n_coordinates(self) -> int:
        return 2 * len(self.names)

    def table(self, values: Array) -> tuple[Array, Array]:
        """Every row pays each column's rate, and a missing cell earns it back."""
        return np.concatenate([logarithm(values), values], 2).swapaxes(1, 2), -values.sum(axis=2)

    def _pseudo_counts(self, k: int) -> Array | float:
        return self.alpha + self.marginal[: len(self.names)] / k if self.prior else self.alpha

    def _estimates(self, means: Array, counts: Array) -> tuple[Array, Array]:
        events, gaps = np.split(means, 2, axis=2)
        seen = np.where(gaps < 1 - 1e-9, 1 - gaps, 0.0)  # the rest is rounding
        k = counts.shape[1]
        return events * counts + self._pseudo_counts(k), seen * counts + self.prior / k

    def log_prior(self, params: TableParams) -> Array:
        exposure = self.prior / params.values.shape[1]
        return super().log_prior(params) - exposure * params.values.sum(axis=(1, 2))

    def expected(self, params: TableParams) -> TableMeans:
        return TableMeans(np.concatenate([params.values, np.zeros_like(params.values)], axis=2))

    def n_parameters(self, k: int) -> int:
        return 0 if self.parameter in self.fixed else k * len(self.names)

    def sample(self, params: TableParams, labels: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(params.values[0][labels])
