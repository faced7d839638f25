"""Any number of files, read as one table."""

import sys
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from fastem._sources.blocks import Block, Columns
from fastem._sources.budget import Budget
from fastem._sources.cells import NOT_A_NUMBER, BadCell
from fastem._sources.chunking import BlockSource, check_names, check_shape
from fastem._sources.concurrency import Workers, prefetch
from fastem._sources.formats import File, IpcFile, NpyFile
from fastem._sources.output import PathLike
from fastem._sources.paths import Listing, partition_keys
from fastem._sources.source import Chunk, Request, find_names, listed
from fastem._sources.text.options import CsvOptions
lazy from fastem._sources.parquet import ParquetFile
lazy from fastem._sources.text.reader import CsvFile

_PARQUET = (".parquet", ".parq", ".pq")
_IPC = (".arrow", ".arrows", ".feather", ".ipc")
_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")
_READ_ELSEWHERE = {
    **dict.fromkeys((".sav", ".zsav"), "pandas.read_spss({})"),
    ".dta": "pandas.read_stata({})",
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "pandas.read_excel({})"),
    **dict.fromkeys((".sas7bdat", ".xpt"), "pandas.read_sas({})"),
    **dict.fromkeys((".jsonl", ".ndjson"), "pandas.read_json({}, lines=True)"),
    ".json": "pandas.read_json({})",
    ".fcs": "fcsparser.parse({})[1]",
}
_SMALL_BYTES = 1 << 20  # are read before a thread could start


def _suffix(path: PathLike) -> str:
    name = Path(path).name.lower()
    inner = Path(name.removesuffix(".gz")).suffix
    return inner if inner in _TEXT else Path(name).suffix


def is_data_file(path: PathLike) -> bool:
    """Whether the name is that of a format that can be read."""
    return _suffix(path) in (".npy", *_PARQUET, *_IPC, *_TEXT)


def _open(path: Path, options: CsvOptions, expected: Collection[str]) -> File:
    if not path.stat().st_size:
        raise ValueError(f"{path} is empty: it has no rows and no columns.")
    if (suffix := _suffix(path)) in _TEXT:
        return CsvFile(path, options, expected)
    if suffix in _IPC or suffix == ".npy":
        return IpcFile(path) if suffix in _IPC else NpyFile(path)
    with path.open("rb") as file:  # Hive gives its files no suffix
        if suffix in _PARQUET or file.read(4) == b"PAR1":
            return ParquetFile(path)
    if line := _READ_ELSEWHERE.get(suffix):
        raise ValueError(
            f"fastem does not read {suffix} files. In Python, {line.format(repr(str(path)))} gives "
            "a data frame, which you can pass instead or save as Parquet."
        )
    raise ValueError(
        f"Cannot tell the format of {path}. Its name must end with .npy, .parquet, .arrow, "
        ".feather, .csv or .tsv; the last two may be followed by .gz."
    )


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class FileSource(BlockSource):
    """Files end to end, with their columns matched by name. Partition keys come after those."""

    def __init__(
        self,
        listing: Listing,
        options: CsvOptions,
        chosen: Sequence[str | int] | None,
        expected: Collection[str],
    ) -> None:
        self.paths, self._misordered = listing.paths, listing.misordered
        self._stamps = [_stamp(path) for path in self.paths]
        keys = partition_keys(self.paths)
        self._files = [_open(path, options, set(expected) - set(keys)) for path in self.paths]
        self._singles: dict[tuple[int, ...], bool] = {}
        self._starts = [0]  # the first row of each file reached so far
        first = self._files[0]
        for file in self._files:
            check_names(file.head.names, str(file.path))
            _check_agreement(first, file, chosen)
        self._names = names = first.head.names  # of the files' own columns
        keys = {key: values for key, values in keys.items() if names and key not in names}
        self._keys = dict(enumerate(keys.values(), first.head.n_columns))
        unasked = [c for c, key in zip(self._keys, keys) if key not in listing.folder_keys]
        self._all_names = (*names, *keys) if names else ()
        head = self._with_keys(first.head, 0, 1) if keys else first.head
        self._begin(head, {*first.unused, *unasked})
        self.direct = all(file.direct for file in self._files)
        if all(file.n_rows is not None for file in self._files):
            self.n_rows = sum(file.n_rows or 0 for file in self._files)
            if not self.n_rows and _suffix(first.path) in _TEXT:
                raise ValueError(f"There are no rows in {self.place()}, only a header.")
            check_shape((self.n_rows, self.n_columns), self.place())

    def _with_keys(self, block: Block, index: int, size: int) -> Block:
        def key(c: int) -> Any:
            value = self._keys[c][index]
            whole = not any(isinstance(value, str) for value in self._keys[c])
            return (
                np.ma.masked_array(np.full(size, value or 0, np.int64), value is None)
                if whole
                else np.full(size, value, object)
            )

        return Columns(
            lambda c: key(c) if c in self._keys else block.column(c),
            block.size,
            self._all_names,
            lambda c: key(c) if c in self._keys else block.written(c),
            block.list_columns,
        )

    def numeric(self, column: int) -> bool:
        if column >= self._files[0].head.n_columns:
            return super().numeric(column)
        return any(file.numeric(*self._within(file, [column])) for file in self._files)

    def typed_by_hand(self, column: int) -> bool:
        own = column < self._files[0].head.n_columns
        return own and any(f.typed_by_hand(*self._within(f, [column])) for f in self._files)

    def single(self, columns: Sequence[int], block: Block) -> bool:
        return self._keys.keys().isdisjoint(columns) and self._single(tuple(columns))

    def _single(self, columns: tuple[int, ...]) -> bool:
        if columns not in self._singles:
            self._singles[columns] = all(
                f.head.single(self._within(f, columns)) for f in self._files
            )
        return self._singles[columns]

    def place(self, row: int | None = None, column: int | None = None) -> str:
        if row is None:
            others = len(self.paths) - 1
            where = str(self.paths[0]) + (f" and {others:,} more" if others else "")
        else:
            index = bisect_right(self._starts, row) - 1
            where = f"{self.paths[index]}, row {row - self._starts[index] + 1:,}"
        return where if column is None else f"{where}, {super().place(None, column)}"

    def explain(self, bad: BadCell, row: int, request: Request) -> str:
        """A column of text among the numbers is no fault of its first cell."""
        message, modelled = super().explain(bad, row, request), [*request.numbers, *request.counts]
        text = [c for c in modelled if not self.numeric(c)] if self.names and not row else []
        if bad.column not in text or NOT_A_NUMBER not in message:
            return message
        numbers = [name for c, name in enumerate(self._all_names) if self.numeric(c)]
        return (
            f"{message.partition(NOT_A_NUMBER)[0]}is not a number: the column holds text. Choose "
            "the columns to use with columns=[...], or model it as categorical."
            + (f" The columns of numbers are {listed(numbers)}." if numbers else "")
        )

    def read(self, request: Request, budget: Budget) -> Iterator[Chunk]:
        extras = request.weights, request.labels
        if self._misordered and not all(isinstance(extra, Integral | None) for extra in extras):
            raise ValueError(
                "A glob is read in sorted order, in which {} comes before {}, so an array of "
                "weights or labels may not line up with the rows. Pass the folder, which is read "
                "in the numbers' order, or a list of the files in the array's order, or the name "
                "of a column.".format(*self._misordered)
            )
        if sum(stamp[1] for stamp in self._stamps if stamp) < _SMALL_BYTES:
            return super().read(request, budget.for_one_thread())
        return prefetch(super().read(request, budget))

    def blocks(self, request: Request, budget: Budget, workers: Workers) -> Iterator[Block]:
        start = 0
        for index, file in enumerate(self._files):
            self._starts[index:] = [start]
            for block in self._unchanged(index, self._blocks_of(file, request, budget, workers)):
                yield self._with_keys(block, index, block.size) if self._keys else block
                start += block.size
        *earlier, last = (file.n_empty_rows for file in self._files)
        self.n_empty_rows = 0 if any(earlier) else last

    def _blocks_of(
        self, file: File, request: Request, budget: Budget, workers: Workers
    ) -> Iterator[Block]:
        if self._names is None or (file.head.names == self._names and not self._keys):
            yield from file.blocks(request, budget, workers)
            return
        columns = [c for c in request.columns() if c not in self._keys]
        moved = dict(zip(columns, self._within(file, columns)))
        theirs = request._replace(
            numbers=[moved[c] for c in request.as_numbers() if c in moved],
            categories=[moved[c] for c in request.categories if c in moved],
            levels=[known for c, known in zip(request.categories, request.levels) if c in moved],
            keep=[moved[c] for c in request.keep if c in moved],
            counts=(),
            weights=None,
            labels=None,
        )
        try:
            for block in file.blocks(theirs, budget, workers):
                yield block.rearranged(moved, self._names)
        except BadCell as bad:
            bad.column = next((c for c, place in moved.items() if place == bad.column), None)
            raise

    def _within(self, file: File, columns: Sequence[int]) -> Sequence[Any]:
        """Where the table's columns are in one of its files."""
        if self._names is None or file.head.names is None or file.head.names == self._names:
            return columns
        wanted = [self._names[c] for c in columns]
        found = find_names(file.head.names, wanted)
        if absent := [name for name, place in zip(wanted, found) if place is None]:
            raise ValueError(f"{file.path} lacks {listed(absent)}, which {self.paths[0]} has.")
        return found

    def _unchanged(self, index: int, blocks: Iterator[Block]) -> Iterator[Block]:
        """Pass on a file's blocks for as long as it is the file that was opened."""
        path = self.paths[index]
        try:
            for block in blocks:
                if _stamp(path) != self._stamps[index]:
                    break
                yield block
        finally:  # a change also explains any error in reading
            if _stamp(path) != self._stamps[index] and sys.exc_info()[0] is not GeneratorExit:
                raise ValueError(
                    f"{path} changed while it was in use. Run again once it is complete, "
                    "or work on a copy."
                ) from None


def _check_agreement(first: File, file: File, chosen: Sequence[str | int] | None) -> None:
    """Refuse files whose columns differ, unless the difference is in columns left out."""
    ours, theirs = first.head.names, file.head.names
    if ours is None or theirs is None:
        if ours == theirs and first.head.n_columns == file.head.n_columns:
            return
        one, other = (
            f"{f.path} has {f.head.n_columns} {'named' if f.head.names else 'unnamed'} columns"
            for f in (first, file)
        )
        raise ValueError(f"The files' columns disagree: {one}, but {other}.")
    for having, lacking in ((first, theirs), (file, ours)):
        names = having.head.names or ()
        asked = find_names(names, [name for name in chosen or () if isinstance(name, str)])
        wanted = [
            n for c, n in enumerate(names) if (c in asked if chosen else c not in having.unused)
        ]
        absent = [n for n, found in zip(wanted, find_names(lacking, wanted)) if found is None]
        if absent:
            raise ValueError(
                f"The files' columns disagree: {having.path} has {listed(absent)}, but "
                f"{(file if having is first else first).path} does not. "
                "Choose columns that all the files have, with columns=[...]."
            )
