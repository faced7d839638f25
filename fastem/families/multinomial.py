"""The multinomial family. Cell j holds column j's count."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from fastem import _checks as check
from fastem._engine.group import Coarsening, internal
from fastem._sources import Chunk, Source
from fastem._sources.batch import Ragged
from fastem._types import Array
from fastem.families.tables.counts import CountFamily, log_factorials, refuse, row_sums
from fastem.families.tables.family import TableMeans, TableParams

_SEARCH_CELLS, _SEARCH_COLUMNS = 1 << 20, 5000  # a search holds many models, so it keeps this few


def _moved(places: Array, n_cells: int, rows: Ragged) -> Ragged:
    matrix = rows.matrix()
    return Ragged(matrix.indptr, places[matrix.indices], matrix.data, n_cells)


@dataclass(frozen=True, eq=False)
class Multinomial(CountFamily):
    """Counts that share out each row's total among the columns."""

    trials: int = internal(1)  # in a row drawn by `sample`

    learnt: ClassVar = (*CountFamily.learnt, "trials")
    support: ClassVar = ("n_trials",)
    compositional: ClassVar = True

    def _checked(self, values: Mapping[str, Any], spelling: str, k: int) -> Array:
        name = spelling.format("probabilities")
        return check.distribution(name, values["probabilities"], (k, len(self.names)))

    def published(self, params: TableParams) -> dict[str, Any]:
        return super().published(params) | {"n_trials": self.trials}

    def restored(self, values: Mapping[str, Any], spelling: str, k: int) -> tuple[Self, Any]:
        trials = check.integer(name := spelling.format("n_trials"), values.get("n_trials", 1), 0)
        if trials > 2**62:
            raise check.refuse(name, "at most 2**62", trials)
        return replace(self, trials=trials), super().restored(values, spelling, k)[1]

    def absent(self, values: Mapping[str, Any]) -> list[str]:
        return super().absent({"n_trials": 1, **values})

    def encode(
        self, chunk: Chunk, source: Source, columns: tuple[int, ...], n_threads: int
    ) -> tuple[Ragged, Array]:
        rows = Ragged.of(self._counts(chunk, source, columns))
        why = "A multinomial row needs its total: use 0 for none, or model the columns as Poisson."
        refuse(chunk, source, columns, np.isnan(rows.values), why)
        ways = log_factorials(row_sums(rows, rows.values))
        return rows, ways - row_sums(rows, log_factorials(rows.values))

    def calibrated(self, survey: Array, n_rows: int, sample: Ragged, weights: Array) -> Self:
        if not survey.any():
            raise ValueError("Every count is 0, so there are no proportions to estimate.")
        trials = round(np.clip(np.average(sample.matrix().sum(axis=1), weights=weights), 1, 2**62))
        return replace(super().calibrated(survey, n_rows, sample, weights), trials=trials)

    def coarser(self, k: int) -> Coarsening | None:
        """The commonest columns, and all the others as one. Those tell little about the groups."""
        n_common = max(_SEARCH_CELLS // k, _SEARCH_COLUMNS)
        if len(self.names) <= 2 * n_common:
            return None
        commonest = np.sort(np.argsort(-self.marginal, kind="stable")[:n_common])
        places = np.full(len(self.names), n_common)
        places[commonest] = np.arange(n_common)
        marginal = np.bincount(places, self.marginal)
        shares = self.marginal / marginal[places]
        return Coarsening(
            replace(self, names=self.names[: n_common + 1], marginal=marginal),
            partial(_moved, places, n_common + 1),
            lambda params: TableParams(params.values[..., places] * shares),
        )

    def n_observed(self, part: Ragged) -> Array:
        return np.full(len(part.offsets) - 1, part.n_cells)

    @property
    def n_coordinates(self) -> int:
        return len(self.names)

    def expected(self, params: TableParams) -> TableMeans:
        return TableMeans(params.values * self.trials)

    def n_parameters(self, k: int) -> int:
        return 0 if self.held else k * (len(self.names) - 1)

    def sample(self, params: TableParams, labels: Array, rng: np.random.Generator) -> Array:
        probabilities = params.values[0] / params.values[0].sum(axis=1, keepdims=True)
        return rng.multinomial(self.trials, probabilities[labels])

    def _filling(self, params: TableParams, posterior: Array, counts: Array) -> Array:
        """No count may be missing."""
        return counts
