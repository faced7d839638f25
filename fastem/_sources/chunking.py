"""The one reader: cut blocks into chunks, check them, and name the place of any fault."""

import contextlib
import sys
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastem._sources import cells, vectors
from fastem._sources.blocks import Block, Sparse
from fastem._sources.budget import Budget, Recycler
from fastem._sources.concurrency import Workers
from fastem._sources.masking import Missing
from fastem._sources.source import Chunk, Request, Source
from fastem._sources.text.options import CsvOptions
from fastem._types import Array
lazy from fastem._sources.shuffles import check_order_is_fixed

_ARGUMENTS = {"weights": "sample_weight", "labels": "labels"}
_SHARED_CELLS = 1 << 19  # a smaller table is converted before threads could start
_CODE_BYTES = 4  # to encode one categorical cell
_CODED_ROWS = 1 << 16  # in a chunk with categories, so that hashing a column stays in the cache


class BlockSource(Source):
    """A table that is a series of blocks."""

    n_rows: int | None = None  # if it is known without reading
    n_empty_rows = 0  # at the very end, which that read left out
    reuses_buffers = False  # whether a block is spoilt by asking for the next
    _missing: Missing | None = None

    def _begin(self, head: Block, unused: Collection[int] = ()) -> None:
        """`head` shows the columns' names and types. The `unused` are read only if asked for."""
        self._head, self.names, self.n_columns = head, head.names, head.n_columns
        self.elements, end = {}, head.n_columns
        for c in head.list_columns:
            with contextlib.suppress(cells.BadCell):  # it may never be used
                if width := vectors.width_of(head.column(c)):
                    self.elements[c] = range(end, end := end + width)
                    self.names = self.names and (
                        *self.names,
                        *(f"{self.names[c]}[{j}]" for j in range(width)),
                    )
        self._default: Sequence[int] = range(head.n_columns)
        if unused or self.elements:
            self._default = [f for c in self._default if c not in unused for f in self.features(c)]

    def choose(self, columns: Sequence[str | int] | None, options: CsvOptions) -> None:
        """Apply what `scan` was told."""
        literal = set(map(self.position, options.text))
        if columns is not None:
            chosen = list(map(self.position, columns))
            check_names([str(self.names[c] if self.names else c) for c in chosen], "columns")
            self._default = [feature for c in chosen for feature in self.features(c)]
        check_shape((self.n_rows or 1, len(self._default)), self.place())
        if options.missing:
            self._missing, self.direct = Missing(options.missing, options.point, literal), False

    def default_columns(self) -> Sequence[int]:
        return self._default

    @abstractmethod
    def blocks(self, request: Request, budget: Budget, workers: Workers) -> Iterator[Block]:
        """Yield blocks that hold the requested columns, at the table's own positions."""

    def numeric(self, column: int) -> bool:
        return column >= self.n_columns or self._head.numeric(column)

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

    def stored(self, columns: Sequence[int]) -> Sequence[int]:
        """The table's own columns, in which these are or of which they are elements."""
        if not self.elements:
            return columns
        parents = {element: c for c, span in self.elements.items() for element in span}
        return list(dict.fromkeys(parents.get(c, c) for c in columns))

    def view(self, block: Block, rows: slice) -> tuple[Block, slice]:
        """Some of a block's rows, with vectors unpacked and declared missing values masked."""
        if not (self.elements or self._missing) or isinstance(block, Sparse):
            return block, rows
        block = block.sliced(rows)
        block = vectors.Unpacked(block, self.elements) if self.elements else block
        return self._missing.masked(block) if self._missing else block, slice(0, block.size)

    def read(self, request: Request, budget: Budget) -> Iterator[Chunk]:
        return self._chunks(request, budget, budget.chunk_bytes)

    def _chunks(self, request: Request, budget: Budget, chunk_bytes: int) -> Iterator[Chunk]:
        reading, n_rows = _Reading(self, request), 0
        small = self.n_rows is not None and self.n_rows * len(request.columns()) < _SHARED_CELLS
        with Workers(1 if small or self.reuses_buffers else budget.n_readers) as workers:
            pieces = self._pieces(
                request, self.blocks(self._as_stored(request), budget, workers), chunk_bytes
            )
            for chunk in workers.map(reading.chunk, map(reading.started, pieces)):
                reading.check_levels(chunk)
                n_rows += chunk.size
                yield chunk
        if (before := self._n_read.setdefault(request.every_row, n_rows)) != n_rows:
            raise ValueError(
                f"The data changed between passes, from {before:,} rows to {n_rows:,}. "
                "A function must return a fresh iterator over the same rows on every call."
            )
        check_shape((n_rows, self.n_columns), self.place())
        reading.check_lengths(n_rows)

    @cached_property
    def _n_read(self) -> dict[bool, int]:
        return {}

    def _as_stored(self, request: Request) -> Request:
        stored = {
            name: self.stored(getattr(request, name))
            for name in ("numbers", "categories", "counts")
        }
        whole = len(stored["categories"]) == len(request.categories)
        return request._replace(**stored, levels=request.levels if whole else ())  # type: ignore[arg-type]

    def _pieces(
        self, request: Request, blocks: Iterator[Block], chunk_bytes: int
    ) -> Iterator[_Piece]:
        wide, start = [*request.numbers, *request.counts, *request.keep], 0
        others = _CODE_BYTES * len(request.categories) + 16 * (
            len(request.as_numbers()) > len(wide)
        )
        try:
            for block in blocks:
                step = min(
                    rows_per_chunk(chunk_bytes, block.row_bytes(wide) + others),
                    _CODED_ROWS if request.categories else sys.maxsize,
                )
                for first in range(0, block.size, step):
                    yield _Piece(block, slice(first, min(first + step, block.size)), start + first)
                start += block.size
        except cells.BadCell as bad:
            raise bad.kind(self.explain(bad, start + bad.row, request)) from None


class _Piece(NamedTuple):
    block: Block
    rows: slice
    start: int  # in the table


class _Reading:
    """One pass over a table: what must hold from each chunk to the next."""

    def __init__(self, source: BlockSource, request: Request) -> None:
        self._source, self._request = source, request
        self._spare = Recycler()
        self._dtype: Any = None
        self._is_text: dict[int, bool] = {}
        self._given = {
            field: _one_per_row(value, _ARGUMENTS[field])
            for field, value in (("weights", request.weights), ("labels", request.labels))
            if value is not None and not isinstance(value, Integral)
        }
        if source.n_rows is not None:
            self.check_lengths(source.n_rows)

    def check_lengths(self, n_rows: int, qualifier: str = "") -> None:
        for field, values in self._given.items():
            extra = len(values) - n_rows
            if extra < 0 or not (qualifier or extra in (0, self._source.n_empty_rows)):
                raise ValueError(
                    f"{_ARGUMENTS[field]} has {len(values):,} values, but there are {qualifier}"
                    f"{n_rows:,} rows in {self._source.place()}. Give one value per row."
                )

    def started(self, piece: _Piece) -> _Piece:
        """Called on each piece in turn, before any thread converts it."""
        self.check_lengths(piece.start + piece.rows.stop - piece.rows.start, "at least ")
        if piece.rows.start or not len(self._request.numbers):
            return piece
        columns = self._source.stored(self._request.numbers)
        with contextlib.suppress(cells.BadCell):  # which converting the piece will report
            single = self._dtype is not np.float64 and self._source.single(columns, piece.block)
            if self._dtype is np.float32 and not single:
                raise ValueError(
                    "The first chunk of the data is float32, but a later one is not, and would "
                    "lose digits. Give every chunk the same dtype."
                )
            self._dtype = np.float32 if single else np.float64
        return piece

    def chunk(self, piece: _Piece) -> Chunk:
        try:
            return self._converted(*self._source.view(piece.block, piece.rows), piece.start)
        except cells.BadCell as bad:
            raise self._explained(bad, piece.start) from None

    def _explained(self, bad: cells.BadCell, start: int) -> Exception:
        return bad.kind(self._source.explain(bad, start + bad.row, self._request))

    def _converted(self, block: Block, rows: slice, start: int) -> Chunk:
        request, counts, kept = self._request, None, None
        if len(request.counts):
            counts = block.counts(rows, request.counts, self._spare)
            cells.check_counts(counts, request.counts)
        if len(request.keep):
            names = self._source.names
            labels = [names[c] if names else f"column_{c}" for c in request.keep]
            kept = block.kept(rows, request.keep, labels)
        return Chunk(
            start,
            rows.stop - rows.start,
            block.numbers(rows, request.numbers, self._dtype, self._spare)
            if len(request.numbers)
            else None,
            block.categories(rows, request.categories) if len(request.categories) else None,
            counts,
            self._extra("weights", cells.to_weights, block, rows, start),
            self._extra("labels", cells.to_labels, block, rows, start),
            kept,
        )

    def check_levels(self, chunk: Chunk) -> None:
        """Unless a model knows the levels, text and numbers must not take turns in a column."""
        if chunk.categories is None or self._request.levels:
            return
        for j, levels in enumerate(chunk.categories.levels):
            text, codes = levels.dtype.kind == "O", chunk.categories.codes
            if len(levels) and self._is_text.setdefault(j, text) != text and codes[j].max() >= 0:
                row = int(np.argmax(codes[j] >= 0))
                now, before = ("text", "numbers") if text else ("a number", "text")
                problem = f"is {now}, but earlier rows hold {before}. Give the column one type, "
                problem += "or for text files list it in text=[...]."
                bad = cells.BadCell(
                    row, levels[codes[j, row]], problem, self._request.categories[j]
                )
                raise self._explained(bad, chunk.start)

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
    if hasattr(values, "to_delayed"):
        check_order_is_fixed(values, argument)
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
