"""What families of counts share. Their rows stay sparse."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
lazy from scipy.special import gammaln

from fastem._engine.group import Cost, internal
from fastem._kernels.tables import padded_components
from fastem._sources import Chunk, Source
from fastem._sources.batch import Batch, Ragged
from fastem._types import Array
from fastem.families.tables.family import TableFamily, TableParams


def log_factorials(values: Array) -> Array:
    if values.max(initial=0) < values.size:  # counts repeat, and a look-up is far quicker
        return gammaln(np.arange(1, values.max() + 2))[values.astype(np.intp)]
    return gammaln(values + 1)


def row_sums(rows: Ragged, values: Array) -> Array:
    """`values` has one item for each of the rows' entries, counted from their first."""
    sums = np.add.reduceat(np.append(values, 0.0), rows.offsets[:-1] - rows.offsets[0])
    return np.where(np.diff(rows.offsets) > 0, sums, 0.0)


def refuse(chunk: Chunk, source: Source, columns: tuple[int, ...], bad: Array, why: str) -> None:
    """`bad` has a flag for each entry of the chunk's counts."""
    for entry in np.flatnonzero(bad)[:1]:
        row = int(np.searchsorted(chunk.counts.indptr, entry, side="right")) - 1
        place = source.place(chunk.start + row, columns[chunk.counts.indices[entry]])
        raise ValueError(f"{place}: the count is {chunk.counts.data[entry]}. {why}")


@dataclass(frozen=True, kw_only=True, eq=False)
class CountFamily(TableFamily):
    entries: float = internal(1.0)  # in an average row

    role: ClassVar = "counts"
    learnt: ClassVar[tuple[str, ...]] = ("marginal", "entries")
    largest_power: ClassVar[int] = 53  # of two, that a count may reach

    def _counts(self, chunk: Chunk, source: Source, columns: tuple[int, ...]) -> Any:
        too_large = chunk.counts.data > 2.0**self.largest_power
        refuse(chunk, source, columns, too_large, f"Counts go up to 2**{self.largest_power}.")
        return chunk.counts

    def survey(self, total: Any, part: Ragged, weights: Array | None, n_threads: int) -> Array:
        """How many entries each cell has."""
        own = np.bincount(part.cells[part.offsets[0] : part.offsets[-1]], minlength=part.n_cells)
        return own if total is None else total + own

    def _unobserved(self, survey: Array, n_rows: int) -> Array:
        """Flags for the columns that are missing in every row."""
        return np.zeros(0, bool)

    def calibrated(self, survey: Array, n_rows: int, sample: Ragged, weights: Array) -> Self:
        for j in np.flatnonzero(self._unobserved(survey, n_rows)):
            raise ValueError(f"Column {self.names[j]} has no observed value. Leave it out.")
        group = super().calibrated(survey, n_rows, sample, weights)
        return replace(group, entries=survey.sum() / n_rows)

    def by_cell(self, part: Ragged) -> Any:
        return part.matrix()

    def cost(self, k: int) -> Cost:
        width, row_bytes = padded_components(k), int(12 * self.entries) + 16
        return Cost(
            (12 * self.entries + 20) * width,
            self.n_coordinates * width,
            row_bytes,
            pair=40 * self.entries,
        )

    def _filling(self, params: TableParams, posterior: Array, counts: Array) -> Array:
        """The expected value of each of the rows' `counts`."""
        raise self.lacks("impute")

    def impute(
        self, predictor: Any, index: int, chunk: Chunk, batch: Batch, n_threads: int
    ) -> Array:
        counts, posterior = chunk.counts.toarray(), predictor.posterior(batch, n_threads)
        filling = self._filling(predictor.params.parts[index], posterior, counts)
        return np.where(np.isnan(counts), filling, counts)
