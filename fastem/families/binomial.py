"""The binomial family. Values and statistics 2j and 2j + 1 are column j's successes and failures.

Rows leave their failures unsaid, which halves what a pass reads. Their cell j holds the successes,
cell d + j the trials of a missing count, and cell 2d the trials if those vary.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
lazy from scipy.sparse import csr_array

from fastem import _checks as check
from fastem._engine.scores import Label
from fastem._sources import Chunk, Source
from fastem._sources.batch import Batch, Ragged
from fastem._types import Array
from fastem.families.tables.counts import CountFamily, log_factorials, row_sums
from fastem.families.tables.family import TableMeans, TableParams

_COLLAPSE_FROM, _COLLAPSED_COLUMNS = 8192, 6  # rows; and columns, beyond which rows seldom repeat


def _collapsed(batch: Batch) -> Batch:
    cells = batch.parts[0].matrix().toarray().astype(np.int64)
    sizes = cells.max(axis=0) + 1
    exact = np.log2(sizes).sum() <= 62
    return batch.collapsed(np.ravel_multi_index(cells.T, sizes)) if exact else batch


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
        gaps = np.isnan(failures)  # successes say nothing if their trials are missing
        successes, failures = np.where(gaps, 0.0, [successes, failures])
        ways = (
            log_factorials(successes + failures)
            - log_factorials(successes)
            - log_factorials(failures)
        )
        varying = np.nan_to_num(counts[:, self.d :])
        cells = np.hstack(
            [successes, gaps * (varying if self.conditions else self.trials), varying]
        )
        entries = np.hstack([successes > 0, gaps, varying > 0])
        offsets = np.append(0, entries.sum(axis=1).cumsum())
        rows = Ragged(offsets, entries.nonzero()[1], cells[entries], cells.shape[1])
        return rows, ways.sum(axis=1)

    def rearranger(self, index: int, sample: Batch, n_rows: int) -> Any:
        """Few columns have few distinct rows."""
        if len(sample.parts) > 1 or sample.labels is not None or self.d > _COLLAPSED_COLUMNS:
            return None
        return (
            _collapsed
            if n_rows > _COLLAPSE_FROM and _collapsed(sample).size < sample.size / 2
            else None
        )

    def _unobserved(self, survey: Array, n_rows: int) -> Array:
        return survey[self.d : 2 * self.d] == n_rows

    def n_observed(self, part: Ragged) -> Array:
        gaps = part.cells[part.offsets[0] : part.offsets[-1]] // self.d == 1
        return self.d - row_sums(part, gaps).astype(np.int64)

    @property
    def table_shape(self) -> tuple[int, None]:
        return 2 * self.d + len(self.conditions), None

    def table(self, values: Array) -> tuple[Array, Array | float]:
        """Every trial is paid for as a failure, and a success or a missing count earns it back."""
        logs = np.log(np.maximum(values, np.finfo(float).tiny))
        hit, miss = logs[..., ::2], logs[..., 1::2]
        trial = miss.sum(axis=2, keepdims=True)
        cells = np.concatenate([hit - miss, -miss, *[trial] * len(self.conditions)], axis=2)
        return cells.swapaxes(1, 2), 0.0 if self.conditions else trial[..., 0] * self.trials

    def _from_table(self, totals: Array, counts: Array) -> Array:
        successes, unseen, varying = np.split(totals, [self.d, 2 * self.d], axis=1)
        trials = varying if self.conditions else counts[:, None] * self.trials
        failures = np.maximum(trials - unseen - successes, 0)
        return np.stack([successes, failures], axis=2).reshape(len(totals), 2 * self.d, -1)

    def by_cell(self, part: Ragged) -> Any:
        return csr_array(
            self._from_table(part.matrix().toarray()[..., None], np.ones((1, 1)))[..., 0]
        )

    @property
    def n_coordinates(self) -> int:
        return 2 * self.d

    def _totals(self, cells: Array) -> Array:
        return (cells[..., ::2] + cells[..., 1::2]).repeat(2, axis=2)

    @property
    def generative(self) -> bool:
        return not self.conditions

    def expected(self, params: TableParams) -> Any:
        if self.conditions:
            return super().expected(params)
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
    def simplex_offsets(self) -> Array:
        return 2 * np.arange(self.d)

    def _labels(self, columns: list[Any]) -> list[Label]:
        outcomes = "success", "failure"
        return [(column, "probability", kind) for column in columns[: self.d] for kind in outcomes]
