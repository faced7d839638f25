"""From a table's columns to batches for the families that model them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fastem._families.family import Family
from fastem._families.gaussian.floors import LARGEST
from fastem._sources import Budget, Chunk, Request, Table
from fastem._sources.batch import Batch
from fastem._sources.stream import Stream, stream_of
from fastem._types import Array

_PIECE = 1 << 16  # rows


class Input(NamedTuple):
    """A table, and what to read from it."""

    table: Table
    columns: tuple[tuple[int, ...], ...]  # for each family
    budget: Budget
    n_threads: int
    weights: int | Array | None = None
    labels: int | Array | None = None
    keep: tuple[int, ...] = ()
    every_row: bool = False

    def chunks(self, families: tuple[Family, ...]) -> Stream[Chunk]:
        wanted = {family.reads: columns for family, columns in zip(families, self.columns)}
        known = [levels for family in families for levels in getattr(family, "levels", ())]
        extras = {"weights": self.weights, "labels": self.labels, "keep": self.keep}
        request = Request(levels=known, every_row=self.every_row, **extras, **wanted)  # type: ignore[arg-type]
        return stream_of(self.table, request, self.budget)

    def encoder(self, families: tuple[Family, ...]) -> Encoder:
        return Encoder(
            families, self.columns, self.table, self.n_threads if self.table.local else 1
        )


class Encoder(NamedTuple):
    families: tuple[Family, ...]
    columns: tuple[tuple[int, ...], ...]
    table: Table  # only to name places
    n_threads: int = 1

    def __call__(self, chunk: Chunk) -> Batch:
        parts, constants = [], None
        for family, columns in zip(self.families, self.columns):
            part, own = family.encode(chunk, self.table, columns, self.n_threads)
            parts.append(part)
            constants = constants if own is None else own  # one family at most reads counts
        return Batch(chunk.size, tuple(parts), chunk.weights, chunk.labels, constants)

    def live_rows(self, n_components: int, chunks: Iterable[Chunk]) -> Iterator[Batch]:
        """Batches without the rows of weight 0."""
        for chunk in chunks:
            self._check_labels(chunk, n_components)
            batch = self(chunk)
            if batch.weights is None or batch.weights.all():
                yield batch
                continue
            for start in range(0, batch.size, _PIECE):
                live = np.flatnonzero(batch.weights[start : start + _PIECE])
                if len(live):
                    yield batch.pick(start + live)

    def _check_labels(self, chunk: Chunk, n_components: int) -> None:
        if chunk.labels is not None and chunk.labels.max() >= n_components:
            row = int(np.argmax(chunk.labels >= n_components))
            raise ValueError(
                f"{self.table.place(chunk.start + row)}: the label is {chunk.labels[row]}, but "
                "with "
                f"{n_components} components labels go from 0 to {n_components - 1}, or -1 if "
                "unknown."
            )

    def check_range(self, chunk: Chunk, rows: Array | None = None) -> None:
        """Refuse the first number among `rows`, or all rows, that is infinite or nearly so."""
        if chunk.numbers is None:
            return
        rows = np.arange(chunk.size) if rows is None else rows
        for start in range(0, len(rows), _PIECE):
            numbers = chunk.numbers[rows[start : start + _PIECE]].astype(np.float64)
            for row, j in np.argwhere(np.abs(numbers) > LARGEST)[:1]:
                value = numbers[row, j]
                place = self.table.place(chunk.start + int(rows[start + row]), self.columns[0][j])
                if np.isinf(value):
                    raise ValueError(
                        f"{place}: the value is {value}. Replace infinity by NaN if it is missing."
                    )
                raise ValueError(
                    f"{place}: {value:.3g} is beyond {LARGEST:.0e}, so float64 cannot hold the "
                    "column's variance. Change its units."
                )
