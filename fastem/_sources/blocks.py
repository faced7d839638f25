"""Rows that are in memory, as a matrix, as separate columns or as a sparse matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from fastem._sources import cells, levels
from fastem._sources.budget import Recycler
from fastem._sources.source import Categories
from fastem._types import Array
lazy from fastem._sources import arrow, arrow_levels

_STRIP = 4000  # rows whose cache lines all stay resident while columns are interleaved
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


class Block(ABC):
    """Converts any run of its rows. Bad cells are reported by their row within that run."""

    size: int
    n_columns: int
    names: tuple[str, ...] | None = None
    list_columns: Sequence[int] = ()
    """Those that may hold vectors."""

    @abstractmethod
    def column(self, column: int) -> Any:
        """A whole column, as a NumPy or an Arrow array."""

    def written(self, column: int) -> Any:
        """A whole column as its source spells it."""
        return self.column(column)

    def row_bytes(self, columns: Sequence[int]) -> int:
        """About how much memory it takes to convert one row of these columns."""
        return 8 * len(columns)

    def numeric(self, column: int) -> bool:
        values = self.column(column)
        if not isinstance(values, np.ndarray):
            return _arrow().is_numeric(values.type)
        if values.dtype.kind != "O":
            return values.dtype.kind in "iuf"
        present = [cell for cell in values[:1000] if not cells.is_missing(cell)]
        numbers = sum(hasattr(cell, "__float__") and type(cell) is not bool for cell in present)
        return 2 * numbers > len(present)  # so that a stray word is reported, not counted

    def single(self, columns: Sequence[int]) -> bool:
        """Whether all these columns are float32."""
        return all(map(_is_single, map(self.column, columns)))

    def vector(self, rows: slice, column: int) -> Array:
        """Part of one column, in any real dtype."""
        try:
            values = self.column(column)[rows]
            return (cells if isinstance(values, np.ndarray) else _arrow()).to_numbers(values)
        except cells.BadCell as bad:
            bad.column = column
            raise

    def numbers(self, rows: slice, columns: Sequence[int], dtype: Any, spare: Recycler) -> Array:
        vectors = [self.vector(rows, column) for column in columns]
        out = spare.empty((rows.stop - rows.start, len(columns)), dtype)
        for start in range(0, len(out), _STRIP):
            strip = slice(start, start + _STRIP)
            for target, vector in zip(out[strip].T, vectors):
                target[:] = vector[strip]
        return out

    def categories(self, rows: slice, columns: Sequence[int]) -> Categories:
        parts = []
        for column in columns:
            with cells.in_column(column):
                parts.append(self.column(column)[rows])
        dtype, *others = {part.dtype if type(part) is np.ndarray else None for part in parts}
        alike = not others and dtype is not None and dtype.kind in "biuf"
        if alike and (narrow := levels.encode_narrow(np.array(parts).T)):
            return narrow
        coded = []
        for column, values in zip(columns, parts):
            with cells.in_column(column):
                coded.append(
                    (levels if isinstance(values, np.ndarray) else _arrow_levels()).encode(values)
                )
        return Categories.of(coded)

    def counts(self, rows: slice, columns: Sequence[int], spare: Recycler) -> Any:
        dense = self.numbers(rows, columns, np.float64, spare)
        present = dense != 0
        cell = np.flatnonzero(present)
        starts = np.searchsorted(cell, np.arange(len(dense) + 1) * len(columns))
        indices = cell.astype(np.int32) % len(columns)
        return csr_array((dense.take(cell), indices, starts.astype(np.int32)), shape=dense.shape)

    def kept(self, rows: slice, columns: Sequence[int], names: list[str]) -> Any:
        return _arrow().to_table([self.written(column)[rows] for column in columns], names)

    def sliced(self, rows: slice) -> Block:
        size = rows.stop - rows.start
        return Columns(lambda c: self.column(c)[rows], size, (), lambda c: self.written(c)[rows])

    def rearranged(self, moved: Mapping[int, int], names: Sequence[str]) -> Block:
        """The same rows under other `names`, where column `c` is this block's `moved[c]`."""
        return Columns(
            lambda c: self.column(moved[c]), self.size, names, lambda c: self.written(moved[c])
        )


class Columns(Block):
    """Columns that each have their own type, fetched when first wanted."""

    def __init__(
        self,
        fetch: Callable[[int], Any],
        size: int,
        labels: Sequence[Any],
        written: Callable[[int], Any] | None = None,
        list_columns: Sequence[int] = (),
    ) -> None:
        self._fetch = cache(fetch)
        self._written, self.list_columns = written or self._fetch, list_columns
        self.size, self.n_columns, self.names = size, len(labels), names_of(labels)

    def column(self, column: int) -> Any:
        return self._fetch(column)

    def written(self, column: int) -> Any:
        return self._written(column)


class Matrix(Block):
    """A 2-D array. A `stable` one will not be overwritten, so chunks may be views of it."""

    def __init__(self, array: Array, stable: bool = True) -> None:
        self.array = array
        self.size, self.n_columns = array.shape
        self._plain = type(array) is np.ndarray and array.dtype.kind in "biuf"
        flags = array.flags
        self.ready = (
            stable
            and self._plain
            and array.dtype in _FLOATS
            and flags.c_contiguous
            and flags.aligned
        )

    def column(self, column: int) -> Array:
        return self.array[:, column]

    def single(self, columns: Sequence[int]) -> bool:
        return self.array.dtype.type is np.float32

    def row_bytes(self, columns: Sequence[int]) -> int:
        return max(8, self.array.itemsize) * len(columns)

    def is_whole(self, columns: Sequence[int]) -> bool:
        return is_all(columns, self.n_columns)

    def numbers(self, rows: slice, columns: Sequence[int], dtype: Any, spare: Recycler) -> Array:
        whole = self.is_whole(columns)
        if whole and self.ready and self.array.dtype == dtype:
            return self.array[rows]
        # NumPy copies along the rows of its output, which is slow when they are short.
        short = len(columns) <= 16 and not (whole and self.array.flags.c_contiguous)
        if not self._plain or (short and rows.stop - rows.start > 256):
            return super().numbers(rows, columns, dtype, spare)
        out = spare.empty((rows.stop - rows.start, len(columns)), dtype)
        out[:] = self._part(rows, columns)
        return out

    def categories(self, rows: slice, columns: Sequence[int]) -> Categories:
        narrow = levels.encode_narrow(self._part(rows, columns)) if self._plain else None
        return narrow or super().categories(rows, columns)

    def _part(self, rows: slice, columns: Sequence[int]) -> Array:
        part = self.array[rows]
        if self.is_whole(columns):
            return part
        return part.take(columns, axis=1) if part.flags.c_contiguous else part[:, list(columns)]


class Sparse(Block):
    """A SciPy sparse matrix, which is never made dense."""

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix.tocsr()
        self.size, self.n_columns = matrix.shape

    def column(self, column: int) -> Any:
        raise TypeError(
            "A sparse matrix can be read only as counts, as MultinomialMixture does. "
            "For anything else, pass dense data: X.toarray()."
        )

    def numeric(self, column: int) -> bool:
        return True

    def row_bytes(self, columns: Sequence[int]) -> int:
        return 8 + 16 * self._matrix.nnz // max(1, self.size)

    def counts(self, rows: slice, columns: Sequence[int], spare: Recycler) -> Any:
        matrix = self._matrix
        starts = matrix.indptr[rows.start : rows.stop + 1]
        span = slice(starts[0], starts[-1])
        part = csr_array(
            (matrix.data[span].astype(np.float64), matrix.indices[span].copy(), starts - starts[0]),
            shape=(len(starts) - 1, self.n_columns),
        )
        if not is_all(columns, self.n_columns):
            part = part[:, list(columns)]
        part.sum_duplicates()
        part.eliminate_zeros()
        return part


def _is_single(column: Any) -> bool:
    """Whether its cells, or their elements if they are vectors, are float32."""
    if not isinstance(column, np.ndarray):
        kind = getattr(column.type, "storage_type", column.type)
        return (kind.value_type if hasattr(kind, "value_field") else kind) == "float32"
    if column.dtype.kind == "O":
        column = next((cell for cell in column if not cells.is_missing(cell)), column)
    return isinstance(column, np.ndarray) and column.dtype.type is np.float32


def names_of(labels: Sequence[Any]) -> tuple[str, ...] | None:
    """Columns have names only if all their labels are text."""
    return tuple(map(str, labels)) if all(isinstance(label, str) for label in labels) else None


def is_all(columns: Sequence[int], n_columns: int) -> bool:
    """Whether `columns` are all the columns, in order."""
    every = range(n_columns)
    return columns == every if isinstance(columns, range) else list(columns) == list(every)


def _arrow() -> Any:
    return arrow


def _arrow_levels() -> Any:
    return arrow_levels
