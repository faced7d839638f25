"""Any number of files, read as one table."""

from __future__ import annotations

import glob
import os
import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from fastem._sources.blocks import Block
from fastem._sources.cells import NOT_A_NUMBER, BadCell
from fastem._sources.chunking import BlockTable, check_names, check_shape
from fastem._sources.dialect import CsvOptions
from fastem._sources.formats import File, IpcFile, NpyFile, ParquetFile
from fastem._sources.output import PathLike
from fastem._sources.prefetch import prefetch
from fastem._sources.table import Chunk, Request, listed

_BINARY: dict[str, Any] = {
    ".npy": NpyFile,
    **dict.fromkeys((".parquet", ".parq", ".pq"), ParquetFile),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), IpcFile),
}
_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")


@dataclass(frozen=True)
class Scan:
    """Files and how to read them, as returned by `scan`."""

    paths: tuple[Path, ...]
    columns: tuple[str | int, ...] | None
    options: CsvOptions


def scan(
    paths: PathLike | Iterable[PathLike],
    columns: Iterable[str | int] | str | None = None,
    *,
    delimiter: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    skip_after_header: int | None = None,
    skip_footer: int | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    missing: Iterable[str] | str = (),
    text: Iterable[str | int] | str = (),
    encoding: str = "utf-8",
) -> Scan:
    """Name files to be read as one table, a chunk at a time.

    Parameters
    ----------
    paths
        A path, a glob or a list of them: .npy, Parquet, Arrow IPC, or CSV or TSV (gzipped too).
    columns
        The columns to model, by name or number. The others can still be weights or be kept.
    delimiter, header, skip_rows
        For CSV: the separator, whether there is a row of names, and how many lines come before
        the table. Each is detected if not given.
    skip_after_header, skip_footer
        For CSV: how many rows to drop from the top (units) and from the bottom (totals).
    decimal, thousands
        For CSV: the decimal mark, "." or ",", and the mark that groups digits.
    missing
        For CSV: more words that mean a missing value.
    text
        For CSV: categorical columns whose levels are text, even where they look like numbers.
    encoding
        For CSV: the name of the text encoding.
    """
    found = tuple(path for pattern in _several(paths) for path in _expand(pattern))
    if not found:
        raise ValueError("No files were given. Pass a path, a glob or a list of them.")
    chosen = None if columns is None else _several(columns)
    if chosen == ():
        raise ValueError("columns is empty. Name at least one, or pass None for all of them.")
    options = CsvOptions(
        delimiter=delimiter,
        header=header,
        skip_rows=skip_rows,
        skip_after_header=skip_after_header,
        skip_footer=skip_footer,
        decimal=decimal,
        thousands=thousands,
        missing=_several(missing),
        text=_several(text),
        encoding=encoding,
    )
    return Scan(found, chosen, options)


def _several(values: Any) -> tuple[Any, ...]:
    return (values,) if isinstance(values, str | os.PathLike | Integral) else tuple(values)


def _expand(pattern: PathLike) -> list[Path]:
    name = os.path.expanduser(pattern)
    if "://" in name:
        raise ValueError(f"{name} is not a local file. Download it first.")
    if os.path.isdir(name):
        example = os.path.join(name, "*.parquet")
        raise IsADirectoryError(f'{name} is a folder. Name its files, such as "{example}".')
    if os.path.isfile(name):
        return [Path(name)]
    if os.path.exists(name):
        raise ValueError(f"{name} can be read only once. Save it to an ordinary file first.")
    if not glob.has_magic(name):
        raise FileNotFoundError(f"There is no file {name}. Check the name and the folder.")
    matches = sorted(filter(os.path.isfile, glob.glob(name, recursive=True)))
    if not matches:
        raise FileNotFoundError(f"No file matches {name}. Check the pattern and the folder.")
    return [Path(match) for match in matches]


def is_data_file(path: PathLike) -> bool:
    """Whether the name is that of a format that can be read."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix in (*_BINARY, *_TEXT)


def _open(path: Path, options: CsvOptions) -> File:
    if not path.stat().st_size:
        raise ValueError(f"{path} is empty: it has no rows and no columns.")
    name = path.name.lower()
    if reader := _BINARY.get(Path(name).suffix):
        return reader(path)
    if Path(name.removesuffix(".gz")).suffix in _TEXT:
        from fastem._sources.delimited import CsvFile

        return CsvFile(path, options)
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


class FileTable(BlockTable):
    """Files end to end, with their columns matched by name."""

    def __init__(self, source: Scan) -> None:
        self.paths = source.paths
        self._stamps = [_stamp(path) for path in self.paths]
        self._files = [_open(path, source.options) for path in self.paths]
        self._starts = [0]  # the first row of each file reached so far
        first = self._files[0]
        for file in self._files:
            check_names(file.head.names, str(file.path))
            _check_agreement(first, file, source.columns)
        self.names, self.n_columns = first.head.names, first.head.n_columns
        self.direct = all(file.direct for file in self._files)
        if all(file.n_rows is not None for file in self._files):
            self.n_rows = sum(file.n_rows or 0 for file in self._files)
            check_shape((self.n_rows, self.n_columns), self.place())
        for column in source.options.text:
            self.position(column)  # a misspelt name is an error
        if source.columns is None:
            self._default = [c for c in range(self.n_columns) if c not in first.index]
        else:
            self._default = [self.position(column) for column in source.columns]
            check_names([str(self.names[c] if self.names else c) for c in self._default], "columns")
        check_shape((self.n_rows or 1, len(self._default)), self.place())

    def default_columns(self) -> Sequence[int]:
        return self._default

    def numeric(self, column: int) -> bool:
        return any(file.numeric(*self._within(file, [column])) for file in self._files)

    def single(self, columns: Sequence[int], block: Block) -> bool:
        return all(file.head.single(self._within(file, columns)) for file in self._files)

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
        numbers = [name for c, name in enumerate(self.names or ()) if self.numeric(c)]
        return (
            f"{message.partition(NOT_A_NUMBER)[0]}is not a number: the column holds text. Choose "
            "the columns to use with columns=[...], or model it as categorical."
            + (f" The columns of numbers are {listed(numbers)}." if numbers else "")
        )

    def read(self, request: Request, chunk_bytes: int) -> Iterator[Chunk]:
        chunks = super().read(request, chunk_bytes)
        small = sum(stamp[1] for stamp in self._stamps if stamp) < 1 << 20
        return chunks if small else prefetch(chunks)

    def blocks(self, request: Request, chunk_bytes: int) -> Iterator[Block]:
        start = 0
        for index, file in enumerate(self._files):
            if index == len(self._starts):
                self._starts.append(start)
            for block in self._unchanged(index, self._blocks_of(file, request, chunk_bytes)):
                yield block
                start += block.size

    def _blocks_of(self, file: File, request: Request, chunk_bytes: int) -> Iterator[Block]:
        if self.names is None or file.head.names == self.names:
            yield from file.blocks(request, chunk_bytes)
            return
        columns = request.columns()
        moved = dict(zip(columns, self._within(file, columns)))
        theirs = Request(
            numbers=[moved[c] for c in request.as_numbers()],
            categories=[moved[c] for c in request.categories],
            keep=[moved[c] for c in request.keep],
        )
        for block in file.blocks(theirs, chunk_bytes):
            yield block.rearranged(moved, self.names)

    def _within(self, file: File, columns: Sequence[int]) -> Sequence[int]:
        """Where the table's columns are in one of its files."""
        if self.names is None or file.head.names is None or file.head.names == self.names:
            return columns
        positions = {name: position for position, name in enumerate(file.head.names)}
        if absent := [self.names[c] for c in columns if self.names[c] not in positions]:
            raise ValueError(f"{file.path} lacks {listed(absent)}, which {self.paths[0]} has.")
        return [positions[self.names[c]] for c in columns]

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
        wanted = {n for c, n in enumerate(names) if c not in having.index}
        absent = sorted((wanted if chosen is None else set(names) & set(chosen)) - set(lacking))
        if absent:
            raise ValueError(
                f"The files' columns disagree: {having.path} has {listed(absent)}, but "
                f"{(file if having is first else first).path} does not. "
                "Choose columns that all the files have, with columns=[...]."
            )
