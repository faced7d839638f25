"""The Poisson family. Cell j holds column j's count, and cell d + j marks it missing."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from fastem._engine.scores import Label
from fastem._sources import Chunk, Source
from fastem._sources.batch import Ragged
from fastem._types import Array
from fastem.families.tables.counts import CountFamily, log_factorials, row_sums
from fastem.families.tables.family import TableMeans, TableParams, logarithm


@dataclass(frozen=True, eq=False)
class Poisson(CountFamily):
    """Independent counts, each with a variance equal to its mean."""

    parameters: ClassVar = ("rates",)
    fixable: ClassVar = {"rates": "rates"}

    def encode(
        self, chunk: Chunk, source: Source, columns: tuple[int, ...], n_threads: int
    ) -> tuple[Ragged, Array]:
        rows, d = Ragged.of(self._counts(chunk, source, columns)), len(self.names)
        gaps = np.isnan(rows.values)
        rows = Ragged(rows.offsets, rows.cells + gaps * d, np.where(gaps, 1.0, rows.values), 2 * d)
        return rows, -row_sums(rows, log_factorials(rows.values))

    def _unobserved(self, survey: Array, n_rows: int) -> Array:
        return survey[len(self.names) :] == n_rows

    def calibrated(self, survey: Array, n_rows: int, sample: Ragged, weights: Array) -> Self:
        """The shares of missing cells are no counts, and must not be smoothed towards those."""
        group, d = super().calibrated(survey, n_rows, sample, weights), len(self.names)
        gaps = self._mean_counts(sample, weights / weights.sum())[d:]
        return replace(group, marginal=np.append(group.marginal[:d], gaps))

    def n_observed(self, part: Ragged) -> Array:
        gaps = part.cells[part.offsets[0] : part.offsets[-1]] >= len(self.names)
        return len(self.names) - row_sums(part, gaps).astype(np.int64)

    @property
    def n_values(self) -> int:
        return len(self.names)

    @property
    def n_coordinates(self) -> int:
        return 2 * len(self.names)

    def table(self, values: Array) -> tuple[Array, Array]:
        """Every row pays each column's rate, and a missing cell earns it back."""
        return np.concatenate([logarithm(values), values], 2).swapaxes(1, 2), -values.sum(axis=2)

    def pseudo_counts(self, k: int) -> Array | float:
        return self.alpha + self.marginal[: len(self.names)] / k if self.prior else self.alpha

    def _estimates(self, means: Array, counts: Array) -> tuple[Array, Array]:
        events, gaps = np.split(means, 2, axis=2)
        seen = np.where(gaps < 1 - 1e-9, 1 - gaps, 0.0)  # the rest is rounding
        k = counts.shape[1]
        return events * counts + self.pseudo_counts(k), seen * counts + self.prior / k

    def log_prior(self, params: TableParams) -> Array:
        exposure = self.prior / params.values.shape[1]
        return super().log_prior(params) - exposure * params.values.sum(axis=(1, 2))

    def expected(self, params: TableParams) -> TableMeans:
        return TableMeans(np.concatenate([params.values, np.zeros_like(params.values)], axis=2))

    def n_parameters(self, k: int) -> int:
        return 0 if self.held else k * len(self.names)

    def sample(self, params: TableParams, labels: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(params.values[0][labels])

    def _filling(self, params: TableParams, posterior: Array, counts: Array) -> Array:
        return posterior @ params.values[0]

    @property
    def simplex_offsets(self) -> None:
        return None

    def _labels(self, columns: list[Any]) -> list[Label]:
        return [(column, "rate", None) for column in columns]
