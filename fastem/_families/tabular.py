"""What categorical columns and counts have in common: a log density that sums table entries.

Statistics are each component's mean count in every cell, and parameters are one probability or
rate for each cell, so all that a subclass adds is its encoding and how it normalises.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastem._families.family import Family
from fastem._families.trees import ratio, where
from fastem._sources.batch import Batch
from fastem._types import Array

DEFAULT_ALPHA = 1e-10
"""Enough to keep every log density finite, and too little to move a log-likelihood."""

_SAMPLE_ALPHA = 0.05  # a zero never recovers under EM, and a sample has many false ones


class TableParams(NamedTuple):
    values: Array  # (models, components, cells): probabilities or rates


class TableMeans(NamedTuple):
    means: Array  # (models, components, cells): E[count in the cell]


def logarithm(values: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(values)


@dataclass(frozen=True, kw_only=True, eq=False)
class TableFamily(Family):
    alpha: float = DEFAULT_ALPHA
    prior: bool = False  # whether to add one average row, shared among the components
    marginal: Array = None  # type: ignore[assignment]  # the data's mean in each cell; see `calibrated`

    Params: ClassVar[Any] = TableParams
    learnt: ClassVar[tuple[str, ...]] = ("marginal",)
    parameter: ClassVar[str] = "probabilities"

    def _estimates(self, means: Array, counts: Array) -> tuple[Array, Array]:
        """The numerators and denominators of the M step."""
        cells = means * counts + self._pseudo_counts(counts.shape[1])
        return cells, self._totals(cells)

    def _totals(self, cells: Array) -> Array:
        return cells.sum(axis=2, keepdims=True)

    @abstractmethod
    def _by_cell(self, part: Any) -> Any:
        """The rows' counts in each cell, as a SciPy sparse array."""

    def calibrated(self, survey: Array, n_rows: int, sample: Any, weights: Array) -> Self:
        means = self._by_cell(sample).T @ (weights / weights.sum())
        return replace(self, marginal=0.99 * means + 0.01 * means.mean())

    def adapted(self, survey: Array, part: Any, batch: Batch) -> Self:
        if self.marginal is not None or not self.prior:
            return self
        return TableFamily.calibrated(self, survey, batch.size, part, batch.row_weights())

    def for_sample(self, part: Any, n_rows: int) -> tuple[Self, Any]:
        return replace(self, alpha=max(self.alpha, _SAMPLE_ALPHA)), part

    def _pseudo_counts(self, k: int) -> Array | float:
        return self.alpha + self.marginal / k if self.prior else self.alpha

    def maximise(
        self, stats: TableMeans, counts: Array, previous: TableParams | None, n_threads: int = 1
    ) -> TableParams:
        if previous and self.parameter in self.fixed:
            return previous
        cells, totals = self._estimates(stats.means, counts[..., None])
        values = ratio(cells, totals)
        if previous and not totals.all():
            values = where(np.broadcast_to(totals > 0, values.shape), values, previous.values)
        return TableParams(values)

    def log_prior(self, params: TableParams) -> Array | float:
        if not (self.alpha or self.prior):
            return 0.0
        logs = np.maximum(params.values, np.finfo(float).tiny)  # a start may hold zeros
        return (self._pseudo_counts(logs.shape[1]) * np.log(logs, out=logs).sum(axis=1)).sum(axis=1)

    def merge(self, a: TableMeans, b: TableMeans, share: Array) -> TableMeans:
        return TableMeans(a.means + share[..., None] * (b.means - a.means))

    def to_vector(self, stats: TableMeans) -> Array:
        """Square roots: the information is then constant, and a zero is no longer an edge."""
        return np.sqrt(stats.means)

    def from_vector(self, vector: Array) -> TableMeans:
        return TableMeans(np.square(vector))

    def gradient(self, params: TableParams, step: Array) -> Array:
        return 4 * step

    def around(self, rows: Any, shape: tuple[int, int]) -> TableMeans:
        return TableMeans(
            (0.7 * self.marginal + 0.3 * self._by_cell(rows).toarray()).reshape(*shape, -1)
        )

    def split(self, stats: TableMeans, rng: np.random.Generator) -> tuple[TableMeans, TableMeans]:
        means, tilt = (
            0.9 * stats.means + 0.1 * self.marginal,
            rng.uniform(-0.7, 0.7, stats.means.shape),
        )
        return TableMeans(means * (1 + tilt)), TableMeans(means * (1 - tilt))
