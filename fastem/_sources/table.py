"""What every kind of data looks like once it is open: a table that is read in chunks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fastem._types import Array


class Request(NamedTuple):
    """Which columns to read, by position, and as what."""

    numbers: Sequence[int] = ()
    categories: Sequence[int] = ()
    counts: Sequence[int] = ()
    weights: int | Array | None = None  # a column, or one value per row of the table
    labels: int | Array | None = None  # likewise
    keep: Sequence[int] = ()  # carried through untouched


class Coded(NamedTuple):
    """A chunk of one categorical column. Each chunk has levels of its own."""

    codes: Array  # signed integers that index `levels`; -1 is missing
    levels: Array  # distinct bool, int64, float64 or str (object) values; some may be unused


class Chunk(NamedTuple):
    """Consecutive rows, at least one. A field that was not requested is None or empty."""

    start: int  # the position of the first row in the table
    size: int
    numbers: Array | None  # C order; float32 if every column is, else float64; NaN is missing
    categories: tuple[Coded, ...]
    counts: Any  # a canonical SciPy csr_array of whole float64 values >= 0; NaN is missing
    weights: Array | None  # float64, finite and >= 0
    labels: Array | None  # int64, >= -1
    kept: Any  # a pyarrow Table


class Table(ABC):
    """Rows that can be read from the start any number of times."""

    names: tuple[str, ...] | None
    n_columns: int
    direct: bool = False
    """Whether reading `numbers` again costs no more than reading a kept copy of them."""

    @abstractmethod
    def read(self, request: Request, chunk_bytes: int) -> Iterator[Chunk]:
        """Yield checked chunks in row order, none costing much more than `chunk_bytes` to make.

        Infinite `numbers` pass unchecked: the kernels see them at no extra cost.
        """

    @abstractmethod
    def place(self, row: int | None = None, column: int | None = None) -> str:
        """Name a place for an error message, such as 'trips.csv, row 5,812, column "km"'."""
