"""The binomial family. Cells 2j and 2j + 1 hold column j's successes and failures."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastem import _checks as check
from fastem._engine.scores import Label
from fastem._sources import Chunk, Source
from fastem._sources.batch import Ragged
from fastem._types import Array
from fastem.families.tables.counts import CountFamily, log_factorials
from fastem.families.tables.family import TableMeans, TableParams


@dataclass(frozen=True, eq=False)
class Binomial(CountFamily):
    """Independent counts of successes. `trials` is a number, or the name of a column."""

    trials: int | str

    @property
    def conditions(self) -> tuple[str, ...]:
        return (self.trials,) if isinstance(self.trials, str) else ()

    @property
    def d(self) -> int:
        return len(self.names) - len(self.conditions)

    def bound(self, names: tuple[str, ...], fixed: frozenset[str], estimator: Any) -> Self:
        if not self.conditions:
            check.integer("Binomial's trials", self.trials, 1, ", or the name of a column")
        return super().bound(names, fixed, estimator)

    def _checked(self, values: Mapping[str, Any], spelling: str, k: int) -> Array:
        p = check.bounded(spelling.format("probabilities"), values["probabilities"], (k, self.d), 1)
        return np.stack([p, 1 - p], axis=2).reshape(k, -1)

    def shaped(self, key: str, errors: Array, k: int) -> Array:
        return errors[:, ::2].copy()

    def encode(
        self, chunk: Chunk, source: Source, columns: tuple[int, ...], n_threads: int
    ) -> tuple[Ragged, Array]:
        counts = self._counts(chunk, source, columns).toarray()
        successes = counts[:, : self.d]
        failures = (counts[:, self.d :] if self.conditions else self.trials) - successes
        for row, j in np.argwhere(failures < 0)[:1]:
            raise ValueError(
                f"{source.place(chunk.start + row, columns[j])}: the count is "
                f"{counts[row, j]:.0f}, but there are "
                f"only {counts[row, j] + failures[row, j]:.0f} trials."
            )
        seen = ~np.isnan(failures)  # successes say nothing if their trials are missing
        pairs = np.where(seen[..., None], np.stack([successes, failures], axis=2), 0.0)
        ways = log_factorials(pairs.sum(axis=2)) - log_factorials(pairs).sum(axis=2)
        pairs = pairs.reshape(chunk.size, -1)
        starts = np.append(0, np.count_nonzero(pairs, axis=1).cumsum())
        return Ragged(starts, pairs.nonzero()[1], pairs[pairs > 0], 2 * self.d), ways.sum(axis=1)

    def _unobserved(self, survey: Array, n_rows: int) -> Array:
        return survey.reshape(-1, 2).sum(axis=1) == 0

    def n_observed(self, part: Ragged) -> Array:
        return np.count_nonzero(part.matrix().toarray().reshape(-1, self.d, 2).sum(axis=2), axis=1)

    @property
    def n_coordinates(self) -> int:
        return 2 * self.d

    def _totals(self, cells: Array) -> Array:
        return (cells[..., ::2] + cells[..., 1::2]).repeat(2, axis=2)

    def expected(self, params: TableParams) -> TableMeans:
        if self.conditions:
            raise self.lacks(
                f'go on from its parameters alone, without the trials in "{self.trials}"'
            )
        return TableMeans(params.values * self.trials)

    def n_parameters(self, k: int) -> int:
        return k * self.d

    def sample(self, params: TableParams, labels: Array, rng: np.random.Generator) -> Array:
        if self.conditions:
            raise self.lacks(f'sample, since it does not model the trials in "{self.trials}"')
        return rng.binomial(int(self.trials), params.values[0, labels, ::2])

    def _filling(self, params: TableParams, posterior: Array, counts: Array) -> Array:
        """Missing trials stay missing, and so do their successes."""
        trials, means = counts[:, self.d :], posterior @ params.values[0, :, ::2]
        return np.hstack([means * (trials if self.conditions else self.trials), trials])

    @property
    def simplex_starts(self) -> Array:
        return 2 * np.arange(self.d)

    def _labels(self, columns: list[Any]) -> list[Label]:
        outcomes = "success", "failure"
        return [(column, "probability", kind) for column in columns[: self.d] for kind in outcomes]
