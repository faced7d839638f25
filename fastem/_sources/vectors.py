"""Columns whose cells are vectors of one length, as embeddings are stored.

Each element is one more column of the table, numbered after the table's own.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
lazy import pyarrow as pa

from fastem._sources import cells
from fastem._sources.blocks import Block, Columns
from fastem._sources.budget import Recycler
from fastem._types import Array
lazy from fastem._sources.arrow import is_numeric, to_numbers, whole

_LOOKED_AT = 1000  # rows, for the first vector


def _lists(column: Any) -> Any:
    """An Arrow column of numeric lists or tensors as plain lists, or else None."""
    column = whole(column)
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    kind = column.type.value_type if hasattr(column, "value_lengths") else pa.string()
    return column if is_numeric(kind) or pa.types.is_boolean(kind) else None


def width_of(column: Any) -> int:
    """The length of the first vector that is not empty, or 0 if the column holds none."""
    if isinstance(column, np.ndarray):
        present = (cell for cell in column if not cells.is_missing(cell))
        first = next((cell for cell in present if np.array(cell, object).size), None)
        vector = np.array(first if isinstance(first, list | tuple | np.ndarray) else (), object)
        numeric = all(isinstance(cell, Real | np.bool_ | None) for cell in vector.flat)
        return vector.size if numeric and vector.ndim else 0
    if (
        lists := _lists((column.drop_null() if column.null_count else column)[:_LOOKED_AT])
    ) is None:
        return 0
    return getattr(lists.type, "list_size", None) or next(
        iter(filter(None, lists.value_lengths().to_pylist())), 0
    )


def _matrix(column: Any, width: int) -> Array:
    """A missing vector is a row of NaN."""
    if isinstance(column, np.ndarray):
        present = np.array([not cells.is_missing(cell) for cell in column])
        vectors = [np.ravel(cell) for cell in column[present]]
        lengths, values = (
            np.array(list(map(len, vectors))),
            np.concatenate(vectors or [np.empty(0)]),
        )
        convert: Any = cells.to_numbers
    elif (lists := _lists(column)) is None:
        raise cells.BadCell(
            0, column[0].as_py(), "is not a vector of numbers, as earlier rows are."
        )
    else:
        present = lists.is_valid().to_numpy(zero_copy_only=False)
        lengths, values = lists.value_lengths().drop_null().to_numpy(), lists.flatten()
        convert = to_numbers
    for at in np.flatnonzero(lengths != width)[:1]:
        problem = (
            f"the vector has {lengths[at]} values, but the first has {width}. Give all one length."
        )
        raise cells.BadRow(np.flatnonzero(present)[at], problem)
    try:
        matrix = convert(values).reshape(-1, width)
    except cells.BadCell as bad:
        bad.row = int(np.flatnonzero(present)[bad.row // width])
        raise
    if present.all():
        return matrix
    full = np.full((len(present), width), np.nan, np.result_type(matrix, np.float32))
    full[present] = matrix
    return full


class Unpacked(Columns):
    """A block with the elements of its vectors, which `elements` places, as columns too."""

    def __init__(self, block: Block, elements: Mapping[int, range]) -> None:
        self._elements, self._block = elements, block
        self._matrix = cache(self._unpack)
        super().__init__(self._element, block.size, (), block.written)

    def _unpack(self, parent: int) -> Array:
        with cells.in_column(parent):
            return _matrix(self._block.column(parent), len(self._elements[parent]))

    def _element(self, column: int) -> Any:
        for parent, span in self._elements.items():
            if column in span:
                return self._matrix(parent)[:, column - span.start]
        return self._block.column(column)

    def vector(self, rows: slice, column: int) -> Array:
        self.column(column)  # so that a ragged vector is named by its own column
        return super().vector(rows, column)

    def numbers(self, rows: slice, columns: Sequence[int], dtype: Any, spare: Recycler) -> Array:
        out, at = spare.empty((self.size, len(columns)), dtype), 0
        parents = {span.start: parent for parent, span in self._elements.items()}
        while at < len(columns):  # a vector's elements are always asked for together
            parent = parents.get(columns[at])
            values = (
                self.vector(rows, columns[at])[:, None] if parent is None else self._matrix(parent)
            )
            out[:, at : (at := at + values.shape[1])] = values
        return out
