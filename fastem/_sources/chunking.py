"""The one reader: cut blocks into chunks, check them, and name the place of any fault."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from fastem._sources import cells
from fastem._sources.blocks import Block
from fastem._sources.budget import Recycler
from fastem._sources.table import Chunk, Coded, Request, Table
from fastem._types import Array

_ARGUMENTS = {"weights": "sample_weight", "labels": "labels"}


class BlockTable(Table):
    """A table that is a series of blocks."""

    n_rows: int | None = None  # known once the table has been read to its end, if not before

    @abstractmethod
    def blocks(self, request: Request, chunk_bytes: int) -> Iterator[Block]:
        """Yield blocks that hold the requested columns, at the table's own positions."""

    def single(self, columns: Sequence[int], block: Block) -> bool:
        """Whether these columns are float32, given the first block."""
        return block.single(columns)

    def place(self, row: int | None = None, column: int | None = None) -> str:
        parts = [] if row is None else [f"row {row:,}"]
        if column is not None:
            parts.append(f'column "{self.names[column]}"' if self.names else f"column {column}")
        return ", ".join(parts) or "the data"

    def explain(self, bad: cells.BadCell, row: int, request: Request) -> str:
        return f"{self.place(row, bad.column)}: {bad}"

    def read(self, request: Request, chunk_bytes: int) -> Iterator[Chunk]:
        reading = _Reading(self, request)
        needed = [*request.numbers, *request.categories, *request.counts, *request.keep]
        start = 0
        try:
            for block in self.blocks(request, chunk_bytes):
                step = rows_per_chunk(chunk_bytes, block.row_bytes(needed) + 16 * reading.extras)
                for first in range(0, block.size, step):
                    chunk = reading.chunk(block, slice(first, min(first + step, block.size)), start)
                    start += chunk.size
                    yield chunk
        except cells.BadCell as bad:
            raise bad.kind(self.explain(bad, start + bad.row, request)) from None
        if self.n_rows not in (None, start):
            raise ValueError(
                f"The data changed between passes, from {self.n_rows:,} rows to {start:,}. "
                "A function must return a fresh iterator over the same rows on every call."
            )
        check_shape((start, self.n_columns), self.place())
        self.n_rows = start
        reading.check_lengths(start)


class _Reading:
    """One pass over a table: what must hold from each chunk to the next."""

    def __init__(self, table: BlockTable, request: Request) -> None:
        self._table, self._request = table, request
        self._spare = Recycler()
        self._dtype: Any = None
        self._is_text: dict[int, bool] = {}
        self._given = {
            field: _one_per_row(value, _ARGUMENTS[field])
            for field, value in (("weights", request.weights), ("labels", request.labels))
            if value is not None and not isinstance(value, Integral)
        }
        self.extras = (request.weights is not None) + (request.labels is not None)
        if table.n_rows is not None:
            self.check_lengths(table.n_rows)

    def check_lengths(self, n_rows: int, qualifier: str = "") -> None:
        for field, values in self._given.items():
            if len(values) < n_rows or (len(values) > n_rows and not qualifier):
                raise ValueError(
                    f"{_ARGUMENTS[field]} has {len(values):,} values, but there are {qualifier}"
                    f"{n_rows:,} rows in {self._table.place()}. Give one value per row."
                )

    def chunk(self, block: Block, rows: slice, start: int) -> Chunk:
        request, size = self._request, rows.stop - rows.start
        self.check_lengths(start + size, "at least ")
        counts = kept = None
        if len(request.counts):
            counts = block.counts(rows, request.counts, self._spare)
            cells.check_counts(counts, request.counts)
        if len(request.keep):
            names = self._table.names
            labels = [names[c] if names else f"column_{c}" for c in request.keep]
            kept = block.kept(rows, request.keep, labels)
        return Chunk(
            start,
            size,
            self._numbers(block, rows) if len(request.numbers) else None,
            self._categories(block, rows) if len(request.categories) else (),
            counts,
            self._extra("weights", cells.to_weights, block, rows, start),
            self._extra("labels", cells.to_labels, block, rows, start),
            kept,
        )

    def _numbers(self, block: Block, rows: slice) -> Array:
        columns = self._request.numbers
        if self._dtype is None:
            self._dtype = np.float32 if self._table.single(columns, block) else np.float64
        elif self._dtype is np.float32 and not rows.start and not block.single(columns):
            raise ValueError(
                "The first chunk of the data is float32, but a later one is not, and would lose "
                "digits. Give every chunk the same dtype."
            )
        return block.numbers(rows, columns, self._dtype, self._spare)

    def _categories(self, block: Block, rows: slice) -> tuple[Coded, ...]:
        columns = self._request.categories
        coded = block.categories(rows, columns)
        for column, (codes, levels) in zip(columns, coded):
            text = levels.dtype.kind == "O"
            if len(levels) and self._is_text.setdefault(column, text) != text and codes.max() >= 0:
                row = int(np.argmax(codes >= 0))
                now, before = ("text", "numbers") if text else ("a number", "text")
                problem = f"is {now}, but earlier rows hold {before}. Give the column one type."
                raise cells.BadCell(row, levels[codes[row]], problem, column)
        return tuple(coded)

    def _extra(self, field: str, check: Any, block: Block, rows: slice, start: int) -> Array | None:
        source = getattr(self._request, field)
        if source is None:
            return None
        if field not in self._given:
            with cells.in_column(source):
                return check(block.vector(rows, source).copy())  # the block may be reused
        try:
            return check(self._given[field][start : start + rows.stop - rows.start])
        except cells.BadCell as bad:
            raise bad.kind(f"{_ARGUMENTS[field]}[{start + bad.row}]: {bad}") from None


def _one_per_row(values: Any, argument: str) -> Array:
    array = np.asanyarray(values)
    if array.ndim != 1:
        raise ValueError(
            f"{argument} must be a column's name or a 1-D array with one value per row; "
            f"got shape {array.shape}."
        )
    return array


def rows_per_chunk(chunk_bytes: int, row_bytes: int) -> int:
    """The largest power of two of rows that fits, so that chunks end where blocks of work do."""
    return 1 << max(1, chunk_bytes // max(8, row_bytes)).bit_length() - 1


def check_shape(shape: tuple[int, int], where: str) -> None:
    for length, part, term in zip(shape, ("rows", "columns"), ("sample", "feature")):
        if not length:
            raise ValueError(
                f"There are no {part} in {where}: found 0 {term}(s) (shape={shape}) "
                "while a minimum of 1 is required."
            )


def check_names(names: Sequence[str] | None, where: str) -> None:
    if names is not None and len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise ValueError(
            f'There are {count} columns named "{name}" in {where}. Rename or drop the duplicates.'
        )
