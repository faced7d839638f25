"""Rows in the form that kernels read, and ways to cut a stream of them at fixed places."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array, vstack

from fastem._types import Array


class Ragged:
    """Sparse rows that, unlike SciPy's, can be sliced without a copy."""

    def __init__(self, offsets: Array, cells: Array, values: Array, n_cells: int) -> None:
        self.offsets = np.ascontiguousarray(offsets, np.int64)
        self.cells = np.ascontiguousarray(cells, np.uint32)
        self.values, self.n_cells = np.ascontiguousarray(values, np.float64), n_cells

    @classmethod
    def of(cls, matrix: Any) -> Ragged:
        return cls(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])

    @property
    def nbytes(self) -> int:
        return int(self.offsets.nbytes + 12 * (self.offsets[-1] - self.offsets[0]))

    def matrix(self) -> Any:
        used = slice(self.offsets[0], self.offsets[-1])
        entries = self.values[used], self.cells[used], self.offsets - self.offsets[0]
        return csr_array(entries, shape=(len(self.offsets) - 1, self.n_cells))

    def __getitem__(self, rows: slice | Array) -> Ragged:
        if not isinstance(rows, slice):
            return Ragged.of(self.matrix()[rows])
        start, stop, _ = rows.indices(len(self.offsets) - 1)
        return Ragged(self.offsets[start : stop + 1], self.cells, self.values, self.n_cells)


class Batch(NamedTuple):
    size: int
    parts: tuple[Any, ...]  # an array or a Ragged for each group of columns
    weights: Array | None = None
    labels: Array | None = None
    constants: Array | None = None  # the part of each row's log density that has no parameters

    def pick(self, rows: slice | Array) -> Batch:
        """Rows by a slice, which copies nothing, or by their positions."""
        size = len(range(self.size)[rows]) if isinstance(rows, slice) else len(rows)
        rest = (None if field is None else field[rows] for field in self[2:])
        return Batch(size, tuple(_rows_of(part, rows) for part in self.parts), *rest)

    def collapsed(self, keys: Array) -> Batch:
        """Rows with equal `keys` as one, with their total weight."""
        distinct, places = np.unique(keys, return_inverse=True)
        examples = np.empty(len(distinct), np.intp)
        examples[places] = np.arange(self.size)
        return self.pick(examples)._replace(weights=np.bincount(places, self.row_weights()))

    def row_weights(self) -> Array:
        return np.ones(self.size) if self.weights is None else self.weights


def _rows_of(part: Any, rows: slice | Array) -> Any:
    """On short rows, `take` is thrice as quick as an index."""
    return part[rows] if isinstance(rows, slice) or isinstance(part, Ragged) else part.take(rows, 0)


def _join(pieces: Sequence[Any]) -> Any:
    if isinstance(pieces[0], Ragged):
        return Ragged.of(vstack([piece.matrix() for piece in pieces], format="csr"))
    return np.concatenate(pieces)


def _join_optional(
    pieces: Sequence[Array | None], sizes: Sequence[int], default: float
) -> Array | None:
    if all(piece is None for piece in pieces):
        return None
    return np.concatenate([np.full(n, default) if p is None else p for p, n in zip(pieces, sizes)])


def concatenate(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    sizes, parts, *rest = zip(*batches)
    optional = (
        _join_optional(field, sizes, default) for field, default in zip(rest, (1.0, -1, 0.0))
    )
    return Batch(sum(sizes), tuple(map(_join, zip(*parts))), *optional)


def in_multiples(batches: Iterable[Batch], unit: int, most: int) -> Iterator[Batch]:
    """Cut only at multiples of `unit` rows, into at most `most`. Little but the seams is copied."""
    held: list[Batch] = []
    n_held = 0
    for batch in batches:
        start = min(-n_held % unit, batch.size)
        if start:
            held.append(batch.pick(slice(start)))
            n_held += start
        if n_held == unit:
            yield concatenate(held)
            held, n_held = [], 0
        stop = batch.size - (batch.size - start) % unit
        for first in range(start, stop, most):
            yield batch.pick(slice(first, min(first + most, stop)))
        if stop < batch.size:
            held, n_held = [batch.pick(slice(stop, None)) if stop else batch], batch.size - stop
    if held:
        yield concatenate(held)


def coalesced(least_bytes: int, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Join small batches, each of which would give threads too little to share."""
    held, n_bytes = [], 0
    for batch in batches:
        held.append(batch)
        n_bytes += sum(a.nbytes for a in (*batch.parts, *batch[2:]) if a is not None)
        if n_bytes >= least_bytes:
            yield concatenate(held)
            held, n_bytes = [], 0
    if held:
        yield concatenate(held)


def by_window(
    change: Callable[[Batch], Batch], size: int, batches: Iterable[Batch]
) -> Iterator[Batch]:
    """Change windows of exactly `size` rows, so that the result is the same however rows came."""
    return map(change, in_multiples(batches, size, size))
