"""What every kind of data looks like once it is open: a table that is read in chunks."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from numbers import Integral
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from fastem._sources.budget import Budget
from fastem._types import Array


class Request(NamedTuple):
    """Which columns to read, by position, and as what."""

    numbers: Sequence[int] = ()
    categories: Sequence[int] = ()
    counts: Sequence[int] = ()
    weights: int | Array | None = None  # a column, or one value per row of the table
    labels: int | Array | None = None  # likewise
    keep: Sequence[int] = ()  # carried through untouched
    levels: Sequence[Array] = ()  # those that a fitted model knows, for each of `categories`
    every_row: bool = False  # whether empty rows at the end of a text file count too

    def as_numbers(self) -> list[int]:
        """Every column whose cells must be numbers."""
        extra = [int(c) for c in (self.weights, self.labels) if isinstance(c, int | np.integer)]
        return [*self.numbers, *self.counts, *extra]

    def columns(self) -> list[int]:
        """Every column that is needed, once, in order of position."""
        return sorted({*self.as_numbers(), *self.categories, *self.keep})


class Coded(NamedTuple):
    """A chunk of one categorical column. Each chunk has levels of its own."""

    codes: Array  # signed integers that index `levels`; -1 is missing
    levels: Array  # distinct bool, int64, float64 or str (object) values; some may be unused
    ordered: bool = False  # whether the source has put the levels in this order


@dataclass(frozen=True, eq=False)
class Categories:
    """A chunk of several categorical columns, which iterates as one `Coded` for each."""

    codes: Array  # (columns, rows)
    levels: tuple[Array, ...]
    ordered: tuple[bool, ...]

    @classmethod
    def of(cls, columns: Sequence[Coded]) -> Categories:
        codes, levels, ordered = zip(*columns)
        return cls(np.array(codes), levels, ordered)

    @cached_property
    def key(self) -> Hashable:
        """Equal in two chunks if their levels are, so that work on those can be reused."""
        first = self.levels[0]
        distinct = [first] if all(levels is first for levels in self.levels) else self.levels
        return self.ordered, *((levels.dtype, *levels.tolist()) for levels in distinct)

    @cached_property
    def offsets(self) -> Array:
        """Where each column begins, if all have an entry for missing and one for each level."""
        return np.cumsum([0, *(len(levels) + 1 for levels in self.levels)])

    def __iter__(self) -> Iterator[Coded]:
        return map(Coded, self.codes, self.levels, self.ordered)

    def __getitem__(self, rows: slice) -> Categories:
        return Categories(self.codes[:, rows], self.levels, self.ordered)


class Chunk(NamedTuple):
    """Consecutive rows, at least one. A field that was not requested is None."""

    start: int  # the position of the first row in the table
    size: int
    numbers: Array | None  # C order; float32 if every column is, else float64; NaN is missing
    categories: Categories | None
    counts: Any  # a canonical SciPy csr_array of whole float64 values >= 0; NaN is missing
    weights: Array | None  # float64, finite and >= 0
    labels: Array | None  # int64, >= -1
    kept: Any  # a pyarrow Table

    def pick(self, rows: slice) -> Chunk:
        """Some consecutive rows."""
        span = range(self.size)[rows]
        if len(span) == self.size:
            return self
        fields = (None if field is None else field[span.start : span.stop] for field in self[2:])
        return Chunk(self.start + span.start, len(span), *fields)  # type: ignore[arg-type]

    def pieces(self, size: int) -> Iterator[Chunk]:
        return (self.pick(slice(start, start + size)) for start in range(0, self.size, size))


class Source(ABC):
    """Rows that can be read from the start any number of times."""

    names: tuple[str, ...] | None
    n_columns: int
    elements: Mapping[int, range] = MappingProxyType({})
    """For each column of vectors, the further columns, also in `names`, that are its elements."""
    local: bool = True
    """Whether chunks are made in this process."""
    in_memory: bool = False
    """Whether all the rows are one object in memory."""
    once: bool = False
    """Whether the rows come from an iterator, which can be read only once."""
    direct: bool = False
    """Whether reading `numbers` again costs no more than reading a kept copy of them."""
    paths: tuple[Path, ...] = ()
    """The files behind the table, if any."""

    @abstractmethod
    def read(self, request: Request, budget: Budget) -> Iterator[Chunk]:
        """Yield checked chunks in row order, none costing much more than `budget.chunk_bytes`.

        Infinite `numbers` pass unchecked: the kernels see them at no extra cost.
        """

    @abstractmethod
    def place(self, row: int | None = None, column: int | None = None) -> str:
        """Name a place for an error message, such as 'trips.csv, row 5,812, column "km"'."""

    @abstractmethod
    def numeric(self, column: int) -> bool:
        """Whether a column holds numbers, as opposed to text, booleans, dates or categoricals."""

    def default_columns(self) -> Sequence[int]:
        """The columns to model when none are named: all but row indexes and those left out."""
        return range(self.n_columns)

    def features(self, column: int) -> Sequence[int]:
        """A column of vectors stands for its elements, and any other for itself."""
        return self.elements.get(column, (column,))

    def typed_by_hand(self, column: int) -> bool:
        """Whether a column's levels come from a text file, and so may be misspelt."""
        return False

    def keep(self, budget: Budget) -> None:
        """Before the first read, say that the same columns may be read again."""
        return

    def position(self, column: str | int) -> int:
        """Find a column by its name, or by its number counted from 0."""
        where = self.place()
        if self.names is None and isinstance(column, str) and column.isdecimal():
            column = int(column)  # as typed on a command line; without names it can mean no other
        if isinstance(column, Integral) and not isinstance(column, bool):
            if -self.n_columns <= int(column) < self.n_columns:
                return int(column) % self.n_columns
            raise ValueError(
                f"There is no column {column} in {where}: "
                f"the columns are numbered 0 to {self.n_columns - 1}."
            )
        if not isinstance(column, str):
            raise TypeError(f"A column is given by its name or its number, not by {column!r}.")
        if self.names is None:
            raise ValueError(
                f'There is no column "{column}" in {where}, whose columns have no names. '
                f"Give a number from 0 to {self.n_columns - 1}."
            )
        names = self.names[: self.n_columns]
        if (found := find_name(names, column)) is not None:
            return found
        folded = {name.casefold(): name for name in names}
        close = get_close_matches(column.casefold(), folded, n=1)
        hint = f' Did you mean "{folded[close[0]]}"?' if close else ""
        raise ValueError(
            f'There is no column "{column}" in {where}.{hint} The columns are {listed(names)}.'
        )


def find_names(names: Sequence[str], wanted: Sequence[str]) -> list[int | None]:
    """Where each is: as it is spelt or, if only one name matches, in another letter case."""
    exact, folded = {name: at for at, name in enumerate(names)}, dict[str, int | None]()
    found = [exact.get(name) for name in wanted]
    if None not in found:
        return found
    for at, name in enumerate(names):
        folded[name.casefold()] = None if name.casefold() in folded else at
    taken = set(found)  # or "a" and "A" could both be given the one column "a"
    others = (folded.get(name.casefold()) for name in wanted)
    return [other if at is None and other not in taken else at for at, other in zip(found, others)]


def find_name(names: Sequence[str], name: str) -> int | None:
    return find_names(names, [name])[0]


def listed(names: Sequence[str], limit: int = 20) -> str:
    """Quote names for a message, cutting a long list short."""
    shown = ", ".join(f'"{name}"' for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"
